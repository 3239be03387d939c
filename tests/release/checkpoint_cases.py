"""Fits whose checkpoints must keep working. As a script, the release runs this to write them."""

from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

import streamhs

# At this budget the stores are read in several parts, and the pilot is only a sample.
MEMORY, ROWS, FEATURES = "32MB", 100_000, 16
PASSES_BEFORE_INTERRUPTION = 2

CASES = {
    "opgd": ("even.zarr", {"solver": "opgd"}),
    "opgd-file": ("table.csv", {"solver": "opgd", "positive": "cat", "whiten": False}),
    "opgd-arrays": ("arrays.npz", {"solver": "opgd", "epsilon": 0.05}),
    "lbfgs-rare-class": ("rare.zarr", {"solver": "convex", "class_weight": "balanced"}),
    "lbfgs-arrays": ("arrays.npz", {"solver": "convex", "class_weight": {"spam": 3}, "alpha": 0.1}),
    "gd": ("even.zarr", {"solver": "convex", "optimizer": "gd", "loss": "hinge", "max_passes": 6}),
    "auto": ("even.zarr", {}),
}


def fit(case, folder, checkpoint):
    name, options = CASES[case]
    data = np.load(folder / name).values() if name.endswith(".npz") else [folder / name]
    return streamhs.HalfspaceClassifier(memory=MEMORY, checkpoint=checkpoint, **options).fit(*data)


def write_data(folder):
    oracle = streamhs.generate(folder / "even.zarr", ROWS, FEATURES, threshold=0.5, memory=MEMORY)
    streamhs.generate(folder / "rare.zarr", ROWS, FEATURES, 0.005, threshold=2.0, memory=MEMORY)
    X, y, _ = oracle.sample(40_000)
    np.savez(folder / "arrays.npz", X=X, y=np.where(y > 0, "spam", "ham"))
    animals = np.where(y > 0, "cat", np.where(X[:, 0] > 0, "dog", "eel"))
    table = np.column_stack([X[:5000].round(3).astype(str), animals[:5000]])
    np.savetxt(folder / "table.csv", table, "%s", ",")


@contextmanager
def interrupter(title, _):
    if title.startswith(f"Pass {PASSES_BEFORE_INTERRUPTION + 1}"):
        raise KeyboardInterrupt
    yield lambda _: None


def write_checkpoints(folder):
    from streamhs.events import watched_by  # The release's own module, which cannot move.

    for case in CASES:
        clf = fit(case, folder, folder / f"{case}-finished.db")
        np.savez(folder / case, coef=clf.coef_, intercept=clf.intercept_, passes=clf.n_passes_)
        with watched_by(interrupter), suppress(KeyboardInterrupt):
            fit(case, folder, folder / f"{case}-interrupted.db")


if __name__ == "__main__":
    here = Path.cwd()
    assert Path(streamhs.__file__).is_relative_to(here), "this is not the release"
    write_data(here)
    write_checkpoints(here)
