"""Writes the timed benchmarks' stores and tunes their rivals, on a machine that may be busy.

Give it and the later run the same `--keep` folder.
"""

from collections.abc import Iterable

from bench.harness import Options, Record
from bench.speed import cases, classes, fits, sparse, ten_million


def run(options: Options) -> Iterable[Record]:
    for step in (sparse.prepare, fits.prepare, classes.prepare, cases.large_fits):
        step(options)
    ten_million.prepare(options)
    return []
