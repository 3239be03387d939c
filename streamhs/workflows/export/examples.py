"""Made-up rows and what the model makes of them, for a port to check itself against.

Numbers are drawn around each column's mean, and terms from the vocabulary. No row is read.
"""

from typing import Any

import numpy as np

from streamhs.model.encoder import EncodedColumn
from streamhs.model.fitted import Model
from streamhs.model.light.scorer import LightScorer
from streamhs.model.terms import LONGEST_CATEGORY, terms_of

N_ROWS = 24
# Rows of more unnamed columns than this are sparse: a dict from a few positions to values.
_WIDEST_LIST, _SPARSE_VALUES = 10_000, 32
_WORDS_IN_TEXT = 8
# Each tries one rule of the tokeniser.
_ODD_TEXTS = (
    "Don't re-send it: 3.50 > 2_000!",
    "STRASSE Straße İstanbul ΟΔΟΣ",
    "cafe\u0301 café ﬁne Ｗｉｄｅ x² ½",
    "東京へ行く 한국어 สวัสดี नमस्ते",
    "ok👍🏽fine ©️ ❤\u200d🔥 €5",
    "a\u00a0b\tc\nd\u200be\u00adf",
    f"{'𐐨' * 40} {'long' * 10}",
    " N/A ",
    "",
)
_ODD_DATES = (
    *("2024-02-29T23:59:59+02:00", "Thu, 4 Jul 2024 1:05 pm", "July 4th, 2024", "4.7.24"),
    *("20240704", "12:30 AM", "1720098300", "NaT", ""),
)
_ODD_CATEGORIES = ("never seen", "12.0", "1.2e+10", "Long " * 30, " NA ", "")


def examples(model: Model, scorer: LightScorer, is_graph: bool) -> dict[str, Any]:
    """A graph's rows keep to what it can take: no other spellings, and no null."""
    inputs, random = scorer.inputs, np.random.default_rng(0)
    means, spreads = _moments(model)
    rows: list[Any]
    terms: list[dict[str, list[str]]] = [{} for _ in range(N_ROWS)]
    if not (inputs.names or inputs.encoder) and inputs.n_inputs > _WIDEST_LIST:
        used = np.flatnonzero(scorer.coef[:, : inputs.n_inputs].any(axis=0))
        picks = (random.choice(used, _SPARSE_VALUES * bool(len(used))) for _ in range(N_ROWS))
        rows = [{str(j): round(random.random(), 3) for j in np.unique(pick)} for pick in picks]
    else:
        numbers = means + spreads * random.standard_normal((N_ROWS, len(means))).round(2)
        cells = np.where(np.isfinite(numbers), numbers, 0).astype(object)
        if inputs.fills is not None and not is_graph:
            cells[-1, ::2] = None
        columns = {}
        for column in inputs.columns:
            if column.is_numeric:
                columns[column.name] = cells[
                    :, column.features if column.kind == "vector" else column.place
                ].tolist()
            elif inputs.encoder:
                texts = _texts(inputs.encoder.columns[column.place], random, is_graph)
                columns[column.name] = texts
                for found, text in zip(terms, texts, strict=True):
                    found[column.name] = terms_of(text, column.kind)
        rows = cells.tolist()
        if inputs.names or inputs.encoder:
            rows = [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ]
    return {
        "classes": scorer.labels.tolist(),
        "rows": rows,
        **({"terms": terms} if inputs.encoder else {}),
        "scores": scorer.decision_function(rows).tolist(),
        "probabilities": scorer.predict_proba(rows).tolist(),
        "labels": scorer.predict(rows).tolist(),
    }


def _moments(model: Model) -> tuple[Any, Any]:
    """Where a spread is unknown, it is one that moves the scores by about 1 in all."""
    n_numbers = model.schema.n_numbers
    sizes = np.abs(model.coef[:, :n_numbers]).max(axis=0) * n_numbers**0.5
    spreads = 1 / np.where(sizes > 0, sizes, 1)
    if feature_map := model.feature_map:
        columns, starts, ends = feature_map.ranges
        spreads[columns] = np.abs(ends - starts) / 4
    return model.typical_row[:n_numbers], spreads


def _texts(column: EncodedColumn, random: np.random.Generator, is_graph: bool) -> list[str]:
    def some_terms(count: int) -> list[str]:
        picks = random.integers(len(terms), size=count)
        return [terms[pick] for pick in picks]

    terms = [term for term in column.terms if len(term) <= LONGEST_CATEGORY] or [""]
    if column.kind == "category":
        usual, odd = some_terms(N_ROWS), ["never seen", ""]
        if not is_graph:
            odd = [f" {usual[0].swapcase().replace(' ', '  ')}\t", *_ODD_CATEGORIES]
    elif column.kind == "date":
        minutes = random.integers(10**7, size=N_ROWS)
        usual, odd = (
            (np.datetime64("2010-01-01T00:00") + minutes).astype(str).tolist(),
            [*_ODD_DATES],
        )
    else:
        usual = [" ".join(some_terms(_WORDS_IN_TEXT)) for _ in range(N_ROWS)]
        odd = [f"{usual[0].upper()}, {usual[0]}", *_ODD_TEXTS]
    return usual[: -len(odd)] + odd
