"""A series' frequency: the step between its rows, as the user gives it or as their gaps show it.

Times are ticks: milliseconds since 1970 for dates, and otherwise the numbers themselves.
"""

import datetime as dt
import math
import re
from collections.abc import Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.errors import DataError, SettingError, setting
from bayestream._models.forgetting import Span

HOUR = 3_600_000
DAY = 24 * HOUR
WEEK = 7 * DAY
YEAR = 365.2425 * DAY
MONTH = YEAR / 12

_MONTHS_IN = {"mo": 1, "month": 1, "q": 3, "quarter": 3, "y": 12, "year": 12}
_CALENDAR_STEP = re.compile(r"\s*([1-9]\d{0,3})\s*(mo|month|q|quarter|y|year)s?\s*", re.IGNORECASE)
_DAYS_OF_MONTH = re.compile(r"\s*((?:\d\d?,){1,3}\d\d?)/mo\s*")
# Weeks that are counted from 1 January, named by their first or by their last days. The year's
# last week is a long one if there are 52, and a short one if there are 53.
_WEEKS_OF_YEAR = {
    "52/y": tuple(range(1, 359, 7)),
    "53/y": tuple(range(1, 366, 7)),
    "52/y-end": (*range(7, 358, 7), 366),
    "53/y-end": (*range(7, 365, 7), 366),
}
# Last working days stay this close to even months. The 4-4-5 weeks of retail stray further, as
# their year has 364 days until it gets a 53rd week.
_MONTH_SLACK, _FISCAL_SLACK = 7.5 * DAY, 14 * DAY
# A fiscal year of 13 periods of four weeks. A 53rd week lengthens one of them.
FOUR_WEEKS = "13/y"
# If this share of the gaps fit the commonest, the others are mistakes and not a finer step.
_MOST = 0.9
_FEW_GAPS = 16


class Step(NamedTuple):
    """A step.

    Attributes:
        length: In ticks. For months it is their average, to which times are rounded.
        is_dated: Whether ticks are dates.
        months: How many calendar months it is, or 0 if its length is fixed.
        days: The days of every month, or of every year, on which steps fall, if that is their rule.
            A day past the end of a month or a year is its last.
        weeks: How many weeks it is, if it is one of a fiscal year's 13 periods.
    """

    length: float
    is_dated: bool
    months: int = 0
    days: tuple[int, ...] = ()
    weeks: int = 0

    @classmethod
    def of_days(cls, days: tuple[int, ...]) -> "Step":
        return cls((YEAR if days[-1] > 31 else MONTH) / len(days), True, 0, days)

    @classmethod
    def of_months(cls, months: int) -> "Step":
        return cls(months * MONTH, True, months)

    @classmethod
    def of(cls, every: str | float, is_dated: bool) -> "Step":
        """From a `checked_every`. A bare number is in days, if the times are dates."""
        if not isinstance(every, str):
            return cls(float(max(round(every * DAY), 1) if is_dated else every), is_dated)
        if not is_dated:
            raise DataError(
                f"{setting('every')} is in units that are for dates, but the times are numbers. "
                "Convert any such as 20240131 to dates."
            )
        if every == FOUR_WEEKS:
            return cls(YEAR / 13, True, weeks=4)
        if every in _WEEKS_OF_YEAR:
            return cls.of_days(_WEEKS_OF_YEAR[every])
        if match := _DAYS_OF_MONTH.fullmatch(every):
            days = tuple(map(int, match[1].split(",")))
            if not _are_even(days):
                raise SettingError("The days are not spread over the month.")
            return cls.of_days(days)
        if match := _CALENDAR_STEP.fullmatch(every):
            return cls.of_months(int(match[1]) * _MONTHS_IN[match[2].lower()])
        return cls(float(max(round(Span.of("every", every).length * DAY), 1)), True)

    @property
    def every(self) -> str | float:
        """The step as a user would give it."""
        if self.weeks:
            return FOUR_WEEKS
        if self.days:
            names = (name for name, days in _WEEKS_OF_YEAR.items() if days == self.days)
            return next(names, ",".join(map(str, self.days)) + "/mo")
        if self.months:
            unit = next(unit for unit in ("y", "q", "mo") if self.months % _MONTHS_IN[unit] == 0)
            return f"{self.months // _MONTHS_IN[unit]}{unit}"
        if self.is_dated:
            return Span.of("every", dt.timedelta(milliseconds=self.length)).setting
        return int(self.length) if self.length.is_integer() else self.length

    @property
    def slack(self) -> float:
        """How far a regular time may be from a whole step: months differ, and clocks change."""
        if self.months:
            return _MONTH_SLACK
        return HOUR if self.is_dated and self.length >= 3 * HOUR else 0.0

    @property
    def usual_seasons(self) -> tuple[float, ...]:
        if self.months:
            return (12 / self.months,) if self.months <= 6 else ()
        if self.days or self.weeks:
            return (float(round(YEAR / self.length)),)
        cycles = () if not self.is_dated else (DAY, WEEK) if self.length < DAY else (WEEK, YEAR)
        return tuple(cycle / self.length for cycle in cycles if cycle >= 2 * self.length)

    def fits(self, earlier: np.ndarray, later: np.ndarray, jitter: float = 0.0) -> np.ndarray:
        """Whether each pair of times is whole steps apart, give or take this share of a step."""
        if self.days:
            off = np.abs(later - self.date_of(self.number_of(later)))
            return np.asarray(off < max(DAY, jitter * self.length))
        spans = later - earlier
        off = np.abs(spans - np.rint(spans / self.length) * self.length)
        are_weeks = (spans + HOUR) % WEEK <= 2 * HOUR
        is_fiscal = bool(self.months or self.weeks) and are_weeks & (off <= _FISCAL_SLACK)
        return np.asarray((off <= max(self.slack, jitter * self.length)) | is_fiscal)

    def date_of(self, numbers: np.ndarray) -> np.ndarray:
        """The ticks of steps on given `days`, which are numbered from 1970."""
        cycles, places = np.divmod(numbers.astype(np.int64), len(self.days))
        unit = "Y" if self.days[-1] > 31 else "M"
        days = first_days(cycles, unit) + np.array(self.days)[places] - 1
        return np.asarray(np.minimum(days, first_days(cycles + 1, unit) - 1) * float(DAY))

    def number_of(self, ticks: np.ndarray) -> np.ndarray:
        """The nearest step on given `days`, which undoes `date_of`."""
        dates = np.nan_to_num(ticks // DAY * DAY)
        numbers = np.rint((dates - (self.days[0] - 1) * DAY) / self.length)
        for move in (1, -1, 1, -1):
            distance, moved = (np.abs(dates - self.date_of(numbers + by)) for by in (0, move))
            numbers += move * (moved < distance)
        return np.where(np.isnan(ticks), np.nan, numbers)


def first_days(periods: np.ndarray, unit: str) -> np.ndarray:
    """The first day of each month (M) or year (Y). Both are counted from 1970."""
    return periods.astype(f"datetime64[{unit}]").astype("datetime64[D]").view(np.int64)


def periods_of(ticks: np.ndarray, unit: str) -> np.ndarray:
    """The month (M) or year (Y) that each time is in, counted from 1970."""
    days = (ticks // DAY).astype(np.int64).view("datetime64[D]")
    return days.astype(f"datetime64[{unit}]").view(np.int64)


def places_in_months(days: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each day's month, and its distance from that month's first day and last, all from 0."""
    months = periods_of(days * DAY, "M")
    return months % 12, days - first_days(months, "M"), first_days(months + 1, "M") - days - 1


def day_of_month(ticks: np.ndarray) -> np.ndarray:
    """With 31 for the last day of any month."""
    _, from_start, from_end = places_in_months((ticks // DAY).astype(np.int64))
    return np.where(from_end, from_start + 1, 31)


def weekday(ticks: np.ndarray) -> np.ndarray:
    """From 0 for Monday."""
    return (ticks // DAY + 3).astype(np.int64) % 7


def _are_even(days: tuple[int, ...]) -> bool:
    """Whether days of the month divide it into periods of about one length."""
    lengths = np.diff([*days, days[0] + 30]) * len(days) / 30
    return days[0] >= 1 and days[-1] <= 31 and bool((np.abs(lengths - 1) < 0.3).all())


def checked_every(every: Any) -> str | float | None:
    """The setting, in one spelling for each step."""
    if every is None:
        return None
    if isinstance(every, Real) and not isinstance(every, bool) and 0 < float(every) < 1e15:
        return float(every)
    try:
        if isinstance(every, dt.timedelta | np.timedelta64):
            every = Span.of("every", every).setting
        if isinstance(every, str):
            return Step.of(every, True).every
    except (SettingError, OverflowError):
        pass
    raise SettingError(
        f"{setting('every')} must be a step such as '30min', '1h', '1d', '1w', '1mo', '1q', "
        f"'1y' or '1,16/mo', or a positive number; got {every!r:.80}."
    )


def step_between(earlier: np.ndarray, later: np.ndarray, is_dated: bool) -> Step | None:
    """The step that these pairs of neighbouring times show; None if they are too irregular."""
    gaps = later - earlier
    if is_dated and gaps.min() >= DAY - HOUR:
        days = np.rint(gaps / DAY) * DAY
        gaps = np.where(np.abs(gaps - days) <= HOUR, days, gaps)
    sizes, counts = np.unique(gaps, return_counts=True)
    if (sizes != np.rint(sizes)).any() or sizes[-1] > 2**53:
        return None
    commonest, usual = sizes[counts.argmax()], np.median(gaps)
    has_53rd_weeks = commonest == 4 * WEEK and (sizes % commonest == WEEK).any()
    if is_dated and has_53rd_weeks and counts[sizes % commonest == 0].sum() >= _MOST * len(gaps):
        return Step.of(FOUR_WEEKS, True)
    if is_dated and usual >= 3 * WEEK:
        months = np.rint(sizes / MONTH).astype(np.int64)
        fitting = Step.of_months(1).fits(0 * sizes, sizes) & (months > 0)
        # Four weeks and thirty days are close to a month, but they drift through it.
        is_fixed = not (sizes % commonest).any() and not np.array_equal(
            day_of_month(earlier), day_of_month(later)
        )
        if counts[fitting].sum() >= _MOST * len(gaps) and not is_fixed:
            return Step.of_months(_common_divisor(months[fitting], counts[fitting]))
    if is_dated and sizes[0] >= DAY and 6 * DAY <= usual <= 17 * DAY and (sizes % commonest).any():
        dates = np.unique(np.append(earlier, later) // DAY * DAY)
        for periodic in _steps_on_days(dates):
            if periodic.fits(dates, dates).all():
                return periodic
    step = _common_divisor(sizes.astype(np.int64), counts)
    # A true step is not far below the gaps, and given enough of them, is close to the shortest.
    is_near = step >= usual / 30 and (step >= sizes[0] / 4 or len(gaps) < _FEW_GAPS)
    return Step(float(step), is_dated) if is_near else None


def _steps_on_days(dates: np.ndarray) -> Iterator[Step]:
    """The steps on given days that these dates might have."""
    yield from map(Step.of_days, _WEEKS_OF_YEAR.values())
    days = places_in_months(dates // DAY)[1] + 1
    ends = days[days >= 28].astype(int).tolist()
    # The 28th to the 31st are one rule: the month's last day, or else the latest of them.
    last = 31 if (day_of_month(dates)[days >= 28] == 31).all() else max(ends)
    seen = (*np.unique(days[days < 28]).astype(int).tolist(), *[last] * bool(ends))
    if 2 <= len(seen) <= 4 and len(dates) > len(seen) and _are_even(seen):
        yield Step.of_days(seen)


def _common_divisor(sizes: np.ndarray, counts: np.ndarray) -> int:
    commonest = int(sizes[counts.argmax()])
    if counts[sizes % commonest == 0].sum() >= _MOST * counts.sum():
        return commonest
    return math.gcd(*sizes.tolist())


def looks_like_dates(numbers: np.ndarray) -> bool:
    """Whether whole numbers are all such as 202401 or 20240131, and cross into another year."""
    for scale in (1, 100):
        years, months = np.divmod(numbers // scale, 100)
        if years.min() >= 1800 and years.max() <= 2200 and 1 <= months.min() <= months.max() <= 12:
            return bool(years.max() > years.min() or (scale > 1 and months.max() > months.min()))
    return False
