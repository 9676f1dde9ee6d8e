"""The forms that X and y come in, and what is refused."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from eigenfit import PCA, LinearSVC, LogisticRegression, LogisticRegressionCV, StandardScaler
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder


def _mapped(X, folder):
    np.save(folder / "x.npy", X)
    return np.load(folder / "x.npy", mmap_mode="r")


VIEWS = {
    "C": lambda X, _: X,
    "Fortran": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: np.repeat(np.repeat(X, 2, axis=0), 2, axis=1)[::2, ::2],
    "reversed": lambda X, _: X[::-1, ::-1].copy()[::-1, ::-1],
    "mapped": _mapped,
    "pandas": lambda X, _: pd.DataFrame(X),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", VIEWS)
def test_float_arrays_are_read_in_place_and_results_keep_their_type(problem, layout, dtype, tmp_path):
    X, y = problem(8000, 20, dtype=dtype)
    view = VIEWS[layout](X, tmp_path)
    for estimator, method in [
        (LogisticRegression, "predict_proba"),
        (PCA, "transform"),
        (StandardScaler, "transform"),
    ]:
        expected = getattr(estimator().fit(X, y), method)(X)
        # NumPy reports its allocations to tracemalloc, and Rust does not.
        tracemalloc.start()
        model = estimator().fit(view, y)
        found = getattr(model, method)(view)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < X.nbytes / 4
        assert_allclose(found, expected, atol=1e-3 if dtype == np.float32 else 1e-8, strict=True)
        assert found.dtype == dtype
        assert all(v.dtype != np.float32 for v in vars(model).values() if isinstance(v, np.ndarray))


def _unaligned(X):
    records = np.zeros(len(X), [("flag", "i1"), ("x", "f8", X.shape[1])])
    records["x"] = X
    return records["x"]


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X.astype(np.int16),
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: pd.DataFrame(X).astype("Int64"),
        np.ndarray.tolist,
        pl.DataFrame,
        sparse.csr_array,
        sparse.coo_matrix,
        _unaligned,
    ],
)
def test_other_forms_of_x_are_converted(problem, convert):
    X, y = problem()
    X = X.round()
    expected = LinearSVC().fit(X, y).decision_function(X)
    assert_allclose(LinearSVC().fit(convert(X), y).decision_function(convert(X)), expected, atol=1e-9)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([-1, 0, 7]),
        np.array([3, 200, 255], np.uint8),
        np.array([-2.0, -1.0, 0.0]),
        np.array([1, 2, 3], ">i4"),
        np.array([False, True]),
        np.array(["a", "ab", "b"]),
        np.array(["benign", "malignant"]),
        np.array(["x", "yy", "zzz"], object),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type(problem, labels):
    X, codes = problem(classes=len(labels))
    plain = LogisticRegression().fit(X, codes)
    y = labels[codes]
    native = y.astype(y.dtype.newbyteorder("="))
    for given in (
        y,
        y.tolist(),
        pd.Series(native),
        pd.Series(native, dtype="category"),
        pl.Series(y.tolist()),
    ):
        model = LogisticRegression().fit(X, given)
        assert_array_equal(model.classes_, labels)
        assert_array_equal(model.coef_, plain.coef_)
        assert_array_equal(model.predict(X), labels[plain.predict(X)])


@pytest.mark.parametrize(
    ("last", "message"), [(0.5, "continuous"), (np.nan, "NaN"), (None, "none may be missing")]
)
def test_a_bad_label_is_found_in_the_last_row(problem, last, message):
    X, y = problem(2000)
    y = pd.Series([*(y[1:] if last is not None else y[1:].astype(str)), last])
    with pytest.raises(ValueError, match=message):
        LogisticRegression().fit(X, y)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC(), LogisticRegressionCV(Cs=2)])
def test_errors_name_the_place_and_leave_the_estimator_unfitted(problem, estimator, device):
    X, y = problem()
    model = estimator.set_params(device=device).fit(X[:60], y[:60])
    method = model.predict
    bad = X.copy()
    bad[17, 3] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity at row 17, column 3"):
        method(bad)
    with pytest.raises(ValueError, match="NaN or infinity at row 17, column 3"):
        model.fit(bad, y)
    with pytest.raises(ValueError, match="NaN or infinity at row 17, column 3"):
        PCA(2, device=device).fit(bad)
    with pytest.raises(NotFittedError):
        method(X)
    with pytest.raises(ValueError, match="weight of row 5 is -1"):
        model.fit(X, y, sample_weight=np.where(np.arange(len(y)) == 5, -1, 1))


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (LinearSVC("l1", loss="hinge"), "needs the squared hinge"),
        (LinearSVC(multi_class="crammer_singer"), "multi_class='crammer_singer' is not supported"),
        (LogisticRegression(C=0), "'C' parameter"),
        (LogisticRegression(class_weight={"0": 2}), "not in class_weight"),
        (LogisticRegression(n_jobs=0), "n_jobs"),
        (LogisticRegressionCV(Cs=[1, -1]), "C = -1"),
        (LogisticRegressionCV(l1_ratios=[2]), "l1_ratio = 2"),
        (LogisticRegressionCV(cv=999), "folds = 999"),
        (PCA(7), "n_components = 7"),
        (StandardScaler(device="cuda"), "'device' parameter"),
    ],
)
def test_bad_parameters_are_named(problem, estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*problem())


def test_a_frame_goes_through_scikit_learns_composites(problem):
    X, y = problem(200, 3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(kind=np.arange(200) % 25)
    columns = make_column_transformer((StandardScaler(), list("abc")), (OneHotEncoder(), ["kind"]))
    pipeline = make_pipeline(columns, LogisticRegression())
    assert sparse.issparse(columns.fit_transform(frame))
    assert cross_val_score(pipeline, frame, y, error_score="raise").mean() > 0.6
