"""Reads a sheet: a table about some of the data's rows, such as a reviewer's answers."""

import re
from collections.abc import Collection, Generator, Iterable
from contextlib import closing, suppress

import pyarrow as pa

from streamhs.files.columns.arrow_types import as_text
from streamhs.files.formats.detection import Opener
from streamhs.files.locations import InputFile, find_files
from streamhs.files.options import ReadOptions
from streamhs.files.table import Locate, Selection
from streamhs.support.errors import InputError, StreamhsError
from streamhs.support.paths import PathLike
from streamhs.support.wording import name_key

# A spreadsheet may write 12345 as 12345.0, or with its thousands set apart.
_ROW_NUMBER = re.compile(r"(-?[1-9]\d{0,2}(?:[,.'’\s]\d{3})+|-?\d+)(?:[.,]0{1,2})?")


class Sheet:
    """Its cells are text. Its records count from 0, and leave out blank lines."""

    def __init__(
        self, file: InputFile, names: Collection[str], memory: int, encoding: str | None
    ) -> None:
        """The header is the line that has most of `names`."""
        self.name = file.name
        self._table = Opener([file], ReadOptions(encoding=encoding), memory).open_sheet(file, names)
        self.header = list(self._table.columns.header or ()) if self._table else list(names)
        if not any(self.header):
            raise InputError(f"{self.name} is empty, or has no header. Check how it was saved.")

    def find(self, name: str) -> list[int]:
        """The columns of this name. An apostrophe may guard one that looks like a formula."""
        keys = {name_key(name), name_key(f"'{name}")}
        return [column for column, cell in enumerate(self.header) if name_key(cell) in keys]

    def batches(self, columns: Iterable[int]) -> Generator[tuple[dict[int, pa.Array], Locate]]:
        if self._table is None:
            return
        selection = Selection([], None, cells=sorted(set(columns)))
        with closing(self._table.batches(selection, lambda _: None)) as batches:
            for batch in batches:
                yield {p: _texts(cells) for p, cells in batch.cells.items()}, batch.locate

    def place(self, record: int) -> str:
        """Where a record is, for a message. The file is read again, so that no line is held."""
        with closing(self.batches([0])) as batches:
            for cells, locate in batches:
                if record < len(cells[0]):
                    return locate(record)
                record -= len(cells[0])
        return self.name

    def error(self, record: int, message: str) -> InputError:
        return InputError(f"{self.place(record)}: {message}")


def row_number(cell: str) -> int | None:
    number = _ROW_NUMBER.fullmatch(cell.strip())
    return int(re.sub(r"[^\d-]", "", number[1])) if number else None


def has_answers(location: PathLike, memory: int) -> bool:
    """A sheet whose rows cannot be read may have some too."""
    columns: list[int] = []
    with suppress(StreamhsError):  # It may be absent, or some other kind of file.
        sheet = Sheet(find_files([location])[0], ("row", "corrected"), memory, None)
        if columns := sheet.find("corrected"):
            arrays = (array for cells, _ in sheet.batches(columns) for array in cells.values())
            return any(cell.strip() for array in arrays for cell in array.tolist())
    return bool(columns)


def _texts(cells: pa.Array) -> pa.Array:
    if pa.types.is_floating(cells.type):  # NaN is how NumPy leaves a cell blank.
        cells = pa.array(cells.to_numpy(False), from_pandas=True)
    return as_text(cells).fill_null("")
