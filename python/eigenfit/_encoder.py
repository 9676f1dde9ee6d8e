"""From a table's named columns to features, as the command line makes them."""

import numbers
import warnings
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ._file import RowFile
from ._native import Encoder
from ._settings import Array, place


class TableEncoder(TransformerMixin, BaseEstimator):
    """Makes text one-hot, fills missing numbers with their mean, and leaves out identifiers and dates.

    It takes a pandas or Polars frame, or a file from :func:`eigenfit.open`, and finds its columns by name.
    One that comes from :func:`eigenfit.load` keeps its encoding when it is cloned or fitted.

    Parameters
    ----------
    keep : sequence of str, default=()
        Columns to use even though they would be left out.
    max_categories : int, default=100
        The most categories of one column that get a feature.

    Attributes
    ----------
    feature_names_in_ : ndarray of str
        The columns that it reads.
    left_out_ : dict
        The others, with the reasons.
    """

    _is_loaded = False

    def __init__(self, *, keep: Sequence[str] = (), max_categories: int = 100) -> None:
        self.keep = keep
        self.max_categories = max_categories

    @classmethod
    def _loaded(cls, encoder: Encoder) -> Self:
        step = cls()._adopt(encoder)
        step._is_loaded = True
        return step

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A pickle of format version 1 holds the whole model.
        super().__setstate__(vars(self._loaded(state["_model"].encoder)) if "_model" in state else state)

    def __sklearn_clone__(self) -> Self:
        return self if self._is_loaded else super().__sklearn_clone__()

    def _adopt(self, encoder: Encoder) -> Self:
        self._encoder = encoder
        self.feature_names_in_: Array = np.array(encoder.columns, dtype=object)
        self.left_out_ = dict(encoder.left_out)
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learns the categories, the means and which columns to leave out."""
        if self._is_loaded:
            return self
        return self._adopt(Encoder.fit(_columns(X, ()), list(self.keep), self.max_categories, place()))

    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Learns from X and returns its features, without warnings about its own gaps."""
        return self.fit(X)._encode(X, warn=self._is_loaded)

    def transform(self, X: Any) -> Any:
        """The features: an array for a frame, and streamed for a file. Gaps and unseen categories warn."""
        check_is_fitted(self)
        return self._encode(X, warn=True)

    def _encode(self, X: Any, warn: bool) -> Any:
        columns, features = _columns(X, self._encoder.columns), None
        if isinstance(X, RowFile):
            notes = self._encoder.notes(columns, place()) if warn else []
        else:
            features, notes = self._encoder.encode(columns, place())
        for note in notes if warn else ():
            warnings.warn(note, stacklevel=4)
        return RowFile(X.path, None, [], self._encoder) if features is None else features

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the features, such as `city=Oslo`."""
        check_is_fitted(self)
        return np.array(self._encoder.features, dtype=object)


def _columns(X: Any, needed: Sequence[str]) -> Any:
    if isinstance(X, RowFile):
        return X._file
    if not hasattr(X, "columns"):
        which = f" with {list(needed)}" if needed else ""
        raise ValueError(f"A TableEncoder reads named columns; give it a frame{which}")
    # Names that are not exact are left to the encoder's looser matching.
    names = needed if needed and set(needed) <= set(X.columns) else X.columns
    if len(set(names)) < len(names):
        raise ValueError(f"The columns of X must have different names: {list(names)}")
    return [column for name in names for column in _read(str(name), X[name])]


def _read(name: str, column: Any) -> list[tuple[str, Array | list[str | None]]]:
    """A column as its Parquet file would give it. Lists of equally many numbers give one for each place."""
    values = np.asarray(column.to_numpy())
    if values.ndim == 1 and values.dtype.kind == "f":
        return [(name, np.require(values, np.float64, "A"))]
    if values.ndim == 1 and np.can_cast(values.dtype, np.int64) and values.dtype.kind != "b":
        return [(name, np.require(values, np.int64, "A"))]
    missing = np.asarray(column.is_null() if hasattr(column, "is_null") else column.isna())
    present = values[~missing]
    if values.dtype.kind == "m" or len(present) and _is_numeric(present[0]):
        with suppress(TypeError, ValueError):
            found = present.astype(np.int64) if values.dtype.kind == "m" else np.array(list(present), float)
            table = np.full((len(values), *found.shape[1:]), np.nan)
            table[~missing] = found
            return (
                [(name, table)] if table.ndim == 1 else [(f"{name}[{j}]", x) for j, x in enumerate(table.T)]
            )
    return [
        (name, [None if gap else str(value) for value, gap in zip(column.to_list(), missing, strict=True)])
    ]


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | np.ndarray):
        return np.ndim(value) == 1 and np.asarray(value).dtype.kind in "iuf"
    return isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool)
