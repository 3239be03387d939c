import distributed
import numpy as np

import streamhs


def test_workers_map_their_blocks_to_the_same_bits(two_workers, tmp_path):
    streamhs.generate(store := tmp_path / "rows.zarr", 40_000, 4, memory="32MB")
    clf = streamhs.HalfspaceClassifier("convex", boundary="additive", memory="32MB", alpha=1e-3)
    alone = clf.fit(store).coef_
    with distributed.Client(two_workers.scheduler.address), distributed.get_task_stream() as tasks:
        shared = clf.fit(store).coef_
    assert tasks.data and alone.shape[1] > 4
    assert np.array_equal(alone, shared)
