import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayestream as bs

DAY = pd.Timedelta(days=1)


@pytest.mark.parametrize(
    "zone", ["Europe/London", "Australia/Lord_Howe", "Asia/Kathmandu", "-03:30"]
)
@pytest.mark.parametrize("year", [1965, 2024, 2050])
def test_the_wall_clock_is_that_of_pandas(learned, matrix, zone, year):
    times = pd.date_range(f"{year}-01-01", f"{year}-12-31", freq="30min", tz="UTC")
    wall, local = times.tz_convert(zone).tz_localize(None), f"local(t, '{zone}')"
    terms = [local, *(f"I({name}({local}) + 0)" for name in ("hour", "weekday", "month"))]
    rows = learned(f"y ~ 0 + {' + '.join(terms)}", {"t": times, "y": np.zeros(len(times))})
    days, *parts = matrix(rows).T[rows.design.display_order]
    assert_allclose(days, (wall - pd.Timestamp(0)) / DAY, rtol=0, atol=1e-9)
    assert_array_equal(parts, [wall.hour, wall.day_of_week, wall.month])


def test_calendar_categories_are_in_the_calendars_order(learned, matrix):
    table = {"t": ["2024-04-07T10:00", "2024-02-02T09:59:59", "2024-01-01T02:00"], "y": [1, 2, 3]}
    rows = learned("y ~ 0 + weekday(t) + month(t) + C(hour(t)) + I(weekday(t) == 'Sun')", table)
    assert rows.design.levels == {
        "weekday(t)": ("Mon", "Fri", "Sun"),
        "month(t)": ("Jan", "Feb", "Apr"),
        "hour(t)": ("2", "9", "10"),
    }
    assert_array_equal(matrix(rows)[0, rows.design.display_order], [0, 0, 1] * 3 + [1])


@pytest.mark.parametrize(("place", "expected"), [("AU", [1, 0, 0]), ("AU-VIC", [1, 1, 0])])
def test_holidays_are_those_of_the_place(learned, matrix, place, expected):
    # Christmas Day, the Melbourne Cup, and the day after it.
    table = {"t": ["2041-12-25T23:59", "2024-11-05", "2024-11-06"], "y": [0, 0, 0]}
    assert_array_equal(matrix(learned(f"y ~ holiday(t, '{place}')", table))[:, 1], expected)


def test_a_number_has_no_hour(learned):
    with pytest.raises(bs.DataError, match="column 't', row 0: expected dates"):
        learned("y ~ hour(t)", {"t": [1_700_000_000], "y": [1]})
