"""What the estimators share: the native model beside the fitted attributes, and the way to a device."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
from sklearn.utils.validation import check_is_fitted

from . import _dask
from ._native import Model
from ._rows import native, validated
from ._settings import Array, DeviceName, Place, place
from ._sklearn import StrOptions

DEVICE = {"device": [StrOptions({"auto", "cpu", "gpu"})]}


def floats(values: Any) -> Array:
    return np.asarray(values, dtype=np.float64).ravel()


def unsupported(name: str, value: Any, advice: str) -> ValueError:
    return ValueError(f"{name}={value!r} is not supported by eigenfit: {advice}")


class Estimator:
    """The fitted attributes are the truth. `_model` holds the same values, in a form that large offsets in X
    do not spoil, and serves for as long as nobody has changed them.
    """

    device: DeviceName
    _model: Model
    _needed: ClassVar[str]
    """An attribute that every fitted estimator has."""

    @classmethod
    @cache
    def _get_param_names(cls) -> list[str]:
        # scikit-learn reads the signature anew for every clone, which outweighs a small fit.
        return super()._get_param_names()  # type: ignore[misc]

    def _parameters(self) -> list[Any]:
        """The values that predictions depend on, for `Model.holds`."""
        raise NotImplementedError

    def _rebuilt(self) -> Model:
        """The model that the attributes describe."""
        raise NotImplementedError

    def _set_attributes(self, found: dict[str, Any]) -> None:
        raise NotImplementedError

    def _translate(self, parameters: dict[str, Any], attributes: dict[str, Any], names: set[str]) -> None:
        """Changes these into what scikit-learn's class takes, whose parameters have these `names`."""

    def _adopt(self, model: Model) -> dict[str, Any]:
        found = model.attributes()
        self._model = model
        self._set_attributes(found)
        self.device_: str = found["device"]
        self.moved_to_cpu_: str | None = found["moved_to_cpu"]
        self.n_passes_: int = found["passes"]
        self.passes_by_device_: dict[str, int] = found["passes_by_device"]
        return found

    def _current(self) -> Model:
        if not hasattr(self, self._needed):
            check_is_fitted(self, self._needed)
        model = self.__dict__.get("_model")
        if model is not None and model.holds([floats(values) for values in self._parameters()]):
            return model
        return self._rebuilt()

    def _place(self) -> Place:
        title = type(self).__name__ if getattr(self, "verbose", 0) else None
        return place(self.device, getattr(self, "n_jobs", None), title)

    def _apply(self, method: str, X: Any, classes: Array | None = None) -> Any:
        model = self._current()
        return self._run(model, method, validated(self, X, reset=False), classes)

    def _run(self, model: Model, method: str, x: Any, classes: Array | None = None) -> Any:
        compute = partial(_compute, model, method, self.device, getattr(self, "n_jobs", None), classes)
        if _dask.is_dask(x):
            return _dask.lazily(x, compute)
        return compute(x)


def _compute(
    model: Model, method: str, device: str, n_jobs: int | None, classes: Array | None, x: Any
) -> Array:
    result = model.apply(method, native(x), place(device, n_jobs))
    if classes is not None:
        return classes.take(result)
    return result[:, 0] if method == "decision_function" and result.shape[1] == 1 else result


def _forget(estimator: Any) -> None:
    for name in [
        name for name in vars(estimator) if name in ("_model", "_origin", "_summary") or name.endswith("_")
    ]:
        delattr(estimator, name)


@contextmanager
def fitting(estimator: Any, X: Any, y: Any) -> Iterator[None]:
    """One fit. It calls scikit-learn's callbacks, and leaves no half of an earlier fit behind if it fails."""
    _forget(estimator)
    watched = hasattr(estimator, "_skl_callbacks")
    if watched:
        context = estimator._init_callback_context().call_on_fit_task_begin(estimator=estimator, X=X, y=y)
    try:
        yield
    except BaseException:
        _forget(estimator)
        raise
    if watched:
        context.call_on_fit_task_end(estimator=estimator, X=X, y=y, reconstruction_attributes={})
