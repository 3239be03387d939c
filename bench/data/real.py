"""Public data sets, and adversaries for data whose true halfspace nobody knows."""

import gzip
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import zarr
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

import streamhs

NOISES = ("none", "random", "far", "pull")

# The files of each set within real/, and its positive label where it has more than two.
TABLES = {
    "HTRU2": (["HTRU_2.csv"], None),
    "Skin": (["Skin_NonSkin.txt"], None),
    "Occupancy": (["occupancy_train.txt", "occupancy_test.txt"], None),
    "Rice": (["Rice_Cammeo_Osmancik.arff"], None),
    "Dry Bean": (["Dry_Bean_Dataset.arff"], "DERMASON"),
}
# Where Debian's dataset-fashion-mnist puts it.
FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_TOPS = (0, 2, 4, 6)


class RealSet(NamedTuple):
    name: str
    X: NDArray
    y: NDArray
    """0 or 1, as its creators labelled it."""


def real_sets(folder: Path, wide: bool = True) -> Iterator[RealSet]:
    """Those of the sets that are at hand. `wide` includes Fashion-MNIST."""
    for name, (files, positive) in TABLES.items():
        paths = [folder / "real" / file for file in files]
        if not all(path.exists() for path in paths):
            print(f"Skipping {name}: it is not in {folder / 'real'}; see --data.", file=sys.stderr)
            continue
        with tempfile.TemporaryDirectory() as scratch:
            streamhs.ingest(paths, f"{scratch}/set.zarr", positive=positive)
            store = zarr.open_group(f"{scratch}/set.zarr", mode="r")
            X, y = store["X"][:], store["y"][:]
        yield RealSet(name, X, (y == y.max()).astype(int))
    if wide and (fashion := fashion_tops()):
        yield fashion


def fashion_tops() -> RealSet | None:
    """Tops against the rest: 60,000 training images, and then 10,000 test images."""
    if not FASHION.is_dir():
        print("Skipping Fashion-MNIST: install Debian's dataset-fashion-mnist.", file=sys.stderr)
        return None
    X, labels = fashion_part("images-idx3", 16), fashion_part("labels-idx1", 8)
    return RealSet("Fashion-MNIST", X.reshape(-1, 784), np.isin(labels, FASHION_TOPS).astype(int))


def corrupt(X: NDArray, y: NDArray, noise: str, seed: int) -> NDArray:
    """Labels with a tenth flipped, or a third of the rarer class's share if that is less."""
    if noise == "none":
        return y
    random, signs = np.random.default_rng(seed), 2 * y - 1
    Z = StandardScaler().fit_transform(X.astype(np.float32 if X.itemsize == 1 else np.float64))
    if noise == "random":
        priority = random.random(len(y))
    elif noise == "far":  # The rows that logistic regression is surest of.
        priority = signs * LogisticRegression(max_iter=200).fit(Z, y).decision_function(Z)
    else:  # The rows that turn the boundary most toward a random whitened direction.
        variances, basis = np.linalg.eigh((Z.T @ Z).astype(float) / len(Z))
        kept = variances > 1e-9
        direction = basis[:, kept] @ (random.standard_normal(kept.sum()) / np.sqrt(variances[kept]))
        priority = -signs * (Z @ direction)
    flips = round(len(y) * min(0.1, min(y.mean(), 1 - y.mean()) / 3))
    noisy = y.copy()
    noisy[np.lexsort((random.random(len(y)), -priority))[:flips]] ^= 1
    return noisy


def fashion_part(kind: str, header: int) -> NDArray:
    parts = (FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
    arrays = [
        np.frombuffer(gzip.decompress(p.read_bytes()), np.uint8, offset=header) for p in parts
    ]
    return np.concatenate(arrays)
