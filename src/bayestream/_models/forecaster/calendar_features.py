"""The recurring dates that a row falls on, whose effects `kernels/calendar_effects.py` learns."""

from functools import cache

import numpy as np

from bayestream._models.forecaster.frequency import DAY, periods_of, places_in_months, weekday
from bayestream._models.forecaster.kernels import layout as at

_MONDAY, _FRIDAY = 0, 4
# The day of a leap year on which each month starts.
_MONTH_STARTS = np.cumsum([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30])
# A date this near the end of its month is more often named from there: the 31st is "the last day".
_LAST_DAYS = 2


def dates_of(wall: np.ndarray, span: int) -> np.ndarray:
    """`Steps.dates`, for times on the wall clock whose steps cover so many days."""
    days, rows = np.unique((wall // DAY).astype(np.int64), return_inverse=True)
    month, from_start, from_end = places_in_months(days)
    fortnightly = _coded(at.FORTNIGHT + days % at.FORTNIGHT_DAYS, at.CERTAIN)
    in_year, feasts = _coded(_MONTH_STARTS[month] + from_start, at.CERTAIN), _near_easter(days)
    # Those that come round most often are learned soonest, so they explain a row first.
    if span > 1:
        dates = [fortnightly, _coded(at.YEAR_DAYS + from_start, at.CERTAIN), feasts, in_year]
    else:
        day = weekday(days * DAY)
        # A fifth Monday stands in for the fourth, if what recurs is the last Monday.
        has_fifth = np.where((from_start >= 21) & (from_end >= 7), at.STAYS, at.CERTAIN)
        placement = np.where(from_start >= 28, at.LATER, has_fifth)
        first = at.WEEKDAYS + at.WEEKDAY_DATES * np.maximum(3 - from_start // 7, 0) + day
        monthly, yearly = (_coded(first + 7 * months, placement) for months in (0, 1 + month))
        dates = [fortnightly, *_rolled_days_of_month(days, day), monthly, in_year, feasts, yearly]
    return np.ascontiguousarray(np.vstack(dates).T[rows])


def _coded(entries: np.ndarray, placements: np.ndarray | int) -> np.ndarray:
    return np.asarray(at.PLACEMENTS * entries + placements)


def _days_of_month(days: np.ndarray, placements: np.ndarray) -> np.ndarray:
    """Two dates for each day, counted from the month's start and from its end."""
    _, from_start, from_end = places_in_months(days)
    forward = _coded(at.YEAR_DAYS + from_start, placements)
    backward = _coded(at.YEAR_DAYS + at.MONTH_DAYS + from_end, placements)
    backward[from_end >= at.MONTH_END_DAYS] = at.NO_DATE
    return np.where(from_end < _LAST_DAYS, [backward, forward], [forward, backward])


def _rolled_days_of_month(days: np.ndarray, day: np.ndarray) -> list[np.ndarray]:
    """Each day's own; and for a Friday or a Monday, those of the weekend that it may stand for."""
    way, rolled = (day == _FRIDAY) * 1 - (day == _MONDAY), np.where(day, at.EARLIER, at.LATER)
    beside = (np.where(way, _days_of_month(days + way * gap, rolled), at.NO_DATE) for gap in (1, 2))
    return [_days_of_month(days, np.where(day > _FRIDAY, at.STAYS, at.CERTAIN)), *beside]


def _near_easter(days: np.ndarray) -> np.ndarray:
    years, places = np.unique(periods_of(days * DAY, "Y"), return_inverse=True)
    since = days - np.array([_easter(1970 + year) for year in years.tolist()], dtype=int)[places]
    is_near = (since >= -at.BEFORE_EASTER) & (since <= at.AFTER_EASTER)
    return np.where(is_near, _coded(at.EASTER + since, at.CERTAIN), at.NO_DATE)


@cache
def _easter(year: int) -> int:
    """The Western one, in days since 1970. A year that pandas cannot hold gets another year's."""
    import pandas as pd

    year = min(max(year, pd.Timestamp.min.year + 1), pd.Timestamp.max.year - 1)
    return int((pd.Timestamp(year, 1, 1) + pd.offsets.Easter() - pd.Timestamp(0)).days)
