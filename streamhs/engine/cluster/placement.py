"""Which worker gets which task.

Left to itself, dask would queue tasks that share a large input on the worker that has it, and
would give a slow worker a lane in every wave. A place is only a wish: if that worker is lost, or
another falls idle, dask moves the task.
"""

import heapq
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from statistics import median_low
from typing import NamedTuple, Self

# Smaller differences in pace, and those over a shorter time, may be chance.
CLEARLY_SLOWER, SHORTEST_SECONDS = 1.5, 0.2
# The slowness of a worker that got no task is raised to this power, so that it gets another try.
FORGETTING = 0.85
# For each doubling of the workers, a state crosses links this many times: twice out, once back.
HOPS = 3
# Bytes a second until they are measured: of rows that a thread learns from, and over a link.
USUAL_RATE, USUAL_LINK_RATE = 5e8, 1e8


def shared_seconds(alone: float, hop: float, workers: int) -> float:
    """Of a pass or wave that takes one worker `alone`, if its state takes `hop` to cross a link."""
    return alone / workers + HOPS * hop * math.log2(workers)


class Timing(NamedTuple):
    worker: str
    n_rows: int
    seconds: float


@dataclass
class Placement:
    threads: dict[str, int] = field(default_factory=dict)
    """Of each worker."""
    slowness: dict[str, float] = field(default_factory=dict)
    """How many times longer than most a worker took for a row, where that was clearly longer."""
    row_seconds: float = 0.0
    """What most took for a row, in the last job that had a large state."""
    link_rate: float | None = None
    """Bytes a second between workers."""
    leaves_some_out: bool = False

    @property
    def slots(self) -> int:
        return max(sum(self.threads.values()), 1)

    @property
    def quickest_first(self) -> list[str]:
        return sorted(self.threads, key=lambda worker: (self.slowness.get(worker, 1.0), worker))

    def narrowed(
        self, n_rows: int, row_bytes: int, state_bytes: int, is_remote: bool = False
    ) -> Self:
        """Only the workers that save more time on these rows than the state takes to reach them."""
        workers, link_rate = self.quickest_first, self.link_rate or USUAL_LINK_RATE
        guess = row_bytes / USUAL_RATE + is_remote * row_bytes / link_rate
        alone = n_rows * (self.row_seconds or guess)
        hop, threads = state_bytes / link_rate, self.slots / max(len(workers), 1)

        def seconds(count: int) -> float:
            return shared_seconds(alone / threads, hop, count)

        count = min(range(1, len(workers) + 1), key=seconds, default=0)
        chosen = {worker: self.threads[worker] for worker in workers[:count]}
        return replace(self, threads=chosen, leaves_some_out=count < len(workers))

    def places(self, n_tasks: int, most_threads: int) -> list[tuple[str, int]]:
        """A worker and a thread for each of some equal tasks, so that the last ends soonest.

        Neighbours stay together, so that most results are combined where they were made.
        """
        ends = [
            (self.slowness.get(worker, 1.0), thread, worker)
            for worker, threads in self.threads.items()
            for thread in range(min(threads, most_threads))
        ] or [(1.0, 0, "")]
        heapq.heapify(ends)
        counts: Counter[tuple[str, int]] = Counter()
        for _ in range(n_tasks):
            end, thread, worker = ends[0]
            heapq.heapreplace(ends, (end + self.slowness.get(worker, 1.0), thread, worker))
            counts[worker, thread] += 1
        # The first worker also merges the results.
        return sorted(counts.elements(), key=lambda place: (place[0] in self.slowness, place))

    def learn(self, timings: list[Timing], has_state: bool = False) -> None:
        rows: Counter[str] = Counter()
        seconds: dict[str, float] = defaultdict(float)
        for timing in timings:
            rows[timing.worker] += timing.n_rows
            seconds[timing.worker] += timing.seconds
        if max(seconds.values(), default=0) < SHORTEST_SECONDS:
            return
        paces = {worker: seconds[worker] / max(rows[worker], 1) for worker in rows}
        usual = median_low(paces.values())
        if has_state:  # A scan of labels or a sample says nothing about the time to learn a row.
            self.row_seconds = usual
        found = {worker: slowness**FORGETTING for worker, slowness in self.slowness.items()}
        found |= {worker: pace / usual for worker, pace in paces.items()}
        self.slowness = {worker: ratio for worker, ratio in found.items() if ratio > CLEARLY_SLOWER}
