"""Model files, which Rust, the command line and Python all read and write."""

import os
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from ._base import Estimator
from ._encoder import TableEncoder
from ._linear import LinearSVC
from ._logistic import LogisticRegression
from ._native import Model
from ._pca import PCA
from ._scaler import StandardScaler
from ._steps import adopt, steps_of


def save(estimator: Any, path: str | os.PathLike[str]) -> None:
    """Writes a fitted estimator, a Pipeline of them, or a search's best one."""
    steps = steps_of(getattr(estimator, "best_estimator_", estimator))
    encoder = steps.pop(0)._encoder if len(steps) > 1 and isinstance(steps[0], TableEncoder) else None
    for step in steps:
        if not isinstance(step, Estimator):
            raise TypeError(f"eigenfit.save takes eigenfit's estimators, not {type(step)}; use pickle for it")
        if hasattr(step, "label_dtype_"):
            raise ValueError("a model file holds no classifier of several labels; use pickle for it")
        if getattr(step, "n_components_", None) == 0:
            raise ValueError("a model file holds at least one component; use pickle for this PCA")
    models = [step._current() for step in steps]
    classes = np.asarray(getattr(steps[-1], "classes_", ()))
    if classes.dtype.kind not in "biufUTO" or classes.dtype.kind == "u" and classes.max() >= 2**63:
        raise TypeError(f"a model file holds booleans, 64-bit numbers or text as labels, not {classes!r}")
    names = None if encoder else getattr(steps[0], "feature_names_in_", None)
    Model.save(path, models, classes.tolist(), None if names is None else list(names), encoder)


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
    names = None if model.columns is None or model.encoder else np.array(model.columns, dtype=object)
    adopt([step for _, step in steps], model, names)
    if model.encoder:
        steps.insert(0, ("encode", TableEncoder._loaded(model.encoder)))
    return Pipeline(steps) if len(steps) > 1 else steps[0][1]
