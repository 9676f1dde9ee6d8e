"""Principal component analysis."""

import numbers
import sys
from typing import Any, Literal, Self

import numpy as np
from sklearn import decomposition
from sklearn.base import _fit_context
from sklearn.decomposition._pca import _infer_dimension
from sklearn.utils._param_validation import StrOptions

from . import _native
from ._base import DEVICE, Estimator, fitting, floats, unsupported
from ._native import Model
from ._rows import Data, as_matrix, validated
from ._settings import Array, DeviceName, PcaSettings


class PCA(Estimator, decomposition.PCA):
    """Principal component analysis, exact whatever the solver, units and offsets.

    Parameters and attributes are those of :class:`sklearn.decomposition.PCA`, and:

    Parameters
    ----------
    svd_solver : str, default="auto"
        "covariance" and "power" choose eigenfit's solvers. scikit-learn's names all mean "auto".
    device : {"auto", "cpu", "gpu"}, default="auto"

    Attributes
    ----------
    rank_ : int
        How many of the kept components are not null.
    device_ : str
        Where the fit ran.
    """

    _parameter_constraints = {
        **decomposition.PCA._parameter_constraints,
        **DEVICE,
        "svd_solver": [
            *decomposition.PCA._parameter_constraints["svd_solver"],
            StrOptions({"covariance", "power"}),
        ],
    }
    _needed = "components_"

    def __init__(
        self,
        n_components: float | Literal["mle"] | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | Literal["auto"] = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        device: DeviceName = "auto",
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.device = device

    def _settings(self) -> PcaSettings:
        keep: Any = self.n_components
        if keep == 0:
            raise unsupported("n_components", keep, "keep at least one")
        count = min(int(keep), sys.maxsize) if isinstance(keep, numbers.Integral) else None
        fraction = float(keep) if count is None and isinstance(keep, numbers.Real) else None
        return PcaSettings(count, fraction, bool(self.whiten), self.svd_solver)

    @_fit_context(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Finds the components of X."""
        self._decompose(X, transform=False)
        return self

    @_fit_context(prefer_skip_nested_validation=True)
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Finds the components of X and returns its scores on them."""
        return self._decompose(X, transform=True)

    def _decompose(self, X: Any, transform: bool) -> Any:
        with fitting(self, X, None):
            data = Data(validated(self, X, reset=True), self._place())
            if data.n_rows == 1:
                raise ValueError("PCA needs at least 2 rows to measure a variance, and X has 1 sample")
            rows, settings = data.rows(), self._settings()
            if self.n_components == "mle":
                if data.n_rows < self.n_features_in_:
                    raise ValueError("n_components='mle' is only supported if n_samples >= n_features")
                whole = _native.fit_pca(rows, data.place, settings, False)[0].attributes()
                settings = settings._replace(
                    components=max(1, int(_infer_dimension(whole["variance"], whole["weight"])))
                )
            model, scores = _native.fit_pca(rows, data.place, settings, transform and not data.spread)
            self._adopt(model)
        return self._run(model, "transform", data.x) if transform and data.spread else scores

    def transform(self, X: Any) -> Any:
        """The scores of X, in its float type."""
        return self._apply("transform", X)

    def inverse_transform(self, X: Any) -> Any:
        """The rows that have these scores and lie in the span of the components."""
        return self._run(self._current(), "inverse_transform", as_matrix(self, X))

    def _set_attributes(self, found: dict[str, Any]) -> None:
        self.components_: Array = found["components"]
        self.n_components_, self.n_features_in_ = self.components_.shape
        self.mean_: Array = found["mean"]
        self.explained_variance_: Array = found["variance"]
        self.explained_variance_ratio_: Array = found["ratio"]
        self.singular_values_: Array = found["singular_values"]
        self.noise_variance_: float = found["noise_variance"]
        self.n_samples_: float = int(found["weight"]) if found["weight"].is_integer() else found["weight"]
        self.rank_: int = found["rank"]

    def _parameters(self) -> list[Any]:
        return [self.mean_, self.components_, self.explained_variance_, bool(self.whiten)]

    def _rebuilt(self) -> Model:
        components = np.array(self.components_, dtype=np.float64, ndmin=2)
        variance = floats(getattr(self, "explained_variance_", ()))
        if len(variance) != len(components):
            if self.whiten:
                raise ValueError("whitening needs one explained_variance_ for each row of components_")
            variance = np.ones(len(components))
        share = floats(getattr(self, "explained_variance_ratio_", 1.0))[: len(variance)].sum()
        noise, weight = getattr(self, "noise_variance_", 0.0), getattr(self, "n_samples_", 2.0)
        totals = (variance.sum() / (share or 1.0), noise, weight)
        return Model.pca(floats(self.mean_), components, variance, totals, bool(self.whiten))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.array_api_support = False
        return tags
