"""What has been read of a Dataset: how much of it, and which parts were verified."""

from dataclasses import dataclass, field

from streamhs.data.dataset import Dataset
from streamhs.engine.task_graph import Span


@dataclass
class Ledger:
    dataset: Dataset
    passes: int = 0
    """The full passes asked for so far, counting those that a journal answered."""
    rows_read: int = 0
    """The rows of features that this run really read. A decoded chunk counts whole."""
    verified: dict[int, int] = field(default_factory=dict)
    """The start and the length of each span that was read whole, which checks its checksums."""
    sampled: list[Span] = field(default_factory=list)
    """Where a sample came from, until a full pass starts to check it."""

    @property
    def is_verified(self) -> bool:
        return sum(self.verified.values()) == self.dataset.n_rows

    def count(self, spans: list[Span]) -> None:
        touched = self.dataset.features.rows_touched
        self.rows_read += sum(touched(span.start, span.stop, span.n_rows) for span in spans)
        self.verified.update((s.start, s.n_rows) for s in spans if s.positions is None)

    def vouches_for(self, spans: list[Span]) -> bool:
        """Whether these spans were verified. A raw chunk is, when its first row is read."""
        reader = self.dataset.features
        grain = 1 if reader.decoded_bytes else reader.grain
        starts = (start for span in spans for start in (span.start, span.start // grain * grain))
        return all(start in self.verified for start in starts)

    def check_unchanged(self) -> None:
        for reader in self.dataset.readers:
            reader.check_unchanged()

    def check_sample(self) -> None:
        """Verify the chunks that a sample was drawn from, if no pass has."""
        for span in [] if self.is_verified else self.sampled:
            self.dataset.features.verify(span.start, span.stop)
