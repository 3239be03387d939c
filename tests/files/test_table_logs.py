"""Folders laid out as Delta Lake, Iceberg and Hudi lay them out."""

import re

import deltalake
import fsspec
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
import pytest

from streamhs.support.errors import InputError, StreamhsWarning

# The file that marks a table, and the folder of its data.
LAYOUTS = {
    "Delta Lake": ("_delta_log/00000000000000000000.json", "day=1"),
    "Iceberg": ("metadata/00001-5f2a.metadata.json", "data/day=1"),
    "Hudi": (".hoodie/hoodie.properties", "day=1"),
}


@pytest.fixture
def lay_out(tmp_path):
    def lay_out(mark, data):
        table = tmp_path / "lake" / "t"
        for folder in ((table / mark).parent, table / data):
            folder.mkdir(parents=True, exist_ok=True)
        (table / mark).write_text("{}")
        for name in ("old", "new"):
            rows = pa.table({"a": [1.0, 2.0], "label": [0, 1]})
            pyarrow.parquet.write_table(rows, table / data / f"{name}.parquet")
        return table

    return lay_out


@pytest.mark.parametrize("kind", LAYOUTS)
@pytest.mark.parametrize("given", [".", "..", "{data}", "{data}/*.parquet", "**/*.parquet"])
def test_a_table_is_refused_by_name(kind, given, lay_out, ingest):
    table = lay_out(*LAYOUTS[kind])
    with pytest.raises(InputError, match=f"lake/t is an? {kind} table.*Export it"):
        ingest(table / given.format(data=LAYOUTS[kind][1]))


@pytest.mark.parametrize("kind", LAYOUTS)
def test_a_table_in_a_bucket(kind, lay_out, ingest, bucket):
    fsspec.filesystem("s3").put(str(lay_out(*LAYOUTS[kind])), f"{bucket}/t", recursive=True)
    for given in ("t", f"t/{LAYOUTS[kind][1]}"):
        with pytest.raises(InputError, match=f"{bucket}/t is an? {kind} table"):
            ingest(f"{bucket}/{given}")


def test_the_advice_exports_the_live_rows_of_a_real_delta_table(ingest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for values in ([1.0, 2.0], [3.0, 4.0]):
        deltalake.write_deltalake("t", pa.table({"a": values, "label": [0, 1]}), mode="overwrite")
    with pytest.raises(InputError, match="is a Delta Lake table") as refusal:
        ingest(tmp_path / "t")
    advice = re.search(r"pyarrow\.dataset.*\)", str(refusal.value))[0]
    exec(advice, {"pyarrow": pyarrow, "deltalake": deltalake, "PATH": "t"})
    assert ingest(tmp_path / "export").X.tolist() == [[3], [4]]


def test_files_named_one_by_one_are_read_with_a_warning(lay_out, ingest):
    files = sorted(lay_out(*LAYOUTS["Delta Lake"]).rglob("*.parquet"))
    with pytest.warns(StreamhsWarning, match="only live files.*Delta Lake"):
        assert len(ingest(*files).X) == 4


def test_other_metadata_is_not_a_log(lay_out, ingest):
    assert len(ingest(lay_out("metadata/notes.json", "data")).X) == 4
