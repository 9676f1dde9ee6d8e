"""Convergence, attributes set by hand, threads and signals."""

import _thread
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from eigenfit import PCA, LinearSVC, LogisticRegression, LogisticRegressionCV, StandardScaler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")


@pytest.mark.parametrize(
    "params", [{}, {"tol": 1e-9, "max_iter": 200}, {"solver": "saga", "warm_start": True}]
)
def test_unscaled_data_reaches_the_optimum(params):
    X, y = load_breast_cancer(return_X_y=True)
    model = LogisticRegression(**params).fit(X, y)
    objective = log_loss(y, model.predict_proba(X), normalize=False) + (model.coef_**2).sum() / 2
    assert objective == pytest.approx(53.79, abs=0.005)


def test_penalty_and_l1_ratio_say_the_same(problem):
    X, y = problem()
    for old, new in [
        ({"penalty": "l1", "C": 0.02}, {"l1_ratio": 1, "C": 0.02}),
        ({"penalty": "elasticnet", "l1_ratio": 0.3}, {"l1_ratio": 0.3}),
        ({"penalty": None}, {"C": np.inf}),
    ]:
        assert_array_equal(
            LogisticRegression(**old).fit(X, y).coef_, LogisticRegression(**new).fit(X, y).coef_
        )
    with pytest.warns(UserWarning, match="overrules l1_ratio=0.5"):
        LogisticRegression("l2", l1_ratio=0.5).fit(X, y)


def test_separable_classes_without_a_penalty_warn_and_still_predict():
    X, y = np.arange(10.0)[:, None], np.arange(10) > 4
    with pytest.warns(ConvergenceWarning, match="separable"):
        model = LogisticRegression(penalty=None).fit(X, y)
    assert_array_equal(model.predict(X), y)


def test_large_offsets_survive_prediction_and_pickling(problem):
    X, y = problem(dtype=np.float32)
    X = (X + 1e6) - np.float32(1e6)
    for estimator, method in [(LogisticRegression(), "decision_function"), (PCA(3), "transform")]:
        expected = getattr(estimator.fit(X, y), method)(X)
        model = pickle.loads(pickle.dumps(estimator.fit(X + 1e6, y)))
        assert_allclose(getattr(model, method)(X + 1e6), expected, atol=1e-4)


def test_attributes_changed_by_hand_take_effect(problem):
    X, y = problem()
    model = LogisticRegression().fit(X, y)
    model.coef_[0, 0] = 0
    assert_allclose(model.decision_function(X), X @ model.coef_[0] + model.intercept_)
    model = LinearSVC().fit(X, y).sparsify()
    model.intercept_ = 3.0
    assert_allclose(model.decision_function(X), X @ model.coef_.toarray()[0] + 3)
    pca = PCA(3).fit(X)
    pca.components_ *= -1
    assert_allclose(pca.transform(X), (X - pca.mean_) @ pca.components_.T)
    pca.components_ = pca.components_[:2]
    assert_allclose(pca.inverse_transform(X[:, :2]), X[:, :2] @ pca.components_ + pca.mean_)
    assert_allclose(PCA(3).fit(X).set_params(whiten=True).transform(X).std(axis=0, ddof=1), 1)
    scaler = StandardScaler().fit(X)
    scaler.scale_[2], scaler.mean_[0] = 10, 0
    assert_allclose(scaler.transform(X), (X - scaler.mean_) / scaler.scale_)


def test_attributes_set_by_hand_need_no_fit():
    model, pca, scaler = LogisticRegression(), PCA(), StandardScaler()
    model.coef_, model.intercept_, model.classes_ = np.array([[1, -1]]), np.array([0]), np.array(["a", "b"])
    assert model.predict([[2, 1], [1, 2]]).tolist() == ["b", "a"]
    pca.components_, pca.mean_ = np.array([[0.6, 0.8]]), np.array([1, 1])
    assert_allclose(pca.transform([[4, 5]]), [[5]])
    scaler.mean_, scaler.scale_ = np.array([1, 2]), np.array([2, 4])
    assert_allclose(scaler.transform([[3, 10]]), [[1, 2]])


def test_verbose_prints_progress_and_silence_is_the_default(problem, capsys):
    LogisticRegression().fit(*problem())
    assert capsys.readouterr().out == ""
    LogisticRegression(verbose=1).fit(*problem())
    assert re.search(r"\[LogisticRegression\].*objective \d.*above the optimum", capsys.readouterr().out)


def test_ctrl_c_stops_a_fit_while_other_threads_run(problem):
    model = LogisticRegressionCV(Cs=2000, cv=20, l1_ratios=[0.1, 0.5, 0.9])
    data = problem(20_000, 20)
    main = threading.main_thread().ident

    def interrupt():
        # The main thread's innermost frame stays `Batch.run` for as long as the native search lasts.
        seen = 0
        while seen < 20:
            seen += sys._current_frames()[main].f_code.co_qualname == "Batch.run"
            threading.Event().wait(0.005)
        _thread.interrupt_main()

    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    assert not hasattr(model, "coef_")


def test_many_threads_fit_on_one_device_and_any_thread_count_gives_the_same_bits(problem, device):
    X, y = problem(3000, 8)
    with ThreadPoolExecutor(6) as pool:
        fits = pool.map(
            lambda n: LogisticRegression(device=device, n_jobs=n).fit(X, y).coef_, [None, 1, 2, -2] * 2
        )
        assert len({coef.tobytes() for coef in fits}) == 1


def test_joblib_workers_give_the_same_scores(problem):
    X, y = problem()
    assert_array_equal(cross_val_score(LinearSVC(), X, y, n_jobs=2), cross_val_score(LinearSVC(), X, y))


def _coefficients(X, y):
    return LogisticRegression().fit(X, y).coef_


@linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit(problem):
    data = problem(5000)
    expected = _coefficients(*data)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(_coefficients, data).get(60), expected)


@linux
def test_omp_num_threads_and_n_jobs_limit_the_threads():
    code = """
import glob, os, sys, numpy as np, eigenfit
X = np.random.default_rng(0).normal(size=(70_000, 2))
eigenfit.LogisticRegressionCV(Cs=2, n_jobs=1).fit(X, X[:, 0] > 0).predict(X)
os.environ["OMP_NUM_THREADS"] = "1"
eigenfit.LogisticRegression(n_jobs=8).fit(eigenfit.PCA().fit_transform(X), X[:, 0] > 0)
assert "dask" not in sys.modules, "Dask is optional"
def name(path):
    try:
        return open(path).read()
    except OSError:
        return ""
print(sum(name(path).startswith("eigenfit-") for path in glob.glob("/proc/self/task/*/comm")))
"""
    env = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True).strip() == "1"


def test_a_loose_tol_and_a_low_max_iter_are_honoured(problem):
    X, y = problem(2000, 30, 3)
    for kind in (LogisticRegression, LinearSVC):
        exact, loose = kind().fit(X, y), kind(tol=0.05).fit(X, y)
        assert exact.excess_proved_
        assert exact.excess_ <= 1e-8 < loose.excess_ <= 0.05
        assert_array_equal(kind(tol=1e-12, max_iter=5000).fit(X, y).coef_, exact.coef_)
        with pytest.warns(ConvergenceWarning, match="limit on iterations"):
            assert kind(max_iter=2).fit(X, y).n_iter_ == 2


def test_warm_start_goes_on_from_the_last_fit(problem):
    X, y = problem(2000, 30, 3)
    model, excesses = LogisticRegression(warm_start=True, max_iter=1), []
    for _ in range(3):
        with pytest.warns(ConvergenceWarning):
            excesses.append(model.fit(X, y).excess_)
    assert excesses[2] < excesses[0]
    model.set_params(max_iter=100)
    assert_allclose(model.fit(X, y).coef_, LogisticRegression().fit(X, y).coef_, atol=1e-4)
    assert model.fit(X[:, :4], y > 0).coef_.shape == (1, 4)


def test_separation_is_told_in_the_users_names():
    X = pd.DataFrame({"age": np.arange(30.0) % 7, "flag": np.arange(30) == 4})
    with pytest.warns(ConvergenceWarning, match="class 'b' are separable.* by column 'flag'"):
        LogisticRegression(C=np.inf).fit(X, list("abc") * 10)


@linux
@pytest.mark.parametrize("mib", [20, 200])
def test_running_out_of_memory_is_an_error(mib):
    code = f"""
import resource, numpy as np, eigenfit
X, y = np.random.default_rng(0).random((60, 600_000), "f4"), np.arange(60) % 30
tall = X.reshape(-1, 6000)
limit = int(open("/proc/self/statm").read().split()[0]) * 4096 + {mib} * 2**20
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
for model, rows in [(eigenfit.PCA(), tall), (eigenfit.LogisticRegression(), X)]:
    try:
        model.set_params(device="cpu").fit(rows, y)
    except MemoryError:
        print("refused")
"""
    env = os.environ | {"OMP_NUM_THREADS": "2"}
    assert (
        subprocess.check_output([sys.executable, "-c", code], env=env, text=True).split() == ["refused"] * 2
    )
