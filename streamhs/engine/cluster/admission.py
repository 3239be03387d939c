"""What a worker must have before its results count: this version, and the same store."""

import asyncio
import threading
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any

import distributed

from streamhs.data.reader import Reader
from streamhs.engine.blas import one_blas_thread
from streamhs.support import version as installed
from streamhs.support.errors import ClusterError, DamageError, StreamhsError


@dataclass(frozen=True)
class Admission:
    """The terms of one run. They travel with each task, since a worker may join at any time."""

    readers: list[Reader] = field(compare=False)
    version: str = installed.__version__
    run: str = field(default_factory=lambda: uuid.uuid4().hex)

    async def fault(self) -> str | None:
        """What is wrong with this process, found without holding up its heartbeat."""
        return await asyncio.to_thread(_fault, self)

    def guarded(self, threads: int, task: Callable[..., Any], *inputs: Any) -> Any:
        """Run a reading task. A worker may have more threads than `memory` has room for."""
        if fault := _fault(self):
            raise ClusterError(f"Worker {distributed.get_worker().address} {fault}")
        with _reading_slots(threads), one_blas_thread:
            return task(*inputs)


def version_probe() -> Callable[[], str | None]:
    def probe() -> str | None:  # Nested, so that it is sent whole to a process that lacks streamhs.
        import importlib

        try:
            return str(importlib.import_module("streamhs").__version__)
        except ImportError:
            return None

    return probe


def version_fault(found: str | None, wanted: str = installed.__version__) -> str | None:
    if found == wanted:
        return None
    has = f"streamhs {found}" if found else "no streamhs"
    return f"has {has}, and the client has {wanted}. Install the same version everywhere."


@lru_cache(maxsize=16)
def _fault(terms: Admission) -> str | None:
    if fault := version_fault(installed.__version__, terms.version):
        return fault
    try:
        for reader in terms.readers:
            reader.check_shared()
    except (StreamhsError, ValueError, KeyError) as error:
        cause = "its chunks differ" if isinstance(error, DamageError) else str(error).rstrip(".")
        return (
            f"does not see the same store ({cause}). Put it on a volume or in a bucket that all "
            "workers share; a file must be ingested there first."
        )
    return None


@cache
def _reading_slots(threads: int) -> threading.Semaphore:
    return threading.Semaphore(threads)
