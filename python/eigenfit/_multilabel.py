"""Several labels for each row: one model for each column of y, fitted in batches."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse

from . import _dask, _native
from ._rows import Data
from ._settings import Array, ClassifierSettings, Place
from ._tensors import on_host

BATCH = 12
"""Labels that share their passes. Each is one bit of a row's class number."""


def is_multilabel(y: Any) -> bool:
    shape: tuple[int, ...] = getattr(y, "shape", None) or (
        np.shape(y[:1]) if isinstance(y, list | tuple) else ()
    )
    return len(shape) == 2 and shape[1] > 1


def indicators(y: Any) -> Array:
    y = on_host(_dask.gathered(y))
    y = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if y.dtype.kind not in "biuf" or ((y != 0) & (y != 1)).any():
        raise ValueError(f"y should be a 1d array of classes, or hold only 0 and 1; it has shape {y.shape}")
    return y


def fit(
    x: Any, place: Place, y: Array, weights: Any, settings: ClassifierSettings
) -> tuple[list[dict[str, Any] | None], Array]:
    """The native attributes of each label's model, or None if it never varies; and which are always 1."""
    data = Data(x, place, y[:, 0], weights)
    counted = y if data.weights is None else y[_dask.gathered(data.weights) != 0]
    always = counted.all(axis=0)
    varies = counted.any(axis=0) & ~always
    if not varies.any():
        raise ValueError("No column of y has both 0 and 1 among the rows with weight.")
    if not varies.all():
        warnings.warn(
            f"Columns {np.flatnonzero(~varies).tolist()} of y never vary, and are predicted so.", stacklevel=5
        )
    found: list[dict[str, Any] | None] = [None] * y.shape[1]
    for labels in np.array_split(np.flatnonzero(varies), -(-varies.sum() // BATCH)):
        data.classes, data.labels = np.arange(1 << len(labels)), np.zeros(len(y), np.uint32)
        for bit, label in enumerate(labels):
            data.labels |= (y[:, label] != 0).astype(np.uint32) << np.uint32(bit)
        for label, model in zip(labels, _native.fit_bits(data.rows(), data.place, settings), strict=True):
            # The models of a batch share their report.
            found[label] = {**model.attributes(), "is_first": label == labels[0]}
    return found, np.asarray(always)
