"""What the linear classifiers share, and the support vector classifier."""

import warnings
from collections import Counter
from typing import Any, ClassVar, Literal, Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score

from . import _dask, _labels, _multilabel, _native
from ._base import DEVICE, Estimator, fitting, floats, unsupported
from ._native import Model
from ._rows import Data, require_target, validated
from ._settings import Array, ClassifierSettings, DeviceName, PipelineSettings
from ._sklearn import validating
from ._tensors import on_host

ClassWeight: TypeAlias = dict[Any, float] | Literal["balanced"] | None

DEFAULT_TOL = 1e-4
"""scikit-learn's default, which like any lower `tol` asks for the accuracy promise."""
MOST_ITERATIONS = 10_000
"""What scikit-learn's default `max_iter` stands for."""
_NO_THRESHOLD = np.empty(0)


def warn_unconverged(what: str, problem: str | None) -> None:
    if problem:
        message = f"{what} is not at an optimum: {problem}. The last iterate is kept."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


class Classifier(Estimator):
    """What both classifiers do alike."""

    _needed = "coef_"
    _logistic: ClassVar[bool]
    fit_intercept: bool
    class_weight: ClassWeight
    tol: float
    max_iter: int
    _default_max_iter: ClassVar[int]
    _takes_several_labels: ClassVar[bool] = True
    coef_: Array
    intercept_: Array
    excess_: float | None
    excess_proved_: bool
    label_dtype_: np.dtype[Any]
    """Only after a fit to several labels: the type of y."""

    def _settings(self, classes: Array) -> ClassifierSettings:
        raise NotImplementedError

    def _with_penalty(
        self, classes: Array, c: float, l1_ratio: float, scaling: float | None
    ) -> ClassifierSettings:
        limit = int(self.max_iter)
        return ClassifierSettings(
            logistic=self._logistic,
            c=float(c),
            l1_ratio=float(l1_ratio),
            intercept=bool(self.fit_intercept),
            intercept_scaling=scaling,
            balanced=self.class_weight == "balanced",
            class_weights=_labels.class_weights(self.class_weight, classes),
            tolerance=min(float(self.tol), 1e300) if self.tol > DEFAULT_TOL else 0.0,
            most_iterations=limit
            if limit < self._default_max_iter
            else min(max(limit, MOST_ITERATIONS), 2**31),
        )

    def _solve(self, X: Any, y: Any, sample_weight: Any) -> Self:
        if _multilabel.is_multilabel(y):
            return self._solve_each(X, y, sample_weight)
        is_warm = getattr(self, "warm_start", False) and hasattr(self, "coef_")
        start = self._current() if is_warm else None
        with fitting(self, X, y):
            require_target(self, y)
            data = Data(validated(self, X, reset=True), self._place(), y, sample_weight)
            settings = self._settings(data.classes)._replace(start=start)
            try:
                model = _native.fit_pipeline(data.rows(), data.place, PipelineSettings(settings))
            except _native.ClassError:
                if not data.weigh_absent_classes():
                    raise
                model = _native.fit_pipeline(
                    data.rows(), data.place, PipelineSettings(settings._replace(balanced=False))
                )
            self.classes_: Array = data.classes
            problem = self._problem(self._adopt(model))
        warn_unconverged(type(self).__name__, problem)
        return self

    def _solve_each(self, X: Any, y: Any, sample_weight: Any) -> Self:
        with fitting(self, X, y):
            self.classes_, y = np.arange(2), _multilabel.indicators(y)
            x, settings = validated(self, X, reset=True), self._settings(self.classes_)
            each, always = _multilabel.fit(x, self._place(), y, sample_weight, settings)
            fits = [found for found in each if found]
            problems = {label: self._problem(found) for label, found in enumerate(each) if found}
            self._set_attributes(max(fits, key=lambda found: found["iterations"]))
            self.excess_ = max(found["excess"] for found in fits)
            self.excess_proved_ = all(found["proved"] for found in fits)
            # A constant label is as certain as float64 can tell, or lies on the margin.
            certain = np.where(always, 1, -1) * (36.0 if self._logistic else 1.0)
            self.coef_ = np.array([found["coef"][0] if found else np.zeros(x.shape[1]) for found in each])
            self.intercept_ = np.array(
                [found["intercept"][0] if found else certain[k] for k, found in enumerate(each)]
            )
            self.classes_, self.label_dtype_, self._origin = np.arange(len(each)), y.dtype, fits[0]["origin"]
            batches = [found for found in fits if found["is_first"]]
            self.device_, self.moved_to_cpu_ = fits[-1]["device"], fits[-1]["moved_to_cpu"]
            self.n_passes_ = sum(found["passes"] for found in batches)
            self.passes_by_device_ = dict(
                sum((Counter(found["passes_by_device"]) for found in batches), Counter())
            )
        for label, problem in problems.items():
            warn_unconverged(f"{type(self).__name__} for column {label} of y", problem)
        return self

    def _problem(self, found: dict[str, Any]) -> str | None:
        """Why the fit with these native attributes is short of an optimum, in the user's names."""
        if not found["separation"]:
            return found["problem"]
        column, label = found["separation"]
        if column is not None and hasattr(self, "feature_names_in_"):
            column = str(self.feature_names_in_[column])
        cause = "" if column is None else f", chiefly by column {column!r}"
        return (
            f"rows of class {self.classes_.tolist()[label]!r} are separable from the others{cause}, "
            "so no optimum exists without a penalty"
        )

    def decision_function(self, X: Any) -> Any:
        """The decision values, in X's float type: one per row for two classes, else one per row and class."""
        values = self._apply("decision_function", X)
        return values[:, : len(self.coef_)] if hasattr(self, "label_dtype_") else values

    def predict(self, X: Any) -> Any:
        """The most likely label of each row, or after a fit to several labels 0 or 1 for each."""
        if hasattr(self, "label_dtype_"):
            return (self.decision_function(X) > 0).astype(self.label_dtype_)
        return self._apply("predict", X, np.asarray(getattr(self, "classes_", ())))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of rows predicted rightly."""
        truth, predicted, weights = (
            on_host(_dask.gathered(one)) for one in (y, self.predict(X), sample_weight)
        )
        return float(accuracy_score(truth, predicted, sample_weight=weights))

    def _set_attributes(self, found: dict[str, Any]) -> None:
        self.coef_ = found["coef"]
        self.intercept_ = found["intercept"]
        self.n_features_in_ = self.coef_.shape[1]
        self.threshold_: float | None = found["threshold"]
        self.excess_ = found["excess"]
        self.excess_proved_ = found["proved"]
        # A small problem is solved on its sample, which is all of it, and takes no further step.
        steps = max(found["iterations"], 1)
        self.n_iter_: Any = np.array([steps], dtype=np.int32) if self._logistic else steps

    def _parameters(self) -> list[Any]:
        coef: Any = self.coef_
        threshold = getattr(self, "threshold_", None)
        return [
            coef if type(coef) is np.ndarray or not sparse.issparse(coef) else coef.toarray(),
            self.intercept_,
            _NO_THRESHOLD if threshold is None else threshold,
        ]

    def _rebuilt(self) -> Model:
        coef = np.array(self._parameters()[0], dtype=np.float64, ndmin=2)
        if hasattr(self, "label_dtype_"):
            # No classifier has two outputs, so there is a spare one.
            coef, bias = np.r_[coef, coef[:1]], np.r_[self.intercept_ + coef @ self._origin, 0.0]
            return Model.classifier(coef, bias, False, origin=self._origin)
        return Model.classifier(
            coef,
            np.broadcast_to(floats(self.intercept_), len(coef)),
            self._logistic,
            getattr(self, "threshold_", None),
        )

    def __sklearn_tags__(self) -> Any:
        # Not the tags of scikit-learn's class, which follow the limits of its solvers.
        tags = ClassifierMixin.__sklearn_tags__(self)
        tags.input_tags.sparse = True
        tags.classifier_tags.multi_label = self._takes_several_labels
        return tags


class LinearSVC(Classifier, svm.LinearSVC):
    """A linear support vector classifier, solved to the optimum.

    Parameters and attributes are those of :class:`sklearn.svm.LinearSVC`, without
    `multi_class="crammer_singer"`. y may have a column of 0 and 1 for each of several labels.

    Parameters
    ----------
    tol : float, default=1e-4
        Above the default, how far above its optimum the objective may end, relatively. Otherwise the fit
        keeps the accuracy promise.
    max_iter : int, default=1000
        Below the default, the most steps. Otherwise at least 10,000 are allowed.
    device : {"auto", "cpu", "gpu"}, default="auto"

    Attributes
    ----------
    device_ : str
        Where the fit ran.
    excess_ : float
        At most this share of the objective lies above the optimum.
    excess_proved_ : bool
        Whether a duality gap proves that. Otherwise it is an estimate.
    """

    _parameter_constraints = {**svm.LinearSVC._parameter_constraints, **DEVICE}
    _logistic = False
    _default_max_iter = 1000

    def __init__(
        self,
        penalty: Literal["l1", "l2"] = "l2",
        loss: str = "squared_hinge",
        *,
        dual: bool | Literal["auto"] = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        verbose: int = 0,
        random_state: Any = None,
        max_iter: int = 1000,
        device: DeviceName = "auto",
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.device = device

    def _settings(self, classes: Array) -> ClassifierSettings:
        if self.multi_class != "ovr":
            raise unsupported("multi_class", self.multi_class, "use 'ovr', or scikit-learn's LinearSVC")
        settings = self._with_penalty(classes, self.C, self.penalty == "l1", float(self.intercept_scaling))
        return settings._replace(hinge=self.loss == "hinge")

    @validating(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the rows of X to their labels. Weights count as repetitions of rows."""
        return self._solve(X, y, sample_weight)
