"""Files that are too large for memory, as the X of any estimator."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from . import _native
from ._settings import Array, place


class RowFile:
    """Rows that every pass reads from disk. Made by :func:`eigenfit.open`."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        columns: list[str] | None,
        exclude: list[str],
        encoder: _native.Encoder | None = None,
    ) -> None:
        self.path = os.path.abspath(path)
        self._file = _native.File(self.path, columns, exclude, encoder)
        self._encoder = encoder
        self.columns: list[str] = self._file.features
        self.shape: tuple[int, int] = (self._file.rows, len(self.columns))
        self.dtype: np.dtype[Any] = np.dtype(np.float32 if self._file.single else np.float64)

    def labels(self, name: str) -> Array:
        """Reads a column of class labels, which must not be a column of X."""
        classes, codes = self._file.labels(self._excluded(name), place())
        return np.array(classes).take(codes)

    def numbers(self, name: str) -> Array:
        """Reads a column of numbers, such as sample weights, which must not be a column of X."""
        return self._file.numbers(self._excluded(name), place())

    def _excluded(self, name: str) -> str:
        if name in self.columns:
            raise ValueError(f"column {name!r} is part of X; open the file with exclude=[{name!r}]")
        return name

    @property
    def _names(self) -> Array | None:
        """The feature names. A lone array has none, nor has an encoder's output."""
        named = self._encoder is None and not all(
            name.removeprefix("column_").isdecimal() for name in self.columns
        )
        return np.array(self.columns, dtype=object) if named else None

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Any:
        raise TypeError(
            "The rows of a streamed file cannot be indexed. Use eigenfit's estimators on it, "
            "and its GridSearchCV with a named metric for cross-validation."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return RowFile, (self.path, None if self._encoder else self.columns, [], self._encoder)

    def __repr__(self) -> str:
        return f"<RowFile {self.path!r}: {self.shape[0]} x {self.shape[1]} {self.dtype}>"


def open(
    path: str | os.PathLike[str], *, columns: Iterable[str] | None = None, exclude: str | Iterable[str] = ()
) -> RowFile:
    """Opens Parquet, a folder of it, `.npy` or safetensors without reading the rows.

    X is `columns`, or all but a stored index, less those in `exclude`. The columns of a lone array are called
    `column_1`, `column_2` and so on. For text, gaps and identifiers, put a `TableEncoder` first.
    """
    return RowFile(path, None if columns is None else _listed(columns), _listed(exclude))


def _listed(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
