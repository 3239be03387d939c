"""Feeds a race one wave after another, checks it on the way, and keeps its state in a journal."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from streamhs.data.block import Block
from streamhs.engine.gather import Gather
from streamhs.engine.passes import Passes
from streamhs.solvers.steps.race import Race, Stepper
from streamhs.solvers.steps.waves import Waves
from streamhs.support.events import progress
from streamhs.support.types import Array

# Learners are first compared after this many steps. One is dropped after twice as many, and the
# race may end after four times as many.
FIRST_CHECK = 56
# A race ends when another epoch is not expected to take this share off the least soft error.
SETTLED, SETTLED_IN_MEMORY = 0.005, 0.002
# The second pass sees no new rows, so it gains only this part of what the half before it did.
SECOND_PASS_GAIN = 0.25
SAVE_SECONDS = 30


class Contest(Protocol):
    """A race, of dense learners or sparse ones."""

    waves: int
    is_settled: bool

    def stored(self) -> tuple[Any, ...]: ...

    def restore(self, fields: Sequence[Any]) -> None: ...


@dataclass(frozen=True)
class Course:
    passes: Passes
    waves: Waves
    stepper: Stepper
    seed: int

    def run(self, race: Race, epochs: int, held: Array, choosing: Block | None) -> Race:
        """Go on until the race settles or has had `epochs`. It skips the `held` positions."""
        check = None if choosing is None else partial(self._check, race, choosing)

        def learn(wave: Block, order: Array) -> None:
            self.stepper.learn(race.learners, wave, order)

        feed(self.passes, self.waves, self.seed, race, epochs, held, learn, check)
        return race

    def _check(self, race: Race, choosing: Block) -> None:
        steps, (epochs, within) = race.learners[0].steps, divmod(race.waves, len(self.waves))
        if steps < FIRST_CHECK:
            return
        race.check(self.stepper, choosing, keep=1 if steps >= 2 * FIRST_CHECK else 2)
        if not within and steps >= 4 * FIRST_CHECK:
            enough = SETTLED_IN_MEMORY if self.passes.in_memory else SETTLED
            race.is_settled = hope(race.earlier, race.soft_errors, epochs) <= enough


def hope(earlier: Sequence[float], now: Sequence[float], epochs: int) -> float:
    """The share of the learners' least soft error that the next epoch is expected to take off."""
    if not earlier:
        return 1.0
    # The next epoch's gain over the last one's, if what is left falls as 1/epochs.
    factor = max((epochs - 1) / (epochs + 1), SECOND_PASS_GAIN)
    later = np.array(now) - factor * np.subtract(earlier, now)
    return float((min(now) - later.min()) / max(min(now), 1e-12))


def feed(
    passes: Passes,
    waves: Waves,
    seed: int,
    race: Contest,
    epochs: int,
    held: Array,
    learn: Callable[[Block, Array], None],
    check: Callable[[], None] | None,
) -> None:
    """`learn` gets each wave, and a random order of its rows that leaves out the `held` ones."""
    size, unrecorded = len(waves), replace(passes, journal=None)
    slot = _Slot(("Race", held, size, race.waves, None if check else epochs))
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
                spans = waves.wave(race.waves, seed)
                # A wave has no rows if all those that it was dealt have weight 0.
                if spans and (wave := unrecorded.run(Gather(), "", spans, advance)):
                    rows = np.flatnonzero(~np.isin(wave.position_array, held))
                    learn(wave, np.random.default_rng([seed, race.waves]).permutation(rows))
                    del wave
                race.waves += 1
                is_due = race.waves % size == 0 or race.waves in (size // 2, size // 4)
                if is_due and check:
                    check()
                if passes.journal and (is_due or time.monotonic() > saved_at + SAVE_SECONDS):
                    passes.ledger.check_unchanged()
                    passes.journal.record(slot, [], race, verified=True, replaces=is_saved)
                    is_saved, saved_at = True, time.monotonic()


@dataclass(frozen=True)
class _Slot:
    """A journal's entry for the latest state of a race. Each state replaces the one before."""

    key: tuple[Any, ...]

    def stored(self, race: Contest) -> tuple[Any, ...]:
        return race.stored()

    def restored(self, fields: Sequence[Any]) -> Sequence[Any]:
        return fields
