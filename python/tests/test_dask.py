"""Dask collections, on a cluster of processes on loopback."""

import os
import subprocess
import sys

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from eigenfit import (
    PCA,
    GridSearchCV,
    LinearSVC,
    LogisticRegression,
    LogisticRegressionCV,
    StandardScaler,
    _dask,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.pipeline import make_pipeline

CHUNKS = (7, 0, 400, 1, 592, 0, 200)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, silence_logs=50, **options
    ) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.fixture
def rows(problem):
    """Sorted by label, so that most blocks lack a class."""
    X, y = problem(sum(CHUNKS), 5, classes=3)
    order = np.argsort(y, kind="stable")
    return X[order] + 1000, y[order], 1.0 + np.arange(len(y)) % 3


def spread(X):
    return da.from_array(X, (CHUNKS, *X.shape[1:]))


PIPELINE = make_pipeline(StandardScaler(), PCA(), LogisticRegression())
CASES = [
    (StandardScaler(), "transform"),
    (PCA(3), "transform"),
    (PCA(2, svd_solver="power"), "transform"),
    (LogisticRegression(class_weight="balanced"), "predict_proba"),
    (LinearSVC(C=0.1), "decision_function"),
    (LogisticRegressionCV(Cs=[0.001, 1], cv=3, class_weight="balanced"), "predict_proba"),
    (
        GridSearchCV(PIPELINE, {"pca__n_components": [2, 4]}, cv=KFold(2, shuffle=True, random_state=0)),
        "predict_proba",
    ),
]


@pytest.mark.parametrize(("estimator", "method"), CASES, ids=[type(case[0]).__name__ for case in CASES])
def test_a_cluster_agrees_with_memory(client, rows, estimator, method):
    X, y, w = rows
    weights = {} if isinstance(estimator, PCA) else {"sample_weight": w}
    resident = clone(estimator).fit(X, y, **weights)
    model = clone(estimator).fit(spread(X), da.from_array(y, 500), **dict.fromkeys(weights, spread(w)))
    lazy = getattr(model, method)(spread(X))
    assert isinstance(lazy, da.Array)
    assert_allclose(lazy.compute(), getattr(resident, method)(X), atol=1e-5, strict=True)
    assert model.device_ == "cpu"
    if hasattr(model, "cv_results_"):
        assert_allclose(model.cv_results_["mean_test_score"], resident.cv_results_["mean_test_score"])


def test_a_filtered_frame_with_text_labels_goes_through_a_pipeline(client, rows):
    frame = pd.DataFrame(rows[0], columns=list("abcde")).assign(label=np.array(["x", "y", "z"])[rows[1]])
    lazy = dd.from_pandas(frame, npartitions=4)
    frame, lazy = (table[table.label != "x"] for table in (frame, lazy))
    resident = clone(PIPELINE).fit(frame[list("abcde")], frame.label)
    model = clone(PIPELINE).fit(lazy[list("abcde")], lazy.label)
    assert list(model.feature_names_in_) == list("abcde")
    assert_array_equal(model.predict(lazy[list("abcde")]).compute(), resident.predict(frame[list("abcde")]))
    assert model.score(lazy[list("abcde")], lazy.label) == resident.score(frame[list("abcde")], frame.label)
    with pytest.raises(ValueError, match="column 'label'"):
        PCA().fit(lazy)


def test_workers_use_the_device_that_was_asked_for(client, rows, device):
    X = rows[0].astype(np.float32)
    model = PCA(2, device=device).fit(da.from_array(X, (500, 2)))
    assert model.device_.startswith(device)
    assert_allclose(model.explained_variance_, PCA(2).fit(X).explained_variance_, rtol=1e-4)


def test_the_clients_environment_sets_the_workers_arithmetic(client, rows, device, monkeypatch):
    X, y, _ = rows
    expected = LinearSVC().fit(X, y)
    monkeypatch.setenv("EIGENFIT_DEVICE", device)
    model = LinearSVC().fit(spread(X), y)
    assert model.device_.startswith(device)
    assert_allclose(model.coef_, expected.coef_, atol=1e-4)


def test_an_error_names_its_row_in_the_whole_array(client, rows):
    X, y, w = rows
    w[1100] = -1
    with pytest.raises(ValueError, match="weight of row 1100"):
        LogisticRegression().fit(spread(X), y, spread(w))
    X[700, 2] = np.inf
    with pytest.raises(ValueError, match="row 700, column 2"):
        LogisticRegression().fit(spread(X), y)
    with pytest.raises(ValueError, match="in block 4: .* row 292, column 2"):
        PCA().fit(X[:100]).transform(spread(X)).compute()
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        LogisticRegression().fit(spread(X), da.from_array(y[1:]))


def test_without_a_cluster_dasks_own_threads_run_the_passes(rows, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    X, y, _ = rows
    search = GridSearchCV(PIPELINE, {"pca__n_components": [2, 4]}, cv=ShuffleSplit(3, random_state=0))
    assert_allclose(
        clone(search).fit(spread(X), y).predict_proba(X), search.fit(X, y).predict_proba(X), atol=1e-5
    )


def test_a_worker_killed_in_mid_fit_changes_nothing(client, problem, monkeypatch, tmp_path):
    X, y = problem(30_000, 8)
    X, y = da.from_array(X, (4000, 8)), da.from_array(y, 4000)
    expected = LogisticRegression().fit(X, y)
    marker, run, submit, passes = tmp_path / "killed", _dask._run, _dask.Partitions.run, []

    def die_once(*arguments):
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return run(*arguments)
        os._exit(1)

    def counted(partitions, request):
        passes.append(request)
        with monkeypatch.context() as patch:
            if len(passes) == 4:
                patch.setattr(_dask, "_run", die_once)
            return submit(partitions, request)

    monkeypatch.setattr(_dask.Partitions, "run", counted)
    model = LogisticRegression().fit(X, y)
    assert marker.exists()
    assert len(passes) > 4
    assert_array_equal(model.coef_, expected.coef_)
    assert_array_equal(model.intercept_, expected.intercept_)


@pytest.mark.parametrize("dtype", ["Int64", "boolean", "int64[pyarrow]", "category", "string"])
def test_labels_of_pandas_own_types_are_classes(problem, dtype):
    X, y = problem()
    frame = pd.DataFrame(X).add_prefix("x").assign(y=pd.Series(y).astype(dtype), w=pd.array(y + 1, "Int64"))
    spread, columns = dd.from_pandas(frame, 3), frame.columns[:-2].tolist()
    found = LogisticRegression().fit(spread[columns], spread["y"], spread["w"])
    assert_allclose(found.coef_, LogisticRegression().fit(X, y, y + 1).coef_, rtol=1e-6)
    assert found.score(spread[columns], spread["y"]) > 0.6
    frame.loc[5, "y"] = None
    with pytest.raises(ValueError, match=r"missing|NaN"):
        LogisticRegression().fit(spread[columns], dd.from_pandas(frame, 3)["y"])


def test_arrays_with_query_planning():
    script = """if True:
        import dask.array as da, eigenfit, numpy as np
        X = np.random.default_rng(0).normal(size=(200, 4))
        y, spread = X[:, 0] + X[::-1, 1] > 0, da.from_array(X, (70, 2))
        model = eigenfit.LogisticRegression().fit(spread, da.from_array(y, 50), np.ones(200))
        assert (model.predict(spread).compute() == eigenfit.LogisticRegression().fit(X, y).predict(X)).all()
        import dask.dataframe as dd, pandas as pd, pytest
        with pytest.raises(ValueError, match="query-planning"):
            eigenfit.PCA().fit(dd.from_pandas(pd.DataFrame(X), 3))
        from distributed import Client
        with Client(processes=False, dashboard_address=None):
            again = eigenfit.LogisticRegression().fit(spread, da.from_array(y, 50))
        assert np.allclose(again.coef_, model.coef_)
    """
    subprocess.run(
        [sys.executable, "-c", script], env={**os.environ, "DASK_ARRAY__QUERY_PLANNING": "True"}, check=True
    )
