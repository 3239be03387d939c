"""Starts the default fit, and tells from its first seconds how long the whole would take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple

from numba.core.event import install_recorder

from streamhs.inputs.request import Request
from streamhs.solvers.settings import Settings
from streamhs.support.events import Advance, silenced, watched_by
from streamhs.workflows.train import train

TRIAL_SECONDS = 5.0
# What fits of many classes, or of sparse rows, usually need on data that is larger than memory.
USUAL_PASSES = 3


class Trial(NamedTuple):
    seconds: float
    passes: float
    is_measured: bool
    """Whether the fit ended within the trial, so that nothing had to be estimated."""


def try_fit(
    request: Request, memory: str | int, n_jobs: int | None, n_bytes: int, is_one_pass: bool
) -> Trial:
    def attempt() -> Trial:
        started, clock = perf_counter(), _Clock()
        try:
            with silenced(), watched_by(clock.watch):
                model = train(request, Settings(memory=memory), n_jobs)
        except _TimeIsUp:
            passes = max(1 if is_one_pass else USUAL_PASSES, -(-clock.done // n_bytes))
            reading = clock.elapsed * passes * n_bytes / clock.done
            return Trial(clock.started - started + reading, passes, is_measured=False)
        return Trial(perf_counter() - started, model.training["passes"], is_measured=True)

    with install_recorder("numba:compile") as compilations:
        trial = attempt()
    return attempt() if compilations.buffer else trial  # Kernels compile once, not for each fit.


class _TimeIsUp(Exception):
    pass


@dataclass
class _Clock:
    """Follows the passes over the features, and interrupts them when it has seen enough."""

    started: float = 0.0
    elapsed: float = 0.0
    done: int = 0

    @contextmanager
    def watch(self, title: str, total_bytes: int | None) -> Iterator[Advance]:
        is_pass = title.startswith("Pass") and not title.endswith("loading")
        if is_pass and not self.started:
            self.started = perf_counter()
        yield self._advance if is_pass else lambda _: None

    def _advance(self, n_bytes: int) -> None:
        self.done, self.elapsed = self.done + n_bytes, perf_counter() - self.started
        if self.done and self.elapsed > TRIAL_SECONDS:
            raise _TimeIsUp
