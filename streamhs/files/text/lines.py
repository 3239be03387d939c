"""Cuts a text file, whatever its encoding, into UTF-8 pieces of whole lines."""

import codecs
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from streamhs.files.locations import InputFile
from streamhs.support.errors import BudgetError, InputError
from streamhs.support.events import Advance, warn
from streamhs.support.sizes import MIB, format_size
from streamhs.support.wording import quoted

MAX_LINE_BYTES = 64 * MIB
QUOTE_REMEDY = (
    "If quotation marks are plain text in this file, pass --quote none. "
    "Otherwise enclose each value that has one in quotes, and double those within it."
)

# Parsing "0,0,0" takes about 16 times its size, and several pieces are parsed at once.
_PIECES_IN_BUDGET = 256
_LINES_IN_BUDGET = 64
_SAMPLE_BYTES = 128 * 1024
_SAMPLE_LINES = 32


@dataclass(frozen=True)
class TextPiece:
    """Whole lines, with their line ends as the file has them."""

    text: bytes
    first_line: int
    """Counted from 1."""
    n_lines: int

    def lines(self) -> list[bytes]:
        return self.text.splitlines()

    def filled_lines(self) -> dict[int, str]:
        """The lines that are not blank, by their numbers."""
        lines = enumerate(map(bytes.decode, self.lines()), self.first_line)
        return {number: line for number, line in lines if line.strip()}


@dataclass
class Decoder:
    """Turns the text files of one table into UTF-8."""

    encoding: str | None
    """As the user stated it."""
    has_warned: bool = False

    def repaired(self, text: bytes, file: str) -> bytes:
        """The text, with each line that is not UTF-8 read as Windows-1252."""
        try:
            text.decode()
        except UnicodeDecodeError:
            # Line by line, so that a file appended to by two programs keeps both spellings.
            if len(lines := text.splitlines(keepends=True)) > 1:
                return b"".join(self.repaired(line, file) for line in lines)
            guess = text.decode("cp1252", "backslashreplace")
            if not self.has_warned:
                self.has_warned = True
                word = next(word for word in re.split(r"[,;\t\r\n]", guess) if not word.isascii())
                warn(
                    f"{file} is not UTF-8, so Windows-1252 was assumed, which gives text such as "
                    f"{quoted(word)}. State the encoding with --encoding, such as cp1252 or cp1251."
                )
            return guess.encode()
        return text


@dataclass(frozen=True)
class TextFile:
    """A file that is read as lines, within a memory budget."""

    file: InputFile
    decoder: Decoder
    memory: int

    @property
    def name(self) -> str:
        return self.file.name

    def pieces(
        self,
        advance: Advance = lambda _: None,
        first_line: int = 1,
        rows_end: Callable[[bytes, int], int] = lambda _, end: end,
        size: int | None = None,
    ) -> Generator[TextPiece]:
        """Pieces of about `size` bytes from `first_line` on.

        Where rows may span lines, `rows_end` finds the last that is whole within a given length.
        """
        size, line, rest, ended = size or self._piece_bytes, 1, b"", False
        encoding = self.decoder.encoding or wide_encoding(self.file.start(16))
        transcoder = codecs.getincrementaldecoder(encoding)() if encoding else None
        with self.file.reader(advance) as read:
            while not ended:
                more = read(size)
                ended = not more
                try:
                    text = rest + (transcoder.decode(more, ended).encode() if transcoder else more)
                except UnicodeError as error:
                    raise self._undecodable(error, str(encoding), line, rest) from None
                text = text.removeprefix(codecs.BOM_UTF8) if line == 1 else text
                cut = len(text) if ended else _lines_end(text)
                if line < first_line:
                    above = text[:cut].splitlines(keepends=True)[: first_line - line]
                    n_bytes = sum(map(len, above))
                    text, cut, line = text[n_bytes:], cut - n_bytes, line + len(above)
                cut = cut if ended else rows_end(text, cut)
                text, rest = text[:cut], text[cut:]
                if not text:
                    self._check_row_length(line, rest)
                    continue
                n_lines = _count_lines(text)
                text = text if text.isascii() else self.decoder.repaired(text, self.name)
                yield TextPiece(text, line, n_lines)
                line += n_lines

    def sample(self, first_line: int = 1) -> list[str]:
        """The first lines: enough to tell how the file is laid out."""
        lines: list[bytes] = []
        size = 0
        with closing(self.pieces(first_line=first_line, size=_SAMPLE_BYTES)) as pieces:
            for piece in pieces:
                lines += piece.lines()
                size += len(piece.text)
                wanted = _SAMPLE_LINES if size < self._piece_bytes else 3
                if size > _SAMPLE_BYTES // 2 and sum(1 for line in lines if line) >= wanted:
                    break
                if size > self.memory // _LINES_IN_BUDGET and len(lines) > 1:
                    break
        return [line.decode() + "\n" for line in lines]

    @property
    def _piece_bytes(self) -> int:
        return min(4 * MIB, self.memory // _PIECES_IN_BUDGET)

    def _undecodable(self, error: Exception, encoding: str, line: int, rest: bytes) -> InputError:
        if isinstance(error, UnicodeDecodeError):
            rest += error.object[: error.start].decode(encoding, "replace").encode()
        return InputError(
            f"{self.name}, line {line + _count_lines(rest + b'.') - 1}: the text is not valid "
            f"{encoding.upper()}. Give its encoding with --encoding. If that is the right one, "
            "the file is cut short or damaged."
        )

    def _check_row_length(self, line: int, row: bytes) -> None:
        if len(row) <= (most := min(self.memory // _LINES_IN_BUDGET, MAX_LINE_BYTES)):
            return
        fault, remedy = "longer than", "Check that the file is a table with one row on each line."
        if _lines_end(row):
            fault, remedy = "a quote is not closed within", QUOTE_REMEDY
        fault = f"{self.name}, line {line}: {fault}"
        if len(row) > MAX_LINE_BYTES:
            raise InputError(f"{fault} the limit of {MAX_LINE_BYTES // MIB}MiB. {remedy}")
        raise BudgetError(
            f"{fault} {format_size(most)}, the most that a memory of {format_size(self.memory)} "
            f"allows. {remedy} If the row is that long, raise --memory."
        )


def locate_line(file: str, lines: Sequence[int], row: int) -> str:
    return f"{file}, line {lines[row]}"


def wide_encoding(start: bytes) -> str | None:
    """UTF-16 or UTF-32, from a byte-order mark or from the zeros that pad ASCII."""
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    even, odd = start[0:16:2], start[1:16:2]
    if odd and all(even) and not any(odd):
        return "utf-16-le"
    if odd and all(odd) and not any(even):
        return "utf-16-be"
    return None


def _lines_end(text: bytes) -> int:
    """The end of the last whole line, or 0. A final CR may be the first half of a CRLF."""
    after_feed = text.rfind(b"\n") + 1
    return max(after_feed, text.rfind(b"\r", after_feed, -1) + 1)


def _count_lines(text: bytes) -> int:
    characters = np.frombuffer(text, np.uint8)
    feeds = characters == ord("\n")
    n_ends = np.count_nonzero(feeds)
    if b"\r" in text:
        returns = characters == ord("\r")
        n_ends += np.count_nonzero(returns) - np.count_nonzero(returns[:-1] & feeds[1:])
    return int(n_ends) + (not text.endswith((b"\n", b"\r")))
