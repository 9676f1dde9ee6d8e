"""Standardisation."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn import preprocessing

from . import _dask, _native
from ._base import DEVICE, Estimator, fitting, floats
from ._native import Model
from ._rows import Data, as_matrix, validated
from ._settings import Array, DeviceName, ScalerSettings
from ._sklearn import validating
from ._storage import as_csr, for_native, is_sparse


def _rescaled(model: Model, inverse: bool, x: Any) -> Any:
    x = as_csr(x)
    values, indices, starts = model.rescale(for_native(x), inverse)
    return type(x)((values, indices, starts.astype(x.indptr.dtype)), shape=x.shape)


class StandardScaler(Estimator, preprocessing.StandardScaler):
    """Subtracts each column's mean and divides by its standard deviation. NaN passes through.

    Parameters and attributes are those of :class:`sklearn.preprocessing.StandardScaler`, and:

    Parameters
    ----------
    device : {"auto", "cpu", "gpu"}, default="auto"

    Attributes
    ----------
    device_ : str
        Where the fit ran.
    """

    _parameter_constraints = {**preprocessing.StandardScaler._parameter_constraints, **DEVICE}
    _needed = "n_features_in_"

    def __init__(
        self, *, copy: bool = True, with_mean: bool = True, with_std: bool = True, device: DeviceName = "auto"
    ) -> None:
        self.copy = copy
        self.with_mean = with_mean
        self.with_std = with_std
        self.device = device

    def _settings(self) -> ScalerSettings:
        return ScalerSettings(bool(self.with_mean), bool(self.with_std))

    def _measure(self, X: Any, sample_weight: Any, reset: bool) -> Model:
        data = Data(validated(self, X, reset=reset), self._place(), weights=sample_weight)
        return _native.fit_scaler(data.rows(), data.place, self._settings())

    @validating(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Measures the columns of X."""
        with fitting(self, X, y):
            self._adopt(self._measure(X, sample_weight, reset=True))
        return self

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Adds the rows of X to those measured so far."""
        if not hasattr(self, "n_samples_seen_"):
            return self.fit(X, y, sample_weight)
        more = self._measure(X, sample_weight, reset=False)
        mean, variance, weight = self._columns(self.mean_, self.var_, self.n_samples_seen_)
        self._adopt(Model.scaler(self._settings(), mean, variance * weight, weight).merge(more))
        return self

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        """Standardises X. The result is always new, and has X's float type.

        It is sparse if X is, unless the scaler centres.
        """
        return self._scaled(self._current(), validated(self, X, reset=False), "transform")

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Any:
        """Takes standardised rows back to the original units."""
        return self._scaled(self._current(), as_matrix(self, X), "inverse_transform")

    def _scaled(self, model: Model, x: Any, method: str) -> Any:
        is_spread = _dask.is_dask(x)
        if self.with_mean or not is_sparse(x._meta if is_spread else x):
            return self._run(model, method, x)
        rescale = partial(_rescaled, model, method == "inverse_transform")
        return x.map_blocks(rescale, meta=as_csr(x._meta), name=_dask.new_name()) if is_spread else rescale(x)

    def _set_attributes(self, found: dict[str, Any]) -> None:
        weight = found["weight"]
        self.n_features_in_ = len(weight)
        self.mean_: Array | None = found["mean"] if self.with_mean or self.with_std else None
        self.var_: Array | None = found["variance"] if self.with_std else None
        self.scale_: Array | None = found["scale"] if self.with_std else None
        seen = (
            weight.astype(np.int64) if (weight == np.floor(weight)).all() and weight.max() < 2**53 else weight
        )
        self.n_samples_seen_: Any = seen[0] if seen.min() == seen.max() else seen

    def _columns(self, *values: Any) -> list[Array]:
        """Each value as one number per column, with 0 for None."""
        arrays = [floats(0.0 if value is None else value) for value in values]
        width = getattr(self, "n_features_in_", None) or max(map(len, arrays))
        return [array if len(array) == width else np.broadcast_to(array, width).copy() for array in arrays]

    def _parameters(self) -> list[Any]:
        return self._columns(self.mean_ if self.with_mean else 0.0, self.scale_ if self.with_std else 1.0)

    def _current(self) -> Model:
        # Attributes that were set by hand need no fit.
        by_hand = hasattr(self, "scale_" if self.with_std else "mean_") and not hasattr(self, self._needed)
        return self._rebuilt() if by_hand else super()._current()

    def _rebuilt(self) -> Model:
        shift, scale = self._parameters()
        if not (scale > 0).all():
            raise ValueError("scale_ must be positive; fit again after changing with_std")
        return Model.scaler(self._settings(), shift, scale**2, np.ones_like(shift))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.array_api_support = False
        return tags
