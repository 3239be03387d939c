import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

MEMORY = 96 * 10**6

MEASURE = f"""
import re, sys
from pathlib import Path
import pandas, scipy.sparse  # Both are imported on first use, and belong to the idle size.
from streamhs.files.ingestion import ingest_files
from streamhs.files.options import ReadOptions
from streamhs.files.columns import catalog
from streamhs.files.encode import features

def kibibytes(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

idle = kibibytes("VmRSS")
ingest_files([sys.argv[1]], sys.argv[2], ReadOptions(encode=sys.argv[3:] or None), memory={MEMORY})
print(1024 * (kibibytes("VmHWM") - idle))
"""


def peak(*arguments):
    command = [sys.executable, "-c", MEASURE, *arguments]
    return int(subprocess.run(command, check=True, capture_output=True).stdout)


def test_a_table_larger_than_the_budget_stays_within_it(write, tmp_path):
    # One-digit values swell the most when parsed: these are 112MB as float64.
    source = write(("7," * 99 + "0\n" + "3," * 99 + "1\n") * 70_000)
    assert peak(source, tmp_path / "out.zarr") < MEMORY


def test_so_does_text_whose_words_never_repeat(write, tmp_path):
    lines = (" ".join(f"w{row}x{k}" for k in range(20)) + f",{row % 2}\n" for row in range(40_000))
    source = write("note,label\n" + "".join(lines))
    assert peak(source, tmp_path / "out.zarr", "note=text") < MEMORY
