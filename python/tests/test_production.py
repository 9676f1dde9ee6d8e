"""From a fit to deployment: plain scikit-learn objects, standard errors and tensors."""

import pickle
import subprocess
import sys

import eigenfit
import ml_dtypes
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import sklearn
import skops.io
import statsmodels.api as sm
from eigenfit import PCA, GridSearchCV, LinearSVC, LogisticRegression, LogisticRegressionCV, StandardScaler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier
from sklearn.pipeline import make_pipeline

MODELS = {
    "scaler": StandardScaler(),
    "pca": PCA(3, whiten=True, svd_solver="power"),
    "logistic": LogisticRegression(alpha=2, l1_ratio=0.5),
    "penalty": LogisticRegression("l1", C=0.3),
    "svc": LinearSVC(),
    "cv": LogisticRegressionCV(Cs=3, cv=3),
    "pipeline": make_pipeline(StandardScaler(), PCA(4), LogisticRegression()),
    "search": GridSearchCV(
        make_pipeline(PCA(), LogisticRegression()), {"pca": [PCA(2), PCA(4)]}, refit="one_std"
    ),
    "nested": make_pipeline(
        make_column_transformer((PCA(2), [0, 1, 2]), (StandardScaler(), [3, 4])),
        BaggingClassifier(LogisticRegression(), 3, random_state=0),
    ),
}


def output(model, X):
    return getattr(model, "decision_function", getattr(model, "transform", None))(X)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_plain_models_predict_the_same_and_hold_nothing_of_ours(problem, name, classes):
    X, y = problem(classes=classes)
    model = clone(MODELS[name]).fit(X, y)
    plain = eigenfit.to_sklearn(model)
    assert b"eigenfit" not in pickle.dumps(plain)
    assert_allclose(output(plain, X), output(model, X), atol=1e-12)
    assert_allclose(abs(output(clone(plain).fit(X, y), X)), abs(output(model, X)), atol=0.3)
    saved = skops.io.dumps(plain)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    assert_array_equal(output(loaded, X), output(plain, X))


@pytest.mark.parametrize("name", ["logistic", "svc", "cv", "pipeline", "search"])
def test_plain_models_run_in_onnx(problem, name):
    X, y = problem(classes=3, dtype=np.float32)
    model = clone(MODELS[name]).fit(X, y)
    # skl2onnx 1.20 does not import beside scikit-learn 1.10.
    skl2onnx = pytest.importorskip("skl2onnx", exc_type=ImportError)
    graph = skl2onnx.to_onnx(eigenfit.to_sklearn(model), X[:1])
    labels = onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": X})[0]
    assert_array_equal(labels, model.predict(X))


def test_a_plain_pickle_loads_without_eigenfit(problem):
    X, y = problem()
    model = clone(MODELS["search"]).fit(X, y)
    script = "import sys, pickle; sys.modules['eigenfit'] = None; m, X = pickle.load(sys.stdin.buffer)\n"
    script += "print(m.predict(X).tolist())"
    given = pickle.dumps((eigenfit.to_sklearn(model), X))
    printed = subprocess.run(
        [sys.executable, "-c", script], input=given, capture_output=True, check=True
    ).stdout
    assert printed.decode().strip() == str(model.predict(X).tolist())


def test_null_directions_stay_zero_in_a_plain_pca(problem):
    X = problem()[0][:, [0, 1, 0]]
    pca = PCA(whiten=True).fit(X)
    assert_allclose(eigenfit.to_sklearn(pca).transform(X), pca.transform(X), atol=1e-12)


@pytest.mark.parametrize("classes", [2, 3])
def test_inference_agrees_with_statsmodels(problem, classes, device):
    X, y = problem(rows=600, classes=classes)
    found = LogisticRegression(device=device).infer(pd.DataFrame(X, columns=list("abcdef")), y, level=0.9)
    expected = sm.MNLogit(y, sm.add_constant(X)).fit(method="newton", tol=1e-12, disp=False)
    assert_allclose(found.estimate, expected.params.T, rtol=1e-6)
    assert_allclose(found.standard_error, expected.bse.T, rtol=1e-5)
    assert_allclose(found.p_value, expected.pvalues.T, rtol=1e-3)
    assert_allclose(np.stack(found.odds_ratio_interval, axis=2), np.exp(expected.conf_int(0.1)), rtol=1e-5)
    assert found.terms == ["intercept", *"abcdef"]
    assert str(found).splitlines()[0] == "1 against 0"
    assert len(str(found).splitlines()) == 9 * (classes - 1)


def test_inference_counts_weights_as_rows_and_says_when_it_has_no_answer(problem):
    X, y = problem()
    times = np.arange(len(y)) % 3
    model = LogisticRegression(C=np.inf, fit_intercept=False)
    repeated = model.infer(X.repeat(times, axis=0), y.repeat(times))
    assert_allclose(model.infer(X, y, times).standard_error, repeated.standard_error, rtol=1e-8)
    for estimator, rows, labels, message in [
        (LogisticRegression(C=5), X, y, "no penalty"),
        (model, X[:, [0, 1, 0]], y, "column 2 is a linear combination"),
        (model, X, X[:, 0] > 0, "separable"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator.infer(rows, labels)


class Tensor:
    """What an array of another library shows."""

    def __init__(self, values):
        self.dtype, self.__dlpack__, self.__dlpack_device__ = (
            values.dtype,
            values.__dlpack__,
            values.__dlpack_device__,
        )


def test_tensors_are_read_in_place(problem):
    X, y = problem(dtype=np.float32)
    assert np.shares_memory(eigenfit._rows.as_matrix(None, Tensor(X)), X)
    weights = np.arange(len(y)) % 3.0
    found = LogisticRegression().fit(Tensor(X), Tensor(y), Tensor(weights))
    expected = LogisticRegression().fit(X, y, weights)
    assert_array_equal(found.predict_proba(Tensor(X)), expected.predict_proba(X), strict=True)
    assert found.score(Tensor(X), Tensor(y)) == expected.score(X, y)


@pytest.mark.parametrize(
    "narrow",
    [lambda X: X, lambda X: X.astype(ml_dtypes.bfloat16), pd.DataFrame, Tensor],
    ids=["float16", "bfloat16", "frame", "tensor"],
)
def test_half_precision_gives_float32(problem, narrow):
    X = problem()[0].astype(ml_dtypes.bfloat16).astype(np.float16)
    assert_allclose(
        PCA(2).fit_transform(narrow(X)), PCA(2).fit_transform(X.astype(np.float32)), atol=1e-5, strict=True
    )


def test_array_api_dispatch_changes_nothing(problem, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    X, y = problem()
    for model in MODELS.values():
        if model is not MODELS["nested"]:
            expected = output(clone(model).fit(X, y), X)
            with sklearn.config_context(array_api_dispatch=True):
                assert_array_equal(output(clone(model).fit(Tensor(X), Tensor(y)), Tensor(X)), expected)
