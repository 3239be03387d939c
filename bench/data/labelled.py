"""Public sets with a test split, some of them with the wrong labels that people really gave."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.io.arff import loadarff
from sklearn.feature_extraction.text import TfidfVectorizer

from bench.data.real import FASHION, fashion_part

# The folders within labelled/, and the columns to train on.
TRAINING_LABELS = {
    "cifar10n": ("noisy", "noisy_worst"),
    "noisyag_news": ("noisy",),
    "sentiment_polarity": ("noisy", "noisy_mv"),
    "trec_weak": ("noisy",),
    "banking77": ("gold",),
}
FASHION_TRAINING_ROWS = 60_000


class Split(NamedTuple):
    name: str
    is_noisy: bool
    X: Any
    y: NDArray
    X_test: Any
    y_test: NDArray
    """The reference labels."""
    y_gold: NDArray | None = None
    """The same for the training rows, where they are needed."""


def labelled_sets(folder: Path, wide: bool = True) -> Iterator[Split]:
    """Those of the sets that are at hand. `wide` includes Fashion-MNIST."""
    for name, columns in TRAINING_LABELS.items():
        if _is_at_hand(path := folder / "labelled" / name):
            yield from _splits(path, columns)
    if _is_at_hand(path := folder / "real" / "Dry_Bean_Dataset.arff"):
        table = pd.DataFrame(loadarff(path)[0]).sample(frac=1, random_state=0)
        y = np.array(table.pop("Class"), str)
        yield _cut("Dry Bean", table.to_numpy(), y, 2 * len(y) // 3)
    if wide and _is_at_hand(FASHION):
        X, y = fashion_part("images-idx3", 16).reshape(-1, 784), fashion_part("labels-idx1", 8)
        yield _cut("Fashion-MNIST", X, y, FASHION_TRAINING_ROWS)


def noisy_sets(folder: Path) -> Iterator[Split]:
    """Those with real wrong labels, with classes numbered from 0, and embeddings as float16."""
    for split in labelled_sets(folder, wide=False):
        if split.is_noisy:
            classes = np.unique(split.y_gold)
            y, y_test, y_gold = (
                np.searchsorted(classes, labels) for labels in (split.y, split.y_test, split.y_gold)
            )
            X = split.X.astype(np.float16) if isinstance(split.X, np.ndarray) else split.X
            yield split._replace(X=X, y=y, y_test=y_test, y_gold=y_gold)


def _splits(path: Path, columns: tuple[str, ...]) -> Iterator[Split]:
    table = pd.read_csv(path / "table.csv.gz", keep_default_na=False)
    is_training = (table["split"] == "train").to_numpy()
    training, test = table[is_training], table[~is_training]
    embeddings = np.load(path / "embeddings.npy").astype(np.float32)
    features = {"embeddings": (embeddings[is_training], embeddings[~is_training])}
    if "text" in table:
        words = TfidfVectorizer(sublinear_tf=True)
        features["words"] = words.fit_transform(training["text"]), words.transform(test["text"])
    for kind, (X, X_test) in features.items():
        for column in columns:
            y, gold = np.array(training[column], str), np.array(test["gold"], str)
            name, y_gold = f"{path.name}, {kind}, `{column}`", np.array(training["gold"], str)
            yield Split(name, column != "gold", X, y, X_test, gold, y_gold)


def _cut(name: str, X: NDArray, y: NDArray, rows: int) -> Split:
    return Split(name, False, X[:rows], y[:rows], X[rows:], y[rows:], y[:rows])


def _is_at_hand(path: Path) -> bool:
    if not path.exists():
        print(f"Skipping {path}, which is absent; see --data.", file=sys.stderr)
    return path.exists()
