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
