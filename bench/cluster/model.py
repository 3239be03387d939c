"""The time of a fit on W workers, whose links carry r bytes a second.

It is the formula by which streamhs decides how many workers a pass or a wave is worth:

    (U + a·B/r) / W  +  3·log₂W · b·S/r

U is one worker's processor time, B the bytes that it reads and S those of the state. To their sum
it adds the client's own time, and what the client and the scheduler spend on chunks and tasks.
Workers that must share cores wait for them, a share c of the time that this would cost at most.
The runs on one worker give U, B and S. a, b and c are fitted, and would ideally be 1, 1 and 0.
"""

from dataclasses import dataclass, replace
from math import inf

from scipy.optimize import least_squares

from bench.harness import Record
from streamhs.engine.cluster.placement import shared_seconds
from streamhs.engine.memory_plan import LARGEST_TASK
from streamhs.solvers.default.lanes import FEWEST_WAVES

# What the modelled cluster has: a core for each worker, and 10 Gbit/s for each host.
LINK_RATE = 1.25e9
# One reads, one passes on what it keeps, one adds up and one hands on the state.
TASKS_PER_LANE = 4
FEWEST_LANES = 16


@dataclass(frozen=True)
class CostModel:
    alone: dict[str, Record]
    """The run on one worker, of each shape."""
    chunk_seconds: float
    span_seconds: float
    task_seconds: float
    factors: tuple[float, ...] = (1.0, 1.0, 0.5)

    @classmethod
    def fitted_to(cls, runs: list[Record], listing: Record, passing: Record) -> "CostModel":
        """`listing` and `passing` are the records of `cluster.chunks`."""
        (stage,), more = passing["stages"], head_cpu(passing) - head_cpu(listing)
        costs = head_cpu(listing) / listing["chunks"], more / stage["spans"], more / stage["tasks"]
        plain = cls({run["shape"]: run for run in runs if run["workers"] == 1}, *costs)

        def misses(factors: tuple[float, ...]) -> list[float]:
            model = replace(plain, factors=factors)
            return [model.predicted(run) / run["seconds"] - 1 for run in runs]

        best = least_squares(misses, plain.factors, bounds=([1, 0, 0], [inf, inf, 1])).x
        return replace(plain, factors=tuple(best))

    def predicted(self, run: Record) -> float:
        return self._seconds(run["shape"], 1, run["workers"], run["link_rate"], run["cores"])

    def projected(self, shape: str, n_bytes: float, workers: int) -> float:
        """For another size of store, with as many passes, and a lane for each worker."""
        a, b, c = self.factors
        model = replace(self, factors=(a, max(b, 1), c))  # No link is faster than its rate.
        return model._seconds(shape, n_bytes / self.alone[shape]["bytes"], workers, LINK_RATE, inf)

    def _seconds(self, shape: str, growth: float, workers: int, rate: float, cores: float) -> float:
        base, (a, b, c), lanes = self.alone[shape], self.factors, max(workers, FEWEST_LANES)
        stages, epoch = base["stages"], sum(stage.get("waves", 0) for stage in base["stages"])
        waves = max(FEWEST_WAVES, growth * base["bytes"] / (lanes * LARGEST_TASK))
        total = base["client_cpu"] + self.chunk_seconds * growth * base["chunks"]
        total += a * base["client_received"] / (rate * workers)
        for stage in stages:
            # The pilot is no larger for a larger store.
            scale = min(growth, 1) if stage["job"] == "Gather" else growth
            cpu, fetched = scale * stage["workers_cpu"], scale * stage["workers_fetched"]
            rounds = stage.get("waves", 1)
            rounds *= max(waves / epoch, 1) if growth > 1 and "waves" in stage else 1
            times = (cpu + a * fetched / rate) / rounds, b * stage["state"] / rate
            seconds, used = min((shared_seconds(*times, w), w) for w in range(1, workers + 1))
            total += rounds * seconds + c * cpu * (1 / min(used, cores) - 1 / used)
            if "waves" in stage:
                total += self.task_seconds * TASKS_PER_LANE * lanes * rounds
            else:
                total += self.span_seconds * scale * stage["spans"]
        return total


def head_cpu(run: Record) -> float:
    return run["client_cpu"] + run["scheduler_cpu"]
