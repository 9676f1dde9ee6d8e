"""What is raced on the CPU: the data, our call, each peer's call, and how to check the answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import eigenfit
import numpy as np
from answers import Array, Objective, eigenvalues, relative
from eigenfit._native import synthetic
from glosses import glosses
from scipy import sparse, special
from sklearn import datasets, decomposition, linear_model, model_selection, pipeline, preprocessing, svm
from texts import log_counts, tf_idf

try:
    from sklearnex import decomposition as intel_decomposition
    from sklearnex import linear_model as intel_linear_model
except ImportError:
    intel_decomposition = intel_linear_model = None

Data = tuple[Array, Array]
Call = Callable[[], Any]


@dataclass
class Race:
    x: Array
    ours: Call
    peers: dict[str, Call]
    errors: Callable[[Any, Any], tuple[float, float]]
    """From our result and a peer's to the error of each."""
    promise: float


@dataclass
class Workload:
    name: str
    target: float
    make: Callable[[], Race]


def data(rows: float, columns: int, classes: int = 2, raw: bool = False, dtype: Any = np.float32) -> Data:
    x, y = synthetic(max(int(rows), 100), columns, classes, raw)
    return x.astype(dtype, copy=False), np.unique(y, return_inverse=True)[1]


def noise(rows: float, columns: int) -> Array:
    return np.random.default_rng(0).standard_normal((max(int(rows), 100), columns), dtype=np.float32)


def pca(x: Array, k: int | None) -> Race:
    is_tall = x.shape[1] <= min(x.shape[0], 2048)
    solvers = ["covariance_eigh"] if is_tall else []
    if sparse.issparse(x):
        solvers += ["arpack"]
    elif k is None or x.size < 1e6:
        solvers += [] if solvers and x.size > 1e6 else ["full"]
    elif x.shape[1] > 300:
        solvers += ["arpack", "randomized"]
    models = {f"scikit-learn, {s}": decomposition.PCA(k, svd_solver=s) for s in solvers}
    if intel_decomposition and is_tall and not sparse.issparse(x):
        models["intelex"] = intel_decomposition.PCA(k)

    def errors(*fitted: Any) -> Any:
        count = k or min(x.shape[0] - 1, x.shape[1])
        exact = eigenvalues(x, count)
        return tuple(np.abs(model.explained_variance_[:count] / exact - 1).max() for model in fitted)

    peers = {name: partial(model.fit, x) for name, model in models.items()}
    return Race(x, lambda: eigenfit.PCA(k).fit(x), peers, errors, 1e-4 if x.dtype == np.float32 else 1e-8)


def applied(x: Array, models: dict[str, Any], method: str, exact: Callable[[Any, Array], Array]) -> Race:
    """Races a method of fitted models, ours being the first."""
    calls = {name: partial(lambda m: (m, getattr(m, method)(x)), model) for name, model in models.items()}

    def errors(*results: Any) -> Any:
        return tuple(relative(out[-1000:], exact(model, x[-1000:].astype(float))) for model, out in results)

    return Race(x, calls.pop("eigenfit"), calls, errors, 1e-5)


def fitted(name: str, sklearn: Any, intel: Any, *arguments: Any, **settings: Any) -> dict[str, Any]:
    modules = {"eigenfit": eigenfit, "scikit-learn": sklearn, "intelex": intel}
    return {key: getattr(m, name)(**settings).fit(*arguments) for key, m in modules.items() if m}


def transform(x: Array, k: int) -> Race:
    models = fitted("PCA", decomposition, intel_decomposition, x[:20_000], n_components=k)
    return applied(x, models, "transform", lambda m, x: (x - m.mean_) @ m.components_.T)


def predictions(rows: Data, method: str = "predict_proba", only: slice = slice(None)) -> Race:
    x, y = rows
    models = fitted("LogisticRegression", linear_model, intel_linear_model, x[:20_000], y[:20_000])

    def exact(model: Any, x: Array) -> Array:
        z = x @ model.coef_.T + model.intercept_
        p = special.softmax(np.c_[0 * z, z] if z.shape[1] == 1 else z, axis=1)
        return p if method == "predict_proba" else p.argmax(axis=1)

    return applied(x[only], models, method, exact)


def scaler(x: Array) -> Race:
    def errors(*results: Array) -> Any:
        columns = x[:, :4].astype(float)
        return tuple(relative(z[:, :4], (columns - columns.mean(0)) / columns.std(0)) for z in results)

    peers = {"scikit-learn": lambda: preprocessing.StandardScaler().fit_transform(x)}
    return Race(x, lambda: eigenfit.StandardScaler().fit_transform(x), peers, errors, 1e-5)


def classifier(rows: Data, ours: Any, peers: dict[str, Any], weights: Array | None, **objective: Any) -> Race:
    x, y = rows
    calls = {name: partial(model.fit, x, y, weights) for name, model in peers.items()}
    errors = Objective(x, y, weights, **objective).excesses
    return Race(x, partial(ours.fit, x, y, weights), calls, errors, 1e-6 if x.dtype == np.float32 else 1e-8)


def logistic(rows: Data, c: float = 1.0, l1: bool = False, weights: Array | None = None) -> Race:
    settings = {"C": c, "l1_ratio": float(l1)}
    parameters = rows[0].shape[1] * (1 if rows[1].max() == 1 else rows[1].max() + 1)
    solvers = ["lbfgs", "newton-cholesky"] if parameters <= 300 else ["lbfgs"]
    if sparse.issparse(rows[0]) and rows[1].max() == 1:
        solvers.append("liblinear")
    if l1:
        # liblinear penalises the intercept, which a large scaling undoes.
        solvers, settings["intercept_scaling"] = ["liblinear"], 100.0
    peers = {f"scikit-learn, {s}": linear_model.LogisticRegression(solver=s, **settings) for s in solvers}
    if intel_linear_model and not l1 and not sparse.issparse(rows[0]):
        peers["intelex"] = intel_linear_model.LogisticRegression(C=c)
    ours = eigenfit.LogisticRegression(C=c, l1_ratio=float(l1))
    return classifier(rows, ours, peers, weights, c=c, hinge=False, l1=l1)


def svc(rows: Data, c: float, l1: bool = False) -> Race:
    settings = {"C": c, "penalty": "l1" if l1 else "l2"}
    peers = {"scikit-learn": svm.LinearSVC(**settings)}
    return classifier(rows, eigenfit.LinearSVC(**settings), peers, None, c=c, hinge=True, l1=l1)


def searches(rows: Data, ours: Any, peers: dict[str, Any], means: Callable[[Any], Array]) -> Race:
    """The error is the largest difference from the peer's mean scores."""

    def errors(ours: Any, peer: Any) -> tuple[float, float]:
        return float(np.abs(means(ours) - means(peer)).max()), 0.0

    calls = {name: partial(model.fit, *rows) for name, model in peers.items()}
    return Race(rows[0], partial(ours.fit, *rows), calls, errors, 2e-3)


def logistic_cv(rows: Data, solvers: Sequence[str] = ("newton-cholesky", "lbfgs")) -> Race:
    settings = {"l1_ratios": (0.0,), "use_legacy_attributes": False, "scoring": "accuracy"}
    peers = {
        f"scikit-learn, {solver}{way}": linear_model.LogisticRegressionCV(
            solver=solver, n_jobs=jobs, **settings
        )
        for solver in solvers
        for way, jobs in [("", None), (", by fold", -1)]
    }
    return searches(rows, eigenfit.LogisticRegressionCV(**settings), peers, lambda m: m.scores_.mean(axis=0))


def grid(rows: Data) -> Race:
    def search(kind: Any, pca: Any, svc: Any, **settings: Any) -> Any:
        steps = pipeline.Pipeline([("pca", pca()), ("svc", svc(C=0.01))])
        return kind(steps, {"pca__n_components": [6, 8, 10, 12, 14]}, cv=10, **settings)

    peer = search(model_selection.GridSearchCV, decomposition.PCA, svm.LinearSVC, n_jobs=-1)
    ours = search(eigenfit.GridSearchCV, eigenfit.PCA, eigenfit.LinearSVC)
    return searches(rows, ours, {"scikit-learn": peer}, lambda m: m.cv_results_["mean_test_score"])


def table(scale: float) -> list[Workload]:
    """The workloads that have a target ratio."""

    def rows(count: int, *shape: Any, **settings: Any) -> Data:
        return data(count * scale, *shape, **settings)

    entries: list[tuple[str, float, Callable[[], Race]]] = [
        ("PCA, 1M × 128, 10 components", 4, lambda: pca(rows(10**6, 128)[0], 10)),
        ("PCA, 1M × 128, 10, f64", 6, lambda: pca(rows(10**6, 128, dtype=float)[0], 10)),
        ("PCA, 4M × 16, 4", 8, lambda: pca(rows(4 * 10**6, 16)[0], 4)),
        ("PCA, 100k × 1,000, 50", 2, lambda: pca(rows(10**5, 1000)[0], 50)),
        ("PCA, 10k × 4,096, 16", 6, lambda: pca(rows(10**4, 4096)[0], 16)),
        ("PCA, 20k × 2,000, 10, flat spectrum", 2, lambda: pca(noise(20_000 * scale, 2000), 10)),
        ("PCA transform, 1M × 128 to 10", 3.5, lambda: transform(rows(10**6, 128)[0], 10)),
        ("scaler fit and transform, 1M × 128", 12, lambda: scaler(rows(10**6, 128)[0])),
        ("logistic, 1M × 100", 25, lambda: logistic(rows(10**6, 100))),
        ("logistic, 1M × 100, raw units", 60, lambda: logistic(rows(10**6, 100, raw=True))),
        ("logistic, 50k × 2,000", 8, lambda: logistic(rows(50_000, 2000))),
        ("softmax, 200k × 100, 10 classes", 25, lambda: logistic(rows(200_000, 100, 10))),
        ("predict, 500k × 64, 100 classes", 2, lambda: predictions(rows(500_000, 64, 100), "predict")),
        ("LinearSVC, 200k × 64, 10 classes", 1500, lambda: svc(rows(200_000, 64, 10), 0.01)),
        ("LinearSVC, digits", 2, lambda: svc(datasets.load_digits(return_X_y=True), 1)),
        ("LogisticRegressionCV, 200k × 50", 50, lambda: logistic_cv(rows(200_000, 50))),
        ("PCA + LinearSVC grid, 50k × 64", 150, lambda: grid(rows(50_000, 64, 10))),
    ]
    return [Workload(*entry) for entry in entries]


def probes() -> list[Workload]:
    """Linear probes on sentence embeddings, with many classes."""

    def probe(c: float, ours: float, peers: float) -> Race:
        """The peer runs to a tolerance at which it is still less accurate than our promise."""
        peer = linear_model.LogisticRegression(C=c, tol=peers, max_iter=100 if peers == 1e-4 else 10_000)
        model = eigenfit.LogisticRegression(C=c, tol=ours)
        race = classifier(
            glosses(16_000, 300), model, {"scikit-learn": peer}, None, c=c, hinge=False, l1=False
        )
        return replace(race, promise=ours if ours > 1e-4 else race.promise)

    def search() -> Race:
        race = logistic_cv(glosses(4000, 100), ["lbfgs"])
        # The peer stops far short of the optimum at the larger Cs.
        return replace(race, promise=0.02)

    return [
        Workload("probe, 16k × 384, 300 classes, C = 1", 10, lambda: probe(1, 1e-4, 1e-6)),
        Workload("probe, the same, C = 100", 10, lambda: probe(100, 1e-4, 1e-6)),
        Workload("probe, C = 1, tol = 0.01", 5, lambda: probe(1, 1e-2, 1e-4)),
        Workload("probe, LogisticRegressionCV, 4k × 384, 100 classes", 3, search),
    ]


def sparse_rows() -> list[Workload]:
    """TF-IDF of real text, in `float64`, and the logarithms of simulated counts, in `float32`."""
    short, long = partial(tf_idf, 20_000, binary=True), partial(tf_idf, 20_000, binary=True, joined=10)
    pairs = partial(tf_idf, 100_000, ngram_range=(1, 2), max_features=100_000)
    entries: list[tuple[str, float, Callable[[], Race]]] = [
        ("logistic, glosses, 20k × 25k", 2, lambda: logistic(short())),
        ("logistic, longer documents, 20k × 51k", 2, lambda: logistic(long())),
        ("LinearSVC, glosses", 2, lambda: svc(short(), 1)),
        ("LinearSVC, longer documents", 2, lambda: svc(long(), 1)),
        ("softmax, word pairs, 100k × 100k, 45 classes", 5, lambda: logistic(pairs())),
        ("LinearSVC, word pairs", 2, lambda: svc(pairs(), 1)),
        ("L1 logistic, glosses", 2, lambda: logistic(short(), l1=True)),
        ("L1 logistic, longer documents", 2, lambda: logistic(long(), l1=True)),
        # The peer stops far short of the optimum at the larger Cs.
        ("LogisticRegressionCV, glosses", 10, lambda: replace(logistic_cv(short(), ["lbfgs"]), promise=0.05)),
        ("PCA, counts, 20k × 5,000, 50", 4, lambda: pca(log_counts(20_000, 5000, 0.055), 50)),
        ("PCA, counts, 20k × 20,000, 50", 4, lambda: pca(log_counts(20_000, 20_000, 0.055), 50)),
    ]
    return [Workload(*entry) for entry in entries]


def beyond(scale: float) -> list[Workload]:
    """Other shapes and kinds of data, on which no peer should be faster."""
    random = np.random.default_rng(0)

    def rows(count: int, *shape: Any, **settings: Any) -> Data:
        return data(count * scale, *shape, **settings)

    def changed(rows: Data, change: Callable[[Array, Array], Data]) -> Data:
        return change(*rows)

    def fortran(x: Array, y: Array) -> Data:
        return np.asfortranarray(x), y

    def rare_last(x: Array, y: Array) -> Data:
        order = np.argsort(x[:, 0] + 0.1 * random.logistic(size=len(x)))
        return x[order], (np.arange(len(x)) >= 0.998 * len(x)).astype(int)

    def heavy(x: Array, y: Array) -> Data:
        return x / np.sqrt(random.chisquare(2, x.shape)).astype(x.dtype), y

    def one_hot(x: Array, y: Array) -> Data:
        level = np.minimum(random.zipf(1.5, len(x)) + y, 150)
        return np.c_[x, level[:, None] == np.arange(1, 151)].astype(x.dtype), y

    def separable(x: Array, y: Array) -> Data:
        return x, (x.sum(axis=1) + 0.01 * random.normal(size=len(x)) > 0).astype(int)

    iris, digits = datasets.load_iris(return_X_y=True), datasets.load_digits(return_X_y=True)
    cancer = datasets.load_breast_cancer(return_X_y=True)
    entries: dict[str, Callable[[], Race]] = {
        "PCA, iris": lambda: pca(iris[0], 2),
        "PCA, 10M × 2": lambda: pca(rows(10**7, 2)[0], 1),
        "PCA, 500k × 77, column-major": lambda: pca(fortran(*rows(500_000, 77))[0], 5),
        "PCA, 50k × 500, all components": lambda: pca(rows(50_000, 500)[0], None),
        "PCA, 5k × 6,000, 10, flat spectrum": lambda: pca(noise(5000 * scale, 6000), 10),
        "PCA, 500 × 50,000, 20": lambda: pca(rows(500, 50_000)[0], 20),
        "PCA, 200 × 20,000, all, f64": lambda: pca(rows(200, 20_000, dtype=float)[0], None),
        "transform, 50k × 1,001 to 200": lambda: transform(rows(50_000, 1001)[0], 200),
        "scaler, 2M × 7, f64, column-major": lambda: scaler(fortran(*rows(2 * 10**6, 7, dtype=float))[0]),
        "logistic, iris": lambda: logistic(iris),
        "logistic, breast cancer": lambda: logistic(cancer),
        "logistic, digits": lambda: logistic(digits),
        "logistic, 100 × 10": lambda: logistic(data(100, 10)),
        "logistic, 5k × 200": lambda: logistic(rows(5000, 200)),
        "logistic, 10M × 2": lambda: logistic(rows(10**7, 2)),
        "logistic, 500k × 77, f64, column-major": lambda: logistic(fortran(*rows(500_000, 77, dtype=float))),
        "logistic, 500k × 33, weights": lambda: logistic(
            (r := rows(500_000, 33)), weights=random.exponential(size=len(r[0]))
        ),
        "logistic, 500k × 50, rare class last": lambda: logistic(changed(rows(500_000, 50), rare_last)),
        "logistic, 200k × 50, heavy tails": lambda: logistic(changed(rows(200_000, 50), heavy)),
        "logistic, 200k × 160, one-hot": lambda: logistic(changed(rows(200_000, 10), one_hot)),
        "logistic, 200k × 50, nearly separable": lambda: logistic(changed(rows(200_000, 50), separable), 100),
        "logistic, 50k × 1,000, independent": lambda: logistic(
            (noise(50_000 * scale, 1000), rows(50_000, 2)[1])
        ),
        "logistic, 10k × 6,000": lambda: logistic(rows(10_000, 6000)),
        "logistic, 1k × 50,000": lambda: logistic(rows(1000, 50_000)),
        "logistic L1, 200k × 100": lambda: logistic(rows(200_000, 100), 0.01, l1=True),
        "logistic L1, 1k × 20,000": lambda: logistic(rows(1000, 20_000), 10, l1=True),
        "logistic L1, 3k × 1,500, C = 100": lambda: logistic(rows(3000, 1500), 100, l1=True),
        "softmax, 200 × 20,000, 5 classes": lambda: logistic(rows(200, 20_000, 5)),
        "softmax, 50k × 64, 100 classes": lambda: logistic(rows(50_000, 64, 100)),
        "softmax, 20k × 784, 10 classes": lambda: logistic(rows(20_000, 784, 10)),
        "LinearSVC, 500k × 21": lambda: svc(rows(500_000, 21), 1),
        "LinearSVC, 1k × 20,000": lambda: svc(rows(1000, 20_000), 1),
        "LinearSVC L1, 100k × 100": lambda: svc(rows(100_000, 100), 0.01, l1=True),
        "LinearSVC L1, 140 × 85, raw, C = 100": lambda: svc(rows(140, 85, raw=True), 100, l1=True),
        "LogisticRegressionCV, 2k × 30": lambda: logistic_cv(rows(2000, 30)),
        "predict, one row": lambda: predictions(iris, "predict", slice(-1, None)),
        "probabilities, 1M × 100": lambda: predictions(rows(10**6, 100)),
        "PCA + LinearSVC grid, digits": lambda: grid(digits),
    }
    return [Workload(name, 1, make) for name, make in entries.items()]
