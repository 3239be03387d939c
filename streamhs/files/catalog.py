"""Presents several files as one table, and tells the user how their columns were read."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from streamhs.files.formats import Opener
from streamhs.files.options import ReadOptions
from streamhs.files.selection import layout_notes, select_afresh, select_like
from streamhs.files.sources import Source
from streamhs.files.table import Batch, Columns, Kind, Selection, Table, listing, quoted
from streamhs.model.schema import Schema, label_key
from streamhs.support.errors import InputError
from streamhs.support.events import Advance, notice, warn


@dataclass(frozen=True)
class Part:
    """A file and the columns to read from it."""

    table: Table
    selection: Selection

    def batches(self, advance: Advance) -> Generator[Batch]:
        return self.table.batches(self.selection, advance)


@dataclass(frozen=True)
class _PartWithGuessedLabel(Part):
    """No label is wanted, but the column is watched: were it a feature, all others would shift."""

    label: int
    allows_many: bool

    def batches(self, advance: Advance) -> Generator[Batch]:
        numbers: set[float] = set()
        selection = replace(self.selection, label=self.label)
        with closing(self.table.batches(selection, advance)) as batches:
            for batch in batches:
                assert batch.labels is not None
                keys = (label_key(cell) for cell in batch.labels.distinct if cell is not None)
                numbers.update(k for k in keys if not isinstance(k, str) and self._is_telling(k))
                if len(numbers) > 2:
                    columns = self.table.columns
                    raise InputError(
                        f"{columns.file} has a column too many to be just features, and "
                        f"{columns.title(self.label)} has too many values to be the label. Leave "
                        "out the extra column, such as an id, with --drop, or name it with --label."
                    )
                yield replace(batch, labels=None)

    def _is_telling(self, number: float) -> bool:
        return bool(number % 1) or not self.allows_many


class Catalog:
    """The first file, or a model, sets the columns. The other files must have them too."""

    def __init__(
        self,
        sources: Sequence[Source],
        options: ReadOptions,
        memory: int,
        like: Schema | None,
        labels: bool,
    ) -> None:
        self._sources = sources
        self._options = options
        self.n_bytes = sum(source.size for source in sources)
        self._like = like
        self._labels = labels
        self._opener = Opener(sources, options, memory)
        self._numeric: set[str] = set()
        self._said: set[str] = set()
        self._first_table = self._open_first()
        self._choose_columns()

    def parts(self) -> Iterator[Part]:
        """Files are opened one at a time, since a folder may hold thousands."""
        yield self._part(self._first_table, self._selection)
        for source in self._sources[1:]:
            table = self._opener.open(source, self._like or self.schema)
            if table is not None:
                yield self._part(table, self._select_further(table.columns))

    def count_as_numeric(self, identity: str) -> None:
        """Make a feature of a column that showed its first numbers late."""
        self._numeric.add(identity)
        self._choose_columns()

    def feature_title(self, feature: int) -> str:
        return self._first_table.columns.title(self._selection.features[feature])

    @property
    def label_place(self) -> str:
        columns, label = self._first_table.columns, self._selection.label
        if label is None or columns.label is not None:
            return self.name
        return f"{self.name}, {columns.title(label)}"

    @property
    def name(self) -> str:
        n_more = len(self._sources) - 1
        return self._sources[0].name + (f" and {n_more:,} more" if n_more else "")

    def _open_first(self) -> Table:
        for index, source in enumerate(self._sources):
            if table := self._opener.open(source, self._like):
                self._sources = self._sources[index:]
                return table
        raise InputError(f"{self.name} has no data rows. Check the program that wrote it.")

    def _choose_columns(self) -> None:
        columns, like = self._first_table.columns, self._like
        if like is None:
            self._selection = select_afresh(columns, self._options, self._labels, self._numeric)
            self.schema = self._describe(columns, self._selection)
        else:
            self._selection = select_like(columns, like, self._options, self._labels, "the model")
            self.schema = like
        if self._labels and self._selection.label is not None and columns.label is None:
            self._say(f"{self.name}: the label is {columns.title(self._selection.label)}.")

    def _describe(self, columns: Columns, chosen: Selection) -> Schema:
        reading = layout_notes(columns, chosen) | self._opener.notes
        names, header = columns.names, columns.header
        if names is None or header is None:
            return Schema(len(chosen.features), reading=reading)
        if repeats := [
            quoted(names[p]) for p in chosen.features if header[p] not in ("", names[p])
        ]:
            self._say(f"{self.name}: repeated column names are read as {listing(repeats)}.")
        return Schema(
            n_features=len(chosen.features),
            feature_names=[names[position] for position in chosen.features],
            label_name=None if chosen.label is None else names[chosen.label],
            reading=reading,
        )

    def report_left_out(self) -> None:
        """Called once every row is read, since until then a column may yet show numbers."""
        columns = self._first_table.columns
        if self._like and self._like.feature_names and columns.names:
            return
        used = {*self._selection.features, self._selection.label}
        for kind in Kind:
            titles = [
                columns.title(position)
                for position, held in enumerate(columns.kinds)
                if held is kind and position not in used
            ]
            if titles and kind is not Kind.NUMBERS:
                self._say(f"{self.name}: left out for holding {kind.value}: {listing(titles)}.")

    def _select_further(self, columns: Columns) -> Selection:
        if self._like:
            return select_like(columns, self._like, self._options, self._labels, "the model")
        first = self._first_table.columns
        # The schema holds what these options chose, and their positions may not fit this file.
        options = replace(self._options, label=None, drop=())
        chosen = select_like(columns, self.schema, options, self._labels, first.file)
        others = sorted(set(range(len(columns))) - {*chosen.features, chosen.label})
        doubted = {first.identity(position) for position in self._selection.watched}
        watched = [position for position in others if columns.identity(position) in doubted]
        extra = [
            quoted(columns.names[position])
            for position in others
            if columns.names and first.names and first.find(columns.names[position]) is None
        ]
        if extra and (message := f"Columns absent from {first.file} are ignored") not in self._said:
            self._said.add(message)
            warn(f"{message}: {columns.file} has {listing(extra)}.")
        return replace(chosen, watched=watched)

    def _part(self, table: Table, selection: Selection) -> Part:
        if self._labels:
            return Part(table, selection)
        label, features = selection.label, replace(selection, label=None)
        if label is None or not selection.label_is_guess:
            return Part(table, features)
        self._say(f"{self.name}: skipped {table.columns.title(label)} as the label.")
        if table.columns.kinds[label] is not Kind.NUMBERS:
            return Part(table, features)
        return _PartWithGuessedLabel(table, features, label, self.schema.positive is not None)

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            notice(message)
