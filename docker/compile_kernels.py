"""Fills Numba's cache by running every solver on every dtype that the kernels read."""

import numpy as np

import streamhs
from streamhs.solvers.settings import CHOICES

DTYPES = ("float16", "float32", "float64", "int8", "uint8")


def main() -> None:
    # More rows than the pilot takes, so that the stages after it run too.
    X, y, _ = streamhs.Oracle(features=4).sample(50_000)
    for dtype in DTYPES:
        features = np.clip(16 * X + 64, 0, 127).astype(dtype)
        for solver in CHOICES["solver"]:
            classifier = streamhs.HalfspaceClassifier(solver).fit(features, y)
        print(f"{dtype}: accuracy {classifier.score(features, y):.3f}")


if __name__ == "__main__":
    main()
