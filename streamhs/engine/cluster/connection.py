"""The command line's way to a cluster: join a scheduler, or start workers on loopback."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask
import distributed

from streamhs.engine.memory_plan import wanted_threads
from streamhs.support.errors import ClusterError
from streamhs.support.events import at_level
from streamhs.support.paths import absolute, is_url

START_TIMEOUT = 120
_LOCAL_SETTINGS = {
    # Both cost the kernels time: one samples every thread, and one unmaps each freed buffer.
    "distributed.worker.profile.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@contextmanager
def connected(address: str | None, workers: int | None, threads: int | None) -> Iterator[None]:
    """Make a Client active: of the scheduler at `address`, or of new workers on loopback."""
    with ExitStack() as stack:
        stack.enter_context(_quiet_logs())
        if workers is None:
            stack.enter_context(_client_of(str(address)))
        else:
            each = max(wanted_threads(threads) // workers, 1)
            stack.enter_context(_local_client(workers, each))
        yield


@contextmanager
def _client_of(address: str) -> Iterator[None]:
    if is_url(address):
        absolute(address)  # Refuses a password before a message can show it.
    try:
        # A default Client that fails to connect would stay active, and capture later work.
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise ClusterError(
            f"Cannot connect to a dask scheduler at {address} ({error}). "
            "Check the address, and dask's TLS settings if it uses them."
        ) from None
    with client, client.as_current():
        yield


@contextmanager
def _local_client(workers: int, threads: int) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_LOCAL_SETTINGS))
        try:
            with _deaf_to_ctrl_c():
                cluster = stack.enter_context(
                    distributed.LocalCluster(
                        n_workers=0,
                        threads_per_worker=threads,
                        host="127.0.0.1",
                        # The dashboards ignore `host`, and would listen on every interface.
                        dashboard_address="127.0.0.1:0",
                        worker_dashboard_address="127.0.0.1:0",
                        scheduler_kwargs={"dashboard": False},
                        memory_limit=None,
                        silence_logs=logging.CRITICAL,
                    )
                )
            # The working set then skips the scheduler on its way here.
            client = stack.enter_context(distributed.Client(cluster, direct_to_workers=True))
            cluster.scale(workers)
            client.wait_for_workers(workers, timeout=START_TIMEOUT)
        except (OSError, RuntimeError) as error:
            raise ClusterError(
                f"Cannot start {workers} workers ({error}). Ask for fewer, or use --threads."
            ) from None
        yield


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Threads started within the block, and the workers that they spawn, never get SIGINT.

    A terminal sends it to them all, and each would die with a traceback. We stop them instead.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would lift the mask.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _quiet_logs() -> Iterator[None]:
    """dask logs a traceback for each failure that we go on to explain in a sentence."""
    with ExitStack() as stack:
        for name in ("distributed", "distributed.client", "tornado", "asyncio"):
            stack.enter_context(at_level(logging.getLogger(name), logging.CRITICAL))
        yield
