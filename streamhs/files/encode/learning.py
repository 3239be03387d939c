"""Learns an encoder in one reading of the files, and holds their rows on disk until it is known."""

import pickle
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from tempfile import TemporaryFile
from typing import IO

import numpy as np
import pyarrow as pa

from streamhs.files.columns.catalog import Catalog
from streamhs.files.encode.vocabulary import Calendar, Vocabulary, vocabulary_for
from streamhs.files.table import Batch, StartAgainError
from streamhs.model.encoder import Encoder
from streamhs.support.events import notice

# The encoded columns share these terms evenly, and then these hashed features.
MAX_TERMS = 2**16
MAX_HASHED = 2**20
_LEAST_TERMS_EACH = 256

Vocabularies = dict[int, Vocabulary | Calendar]


@contextmanager
def learned(catalog: Catalog) -> Iterator[tuple[Encoder | None, Callable[[], Generator[Batch]]]]:
    """The encoder, and a function that gives the rows. A known one is fixed, unless it grows."""
    if (catalog.like and not catalog.grows) or not catalog.encoded:
        yield catalog.encoder, catalog.batches
        return
    with TemporaryFile() as spool:
        while True:
            with suppress(StartAgainError):
                vocabularies = _observe(catalog, spool)
                break
        known = catalog.encoder
        encoder = _grown(known, vocabularies) if known else _encoder(catalog, vocabularies)
        # The parser's buffers and the counts would otherwise stay beside the encoded rows.
        del vocabularies
        pa.default_memory_pool().release_unused()
        yield encoder, partial(_spooled, spool)


def _observe(catalog: Catalog, spool: IO[bytes]) -> Vocabularies:
    """The vocabulary of each encoded column, or none if there are no rows."""
    spool.seek(0)
    spool.truncate()
    limit = max(MAX_TERMS // max(len(catalog.encoded), 1), _LEAST_TERMS_EACH)
    columns = catalog.encoder.columns if catalog.encoder else []
    known = {catalog.inputs[column.index]: column for column in columns}
    vocabularies = {
        p: vocabulary_for(kind, limit, known.get(p)) for p, kind in catalog.encoded.items()
    }
    n_rows = 0
    with closing(catalog.batches()) as batches:
        for batch in batches:
            n_rows += len(batch.features)
            weights = np.ones(len(batch.features)) if batch.weights is None else batch.weights
            for position, vocabulary in vocabularies.items():
                vocabulary.observe(batch.cells[position], weights)
            pickle.dump(batch, spool)
    return vocabularies if n_rows else {}


def _spooled(spool: IO[bytes]) -> Generator[Batch]:
    end = spool.seek(0, 2)
    spool.seek(0)
    while spool.tell() < end:
        yield pickle.load(spool)


def _grown(known: Encoder, vocabularies: Vocabularies) -> Encoder:
    if not vocabularies:
        return known
    pairs = zip(vocabularies.values(), known.columns, strict=True)
    columns = [vocabulary.added_to(column) for vocabulary, column in pairs]
    is_full = any(column.is_hashed for column in columns)
    return replace(known, columns=columns, n_hashed=known.n_hashed or MAX_HASHED * is_full)


def _encoder(catalog: Catalog, vocabularies: Vocabularies) -> Encoder | None:
    causes = {p: cause for p, terms in vocabularies.items() if (cause := terms.why_left_out())}
    catalog.leave_out(causes)
    used = {p: vocabulary for p, vocabulary in vocabularies.items() if p not in causes}
    if not used:
        return None
    for position, vocabulary in used.items():
        notice(f"{catalog.name}: encoded {catalog.title(position)} as {vocabulary}.")
    columns = [vocabulary.column(catalog.inputs.index(p)) for p, vocabulary in used.items()]
    # There are no more hashed terms than times that one was seen, so few rows make a small model.
    n_hashed = min(sum(vocabulary.n_hashed for vocabulary in used.values()), MAX_HASHED)
    return Encoder(len(catalog.inputs), catalog.schema.feature_names, columns, n_hashed)
