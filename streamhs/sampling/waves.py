"""One pass, cut into waves that grow. Each is spread over the whole of the data."""

import numpy as np

from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Span
from streamhs.sampling.pilot import spread_ranks

GROWTH = 4
# With fewer chunks than this, a chunk's spans are parted, or there could be no small waves.
FEWEST_CHUNKS = 16


def growing_waves(passes: Passes, known_rows: int, seed: int) -> list[list[Span]]:
    """Every span once. Each wave multiplies the rows that were seen, from `known_rows` on."""
    spans = passes.spans
    # Reading a chunk's first span verifies all of it, so its spans are best read together.
    chunks = passes.plan.bounds[:-1] // passes.dataset.features.grain
    units = np.unique(chunks, return_inverse=True)[1]
    if units[-1] < FEWEST_CHUNKS:
        units = np.arange(len(spans))
    ends = [count := int(units[-1]) + 1]
    while ends[0] >= GROWTH and ends[0] * passes.n_rows / count > GROWTH**2 * known_rows:
        ends.insert(0, ends[0] // GROWTH)
    wave_of = np.searchsorted(ends, spread_ranks(count, seed)[units], "right")
    return [[spans[i] for i in np.flatnonzero(wave_of == k)] for k in range(len(ends))]
