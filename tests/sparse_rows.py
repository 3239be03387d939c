"""Sparse rows like words in documents, with labels from a planted model."""

import numpy as np
from scipy.sparse import csr_array, save_npz

import streamhs


def documents(n, d, classes=2, words=12, flipped=0.0, seed=0):
    """X, given labels and true labels. Indices are unsorted and repeat, and some rows are empty."""
    planted = np.random.default_rng(d).standard_normal((min(d, 4096), classes))
    random = np.random.default_rng(seed)
    starts = np.append(0, (random.poisson(words, n) * (random.random(n) > 0.01)).cumsum())
    ranks = (len(planted) ** random.random(starts[-1])).astype(np.int32) - 1
    values = random.uniform(0.5, 1.5, starts[-1]).astype(np.float32)
    scores = csr_array((values, ranks, starts), (n, len(planted))) @ planted
    true = (scores - planted[:30].T @ (words / 8.3 / np.arange(1.5, 31))).argmax(axis=1)
    given = np.where(
        random.random(n) < flipped, (true + random.integers(1, classes, n)) % classes, true
    )
    indices = d - 1 - ranks * (d // len(planted))
    return csr_array((values, indices, starts.astype(np.int32)), (n, d)), given, true


def write_store(path, X, y, **options):
    save_npz(f"{path}.npz", X, compressed=False)
    np.save(f"{path}.npy", y)
    streamhs.ingest(f"{path}.npz", path, labels=f"{path}.npy", layout="sparse", **options)
    return path
