"""The first rows of a stream are its pilot, and are fitted as any data is. Later ones are waves."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.kernels.losses import Loss
from streamhs.model.linear import Linear
from streamhs.sampling.held_out import Role
from streamhs.solvers.default.candidate import Candidate
from streamhs.solvers.default.search import PLAIN_RIDGE
from streamhs.solvers.default.solver import frame_for, objection_to, solve
from streamhs.solvers.default.stand_ins import reweighted, shortages, thinned_by_class
from streamhs.solvers.default.state import StreamState
from streamhs.solvers.default.stepped import Stepped
from streamhs.solvers.default.stream_state import first_state, has_outgrown
from streamhs.solvers.default.track_record import TrackRecord
from streamhs.solvers.objective import Objective
from streamhs.solvers.problem import Problem, length_of, prior_offsets
from streamhs.solvers.rearranging import rearranged, rearranged_rows
from streamhs.solvers.recipe import Recipe
from streamhs.solvers.result import STREAMING, Fit
from streamhs.solvers.room import require_model
from streamhs.solvers.settings import Settings
from streamhs.solvers.used_columns import on_used_columns
from streamhs.solvers.validation import calibration_for
from streamhs.support.types import Array

# A stream keeps this many rows, or this many for each dense feature, as memory allows.
KEPT_ROWS, KEPT_ROWS_PER_FEATURE = 2**14, 32
# Rows wait until they are this share of those that are kept, since an update works on all of those.
WAITING_SHARE = 1 / 32
# They wait longer while the rows that they lack of some classes are this share of their number.
UNEVEN_SHARE = 1 / 8
# A pilot is not complete until most classes have this many rows in it, if there is room for them.
ROWS_PER_CLASS = 64
# An earlier model with this share of the pilot's rows is worth less than a search on the pilot.
NEGLIGIBLE_SHARE = 1 / 8
# A class that has not come yet is given one row of this weight, so that its score is low.
ABSENT_WEIGHT = 1e-3


@dataclass(frozen=True)
class Stream:
    """A row's `user_weights` fade with its age, and its `factors` are for sampling."""

    settings: Settings
    capacity: int
    dtype: np.dtype | None
    """Of dense rows. None if they are sparse."""
    counts: Array
    """Of each class's rows, with those of the earlier model."""
    fit: Fit | None
    earlier_counts: Array
    """Of the rows that came with an earlier model and are not at hand, faded by age."""
    faded_counts: Array
    """Of all but the waiting rows, faded by age."""
    n_rows: int = 0
    n_learned: int = 0
    """The rows that `fit` has learned from."""
    n_faded: int = 0
    """The weights of all but the waiting rows are those that they had after this many rows."""
    mean_weight: float = 1.0
    waiting: tuple[Block, ...] = ()
    pilot: Block | None = None
    state: StreamState | None = None
    shown: Fit | None = None
    """The model to use, while `fit` is an earlier one without the pilot's rows."""
    has_grown: bool = False
    """Whether `pilot` is what was kept of a state that had other columns or classes."""
    record: TrackRecord | None = None
    format_version: int = 3

    def __setstate__(self, fields: dict[str, Any]) -> None:
        vars(self).update(fields if "format_version" in fields else vars(_from_format_2(fields)))

    @classmethod
    def of(cls, passes: Passes, settings: Settings, earlier: Fit | None, counts: Array) -> Self:
        """A stream of rows like those of `passes`."""
        require_model(passes, len(passes.classes))
        dataset, width = passes.dataset, 0 if passes.dataset.is_sparse else passes.n_features
        dtype = None if dataset.is_sparse else np.result_type(dataset.dtype, np.float32)
        # An update holds the rows that are kept beside as many new ones, and they may be widened.
        widening = (dataset.dtype if dtype is None else dtype).itemsize // dataset.dtype.itemsize
        room = passes.plan.working_rows // widening
        capacity = min(max(KEPT_ROWS, KEPT_ROWS_PER_FEATURE * width), max(room // 2, 8))
        return cls(settings, capacity, dtype, counts, earlier, counts, counts)

    def with_rows(self, rows: Block, passes: Passes) -> Self:
        """`passes` gives the classes, the budget and the threads. Its rows are not read."""
        stream = self
        while rows.n_rows:
            room = max(stream.capacity - stream._n_waiting, 1)
            part, rows = rows.cut(slice(None, room)), rows.cut(slice(room, None))
            stream = stream._with_waiting(part)
            if stream._n_waiting >= stream.capacity:
                stream = stream.updated(passes)
        return stream

    def updated(self, passes: Passes) -> Self:
        """The stream once it has learned from the rows that wait, if they are enough."""
        n_kept = min(self.n_rows, self.capacity, self.settings.half_life or np.inf)
        is_full = self._n_waiting >= self.capacity
        if not (
            self.waiting and (is_full or self.n_rows - self.n_learned >= WAITING_SHARE * n_kept)
        ):
            return self
        stream, wave = self._faded()
        is_first = (self.counts > 0) & (self.counts == _counts(wave, len(self.counts)))
        state, fit = stream.state, stream.fit
        if stream.has_grown:
            stream = stream._restarted(stream.pilot, wave, passes)
        elif state is None or fit is None:
            return stream._with_pilot(wave, passes)
        elif isinstance(state, Stepped) and passes.n_scores > 1 and is_first.any():
            # Steps are by now sure that such a class never comes, so it starts afresh.
            classes = np.where(is_first, -1, np.arange(len(is_first)))
            afresh = rearranged(fit, np.arange(passes.n_features), classes)
            stream = replace(stream, fit=replace(afresh, recipe=fit.recipe))
            stream = stream._restarted(self._kept_rows(state), wave, passes)
        elif has_outgrown(state.frame, wave):
            stream = stream._restarted(self._kept_rows(state), wave, passes)
        stream = stream._after_test(wave, passes)
        is_uneven = shortages(wave, stream.faded_counts).sum() > UNEVEN_SHARE * wave.n_rows
        if is_uneven and not is_full and isinstance(stream.state, Stepped):
            # This model is shown for now. The rows wait to be mixed with the classes they lack.
            return replace(self, fit=stream.fit, n_learned=self.n_rows)
        return stream

    def grown(self, passes: Passes, columns: Array, classes: Array) -> Self:
        """For more columns or classes, each with its place among the old ones, or −1."""
        require_model(passes, len(classes))
        moved = partial(rearranged_rows, columns=columns, classes=classes)
        counts, earlier, faded = (
            np.where(classes >= 0, old[classes], 0)
            for old in (self.counts, self.earlier_counts, self.faded_counts)
        )
        fit, shown = (old and rearranged(old, columns, classes) for old in (self.fit, self.shown))
        stream = replace(self, counts=counts, earlier_counts=earlier, faded_counts=faded)
        stream = replace(stream, fit=fit, shown=shown, waiting=tuple(map(moved, self.waiting)))
        if self.state is None:
            return replace(stream, pilot=self.pilot and moved(self.pilot))
        if classes.min() >= 0 and (state := self.state.with_columns(columns)):
            return replace(stream, state=state)
        return replace(stream, state=None, pilot=moved(self._kept_rows(self.state)), has_grown=True)

    @property
    def earlier_rows(self) -> float:
        return float(self.earlier_counts.sum())

    @property
    def _n_waiting(self) -> int:
        return sum(rows.n_rows for rows in self.waiting)

    def _with_waiting(self, rows: Block) -> Self:
        n_rows, mean = self.n_rows + rows.n_rows, self.mean_weight
        if self.state is None:  # After that, a state's sums are in this unit.
            mean = (mean * self.n_rows + float(rows.weights.sum(dtype=float))) / n_rows
        ones, positions = np.ones(rows.n_rows, np.float32), range(self.n_rows, n_rows)
        rows = Block(rows.features, rows.codes, ones, positions, rows.weights.astype(float))
        waiting = *self.waiting, Block.joined([rows])  # A copy lets go of the batch.
        counts = self.counts + np.bincount(rows.codes, minlength=len(self.counts))
        return replace(self, counts=counts, n_rows=n_rows, mean_weight=mean, waiting=waiting)

    def _faded(self) -> tuple[Self, Block]:
        """The stream without the rows that wait, and those rows, both with weights as of now."""
        wave, half_life = Block.joined(self.waiting), self.settings.half_life or np.inf
        # No weight falls to 0, at which a class that stays away could no longer be told from none.
        factor = max(0.5 ** ((self.n_rows - self.n_faded) / half_life), 1e-6)
        shares = np.maximum(0.5 ** ((self.n_rows - 1 - wave.position_array) / half_life), 1e-6)
        counts = factor * self.faded_counts + np.bincount(wave.codes, shares, len(self.counts))
        pilot, state = self.pilot and reweighted(self.pilot, factor), copy(self.state)
        if state and factor < 1:
            state.fade(factor)
        stream = replace(self, waiting=(), n_learned=self.n_rows, n_faded=self.n_rows, state=state)
        earlier = factor * self.earlier_counts
        stream = replace(stream, pilot=pilot, faded_counts=counts, earlier_counts=earlier)
        return stream, reweighted(wave, shares)

    def _with_pilot(self, wave: Block, passes: Passes) -> Self:
        pilot = Block.joined([self.pilot, wave]) if self.pilot else wave
        stream, is_full = replace(self, pilot=pilot), self.n_rows >= self.capacity
        if 0 < self.earlier_rows < NEGLIGIBLE_SHARE * (self.faded_counts.sum() - self.earlier_rows):
            counts = np.bincount(pilot.codes, minlength=len(self.counts))
            faded, none = self.faded_counts - self.earlier_counts, 0 * self.earlier_counts
            stream = replace(stream, counts=counts, faded_counts=faded, earlier_counts=none)
            stream = replace(stream, fit=None, shown=None)
        if stream.earlier_rows:
            # Until the pilot is full, the state is made afresh, in ever better coordinates.
            fewest = 2 if self.dtype is None else min(2 * passes.n_features, self.earlier_rows)
            if not is_full and self.n_rows < max(fewest, 2):
                return stream
            later = stream._restarted(None, pilot, passes)._after_test(pilot, passes)
            return later if is_full else replace(stream, shown=later.fit)
        stream = replace(stream, fit=stream._solved(pilot, wave, passes), shown=None)
        if is_full and stream._has_most_classes():
            return stream._restarted(pilot, None, passes)
        if pilot.n_rows > self.capacity:
            random = np.random.default_rng([self.settings.random_state, self.n_rows])
            return replace(stream, pilot=thinned_by_class(pilot, self.capacity, random)[0])
        return stream

    def _solved(self, pilot: Block, wave: Block, passes: Passes) -> Fit:
        """A fit of all the rows so far, which is a warm start unless the wave is a surprise."""
        rows = self._in_units(pilot)
        absent = np.flatnonzero(np.bincount(rows.codes, minlength=len(self.counts)) == 0)
        if len(absent) == len(self.counts) - 1:
            offsets, d = prior_offsets(rows, len(self.counts)), passes.n_features
            return Fit(Linear(np.zeros((len(offsets), d)), offsets, np.zeros(d)), STREAMING)
        stand_ins = rows.take(absent % rows.n_rows).scaled(np.full(len(absent), ABSENT_WEIGHT))
        rows = Block.joined([rows, stand_ins._replace(codes=absent.astype(rows.codes.dtype))])
        passes, start = _over(passes, rows), self.fit
        if start and objection_to(start, passes, wave):
            start = None

        def solve_in_memory(passes: Passes, start: Fit | None) -> Fit:
            return solve(passes, passes.rows_in_memory, self.settings, start)

        return on_used_columns(solve_in_memory, passes, start)

    def _restarted(self, kept: Block | None, coming: Block | None, passes: Passes) -> Self:
        """With a state in a new frame, for the rows that `kept` stands for, or else for `fit`'s."""
        assert self.fit is not None
        sample = Block.joined([rows for rows in (kept, coming) if rows is not None])
        sample = sample.scaled(np.full(sample.n_rows, 1 / sample.weights.mean(dtype=float)))
        passes, seed = _over(passes, sample), self.settings.random_state
        problem = Problem(passes, sample, frame_for(passes, sample, seed))
        before = np.maximum(self.faded_counts - _counts(coming, len(self.counts)), 0)
        kept = self._in_units(kept) if kept and not self.earlier_rows else None
        state = first_state(problem, self.fit, kept, before, self.capacity, seed)
        record = TrackRecord.of(before, self.fit.error)
        return replace(self, state=state, record=record, pilot=None, shown=None, has_grown=False)

    def _after_test(self, wave: Block, passes: Passes) -> Self:
        """After a wave without any surplus of mistakes, unless the rule is expected to change."""
        assert self.fit is not None and self.record is not None
        can_memorise = self.dtype is None or isinstance(self.state, Stepped)
        if self.settings.half_life or not can_memorise:
            return self._after(wave, passes)
        record, trusted = self.record.tested(self.fit.linear, wave, self.settings.random_state)
        return replace(self, record=record)._after(trusted, passes)

    def _after(self, wave: Block, passes: Passes) -> Self:
        """The stream once its state has learned from this wave."""
        assert self.state is not None and self.fit is not None
        state, recipe, total = copy(self.state), self.fit.recipe, self.faded_counts.sum()
        if wave.n_rows == 0:
            return self
        chosen, final = state.add(passes, self._in_units(wave), self.faded_counts)
        linear, calibration, held = state.linear(final), None, state.held(Role.CHOOSING)
        # While an earlier model has most of the rows, the new ones cannot judge it.
        if total >= 2 * self.earlier_rows and held.n_rows >= self.capacity // 16:
            calibration = calibration_for(passes, [(state.linear(chosen), held)])
            tunings = tuple(fit.tuning(share, state.n_scores) for share, fit in final)
            error = recipe.error if recipe else 1.0
            recipe = Recipe(tunings, max(round(total), 1), error, self.dtype is None)
        elif state.n_scores == 1:  # Its calibration is for scores of the size that they had.
            linear = linear.scaled(length_of(state.frame.point(self.fit.linear)))
        history, calibration = [final[-1][1].record], calibration or self.fit.calibration
        fit = Fit(linear.in_float64(), STREAMING, history, None, calibration, recipe)
        if len(state.fits) > 1 or total < 2 * self.earlier_rows:
            return replace(self, fit=fit, state=state)
        # The new rows now outnumber the earlier model's, and get a logistic model to judge it by.
        plain = Candidate(Objective(Loss.LOGISTIC, PLAIN_RIDGE), state.fits[0].point)
        state.fits = [plain, *state.fits]
        return replace(self, fit=fit, state=state, earlier_counts=0 * self.earlier_counts)

    def _kept_rows(self, state: StreamState) -> Block:
        return reweighted(state.kept_rows(), self.mean_weight)

    def _has_most_classes(self) -> bool:
        enough = min(ROWS_PER_CLASS, max(self.capacity // (4 * len(self.counts)), 1))
        return bool(np.quantile(self.counts, 0.5, method="lower") >= enough)

    def _in_units(self, rows: Block) -> Block:
        """Solvers count in rows, so weights must be about 1."""
        return reweighted(rows, 1 / self.mean_weight)


def _from_format_2(old: dict[str, Any]) -> Stream:
    """A stream of release 0.2.0. Its model stands for the rows that it no longer has."""
    blocks = [rows for rows in (old["pilot"], *old["waiting"]) if rows]
    earlier = old["earlier"] if old["learner"] is None else old["fit"]
    counts = old["counts"] - sum(_counts(rows, len(old["counts"])) for rows in blocks)
    counts = np.maximum(counts, 0).astype(int) * (earlier is not None)
    stream = Stream(old["settings"], old["capacity"], old["dtype"], counts, earlier, counts, counts)
    for rows in blocks:
        stream = stream._with_waiting(rows)
    # The rows that its model has learned from are learned again, in the next update.
    return replace(stream, shown=old["fit"])


def _counts(rows: Block | None, n_classes: int) -> Array:
    return np.bincount(np.zeros(0, int) if rows is None else rows.codes, minlength=n_classes)


def _over(passes: Passes, rows: Block) -> Passes:
    coding = passes.pipeline.coding
    assert coding is not None
    counts = tuple(np.bincount(rows.codes, minlength=len(coding.classes)).tolist())
    numbered = rows._replace(positions=range(rows.n_rows))
    return passes.piped(coding=replace(coding, counts=counts)).over(numbered)
