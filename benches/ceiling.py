"""How much faster than the CPU path an infinitely fast GPU would make each fit. Linux only.

It needs no card. A software adapter computes on threads of its own, so what the main thread and eigenfit's
pools spend under `gpu` is the host's part. The ceiling is their CPU time under `cpu`, divided by that.
"""

import argparse
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import eigenfit
from sklearn.pipeline import make_pipeline
from workloads import data


def grid(device: str) -> Any:
    steps = make_pipeline(eigenfit.PCA(device=device), eigenfit.LinearSVC(C=0.01, device=device))
    return eigenfit.GridSearchCV(steps, {"pca__n_components": [6, 8, 10, 12, 14]}, cv=10)


# The rows, columns and classes, the estimator for a device, and the target.
ROWS: dict[str, tuple[tuple[int, int, int], Callable[..., Any], int]] = {
    "logistic, 1.5M × 110": ((1_500_000, 110, 2), eigenfit.LogisticRegression, 2),
    "logistic, 55k × 1,800": ((55_000, 1800, 2), eigenfit.LogisticRegression, 5),
    "softmax, 100k × 250, 60 classes": ((100_000, 250, 60), eigenfit.LogisticRegression, 10),
    "LogisticRegressionCV, 250k × 110": ((250_000, 110, 2), eigenfit.LogisticRegressionCV, 8),
    "PCA + LinearSVC grid, 150k × 100, 8 classes": ((150_000, 100, 8), grid, 8),
}


def host_seconds() -> float:
    ours = (
        task
        for task in Path("/proc/self/task").iterdir()
        if task.name == str(os.getpid()) or (task / "comm").read_text().startswith("eigenfit")
    )
    return sum(int((task / "schedstat").read_text().split()[0]) for task in ours) / 1e9


def timed(model: Any, x: Any, y: Any) -> float:
    start = host_seconds()
    model.fit(x, y)
    return host_seconds() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the workloads' names")
    only = parser.parse_args().only
    print(
        "| Workload | CPU seconds | The host's part under `gpu` | Ceiling | Target | Passes |\n"
        + "|---" * 6
        + "|"
    )
    for name, (shape, make, target) in ROWS.items():
        if re.search(only, name):
            x, y = data(*shape)
            # The first fit on a device compiles its kernels.
            models = [make(device=device) for device in ("cpu", "gpu")]
            on_cpu, on_gpu = (min(timed(model, x, y) for _ in range(2)) for model in models)
            passes = getattr(models[1], "best_estimator_", models)[-1].passes_by_device_
            print(
                f"| {name} | {on_cpu:.3f} | {on_gpu:.3f} | {on_cpu / on_gpu:.1f}× | {target}× | {passes} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
