"""Credits the effect of a subword to the words that it came from, since people read words."""

import numpy as np

from streamhs.model.encoder import EncodedColumn, looked_up
from streamhs.model.light.scores import SparseRows, stacked
from streamhs.model.terms import SUBWORD_MARK, subwords


def credited_to_words(effects: SparseRows, column: EncodedColumn, start: int) -> SparseRows:
    """A subword's effect is shared evenly by the row's known words that have it, if any do.

    The column's features begin at `start`.
    """
    n_terms, terms, owners = len(column.terms), effects.indices - start, effects.row_of_entry
    entries = np.flatnonzero((terms >= 0) & (terms < n_terms))
    if not len(entries):
        return effects
    distinct, places = np.unique(terms[entries], return_inverse=True)
    parts = stacked([_subwords_of(column, term) for term in distinct.tolist()]).take(places)
    words = entries[parts.row_of_entry]

    keys = owners[entries] * n_terms + terms[entries]
    wanted, order = owners[words] * n_terms + parts.indices, np.argsort(keys)
    found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    words, sources = words[keys[found] == wanted], entries[found[keys[found] == wanted]]

    n_sharers = np.bincount(sources, minlength=len(terms))
    gains = np.bincount(words, effects.values[sources] / n_sharers[sources], len(terms))
    return effects._replace(values=effects.values + gains).only(n_sharers == 0)


def _subwords_of(column: EncodedColumn, term: int) -> SparseRows:
    """One row, of a word's known subwords. Pairs and subwords have none."""
    word = column.terms[term]
    is_word = " " not in word and not word.startswith(SUBWORD_MARK)
    numbers = looked_up(dict.fromkeys(subwords(word) if is_word else ()), column.numbers)
    numbers = numbers[numbers >= 0]
    return SparseRows(np.array([0, len(numbers)]), numbers, np.ones(len(numbers)))
