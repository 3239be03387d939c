"""Tells a file's format from its first bytes, whatever its name."""

from collections.abc import Sequence

from streamhs.data.ingest.lines import read_sample
from streamhs.data.ingest.options import ReadOptions
from streamhs.data.ingest.sniffing import open_delimited
from streamhs.data.ingest.sources import Source
from streamhs.data.ingest.table import Table
from streamhs.schema import Schema


class Opener:
    def __init__(
        self, sources: Sequence[Source], options: ReadOptions, like: Schema | None, memory: int
    ) -> None:
        self._options, self._memory = options, memory
        self.notes: dict[str, int] = {}

    def open(self, source: Source, like: Schema | None) -> Table:
        return open_delimited(
            source, read_sample(source, self._memory), self._options, (), self._memory
        )
