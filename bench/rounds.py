"""One round of OPGD on a store, ready to be timed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.opening import Request
from streamhs.model.linear import Linear
from streamhs.solvers.sums import BandSums, SumBand
from streamhs.support.gaussian import NORMAL

# The share of the rows in the band, midway through a fit and in its first round.
TYPICAL_BAND, WIDEST_BAND = 0.1, 0.68


def direction(features: int) -> np.ndarray:
    return np.full(features, features**-0.5)


def half_width(share: float) -> float:
    return NORMAL.inv_cdf((1 + share) / 2)


@contextmanager
def rounds(store: Path, threads: int | None = None) -> Iterator[Callable[..., BandSums]]:
    """Gives a function that makes a round. Kernels are loaded, and checksums already verified."""
    with open_passes(Request(store), "1GB", threads) as passes:
        passes = passes.coded(read_labels(passes).for_training(None))
        d, dtype = passes.n_features, passes.dataset.dtype
        coef = direction(d) / (30 if dtype == np.int8 else 1)
        halfspace = Linear(
            coef[None], np.zeros(1), np.zeros(d, np.promote_types(dtype, np.float32))
        )

        def one_round(share: float = TYPICAL_BAND) -> BandSums:
            return passes.run(SumBand(halfspace, -half_width(share), half_width(share)))

        one_round()
        yield one_round
