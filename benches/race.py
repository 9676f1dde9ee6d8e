"""Races the installed eigenfit against scikit-learn and scikit-learn-intelex.

Every answer is checked before its time counts. A ratio is the fastest peer's time over ours.
"""

import argparse
import ctypes
import gc
import json
import os
import platform
import re
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from drawn import drawn
from workloads import Race, Workload, beyond, probes, sparse_rows, table


@dataclass
class Result:
    name: str
    seconds: float
    peer: str
    peer_seconds: float
    target: float
    error: float
    peer_error: float
    added_mib: float
    x_mib: float
    equal_ratio: float | None
    """Where a less accurate peer is faster, the ratio at equal accuracy."""

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def once(call: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    result = call()
    return result, time.perf_counter() - start


def fastest(call: Callable[[], Any], first: float, seconds: float) -> float:
    """The best of the first run and of as many more as fit in `seconds`."""
    times = [first]
    while sum(times) + min(times) < seconds and len(times) < 300:
        times.append(once(call)[1])
    return min(times)


def settle() -> None:
    """Lets the spinning threads of the last library go to sleep."""
    gc.collect()
    time.sleep(0.3)


def resident_mib(field: str) -> float:
    found = re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) / 1024 if found else float("nan")


def with_added_memory(call: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, its seconds, and on Linux the peak memory that it added."""
    if platform.system() != "Linux":
        return *once(call), float("nan")
    # Freed memory that the allocator still holds would be reused unseen.
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident_mib("VmRSS")
    return *once(call), resident_mib("VmHWM") - before


def at_equal_accuracy(race: Race, answer: Any, most: float, seconds: float) -> float:
    """The least time, up to `most`, in which a peer keeps our promise as its tolerance is lowered."""
    for call in race.peers.values():
        model = getattr(getattr(call, "func", None), "__self__", None)
        for _ in range(10):
            result, first = once(call)
            taken = fastest(call, first, seconds)
            if race.errors(answer, result)[1] <= race.promise:
                most = min(most, taken)
            if taken >= most or model is None or not hasattr(model, "max_iter"):
                break
            model.set_params(tol=model.tol / 10, max_iter=3 * model.max_iter)
    return most


def run(workload: Workload, race: Race, seconds: float) -> Result:
    settle()
    answer, first, added = with_added_memory(race.ours)
    ours = fastest(race.ours, first, seconds)
    tried = {}
    for name, call in race.peers.items():
        settle()
        tried[name] = once(call)
    least = min(first for _, first in tried.values())
    times = {}
    for name, (_, first) in tried.items():
        if first < 3 * least or first < 0.1:
            settle()
            times[name] = fastest(race.peers[name], first, seconds)
    # Ours too is timed at two moments, since the speed of a shared machine drifts.
    settle()
    ours = fastest(race.ours, ours, seconds)
    peer = min(times, key=times.__getitem__)
    error, peer_error = race.errors(answer, tried[peer][0])
    if not error <= race.promise:
        raise SystemExit(f"{workload.name}: our error is {error:.1e}, and {race.promise:.0e} is promised")
    size = (race.x.data.nbytes + race.x.indices.nbytes if hasattr(race.x, "nnz") else race.x.nbytes) / 2**20
    unequal = times[peer] < ours and peer_error > race.promise
    equal = at_equal_accuracy(race, answer, 5 * ours, seconds) / ours if unequal else None
    return Result(
        workload.name, ours, peer, times[peer], workload.target, error, peer_error, added, size, equal
    )


def chart(results: list[Result], path: Path) -> None:
    from matplotlib import pyplot, rcParams

    rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(9, 0.32 * len(results) + 1), layout="constrained")
    bars = axes.barh([r.name for r in results], [r.ratio for r in results], color="#0072b2")
    axes.bar_label(bars, [f"{r.ratio:.1f}×" for r in results], padding=3)
    axes.set(xscale="log", xlim=(1, 2 * max(r.ratio for r in results)), ylim=(len(results) - 0.4, -0.6))
    axes.set_xlabel(f"times as fast as the fastest peer, on {os.cpu_count()} cores")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def race(arguments: argparse.Namespace) -> None:
    names = ["eigenfit", "scikit-learn", "scikit-learn-intelex", "numpy"]
    installed = {d.name: d.version for d in metadata.distributions()}
    print(
        ", ".join(f"{name} {installed.get(name, 'absent')}" for name in names), f"on {os.cpu_count()} cores"
    )
    print(
        "\n| Workload | Seconds | Fastest peer | Seconds | Ratio | Target | Error | Peer's | Added MiB / X |"
    )
    print("|---" * 9 + "|")
    results = []
    fixed = (beyond if arguments.beyond else table)(arguments.scale)
    fixed = probes() if arguments.probes else sparse_rows() if arguments.sparse else fixed
    for workload in map(drawn, range(*arguments.drawn)) if arguments.drawn else fixed:
        if re.search(arguments.only, workload.name):
            r = run(workload, workload.make(), arguments.seconds)
            mark = "" if r.ratio >= r.target else " (short)"
            if r.equal_ratio:
                mark = f" ({r.equal_ratio:.1f}× at equal accuracy)"
            print(
                f"| {r.name} | {r.seconds:.3g} | {r.peer} | {r.peer_seconds:.3g} | {r.ratio:.1f}×{mark} "
                f"| {r.target:g}× | {r.error:.0e} | {r.peer_error:.0e} | {r.added_mib:.0f} / {r.x_mib:.0f} |",
                flush=True,
            )
            results.append(r)
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(result) for result in results], indent=1))
    if arguments.chart:
        chart(results, arguments.chart)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the workloads' names")
    parser.add_argument("--beyond", action="store_true", help="race inputs unlike those of the main table")
    parser.add_argument("--probes", action="store_true", help="race linear probes on real embeddings")
    parser.add_argument("--sparse", action="store_true", help="race sparse text and counts")
    parser.add_argument("--drawn", type=int, nargs=2, metavar="SEED", help="race this range of random inputs")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the number of rows")
    parser.add_argument("--seconds", type=float, default=2.0, help="time for repeating each call")
    parser.add_argument("--json", type=Path, help="also write the results here")
    parser.add_argument("--chart", type=Path, help="also draw the ratios here; needs matplotlib")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    race(arguments)


if __name__ == "__main__":
    main()
