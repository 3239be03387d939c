"""The rows behind the appended stores, streams and unfinished fits in tests/format_2.

As a script, release 0.2.0 ran this to write those files. The rows must never change, since a
checkpoint is refused for other data. NumPy has frozen `RandomState`, so they will not.
"""

import json
import lzma
import pickle
import shutil
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import scipy.sparse

import streamhs

MEMORY, NOISE = "32MB", 0.1
CLASSES = {"two": 2, "many": 4, "sparse": 2, "sparse_many": 3}
# The rows repeat, so that the files which hold them compress well.
DISTINCT_ROWS = 2000
# The batches that each pickle had seen. A stream starts its learner after 16,384 rows.
STAGES = {"one_class": [300], "early": [500, 500, 9], "late": [6000] * 4 + [9]}
# The default solver had a route for each kind of rows.
FITS = [
    *(("auto", kind) for kind in CLASSES),
    ("convex", "many"),
    ("convex", "sparse"),
    ("opgd", "two"),
]
# At MEMORY, a fit reads this many rows in waves.
CHECKPOINT_ROWS = 400_000
WORDS, WORDS_PER_ROW, TELLING_WORDS = 1100, 6, 10


def true_rows(kind, n_rows, seed):
    """Features, and labels that a halfspace gets nearly all right."""
    random = np.random.RandomState(seed)
    y = random.randint(CLASSES[kind], size=n_rows, dtype=np.int64)
    if not kind.startswith("sparse"):
        X = random.randint(-8, 9, (n_rows, 4), np.int64) + 20 * np.eye(4)[y]
        return X.astype(np.float32), y
    words = random.randint(100, WORDS, (n_rows, WORDS_PER_ROW), np.int64)
    words[:, :2] = TELLING_WORDS * y[:, None] + words[:, :2] % TELLING_WORDS
    words[:, 2:] -= words[:, 2:] % 10  # Most columns stay unused, as hashed ones do.
    cells = np.arange(n_rows).repeat(WORDS_PER_ROW), words.ravel()
    return scipy.sparse.csr_array((np.ones(words.size, np.float32), cells), (n_rows, WORDS)), y


def noisy_rows(kind, n_rows, seed=0):
    X, y = true_rows(kind, DISTINCT_ROWS, seed)
    is_wrong = np.random.RandomState(seed + 1000).rand(n_rows) < NOISE
    order = np.arange(n_rows) % DISTINCT_ROWS
    return X[order], (y[order] + is_wrong) % CLASSES[kind]


def ticket_batches():
    table = pd.read_csv(Path(__file__).parents[1] / "format_2" / "tickets.csv", dtype={"id": str})
    is_first = (table["team"] != "login") & (table["plan"] == "pro")
    first, rest = table[is_first][:10], table[~is_first]
    return [
        first,
        rest[:20].assign(age=lambda t: t["age"].mask(t.index == t.index[3])),
        rest[20:25],
    ]


def fit_with(checkpoint, solver, kind):
    clf = streamhs.HalfspaceClassifier(solver, memory=MEMORY, checkpoint=checkpoint)
    return clf.fit(*noisy_rows(kind, CHECKPOINT_ROWS))


def _write_streams(folder):
    expected = {}
    for kind, n_classes in CLASSES.items():
        for stage, sizes in STAGES.items():
            clf, (X, y) = streamhs.HalfspaceClassifier(memory=MEMORY), noisy_rows(kind, sum(sizes))
            if stage == "one_class":
                X, y = X[y == 0], y[y == 0]
            for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
                rows = slice(stop - size, stop)
                clf.partial_fit(X[rows], y[rows], classes=range(n_classes))
            stream = clf._stream
            assert (stream.dtype is None) == kind.startswith("sparse")
            assert (stream.learner is not None) == (stage == "late")
            assert bool(stream.waiting) == (stage != "one_class")
            (folder / f"{kind}-{stage}.pickle.xz").write_bytes(lzma.compress(pickle.dumps(clf)))
            X = true_rows(kind, 4, 1)[0]
            methods = "predict", "decision_function", "predict_proba"
            expected[f"{kind}-{stage}"] = {m: getattr(clf, m)(X).tolist() for m in methods}
    (folder / "expected.json").write_text(json.dumps(expected))


def _write_checkpoints(folder):
    """Each fit is interrupted after half of the results that it would save."""
    from streamhs.engine.journal import Journal

    record, n_saved, limit = Journal.record, 0, None

    def record_or_stop(*arguments, **options):
        nonlocal n_saved
        record(*arguments, **options)
        if (n_saved := n_saved + 1) == limit:
            raise KeyboardInterrupt

    Journal.record = record_or_stop
    for solver, kind in FITS:
        path, n_saved, limit = folder / f"{solver}-{kind}.db", 0, None
        fit_with(path, solver, kind)
        path.unlink()
        print(solver, kind, n_saved, flush=True)
        n_saved, limit = 0, (n_saved + 1) // 2
        with suppress(KeyboardInterrupt):
            fit_with(path, solver, kind)
        path.with_suffix(".db.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()


def _write_appended_stores(folder):
    """Each has had a new class, a dropped row and a new category, which re-keys its chunks."""
    from streamhs.data.zarr.growth import GrowingStore

    files = [folder / f"{number}.csv" for number in range(3)]
    for batch, path in zip(ticket_batches(), files, strict=True):
        batch.to_csv(path, index=False)
    options = {"encode": {"plan": "category"}, "keep": "id", "drop": "text", "weight": "weight"}
    options |= {"append": True, "label": "team", "missing": "drop"}
    for layout in ("dense", "sparse"):
        for path in files:
            streamhs.ingest(path, folder / f"{layout}.zarr", layout=layout, **options)

    write = GrowingStore._write

    def stop_before_the_commit(store, key, metadata):
        if key == "zarr.json" and "appending" not in metadata["attributes"]:
            raise streamhs.StorageError("killed")
        write(store, key, metadata)

    shutil.copytree(folder / "dense.zarr", folder / "killed.zarr")
    with (
        patch.multiple(GrowingStore, _write=stop_before_the_commit, undo_unfinished=lambda _: None),
        suppress(streamhs.StorageError),
    ):
        streamhs.ingest(files[0], folder / "killed.zarr", **options)


if __name__ == "__main__":
    assert streamhs.__version__ == "0.2.0"
    writers = {
        "appended": _write_appended_stores,
        "streams": _write_streams,
        "unfinished": _write_checkpoints,
    }
    for name, write in writers.items():
        Path(name).mkdir()
        write(Path(name))
