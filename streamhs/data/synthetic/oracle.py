"""The noisy example oracle: normal rows, a planted model, and an adversary's labels."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from dask.system import CPU_COUNT

from streamhs.data.synthetic.clusters import MAX_CLASSES, Clusters
from streamhs.data.synthetic.noise import Noise
from streamhs.data.zarr.store_writer import new_store, rows_per_chunk
from streamhs.model.schema import MAX_FEATURES, Schema
from streamhs.storage.targets import require_free_space
from streamhs.support.errors import InputError
from streamhs.support.events import progress
from streamhs.support.paths import PathLike
from streamhs.support.sizes import parse_memory
from streamhs.support.types import Array

# Rows are drawn in batches of this many values, so they do not depend on the chunks.
BATCH_VALUES = 2**18
# Drawing is slower than writing, so threads draw this many batches in advance.
BATCHES_AHEAD = 8
# The centres of many classes are held in memory.
MAX_PLANTED = 2**25
DTYPES = ("float16", "float32", "float64")


class Examples(NamedTuple):
    X: Array
    y: Array
    """As the adversary left them: ±1, or from 0 for many classes."""
    flipped: Array


@dataclass(frozen=True)
class Oracle:
    """One distribution of noisy examples. `seed` fixes its model and its adversary.

    With `noise=0`, the same seed and draw give the same rows with their true labels.
    """

    features: int
    noise: float = 0.05
    adversary: str = "far"
    threshold: float = 0.0
    seed: int = 0
    _: KW_ONLY
    classes: int = 2
    overlap: float = 0.02
    """For many classes: the best possible error on the true labels."""
    correlation: float = 0.0
    """For many classes: that of neighbouring columns."""

    def __post_init__(self) -> None:
        if not isinstance(self.classes, Integral) or not 2 <= self.classes <= MAX_CLASSES:
            raise InputError(f"classes={self.classes} must be an integer from 2 to {MAX_CLASSES}.")
        least = 1 if self.classes == 2 and self.adversary in ("random", "margin") else 2
        if not least <= self.features <= MAX_FEATURES:
            raise InputError(
                f"features={self.features} must be from {least} to {MAX_FEATURES} for "
                f"adversary={self.adversary!r}."
            )
        if self.seed < 0:
            raise InputError(f"seed={self.seed} must be 0 or more.")
        if not 0 <= self.noise < 0.5:
            raise InputError(f"noise={self.noise} must be a share of the rows from 0 to below 0.5.")
        if self.classes > 2 and self.threshold:
            raise InputError(f"threshold={self.threshold} is for two classes. Leave it out.")
        if self.classes > 2 and self.classes * self.features > MAX_PLANTED:
            raise InputError(
                f"classes={self.classes} times features={self.features} is over the limit of "
                f"{MAX_PLANTED}. Use fewer of either."
            )
        _ = self._noise if self.classes == 2 else self._clusters  # Checks the other arguments.

    @property
    def coef(self) -> Array:
        """For two classes, the unit vector w*: the true label is sign(w*·x + threshold).

        For more, one row for each class: the largest of coef·x is the best possible prediction.
        """
        return np.asarray(self._directions[0]) if self.classes == 2 else self._clusters.coef

    def sample(self, rows: int, draw: int = 0) -> Examples:
        """Rows in memory. Each `draw` gives fresh rows from the same distribution."""
        return Examples(*map(np.concatenate, zip(*self.batches(rows, draw), strict=True)))

    def batches(self, rows: int, draw: int = 0) -> Iterator[Examples]:
        """The same rows, about a megabyte at a time."""
        if not isinstance(rows, Integral) or rows < 1 or draw < 0:
            raise InputError(f"rows={rows} must be an integer from 1, and draw={draw} one from 0.")
        size = max(BATCH_VALUES // max(self.features, 8), 1)
        directions = self._directions.astype(np.float32)
        if self.classes > 2:  # Makes the clusters' tables once, before the threads need them.
            self._clusters.draw(np.random.default_rng(0), 1, 1)

        def batch(start: int) -> Examples:
            random = np.random.Generator(np.random.SFC64([self.seed, draw + 1, start // size]))
            if self.classes > 2:
                return Examples(*self._clusters.draw(random, size, rows - start))
            uniform = random.random(size)[: rows - start]
            X = random.standard_normal((len(uniform), self.features), np.float32)
            along, v = np.einsum("kj,ij->ki", directions, X)  # No BLAS, whose bits vary.
            z = along.astype(np.float64) + self.threshold
            flipped = self._noise.flips(z, v, uniform)
            return Examples(X, 2 * ((z > 0) != flipped).view(np.int8) - 1, flipped)

        with ThreadPoolExecutor(min(CPU_COUNT, BATCHES_AHEAD)) as pool:
            ahead: deque[Future[Examples]] = deque()
            for start in range(0, rows, size):
                ahead.append(pool.submit(batch, start))
                if len(ahead) > BATCHES_AHEAD:
                    yield ahead.popleft().result()
            yield from (future.result() for future in ahead)

    @cached_property
    def _noise(self) -> Noise:
        return Noise(self.adversary, self.noise, self.threshold)

    @cached_property
    def _clusters(self) -> Clusters:
        shape = self.classes, self.features
        return Clusters(
            *shape, self.noise, self.adversary, self.overlap, self.correlation, self.seed
        )

    @cached_property
    def _directions(self) -> Array:
        w, u = np.random.default_rng(self.seed).standard_normal((2, self.features))
        w /= np.linalg.norm(w)
        u -= (u @ w) * w
        return np.array([w, u / (np.linalg.norm(u) or 1)])


def generate(
    path: PathLike,
    rows: int,
    features: int,
    noise: float = 0.05,
    adversary: str = "far",
    threshold: float = 0.0,
    seed: int = 0,
    *,
    draw: int = 0,
    dtype: str = "float32",
    compression: str = "none",
    memory: str | int = "1GB",
    overwrite: bool = False,
    classes: int = 2,
) -> Oracle:
    """Write a store of noisy examples, of any size, and record what was planted.

    The same `seed` with another `draw` gives a test set from the same distribution.
    """
    oracle = Oracle(features, noise, adversary, threshold, seed, classes=classes)
    write_examples(oracle, path, rows, draw, dtype, compression, memory, overwrite)
    return oracle


def write_examples(
    oracle: Oracle,
    path: PathLike,
    rows: int,
    draw: int = 0,
    dtype: str = "float32",
    compression: str = "none",
    memory: str | int = "1GB",
    overwrite: bool = False,
) -> None:
    features = oracle.features
    if dtype not in DTYPES:
        raise InputError(f"dtype={dtype!r} cannot hold normal values. Choose from {DTYPES}.")
    row_bytes = features * np.dtype(dtype).itemsize
    chunk_rows = rows_per_chunk(row_bytes, parse_memory(memory))
    require_free_space(path, rows * row_bytes)
    with new_store(path, overwrite) as store, progress("Generating", rows * row_bytes) as advance:
        X = store.array("X", dtype, (chunk_rows, features), compression)
        y = store.array("y", np.int8 if oracle.classes <= 128 else np.int16, (chunk_rows,))
        for batch in oracle.batches(rows, draw):
            X.append(batch.X)
            y.append(batch.y)
            advance(len(batch.y) * row_bytes)
        planted = _planted(oracle, draw)
        store.attributes = Schema(features).to_json() | {"labels": None, "planted": planted}
        if oracle.classes > 2:
            store.attributes["n_classes"] = int(oracle.classes)


def _planted(oracle: Oracle, draw: int) -> dict[str, Any]:
    """Many classes' coefficients would be megabytes of JSON, and the seed gives them again."""
    names = ["noise", "adversary", "seed"]
    if oracle.classes > 2:
        names += ["classes", "overlap", "correlation"]
    record = {name: np.asarray(getattr(oracle, name)).item() for name in names} | {"draw": draw}
    if oracle.classes > 2:
        return record
    return {"coef": oracle.coef.tolist(), "intercept": float(oracle.threshold)} | record
