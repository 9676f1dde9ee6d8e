"""Races eigenfit on a Dask cluster: PCA against a hand-written X.T @ X, logistic regression against dask-ml.

    python benches/dask_race.py [--rows N] [--columns P] [--partitions K] [--workers W] [--skip-dask-ml]

Use a release wheel. Every answer is measured against a fit in memory before its time is shown.
"""

import argparse
import os
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import dask
import dask.array as da
import eigenfit
import numpy as np
from distributed import Client, LocalCluster, wait
from eigenfit._dask import Partitions


def block(seed: int, rows: int, mixing: np.ndarray) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((rows, len(mixing)), np.float32) @ mixing


def generate(rows: int, columns: int, partitions: int) -> tuple[da.Array, da.Array]:
    """Rotated Gaussian columns whose singular values fall as 1/sqrt(i), and labels from a linear score."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    mixing = (rotation / np.sqrt(np.arange(1, columns + 1))[:, None]).astype(np.float32)
    each = rows // partitions
    blocks = [dask.delayed(block)(seed, each, mixing) for seed in range(1, partitions + 1)]
    X = da.concatenate([da.from_delayed(part, (each, columns), np.float32) for part in blocks]).persist()
    noise = da.random.default_rng(0).logistic(size=len(X), chunks=each)
    y = (X @ rng.normal(size=columns).astype(np.float32) > noise).astype(np.int8).persist()
    wait([X, y])
    return X, y


def timed(work: Callable[[], Any], repeats: int) -> tuple[float, Any]:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def sums(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return x.T @ x, x.sum(axis=0)


def by_hand(X: da.Array, count: int) -> np.ndarray:
    parts = dask.compute(*map(dask.delayed(sums), X.to_delayed().ravel()))
    products, total = (np.sum(terms, axis=0, dtype=np.float64) for terms in zip(*parts, strict=True))
    return np.linalg.eigh((products - np.outer(total, total) / len(X)) / (len(X) - 1))[0][::-1][:count]


def traffic(fit: Callable[[], Any]) -> list[tuple[int, int]]:
    """The bytes of each round's request, which goes to every task, and of all its replies."""
    rounds, run = [], Partitions.run

    def counted(partitions: Partitions, request: bytes) -> list[bytes]:
        replies = run(partitions, request)
        rounds.append((len(request), sum(map(len, replies))))
        return replies

    with patch.object(Partitions, "run", counted):
        fit()
    return rounds


def show(name: str, seconds: float, ours: float, error: float, measure: str) -> None:
    print(f"  {name:<22}{seconds:9.3f} s {seconds / ours:7.1f}x   {measure} {error:.1e}", flush=True)


def race_pca(X: da.Array, x: np.ndarray) -> None:
    count = min(10, x.shape[1])
    exact = eigenfit.PCA(count).fit(x.astype(np.float64)).explained_variance_
    ours, found = timed(lambda: eigenfit.PCA(count).fit(X).explained_variance_, 5)
    np.testing.assert_allclose(found, exact, rtol=1e-4)
    print(f"PCA, {count} components")
    for name, (seconds, values) in {
        "eigenfit": (ours, found),
        "X.T @ X": timed(lambda: by_hand(X, count), 5),
    }.items():
        show(name, seconds, ours, np.abs(values / exact - 1).max(), "eigenvalue error")
    print(f"  bytes (request, replies) by round: {traffic(lambda: eigenfit.PCA(count).fit(X))}")


def race_logistic(X: da.Array, y: da.Array, x: np.ndarray, peer: bool) -> None:
    x, labels = x.astype(np.float64), y.compute()

    def objective(model: Any) -> float:
        coef = np.ravel(model.coef_).astype(np.float64)
        return np.logaddexp(0, (1 - 2 * labels) * (x @ coef + model.intercept_)).sum() + coef @ coef / 2

    optimum = objective(eigenfit.LogisticRegression().fit(x, labels))
    ours, model = timed(lambda: eigenfit.LogisticRegression().fit(X, y), 3)
    np.testing.assert_allclose(objective(model), optimum, rtol=1e-6)
    print("logistic regression")
    show("eigenfit", ours, ours, objective(model) / optimum - 1, "excess objective")
    print(f"  bytes (request, replies) by round: {traffic(lambda: eigenfit.LogisticRegression().fit(X, y))}")
    if not peer:
        print("  dask-ml is skipped or not installed")
        return
    from dask_ml.linear_model import LogisticRegression

    for solver in ("lbfgs", "admm"):
        seconds, model = timed(lambda solver=solver: LogisticRegression(solver=solver).fit(X, y), 1)
        show(f"dask-ml, {solver}", seconds, ours, objective(model) / optimum - 1, "excess objective")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name, default in [
        ("rows", 2_000_000),
        ("columns", 100),
        ("partitions", 16),
        ("workers", os.cpu_count()),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--skip-dask-ml", action="store_true")
    args = parser.parse_args()
    with (
        LocalCluster(
            n_workers=args.workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster),
    ):
        X, y = generate(args.rows, args.columns, args.partitions)
        print(
            f"{X.shape[0]:,} x {X.shape[1]} float32 in {args.partitions} partitions on {args.workers} workers"
        )
        x = X.compute()
        race_pca(X, x)
        race_logistic(X, y, x, not args.skip_dask_ml and find_spec("dask_ml") is not None)


if __name__ == "__main__":
    main()
