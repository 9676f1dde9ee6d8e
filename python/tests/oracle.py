"""An independent solver of the classifiers' objectives, in NumPy: exact Newton steps along a barrier path.

The hinge and the L1 term are smoothed by log barriers of weight tau, which move the optimum by at most tau
for each term. Parameters are [c, w, b] for each output, with c the decision value at the columns' medians and
b that at 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize, sparse, special

ACCURACY = 2e-10


class Unsolved(Exception):
    """The oracle cannot vouch for its value."""


@dataclass
class Objective:
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    loss: str  # "logistic", "softmax" or "hinge"
    ridge: np.ndarray
    lasso: float
    intercept: str  # "free", "absent" or "penalised"
    intercept_ridge: float = 0.0
    intercept_lasso: float = 0.0

    def __post_init__(self):
        kept = self.weights > 0
        self.x, self.y, self.weights = self.x[kept].astype(float), self.y[kept], self.weights[kept]
        self.median = np.sort(self.x, axis=0)[len(self.x) // 2]
        self.design = np.c_[np.ones(len(self.x)), self.x - self.median]
        self.outputs = self.y.max() + 1 if self.loss == "softmax" else 1
        self.has_huge_cell = (abs(self.design) > 1e5 * np.quantile(abs(self.design), 0.75, axis=0)).any()
        self.has_huge_cell &= len(self.x) * self.outputs**3 * self.design.shape[1] ** 2 < 2e8
        self.hot = self.y[:, None] == np.arange(self.outputs) + (self.outputs == 1)
        self.ridges = np.r_[0, self.ridge, self.intercept_ridge]
        self.lassos = np.r_[0, np.full(self.x.shape[1], self.lasso), self.intercept_lasso]

    def value(self, coef, intercept):
        """The objective of the model that a user gets, with no cancellation among large offsets."""
        c = intercept + coef.astype(np.longdouble) @ self.median
        c -= c.mean() * (self.loss == "softmax")
        theta = np.c_[c, coef, intercept].astype(float)
        z = self.design @ theta[:, :-1].T
        if self.loss == "softmax":
            others = np.where(self.hot, -np.inf, z - z[self.hot][:, None])
            losses = np.logaddexp(0, special.logsumexp(others, axis=1))
        else:
            margins = np.where(self.hot, z, -z)[:, 0]
            losses = np.maximum(0, 1 - margins) ** 2 if self.loss == "hinge" else np.logaddexp(0, -margins)
        penalty = (self.ridges * theta**2 / 2 + self.lassos * abs(theta)).sum()
        return self.weights @ losses + penalty

    def rows(self, z, tau):
        """The weighted slopes at decision values z, and what gives the curvature."""
        s, sign = self.weights[:, None], 2.0 * self.hot - 1
        if self.loss == "softmax":
            p = special.softmax(z, axis=1)
            others = np.where(self.hot, 0, p)
            return s * (others - self.hot * others.sum(axis=1, keepdims=True)), p
        if self.loss == "logistic":
            wrong = special.expit(-sign * z)
            return -s * sign * wrong, s * wrong * special.expit(sign * z)
        short = 1 - sign * z
        root = np.sqrt(short**2 + 2 * tau / s)
        slack = np.where(short > 0, (short + root) / 2, tau / s / (root + abs(short)))
        return -2 * s * sign * slack, 2 * s * slack / root

    def penalty(self, theta, tau):
        root = np.hypot(1, self.lassos * theta / tau)
        bend = self.lassos**2 / tau / (1 + root)
        return (self.ridges + bend) * theta, self.ridges + bend / root

    def hessian(self, second):
        if self.loss != "softmax":
            return (self.design.T * second[:, 0]) @ self.design
        (n, side), k = self.design.shape, self.outputs
        scaled = (second[:, :, None] * (self.design * np.sqrt(self.weights)[:, None])[:, None]).reshape(n, -1)
        blocks = -(scaled.T @ scaled).reshape(k, side, k, side)
        blocks[range(k), :, range(k)] = 0
        blocks[range(k), :, range(k)] = -blocks.sum(axis=2)
        return blocks.reshape(k * side, -1)

    def root(self, second, bend):
        """Rows, each shaped like the parameters, whose products add up to the Hessian."""
        design, bend = np.c_[self.design, 0 * self.weights], bend.copy()
        if self.loss == "hinge":
            rows = (design * np.sqrt(second))[:, None]
        else:
            mixing = np.sqrt(second * self.weights[:, None])[:, :, None] * (
                np.eye(self.outputs) - second[:, None]
            )
            rows = np.einsum("ikl,ij->iklj", mixing, design).reshape(-1, *bend.shape)
            bend[:, 0] = 1e-15 * (rows[:, :, 0] ** 2).sum(axis=0) + 1e-100
        return np.r_[rows, np.diag(np.sqrt(bend.ravel())).reshape(-1, *bend.shape)]

    def newton(self, theta, z, tau):
        """The step that keeps c − median·w = b, and its decrement."""
        (first, second), (gradient, bend) = self.rows(z, tau), self.penalty(theta, tau)
        (k, stride), hessian = theta.shape, np.zeros(theta.shape * 2)
        gradient[:, :-1] += first.T @ self.design
        hessian[:, :-1, :, :-1] = self.hessian(second).reshape(k, stride - 1, k, stride - 1)
        flat = hessian.reshape(theta.size, -1)
        flat[np.diag_indices_from(flat)] += bend.ravel()
        free, leans = np.ones(theta.shape, bool), []
        free[:, -1] = self.intercept == "penalised"
        if self.intercept != "free":
            # The constraint fixes the parameter that it holds most firmly, which swamps no other's curvature.
            normal = np.r_[1, -self.median, -1] * free[0]
            firmness = abs(normal) / np.sqrt(flat.diagonal().reshape(k, -1) + 1e-100)
            for i, pivot in enumerate(firmness.argmax(axis=1)):
                lean = -normal / normal[pivot]
                gradient[i] += gradient[i, pivot] * lean
                hessian[i] += np.multiply.outer(lean, hessian[i, pivot])
                hessian[:, :, i] += np.multiply.outer(hessian[:, :, i, pivot], lean)
                free[i, pivot] = False
                leans.append((pivot, lean))
        flat = flat[np.ix_(free.ravel(), free.ravel())]
        scale = np.sqrt(np.where(flat.diagonal() > 0, flat.diagonal(), 1e-100))
        flat /= np.outer(scale, scale)
        for damping in 10.0 ** np.arange(-15, 3):
            np.fill_diagonal(flat, 1 + damping)
            factor, failed = linalg.lapack.dpotrf(flat)
            if not failed:
                break
        if self.loss == "hinge" or (
            self.loss == "softmax" and self.has_huge_cell and self.ridges[1] + self.lasso
        ):
            # Such a Hessian is beyond float64, but its square root is not.
            root = self.root(second, bend)
            for output, (pivot, lean) in zip(root.swapaxes(0, 1), leans, strict=False):
                output += np.outer(output[:, pivot], lean)
            factor = np.linalg.qr(root[:, free] / scale, "r")
        step = np.zeros_like(theta)
        if free.any():
            step[free] = -linalg.lapack.dpotrs(factor, gradient[free] / scale)[0] / scale
        decrement = -(gradient * step).sum()
        for output, (pivot, lean) in zip(step, leans, strict=False):
            output[pivot] = lean @ output
        return step, decrement

    def length(self, theta, z, step, tau, decrement):
        """Near the minimum along a step, by slopes alone, so that it runs down an outlier's flat tail."""
        dz = self.design @ step[:, :-1].T
        first, pull = self.rows(z, tau)[0], self.penalty(theta, tau)[0]

        def slope(t):
            rows, penalty = self.rows(z + t * dz, tau)[0], self.penalty(theta + t * step, tau)[0]
            return ((rows - first) * dz).sum() + ((penalty - pull) * step).sum() - decrement

        low, high = 0.0, 1.0
        while (at := slope(high)) < -0.02 * decrement and high < 8:
            low, high = high, 2 * high
        if at <= 0.02 * decrement:
            return high
        for _ in range(200):
            middle = (low + high) / 2 if low else high / 8
            at = slope(middle)
            low, high = (middle, high) if at < 0 else (low, middle)
            if -0.3 * decrement < at < 0 or high - low < 1e-14 * high:
                break
        return low

    def user_value(self, theta):
        w = theta[:, 1:-1]
        b = (theta[:, 0] - w.astype(np.longdouble) @ self.median).astype(float)
        return self.value(w, b if self.intercept == "free" else theta[:, -1])

    def optimum(self, most_steps=800):
        """The least objective, to within ACCURACY."""
        theta = np.zeros((self.outputs, self.x.shape[1] + 2))
        terms = len(self.x) * (self.loss == "hinge") + 2 * self.outputs * np.count_nonzero(self.lassos)
        value = self.user_value(theta)
        tau, quiet = value / max(terms, 1), 0
        for _ in range(most_steps):
            z = self.design @ theta[:, :-1].T
            step, decrement = self.newton(theta, z, tau)
            if decrement > 0:
                step *= self.length(theta, z, step, tau, decrement)
                # Rounding in a huge cell's row can spoil the slopes.
                while (
                    not self.user_value(theta + step) <= value * (1 + 1e-6) + 10 * terms * tau and step.any()
                ):
                    step = np.nan_to_num(step) / 16
                theta = theta + step
            if self.intercept != "free":
                theta[:, 0] = theta[:, -1] + theta[:, 1:-1].astype(np.longdouble) @ self.median
            value = self.user_value(theta)
            if terms * tau > ACCURACY / 2 * value:
                tau /= 8 if decrement < 0.3 * tau else 1
                continue
            # An outlier's tail hides what lies beyond it, and ends within a few long steps.
            quiet = quiet + 1 if abs(decrement) < ACCURACY / 4 * value else 0
            if quiet == 8:
                return value
        raise Unsolved(f"decrement {decrement:.1e} and barrier {terms * tau:.1e} at objective {value:.6g}")

    def is_separable(self):
        """Whether some direction raises a margin and lowers none, by a linear program."""
        a = self.design if self.intercept == "free" else self.x
        a = a / np.maximum(np.linalg.norm(a, axis=0), 1e-300)
        left, values, _ = np.linalg.svd(a, full_matrices=False)
        a = left[:, values > 1e-11 * values[0]] * np.sqrt(len(a))
        if not a.size:
            return False
        rows, rivals = np.nonzero(self.y[:, None] != np.arange(self.y.max() + 1))
        classes = np.eye(self.y.max() + 1)[:, 1:]
        contrasts = (classes[self.y[rows]] - classes[rivals]).T
        margins = sparse.hstack([sparse.csr_array(a[rows] * contrast[:, None]) for contrast in contrasts])
        found = optimize.linprog(-margins.sum(axis=0), -margins, np.zeros(len(rows)), bounds=(-1, 1))
        if not found.success:
            raise Unsolved(found.message)
        return -found.fun > 1e-5
