"""Tells a file's format from its first bytes, whatever its name, and opens it."""

import re
from collections.abc import Collection, Sequence
from copy import copy
from functools import cached_property

from streamhs.files.columns.expansion import expanded
from streamhs.files.formats.arff import is_arff, open_arff
from streamhs.files.formats.delimited import open_delimited, open_list, open_sheet
from streamhs.files.formats.fasttext import FastTextTable, is_fasttext
from streamhs.files.formats.frames import FrameTable
from streamhs.files.formats.ipc import IPC_MAGIC, open_ipc
from streamhs.files.formats.json_lines import JsonLinesTable
from streamhs.files.formats.libsvm import IndexRange, LibsvmTable, is_libsvm, scan_indexes
from streamhs.files.formats.npy import NPY_MAGIC, NpyTable
from streamhs.files.formats.npz import NPZ_START, npz_labels, open_npz
from streamhs.files.formats.parquet import ParquetTable
from streamhs.files.formats.scipy_npz import ScipyTable
from streamhs.files.locations import PARQUET_MAGIC, PARQUET_SUFFIXES, InputFile
from streamhs.files.options import ReadOptions
from streamhs.files.table import LABEL_NAMES, Table
from streamhs.files.text.cells import is_numeral
from streamhs.files.text.lines import Decoder, TextFile, wide_encoding
from streamhs.model.schema import ReadingNotes, Schema
from streamhs.support.errors import InputError
from streamhs.support.events import notice, progress, warn

SparseTable = LibsvmTable | ScipyTable

_START_BYTES = 1024

Input = InputFile | FrameTable

_FOREIGN_FORMATS = {
    rb"PK\x03\x04": "a zip archive, such as an Excel workbook",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"\x89HDF": "an HDF5 file, among files of another kind",
    rb"FEA1": "a Feather file of version 1",
    rb"SQLite format": "an SQLite database",
    rb"\x80[\x02-\x05]": "a pickle",
    rb".{257}ustar": "a tar archive",
    rb"(\xef\xbb\xbf)?\s*(\{\s*\n|\[\s*[\[{])": "one JSON document",
    rb"(?i)\s*<(\?xml|!doctype|html)": "HTML or XML",
    rb"version https://git-lfs": "a Git LFS pointer, left in place of a file that was not fetched",
}


class Opener:
    """Opens the files of one table."""

    def __init__(self, files: Sequence[Input], options: ReadOptions, memory: int) -> None:
        self._files = files
        self._options = options
        self._memory = memory
        self._decoder = Decoder(options.encoding)
        self._told: set[str] = set()
        self._latest: tuple[InputFile, bytes] | None = None
        self.notes: ReadingNotes = {"label_type": "text"} if options.label_type == "text" else {}
        """Notes for the schema, so that a later file is read alike."""

    @property
    def starts_with_libsvm(self) -> bool:
        first = self._files[0]
        is_text = isinstance(first, InputFile) and not is_hdf5(first)
        return is_text and self._options.separator is None and self._holds_libsvm(first)  # type: ignore[arg-type]

    def without_files(self) -> "Opener":
        """A light copy that opens further files as this one would."""
        other = copy(self)
        other._files, other._latest = self._files[:2], None
        return other

    def open(self, file: Input, like: Schema | None) -> Table | None:
        """The file as a table, or None if it has no rows."""
        table = file if isinstance(file, FrameTable) else self._open(file, like)
        if table is None:
            return None
        # A position in a Parquet file counts each item of its lists.
        lists = table.lists if isinstance(table, ParquetTable) else ()
        features = (like and like.feature_names) or ()
        return expanded(table, lists, {*features, *self._listed_label(table, like, features)})

    def open_sparse(
        self, like: Schema | None, files: Sequence[Input] | None = None
    ) -> list[SparseTable]:
        """All the files as tables if all are of a sparse format, and otherwise none."""
        tables: list[SparseTable] = []
        for file in self._files if files is None else files:
            if not isinstance(file, InputFile):
                return []
            if re.match(NPZ_START, self._start(file)):
                table = open_npz(file, self._options, self._memory)
                if not isinstance(table, ScipyTable):
                    return []
                tables.append(table)
            elif self._options.separator is None and self._holds_libsvm(file):
                tables.append(LibsvmTable(self._text(file), self._libsvm_range(file, like)))
            else:
                return []
        return tables

    def sparse_size(self, tables: Sequence[SparseTable]) -> tuple[int, int]:
        """Their rows and their values. One line stands for LIBSVM files that were not scanned."""
        sizes = [(t.n_rows, t.n_values) for t in tables if isinstance(t, ScipyTable)]
        if len(sizes) < len(tables):
            sizes.append(self.indexes.size if "indexes" in vars(self) else (1, 1))
        return sum(rows for rows, _ in sizes), sum(values for _, values in sizes)

    def widened(self, like: Schema) -> Schema:
        """A store's schema, with any higher LIBSVM indexes that these files have.

        LIBSVM states no width, so a store is only as wide as its rows happened to be.
        """
        if like.reading.get("libsvm_features") != like.n_features:
            return like
        scanned = self.indexes
        return like.widened(scanned.base + scanned.n_features - like.reading["libsvm_base"])

    def open_labels(self, file: InputFile) -> Table:
        """A table with a column of labels, which may be all that it has."""
        if self._start(file).startswith(NPY_MAGIC):
            return NpyTable(file, self._memory, holds_labels=True)
        if (text := self._as_text(file)) and (lines := open_list(text, self._options)):
            return lines
        if table := self.open(file, None):
            return table
        raise InputError(f"{file.name} has no labels. Check the program that wrote it.")

    def open_sheet(self, file: InputFile, names: Collection[str]) -> Table | None:
        """A table whose header is known to hold some of these names, so nothing is guessed."""
        if (text := self._as_text(file)) and not _is_json_lines(text.sample()):
            return open_sheet(text, names)
        return self._open(file, None)

    def refuse_vector(self, file: Input) -> None:
        """Given `X.npy y.npy`, say so before X's last column is refused as the label."""
        if isinstance(file, InputFile) and self._start(file).startswith(NPY_MAGIC):
            NpyTable(file, self._memory)

    def labels_within(self, file: Input) -> InputFile | None:
        """The array of labels that an archive holds beside its features."""
        if isinstance(file, InputFile) and re.match(NPZ_START, self._start(file)):
            return npz_labels(file, self._options)
        return None

    def _open(self, file: InputFile, like: Schema | None) -> Table | None:
        start = self._start(file)
        if start.startswith(IPC_MAGIC):
            return open_ipc(file, self._memory)
        if _is_parquet(file, start):
            parquet = ParquetTable(file, self._memory)
            return parquet if parquet.n_rows else None
        if start.startswith(NPY_MAGIC):
            array = NpyTable(file, self._memory)
            return array if array.n_rows else None
        if re.match(NPZ_START, start):
            archive = open_npz(file, self._options, self._memory)
            return archive if archive.n_rows else None
        text = self._text(file)
        sample = text.sample()
        if not any(line.strip() for line in sample):
            if len(self._files) > 1:
                warn(f"{file.name} is empty, and was skipped. Check the program that wrote it.")
            return None
        if _is_json_lines(sample):
            return JsonLinesTable(text, sample)
        if is_arff(sample):
            return open_arff(text)
        if self._holds_fasttext(sample, like):
            self.notes["format"] = "fasttext"
            return FastTextTable(text)
        if self._options.separator is None and is_libsvm(sample):
            return LibsvmTable(text, self._libsvm_range(file, like))
        return open_delimited(text, sample, self._options, self._known_names(like))

    def _start(self, file: InputFile) -> bytes:
        """Many tests look at a file's first bytes, and each reading may be a request."""
        if self._latest is None or self._latest[0] is not file:
            self._latest = file, file.start(_START_BYTES)
        return self._latest[1]

    def _text(self, file: InputFile) -> TextFile:
        _check_text(file, self._start(file), self._options.encoding)
        return TextFile(file, self._decoder, self._memory)

    def _as_text(self, file: InputFile) -> TextFile | None:
        start = self._start(file)
        is_binary = start.startswith((NPY_MAGIC, *IPC_MAGIC)) or re.match(NPZ_START, start)
        return None if is_binary or _is_parquet(file, start) else self._text(file)

    def _holds_fasttext(self, sample: Sequence[str], like: Schema | None) -> bool:
        """Options or a model that speak of columns show that the file is meant as a table."""
        options = self._options
        has_positions = any(is_numeral(str(column)) for column in options.columns)
        if options.separator or options.header is not None or has_positions:
            return False
        if like and like.reading.get("format") == "fasttext":  # Lines to predict have no labels.
            return not re.search(r'(?i)(^|[,;\t|])"?text"?([,;\t|]|$)', sample[0])
        return is_fasttext(sample) and (like is None or like.feature_names == ["text"])

    def _listed_label(
        self, table: Table, like: Schema | None, features: Collection[str]
    ) -> list[str]:
        """The label's column, if it holds lists of one number, which are then no vectors."""
        columns, stated = table.columns, self._options.label or (like and like.label_name)
        found = (columns.find(str(name)) for name in ([stated] if stated else LABEL_NAMES))
        label = next((position for position in found if position is not None), -1)
        if columns.vectors.get(label) != 1 or not columns.names:
            return []
        return [] if f"{columns.names[label]}[0]" in features else [columns.names[label]]

    def _known_names(self, like: Schema | None) -> list[str]:
        # Digits in an option may be a position, and are no sign of a header.
        names = [str(name) for name in self._options.columns if not is_numeral(str(name))]
        if like:
            names += filter(None, [like.label_name, *(like.feature_names or ())])
        return names

    def _libsvm_range(self, file: InputFile, like: Schema | None) -> IndexRange:
        if like is None:
            if not self.indexes.n_features:
                raise InputError(f"{file.name} has labels but no features. Check its export.")
            self.notes |= {
                "libsvm_base": self.indexes.base,
                "libsvm_features": self.indexes.n_features,
            }
            return self.indexes
        if "libsvm_base" in like.reading:
            return IndexRange(like.reading["libsvm_base"], like.reading["libsvm_features"])
        if (
            self.indexes.base == 1
            and self.indexes.n_features < like.n_features
            and file.name not in self._told
        ):
            self._told.add(file.name)
            notice(f"{file.name}: no index is 0, so index 1 is taken for the first feature.")
        return IndexRange(self.indexes.base, like.n_features)

    @cached_property
    def indexes(self) -> IndexRange:
        files = [f for f in self._files if isinstance(f, InputFile) and self._holds_libsvm(f)]
        with progress("Counting features", sum(file.size for file in files)) as advance:
            return scan_indexes(list(map(self._text, files)), advance)

    def _holds_libsvm(self, file: InputFile) -> bool:
        sample = text.sample() if (text := self._as_text(file)) else []
        return is_libsvm(sample) and not any(f(sample) for f in (_is_json_lines, is_arff))


def _is_json_lines(sample: Sequence[str]) -> bool:
    """A comment above the first object does not hide the format, though it is an error in it."""
    return re.match(r'(\s*(#|//|```).*\n)*\s*\{\s*"', "".join(sample[:8])) is not None


def _is_parquet(file: InputFile, start: bytes) -> bool:
    return start.startswith(PARQUET_MAGIC) or file.path.lower().endswith(PARQUET_SUFFIXES)


def _check_text(file: InputFile, start: bytes, encoding: str | None) -> None:
    if re.match(rb'\{\s*"format_version": \d+,\s*"classes"', start):
        raise InputError(
            f"{file.name} is a model, and data is needed here. Give a file or a store."
        )
    found = next((n for m, n in _FOREIGN_FORMATS.items() if re.match(m, start, re.DOTALL)), None)
    # Exports do leave the odd control character in text, but not one in every twenty.
    n_control = len(re.findall(rb"[\x00-\x08\x0e-\x1a]", start))
    is_wide = wide_encoding(start) or (encoding and len("a".encode(encoding)) > 1)
    if found is None and 20 * n_control > max(len(start), 100) and not is_wide:
        found = "a binary file of no known format"
    if found:
        raise InputError(
            f"{file.name} is {found}. Give the table as CSV, Parquet, Arrow, JSON Lines, LIBSVM, "
            "ARFF, fastText, .npy or .npz."
        )


def is_hdf5(file: Input) -> bool:
    return isinstance(file, InputFile) and file.start(4) == b"\x89HDF"
