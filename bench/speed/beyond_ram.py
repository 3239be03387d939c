"""A default fit of a store that is larger than this machine's memory."""

from collections.abc import Iterator

import psutil

import streamhs
from bench.harness import GIB, Options, Record, seconds
from bench.processes import measured
from bench.speed.cases import two_classes
from bench.stores import chunk_files, evict, read_files, rows_in
from streamhs.engine.memory_plan import wanted_threads
from streamhs.support.gaussian import disagreement

FEATURES, NOISE = 64, 0.05


def run(options: Options) -> Iterator[Record]:
    n_bytes = options.size(round(psutil.virtual_memory().total * 1.2 / GIB), 1)
    with options.scratch() as folder:
        store, tiny, model = folder / "store.zarr", folder / "tiny.zarr", folder / "model.json"
        streamhs.generate(tiny, 1000, FEATURES)
        for compiling in (two_classes(options, "far", gib=1).store(options), tiny):
            measured("fit", compiling, "-o", model)
        idle = measured("fit", tiny, "-o", model).peak_bytes
        oracle = streamhs.generate(store, rows_in(n_bytes, FEATURES), FEATURES, NOISE, "far")

        evict(store)
        read = seconds(lambda: read_files(chunk_files(store), wanted_threads(None)))
        evict(store)
        time, peak, result = measured("fit", store, "-o", model)
        fitted = streamhs.load(model)
    yield {
        "gib": n_bytes / GIB,
        "rows": result["rows"],
        "passes": result["passes"],
        "seconds": time,
        "cold_read_seconds": read,
        "ratio": time / read,
        "peak_above_idle_mb": (peak - idle) / 1e6,
        "disagreement": disagreement(fitted.coef_[0], fitted.intercept_[0], oracle.coef, 0.0),
    }
