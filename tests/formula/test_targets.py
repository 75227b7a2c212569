import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayestream as bs
from bayestream._formula.design import Design
from bayestream._formula.rows import read_rows, read_target
from bayestream._formula.table import as_table


@pytest.mark.parametrize(
    ("target", "values", "positive"),
    [
        ("y", [True, False, None], None),
        ("y", ["1", "0", ""], None),
        ("y", ["Yes", " no", None], "yes"),
        ("y", pd.Categorical(["TRUE", "FALSE", None]), "true"),
        ("y", ["Y", "N", None], "y"),
        ("I(y == 'bad')", ["bad", "good", None], "bad"),
        ("I(y != 'good')", ["bad", "good", None], None),
        ("I(y > 15)", [20, 15, None], None),
    ],
)
def test_yes_and_no_are_one_and_zero(learned, target, values, positive):
    table = {"y": values}
    rows = learned(f"{target} ~ 1", table, yes_no=True)
    assert_array_equal(rows.targets(), [1, 0, np.nan])
    assert rows.design.positive_label == positive
    read = read_target(rows.design, as_table(table), None)
    assert_array_equal(
        read_rows(rows.design, as_table(table), (read, None)).targets(), [1, 0, np.nan]
    )


def test_a_third_label_names_its_row(learned):
    with pytest.raises(bs.DataError, match="column 'y', row 3: 'maybe' is a third label"):
        learned("y ~ 1", {"y": ["no", "yes", "no", "maybe", "true"]}, yes_no=True)
    design = learned("y ~ 1", {"y": ["no"]}, yes_no=True).design
    with pytest.raises(bs.DataError, match="row 1: 'true' is a third label"):
        learned(Design("y ~ 1", yes_no=True).restored(design.state()), {"y": ["yes", "true"]})


def test_other_labels_are_told_how_to_choose(learned):
    with pytest.raises(bs.DataError, match=r"row 0.*I\(y == 'bad'\)"):
        learned("y ~ 1", {"y": ["bad", "good"]}, yes_no=True)


@pytest.mark.parametrize("subtracts", [True, False])
def test_offsets_add_up_and_leave_the_target_plain(learned, subtracts):
    table = {"y": [4.0, 9, 1], "e": [2.0, 3, np.nan], "g": ["a", "b", "a"]}
    formula = "sqrt(y) ~ offset(log(e)) + offset(g == 'a')"
    rows, offsets = (
        learned(formula, table, subtracts_offset=subtracts),
        np.log([2, 3]) + np.array([1, 0]),
    )
    assert_allclose(rows.offsets, [*offsets, np.nan])
    assert_allclose(rows.expanded().matrix[:2, 1], [2, 3] - subtracts * offsets)
    assert_array_equal(rows.targets(), [2, 3, np.nan])


@pytest.mark.parametrize("exposure", [0, -1])
def test_an_undefined_offset_is_refused(learned, exposure):
    with pytest.raises(bs.DataError, match=r"column 'e', row 1: log\(e\) is undefined"):
        learned("y ~ offset(log(e))", {"y": [1, 1], "e": [1, exposure]})


SHARES = {"won": [1, 0, None, 3, 0], "tried": [4, 2, 5, None, 0], "x": [1, 2, 3, 4, 5]}


def test_a_target_may_be_arithmetic_of_several_columns(learned):
    rows = learned("I(won / tried) ~ .", SHARES, weight="tried")
    assert_array_equal(rows.targets(), [0.25, 0, np.nan, np.nan, np.nan])
    assert rows.design.names == ("Intercept", "x")
    with pytest.raises(bs.DataError, match=r"'won', row 4: I\(won / tried\) is undefined"):
        learned("I(won / tried) ~ x", SHARES)


def test_such_a_target_may_read_dates_and_labels(learned):
    table = {"sent": ["2024-01-01"] * 2, "came": ["2024-01-04"] * 2, "fast": ["no", "yes"]}
    assert_array_equal(learned("I((came - sent) * (fast == 'no')) ~ 1", table).targets(), [3, 0])


def test_y_stands_for_the_column_of_the_target_that_is_no_input():
    table = pd.DataFrame({"before": [1.0, 2, 4, 3], "after": [3.0, 4, 9, 5]})
    expected = np.polyfit(table.before, table.before - table.after, 1)[::-1]
    models = [bs.Regression("I(before - after) ~ before", prior="flat") for _ in range(3)]
    models[0].learn(table)
    models[1].learn(table[["before"]], table.after)
    for row in table.to_dict("records"):
        models[2].learn_one(row)
    for model in models:
        assert_allclose(model.posterior.mean, expected)
    with pytest.raises(bs.FormulaError, match="both sides"):
        bs.Regression("I(before - after) ~ before + after")
