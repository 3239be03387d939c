import pytest

from streamhs.support.errors import InputError, StreamhsWarning

RUSSIAN = "вес,label\n1,да\n2,нет\n"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-32-be", "utf-16", "utf-8-sig"])
def test_a_stated_encoding_is_used(read, encoding):
    table = read((RUSSIAN + "3,нет\n" * 40_000).encode(encoding), encoding=encoding)
    assert table.schema.feature_names == ["вес"]
    assert table.labels == ["да"] + ["нет"] * 40_001


def test_windows_1252_is_assumed_with_one_warning(write, ingest):
    content = "größe,label\n1,café\n2,tea\n".encode("cp1252")
    with pytest.warns(StreamhsWarning, match="Windows-1252 was assumed.*'größe'.*--enc") as caught:
        table = ingest(write(content), write(content))
    assert (len(caught), table.labels) == (1, ["café", "tea"] * 2)


def test_text_that_is_not_in_the_stated_encoding_is_refused_with_its_line(read):
    content = b"a,label\r\n" + b"1,0\r\n" * 50_000 + "2,да\r\n".encode("cp1251")
    with pytest.raises(InputError, match="line 50002: the text is not valid UTF-8"):
        read(content, encoding="utf-8")


@pytest.mark.parametrize("encoding", ["klingon", "hex", "", 1251])
def test_an_unknown_encoding_is_refused(read, encoding):
    with pytest.raises(InputError, match=f"--encoding {encoding!r} is unknown"):
        read(RUSSIAN, encoding=encoding)
