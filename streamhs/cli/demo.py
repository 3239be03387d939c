"""The demo: an adversary against streamhs and against logistic regression."""

import os
import tempfile
from dataclasses import replace
from itertools import count
from pathlib import Path

from streamhs.cli.printing import percent, print_lines
from streamhs.support.terminal import shown

ROWS, FEATURES, NOISE, THRESHOLD = 1_000_000, 32, 0.05, 1.0
FRESH_ROWS = 200_000
TITLE = "streamhs demo report"


def demo() -> None:
    """Fit a store with adversarial labels, compare with logistic regression, and write a report."""
    from streamhs.data.synthetic.oracle import generate
    from streamhs.diagnostics.report import Report, investigate
    from streamhs.inputs.request import Request
    from streamhs.solvers.settings import Settings
    from streamhs.workflows.train import train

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
        store, fresh = Request(f"{folder}/demo.zarr"), Request(f"{folder}/fresh.zarr")
        oracle = generate(store.X, ROWS, FEATURES, NOISE, "far", THRESHOLD)
        models = {name: train(store, Settings(solver)) for name, solver in rivals.items()}
        generate(fresh.X, FRESH_ROWS, FEATURES, NOISE, "far", THRESHOLD, draw=1)
        findings = investigate(models["streamhs"], fresh, Settings.memory, None, NOISE).findings

    X, y, flipped = oracle.sample(FRESH_ROWS, draw=1)
    lines = {"": "Error on fresh noisy rows", "Planted halfspace": percent(flipped.mean())}
    for name, model in models.items():
        error = (model.labels(X @ model.coef[0] + model.intercept > 0) != y).mean()
        lines[name] = f"{percent(error):7} in {model.training['passes']:.1f} passes"
    print_lines(lines)

    target = report_path()
    Report(replace(findings, data="Fresh rows from the demo's adversary")).save(target, TITLE)
    print(f"\nOpen {target} for the suspect labels, the certificate and the plots.")


def report_path() -> Path:
    """The first name that is free, or that holds the report of an earlier demo."""
    folder = Path() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp(prefix="streamhs-"))
    names = (f"streamhs-demo{f'-{k}' if k > 1 else ''}.html" for k in count(1))
    return next(folder / name for name in names if _is_replaceable(folder / name))


def _is_replaceable(path: Path) -> bool:
    if path.is_symlink():
        return False
    try:
        with path.open("rb") as file:
            head = file.read(512)
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return b'content="streamhs ' in head and f"<title>{TITLE}</title>".encode() in head
