"""The pilot for many classes, most of which are rare: short runs from very many places."""

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.gather import Gather
from streamhs.engine.passes import Passes
from streamhs.sampling.pilot import pilot_size

RUN_ROWS = 8


def draw_class_pilot(passes: Passes, seed: int) -> Block:
    """All the rows if they are few, and otherwise an even sample, whatever their order."""
    size, stored = pilot_size(passes), passes.dataset.n_rows
    if passes.n_rows <= size:
        return passes.rows_in_memory if passes.in_memory else passes.run(Gather(), "loading")
    # Rows of weight 0 are dropped as they are read, so more are asked for.
    runs = max(size * stored // passes.n_rows // RUN_ROWS, 1)
    strata = np.arange(runs + 1) * stored // runs
    starts = np.random.default_rng(seed).integers(strata[:-1], strata[1:] - RUN_ROWS, endpoint=True)
    return passes.take((starts[:, None] + np.arange(RUN_ROWS)).ravel())
