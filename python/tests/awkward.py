"""Seeded classification problems that are hard on a solver, each with its objectives for the oracle."""

from dataclasses import dataclass, replace

import eigenfit
import numpy as np
from oracle import Objective
from scipy import sparse

# The share of the seeds; then ranges, which straddle the solver's thresholds, of the rows, the distinct
# columns, the classes, and the columns after repeating.
SIZES = {
    "small": (0.73, (12, 600), (1, 30), (2, 5), None),
    "many classes": (0.07, (150, 1200), (1, 6), (8, 50), None),
    "wide": (0.1, (10, 90), (60, 150), (2, 3), None),
    "sampled": (0.05, (6000, 20_000), (1, 14), (2, 3), None),
    "span": (0.005, (40, 420), (480, 620), (2, 2), None),
    "hundreds of columns": (0.025, (100, 1500), (5, 40), (2, 3), (200, 1200)),
    "class rows": (0.012, (200, 1000), (5, 14), (8, 20), (170, 330)),
    "no Hessian": (0.008, (100, 3500), (10, 60), (2, 3), (3900, 4500)),
}


@dataclass
class Case:
    name: str
    kind: type
    settings: dict
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None
    source: np.ndarray
    """For each column, the distinct one that it repeats."""
    is_sparse: bool = False

    def given(self):
        """X as the estimator gets it."""
        return sparse.csr_array(self.x) if self.is_sparse else self.x

    def estimator(self, device):
        return self.kind(**self.settings, device=device)

    def objectives(self):
        """One for each row of `coef_` that is fitted alone, over the distinct columns."""
        s, classes, is_svc = self.settings, self.y.max() + 1, self.kind is eigenfit.LinearSVC
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        totals = np.bincount(self.y, weights)
        factors = (totals.mean() / totals if s["class_weight"] else np.ones(classes))[self.y]
        ratio = float(s["penalty"] == "l1") if is_svc else s["l1_ratio"]
        ridge, lasso = (1 - ratio) / s["C"], ratio / s["C"]
        _, first, copies = np.unique(self.source, return_index=True, return_counts=True)
        intercept = ("free",) if s["fit_intercept"] else ("absent",)
        if s["fit_intercept"] and "intercept_scaling" in s:
            intercept = ("penalised", ridge / s["intercept_scaling"] ** 2, lasso / s["intercept_scaling"])
        x, penalty = self.x[:, first], (ridge / copies, lasso, *intercept)
        if is_svc and classes > 2:
            sides = [self.y == k for k in range(classes)]
            return [Objective(x, 1 * t, weights * np.where(t, factors, 1), "hinge", *penalty) for t in sides]
        loss = "hinge" if is_svc else "softmax" if classes > 2 else "logistic"
        return [Objective(x, self.y, weights * factors, loss, *penalty)]

    def value(self, model, objectives):
        """The sum of the objectives at a fitted model's `coef_` and `intercept_`."""
        total, (_, first, copies) = 0.0, np.unique(self.source, return_index=True, return_counts=True)
        parts = zip(
            np.split(model.coef_, len(objectives)), np.split(model.intercept_, len(objectives)), strict=True
        )
        for objective, (coef, intercept) in zip(objectives, parts, strict=True):
            summed = np.add.reduceat(coef.astype(np.longdouble), first, axis=1)
            uneven = (objective.ridge * copies)[self.source] * (coef - (summed / copies)[:, self.source]) ** 2
            opposed = abs(coef).sum(dtype=np.longdouble) - abs(summed).sum()
            total += objective.value(summed, intercept) + float(uneven.sum() / 2 + objective.lasso * opposed)
        return total


def _between(rng, low, high):
    return int(np.exp(rng.uniform(np.log(low), np.log(high + 1))))


def _columns(rng, n, d, has):
    x = rng.standard_t(2, (n, d)) if has("heavy tails") else rng.normal(size=(n, d))
    if has("correlated"):
        x += rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)) * 10 ** rng.uniform(0, 1.5)
    if d > 1 and has("collinear"):
        x[:, 0] = x[:, -1] + rng.choice([0, 1e-2, 1e-4]) * x[:, 0]
    if d > 2 and has("one-hot"):
        levels = rng.integers(2, d)
        drawn = np.minimum(rng.geometric(rng.uniform(0.2, 0.7), n) - 1, levels - rng.integers(2))
        x[:, 1 : levels + 1] = drawn[:, None] == np.arange(levels)
    if d > 2 and has("nearly low rank", 0.06):
        x = rng.normal(size=(n, 2)) @ rng.normal(size=(2, d)) + x * 10 ** rng.uniform(-7, -3)
    if has("repeated rows"):
        x = x[rng.integers(max(n // 5, 3), size=n)]
    return x


def _disguised(rng, x, has, penalised):
    n, d = x.shape
    if has("units"):
        x = x * 10 ** rng.uniform(-4, 4, d)
    if has("large", 0.08):
        x = x * 1e6
    if has("offsets"):
        x = x + x.std(axis=0) * 10 ** rng.uniform(1, 7.5) * (rng.random(d) < rng.choice([0.3, 1]))
    if has("timestamps"):
        x[:, -1] = 1.7e9 + np.round(1e6 * (x[:, -1] - x[:, -1].mean()) / max(x[:, -1].std(), 1e-9))
    if has("constant", 0.05):
        x[:, rng.integers(d)] = rng.choice([0, 1, 14.62])
    if penalised and has("sentinels"):
        for _ in range(rng.integers(1, 4)):
            x[rng.integers(n), rng.integers(d)] = rng.choice([99999999, -9999, 1e6])
    return x


def case(seed, size=None):
    rng, traits = np.random.default_rng(seed), []

    def has(trait, chance=0.2):
        found = rng.random() < chance
        traits.extend([trait] * found)
        return found

    drawn = rng.choice(list(SIZES), p=[share for share, *_ in SIZES.values()])
    _, *ranges, repeated = SIZES[size or drawn]
    n, d, classes = (_between(rng, *limits) for limits in ranges)
    is_svc = rng.random() < (0.4 if classes < 8 else 0.1)
    # An L1 term on many copies of a column takes seconds.
    l1_chance = 0.3 if repeated is None else 0.04
    c = 10 ** rng.choice([0, rng.uniform(-3, 3), rng.uniform(-8, 8)])
    settings = {
        "C": c,
        "fit_intercept": not has("no intercept"),
        "class_weight": "balanced" if has("balanced") else None,
    }
    if is_svc:
        settings |= {
            "penalty": "l1" if has("L1", l1_chance) else "l2",
            "intercept_scaling": rng.choice([1.0, 1.0, 100.0]),
        }
    elif n * classes < 12_000 and has("no penalty", 0.1):
        settings |= {"C": np.inf, "l1_ratio": 0.0}
    else:
        settings["l1_ratio"] = rng.choice([1.0, 1.0, 0.5]) if has("L1", l1_chance) else 0.0
        if classes == 2 and has("penalised intercept", 0.15):
            settings |= {"solver": "liblinear", "intercept_scaling": 1.0}

    x = _columns(rng, n, d, has)
    scores = x @ rng.normal(size=(d, classes)) / np.sqrt(d) * 2 + has("rare class") * np.linspace(
        0, 5, classes
    )
    y = (scores + rng.gumbel(size=(n, classes)) * (not has("separable"))).argmax(axis=1)
    y[:2] = y[:2] if len(set(y)) > 1 else [0, 1]
    y = np.unique(y, return_inverse=True)[1]
    x = _disguised(rng, x, has, settings["C"] < np.inf)
    weights = None
    if has("weights", 0.25):
        weights = rng.integers(0, 4, n) * 1.0 if rng.random() < 0.5 else np.exp(2 * rng.normal(size=n))
        weights[np.unique(y, return_index=True)[1]] = 1
    source = np.arange(d) if repeated is None else np.sort(np.arange(_between(rng, *repeated)) % d)
    x = np.asarray(x[:, source], np.float32 if has("f32", 0.4) else np.float64, order=rng.choice(["C", "F"]))
    kind = eigenfit.LinearSVC if is_svc else eigenfit.LogisticRegression
    model = f"{kind.__name__} C={settings['C']:.3g} {x.shape} × {y.max() + 1}"
    name = ", ".join([f"{seed}: {size or drawn}", model, *traits])
    return Case(name, kind, settings, x, y, weights, source)


def documents(rng, n, d, classes):
    """Rows of unit length in which columns are as frequent as Zipf's law has words, and their labels."""
    lengths = rng.geometric(1 / _between(rng, 4, 30), n)
    words = (d ** rng.random(lengths.sum())).astype(int) - 1
    x = sparse.coo_array((np.ones(len(words)), (np.arange(n).repeat(lengths), words)), (n, d)).tocsr()
    x = sparse.csr_array(x / np.sqrt((x * x).sum(axis=1))[:, None])
    y = (3 * x @ rng.normal(size=(d, classes)) + rng.gumbel(size=(n, classes))).argmax(axis=1)
    y[:classes] = np.arange(classes)
    return x, y


def sparse_case(seed):
    """The settings of `case`, on its own rows as a sparse matrix or, for odd seeds, on documents."""
    problem, rng = replace(case(seed, "small"), is_sparse=True), np.random.default_rng(seed)
    if seed % 2 == 0 or problem.settings["C"] == np.inf:
        return problem
    n, d, classes = _between(rng, 100, 900), _between(rng, 300, 450), rng.choice([2, 2, 2, 3])
    # liblinear's penalised intercept is for two classes.
    classes = 2 if "solver" in problem.settings else classes
    x, y = documents(rng, n, d, classes)
    x, kind = x.toarray(), rng.choice(["plain", "plain", "counts", "units", "timestamp", "ones", "sentinel"])
    if kind in ("counts", "units"):
        x = np.round(10 * x) if kind == "counts" else x * 10 ** rng.uniform(-2, 2, d)
    elif kind == "timestamp":
        x[:, -1] = (1.7e9 + np.round(1e6 * (rng.normal(size=n) + y))) * (
            rng.random(n) < rng.choice([0.6, 0.99, 1])
        )
    elif kind != "plain":
        x[slice(None) if kind == "ones" else 0, rng.integers(20)] = 1 if kind == "ones" else 99999999
    weights = (
        None if problem.weights is None else np.r_[np.ones(classes), rng.choice(problem.weights, n - classes)]
    )
    name = f"{seed}: {kind} documents {x.shape} × {classes}, {problem.kind.__name__} {problem.settings}"
    return replace(problem, name=name, x=x.astype(problem.x.dtype), y=y, weights=weights, source=np.arange(d))
