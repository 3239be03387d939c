import gzip
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from streamhs.support.errors import BudgetError, DamageError, InputError

# More rows than one batch holds.
X = np.random.default_rng(0).integers(-2, 3, (20_000, 3)).astype("f4")
Y = np.where(X[:, 0] > 0, "cat", "dog")
FRAME = pd.DataFrame(X, columns=list("abc")).assign(kind=pd.Categorical(Y))


def written(save, *values, **options):
    save(file := io.BytesIO(), *values, **options)
    return file.getvalue()


def arrow_stream(file):
    table = pa.table(FRAME)
    with pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table, max_chunksize=7000)


TABLES = {
    "feather": lambda: written(FRAME.set_axis(FRAME.index * 2.5).to_feather, chunksize=3000),
    "polars ipc": lambda: written(pl.from_pandas(FRAME).write_ipc),
    "arrow stream": lambda: written(arrow_stream),
    "json lines": lambda: FRAME.to_json(orient="records", lines=True),
    "json lines from windows": lambda: gzip.compress(
        FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n\r\n").encode("utf-8-sig")
    ),
    "npz": lambda: written(np.savez, X=X, y=Y, ids=np.arange(len(X))),
    "npz unnamed": lambda: written(np.savez_compressed, Y, X),
    "npz fortran": lambda: written(np.savez_compressed, x=np.asfortranarray(X), Y=Y[:, None]),
}


@pytest.mark.parametrize("kind", TABLES)
def test_every_container_gives_the_same_rows(read, kind):
    table = read(TABLES[kind]())
    np.testing.assert_array_equal(table.X, X)
    assert table.labels == Y.tolist()
    again = read(TABLES[kind](), like=table.schema, labels=False)
    np.testing.assert_array_equal(again.X, X)


@pytest.mark.parametrize("kind", ["feather", "arrow stream", "npz"])
def test_a_container_that_is_cut_short_is_damage(read, kind):
    with pytest.raises(DamageError):
        read(TABLES[kind]()[:-999])


def test_an_arrow_batch_beyond_the_budget_is_refused(read):
    frame = pd.DataFrame({"a": np.zeros(1_100_000), "y": False})
    with pytest.raises(BudgetError, match="smaller batches"):
        read(written(frame.to_feather, chunksize=len(frame)))


def test_json_keys_may_be_absent_reordered_or_of_mixed_types(read):
    lines = (
        '{"a": 1, "note": 1, "y": 0}\n{"y": 1, "note": "x", "b": NaN}\n{"a": "3", "b": 4, "y": 1}'
    )
    assert read(lines, missing="mean", drop=("note",)).X.tolist() == [[1, 4], [2, 4], [3, 4]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"a": 1, "y"', "line 4: not a whole JSON object"),
        ("[1, 0]", "line 4: not a whole JSON object"),
        ('{"a": "x", "y": 0}', "line 4, column 'a': 'x' is not a number"),
        ('{"a": 1}', "line 4: the label is missing"),
    ],
)
def test_a_bad_json_line_is_named(read, line, message):
    with pytest.raises(InputError, match=message):
        read('{"a": 1, "y": 0}\n\n{"a": 2, "y": 1}\n' + line)


def test_a_comment_above_json_lines_is_named(read):
    with pytest.raises(InputError, match="line 1: not a whole JSON object"):
        read('// export\n{"a": 1, "y": 0}\n{"a": 2, "y": 1}\n')


def test_a_late_json_key_is_not_lost_silently(read):
    with pytest.warns(match="keys that the first lines lack are ignored, such as 'b'"):
        read('{"a": 1, "y": 0}\n' * 20_000 + '{"a": 1, "b": 2, "y": 1}\n')


def test_an_archive_of_several_tables_must_say_which(read):
    content = written(np.savez, X_train=X, y_train=Y, X_test=X[:9], y_test=Y[:9])
    with pytest.raises(InputError, match=r"X_test \(9, 3\).*--x-name"):
        read(content)
    assert read(content, x_name="X_test", y_name="y_test").labels == Y[:9].tolist()
    with pytest.raises(InputError, match=r"\[y_train\] has 20,000 labels.* has 9 rows"):
        read(content, x_name="X_test", y_name="y_train")


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_scipy_archives(read, write, layout):
    content = written(scipy.sparse.save_npz, scipy.sparse.coo_array(X).asformat(layout))
    table = read(content, label_file=write("\n".join(Y)))
    np.testing.assert_array_equal(table.X, X)
    assert table.labels == Y.tolist()


def test_a_broken_scipy_archive(read):
    parts = {"data": [1.0, 2], "indices": [0, 5], "indptr": [0, 1, 2]}
    with pytest.raises(InputError, match="broken sparse matrix"):
        read(written(np.savez, **parts, shape=[2, 3], format=b"csr"), labels=False)


LABEL_FILES = {
    "npy": written(np.save, Y),
    "lines": "\n".join(Y),
    "lines with a header": "animal\n" + "\n".join(Y),
    "csv": FRAME[["a", "kind"]].to_csv(),
    "parquet": FRAME[["kind"]].to_parquet(),
}


@pytest.mark.parametrize("kind", LABEL_FILES)
def test_labels_from_a_file_run_on_across_the_data_files(write, ingest, kind):
    parts = [write(written(np.save, part)) for part in np.split(X, [12_345])]
    table = ingest(*parts, label_file=write(LABEL_FILES[kind]))
    np.testing.assert_array_equal(table.X, X)
    assert table.labels == Y.tolist()


def test_labels_from_a_file_stay_with_their_rows(read, write):
    labels = write("id,verdict,z\n1,very good,0\n2,bad,0\n3,,0\n4,bad,0\n")
    table = read("a,label\n1,x\n,x\n3,x\n4,x\n", label_file=labels, label="verdict", missing="drop")
    assert (table.X.tolist(), table.labels) == ([[1], [4]], ["very good", "bad"])


@pytest.mark.parametrize(("n_labels", "rows"), [(2, "more rows"), (4, "3 rows")])
def test_too_few_or_too_many_labels(read, write, n_labels, rows):
    with pytest.raises(InputError, match=f"has {n_labels} labels, and .* has {rows}"):
        read("a,b\n1,2\n3,4\n5,6\n", label_file=write("0\n1\n" * (n_labels // 2)))


@pytest.mark.parametrize("labels", ["npy", "lines"])
@pytest.mark.parametrize("features", [X, X + np.arange(len(X))[:, None] / 7])
def test_labels_given_as_a_second_data_file(write, ingest, features, labels):
    with pytest.raises(InputError, match="--labels"):
        ingest(write(written(np.save, features)), write(LABEL_FILES[labels]))
