"""Model files, pickles and streamed rows."""

import json
import os
import pickle
from decimal import Decimal
from pathlib import Path

import eigenfit
import numpy as np
import pandas as pd
import polars as pl
import pytest
from eigenfit import PCA, GridSearchCV, LinearSVC, LogisticRegression, LogisticRegressionCV, StandardScaler
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

CASES = [
    (StandardScaler(with_mean=False), "transform"),
    (PCA(3, whiten=True), "transform"),
    (LinearSVC(), "decision_function"),
    (LogisticRegressionCV(Cs=[0.01, 1], cv=3), "predict_proba"),
    (
        GridSearchCV(
            make_pipeline(StandardScaler(), PCA(), LogisticRegression()), {"pca__n_components": [2, 4]}
        ),
        "predict_proba",
    ),
]
cases = pytest.mark.parametrize(
    ("estimator", "method"), CASES, ids=[type(case[0]).__name__ for case in CASES]
)


@pytest.fixture
def table(problem):
    X, y = problem(600, classes=3)
    return pd.DataFrame(X, columns=list("abcdef")), np.array(["x", "y", "z"])[y]


@cases
def test_saved_and_pickled_models_give_the_same_bits(table, estimator, method, tmp_path):
    X, y = table
    eigenfit.save(estimator.fit(X, y), tmp_path / "model.json")
    for again in (eigenfit.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(estimator))):
        assert_array_equal(getattr(again, method)(X), getattr(estimator, method)(X))
        assert list(again.feature_names_in_) == list("abcdef")
        if method != "transform":
            assert_array_equal(again.predict(X), estimator.predict(X))


def test_a_pickle_holds_the_versioned_format_and_public_names(table):
    pickled = pickle.dumps(LogisticRegression().fit(*table))
    assert b'"format":"eigenfit","version":2' in pickled
    assert b"_linear" not in pickled
    with pytest.raises(ValueError, match="newer eigenfit"):
        pickle.loads(pickled.replace(b'"version":2', b'"version":9'))


def test_a_saved_pipeline_holds_the_map_that_rust_predicts_by(table, tmp_path):
    X, y = table
    pipeline = make_pipeline(StandardScaler(), PCA(4, whiten=True), LinearSVC()).fit(X, y)
    eigenfit.save(pipeline, tmp_path / "model.json")
    whole = eigenfit._native.Model.load(tmp_path / "model.json").attributes()
    assert_allclose(
        X.to_numpy() @ whole["coef"].T + whole["intercept"], pipeline.decision_function(X), atol=1e-12
    )


@pytest.mark.parametrize("with_mean", [True, False])
def test_a_scaler_and_a_pca_share_a_file(table, with_mean, tmp_path):
    X = table[0]
    pipeline = make_pipeline(StandardScaler(with_mean=with_mean), PCA(3, whiten=True)).fit(X)
    eigenfit.save(pipeline, tmp_path / "model.json")
    again, scores = eigenfit.load(tmp_path / "model.json"), pipeline.transform(X)
    assert_allclose(again.transform(X), scores, atol=1e-12)
    assert_allclose(again.inverse_transform(scores), pipeline.inverse_transform(scores), atol=1e-12)
    assert_allclose(again[-1].explained_variance_ratio_, pipeline[-1].explained_variance_ratio_)


def test_a_file_that_rust_wrote_in_version_1_still_predicts():
    root = Path(__file__).parents[2]
    iris = pd.read_csv(root / "data/iris.csv")
    model = eigenfit.load(root / "tests/fixtures/model_v1.json")
    assert model.score(iris[iris.columns[::-1]], iris.species) > 0.9


def test_what_a_file_cannot_hold_is_refused(table, tmp_path):
    with pytest.raises(TypeError, match="MinMaxScaler"):
        eigenfit.save(make_pipeline(MinMaxScaler(), LinearSVC()).fit(*table), tmp_path / "model.json")
    with pytest.raises(ValueError, match="a file holds"):
        eigenfit.save(
            make_pipeline(PCA(), StandardScaler(), LinearSVC()).fit(*table), tmp_path / "model.json"
        )
    with pytest.raises(OSError, match="model.json"):
        eigenfit.load(tmp_path / "model.json")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_model_with_an_encoder_reads_frames_by_name(problem, frame, tmp_path):
    path, plain = tmp_path / "model.json", LogisticRegression().fit(*problem(columns=3))
    eigenfit.save(plain, path)
    sources = [
        {"column": "age", "encoding": {"Number": {"fill": 4.0}}, "missing_rows": 0},
        {
            "column": "city",
            "encoding": {"OneHot": {"categories": ["Oslo", "Rome"], "missing": False}},
            "missing_rows": 0,
        },
    ]
    path.write_text(
        json.dumps(json.loads(path.read_text()) | {"encoder": {"sources": sources, "left_out": []}})
    )
    rows = frame({"city": ["Rome", None, "Oslo", "Lima"], "note": list("abcd"), "age": [1, 2, None, 3]})
    expected = plain.predict_proba([[1, 0, 1], [2, 0, 0], [4, 1, 0], [3, 0, 0]])
    model = pickle.loads(pickle.dumps(eigenfit.load(path)))
    assert_array_equal(model.predict_proba(rows), expected)
    eigenfit.save(model, path)
    assert_array_equal(eigenfit.load(path).predict_proba(rows), expected)
    with pytest.raises(ValueError, match="age"):
        model.predict(rows[["city"]])


@cases
def test_a_parquet_folder_fits_as_its_rows_do_in_memory(table, estimator, method, tmp_path):
    X, y = table
    order = np.argsort(y, kind="stable")
    X, y, w = X.iloc[order].reset_index(drop=True), y[order], 1.0 + np.arange(600) % 3
    for part, rows in enumerate([slice(0, 50), slice(50, 50), slice(50, 600)]):
        X.assign(label=y, weight=w)[rows].to_parquet(tmp_path / f"{part}.parquet", row_group_size=200)
    file = eigenfit.open(tmp_path, exclude=["label", "weight"])
    assert_array_equal(file.numbers("weight"), w)
    weights = {} if isinstance(estimator, PCA) else {"sample_weight": w}
    expected = getattr(estimator.fit(X, y, **weights), method)(X)
    estimator.fit(file, file.labels("label"), **weights)
    assert list(estimator.feature_names_in_) == list("abcdef")
    assert_allclose(getattr(estimator, method)(pickle.loads(pickle.dumps(file))), expected, atol=1e-6)
    with pytest.raises(ValueError, match="feature names should match"):
        getattr(estimator, method)(eigenfit.open(tmp_path, columns=list("fedcba")))


def test_streamed_parquet_reads_every_kind_of_number(tmp_path):
    values = np.arange(12.0) ** 2 / 4
    columns = {
        "money": [Decimal(value) - 9 for value in values],
        "half": values.astype(np.float16),
        "count": np.arange(12, dtype=np.uint32) + np.uint32(4e9),
        "flag": values > 3,
    }
    frame = pd.DataFrame(columns)
    frame.to_parquet(tmp_path / "x.parquet")
    assert_allclose(
        StandardScaler().fit(eigenfit.open(tmp_path / "x.parquet")).mean_, frame.astype(float).mean()
    )


def test_an_npy_file_keeps_its_type_and_a_truncated_one_is_an_error(problem, device, tmp_path):
    X, y = problem(2000, dtype=np.float32)
    np.save(tmp_path / "x.npy", X)
    file = eigenfit.open(tmp_path / "x.npy")
    model = LogisticRegression(device=device).fit(file, y)
    assert_allclose(
        model.predict_proba(file), LogisticRegression().fit(X, y).predict_proba(X), atol=1e-3, strict=True
    )
    assert_allclose(
        PCA(2, device=device).fit_transform(file), PCA(2).fit_transform(X), atol=1e-3, strict=True
    )
    with pytest.raises(ValueError, match="part of X"):
        file.labels("column_1")
    with pytest.raises(ValueError, match="needs X in memory"):
        LogisticRegressionCV(scoring="neg_brier_score").fit(file, y)
    if os.name == "posix":
        os.truncate(file.path, 5000)
        with pytest.raises(OSError, match="x.npy"):
            model.fit(file, y)
