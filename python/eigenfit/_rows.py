"""Turns whatever a user gives as X, y and weights into what the native module reads.

Nothing here reads the values of a float array: the passes find NaN and infinity as they go.
"""

import numbers
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.utils.validation import check_array, validate_data

from . import _dask, _labels
from ._file import RowFile
from ._settings import Array, Place, Rows, cores
from ._storage import FLOATS, as_csr, for_native, is_narrow, is_sparse
from ._tensors import on_host


def _is_ready(X: Any) -> bool:
    if type(X) in (np.ndarray, np.memmap):
        return X.ndim == 2 and X.size and (X.dtype in FLOATS or is_narrow(X.dtype))
    return sparse.issparse(X) and X.format == "csr" and X.ndim == 2 and X.dtype in FLOATS and 0 not in X.shape


def _converted(estimator: Any, X: Any) -> Any:
    X = on_host(X, keep_bfloat16=True)
    is_frame = hasattr(X, "columns") and hasattr(X, "dtypes")
    dtypes = list(X.dtypes) if is_frame else [getattr(X, "dtype", None)]
    if is_frame and any(hasattr(dtype, "fill_value") for dtype in dtypes):
        X = _of_sparse_frame(X)
    X = as_csr(X) if is_sparse(X) else X
    if _is_ready(X):
        return X
    narrow = ("float32", "float16", "bfloat16", "uint8", "int8")
    wanted = FLOATS[::-1] if all(str(dtype).lower() in narrow for dtype in dtypes) else FLOATS
    with config_context(array_api_dispatch=False):
        return check_array(
            X, accept_sparse="csr", dtype=wanted, ensure_all_finite=False, estimator=estimator, input_name="X"
        )


def _of_sparse_frame(frame: Any) -> Any:
    """A pandas frame that has sparse columns. A column that does not leave out zeros is stored in full."""
    rows, values = [], []
    for name, column in frame.items():
        array = column.array
        if getattr(array, "fill_value", None) == 0:
            rows.append(array.sp_index.indices)
            values.append(array.sp_values)
        elif hasattr(array, "fill_value") and array.npoints < len(array) and array.isna().any():
            raise ValueError(
                f"the sparse column {name!r} leaves out NaN, not 0. If zeros are meant, use X.fillna(0)"
            )
        else:
            rows.append(np.arange(len(array), dtype=np.int32))
            values.append(np.asarray(array, None if column.dtype in FLOATS else np.float64))
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), shape=frame.shape)


def as_matrix(estimator: Any, X: Any) -> Any:
    """X as an array, compressed rows, a `RowFile` or a Dask array. It is copied only if it must be."""
    if _is_ready(X) or isinstance(X, RowFile):
        return X
    return _dask.as_matrix(X) if _dask.is_dask(X) else _converted(estimator, X)


def native(x: Any) -> Any:
    """What `as_matrix` gives, unless it is a Dask array, as the native module takes it."""
    return x._file if isinstance(x, RowFile) else for_native(x)


def is_in_memory(X: Any) -> bool:
    return not (isinstance(X, RowFile) or _dask.is_dask(X))


def validated(estimator: Any, X: Any, *, reset: bool) -> Any:
    """`as_matrix`, which also records or checks the number and names of the columns."""
    if _is_ready(X) and not hasattr(estimator, "feature_names_in_"):
        x = X
    elif is_in_memory(X):
        _check_columns(estimator, X, reset)
        x = as_matrix(estimator, X)
    else:
        _check_names(estimator, X._names if isinstance(X, RowFile) else _dask.names(X), reset)
        x = as_matrix(estimator, X)
    if reset:
        estimator.n_features_in_ = x.shape[1]
    elif x.shape[1] != getattr(estimator, "n_features_in_", x.shape[1]):
        raise ValueError(
            f"X has {x.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )
    return x


def _check_columns(estimator: Any, X: Any, reset: bool) -> None:
    """Records or checks the names of the columns."""
    validate_data(estimator, X, reset=reset, skip_check_array=True, ensure_2d=False)


def _check_names(estimator: Any, names: Array | None, reset: bool) -> None:
    known = getattr(estimator, "feature_names_in_", None)
    if names is None:
        _check_columns(estimator, np.empty((1, 1)), reset)
    elif reset:
        estimator.feature_names_in_ = names
    elif known is not None and not np.array_equal(known, names):
        raise ValueError(
            f"The feature names should match those that were passed during fit: {known}; X has {names}"
        )


def require_target(estimator: Any, y: Any) -> None:
    if y is None:
        validate_data(estimator, y=None)


def _checked_weights(weights: Any, rows: int) -> Array:
    if isinstance(weights, numbers.Real):
        return np.full(rows, float(weights))
    weights = np.require(weights, np.float64, ["C", "A"])
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(rows,)}")
    return weights


class Data:
    """The rows of one fit, with their classes and weights."""

    def __init__(self, x: Any, place: Place, y: Any = None, weights: Any = None) -> None:
        self.spread = _dask.is_dask(x)
        self.x = _dask.pinned(x) if self.spread else x
        self._place = place
        self.n_rows: int = self.x.shape[0]
        if 0 in self.x.shape:
            raise ValueError(f"X has shape {self.x.shape}; it needs at least one row and one column")
        self.classes: Array = np.empty(0)
        self.labels: Any = None
        self.weights: Any = None
        if y is not None:
            if self.spread and _dask.is_dask(y):
                self.classes, self.labels = _dask.encode(y)
            else:
                self.classes, self.labels = _labels.encode(on_host(_dask.gathered(y)), place)
            if len(self.labels) != self.n_rows:
                counts = [self.n_rows, len(self.labels)]
                raise ValueError(f"Found input variables with inconsistent numbers of samples: {counts}")
        if self.spread and _dask.is_dask(weights):
            self.weights = _dask.as_vector(weights).astype(np.float64)
        elif weights is not None:
            self.weights = _checked_weights(on_host(_dask.gathered(weights)), self.n_rows)

    def weigh_absent_classes(self) -> bool:
        """If only one class has weight, gives the others a share too small to change the objective.

        No optimum exists without them, and this one is as near its limit as `float64` can tell. Ensembles
        that draw rows through weights meet that with a rare class.
        """
        if not isinstance(self.weights, np.ndarray) or not isinstance(self.labels, np.ndarray):
            return False
        totals = np.bincount(self.labels, self.weights, len(self.classes))
        if len(totals) < 2 or np.count_nonzero(totals) != 1:
            return False
        self.weights = np.where(totals[self.labels] > 0, self.weights, 1e-16 * totals.sum() / self.n_rows)
        return True

    @property
    def place(self) -> Place:
        """Where the solver runs."""
        if not self.spread:
            return self._place
        # Pools are kept by size. The solver's threads wait for the workers, which may be in this process,
        # so the two must not share one.
        return self._place._replace(name="cpu", threads=(self._place.threads or cores()) + 1)

    def rows(self, groups: Array | None = None, n_groups: int = 0) -> Rows:
        x = self.x if self.spread else native(self.x)
        rows = Rows(x, self.labels, _labels.names(self.classes), self.weights, groups, n_groups)
        return (
            Rows(_dask.Partitions(rows, self._place), class_names=rows.class_names) if self.spread else rows
        )
