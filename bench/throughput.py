"""The speed of a round, against the limit of the hardware and against dask.array."""

import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np

import streamhs
from bench.harness import Options, Record, best_seconds, seconds
from bench.rounds import TYPICAL_BAND, WIDEST_BAND, direction, half_width, rounds
from bench.stores import chunk_files, evict, read_files, repeating_store, rows_in, sum_mapped
from streamhs.engine.cluster.connection import connected
from streamhs.engine.memory_plan import wanted_threads
from streamhs.kernels.band_gradient import BINS, REACH

CORES = wanted_threads(None)


def run(options: Options) -> Iterator[Record]:
    size = options.size(1)
    with options.scratch() as folder:
        store = folder / "store.zarr"
        for features in (8, 64, 768):
            for dtype in ("float32", "float16", "int8"):
                n_bytes = repeating_store(store, size, features, dtype)
                facts = {"features": features, "dtype": dtype, "gib": n_bytes / 2**30}
                yield facts | _cached(store, n_bytes, rows_in(n_bytes, features, dtype), CORES)
                if (features, dtype) == (64, "float32"):
                    yield facts | _cached(store, n_bytes, rows_in(n_bytes, features), 1)
                    yield facts | _against_dask_array(store, n_bytes)
                    yield facts | _cold(store, n_bytes)
                shutil.rmtree(store)

        facts = {"features": 64, "dtype": "float32"}
        for codec in ("zstd", "blosc"):
            n_bytes = repeating_store(store, size, 64, compression=codec)
            yield facts | {"gib": n_bytes / 2**30} | _compressed(store, n_bytes, codec)
            shutil.rmtree(store)
        for case, gib in ((_whole_fit, 2), (partial(_on_workers, options.scheduler), 4)):
            n_bytes = repeating_store(store, options.size(gib), 64)
            yield facts | {"gib": n_bytes / 2**30} | case(store, n_bytes)
            shutil.rmtree(store)


def _compared(case: str, n_bytes: float, ours: float, against: str, theirs: float) -> Record:
    speeds = {"gb_per_s": n_bytes / ours / 1e9, "against_gb_per_s": n_bytes / theirs / 1e9}
    return {"case": case, "against": against, **speeds, "ratio": theirs / ours}


def _cached(store: Path, n_bytes: int, rows: int, threads: int) -> Record:
    limit = partial(sum_mapped, chunk_files(store), threads)
    with rounds(store, threads) as one_round:
        ours, widest, least = best_seconds(
            one_round, partial(one_round, WIDEST_BAND), limit, repeats=9
        )
    more = {"threads": threads, "rows_per_s": rows / ours, "widest_band_ratio": least / widest}
    return _compared("cached", n_bytes, ours, "summing the mapped bytes", least) | more


def _against_dask_array(store: Path, n_bytes: int) -> Record:
    X, y = (da.from_zarr(str(store), component=name) for name in "Xy")
    p = X @ direction(X.shape[1]).astype(X.dtype)
    inside = abs(p) <= half_width(TYPICAL_BAND)
    cells = da.clip((p + REACH) * (BINS / 2 / REACH), 0, BINS - 1).astype(int) + BINS * (y > 0)
    sums = (y * inside).astype(X.dtype) @ X, inside.sum(), ((p > 0) != (y > 0)).sum()
    sums += (da.bincount(cells, minlength=2 * BINS),)
    with rounds(store) as one_round:
        np.testing.assert_allclose(one_round().in_band, inside.sum().compute(), rtol=1e-4)
        ours, theirs = best_seconds(one_round, lambda: dask.compute(*sums), repeats=3)
    return _compared("cached", n_bytes, ours, "the same sums in dask.array", theirs)


def _cold(store: Path, n_bytes: int) -> Record:
    files = chunk_files(store)
    with rounds(store) as one_round:
        actions = one_round, partial(read_files, files, CORES)
        times = [[(evict(store), seconds(action))[1] for action in actions] for _ in range(7)]
    ours, read = np.median(times, axis=0)
    return _compared("cold", n_bytes, ours, "a cold read of the files", read)


def _compressed(store: Path, n_bytes: int, codec: str) -> Record:
    total = da.from_zarr(str(store), component="X").sum()
    with rounds(store) as one_round:
        ours, theirs = best_seconds(one_round, total.compute)
    return _compared(codec, n_bytes, ours, "from_zarr(...).sum()", theirs)


def _whole_fit(store: Path, n_bytes: int) -> Record:
    classifier = streamhs.HalfspaceClassifier("opgd").fit(store)
    limit = partial(sum_mapped, chunk_files(store), CORES)
    fit, least = best_seconds(lambda: classifier.fit(store), limit)
    per_pass = fit / classifier.n_passes_
    return _compared(
        "whole opgd fit, per pass", n_bytes, per_pass, "summing the mapped bytes", least
    )


def _on_workers(scheduler: str | None, store: Path, n_bytes: int) -> Record:
    workers = None if scheduler else CORES
    # The scheduler is chosen on opening, so the first of these stays on local threads.
    with rounds(store) as local, connected(scheduler, workers, None), rounds(store) as remote:
        ours, threads = best_seconds(remote, local, repeats=7)
    case = f"{workers} one-thread workers" if workers else "the given cluster"
    return _compared(case, n_bytes, ours, f"{CORES} local threads", threads)
