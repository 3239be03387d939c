"""Reads JSON Lines: an object on each line, whose keys are the columns.

Arrow's own reader refuses a whole file for one key whose type varies, even an unused one.
"""

import json
from collections.abc import Generator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from streamhs.files.columns.arrow_types import from_objects, valid_text
from streamhs.files.formats.arrow_table import ArrowTable, Piece
from streamhs.files.text.lines import TextFile, locate_line
from streamhs.support.errors import InputError
from streamhs.support.events import Advance, warn
from streamhs.support.wording import listing, quoted


class JsonLinesTable(ArrowTable):
    def __init__(self, file: TextFile, sample: Sequence[str]) -> None:
        self._file = file
        rows = [self._object(n, line) for n, line in enumerate(sample, 1) if line.strip()]
        self._keys = list({key: None for row in rows for key in row})
        samples = (from_objects([row.get(key) for row in rows]) for key in self._keys)
        super().__init__(file.name, list(map(valid_text, self._keys)), samples)

    def pieces(self, positions: Sequence[int], advance: Advance) -> Generator[Piece]:
        keys, known, has_warned = [self._keys[p] for p in positions], set(self._keys), False
        with closing(self._file.pieces(advance)) as pieces:
            for piece in pieces:
                lines = piece.filled_lines()
                rows = [self._object(number, line) for number, line in lines.items()]
                if not has_warned and (late := set().union(*rows) - known):
                    has_warned = True
                    warn(
                        f"{self._file.name}: keys that the first lines lack are ignored, such as "
                        f"{listing(map(quoted, sorted(late)))}. Add them to the first line as null."
                    )
                if rows:
                    arrays = [from_objects([row.get(key) for row in rows]) for key in keys]
                    yield arrays, partial(locate_line, self._file.name, list(lines))

    def _object(self, number: int, line: str) -> dict[str, Any]:
        try:
            if isinstance(row := json.loads(line), dict):
                return row
            fault = "it is another JSON value"
        except (ValueError, RecursionError) as error:
            fault = getattr(error, "msg", str(error))
        raise InputError(
            f"{self._file.name}, line {number}: not a whole JSON object ({fault}). "
            "JSON is read as JSON Lines, with one object on each line."
        )
