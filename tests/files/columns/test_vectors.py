import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamhs.support.errors import InputError

# Eighths are printed exactly, and 30 of them take NumPy several lines.
X = np.random.default_rng(0).integers(-999, 999, (400, 30)).astype("f4") / 8
LABELS = ["cat", "dog"] * 200
NAMES = [f"e[{j}]" for j in range(30)]
SPELLINGS = {
    "json": lambda row: json.dumps(row.tolist()),
    "tight json": lambda row: json.dumps(row.tolist(), separators=",:"),
    "numpy": str,
    "numpy on one line": lambda row: np.array2string(row, max_line_width=999),
    "numpy row of a matrix": lambda row: str(row[None]),
    "list of numpy scalars": lambda row: str(list(row)),
}


def spark(*vectors):
    fields = {"type": pa.int8(), "size": pa.int32()}
    fields |= {"indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
    table = pa.table({"v": pa.array(vectors, pa.struct(fields)), "y": [0, 1, 0][: len(vectors)]})
    pq.write_table(table, file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_vectors_as_text(read, spelling, header):
    frame = pd.DataFrame({"e": list(map(SPELLINGS[spelling], X)), "kind": LABELS})
    table = read(frame.to_csv(index=False, header=header))
    np.testing.assert_array_equal(table.X, X)
    assert (table.labels, table.schema.feature_names) == (LABELS, NAMES if header else None)


def test_a_vector_has_one_position(read):
    content = 'id,e,kind,z\n7,"[1, 2]",cat,3\n8,"[4, 5]",dog,6\n'
    assert read(content, label=2).X.tolist() == [[7, 1, 2, 3], [8, 4, 5, 6]]
    assert read(content, label=-2, drop=("1",)).X.tolist() == [[7, 3], [8, 6]]
    assert read(content, label=2, drop=("e[0]", "id")).X.tolist() == [[2, 3], [5, 6]]


def test_a_model_finds_its_vector_in_any_format(read):
    like = read(pd.DataFrame({"e": [[1, 2], [3, 4]], "a": [5, 6], "y": [0, 1]}).to_parquet()).schema
    for content in ("a,e\n7,[8 9]\n", '{"a": 7, "e": [8, 9]}\n'):
        assert read(content, like=like, labels=False).X.tolist() == [[8, 9, 7]]


def test_a_shortened_vector_is_an_error_unless_it_is_dropped(read):
    content = pd.DataFrame({"a": [1, 2], "e": list(np.ones((2, 1536))), "y": [0, 1]}).to_csv()
    with pytest.raises(InputError, match=r"column 'e': the vector was shortened with '\.\.\.'"):
        read(content)
    assert read(content, drop=("e",)).X.tolist() == [[1], [2]]
    with pytest.raises(InputError, match="shortened"):
        read(content, like=read("e,y\n[1 2],0\n[3 4],1\n").schema)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1 2 3]", "a list of length 3, where the other rows have 2"),
        ("[1 x]", "'x' is not a number"),
        ("[1 ... 2]", "the vector was shortened"),
    ],
)
def test_a_late_bad_vector_is_named_by_its_line(read, cell, message):
    with pytest.raises(InputError, match=f"line 40002, column 'e': {message}"):
        read("e,y\n" + "[1 2],0\n[3 4],1\n" * 20_000 + f"{cell},0\n")


def test_a_missing_vector_is_missing_values(read):
    table = read("e,y\n[1 2],0\n,1\n[3 nan],1\n[5 6],1\n", missing="mean")
    assert table.X.tolist() == [[1, 2], [3, 4], [3, 4], [5, 6]]


def test_tokens_and_tags_stay_left_out(read):
    content = "a,tokens,tags,y\n1,[1 2],[a b],0\n2,[1 2 3],[c d],1\n3,[1 2 3 4],[e f],1\n"
    assert read(content).schema.feature_names == ["a"]


def test_spark_vectors_dense_sparse_and_missing(read):
    sparse = {"type": 0, "size": 3, "indices": [0, 2], "values": [1, 2]}
    table = read(spark(sparse, {"type": 1, "values": [3, 4, 6]}, None), missing="mean")
    assert table.X.tolist() == [[1, 0, 2], [3, 4, 6], [2, 2, 4]]
    assert table.schema.feature_names == ["v[0]", "v[1]", "v[2]"]
    for indices in ([0, 3], [0]):
        with pytest.raises(InputError, match="row 1, column 'v': the vector's indices do not fit"):
            read(spark(sparse, sparse | {"indices": indices}))
