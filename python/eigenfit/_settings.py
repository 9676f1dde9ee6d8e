"""The arguments of the native module, which reads their fields by name."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias

from joblib import cpu_count
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DeviceName: TypeAlias = Literal["auto", "cpu", "gpu"]
Report: TypeAlias = Callable[[str, int, tuple[float, float] | None], None]
"""Takes the kind of the next pass, the passes so far, and a classifier's objective with its bound."""

cores: Callable[[], int] = cache(cpu_count)


class Place(NamedTuple):
    name: str
    threads: int
    """0 is one per core."""
    report: Report | None = None


def place(device: str = "cpu", n_jobs: int | None = None, title: str | None = None) -> Place:
    """Where a call runs. With a `title`, it prints a line for each pass."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    threads = min(int(limit), cores()) if limit.isdecimal() else 0
    if n_jobs is not None and n_jobs != -1:
        if n_jobs == 0:
            raise ValueError("n_jobs = 0 is not allowed: it must be positive, negative or None")
        threads = min(int(n_jobs) if n_jobs > 0 else max(1, cores() + 1 + int(n_jobs)), threads or cores())
    return Place(device, threads, _printer(title) if title else None)


def _printer(title: str) -> Report:
    start, shown = time.perf_counter(), -1

    def report(kind: str, passes: int, standing: tuple[float, float] | None) -> None:
        nonlocal shown
        # Passes over a sample do not advance the count, and would flood the screen.
        if passes > shown:
            shown = passes
            line = f"[{title}] {time.perf_counter() - start:.2f} s, {passes} passes done: {kind}"
            if standing:
                line += "; objective {:.9g}, at most {:.1e} of it above the optimum".format(*standing)
            print(line)
            sys.stdout.flush()

    return report


class Rows(NamedTuple):
    x: Any
    """What `for_native` gives, a native `File` or `Partitions`."""
    labels: Array | None = None
    class_names: Sequence[str] = ()
    weights: Array | None = None
    groups: Array | None = None
    n_groups: int = 0
    first_row: int = 0


class ScalerSettings(NamedTuple):
    with_mean: bool
    with_std: bool


class PcaSettings(NamedTuple):
    components: int | None
    fraction: float | None
    whiten: bool
    solver: str


class ClassifierSettings(NamedTuple):
    logistic: bool
    c: float
    l1_ratio: float
    intercept: bool
    intercept_scaling: float | None
    """None leaves the intercept out of the penalty."""
    balanced: bool
    class_weights: list[float] | None
    tolerance: float
    most_iterations: int
    start: Any = None
    """A native `Model` to start from."""
    hinge: bool = False


class PipelineSettings(NamedTuple):
    classifier: ClassifierSettings
    scaler: ScalerSettings | None = None
    pca: PcaSettings | None = None


class CountedFolds(NamedTuple):
    folds: int
    stratified: bool
    seed: int | None


class SearchSettings(NamedTuple):
    candidates: list[PipelineSettings]
    metrics: list[str]
    train_scores: bool
    keep_models: bool
