"""A cost model of a fit on W workers, whose links carry r bytes a second:

    T = C + F/r + U/min(W, cores) + a·R/(W·r) + b·log₂W·S/r + τ·tasks

C is the client's processor time and F what it fetches itself. U is the workers' processor time,
R what they read, and S the state, summed over the waves and passes. The runs on one worker give
all of these. a and b are fitted to the times on 1, 4 and 16 workers, and τ to the scheduler's.
"""

from dataclasses import dataclass
from math import inf, log2

import numpy as np
from scipy.optimize import nnls

from bench.harness import Record
from streamhs.engine.cluster.graph import TASKS_PER_THREAD
from streamhs.engine.cluster.placement import HOPS
from streamhs.engine.memory_plan import LARGEST_TASK
from streamhs.solvers.default.lanes import FEWEST_WAVES

# What the modelled cluster has: a core for each worker, and 10 Gbit/s for each host.
LINK_RATE = 1.25e9


@dataclass(frozen=True)
class CostModel:
    alone: dict[str, Record]
    """The run on one worker, of each shape."""
    task_seconds: float
    reading: float = 1.0
    """a, which is 1 if links are always busy and the workers' shares are even."""
    merging: float = HOPS
    """b"""

    @classmethod
    def fitted_to(cls, runs: list[Record]) -> "CostModel":
        alone = {run["shape"]: run for run in runs if run["workers"] == 1}
        task_seconds = sum(run["scheduler_cpu"] for run in runs) / sum(run["tasks"] for run in runs)
        plain = cls(alone, task_seconds)
        terms = np.array([plain._terms_of(run) for run in runs])
        seconds = np.array([run["seconds"] for run in runs])
        factors = nnls(terms[:, 1:] / seconds[:, None], 1 - terms[:, 0] / seconds)[0]
        return cls(alone, task_seconds, *factors)

    def predicted(self, run: Record) -> float:
        return self._seconds(self._terms_of(run))

    def projected(self, shape: str, n_bytes: float, workers: int) -> float:
        """For a larger store, with as many passes, and as many lanes as workers."""
        base = self.alone[shape]
        growth, read = n_bytes / base["bytes"], n_bytes * base["workers_fetched"] / base["bytes"]
        waves = max(FEWEST_WAVES, n_bytes / (workers * LARGEST_TASK)) * bool(base["waves"])
        state = base["sum_bytes"] + waves * base["wave_bytes"] / max(base["waves"], 1)
        leaves = max(base["sums"] * TASKS_PER_THREAD * workers, read / LARGEST_TASK)
        # Each reading task has at most one more to add up its result, and one to hand on a state.
        tasks = 3 * (leaves + waves * workers)
        fixed, reading, merging = self._terms(base, growth, workers, inf, LINK_RATE, state, tasks)
        fixed += growth * base["client_fetched"] / LINK_RATE
        # Fewer workers are used where states are large beside the rows, and so the fit may find a
        # small b. Here none is left out, and no link is faster than its rate.
        return fixed + max(self.reading, 1) * reading + max(self.merging, HOPS) * merging

    def _seconds(self, terms: tuple[float, float, float]) -> float:
        return terms[0] + self.reading * terms[1] + self.merging * terms[2]

    def _terms_of(self, run: Record) -> tuple[float, float, float]:
        base = self.alone[run["shape"]]
        state, cluster = base["sum_bytes"] + base["wave_bytes"], (run["workers"], run["cores"])
        return self._terms(base, 1, *cluster, run["link_rate"], state, run["tasks"])

    def _terms(
        self,
        base: Record,
        growth: float,
        workers: int,
        cores: float,
        rate: float,
        state: float,
        tasks: float,
    ) -> tuple[float, float, float]:
        computing = growth * base["workers_cpu"] / min(workers, cores)
        fixed = base["client_cpu"] + computing + self.task_seconds * tasks
        reading = growth * base["workers_fetched"] / (workers * rate)
        return fixed, reading, log2(workers) * state / rate
