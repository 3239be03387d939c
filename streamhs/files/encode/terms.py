"""The terms of a cell: one category, or the words and word pairs of a text.

Models hold terms as these functions spell them, so the spelling must never change.
"""

import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from crc32c import crc32c

from streamhs.files.text.cells import MISSING_LABELS
from streamhs.model.classes import code_text
from streamhs.support.wording import name_key

# These scripts put no spaces between words, so each character counts as one, as does each emoji.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{So}]"
_BETWEEN_WORDS = r"[^\pL\pM\pN\p{So}]+"
# The same for ASCII in lower case. Compiling the pattern above takes milliseconds on each call.
_BETWEEN_ASCII_WORDS = "[^a-z0-9]+"
_LONGEST_WORD = 32
_LONGEST_CATEGORY = 100
# Terms take about 50 times the bytes of their text while they are counted.
_SLICE_BYTES = 2**16


class TermCounts(NamedTuple):
    rows: slice
    terms: list[str]
    """In the order that they first appear."""
    counts: Any
    """A CSR matrix of those rows by those terms."""


def count_terms(cells: pa.Array, kind: str) -> Iterator[TermCounts]:
    """A column of text, a slice at a time."""
    from scipy.sparse import csr_array  # Slow to import, and most tables never need it.

    ends = np.cumsum(pc.binary_length(cells).fill_null(0).to_numpy())
    start = 0
    while start < len(cells):
        stop = int(np.searchsorted(ends, ends[start] + _SLICE_BYTES, side="right"))
        rows, terms = (_words_and_pairs if kind == "text" else _categories)(cells[start:stop])
        coded = terms.dictionary_encode()
        entries = np.ones(len(rows)), (rows.astype(np.int32), coded.indices.to_numpy())
        counts = csr_array(entries, (stop - start, len(coded.dictionary)))
        yield TermCounts(slice(start, stop), coded.dictionary.tolist(), counts)
        start = stop


def category(cell: str) -> str | None:
    """The value, or None if it is missing. pandas writes 3 as 3.0 in a column with gaps."""
    value = cell.strip()
    if value.lower() in MISSING_LABELS:
        return None
    if len(value) > _LONGEST_CATEGORY:
        return f"{value[:_LONGEST_CATEGORY]}…{crc32c(name_key(value).encode()):08x}"
    return code_text(value)


def _categories(cells: pa.Array) -> tuple[Any, pa.Array]:
    coded = cells.dictionary_encode()
    values = pa.array(map(category, coded.dictionary.tolist()), pa.string()).take(coded.indices)
    return np.flatnonzero(values.is_valid().to_numpy(False)), values.drop_null()


def _words_and_pairs(cells: pa.Array) -> tuple[Any, pa.Array]:
    folded = [unicodedata.normalize("NFKC", cell or "").casefold() for cell in cells.tolist()]
    text = pa.array(["" if cell.strip() in MISSING_LABELS else cell for cell in folded])
    is_ascii = all(map(str.isascii, folded))
    if not is_ascii:
        text = pc.replace_substring_regex(text, UNSPACED, r" \0 ")
    between = _BETWEEN_ASCII_WORDS if is_ascii else _BETWEEN_WORDS
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(text, between, " "))
    words = pc.utf8_slice_codeunits(lists.flatten(), 0, _LONGEST_WORD)
    is_word = pc.not_equal(words, "")
    words, rows = words.filter(is_word), pc.list_parent_indices(lists).filter(is_word).to_numpy()
    is_pair = rows[:-1] == rows[1:]
    pairs = pc.binary_join_element_wise(words[:-1], words[1:], " ").filter(is_pair)
    rows = np.append(rows, rows[1:][is_pair])
    # In the order of the rows, a vocabulary does not depend on where they were sliced.
    order = np.argsort(rows, kind="stable")
    return rows[order], pa.concat_arrays([words, pairs]).take(order)
