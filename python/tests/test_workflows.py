"""Three published workflows, as scikit-learn code with only the imports changed."""

import numpy as np
import pytest
from eigenfit import PCA, GridSearchCV, LinearSVC, LogisticRegression, LogisticRegressionCV, StandardScaler
from numpy.testing import assert_allclose
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.metrics import confusion_matrix
from sklearn.model_selection import train_test_split
from sklearn.pipeline import Pipeline


@pytest.fixture(autouse=True)
def _on_each_device(device, monkeypatch):
    monkeypatch.setenv("EIGENFIT_DEVICE", device)


def test_iris(device):
    X, y = load_iris(return_X_y=True)
    X_train, _, y_train, _ = train_test_split(X[:100, 2:], y[:100], random_state=0)
    model = LogisticRegression().fit(X_train, y_train)
    tolerance = 1e-7 if device == "cpu" else 1e-4
    assert_allclose(model.intercept_, [-7.3018615], atol=tolerance)
    assert_allclose(model.coef_, [[2.4109262, 1.0121467]], atol=tolerance)
    assert model.device_.startswith(device)


@pytest.mark.parametrize(
    ("components", "scores", "confusion"),
    [(None, (0.988, 0.972), [[89, 1], [3, 50]]), (2, (0.965, 0.937), [[84, 6], [3, 50]])],
)
def test_breast_cancer(components, scores, confusion):
    X, benign = load_breast_cancer(return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(X, np.where(benign, "B", "M"), random_state=0)
    scaler = StandardScaler()
    X_train, X_test = scaler.fit_transform(X_train), scaler.transform(X_test)
    if components:
        pca = PCA(n_components=components)
        X_train, X_test = pca.fit_transform(X_train), pca.transform(X_test)
        assert_allclose(pca.explained_variance_ratio_, [0.433151, 0.195865], atol=1e-6)
    model = LogisticRegressionCV(cv=10).fit(X_train, y_train)
    assert_allclose(model.C_, [0.359381], atol=1e-6)
    assert_allclose([model.score(X_train, y_train), model.score(X_test, y_test)], scores, atol=5e-4)
    assert confusion_matrix(y_test, model.predict(X_test)).tolist() == confusion


def test_digits(device):
    def within_one_deviation(results):
        best = np.argmax(results["mean_test_score"])
        bound = results["mean_test_score"][best] - results["std_test_score"][best]
        near = np.flatnonzero(results["mean_test_score"] >= bound)
        return near[results["param_reduce_dim__n_components"][near].argmin()]

    X, y = load_digits(return_X_y=True)
    pipe = Pipeline([("reduce_dim", PCA(random_state=42)), ("classify", LinearSVC(random_state=42, C=0.01))])
    grid = {"reduce_dim__n_components": [6, 8, 10, 12, 14]}
    search = GridSearchCV(pipe, grid, cv=10, n_jobs=1, scoring="accuracy", refit=within_one_deviation).fit(
        X, y
    )
    tolerance = 1e-6 if device == "cpu" else 1.2e-3
    means, deviations = (search.cv_results_[f"{kind}_test_score"] for kind in ("mean", "std"))
    assert_allclose(means, [0.774603, 0.845323, 0.878132, 0.901462, 0.910931], atol=tolerance)
    assert_allclose(deviations, [0.036048, 0.043501, 0.037875, 0.040131, 0.039075], atol=tolerance)
    assert search.batched_
    assert search.device_.startswith(device)
    assert search.best_params_ == {"reduce_dim__n_components": 10}
    for rule, count in [("one_std", 10), ("one_se", 12)] if device == "cpu" else []:
        assert search.set_params(refit=rule).fit(X, y).best_estimator_[0].n_components_ == count
