"""Time, passes, peak memory and error of whole fits, each in a process of its own."""

import multiprocessing
import os
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import streamhs
from bench.fitters import FITTERS
from bench.harness import Options, Record, best_seconds
from bench.processes import peak_bytes
from bench.stores import rows_in

NOISE, THRESHOLD = 0.05, 1.0
PREPARING_CAP = 600
# Work shorter than this many seconds is repeated, and its best time kept.
REPEATED_BELOW, REPEATS = 15, 3

EVERYONE = tuple(FITTERS)
ESSENTIAL = ("streamhs", "SGDClassifier, one epoch", "LogisticRegression, in memory")
# Vowpal Wabbit would first need 13 GB of text, so it runs only on the small store.
LARGE = tuple(name for name in FITTERS if not name.startswith("Vowpal"))
CASES = (
    (0.25, 64, "float32", "far", EVERYONE),
    (0.25, 64, "float32", "margin", ESSENTIAL),
    (4, 64, "float32", "far", LARGE),
    (4, 64, "float32", "margin", ESSENTIAL),
    (4, 768, "float16", "far", ESSENTIAL),
)


def run(options: Options) -> Iterator[Record]:
    for gib, features, dtype, adversary, fitters in CASES:
        if options.quick and gib > 1 and features == 64:
            continue  # At the quick size, this is an earlier case again.
        n_bytes = options.size(gib)
        with options.scratch() as folder:
            store, rows = folder / "store.zarr", rows_in(n_bytes, features, dtype)
            oracle = streamhs.generate(
                store, rows, features, NOISE, adversary, THRESHOLD, dtype=dtype
            )
            os.sync()  # Or the first fitter would share the machine with the writing.
            X, y, flipped = oracle.sample(min(2**27 // features, 10**6), draw=1)
            case = {
                "gib": n_bytes / 2**30,
                "features": features,
                "dtype": dtype,
                "noise": adversary,
            }
            for name in fitters:
                record = _in_own_process(name, store, options.time_cap)
                if "coef" in record:
                    wrong = (X @ record.pop("coef").astype("f4") + record.pop("intercept") > 0) != (
                        y > 0
                    )
                    record |= {"error": wrong.mean(), "planted_error": flipped.mean()}
                yield case | {"fitter": name} | record
    yield from _small_data()


def _in_own_process(name: str, store: Path, cap: float) -> Record:
    context = multiprocessing.get_context("spawn")
    results, sender = context.Pipe(duplex=False)
    process = context.Process(target=_measure, args=(name, store, sender))
    process.start()
    sender.close()
    record: Record = {"cap": cap}
    try:
        for limit in (PREPARING_CAP, cap, 2 * REPEATS * REPEATED_BELOW):
            if not results.poll(limit):
                break
            record |= results.recv()
    except EOFError:
        record["failure"] = "its process died"
    process.kill()
    process.join()
    return record


def _measure(name: str, store: Path, results: Connection) -> None:
    warnings.simplefilter("ignore")
    try:
        started = time.perf_counter()
        work = FITTERS[name](store)
        results.send({"preparing_seconds": time.perf_counter() - started})
        started = time.perf_counter()
        coef, intercept, passes = work()
        first = time.perf_counter() - started
        model = {"coef": np.asarray(coef), "intercept": float(intercept), "passes": passes}
        results.send({"seconds": first, "peak_mb": peak_bytes() / 1e6} | model)
        again = best_seconds(work, repeats=REPEATS) if first < REPEATED_BELOW else []
        results.send({"seconds": min([first, *again])})
    except Exception as error:
        for _ in range(3):
            results.send({"failure": f"{type(error).__name__}: {error}"[:120]})


def _small_data() -> Iterator[Record]:
    oracle = streamhs.Oracle(16, NOISE, "far", THRESHOLD)
    X, y, _ = oracle.sample(20_000)
    X, (X_fresh, y_fresh, flipped) = StandardScaler().fit_transform(X), oracle.sample(200_000, 1)
    models = dict(
        zip(ESSENTIAL[::2], (streamhs.HalfspaceClassifier(), LogisticRegression()), strict=True)
    )
    case = {"gib": X.nbytes / 2**30, "features": 16, "dtype": "float32", "noise": "far"}
    for name, model in models.items():
        (best,) = best_seconds(lambda model=model: model.fit(X, y))
        errors = {"error": 1 - model.score(X_fresh, y_fresh), "planted_error": flipped.mean()}
        yield case | {"fitter": name, "seconds": best} | errors
