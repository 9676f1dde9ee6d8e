"""PCA as a probabilistic model, batch by batch, and with no components."""

import pickle

import numpy as np
import pytest
from eigenfit import PCA
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import decomposition


@pytest.mark.parametrize("components", [0, 2, 6])
@pytest.mark.parametrize("whiten", [False, True])
def test_whitening_does_not_change_the_model(problem, whiten, components):
    X = 10 * problem()[0]
    found, expected = (
        PCA(components, whiten=whiten).fit(X),
        decomposition.PCA(components, svd_solver="full").fit(X),
    )
    assert_allclose(found.get_covariance(), expected.get_covariance(), atol=1e-9)
    assert_allclose(found.get_precision(), expected.get_precision(), atol=1e-12)
    assert_allclose(found.score_samples(X), expected.score_samples(X))
    restored = expected.mean_ + (X - expected.mean_) @ expected.components_.T @ expected.components_
    assert_allclose(found.inverse_transform(found.transform(X)), restored)
    assert found.fit_transform(X).shape == (len(X), components)


def test_the_covariance_of_one_whitened_column():
    assert_allclose(PCA(whiten=True).fit([[-10], [0], [10]]).get_covariance(), [[100]])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("components", [3, None])
def test_dependent_columns_are_scored_within_their_span(problem, components, dtype):
    free = problem(columns=3)[0]
    X = np.c_[free, free[:, 0] + free[:, 1], np.full(len(free), 7.0)]
    pca = PCA(components).fit(X.astype(dtype))
    expected = multivariate_normal(X.mean(0), np.cov(X.T), allow_singular=True).logpdf(X)
    assert_allclose(pca.score_samples(X.astype(dtype)), expected, rtol=1e-5)
    assert_allclose(pca.get_precision(), np.linalg.pinv(np.cov(X.T), 1e-10), atol=1e-5)
    with pytest.warns(RuntimeWarning, match="2 rows lie outside the 3 directions"):
        assert pca.score((X[:2] + [0, 0, 0, 0, 0.1]).astype(dtype)) == -np.inf


@pytest.mark.parametrize("unit", [1, 1e-12])
def test_the_likeliest_dimension_survives_ties_and_units(unit):
    rng = np.random.default_rng(0)
    white = PCA(whiten=True).fit_transform(rng.normal(size=(500, 7)))
    assert PCA("mle").fit(white * [5, 5, 3, 1, 1, 1, 1] * unit).n_components_ == 3
    assert PCA("mle").fit(white * unit).n_components_ == 1
    for seed in range(10):
        X = np.random.default_rng(seed).normal(size=(80, 9)) * np.geomspace(1, 1 + seed / 3, 9)
        assert PCA("mle").fit(X * unit).n_components_ == decomposition.PCA("mle").fit(X).n_components_


@pytest.mark.parametrize(
    ("rows", "columns", "components"), [(300, 6, 4), (300, 6, 0.9), (300, 6, "mle"), (9, 20, 3)]
)
@pytest.mark.parametrize(("dtype", "offset"), [(np.float64, 1e6), (np.float32, 100)])
def test_batches_give_the_fit_of_all_rows(problem, rows, columns, components, dtype, offset):
    X = (problem(rows, columns)[0] + offset).astype(dtype)
    found, expected = PCA(components), PCA(components).fit(X.astype(float))
    for batch in np.split(X, [1, 2, 7, rows - 1]):
        found = pickle.loads(pickle.dumps(found.partial_fit(batch)))
    for name in (
        "components_",
        "explained_variance_",
        "singular_values_",
        "mean_",
        "noise_variance_",
        "n_samples_",
    ):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-7, atol=1e-8, err_msg=name)


def test_batches_keep_null_directions_and_say_when_they_start_anew(problem):
    X = np.c_[problem()[0][:, [0, 1, 0]], np.full(300, 14.62)]
    pca = PCA(whiten=True).partial_fit(X[:100]).partial_fit(X[100:])
    assert pca.rank_ == 2
    assert_allclose(pca.transform(X), PCA(whiten=True).fit_transform(X), atol=1e-9)
    with pytest.raises(ValueError, match="row 0, column 0"):
        pca.partial_fit(X * np.nan)
    assert pca.n_samples_ == 300
    with pytest.warns(UserWarning, match="starts anew"):
        assert pca.fit(X).partial_fit(X[:50]).n_samples_ == 50
