"""The three shapes of data, and fits of them."""

import hashlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

import streamhs
from bench import sparse_rows
from bench.cluster.network import NoNetworkError, private_network
from bench.cluster.rig import Rig
from bench.cluster.tables import SHAPES
from bench.harness import GIB, Options, Record
from bench.stores import rows_in
from streamhs.data.zarr.csr_store import CsrAppender
from streamhs.data.zarr.store_writer import new_store
from streamhs.storage.targets import require_free_space
from streamhs.support.sizes import MIB, parse_memory

TWO_CLASSES, MANY_CLASSES, SPARSE = SHAPES
LANES, TEST_ROWS = 16, 200_000
FEATURES_AND_CLASSES = {TWO_CLASSES: (64, 2), MANY_CLASSES: (384, 100)}


@dataclass(frozen=True)
class Case:
    shape: str
    store: Path
    n_bytes: int
    n_chunks: int
    memory: str

    @classmethod
    def made(cls, shape: str, folder: Path, n_bytes: int) -> "Case":
        """A small store gets a small budget, so that it is still many times the working set."""
        store = folder / "cluster" / f"{SHAPES.index(shape)}-{n_bytes // MIB}.zarr"
        memory = "1GB" if n_bytes >= GIB else "400MB" if shape == SPARSE else "64MB"
        if not store.exists():
            store.parent.mkdir(exist_ok=True)
            _write(shape, store, n_bytes, memory)
        sizes = [file.stat().st_size for file in store.rglob("*") if file.is_file()]
        return cls(shape, store, sum(sizes), len(sizes), memory)

    @property
    def url(self) -> str:
        return f"s3://{self.store.parent.name}/{self.store.name}"

    def fitted(self, data: Any = None, **options: Any) -> Record:
        """Of the store on disk, or of `data`. Only steps have lanes, and two classes take none."""
        options = {"memory": self.memory, "lanes": LANES} | options
        if self.shape == TWO_CLASSES:
            del options["lanes"]
        started = time.perf_counter()
        model = streamhs.HalfspaceClassifier(**options).fit(data or self.store)
        facts = {"shape": self.shape, "bytes": self.n_bytes, "chunks": self.n_chunks}
        return facts | {"seconds": time.perf_counter() - started, "model": model}

    def begin(self, rig: Rig, from_s3: bool = True, **options: Any) -> Callable[[], Record]:
        """Starts a fit on a rig. Gives a function that waits for its record."""
        wait = rig.begin(partial(self.fitted, **options), self.url if from_s3 else str(self.store))
        return lambda: self.judged(wait())

    def judged(self, record: Record) -> Record:
        """With the model's passes and bits in its place, and its error against true labels."""
        model = record.pop("model")
        if self.shape == SPARSE:
            X, _, y = sparse_rows.sample(TEST_ROWS, 0)
        else:
            d, classes = FEATURES_AND_CLASSES[self.shape]
            X, y, _ = streamhs.Oracle(d, 0.0, classes=classes).sample(TEST_ROWS, 1)
        return record | {
            "passes": model.n_passes_,
            "bits": hashlib.sha256(model.coef_.tobytes()).hexdigest()[:16],
            "error": np.mean(model.predict(X) != y),
        }


def load_kernels(shape: str) -> None:
    """By a small fit. Processes that are forked after this need not."""
    with TemporaryDirectory() as folder:
        Case.made(shape, Path(folder), 16 * MIB).fitted(n_jobs=1, max_passes=2)


def shapes(options: Options) -> list[str]:
    return [shape for shape in SHAPES if options.only in shape]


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


def _write(shape: str, path: Path, n_bytes: int, memory: str) -> None:
    require_free_space(path, n_bytes)
    if shape != SPARSE:
        d, classes = FEATURES_AND_CLASSES[shape]
        streamhs.generate(path, rows_in(n_bytes, d), d, classes=classes, memory=memory)
        return
    with new_store(path) as store:
        X = CsrAppender(store, sparse_rows.COLUMNS, np.float32, "none", parse_memory(memory))
        y, draw = store.array("y", np.int8, (X.chunk_rows,)), 0
        while n_bytes > 0:
            draw += 1
            rows = sparse_rows.sample(min(2**20, n_bytes // sparse_rows.ROW_BYTES + 1), draw)
            X.append(rows.X)
            y.append(rows.given)
            n_bytes -= 8 * (rows.X.nnz + len(rows.given))
