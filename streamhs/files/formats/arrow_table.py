"""What Parquet, Arrow files, JSON Lines and frames share, once they are Arrow columns."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamhs.files.columns.arrow_types import (
    as_numbers,
    as_text,
    decoded,
    is_list,
    is_number,
    is_period,
    is_text,
)
from streamhs.files.columns.vectors import is_shortened, vector_length
from streamhs.files.table import Batch, Columns, Kind, Locate, Selection, is_saved_index
from streamhs.files.text.cells import check_watched, encode_labels, has_codes, kind_of, parse_column
from streamhs.support.errors import DamageError, InputError
from streamhs.support.events import Advance

SAMPLE_ROWS = 256

Piece = tuple[list[pa.Array], Locate]
"""Consecutive rows, as an array for each column that was asked for."""


class ArrowTable(ABC):
    """A format gives the first cells of each column, and then `pieces` of the chosen ones."""

    def __init__(
        self,
        name: str,
        header: Sequence[str] | None,
        samples: Iterable[pa.Array],
        schema: pa.Schema | None = None,
    ) -> None:
        if header and len(set(header)) < len(header):
            raise InputError(f"{name} has two columns of one name. Rename one.")
        row_names = ((schema and schema.pandas_metadata) or {}).get("index_columns", [])
        periods = {
            p for p, field in enumerate(schema or ()) if is_period(field.type, field.metadata)
        }
        kinds, vectors, categorical = [], {}, set()
        self._may_hide_numbers: set[int] = set()
        for position, stored in enumerate(samples):
            sample = decoded(stored)
            kinds.append(_kind(sample))
            if header and (header[position] in row_names or is_saved_index(header[position])):
                kinds[position] = Kind.ROW_NAMES
            elif position in periods or is_period(stored.type):
                kinds[position] = Kind.DATES
            elif kinds[position] in (Kind.TEXT, Kind.NESTED) and (length := vector_length(sample)):
                vectors[position] = length
            if is_text(sample.type) or pa.types.is_null(sample.type):
                self._may_hide_numbers.add(position)
            if pa.types.is_dictionary(stored.type) or (
                is_text(sample.type) and has_codes(as_text(sample).drop_null().tolist())
            ):
                categorical.add(position)
        categorical = {position for position in categorical if kinds[position] is Kind.NUMBERS}
        self.columns = Columns(name, kinds, header, vectors=vectors, categorical=categorical)

    @abstractmethod
    def pieces(self, positions: Sequence[int], advance: Advance) -> Generator[Piece]: ...

    @property
    def n_values(self) -> int:
        """The numbers in a row, with each item of a vector."""
        return len(self.columns) + sum(self.columns.vectors.values())

    def batches(self, selection: Selection, advance: Advance) -> Generator[Batch]:
        watched = [p for p in selection.watched if p in self._may_hide_numbers]
        used = (*selection.features, selection.label, *selection.cells, *watched)
        positions = [position for position in dict.fromkeys(used) if position is not None]
        with closing(self.pieces(positions, advance)) as pieces:
            for arrays, locate in pieces:
                cells = dict(zip(positions, map(decoded, arrays), strict=True))
                for position in watched:
                    check_watched(as_text(cells[position]), self.columns, position)
                numbers = [self._numbers(cells[p], p, locate) for p in selection.features]
                features = np.stack(numbers).T if numbers else np.empty((len(arrays[0]), 0))
                labels = None
                if selection.label is not None:
                    title = self.columns.title(selection.label)
                    labels = encode_labels(self._labels(cells[selection.label], title, locate))
                yield Batch(features, labels, locate, cells={p: cells[p] for p in selection.cells})

    def _numbers(self, cells: pa.Array, position: int, locate: Locate) -> NDArray[Any]:
        title = self.columns.title(position)
        if is_text(cells.type):
            return parse_column(as_text(cells), lambda row: f"{locate(row)}, {title}")
        if is_number(cells.type) or pa.types.is_null(cells.type):
            return as_numbers(cells)
        raise InputError(
            f"{self.columns.file}, {title}: it holds {cells.type}, but numbers are needed. "
            "Convert it."
        )

    def _labels(self, cells: pa.Array, title: str, locate: Locate) -> pa.Array:
        if is_list(cells.type):
            lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
            for row in np.flatnonzero(lengths > 1)[:1].tolist():
                raise InputError(
                    f"{locate(row)}, {title}: a list of {lengths[row]} labels, and rows with "
                    "several labels are not supported. Give each row one, or name another column "
                    "with --label."
                )
            cells = decoded(cells.flatten()).take(pa.array(lengths.cumsum() - 1, mask=lengths == 0))
        if pa.types.is_nested(cells.type):
            raise InputError(
                f"{self.columns.file}: {title} holds records or nested lists, and cannot be the "
                "label. Name the label column with --label."
            )
        return cells.cast(pa.float32()) if pa.types.is_float16(cells.type) else cells


@contextmanager
def arrow_errors(file: str, kind: str) -> Iterator[None]:
    try:
        yield
    except pa.ArrowNotImplementedError as error:
        raise InputError(
            f"{file} has a type or a codec that Arrow cannot read ({str(error).strip()}). "
            "Save it again with numbers of up to 64 bits, and a usual compression."
        ) from None
    except (pa.ArrowException, OSError) as error:
        # Arrow reports corrupt pages as OSError, but with no error number.
        if getattr(error, "errno", None):
            raise
        raise DamageError(
            f"{file} is not a whole, readable {kind} file ({str(error).strip()}). "
            "Copy or export it again."
        ) from None


def _kind(sample: pa.Array) -> Kind:
    if is_number(sample.type):
        return Kind.NUMBERS
    if pa.types.is_null(sample.type):
        return Kind.EMPTY
    if is_text(sample.type):
        cells = as_text(sample).drop_null().to_pylist()
        return Kind.SHORTENED if is_shortened(sample) else kind_of(cells)
    return Kind.NESTED if pa.types.is_nested(sample.type) else Kind.TEXT
