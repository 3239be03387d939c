"""The command line as real processes: Ctrl-C, local workers and the compose file."""

import json
import os
import shlex
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml

from streamhs.model.file import load_model

BIN = Path(sys.executable).parent
COMPOSE = Path(__file__).parents[3] / "docker" / "compose.yaml"


@contextmanager
def running(program, *arguments, output=subprocess.PIPE):
    """A process in a group of its own, as a shell would start it."""
    command = [BIN / program, *map(str, arguments)]
    streams = {"stdout": output, "stderr": output, "text": True}
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def saved_passes(checkpoint):
    with suppress(sqlite3.Error), closing(sqlite3.connect(checkpoint)) as database:
        return database.execute("SELECT count(*) FROM passes WHERE verified").fetchone()[0]
    return 0


def family(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def listening_on(processes):
    sockets = [socket for process in processes for socket in process.net_connections()]
    return {socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN}


@pytest.mark.parametrize("option", ["--threads", "--workers"])
def test_ctrl_c_is_quiet_and_keeps_the_checkpoint(option, stores, tmp_path):
    checkpoint, model = tmp_path / "fit.checkpoint", tmp_path / "model.json"
    endless = ["--solver", "opgd", "--schedule", "paper", "--epsilon", 0.001, "--memory", "32MB"]
    arguments = [stores["narrow"], "-o", model, "--checkpoint", checkpoint, option, 2, *endless]
    with running("streamhs", "fit", *arguments) as fit:
        while not checkpoint.exists() or saved_passes(checkpoint) < 2:
            assert fit.poll() is None, fit.stderr.read()
            time.sleep(0.05)
        assert listening_on(family(fit)) == ({"127.0.0.1"} if option == "--workers" else set())
        os.killpg(fit.pid, signal.SIGINT)
        _, messages = fit.communicate(timeout=60)  # Workers hold the pipe too, until they end.
    assert fit.returncode == 130
    assert all("MB/s" in line or line.startswith("Warning") for line in messages.splitlines())
    assert saved_passes(checkpoint) >= 2
    assert not model.exists()


def test_compose_publishes_on_loopback_only():
    services = yaml.safe_load(COMPOSE.read_text())["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)


def test_compose_builds_its_image_once_and_never_pulls_it():
    services = yaml.safe_load(COMPOSE.read_text())["services"].values()
    assert len({service["image"] for service in services}) == 1
    policies = sorted((service["pull_policy"], "build" in service) for service in services)
    assert policies == [("build", True)] + [("never", False)] * 3


def test_the_commands_of_the_compose_file(free_port, tmp_path):
    services = yaml.safe_load(COMPOSE.read_text())["services"]

    def command(service):
        text = services[service]["command"].replace("//scheduler:8786", f"//127.0.0.1:{free_port}")
        text = text.replace("--interface eth0", "--host 127.0.0.1")
        return [word.replace("/data/", f"{tmp_path}/") for word in shlex.split(text)]

    with ExitStack() as stack:
        daemons = [
            stack.enter_context(running(*command(name), output=subprocess.DEVNULL))
            for name in ("scheduler", "worker")
        ]
        with running(*command("generate")) as generate:
            assert generate.wait() == 0, generate.stderr.read()
        with running(*command("fit"), "--json") as fit:
            output, messages = fit.communicate(timeout=300)
        assert fit.returncode == 0, messages
        assert listening_on(p for daemon in daemons for p in family(daemon)) == {"127.0.0.1"}
    assert saved_passes(tmp_path / "example.checkpoint") >= 1
    assert json.loads(output)["validation"]["error"] < 0.06
    assert load_model(tmp_path / "example.json").coef.shape == (1, 32)
