import json
import math
import re
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest

from streamhs import HalfspaceClassifier, InputError, Oracle, load
from streamhs.model.file import load_model, save_model

RELEASED = Path(__file__).parents[1] / "format_1" / "model.json"
ABSENT = object()


def changed(tmp_path, field, value):
    """The released model, with the field at a path like `training.history[0].rows` replaced."""
    document = json.loads(RELEASED.read_text())
    *parents, last = [int(key) if key.isdigit() else key for key in re.findall(r"\w+", field)]
    parent = document
    for key in parents:
        parent = parent[key]
    if value is ABSENT:
        del parent[last]
    else:
        parent[last] = value
    (tmp_path / "model.json").write_text(json.dumps(document))
    return tmp_path / "model.json"


def test_a_released_model_is_saved_as_it_was(tmp_path):
    save_model(load_model(RELEASED), tmp_path / "model.json")
    assert (tmp_path / "model.json").read_text() == RELEASED.read_text()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("format_version", "1"),
        ("coef", ABSENT),
        ("coef", [1.0, 2.0]),
        ("coef[1]", "1"),
        ("coef[2]", math.inf),
        ("intercept", math.nan),
        ("intercept", True),
        ("classes", [1, 1]),
        ("classes[0]", None),
        ("calibration.scale", 0),
        ("calibration.positive_floor", 0.6),
        ("schema.feature_names", ["a"]),
        ("schema.feature_names[0]", 3),
        ("schema.reading", []),
        ("schema.reading.means", [0.0]),
        ("schema.reading.means[0]", None),
        ("schema.reading.label", 4),
        ("schema.reading.left_out", 3),
        ("training", 3),
        ("training.validation", 3),
        ("training.validation.interval", [0.1]),
        ("training.options.epsilon", "high"),
        ("training.history[2]", 3),
        ("training.history[2].rows", 0),
        ("training.history[2].band", "wide"),
    ],
)
def test_a_malformed_field_is_named(tmp_path, field, value):
    with pytest.raises(InputError, match=rf"model\.json is damaged .*`{re.escape(field)}`"):
        load_model(changed(tmp_path, field, value))


@pytest.mark.parametrize("field", ["schema.reading.left_out", "training.validation.error"])
def test_an_absent_field_is_named(tmp_path, field):
    parent, name = field.rsplit(".", 1)
    with pytest.raises(InputError, match=f"(?=.*`{parent}`).*`{name}`"):
        load_model(changed(tmp_path, field, ABSENT))


@pytest.mark.parametrize(
    "text", ["", "[{}]", RELEASED.read_text()[:200], '{"a":' * 100_000], ids=len
)
def test_other_text_is_refused(tmp_path, text):
    (tmp_path / "model.json").write_text(text)
    with pytest.raises(InputError, match="is damaged or is not a streamhs model"):
        load_model(tmp_path / "model.json")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(InputError, match=r"has format version 99.*Upgrade"):
        load_model(changed(tmp_path, "format_version", 99))


@pytest.mark.parametrize("parent", ["", "schema.", "schema.reading.", "training.history[0]."])
def test_unknown_keys_are_accepted(tmp_path, parent):
    assert load_model(changed(tmp_path, f"{parent}note", [1])).classes == ("ham", "spam")


@pytest.mark.filterwarnings("ignore::streamhs.StreamhsWarning")
@pytest.mark.parametrize(
    ("option", "given", "saved"),
    [
        ("whiten", 0, False),
        ("whiten", None, False),
        ("max_passes", True, 1),
        ("random_state", False, 0),
        ("epsilon", Fraction(1, 4), 0.25),
    ],
)
def test_an_option_that_fit_takes_is_saved_in_its_own_type(tmp_path, option, given, saved):
    X, y, _ = Oracle(4).sample(300)
    HalfspaceClassifier("convex", **{option: given}).fit(X, y).save(tmp_path / "model.json")
    loaded = getattr(load(tmp_path / "model.json"), option)
    assert (loaded, type(loaded)) == (saved, type(saved))


def test_a_switch_that_an_older_release_saved_as_a_number_opens(tmp_path):
    assert not load(changed(tmp_path, "training.options.whiten", 0)).whiten


def test_a_validation_without_a_baseline_is_kept_out_of_older_releases_way(tmp_path):
    model = load_model(RELEASED)
    unknown = {"logistic_error": None, "logistic_error_reason": "it did not converge"}
    training = model.training | {"validation": model.training["validation"] | unknown}
    save_model(replace(model, training=training), tmp_path / "model.json")
    assert load_model(tmp_path / "model.json").training == training
    assert json.loads((tmp_path / "model.json").read_text())["training"]["validation"] is None
