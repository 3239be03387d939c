"""The speed of an OPGD round, against the limit of the hardware and against dask."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np

from bench.harness import GIB, Options, Record, compared
from bench.stores import chunk_files, repeating_store, sum_mapped
from streamhs.engine.cluster.connection import connected
from streamhs.engine.memory_plan import wanted_threads
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.opening import Request
from streamhs.model.linear import Linear
from streamhs.solvers.sums import SumBand
from streamhs.support.gaussian import NORMAL

SHAPES = (
    *((64, "float32"), (64, "float16"), (64, "int8")),
    *((768, "float32"), (768, "float16"), (8, "float32")),
)
# The share of the rows in the band, midway through a fit.
BAND_SHARE = 0.1


def run(options: Options) -> Iterator[Record]:
    @contextmanager
    def case(features: int, dtype: str, codec: str = "none") -> Iterator[Callable[..., Record]]:
        n_bytes = repeating_store(store, options.size(1), features, dtype, codec)
        name = f"An OPGD round, d = {features}, {dtype}" + f", {codec}" * (codec != "none")

        def against(what: str, action: Callable[[], object]) -> Record:
            times = compared(one_round, action)
            size = {"gib": n_bytes / GIB, "gb_per_s": n_bytes / times["seconds"] / 1e9}
            return {"case": name, "against": what} | size | times

        with rounds(store) as one_round:
            yield against
        shutil.rmtree(store)

    with options.scratch() as folder:
        store = folder / "store.zarr"
        for shape in SHAPES:
            with case(*shape) as against:
                limit = partial(sum_mapped, chunk_files(store), wanted_threads(None))
                limit()
                yield against("summing the mapped bytes", limit)
        with case(64, "float32", "zstd") as against:
            yield against("`from_zarr(…).sum()` in dask", da.from_zarr(store / "X").sum().compute)
        if options.scheduler:
            # The scheduler is chosen on opening, so the first of these stays on local threads.
            with (
                case(64, "float32") as against,
                connected(options.scheduler, None, None),
                rounds(store) as remote,
            ):
                yield against("the same on the given cluster", remote)


@contextmanager
def rounds(store: Path) -> Iterator[Callable[[], object]]:
    """Gives a function that makes a round. Kernels are loaded, and checksums already verified."""
    with open_passes(Request(store), "1GB", None) as passes:
        passes = passes.coded(read_labels(passes).for_training(None))
        d, dtype = passes.n_features, passes.dataset.dtype
        coef = np.full((1, d), d**-0.5 / (30 if dtype == np.int8 else 1))
        halfspace = Linear(coef, np.zeros(1), np.zeros(d, np.promote_types(dtype, np.float32)))
        half_width = NORMAL.inv_cdf((1 + BAND_SHARE) / 2)
        one_round = partial(passes.run, SumBand(halfspace, -half_width, half_width))
        one_round()
        yield one_round
