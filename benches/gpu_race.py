"""Races the GPU path against PyTorch on the same card, in float32 with TF32 off and X already on the device.

Our side is the benchmark example, which saves its rows for the peer. `scripts/gpu-check` runs both.
"""

import argparse
import contextlib
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

FOLDS = 10
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# An iterative peer is stopped after this many seconds, and its time is then a lower bound.
PATIENCE = 25


class Row(NamedTuple):
    case: str
    # The peer's method, and the agreement that makes answers equal.
    method: str
    agreement: float
    target: float


# By rows, columns and classes.
ROWS = {
    (8_000_000, 128, 2): [
        Row("gradient, 1 model", "gradient", 1e-3, 1.7),
        Row("gradient, 100 models", "gradients", 1e-3, 3),
        Row("scatter", "scatter", 1e-3, 3),
        Row("logistic regression", "logistic", 1e-6, 5),
    ],
    (1_000_000, 1024, 2): [Row("scatter", "scatter", 1e-3, 3)],
    (4_000_000, 128, 2): [Row("10 Cs x 10 folds", "search", 1e-4, 20)],
    (100_000, 8192, 2): [Row("wide PCA, 16 components", "pca", 1e-4, 2)],
    (1_000_000, 768, 1000): [Row("logistic regression", "logistic", 1e-6, 5)],
}


def seconds(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 6 and sum(times) < 2:
        start = time.perf_counter()
        call()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


class Reached(Exception):
    """Ends a descent."""


class Peer:
    """The same work as a skilled user would write it in PyTorch. Methods return the figures to compare."""

    def __init__(self, file: Path, rows: int, columns: int, classes: int) -> None:
        torch.backends.cuda.matmul.allow_tf32 = False
        self.host = torch.empty(rows, columns, pin_memory=DEVICE == "cuda")
        with file.open("rb") as raw:
            raw.readinto(self.host.numpy().data)
            labels = torch.from_numpy(np.fromfile(raw, np.int32)).to(DEVICE)
        self.x, self.classes = self.upload(), classes
        self.y = labels.float() if classes == 2 else labels.long()

    def upload(self) -> Any:
        return self.host.to(DEVICE, copy=True, non_blocking=True)

    def coefficients(self, models: int) -> Any:
        model, column = torch.arange(models, device=DEVICE), torch.arange(self.x.shape[1], device=DEVICE)
        return (model[:, None] * 7 + column * 3) % 11 / 10 - 0.5

    def gradient(self) -> Any:
        return (self.x.T @ (self.x @ self.coefficients(1)[0]).sigmoid_().sub_(self.y)).cpu()

    def gradients(self) -> Any:
        return ((self.x @ self.coefficients(100).T).sigmoid_().sub_(self.y[:, None]).T @ self.x).cpu().ravel()

    def scatter(self) -> Any:
        centred = self.x - self.x.mean(0)
        return (centred.T @ centred).cpu()[0]

    def pca(self, effort: int) -> Any:
        values = torch.pca_lowrank(self.x, q=32, niter=effort)[1][:16]
        return (values**2 / (len(self.x) - 1)).cpu()

    def loss(self, w: Any, x: Any, y: Any) -> Any:
        if self.classes > 2:
            return functional.cross_entropy(torch.addmm(w[0], x, w[1:]), y, reduction="none").sum()
        return functional.binary_cross_entropy_with_logits(x @ w[1:] + w[0], y, reduction="sum")

    def minimise(self, x: Any, y: Any, c: float, steps: int, goal: float = 0) -> tuple[Any, float]:
        shape = (x.shape[1] + 1, self.classes) if self.classes > 2 else (x.shape[1] + 1,)
        w, start, best = torch.zeros(shape, device=DEVICE, requires_grad=True), time.perf_counter(), np.inf
        settings = {"tolerance_grad": 0, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
        optimiser = torch.optim.LBFGS([w], max_iter=steps, history_size=20, **settings)

        def objective() -> Any:
            nonlocal best
            optimiser.zero_grad()
            value = self.loss(w, x, y) + w[1:].square().sum() / (2 * c)
            if goal:
                best = min(best, value.item())
                if best <= goal or time.perf_counter() - start > PATIENCE:
                    raise Reached
            (value / len(x)).backward()
            return value / len(x)

        with contextlib.suppress(Reached):
            optimiser.step(objective)
        return w.detach(), best

    def search(self, effort: int) -> Any:
        fold = torch.arange(len(self.x), device=DEVICE) * FOLDS // len(self.x)
        scores = np.zeros(10)
        for held in (fold == f for f in range(FOLDS)):
            train, test = (self.x[~held], self.y[~held]), (self.x[held], self.y[held])
            for i, c in enumerate(np.logspace(-4, 4, 10)):
                w = self.minimise(*train, c, 4 * effort)[0]
                scores[i] += float(self.loss(w, *test)) / len(test[1]) / FOLDS
        return scores

    def time(self, row: Row, expected: Any) -> tuple[float, float]:
        """The seconds of the least effort that reaches our answer, or else of the most, and its error."""
        if row.method == "logistic":
            found: list[float] = []
            goal = expected[0] * (1 + row.agreement)
            self.minimise(self.x, self.y, 1, 2)
            taken = seconds(lambda: found.append(self.minimise(self.x, self.y, 1, 10_000, goal)[1]))
            return taken, found[0] / expected[0] - 1
        run, is_iterative = getattr(self, row.method), row.method in ("pca", "search")
        for effort in [(e,) for e in (2, 3, 4, 6, 8, 12, 16)] if is_iterative else [()]:
            off = np.abs(np.asarray(run(*effort)) - expected).max() / np.abs(expected).max()
            if off <= row.agreement:
                break
        return seconds(lambda: run(*effort)), off


def race(arguments: argparse.Namespace, shape: tuple[int, int, int], rows: list[Row], file: Path) -> None:
    count, columns, classes = max(int(shape[0] * arguments.scale), 100), *shape[1:]
    classes = max(2, min(classes, count // 50))
    wide = "wide-" if rows[0].case.startswith("wide") else ""
    command = [
        arguments.benchmark,
        "--json",
        "--device=gpu",
        "--steps",
        f"--save={file}",
        f"--classes={classes}",
    ]
    command += [
        f"--{wide}rows={count}",
        f"--{wide}columns={columns}",
        *(f"--only={row.case}" for row in rows),
    ]
    # The CPU would take minutes over many classes, where PyTorch's objective checks ours.
    command += ["--skip-cpu", "--repeats=1"] if classes > 2 else []
    out = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    lines = {line["name"]: line for line in map(json.loads, out.splitlines())}
    with arguments.log.open("a") as log:
        log.writelines(
            json.dumps({**line, "shape": shape, "figures": None}) + "\n" for line in lines.values()
        )
    peer = Peer(file, count, columns, classes)
    upload = seconds(peer.upload)
    for row in rows:
        line = lines[row.case]
        taken, off = peer.time(row, np.array(line["figures"]))
        also = [f"upload at {upload / lines['upload']['seconds']:.0%} of PyTorch's rate"]
        if row.method == "gradient":
            also = [f"{line['gb_per_second'] / lines['rates']['gb_per_second']:.0%} of the copy bandwidth"]
        if line["on_cpu"]:
            also.append(f"{line['on_cpu'] / line['seconds']:.1f}× our CPU path")
        if not off <= row.agreement:
            also.append(f"PyTorch ended {off:.1e} from our answer")
        print(
            f"| {row.case}, {count:,} × {columns:,}{f', {classes:,} classes' * (classes > 2)} "
            f"| {line['seconds']:.3g} | {taken:.3g} | {taken / line['seconds']:.2f}× | {row.target}× "
            f"| {(taken + upload) / line['from_host']:.2f}× | {'; '.join(also)} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", help="the built benchmark example")
    parser.add_argument("--scale", type=float, default=1, help="a factor on the rows")
    parser.add_argument("--only", default="", help="a pattern that the case and the columns must match")
    parser.add_argument(
        "--log", type=Path, default=Path("race.jsonl"), help="where to append our measurements"
    )
    arguments = parser.parse_args()
    if DEVICE == "cpu":
        print("PyTorch has no card here, so this is a rehearsal: its figures say nothing about a GPU.\n")
    print(
        "| Workload | Seconds | PyTorch | Ratio | Target | From the host: ratio | Also |\n" + "|---" * 7 + "|"
    )
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        for shape, rows in ROWS.items():
            if rows := [row for row in rows if re.search(arguments.only, f"{row.case} {shape[1]}")]:
                try:
                    race(arguments, shape, rows, Path(folder, "rows"))
                except subprocess.CalledProcessError:
                    failed = True
    sys.exit(failed)


if __name__ == "__main__":
    main()
