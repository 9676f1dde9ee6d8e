"""Cross-validation of many candidates as one native batch, for both searches."""

import numbers
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.model_selection import KFold, StratifiedKFold, check_cv
from sklearn.utils import indexable

from . import _dask, _labels, _native
from ._native import Model
from ._rows import Data, is_in_memory
from ._settings import Array, CountedFolds, PipelineSettings, SearchSettings
from ._sklearn import knowing_classes, rows_of, scored

TIE = 1e-13
"""Mean scores this near are equal: the same fold scores in another order can differ by rounding."""

_OF_POSITIVES = {"precision", "recall", "f1", "average_precision"}
_METRICS = {"accuracy", "balanced_accuracy", "roc_auc", "neg_log_loss", *_OF_POSITIVES} | {
    f"{name}_{average}" for name in ("precision", "recall", "f1") for average in ("macro", "weighted")
}


def native_metric(scoring: Any, classes: Array) -> str | None:
    """The name under which the passes compute this score, if they do."""
    name = "accuracy" if scoring is None else scoring
    if not isinstance(name, str) or name not in _METRICS:
        return None
    # scikit-learn's positive class is the label 1, and ours is the last.
    return None if name in _OF_POSITIVES and classes.tolist()[0] == 1 else name


def _counted(cv: Any) -> CountedFolds | None:
    """`cv` in a form that needs no lists of rows."""
    if cv is None or isinstance(cv, numbers.Integral):
        return CountedFolds(5 if cv is None else int(cv), True, None)
    if type(cv) in (KFold, StratifiedKFold) and (
        not cv.shuffle or isinstance(cv.random_state, numbers.Integral)
    ):
        return CountedFolds(
            cv.n_splits, type(cv) is StratifiedKFold, int(cv.random_state) if cv.shuffle else None
        )
    return None


def _row_numbers(index: Any, rows: int) -> Array:
    index = np.asarray(index)
    if index.size and (index.dtype.kind not in "iu" or index.min() < 0):
        index = np.arange(rows)[index]
    return index.astype(np.uintp)


class Batch:
    """Rows with their folds."""

    def __init__(self, data: Data, X: Any, y: Any, cv: Any, split_params: dict[str, Any]) -> None:
        if data.n_rows == 1:
            raise ValueError("Cross-validation needs at least 2 rows, and X has 1 sample")
        self.data, self._X, self._y, self._cv, self._split_params = data, X, y, cv, split_params
        # Folds depend on the order of all labels, so those of a Dask array come here once.
        self.codes: Array = np.require(_dask.gathered(data.labels), None, ["C", "A"])
        folds = _counted(cv) or self._splits
        self._plan = _native.Plan(
            self.codes, _labels.names(data.classes), data.place._replace(name="cpu", report=None), folds
        )
        self.n_folds = self._plan.n_folds

    @cached_property
    def _splits(self) -> list[tuple[Array, Array]]:
        rows, y = self.data.n_rows, self.data.classes.take(self.codes)
        X = self._X if is_in_memory(self._X) else np.empty((rows, 0))
        params = {name: _dask.gathered(value) for name, value in self._split_params.items()}
        splits = check_cv(self._cv, y, classifier=True).split(X, y, **params)
        return [(_row_numbers(train, rows), _row_numbers(test, rows)) for train, test in splits]

    def run(
        self,
        candidates: list[PipelineSettings],
        metrics: list[str],
        choose: Callable[[dict[str, Any]], int | None],
        *,
        train_scores: bool = False,
        keep_models: bool,
    ) -> Model | None:
        """Scores every candidate, and fits to all rows the one whose index `choose` returns.

        `choose` gets `test` and `train` (candidates x metrics x folds; higher is better), and by candidate
        `features`, `problems` and `models` (one per fold).
        """
        signs = np.array([[-1.0 if metric == "neg_log_loss" else 1.0] for metric in metrics])

        def signed(outcome: dict[str, Any]) -> int | None:
            for side in ["test", "train"] if train_scores else ["test"]:
                outcome[side] = np.array(outcome[side]) * signs
            return choose(outcome)

        rows = self.data.rows(self._plan.groups, self._plan.n_groups)
        settings = SearchSettings(candidates, metrics, train_scores, keep_models)
        return _native.search(rows, self.data.place, settings, self._plan, signed)

    def require_rows(self, scoring: Any) -> None:
        """Scorers written in Python index the rows."""
        if not is_in_memory(self._X):
            raise ValueError(
                f"scoring={scoring!r} needs X in memory; for this X choose from {sorted(_METRICS)}"
            )

    def score(
        self,
        estimators: list[list[Any]],
        scorer: Any,
        params: dict[str, Any],
        error_score: Any,
        side: str = "test",
    ) -> list[list[Any]]:
        """Calls a scikit-learn scorer on fitted estimators. They and the scores go by candidate and fold."""
        X, y = indexable(self._X, self._y)
        scorer, by_fold = knowing_classes(scorer, self.data.classes), []
        by_row = {name for name, value in params.items() if np.shape(value)[:1] == (self.data.n_rows,)}
        for fold, (train, test) in enumerate(self._splits):
            rows = (test if side == "test" else train).astype(np.intp)
            part = rows_of(X, rows), rows_of(y, rows)
            kept = {name: rows_of(value, rows) if name in by_row else value for name, value in params.items()}
            by_fold.append([scored(folds[fold], *part, scorer, kept, error_score) for folds in estimators])
        return [list(folds) for folds in zip(*by_fold, strict=True)]
