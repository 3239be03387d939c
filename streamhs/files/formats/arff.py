"""Reads dense ARFF, which is CSV below a list of attributes."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

from streamhs.files.table import Columns, Kind, check_width
from streamhs.files.text.cells import NumberStyle, kind_of
from streamhs.files.text.dialect import Dialect
from streamhs.files.text.lines import TextFile
from streamhs.files.text.parsing import DelimitedTable
from streamhs.support.errors import InputError
from streamhs.support.wording import quoted

_ATTRIBUTE = re.compile(
    r"""@attribute \s+ (?P<name> '(\\.|[^'])*' | "(\\.|[^"])*" | [^\s{]+ ) \s* (?P<type> \S.* )""",
    re.VERBOSE | re.IGNORECASE,
)
# A quote opens a value only at its start, so O'Brien is a plain word.
_QUOTED = re.compile(rb"""(?<![^,\s])('(?:\\.|''|[^'\\])*+'|"(?:\\.|""|[^"\\])*+")""")
_QUOTED_OR_COMMENT = re.compile(_QUOTED.pattern + rb"|%[^\r\n]*")
_ROWS = re.compile(
    rb"""(?:[^'"%%]*[\r\n]|(?:[^'"%%\r\n]++|%b|(?<=[^,\s])['"])*+[\r\n])*+"""
    % _QUOTED_OR_COMMENT.pattern.replace(b"('", b"(?:'", 1)
)
_PADDING = re.compile(rb"(?<![^,\r\n])[ \t]+|(?<![ \t])[ \t]+(?![^,\r\n])")


@dataclass(frozen=True)
class _ArffDialect(Dialect):
    """Weka's rows have comments, both kinds of quote, and tabs or spaces as well as commas."""

    gap: bytes = rb"(?<! ) *\t[ \t]*"
    """The white space that separates values where there is no comma."""

    def tidy(self, text: bytes) -> bytes:
        if b"%" in text:
            text = _QUOTED_OR_COMMENT.sub(rb"\1", text)
        parts = _QUOTED.split(text) if b"'" in text or b'"' in text else [text]
        # No % is left outside quotes, so it can hold the place of each quoted value.
        template = b"%b".join(parts[::2])
        if b" " in template or b"\t" in template:
            template = re.sub(self.gap, b",", _PADDING.sub(b"", template))
        return template % tuple(map(_double_quoted, parts[1::2]))

    def rows_end(self, text: bytes, end: int) -> int:
        if b"'" not in text and b'"' not in text:
            return end
        return rows.end() if (rows := _ROWS.match(text, 0, end)) else 0


def _double_quoted(value: bytes) -> bytes:
    if value.startswith(b'"'):
        return value
    respelled = {b"''": b"'", b'"': b'""'}
    return b'"%b"' % re.sub(rb"\\.|''|\x22", lambda m: respelled.get(m[0], m[0]), value[1:-1])


def is_arff(sample: Iterable[str]) -> bool:
    first = next((line for line in sample if _has_content(line)), "@relation")
    return first.lstrip().lower().startswith(("@relation", "@attribute"))


def open_arff(file: TextFile) -> DelimitedTable | None:
    """The file as a table, or None if it has no rows."""
    names, kinds, first_line = _read_header(file)
    rows = [line for line in file.sample(first_line) if _has_content(line)]
    if not rows:
        return None
    if rows[0].lstrip().startswith("{"):
        raise InputError(
            f"{file.name} is sparse ARFF, and only dense ARFF is read. Save it as LIBSVM."
        )
    dialect = _ArffDialect(file.name, ",", escape="\\")
    if len(names) > 1 and b"," not in _QUOTED.sub(b"", dialect.tidy(rows[0].encode())):
        dialect = replace(dialect, gap=rb"[ \t]+")
    columns = Columns(file.name, kinds, names, declared=True)
    return DelimitedTable(file, columns, dialect, NumberStyle(), first_line)


def _read_header(file: TextFile) -> tuple[list[str], list[Kind], int]:
    """The attributes' names and kinds, and the line after `@data`."""
    names: list[str] = []
    kinds: list[Kind] = []
    for number, line in _content_lines(file):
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


def _content_lines(file: TextFile) -> Iterator[tuple[int, str]]:
    with closing(file.pieces()) as pieces:
        for piece in pieces:
            lines = piece.filled_lines().items()
            yield from ((number, line.strip()) for number, line in lines if _has_content(line))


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
