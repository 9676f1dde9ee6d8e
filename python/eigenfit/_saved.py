"""Model files, which Rust, the command line and Python all read and write."""

import os
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import Pipeline

from ._base import Estimator
from ._linear import LinearSVC
from ._logistic import LogisticRegression
from ._native import Model
from ._pca import PCA
from ._scaler import StandardScaler
from ._settings import Array, place
from ._steps import adopt, steps_of


class TableEncoder(TransformerMixin, BaseEstimator):
    """The first step of a loaded model that was fitted to a table. It finds its columns by name.

    Attributes
    ----------
    feature_names_in_ : ndarray of str
        The columns that it reads.
    """

    _model: Model

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keeps the encoding that it was saved with."""
        if not hasattr(self, "_model"):
            raise ValueError("A TableEncoder comes from eigenfit.load, and cannot learn an encoding.")
        return self

    def transform(self, X: Any) -> Array:
        """The features of a pandas or Polars frame."""
        if not hasattr(X, "columns"):
            raise ValueError(
                f"This model reads named columns; give it a frame with {list(self.feature_names_in_)}"
            )
        needed = set(self.feature_names_in_)
        # Names that are not exact are left to the encoder's looser matching.
        names = self.feature_names_in_ if needed <= set(X.columns) else X.columns
        return self._model.encode([(str(name), _cells(X[name])) for name in names], place())

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """The names of the features, such as `city=Oslo`."""
        return self._features.copy()

    def __sklearn_clone__(self) -> Self:
        return self


def _cells(column: Any) -> Array | list[str | None]:
    values = np.asarray(column.to_numpy())
    if values.dtype.kind == "f":
        return np.require(values, np.float64, "A")
    if np.can_cast(values.dtype, np.int64) and values.dtype.kind != "b":
        return np.require(values, np.int64, "A")
    missing = column.is_null() if hasattr(column, "is_null") else column.isna()
    return [
        None if gap else str(value) for value, gap in zip(column.to_list(), missing.to_list(), strict=True)
    ]


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Writes a fitted estimator, a Pipeline of them, or a search's best one."""
    steps = steps_of(getattr(estimator, "best_estimator_", estimator))
    for step in steps:
        if not isinstance(step, Estimator | TableEncoder):
            raise TypeError(f"eigenfit.save takes eigenfit's estimators, not {type(step)}; use pickle for it")
        if getattr(step, "n_components_", None) == 0:
            raise ValueError("a model file holds at least one component; use pickle for this PCA")
    encoded = isinstance(steps[0], TableEncoder)
    models = [step._model if isinstance(step, TableEncoder) else step._current() for step in steps]
    classes = np.asarray(getattr(steps[-1], "classes_", ()))
    if classes.dtype.kind not in "biufUTO" or classes.dtype.kind == "u" and classes.max() >= 2**63:
        raise TypeError(f"a model file holds booleans, 64-bit numbers or text as labels, not {classes!r}")
    names = None if encoded else getattr(steps[0], "feature_names_in_", None)
    Model.save(path, models, classes.tolist(), None if names is None else list(names))


def _unfitted(found: dict[str, Any]) -> tuple[str, Any]:
    if found["kind"] == "scaler":
        return "scale", StandardScaler(with_mean=found["with_mean"], with_std=found["with_std"])
    if found["kind"] == "PCA":
        return "pca", PCA(len(found["components"]), whiten=found["whiten"])
    classifier = LogisticRegression(C=found["c"]) if found["logistic"] else LinearSVC(C=found["c"])
    classifier.classes_ = np.array(found["classes"])
    return "classify", classifier


def load(path: str | os.PathLike[str]) -> Any:
    """Reads one estimator, or a Pipeline with some of the steps `encode`, `scale`, `pca` and `classify`."""
    model = Model.load(path)
    steps = [_unfitted(part.attributes()) for part in model.steps()]
    names = None if model.columns is None or model.encoding else np.array(model.columns, dtype=object)
    adopt([step for _, step in steps], model, names)
    if model.encoding:
        encoder = TableEncoder()
        encoder._model = model
        encoder.feature_names_in_, encoder._features = (
            np.array(part, dtype=object) for part in model.encoding
        )
        steps.insert(0, ("encode", encoder))
    return Pipeline(steps) if len(steps) > 1 else steps[0][1]
