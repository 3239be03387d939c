import dask.array as da
import numpy as np
import pytest
from sparse_rows import documents, write_store

pytestmark = pytest.mark.filterwarnings("ignore:The fit stopped")


@pytest.fixture(scope="module")
def cases(tmp_path_factory, fit):
    """Each kind of sparse data and solver, with the model that one thread gives."""
    X, y, _ = documents(70_000, 4096, flipped=0.1)
    store = write_store(tmp_path_factory.mktemp("sparse") / "s.zarr", X, y)
    lazy = da.from_array(X, (30_000, -1), asarray=False), y
    runs = [((store,), "convex"), (lazy, "auto")]
    return [(data, solver, fit(*data, solver=solver, n_jobs=1)) for data, solver in runs]


def test_workers_give_the_same_bits(cases, fit, client):
    for data, solver, expected in cases:
        np.testing.assert_array_equal(fit(*data, solver=solver).coef, expected.coef)
