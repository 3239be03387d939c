"""The data behind the files in tests/format_3.

Release 0.3.0 wrote them with `PYTHONPATH=tests python -m release.format_3_cases`. Any other version
refuses to. The rows must never change, since a checkpoint is refused for other data.
"""

import json
import lzma
import pickle
import shutil
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from release import format_2_cases
from release.format_2_cases import MEMORY, NOISE
from release.pins import FORMAT_3

import streamhs

ROLES = {"id": "id", "group": "customer", "time": "day"}
ENCODINGS = {"day": "date", "text": "subwords"}
# Each store's format, and how it was ingested from tickets.csv.
STORES = {
    "roles": (2, {"label": "team", "drop": ["text", "version"], **ROLES}),
    "terms": (
        3,
        {"label": "team", "drop": ["id", "version"], "encode": ENCODINGS, "layout": "sparse"},
    ),
    "typed": (3, {"label": "version", "label_type": "text"}),
}
TYPED_BATCH_ROWS = 100

# Each model's format, its store, its parameters and its options for `source`.
MODELS = {
    "bumps": (3, "roles", {"boundary": "curved", "positive": "billing"}, {}),
    "additive": (3, "roles", {"boundary": "additive"}, {}),
    "terms": (3, "terms", {}, {}),
    "typed": (3, "typed", {}, {}),
    "products": (3, "typed", {"boundary": "curved"}, {}),
    "votes": (2, "roles", {}, {"votes": "votes.csv", "reviewed": "sheet.csv"}),
}
METHODS = "predict", "decision_function", "predict_proba"
SHOWN_ROWS = 6

# Each stream's kind of rows, parameters and batches, and the class of the state that it reaches.
# At MEMORY, a stream's pilot is at most 16,384 rows.
LATE = [6000] * 3 + [9]
STREAMS = {
    "pilot": ("many", {}, [500, 500, 9], "NoneType"),
    "summary": ("two", {"half_life": 20_000}, LATE, "Summarised"),
    "sparse_steps": ("sparse", {}, LATE, "SteppedStream"),
    "dense_steps": ("wide", {}, LATE, "SteppedStream"),
}
# Each unfinished fit's kind of rows, their number, and its parameters.
FITS = {
    "summary": ("two", 400_000, {}),
    "sparse_steps": ("sparse", 400_000, {"lanes": 2, "max_passes": 2}),
    "dense_steps": ("wide", 40_000, {"max_passes": 2}),
}
WIDE_CLASSES, WIDE_FEATURES, DISTINCT_WIDE_ROWS = 48, 48, 960
SPARSE_COLUMNS = 8000


def _widened(kind, X, y):
    """A model of so many sparse columns is too large for a summary."""
    if kind == "sparse":
        X.resize(X.shape[0], SPARSE_COLUMNS)
    return X, y


def true_rows(kind, n_rows, seed):
    """Those of format 2, or "wide" ones, whose dense model is too large for a summary."""
    if kind != "wide":
        return _widened(kind, *format_2_cases.true_rows(kind, n_rows, seed))
    random = np.random.RandomState(seed)
    y = random.randint(WIDE_CLASSES, size=n_rows, dtype=np.int64)
    X = (
        random.randint(2, size=(n_rows, WIDE_FEATURES), dtype=np.int64)
        + 8 * np.eye(WIDE_CLASSES)[y]
    )
    return X.astype(np.float32), y


def noisy_rows(kind, n_rows, seed=0):
    if kind != "wide":
        return _widened(kind, *format_2_cases.noisy_rows(kind, n_rows, seed))
    X, y = true_rows(kind, DISTINCT_WIDE_ROWS, seed)
    is_wrong = np.random.RandomState(seed + 1000).rand(n_rows) < NOISE
    order = np.arange(n_rows) % DISTINCT_WIDE_ROWS
    return X[order], (y[order] + is_wrong) % WIDE_CLASSES


def fit_with(checkpoint, name):
    kind, n_rows, parameters = FITS[name]
    clf = streamhs.HalfspaceClassifier(memory=MEMORY, checkpoint=checkpoint, **parameters)
    return clf.fit(*noisy_rows(kind, n_rows))


def tickets():
    return pd.read_csv(FORMAT_3 / "tickets.csv", dtype={"id": str, "version": str})


def scores(clf, X):
    return {name: getattr(clf, name)(X)[:SHOWN_ROWS].tolist() for name in METHODS}


def account(clf):
    """What a fitted classifier tells beside its scores, in JSON's types."""
    facts = {
        "classes": clf.classes_.tolist(),
        "validation": clf.validation_,
        "annotators": getattr(clf, "annotators_", None),
        "stop_reason": clf.stop_reason_,
        "rounds": clf.n_iter_,
    }
    return json.loads(json.dumps(facts))


def _write_tables():
    """Teams follow oblique waves, which take bumps, and versions a product of two columns."""
    random, n = np.random.RandomState(0), 600
    age, size, load = random.normal(size=(3, n)).round(2)
    is_billing = np.cos(1.5 * (age + size + load)) > 0.3
    codes = np.where(is_billing, 0, 1 + (load > 0))
    teams, cues = np.array([["billing", "login", "shipping"], ["invoice", "locked", "parcel"]])
    table = pd.DataFrame({"id": [f"{row:04}" for row in range(n)], "age": age, "size": size})
    table = table.assign(
        load=load,
        customer=[f"c{number}" for number in random.randint(40, size=n)],
        day=np.datetime64("2024-01-01") + np.arange(n) // 10,
        text=np.char.add(random.choice(["my ", "the "], n), cues[codes]),
        version=np.array(["07", "4.1", "4.10"])[np.where(load > 0.8, 2, age * size > 0)],
        team=teams[codes],
    )
    table.to_csv("tickets.csv", index=False)

    rows, annotators = np.arange(n).repeat(2), random.randint(4, size=2 * n)
    is_guess = random.rand(2 * n) < np.array([0.1, 0.2, 0.3, 1.0])[annotators]
    labels = teams[np.where(is_guess, random.randint(3, size=2 * n), codes[rows])]
    votes = {"row": rows, "annotator": annotators, "label": labels}
    pd.DataFrame(votes).to_csv("votes.csv", index=False)


def _write_stores():
    for name in ("roles", "terms"):
        streamhs.ingest("tickets.csv", f"{name}.zarr", **STORES[name][1])

    table = tickets()[["age", "size", "load", "version"]]
    append = partial(streamhs.ingest, append=True, **STORES["typed"][1])
    append(table[:-TYPED_BATCH_ROWS], "typed.zarr")
    shutil.copytree("typed.zarr", "killed.zarr")
    append(table[-TYPED_BATCH_ROWS:], "typed.zarr")

    from streamhs.storage.transactions import Transaction

    move_in = Transaction._move_in_root

    def stop_before_the_commit(change, file):
        if file.name == "zarr.json":
            raise streamhs.StorageError("killed")
        move_in(change, file)

    with (
        patch.multiple(
            Transaction, _move_in_root=stop_before_the_commit, _undo_append=lambda *_: None
        ),
        suppress(streamhs.StorageError),
    ):
        append(table[-TYPED_BATCH_ROWS:], "killed.zarr")
    for leftover in Path().glob(".killed.zarr.*"):
        shutil.rmtree(leftover)


def _write_models():
    votes = streamhs.source("roles.zarr", votes="votes.csv")
    first = streamhs.HalfspaceClassifier().fit(votes)
    streamhs.audit(first, votes, top=40, spot_checks=60, out="sheet.csv")
    sheet = pd.read_csv("sheet.csv", dtype=str)
    sheet["corrected"] = tickets()["team"].to_numpy()[sheet["row"].astype(int)]
    sheet.to_csv("sheet.csv", index=False)

    expected = {}
    for name, (_, store, parameters, options) in MODELS.items():
        clf = streamhs.HalfspaceClassifier(**parameters)
        clf.fit(streamhs.source(f"{store}.zarr", **options)).save(f"{name}.json")
        Path(f"{name}.pickle.xz").write_bytes(lzma.compress(pickle.dumps(clf)))
        expected[name] = {
            "scores": scores(clf, "tickets.csv"),
            "account": account(clf),
            "reasons": streamhs.explain(clf, tickets()[:SHOWN_ROWS])["reason_1"].to_pylist(),
        }
    Path("expected.json").write_text(json.dumps(expected))


def _write_streams():
    folder, expected = Path("streams"), {}
    folder.mkdir()
    for name, (kind, parameters, sizes, state) in STREAMS.items():
        clf = streamhs.HalfspaceClassifier(memory=MEMORY, **parameters)
        X, y = noisy_rows(kind, sum(sizes))
        for stop, size in zip(np.cumsum(sizes), sizes, strict=True):
            clf.partial_fit(X[stop - size : stop], y[stop - size : stop], classes=np.unique(y))
        assert type(clf._stream.state).__name__ == state and clf._stream.waiting, name
        (folder / f"{name}.pickle.xz").write_bytes(lzma.compress(pickle.dumps(clf)))
        expected[name] = scores(clf, true_rows(kind, 2, seed=1)[0])
    (folder / "expected.json").write_text(json.dumps(expected))


def _write_checkpoints():
    """Each fit is interrupted once it has saved its first wave, or its first steps."""
    from streamhs.engine.journal import Journal

    record, folder = Journal.record, Path("unfinished")
    folder.mkdir()
    for name in FITS:
        last_job = "ReadWave" if name == "summary" else "Step"

        def record_and_stop(journal, job, *arguments, last_job=last_job, **options):
            record(journal, job, *arguments, **options)
            if last_job in str(job.key[0]):
                raise KeyboardInterrupt

        path = folder / f"{name}.db"
        with patch.object(Journal, "record", record_and_stop), suppress(KeyboardInterrupt):
            fit_with(path, name)
            raise AssertionError(f"{name} saved no {last_job}")
        path.with_suffix(".db.xz").write_bytes(lzma.compress(path.read_bytes()))
        path.unlink()


if __name__ == "__main__":
    assert streamhs.__version__ == "0.3.0"
    FORMAT_3.mkdir()
    with chdir(FORMAT_3):
        _write_tables()
        _write_stores()
        _write_models()
        _write_streams()
        _write_checkpoints()
