"""Hosts on a private network: a namespace each, joined by veth links to a bridge in another.

Nothing is added to the machine's own network, and no host has a route out.
"""

import ctypes
import gc
import multiprocessing
import os
import shutil
import signal
import subprocess
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from multiprocessing.process import BaseProcess
from pathlib import Path

CLONE_NEWNET = 0x40000000
# A child starts with the parent's imports and compiled kernels, which spares seconds for each.
FORK = multiprocessing.get_context("fork")


class NoNetworkError(Exception):
    """Namespaces cannot be made here."""


@dataclass(frozen=True)
class Host:
    namespace: str
    hub: str
    number: int

    @property
    def address(self) -> str:
        return f"10.77.0.{self.number}"

    def limit(self, bytes_per_second: float) -> None:
        """In each direction."""
        rate = f"rate {8 * bytes_per_second:.0f} burst 128k latency 200ms"
        _run(f"tc -n {self.namespace} qdisc replace dev eth0 root tbf {rate}")
        _run(f"tc -n {self.hub} qdisc replace dev to{self.number} root tbf {rate}")

    def plug(self, is_in: bool) -> None:
        _run(f"ip -n {self.hub} link set to{self.number} {'up' if is_in else 'down'}")

    def received_bytes(self) -> int:
        path = "/sys/class/net/eth0/statistics/rx_bytes"
        return int(_run(f"ip netns exec {self.namespace} cat {path}"))

    def enter(self) -> None:
        with Path("/run/netns", self.namespace).open() as file:
            if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"Cannot enter {self.namespace}")


@dataclass
class Network:
    cleanup: ExitStack
    hub: str = field(default_factory=lambda: f"streamhs-{uuid.uuid4().hex[:8]}")
    n_hosts: int = 0

    def new_namespace(self, name: str) -> None:
        _run(f"ip netns add {name}")
        self.cleanup.callback(_run, f"ip netns delete {name}")

    def new_host(self) -> Host:
        self.n_hosts += 1
        host = Host(name := f"{self.hub}-{self.n_hosts}", self.hub, self.n_hosts)
        self.new_namespace(name)
        _run(f"ip -n {self.hub} link add to{host.number} type veth peer name eth0 netns {name}")
        _run(f"ip -n {self.hub} link set to{host.number} master switch up")
        _run(f"ip -n {name} address add {host.address}/24 dev eth0")
        for link in ("lo", "eth0"):
            _run(f"ip -n {name} link set {link} up")
        return host

    def start(self, host: Host, program: Callable[[], object]) -> BaseProcess:
        """It runs until it ends, or the network does."""

        def run() -> None:
            gc.freeze()  # Or each collection would copy all the parent's pages.
            host.enter()
            for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
                del os.environ[name]
            program()

        process = FORK.Process(target=run)
        process.start()
        self.cleanup.callback(process.join)
        self.cleanup.callback(process.kill)
        return process


@contextmanager
def private_network() -> Iterator[Network]:
    if not (shutil.which("ip") and shutil.which("tc")):
        raise NoNetworkError("it needs ip and tc, from Linux's iproute2")
    with ExitStack() as cleanup:
        # Namespaces would outlive a process that ended without clearing up.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        cleanup.callback(signal.signal, signal.SIGTERM, before)
        network = Network(cleanup)
        network.new_namespace(network.hub)
        _run(f"ip -n {network.hub} link add switch up type bridge")
        yield network


def _run(command: str) -> str:
    done = subprocess.run(command.split(), capture_output=True, text=True)
    if done.returncode:
        raise NoNetworkError(f"`{command}` failed ({done.stderr.strip()}). It needs root's rights")
    return done.stdout
