import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayestream as bs
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT, NO_TARGET

NAN = np.nan
TABLE = pd.DataFrame(
    {
        "a": [1.0, 2, NAN, 4, NAN, 7],
        "b": [5.0, 3, 2, NAN, NAN, 1],
        "g": ["p", "q", "p", None, "q", "p"],
        "t": ["2024-01-01", "2024-01-02", None, "2024-01-07", "2024-01-08", None],
        "y": 1.0,
    }
)
A, B, NO_A, NO_B = TABLE.a.fillna(0), TABLE.b.fillna(0), TABLE.a.isna(), TABLE.b.isna()


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("poly(a, 2)", {"a": A, "a^2": A**2, "missing(a)": NO_A}),
        ("log(a) + a", {"log(a)": np.log(TABLE.a).fillna(0), "missing(a)": NO_A, "a": A}),
        ("a:log(a)", {"a:log(a)": A * np.log(TABLE.a).fillna(0), "missing(a)": NO_A}),
        ("I(a < b)", {"I(a < b)": TABLE.a < TABLE.b, "missing(a, b)": NO_A | NO_B}),
        (
            "a:b",
            {
                "a:b": A * B,
                "a:missing(b)": A * NO_B,
                "missing(a):b": NO_A * B,
                "missing(a):missing(b)": NO_A & NO_B,
            },
        ),
        ("g", {"g[(missing)]": TABLE.g.isna(), "g[p]": TABLE.g == "p", "g[q]": TABLE.g == "q"}),
        ("I(g != 'p')", {"I(g != 'p')": TABLE.g == "q", "missing(g)": TABLE.g.isna()}),
        ("holiday(t, 'US')", {"holiday(t, 'US')": A == 1, "missing(t)": TABLE.t.isna()}),
        ("month(t)", {"month(t)[Jan]": TABLE.t.notna(), "month(t)[(missing)]": TABLE.t.isna()}),
    ],
)
def test_being_missing_gets_columns_of_its_own(learned, matrix, terms, expected):
    rows = learned(f"y ~ {terms} - 1", TABLE, missing="indicate")
    design = rows.design
    assert [design.names[at] for at in design.display_order] == list(expected)
    assert_allclose(matrix(rows).T[design.display_order], np.array([*expected.values()], float))
    assert not rows.status.any()
    assert rows.missing_by_column() == {}


def test_a_smooth_is_zero_where_its_argument_is_missing(learned, matrix):
    rows = learned("y ~ s(a, b)", TABLE, missing="indicate")
    sums = [matrix(rows)[:, smooth.columns].sum(axis=1) for smooth in rows.design.smooths]
    assert_allclose(sums, np.array([~NO_A, ~NO_B, ~NO_A & ~NO_B], float))
    assert np.array(rows.design.names)[rows.design.indicators].tolist() == [
        "missing(a)",
        "missing(b)",
    ]


def test_no_column_appears_until_a_value_is_missing(learned):
    assert learned("y ~ a * g", TABLE[:2], missing="indicate").design.names == (
        learned("y ~ a * g", TABLE[:2]).design.names
    )


def test_the_target_the_time_and_an_offset_are_still_needed(learned):
    table = TABLE.assign(y=[1, 1, NAN, 1, 1, 1])
    rows = learned("y ~ a + offset(b)", table, missing="indicate")
    assert_array_equal(rows.status, [COMPLETE, COMPLETE, NO_TARGET, NO_INPUT, NO_INPUT, COMPLETE])
    assert learned("y ~ a", table, time="t", missing="indicate").status[5] == NO_INPUT


@pytest.mark.parametrize(("terms", "value"), [("a", np.inf), ("log(a)", -1), ("I(log(a) > 0)", -1)])
def test_a_bad_value_is_not_taken_for_a_missing_one(learned, terms, value):
    with pytest.raises(bs.DataError, match="column 'a', row 1"):
        learned(f"y ~ {terms}", {"a": [NAN, value], "y": [1, 1]}, missing="indicate")


@pytest.mark.parametrize("terms", ["a * b * g", "s(.)", "s(a):g + weekday(t) + I(a / b)"])
@pytest.mark.parametrize("first", range(6))
def test_columns_convert_exactly_from_any_first_row(learned, matrix, terms, first):
    table = TABLE.iloc[np.roll(np.arange(6), -first)]
    design = Design(f"y ~ {terms}", missing="indicate")
    whole, held = learned(design, table), np.zeros((0, design.size))
    for row in range(6):
        rows = learned(design, table[row : row + 1])
        held = np.vstack([design.conversion_to(rows.design).apply(held), matrix(rows)])
        design = Design(design.text, missing="indicate").restored(rows.design.state())
        assert_allclose(matrix(rows.under(whole.design))[0], matrix(whole)[row])
    assert design.state() == whole.design.state()
    assert_allclose(held, matrix(whole), atol=1e-12)
