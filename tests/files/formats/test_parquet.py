import datetime
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamhs.support.errors import BudgetError, DamageError, InputError
from streamhs.support.sizes import parse_memory


def saved(columns, **arguments):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink, **arguments)
    return sink.getvalue().to_pybytes()


def test_types(read):
    columns = {
        "a.b": pa.array([1, 2], pa.uint8()),
        "half": np.array([0.5, 1.5], np.float16),
        "flag": [True, False],
        "price": [Decimal("1.25"), Decimal("2.50")],
        "digits": pa.array(["7", " 8"]).dictionary_encode(),
        "day": [datetime.date(2024, 1, 1)] * 2,
        "image": [b"\xff\xd8", b"\xff\xd9"],
        "record": [{"x": 1}, {"x": 2}],
        "tokens": [[1], [2, 3]],
        "nothing": [None, None],
        "label": pa.array(["b", "a"]).dictionary_encode(),
    }
    table = read(saved(columns))
    assert table.X.tolist() == [[1, 0.5, 1, 1.25, 7], [2, 1.5, 0, 2.5, 8]]
    assert table.schema.feature_names == ["a.b", "half", "flag", "price", "digits"]
    assert table.labels == ["b", "a"]


@pytest.mark.parametrize("list_type", [pa.list_(pa.float32()), pa.list_(pa.int64(), 2)])
def test_an_embedding_is_a_column_for_each_item(read, list_type):
    embeddings = pa.array([[1, 2], [3, None], [5, 6]], list_type)
    table = read(saved({"e": embeddings, "label": [0, 0, 1]}), missing="drop")
    assert (table.X.tolist(), table.row.tolist()) == ([[1, 2], [5, 6]], [0, 2])
    assert table.schema.feature_names == ["e[0]", "e[1]"]


def test_missing_lists_and_labels_are_dropped(read):
    columns = {"e": [[1, 2], None, [3, 4], [5, 6], [7, 8]], "y": [0, 1, None, np.nan, 1]}
    assert read(saved(columns), missing="drop").row.tolist() == [0, 4]


def test_a_pandas_index_is_not_a_feature(read):
    frame = pd.DataFrame({"a": [1, 2], "kind": [0, 1]}, index=[9, 4])
    table = read(frame.to_parquet(index=True))
    assert (table.X.tolist(), table.labels) == ([[1], [2]], [0, 1])


def test_a_folder_partitioned_by_label(write, ingest, tmp_path):
    write(saved({"a": [1], "b": [2]}), "set/label=ham/part-0.parquet")
    write(saved({"b": [4.5], "a": [3]}), "set/label=spam/000000_0")
    write(saved({"a": pa.array([], pa.int8())}), "set/label=spam/empty.parquet")
    write(saved({"other": [1]}), "set/_temporary/attempt.parquet")
    write("", "set/_SUCCESS")
    table = ingest(tmp_path / "set")
    assert (table.X.tolist(), table.labels) == ([[1, 2], [3, 4.5]], ["ham", "spam"])


def test_row_groups_too_wide_for_the_budget_are_read_in_strips(read):
    X = np.random.default_rng(0).standard_normal((30_000, 40), np.float32)
    columns = {f"x{j}": X[:, j] for j in range(40)} | {"label": X[:, 0] > 0}
    table = read(saved(columns, row_group_size=25_000))
    np.testing.assert_array_equal(table.X, X)
    np.testing.assert_array_equal(table.y, X[:, 0] > 0)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, 3, None], "row 3, column 'a': the value is missing"),
        (["1", "2", "3", "x"], "row 3, column 'a': 'x' is not a number"),
        ([[1, 2], [1, 2], [1, 2], [1]], "row 3, column 'a': a list of length 1"),
    ],
)
def test_faults_give_their_row(read, cells, message):
    with pytest.raises(InputError, match=message):
        read(saved({"a": cells, "label": [0, 1, 0, 1]}, row_group_size=2))


def test_a_truncated_file_is_damage(read):
    with pytest.raises(DamageError, match="not a whole, readable Parquet file"):
        read(saved({"a": [1, 2], "label": [0, 1]})[:-20])


def test_a_list_is_dropped_by_its_name(read):
    table = read(saved({"e": [[1, 2], [3, 4]], "a": [5, 6], "y": [0, 1]}), drop=("e",))
    assert table.X.tolist() == [[5], [6]]


def test_metadata_beyond_the_budget_is_refused_with_a_memory_that_will_do(read):
    X = np.arange(30_000, dtype="f4").reshape(150, 200)
    content = saved({f"x{j}": X[:, j] for j in range(200)} | {"y": X[:, 0] > 0}, row_group_size=1)
    with pytest.raises(BudgetError, match="larger row groups") as refusal:
        read(content)
    need = re.search(r"needs a memory of (\S+),", str(refusal.value))[1]
    np.testing.assert_array_equal(read(content, memory=parse_memory(need)).X, X)
