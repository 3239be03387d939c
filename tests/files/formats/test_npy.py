import io

import numpy as np
import pytest

from streamhs.model.schema import Schema
from streamhs.support.errors import DamageError, InputError


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f2", ">f8", "u1", "?"])
def test_every_layout_gives_the_same_rows(read, order, dtype):
    array = np.random.default_rng(0).integers(0, 2, (3000, 30))
    table = read(saved(array.astype(dtype, order=order)))
    np.testing.assert_array_equal(table.X, array[:, :-1])
    assert table.labels == array[:, -1].tolist()


def test_records_have_names(read):
    array = np.array([("b", 1, 2.5), ("a", 3, 4.5)], [("y", "U1"), ("p", ">i4"), ("q", "f4")])
    table = read(saved(array))
    assert (table.X.tolist(), table.labels) == ([[1, 2.5], [3, 4.5]], ["b", "a"])
    assert table.schema.feature_names == ["p", "q"]


def test_features_alone_are_predicted(read):
    assert read(saved(np.eye(2)), like=Schema(2), labels=False).X.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(3), r"shape \(3,\)"),
        (np.zeros((2, 2, 2)), r"shape \(2, 2, 2\)"),
        (np.array([[1, None]]), "object"),
        (np.array([[1, 0], [np.inf, 1]]), r"row 1, column 0.*infinite"),
    ],
)
def test_faults_are_named(read, array, message):
    with pytest.raises(InputError, match=message):
        read(saved(array))


def test_a_truncated_file_is_damage(read):
    with pytest.raises(DamageError, match="ends before its rows"):
        read(saved(np.eye(2))[:-1])
    with pytest.raises(DamageError, match="damaged header"):
        read(saved(np.eye(2)).replace(b"}", b" "))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_field_names_in_every_version(read, version):
    names = ["größe", "温度\\" if version == (3, 0) else "b"]
    records = np.array([(1, 2, 0), (3, 4, 1)], [(name, "f4") for name in [*names, "label"]])
    file = io.BytesIO()
    np.lib.format.write_array(file, records, version)
    table = read(file.getvalue())
    assert (table.schema.feature_names, table.X.tolist()) == (names, [[1, 2], [3, 4]])
