"""Race `eigenfit fit` against pandas and the same scikit-learn search on a large CSV file.

    cargo build --release && python benches/cli_race.py target/release/eigenfit

Each side runs as its own process, from the file to test scores. Needs Linux or macOS.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

CS = [0.001, 0.01, 0.1, 1, 10, 100, 1000]
BLOCK_ROWS = 50_000


def write_table(path: Path, megabytes: int, columns: int) -> None:
    """An identifier, correlated measurements in unlike units, and a noisy label."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    random = np.random.default_rng(0)
    mixing = np.eye(columns) + random.normal(size=(columns, columns)) / columns**0.5
    slopes = 2 * random.normal(size=columns) / columns**0.5
    units = 10 ** random.uniform(0, 2, size=columns)
    names = ["id", *(f"x{column}" for column in range(columns)), "label"]
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        file.write((",".join(names) + "\n").encode())
        first = 0
        while file.tell() < megabytes * 10**6:
            x = random.normal(size=(BLOCK_ROWS, columns)) @ mixing
            labels = np.where(x @ slopes > random.logistic(size=BLOCK_ROWS), "yes", "no")
            cells = [np.arange(first, first + BLOCK_ROWS), *((x + 3) * units).round(5).T, labels]
            pyarrow.csv.write_csv(pa.table(cells, names=names), file, options)
            first += BLOCK_ROWS


def peer(path: Path, jobs: int) -> None:
    """What `eigenfit fit` does by default, as a scikit-learn user would write it."""
    import pandas as pd
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import accuracy_score, log_loss
    from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    frame = pd.read_csv(path, engine="pyarrow")
    labels = (frame.pop("label") == "yes").to_numpy()
    x = frame.drop(columns="id").to_numpy()
    del frame
    x, x_test, labels, test_labels = train_test_split(x, labels, stratify=labels, random_state=0)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
        {"logisticregression__C": CS},
        scoring="neg_log_loss",
        cv=StratifiedKFold(5, shuffle=True, random_state=0),
        n_jobs=jobs,
    ).fit(x, labels)
    scores = {
        "accuracy": accuracy_score(test_labels, search.predict(x_test)),
        "log_loss": log_loss(test_labels, search.predict_proba(x_test)),
    }
    print(json.dumps({"scores": scores}))


def measure(command: list[str]) -> tuple[float, float, dict[str, Any]]:
    """Seconds, the peak resident megabytes of the largest process, and the scores that it printed."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return seconds, peak, json.loads(output)["scores"]


def race(binary: Path, megabytes: int, columns: int, jobs: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        script = [sys.executable, __file__, str(binary), f"--jobs={jobs}"]
        # In a process of its own, since a child's peak memory starts from its parent's.
        size = [f"--megabytes={megabytes}", f"--columns={columns}"]
        subprocess.run([*script, *size, f"--write={path}"], check=True)
        print(f"{path.stat().st_size / 1e6:.0f} MB, {columns} columns, {len(CS)} values of C, 5 folds")
        ours = measure([str(binary.resolve()), "fit", str(path), "--target=label", "--json"])
        theirs = measure([*script, f"--peer={path}"])
    print(f"{'':22}{'seconds':>9}{'peak MB':>9}{'accuracy':>10}{'log loss':>10}")
    for name, (seconds, peak, scores) in [("eigenfit", ours), ("pandas + scikit-learn", theirs)]:
        print(f"{name:22}{seconds:9.2f}{peak:9.0f}{scores['accuracy']:10.5f}{scores['log_loss']:10.5f}")
    print(f"{theirs[0] / ours[0]:.1f} times as fast, in {ours[1] / theirs[1]:.2f} of the memory")
    if abs(ours[2]["log_loss"] - theirs[2]["log_loss"]) > 1e-3:
        sys.exit("the test scores disagree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="a release build of eigenfit")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--columns", type=int, default=50)
    parser.add_argument("--jobs", type=int, default=1, help="n_jobs; with 1, BLAS has every core")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--peer", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.write:
        write_table(arguments.write, arguments.megabytes, arguments.columns)
    elif arguments.peer:
        peer(arguments.peer, arguments.jobs)
    else:
        race(arguments.binary, arguments.megabytes, arguments.columns, arguments.jobs)


if __name__ == "__main__":
    main()
