"""Cuts a text file, whatever its encoding, into UTF-8 pieces of whole lines."""

import codecs
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from streamhs.files.locations import InputFile
from streamhs.support.errors import BudgetError, InputError
from streamhs.support.events import Advance
from streamhs.support.sizes import MIB, format_size

MAX_LINE_BYTES = 64 * MIB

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


def piece_bytes(memory: int) -> int:
    return min(4 * MIB, memory // _PIECES_IN_BUDGET)


def read_pieces(
    file: InputFile,
    size: int,
    memory: int,
    *,
    first_line: int = 1,
    quote: bytes = b"",
    advance: Advance = lambda _: None,
) -> Generator[TextPiece]:
    """Blocks of about `size` bytes from `first_line` on, never cut between a pair of `quote`."""
    encoding = wide_encoding(file.start(16))
    with file.reader(advance) as read_stored:
        read = _transcoding(file, read_stored, encoding) if encoding else read_stored
        line, rest, ended = 1, b"", False
        while not ended:
            more = read(size)
            text, ended = rest + more, not more
            cut = len(text) if ended else _last_cut(text, quote)
            text, rest = text[:cut], text[cut:]
            if not text:
                _check_line_length(file, line, len(rest), memory)
                continue
            if line == 1:
                text = text.removeprefix(codecs.BOM_UTF8)
            end = line + _count_lines(text)
            if line < first_line:
                text = b"".join(text.splitlines(keepends=True)[first_line - line :])
                line = first_line
            if text:
                yield TextPiece(text if text.isascii() else _as_utf8(text), line, end - line)
            line = end


def read_sample(file: InputFile, memory: int, first_line: int = 1) -> list[str]:
    """The first lines of a file: enough to tell how it is laid out."""
    lines: list[bytes] = []
    size = 0
    with closing(read_pieces(file, _SAMPLE_BYTES, memory, first_line=first_line)) as pieces:
        for piece in pieces:
            lines += piece.lines()
            size += len(piece.text)
            wanted = _SAMPLE_LINES if size < piece_bytes(memory) else 3
            if size > _SAMPLE_BYTES // 2 and sum(1 for line in lines if line) >= wanted:
                break
            if size > memory // _LINES_IN_BUDGET and len(lines) > 1:
                break
    return [line.decode() + "\n" for line in lines]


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


def _transcoding(
    file: InputFile, read: Callable[[int], bytes], encoding: str
) -> Callable[[int], bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()

    def read_utf8(n_bytes: int) -> bytes:
        data = read(n_bytes)
        try:
            return decoder.decode(data, final=len(data) < n_bytes).encode()
        except UnicodeError:
            raise InputError(
                f"{file.name} starts as {encoding.upper()} but is cut short or damaged. "
                "Save it again, as UTF-8."
            ) from None

    return read_utf8


def _as_utf8(text: bytes) -> bytes:
    try:
        text.decode()
    except UnicodeDecodeError:
        # Line by line, so that a file appended to by two programs keeps both spellings.
        if len(lines := text.splitlines(keepends=True)) > 1:
            return b"".join(map(_as_utf8, lines))
        return text.decode("cp1252", "backslashreplace").encode()
    return text


def _last_cut(text: bytes, quote: bytes) -> int:
    """The end of the last whole line that leaves no quoted value open, or 0."""
    # A final CR may be the first half of a CRLF.
    last = _line_start(text, len(text) - text.endswith(b"\r"))
    if not quote or quote not in text:
        return last
    cut, n_quotes = last, text.count(quote, 0, last)
    while n_quotes % 2:
        earlier = _line_start(text, text.rfind(quote, 0, cut))
        n_quotes -= text.count(quote, earlier, cut)
        cut = earlier
    # A quote that is open for a whole piece is a literal one (5" disk), or the parser reports it.
    return cut or last


def _line_start(text: bytes, position: int) -> int:
    after_feed = text.rfind(b"\n", 0, position) + 1
    return max(after_feed, text.rfind(b"\r", after_feed, position) + 1)


def _count_lines(text: bytes) -> int:
    characters = np.frombuffer(text, np.uint8)
    feeds = characters == ord("\n")
    n_ends = np.count_nonzero(feeds)
    if b"\r" in text:
        returns = characters == ord("\r")
        n_ends += np.count_nonzero(returns) - np.count_nonzero(returns[:-1] & feeds[1:])
    return int(n_ends) + (not text.endswith((b"\n", b"\r")))


def _check_line_length(file: InputFile, line: int, length: int, memory: int) -> None:
    if length > MAX_LINE_BYTES:
        raise InputError(
            f"{file.name}, line {line}: longer than the limit of {MAX_LINE_BYTES // MIB}MiB. "
            "Check that the file is a table with one row on each line."
        )
    if length > memory // _LINES_IN_BUDGET:
        raise BudgetError(
            f"{file.name}, line {line}: longer than {format_size(memory // _LINES_IN_BUDGET)}, "
            f"the most that a memory of {format_size(memory)} allows. "
            "Check that the file is a table with one row on each line, or raise --memory."
        )
