"""scikit-learn estimators and pipelines, seen as the steps of a native pipeline."""

from copy import copy
from typing import Any, Self

from sklearn import decomposition, linear_model, preprocessing, svm
from sklearn.pipeline import Pipeline

from ._linear import LinearSVC
from ._logistic import LogisticRegression
from ._native import Model
from ._pca import PCA
from ._scaler import StandardScaler
from ._settings import Array, PipelineSettings
from ._sklearn import gives_frames

_NAMESAKES = {
    preprocessing.StandardScaler: StandardScaler,
    decomposition.PCA: PCA,
    linear_model.LogisticRegression: LogisticRegression,
    svm.LinearSVC: LinearSVC,
}
_ORDERS = {
    (*first, last)
    for first in [(), (StandardScaler,), (PCA,), (StandardScaler, PCA)]
    for last in (LogisticRegression, LinearSVC)
}


def _is_skipped(step: Any) -> bool:
    return step is None or isinstance(step, str) and step == "passthrough"


def steps_of(estimator: Any) -> list[Any]:
    """The steps that do something."""
    if type(estimator) is not Pipeline:
        return [estimator]
    return [step for _, step in estimator.steps if not _is_skipped(step)]


def _with_steps(estimator: Any, steps: list[Any]) -> Any:
    """`estimator` with these in place of `steps_of(estimator)`."""
    if type(estimator) is not Pipeline:
        return steps[0]
    pipeline, new = copy(estimator), iter(steps)
    pipeline.steps = [(name, step if _is_skipped(step) else next(new)) for name, step in estimator.steps]
    return pipeline


class Candidate:
    """An unfitted estimator that a native pipeline can stand for, with our classes for scikit-learn's."""

    def __init__(self, estimator: Any, steps: list[Any]) -> None:
        self._estimator, self.steps = estimator, steps

    @classmethod
    def of(cls, estimator: Any) -> Self | None:
        given = steps_of(estimator)
        kinds = tuple(_NAMESAKES.get(type(step), type(step)) for step in given)
        if kinds not in _ORDERS or any(hasattr(part, "_skl_callbacks") for part in (estimator, *given)):
            return None
        steps = [kind() for kind in kinds]
        for step, original in zip(steps, given, strict=True):
            vars(step).update(vars(original))
        return (
            None
            if any(getattr(step, "n_components", None) in ("mle", 0) for step in steps)
            else cls(estimator, steps)
        )

    def settings(self, classes: Array) -> PipelineSettings:
        for step in self.steps:
            step._validate_params()
        *first, last = self.steps
        named = {"pca" if isinstance(step, PCA) else "scaler": step._settings() for step in first}
        return PipelineSettings(last._settings(classes), **named)

    def fitted(self, model: Model, classes: Array, names: Array | None) -> Any:
        """A copy of the estimator that holds `model`."""
        steps = [copy(step) for step in self.steps]
        adopt(steps, model, names)
        steps[-1].classes_ = classes
        return _with_steps(self._estimator, steps)


def adopt(steps: list[Any], model: Model, names: Array | None) -> None:
    """Makes each step hold its part of `model`. The first one sees columns with these names."""
    for step, part in zip(steps, model.steps(), strict=True):
        step._adopt(part)
        if names is not None:
            step.feature_names_in_ = names
        names = step.get_feature_names_out() if step is not steps[-1] and gives_frames(step) else None
