"""The first mechanism: each wave joins a summary, on which the models are solved to convergence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.engine.task_graph import Span
from streamhs.kernels.losses import Loss, loss_values
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.sampling.waves import growing_waves
from streamhs.solvers.curvature import COUPLED_CLASSES
from streamhs.solvers.default.candidate import MILD_Q, Blend, Candidate, negligible_gain
from streamhs.solvers.default.search import LOGISTIC, Search, has_bands, refitted
from streamhs.solvers.default.selection import (
    CLEARLY,
    choose,
    constant_loss,
    has_peaked,
    lags,
    with_best_ridge,
)
from streamhs.solvers.default.state import StreamState
from streamhs.solvers.default.summary import (
    Corrected,
    Correction,
    Part,
    Proximity,
    blocks_of,
    shortfalls,
)
from streamhs.solvers.default.wave import Anchors, ReadWave, Sample, Wave
from streamhs.solvers.problem import Problem, normalised
from streamhs.solvers.result import WARM_START
from streamhs.solvers.settings import Settings
from streamhs.support.types import Array

# Choosing rows are sampled as training rows are, and join them once the choice is made.
CHOOSING_SHARE = 1 / 4
# This many rows give an error to within 0.005.
REPORTING_ROWS = 2**15
# The sample holds this many values, or this many rows for each coefficient, as memory allows.
SAMPLE_VALUES, ROWS_PER_COEFFICIENT = 2**22, 128
# With fewer rows than this for each coefficient, or more multiplications to score them, steps win.
FEWEST_PER_COEFFICIENT, MOST_WORK = 8, 2**25
# A gain below this share of a constant model's loss is not worth reading for, however many rows.
WORTH_READING = 1e-4
# A band is fitted to the rows within this many widths, so the boundary has room to move. If it
# moves so far that it meets other rows, beyond this share of those, it is fitted to them all.
BAND_REACH, MOST_STRAYS = 2.5, 0.01

TRAINING, LEARNING, ALL = [Role.TRAINING], [Role.TRAINING, Role.CHOOSING], list(Role)


def can_carry(problem: Problem, room: int) -> bool:
    """Whether a sample of up to `room` rows can stand for all. Bands have no other way."""
    if problem.n_scores == 1 and not problem.passes.dataset.is_sparse:
        return True
    needed = FEWEST_PER_COEFFICIENT * problem.size
    is_cheap = needed * problem.work_per_row <= MOST_WORK
    return needed <= room and is_cheap and problem.n_scores <= COUPLED_CLASSES


def reporting_rows(passes: Passes) -> int:
    return min(REPORTING_ROWS, passes.plan.working_rows // 4)


@dataclass
class Summarised(StreamState):
    capacity: int
    """The rows that may be kept, beside those that report."""
    class_weights: Array
    parts: list[Part] = field(default_factory=list)
    stand_ins: dict[Role, Block] = field(default_factory=dict)
    """Rows of the pilot, which stand in for those that are not read yet."""
    rows_read: int = 0

    @classmethod
    def first(cls, problem: Problem, settings: Settings, earlier: Candidate | None) -> Self:
        passes, seed = problem.passes, settings.random_state
        held_out = HeldOut.of(passes.class_counts, reporting_rows(passes), CHOOSING_SHARE, seed)
        wanted = ROWS_PER_COEFFICIENT * problem.size
        if problem.n_scores > 1 or passes.dataset.is_sparse:
            wanted = min(wanted, 2 * MOST_WORK // (problem.work_per_row + 1))
        wanted = max(wanted, SAMPLE_VALUES // (problem.work_per_row // problem.n_scores + 16))
        room = min(wanted, passes.plan.working_rows - reporting_rows(passes))
        return cls.at(problem, held_out.for_keys(passes), room, [earlier] if earlier else [])

    @classmethod
    def at(cls, problem: Problem, held_out: HeldOut, capacity: int, fits: list[Candidate]) -> Self:
        """With no rows yet. Without `fits`, they come from a search on the problem's sample."""
        history, pilot = [], problem.sample
        if not fits:
            pilot = pilot.scaled(held_out.roles(pilot) != Role.REPORTING)
            search = Search.run(sample := problem.on(pilot), pilot, held_out.seed)
            trials = search.trials[LOGISTIC], search.best_robust()
            fits = sample.each(lambda trial: refitted(sample, trial, "pilot", 60), trials)
            history = [*search.history(), fits[-1].record]
        return cls(problem.frame, held_out, fits, history, capacity, 0 * held_out.choosing)

    def learn(self, passes: Passes, pilot: Block, max_passes: int) -> Blend:
        is_warm, roles = len(self.fits) == 1, self.held_out.roles(pilot)
        # A model that is already near the minimum reads all the rows as one wave.
        known_rows = passes.n_rows if is_warm else pilot.n_rows
        waves = growing_waves(passes, known_rows, self.held_out.seed)
        self.stand_ins = stand_ins = {role: pilot.take(roles == role) for role in LEARNING}
        for spans, capacity in zip(waves, _capacities(waves, self.capacity), strict=True):
            self._read(passes, spans, capacity, self.held(Role.CHOOSING))
            self.stand_ins = {} if spans is waves[-1] else self._topped_up(stand_ins)
            self._fit(passes, WARM_START if is_warm else "wave")
        del stand_ins

        while stale := self._stale_parts(passes, shares := self._select(passes)):
            spans = sorted(span for part in self.parts[:stale] for span in part.spans)
            if (
                self.rows_read + sum(span.n_rows for span in spans)
                > max_passes * passes.dataset.n_rows
            ):
                break
            sample, capacity = self.held(Role.CHOOSING), sum(p.capacity for p in self.parts[:stale])
            self.parts = self.parts[stale:]
            self._read(passes, spans, capacity, sample)
            del sample
            reason = "read again: the model has moved too far for the rows that were kept"
            self._fit(passes, WARM_START if is_warm else reason)
        self.fits = [self._checked(passes, fit) for fit in self.fits]
        return self.blend(shares)

    def held(self, role: Role) -> Block:
        blocks = self._blocks([role])
        if not any(rows.n_rows for rows in blocks):  # The rows are very few.
            return Block.joined(self._blocks(ALL))
        rows = Block.joined(blocks)
        return self.held_out.standing_for_all(rows) if role == Role.REPORTING else rows

    def with_held_rows(self, passes: Passes, blend: Blend, max_passes: int) -> Blend:
        stage, final = WARM_START if len(self.fits) == 1 else "all rows", []
        for share, fit in blend:
            last = self._solved(passes, fit, stage, ALL)
            final.append(
                (share, last._replace(is_converged=last.is_converged and fit.is_converged))
            )
        self.history = self.history + [fit.record for _, fit in final]
        return final

    def add(self, passes: Passes, batch: Block, counts: Array) -> tuple[Blend, Blend]:
        """The batch and the rows that were kept are read as one wave, and so thinned to size."""
        rows = Block.joined([*blocks_of(self.parts, LEARNING), batch])
        passes, older = passes.over(rows), self.parts[0].corrections if self.parts else {}
        weight, self.parts, self.history = rows.weights.sum(dtype=float), [], []
        job = ReadWave.aimed(
            self._anchors(), self.held_out, rows, self.capacity, rows.n_rows, weight
        )
        self.rows_read += batch.n_rows
        self._keep([], self.capacity, passes.run(replace(job, salt=self.rows_read)))
        corrections = self.parts[0].corrections
        for objective in corrections.keys() & older.keys():
            corrections[objective] = corrections[objective].joined(older[objective])
        self._fit(passes, "wave")
        chosen = self.blend(self.shares())
        final = [(share, self._solved(passes, fit, "wave", LEARNING)) for share, fit in chosen]
        return chosen, final

    def fade(self, factor: float) -> None:
        self.parts = [
            part._replace(
                samples=tuple(
                    s._replace(rows=s.rows.scaled(np.full(s.rows.n_rows, factor)))
                    for s in part.samples
                ),
                corrections={key: c.scaled(factor) for key, c in part.corrections.items()},
            )
            for part in self.parts
        ]

    def kept_rows(self) -> Block:
        return Block.joined(blocks_of(self.parts, LEARNING))

    def stand_for(self, counts: Array, error: float, sample: Block) -> None:
        """Take the one fit to be the minimum for these counts of rows, which are not at hand."""
        (fit,), k = self.fits, self.n_scores
        curvature = max(error, 0.01)  # Σ p(1 − p) is about the number of errors.
        if width := fit.objective.width:  # That of a band, if the scores are normal.
            density = math.exp(-(fit.point[-1] ** 2) / 2) / math.sqrt(2 * math.pi)
            curvature = -2 * float(loss_values(np.zeros(1), Loss.RAMP)[1][0]) * density / width
        rows = np.array([[counts.sum()]])
        if k > 1:  # Moving all the known classes alike changes nothing among them.
            rows = 2 * (np.diag(counts) - np.outer(counts, counts) / (counts.sum() or 1))
        proximity = Proximity(fit.point, curvature * rows, 0.0)
        correction = Correction(np.zeros((len(Role), len(fit.point))), proximity)
        none = Sample(sample.take(np.empty(0, int)), *[np.empty(0)] * 3)
        self.parts = [Part([], 0, (none,) * len(Role), {fit.objective.without_ridge: correction})]

    def _read(self, passes: Passes, spans: list[Span], capacity: int, sample: Block) -> None:
        n_rows, stored = sum(span.n_rows for span in spans), passes.dataset.n_rows
        counted = -(-n_rows * passes.n_rows // stored)
        job = ReadWave.aimed(self._anchors(), self.held_out, sample, capacity, counted, counted)
        passes.plan.make_room()
        title = f"Pass {self.rows_read // stored + 1}: wave {len(self.parts) + 1}"
        wave = passes.run(job, title, spans)
        if wave is not None:  # Otherwise its rows all have weight 0.
            self._keep(spans, capacity, wave)
            if self.rows_read < stored:
                self.class_weights = self.class_weights + wave.class_weights
        self.rows_read += n_rows

    def _anchors(self) -> Anchors:
        linears = (self.frame.linear(fit.point * fit.objective.sharpness) for fit in self.fits)
        objectives = tuple(fit.objective for fit in self.fits)
        return Anchors(tuple(linears), objectives, self.frame.inverse_scale)

    def _keep(self, spans: list[Span], capacity: int, wave: Wave) -> None:
        # No earlier row had a value in the columns that this gives a scale, so no point moves.
        if any(sample.is_novel.any() for sample in wave.samples):
            self.frame = self.frame.widened(Block.joined([s.rows for s in wave.samples]))
        self.parts = [*self.parts, Part.of(spans, capacity, wave, self.fits, self.frame)]

    def _topped_up(self, stand_ins: dict[Role, Block]) -> dict[Role, Block]:
        """The pilot, weighted to make up for a class that the waves so far have too little of."""
        k = len(self.class_weights)
        own = np.sum([np.bincount(r.codes, r.weights, k) for r in stand_ins.values()], axis=0)
        ratios = self.class_weights / np.maximum(own, 1e-12)
        # The ratio of a class with only a few rows in the pilot is mostly chance.
        factors = 1 + np.maximum(ratios[own >= np.median(own[own > 0])].max() - ratios, 0)
        return {role: rows.scaled(factors[rows.codes]) for role, rows in stand_ins.items()}

    def _fit(self, passes: Passes, stage: str) -> None:
        """Fit the models to the training rows so far, and let the choosing rows tune them."""
        if len(self.fits) == 1:
            self.fits = [self._solved(passes, self.fits[0], stage, TRAINING)]
        else:
            rows, training = self.held(Role.CHOOSING), self._problem(passes, TRAINING)

            def improved(k: int) -> Candidate:
                fit = self._tuned(training, self.fits[k], stage, rows)
                return self._narrowed(training, fit, stage, rows) if k else fit

            logistic, *options = training.each(improved, range(2))
            # A robust loss ignores what it contradicts: a late class, a new column or a new rule.
            if lags([self.outcome(fit, rows) for fit in (logistic, *options)])[1] > CLEARLY:
                afresh = self._tuned(training, logistic.with_objective(q=MILD_Q), stage, rows)
                options.append(self._narrowed(training, afresh, stage, rows))
            self.fits = [logistic, options[choose([self.outcome(fit, rows) for fit in options])]]
        self.history = self.history + [fit.record for fit in self.fits]

    def _tuned(self, training: Problem, fit: Candidate, stage: str, rows: Block) -> Candidate:
        def attempt(fit: Candidate, factor: float) -> Candidate:
            moved = fit.with_objective(ridge=fit.objective.ridge * factor)
            return self._solved_on(training, moved, stage, TRAINING)

        first = attempt(fit, 1.0)
        # While rows are unread, the pilot's choice stands. More rows do not call for more ridge.
        is_settled = fit.objective.width or self.stand_ins
        if is_settled or not first.feels(fit.objective.ridge, self.frame):
            return first
        is_stream = not self.parts[-1].spans
        return with_best_ridge(first, attempt, lambda fit: self.outcome(fit, rows), is_stream)

    def _narrowed(self, training: Problem, fit: Candidate, stage: str, rows: Block) -> Candidate:
        """With a narrower band, for as long as that helps."""
        path, outcomes = [fit], [self.outcome(fit, rows)]
        while has_bands(training) and not (path[-1].is_too_thin or has_peaked(outcomes)):
            narrower = path[-1]._replace(objective=path[-1].next_band)
            path.append(self._solved_on(training, narrower, stage, TRAINING))
            outcomes.append(self.outcome(path[-1], rows))
        # A new band has no corrections yet, so the sample's noise may cost it more than the data's.
        best = path[choose(outcomes)]
        if best is not fit and shortfalls(self.parts, self.frame, best).sum() > len(fit.point) / 2:
            return path[choose(outcomes, CLEARLY)]
        return best

    def _select(self, passes: Passes) -> list[float]:
        """The models' shares. After that choice, the choosing rows join the training."""
        shares, stage = self.shares(), "all but the reporting rows"
        learning = self._problem(passes, LEARNING)

        def solved(k: int) -> Candidate:
            fit = self.fits[k]
            return self._solved_on(learning, fit, stage, LEARNING) if shares[k] or not k else fit

        self.fits = learning.each(solved, range(len(shares)))
        return shares

    def _stale_parts(self, passes: Passes, shares: list[float]) -> int:
        """How many of the oldest parts are worth reading again."""
        fits = [self.fits[0], *(fit for _, fit in self.blend(shares))]
        gains = np.max([shortfalls(self.parts, self.frame, fit) for fit in fits], axis=0)
        limit = self._worth_reading(passes)
        return int(np.sum(np.cumsum(gains[::-1]) > limit / 2)) if gains.sum() > limit else 0

    def _checked(self, passes: Passes, fit: Candidate) -> Candidate:
        gain_left = shortfalls(self.parts, self.frame, fit).sum()
        is_converged = fit.is_converged and gain_left <= self._worth_reading(passes)
        return fit._replace(is_converged=bool(is_converged))

    def _worth_reading(self, passes: Passes) -> float:
        """The gain in loss that pays for reading rows again. A third pass must gain twice that."""
        least = negligible_gain(len(self.fits[0].point), 2 * self.fits[0].record.errors)
        gain = max(WORTH_READING * constant_loss(self.class_weights), least)
        return gain * min(self.rows_read / passes.dataset.n_rows, 2)

    def _blocks(self, roles: Sequence[Role]) -> list[Block]:
        stand_ins = [rows for role, rows in self.stand_ins.items() if role in roles]
        return blocks_of(self.parts, roles) + stand_ins

    def _problem(self, passes: Passes, roles: Sequence[Role]) -> Problem:
        passes.plan.make_room()
        rows = Block.joined(self._blocks(roles))
        return Problem(passes, rows, self.frame).on(rows)

    def _solved(self, passes: Passes, fit: Candidate, stage: str, roles: list[Role]) -> Candidate:
        return self._solved_on(self._problem(passes, roles), fit, stage, roles)

    def _solved_on(
        self, whole: Problem, fit: Candidate, stage: str, roles: list[Role]
    ) -> Candidate:
        """The best model near `fit` for all the rows that have these roles."""
        objective, rows = fit.objective, whole.passes.rows_in_memory

        def solved(plain: Problem, errors_left_out: float = 0.0) -> Candidate:
            problem = Corrected.of(plain, self.parts, objective, roles)
            found = Candidate.reached(problem, objective, fit.point, stage, 150)
            # The record is about the rows that the sample stands for.
            weight = max(float(rows.weights.sum(dtype=float)), 1)
            errors, loss = found.record.errors + errors_left_out, found.value + errors_left_out
            record = found.record._replace(rows=round(weight), errors=errors, loss=loss / weight)
            return found._replace(record=record)

        if width := objective.width:
            scores = whole.scores(normalised(fit.point), rows)
            is_far = np.abs(scores) >= BAND_REACH * width
            if 1 / 2 < is_far.mean() < 1:  # Leaving out only a few rows would not pay for a copy.
                is_wrong = is_far & (scores * rows.signs < 0)
                found = solved(whole.on(rows.take(~is_far)), float(rows.weights @ is_wrong))
                has_strayed = is_far & (np.sign(scores) * whole.scores(found.point, rows) < width)
                if has_strayed.sum() <= MOST_STRAYS * np.sum(~is_far):
                    return found
        return solved(whole)


def _capacities(waves: list[list[Span]], room: int) -> list[int]:
    """The rows that each wave may keep. In proportion to √size, their errors add up to least."""
    sizes = np.array([sum(span.n_rows for span in spans) for spans in waves])
    shares: list[int] = []
    for k, size in enumerate(sizes):
        share = (room - sum(shares)) * size**0.5 / np.sqrt(sizes[k:]).sum()
        shares.append(int(max(min(share, size), 1)))
    return shares
