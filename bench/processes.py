"""Runs a streamhs command in a new process, and measures it."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

# getrusage would not do: a child inherits its parent's peak.
_MEASURED = """
import atexit, sys
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
from streamhs.cli import main
main()
"""


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    result: dict[str, Any]


def peak_bytes(status: str | None = None) -> int:
    """The peak resident size, from a Linux process's status. By default, this one's."""
    status = status or Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[-1])


def measured(*arguments: object, environment: dict[str, str] | None = None) -> Measured:
    command = [sys.executable, "-c", _MEASURED, *map(str, arguments), "--json"]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise RuntimeError(f"streamhs {arguments} failed:\n{done.stderr}")
    return Measured(time.perf_counter() - started, peak_bytes(done.stderr), json.loads(done.stdout))


def idle(*arguments: object) -> Measured:
    """A command on next to no rows. It runs twice, as compiling would add to its peak."""
    measured(*arguments)
    return measured(*arguments)


def peak_above_idle_mb(run: Measured, at_rest: Measured) -> float:
    return max(run.peak_bytes - at_rest.peak_bytes, 0) / 1e6
