import resource
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import zarr
from hypothesis import HealthCheck, settings

import streamhs
from streamhs.cli import main
from streamhs.engine.gather import Gather
from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.opening import Request

pytest_plugins = ["servers", "schedules"]

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--data",
        default=Path(__file__).parents[2] / "shared" / "data",
        help="a folder with the public data sets, in real/ and formats/",
    )
    parser.addoption(
        "--every-schedule", action="store_true", help="stop a store's writers at every call"
    )


@pytest.fixture(scope="session")
def shared_data(request):
    folder = Path(request.config.getoption("--data"))
    if not folder.is_dir():
        pytest.skip(f"no public data sets at {folder}; give their folder with --data")
    return folder


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command line in an empty folder. Gives its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["streamhs", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def table():
    """Features and 0/1 labels of a small noisy problem."""
    X, y, _ = streamhs.Oracle(features=5).sample(600)
    return X, (y > 0).astype(np.int64)


@pytest.fixture(scope="session")
def classifier(table):
    return streamhs.HalfspaceClassifier("convex").fit(*table)


@pytest.fixture(scope="session")
def rows_of():
    """The features and labels that a pass sees."""

    def read(X, y=None, memory="32MB"):
        with open_passes(Request.of(X, y), memory, 2) as passes:
            coding = read_labels(passes).for_training(None)
            block = passes.coded(coding).run(Gather())
        return block.features.to_array(), np.array(coding.classes)[block.codes]

    return read


@pytest.fixture
def foreign_store(tmp_path):
    """Writes a group as another program would. `layout` goes to X."""

    def write(X, y=None, name="foreign.zarr", zarr_format=3, **layout):
        group = zarr.create_group(tmp_path / name, zarr_format=zarr_format)
        group.create_array("X", data=X, **layout)
        if y is not None:
            group.create_array("y", data=y)
        return tmp_path / name

    return write


@pytest.fixture
def our_store(tmp_path):
    """A store of four chunks."""

    def write(name="ours.zarr", **options):
        streamhs.generate(tmp_path / name, 30_000, 16, memory="32MB", **options)
        return tmp_path / name

    return write


@pytest.fixture
def full_disk():
    """Within the block, the kernel refuses to let any file grow beyond a size."""

    @contextmanager
    def limited(file_bytes):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return limited
