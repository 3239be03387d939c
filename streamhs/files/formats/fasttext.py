"""Reads fastText's format: a text on each line, with a word `__label__NAME` for its label."""

import re
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial

import pyarrow as pa

from streamhs.files.formats.arrow_table import ArrowTable, Piece
from streamhs.files.text.lines import TextFile, locate_line
from streamhs.support.events import Advance

# The prefix comes before the test for a word's start, which lets the search skip ahead to it.
_LABEL = re.compile(r"__label__(?<!\S__label__)(\S+)\s*")


def is_fasttext(sample: Sequence[str]) -> bool:
    return re.match(r"\s*__label__[^\s,;]+\s", "".join(sample)) is not None


class FastTextTable(ArrowTable):
    def __init__(self, file: TextFile) -> None:
        self._file = file
        super().__init__(file.name, ["text", "label"], [pa.array(["words"]), pa.array([["name"]])])

    def pieces(self, positions: Sequence[int], advance: Advance) -> Generator[Piece]:
        with closing(self._file.pieces(advance)) as pieces:
            for piece in pieces:
                if lines := piece.filled_lines():
                    parts = list(map(_LABEL.split, lines.values()))
                    texts = pa.array(["".join(part[::2]).strip() for part in parts])
                    arrays = texts, pa.array([part[1::2] for part in parts], pa.list_(pa.string()))
                    locate = partial(locate_line, self._file.name, list(lines))
                    yield [arrays[position] for position in positions], locate
