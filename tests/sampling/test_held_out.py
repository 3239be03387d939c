import numpy as np
import pytest

from streamhs.data.block import Block
from streamhs.kernels.dense import DenseMatrix
from streamhs.sampling.held_out import HeldOut, Role, choosing_folds, reporting_folds


def block(codes, **columns):
    return Block(DenseMatrix(np.zeros((len(codes), 1))), codes, None, range(len(codes)), **columns)


def test_roles_have_their_shares_and_a_rare_class_gets_more():
    n = 400_000
    codes = (np.arange(n) % 500 == 0).astype(np.uint8)
    rows = block(codes)
    held_out = HeldOut.of(tuple(np.bincount(codes)), 4000, 0.25, seed=3)
    roles = held_out.roles(rows)
    assert np.mean(roles == Role.CHOOSING) == pytest.approx(0.25, abs=0.005)
    reporting = held_out.standing_for_all(rows.take(roles == Role.REPORTING))
    assert np.bincount(reporting.codes) == pytest.approx([4000, 100], rel=0.25)
    assert np.average(reporting.codes, weights=reporting.weights) == pytest.approx(0.002, rel=0.25)
    np.testing.assert_array_equal(held_out.roles(rows.cut(slice(1000, 2000))), roles[1000:2000])


def test_folds_part_the_rows_and_share_each_class():
    codes = np.repeat([0, 1, 2], [30, 9, 3])
    folds = choosing_folds(block(codes), seed=0)
    assert (sum(folds) == 1).all()
    assert [np.bincount(codes[fold]).tolist() for fold in folds] == [[10, 3, 1]] * 3


@pytest.mark.parametrize(("rows", "reporting"), [(3, 3), (100, 100), (2500, 1000), (20_000, 4000)])
def test_few_rows_all_take_a_turn_at_reporting(rows, reporting):
    assert sum(reporting_folds(block(np.zeros(rows, int)), seed=0)).sum() == reporting
