"""What this machine's cores gain over one on each row of the race, and what that allows on 16.

Amdahl's law turns the gain into a serial share: an upper bound, since the cores also share the memory bus.
"""

import argparse
import os
import re

from race import fastest, once
from workloads import Call, sparse_rows, table


def seconds_on(threads: int, call: Call) -> float:
    os.environ["OMP_NUM_THREADS"] = str(threads)
    return fastest(call, once(call)[1], 1.5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the workloads' names")
    parser.add_argument("--sparse", action="store_true", help="take the sparse rows")
    arguments, cores = parser.parse_args(), os.cpu_count() or 1
    if cores < 2:
        raise SystemExit("this needs two cores or more")
    print(f"| Workload | Gain on {cores} cores | Serial share | Allowed on 16 |\n" + "|---" * 4 + "|")
    for workload in sparse_rows() if arguments.sparse else table(1):
        if re.search(arguments.only, workload.name):
            call = workload.make().ours
            gain = seconds_on(1, call) / seconds_on(cores, call)
            serial = min(max((cores / gain - 1) / (cores - 1), 0), 1)
            print(
                f"| {workload.name} | {gain:.2f}× | {serial:.0%} | {16 / (1 + 15 * serial):.1f}× |",
                flush=True,
            )


if __name__ == "__main__":
    main()
