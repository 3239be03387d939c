"""Whether `validation_` holds on new rows, groups and days, where the training rows are related.

A few fits of each case are also made with the rows split singly, which shows what is at stake.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit

from bench.harness import Options, Record
from streamhs import HalfspaceClassifier, source

FEATURES, FRESH_ROWS = 20, 50_000
# The rows and the budget. The larger has more rows than its budget can hold.
SIZES = {"small": (1000, "1GB"), "out of core": (60_000, "32MB")}


@dataclass
class Rows:
    X: NDArray
    chances: NDArray
    """Of the second class."""
    y: NDArray
    column: dict[str, NDArray]
    """Under "group" or "time", if there is one."""

    def take(self, index: NDArray) -> "Rows":
        return Rows(self.X[index], self.chances[index], self.y[index], {})


def labelled(random: np.random.Generator, X: NDArray, shifts: NDArray | float = 0.0) -> Rows:
    chances = expit(2 * X[:, 0] + shifts)
    return Rows(X, chances, random.random(len(X)) < chances, {})


def plain(random: np.random.Generator, rows: int) -> Rows:
    return labelled(random, random.standard_normal((rows, FEATURES), "f4"))


def copies(random: np.random.Generator, rows: int) -> tuple[Rows, Rows]:
    """A file that was exported four times."""
    return plain(random, rows // 4).take(np.arange(rows) % (rows // 4)), plain(random, FRESH_ROWS)


def oversampling(random: np.random.Generator, rows: int) -> tuple[Rows, Rows]:
    """A rare class is drawn again until the classes are even. So are the fresh rows."""

    def draw(rows: int, rare: int) -> Rows:
        pool = plain(random, 2 * rows)
        few = random.choice(np.flatnonzero(pool.y)[:rare], rows // 2)
        return pool.take(np.append(np.flatnonzero(~pool.y)[: rows // 2], few))

    return draw(rows, rows // 20), plain(random, FRESH_ROWS)


def votes(random: np.random.Generator, rows: int) -> tuple[Rows, Rows]:
    """One row for each of five votes, of which a tenth differ from the item's label."""
    given, fresh = plain(random, rows // 5).take(np.arange(rows) // 5), plain(random, FRESH_ROWS)
    given.y, fresh.chances = given.y ^ (random.random(rows) < 0.1), 0.1 + 0.8 * fresh.chances
    return given, fresh


def customers(random: np.random.Generator, rows: int) -> tuple[Rows, Rows]:
    """About twenty visits each, with like features and a leaning that the features do not show."""

    def draw(rows: int, count: int) -> Rows:
        who, own = (
            random.integers(count, size=rows),
            random.standard_normal((count, FEATURES), "f4"),
        )
        X = own[who] + 0.3 * random.standard_normal((rows, FEATURES), "f4")
        found = labelled(random, X, random.normal(0, 3, count)[who])
        return Rows(X, found.chances, found.y, {"group": who})

    return draw(rows, rows // 20), draw(FRESH_ROWS, FRESH_ROWS)


def days(random: np.random.Generator, rows: int) -> tuple[Rows, Rows]:
    """A hundred days, each with its own weather in half of the columns and its own leaning."""

    def draw(rows: int, count: int) -> Rows:
        day, X = np.arange(rows) * count // rows, random.standard_normal((rows, FEATURES), "f4")
        X[:, FEATURES // 2 :] = random.standard_normal((count, FEATURES // 2), "f4")[day]
        found = labelled(random, X, random.normal(0, 2, count)[day])
        return Rows(X, found.chances, found.y, {"time": day})

    return draw(rows, 100), draw(FRESH_ROWS, FRESH_ROWS)


def run(options: Options) -> Iterator[Record]:
    fits = 10 if options.quick else 100
    for case in (days, customers, copies, oversampling, votes):
        for size in SIZES:
            outcomes = [_outcome(case, size, seed) for seed in range(fits)]
            singly = [_outcome(case, size, seed, is_hidden=True) for seed in range(fits // 10)]
            means = zip(("reported", "true", "width", "covered"), np.mean(outcomes, 0), strict=True)
            control = {"fits_singly": len(singly), "covered_singly": np.mean(singly, 0)[-1]}
            yield {"case": case.__name__, "size": size, "fits": fits, **dict(means), **control}


def _outcome(
    case: Callable[..., tuple[Rows, Rows]], size: str, seed: int, is_hidden: bool = False
) -> list[float]:
    """With `is_hidden`, the group or time is not given, and a little noise disguises the copies."""
    (rows, memory), random = SIZES[size], np.random.default_rng(seed)
    given, fresh = case(random, rows)
    model = HalfspaceClassifier(memory=memory, n_jobs=1, random_state=seed)
    if is_hidden:
        model.fit(given.X + 1e-4 * random.standard_normal(given.X.shape, "f4"), given.y)
    elif "time" in given.column:
        frame = pd.DataFrame(given.X).add_prefix("x").assign(day=given.column["time"])
        model.fit(source(frame, time="day"), given.y)
    else:
        model.fit(given.X, given.y, groups=given.column.get("group"))
    error = np.where(model.predict(fresh.X), 1 - fresh.chances, fresh.chances).mean(dtype=float)
    low, high = model.validation_["interval"]
    return [model.validation_["error"], error, high - low, low <= error <= high]
