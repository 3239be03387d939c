"""The check that `predict` makes by itself: a small, even sample, and only gross changes."""

import numpy as np

from streamhs.data.block import light_rows
from streamhs.diagnostics.drift.changes import GROSS, Comparison
from streamhs.diagnostics.drift.tally import Gauge
from streamhs.kernels.matrix import Matrix
from streamhs.model.fitted import Model
from streamhs.support.events import warn
from streamhs.support.wording import listing, quoted

# Enough to tell a gross change from chance.
SAMPLE_ROWS = 256
# Wide rows are sampled more thinly, but never below the half that still tells them apart.
_SAMPLE_BYTES = 2**17
_HELD_SAMPLES = 16
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def sample_of(features: Matrix) -> Matrix:
    """Rows from all over a batch. Steps of the golden ratio fall in with no period in the rows."""
    n_rows = features.shape[0]
    size = int(
        np.clip(_SAMPLE_BYTES * n_rows // (features.nbytes + 1), SAMPLE_ROWS // 2, SAMPLE_ROWS)
    )
    return features.take(np.unique((np.arange(size) * _GOLDEN_RATIO % 1 * n_rows).astype(int)))


class Watch:
    """Keeps an even sample of all the batches, since one batch of sorted rows is unlike the rest."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._samples: list[Matrix] = []
        self._sizes: list[int] = []

    def see(self, sample: Matrix, n_rows: int) -> None:
        """A batch of `n_rows`, by its `sample_of`."""
        if self._samples and type(sample) is not type(self._samples[0]):
            self._samples, self._sizes = [], []
        self._samples.append(sample)
        self._sizes.append(n_rows)
        if len(self._samples) == _HELD_SAMPLES:
            self._samples, self._sizes = [self._merged()], [sum(self._sizes)]

    def warn(self) -> None:
        model = self._model
        if sum(self._sizes) < SAMPLE_ROWS // 4 or (summary := model.summary) is None:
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

    def _merged(self) -> Matrix:
        """Each sample gives rows in proportion to the rows that it stands for."""
        random, lengths = (
            np.random.default_rng(sum(self._sizes)),
            [s.shape[0] for s in self._samples],
        )
        ends = np.cumsum([0, *self._sizes]) * (max(lengths) / sum(self._sizes)) + random.random()
        first, *later = (
            sample.take(random.permutation(sample.shape[0])[:count])
            for sample, count in zip(self._samples, np.diff(ends.astype(int)), strict=True)
        )
        return first.followed_by(later)
