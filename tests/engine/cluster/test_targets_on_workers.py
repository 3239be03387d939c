"""Votes and answers give the same bits on workers as on one thread, and from a checkpoint."""

import distributed
import numpy as np
import pandas as pd
import zarr

import streamhs


def test_workers_and_a_checkpoint_change_no_bit(two_workers, tmp_path):
    store, votes, sheet = (tmp_path / name for name in ("rows.zarr", "votes.parquet", "sheet.csv"))
    streamhs.generate(store, 16_000, 128, classes=3, noise=0, memory="32MB")
    true, random = zarr.open_group(store)["y"][:], np.random.default_rng(0)
    rows = random.integers(16_000, size=48_000)
    labels = np.where(random.random(48_000) < 0.3, true.max(), true[rows])
    pd.DataFrame({"row": rows, "annotator": rows % 7, "label": labels}).to_parquet(votes)
    pd.DataFrame({"row": range(200), "corrected": true[:200]}).to_csv(sheet)

    def fit(**options):
        clf = streamhs.HalfspaceClassifier(memory="32MB", max_passes=2, **options)
        return clf.fit(streamhs.source(store, votes=votes, reviewed=sheet))

    alone = fit(n_jobs=1)
    with distributed.Client(two_workers.scheduler.address), distributed.get_task_stream() as tasks:
        shared = fit(checkpoint=tmp_path / "fit.checkpoint")
    resumed = fit(checkpoint=tmp_path / "fit.checkpoint")
    assert tasks.data
    assert alone.score(store) > 0.95
    assert resumed.n_passes_ < shared.n_passes_
    for clf in (shared, resumed):
        assert np.array_equal(clf.coef_, alone.coef_)
        assert clf.annotators_ == alone.annotators_
