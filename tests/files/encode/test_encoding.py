import numpy as np
import pandas as pd
import pytest
from crc32c import crc32c
from sklearn.feature_extraction.text import TfidfVectorizer

from streamhs.files.encode import learning
from streamhs.support.errors import InputError

RNG = np.random.default_rng(0)
SENTENCES = [" ".join(f"w{n}" for n in RNG.zipf(1.3, 12)) for _ in range(6000)]
REVIEWS = pd.DataFrame({"review": SENTENCES, "label": ["bad", "good"] * 3000}).to_csv(index=False)


def terms(table):
    return [name.partition("=")[2] for name in table.schema.feature_names]


def test_a_category_is_a_feature_for_each_value(read, caplog):
    table = read("city,a,y\nRome,1,0\n Oslo ,2,1\n,3,0\n?,4,1\nROME,5,0\n", encode="auto")
    assert table.schema.feature_names == ["a", "city=Oslo", "city=Rome"]
    assert table.X.tolist() == [[1, 0, 1], [2, 1, 0], [3, 0, 0], [4, 0, 0], [5, 0, 1]]
    assert table.attributes["format_version"] == 2
    assert "encoded column 'city' as 2 categories" in caplog.text
    later = read("a,extra,City\n7,x,ｏｓｌｏ\n8,x,Bern\n9,x,\n", like=table.schema, labels=False)
    assert later.X.tolist() == [[7, 1, 0], [8, 0, 0], [9, 0, 0]]
    assert "never saw and takes for missing: 'Bern'." in caplog.text


PROSE = ["", "3 of 4 were good", "1 of 9 were bad", "2 or 3; not 5", "7 of 8, say 2"] * 8


@pytest.mark.parametrize("texts", [PROSE, PROSE[1:3] * 20])
def test_prose_that_splits_evenly_is_still_one_column(read, texts):
    frame = pd.DataFrame({"note": texts, "label": ["no", "yes"] * 20})
    table = read(frame.to_csv(index=False), encode="note=text")
    content = "Notes of today\n\n" + frame[["note"]].to_csv(index=False) + "  \n\n"
    alone = read(content, like=table.schema, labels=False)
    assert table.labels == frame["label"].tolist()
    np.testing.assert_array_equal(alone.X.toarray(), table.X.toarray())


@pytest.mark.parametrize("top", ["", "size,colour,class\n", "Made by,Ann,today\nsize,,class\n"])
def test_a_table_without_numbers_may_have_a_header_or_none(read, top):
    table = read(top + "big,red,yes\nsmall,red,no\nbig,blue,no\n" * 9, encode="auto")
    assert table.labels == ["yes", "no", "no"] * 9
    assert table.schema.label_name == ("class" if top else None)


def test_without_encode_the_notice_names_it(read, caplog):
    assert read("city,a,y\nRome,1,0\nOslo,2,1\n").schema.feature_names == ["a"]
    assert "--encode auto" in caplog.text


def test_programs_spell_a_category_alike(read):
    table = read("zip,new,y\n1010,True,0\n007,False,1\n", encode=["zip=category", "1=category"])
    assert terms(table) == ["007", "1010", "False", "True"]
    parquet = pd.DataFrame({"zip": [1010, None], "new": [True, False]}).to_parquet()
    for content in (parquet, "zip,new\n1010.0,TRUE\n,false\n"):
        later = read(content, like=table.schema, labels=False)
        assert later.X.tolist() == [[0, 1, 0, 1], [0, 0, 1, 0]]


def test_auto_says_what_it_did_with_each_column(read, caplog):
    rows = np.arange(300)
    frame = pd.DataFrame(
        {
            "uuid": [f"u{row}" for row in rows],
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rows % 9, "D"),
            "code": ["XY/1", "10", "11"] * 100,
            "job": ["Farming and fishing", "Armed forces"] * 150,
            "note": SENTENCES[:300],
            "none": None,
            "y": rows % 2,
        }
    )
    for content in (frame.to_csv(index=False), frame.to_parquet()):
        caplog.clear()
        table = read(content, encode="auto")
        encoder = table.schema.encoder
        assert encoder.input_names == ["code", "job", "note"]
        assert [column.kind for column in encoder.columns] == ["category", "category", "text"]
        for fact in ("ids do: column 'uuid'", "times: column 'day'", "values: column 'none'"):
            assert fact in caplog.text


@pytest.mark.parametrize(
    "cell", ["2024-03-01T10:00:00Z", "1 Mar 2024", "March 1, 2024", "1.3.2024 9:30", "9:30 PM"]
)
def test_auto_leaves_dates_out(read, cell):
    assert read(f'a,d,y\n1,"{cell}",0\n2,"{cell}",1\n', encode="auto").X.tolist() == [[1], [2]]


def test_a_stray_word_among_numbers_stays_an_error(read):
    with pytest.raises(InputError, match=r"line 102, column 'a'.*--encode COLUMN=category"):
        read("a,y\n" + "1,0\n2,1\n" * 50 + "oops,0\n", encode="auto")


def test_columns_that_start_empty(read):
    table = read(
        "a,late,word,y\n" + "1,,,0\n" * 40_000 + "2,3,x,1\n", encode="auto", missing="mean"
    )
    assert table.schema.feature_names == ["a", "late", "word=x"]
    assert table.X[[0, -1]].tolist() == [[1, 3, 0], [2, 3, 1]]


def test_text_is_scikit_learns_tf_idf(read):
    table = read(REVIEWS, encode={"review": "text"})
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    expected = vectorizer.fit_transform(SENTENCES)
    assert terms(table) == vectorizer.get_feature_names_out().tolist()
    assert abs(table.X - expected).max() < 1e-3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Straße, CAFÉ!", {"strasse", "café", "strasse café"}),
        ("नमस्ते दुनिया", {"नमस्ते", "दुनिया", "नमस्ते दुनिया"}),
        ("好吃ＯＫ", {"好", "吃", "ok", "好 吃", "吃 ok"}),
        ("fine👍", {"fine", "👍", "fine 👍"}),
    ],
)
def test_words_in_any_script(read, text, expected):
    table = read(f't,y\n"{text}",0\n...,1\n,0\n', encode="t=text")
    assert set(terms(table)) == expected
    np.testing.assert_allclose(np.linalg.norm(table.X.toarray(), axis=1), [1, 0, 0], atol=1e-6)


def test_terms_beyond_the_vocabulary_are_hashed(read, monkeypatch):
    monkeypatch.setattr(learning, "MAX_TERMS", 300)
    users = "user,y\n" + "".join(f"u{row % 1000},{row % 2}\n" for row in range(3000))
    table = read(users, encode="auto")
    assert (table.X.shape, len(table.attributes["feature_names"])) == ((3000, 2400), 300)
    assert table.X[[999]].indices.tolist() == [300 + crc32c(b"user=u999") % 2100]
    later = read("y,user\n0,u999\n1,u5\n", like=table.schema)
    assert (table.X[[999, 5]] != later.X).nnz == 0


def test_the_encoding_does_not_depend_on_the_memory(read, monkeypatch):
    monkeypatch.setattr(learning, "MAX_TERMS", 20_000)
    small, large = (read(REVIEWS, encode="auto", memory=size) for size in (32 * 10**6, 10**9))
    assert small.schema.encoder.n_hashed > 0
    assert small.schema == large.schema
    assert (small.X != large.X).nnz == 0


def test_a_weight_of_2_is_the_row_twice_and_0_not_at_all(read):
    weighted = read("t,w,y\na b,2,0\nb c,1,1\nz,0,1\n", encode="t=text", weight="w")
    repeated = read("t,y\na b,0\na b,0\nb c,1\n", encode="t=text")
    assert weighted.schema.encoder == repeated.schema.encoder


def test_several_files_and_files_without_a_header(write, ingest, read):
    table = ingest(write("c,a,y\nx,1,0\n"), write("y,a,c\n1,2,z\n"), encode="auto")
    assert table.X.tolist() == [[1, 1, 0], [2, 0, 1]]
    headless = read("x,1.5,0\nz,2.5,1\n", encode="auto")
    assert headless.schema.feature_names == ["x1", "x0=x", "x0=z"]
    assert read("z,7\n", like=headless.schema, labels=False).X.tolist() == [[7, 0, 1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encode": "all"}, "--encode 'all' is unknown"),
        ({"encode": {"c": "words"}}, "is unknown"),
        ({"encode": "d=text"}, "--encode 'd' matches no column"),
        ({"encode": "y=category"}, "Give each column one role"),
        ({"encode": "c=text", "dtype": "int8"}, "int8 cannot hold"),
        ({}, "no numeric column.*--encode"),
    ],
)
def test_bad_requests(read, options, message):
    with pytest.raises(InputError, match=message):
        read("c,y\nx,0\nz,1\n", **options)
