"""Logistic regression with its penalty chosen by cross-validation."""

import numbers
import warnings
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.linear_model import LogisticRegressionCV as Namesake
from sklearn.metrics import get_scorer, get_scorer_names
from sklearn.utils.metadata_routing import process_routing

from . import _dask
from ._base import fitting, floats
from ._batch import TIE, Batch, native_metric
from ._linear import ClassWeight, warn_unconverged
from ._logistic import CONSTRAINTS, UNSET, Logistic, LogisticRegression, given, inverse
from ._native import Model
from ._rows import Data, require_target, validated
from ._settings import Array, DeviceName, PipelineSettings
from ._sklearn import Interval, StrOptions, validating


def _best(scores: Array, log_likelihoods: Array) -> int:
    """The highest score; among equals, the lowest log loss."""
    tied = scores >= np.nanmax(scores) - TIE * abs(np.nanmax(scores))
    return int(np.argmax(np.where(tied, log_likelihoods, -np.inf)))


class _Plain:
    """An ordinary attribute, in place of a read-only property of scikit-learn's."""

    def __get__(self, instance: Any, owner: type) -> Any:
        raise AttributeError("This attribute is set by fit")


class LogisticRegressionCV(Logistic, Namesake):
    """Fits every C and L1 ratio on every fold as one batch, and refits the best.

    Parameters and attributes are those of :class:`sklearn.linear_model.LogisticRegressionCV`, in both 1.9
    and 1.10. Candidates with equal scores are ranked by log loss.

    Parameters
    ----------
    alphas, Cs : int or array-like, default=None and 10
        The strengths of the penalty, or their inverses. Set at most one. A number stands for that many from
        1e4 to 1e-4.
    use_legacy_attributes : bool, optional
        The default is the layout of 1.9 with `Cs`, and that of 1.10 with `alphas`.
    n_jobs : int, default=None
        The most threads to use. None is one per core, or `OMP_NUM_THREADS`.
    device : {"auto", "cpu", "gpu"}, default="auto"

    Attributes
    ----------
    device_ : str
        Where the fit ran.
    """

    _parameter_constraints = {
        **CONSTRAINTS,
        "alphas": [Interval(numbers.Integral, 1, None, closed="left"), "array-like", None],
        "Cs": [Interval(numbers.Integral, 1, None, closed="left"), "array-like", UNSET],
        "l1_ratios": ["array-like", None, StrOptions({"warn"})],
        "penalty": [StrOptions({"l1", "l2", "elasticnet"}), UNSET],
        "cv": ["cv_object"],
        "scoring": [StrOptions({*get_scorer_names(), "warn"}), callable, None],
        "refit": ["boolean"],
        "use_legacy_attributes": ["boolean", StrOptions({"warn"}), UNSET],
    }
    _takes_several_labels = False
    C_: Any = _Plain()
    Cs_: Any = _Plain()
    # What a pickle without it means.
    alphas: Any = None

    def __init__(
        self,
        *,
        alphas: Any = None,
        Cs: Any = 10,
        l1_ratios: Any = "warn",
        fit_intercept: bool = True,
        cv: Any = None,
        dual: bool = False,
        penalty: str = "deprecated",
        scoring: Any = "warn",
        solver: str = "auto",
        tol: float = 1e-4,
        max_iter: int = 100,
        class_weight: ClassWeight = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        refit: bool = True,
        intercept_scaling: float = 1.0,
        random_state: Any = None,
        use_legacy_attributes: bool | str = "warn",
        device: DeviceName = "auto",
    ) -> None:
        self.alphas = alphas
        self.Cs = Cs
        self.l1_ratios = l1_ratios
        self.fit_intercept = fit_intercept
        self.cv = cv
        self.dual = dual
        self.penalty = penalty
        self.scoring = scoring
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.refit = refit
        self.intercept_scaling = intercept_scaling
        self.random_state = random_state
        self.use_legacy_attributes = use_legacy_attributes
        self.device = device

    def _lists_ratios(self) -> bool:
        return not (self.l1_ratios is None or isinstance(self.l1_ratios, str))

    def _grid(self) -> tuple[Array, Array]:
        """The L1 ratios and the Cs."""
        cs = given(self.Cs, 10)
        if self.alphas is not None:
            if not (isinstance(cs, numbers.Integral) and cs == 10):
                raise ValueError("You must set either 'alphas' or 'Cs', but not both.")
            cs = self.alphas if isinstance(self.alphas, numbers.Integral) else self._from_alphas()
        cs = np.logspace(-4, 4, int(cs)) if isinstance(cs, numbers.Integral) else floats(cs)
        ratios = floats(self.l1_ratios if self._lists_ratios() else self.penalty == "l1")
        if self.penalty == "elasticnet" and not self._lists_ratios():
            raise ValueError("l1_ratios must be specified when penalty is elasticnet.")
        if self.penalty in ("l1", "l2") and (ratios != (self.penalty == "l1")).any():
            warnings.warn(f"penalty={self.penalty!r} overrules l1_ratios={self.l1_ratios}", stacklevel=2)
            ratios = floats(self.penalty == "l1")
        return ratios, cs

    def _from_alphas(self) -> Array:
        alphas = floats(self.alphas)
        if not (np.isfinite(alphas) & (alphas >= 0)).all():
            raise ValueError(f"alphas={self.alphas} is not allowed: each must be finite and not negative")
        return inverse(alphas)

    def _get_scorer(self) -> Any:
        return get_scorer(given(self.scoring, None) or "accuracy")

    def _translate(self, parameters: dict[str, Any], attributes: dict[str, Any], names: set[str]) -> None:
        ratios, cs = self._grid()
        self._translate_solver(parameters, bool(ratios.any()))
        del parameters["Cs"], parameters["use_legacy_attributes"]
        parameters.update(l1_ratios=ratios.tolist(), scoring=given(self.scoring, "accuracy"))
        parameters.update({"alphas": inverse(cs)} if "alphas" in names else {"Cs": cs})
        # Where scikit-learn has them as properties, it reads them from here.
        attributes.update({f"_{name}": attributes[name] for name in ("C_", "Cs_") if name in attributes})

    def _candidates(self, batch: Batch, ratios: Array, cs: Array) -> list[PipelineSettings]:
        data = batch.data
        model = self._penalised(data.classes, 1.0, 0.0)
        if model.balanced:
            # As in scikit-learn, the classes are balanced once, over all rows.
            totals = np.bincount(batch.codes, _dask.gathered(data.weights), len(data.classes))
            factors = totals.sum() / np.count_nonzero(totals).clip(1) / np.where(totals > 0, totals, np.inf)
            model = model._replace(class_weights=factors.tolist())
        return [
            PipelineSettings(model._replace(c=c, l1_ratio=r)) for r in ratios.tolist() for c in cs.tolist()
        ]

    def _routed(self, sample_weight: Any, params: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments of the splitter and of the scorer."""
        if not get_config()["enable_metadata_routing"]:
            if params:
                raise ValueError(
                    "Passing extra keyword arguments to LogisticRegressionCV.fit is only supported if "
                    "enable_metadata_routing=True, which you can set using `sklearn.set_config`: "
                    f"{set(params)}"
                )
            return {}, {} if sample_weight is None else {"sample_weight": sample_weight}
        routed = process_routing(self, "fit", sample_weight=sample_weight, **params)
        return routed.splitter.split, {
            key: value for key, value in routed.scorer.score.items() if value is not None
        }

    @validating(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Chooses the penalty and fits the rows of X. Weights count in the fits and in the scores."""
        split_params, score_params = self._routed(sample_weight, params)
        with fitting(self, X, y):
            require_target(self, y)
            ratios, cs = self._grid()
            data = Data(validated(self, X, reset=True), self._place(), y, sample_weight)
            batch = Batch(data, X, y, self.cv, split_params)
            plain = score_params.get("sample_weight") is sample_weight and set(score_params) <= {
                "sample_weight"
            }
            metric = (
                native_metric(None if self.scoring == "warn" else self.scoring, data.classes)
                if plain
                else None
            )
            if metric is None:
                batch.require_rows(self.scoring)
            found: dict[str, Any] = {}

            def choose(outcome: dict[str, Any]) -> int | None:
                scores, likelihoods = outcome["test"][:, 0], outcome["test"][:, 1]
                if metric is None:
                    estimators = [
                        [self._of_fold(model, data) for model in folds] for folds in outcome["models"]
                    ]
                    scores = np.array(batch.score(estimators, self._get_scorer(), score_params, "raise"))
                pairs = (
                    [(scores.mean(1), likelihoods.mean(1))]
                    if self.refit
                    else zip(scores.T, likelihoods.T, strict=True)
                )
                found.update(outcome, scores=scores, chosen=[_best(*pair) for pair in pairs])
                return found["chosen"][0] if self.refit else None

            metrics = [metric or "accuracy", "neg_log_loss"]
            model = batch.run(self._candidates(batch, ratios, cs), metrics, choose, keep_models=True)
            self.classes_ = data.classes
            problem = self._record(model, found, ratios, cs)
        warn_unconverged(
            "A candidate of LogisticRegressionCV", problem or next(filter(None, found["problems"]), None)
        )
        return self

    def _of_fold(self, model: Model, data: Data) -> LogisticRegression:
        estimator = LogisticRegression(device=self.device)
        estimator._adopt(model)
        estimator.classes_ = data.classes
        if hasattr(self, "feature_names_in_"):
            estimator.feature_names_in_ = self.feature_names_in_
        return estimator

    def _record(self, model: Model | None, found: dict[str, Any], ratios: Array, cs: Array) -> str | None:
        """Sets the fitted attributes, and says why the last fit fell short if it did."""
        fits = [[model.attributes() for model in folds] for folds in found["models"]]
        paths = np.array(
            [[np.column_stack([fit["coef"], fit["intercept"]]) for fit in folds] for folds in fits]
        )
        steps = np.array([[max(fit["iterations"], 1) for fit in folds] for folds in fits], dtype=np.int32)
        chosen = np.array(found["chosen"])
        if model is None:
            mean = paths[chosen, np.arange(len(chosen))].mean(axis=0)
            model = Model.classifier(mean[:, :-1], mean[:, -1], True)
        problem = self._problem(self._adopt(model))
        self.device_ = found["device"]
        self.Cs_, self.l1_ratios_ = cs, ratios
        self.alphas_ = inverse(cs) if np.ndim(self.alphas) == 0 else floats(self.alphas).copy()
        # Without a refit, it is the given kind of strength that is averaged over the folds.
        by_alpha = self.alphas is not None and not self.refit
        mean = float((self.alphas_ if by_alpha else cs)[chosen % len(cs)].mean())
        self.C_ = float(inverse(mean)) if by_alpha else mean
        self.alpha_ = float(self.alphas_[chosen[0] % len(cs)] if self.refit else inverse(self.C_))
        self.l1_ratio_: Any = float(ratios[chosen // len(cs)].mean())

        def by_fold(values: Array) -> Array:
            return np.moveaxis(values.reshape(len(ratios), len(cs), *values.shape[1:]), 2, 0)

        self.coefs_paths_: Any = by_fold(paths if self.fit_intercept else paths[..., :-1])
        self.scores_: Any = by_fold(found["scores"])
        self.n_iter_ = by_fold(steps)
        if given(self.use_legacy_attributes, self.alphas is None):
            self._to_legacy_layout()
        return problem

    def _to_legacy_layout(self) -> None:
        def layout(values: Array) -> Array:
            # 1.9 has no axis for a default ratio, and 1.10 has.
            return values.swapaxes(1, 2) if self._lists_ratios() or self.alphas is not None else values[:, 0]

        keys = self.classes_[-len(self.coef_) :]
        self.coefs_paths_ = {key: layout(self.coefs_paths_[:, :, :, k]) for k, key in enumerate(keys)}
        self.scores_ = {key: layout(self.scores_).copy() for key in keys}
        self.n_iter_ = layout(self.n_iter_)[None]
        self.C_, self.l1_ratio_ = np.full(len(keys), self.C_), np.full(len(keys), self.l1_ratio_)

    def score(self, X: Any, y: Any, sample_weight: Any = None, **score_params: Any) -> float:
        """The score by `scoring`."""
        if self.scoring in (None, "warn", "accuracy") and not score_params:
            return super().score(X, y, sample_weight)
        y, weights = _dask.gathered(y), _dask.gathered(sample_weight)
        return Namesake.score(self, X, y, sample_weight=weights, **score_params)
