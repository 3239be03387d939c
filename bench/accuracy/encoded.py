"""Accuracy from raw CSV files with `encode`, beside logistic regression and fastText.

All train on each column of labels that a set has, and are tested on the reference labels.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import streamhs
from bench.harness import Options, Record
from bench.rivals.fasttext import fasttext_predictions
from bench.rivals.logistic import fewest_mistakes

SETS = ("adult", "sentiment_polarity", "trec_weak", "noisyag_news", "banking77")
TERMS = {"words": {}, "words and pairs": {"ngram_range": (1, 2), "min_df": 2}}


def run(options: Options) -> Iterator[Record]:
    for name in SETS[: 2 if options.quick else None]:
        path = options.data / "labelled" / name / "table.csv.gz"
        if not path.exists():
            print(f"skipped {name}: {path} is absent")
            continue
        table = pd.read_csv(path, keep_default_na=False)
        train, test = (table[table["split"] == split] for split in ("train", "test"))
        columns = ["text"] if "text" in table else list(table.columns.drop(["gold", "split"]))
        for labels in table.columns.intersection(["gold", "noisy"]):
            X, y, X_test = train[columns], np.array(train[labels], str), test[columns]
            gold = np.array(test["gold"], str)
            with options.scratch() as folder:
                mistakes = {"streamhs": _from_files(folder, X, y, X_test).astype(str) != gold}
            for terms, encoder in _encoders(columns).items():
                rows, test_rows = encoder.fit_transform(X), encoder.transform(X_test)
                mistakes[terms] = fewest_mistakes(rows, y, test_rows, gold)
            if "text" in X:
                texts = X["text"].tolist(), y.tolist(), X_test["text"].tolist()
                mistakes["fastText"] = fasttext_predictions(*texts) != gold
            errors = {name: wrong.mean() for name, wrong in mistakes.items()}
            yield {"set": name, "labels": labels, "test_rows": len(test)} | errors


def _from_files(folder: Path, X: pd.DataFrame, y: NDArray, X_test: pd.DataFrame) -> Any:
    X.assign(label=y).to_csv(folder / "train.csv", index=False)
    X_test.to_csv(folder / "test.csv", index=False)
    classifier = streamhs.HalfspaceClassifier(encode={"text": "text"} if "text" in X else "auto")
    return classifier.fit(folder / "train.csv").predict(folder / "test.csv")


def _encoders(columns: list[str]) -> dict[str, Any]:
    if columns != ["text"]:
        numbers = StandardScaler(), make_column_selector(dtype_include="number")
        rest = OneHotEncoder(handle_unknown="ignore")
        return {"one-hot": make_column_transformer(numbers, remainder=rest)}
    return {
        terms: make_column_transformer((TfidfVectorizer(sublinear_tf=True, **choices), "text"))
        for terms, choices in TERMS.items()
    }
