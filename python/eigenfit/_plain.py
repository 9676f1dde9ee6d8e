"""Fitted estimators as scikit-learn's own."""

import copy
import inspect
from typing import Any

import numpy as np
from sklearn import base
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import LabelBinarizer

from ._base import Estimator
from ._encoder import TableEncoder
from ._grid_search import RULES, GridSearchCV
from ._sklearn import is_scorer


def to_sklearn(model: Any) -> Any:
    """A copy of `model` in which every eigenfit estimator, at any depth, is its scikit-learn namesake.

    It predicts as `model` does, needs no eigenfit to be loaded, and suits tools such as skl2onnx and skops.
    """
    if isinstance(model, TableEncoder):
        raise TypeError("scikit-learn has no TableEncoder; convert the steps after it, as in `pipeline[1:]`")
    if isinstance(model, Estimator | GridSearchCV):
        return _namesake(model)
    # A search's scorer may hold its estimator.
    if isinstance(model, base.BaseEstimator) or is_scorer(model):
        plain = copy.copy(model)
        vars(plain).update(to_sklearn(vars(model)))
        return plain
    if type(model) in (list, tuple):
        return type(model)(map(to_sklearn, model))
    if isinstance(model, dict):
        plain = copy.copy(model)
        plain.update({key: to_sklearn(value) for key, value in model.items()})
        return plain
    plain = copy.deepcopy(model)
    if isinstance(model, np.ndarray) and model.dtype == object:
        cells = np.asarray(plain)
        for index in np.ndindex(model.shape):
            cells[index] = to_sklearn(cells[index])
    return plain


_OURS_ALONE = {
    *("_model", "_summary", "device_", "moved_to_cpu_", "n_passes_", "passes_by_device_"),
    *("excess_", "excess_proved_", "rank_", "batched_", "threshold_", "label_dtype_", "_origin"),
}


def _namesake(model: Any) -> Any:
    kind = next(kind for kind in type(model).__mro__ if kind.__module__.startswith("sklearn."))
    parameters, attributes = model.get_params(deep=False), dict(vars(model))
    for name in [*parameters, *_OURS_ALONE]:
        attributes.pop(name, None)
    names = set(inspect.signature(kind).parameters)
    if isinstance(model, GridSearchCV):
        parameters["refit"] = True if model.refit in RULES else model.refit
    else:
        model._translate(parameters, attributes, names)
    plain = kind(**to_sklearn({name: value for name, value in parameters.items() if name in names}))
    vars(plain).update(to_sklearn(attributes))
    if hasattr(model, "label_dtype_"):
        return _one_for_each_label(plain)
    if getattr(model, "threshold_", None) is not None:
        outer = FixedThresholdClassifier(plain, threshold=model.threshold_)
        outer.estimator_ = plain
        return outer
    return plain


def _one_for_each_label(plain: Any) -> Any:
    outer, labels = OneVsRestClassifier(base.clone(plain)), len(plain.coef_)
    outer.label_binarizer_ = LabelBinarizer(sparse_output=True).fit(np.eye(labels, dtype=int))
    outer.classes_, outer.n_features_in_ = plain.classes_, plain.n_features_in_
    outer.estimators_ = [copy.copy(plain) for _ in range(labels)]
    for label, one in enumerate(outer.estimators_):
        one.coef_, one.intercept_, one.classes_ = (
            plain.coef_[[label]],
            plain.intercept_[[label]],
            np.arange(2),
        )
    return outer
