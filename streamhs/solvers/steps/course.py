"""Feeds a race one wave after another, checks it on the way, and keeps its state in a journal."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.gather import Gather
from streamhs.engine.passes import Passes
from streamhs.solvers.steps.learner import Learner
from streamhs.solvers.steps.race import L, Race, Stepper
from streamhs.solvers.steps.waves import Waves
from streamhs.support.events import progress
from streamhs.support.types import Array

# Learners are first compared after this many steps. One is dropped after twice as many, and the
# race may end after four times as many.
FIRST_CHECK = 56
# A race ends when another epoch is not expected to take this share off the least soft error.
SETTLED, SETTLED_IN_MEMORY = 0.005, 0.002
SAVE_SECONDS = 30


@dataclass(frozen=True)
class Course(ABC, Generic[L]):
    passes: Passes
    waves: Waves
    seed: int

    @abstractmethod
    def learn(self, race: Race[L], wave: Block, order: Array) -> None:
        """Step through the rows of the wave that `order` lists."""

    @abstractmethod
    def check(self, race: Race[L], choosing: Block) -> None:
        """Tune and rank the learners on these rows, and say whether the race is settled."""

    def run(self, race: Race[L], epochs: int, held: Array, choosing: Block | None) -> None:
        """Go on until the race settles or has had `epochs`. It skips the `held` positions."""
        passes, size, seed = self.passes, len(self.waves), self.seed
        unrecorded = replace(passes, journal=None)
        slot = _Slot(("Race", held, size, race.waves, epochs if choosing is None else None))
        saved = passes.journal and passes.journal.recall(slot, [])
        if saved:
            race.restore(saved)
        is_saved, saved_at = bool(saved), time.monotonic()
        del saved
        n_bytes = passes.dataset.n_rows * passes.plan.row_bytes
        while not race.is_settled and race.waves < epochs * size:
            title = f"{'Epoch' if passes.in_memory else 'Pass'} {race.waves // size + 1}: stepping"
            with progress(title, n_bytes * (size - race.waves % size) // size) as advance:
                for _ in range(race.waves % size, size):
                    spans = self.waves.wave(race.waves, seed)
                    # A wave has no rows if all those that it was dealt have weight 0.
                    if spans and (wave := unrecorded.run(Gather(), "", spans, advance)):
                        rows = np.flatnonzero(~np.isin(wave.position_array, held))
                        order = np.random.default_rng([seed, race.waves]).permutation(rows)
                        if len(order):
                            self.learn(race, wave, order)
                        del wave
                    race.waves += 1
                    is_due = race.waves % size == 0 or race.waves in (size // 2, size // 4)
                    if is_due and choosing is not None:
                        self.check(race, choosing)
                    if passes.journal and (is_due or time.monotonic() > saved_at + SAVE_SECONDS):
                        passes.ledger.check_unchanged()
                        passes.journal.record(slot, [], race, verified=True, replaces=is_saved)
                        is_saved, saved_at = True, time.monotonic()


@dataclass(frozen=True)
class DenseCourse(Course[Learner]):
    stepper: Stepper

    def learn(self, race: Race[Learner], wave: Block, order: Array) -> None:
        self.stepper.learn(race.learners, wave, order)

    def check(self, race: Race[Learner], choosing: Block) -> None:
        steps, (epochs, within) = race.learners[0].steps, divmod(race.waves, len(self.waves))
        if steps < FIRST_CHECK:
            return
        outcomes = self.stepper.tune(race.learners, choosing)
        race.rank(outcomes, keep=1 if steps >= 2 * FIRST_CHECK else 2)
        if not within and steps >= 4 * FIRST_CHECK:
            enough = SETTLED_IN_MEMORY if self.passes.in_memory else SETTLED
            race.is_settled = race.hope(epochs) <= enough


@dataclass(frozen=True)
class _Slot:
    """A journal's entry for the latest state of a race. Each state replaces the one before."""

    key: tuple[Any, ...]

    def stored(self, race: Race[Any]) -> tuple[Any, ...]:
        return race.stored()

    def restored(self, fields: Sequence[Any]) -> Sequence[Any]:
        return fields
