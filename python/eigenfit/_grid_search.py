"""The grid search."""

import math
import numbers
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from sklearn import get_config, model_selection
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid

from . import _native
from ._base import DEVICE, Estimator, fitting
from ._batch import Batch, native_metric
from ._linear import warn_unconverged
from ._multilabel import is_multilabel
from ._rows import Data, validated
from ._settings import Array, DeviceName, PipelineSettings, place
from ._sklearn import validating
from ._steps import Candidate, steps_of

RULES = ("one_std", "one_se")


class _NotBatched(Exception):
    """The search is one for scikit-learn."""


def _simplest(rule: str, results: dict[str, Any], sizes: list[tuple[float, float]]) -> int:
    """The candidate of least size whose mean score is within the rule's margin of the best."""
    means, ranks = results["mean_test_score"], results["rank_test_score"]
    best = int(ranks.argmin())
    folds = sum(key.startswith("split") and key.endswith("_test_score") for key in results)
    margin = results["std_test_score"][best] / (math.sqrt(folds) if rule == "one_se" else 1)
    candidates = [(mean, (*size, rank)) for mean, size, rank in zip(means, sizes, ranks, strict=True)]
    simplest = _native.simplest(candidates, means[best] - margin)
    return best if simplest is None else simplest


def _size(estimator: Any) -> tuple[float, float]:
    """The number of components, then C or 1/alpha. Infinity stands for no reduction and for no penalty."""
    components, cs = [], []
    for part in (estimator, *estimator.get_params().values()):
        given = part.get_params(deep=False) if isinstance(part, BaseEstimator) else {}
        real = {name: float(value) for name, value in given.items() if isinstance(value, numbers.Real)}
        components.append(real.get("n_components", math.inf))
        if real.keys() & {"C", "alpha"} and given.get("penalty", "l2") is not None and real.get("alpha") != 0:
            cs.append(real.get("C", 1.0) / real.get("alpha", 1.0))
    return min(components), min(cs, default=math.inf)


class GridSearchCV(model_selection.GridSearchCV):
    """An exhaustive search, run as one batch where the steps allow it.

    The batch takes an optional StandardScaler, an optional PCA, and a LogisticRegression or LinearSVC, from
    eigenfit or scikit-learn. Any other search is scikit-learn's. Parameters and attributes are those of
    :class:`sklearn.model_selection.GridSearchCV`, and:

    Parameters
    ----------
    refit : bool, str or callable, default=True
        "one_std" and "one_se" take the simplest candidate (fewest components, then strongest penalty) whose
        mean score is within one standard deviation, or one standard error, of the best.
    device : {"auto", "cpu", "gpu"}, default="auto"
        "auto" leaves the choice to the steps.

    Attributes
    ----------
    batched_ : bool
        Whether the search ran as one batch.
    device_ : str
        Where it ran.
    """

    _parameter_constraints = {**model_selection.GridSearchCV._parameter_constraints, **DEVICE}

    def __init__(
        self,
        estimator: Any,
        param_grid: Any,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: bool | str | Callable[[dict[str, Any]], int] = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        device: DeviceName = "auto",
    ) -> None:
        self.estimator = estimator
        self.param_grid = param_grid
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
        self.cv = cv
        self.verbose = verbose
        self.pre_dispatch = pre_dispatch
        self.error_score = error_score
        self.return_train_score = return_train_score
        self.device = device

    @validating(prefer_skip_nested_validation=False)
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Scores every candidate, and refits the chosen one.

        `groups` goes to the splitter. In a batch, `sample_weight` counts in every step and in the scores.
        """
        named = self.scoring if isinstance(self.scoring, dict) else ()
        if (
            isinstance(self.refit, str)
            and self.refit.startswith("one_")
            and self.refit not in (*RULES, *named)
        ):
            raise ValueError(f"refit={self.refit!r} is not allowed: the rules are {RULES}")
        # A generator of splits must last for both routes.
        cv = list(self.cv) if isinstance(self.cv, Iterator) else self.cv
        with suppress(_NotBatched):
            self._fit_batch(X, y, cv, params)
            return self
        return self._hand_over(X, y, cv, params)

    def _hand_over(self, X: Any, y: Any, cv: Any, params: dict[str, Any]) -> Self:
        given = self.estimator, self.cv
        self.estimator, self.cv = self._on_device(clone(self.estimator)), cv
        try:
            super().fit(X, y, **params)
        finally:
            self.estimator, self.cv = given
        self.batched_ = False
        steps = steps_of(getattr(self, "best_estimator_", None))
        self.device_: str = next(
            (step.device_ for step in reversed(steps) if hasattr(step, "device_")), "cpu"
        )
        return self

    def _on_device(self, estimator: Any) -> Any:
        if self.device != "auto":
            for part in (estimator, *estimator.get_params().values()):
                if isinstance(part, Estimator):
                    part.device = self.device
        return estimator

    def _configured(self, params: dict[str, Any]) -> Any:
        return clone(self.estimator).set_params(**clone(params, safe=False))

    def _select_best_index(
        self, refit: Any, metric: str, results: dict[str, Any], features: Any = None
    ) -> int:
        if refit not in RULES or self.multimetric_:
            return super()._select_best_index(refit, metric, results)
        sizes = [_size(self._configured(params)) for params in results["params"]]
        if features is not None:
            sizes = [(count, c) for count, (_, c) in zip(features, sizes, strict=True)]
        return _simplest(refit, results, sizes)

    def _candidates(
        self, y: Any, params: dict[str, Any]
    ) -> tuple[list[dict[str, Any]], list[Candidate], str]:
        """The grid, its candidates and their device, if they can run as one batch."""
        given = {name for name, value in params.items() if value is not None}
        understood = set() if get_config()["enable_metadata_routing"] else {"groups", "sample_weight"}
        if y is None or is_multilabel(y) or not given <= understood or hasattr(self, "_skl_callbacks"):
            raise _NotBatched
        grid, candidates = list(ParameterGrid(self.param_grid)), []
        for settings in grid:
            if (candidate := Candidate.of(self._configured(settings))) is None:
                raise _NotBatched
            candidates.append(candidate)
        steps = [step for candidate in candidates for step in candidate.steps]
        for step in steps if self.device != "auto" else ():
            step.device = self.device
        devices = {step.device for step in steps} - {"auto"}
        if len(devices) > 1 or not grid:
            raise _NotBatched
        return grid, candidates, devices.pop() if devices else "auto"

    def _settings(self, candidates: list[Candidate], classes: Array) -> list[PipelineSettings]:
        try:
            return [candidate.settings(classes) for candidate in candidates]
        except ValueError:
            # scikit-learn's own step may support it, and its search scores a candidate that fails.
            raise _NotBatched from None

    def _native_metrics(self, classes: Array) -> dict[str, str] | None:
        """The metrics by their names in `cv_results_`, if the passes compute them all."""
        scoring = self.scoring
        if isinstance(scoring, list | tuple | set):
            scoring = {name: name for name in scoring}
        named = scoring if isinstance(scoring, dict) else {"score": scoring}
        metrics = {name: metric for name, given in named.items() if (metric := native_metric(given, classes))}
        return metrics if len(metrics) == len(named) else None

    def _fit_batch(self, X: Any, y: Any, cv: Any, params: dict[str, Any]) -> None:
        grid, candidates, device = self._candidates(y, params)
        scorers, _ = self._get_scorers()
        start, weights = time.perf_counter(), params.get("sample_weight")
        with fitting(self, X, y):
            seen = candidates[0].steps[0].__class__()
            n_jobs = self.n_jobs or getattr(candidates[0].steps[-1], "n_jobs", None)
            where = place(device, n_jobs, type(self).__name__ if self.verbose else None)
            data = Data(validated(seen, X, reset=True), where, y, weights)
            names, settings = (
                getattr(seen, "feature_names_in_", None),
                self._settings(candidates, data.classes),
            )
            batch = Batch(data, X, y, cv, {"groups": params.get("groups")})
            metrics = self._native_metrics(data.classes)
            if metrics is None:
                batch.require_rows(self.scoring)
            if self.verbose:
                print(f"Fitting {batch.n_folds} folds for each of {len(grid)} candidates as one batch")
            sides = ["test", "train"] if self.return_train_score else ["test"]
            state = SimpleNamespace()

            def choose(outcome: dict[str, Any]) -> int | None:
                state.problems, fitted = outcome["problems"], time.perf_counter()
                if metrics is None:
                    models = zip(candidates, outcome["models"], strict=True)
                    estimators = [
                        [one.fitted(model, data.classes, names) for model in folds] for one, folds in models
                    ]
                    weighs = weights is not None and self._check_scorers_accept_sample_weight()
                    given = {"sample_weight": data.weights} if weighs else {}
                    scores = {
                        side: batch.score(estimators, scorers, given, self.error_score, side)
                        for side in sides
                    }
                else:
                    scores = {side: self._by_name(outcome[side], list(metrics)) for side in sides}
                self._record(grid, scores, fitted - start, time.perf_counter() - fitted)
                self._choose(outcome["features"])
                self.device_, state.refit_start = outcome["device"], time.perf_counter()
                return int(self.best_index_) if self.refit else None

            try:
                model = batch.run(
                    settings,
                    ["accuracy"] if metrics is None else list(metrics.values()),
                    choose,
                    train_scores=bool(self.return_train_score) and metrics is not None,
                    keep_models=metrics is None,
                )
            except _native.ParameterError as error:
                if self.error_score != "raise" and error.name == "n_components":
                    raise _NotBatched from None
                raise
            except _native.ClassError as error:
                if weights is None:
                    raise
                raise _native.ClassError(f"{error}; check sample_weight") from None
            if model is not None:
                self.best_estimator_ = candidates[self.best_index_].fitted(model, data.classes, names)
                self.refit_time_ = time.perf_counter() - state.refit_start
                last = steps_of(self.best_estimator_)[-1]
                warn_unconverged("The best estimator", last._problem(last._model.attributes()))
                if names is not None:
                    self.feature_names_in_ = names
            self.scorer_, self.batched_ = getattr(scorers, "_scorers", scorers), True
        for candidate, problem in zip(grid, state.problems, strict=True):
            warn_unconverged(f"Candidate {candidate}", problem)

    def _by_name(self, scores: Array, names: list[str]) -> list[list[Any]]:
        """Native scores in the form that scorers return."""
        if self.scoring is None or isinstance(self.scoring, str):
            return scores[:, 0].tolist()
        return [[dict(zip(names, fold, strict=True)) for fold in candidate.T] for candidate in scores]

    def _record(
        self, grid: list[Any], scores: dict[str, list[list[Any]]], fit_time: float, score_time: float
    ) -> None:
        self.n_splits_ = len(scores["test"][0])
        self.multimetric_ = isinstance(scores["test"][0][0], dict)
        if self.multimetric_:
            self._check_refit_for_multimetric(scores["test"][0][0])
        # A batch has no time for one fit, so each gets an equal share.
        count = len(grid) * self.n_splits_
        times = {"fit_time": fit_time / count, "score_time": score_time / count}
        fits = [
            {**times, **{f"{side}_scores": values[index][fold] for side, values in scores.items()}}
            for index in range(len(grid))
            for fold in range(self.n_splits_)
        ]
        self.cv_results_ = self._format_results(grid, self.n_splits_, fits)

    def _choose(self, features: list[float]) -> None:
        if self.refit or not self.multimetric_:
            metric = self.refit if self.multimetric_ and isinstance(self.refit, str) else "score"
            self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_, features)
            self.best_params_ = self.cv_results_["params"][self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]
