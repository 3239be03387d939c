import pytest

from streamhs.model.encoder import EncodedColumn, Encoder
from streamhs.model.schema import Schema
from streamhs.support.errors import InputError


def named(*names):
    return Schema(len(names), list(names))


def encoded(inputs, n_hashed=0, **terms):
    """A column's terms are a list of categories, or a dict of words and their idf."""
    columns = [
        EncodedColumn(i, "text", list(own), n_hashed > 0, [*own.values(), 9.0])
        if isinstance(own, dict)
        else EncodedColumn(i, "category", own, False, [])
        for i, name in enumerate(inputs)
        if (own := terms.get(name))
    ]
    return named(*inputs).encoded_by(Encoder(len(inputs), inputs, columns, n_hashed))


def libsvm(width, base=1):
    return Schema(width, reading={"libsvm_base": base, "libsvm_features": width})


@pytest.mark.parametrize(
    ("ours", "theirs", "places"),
    [
        (named("a", "b", "c"), named("c", "x", "a"), [2, -1, 0]),
        (named("Net  Pay", "b"), named("B", "net pay"), [1, 0]),
        (named("A", "a"), named("a"), [-1, 0]),
        (named("cd4"), named("CD4", "Cd4"), [-1]),
        (named("a", "a"), named("a", "a"), [0, 1]),
        (named("a", "b"), Schema(2), [0, 1]),
        (libsvm(3), libsvm(2), [0, 1, -1]),
        (
            encoded(["x", "town", "z"], town=["Lima", "Oslo"]),
            encoded(["z", "Town", "x"], Town=["OSLO", "Rome"]),
            [1, 0, -1, 2],
        ),
    ],
)
def test_features_are_matched(ours, theirs, places):
    assert ours.align(theirs).tolist() == places


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (named("a", "b"), named("b", "a", "a"), "'a' is repeated"),
        (named("a", "b"), Schema(3), "has 3 features"),
        (libsvm(3), libsvm(2, base=0), "has 2 features"),
        (encoded(["a", "b"], a=["x"]), encoded(["a", "b"], b=["x"]), "alike: 'a', 'b'"),
    ],
)
def test_features_that_cannot_be_matched(ours, theirs, message):
    with pytest.raises(InputError, match=message):
        ours.align(theirs)


def test_a_grown_schema_keeps_what_it_knew():
    old = encoded(["x", "town", "note"], town=["Oslo"], note={"b": 1.5, "d": 2.5})
    other = encoded(["x", "town", "note"], 2, town=["Lima", "OSLO"], note={"a": 3, "b": 4, "d": 5})
    new = old.grown_by(other)
    assert new.feature_names[:6] == ["x", "town=Lima", "town=Oslo", "note=a", "note=b", "note=d"]
    assert new.encoder.columns[1].idf == [9, 1.5, 2.5, 9]
    assert new.align(old).tolist() == [0, -1, 1, -1, 2, 3, -1, -1]
    assert new.is_term_weight.tolist() == [False] * 3 + [True] * 5
    assert new.grown_by(encoded(["x", "town", "note"], town=["Oslo"], note={"e": 1})) == new
