"""Logistic regression. It takes the parameters of scikit-learn 1.9 and of 1.10, whichever is installed."""

import math
import warnings
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from scipy import special
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression as Namesake

from . import _native
from ._base import DEVICE
from ._inference import Inference
from ._linear import Classifier, ClassWeight
from ._rows import Data, require_target, validated
from ._settings import Array, ClassifierSettings, DeviceName
from ._sklearn import Interval, StrOptions, validating

UNSET = StrOptions({"deprecated"})
"""How scikit-learn marks a parameter that was not given."""

_SOLVERS = {
    "auto",
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
}
CONSTRAINTS = {
    "dual": ["boolean", UNSET],
    "tol": [Interval(Real, 0, None, closed="left")],
    "fit_intercept": ["boolean"],
    "intercept_scaling": [Interval(Real, 0, None, closed="neither"), UNSET],
    "class_weight": [dict, StrOptions({"balanced"}), None],
    "random_state": ["random_state"],
    "solver": [StrOptions(_SOLVERS)],
    "max_iter": [Interval(Integral, 0, None, closed="left")],
    "verbose": ["verbose"],
    "n_jobs": [None, Integral],
    **DEVICE,
}


def given(value: Any, default: Any) -> Any:
    return default if isinstance(value, str) and value in ("deprecated", "warn") else value


def inverse(values: Any) -> Any:
    """From C to alpha, or back."""
    with np.errstate(divide="ignore", over="ignore"):
        return 1 / np.asarray(values, dtype=np.float64)


class Logistic(Classifier):
    """What logistic regression does with or without cross-validation."""

    _logistic = True
    _default_max_iter = 100
    solver: str
    intercept_scaling: float | str

    def _penalised(self, classes: Array, c: float, l1_ratio: float) -> ClassifierSettings:
        scaling = float(given(self.intercept_scaling, 1)) if self.solver == "liblinear" else None
        return self._with_penalty(classes, c, l1_ratio, scaling)

    def _set_attributes(self, found: dict[str, Any]) -> None:
        super()._set_attributes(found)
        self.solver_ = "lbfgs" if self.solver == "auto" else self.solver

    def _translate_solver(self, parameters: dict[str, Any], has_l1: bool) -> None:
        """Leaves out what scikit-learn has deprecated, and names a solver of its that takes the penalty."""
        del parameters["penalty"], parameters["dual"]
        if self.solver != "liblinear":
            del parameters["intercept_scaling"]
            parameters["solver"] = "saga" if has_l1 else "lbfgs"

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Callbacks see the start and end of a fit, with any solver."""
        return super(Namesake, self).set_callbacks(*callbacks)  # type: ignore[misc]

    def predict_proba(self, X: Any) -> Any:
        """The probability of each class, in X's float type."""
        if hasattr(self, "label_dtype_"):
            return special.expit(self.decision_function(X))
        return self._apply("predict_proba", X)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithms of the probabilities, exact where those round to 0."""
        if hasattr(self, "label_dtype_"):
            return special.log_expit(self.decision_function(X))
        return self._apply("predict_log_proba", X)


class LogisticRegression(Logistic, Namesake):
    """Logistic and softmax regression with an L2, L1 or elastic-net penalty, solved to the optimum.

    Parameters and attributes are those of :class:`sklearn.linear_model.LogisticRegression`, in both 1.9 and
    1.10. Every solver takes every penalty. y may have a column of 0 and 1 for each of several labels.

    Parameters
    ----------
    alpha, C : float, default=1.0
        The strength of the penalty, or its inverse. Set at most one.
    tol : float, default=1e-4
        Above the default, how far above its optimum the objective may end, relatively. Otherwise the fit
        keeps the accuracy promise.
    max_iter : int, default=100
        Below the default, the most steps. Otherwise at least 10,000 are allowed.
    n_jobs : int, default=None
        The most threads to use. None is one per core, or `OMP_NUM_THREADS`.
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

    _parameter_constraints = {
        **CONSTRAINTS,
        "penalty": [StrOptions({"l1", "l2", "elasticnet"}), None, UNSET],
        "alpha": [Interval(Real, 0, None, closed="left")],
        "C": [Interval(Real, 0, None, closed="right"), UNSET],
        "l1_ratio": [Interval(Real, 0, 1, closed="both"), None],
        "warm_start": ["boolean"],
    }
    # What a pickle without it means.
    alpha = 1.0

    def __init__(
        self,
        penalty: Literal["l1", "l2", "elasticnet", "deprecated"] | None = "deprecated",
        *,
        alpha: float = 1.0,
        C: float = 1.0,
        l1_ratio: float | None = 0.0,
        dual: bool = False,
        tol: float = 1e-4,
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: ClassWeight = None,
        random_state: Any = None,
        solver: str = "auto",
        max_iter: int = 100,
        verbose: int = 0,
        warm_start: bool = False,
        n_jobs: int | None = None,
        device: DeviceName = "auto",
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.C = C
        self.l1_ratio = l1_ratio
        self.dual = dual
        self.tol = tol
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.random_state = random_state
        self.solver = solver
        self.max_iter = max_iter
        self.verbose = verbose
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.device = device

    def _penalty(self) -> tuple[float, float]:
        """C and the L1 ratio."""
        c, ratio = given(self.C, 1.0), self.l1_ratio
        if self.alpha != 1:
            if c != 1:
                raise ValueError(
                    f"You must set either 'alpha' or 'C', but not both: they are {self.alpha} and {c}."
                )
            c = float(inverse(self.alpha))
        if self.penalty == "elasticnet" and ratio is None:
            raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
        if self.penalty not in ("elasticnet", "deprecated"):
            ratio = float(self.penalty == "l1")
            overruled = [f"l1_ratio={self.l1_ratio}"] if self.l1_ratio not in (None, 0, ratio) else []
            if self.penalty is None:
                overruled += [f"C={c}"] if c not in (1, math.inf) else []
                c = math.inf
            if overruled:
                warnings.warn(f"penalty={self.penalty!r} overrules {' and '.join(overruled)}", stacklevel=2)
        return c, ratio or 0.0

    def _settings(self, classes: Array) -> ClassifierSettings:
        return self._penalised(classes, *self._penalty())

    def _translate(self, parameters: dict[str, Any], attributes: dict[str, Any], names: set[str]) -> None:
        c, parameters["l1_ratio"] = self._penalty()
        self._translate_solver(parameters, parameters["l1_ratio"] > 0)
        del parameters["C"], parameters["n_jobs"]
        parameters.update({"alpha": float(inverse(c))} if "alpha" in names else {"C": c})

    @validating(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fits the rows of X to their labels. Weights count as repetitions of rows."""
        return self._solve(X, y, sample_weight)

    def infer(self, X: Any, y: Any, sample_weight: Any = None, *, level: float = 0.95) -> Inference:
        """Fits a copy with no penalty, and gives its standard errors, p-values, intervals and odds ratios.

        A penalty would bias them, so one other than the default is an error. So are separable classes and a
        column that others add up to, where they do not exist.
        """
        self._validate_params()
        model = clone(self).set_params(tol=0.0)
        if self._penalty() == (1, 0):
            model.set_params(alpha=0.0)
        require_target(model, y)
        data = Data(validated(model, X, reset=True), model._place(), y, sample_weight)
        fitted, figures = _native.infer(data.rows(), data.place, model._settings(data.classes), level)
        model._adopt(fitted)
        model.classes_ = data.classes
        columns = getattr(model, "feature_names_in_", (f"x{j}" for j in range(model.n_features_in_)))
        terms = ["intercept"] * bool(self.fit_intercept) + list(columns)
        return Inference(model, terms, level, *np.moveaxis(np.array(figures), 2, 0))
