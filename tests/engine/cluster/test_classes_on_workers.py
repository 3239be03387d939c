"""Many classes give the same bits on workers as on one thread, and from a checkpoint."""

import distributed
import numpy as np
import pytest

import streamhs


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize("solver", ["auto", "convex"])
def test_workers_and_a_checkpoint_change_no_bit(solver, fit, two_workers, tmp_path):
    store, checkpoint = tmp_path / "rows.zarr", tmp_path / "fit.checkpoint"
    streamhs.generate(store, 40_000, 64, classes=5, memory="32MB")
    alone = fit(store, solver=solver, n_jobs=1)
    with distributed.Client(two_workers.scheduler.address), distributed.get_task_stream() as tasks:
        shared = fit(store, solver=solver, checkpoint=checkpoint)
    resumed = fit(store, solver=solver, checkpoint=checkpoint)
    assert tasks.data
    assert resumed.training["passes"] == 0
    for model in (shared, resumed):
        assert np.array_equal(model.coef, alone.coef)
        assert np.array_equal(model.intercept, alone.intercept)
