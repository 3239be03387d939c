"""What has been read of a Dataset: how much of it, and which parts were verified."""

from dataclasses import dataclass, field

from streamhs.data.dataset import Dataset
from streamhs.engine.task_graph import Lane, Leg, Reads, Span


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

    def count(self, reads: Reads) -> None:
        touched = self.dataset.features.rows_touched
        parts = (read.legs if isinstance(read, Lane) else [read] for read in reads)
        for read in (read for part in parts for read in part):
            if isinstance(read, Leg):
                spans, is_verified = read.spans, read.verifies
                counts = list(map(read.rows_from, range(len(spans))))
            else:
                spans, is_verified, counts = [read], read.positions is None, [read.n_rows]
            for span, count in zip(spans, counts, strict=True):
                self.rows_read += touched(span.start, span.stop, count) if count else 0
                if is_verified:
                    self.verified[span.start] = span.n_rows

    def vouches_for(self, spans: Reads) -> bool:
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
