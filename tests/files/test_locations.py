"""Finding files, joining them, and leaving nothing behind on failure."""

import gzip
import struct
import subprocess
import sys
from contextlib import contextmanager

import fsspec
import pyarrow as pa
import pytest

from streamhs.files.ingestion import ingest_files
from streamhs.files.options import ReadOptions
from streamhs.support.errors import DamageError, InputError, StorageError, StreamhsWarning
from streamhs.support.events import watched_by

TABLE = "a,b,label\n1,2,0\n3,4,1\n"


def test_a_glob_is_read_in_natural_order(write, ingest, tmp_path):
    for n in (10, 2, 1):
        write(f"a,label\n{n},{n % 2}\n", f"parts/p{n}.csv")
    write(b"\0\5\26\7", "parts/._p1.csv")
    assert ingest(tmp_path / "parts/*.csv").X[:, 0].tolist() == [1, 2, 10]


def test_brackets_in_a_name_are_not_a_pattern(write, ingest):
    assert len(ingest(write(TABLE, "data [1].csv")).X) == 2


def test_a_url(ingest):
    fsspec.filesystem("memory").pipe("/ingest-test/t.csv.gz", gzip.compress(TABLE.encode()))
    assert ingest("memory://ingest-test/*.gz").X.tolist() == [[1, 2], [3, 4]]


def test_later_files_follow_the_first(write, ingest):
    files = write(TABLE), write("label;B;a\n1;6;5\n"), write("a,b,label\n"), write("7,8,0\n")
    table = ingest(*files, label=-1)
    assert table.X.tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]]
    assert table.labels == [0, 1, 1, 0]


def test_a_later_file_that_lacks_a_column_is_named(write, ingest):
    with pytest.raises(InputError, match=r"two.csv lacks 1 column of .*one.csv: 'b'"):
        ingest(write(TABLE, "one.csv"), write("a,label\n1,0\n", "two.csv"))


@pytest.mark.parametrize(
    ("content", "message"), [("a,b,c,label\n1,2,3,0\n", "has 'c'"), ("", "is empty")]
)
def test_what_is_ignored_in_a_later_file_is_warned_of(write, ingest, content, message):
    with pytest.warns(StreamhsWarning, match=message):
        ingest(write(TABLE), write(content))


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("absent.csv", StorageError, "does not exist"),
        ("*.tsv", StorageError, "matches no files"),
        ("", InputError, "no Parquet files"),
    ],
)
def test_nothing_to_read(ingest, tmp_path, name, error, message):
    with pytest.raises(error, match=message):
        ingest(tmp_path / name)


@pytest.mark.parametrize(
    ("content", "name"),
    [(b"PK\3\4abc", "Excel"), ('[{"a": 1}]\n', "JSON"), (bytes(range(32)) * 9, "binary")],
    ids=["zip", "json", "binary"],
)
def test_other_formats_are_named(read, content, name):
    with pytest.raises(InputError, match=name):
        read(content)


def test_a_truncated_archive_is_damage(read):
    with pytest.raises(DamageError, match="cut short"):
        read(gzip.compress(TABLE.encode() * 50)[:-12])


def test_a_failure_leaves_the_old_store_and_nothing_else(write, tmp_path):
    good, bad = write(TABLE), write(TABLE + "5,x,1\n")
    target = tmp_path / "out.zarr"
    ingest_files([good], target, ReadOptions(), memory=10**8)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(StorageError, match="--overwrite"):
        ingest_files([good], target, ReadOptions(), memory=10**8)
    with pytest.raises(InputError):
        ingest_files([bad], target, ReadOptions(), memory=10**8, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before


def test_progress_adds_up_to_the_stored_size(write, ingest):
    totals, steps = [], []

    @contextmanager
    def watcher(title, total):
        totals.append(total)
        yield steps.append

    with watched_by(watcher):
        ingest(write(TABLE), write(gzip.compress(TABLE.encode())))
    assert totals == [sum(steps)]


def test_importing_the_options_does_not_import_arrow():
    code = "import sys, streamhs.workflows.ingest; sys.exit('pyarrow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_zstd_with_skippable_frames(read):
    frames = [pa.compress(part.encode(), "zstd", asbytes=True) for part in (TABLE[:13], TABLE[13:])]
    content = b"".join(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame for frame in frames)
    assert read(content).X.tolist() == [[1, 2], [3, 4]]


def test_a_folder_with_brackets_is_not_part_of_the_pattern(write, ingest, tmp_path):
    write("a,label\n1,0\n2,1\n", "run[1]/t.csv")
    write("a,label\n8,0\n9,1\n", "run1/t.csv")
    assert ingest(tmp_path / "run[1]/*.csv").X[:, 0].tolist() == [1, 2]
    assert ingest(tmp_path / "run[12]/*.csv").X[:, 0].tolist() == [8, 9]


def test_links_to_files_and_folders_are_followed_by_a_pattern(write, ingest, tmp_path):
    (tmp_path / "links").mkdir()
    (tmp_path / "links/t.csv").symlink_to(write(TABLE, "real/t.csv"))
    (tmp_path / "links/folder").symlink_to(tmp_path / "real")
    for pattern in ("links/t.csv", "links/*.csv", "links/*/t.csv", "links/**/*.csv"):
        assert len(ingest(tmp_path / pattern).X) == 2
