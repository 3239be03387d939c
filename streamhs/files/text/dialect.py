"""Works out how a delimited file separates its fields and writes its numbers."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from streamhs.files.text.cells import NumberStyle, is_numeral, is_vector
from streamhs.files.text.lines import MAX_LINE_BYTES, QUOTE_REMEDY
from streamhs.support.errors import InputError
from streamhs.support.wording import name_key, quoted

# Commas and spaces count for less, since they also occur within values.
# A space stands for any run of spaces and tabs.
_SEPARATOR_WEIGHTS = {"\t": 1, ";": 1, "|": 1, ",": 0.6, " ": 0.55}
_TRIAL_RECORDS = 100
_TRIAL_FIELDS = 200
_HEADER_RECORDS = 10
# A closing quote is sought this far back, so that a piece need not be scanned from its start.
_TAIL_BYTES = 4096


@dataclass(frozen=True)
class Record:
    """A row that is not blank."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    """How the lines of a file divide into fields."""

    file: str
    separator: str
    quote: str = '"'
    """Empty if no value is quoted."""
    escape: str | None = None

    def tidy(self, text: bytes) -> bytes:
        """Remove the padding that Arrow cannot skip. Every line keeps its number."""
        if self.separator == " ":
            return b"\n".join(b" ".join(line.split()) for line in text.splitlines()) + b"\n"
        if self.quote and (quote := self.quote.encode()) in text and b" " + quote in text:
            # Each quoted value is matched whole, so that the text within it stays as it is.
            text = self._pattern("(?<![^{ends}]) *+({q}{inside}{q}?)").sub(rb"\1", text)
        return text

    def rows_end(self, text: bytes, end: int) -> int:
        """The end of the last whole row in the lines `text[:end]`, which begin with a row.

        As in the parser, a quote opens a value only at its start, so that `27" wide` is plain text.
        """
        if not self.quote or (last := text.rfind(self.quote.encode(), 0, end)) < 0:
            return end
        field = "(?:{pad}{q}{inside}{q}|(?!{pad}{q}))[^{ends}]*+"
        rows = self._pattern(rf"(?:[^{{q}}]*[\r\n]|(?:{field}[{{separators}}])*+{field}[\r\n])*+")
        # An odd run of quotes in mid-field closes a value or is plain text: none is open after it.
        closing = self._pattern("[^{ends}{q} ]{pad}{q}(?:{q}{q})*+(?!{q})")
        near = closing.search(text, max(last - _TAIL_BYTES, 0), end)
        for start in (near.start(), 0) if near else (0,):
            if (whole := rows.match(text, start, end)) and whole.end() > start:
                return whole.end()
        return 0

    def _pattern(self, template: str) -> re.Pattern[bytes]:
        q, is_spaced = re.escape(self.quote), self.separator == " "
        separators = r" \t\v\f" if is_spaced else re.escape(self.separator)
        ends, inside, pad = (
            rf"{separators}\r\n",
            f"(?:[^{q}]++|{q}{q})*+",
            "" if is_spaced else " *+",
        )
        parts = {"q": q, "separators": separators, "ends": ends, "inside": inside, "pad": pad}
        return re.compile(template.format_map(parts).encode())

    def records(self, text: bytes, first_line: int = 1, strict: bool = False) -> Iterator[Record]:
        """Tidy text as rows with their line numbers. It is slow, so the data goes through Arrow."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
        reader = csv.reader(
            (line.decode() for line in text.splitlines(keepends=True)),
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            strict=strict,
        )
        line = first_line
        try:
            for cells in reader:
                if any(cell.strip() for cell in cells):
                    yield Record(line, cells)
                line = first_line + reader.line_num
        except csv.Error:
            raise InputError(
                f"{self.file}, line {line}: a quote is not closed where its value ends. "
                + QUOTE_REMEDY
            ) from None


def sniff_dialect(commas: Dialect, sample: bytes, known: Collection[str]) -> Dialect:
    """The separator that best turns these lines into even rows of numbers.

    Prose can split evenly by chance, so a header with one of the `known` names counts for more.
    """
    dialects = [replace(commas, separator=s) for s in _SEPARATOR_WEIGHTS if s.encode() in sample]
    scores = {dialect: _plausibility(dialect, sample) for dialect in dialects}
    best = max(scores, key=scores.__getitem__, default=None)
    best = best if best and scores[best][1] else commas
    trials = dict.fromkeys([best, commas, *(d for d in dialects if d.separator != " ")])
    keys = set(map(name_key, known))
    return next((d for d in trials if _has_known_header(d, sample, keys)), best)


def usual_width(records: Sequence[Record]) -> int:
    """The number of fields in a row, judged from the lower half, where titles do not reach."""
    widths = Counter(len(record.cells) for record in records[len(records) // 2 :])
    return max(widths, key=lambda width: (widths[width], width))


def sniff_number_style(
    file: str, cells: Iterable[tuple[int, str]], separator: str, decimal: str | None
) -> NumberStyle:
    """The decimal mark that these (line, cell) pairs show. `1,234` alone fits both marks."""
    if decimal is not None:
        return NumberStyle(decimal, grouped=True)
    styles = [NumberStyle(mark, grouped=True) for mark in ".,"]
    point, comma = (re.compile(f"{s.plain_pattern}|{s.grouped_pattern}") for s in styles)
    votes: Counter[str] = Counter()
    grouped, doubtful = False, None
    for line, cell in cells:
        if "." in cell or "," in cell:
            as_point, as_comma = point.match(cell), comma.match(cell)
            if as_point and as_comma:
                # A point is a decimal point, except where semicolons suggest a continental export.
                if doubtful is None and ("," in cell or separator == ";"):
                    doubtful = line, cell
            elif as_point or as_comma:
                votes["." if as_point else ","] += 1
                grouped |= ("," if as_point else ".") in cell
    if doubtful and not votes:
        line, cell = doubtful
        raise InputError(
            f"{file}, line {line}: in {quoted(cell)} the mark could set off decimals or thousands. "
            "State the decimal mark with --decimal ',' or --decimal '.'."
        )
    if votes[","] > votes["."]:
        return NumberStyle(",", grouped)
    # Where commas separate fields, a spreadsheet quotes "1,234" only for its thousands.
    return NumberStyle(".", grouped or (separator == "," and votes["."] > 0 and not votes[","]))


def _has_known_header(dialect: Dialect, sample: bytes, keys: set[str]) -> bool:
    records = list(islice(dialect.records(dialect.tidy(sample)), _TRIAL_RECORDS))
    width = usual_width(records) if records else 0
    top = (record for record in records[:_HEADER_RECORDS] if len(record.cells) == width)
    return any(name_key(cell) in keys for record in top for cell in record.cells)


def _plausibility(dialect: Dialect, sample: bytes) -> tuple[bool, float]:
    """Whether the rows are even, and then a score. Prose has commas and spaces, but unevenly."""
    records = list(islice(dialect.records(dialect.tidy(sample)), _TRIAL_RECORDS))
    if not records or (width := usual_width(records)) == 1:
        return False, 0
    body = records[len(records) // 2 :]
    even = [record for record in body if len(record.cells) == width]
    cells = [cell for record in even for cell in record.cells[:_TRIAL_FIELDS] if cell.strip()]
    # A table of text alone still needs its separator.
    n_numeric = sum(is_numeral(cell) or (is_vector(cell) and "]" in cell) for cell in cells)
    numeric_share = max(n_numeric / max(len(cells), 1), 0.001)
    score = _SEPARATOR_WEIGHTS[dialect.separator] * numeric_share * len(even) / len(body)
    # A first line that is not split is a title, or a sign of the wrong separator.
    score *= 0.6 if len(records[0].cells) == 1 else 1
    # The sample may end within a row.
    return len(even) >= 0.9 * len(body) - 1, score
