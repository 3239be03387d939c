import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from streamhs.cli import main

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
