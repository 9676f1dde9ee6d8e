"""Holds awkward fits against the oracle. `python sweep.py 0 10000` runs those seeds on both devices.

With `sparse` after them, X is a sparse matrix.
"""

import sys
import warnings
from collections import Counter

import numpy as np
from awkward import case, sparse_case
from oracle import ACCURACY, Unsolved
from sklearn.exceptions import ConvergenceWarning


def optimum(problem):
    """The least objective, or None if there is none."""
    objectives = problem.objectives()
    if problem.settings["C"] == np.inf and objectives[0].is_separable():
        return None
    return sum(objective.optimum() for objective in objectives)


def devices(problem):
    """A software adapter would take minutes over the largest."""
    return ["cpu", "gpu"] if problem.x.size * problem.y.max() < 600_000 else ["cpu"]


def verdict(problem, device, least):
    """One of "proved", "estimated", "separable", "warning" and "miss", with details."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ConvergenceWarning)
        model = problem.estimator(device).fit(problem.given(), problem.y, problem.weights)
    said = str(caught[0].message) if caught else ""
    if least is None:
        return (
            "separable" if "separable" in said else "warning" if said else "miss",
            f"no optimum exists. {said}",
        )
    excess = problem.value(model, problem.objectives()) / least - 1
    if excess < -10 * ACCURACY:
        raise Unsolved(f"the fit is {-excess:.1e} below the oracle")
    promise = 1e-8 if problem.x.dtype == np.float64 and device == "cpu" else 1e-6
    kind = "proved" if model.excess_proved_ else "estimated"
    details = f"{excess:.1e} above the optimum after {np.max(model.n_iter_)} steps, {kind}. {said}"
    return "warning" if said else kind if excess <= promise else "miss", details


if __name__ == "__main__":
    counts = Counter()
    for seed in range(*map(int, sys.argv[1:3])):
        problem = (sparse_case if "sparse" in sys.argv else case)(seed)
        try:
            least = optimum(problem)
            results = [(device, *verdict(problem, device, least)) for device in devices(problem)]
        except Unsolved as error:
            results = [("oracle", "unsolved", error)]
        for device, kind, details in results:
            counts[kind] += 1
            if kind in ("miss", "warning", "unsolved"):
                print(f"{kind} on {device}: {problem.name}: {details}", flush=True)
    print(dict(counts))
    fits = counts.total() - counts["unsolved"]
    sys.exit(bool(counts["miss"] or counts["unsolved"] or counts["warning"] >= 0.003 * fits))
