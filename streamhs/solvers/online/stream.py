"""The first rows of a stream are its pilot, and are fitted as any data is. Later ones are waves."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.passes import Passes
from streamhs.model.linear import Linear
from streamhs.solvers import default
from streamhs.solvers.lbfgs import CONVERGED
from streamhs.solvers.online.stand_ins import shortages, thinned_by_class
from streamhs.solvers.online.stepped import Stepped
from streamhs.solvers.online.summarised import Summarised
from streamhs.solvers.result import Fit
from streamhs.solvers.settings import Settings
from streamhs.solvers.steps.sparse.learner import first_offsets
from streamhs.solvers.used_columns import on_used_columns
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
# A class that has not come yet is given one row of this weight, so that every solver can fit it.
ABSENT_WEIGHT = 0.01


@dataclass(frozen=True)
class Stream:
    """Each method returns a new state, so a batch that fails half way changes nothing."""

    settings: Settings
    capacity: int
    dtype: np.dtype | None
    """Of dense rows. It is None where rows are sparse."""
    counts: Array
    """The rows of each class so far, with those of the earlier model."""
    earlier: Fit | None
    """The model that the stream carries on from. Its rows are no longer at hand."""
    fit: Fit | None
    n_rows: int = 0
    n_learned: int = 0
    """The rows that `fit` has learned from."""
    mean_weight: float = 1.0
    waiting: tuple[Block, ...] = ()
    pilot: Block | None = None
    learner: Summarised | Stepped | None = None

    @classmethod
    def of(cls, passes: Passes, settings: Settings, earlier: Fit | None, counts: Array) -> Self:
        """A stream of rows like those of `passes`."""
        dataset, width = passes.dataset, 0 if passes.dataset.is_sparse else passes.n_features
        dtype = None if dataset.is_sparse else np.result_type(dataset.dtype, np.float32)
        # An update holds the rows that are kept beside as many new ones, and they may be widened.
        room = (
            passes.plan.working_rows * dataset.dtype.itemsize // (dtype or dataset.dtype).itemsize
        )
        capacity = min(max(KEPT_ROWS, KEPT_ROWS_PER_FEATURE * width), max(room // 2, 8))
        return cls(settings, capacity, dtype, counts, earlier, earlier)

    def with_rows(self, rows: Block, passes: Passes) -> Self:
        """`passes` gives the classes, the budget and the threads. Its rows are not read."""
        stream = self
        while rows.n_rows:
            room = stream.capacity - stream._n_waiting
            part, rows = rows.cut(slice(None, room)), rows.cut(slice(room, None))
            stream = stream._with_waiting(part)
            if stream._n_waiting == stream.capacity:
                stream = stream.updated(passes)
        return stream

    def updated(self, passes: Passes) -> Self:
        """The stream once it has learned from the rows that wait, if they are enough."""
        is_due = self.n_rows - self.n_learned >= WAITING_SHARE * min(self.n_rows, self.capacity)
        is_full = self._n_waiting == self.capacity
        if not (is_due or is_full):
            return self
        wave, stream = Block.joined(self.waiting), replace(self, waiting=(), n_learned=self.n_rows)
        if self.learner is None:
            return stream._with_pilot(wave, passes)
        learner = self.learner.after(self._in_units(wave), passes, self.counts)
        if not is_full and shortages(wave, self.counts).sum() > UNEVEN_SHARE * wave.n_rows:
            # This model is shown for now. The rows wait to be mixed with the classes they lack.
            return replace(stream, fit=learner.fit, waiting=(wave,))
        return replace(stream, fit=learner.fit, learner=learner)

    @property
    def _n_waiting(self) -> int:
        return sum(rows.n_rows for rows in self.waiting)

    @property
    def _n_earlier(self) -> int:
        return int(self.counts.sum()) - self.n_rows

    def _with_waiting(self, rows: Block) -> Self:
        n_rows, mean, weights = self.n_rows + rows.n_rows, self.mean_weight, rows.weights
        if self.learner is None:  # After that, a learner's sums are in this unit.
            mean = (mean * self.n_rows + float(weights.sum(dtype=float))) / n_rows
        rows = Block.joined([Block(rows.features, rows.codes, weights, range(self.n_rows, n_rows))])
        counts = self.counts + np.bincount(rows.codes, minlength=len(self.counts))
        waiting = *self.waiting, rows
        return replace(self, counts=counts, n_rows=n_rows, mean_weight=mean, waiting=waiting)

    def _with_pilot(self, wave: Block, passes: Passes) -> Self:
        pilot = Block.joined([self.pilot, wave]) if self.pilot else wave
        if self.earlier and self._n_earlier < NEGLIGIBLE_SHARE * self.n_rows:
            counts = np.bincount(pilot.codes, minlength=len(self.counts))
            return replace(self, earlier=None, fit=None, counts=counts)._with_pilot(wave, passes)
        rows, is_full = self._in_units(pilot), self.n_rows >= self.capacity
        fit: Fit | None = self.fit
        if self.earlier is None:
            fit = self._solved(rows, wave, passes)
            is_ready = is_full and self._has_most_classes()
        else:  # Until the pilot is full, the learner is made afresh, in ever better coordinates.
            is_ready = is_full or self.n_rows >= self._fewest_to_whiten(passes)
        if is_ready:
            learner = self._first_learner(rows, passes, self.earlier or fit)
            fit = learner.fit
            if is_full:
                return replace(self, fit=fit, pilot=None, learner=learner)
        elif pilot.n_rows > self.capacity:
            random = np.random.default_rng([self.settings.random_state, self.n_rows])
            pilot = thinned_by_class(pilot, self.capacity, random)
        return replace(self, fit=fit, pilot=pilot)

    def _solved(self, rows: Block, wave: Block, passes: Passes) -> Fit:
        """A fit of all the rows so far, which is a warm start unless the wave is a surprise."""
        absent, d = np.flatnonzero(self.counts == 0), passes.n_features
        if len(absent) == len(self.counts) - 1:
            offsets = first_offsets(rows, len(self.counts))
            return Fit(Linear(np.zeros((len(offsets), d)), offsets, np.zeros(d)), CONVERGED)
        stand_ins = rows.take(absent % rows.n_rows)._replace(
            codes=absent.astype(rows.codes.dtype), factors=np.full(len(absent), ABSENT_WEIGHT, "f4")
        )
        rows = Block.joined([rows, stand_ins])
        passes, start = _over(passes, rows), self.fit
        if start and default.objection_to(start, passes, wave):
            start = None
        return on_used_columns(self._solve, passes, start)

    def _solve(self, passes: Passes, start: Fit | None) -> Fit:
        return default.solve(passes, passes.rows_in_memory, self.settings, start)

    def _first_learner(self, rows: Block, passes: Passes, fit: Fit | None) -> Summarised | Stepped:
        assert fit is not None
        seed, passes = self.settings.random_state, _over(passes, rows)
        if self.dtype is not None and passes.n_scores == 1:
            empty = Summarised.of(rows, passes, fit, self._n_earlier, self.capacity, seed)
            return empty.after(rows, passes, self.counts)
        if self.earlier is None:
            return Stepped.of(rows, passes, fit, self.counts, self.capacity, seed)
        before = self.counts - np.bincount(rows.codes, minlength=len(self.counts))
        stepped = Stepped.of(rows, passes, fit, before, self.capacity, seed)
        return stepped.after(rows, passes, self.counts)

    def _has_most_classes(self) -> bool:
        enough = min(ROWS_PER_CLASS, max(self.capacity // (4 * len(self.counts)), 1))
        return bool(np.quantile(self.counts, 0.5, method="lower") >= enough)

    def _fewest_to_whiten(self, passes: Passes) -> int:
        return 2 if self.dtype is None else max(min(2 * passes.n_features, self._n_earlier), 2)

    def _in_units(self, rows: Block) -> Block:
        """Solvers count in rows, so weights must be about 1."""
        return rows.scaled(np.full(rows.n_rows, 1 / self.mean_weight))


def _over(passes: Passes, rows: Block) -> Passes:
    coding = passes.pipeline.coding
    assert coding is not None
    counts = tuple(np.bincount(rows.codes, minlength=len(coding.classes)).tolist())
    numbered = rows._replace(positions=range(rows.n_rows))
    return passes.piped(coding=replace(coding, counts=counts)).over(numbered)
