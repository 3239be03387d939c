from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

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
