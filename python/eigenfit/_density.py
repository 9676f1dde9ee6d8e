"""PCA as a Gaussian model (Tipping and Bishop, 1999), and the choice of its dimension (Minka, 2000)."""

import math
import warnings
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ._settings import Array

TIE = 1e-9
"""Eigenvalues this near, relatively, are equal."""


class Gaussian(NamedTuple):
    """The variance along each component, and along every other direction. Either may be 0."""

    mean: Array
    components: Array
    along: Array
    noise: float

    @classmethod
    def of(cls, mean: Array, components: Array, variance: Array, noise: float) -> "Gaussian":
        kept = variance > noise
        return cls(mean, components[kept], variance[kept], noise)

    def _matrix(self, along: Array, elsewhere: float) -> Array:
        return self.components.T * (along - elsewhere) @ self.components + elsewhere * np.eye(len(self.mean))

    def covariance(self) -> Array:
        return self._matrix(self.along, self.noise)

    def precision(self) -> Array:
        """The inverse of the covariance within its span."""
        return self._matrix(1 / self.along, 1 / self.noise if self.noise else 0.0)

    def log_density(self, x: Array) -> Array:
        """Without noise, the density within the span of the components, which is 0 for a row outside it."""
        centred = x - self.mean
        scores = centred @ self.components.T
        others = len(self.mean) - len(self.along)
        outside = np.square(centred - scores @ self.components).sum(axis=1) if others else 0.0
        twice = (np.square(scores) / self.along).sum(axis=1) + np.log(2 * math.pi * self.along).sum()
        if self.noise:
            return -(twice + outside / self.noise + others * math.log(2 * math.pi * self.noise)) / 2
        size = np.square(centred).sum(axis=1) + self.along.sum()
        rounding = np.square(16 * np.finfo(x.dtype).eps * x, dtype=float).sum(axis=1)
        is_outside = outside > rounding + np.finfo(x.dtype).eps * 1e-2 * size
        if is_outside.any():
            message = (
                f"{is_outside.sum()} rows lie outside the {len(self.along)} directions in which the training "
                "rows vary, so their log-likelihood is -inf. Keep fewer components."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return np.where(is_outside, -np.inf, -twice / 2)


def _evidence(spectrum: Array, rank: int, rows: float) -> float:
    """Laplace's approximation to the log evidence for this many components."""
    columns, kept = len(spectrum), spectrum[:rank]
    # Neither of two equal eigenvalues is the larger, so no rank parts them.
    if kept[-1] - spectrum[rank] <= TIE * kept[-1]:
        return -math.inf
    noise = max(spectrum[rank:].mean(), 1e-15 * kept[-1])
    halves = (columns - np.arange(rank)) / 2
    prior = (gammaln(halves) - halves * math.log(math.pi)).sum() - rank * math.log(2)
    likelihood = -rows / 2 * (np.log(kept).sum() + (columns - rank) * math.log(noise))
    parameters = columns * rank - rank * (rank - 1) / 2
    gaps = np.triu(kept[:, None] - spectrum)
    inverse = 1 / np.r_[kept, np.full(columns - rank, noise)]
    # The data say nothing about a turn between equal eigenvalues, so it narrows no posterior.
    curvatures = (rows * gaps * (inverse - inverse[:rank, None]))[gaps > TIE * kept[:, None]]
    return (
        prior
        + likelihood
        + (parameters * math.log(2 * math.pi) - np.log(curvatures).sum() - rank * math.log(rows)) / 2
    )


def likeliest_dimension(spectrum: Array, rows: float) -> int:
    """At least 1."""
    evidence = [_evidence(spectrum, rank, rows) for rank in range(1, len(spectrum))]
    return 1 + int(np.argmax(evidence)) if evidence else 1
