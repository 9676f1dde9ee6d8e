"""Errors of fitted models, computed in float64 NumPy and independent of eigenfit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, sparse, special
from scipy.sparse.linalg import LinearOperator, eigsh

Array = NDArray[Any]


def blocks(x: Array) -> Iterator[tuple[slice, Array]]:
    step = max(1, 4_000_000 * x.shape[0] // x.size)
    for start in range(0, x.shape[0], step):
        yield slice(start, start + step), x[start : start + step].astype(np.float64)


def eigenvalues(x: Array, count: int) -> Array:
    """The leading eigenvalues of the covariance."""
    mean = np.ravel(x.mean(axis=0, dtype=np.float64))
    if sparse.issparse(x):
        x = x.astype(np.float64)
        mean = np.ravel(x.mean(axis=0))

        def covariance(v: Array) -> Array:
            return (x.T @ (x @ v) - x.shape[0] * mean * (mean @ v)) / (x.shape[0] - 1)

        return eigsh(LinearOperator((len(mean),) * 2, covariance), count, return_eigenvectors=False)[::-1]
    if len(x) < x.shape[1]:
        centred = x - mean
        matrix = centred @ centred.T
    else:
        matrix = sum((centred := block - mean).T @ centred for _, block in blocks(x))
    found = linalg.eigh(matrix, eigvals_only=True, subset_by_index=(len(matrix) - count, len(matrix) - 1))
    return found[::-1] / (len(x) - 1)


def relative(found: Array, expected: Array) -> float:
    return float(np.abs(found - expected).max() / np.abs(expected).max())


class Objective:
    """The objective of a linear classifier, with the loss unscaled."""

    def __init__(self, x: Array, y: Array, weights: Array | None, c: float, hinge: bool, l1: bool) -> None:
        self.x, self.y, self.c, self.hinge, self.l1 = x, y, c, hinge, l1
        self.weights = np.ones(x.shape[0]) if weights is None else weights

    def rows(self, z: Array, y: Array) -> tuple[Array, Array, Array]:
        """Each row's loss, its derivatives, and the probabilities or active sides that give its curvature."""
        hot = y[:, None] == np.arange(z.shape[1]) + (z.shape[1] == 1)
        sign = 2.0 * hot - 1
        if self.hinge:
            gap = np.maximum(0, 1 - sign * z)
            return (gap**2).sum(axis=1), -2 * sign * gap, gap > 0
        if z.shape[1] == 1:
            return np.logaddexp(0, -sign * z)[:, 0], special.expit(z) - hot, special.expit(z)
        log_p = special.log_softmax(z, axis=1)
        return -log_p[hot], np.exp(log_p) - hot, np.exp(log_p)

    def penalised(self, model: Any) -> Array:
        return np.c_[model.intercept_ * self.hinge, model.coef_].astype(np.float64)

    def value(self, model: Any) -> float:
        theta = self.penalised(model)
        total = (np.abs(theta).sum() if self.l1 else (theta**2).sum() / 2) / self.c
        for at, block in blocks(self.x):
            total += self.weights[at] @ self.rows(block @ model.coef_.T + model.intercept_, self.y[at])[0]
        return float(total)

    def decrement(self, model: Any) -> float:
        """What a Newton step would gain; 0 where that is too dear to compute, or there is an L1 term."""
        outputs, side = len(model.coef_), self.x.shape[1] + 1
        if self.l1 or outputs * side > 2500:
            return 0.0
        gradient, hessian = self.penalised(model) / self.c, np.zeros((outputs, side, outputs, side))
        for at, block in blocks(self.x):
            block = block.toarray() if sparse.issparse(block) else block
            _, first, p = self.rows(block @ model.coef_.T + model.intercept_, self.y[at])
            design = np.c_[np.ones(len(block)), block]
            gradient += (first.T * self.weights[at]) @ design
            for k in range(outputs):
                for m in [k] if self.hinge else range(k + 1):
                    second = 2.0 * p[:, k] if self.hinge else p[:, k] * ((k == m) - p[:, m])
                    hessian[k, :, m] += (design.T * (second * self.weights[at])) @ design
                    hessian[m, :, k] = hessian[k, :, m]
        flat = hessian.reshape(outputs * side, -1)
        ridge = np.tile(np.r_[float(self.hinge), np.ones(side - 1)], outputs) / self.c
        flat[np.diag_indices_from(flat)] = (flat.diagonal() + ridge) * (1 + 1e-13)
        return float(gradient.ravel() @ np.linalg.solve(flat, gradient.ravel()) / 2)

    def excesses(self, ours: Any, peer: Any) -> tuple[float, float]:
        """How far each model's objective is above the optimum, relatively."""
        values = self.value(ours), self.value(peer)
        optimum = min(values[0] - self.decrement(ours), values[1])
        return values[0] / optimum - 1, values[1] / optimum - 1
