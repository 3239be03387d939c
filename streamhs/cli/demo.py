"""The demo: an adversary against streamhs and against logistic regression."""

import tempfile

from streamhs.cli.printing import percent, print_lines
from streamhs.terminal import shown

ROWS, FEATURES, NOISE, THRESHOLD = 1_000_000, 32, 0.05, 1.0
FRESH_ROWS = 200_000


def demo() -> None:
    """Fit a store with adversarial labels, and compare with logistic regression."""
    from streamhs.data.opening import Request
    from streamhs.data.synthetic import generate
    from streamhs.settings import Settings
    from streamhs.training import train

    print(
        f"{ROWS} rows of {FEATURES} features. An adversary flips {NOISE:.0%} of the labels, far "
        "from the true boundary.\nThe first run also compiles the kernels.\n"
    )
    rivals = {
        "streamhs": "auto",
        "streamhs, the paper's OPGD": "opgd",
        "Logistic regression": "convex",
    }
    with tempfile.TemporaryDirectory(prefix="streamhs-") as folder, shown():
        store = Request(f"{folder}/demo.zarr")
        oracle = generate(store.X, ROWS, FEATURES, NOISE, "far", THRESHOLD)
        models = {name: train(store, Settings(solver)) for name, solver in rivals.items()}

    X, y, flipped = oracle.sample(FRESH_ROWS, draw=1)
    lines = {"": "Error on fresh noisy rows", "Planted halfspace": percent(flipped.mean())}
    for name, model in models.items():
        error = (model.labels(X @ model.coef + model.intercept > 0) != y).mean()
        lines[name] = f"{percent(error):7} in {model.training['passes']:.1f} passes"
    print_lines(lines)
