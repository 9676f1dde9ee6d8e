"""Every private name of scikit-learn's that this package uses.

`GridSearchCV` also overrides or calls its parent's `_select_best_index`, `_get_scorers`, `_format_results`,
`_check_refit_for_multimetric` and `_check_scorers_accept_sample_weight`. These are why each new minor release
of scikit-learn has to be tested before it is allowed.
"""

import copy
import inspect
from typing import Any

from sklearn.base import _fit_context
from sklearn.model_selection._validation import _score
from sklearn.utils import _safe_indexing
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils._set_output import _get_output_config

__all__ = [
    "Interval",
    "StrOptions",
    "gives_frames",
    "is_scorer",
    "knowing_classes",
    "rows_of",
    "scored",
    "validating",
]

validating = _fit_context
"""Decorates a `fit`, to check the parameters first."""
scored = _score
rows_of = _safe_indexing


def is_scorer(value: Any) -> bool:
    return type(value).__module__ == "sklearn.metrics._scorer"


def gives_frames(transformer: Any) -> bool:
    return _get_output_config("transform", transformer)["dense"] != "default"


def knowing_classes(scorer: Any, classes: Any) -> Any:
    """`scorer`, told of all classes if it scores a value for each. A fold's test rows may lack one."""
    if hasattr(scorer, "_scorers"):
        several = copy.copy(scorer)
        several._scorers = {name: knowing_classes(one, classes) for name, one in scorer._scorers.items()}
        return several
    metric = getattr(scorer, "_score_func", None)
    if (
        metric is None
        or scorer._response_method == "predict"
        or "labels" not in inspect.signature(metric).parameters
    ):
        return scorer
    told = copy.copy(scorer)
    told._kwargs = {"labels": classes, **scorer._kwargs}
    return told
