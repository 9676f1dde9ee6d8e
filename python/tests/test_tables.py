"""Parquet and arrays as pandas, pyarrow and NumPy write them, and the encoder."""

import json
import pickle
import struct
from decimal import Decimal
from pathlib import Path

import eigenfit
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from eigenfit import LogisticRegression, StandardScaler, TableEncoder
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer
from sklearn.pipeline import make_pipeline

ROOT = Path(__file__).parents[2]


def values(file):
    identity = StandardScaler(with_mean=False, with_std=False)
    return identity.fit(file).transform(file)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": rng.normal(size=90), "b": rng.normal(size=90)})


@pytest.mark.parametrize("names", [[None], ["when"], ["__null_dask_index__"], ["x", None]])
def test_a_stored_index_is_left_out_unless_it_is_named(frame, names, tmp_path):
    frame.index = pd.MultiIndex.from_arrays([np.arange(90) % 7] * len(names), names=names)
    frame.to_parquet(tmp_path / "t")
    assert eigenfit.open(tmp_path / "t").columns == ["a", "b"]
    index = pq.read_schema(tmp_path / "t").names[2]
    encoder = TableEncoder(keep=[index]).fit(eigenfit.open(tmp_path / "t"))
    assert list(encoder.feature_names_in_) == ["a", "b", index]


def test_a_folder_is_what_pyarrow_reads(frame, tmp_path):
    for folder in ["t/region=north/year=1", "t/region=New%20York/year=20", "elsewhere/year=3"]:
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "t/region=south").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "t/_SUCCESS").touch()
    frame[:10].to_parquet(tmp_path / "t/region=New%20York/year=20/p", index=False, compression="brotli")
    frame[10:30].to_parquet(
        tmp_path / "t/region=north/year=1/p.parquet.gzip", index=False, compression="gzip"
    )
    frame[30:][["b", "a"]].to_parquet(tmp_path / "elsewhere/year=3/p.parquet", index=False)
    expected, file = pd.read_parquet(tmp_path / "t"), eigenfit.open(tmp_path / "t", exclude="region")
    assert_array_equal(values(file), expected[["a", "b", "year"]].astype(float))
    assert_array_equal(file.labels("region"), expected.region.astype(str))
    for spoil in (
        lambda path: path.write_text("notes"),
        frame[["a"]].to_parquet,
        frame.astype(str).to_parquet,
    ):
        spoil(tmp_path / "t/z.txt")
        with pytest.raises(OSError, match="z.txt"):
            eigenfit.open(tmp_path / "t")


def test_a_wrong_checksum_is_an_error(frame, tmp_path):
    path = tmp_path / "t"
    frame.to_parquet(path, compression=None, use_dictionary=False, write_page_checksum=True)
    path.write_bytes(path.read_bytes().replace(frame.a[40].tobytes(), np.float64(9).tobytes()))
    with pytest.raises(OSError, match="(?i)checksum"):
        values(eigenfit.open(path))


def test_typed_columns_keep_their_meaning(tmp_path):
    columns = {
        "region": ["NA", "Null", "EU"],
        "decimal": [Decimal("1.5"), Decimal("2.25"), Decimal("1")],
        "half": np.array([1.5, 2.25, 1], np.float16),
        "day": pd.to_datetime(["2024-01-31"] * 3).date,
        "a": [1.0, 2.0, 3.0],
    }
    pq.write_table(pa.table(columns), tmp_path / "t")
    file = eigenfit.open(tmp_path / "t", columns="a")
    assert list(file.labels("region")) == columns["region"]
    assert list(file.labels("day")) == ["2024-01-31"] * 3
    assert list(file.numbers("decimal")) == list(file.numbers("half")) == [1.5, 2.25, 1]


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.list_(pa.float16(), 5), pa.large_list(pa.int8())]
)
def test_lists_of_equal_length_are_columns(kind, tmp_path):
    X = np.arange(3500).reshape(700, 5) % 101
    rows = list(X.astype(kind.value_type.to_pandas_dtype()))
    tags = [[1] * (row % 3) for row in range(700)]
    pq.write_table(pa.table({"v": pa.array(rows, kind), "tags": tags}), tmp_path / "t", row_group_size=300)
    file = eigenfit.open(tmp_path / "t", exclude="tags")
    assert (file.dtype, file.columns[4]) == (np.float32, "v[4]")
    assert_array_equal(values(file), X)
    assert_array_equal(values(eigenfit.open(tmp_path / "t", columns=["v[3]", "v[1]"])), X[:, [3, 1]])
    assert list(TableEncoder().fit(eigenfit.open(tmp_path / "t")).left_out_) == ["tags"]


def test_a_missing_list_is_missing_and_a_short_one_is_an_error(tmp_path):
    pq.write_table(pa.table({"v": [[1.0, 2.0], None, [None, 4.0], []]}), tmp_path / "t")
    assert_array_equal(
        values(eigenfit.open(tmp_path / "t")), [[1, 2], [np.nan] * 2, [np.nan, 4], [np.nan] * 2]
    )
    pq.write_table(pa.table({"v": [[1.0, 2.0]] * 999 + [[1.0]]}), tmp_path / "t")
    with pytest.raises(OSError, match="one holds 1"):
        values(eigenfit.open(tmp_path / "t"))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "u1", ">i2", "i8"])
def test_arrays_of_any_type_and_order(dtype, order, tmp_path):
    X = (np.arange(700_000).reshape(-1, 7) % 127).astype(dtype, order=order)
    np.save(tmp_path / "x.npy", X)
    found = values(eigenfit.open(tmp_path / "x.npy"))
    assert found.dtype == np.promote_types(dtype, np.float32)
    assert_array_equal(found, X)
    assert_array_equal(values(eigenfit.open(tmp_path / "x.npy", exclude="column_3")), np.delete(X, 2, 1))


def test_safetensors_with_their_labels(tmp_path):
    X, y = np.arange(12, dtype=np.float32).reshape(4, 3), np.array([2**60, 2**60 + 1] * 2)
    header = {
        "__metadata__": {"format": "pt"},
        "x": {"dtype": "BF16", "shape": [4, 3], "data_offsets": [32, 56]},
        "y": {"dtype": "I64", "shape": [4], "data_offsets": [0, 32]},
    }
    text = json.dumps(header).encode()
    whole = struct.pack("<Q", len(text)) + text + y.tobytes() + X.view(np.uint16)[:, 1::2].tobytes()
    (tmp_path / "t").write_bytes(whole)
    file = eigenfit.open(tmp_path / "t", exclude="y")
    assert_array_equal(values(file), X, strict=True)
    assert_array_equal(file.labels("y"), y)
    (tmp_path / "t").write_bytes(whole[:-1])
    with pytest.raises(OSError, match="cut short"):
        eigenfit.open(tmp_path / "t")


@pytest.mark.filterwarnings("error")
def test_a_frame_and_its_file_give_the_same_model_and_warnings(frame, tmp_path):
    frame = frame.assign(
        id=range(90), city=["Oslo", "NA", None] * 30, flag=frame.b > 0, y=frame.a > frame.b[::-1].values
    )
    frame.loc[::9, "a"] = np.nan
    frame.to_parquet(tmp_path / "t", row_group_size=25)
    file, y = eigenfit.open(tmp_path / "t", exclude="y"), frame.pop("y")
    loaded, streamed = (make_pipeline(TableEncoder(), LogisticRegression()).fit(X, y) for X in (frame, file))
    assert loaded[0].left_out_ == streamed[0].left_out_ == {"id": "an identifier"}
    assert "city=NA" in streamed[0].get_feature_names_out()
    assert_allclose(streamed[1].coef_, loaded[1].coef_, atol=1e-6)

    eigenfit.save(streamed, tmp_path / "m")
    frame.loc[3, "city"] = "Rome"
    frame.to_parquet(tmp_path / "new")
    results = []
    for model in (eigenfit.load(tmp_path / "m"), pickle.loads(pickle.dumps(streamed))):
        for X in (frame, eigenfit.open(tmp_path / "new")):
            with pytest.warns(UserWarning, match="unknown to the model in 1 row|filled 10 missing") as caught:
                results.append(model.predict_proba(X))
            assert len(caught) == 2
    assert_allclose(results, [results[0]] * 4, atol=1e-12)


def test_a_pickled_encoder_of_version_1_opens():
    step = TableEncoder.__new__(TableEncoder)
    step.__setstate__({"_model": eigenfit._native.Model.load(ROOT / "tests/fixtures/model_v1.json")})
    assert step.fit_transform(pd.read_csv(ROOT / "data/iris.csv")).shape == (150, 4)


def test_a_positive_first_class_and_a_threshold_survive_loading(tmp_path):
    X = pd.read_csv(ROOT / "data/breast_cancer.csv")
    y, model = X.pop("diagnosis"), eigenfit.load(ROOT / "tests/fixtures/model_v2.json")
    assert list(model.classes_) == sorted(set(y))
    assert get_scorer("roc_auc")(model, X, y) > 0.95
    expected = model.classes_[np.where(model.predict_proba(X)[:, 0] > 0.8, 0, 1)]
    eigenfit.save(model, tmp_path / "m")
    for again in (model, eigenfit.load(tmp_path / "m")):
        assert_array_equal(again.predict(X), expected)
    assert_array_equal(eigenfit.to_sklearn(model[1:]).predict(model[0].transform(X)), expected)


@pytest.mark.parametrize("read", [pd.read_parquet, pl.read_parquet])
def test_a_frame_has_the_columns_of_its_file(frame, read, tmp_path):
    frame["decimal"] = [None, *(Decimal(f"{value:.3f}") for value in frame.a[1:])]
    frame["vector"] = list(frame[["a", "b"]].to_numpy())
    frame["span"] = pd.to_timedelta(frame.b, "s")
    frame["count"] = np.arange(90, dtype=np.uint64) % 7
    frame.to_parquet(tmp_path / "t")
    file = eigenfit.open(tmp_path / "t")
    encoder = TableEncoder().fit(read(tmp_path / "t"))
    assert list(encoder.get_feature_names_out()) == file.columns
    assert_allclose(encoder.fit_transform(read(tmp_path / "t")), values(TableEncoder().fit_transform(file)))
