"""A name is only a name, and a failed write leaves what was there."""

import uuid

import fsspec
import pytest
import zarr
from servers import keys

import streamhs
from streamhs.storage import objects
from streamhs.storage.drafts import new_file
from streamhs.storage.targets import keep_inputs

SMALL = {"rows": 200, "features": 2}


@pytest.fixture(params=["s3", "memory", "disk"])
def place(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("bucket")
    return str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}"


def contents(place):
    system, root = fsspec.url_to_fs(place, use_listings_cache=False)
    return {path.removeprefix(f"{root}/"): system.cat_file(path) for path in system.find(root)}


def write(target, content):
    with new_file(target) as file:
        file.write(content)


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
def test_a_pattern_in_a_name_touches_nothing_else(name, place):
    streamhs.generate(f"{place}/run1.zarr", **SMALL)
    write(f"{place}/run1.json", b"neighbour")
    before = contents(place)
    for seed in (1, 2):
        streamhs.generate(f"{place}/{name}.zarr", seed=seed, overwrite=True, **SMALL)
        write(f"{place}/{name}.json", b"%d" % seed)
    after = contents(place)
    assert after.keys() == before.keys() | {key.replace("run1", name) for key in before}
    assert {key: after[key] for key in before} == before
    assert after[f"{name}.json"] == b"2"
    assert b'"seed": 2' in after[f"{name}.zarr/zarr.json"]


def test_a_pattern_in_a_folder_touches_nothing_else(bucket):
    for folder in ("a1", "a[1]", "a[1]"):
        streamhs.generate(f"{bucket}/{folder}/s.zarr", overwrite=True, **SMALL)
    found = contents(bucket)
    assert {key.replace("a[1]", "a1") for key in found} == {k for k in found if k[:2] == "a1"}
    assert len(found) == 10


def test_an_input_with_brackets_does_not_guard_its_neighbour(tmp_path):
    for name in ("run1.csv", "run[1].csv"):
        (tmp_path / name).touch()
    keep_inputs(tmp_path / "run1.csv", tmp_path / "run[1].csv")
    with pytest.raises(streamhs.InputError, match="would change the input"):
        keep_inputs(tmp_path / "run1.csv", tmp_path / "run[12].csv")


def test_replacing_a_store_leaves_none_of_its_arrays(bucket):
    zarr.create_group(f"{bucket}/s.zarr", zarr_format=2).create_array("row", shape=3, dtype="i8")
    for name in ("s", "t"):
        streamhs.generate(f"{bucket}/{name}.zarr", overwrite=True, **SMALL)
    assert contents(f"{bucket}/s.zarr") == contents(f"{bucket}/t.zarr")


@pytest.mark.parametrize(
    "step",
    [
        "PUT .partial/y/c/0",
        "PUT .replaced/y/c/0",
        "PUT /s.zarr/y/c/0?",
        "PUT /s.zarr/zarr.json?",
        "PUT /s.zarr/zarr.json? .partial",
        "DELETE /s.zarr/extra",
    ],
)
def test_a_store_is_as_it_was_whichever_step_fails(step, bucket, server):
    streamhs.generate(f"{bucket}/s.zarr", **SMALL)
    write(f"{bucket}/s.zarr/extra", b"only in the old store")
    before = contents(bucket)
    server.app.fail(step, 1000, "403 AccessDenied")
    with pytest.raises(streamhs.StorageError, match="denied"):
        streamhs.generate(f"{bucket}/s.zarr", seed=1, overwrite=True, **SMALL)
    server.app.fail("", 0)
    assert contents(bucket) == before


def test_if_undoing_fails_too_the_next_writer_puts_the_old_store_back(bucket, server):
    streamhs.generate(store := f"{bucket}/s.zarr", **SMALL)
    before = contents(bucket)
    server.app.delay("PUT /s.zarr/y/c/0?", lambda: server.app.fail("PUT", 1000))
    with pytest.raises(streamhs.StorageError, match="unreachable"):
        streamhs.generate(store, seed=1, overwrite=True, **SMALL)
    server.app.reset()
    with pytest.raises(streamhs.StorageError, match="puts back what was there"):
        streamhs.HalfspaceClassifier().fit(store)
    with pytest.raises((ValueError, AssertionError)):
        zarr.open_group(store, mode="r")
    with pytest.raises(streamhs.StorageError, match="already exists"):
        streamhs.generate(store, **SMALL)
    assert contents(bucket) == before


@pytest.mark.parametrize("size", [10, 2 * objects.LARGEST_HELD_UPLOAD])
def test_a_failed_file_leaves_the_old_one_and_no_draft(size, place):
    write(f"{place}/out", b"o" * size)
    with pytest.raises(ZeroDivisionError), new_file(f"{place}/out") as file:
        file.write(b"n" * size)
        raise ZeroDivisionError
    assert contents(place) == {"out": b"o" * size}


@pytest.mark.parametrize("step", ["PUT .partial from:None", "PUT /s. .partial", "DELETE"])
def test_writes_outlast_a_busy_server(step, bucket, server):
    server.app.fail(step, 3)
    streamhs.generate(f"{bucket}/s.zarr", **SMALL)
    assert server.app.failed == 3
    server.app.fail(step, 3)
    write(f"{bucket}/s.json", b"model")
    assert server.app.failed == 3
    assert keys(bucket) == {"s.zarr", "s.json"}
