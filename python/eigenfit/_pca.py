"""Principal component analysis."""

import numbers
import sys
import warnings
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
from sklearn import decomposition
from sklearn.utils import gen_batches
from sklearn.utils.validation import assert_all_finite, check_is_fitted

from . import _native
from ._base import DEVICE, Estimator, fitting, floats
from ._density import Gaussian, likeliest_dimension
from ._native import Model, Summary
from ._rows import Data, as_matrix, is_in_memory, validated
from ._settings import Array, DeviceName, PcaSettings
from ._sklearn import StrOptions, validating
from ._storage import is_narrow, is_sparse
from ._tensors import on_host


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
    n_features_in_: int
    noise_variance_: float
    rank_: int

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
        count = min(max(int(keep), 1), sys.maxsize) if isinstance(keep, numbers.Integral) else None
        fraction = float(keep) if count is None and isinstance(keep, numbers.Real) else None
        return PcaSettings(count, fraction, bool(self.whiten), self.svd_solver)

    @validating(prefer_skip_nested_validation=True)
    def fit(self, X: Any, y: Any = None) -> Self:
        """Finds the components of X."""
        self._decompose(X, transform=False)
        return self

    @validating(prefer_skip_nested_validation=True)
    def fit_transform(self, X: Any, y: Any = None) -> Any:
        """Finds the components of X and returns its scores on them."""
        return self._decompose(X, transform=True)

    @validating(prefer_skip_nested_validation=True)
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Adds the rows of X to those of earlier calls. The result is that of one `fit` on all of them.

        It keeps columns × columns values between calls. There are no components until the rows suffice for
        them. `fit` keeps too little to go on from, so after it this starts anew, with a warning.
        """
        earlier: Summary | None = vars(self).get("_summary")
        if earlier is None and hasattr(self, "components_"):
            validated(self, X, reset=False)
            warnings.warn("partial_fit cannot add to the rows of fit, and starts anew", stacklevel=3)
        data = Data(validated(self, X, reset=earlier is None), self._place())
        summary, place = Summary.of(data.rows(), data.place, earlier), data.place
        wanted = self.n_features_in_ if self.n_components == "mle" else self._settings().components or 0
        if summary.rows >= max(min(wanted, self.n_features_in_), 2):
            self._keep(
                self._choose(lambda settings: (summary.fit_pca(place, settings), None), summary.rows)[0]
            )
        elif hasattr(self, "components_"):
            del self.components_
        self._summary = summary
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def _choose(self, fit: Callable[[PcaSettings], tuple[Model, Any]], rows: int) -> tuple[Model, Any]:
        """`fit`, with the number of components that the parameters ask for."""
        settings = self._settings()
        if self.n_components == "mle":
            if rows < self.n_features_in_:
                raise ValueError("n_components='mle' is only supported if n_samples >= n_features")
            whole = fit(settings)[0].attributes()
            settings = settings._replace(components=likeliest_dimension(whole["variance"], whole["weight"]))
        return fit(settings)

    def _keep(self, model: Model) -> None:
        self._adopt(model)
        if self.n_components == 0:
            # The native model has one, which joins the noise.
            most = min(self.n_samples_, self.n_features_in_)
            self.noise_variance_ = (
                float(self.explained_variance_[0] + (most - 1) * self.noise_variance_) / most
            )
            for name in (
                "components_",
                "explained_variance_",
                "explained_variance_ratio_",
                "singular_values_",
            ):
                setattr(self, name, getattr(self, name)[:0])
            self.n_components_ = self.rank_ = 0

    def _decompose(self, X: Any, transform: bool) -> Any:
        with fitting(self, X, None):
            data = Data(validated(self, X, reset=True), self._place())
            if data.n_rows == 1:
                raise ValueError("PCA needs at least 2 rows to measure a variance, and X has 1 sample")
            rows, at_once = data.rows(), transform and not data.spread and self.n_components != "mle"
            model, scores = self._choose(
                lambda one: _native.fit_pca(rows, data.place, one, at_once), data.n_rows
            )
            self._keep(model)
        if not transform:
            return None
        return (scores if at_once else self._run(model, "transform", data.x))[:, : self.n_components_]

    def transform(self, X: Any) -> Any:
        """The scores of X, in its float type."""
        scores = self._apply("transform", X)
        return scores if len(self.components_) else scores[:, :0]

    def inverse_transform(self, X: Any) -> Any:
        """The rows that have these scores and lie in the span of the components."""
        model = self._current()
        if not len(self.components_) and np.shape(X)[1:] == (0,):
            X = np.zeros((len(X), 1), getattr(X, "dtype", float))
        return self._run(model, "inverse_transform", as_matrix(self, X))

    def _gaussian(self) -> Gaussian:
        check_is_fitted(self)
        return Gaussian.of(self.mean_, self.components_, self.explained_variance_, self.noise_variance_)

    def get_covariance(self) -> Array:
        """The covariance of the probabilistic model, in the units of X whether or not scores are whitened."""
        return self._gaussian().covariance()

    def get_precision(self) -> Array:
        """Its inverse, or its pseudo-inverse if some directions have no variance."""
        return self._gaussian().precision()

    def score_samples(self, X: Any) -> Array:
        """The log-likelihood of each row, within the directions that have variance."""
        gaussian = self._gaussian()
        if not is_in_memory(X):
            raise ValueError("score and score_samples need X in memory")
        x, densities = validated(self, on_host(X), reset=False), []
        for rows in gen_batches(x.shape[0], 1 + (1 << 22) // x.shape[1]):
            block = x[rows].toarray() if is_sparse(x) else x[rows]
            block = block.astype(np.float32) if is_narrow(block.dtype) else block
            assert_all_finite(block, input_name="X")
            densities.append(gaussian.log_density(block))
        return np.concatenate(densities)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the rows."""
        return float(self.score_samples(X).mean())

    def _translate(self, parameters: dict[str, Any], attributes: dict[str, Any], names: set[str]) -> None:
        if self.svd_solver in ("covariance", "power"):
            parameters["svd_solver"] = "auto"
        if self.whiten and "components_" in attributes:
            # A null direction whitens to 0 here, and would be divided by 0 there.
            is_null = self.explained_variance_ == 0
            attributes["components_"] = np.where(is_null[:, None], 0.0, self.components_)
            attributes["explained_variance_"] = np.where(is_null, 1.0, self.explained_variance_)

    def _set_attributes(self, found: dict[str, Any]) -> None:
        self.components_: Array = found["components"]
        self.n_components_, self.n_features_in_ = self.components_.shape
        self.mean_: Array = found["mean"]
        self.explained_variance_: Array = found["variance"]
        self.explained_variance_ratio_: Array = found["ratio"]
        self.singular_values_: Array = found["singular_values"]
        self.noise_variance_ = found["noise_variance"]
        self.n_samples_: float = int(found["weight"]) if found["weight"].is_integer() else found["weight"]
        self.rank_ = found["rank"]

    def _parameters(self) -> list[Any]:
        return [self.mean_, self.components_, self.explained_variance_, bool(self.whiten)]

    def _rebuilt(self) -> Model:
        if not len(self.components_):
            return self._model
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
