"""Class labels as numbers, found without sorting the rows."""

from typing import Any

import numpy as np
from sklearn.utils.validation import column_or_1d

from . import _native
from ._settings import Array, Place


def encode(y: Any, place: Place) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    if hasattr(y, "factorize") and y.ndim == 1 and y.dtype.kind == "O":
        codes, found = y.factorize(use_na_sentinel=False)
        return _sorted(np.asarray(found), codes)
    if not (type(y) is np.ndarray and y.ndim == 1):
        y = column_or_1d(y, warn=True)
    # A continuous target would make a class of every row before it is refused.
    _check(y[:256])
    if y.dtype.kind != "O" and y.dtype.itemsize in (1, 2, 4, 8):
        bits, codes = _native.encode_labels(
            np.require(y, requirements="A").view(f"i{y.dtype.itemsize}"), place
        )
        return _sorted(bits.view(y.dtype), codes)
    labels = y.tolist()
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    found = np.fromiter(numbers, y.dtype, len(numbers))
    return _sorted(found, np.fromiter(map(numbers.__getitem__, labels), np.uint32, len(labels)))


def _sorted(found: Array, codes: Array) -> tuple[Array, Array]:
    _check(found)
    classes, numbers = np.unique(found, return_inverse=True)
    if np.array_equal(numbers, np.arange(len(found))):
        return classes, codes.astype(np.uint32, copy=False)
    return classes, numbers.astype(np.uint32).take(codes)


def _check(labels: Array) -> None:
    kind = labels.dtype.kind
    if kind == "c":
        raise ValueError("Complex data not supported in y")
    if kind == "f" and not np.isfinite(labels).all():
        raise ValueError("Input y contains NaN or infinity.")
    if kind == "f" and (labels != np.floor(labels)).any():
        raise ValueError("Unknown label type: continuous. A classifier needs discrete classes in y.")
    if kind == "O":
        for label in labels:
            if not isinstance(label, str):
                raise ValueError(
                    f"Unknown label type: y has dtype object or text and contains {label!r}. "
                    "Labels must all be text, or have a numeric dtype, and none may be missing."
                )


def names(classes: Array) -> list[str]:
    """What errors call the classes."""
    return [repr(label) for label in classes.tolist()]


def class_weights(class_weight: Any, classes: Array) -> list[float] | None:
    """The factor of each class, if `class_weight` is a dict."""
    if not isinstance(class_weight, dict):
        return None
    labels = classes.tolist()
    missing = [label for label in labels if label not in class_weight]
    # A fold may lack a class, so spare keys are an error only where they look like misspellings.
    if missing and len(labels) - len(missing) != len(class_weight):
        raise ValueError(f"The classes, {missing}, are not in class_weight")
    return [float(class_weight.get(label, 1.0)) for label in labels]
