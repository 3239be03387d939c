"""Fills Numba's cache by running every solver on every dtype, and the common jobs on float32."""

import numpy as np
import scipy.sparse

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

    X, y, _ = streamhs.Oracle(features=4, classes=3).sample(2000)
    unused_columns = scipy.sparse.csr_array((len(X), 2000), dtype=X.dtype)
    wide = scipy.sparse.hstack([scipy.sparse.csr_array(X), unused_columns], "csr")
    for features, boundary in ((X, "flat"), (X, "curved"), (wide, "flat")):
        for labels in (y, y == 0):
            classifier = streamhs.HalfspaceClassifier(boundary=boundary).fit(features, labels)
            streamhs.audit(classifier, features, labels)


if __name__ == "__main__":
    main()
