"""Runs passes on dask.distributed. Workers read the chunks, and return only results."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Self

import dask
import distributed
from dask.task_spec import Task, TaskRef

from streamhs import _version
from streamhs.data.dataset import Dataset
from streamhs.data.source import Source
from streamhs.engine.plan import Plan, wanted_threads
from streamhs.engine.tasks import Span, Work, build_graph
from streamhs.errors import ClusterError, DamageError, StreamhsError
from streamhs.events import Advance, warn
from streamhs.sizes import MIB

# A task costs the scheduler milliseconds, and a lost one is redone whole.
TASKS_PER_THREAD = 2
LARGEST_TASK = 1024 * MIB
POLL_SECONDS = 0.25

# Both can be set in dask's configuration. A warning comes after a fifth of either.
WORKER_TIMEOUT = ("streamhs.worker-timeout", "60s")
STALL_TIMEOUT = ("streamhs.stall-timeout", "600s")


@contextmanager
def connected(address: str | None, workers: int | None, threads: int | None) -> Iterator[None]:
    """Make a Client active: of the scheduler at `address`, or of new workers on loopback."""
    with ExitStack() as stack:
        if workers is not None:
            address = stack.enter_context(
                distributed.LocalCluster(
                    n_workers=workers,
                    threads_per_worker=max(wanted_threads(threads) // workers, 1),
                    host="127.0.0.1",
                    # The dashboards ignore `host`, and would listen on every interface.
                    dashboard_address="127.0.0.1:0",
                    worker_dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    memory_limit=None,
                )
            )
        try:
            stack.enter_context(distributed.Client(address))
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ClusterError(
                f"Cannot connect to a dask scheduler at {address} ({error}). "
                "Check the address, and dask's TLS settings if it uses them."
            ) from None
        yield


@dataclass
class Cluster:
    client: Any
    sources: list[Source]
    slots: int = 1
    _checked: set[str] = field(default_factory=set)

    @classmethod
    def checked(cls, client: Any, dataset: Dataset) -> Self:
        cluster = cls(client, [source for source in dataset.sources if not source.lazy])
        waiting = _Patience(WORKER_TIMEOUT, "The cluster has no workers")
        while not cluster._check_new_workers():
            waiting.check()
            time.sleep(POLL_SECONDS)
        return cluster

    def reduce(self, work: Work, spans: list[Span], plan: Plan, advance: Advance) -> Any:
        self._check_new_workers()
        span_bytes = plan.row_bytes * (spans[0].stop - spans[0].start)
        spans_per_task = min(
            -(-len(spans) // (TASKS_PER_THREAD * self.slots)), LARGEST_TASK // span_bytes
        )
        graph = build_graph(work, spans, plan.bounds, max(spans_per_task, 1))
        # Holding on to a reading task would keep its result on the worker; its mark is tiny.
        marks = {}
        for key, n_bytes in graph.leaves.items():
            task, mark = graph.tasks[key], (f"done-{key[0]}", key[1])
            graph.tasks[key] = Task(
                key, partial(_within_budget, plan.max_threads, task.func), *task.args
            )
            graph.tasks[mark], marks[mark] = Task(mark, _ignore, TaskRef(key)), n_bytes
        root, *done = futures = self.client.get(graph.tasks, [graph.root, *marks], sync=False)
        try:
            self._wait(root, dict(zip(done, marks.values(), strict=True)), advance)
            result = root.result()
        except (distributed.KilledWorker, CancelledError) as error:
            raise ClusterError(
                f"The cluster lost the pass ({error}). Check the workers' logs and memory limits; "
                "--checkpoint keeps the passes that finish."
            ) from None
        finally:
            if root.status != "finished":
                with suppress(Exception):
                    self.client.cancel(futures)
        self._check_new_workers()  # One that joined meanwhile has had a hand in the result.
        return result

    def _wait(self, root: Any, pending: dict[Any, int], advance: Advance) -> None:
        stalled = _Patience(STALL_TIMEOUT, "No task of the pass has finished")
        deserted = _Patience(WORKER_TIMEOUT, "The cluster has no workers")
        finished = threading.Event()
        root.add_done_callback(lambda _: finished.set())
        while not finished.wait(POLL_SECONDS):
            for future in [future for future in pending if future.done()]:
                advance(pending.pop(future))
                stalled.reset()
            if self._workers():
                deserted.reset()
            deserted.check()
            stalled.check()
        advance(sum(pending.values()))

    def _workers(self) -> dict[str, int]:
        if self.client.status == "running":
            with suppress(OSError):
                return dict(self.client.nthreads())
        raise ClusterError("The dask scheduler is gone. Restart it; --checkpoint keeps progress.")

    def _check_new_workers(self) -> bool:
        """Check each worker once, and say whether there are any."""
        workers = self._workers()
        self.slots = max(sum(workers.values()), 1)
        if new := sorted(set(workers) - self._checked):
            self._ask(new, _version_probe(), _version_fault)
            self._ask(new, partial(_data_fault, self.sources), lambda fault: fault)
            self._checked.update(new)
        return bool(workers)

    def _ask(
        self, workers: list[str], probe: Callable[[], Any], fault_of: Callable[[Any], str | None]
    ) -> None:
        try:
            answers = self.client.run(
                probe, workers=workers, on_error="return", callback_timeout=_seconds(WORKER_TIMEOUT)
            )
        except TimeoutError:
            raise ClusterError(f"A worker among {workers} does not answer. Restart it.") from None
        for worker, answer in answers.items():
            if isinstance(answer, OSError):  # It died just now, which a pass survives.
                continue
            if fault := (repr(answer) if isinstance(answer, Exception) else fault_of(answer)):
                raise ClusterError(f"Worker {worker} {fault}")


class _Patience:
    """Warns when a wait grows long, and gives up when it grows too long."""

    def __init__(self, setting: tuple[str, str], trouble: str) -> None:
        self._setting, self._limit, self._trouble = setting[0], _seconds(setting), trouble
        self.reset()

    def reset(self) -> None:
        self._since, self._warned = time.monotonic(), False

    def check(self) -> None:
        waited = time.monotonic() - self._since
        if waited > self._limit / 5 and not self._warned:
            warn(f"{self._trouble}. Waiting for up to {self._limit:g} s.")
            self._warned = True
        if waited > self._limit:
            raise ClusterError(
                f"{self._trouble} after {self._limit:g} s. Start or check the workers, "
                f"or raise {self._setting} in dask's configuration."
            )


def _seconds(setting: tuple[str, str]) -> float:
    return float(dask.utils.parse_timedelta(dask.config.get(*setting)))


def _version_probe() -> Callable[[], str | None]:
    def probe() -> str | None:  # Nested, so that it is sent whole to workers that lack streamhs.
        import importlib

        try:
            return str(importlib.import_module("streamhs._version").__version__)
        except ImportError:
            return None

    return probe


def _version_fault(found: str | None) -> str | None:
    if found == _version.__version__:
        return None
    has = f"streamhs {found}" if found else "no streamhs"
    return f"has {has}, and this is {_version.__version__}. Install the same version everywhere."


def _data_fault(sources: list[Source]) -> str | None:
    try:
        for source in sources:
            source.check_unchanged()
    except (StreamhsError, ValueError, KeyError) as error:
        cause = "its chunks differ" if isinstance(error, DamageError) else error
        return (
            f"does not see the same store ({cause}). Put it on a volume or in a bucket that all "
            "workers share; a file must be ingested there first."
        )
    return None


@cache
def _reading_slots(threads: int) -> threading.Semaphore:
    return threading.Semaphore(threads)


def _within_budget(threads: int, task: Callable[..., Any], *inputs: Any) -> Any:
    """A worker may have more threads than `memory` has room for."""
    with _reading_slots(threads):
        return task(*inputs)


def _ignore(_: Any) -> None:
    return None
