import json

import pytest

import bayestream as bs
from bayestream._formula.design import Design

BLANK = Design("y ~ s(x) + g + log(z)", missing="indicate", yes_no=True)
TABLE = {"x": [0, 1, None], "g": ["a", "b", "a"], "z": [1, 2, 3], "y": ["yes", "no", "no"]}


def test_a_state_restores_its_design(learned):
    design = learned(BLANK, TABLE).design
    restored = BLANK.restored(json.loads(json.dumps(design.state())))
    assert (restored.names, restored.state()) == (design.names, design.state())
    assert BLANK.restored(design.outline()).state() == design.outline() | {"levels": {"g": ()}}


@pytest.mark.parametrize(
    "change",
    [
        {"levels": {"g": [1, 2]}},
        {"levels": {"g": "ab"}},
        {"levels": {"g": ["a", "a"]}},
        {"levels": {"g": ["b", "a"]}},
        {"levels": {"g": ["", "a"]}},
        {"levels": {"g": [str(n) for n in range(5000)]}},
        {"levels": {"x": ["a"]}},
        {"levels": None},
        {"kinds": {"x": "category"}},
        {"kinds": {"x": "quantity"}},
        {"kinds": {"x": []}},
        {"kinds": {"other": "number"}},
        {"dot": "xy"},
        {"dot": [1]},
        {"spans": {"x": [1.0, 0.0]}},
        {"spans": {"x": [0.0, float("inf")]}},
        {"spans": {"x": [0.0, float("nan")]}},
        {"spans": {"x": ["0", "1"]}},
        {"spans": {"z": [0.0, 1.0]}},
        {"gaps": ["y"]},
        {"gaps": 3},
        {"yes": "maybe"},
        {"yes": ["yes"]},
    ],
    ids=lambda change: str(change)[:40],
)
def test_an_impossible_state_is_refused(learned, change):
    with pytest.raises(bs.FormatError, match="malformed"):
        BLANK.restored(learned(BLANK, TABLE).design.state() | change)
