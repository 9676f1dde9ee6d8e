"""Workloads of random shape and kind, for finding inputs that nothing was tuned to."""

from functools import partial

import numpy as np
from texts import log_counts, tf_idf
from workloads import Data, Race, Workload, data, logistic, pca, predictions, scaler, svc, transform

TASKS = ["PCA", "PCA", "logistic", "logistic", "logistic", "logistic L1", "LinearSVC", "LinearSVC L1"]
TASKS += ["transform", "scaler", "predict"]
SPARSE = ["text", "counts"]
KINDS = ["plain", "raw units", "heavy tails", "indicators", "independent", "sorted", *SPARSE]


def sparse_rows(random: np.random.Generator, shape: tuple[int, int, int], kind: str, dtype: type) -> Data:
    count, columns, classes = shape
    if kind == "text":
        x, y = tf_idf(count, joined=int(random.choice([1, 5])), max_features=columns)
        return x.astype(dtype), y % classes
    x = log_counts(count, columns, random.uniform(0.01, 0.1), int(random.integers(1000)))
    scores = x @ random.normal(size=(columns, classes))
    scores = (scores - scores.mean(axis=0)) / scores.std()
    return x.astype(dtype), (3 * scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def rows(seed: int, shape: tuple[int, int, int], kind: str, layout: str) -> Data:
    random = np.random.default_rng(seed)
    if kind in SPARSE:
        return sparse_rows(random, shape, kind, np.float32 if "f32" in layout else float)
    x, y = data(*shape, raw=kind == "raw units")
    y[:2] = 0, 1
    if kind == "heavy tails":
        x = x / np.sqrt(random.chisquare(2, x.shape))
    elif kind == "indicators":
        x = x > x.std() * random.uniform(0, 2.5, x.shape[1])
    elif kind == "independent":
        x = random.normal(size=x.shape) + y[:, None] * random.normal(size=x.shape[1]) / x.shape[1] ** 0.5
    elif kind == "sorted":
        x, y = x[np.argsort(y)], np.sort(y)
    return np.array(x, np.float32 if "f32" in layout else float, order="F" if "column" in layout else "C"), y


def race(task: str, setting: float, seed: int, shape: tuple[int, int, int], kind: str, layout: str) -> Race:
    x, y = made = rows(seed, shape, kind, layout)
    if task in ("PCA", "transform"):
        return (pca if task == "PCA" else transform)(x, int(setting))
    if task in ("scaler", "predict"):
        return scaler(x) if task == "scaler" else predictions(made, "predict")
    return (svc if "SVC" in task else logistic)((x, y), setting, l1="L1" in task)


def drawn(seed: int) -> Workload:
    random = np.random.default_rng(seed)

    def between(low: float, high: float) -> float:
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    task, kind = str(random.choice(TASKS)), str(random.choice(KINDS))
    # A model to predict with is fitted to the first rows.
    kind = "plain" if (task, kind) == ("predict", "sorted") else kind
    layout = str(random.choice(["f32", "f64", "f32 by column", "f64 by column"], p=[0.35, 0.35, 0.15, 0.15]))
    # liblinear would take minutes on larger ones.
    values = between(1e4, 1e6 if "SVC" in task or "L1" in task else 2e7)
    columns = int(between(2, min(values / 100, 50_000)))
    count = int(values / columns)
    if kind in SPARSE:
        task = task if task not in ("transform", "scaler", "predict") else "logistic"
        count, columns, layout = int(between(2000, 20_000)), int(between(500, 8000)), layout[:3]
    classes = 2 if task == "logistic L1" else int(random.choice([2, 2, 3, 10]))
    if task in ("PCA", "transform"):
        setting = float(int(between(1, min(count, columns, 200 if kind in SPARSE else 20_000) / 2 + 1)))
        detail = f", {setting:.0f} components"
    else:
        setting = float(f"{between(1e-2, 1e2):.1g}")
        detail = {"scaler": "", "predict": f", {classes} classes"}.get(
            task, f", {classes} classes, C = {setting:g}"
        )
    name = f"{seed}: {task}, {count:,} × {columns:,}{detail}, {kind}, {layout}"
    return Workload(name, 1, partial(race, task, setting, seed, (count, columns, classes), kind, layout))
