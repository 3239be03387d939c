"""s3:// against moto's server on loopback, with dummy credentials."""

import logging
import pickle

import fsspec
import numpy as np
import pyarrow.parquet
import pytest
import zarr
from servers import KEY, SECRET, keys

import streamhs
from streamhs.inputs.opening import Request, opened
from streamhs.model.file import load_model, save_model
from streamhs.storage import failures
from streamhs.workflows.describe import describe
from streamhs.workflows.predict import predict_array
from streamhs.workflows.prediction_table import predict_to_file

SMALL = {"rows": 30_000, "features": 16, "memory": "32MB"}


@pytest.fixture
def url(bucket):
    streamhs.generate(f"{bucket}/s.zarr", **SMALL)
    return f"{bucket}/s.zarr"


@pytest.fixture(scope="module")
def local(tmp_path_factory, fit):
    """The same store on disk, and its model."""
    path = tmp_path_factory.mktemp("local") / "s.zarr"
    streamhs.generate(path, **SMALL)
    return path, fit(path)


def check(url):
    return describe(Request(url), True, "32MB", 2)


def test_every_input_and_output_may_be_in_a_bucket(bucket, url, local, fit, same_bits):
    model = fit(url)
    same_bits(model, local[1])
    save_model(model, f"{bucket}/model.json")
    same_bits(load_model(f"{bucket}/model.json"), model)
    for name in ("p.parquet", "p.zarr"):
        predict_to_file(model, Request(url), f"{bucket}/{name}", "32MB", None)
    scores = predict_array(model, Request(local[0]), np.ravel, "32MB", 1)
    np.testing.assert_array_equal(zarr.open_array(f"{bucket}/p.zarr/score", mode="r"), scores)
    with fsspec.open(f"{bucket}/p.parquet") as file:
        np.testing.assert_array_equal(pyarrow.parquet.read_table(file)["score"], scores)
    assert keys(bucket) == {"s.zarr", "model.json", "p.parquet", "p.zarr"}


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"shards": (200, 4)}], ids=str)
def test_a_foreign_store_is_rewritten_in_place(layout, bucket):
    X, y, _ = streamhs.Oracle(features=4).sample(500)
    url, layout = f"{bucket}/f.zarr", dict(layout)
    group = zarr.create_group(url, zarr_format=layout.pop("zarr_format", 3))
    group.create_array("X", data=X, chunks=(100, 2), **layout)
    group.create_array("y", data=y)
    with pytest.raises(streamhs.StorageError, match="already exists"):
        streamhs.ingest(url, url)
    streamhs.ingest(url, url, overwrite=True)
    assert check(url)["chunks"] == [500, 4]
    np.testing.assert_array_equal(zarr.open_group(url, mode="r")["X"], X)


def test_workers_read_with_their_own_credentials_and_none_travel(
    url, environment, local, fit, same_bits, client, tmp_path, caplog
):
    def set_environment(variables):
        import os  # A pickled copy of this module's `os.environ` would not be the worker's.

        os.environ.update(variables)

    client.run(set_environment, environment)
    with caplog.at_level(logging.DEBUG, "streamhs"):
        model = fit(url, checkpoint=tmp_path / "fit.checkpoint")
    same_bits(model, local[1])
    save_model(model, tmp_path / "model.json")
    with opened(Request(url), 32 * 10**6) as dataset:
        dataset.features.read(0, 10)
        written = [pickle.dumps(dataset), caplog.text.encode()]
    written += [path.read_bytes() for path in tmp_path.iterdir()]
    assert not any(word.encode() in content for word in (KEY, SECRET) for content in written)


def test_an_array_opened_with_credentials_is_not_sent_to_workers(
    url, local, fit, same_bits, task_names
):
    group = zarr.open_group(url, mode="r", storage_options={"key": KEY, "secret": SECRET})
    same_bits(fit(group["X"], group["y"]), local[1])
    assert not task_names()


@pytest.mark.parametrize("form", ["s3://me:{}@bucket/s.zarr", "s3://bucket/s.zarr?Signature={}"])
def test_a_url_that_holds_a_secret_is_refused_without_showing_it(form, environment, fit):
    with pytest.raises(streamhs.InputError, match="credentials in the environment") as refusal:
        fit(form.format(SECRET))
    assert SECRET not in str(refusal.value)


STEPS = ["HEAD s.zarr/zarr.json", "GET s.zarr/zarr.json", "GET X/zarr.json", "list-type", "X/c/2/0"]


@pytest.mark.parametrize("step", STEPS)
def test_transient_errors_are_retried_a_bounded_number_of_times(step, url, server):
    server.app.fail(step, 3)
    assert check(url)["rows"] == SMALL["rows"]
    assert server.app.failed == 3
    server.app.fail(step, 1000)
    with pytest.raises(streamhs.StorageError, match=r"s\.zarr.*cannot read") as failure:
        check(url)
    assert not isinstance(failure.value, streamhs.DamageError)
    assert 4 <= server.app.failed <= 8


@pytest.mark.parametrize("step", ["s.zarr/zarr.json", "X/c/2/0"])
def test_a_refusal_is_not_retried_or_taken_for_absence(step, url, server, monkeypatch):
    monkeypatch.setattr(failures, "RETRY_PAUSES", [0] * 100)
    server.app.fail(step, 1000, "403 AccessDenied")
    with pytest.raises(streamhs.StorageError, match=r"cannot read.*denied.*credentials"):
        check(url)
    assert server.app.failed <= 2


def test_what_does_not_exist(bucket):
    for url in (f"{bucket}/typo.zarr", "s3://no-such-bucket/s.zarr"):
        with pytest.raises(streamhs.StorageError, match="does not exist"):
            check(url)
    with pytest.raises(streamhs.StorageError, match="cannot write"):
        streamhs.generate("s3://no-such-bucket/s.zarr", 10, 2)
    with pytest.raises(streamhs.StorageError, match="no driver"):
        check("unheard-of://place/s.zarr")


def test_damage_in_a_bucket(url):
    system, key = fsspec.filesystem("s3"), f"{url}/X/c/2/0"
    system.pipe(key, b"!" + system.cat(key)[1:])
    with pytest.raises(streamhs.DamageError, match="X/c/2/0 cannot be decoded"):
        check(url)
    system.rm(key)
    with pytest.raises(streamhs.DamageError, match="X/c/2/0 is missing"):
        check(url)


def test_a_failed_upload_leaves_the_old_store(bucket, url, server):
    server.app.fail("PUT .partial/X/c/2/0", 1000)
    with pytest.raises(streamhs.StorageError, match="cannot write"):
        streamhs.generate(url, seed=1, overwrite=True, **SMALL)
    assert keys(bucket) == {"s.zarr"}
    assert check(url)["planted"]["seed"] == 0
