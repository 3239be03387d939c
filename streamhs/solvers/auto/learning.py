"""Two models that learn side by side from waves.

Plain logistic regression feels every row, so it has no blind spot. The robust model starts from
the pilot's choice, and its band narrows as the rows allow.
"""

from dataclasses import dataclass, replace

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Span
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.solvers.auto.candidate import Blend, Candidate
from streamhs.solvers.auto.search import FOLDS, PLAIN, Search, refitted
from streamhs.solvers.auto.selection import CLEARLY, Contest, constant_loss
from streamhs.solvers.auto.summary import Part, Summary
from streamhs.solvers.auto.wave import Anchors, ReadWave, Wave
from streamhs.solvers.problem import Problem, normalised
from streamhs.solvers.result import Round
from streamhs.support.types import Array

# Choosing rows are sampled as training rows are, and join them once the choice is made.
CHOOSING_SHARE = 1 / 4
# This many rows give an error to within 0.005.
REPORTING_ROWS = 2**15
# The sample holds this many values, or this many rows for each feature, as memory allows.
SAMPLE_VALUES = 2**22
SAMPLE_ROWS_PER_FEATURE = 128
# A pilot only has to find the valley. Beyond this many values, one fold is enough for that.
CROSS_VALIDATED_VALUES = 2**20
# Waves are read again if that would gain more than this share of a constant model's loss.
WORTH_READING = 1e-4
# Logistic regression needs the fewest rows where it is the right model, so it is kept alone unless
# the robust model wins clearly, or may well make this share fewer mistakes.
WORTH_BLENDING = 0.015

TRAINING, LEARNING, ALL = [Role.TRAINING], [Role.TRAINING, Role.CHOOSING], list(Role)


@dataclass
class Learning:
    passes: Passes
    held_out: HeldOut
    summary: Summary
    inverse_scale: Array
    """Of the pilot's columns, and huge for those that were constant in it."""
    logistic: Candidate
    robust: Candidate
    history: list[Round]
    rows_read: int

    def read(self, spans: list[Span], capacity: int, like: Block) -> None:
        n_rows = sum(span.n_rows for span in spans)
        counted = -(-n_rows * self.passes.n_rows // self.passes.dataset.n_rows)
        job = ReadWave.aimed(self._anchors(), self.held_out, like, capacity, counted)
        number = self.rows_read // self.passes.dataset.n_rows + 1
        self.passes.plan.make_room()
        wave = self.passes.run(job, f"Pass {number}: wave {len(self.summary.parts) + 1}", spans)
        self.rows_read += n_rows
        if wave is not None:  # Otherwise its rows all have weight 0.
            self._keep(spans, capacity, wave)

    def thin(self, rows: Block, capacity: int, salt: int) -> Part:
        """Read weighted rows in memory as a wave. Each `salt` draws an independent sample."""
        counted = round(rows.weights.sum(dtype=float))
        job = ReadWave.aimed(self._anchors(), self.held_out, rows, capacity, counted)
        wave = self.passes.over(rows).run(replace(job, n_rows=rows.n_rows, salt=salt))
        self._keep([], capacity, wave)
        return self.summary.parts[-1]

    def _anchors(self) -> Anchors:
        points = [fit.point * fit.objective.sharpness for fit in (self.logistic, self.robust)]
        return Anchors(self.linear(points), self.robust.objective.loss, self.inverse_scale)

    def _keep(self, spans: list[Span], capacity: int, wave: Wave) -> None:
        summary, fits = self.summary, [self.logistic, self.robust]
        summary.parts.append(Part.of(spans, capacity, wave, fits, summary.like))
        if any(sample.is_novel.any() for sample in wave.samples):
            frame = summary.like.frame.widened(Block.joined(summary.blocks(*ALL)))
            summary.like = replace(summary.like, frame=frame)

    def learn(self, stage: str) -> None:
        """Fit both models to the training rows so far, and narrow the band while that helps."""
        self.logistic = self.refitted(self.logistic, stage, TRAINING)
        path = [self.refitted(self.robust, stage, TRAINING)]
        rows = self.choosing_rows()
        contest = Contest(rows.codes, rows.weights)
        contest.enter(self.summary.like.scores(path[0].point, rows))
        while not (path[-1].is_too_thin or contest.has_peaked()):
            path.append(self.refitted(path[-1]._replace(objective=path[-1].next), stage, TRAINING))
            contest.enter(self.summary.like.scores(path[-1].point, rows))
        # A new band has no corrections yet, so it is only as good as the sample's hold on it.
        self.robust = path[contest.choose()]
        if self.robust is not path[0] and not self.summary.holds(self.robust):
            self.robust = path[contest.choose(CLEARLY)]
        self.history += [self.logistic.record, self.robust.record]

    def choosing_rows(self) -> Block:
        blocks = self.summary.blocks(Role.CHOOSING)
        has_none = not any(rows.n_rows for rows in blocks)
        return Block.joined(self.summary.blocks(*ALL) if has_none else blocks)

    def worth_reading(self) -> float:
        """The gain in loss that pays for reading rows again. Each further pass must gain more."""
        gain = WORTH_READING * constant_loss(self.summary.class_weights)
        # Sampling alone costs about d/2 in loss, so a quarter of that is not worth a pass either,
        # unless the classes are so well parted that the whole loss is hardly more.
        negligible = min(self.passes.n_features / 8, self.logistic.record.errors / 16)
        return max(gain, negligible) * self.rows_read / self.passes.dataset.n_rows

    def shares(self) -> Array:
        """Of the logistic and the robust model in the result."""
        rows = self.choosing_rows()
        contest = Contest(rows.codes, rows.weights)
        for fit in (self.logistic, self.robust):
            contest.enter(self.summary.like.scores(normalised(fit.point), rows))
        gains = contest.mistakes[0] - contest.mistakes[1]
        may_gain = gains.sum() + np.linalg.norm(gains) > WORTH_BLENDING * contest.mistakes[0].sum()
        return contest.shares() if may_gain or contest.lags()[0] > CLEARLY else np.array([1.0, 0])

    def blend(self, shares: Array) -> Blend:
        pairs = zip(shares.tolist(), (self.logistic, self.robust), strict=True)
        return [(share, fit) for share, fit in pairs if share]

    def refitted(self, fit: Candidate, stage: str, roles: list[Role]) -> Candidate:
        fit = self.summary.minimised(fit.objective, fit.point, stage, *roles)
        # The record is about the rows that the sample stands for.
        weight = max(sum(float(r.weights.sum()) for r in self.summary.blocks(*roles)), 1)
        loss = (fit.record.loss or 0) * fit.record.rows / weight
        return fit._replace(record=fit.record._replace(rows=round(weight), loss=loss))

    def linear(self, points: list[Array]) -> Linear:
        return self.summary.like.frame.linear(np.array(points))


def search_pilot(pilot: Problem, seed: int) -> tuple[tuple[Candidate, Candidate], list[Round]]:
    """Plain logistic regression and the best robust model for the pilot, and the rounds tried."""
    is_cheap = pilot.sample.n_rows * pilot.passes.n_features <= CROSS_VALIDATED_VALUES
    search = Search.run(pilot, FOLDS if is_cheap else 1, seed)
    chosen = search.best_robust()
    logistic, robust = (refitted(pilot, search.candidates[k], "pilot") for k in (PLAIN, chosen))
    return (logistic, robust), [*search.history(), robust.record]


def reporting_rows(passes: Passes) -> int:
    return min(REPORTING_ROWS, passes.plan.working_rows // 4)


def capacities(passes: Passes, waves: list[list[Span]]) -> list[int]:
    """The rows that each wave may keep. In proportion to √size, their errors add up to least."""
    d = passes.n_features
    wanted = max(SAMPLE_VALUES // (d + 16), SAMPLE_ROWS_PER_FEATURE * d)
    room = min(wanted, passes.plan.working_rows - reporting_rows(passes))
    sizes = np.array([sum(span.n_rows for span in spans) for spans in waves])
    shares: list[int] = []
    for k, size in enumerate(sizes):
        share = (room - sum(shares)) * size**0.5 / np.sqrt(sizes[k:]).sum()
        shares.append(int(max(min(share, size), 1)))
    return shares
