"""Races PCA of a memory-mapped file against intelex's IncrementalPCA, and writes larger files to stream.

The files written to FOLDER have their label last. They are input for the example `larger_than_memory`.
"""

import argparse
from pathlib import Path

import eigenfit
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from answers import eigenvalues
from race import fastest, once, settle
from sklearnex.preview.decomposition import IncrementalPCA
from workloads import data


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="needs 6 GB")
    folder = parser.parse_args().folder
    x, y = data(8_000_000, 128)
    rows = np.lib.format.open_memmap(folder / "rows.npy", "w+", np.float32, (len(x), 129))
    rows[:, :128], rows[:, 128] = x, y
    x, y = x[:2_000_000], y[:2_000_000]
    table = pa.table({f"x{j}": x[:, j] for j in range(128)} | {"label": y})
    pyarrow.parquet.write_table(table, folder / "rows.parquet", use_dictionary=False)
    np.save(folder / "x.npy", x)
    rows.flush()

    mapped, exact = np.load(folder / "x.npy", mmap_mode="r"), eigenvalues(x, 10)
    calls = {
        "eigenfit, eigenfit.open": lambda: eigenfit.PCA(10).fit(eigenfit.open(folder / "x.npy")),
        "eigenfit, np.memmap": lambda: eigenfit.PCA(10).fit(mapped),
    }
    for size in (10_000, 100_000, 500_000):
        calls[f"intelex, batches of {size}"] = lambda n=size: IncrementalPCA(10, batch_size=n).fit(mapped)
    for name, call in calls.items():
        settle()
        model, first = once(call)
        error = np.abs(model.explained_variance_ / exact - 1).max()
        print(f"{name:30}{fastest(call, first, 2):8.3f} s   eigenvalue error {error:.0e}", flush=True)


if __name__ == "__main__":
    main()
