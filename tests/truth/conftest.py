from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest


class Rows(NamedTuple):
    X: np.ndarray
    given: np.ndarray
    true: np.ndarray


@pytest.fixture(scope="session")
def rows():
    """Overlapping classes. Most of the first class is given the second's label."""

    def draw(n, classes=3, features=6, seed=0, mistaken=0.6):
        centres = 3.2 * np.eye(classes, features)
        if classes > features:
            centres = 2 * np.random.default_rng(0).standard_normal((classes, features))
        random = np.random.default_rng(seed)
        true = random.integers(classes, size=n)
        X = (centres[true] + random.standard_normal((n, features))).astype(np.float32)
        return Rows(X, np.where((true == 0) & (random.random(n) < mistaken), 1, true), true)

    return draw


@pytest.fixture
def sheet(tmp_path):
    def write(rows, answers, name="sheet.csv", **columns):
        table = pd.DataFrame({"row": rows, "corrected": answers, **columns})
        table.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write


@pytest.fixture
def crowd(tmp_path):
    """Writes votes by annotators of these skills, who guess when they do not know."""

    def write(true, skills, per_row=3, name="votes.csv"):
        random = np.random.default_rng(1)
        row = random.permutation(np.repeat(np.arange(len(true)), per_row))
        who = random.integers(len(skills), size=len(row))
        knows = random.random(len(row)) < np.asarray(skills)[who]
        label = np.where(knows, true[row], random.integers(true.max() + 1, size=len(row)))
        table = pd.DataFrame({"row": row, "annotator": np.char.add("a", who.astype(str))})
        table.assign(label=label).to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return write
