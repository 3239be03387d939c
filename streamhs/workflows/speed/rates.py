"""Times reading, and a round, on spans from all over the data."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.gather import Gather
from streamhs.engine.job import Job
from streamhs.engine.ledger import Ledger
from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Span
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.sampling.pilot import spread_ranks
from streamhs.solvers.sums import SumBand, SumLoss
from streamhs.support.sizes import MIB

# More than a CPU's caches hold, and little enough for the page cache.
SAMPLE_BYTES = 512 * MIB
# Work is timed up to this many times, or until it has taken this long.
REPEATS, ENOUGH_SECONDS = 5, 2.0
# A first reading that is this many times slower than later ones came from the disk.
COLD = 2.0
# Even a cached first reading takes up to this much longer, to start threads and import modules.
STARTING_SECONDS = 0.05
# Midway through a fit, OPGD's band holds a tenth of the rows.
BAND_QUANTILES = (0.45, 0.55)


class Rates(NamedTuple):
    first_read: float
    read: float
    """Once the operating system has cached what it can."""
    round: float
    round_in_memory: float
    """On the same rows as a plain array, which is what the best layout would allow."""

    @property
    def is_cold(self) -> bool:
        return self.read > COLD * self.first_read

    @property
    def limit(self) -> float:
        # A round reads everything too, so reading alone cannot truly be slower.
        return self.first_read if self.is_cold else max(self.read, self.round)

    @property
    def round_as_found(self) -> float:
        return min(self.round, self.limit)


def measure_rates(passes: Passes) -> Rates:
    all_spans = passes.spans
    count = max(SAMPLE_BYTES // passes.plan.span_bytes, 2 * passes.scheduler.slots)
    spans = [all_spans[k] for k in np.flatnonzero(spread_ranks(len(all_spans), 0) < count)]
    read = partial(_unchecked, passes, _Touch(), spans)
    n_bytes = sum(span.n_rows for span in spans) * passes.plan.row_bytes
    first_seconds = _seconds(read)

    most = max(passes.plan.working_rows // len(spans), 1)
    starts = [Span(span.start, min(span.start + most, span.stop)) for span in spans]
    rows = passes.run(Gather(), "Sampling", starts) or passes.run(Gather())
    job = _round_for(passes, rows)
    in_memory = _least_seconds(partial(passes.over(rows).run, job))  # This also loads the kernel.
    later_seconds = _least_seconds(read)
    return Rates(
        n_bytes / max(first_seconds - STARTING_SECONDS, later_seconds),
        n_bytes / later_seconds,
        n_bytes / _least_seconds(partial(_unchecked, passes, job, spans)),
        rows.n_rows * passes.plan.row_bytes / in_memory,
    )


class _Touch(Job[int]):
    """The least that a job can do with every byte."""

    def map(self, block: Block) -> int:
        stored = block.features.stored()
        for values in stored if isinstance(stored, tuple) else [stored]:
            flat = np.ravel(values).view(np.uint8)
            np.bitwise_or.reduce(flat[: len(flat) // 8 * 8].view(np.uint64))
        return block.n_rows


def _round_for(passes: Passes, rows: Block) -> Job[Any]:
    """OPGD's round where that applies, and otherwise the gradient of the logistic loss."""
    k, d, real = passes.n_scores, passes.n_features, rows.features.precision
    linear = Linear(np.zeros((k, d), real), np.zeros(k), np.zeros(d, real))
    if k > 1 or passes.dataset.is_sparse:
        return SumLoss(linear, Loss.LOGISTIC)
    linear = linear._replace(coef=np.random.default_rng(0).standard_normal((1, d)) / d)
    return SumBand(linear, *np.quantile(linear.scores(rows.features), BAND_QUANTILES).tolist())


def _unchecked(passes: Passes, job: Job[Any], spans: list[Span]) -> None:
    """As in every pass but the first, checksums count as verified."""
    ledger = Ledger(passes.dataset, verified={0: passes.dataset.n_rows})
    replace(passes, ledger=ledger).run(job, "Timing", spans)


def _least_seconds(action: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < REPEATS and (len(times) < 2 or sum(times) < ENOUGH_SECONDS):
        times.append(_seconds(action))
    return min(times)


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started
