import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayestream as bs
from bayestream._core import container, undo
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.kinds import Kind
from bayestream._formula.level_index import LevelIndex

TABLE = pd.DataFrame(
    {
        "a": ["p:q", "p", "p", None, " p"],
        "b": ["r", "q:r", "s", "s", "s"],
        "year": [2020, 2021, 2020, 2021, 2022],
        "x": [1.0, 2, 3, 4, 5],
        "y": 0.0,
    }
)


def labels_of(rows, group):
    codes, labels = rows.group_labels(group)
    return [labels[code] if code >= 0 else None for code in codes]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("(1 | a)", [("a", ("Intercept",), ((0,),))]),
        ("(x | a)", [("a", ("Intercept", "x"), ((0, 1),))]),
        ("(x || a)", [("a", ("Intercept", "x"), ((0,), (1,)))]),
        ("(0 + x | a) + (1 | a)", [("a", ("Intercept", "x"), ((0,), (1,)))]),
        ("(poly(x, 2) - 1 | a)", [("a", ("x", "x^2"), ((0, 1),))]),
        ("(1 | a/b)", [("a", ("Intercept",), ((0,),)), ("a:b", ("Intercept",), ((0,),))]),
        ("(1 | b) + (1 | a)", [("a", ("Intercept",), ((0,),)), ("b", ("Intercept",), ((0,),))]),
    ],
)
def test_groups_are_as_in_lme4(terms, expected):
    design = Design(f"y ~ {terms}")
    assert [(group.name, group.names, group.correlated) for group in design.groups] == expected
    assert design.names == ("Intercept",)


def test_rows_give_each_group_its_levels_and_values(learned):
    rows = learned("y ~ year + (log(x) | a/b) + (1 | year)", TABLE)
    assert rows.design.kinds == {"year": "number", "x": "number", "a": "category", "b": "category"}
    assert rows.design.levels == {}
    assert_array_equal(rows.status, [COMPLETE] * 3 + [NO_INPUT, COMPLETE])
    assert rows.missing_by_column() == {"a": 1}
    assert labels_of(rows, 0) == ["p:q", "p", "p", None, "p"]
    assert labels_of(rows, 1) == ["p\\:q:r", "p:q\\:r", "p:s", None, "p:s"]
    assert labels_of(rows.take(slice(3, 5)), 2) == ["2021", "2022"]
    assert_allclose(rows.group_values(1)[:3], np.c_[[1, 1, 1], np.log([1, 2, 3])])


def test_a_missing_label_can_be_a_level(learned):
    rows = learned("y ~ (1 | a)", TABLE, missing="indicate")
    assert labels_of(rows, 0)[3] == "(missing)"
    assert not rows.status.any()


def test_a_bad_slope_is_refused_by_name(learned):
    with pytest.raises(bs.DataError, match=r"column 'x', row 0: log\(x - 1\) is undefined"):
        learned("y ~ (log(x - 1) | a)", TABLE)
    with pytest.raises(bs.DataError, match=r"column 'b'.*\(1 \| a:b\)"):
        learned("y ~ (b | a)", TABLE)


def test_levels_do_not_touch_the_design(learned):
    design = learned("y ~ (1 | a)", TABLE).design
    rows = learned(design, {"a": np.arange(20_000), "y": np.zeros(20_000)})
    assert rows.design is design
    assert design.kinds == {"a": Kind.CATEGORY}
    assert len(set(LevelIndex().add(rows.group_labels(0)))) == 20_000


def test_codes_never_change_and_merges_align(learned):
    labels = learned("y ~ (1 | a)", TABLE).group_labels(0)
    index, other = LevelIndex(["10", "p"]), LevelIndex(["9", "p:q"])
    assert_array_equal(index.find(labels), [-1, 1, 1, -1, 1])
    assert_array_equal(index.add(labels, where=TABLE.x > 2), [-1, -1, 1, -1, 1])
    assert len(index) == 2
    assert_array_equal(index.add(labels), [2, 1, 1, -1, 1])
    assert_array_equal(index.absorb(other), [3, 2])
    saved = LevelIndex.from_array(index.to_array())
    assert [saved.labels[code] for code in saved.order()] == ["9", "10", "p", "p:q"]


def test_a_failed_call_takes_its_levels_back():
    index = LevelIndex(["a"])

    def fail():
        with undo.all_or_nothing():
            index.absorb(LevelIndex(["b", "a"]))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fail()
    assert (index.labels, index.code("b")) == (["a"], -1)


@pytest.mark.parametrize("labels", [["a", 1], ["a", "a"], {"a": 1}])
def test_impossible_levels_are_refused(labels):
    with pytest.raises(bs.FormatError):
        LevelIndex.from_array(container.json_as_array(labels))
