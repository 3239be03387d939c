import subprocess
import sys

import pytest

MEMORY = 96 * 10**6

MEASURE = f"""
import re, sys
from pathlib import Path
from streamhs.files import ReadOptions, ingest_files
from streamhs.files.columns import catalog

def kibibytes(field):
    return int(re.search(field + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

idle = kibibytes("VmRSS")
ingest_files([sys.argv[1]], sys.argv[2], ReadOptions(), memory={MEMORY})
print(1024 * (kibibytes("VmHWM") - idle))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_table_larger_than_the_budget_stays_within_it(write, tmp_path):
    # One-digit values swell the most when parsed: these are 112MB as float64.
    source = write(("7," * 99 + "0\n" + "3," * 99 + "1\n") * 70_000)
    command = [sys.executable, "-c", MEASURE, source, tmp_path / "out.zarr"]
    assert int(subprocess.run(command, check=True, capture_output=True).stdout) < MEMORY
