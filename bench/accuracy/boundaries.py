"""Curved boundaries beside LightGBM. Errors are on true test labels, and nothing here is timed."""

from collections.abc import Iterator
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.io.arff import loadarff
from sklearn import datasets
from sklearn.metrics import average_precision_score

import streamhs
from bench.data.labelled import FASHION_TRAINING_ROWS
from bench.data.real import FASHION, fashion_part, real_sets
from bench.harness import Options, Record
from bench.rivals.cleanlab import boosted_chances, rankings
from bench.rivals.trees import tuned_predictions
from streamhs.data.synthetic import ADVERSARIES

FLIPS = 0.1
BUNDLED = "breast_cancer", "wine", "iris", "digits"
# Small tables are split again and again, until about this many rows have been tested.
TESTED_ROWS, MOST_SPLITS = 3000, 3
QUICK_ROWS = 3000
PLANTED_ROWS, PLANTED_FEATURES, PLANTED_NOISE = 50_000, 16, 0.05


class Table(NamedTuple):
    name: str
    X: Any
    y: NDArray
    """From 0."""

    def classifier(self, boundary: str) -> streamhs.HalfspaceClassifier:
        encode = "auto" if isinstance(self.X, pd.DataFrame) else None
        return streamhs.HalfspaceClassifier(boundary=boundary, encode=encode)


def run(options: Options) -> Iterator[Record]:
    for part in (tables, own_splits, planted):
        yield from ({"part": part.__name__} | record for record in part(options))


def tables(options: Options) -> Iterator[Record]:
    """Two thirds of the rows train. With flips, the first split's training rows are audited too."""
    for table, flips in product(_tables(options), (0.0, FLIPS)):
        n_splits = 1 if options.quick else min(-(-3 * TESTED_ROWS // len(table.y)), MOST_SPLITS)
        splits = [_split(table, flips, seed) for seed in range(n_splits)]
        means = {key: fmean(s[key] for s in splits if key in s) for key in splits[0]}
        yield {"set": table.name, "rows": len(table.y), "flips": flips, "splits": n_splits} | means


def own_splits(options: Options) -> Iterator[Record]:
    """Sets with a test split of their own. `real_labels` and `encoded` have their plain fits."""
    cases = ("adult", "auto", "additive"), ("banking77", {"text": "subwords"}, "flat")
    for name, encode, boundary in cases:
        if (table := _labelled(options, name)) is not None:
            y, is_test = table.pop("gold").to_numpy(), table.pop("split").to_numpy() == "test"
            fitted = streamhs.HalfspaceClassifier(encode=encode, boundary=boundary)
            error = 1 - fitted.fit(table[~is_test], y[~is_test]).score(table[is_test], y[is_test])
            kind = encode if encode == "auto" else encode["text"]
            yield {"set": name, "encode": kind, "boundary": boundary, "error": error}
    if FASHION.is_dir() and not options.quick:
        X, y = fashion_part("images-idx3", 16).reshape(-1, 784), fashion_part("labels-idx1", 8)
        training, test = slice(FASHION_TRAINING_ROWS), slice(FASHION_TRAINING_ROWS, None)
        fitted = streamhs.HalfspaceClassifier(boundary="curved").fit(X[training], y[training])
        error = 1 - fitted.score(X[test], y[test])
        yield {"set": "Fashion-MNIST", "encode": None, "boundary": "curved", "error": error}


def planted(options: Options) -> Iterator[Record]:
    for seed, adversary in enumerate(ADVERSARIES[:: 3 if options.quick else 1]):
        oracle = streamhs.Oracle(PLANTED_FEATURES, PLANTED_NOISE, adversary, 0.5, 2000 + seed)
        (X, y, _), X_test = oracle.sample(PLANTED_ROWS), oracle.sample(4 * PLANTED_ROWS, 1).X
        table, truth = Table(adversary, X, y > 0), X_test @ oracle.coef + oracle.threshold > 0
        record = {"adversary": adversary}
        for boundary in ("flat", "curved"):
            record[boundary] = 1 - table.classifier(boundary).fit(X, table.y).score(X_test, truth)
        yield record | {"lightgbm": np.mean(tuned_predictions(X, table.y, X_test) != truth)}


def _split(table: Table, flips: float, seed: int) -> Record:
    random, n_classes = np.random.default_rng(seed), table.y.max() + 1
    test, training = np.split(random.permutation(len(table.y)), [len(table.y) // 3])
    X, X_test = (getattr(table.X, "iloc", table.X)[rows] for rows in (training, test))
    is_flipped = random.random(len(training)) < flips
    y = (table.y[training] + is_flipped * random.integers(1, n_classes, len(training))) % n_classes
    names = ("flat", "additive", "curved") if flips else ("curved",)
    fits = {name: table.classifier(name).fit(X, y) for name in names}
    record = {name: 1 - fitted.score(X_test, table.y[test]) for name, fitted in fits.items()}
    record["lightgbm"] = np.mean(tuned_predictions(X, y, X_test) != table.y[test])
    if flips and seed == 0:
        for name in ("flat", "curved"):
            suspects = streamhs.audit(fits[name], X, y, top=len(y)).rows
            record[f"{name}_audit"] = _average_precision(suspects, is_flipped)
        chances = boosted_chances(pd.get_dummies(pd.DataFrame(X)).to_numpy(float), y)
        record["cleanlab"] = max(_average_precision(r, is_flipped) for r in rankings(y, chances))
    return record


def _average_precision(ranking: NDArray, is_flipped: NDArray) -> float:
    suspicion = np.zeros(len(is_flipped))
    suspicion[ranking] = np.arange(len(ranking), 0, -1)
    return average_precision_score(is_flipped, suspicion)


def _tables(options: Options) -> Iterator[Table]:
    found = [Table(*own) for own in real_sets(options.data, wide=False) if own.name != "Dry Bean"]
    if (path := options.data / "real" / "Dry_Bean_Dataset.arff").exists():
        beans = pd.DataFrame(loadarff(path)[0])
        y = pd.factorize(beans.pop("Class"))[0]
        found.append(Table("Dry Bean", beans.to_numpy(), y))
    if (adult := _labelled(options, "adult")) is not None:
        y, X = pd.factorize(adult["gold"])[0], adult.drop(columns=["gold", "split"])
        texts = X.select_dtypes(exclude="number")
        found.append(Table("adult", X.astype(dict.fromkeys(texts, "category")), y))
    found += [Table(name, *getattr(datasets, f"load_{name}")(return_X_y=True)) for name in BUNDLED]
    for name, X, y in found:
        rows = np.random.default_rng(0).permutation(len(y))[: QUICK_ROWS if options.quick else None]
        yield Table(name, getattr(X, "iloc", X)[rows], y[rows])


def _labelled(options: Options, name: str) -> pd.DataFrame | None:
    if not (path := options.data / "labelled" / name / "table.csv.gz").exists():
        print(f"skipped {name}: {path} is absent")
        return None
    return pd.read_csv(path, keep_default_na=False)
