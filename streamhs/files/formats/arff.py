"""Reads dense ARFF, which is CSV below a list of attributes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing

from streamhs.files.locations import InputFile
from streamhs.files.table import Columns, Kind, check_width
from streamhs.files.text.cells import NumberStyle, kind_of
from streamhs.files.text.dialect import Dialect
from streamhs.files.text.lines import piece_bytes, read_pieces, read_sample
from streamhs.files.text.parsing import DelimitedTable
from streamhs.support.errors import InputError
from streamhs.support.wording import quoted

_ATTRIBUTE = re.compile(
    r"""@attribute \s+ (?P<name> '(\\.|[^'])*' | "(\\.|[^"])*" | [^\s{]+ ) \s* (?P<type> \S.* )""",
    re.VERBOSE | re.IGNORECASE,
)


def is_arff(sample: Iterable[str]) -> bool:
    first = next((line for line in sample if _has_content(line)), "@relation")
    return first.lstrip().lower().startswith(("@relation", "@attribute"))


def open_arff(file: InputFile, memory: int) -> DelimitedTable | None:
    """The file as a table, or None if it has no rows."""
    names, kinds, first_line = _read_header(file, memory)
    rows = [line for line in read_sample(file, memory, first_line) if _has_content(line)]
    if not rows:
        return None
    if rows[0].lstrip().startswith("{"):
        raise InputError(
            f"{file.name} is sparse ARFF, and only dense ARFF is read. Save it as LIBSVM."
        )
    text = "".join(rows)
    dialect = Dialect(
        file.name,
        separator="," if "," in text or len(names) == 1 else " ",
        quote='"' if re.search(r'(^|,)\s*"', text, re.MULTILINE) else "'",
        escape="\\",
        comment="%",
    )
    columns = Columns(file.name, kinds, names, declared=True)
    return DelimitedTable(file, columns, dialect, NumberStyle(), first_line, memory)


def _read_header(file: InputFile, memory: int) -> tuple[list[str], list[Kind], int]:
    """The attributes' names and kinds, and the line after `@data`."""
    names: list[str] = []
    kinds: list[Kind] = []
    for number, line in _content_lines(file, memory):
        if line.lower().startswith("@data") and names:
            return names, kinds, number + 1
        if attribute := _ATTRIBUTE.match(line):
            names.append(_unquoted(attribute["name"]))
            kinds.append(_kind(attribute["type"], f"{file.name}, line {number}"))
            check_width(file.name, len(names))
        elif not line.lower().startswith("@relation"):
            raise InputError(
                f"{file.name}, line {number}: {quoted(line)} is not '@attribute NAME TYPE', "
                "which ARFF expects between @relation and @data. Fix the line."
            )
    raise InputError(f"{file.name} has no @data line. Check that the file is complete.")


def _content_lines(file: InputFile, memory: int) -> Iterator[tuple[int, str]]:
    with closing(read_pieces(file, piece_bytes(memory), memory)) as pieces:
        for piece in pieces:
            for number, line in enumerate(map(bytes.decode, piece.lines()), piece.first_line):
                if _has_content(line):
                    yield number, line.strip()


def _kind(declared: str, place: str) -> Kind:
    if declared.startswith("{"):
        return kind_of(map(_unquoted, declared[1:].partition("}")[0].split(",")))
    if declared.lower().startswith(("numeric", "real", "integer")):
        return Kind.NUMBERS
    if declared.lower().startswith(("string", "date")):
        return Kind.TEXT
    raise InputError(
        f"{place}: attributes of type {quoted(declared)} are not read. "
        "Use numeric, nominal, string and date attributes."
    )


def _unquoted(text: str) -> str:
    text = text.strip()
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith(("'", '"')) else text


def _has_content(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "%")
