"""Where a solver can stop short, beside the last release and scikit-learn's converged fit.

Real tables of many classes are enlarged with jitter, and fitted in far too little memory to hold
them. And a stream's rule changes, where the rival is SGD at its best constant step.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import streamhs
from bench.harness import Options, Record
from bench.labelled import labelled_sets
from bench.release import RELEASE, versions

MEMORY, JITTER, FRESH_ROWS = "32MB", 0.2, 20_000
TABLES = ("Dry Bean", "noisyag_news, embeddings, `noisy`", "trec_weak, embeddings, `noisy`")
BATCH_ROWS, BATCHES_BEFORE, BATCHES_AFTER, STREAM_FEATURES = 5000, 12, 6, 20
SGD_STEPS = 10 ** np.arange(-4, -0.9, 0.5)


def run(options: Options) -> Iterator[Record]:
    with options.scratch() as folder, versions(RELEASE, folder) as (release, current):
        for name, X, y in _tables(options):
            random, rows = np.random.default_rng(0), min(150_000, 8_000_000 // X.shape[1])
            training, fresh = (_enlarged(X, y, n, random) for n in (rows, FRESH_ROWS))
            np.savez(path := folder / "rows.npz", *training, *fresh)
            old, new = (v("score", path=path, memory=MEMORY) for v in (release, current))
            rival = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cg"))
            case = {"set": name.split(", `")[0], "rows": rows, "classes": len(np.unique(y))}
            logistic = 1 - rival.fit(*training).score(*fresh)
            yield case | new | {"release_error": old["error"], "logistic_error": logistic}
    yield from (_after_a_change(classes) for classes in (2, 5))


def _tables(options: Options) -> Iterator[tuple[str, NDArray, NDArray]]:
    for name in ("wine",) if options.quick else ("iris", "wine", "digits"):
        yield name, *getattr(datasets, f"load_{name}")(return_X_y=True)
    for split in [] if options.quick else labelled_sets(options.data, wide=False):
        if split.name in TABLES:
            yield split.name, split.X, np.unique(split.y_gold, return_inverse=True)[1]


def _enlarged(X: NDArray, y: NDArray, n: int, random: np.random.Generator) -> tuple:
    rows = random.integers(len(y), size=n)
    noise = JITTER * X.std(axis=0) * random.standard_normal((n, X.shape[1]))
    return (X[rows] + noise).astype(np.float32), y[rows]


def _after_a_change(classes: int) -> Record:
    random = np.random.default_rng(classes)
    before, after = random.standard_normal((2, STREAM_FEATURES, classes))

    def batch(rule: NDArray, rows: int) -> tuple[NDArray, NDArray]:
        X = random.standard_normal((rows, STREAM_FEATURES))
        return X, (X @ rule + random.gumbel(size=(rows, classes))).argmax(axis=1)

    ours = [streamhs.HalfspaceClassifier(half_life=rows) for rows in (BATCH_ROWS, None)]
    rivals = [SGDClassifier("log_loss", learning_rate="constant", eta0=s) for s in SGD_STEPS]
    for rule in [before] * BATCHES_BEFORE + [after] * BATCHES_AFTER:
        rows = batch(rule, BATCH_ROWS)
        for model in (*ours, *rivals):
            model.partial_fit(*rows, classes=np.arange(classes))
    fresh = batch(after, 10 * FRESH_ROWS)
    fading, lasting, *theirs = (1 - model.score(*fresh) for model in (*ours, *rivals))
    errors = {"half_life_error": fading, "plain_error": lasting, "sgd_error": min(theirs)}
    return {"classes": classes, "sgd_step": SGD_STEPS[np.argmin(theirs)]} | errors
