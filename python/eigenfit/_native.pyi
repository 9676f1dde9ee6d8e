from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from ._settings import (
    ClassifierSettings,
    CountedFolds,
    PcaSettings,
    PipelineSettings,
    Place,
    Rows,
    ScalerSettings,
    SearchSettings,
)
from ._storage import Compressed, Halves

__all__ = [
    "ClassError",
    "Encoder",
    "File",
    "Model",
    "ParameterError",
    "Plan",
    "Summary",
    "adapters",
    "encode_labels",
    "fit_bits",
    "fit_pca",
    "fit_pipeline",
    "fit_scaler",
    "infer",
    "run_pass",
    "search",
    "simplest",
    "synthetic",
]

_Path: TypeAlias = str | PathLike[str]
_Label: TypeAlias = bool | int | float | str
_Floats: TypeAlias = NDArray[np.float64]
_Codes: TypeAlias = NDArray[np.uint32]

class ClassError(ValueError): ...

class ParameterError(ValueError):
    name: str

@final
class Summary:
    def __new__(cls, bytes: bytes) -> Self: ...
    def __getnewargs__(self) -> tuple[bytes]: ...
    @staticmethod
    def of(rows: Rows, place: Place, earlier: Summary | None) -> Summary: ...
    @property
    def rows(self) -> int: ...
    def fit_pca(self, place: Place, settings: PcaSettings) -> Model: ...

@final
class File:
    def __new__(
        cls, path: _Path, columns: Sequence[str] | None, exclude: Sequence[str], encoder: Encoder | None
    ) -> Self: ...
    @property
    def rows(self) -> int: ...
    @property
    def features(self) -> list[str]: ...
    @property
    def single(self) -> bool: ...
    def labels(self, name: str, place: Place) -> tuple[list[_Label], _Codes]: ...
    def numbers(self, name: str, place: Place) -> _Floats: ...

@final
class Model:
    def __new__(cls, json: str) -> Self: ...
    def __getnewargs__(self) -> tuple[str]: ...
    @staticmethod
    def load(path: _Path) -> Model: ...
    @staticmethod
    def save(
        path: _Path,
        steps: list[Model],
        classes: list[_Label],
        columns: list[str] | None,
        encoder: Encoder | None,
    ) -> None: ...
    @staticmethod
    def scaler(settings: ScalerSettings, mean: _Floats, squares: _Floats, weight: _Floats) -> Model: ...
    @staticmethod
    def pca(
        mean: _Floats,
        components: _Floats,
        variance: _Floats,
        totals: tuple[float, float, float],
        whiten: bool,
    ) -> Model: ...
    @staticmethod
    def classifier(
        coef: _Floats,
        bias: _Floats,
        logistic: bool,
        threshold: float | None = None,
        origin: _Floats | None = None,
    ) -> Model: ...
    def merge(self, other: Model) -> Model: ...
    def holds(self, given: list[_Floats]) -> bool: ...
    def steps(self) -> list[Model]: ...
    def attributes(self) -> dict[str, Any]: ...
    def apply(
        self, method: str, x: NDArray[Any] | Halves | Compressed | File, place: Place
    ) -> NDArray[Any]: ...
    def rescale(self, x: Compressed, inverse: bool) -> list[NDArray[Any]]:
        """A scaler's transform of sparse rows, or its inverse, as values, indices and row pointer."""
    @property
    def columns(self) -> list[str] | None: ...
    @property
    def encoder(self) -> Encoder | None: ...

_Columns: TypeAlias = File | list[tuple[str, NDArray[Any] | list[str | None]]]

@final
class Encoder:
    def __new__(cls, json: str) -> Self: ...
    def __getnewargs__(self) -> tuple[str]: ...
    @staticmethod
    def fit(x: _Columns, keep: list[str], max_categories: int, place: Place) -> Encoder: ...
    @property
    def columns(self) -> list[str]: ...
    @property
    def features(self) -> list[str]: ...
    @property
    def left_out(self) -> list[tuple[str, str]]: ...
    def notes(self, x: _Columns, place: Place) -> list[str]: ...
    def encode(self, x: _Columns, place: Place) -> tuple[_Floats, list[str]]: ...

@final
class Plan:
    def __new__(
        cls,
        labels: _Codes,
        class_names: list[str],
        place: Place,
        folds: CountedFolds | list[tuple[NDArray[np.uintp], NDArray[np.uintp]]],
    ) -> Self: ...
    @property
    def groups(self) -> _Codes: ...
    @property
    def n_groups(self) -> int: ...
    @property
    def n_folds(self) -> int: ...

def adapters() -> list[tuple[str, str]]:
    """The name and kind (`discrete`, `integrated`, `software`, ...) of every GPU adapter."""

def encode_labels(labels: NDArray[np.signedinteger], place: Place) -> tuple[NDArray[Any], _Codes]: ...
def fit_scaler(rows: Rows, place: Place, settings: ScalerSettings) -> Model: ...
def fit_pca(rows: Rows, place: Place, settings: PcaSettings, transform: bool) -> tuple[Model, Any]: ...
def fit_bits(rows: Rows, place: Place, settings: ClassifierSettings) -> list[Model]: ...
def fit_pipeline(rows: Rows, place: Place, settings: PipelineSettings) -> Model: ...
def search(
    rows: Rows,
    place: Place,
    settings: SearchSettings,
    plan: Plan,
    choose: Callable[[dict[str, Any]], int | None],
) -> Model | None: ...
def infer(
    rows: Rows, place: Place, settings: ClassifierSettings, level: float
) -> tuple[Model, list[list[list[float]]]]: ...
def simplest(candidates: list[tuple[float, tuple[float, float, float]]], bound: float) -> int | None: ...
def run_pass(rows: Rows, place: Place, request: bytes) -> bytes: ...
def synthetic(
    rows: int, columns: int, classes: int, raw: bool
) -> tuple[NDArray[np.float32], NDArray[np.uint32]]:
    """Rows and labels from the generator of the Rust benchmarks."""
