"""Races the GPU path against PyTorch on the same card, in float32 with TF32 off and X already on the device.

Our side is the benchmark example, which can keep X on the device. Both sides generate the same rows.
"""

import json
import re
import subprocess
import time
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from answers import relative
from workloads import data

FOLDS = 10


def has_card() -> bool:
    return find_spec("torch") is not None and __import__("torch").cuda.is_available()


def ours(case: str, rows: int, columns: int, device: str = "gpu") -> dict[str, Any]:
    """The lines of the benchmark for one case, by name."""
    wide = "wide-" if case.startswith("wide") else ""
    command = ["cargo", "run", "--quiet", "--release", "--example", "benchmark", "--", "--json"]
    command += ["--device", device, "--only", case, f"--{wide}rows={rows}", f"--{wide}columns={columns}"]
    out = subprocess.run(command, cwd=Path(__file__).parents[1], check=True, stdout=subprocess.PIPE).stdout
    return {line["name"]: line for line in map(json.loads, out.splitlines())}


class Peer:
    """The same work as a skilled user would write it in PyTorch. Methods return the figures to compare."""

    def __init__(self, rows: int, columns: int) -> None:
        import torch

        torch.backends.cuda.matmul.allow_tf32 = False
        self.torch, self.device = torch, "cuda" if has_card() else "cpu"
        x, y = data(rows, columns)
        self.host = torch.from_numpy(x).pin_memory() if has_card() else torch.from_numpy(x)
        self.x, self.y = self.upload(), torch.from_numpy(y).float().to(self.device)

    def upload(self) -> Any:
        return self.host.to(self.device, copy=True, non_blocking=True)

    def seconds(self, call: Callable[[], Any]) -> float:
        times = []
        while len(times) < 2 or (len(times) < 6 and sum(times) < 5):
            start = time.perf_counter()
            call()
            if has_card():
                self.torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        return min(times)

    def gradient(self) -> Any:
        w = self.torch.arange(self.x.shape[1], device=self.device) * 3 % 11 / 10 - 0.5
        return (self.x.T @ (self.torch.sigmoid(self.x @ w) - self.y)).cpu()

    def scatter(self) -> Any:
        centred = self.x - self.x.mean(0)
        return (centred.T @ centred).cpu()[0]

    def pca(self, effort: int) -> Any:
        values = self.torch.pca_lowrank(self.x, q=32, niter=effort)[1][:16]
        return (values**2 / (len(self.x) - 1)).cpu()

    def loss(self, w: Any, x: Any, y: Any) -> Any:
        return self.torch.nn.functional.binary_cross_entropy_with_logits(x @ w[1:] + w[0], y, reduction="sum")

    def minimise(self, x: Any, y: Any, c: float, effort: int) -> Any:
        w = self.torch.zeros(x.shape[1] + 1, device=self.device, requires_grad=True)
        settings = {"tolerance_grad": 0, "tolerance_change": 0, "line_search_fn": "strong_wolfe"}
        optimiser = self.torch.optim.LBFGS([w], max_iter=5 * effort, **settings)

        def objective() -> Any:
            optimiser.zero_grad()
            value = (self.loss(w, x, y) + w[1:] @ w[1:] / (2 * c)) / len(x)
            value.backward()
            return value

        optimiser.step(objective)
        return w.detach()

    def logistic(self, effort: int) -> Any:
        w = self.minimise(self.x, self.y, 1.0, effort)
        z = (self.x @ w[1:] + w[0]).double()
        return [float((self.torch.nn.functional.softplus(z) - z * self.y).sum() + w[1:] @ w[1:] / 2)]

    def search(self, effort: int) -> Any:
        fold = self.torch.arange(len(self.x), device=self.device) * FOLDS // len(self.x)
        scores = np.zeros(10)
        for held in (fold == f for f in range(FOLDS)):
            train, test = (self.x[~held], self.y[~held]), (self.x[held], self.y[held])
            for i, c in enumerate(np.logspace(-4, 4, 10)):
                scores[i] += float(self.loss(self.minimise(*train, c, effort), *test)) / len(test[1]) / FOLDS
        return scores


# The case, its rows and columns, the peer's method, the agreement that makes answers equal, and the target.
ROWS = [
    ("gradient, 1 model", 8_000_000, 128, "gradient", 1e-3, 1.7),
    ("scatter", 8_000_000, 128, "scatter", 1e-3, 2),
    ("scatter", 1_000_000, 1024, "scatter", 1e-3, 1.2),
    ("wide PCA, 16 components", 100_000, 8192, "pca", 1e-5, 2),
    ("logistic regression", 8_000_000, 128, "logistic", 1e-6, 5),
    ("10 Cs x 10 folds", 4_000_000, 128, "search", 1e-4, 20),
]


def race(scale: float, only: str) -> None:
    if not has_card():
        print("\nPyTorch has no card here, so this is a rehearsal: its figures say nothing about a GPU.")
    print(
        "\n| Workload | Seconds | PyTorch | Ratio | Target | From the host: ratio | Also |\n"
        + "|---" * 7
        + "|"
    )
    for case, full, columns, method, agreement, target in ROWS:
        if not re.search(only, case):
            continue
        rows = max(int(full * scale), 100)
        lines = ours(case, rows, columns)
        line, peer = lines[case], Peer(rows, columns)
        # An iterative peer gets the least effort that reaches our answer.
        efforts = (
            [()] if method in ("gradient", "scatter") else [(e,) for e in (1, 2, 3, 4, 6, 8, 12, 16, 32)]
        )
        calls = (lambda e=effort, run=getattr(peer, method): run(*e) for effort in efforts)  # noqa: B008
        expected = np.array(line["figures"])
        call = next((call for call in calls if relative(np.asarray(call()), expected) <= agreement), None)
        if call is None:
            raise SystemExit(f"{case}: PyTorch's answer never came within {agreement:.0e} of ours")
        seconds, upload = peer.seconds(call), peer.seconds(peer.upload)
        also = f"upload at {upload / lines['upload']['seconds']:.0%} of PyTorch's rate"
        if method == "gradient":
            also = f"{line['gb_per_second'] / lines['copy']['gb_per_second']:.0%} of the copy bandwidth"
        if method == "search":
            also = f"{ours(case, rows, columns, 'cpu')[case]['seconds'] / line['seconds']:.1f}× our CPU path"
        print(
            f"| {case}, {rows:,} × {columns:,} | {line['seconds']:.3g} | {seconds:.3g} "
            f"| {seconds / line['seconds']:.2f}× | {target}× "
            f"| {(seconds + upload) / line['from_host']:.2f}× | {also} |",
            flush=True,
        )
        del peer
