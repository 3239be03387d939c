"""A simulated crowd of annotators."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

ANNOTATORS, MOST_VOTES = 60, 4


def simulated_crowd(true: NDArray, seed: int, most_votes: int = MOST_VOTES) -> pd.DataFrame:
    """A few do most of the work, and one in seven guesses.

    A wrong vote is the annotator's own mistake for that class, their favourite label, or any.
    """
    random, k = np.random.default_rng(seed), true.max() + 1
    row = np.repeat(np.arange(len(true)), random.integers(1, most_votes + 1, len(true)))
    work = random.pareto(1.5, ANNOTATORS) + 0.2
    who = random.choice(ANNOTATORS, len(row), p=work / work.sum())
    skills = random.beta(4, 2, ANNOTATORS) * (random.random(ANNOTATORS) > 1 / 7)
    habits = random.integers(k, size=(ANNOTATORS, k + 1))
    mistakes = habits[who, true[row]], habits[who, k], random.integers(k, size=len(row))
    wrong = np.choose(random.integers(3, size=len(row)), mistakes)
    label = np.where(random.random(len(row)) < skills[who], true[row], wrong)
    return pd.DataFrame({"row": row, "annotator": who, "label": label})
