import sys
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from bayestream._formula.single_row import UNUSUAL, RowReader

TABLE = pd.DataFrame(
    {
        "x": [1.0, 2, 3, None],
        "z": [4, 5, 6, 7],
        "g": ["a", "b", None, "a"],
        "t": ["2024-07-04T03:00", "2024-07-04T12:00", "2024-07-06", "2024-12-25T23:00"],
        "y": [1.0, 0, 1, 0],
        "said": ["yes", "No", "no", "yes"],
    }
)


def to_learn(reader, row):
    """The numbers that a kernel gets, or None if the row takes the long way."""
    try:
        is_complete = reader.learning.expand(*reader.to_learn(row, None, None))
    except UNUSUAL:
        return None
    return reader.learning.inputs.copy() if is_complete else None


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z",
        "y ~ x * g + offset(log(z))",
        "y ~ s(log(z), x)",
        "y ~ hour(local(t, 'America/New_York')) + holiday(t, 'US') + fourier(t, 7, 1)",
        "y ~ g + I(g == 'a') + I(said != 'yes')",
        "said ~ z",
        "I(said == 'no') ~ z",
    ],
)
def test_a_dict_gives_the_inputs_that_a_table_does(learned, formula):
    rows = learned(formula, TABLE, missing="indicate", yes_no=True)
    reader, expected = RowReader(rows.design), np.array([column.array for column in rows.inputs]).T
    records = TABLE.to_dict("records")
    assert_array_equal([to_learn(reader, row) for row in records], expected)
    assert_array_equal([reader.to_predict(row) for row in records], expected[:, :-2])


@pytest.mark.parametrize(
    ("formula", "change"),
    [
        ("y ~ s(z)", {"z": 7.5}),
        ("y ~ weekday(t)", {"t": "2024-07-07"}),
        ("y ~ offset(log(z))", {"z": -1}),
        ("y ~ (1 | g)", {}),
        ("said ~ z", {"said": "true"}),
        ("y ~ x + z", {"z": np.timedelta64(5, "ns")}),
        ("y ~ x + z", {"z": np.datetime64(5, "ns")}),
        ("y ~ z", {"y": np.timedelta64(5, "ns")}),
    ],
)
def test_an_unusual_row_takes_the_long_way(learned, formula, change):
    reader = RowReader(learned(formula, TABLE, yes_no=True).design)
    assert to_learn(reader, TABLE.to_dict("records")[0] | change) is None


@pytest.mark.parametrize(
    "value", [3, np.int8(3), np.uint64(3), np.float32(3), np.float64(3), Fraction(3), np.array(3.0)]
)
def test_a_number_of_any_type_takes_the_short_way(learned, value):
    reader = RowReader(learned("y ~ z + I(z ** 2)", TABLE).design)
    assert_array_equal(to_learn(reader, {"z": value, "y": value}), [3, 3, 1])


@pytest.mark.parametrize("value", ["3", b"3", None, pd.NA, 3j, 10**400, [3], np.ones(2), np.inf])
def test_what_is_no_finite_number_takes_the_long_way_and_is_not_kept_alive(learned, value):
    reader = RowReader(learned("y ~ z", TABLE).design)
    row = {"z": value, "y": 1.0}
    references = sys.getrefcount(value)
    assert [to_learn(reader, row) is None for _ in range(100)] == [True] * 100
    assert abs(sys.getrefcount(value) - references) < 50


@pytest.mark.parametrize("columns", [[0], [0, 1], [1, "g", 0]])
def test_whole_numbers_are_keys_as_good_as_their_names(learned, columns):
    table = TABLE.rename(columns={"z": 0, "x": 1})[[*columns, "y"]].dropna()
    rows = learned("y ~ .", table.rename(columns=str))
    reader, expected = RowReader(rows.design), np.array([column.array for column in rows.inputs]).T
    for spelled in (table, table.rename(columns=str)):
        records = spelled.to_dict("records")
        assert_array_equal([to_learn(reader, row) for row in records], expected)
