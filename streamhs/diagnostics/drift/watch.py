"""The check that `predict` makes by itself: a small, even sample, and only gross changes."""

from typing import Any

import numpy as np

from streamhs.diagnostics.drift.changes import GROSS, Comparison
from streamhs.diagnostics.drift.tally import Gauge
from streamhs.model.fitted import Model
from streamhs.model.light.scores import Rows, SparseRows, count, stacked, taken
from streamhs.support.events import warn
from streamhs.support.wording import listing, quoted

# Enough to tell a gross change from chance, even in a column that is mostly 0.
SAMPLE_ROWS = 256
# Of wide rows it takes fewer, since the check must cost next to nothing.
_SAMPLE_VALUES, _FEWEST_ROWS = 2**13, 64
_HELD_SAMPLES = 8


def sample_rows(model: Model) -> int:
    return min(max(_SAMPLE_VALUES // max(model.schema.n_numbers, 1), _FEWEST_ROWS), SAMPLE_ROWS)


class Watch:
    """Keeps an even sample of all the batches, as one batch of sorted rows is unlike the rest."""

    def __init__(self, model: Model) -> None:
        self._model, self._size = model, sample_rows(model)
        self._samples: list[Rows] = []
        self._sizes: list[int] = []
        self._n_rows = self._n_held = 0

    def see(self, sample: Rows, n_rows: int) -> None:
        """A batch of `n_rows`, by an even sample of them."""
        self._n_rows += n_rows
        if not count(sample):
            return
        self._samples.append(sample)
        self._sizes.append(n_rows)
        self._n_held += count(sample)
        if self._n_held > _HELD_SAMPLES * self._size:
            self._samples, self._sizes = [self._merged()], [sum(self._sizes)]
            self._n_held = count(self._samples[0])

    def warn(self) -> None:
        """Of a gross change, unless the rows are few."""
        model = self._model
        if self._n_rows <= SAMPLE_ROWS or (summary := model.summary) is None:
            return
        gauge = Gauge.of_model(model)
        tally = gauge.tally(self._merged(), summary, relates=False)
        if changes := Comparison(model, tally, GROSS).changes():
            names = listing(quoted(change.column) for change in changes)
            warn(
                f"These rows differ grossly from the training rows in {names}, so the predictions "
                f"may be wrong. In {quoted(changes[0].column)}, {changes[0].description}. Check "
                "how the data was made; `drift` gives the details."
            )

    def _merged(self) -> Rows:
        """Where they are too many, each gives rows in proportion to those that it stands for."""
        samples: list[Any] = self._samples
        if self._n_held > self._size:
            random = np.random.default_rng(n_rows := sum(self._sizes))
            ends = np.cumsum([0, *self._sizes]) * (self._size / n_rows) + random.random()
            samples = [
                taken(sample, random.permutation(count(sample))[:size])
                for sample, size in zip(samples, np.diff(ends.astype(int)), strict=True)
            ]
        return stacked(samples) if isinstance(samples[0], SparseRows) else np.concatenate(samples)
