"""The search for a rival's best setting, and the published results."""

import json
import math
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))

from bench.tuning import choices_made, tuned  # noqa: E402


@pytest.mark.parametrize("best", [1e-4, 1, 1e3])
def test_a_grid_grows_until_its_best_is_inside(best):
    value, result = tuned("C", lambda C: (abs(math.log(C / best)), 2 * C), start=1, factor=10)
    assert (value, result) == pytest.approx((best, 2 * best))
    assert choices_made() == {"tuned": [f"C={best:.2g}"]}


def test_a_best_setting_at_an_edge_is_flagged():
    tuned("C", lambda C: (C, None), start=1, factor=10)
    assert choices_made()["at_edge"] == ["C=1e-14"]


def test_the_least_value_with_a_meaning_is_no_edge():
    assert tuned("leaves", lambda n: (n, None), start=8, factor=4, lowest=2)[0] == 2
    assert "at_edge" not in choices_made()


def test_no_published_rival_is_at_an_edge():
    runs = {p.stem: json.loads(p.read_text()) for p in (ROOT / "bench" / "results").glob("*.json")}
    assert runs
    assert [name for name, run in runs.items() if any("at_edge" in r for r in run["records"])] == []
