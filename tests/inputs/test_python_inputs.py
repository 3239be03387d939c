import tracemalloc

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import zarr

import streamhs

NAMES = ["a", "b", "chunks", "d", "e"]


def frame(X):
    return pd.DataFrame(X, columns=NAMES)


def with_empty_partitions(values):
    """A dask frame or series of unknown lengths, whose first and third partitions are empty."""
    parts = [values.iloc[a:b] for a, b in [(0, 0), (0, 250), (250, 250), (250, None)]]
    return dd.from_map(lambda i: parts[i], range(4), meta=parts[0])


def of_unknown_size(values, rows):
    array = da.from_array(values, rows)
    return array[da.ones(len(values), chunks=rows, dtype=bool)]


FEATURES = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": lambda X: X.astype(">f4"),
    "pandas": frame,
    "pandas nullable": lambda X: frame(X).astype("Float32"),
    "pandas arrow": lambda X: frame(X).astype("float32[pyarrow]"),
    "polars": lambda X: pl.DataFrame(X, schema=NAMES),
    "arrow": lambda X: pa.table(frame(X)),
    "csr": scipy.sparse.csr_matrix,
    "coo": scipy.sparse.coo_array,
    "zarr": lambda X: zarr.create_array({}, data=X, chunks=(70, 2)),
    "dask": lambda X: da.from_array(X, (70, 2)),
    "dask empty chunks": lambda X: da.from_array(X, ((0, 250, 0, 350, 0), (5,))),
    "dask unknown sizes": lambda X: of_unknown_size(X, 170),
    "dask persisted": lambda X: (da.from_array(X, 170) * 1).persist(),
    "dask sparse chunks": lambda X: da.from_array(X, 170).map_blocks(scipy.sparse.csr_matrix),
    "dask frame": lambda X: dd.from_pandas(frame(X), npartitions=3),
    "dask empty partitions": lambda X: with_empty_partitions(frame(X)),
}
LABELS = {
    "list": list,
    "text": lambda y: y.astype(object),
    "categorical": lambda y: pd.Series(y, dtype="category"),
    "pandas column": lambda y: pd.DataFrame({"label": y}),
    "polars": pl.Series,
    "zarr": lambda y: zarr.create_array({}, data=y.astype("T"), chunks=(33,)),
    "dask": lambda y: da.from_array(y, 111),
    "dask unknown sizes": lambda y: of_unknown_size(y, 111),
    "dask series": lambda y: dd.from_pandas(pd.Series(y), npartitions=4),
    "dask categorical": lambda y: dd.from_pandas(pd.Series(y, dtype="category"), npartitions=4),
    "dask empty partitions": lambda y: with_empty_partitions(pd.Series(y)),
}


@pytest.mark.parametrize("kind", FEATURES)
def test_every_kind_of_features_gives_the_same_model(kind, table, classifier):
    X, y = table
    fitted = streamhs.HalfspaceClassifier("convex").fit(FEATURES[kind](X), y)
    np.testing.assert_array_equal(fitted.coef_, classifier.coef_)
    for method in ("predict", "decision_function", "predict_proba"):
        result = getattr(fitted, method)(FEATURES[kind](X))
        assert isinstance(result, da.Array) == kind.startswith("dask")
        np.testing.assert_array_equal(dask.compute(result)[0], getattr(classifier, method)(X))


@pytest.mark.parametrize("features", ["fortran", "dask"])
@pytest.mark.parametrize("kind", LABELS)
def test_every_kind_of_labels(kind, features, table, rows_of):
    X, y = table[0], np.array(["ham", "spam"])[table[1]]
    np.testing.assert_array_equal(rows_of(FEATURES[features](X), LABELS[kind](y))[1], y)


def test_dask_inputs_of_many_spans_partitioned_differently(tmp_path, rows_of):
    X, y, _ = streamhs.Oracle(features=3).sample(50_000)
    for labels in (da.from_array(y, 7001), zarr.create_array(tmp_path / "y", data=y)):
        features, read = rows_of(da.from_array(X, (11_000, 2)), labels)
        np.testing.assert_array_equal(features, X)
        np.testing.assert_array_equal(read, y)


def test_dask_features_and_labels_from_one_frame(table, classifier):
    both = dd.from_pandas(frame(table[0]).assign(label=table[1]), npartitions=3)
    both = both[both["a"] < 100]
    fitted = streamhs.HalfspaceClassifier("convex").fit(both[NAMES], both["label"])
    np.testing.assert_array_equal(fitted.coef_, classifier.coef_)
    assert fitted.score(both, both["label"]) == classifier.score(*table)


def test_predicting_a_dask_array_computes_nothing(table, classifier):
    def refuse(chunk):
        raise AssertionError("computed")

    X = da.from_array(table[0], 100).map_blocks(refuse, meta=table[0][:0])
    assert classifier.predict(X).chunks == ((100,) * 6,)
    with pytest.raises(streamhs.InputError, match="has 4 features"):
        classifier.predict(X[:, :4])


def test_two_lazy_predictions_do_not_share_results(table, classifier):
    X, y = da.from_array(table[0], 100), table[1]
    opposite = streamhs.HalfspaceClassifier("convex").fit(table[0], 1 - y)
    first, second = dask.compute(classifier.predict(X), opposite.predict(X))
    np.testing.assert_array_equal(first, 1 - second)


def test_a_lazy_prediction_names_the_right_row(table, classifier):
    X = table[0].copy()
    X[431, 3] = np.nan
    with pytest.raises(streamhs.InputError, match=r"^X\[431, 3\] is NaN"):
        classifier.predict(da.from_array(X, 100)).compute()
    with pytest.raises(streamhs.InputError, match=r"^Partition 4: X\[31, 3\] is NaN"):
        classifier.predict(of_unknown_size(X, 100)).compute()


@pytest.mark.parametrize("kind", ["pandas", "polars", "dask frame"])
def test_frames_are_matched_by_name(kind, table):
    fitted = streamhs.HalfspaceClassifier("convex").fit(frame(table[0]), table[1])
    shuffled = FEATURES[kind](table[0])[NAMES[::-1]]
    np.testing.assert_array_equal(fitted.predict(shuffled), fitted.predict(table[0]))
    with pytest.raises(streamhs.InputError, match="lacks 1 of the model's columns: 'b'"):
        fitted.predict(shuffled[["a", "chunks", "d", "e"]])


@pytest.mark.parametrize("kind", ["map", "sparse", "frame"])
def test_large_inputs_are_not_copied_whole(kind, tmp_path, classifier):
    n, d = 400_000, 64  # 102 MB when dense
    if kind == "sparse":
        X = scipy.sparse.random_array((n, d), density=0.01, format="csr", dtype="f4", rng=0)
    else:
        X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", "f4", (n, d), fortran_order=True)
        X[:, 0] = np.arange(n) % 7
        X = pd.DataFrame(X, copy=False) if kind == "frame" else X
    y = np.arange(n) % 7 > 3
    fitted = streamhs.HalfspaceClassifier("convex", memory="32MB", max_passes=1)
    tracemalloc.start()
    try:
        fitted.fit(X, y).predict(X)
        assert tracemalloc.get_traced_memory()[1] < 32e6
    finally:
        tracemalloc.stop()
        (tmp_path / "X.npy").unlink(missing_ok=True)


MASKED = np.ma.masked_equal([[1.0, 2], [3, 0]], 0)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), [0, 1], 'Column "b" of X holds'),
        (pd.DataFrame({"a": pd.array([1, None])}), [0, 1], r'X\[1, 0\] \("a"\) is NaN'),
        (pd.DataFrame({"a": pd.array([True, None])}), [0, 1], r'X\[1, 0\] \("a"\) is NaN'),
        (pl.DataFrame({"a": [1, None]}), [0, 1], r'X\[1, 0\] \("a"\) is NaN'),
        (pl.LazyFrame({"a": [1, 2]}), [0, 1], "lazy polars frame"),
        (MASKED, [0, 1], r"X\[1, 1\] is masked"),
        (da.from_array(MASKED, asarray=False), [0, 1], r"X\[1, 1\] is NaN"),
        (dask.delayed(np.eye)(2), [0, 1], "X is a Delayed"),
        (da.ones(2), [0, 1], "Reshape"),
        (np.eye(3), ["a", np.nan, "a"], r"y\[1\] is missing"),
        (np.eye(3), pd.array([1, None, 0]), r"y\[1\] is missing"),
        (np.eye(3), pl.Series(["a", None, "b"]), r"y\[1\] is missing"),
        (np.eye(2), [[0], [0, 1]], "Unknown label type"),
        (np.eye(2), "label", "y is a str"),
        (da.eye(2), da.ones(3), "2 rows but y has 3"),
    ],
)
def test_bad_objects(X, y, message):
    with pytest.raises(streamhs.InputError, match=message):
        streamhs.HalfspaceClassifier("convex").fit(X, y)


def test_an_arrow_table_is_matched_by_name_and_its_nulls_are_found():
    X, y, _ = streamhs.Oracle(5).sample(300)
    fitted, table = streamhs.HalfspaceClassifier().fit(frame(X), y), pa.table(frame(X))
    np.testing.assert_array_equal(fitted.predict(table.select(NAMES[::-1])), fitted.predict(X))
    with pytest.raises(streamhs.InputError, match=r"X\[299, 0\].*NaN"):
        fitted.predict(table.set_column(0, "a", pa.array([1] * 299 + [None])))


def test_a_number_to_drop_is_a_position_even_where_columns_are_named_by_number(tmp_path):
    X, y, _ = streamhs.Oracle(3).sample(300)
    pd.DataFrame(X, columns=[2, 1, 0]).assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    fitted = streamhs.HalfspaceClassifier().fit(streamhs.source(tmp_path / "rows.csv", drop=[0]))
    assert fitted.feature_names_in_.tolist() == ["1", "0"]


def test_options_for_files_are_not_ignored(tmp_path):
    X, y, _ = streamhs.Oracle(5).sample(300)
    frame(X).assign(label=y).to_csv(tmp_path / "rows.csv", index=False)
    fitted = streamhs.HalfspaceClassifier().fit(streamhs.source(tmp_path / "rows.csv", drop=0))
    assert fitted.feature_names_in_.tolist() == NAMES[1:]
    with pytest.raises(streamhs.InputError, match="are for files"):
        fitted.fit(streamhs.source(X, drop="a"), y)


def test_a_weight_column_counts_when_the_labels_are_given_apart():
    frame = pd.DataFrame({"x": np.tile([-1.0, 1.0], 20), "w": np.repeat([1.0, 3.0], 20)})
    y = (frame["x"] > 0).to_numpy()
    model = streamhs.HalfspaceClassifier().fit(frame[["x"]], y)
    wrong_where_light = np.where(frame["w"] > 1, y, ~y)
    assert model.score(streamhs.source(frame, weight="w"), wrong_where_light) == 0.75


def test_ragged_rows_are_not_ingested(tmp_path):
    with pytest.raises(streamhs.InputError, match="rows of X differ in length"):
        streamhs.ingest([[1, 2], [3]], tmp_path / "rows.zarr")
