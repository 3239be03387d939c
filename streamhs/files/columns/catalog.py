"""Presents several files as one table, and tells the user how their columns were read."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streamhs.files.columns.arrow_types import as_text
from streamhs.files.columns.matching import layout_notes, select_like, unused_columns
from streamhs.files.columns.padding import PaddedTable
from streamhs.files.columns.roles import (
    dropped_columns,
    kept_columns,
    label_column,
    no_features,
    role_columns,
    select_afresh,
    weight_column,
)
from streamhs.files.columns.screening import Screen, no_rows
from streamhs.files.formats.detection import Input, Opener
from streamhs.files.label_file import LabelFile
from streamhs.files.locations import InputFile, find_files
from streamhs.files.options import ReadOptions
from streamhs.files.table import Batch, Columns, Kind, LateNumbersError, Selection, Table, name_of
from streamhs.model.alignment import OnLacking
from streamhs.model.classes import label_value
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError
from streamhs.support.events import Advance, notice, progress, warn
from streamhs.support.paths import PathLike
from streamhs.support.types import TEXT
from streamhs.support.wording import listing, quoted


@dataclass
class Catalog:
    """The first file, or a model, sets the columns. The other files must have them too."""

    files: Sequence[Input]
    _opener: Opener
    options: ReadOptions
    memory: int
    like: Schema | None
    labels: bool
    weights: bool
    """Whether the column that `options.weight` names is read, or only left out."""
    grows: bool = False
    """Whether the rows add to a store or a model, so that the user would want every column used."""
    on_lacking: OnLacking | None = None

    def __post_init__(self) -> None:
        self.encoder = self.like.encoder if self.like else None
        self.like = self.like and self.like.before_encoding()
        self._numeric: set[str] = set()
        self._said: set[str] = set()
        self._unfit: Mapping[int, str] = {}
        self._selection: Selection
        self.screen = Screen(self.options)
        self._first_table = self._open_first()
        self._first_file, self._is_copy = self.files[0], False
        if len(self.files) == 2 and self.labels:
            self._opener.refuse_vector(self.files[1])
        self._label_options = self.options
        self.has_labels_apart = self.labels and bool(
            self.options.labels or self._opener.labels_within(self.files[0])
        )
        if self.has_labels_apart:
            self.options = replace(self.options, label=None)
        self._choose_columns()

    def batches(self) -> Generator[Batch]:
        """The screened rows. A column that shows its first numbers late is a feature next time."""
        self.screen = Screen(self.options)
        try:
            yield from self._batches()
        except LateNumbersError as late:
            if not self._is_copy:
                self.take_for_numbers(late.identity)
            raise

    def take_for_numbers(self, identity: str) -> None:
        self._numeric.add(identity)
        self._choose_columns()

    def of_files(self, files: Sequence[Input]) -> "Catalog":
        """A copy that reads only these files, with the columns that were chosen for all."""
        part = copy(self)
        part.files, part._opener = files, self._opener.without_files()
        part._said, part._is_copy = set(self._said), True
        return part

    def _batches(self) -> Generator[Batch]:
        """Files are opened one at a time, since a folder may hold thousands."""
        apart = self.has_labels_apart
        given = _one_file(self.options.labels) if apart and self.options.labels else None
        with (
            progress(f"Reading {self.name}", sum(file.size for file in self.files)) as advance,
            self._labels_in(given, self.name) as labels,
        ):
            for file, table, chosen in self._tables():
                within = self._opener.labels_within(file) if apart and not given else None
                if apart and not (given or within):
                    raise InputError(f"{file.name} has no array of labels, as the first file has.")
                with self._labels_in(within, file.name) as own_labels:
                    yield from self._read(table, chosen, labels or own_labels, advance)

    def _tables(self) -> Iterator[tuple[Input, Table, Selection]]:
        for file in self.files:
            if file is self._first_file or (
                isinstance(file, InputFile) and file == self._first_file
            ):
                yield file, self._first_table, self._selection
            elif table := self._open(file, self.like or self.schema):
                yield file, table, self._select_further(table.columns)

    def _open(self, file: Input, like: Schema | None) -> Table | None:
        table = self._opener.open(file, like)
        if not (table and like and self.on_lacking):
            return table
        columns = Schema(len(table.columns), table.columns.names)
        if not (columns.feature_names and (lacking := like.lacking_in(columns, file.name))):
            return table
        self.on_lacking(file.name, lacking)
        return PaddedTable(table, lacking, self.memory)

    def leave_out(self, causes: Mapping[int, str]) -> None:
        """Give up columns that were to be encoded, for what they turned out to hold."""
        columns, self._unfit = self._first_table.columns, causes
        self._selection = replace(
            self._selection,
            features=[p for p in self.inputs if p not in causes],
            encoded={p: kind for p, kind in self.encoded.items() if p not in causes},
        )
        if not self.inputs:
            self.report_left_out()
            raise no_features(columns)
        self.schema = replace(self._describe(columns, self._selection), roles=self._roles)

    def title(self, position: int) -> str:
        return self._first_table.columns.title(position)

    def feature_title(self, feature: int) -> str:
        return self.title(self.numeric_inputs[feature])

    @property
    def inputs(self) -> Sequence[int]:
        """The columns that features are made of, by their position in the first file."""
        return self._selection.features

    @property
    def dense_width(self) -> int | None:
        """The features of a batch, before any are encoded. Sources of sparse rows have None."""
        return len(self.numeric_inputs)

    @property
    def encoded(self) -> Mapping[int, str]:
        return self._selection.encoded

    @property
    def kept(self) -> dict[int, str]:
        """The name of each kept column."""
        columns = self._first_table.columns
        names, kept = columns.names, self._selection.kept
        return {p: names[p] if names else f"column_{columns.place(p)}" for p in kept}

    @property
    def label_place(self) -> str:
        columns, label = self._first_table.columns, self._selection.label
        if self.has_labels_apart or label is None or columns.label is not None:
            return str(self.options.labels or self.name)
        return f"{self.name}, {columns.title(label)}"

    @property
    def name(self) -> str:
        return name_of(self.files)

    @property
    def _roles(self) -> dict[str, str]:
        positions = role_columns(self._first_table.columns, self.options)
        return {role: self.kept[position] for role, position in positions.items()}

    @property
    def _reads_label_column(self) -> bool:
        return self.labels and not self.has_labels_apart

    def _open_first(self) -> Table:
        for index, file in enumerate(self.files):
            if table := self._open(file, self.like):
                self.files = self.files[index:]
                return table
        raise no_rows(self.name)

    def _choose_columns(self) -> None:
        columns, like = self._first_table.columns, self.like
        if like is None:
            self._selection = select_afresh(
                columns, self.options, self._reads_label_column, self._numeric
            )
            self.schema = self._describe(columns, self._selection)
        else:
            self._selection = self._select_like(columns, like, self.options, "the model")
            columns_of_encoder = self.encoder.columns if self.encoder else []
            encoded = {self.inputs[column.index]: column.kind for column in columns_of_encoder}
            self._selection = replace(self._selection, encoded=encoded)
            self.schema = replace(like, weight_name=self._weight_name(columns, self._selection))
        self.schema = replace(self.schema, roles=self._roles)
        self.numeric_inputs = [position for position in self.inputs if position not in self.encoded]
        if self.labels and self._selection.label is not None and columns.label is None:
            fact = "--labels replaces" if self.has_labels_apart else "the label is"
            self._say(f"{self.name}: {fact} {columns.title(self._selection.label)}.")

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
            weight_name=self._weight_name(columns, chosen),
        )

    def _weight_name(self, columns: Columns, chosen: Selection) -> str | None:
        if self.weights and chosen.weight is not None and columns.names:
            return columns.names[chosen.weight]
        return None

    def _select_like(
        self, columns: Columns, like: Schema, options: ReadOptions, owner: str
    ) -> Selection:
        weight = weight_column(columns, like, options, required=self.weights)
        chosen = select_like(columns, like, options, self._reads_label_column, weight, owner)
        chosen = replace(chosen, kept=kept_columns(columns, options))
        if (
            self.like
            and self.grows
            and (unused := unused_columns(columns, like, options, chosen, owner))
        ):
            whom = "the store" if options.is_part else owner
            self._say(f"Left out, since {whom} has no feature for them: {listing(unused)}.")
        return chosen

    def report_left_out(self) -> None:
        """Called once every row is read, since until then a column may yet show numbers."""
        columns = self._first_table.columns
        if self.like and self.like.feature_names and columns.names:
            return
        chosen, titles = self._selection, defaultdict(list)
        used = {*chosen.features, *chosen.kept, chosen.label, chosen.weight}
        used |= dropped_columns(columns, self.options)
        for position, kind in enumerate(columns.kinds):
            if position in self._unfit or (kind is not Kind.NUMBERS and position not in used):
                titles[self._unfit.get(position, kind.value)].append(columns.title(position))
        for cause, left_out in titles.items():
            is_usable = cause == Kind.TEXT.value and not (
                self.like or None in self.options.encodings
            )
            remedy = " To use categories and text, pass --encode auto." if is_usable else ""
            self._say(f"{self.name}: left out for holding {cause}: {listing(left_out)}.{remedy}")

    def _select_further(self, columns: Columns) -> Selection:
        if len(columns) == 1 < self.schema.n_features:
            raise InputError(
                f"{columns.file} has just one column. If those are the labels, use --labels."
            )
        first = self._first_table.columns

        def again(position: int) -> str | int:
            """A position in an option refers to the first file, so a name is safer."""
            return first.names[position] if first.names and columns.names else first.place(position)

        weight = (
            self.options.weight if self._selection.weight is None else again(self._selection.weight)
        )
        no_roles: Any = dict.fromkeys(self.options.roles)  # Their columns are among the kept.
        options = replace(
            self.options, weight=weight, keep=tuple(map(again, self.kept)), **no_roles
        )
        if self.like:
            return self._select_like(columns, self.like, options, "the model")
        options = replace(options, label=None, drop=())  # The schema already reflects them.
        chosen = self._select_like(columns, self.schema, options, first.file)
        others = sorted(set(range(len(columns))) - {*chosen.features, chosen.label, chosen.weight})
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

    @contextmanager
    def _labels_in(self, file: InputFile | None, name: str) -> Iterator[LabelFile | None]:
        """The labels for the rows of `name`, which must use them up."""
        if file is None:
            yield None
            return
        table = self._opener.open_labels(file)
        position = label_column(table.columns, self._label_options)
        if len(table.columns) > 1:
            self._say(f"{file.name}: the label is {table.columns.title(position)}.")
        with closing(LabelFile(table, position, name)) as labels:
            yield labels
            labels.check_used_up()

    def _read(
        self, table: Table, chosen: Selection, labels: LabelFile | None, advance: Advance
    ) -> Iterator[Batch]:
        columns, label = table.columns, chosen.label
        # A skipped label that is really a feature would shift all the others, so it is checked.
        doubt = None
        if not self._reads_label_column and label is not None and chosen.label_is_guess:
            self._say(f"{self.name}: skipped {columns.title(label)} as the label.")
            doubt = columns.title(label) if columns.kinds[label] is Kind.NUMBERS else None
        if not (self._reads_label_column or doubt):
            chosen = replace(chosen, label=None)
        # Formats read the weights as one more feature.
        weight = [chosen.weight] if self.weights and chosen.weight is not None else []
        first = self._selection
        same = dict(
            zip([*first.features, *first.kept], [*chosen.features, *chosen.kept], strict=True)
        )
        texts = {position: same[position] for position in (*first.encoded, *first.kept)}
        chosen = replace(chosen, features=[same[position] for position in self.numeric_inputs])
        wanted = replace(chosen, features=[*chosen.features, *weight], cells=list(texts.values()))
        kept, weight_title = self.kept, columns.title(weight[0]) if weight else ""
        seen: set[float] = set()

        def title(feature: int) -> str:
            return columns.title(chosen.features[feature])

        with closing(table.batches(wanted, advance)) as batches:
            for batch in batches:
                if weight:
                    features, weights = batch.features[:, :-1], batch.features[:, -1]
                    batch = replace(batch, features=features, weights=weights.astype(float))
                if doubt and batch.labels:
                    values = (label_value(n) for n in batch.labels.distinct if n is not None)
                    numbers = (n for n in values if not isinstance(n, str))
                    # One class against the rest allows any number of whole-number labels.
                    seen.update(n for n in numbers if n % 1 or self.schema.positive is None)
                    batch = replace(batch, labels=None)
                if len(seen) > 2:
                    raise InputError(
                        f"{columns.file} has one column more than the model has features, and "
                        f"{doubt} has too many values to be the label. Leave out the extra "
                        "column, such as an id, with --drop, or name it with --label."
                    )
                if labels:
                    batch = replace(batch, labels=labels.take(batch.features.shape[0]))
                cells = {position: as_text(batch.cells[own]) for position, own in texts.items()}
                batch = replace(
                    batch,
                    cells={position: cells[position] for position in first.encoded},
                    kept={name: _text(cells[position]) for position, name in kept.items()},
                )
                yield self.screen(batch, title, weight_title)

    def _say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            notice(message)


def _text(cells: Any) -> Any:
    return np.array(cells.fill_null("").tolist(), TEXT)


def _one_file(location: PathLike) -> InputFile:
    first, *others = find_files([location])
    if others:
        raise InputError(f"--labels {location} is {len(others) + 1:,} files. Give one.")
    return first
