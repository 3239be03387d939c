"""The three shapes of data, and fits of them on this machine's threads."""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np

import streamhs
from bench import sparse_rows
from bench.cluster.network import NoNetworkError, private_network
from bench.cluster.tables import SHAPES
from bench.harness import GIB, Options, Record
from bench.stores import rows_in
from streamhs.data.zarr.csr_store import CsrAppender
from streamhs.data.zarr.store_writer import new_store
from streamhs.storage.targets import require_free_space
from streamhs.support.sizes import parse_memory

LANES, TEST_ROWS = 16, 100_000


@dataclass(frozen=True)
class Case:
    shape: str
    store: Path
    n_bytes: int
    memory: str
    test: Callable[[], tuple[Any, Any]]
    """Fresh rows and their true labels."""

    @classmethod
    def made(cls, shape: str, folder: Path, n_bytes: int) -> "Case":
        """A small store gets a small budget, so that it is still many times the working set."""
        store = folder / "stores" / f"{SHAPES.index(shape)}.zarr"
        store.parent.mkdir(parents=True, exist_ok=True)
        require_free_space(store, n_bytes)
        memory = "1GB" if n_bytes >= 2 * GIB else "400MB" if shape == "sparse" else "64MB"
        if shape == "sparse":
            _write_sparse(store, n_bytes // sparse_rows.ROW_BYTES, parse_memory(memory))
            test = lambda: sparse_rows.sample(TEST_ROWS, 0)[::2]  # noqa: E731
        else:
            d, classes = (64, 2) if shape == "two classes" else (384, 100)
            streamhs.generate(store, rows_in(n_bytes, d), d, classes=classes, memory=memory)
            clean = streamhs.Oracle(d, 0.0, classes=classes)
            test = lambda: clean.sample(TEST_ROWS, 1)[:2]  # noqa: E731
        n_bytes = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
        return cls(shape, store, n_bytes, memory, test)

    def fitted(self, data: Any = None, **options: Any) -> tuple[Any, Record]:
        """The model of the store, or of `data`, and what was seen of the fit."""
        lanes = None if self.shape == "two classes" else LANES
        model = streamhs.HalfspaceClassifier(**{"memory": self.memory, "lanes": lanes} | options)
        started, used = time.perf_counter(), time.process_time()
        model.fit(data or self.store)
        return model, {
            "seconds": time.perf_counter() - started,
            "client_cpu": time.process_time() - used,
            "passes": model.n_passes_,
            "bits": hashlib.sha256(model.coef_.tobytes()).hexdigest()[:16],
        }

    def error(self, model: Any) -> float:
        X, y = self.test()
        return float(np.mean(model.predict(X) != y))

    def load_kernels(self) -> None:
        """Processes that are forked after this need not."""
        small = Case.made(self.shape, self.store.parent.parent / "small", 2**24)
        small.fitted(n_jobs=1, max_passes=2, memory="32MB" if self.shape != "sparse" else "400MB")

    @property
    def facts(self) -> Record:
        return {"shape": self.shape, "bytes": self.n_bytes, "memory": self.memory}


def on_a_network(
    run: Callable[[Options], Iterator[Record]],
) -> Callable[[Options], Iterator[Record]]:
    """A benchmark that says why, and does nothing, where namespaces cannot be made."""

    @wraps(run)
    def guarded(options: Options) -> Iterator[Record]:
        try:
            with private_network() as network:
                network.new_host().limit(1e6)
        except NoNetworkError as error:
            yield {"skipped": str(error)}
        else:
            yield from run(options)

    return guarded


def _write_sparse(path: Path, n_rows: int, memory: int) -> None:
    with new_store(path) as store:
        X = CsrAppender(store, sparse_rows.COLUMNS, np.float32, "none", memory)
        y = store.array("y", np.int8, (X.chunk_rows,))
        for draw, top in enumerate(range(0, n_rows, 2**20), 1):
            rows = sparse_rows.sample(min(2**20, n_rows - top), draw)
            X.append(rows.X)
            y.append(rows.given)
