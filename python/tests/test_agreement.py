"""Seeded random comparisons with tightly converged scikit-learn."""

import eigenfit
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, linear_model, preprocessing, svm

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def draw(rng, **choices):
    return {name: options[rng.integers(len(options))] for name, options in choices.items()}


def weights(rng, rows):
    return rng.uniform(0.2, 3, rows) * (rng.random(rows) > 0.1) if rng.random() < 0.5 else None


def assert_same_classifier(ours, theirs, X, tolerance):
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(ours.coef_, theirs.coef_, atol=tolerance)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=tolerance)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=10 * tolerance)
    assert_array_equal(ours.coef_ == 0, theirs.coef_ == 0)


@pytest.mark.parametrize("seed", range(24))
def test_logistic_regression(problem, seed):
    rng = np.random.default_rng(seed)
    solver = ["newton-cholesky", "saga", "liblinear"][seed % 3]
    X, y = problem(150, 5, 2 if solver == "liblinear" else rng.integers(2, 5), seed)
    params = draw(
        rng,
        C=[0.03, 1.0, 20.0, np.inf] if solver == "newton-cholesky" else [0.05, 0.5],
        l1_ratio={"saga": [0.4, 1.0], "liblinear": [0.0, 1.0]}.get(solver, [0.0]),
        fit_intercept=[True, True, False],
        class_weight=[None, "balanced", {0: 2.5}],
        intercept_scaling=[1, 7.0],
    )
    if solver == "saga" and y.max() == 3:
        # With an even number of classes, a pure L1 optimum is not unique.
        params["l1_ratio"] = 0.4
    # scikit-learn's saga does not converge with uneven weights.
    w = None if solver == "saga" else weights(rng, len(y))
    ours = eigenfit.LogisticRegression(solver=solver, **params).fit(X, y, w)
    theirs = linear_model.LogisticRegression(
        solver=solver, tol=1e-9, max_iter=50_000, random_state=0, **params
    )
    theirs.fit(X, y, w)
    if y.max() > 1:
        theirs.intercept_ -= theirs.intercept_.mean()
    if y.max() > 1 and params["C"] == np.inf:
        theirs.coef_ -= theirs.coef_.mean(axis=0)
    assert_same_classifier(ours, theirs, X, 2e-5)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert_allclose(np.exp(ours.predict_log_proba(X)), ours.predict_proba(X))


@pytest.mark.parametrize("seed", range(12))
def test_linear_svc(problem, seed):
    rng = np.random.default_rng(seed)
    X, y = problem(150, 5, rng.integers(2, 5), seed)
    params = draw(
        rng,
        C=[0.02, 1.0],
        penalty=["l2", "l2", "l1"],
        fit_intercept=[True, True, False],
        class_weight=[None, "balanced", {0: 2.5}],
        intercept_scaling=[1, 7.0],
    )
    w = weights(rng, len(y))
    theirs = svm.LinearSVC(dual=False, tol=1e-9, max_iter=20_000, random_state=0, **params).fit(X, y, w)
    assert_same_classifier(eigenfit.LinearSVC(**params).fit(X, y, w), theirs, X, 2e-5)


@pytest.mark.parametrize("seed", range(12))
def test_pca(problem, seed):
    rng = np.random.default_rng(seed)
    X, _ = problem(*[(80, 12), (15, 40)][seed % 2], seed=seed)
    params = draw(rng, n_components=[1, 5, 0.8] + [None, "mle"] * (seed % 2 == 0), whiten=[True, False])
    ours = eigenfit.PCA(**params, **draw(rng, svd_solver=["randomized", "covariance", "power"]))
    theirs = decomposition.PCA(svd_solver="full", **params)
    assert_allclose(ours.fit_transform(X), theirs.fit_transform(X), atol=1e-7)
    for name in vars(theirs):
        if name.endswith("_"):
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7, err_msg=name)
    scores = ours.transform(X + 1)
    assert_allclose(scores, theirs.transform(X + 1), atol=1e-7)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-7)
    assert_allclose(ours.score(X), theirs.set_params(whiten=False).score(X), rtol=1e-6)


@pytest.mark.parametrize("with_mean", [True, False])
@pytest.mark.parametrize("with_std", [True, False])
def test_scaler_in_batches_with_missing_values(problem, with_mean, with_std):
    X, _ = problem(90, 4)
    X[::7, 1], X[:, 3] = np.nan, 2.5
    ours, theirs = (
        m.StandardScaler(with_mean=with_mean, with_std=with_std) for m in (eigenfit, preprocessing)
    )
    for scaler in (ours, theirs):
        for part in np.array_split(X, 4):
            scaler.partial_fit(part)
    for name in ("mean_", "var_", "scale_", "n_samples_seen_"):
        if getattr(theirs, name) is None:
            assert getattr(ours, name) is None
        else:
            assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12)
    assert_allclose(ours.transform(X), theirs.transform(X), atol=1e-12)
    assert_allclose(ours.inverse_transform(ours.transform(X)), X, atol=1e-12)


@pytest.mark.parametrize("seed", range(10))
def test_logistic_regression_cv(problem, seed):
    rng = np.random.default_rng(seed)
    X, y = problem(120, 4, 2 + seed % 2, seed)
    params = draw(
        rng,
        scoring=["neg_log_loss", "neg_brier_score"],
        refit=[True, True, False],
        class_weight=[None, "balanced"],
        fit_intercept=[True, False],
        use_legacy_attributes=[True, False],
    )
    params |= {"Cs": [0.1, 0.3, 2.0], "cv": 3} | ({"l1_ratios": np.array([0.2, 0.7])} if seed < 3 else {})
    if "alphas" in linear_model.LogisticRegressionCV().get_params():
        # From 1.10, scikit-learn counts class weights in the scores too, and always lists the ratios.
        params = {"l1_ratios": [0.0]} | params | {"class_weight": None}
    solver, w = ("saga", None) if seed < 3 else ("newton-cholesky", weights(rng, len(y)))
    ours = eigenfit.LogisticRegressionCV(**params).fit(X, y, w)
    theirs = linear_model.LogisticRegressionCV(
        solver=solver, tol=1e-9, max_iter=20_000, random_state=0, **params
    ).fit(X, y, w)
    assert_allclose(ours.C_, theirs.C_, strict=True)
    assert ours.n_iter_.shape == theirs.n_iter_.shape
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-4)
    assert_allclose(ours.score(X, y), theirs.score(X, y), atol=1e-5)
    for name in ("scores_", "coefs_paths_"):
        mine, other = (getattr(model, name) for model in (ours, theirs))
        if params["use_legacy_attributes"]:
            assert list(mine) == list(other)
            mine, other = np.array(list(mine.values())), np.array(list(other.values()))
        assert mine.shape == other.shape
        # The last value of a path is an intercept, which softmax leaves free to shift.
        assert_allclose(mine[..., :4], other[..., :4], atol=1e-3)


def test_separable_classes_get_confident_probabilities_from_cross_validation():
    X, y = np.r_[np.arange(20.0), np.arange(20.0) + 60][:, None], np.repeat([0, 1], 20)
    assert eigenfit.LogisticRegressionCV().fit(X, y).predict_proba([[0.0]])[0, 0] > 0.999
