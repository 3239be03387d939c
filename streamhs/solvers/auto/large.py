"""Large data: search a pilot, then learn from all the rows in waves that grow.

Two models learn side by side. Plain logistic regression feels every row, so it has no blind spot.
The robust one starts from the pilot's choice, and its band narrows as the rows allow.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Span
from streamhs.kernels.draws import uniforms
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.sampling.pilot import pilot_size
from streamhs.sampling.waves import growing_waves
from streamhs.solvers.auto.candidate import Blend, Candidate, blended
from streamhs.solvers.auto.search import FOLDS, PLAIN, Search, frame_for, refitted
from streamhs.solvers.auto.selection import CLEARLY, Contest, constant_loss
from streamhs.solvers.auto.summary import Part, Summary
from streamhs.solvers.auto.wave import Anchors, ReadWave, Wave
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.problem import Problem, normalised
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import PASS_LIMIT, Fit, Round
from streamhs.solvers.validation import calibration_for, validate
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
# The search is done again if this share of the mistakes are on rows unlike any in the pilot.
MISLED_SHARE = 0.02
# Logistic regression needs the fewest rows where it is the right model, so it is kept alone unless
# the robust model wins clearly, or may well make this share fewer mistakes.
WORTH_BLENDING = 0.015

TRAINING, LEARNING, ALL = [Role.TRAINING], [Role.TRAINING, Role.CHOOSING], list(Role)


def solve_large(passes: Passes, pilot: Block, seed: int, max_passes: int) -> Fit:
    reporting = _reporting_rows(passes)
    held_out = HeldOut.of(passes.class_counts, reporting, CHOOSING_SHARE, seed)
    learning = Learning.after_one_pass(passes, pilot, held_out, [], 0, "wave")
    if max_passes >= 2 and learning.was_misled():
        pilot, history = learning.better_pilot(), learning.history
        del learning  # The next sample needs its memory.
        stage = "read again: the pilot missed some columns"
        learning = Learning.after_one_pass(passes, pilot, held_out, history, 1, stage)

    while stale := learning.stale_parts(blend := learning.decide()):
        rows = sum(part.n_rows for part in learning.summary.parts[:stale])
        if learning.rows_read + rows > max_passes * passes.dataset.n_rows:
            return learning.finished(blend, PASS_LIMIT)
        learning.read_again(stale)
    return learning.finished(blend, CONVERGED)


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

    @classmethod
    def after_one_pass(
        cls,
        passes: Passes,
        pilot: Block,
        held_out: HeldOut,
        history: list[Round],
        made: int,
        stage: str,
    ) -> Self:
        frame = frame_for(passes, pilot, held_out.seed)
        roles = held_out.roles(pilot)
        problem = Problem(passes, pilot, frame).on(pilot.scaled(roles != Role.REPORTING))
        fits, searched = search_pilot(problem, held_out.seed)
        models = frame.inverse_scale, *fits, history + searched
        learning = cls(passes, held_out, Summary(problem), *models, made * passes.dataset.n_rows)

        stand_ins = {role: pilot.take(roles == role) for role in LEARNING}
        waves = growing_waves(passes, pilot.n_rows, held_out.seed)
        learning.summary.stand_ins = stand_ins
        for spans, capacity in zip(waves, capacities(passes, waves), strict=True):
            learning.read(spans, capacity, learning.choosing_rows())
            learning.summary.stand_ins = {} if spans is waves[-1] else learning.topped_up(stand_ins)
            learning.learn(stage)
        return learning

    def read(self, spans: list[Span], capacity: int, like: Block) -> None:
        n_rows = sum(span.n_rows for span in spans)
        counted = -(-n_rows * self.passes.n_rows // self.passes.dataset.n_rows)
        job = ReadWave.aimed(self._anchors(), self.held_out, like, capacity, counted)
        number = self.rows_read // self.passes.dataset.n_rows + 1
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
        return Anchors(self._linear(points), self.robust.objective.loss, self.inverse_scale)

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

    def topped_up(self, stand_ins: dict[Role, Block]) -> dict[Role, Block]:
        """The pilot, weighted to make up for a class that the waves so far have too little of."""
        own = sum(np.bincount(rows.codes, rows.weights, 2) for rows in stand_ins.values())
        ratios = self.summary.class_weights / np.maximum(own, 1e-12)
        factors = 1 + np.where(own, ratios[own > 0].max() - ratios, 0)
        return {role: rows.scaled(factors[rows.codes]) for role, rows in stand_ins.items()}

    def was_misled(self) -> bool:
        """Whether the robust model errs on columns that the pilot missed. It cannot mend that."""
        samples = list(self.summary.samples(LEARNING))
        if not any(sample.is_novel.any() for sample in samples):
            return False
        rows = [sample.rows for sample in samples]
        scores = np.concatenate([self.summary.like.scores(self.robust.point, r) for r in rows])
        is_wrong = (scores > 0) != np.concatenate([r.codes for r in rows])
        mistakes = is_wrong * np.concatenate([r.weights for r in rows])
        on_novel = mistakes[np.concatenate([sample.is_novel for sample in samples])].sum()
        return bool(on_novel > MISLED_SHARE * mistakes.sum() + 2)

    def better_pilot(self) -> Block:
        """A sample of the sample with nearly even weights, and a quarter more for novel rows."""
        samples, size = list(self.summary.samples(LEARNING)), pilot_size(self.passes)
        total = sum(sample.rows.weights.sum(dtype=float) for sample in samples)
        novel = sum(int(sample.is_novel.sum()) for sample in samples)
        blocks = []
        for rows, _, is_novel, _ in samples:
            chances = np.minimum(size * (0.75 * rows.weights / total + 0.25 * is_novel / novel), 1)
            is_drawn = uniforms(rows.position_array, self.held_out.seed + 2) <= chances
            blocks.append(rows.take(is_drawn).scaled(1 / chances[is_drawn]))
        pilot = Block.joined(blocks)
        return pilot.scaled(np.full(pilot.n_rows, 1 / pilot.weights.mean(dtype=float)))

    def worth_reading(self) -> float:
        """The gain in loss that pays for reading rows again. Each further pass must gain more."""
        gain = WORTH_READING * constant_loss(self.summary.class_weights)
        # Sampling alone costs about d/2 in loss, so a quarter of that is not worth a pass either,
        # unless the classes are so well parted that the whole loss is hardly more.
        negligible = min(self.passes.n_features / 8, self.logistic.record.errors / 16)
        return max(gain, negligible) * self.rows_read / self.passes.dataset.n_rows

    def stale_parts(self, blend: Blend) -> int:
        """How many of the oldest parts are worth reading again."""
        limit = self.worth_reading()
        fits = [self.logistic, *(fit for _, fit in blend if fit is not self.logistic)]
        shortfalls = np.max([self.summary.shortfalls(fit) for fit in fits], axis=0)
        if shortfalls.sum() <= limit:
            return 0
        return int(np.sum(np.cumsum(shortfalls[::-1]) > limit / 2))

    def read_again(self, count: int) -> None:
        like, parts = self.choosing_rows(), self.summary.parts
        spans = sorted(span for part in parts[:count] for span in part.spans)
        capacity = sum(part.capacity for part in parts[:count])
        del parts[:count]
        self.read(spans, capacity, like)
        self.learn("read again: the model has moved too far for the rows that were kept")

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

    def decide(self) -> Blend:
        """Choose between the two models, after which the choosing rows join the training."""
        shares, stage = self.shares(), "all but the reporting rows"
        self.logistic = self.refitted(self.logistic, stage, LEARNING)
        if shares[1]:
            self.robust = self.refitted(self.robust, stage, LEARNING)
        return self.blend(shares)

    def finished(self, blend: Blend, stop_reason: str) -> Fit:
        """The reporting rows report, and then they join the training too."""
        rows = self.held_out.standing_for_all(Block.joined(self.summary.blocks(Role.REPORTING)))
        scores = self._linear([blended(blend), self.logistic.point]).scores(rows.features)
        validation = validate(rows.codes, rows.weights, scores[0] > 0, scores[1] > 0)
        calibration = calibration_for(self.passes, scores[0], rows.codes, rows.weights)

        blend = [(share, self.refitted(fit, "all rows", ALL)) for share, fit in blend]
        history = self.history + [fit.record for _, fit in blend]
        recipe = Recipe(tuple(fit.tuning(share) for share, fit in blend))
        linear = self._linear([blended(blend)])
        return Fit(linear, stop_reason, history, validation, calibration, recipe)

    def refitted(self, fit: Candidate, stage: str, roles: list[Role]) -> Candidate:
        fit = self.summary.minimised(fit.objective, fit.point, stage, *roles)
        # The record is about the rows that the sample stands for.
        weight = max(sum(float(r.weights.sum()) for r in self.summary.blocks(*roles)), 1)
        loss = (fit.record.loss or 0) * fit.record.rows / weight
        return fit._replace(record=fit.record._replace(rows=round(weight), loss=loss))

    def _linear(self, points: list[Array]) -> Linear:
        return self.summary.like.frame.linear(np.array(points))


def search_pilot(pilot: Problem, seed: int) -> tuple[tuple[Candidate, Candidate], list[Round]]:
    """Plain logistic regression and the best robust model for the pilot, and the rounds tried."""
    is_cheap = pilot.sample.n_rows * pilot.passes.n_features <= CROSS_VALIDATED_VALUES
    search = Search.run(pilot, FOLDS if is_cheap else 1, seed)
    chosen = search.best_robust()
    logistic, robust = (refitted(pilot, search.candidates[k], "pilot") for k in (PLAIN, chosen))
    return (logistic, robust), [*search.history(), robust.record]


def _reporting_rows(passes: Passes) -> int:
    return min(REPORTING_ROWS, passes.plan.working_rows // 4)


def capacities(passes: Passes, waves: list[list[Span]]) -> list[int]:
    """The rows that each wave may keep. In proportion to √size, their errors add up to least."""
    d = passes.n_features
    wanted = max(SAMPLE_VALUES // (d + 16), SAMPLE_ROWS_PER_FEATURE * d)
    room = min(wanted, passes.plan.working_rows - _reporting_rows(passes))
    sizes = np.array([sum(span.n_rows for span in spans) for spans in waves])
    shares: list[int] = []
    for k, size in enumerate(sizes):
        share = (room - sum(shares)) * size**0.5 / np.sqrt(sizes[k:]).sum()
        shares.append(int(max(min(share, size), 1)))
    return shares
