"""One round of OPGD on a store, ready to be timed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from streamhs.engine.open_passes import open_passes, read_labels, use_coding
from streamhs.inputs.opening import Request
from streamhs.kernels.tiles import working_dtype
from streamhs.model.fitted import Halfspace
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
        use_coding(passes, read_labels(passes).for_training(None))
        d, dtype = passes.n_features, passes.dataset.dtype
        weights = direction(d) / (30 if dtype == np.int8 else 1)
        halfspace = Halfspace(weights, 0.0, np.zeros(d, working_dtype(dtype)))

        def one_round(share: float = TYPICAL_BAND) -> BandSums:
            return passes.run(SumBand(halfspace, -half_width(share), half_width(share)))

        one_round()
        yield one_round
