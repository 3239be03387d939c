"""A thousand classes in a store of several times the budget, against SGD for as long."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import numpy as np
import zarr
from sklearn.linear_model import SGDClassifier

import streamhs
from bench.harness import Options, Record
from bench.processes import measured
from streamhs.data.synthetic.oracle import write_examples

ORACLE = streamhs.Oracle(768, 0.2, "uniform", classes=1000, overlap=0.2, correlation=0.5)
TESTED_ROWS = 20_000
SGD_ROWS = 2048
# Each setting is tried for this share of the time, which is not charged to the rival.
TRIAL_SHARE = 0.1
SGD_SETTINGS = [
    {"loss": loss, "learning_rate": "constant", "eta0": rate}
    for loss in ("hinge", "log_loss")
    for rate in (1e-3, 1e-2)
]


def run(options: Options) -> Iterator[Record]:
    oracle = replace(ORACLE, features=128, classes=20) if options.quick else ORACLE
    rows, memory = (250_000, 32 * 10**6) if options.quick else (500_000, 256 * 10**6)
    test = replace(oracle, noise=0).sample(TESTED_ROWS, draw=1)[:2]
    least = np.mean((test[0] @ oracle.coef.T).argmax(axis=1) != test[1])
    case = {"store_mb": rows * oracle.features * 2 / 1e6, "memory_mb": memory / 1e6}
    with options.scratch() as folder:
        store, tiny, model = folder / "store.zarr", folder / "tiny.zarr", folder / "model.json"
        streamhs.generate(tiny, 300, 4, classes=3, dtype="float16")
        idle = min(measured("fit", tiny, "-o", model).peak_bytes for _ in range(2))
        write_examples(oracle, store, rows, dtype="float16", memory=memory)
        allowed, peak, result = measured("fit", store, "-o", model, "--memory", memory)
        error = 1 - streamhs.load(model).score(*test)
        costs = {"passes": result["passes"], "peak_above_idle_mb": (peak - idle) / 1e6}
        ours = {"fitter": "streamhs", "seconds": allowed, "error": error, "least_error": least}
        yield case | ours | costs

        trials = [_sgd(store, oracle, TRIAL_SHARE * allowed, s)[0] for s in SGD_SETTINGS]
        best = SGD_SETTINGS[np.argmax([trial.score(*test) for trial in trials])]
        rival, rows_seen = _sgd(store, oracle, allowed, best)
        costs = {"passes": rows_seen / rows, "peak_above_idle_mb": None}
        yield case | ours | costs | {"fitter": "SGDClassifier", "error": 1 - rival.score(*test)}


def _sgd(
    store: Path, oracle: streamhs.Oracle, allowed: float, settings: Record
) -> tuple[SGDClassifier, int]:
    group = zarr.open_group(store, mode="r")
    model, rows_seen = SGDClassifier(n_jobs=-1, shuffle=False, **settings), 0
    starts, deadline = cycle(range(0, group["y"].shape[0], SGD_ROWS)), time.monotonic() + allowed
    while time.monotonic() < deadline:
        rows = slice(start := next(starts), start + SGD_ROWS)
        X, y = group["X"][rows].astype(np.float32), group["y"][rows]
        model.partial_fit(X, y, classes=np.arange(oracle.classes))
        rows_seen += len(y)
    return model, rows_seen
