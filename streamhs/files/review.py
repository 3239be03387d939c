"""Reads a reviewer's answers: a table with `row` and `corrected`, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain, islice, product
from typing import NamedTuple

from streamhs.files.locations import PARQUET_MAGIC, InputFile, find_files
from streamhs.files.text.lines import MAX_LINE_BYTES, Decoder, TextFile
from streamhs.support.errors import InputError, StreamhsError
from streamhs.support.paths import PathLike
from streamhs.support.wording import quoted

NAMES = ("row", "corrected")
SEPARATORS = ",;\t|"
# The header is sought among this many lines.
OPENING_LINES = 20
WORKBOOK_MAGICS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# A spreadsheet may write 12345 as 12345.0, or with its thousands set apart.
_ROW_NUMBER = re.compile(r"(-?[1-9]\d{0,2}(?:[,.'’\s]\d{3})+|-?\d+)(?:[.,]0{1,2})?")

Record = tuple[str, list[str]]
"""Where some cells are, as a message names the place, and the cells."""


class Answer(NamedTuple):
    row: int
    label: str
    place: str


def read_answers(location: PathLike, memory: int, encoding: str | None) -> Iterator[Answer]:
    """One for each cell of `corrected` that is not blank."""
    for file in find_files([location]):
        if (start := file.start(4)) in WORKBOOK_MAGICS:
            raise InputError(f"{file.name} is a workbook, which cannot be read. Save it as CSV.")
        text = TextFile(file, Decoder(encoding), memory)
        yield from _answers(_parquet_records(file) if start == PARQUET_MAGIC else _records(text))


def has_answers(location: PathLike, memory: int) -> bool:
    with suppress(StreamhsError):  # It may be absent, or some other kind of file.
        return any(read_answers(location, memory, None))
    return False


def _answers(records: Iterator[Record]) -> Iterator[Answer]:
    place, header = next(records)
    rows, answers = ([j for j, name in enumerate(_names(header)) if name == n] for n in NAMES)
    if not (rows and answers):
        raise InputError(
            f"{place}: there is no column {'corrected' if rows else 'row'!r}. Corrections need a "
            "header with row and corrected, as in the audit's file."
        )
    for place, cells in records:
        cells += [""] * (len(header) - len(cells))
        for label in (cells[j] for j in answers if cells[j].strip()):
            if not (number := _ROW_NUMBER.fullmatch(cells[rows[0]].strip())):
                raise InputError(
                    f"{place}: row is {quoted(cells[rows[0]])}, which is no row number. Keep the "
                    "numbers that the audit wrote."
                )
            yield Answer(int(re.sub(r"[^\d-]", "", number[1])), label, place)


def _names(header: Iterable[str]) -> list[str]:
    return [name.strip().casefold() for name in header]


def _records(text: TextFile) -> Iterator[Record]:
    """Python's reader is used since it knows each record's line, even after a cell with breaks."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    with closing(text.pieces()) as pieces:
        lines = (line for piece in pieces for line in io.StringIO(piece.text.decode(), newline=""))
        # Excel may name the separator above the header, Numbers the table, and a person anything.
        opening = list(islice(lines, OPENING_LINES))
        if not opening:
            yield text.name, []
            return

        def names_found(choice: tuple[int, str]) -> int:
            cells = opening[choice[0]].replace('"', "").split(choice[1])
            return len({*NAMES} & {*_names(cells)})

        skipped, separator = max(product(range(len(opening)), SEPARATORS), key=names_found)
        reader = csv.reader(chain(opening[skipped:], lines), delimiter=separator, strict=True)
        while True:
            place = f"{text.name}, line {skipped + reader.line_num + 1}"
            try:
                yield place, next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                raise InputError(f"{place}: {error}. Check its quotation marks.") from None


def _parquet_records(file: InputFile) -> Iterator[Record]:
    import pyarrow.parquet

    with file.stored() as stored:
        try:
            table = pyarrow.parquet.ParquetFile(stored)
            names = [name for name in table.schema_arrow.names if _names([name])[0] in NAMES]
            yield file.name, names
            records = chain.from_iterable(b.to_pylist() for b in table.iter_batches(columns=names))
            for number, record in enumerate(records):
                cells = ["" if v is None or v != v else str(v) for v in record.values()]
                yield f"{file.name}, record {number}", cells
        except pyarrow.ArrowInvalid as error:
            raise InputError(f"{file.name} cannot be read ({error}). Save it again.") from None
