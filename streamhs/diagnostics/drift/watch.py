"""The check that `predict` makes by itself: a small, even sample, and only gross changes."""

import numpy as np

from streamhs.data.block import light_rows
from streamhs.diagnostics.drift.changes import GROSS, Comparison
from streamhs.diagnostics.drift.tally import Gauge
from streamhs.kernels.matrix import Matrix
from streamhs.model.fitted import Model
from streamhs.support.events import warn
from streamhs.support.types import Array
from streamhs.support.wording import listing, quoted

# Enough to tell a gross change from chance.
SAMPLE_ROWS = 256
_HELD_ROWS = 8 * SAMPLE_ROWS
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def watched_positions(n_rows: int) -> Array:
    """From all over the rows. Steps of the golden ratio fall in with no period in them."""
    return np.unique((np.arange(SAMPLE_ROWS) * _GOLDEN_RATIO % 1 * n_rows).astype(int))


class Watch:
    """Keeps an even sample of all the batches, as one batch of sorted rows is unlike the rest."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._samples: list[Matrix] = []
        self._sizes: list[int] = []

    def see(self, sample: Matrix, n_rows: int) -> None:
        """A batch of `n_rows`, by an even sample of them."""
        if not sample.shape[0]:
            return
        self._samples.append(sample)
        self._sizes.append(n_rows)
        if self._n_held > _HELD_ROWS:
            self._samples, self._sizes = [self._merged()], [sum(self._sizes)]

    def warn(self) -> None:
        model = self._model
        if not self._samples or (summary := model.summary) is None:
            return
        gauge = Gauge.of(model.schema, summary.numbers, summary.terms, summary.means)
        tally = gauge.tally(light_rows(self._merged()), summary, relates=False)
        if changes := Comparison(model, tally, GROSS).changes():
            names = listing(quoted(change.column) for change in changes)
            warn(
                f"These rows differ grossly from the training rows in {names}, so the predictions "
                f"may be wrong. In {quoted(changes[0].column)}, {changes[0].description}. Check "
                "how the data was made; `drift` gives the details."
            )

    @property
    def _n_held(self) -> int:
        return sum(sample.shape[0] for sample in self._samples)

    def _merged(self) -> Matrix:
        """Where they are too many, each gives rows in proportion to those that it stands for."""
        samples = self._samples
        if self._n_held > SAMPLE_ROWS:
            random = np.random.default_rng(n_rows := sum(self._sizes))
            ends = np.cumsum([0, *self._sizes]) * (SAMPLE_ROWS / n_rows) + random.random()
            samples = [
                sample.take(random.permutation(sample.shape[0])[:count])
                for sample, count in zip(samples, np.diff(ends.astype(int)), strict=True)
            ]
        return samples[0].followed_by(samples[1:])
