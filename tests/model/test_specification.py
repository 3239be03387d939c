"""A port that follows docs/model-file.md, and shares no code with the package."""

import base64
import json
import re
import unicodedata
from collections import Counter
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest
from crc32c import crc32c
from hypothesis import given
from hypothesis import strategies as st
from served_models import served

import streamhs
from streamhs.model.terms import terms_of

PAGE = (Path(__file__).parents[2] / "docs" / "model-file.md").read_text("utf-8")
MISSING = {"", *re.findall(r"`(.+?)`", re.search(r"^\| missing (.*)", PAGE, re.MULTILINE)[1])}
PRINTED_FLOAT = re.search(r"^\| digits .*?`(.+?)`", PAGE, re.MULTILINE)[1].replace(r"\|", "|")
SCRIPTS = re.findall(r"[A-Z]\w+", re.search(r"of the scripts (.*?), is a word", PAGE)[1])
ALONE = "[" + "".join(rf"\p{{{name}}}" for name in ("So", *SCRIPTS)) + "]"


def fold(text):
    return unicodedata.normalize("NFKC", text).casefold()


def squeeze(text):
    return " ".join(fold(text).split())


def digits(text):
    if not re.fullmatch(PRINTED_FLOAT, text) or Decimal(text) != int(Decimal(text)):
        return text
    return str(int(Decimal(text))) if "e" in text.lower() else text.split(".")[0]


def terms(cell, kind):
    if kind == "category":
        if (cell := cell.strip()).lower() in MISSING:
            return []
        is_long = len(cell) > 100
        return [f"{cell[:100]}…{crc32c(squeeze(cell).encode()):08x}" if is_long else digits(cell)]
    if kind == "date":
        moment = pd.Timestamp(cell)
        return [f"{moment:{part}}" for part in ("month %m", "day %d", "weekday %A", "hour %H")]
    if fold(cell).strip() in MISSING:
        return []
    text = "".join(c if re.match("[LMN]|So", unicodedata.category(c)) else " " for c in fold(cell))
    runs = [f"<{run}>" for run in text.split() if kind == "subwords"]
    pieces = [f"~{r[i : i + n]}" for r in runs for n in (2, 3, 4) for i in range(len(r) - n + 1)]
    if not text.isascii():
        text = pc.replace_substring_regex(text, ALONE, r" \0 ").as_py()
    words = [word[:32] for word in text.split()]
    return words + [f"{first} {second}" for first, second in pairwise(words)] + pieces


def key(term, kind):
    return squeeze(digits(term)) if kind == "category" else term


def features(schema, row):
    encoder = schema.get("encoder") or {"columns": [], "n_hashed": 0}
    cells = [row[name] for name in encoder["input_names"]] if encoder["columns"] else row
    numbers = np.delete(np.array(cells, object), [c["index"] for c in encoder["columns"]]).astype(
        float
    )
    parts, hashed = [numbers], np.zeros(encoder["n_hashed"])
    if schema["reading"].get("missing") == "mean":
        parts = [np.where(np.isnan(numbers), schema["reading"]["means"], numbers)]
    for column in encoder["columns"]:
        kind, name = column["kind"], encoder["input_names"][column["index"]]
        places = {key(term, kind): place for place, term in enumerate(column["terms"])}
        counts = Counter(key(term, kind) for term in terms(row[name], kind))
        values = {term: 1 for term in counts if term in places or column["is_hashed"]}
        if idf := column["idf"]:
            values = {t: (1 + np.log(counts[t])) * idf[places.get(t, -1)] for t in values}
        parts.append(np.zeros(len(column["terms"])))
        for term, value in values.items():
            value /= np.linalg.norm([*values.values()]) if idf else 1
            if term in places:
                parts[-1][places[term]] += value
            else:
                hashed[crc32c(f"{name}={term}".encode()) % len(hashed)] += value
    return np.concatenate([*parts, hashed])


def unpacked(matrix):
    if isinstance(matrix, list):
        return np.array([matrix])
    return np.frombuffer(base64.b64decode(matrix["base64"]), matrix["dtype"]).reshape(
        matrix["shape"]
    )


def mapped(stages, x):
    def ramps(own):
        return np.clip(
            (x[own["columns"]] - own["starts"]) / np.subtract(own["ends"], own["starts"]), 0, 1
        )

    inputs, bumps = x.copy(), stages["bumps"]
    inputs[stages["ranges"]["columns"]] = ramps(stages["ranges"])
    factors = np.append(ramps(stages["products"]["factors"]), 1)
    offsets = ramps(bumps["ramps"]) @ unpacked(bumps["projection"]) - unpacked(bumps["centres"])
    products = factors[stages["products"]["members"]].prod(axis=1)
    heights = np.exp(-(offsets**2).sum(axis=1) * bumps["sharpness"])
    return np.concatenate([inputs, ramps(stages["curves"]), products, heights])


def probabilities(model, row):
    x, fitted = features(model["schema"], row), model["calibration"]
    x = mapped(model["feature_map"], x) if "feature_map" in model else x
    z = (unpacked(model["coef"]) @ x + model["intercept"]) / fitted["scale"]
    if len(z) > 1:
        return (1 - fitted["floor"]) * np.exp(z) / np.exp(z).sum() + fitted["floor"] / len(z)
    floor = fitted["positive_floor" if z[0] > 0 else "negative_floor"]
    return 0.5 + (0.5 - floor) * (0.999 * np.tanh(z / 2) + 0.001 * z / (2 + abs(z))) * [-1, 1]


@pytest.mark.parametrize("kind", ["array", "reversed", "table", "hashed", "curved table"])
def test_a_port_gets_the_examples_right(kind, tmp_path):
    clf, _ = served(kind)
    clf.save(tmp_path / "model.json")
    streamhs.export(clf, tmp_path / "scorer.py")
    names = "model.json", "scorer.py.examples.json"
    model, examples = (json.loads((tmp_path / name).read_text()) for name in names)
    found = np.array([probabilities(model, row) for row in examples["rows"]])
    order = [model["classes"].index(label) for label in examples["classes"]]
    np.testing.assert_allclose(found[:, order], examples["probabilities"], atol=1e-9)


def test_a_port_gets_subwords_and_dates_right(tmp_path):
    clf, X = served("subwords")
    clf.save(tmp_path / "model.json")
    model = json.loads((tmp_path / "model.json").read_text())
    X = X[:9].assign(at=X["at"].astype(str), note=X["note"].str.replace(" t", "T"))
    found = [probabilities(model, row) for row in X.to_dict("records")]
    np.testing.assert_allclose(found, clf.predict_proba(X), atol=1e-6)


def test_every_character_is_tokenised_as_specified():
    """Of those that both the frozen table and any Python have: Unicode 3.2's, and the emoji."""
    known = [c for c in map(chr, range(0x3_0000)) if unicodedata.ucd_3_2_0.category(c)[0] != "C"]
    text = "a".join([*known[::3], *map(chr, range(0x1F300, 0x1F650))])
    assert terms_of(text, "text") == terms(text, "text")


@given(st.text(st.characters(max_codepoint=0x7FF)) | st.from_regex(PRINTED_FLOAT, fullmatch=True))
def test_categories_are_spelled_as_specified(cell):
    for text in (cell, cell * 30):
        assert terms_of(text, "category") == terms(text, "category")
