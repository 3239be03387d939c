"""The second mechanism, for models that no sample can carry: steps, and then full passes."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.engine.schedulers import Threads
from streamhs.kernels.losses import Loss
from streamhs.sampling.held_out import HeldOut, Role
from streamhs.sampling.sparse_frame import SparseFrame
from streamhs.solvers.default.candidate import Blend, Candidate
from streamhs.solvers.default.dense_steps import step_rows
from streamhs.solvers.default.first_steps import (
    STEPS_PER_EPOCH,
    first_fits,
    frame_for_steps,
    learner_at,
    uninformed,
)
from streamhs.solvers.default.full_passes import descended, remembered_steps, retuned
from streamhs.solvers.default.lanes import Deal
from streamhs.solvers.default.learner import Learner
from streamhs.solvers.default.selection import (
    CLEARLY,
    RIDGE_FACTOR,
    Outcome,
    choose,
    gains_by_scaling,
    is_better,
    lags,
)
from streamhs.solvers.default.sparse_steps import BATCH_ROWS
from streamhs.solvers.default.state import State
from streamhs.solvers.default.step import Step
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import CURVATURE_ROWS, Problem
from streamhs.solvers.result import WARM_START, Round
from streamhs.solvers.room import require_steps
from streamhs.solvers.settings import Settings
from streamhs.support.events import notice, progress
from streamhs.support.types import Array
from streamhs.support.wording import counted

# Another epoch is taken while the last took this share off the held-out loss, up to this many.
EPOCH_GAIN, MOST_EPOCHS = 0.01, 5
# Rows to choose with, and as many to report with. Sparse rows say little each.
HELD_OUT_ROWS, SPARSE_HELD_OUT_ROWS = 10_000, 40_000
MOST_STEP_ROWS = 2**14
# Sparse lanes cost passes until they have this many rows for each column.
LANE_ROWS_PER_COLUMN, MOST_LANES = 16, 256
# Held-out rows are worth up to so many further passes if they are this share of all.
FINAL_PASSES, MISSED_SHARE = 3, 0.05
SAVE_SECONDS = 30


@dataclass
class Stepped(State):
    learners: list[Learner]
    """One for each of `fits`, until the steps are over."""
    batch_rows: int
    lanes: int = 1
    held_rows: list[Block] = field(default_factory=list)
    waves: int = 0
    epochs: int = 0
    passes_made: int = 0
    is_warm: bool = False
    stepped: Candidate | None = None
    """The one of `fits` that steps alone reached."""
    complete: Candidate | None = None
    """A warm start's result, which needs no further rows."""

    @classmethod
    def first(cls, problem: Problem, settings: Settings, earlier: Candidate | None) -> Self:
        passes, n, d = problem.passes, problem.passes.n_rows, problem.passes.n_features
        require_steps(passes)
        is_sparse = passes.dataset.is_sparse
        wanted = SPARSE_HELD_OUT_ROWS if is_sparse else HELD_OUT_ROWS
        wanted = max(min(wanted, passes.plan.working_rows // 4, n // 16), 1)
        held_out = HeldOut.of(passes.class_counts, wanted, 0, settings.random_state)
        # A rare class says most about the ridge, so it gives twice its share to choose with.
        is_rare = held_out.reporting > held_out.reporting[np.argmax(passes.class_counts)]
        held_out = held_out._replace(choosing=held_out.reporting * (1 + is_rare)).for_keys(passes)

        worth = n // (LANE_ROWS_PER_COLUMN * d if is_sparse else STEPS_PER_EPOCH * step_rows(d))
        # A dense lane runs on one thread, so a second is worth a few steps.
        fewest = 2 if not is_sparse and n >= STEPS_PER_EPOCH * step_rows(d) // 2 else 1
        lanes = settings.lanes or min(1 << max(worth, fewest).bit_length() - 1, MOST_LANES)
        _advise_on_lanes(passes, lanes)
        batch_rows = min(max(n // (lanes * STEPS_PER_EPOCH * 4 // 3), step_rows(d)), MOST_STEP_ROWS)
        fits = [earlier] if earlier else first_fits(problem, held_out)
        state = cls.at(problem, held_out, fits, n if earlier else 0)
        return replace(
            state,
            lanes=lanes,
            batch_rows=BATCH_ROWS if is_sparse else batch_rows,
            is_warm=bool(earlier),
        )

    @classmethod
    def at(cls, problem: Problem, held_out: HeldOut, fits: list[Candidate], n_rows: float) -> Self:
        """As if steps had reached `fits` on this many rows like the problem's sample."""
        frame, d, stepping = (
            problem.frame,
            problem.passes.n_features,
            frame_for_steps(problem.frame),
        )
        learners = [learner_at(stepping, frame, fit, problem.sample, n_rows) for fit in fits]
        batch_rows = BATCH_ROWS if isinstance(frame, SparseFrame) else step_rows(d)
        return cls(frame, held_out, fits, [], learners, batch_rows)

    def learn(self, passes: Passes, pilot: Block, max_passes: int) -> Blend:
        problem = Problem(passes, pilot, self.frame)
        can_descend = remembered_steps(problem, len(self.fits)) > 0
        if self.is_warm and can_descend:
            return self._carried_on(problem, max_passes)
        deal = Deal.of(passes, self.lanes, self.batch_rows, max(max_passes // 3, 1))
        while True:
            self.fits = [fit._replace(point=fit.point[:0].copy()) for fit in self.fits]  # For room.
            gain = self._epoch(passes, deal)
            # While they gain much, steps are the cheaper way. Slow progress proves nothing, though.
            has_passes = self.epochs < MOST_EPOCHS and self.passes_made + deal.readings < max_passes
            if gain > EPOCH_GAIN and has_passes:
                continue
            self.fits = list(map(self._candidate, self.learners))
            if can_descend:
                break
            self.fits = self._descended(problem, self.fits, self.held_out, max_passes)
            has_passes = self.passes_made + deal.readings + len(self.fits) <= max_passes
            if all(fit.is_converged for fit in self.fits) or not has_passes:
                return self.blend(self.shares())

        stepped, self.learners = self.fits[-1], self.learners[-1:]
        if not self.shares()[-1]:
            # If steps were enough for logistic regression, the robust model lost on its merits.
            limit = min(self.passes_made + 1, max_passes)
            (logistic,) = self._descended(problem, self.fits[:1], self.held_out, limit)
            if logistic.is_converged:
                self.fits, self.learners = [logistic], []
                self._retune(problem, max_passes)
                return self.blend([1.0])
        self.fits = self._descended(problem, self.fits, self.held_out, max_passes)
        self._retune(problem, max_passes)
        last = self.fits[-1]
        is_given_up = not last.is_converged and self.passes_made < max_passes
        self.fits = self.fits[: -1 if is_given_up else None]
        # Stopping early acts as one more penalty, so the steps' own model may be the better one.
        if stepped.point is not last.point:
            self.stepped = stepped._replace(is_converged=self.fits[-1].is_converged)
            self.fits = [*self.fits, self.stepped]
        return self.blend(self.shares())

    def held(self, role: Role) -> Block:
        rows = Block.joined(self.held_rows)
        own = rows.take(self.held_out.roles(rows) == role)
        return self.held_out.standing_for_all(own, role) if own.n_rows else rows

    def with_held_rows(self, passes: Passes, blend: Blend, max_passes: int) -> Blend:
        if self.complete:
            return [(1.0, self.complete)]
        rows, self.fits = Block.joined(self.held_rows), []
        final = [(share, fit) for share, fit in blend if fit is not self.stepped]
        is_missed = rows.weights.sum(dtype=float) >= MISSED_SHARE * passes.n_rows
        if final and is_missed and self.passes_made + 2 <= max_passes:
            shares, fits = zip(*final, strict=True)
            sample = rows.scaled(np.full(rows.n_rows, 1 / rows.weights.mean(dtype=float)))
            limit = min(
                self.passes_made + (max_passes if passes.in_memory else FINAL_PASSES), max_passes
            )
            later = self._descended(Problem(passes, sample, self.frame), fits, None, limit)
            # This descent aims lower than is needed, so it may run out of passes at no loss.
            later = [
                new._replace(is_converged=old.is_converged)
                for old, new in zip(fits, later, strict=True)
            ]
            final = list(zip(shares, later, strict=True))
        for share, fit in blend:
            if fit is self.stepped:
                counts = np.array(passes.class_counts)
                (learner,) = self._swept(self.learners, rows, counts, self.epochs)
                final.append((share, fit._replace(point=self.frame.point(learner.linear))))
        return final

    def _carried_on(self, problem: Problem, max_passes: int) -> Blend:
        """Steps would only add noise to a model near the minimum, so it descends at once."""
        passes, pilot, self.learners = problem.passes, problem.sample, []
        is_held = self.held_out.roles(pilot) != Role.TRAINING
        # The earlier fit learned from its held-out rows in the end, if they were many.
        were_learned = np.average(is_held, weights=pilot.weights) >= MISSED_SHARE
        left_out = None if were_learned else self.held_out
        (complete,) = self.fits = self._descended(problem, self.fits, left_out, max_passes)
        self.complete, self.held_rows = complete, [pilot.take(is_held) if is_held.any() else pilot]
        if were_learned and self.passes_made < max_passes:
            # No descent would make it forget them, so steps from nothing stand in for it there.
            blank = complete._replace(point=uninformed(problem))
            self.learners = [learner_at(frame_for_steps(self.frame), self.frame, blank, pilot, 0)]
            self.held_rows, deal = [], Deal.of(passes, self.lanes, self.batch_rows, 1)
            for _ in range(min(FINAL_PASSES, max_passes - self.passes_made)):
                self._epoch(passes, deal)
            fresh, few = self._candidate(self.learners[0]), pilot.thinned(CURVATURE_ROWS // 8)
            wanted, found = (
                float(self.frame.linear(fit.point).scores(few.features).std(axis=1).mean())
                for fit in (complete, fresh)
            )
            self.fits = [fresh._replace(point=fresh.point * (wanted / (found or 1.0)))]
        return self.blend([1.0])

    def _swept(
        self, learners: list[Learner], rows: Block, counts: Array, times: int
    ) -> list[Learner]:
        """After steps through some rows in memory."""
        for turn in range(times if rows.n_rows else 0):
            job = Step(tuple(learners), counts, self.batch_rows, (self.held_out.seed, turn))
            learners = job.merged(job.map(rows))
        return learners

    def _epoch(self, passes: Passes, deal: Deal) -> float:
        """Step through all the rows. Gives the share of the held-out loss that it took off."""
        epoch, size, seed = self.epochs, len(deal), self.held_out.seed
        slot, journal = _Slot(("Step", epoch, size, deal.lanes)), passes.journal
        if epoch:
            self.learners = [learner.in_next_epoch() for learner in self.learners]
        if saved := journal and journal.recall(slot, []):
            self._restore(saved)
        is_saved, saved_at, done = bool(saved), time.monotonic(), self.waves - epoch * size
        del saved
        counts, waves = np.array(passes.class_counts), islice(deal.waves(epoch, seed), done, None)
        is_alone = deal.lanes == 1 and isinstance(passes.scheduler, Threads)
        threads = passes.scheduler.slots if is_alone else 1
        checks = [size // 4, size // 2, size] if epoch == 0 else [size]
        title = f"{'Epoch' if passes.in_memory else 'Pass'} {self.passes_made + 1}: stepping"
        n_bytes = passes.dataset.n_rows * passes.plan.row_bytes * (size - done) // size
        with progress(title, n_bytes) as advance:
            while done < size:
                count = min(passes.scheduler.waves_at_once, *(n - done for n in checks if n > done))
                steps = counts, self.batch_rows, (seed, epoch), self.held_out, epoch == 0
                job = Step(tuple(self.learners), *steps, threads)
                job, held = passes.step(job, list(islice(waves, count)), advance)
                self.learners, self.held_rows = list(job.learners), self.held_rows + held
                del job, held
                self.waves, done = self.waves + count, done + count
                if is_due := done in checks:
                    self.held_rows = [Block.joined(self.held_rows)] if self.held_rows else []
                    if self.held_rows and self.held_rows[0].n_rows:
                        self._check(self.held(Role.CHOOSING), passes.n_rows)
                if journal and (is_due or time.monotonic() > saved_at + SAVE_SECONDS):
                    passes.ledger.check_unchanged()
                    journal.record(slot, [], self, passes.ledger.is_verified, is_saved, True)
                    is_saved, saved_at = True, time.monotonic()
        self.epochs, self.passes_made = epoch + 1, self.passes_made + deal.readings
        losses = [record.loss or 0.0 for record in self.history if record.stage == "steps"]
        # The second half of the first epoch gains from new rows, which the next epoch has none of.
        return (1 - losses[-1] / losses[-2]) / (1 if epoch else 4) if any(losses[-2:-1]) else 0.0

    def _check(self, choosing: Block, n_rows: int | None) -> None:
        """Compare the learners on these rows. Given the data's `n_rows`, move their ridges too."""

        def tuned(learner: Learner) -> tuple[Learner, Outcome]:
            outcome = Outcome.of([(learner.linear, choosing)])
            if n_rows is None or self.is_warm:
                return learner, outcome
            # An unfinished fit looks better with more ridge, which then keeps it from finishing.
            may_rise = not gains_by_scaling(learner.linear, choosing, 1.25)
            for factor in [1 / RIDGE_FACTOR] + [RIDGE_FACTOR] * may_rise:
                other = learner.with_ridge(factor * learner.ridge, n_rows)
                if is_better(tried := Outcome.of([(other.linear, choosing)]), outcome):
                    return other, tried
            return learner, outcome

        learners, outcomes = zip(*map(tuned, self.learners), strict=True)
        self.learners = list(learners)
        # A robust loss ignores what it contradicts: a late class, a new column or a new rule.
        if lags(outcomes)[-1] > 2 * CLEARLY:
            self.learners = [learners[0], replace(learners[0], q=learners[-1].q)]
        stage = WARM_START if self.is_warm else "steps"
        self.history = [*self.history, outcomes[choose(outcomes, 0)].round(stage)]

    def _retune(self, problem: Problem, max_passes: int) -> None:
        """Descend with another ridge, for as long as that looks promising and proves better."""
        rows, unsettled = self.held(Role.CHOOSING), list(range(len(self.fits)))
        while unsettled and self.passes_made < max_passes:
            starts = {
                k: start
                for k in unsettled
                if self.fits[k].is_converged and (start := retuned(problem, self.fits[k], rows))
            }
            trials = self._descended(problem, list(starts.values()), self.held_out, max_passes)
            fits, unsettled = list(self.fits), []
            for k, trial in zip(starts, trials, strict=True):
                if is_better(self.outcome(trial, rows), self.outcome(fits[k], rows), 0):
                    fits[k], unsettled = trial, [*unsettled, k]
            self.fits = fits

    def _descended(
        self, problem: Problem, fits: Sequence[Candidate], held_out: HeldOut | None, max_passes: int
    ) -> list[Candidate]:
        stage, left = WARM_START if self.is_warm else "full passes", max_passes - self.passes_made
        judge = self._is_contender if held_out and not self.is_warm else None
        fits, made = descended(problem, fits, held_out, left, stage, judge, must_move=self.is_warm)
        self.passes_made += made
        self.history = self.history + [fit.record for fit in fits if made]
        return fits

    def _is_contender(self, fit: Candidate, logistic: Candidate | None) -> bool:
        """A robust model that logistic regression beats is not worth passes of its own."""
        rows = self.held(Role.CHOOSING)
        return not choose([self.outcome(own, rows) for own in (fit, logistic or self.fits[0])])

    def _candidate(self, learner: Learner) -> Candidate:
        objective = Objective(Loss.LOGISTIC, learner.ridge, q=learner.q)
        return Candidate(objective, self.frame.point(learner.linear), self.history[-1])

    def _restore(self, saved: Sequence[Any]) -> None:
        learners, held, history, self.waves = saved
        self.learners = [own.restored(s) for own, s in zip(self.learners, learners, strict=True)]
        self.held_rows = list(map(Block.restored, held))
        self.history = [Round(*record) for record in history]


@dataclass(frozen=True)
class _Slot:
    """A journal's entry for an epoch. Each state replaces the one before."""

    key: tuple[Any, ...]

    def stored(self, state: Stepped) -> tuple[Any, ...]:
        learners = tuple(learner.stored() for learner in state.learners)
        held = tuple(rows.stored() for rows in state.held_rows)
        return learners, held, tuple(state.history), state.waves

    def restored(self, fields: Sequence[Any]) -> Sequence[Any]:
        return fields


def _advise_on_lanes(passes: Passes, lanes: int) -> None:
    slots = passes.scheduler.slots
    if slots > 2 * lanes and not passes.in_memory:
        cost = "passes and some accuracy" if passes.dataset.is_sparse else "some passes"
        notice(
            f"Steps are taken in {counted(lanes, 'lane')}, so most of the {slots} threads idle "
            f"meanwhile. To use them all, at the cost of {cost}, pass --lanes {slots}."
        )
