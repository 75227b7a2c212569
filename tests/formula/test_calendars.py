from contextlib import contextmanager
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayestream as bs
from bayestream._formula import public_holidays, values

DAY = pd.Timedelta(days=1)


@pytest.mark.parametrize(
    "zone", ["Europe/London", "Australia/Lord_Howe", "Asia/Kathmandu", "-03:30"]
)
@pytest.mark.parametrize("year", [1965, 2024, 2050])
def test_the_wall_clock_is_that_of_pandas(learned, matrix, zone, year):
    times = pd.date_range(f"{year}-01-01", f"{year}-12-31", freq="30min", tz="UTC")
    # By a zone's name, older pandas takes pytz's rules, which end in 2037.
    wall = times.tz_convert(ZoneInfo(zone) if "/" in zone else zone).tz_localize(None)
    local = f"local(t, '{zone}')"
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


def test_the_day_of_the_month_is_a_category_and_a_number(learned, matrix):
    table = pd.DataFrame({"t": pd.date_range("1969-12-25 23:00", periods=70), "y": 1})
    rows = learned("y ~ 0 + I(day(t) + 0) + day(t)", table)
    assert rows.design.levels["day(t)"] == tuple(map(str, range(1, 32)))
    assert_array_equal(matrix(rows)[:, rows.design.names.index("I(day(t) + 0)")], table.t.dt.day)


def test_each_holiday_has_one_name_in_every_year():
    india = public_holidays.installed("IN")
    days = np.array(["2024-12-25", "2024-12-26", "2031-12-25", "NaT"], "datetime64[D]")
    codes = india.codes(values.days_of_array(days))
    assert [india.names[code] if code >= 0 else None for code in codes] == ["Christmas", None] * 2
    assert not [name for name in india.names if "estimated" in name]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("place", "year"), [("DE", 1985), ("US", 2101), ("IN", 1990)])
def test_a_year_whose_holidays_are_unknown_is_refused(place, year):
    model = bs.Regression(f"y ~ holiday(t, '{place}')").learn({"t": ["2024-01-01"], "y": [1]})
    with pytest.raises(bs.DataError, match=f"column 't', row 1: .* known from .* in {year}"):
        model.learn({"t": ["2024-05-01", f"{year}-05-01"], "y": [1, 2]})
    with pytest.raises(bs.DataError, match="known from"):
        model.predict_one({"t": f"{year}-05-01"})


@pytest.fixture
def sundays_too(monkeypatch):
    """Within it, the installed package takes Sweden's Sundays for holidays, as it once did."""
    import holidays

    def install(sundays):
        monkeypatch.setattr(
            holidays, "country_holidays", lambda *_, **__: holidays.SE(include_sundays=sundays)
        )
        public_holidays.installed.cache_clear()

    @contextmanager
    def installed():
        install(sundays=True)
        yield
        install(sundays=False)

    yield installed
    public_holidays.installed.cache_clear()


DAYS = pd.DataFrame({"t": pd.date_range("2023-01-01", periods=200), "k": "a"})
DAYS["y"] = np.where(DAYS.t.dt.day_of_week == 6, 50, 100)


def swedish():
    return bs.Regression("y ~ holiday(t, 'SE')", prior="flat")


@pytest.mark.parametrize("new", [swedish, lambda: bs.PerKey(swedish(), "k")])
def test_a_saved_model_keeps_its_holidays_under_another_version(sundays_too, new):
    sunday = {"t": "2031-02-09", "k": "a"}
    with sundays_too():
        model = new().learn(DAYS)
        then, blob = model.predict_one(sunday).mean, model.to_bytes()
    assert then < 70 < new().learn(DAYS).predict_one(sunday).mean
    for opened in (bs.from_bytes(blob), new() + bs.from_bytes(blob)):
        again = bs.from_bytes(opened.learn(DAYS).to_bytes())
        assert again.predict_one(sunday).mean == pytest.approx(then)
    with pytest.warns(bs.DataWarning, match="different lists of the holidays of 'SE'"):
        bs.from_bytes(blob) + new().learn(DAYS)


@pytest.mark.parametrize(
    "change",
    [{"years": [2000, 1990]}, {"years": [2000, 2001]}, {"days": {"a": "1 x"}}, {"days": []}],
)
def test_impossible_holidays_are_refused(change):
    design = swedish()._design
    state = design.state()
    state["holidays"]["SE"] |= change
    with pytest.raises(bs.FormatError):
        design.restored(state)


def test_a_saved_list_that_ends_early_goes_on_with_the_installed_one():
    saved = {"years": [2020, 2020], "days": {"Founder's Day": "18300"}}
    days = np.array(["2020-02-08", "2020-07-04", "2021-02-08", "2021-07-04"], "datetime64[D]")
    flags = public_holidays.restored("US", saved).flags(values.days_of_array(days))
    assert_array_equal(flags, [1, 0, 0, 1])
