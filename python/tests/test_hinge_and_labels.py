"""The plain hinge, and several labels for each row."""

import pickle

import eigenfit
import numpy as np
import pytest
from eigenfit import GridSearchCV, LinearSVC, LogisticRegression
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse
from sklearn import svm
from sklearn.multiclass import OneVsRestClassifier


def hinge_objective(model, X, signs, weights):
    w, b = model.coef_[0], np.ravel(model.intercept_)[0]
    penalty = w @ w + (b / model.intercept_scaling) ** 2
    return penalty / 2 + model.C * weights @ np.maximum(0, 1 - signs * (X @ w + b))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning:sklearn")
@pytest.mark.parametrize("seed", range(16))
def test_the_hinge_is_no_worse_than_liblinear_at_its_best(problem, device, seed):
    rng = np.random.default_rng(seed)
    X, y = problem(*[(6000, 5), (300, 20), (40, 90), (20_000, 2)][seed % 4], seed=seed)
    X, weights = X.round(1) if seed % 3 else X, rng.integers(0, 3, len(y)) if seed % 2 else np.ones(len(y))
    settings = {
        "loss": "hinge",
        "C": [0.01, 1, 0.1][seed % 3],
        "fit_intercept": seed % 5 > 0,
        "intercept_scaling": 3,
    }
    ours = LinearSVC(device=device, **settings).fit(X, y, weights)
    theirs = svm.LinearSVC(tol=1e-10, max_iter=50_000, random_state=0, **settings).fit(X, y, weights)
    found, expected = (hinge_objective(model, X, 2 * y - 1, weights) for model in (ours, theirs))
    assert expected * (1 - 1e-4) < found < expected * (1 + (1e-8 if device == "cpu" else 1e-6))


def test_the_hinge_beside_offsets_and_units_is_a_linear_program_at_a_huge_c(problem):
    X, y = problem(3000, 4)
    rows, signs = np.c_[X, np.ones(len(X))], 2 * y - 1
    margins = sparse.hstack([rows * signs[:, None], sparse.eye(len(X))])
    bounds = [(None, None)] * 5 + [(0, None)] * len(X)
    least = optimize.linprog(
        np.r_[np.zeros(5), np.ones(len(X))], -margins, -np.ones(len(X)), bounds=bounds
    ).fun
    raw = X * [1e3, 1, 0.1, 1e6] + [0, 100, 0, 1e9]
    model = LinearSVC(loss="hinge", C=1e14).fit(raw, y)
    assert_allclose(np.maximum(0, 1 - signs * model.decision_function(raw)).sum(), least, rtol=1e-7)


def test_the_hinge_in_a_search_of_three_classes(problem):
    X, y = problem(classes=3)
    search = GridSearchCV(LinearSVC(loss="hinge", class_weight="balanced"), {"C": [0.01, 0.1]}).fit(X, y)
    theirs = svm.LinearSVC(
        loss="hinge", class_weight="balanced", tol=1e-9, max_iter=10**6, **search.best_params_
    )
    assert search.batched_
    assert_allclose(search.best_estimator_.coef_, theirs.fit(X, y).coef_, atol=1e-5)


@pytest.mark.parametrize(("rows", "labels"), [(300, 2), (30_000, 15)])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        LogisticRegression(l1_ratio=1, C=0.05, class_weight="balanced"),
        LinearSVC(class_weight={1: 3}),
    ],
)
def test_several_labels_give_the_models_of_each(problem, device, model, rows, labels):
    rng, X = np.random.default_rng(0), problem(rows)[0]
    Y = (
        X @ rng.normal(size=(6, labels)) + rng.logistic(size=(rows, labels)) > np.linspace(0, 5, labels)
    ).astype(np.int8)
    each = OneVsRestClassifier(model.set_params(device="cpu")).fit(X, Y)
    ours = pickle.loads(pickle.dumps(model.set_params(device=device).fit(X, Y)))
    assert_allclose(
        ours.coef_, [one.coef_[0] for one in each.estimators_], atol=2e-3 if device == "cpu" else 2e-2
    )
    assert ours.n_passes_ < sum(one.n_passes_ for one in each.estimators_) or device == "gpu"
    assert_allclose(ours.decision_function(X), X @ ours.coef_.T + ours.intercept_, atol=1e-4)
    assert_array_equal(ours.predict(X), (ours.decision_function(X) > 0).astype(np.int8), strict=True)
    assert np.mean(eigenfit.to_sklearn(ours).predict(X) == ours.predict(X)) > 0.9999
    if hasattr(ours, "predict_proba"):
        assert_allclose(ours.predict_proba(X), each.predict_proba(X), atol=1e-2)


def test_labels_that_never_vary_sparse_labels_searches_and_refusals(problem, tmp_path):
    X, y = problem()
    Y = np.c_[y, 0 * y, 1 - y, 0 * y + 1]
    with pytest.warns(UserWarning, match=r"Columns \[1, 3\] of y never vary"):
        model = LogisticRegression().fit(X, sparse.csr_array(Y))
    assert_array_equal(model.predict(X)[:, 1::2], Y[:, 1::2])
    assert model.score(X, Y) == LogisticRegression().fit(X, y).score(X, y)
    assert GridSearchCV(LinearSVC(), {"C": [1, 2]}).fit(X, Y[:, ::2]).predict(X).shape == (len(X), 2)
    with pytest.raises(ValueError, match="several labels"):
        eigenfit.save(model, tmp_path / "m")
    with pytest.raises(ValueError, match="only 0 and 1"):
        model.fit(X, 2 * Y)
    assert model.fit(X, y).predict(X).shape == y.shape


def test_rows_without_weight_do_not_decide_a_constant_label(problem):
    X, y = problem()
    counts = np.arange(len(y)) < 100
    with pytest.warns(UserWarning, match="never vary"):
        model = LogisticRegression().fit(X, np.c_[y, counts, ~counts], counts)
    assert (model.predict(X)[:, 1:] == [1, 0]).all()
