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
    is_verified: bool = False
    """Whether a full pass has checked every checksum."""
    sampled: list[Span] = field(default_factory=list)
    """Where a sample came from, until a full pass starts to check it."""

    def count(self, spans: list[Span]) -> None:
        touched = self.dataset.features.rows_touched
        self.rows_read += sum(touched(span.start, span.stop, span.n_rows) for span in spans)

    def check_unchanged(self) -> None:
        for reader in self.dataset.readers:
            reader.check_unchanged()

    def check_sample(self) -> None:
        """Verify the chunks that a sample was drawn from, if no pass has."""
        for span in [] if self.is_verified else self.sampled:
            self.dataset.features.verify(span.start, span.stop)
