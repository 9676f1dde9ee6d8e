"""Sparse matrices, halves and bytes give what their dense values do, and are read where they lie."""

import pickle
import tracemalloc

import dask.array as da
import eigenfit
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from awkward import documents
from eigenfit import PCA, GridSearchCV, LinearSVC, LogisticRegression, LogisticRegressionCV, StandardScaler
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.pipeline import make_pipeline


@pytest.fixture(scope="module")
def text():
    return documents(np.random.default_rng(0), 400, 700, 3)


def _wide_indices(X):
    X = X.copy()
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def _repeated(X):
    halves = sparse.csr_array(X / 2)
    return sparse.csr_array((halves.data.repeat(2), halves.indices.repeat(2), 2 * halves.indptr), X.shape)


def _dask(X):
    return da.from_array(sparse.csr_matrix(X), chunks=(150, -1), asarray=False)


def _frame(X):
    frame = pd.DataFrame.sparse.from_spmatrix(X)
    frame[0] = frame[0].sparse.to_dense()
    return frame


FORMS = [sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_array]


@pytest.mark.parametrize("convert", [*FORMS, _wide_indices, _repeated, _frame, _dask])
def test_every_sparse_form_gives_the_dense_result(text, convert):
    X, y = text
    dense, given = X.toarray(), convert(X)
    found = LogisticRegression().fit(given, y).predict_proba(given)
    assert_allclose(found, LogisticRegression().fit(dense, y).predict_proba(dense), atol=1e-3)
    found, expected = PCA(3).fit(given), PCA(3).fit(dense)
    assert_allclose(found.explained_variance_, expected.explained_variance_, rtol=1e-8)
    assert_allclose(expected.transform(given), expected.transform(dense), atol=1e-12)
    scaled = StandardScaler(with_mean=False).fit_transform(given)
    scaled = scaled.compute() if isinstance(scaled, da.Array) else scaled
    assert_allclose(scaled.toarray(), StandardScaler(with_mean=False).fit_transform(dense), atol=1e-12)


def test_searches_several_labels_and_densities_take_sparse_rows(text, device):
    X, y = text
    steps = make_pipeline(StandardScaler(), PCA(), LinearSVC(device=device))
    for make, scores in [
        (
            lambda: GridSearchCV(steps, {"pca__n_components": [2, 6]}),
            lambda m: m.cv_results_["mean_test_score"],
        ),
        (
            lambda: LogisticRegressionCV(Cs=[0.1, 10], cv=3, use_legacy_attributes=False, device=device),
            lambda m: m.scores_,
        ),
    ]:
        assert_allclose(scores(make().fit(X, y)), scores(make().fit(X.toarray(), y)), atol=0.01)
    Y = np.c_[y == 0, y > 0, y == 2]
    assert_allclose(LinearSVC().fit(X, Y).coef_, LinearSVC().fit(X.toarray(), Y).coef_, atol=1e-3)
    pca = PCA(3).fit(X)
    assert_allclose(pca.score_samples(X), pca.score_samples(X.toarray()))


@pytest.mark.parametrize("settings", [{}, {"l1_ratio": 1, "C": 5}])
def test_a_warm_start_from_the_optimum_takes_fewer_sweeps(text, settings):
    model = LogisticRegression(warm_start=True, **settings).fit(*text)
    coef, steps = model.coef_, model.n_iter_[0]
    assert model.fit(*text).n_iter_[0] < steps
    assert_allclose(model.coef_, coef, atol=1e-3)


def test_broken_sparse_input_is_named(text):
    X, y = text
    for form, message in [(sparse.csr_array, "column index 9999"), (sparse.csc_array, "ind")]:
        broken = form(X, copy=True)
        broken.indices[17] = 9999
        with pytest.raises(ValueError, match=message):
            LinearSVC().fit(broken, y)
    broken = X.copy()
    broken.indptr = broken.indptr[:-1]
    with pytest.raises(ValueError, match="row pointer of X has 400 entries for 400 rows"):
        PCA(2).fit(broken)
    gaps = pd.DataFrame({"a": pd.arrays.SparseArray([1.0, np.nan, 2.0])})
    with pytest.raises(ValueError, match="'a' leaves out NaN"):
        PCA(1).fit(gaps)


def test_a_million_coefficients_are_saved_and_predict_one_row(tmp_path):
    rng = np.random.default_rng(0)
    X = sparse.random_array((3000, 2**20), density=1e-5, format="csr", rng=rng)
    model = LinearSVC().fit(X, rng.integers(2, size=3000))
    eigenfit.save(model, tmp_path / "model.json")
    for same in (eigenfit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        assert_allclose(same.decision_function(X[:1]), X[:1] @ model.coef_[0] + model.intercept_)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.uint8, np.int8])
def test_narrow_types_are_read_in_place_and_give_float32(problem, device, dtype):
    X, y = problem(20_000, 50)
    X = np.clip(8 * X + 60, 0, 120).astype(dtype)
    exact, pca = X.astype(np.float64), PCA(3, device=device)
    tracemalloc.start()
    scores = pca.fit_transform(X)
    copied = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores.dtype == np.float32
    assert copied < X.size
    assert_allclose(pca.explained_variance_, PCA(3).fit(exact).explained_variance_, rtol=1e-4)
    found = LogisticRegression(device=device).fit(X[:, ::2], y).predict_proba(X[:, ::2])
    assert_allclose(found, LogisticRegression().fit(exact[:, ::2], y).predict_proba(exact[:, ::2]), atol=5e-3)
    assert_array_equal(
        StandardScaler().fit(exact).transform(X), StandardScaler().fit(exact).transform(exact).astype("f4")
    )
    spread = PCA(3).fit(da.from_array(X, chunks=(9000, -1)))
    assert_allclose(spread.explained_variance_, pca.explained_variance_, rtol=1e-4)
