import json

import numpy as np
import pytest
import scipy.sparse
import zarr
from sklearn.datasets import dump_svmlight_file
from sparse_rows import documents

import streamhs


def convex(**options):
    return streamhs.HalfspaceClassifier("convex", alpha=1e-3, **options)


def with_zarr_and_scipy(path):
    X = zarr.open_group(path, mode="r")["X"]
    arrays = X["data"][:], X["indices"][:], X["indptr"][:]
    return scipy.sparse.csr_array(arrays, X.attrs["shape"])


def as_libsvm(path, X, y):
    dump_svmlight_file(X.copy().tocoo().tocsr(), y, str(path), zero_based=False)
    return path


@pytest.fixture(scope="module")
def rows():
    return documents(1500, 3000)[:2]


@pytest.fixture
def libsvm(rows, tmp_path):
    return as_libsvm(tmp_path / "rows.svm", *rows)


@pytest.mark.parametrize("compression", ["none", "zstd"])
def test_a_sparse_store_is_plain_csr_and_gives_the_matrix_s_model(compression, tmp_path):
    (X, y, _), path = documents(30_000, 3000), tmp_path / "s.zarr"
    scipy.sparse.save_npz(tmp_path / "X.npz", X)
    np.save(tmp_path / "y.npy", y)
    options = {"labels": tmp_path / "y.npy", "compression": compression, "memory": "32MB"}
    streamhs.ingest(tmp_path / "X.npz", path, **options)
    group = zarr.open_group(path, mode="r")
    assert group.attrs["format_version"] == 2
    assert group["X/data"].nchunks > 1
    assert abs(with_zarr_and_scipy(path) - X).max() == 0
    fitted = convex(memory="32MB", max_passes=3)
    np.testing.assert_array_equal(fitted.fit(path).coef_, fitted.fit(X, y).coef_)


def test_auto_stays_dense_and_says_what_sparse_would_save(libsvm, rows, command, tmp_path):
    assert "With --layout sparse" in command(f"ingest {libsvm} -o dense.zarr")[2]
    assert zarr.open_group(tmp_path / "dense.zarr", mode="r").attrs["format_version"] == 1
    command("ingest dense.zarr -o sparse.zarr --layout sparse")
    command("ingest sparse.zarr -o again.zarr")
    command("ingest again.zarr -o back.zarr --layout dense")
    assert abs(with_zarr_and_scipy(tmp_path / "again.zarr") - rows[0]).max() < 1e-6
    back, dense = (zarr.open_array(tmp_path / f"{n}.zarr/X", mode="r") for n in ("back", "dense"))
    np.testing.assert_array_equal(back[:], dense[:])
    for data, layout in [(libsvm, "sparse"), ("again.zarr", "sparse"), ("back.zarr", "dense")]:
        assert json.loads(command(f"info {data} --check --json")[1])["layout"] == layout


def test_a_libsvm_file_of_any_width_is_fitted_and_predicted(tmp_path):
    X, y, _ = documents(1000, 2**24)
    path = as_libsvm(tmp_path / "wide.svm", X, y)
    fitted = convex().fit(path)
    assert fitted.coef_.shape == (1, 2**24)
    np.testing.assert_array_equal(fitted.predict(path), fitted.predict(X))
    assert fitted.score(path) > 0.85


@pytest.mark.parametrize("layout", ["dense", "sparse"])
def test_untidy_lines(layout, tmp_path, rows_of):
    (tmp_path / "a.svm").write_text("1 3:1 1:2 3:4\n0\n1 2:nan\n0 2:1700000001\n")
    with pytest.raises(streamhs.InputError, match=r"line 3, column 1 .*: the value is missing"):
        streamhs.ingest(tmp_path / "a.svm", tmp_path / "s.zarr", layout=layout)
    streamhs.ingest(tmp_path / "a.svm", tmp_path / "s.zarr", layout=layout, missing="drop")
    X, y = rows_of(tmp_path / "s.zarr")
    assert (X.tolist(), list(y)) == ([[2, 0, 5], [0, 0, 0], [0, 1700000001, 0]], [1, 0, 0])
    assert zarr.open_array(tmp_path / "s.zarr/row", mode="r")[:].tolist() == [0, 1, 3]


@pytest.mark.parametrize("array", ["data", "indices", "indptr"])
def test_a_flipped_bit_is_found(array, libsvm, tmp_path):
    streamhs.ingest(libsvm, tmp_path / "s.zarr", layout="sparse")
    chunk = tmp_path / f"s.zarr/X/{array}/c/0"
    damaged = bytearray(chunk.read_bytes())
    damaged[99] ^= 64
    chunk.write_bytes(damaged)
    with pytest.raises(streamhs.DamageError, match=f"X/{array}/c/0 fails its checksum"):
        convex().fit(tmp_path / "s.zarr")


@pytest.mark.parametrize(("array", "message"), [("indices", "has index"), ("indptr", "falls")])
def test_a_store_that_was_written_wrongly_gets_an_error(array, message, libsvm, tmp_path):
    streamhs.ingest(libsvm, tmp_path / "s.zarr", layout="sparse")
    zarr.open_array(tmp_path / f"s.zarr/X/{array}", mode="r+")[9] = 10**9
    with pytest.raises(streamhs.InputError, match=f"X is a broken sparse matrix: .*{message}"):
        convex().fit(tmp_path / "s.zarr")
