"""Files as fastText, Spark, pandas, polars and SciPy write them."""

import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

import streamhs
from streamhs.support.errors import InputError, StreamhsWarning


def json_lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def saved(save, *arguments, **named):
    save(file := io.BytesIO(), *arguments, **named)
    return file.getvalue()


FASTTEXT = (
    '__label__fruit ripe, "red apple\n\nold oak boat __label__ship\r\n__label__ship\ta__label__b\n'
)


def test_fasttext_lines_are_a_text_and_a_label(read):
    table = read(FASTTEXT, encode="text=category")
    assert table.labels == ["fruit", "ship", "ship"]
    texts = ["a__label__b", "old oak boat", 'ripe, "red apple']
    assert table.schema.feature_names == [f"text={text}" for text in texts]


@pytest.mark.parametrize(
    ("line", "message"),
    [("__label__a __label__b c", "line 5.*a list of 2 labels"), ("c", "line 5: the label is miss")],
)
def test_a_fasttext_line_needs_one_label(read, line, message):
    with pytest.raises(InputError, match=message):
        read(FASTTEXT + line, encode="text=text")


@pytest.mark.parametrize("content", ["red apple, ripe\noak boat\n", "id,text\n1,apple\n2,boat\n"])
def test_a_fasttext_model_predicts_bare_lines_and_tables(write, content):
    clf = streamhs.HalfspaceClassifier("convex", alpha=0.01, encode={"text": "text"})
    assert clf.fit(write(FASTTEXT * 5)).predict(write(content)).tolist() == ["fruit", "ship"]


@pytest.mark.parametrize("options", [{"label": 0}, {"encode": "1=category"}])
def test_a_table_whose_labels_look_like_fasttexts_stays_a_table(read, options):
    table = read("__label__a\t1.5\n__label__b\t2.5\n" * 2, **options)
    assert table.labels == ["__label__a", "__label__b"] * 2


@pytest.mark.parametrize("labels", [["a", "b"], [3, 5]])
def test_a_list_of_one_label_is_that_label(read, labels):
    rows = [{"label": [label], "x": n} for n, label in enumerate(labels)]
    table = read(json_lines(*rows, {"label": [], "x": 9}), missing="drop")
    assert (table.labels, table.schema.feature_names) == (labels, ["x"])
    with pytest.raises(InputError, match="line 7, column 'label': a list of 2 labels"):
        read(json_lines(*rows * 3, {"label": labels, "x": 9}))


@pytest.mark.parametrize("sparse_rows", [(), (0, 1), (2999,), range(3000)])
def test_spark_vectors_in_json_lines(read, sparse_rows):
    dense = {"type": 1, "values": [0, 2.5, 0]}
    sparse = {"type": 0, "size": 3, "indices": [1], "values": [2.5]}
    rows = ({"v": sparse if n in sparse_rows else dense, "label": n % 2} for n in range(3000))
    assert read(json_lines(*rows)).X.tolist() == [[0, 2.5, 0]] * 3000


def test_half_an_emoji_in_json_is_replaced(read):
    rows = ({"t\ud83d": text, "label": n % 2} for n, text in enumerate(["ok", "so \ud83d"] * 2))
    names = read(json_lines(*rows), encode="0=category").schema.feature_names
    assert names == ["t\ufffd=ok", "t\ufffd=so \ufffd"]


@pytest.mark.filterwarnings("error")
def test_an_arrow_stream_without_its_end_gets_a_warning(read):
    batch, sink = pa.record_batch({"x": [1.0, 2.0], "label": [0, 1]}), io.BytesIO()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    assert len(read(sink.getvalue()).X) == 2
    with pytest.warns(StreamhsWarning, match="may be cut short after its 2 rows"):
        assert len(read(sink.getvalue()[:-8]).X) == 2


def test_fortran_order_is_unpacked_once(read, monkeypatch):
    X, y = np.asfortranarray(np.arange(120_000.0).reshape(-1, 4)), np.arange(30_000) % 2
    seeks, seek = [], zipfile.ZipExtFile.seek
    monkeypatch.setattr("zipfile.ZipExtFile.seek", lambda *a: seeks.append(a[1]) or seek(*a))
    np.testing.assert_array_equal(read(saved(np.savez_compressed, X=X, y=y)).X, X)
    assert not any(seeks)
    np.testing.assert_array_equal(read(gzip.compress(saved(np.save, X), 1), labels=False).X, X)


@pytest.mark.parametrize("values", [np.ones(4), np.ones((4, 2)) * 1j])
def test_a_sparse_array_that_is_no_real_matrix_is_refused(read, values):
    with pytest.raises(InputError, match="Save a matrix of real numbers"):
        read(saved(scipy.sparse.save_npz, scipy.sparse.coo_array(values)), labels=False)


def test_a_type_that_arrow_lacks_is_no_damage(read):
    frame = pl.DataFrame({"x": pl.Series([1, 2], dtype=pl.Int128), "label": [0, 1]})
    with pytest.raises(InputError, match="a type or a codec that Arrow cannot read"):
        read(saved(frame.write_ipc))


@pytest.mark.parametrize("method", ["to_parquet", "to_feather"])
def test_a_period_is_a_date(read, caplog, method):
    months = pd.period_range("2020-01", periods=2, freq="M")
    frame = pd.DataFrame({"x": [1, 2], "month": months, "label": [0, 1]})
    assert read(saved(getattr(frame, method))).schema.feature_names == ["x"]
    assert "dates: column 'month'" in caplog.text
