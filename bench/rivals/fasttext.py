"""fastText's supervised classifier, with its step and word pairs chosen on held-out rows."""

import math
import re
import tempfile
from pathlib import Path

import numpy as np

from bench.tuning import cached, tuned

HELD_OUT, EPOCHS = 0.2, 25
# Its default table for word pairs would take longer to clear than these sets take to fit.
DIMENSIONS, BUCKETS = 32, 2**18
# Each thread initialises a tenth of its weights. With fewer, the rest are whatever memory held.
THREADS = 11


@cached
def fasttext_predictions(texts: list[str], labels: list[str], test_texts: list[str]) -> np.ndarray:
    import fasttext

    classes, y = np.unique(labels, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(y))
    held, rest = np.split(order, [round(HELD_OUT * len(y))])
    # It splits only at white space, so its manual has punctuation set apart and case folded.
    lines, test_lines = (
        np.array([" ".join(re.findall(r"\w+|[^\w\s]", text.lower())) for text in part], object)
        for part in (texts, test_texts)
    )

    def predicted(rows: np.ndarray, asked: np.ndarray, words: int, step: float) -> np.ndarray:
        settings = {"dim": DIMENSIONS, "bucket": BUCKETS, "epoch": EPOCHS, "thread": THREADS}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "rows.txt")
            path.write_text("".join(f"__label__{y[i]} {lines[i]}\n" for i in rows), "utf-8")
            model = fasttext.train_supervised(
                str(path), lr=step, wordNgrams=words, verbose=0, **settings
            )
        return np.array([int(a.removeprefix("__label__")) for (a,) in model.predict([*asked])[0]])

    def attempt(words: int, step: float) -> tuple[float, tuple[float, float]]:
        try:
            error = np.mean(predicted(rest, lines[held], words, step) != y[held])
        except RuntimeError:  # So long a step diverges.
            error = math.inf
        return error, (error, step)

    def best_step(words: float) -> tuple[float, float]:
        return tuned("fastText step", lambda s: attempt(int(words), s), 0.4, 2, patience=2)[1]

    words, step = tuned("fastText n-gram", best_step, 1, factor=2, lowest=1)
    return classes[predicted(order, test_lines, int(words), step)]
