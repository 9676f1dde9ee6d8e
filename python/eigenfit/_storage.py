"""The kinds of matrix in memory that the native module reads in place, and how it is handed them."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ._settings import Array

FLOATS = (np.dtype(np.float64), np.dtype(np.float32))

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])
"""The bits of a tensor's bfloat16, a type that NumPy lacks."""

_NARROW = (np.dtype(np.float16), np.dtype(np.uint8), np.dtype(np.int8), BFLOAT16)


class Halves(NamedTuple):
    bits: Array
    is_brain: bool


class Compressed(NamedTuple):
    pattern: tuple[Array, Array]
    """The row pointer and the column indices."""
    values: Array
    columns: int


def is_narrow(dtype: Any) -> bool:
    """Whether values of this NumPy type are read in place, and give float32 results."""
    return isinstance(dtype, np.dtype) and (dtype in _NARROW or dtype.type.__name__ == "bfloat16")


def is_sparse(X: Any) -> bool:
    """Whether it is a sparse matrix of SciPy's, or of a library that can make one."""
    return type(X) is not np.ndarray and (sparse.issparse(X) or hasattr(X, "to_scipy_sparse"))


def as_csr(X: Any) -> Any:
    """A sparse matrix as compressed rows of floats. Only what is not in that form yet is copied."""
    if X.ndim != 2:
        raise ValueError(f"Expected 2D input, got input with shape {X.shape}. Reshape your data.")
    if X.dtype.kind not in "biuf":
        raise ValueError(f"X has dtype {X.dtype}. Complex data not supported")
    X = X if sparse.issparse(X) else X.to_scipy_sparse()
    if X.format in ("csc", "bsr"):
        # SciPy converts these without checking their indices.
        X.check_format(full_check=True)
    X = X.tocsr()
    if X.dtype in FLOATS:
        return X
    same = type(X)(X.shape)
    same.indptr, same.indices, same.data = X.indptr, X.indices, X.data.astype(FLOATS[is_narrow(X.dtype)])
    return same


def for_native(x: Any) -> Any:
    """A matrix that is read in place, as the native module takes it."""
    if is_sparse(x):
        x = as_csr(x)
        if len(x.indptr) != x.shape[0] + 1:
            raise ValueError(f"the row pointer of X has {len(x.indptr)} entries for {x.shape[0]} rows")
        index = np.int32 if x.indptr.dtype == x.indices.dtype == np.int32 else np.int64
        starts, indices = (np.require(part, index, ["C", "A"]) for part in (x.indptr, x.indices))
        return Compressed((starts, indices), np.require(x.data, None, ["C", "A"]), x.shape[1])
    x = x if x.flags.aligned else x.copy()
    return Halves(x.view(np.uint16), x.dtype != np.float16) if x.itemsize == 2 else x
