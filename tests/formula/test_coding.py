"""The quick ways from a column to its levels agree with naming each value in turn."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from bayestream._formula import values
from bayestream._formula.coding import factorise
from bayestream._formula.columns import read_column


def levels_of(source, known=None):
    column = read_column("key", source)
    codes, labels = column.levels() if known is None else column.category_levels(known)
    return [[*labels, None][code] for code in codes]


@pytest.mark.parametrize("rows", [50, 120_000])
@pytest.mark.parametrize(
    "pool",
    [
        np.arange(-5, 5),
        np.int8([-128, 0, 127]),
        np.arange(0, 30, 3, dtype=np.uint16),
        np.array([-(2**63), 7, 2**63 - 1]),
        np.uint64([2**64 - 1, 2**64 - 2]),
        np.array([10**12, 5, -3], ">i8"),
    ],
    ids=str,
)
def test_whole_numbers_are_coded_as_by_sorting(pool, rows):
    array = np.random.default_rng(0).choice(pool, 2 * rows)[::2]
    codes, used = factorise(array)
    expected, positions = np.unique(array, return_inverse=True)
    assert used == expected.tolist()
    assert np.array_equal(codes, positions)


@pytest.mark.parametrize(
    "odd",
    ["c", "é", "e\u0301", " c", "c\u00a0", "", "3.0", "3.05", "a\nb", None, "2024-01-31 09:30"],
)
@pytest.mark.parametrize("holder", [list, pl.Series, pd.Series, pd.Categorical])
def test_one_odd_label_among_plain_ones_is_respelt(odd, holder):
    cells = ["a", "b", "a", odd]
    assert levels_of(holder(cells)) == list(map(values.level, cells))
    assert levels_of(holder(cells), ()) == [values.level_among((), cell) for cell in cells]


def test_a_category_that_no_row_has_is_no_level():
    column = read_column("key", pd.Categorical(["b", None], ["a", "b"]))
    assert column.levels()[1] == [None, "b"]


@pytest.mark.parametrize("dtype", ["datetime64", "timedelta64"])
def test_masked_times_are_days_and_not_nanoseconds(dtype):
    times = np.array([3, 4], f"{dtype}[D]").astype(f"{dtype}[ns]")
    column = read_column("t", np.ma.array(times, mask=[False, True]))
    np.testing.assert_array_equal(column.quantities(column.declared), [3, np.nan])
