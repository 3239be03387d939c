import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from streamhs.data.dataset import Dataset
from streamhs.data.mapper import Mapper
from streamhs.data.reader import ArrayReader
from streamhs.engine.memory_plan import BLOCKS, MemoryPlan
from streamhs.kernels.csr import CsrMatrix
from streamhs.kernels.dense import DenseMatrix
from streamhs.model.feature_map import NO_FACTOR, Bumps, FeatureMap, Products, Ramps
from streamhs.model.map_record import map_from_json, map_to_json
from streamhs.model.schema import Schema

# Of four inputs, the last only passes through.
MAP = FeatureMap(
    4,
    Ramps.of([(0, 0, 10), (2, -4, 4)]),
    Ramps.of([(0, 2, 4)]),
    Products(Ramps.of([(0, 6, 2), (1, 0, 1)]), np.array([[0, 1, NO_FACTOR]])),
    Bumps(Ramps.of([(0, 0, 10), (2, 0, 4)]), np.array([[1.0], [2.0]]), np.ones((1, 1)), np.ones(1)),
)


def test_the_features_by_hand():
    (features,) = MAP.apply(np.array([[3, 1, 8, -7]]))
    assert features == pytest.approx([0.3, 1, 1, -7, 0.5, 0.75, np.exp(-(1.3**2))])
    assert list(MAP.sources())[4:] == [(0,), (0, 1), (0, 2)]


@pytest.mark.parametrize("stored", ["u1", "f2", "f4", "f8"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_compiled_code_agrees_with_numpy(stored, dtype, tolerance):
    X = np.random.default_rng(0).poisson(2, (30_000, 4)).astype(stored)
    mapped = Mapper(MAP, dtype)(DenseMatrix(X)).to_array()
    assert mapped.dtype == dtype and np.abs(mapped - MAP.apply(X)).max() < tolerance


def test_sparse_rows_get_the_same_features():
    X = np.random.default_rng(0).poisson(0.7, (200, 4)).astype(float)
    rows, kept = CsrMatrix.of(sparse.csr_array(X)), np.array([2, 3, 6])
    assert Mapper(MAP)(rows).to_array() == pytest.approx(MAP.apply(X), abs=1e-6)
    assert Mapper(MAP, kept=kept)(rows).to_array() == pytest.approx(MAP.apply(X)[:, kept], abs=1e-6)


def test_a_large_offset_costs_no_digits():
    timestamps = 1.7e9 + np.arange(5.0)[:, None]
    mapper = Mapper(FeatureMap(1, Ramps.of([(0, 1.7e9, 1.7e9 + 4)])))
    assert mapper(DenseMatrix(timestamps)).to_array().ravel().tolist() == [0, 0.25, 0.5, 0.75, 1]


def test_the_plan_counts_mapped_rows():
    rows = ArrayReader(np.broadcast_to(np.float32(0), (10**7, 4)))
    wide = replace(MAP, curves=Ramps.of([(0, j, j + 1) for j in range(1000)]))
    plan = MemoryPlan.of(Dataset(rows, None, Schema(4), mapper=Mapper(wide)), 10**8)
    assert plan.row_bytes == 4 * wide.n_features
    assert plan.max_threads * plan.block_rows * plan.row_bytes < BLOCKS * 10**8


def test_a_map_is_saved_whole():
    again, X = map_from_json(json.loads(json.dumps(map_to_json(MAP))), 4), np.eye(4) * 3
    assert np.array_equal(again.apply(X), MAP.apply(X))


@pytest.mark.parametrize(
    ("group", "key", "value"),
    [
        ("ranges", "columns", [0, 4]),
        ("curves", "ends", [2]),
        ("curves", "starts", []),
        ("products", "members", [[0, 2, -1]]),
        ("bumps", "sharpness", [1, 1]),
        ("bumps", "sharpness", [-1]),
    ],
)
def test_a_damaged_map_is_named(group, key, value):
    record = json.loads(json.dumps(map_to_json(MAP)))
    record[group][key] = value
    with pytest.raises(ValueError, match=f"feature_map.*{group}"):
        map_from_json(record, 4)
