"""Reads JSON Lines: an object on each line, whose keys are the columns.

Arrow's own reader refuses a whole file for one key whose type varies, even an unused one.
"""

import json
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from streamhs.files.columns.arrow_types import from_objects
from streamhs.files.formats.arrow_table import ArrowTable, Piece
from streamhs.files.text.lines import TextFile
from streamhs.support.errors import InputError
from streamhs.support.events import Advance, warn
from streamhs.support.wording import listing, quoted


class JsonLinesTable(ArrowTable):
    def __init__(self, file: TextFile, sample: Sequence[str]) -> None:
        self._file = file
        rows = self._objects(sample, 1).values()
        self._keys = list({key: None for row in rows for key in row})
        samples = (from_objects([row.get(key) for row in rows]) for key in self._keys)
        super().__init__(file.name, self._keys, samples)

    def pieces(self, positions: Sequence[int], advance: Advance) -> Generator[Piece]:
        keys, known, has_warned = [self._keys[p] for p in positions], set(self._keys), False
        with closing(self._file.pieces(advance)) as pieces:
            for piece in pieces:
                rows = self._objects(map(bytes.decode, piece.lines()), piece.first_line)
                if not has_warned and (late := set().union(*rows.values()) - known):
                    has_warned = True
                    warn(
                        f"{self._file.name}: keys that the first lines lack are ignored, such as "
                        f"{listing(map(quoted, sorted(late)))}. Add them to the first line as null."
                    )
                if rows:
                    arrays = [from_objects([row.get(key) for row in rows.values()]) for key in keys]
                    yield arrays, partial(self._locate, list(rows))

    def _objects(self, lines: Iterable[str], first_line: int) -> dict[int, dict[str, Any]]:
        """The object on each line that is not blank, by the line's number."""
        rows = {}
        for number, line in enumerate(lines, first_line):
            if line.strip():
                try:
                    rows[number] = json.loads(line)
                    fault = None if isinstance(rows[number], dict) else "it is another JSON value"
                except (ValueError, RecursionError) as error:
                    fault = getattr(error, "msg", str(error))
                if fault:
                    raise InputError(
                        f"{self._file.name}, line {number}: not a whole JSON object ({fault}). "
                        "JSON is read as JSON Lines, with one object on each line."
                    )
        return rows

    def _locate(self, lines: Sequence[int], row: int) -> str:
        return f"{self._file.name}, line {lines[row]}"
