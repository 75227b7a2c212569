"""The step between a series' rows: as the user gives it, or as the rows show it.

Times are ticks: milliseconds since 1970 for dates, and otherwise the numbers themselves.
"""

import datetime as dt
import math
import re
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
# Last working days and the 4-4-5 weeks of retail stay this close to even months.
_MONTH_SLACK = 7.5 * DAY
# If this share of the gaps fit the commonest, the others are slips and not a finer step.
_MOST = 0.9
_FEW_GAPS = 16


class Step(NamedTuple):
    """A step.

    Attributes:
        length: In ticks. For months it is their average, to which times are rounded.
        is_dated: Whether ticks are dates.
        months: How many calendar months it is, or 0 if its length is fixed.
    """

    length: float
    is_dated: bool
    months: int = 0

    @classmethod
    def of_months(cls, months: int) -> "Step":
        return cls(months * MONTH, True, months)

    @classmethod
    def of(cls, every: str | float, is_dated: bool) -> "Step":
        """From a `checked_every`. A bare number is in days, if the times are dates."""
        if not isinstance(every, str):
            return cls(float(max(round(every * DAY), 1) if is_dated else every), is_dated)
        if not is_dated:
            raise DataError(f"every={every!r} is a step for dates, but the times are numbers.")
        if match := _CALENDAR_STEP.fullmatch(every):
            return cls.of_months(int(match[1]) * _MONTHS_IN[match[2].lower()])
        return cls(float(max(round(Span.of("every", every).length * DAY), 1)), True)

    @property
    def every(self) -> str | float:
        """The step as a user would give it."""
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
        cycles = () if not self.is_dated else (DAY, WEEK) if self.length < DAY else (WEEK, YEAR)
        return tuple(cycle / self.length for cycle in cycles if cycle >= 2 * self.length)

    def fits(self, spans: np.ndarray, slack: float | None = None) -> np.ndarray:
        """Whether each length of time is a whole number of steps."""
        off = np.abs(spans - np.rint(spans / self.length) * self.length)
        fitting: np.ndarray = off <= (self.slack if slack is None else slack)
        return fitting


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
        f"{setting('every')} must be a step such as '30min', '1h', '1d', '1w', '1mo', '1q' or "
        f"'1y', or a positive number; got {every!r:.80}."
    )


def day_of_month(ticks: np.ndarray) -> np.ndarray:
    """With 31 for the last day of any month."""
    days = (ticks // DAY).astype(np.int64).view("datetime64[D]")
    months = days.astype("datetime64[M]")
    is_last = (days + 1).astype("datetime64[M]") != months
    return np.where(is_last, 31, (days - months).view(np.int64) + 1)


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
    if is_dated and usual >= 3 * WEEK:
        months = np.rint(sizes / MONTH).astype(np.int64)
        fitting = Step.of_months(1).fits(sizes) & (months > 0)
        # Four weeks and thirty days are close to a month, but they drift through it.
        is_fixed = not (sizes % commonest).any() and not np.array_equal(
            day_of_month(earlier), day_of_month(later)
        )
        if counts[fitting].sum() >= _MOST * len(gaps) and not is_fixed:
            return Step.of_months(_common_divisor(months[fitting], counts[fitting]))
    step = _common_divisor(sizes.astype(np.int64), counts)
    # A true step is not far below the gaps, and given enough of them, is close to the shortest.
    is_near = step >= usual / 30 and (step >= sizes[0] / 4 or len(gaps) < _FEW_GAPS)
    return Step(float(step), is_dated) if is_near else None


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
