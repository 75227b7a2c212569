"""The time index: which step a time falls on, and which times come next.

A `Calendar` has what all series share. A `TimeIndex` adds each series' *clock*, a row of numbers
that sum up its times so far. From those come its month ends, fiscal periods and opening hours.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayestream._formula import calendars
from bayestream._models.forecaster.frequency import (
    DAY,
    MONTH,
    WEEK,
    YEAR,
    Step,
    day_of_month,
    first_days,
    periods_of,
    weekday,
)
from bayestream._models.forecaster.observations import Observations, starts_of

if TYPE_CHECKING:
    import pandas as pd

_MOST_STEPS = 100_000
_LONGEST_HORIZON_YEARS, _LONGEST_GAP_YEARS = 100, 50

# A series' first and latest times; and on the wall clock, its earliest day of the month, the days
# of the week that it has had (as bits, from Monday), and its earliest and latest times of day.
ORIGIN, LATEST, MONTH_DAY, WEEKDAYS, OPENS, CLOSES = range(6)
# How many of its values are 1 or 2, and how many are 0: see `zero_filling.tally`.
SMALL_COUNTS, ZEROS = 6, 7
# How often each of a quarter's three months has ended five weeks or more after the one before.
LONG_MONTHS = slice(8, 11)
BLANK = np.array([np.nan, np.nan, 31, 0, DAY, 0, 0, 0, 0, 0, 0])
# Where absent steps are zeros, a clock is followed by the inputs of its series' last row.
LAST_INPUTS = slice(len(BLANK), None)

_EVERY_DAY, _WORKING_DAYS = 0b1111111, 0b0011111
# A series is closed at times that it has never had, if it has had this share of all the others.
_REGULAR = 0.7
# Fixed dates of so many months would have met a weekend.
_MONTHS_TO_TELL = 10
# Months on one day of the week are fiscal ones if there are so many, and if this share of the long
# ones have the same place in their quarters.
_FISCAL_ROWS, _FISCAL_SHARE = 4, 2 / 3
_FIRST_MONDAY, _A_WINTER_DAY = 4 * DAY, 18_262 * float(DAY)


class Calendar(NamedTuple):
    """How times are read.

    Attributes:
        step: The step that all series share.
        zone: The wall clock that the seasons follow, if any.
        column_zone: The time column's zone, in which times are given back.
    """

    step: Step
    zone: str | None
    column_zone: str | None

    def _steps_in(self, years: int) -> int:
        within = round(years * YEAR / self.step.length) if self.step.is_dated else _MOST_STEPS
        return max(min(within, _MOST_STEPS), 1)

    @property
    def longest_gap(self) -> int:
        return self._steps_in(_LONGEST_GAP_YEARS)

    @property
    def longest_horizon(self) -> int:
        return self._steps_in(_LONGEST_HORIZON_YEARS)

    def wall(self, ticks: np.ndarray) -> np.ndarray:
        """The times that the zone's clocks show, as if they were UTC."""
        if self.zone in (None, "UTC") or not self.step.is_dated:
            return ticks
        shown = np.rint(calendars.local(ticks / DAY, str(self.zone)) * DAY)
        if self.column_zone is None and self.step.length >= DAY:
            # A plain date is that date in every zone.
            return np.where(ticks % DAY == 0, ticks, shown)
        return shown

    def from_wall(self, wall: np.ndarray, is_plain: np.ndarray | bool) -> np.ndarray:
        """Undoes `wall`. An hour that comes twice is the first; one that is skipped, the next."""
        if self.zone in (None, "UTC") or np.all(is_plain):
            return wall
        import pandas as pd

        times = pd.DatetimeIndex(wall.astype(np.int64).ravel().view("datetime64[ms]"))
        placed = times.tz_localize(self.zone, np.ones(len(times), dtype=bool), "shift_forward")
        ticks = placed.tz_convert(None).to_numpy().astype("datetime64[ms]").view(np.int64)
        return np.where(is_plain, wall, ticks.reshape(wall.shape))

    def floor(self, ticks: np.ndarray) -> np.ndarray:
        """The start of each time's step: its midnight, Monday or first of the month."""
        step, wall = self.step, self.wall(ticks)
        if not step.is_dated:
            return np.asarray(np.floor(ticks / step.length + 1e-9) * step.length)
        if step.length < DAY and not step.slack:
            # Such a step is elapsed time, so the hour that comes twice is two steps.
            offset = self.wall(np.array([_A_WINTER_DAY + 1])) - _A_WINTER_DAY - 1
            return np.asarray(ticks - (ticks + offset) % step.length)
        if step.days:
            numbers = step.number_of(wall)
            starts = step.date_of(numbers - (step.date_of(numbers) > wall))
        elif step.months:
            months = periods_of(wall, "M") // step.months * step.months
            starts = first_days(months, "M") * float(DAY)
        else:
            starts = wall - (wall - _FIRST_MONDAY) % step.length
        return self.from_wall(starts, self.column_zone is None and step.length >= DAY)

    def are_offset_labels(self, ticks: np.ndarray) -> bool:
        """Whether distinct, sorted times are whole steps apart, yet not where steps start."""
        first = ticks[:1]
        are_apart = self.fits(first, ticks).all() and np.diff(self.positions(ticks, first)).all()
        return bool(are_apart and self.floor(first) != first)

    def fits(self, earlier: np.ndarray, later: np.ndarray, jitter: float = 0.0) -> np.ndarray:
        """Whether each pair of times is whole steps apart, give or take this share of a step."""
        return self.step.fits(earlier, self.wall(later) if self.step.days else later, jitter)

    def positions(self, ticks: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """The steps from each origin to each time."""
        if self.step.days:
            here, there = (self.step.number_of(self.wall(one)) for one in (ticks, origins))
            return np.asarray(here - there)
        steps: np.ndarray = np.floor((ticks - origins) / self.step.length + 0.5)
        return steps

    def phases(self, ticks: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """`positions` on the wall clock, which the seasons follow."""
        if self.step.length >= DAY:
            return self.positions(ticks, origins)
        return self.positions(self.wall(ticks), self.wall(origins))

    def text(self, tick: float) -> str:
        """A time, for a message."""
        if not self.step.is_dated:
            return f"{tick:.15g}"
        ticks = np.array([tick])
        shown = (
            ticks if self.column_zone is None else self._replace(zone=self.column_zone).wall(ticks)
        )
        text = str(shown.astype(np.int64).view("datetime64[ms]")[0]).replace("T", " ")
        return text.removesuffix(".000").removesuffix(" 00:00:00")

    def as_index(self, ticks: np.ndarray) -> "pd.Index":
        """Times as a user gets them: in the time column's own zone, or as its numbers."""
        import pandas as pd

        if not self.step.is_dated:
            is_whole = (ticks % 1 == 0).all() and (np.abs(ticks) < 2**63).all()
            return pd.Index(ticks.astype(np.int64) if is_whole else ticks)
        times = pd.DatetimeIndex((ticks.astype(np.int64) * 1000).view("datetime64[us]"))
        return times.tz_localize("UTC").tz_convert(self.column_zone) if self.column_zone else times


class TimeIndex(NamedTuple):
    """The times of some series.

    Attributes:
        calendar: The one that they share.
        clocks: A row for each, which starts as `BLANK`.
        rows: How many rows each has learned.
    """

    calendar: Calendar
    clocks: np.ndarray
    rows: np.ndarray

    @property
    def origins(self) -> np.ndarray:
        return self.clocks[:, ORIGIN]

    @property
    def latest(self) -> np.ndarray:
        return self.clocks[:, LATEST]

    def take(self, slots: np.ndarray) -> "TimeIndex":
        return TimeIndex(self.calendar, self.clocks[slots], self.rows[slots])

    def latest_before(self, rows: Observations) -> np.ndarray:
        """For each of rows by series, the latest time that its series has by then; or NaN."""
        before = rows.previous()
        return np.where(before < 0, self.latest[rows.owners], rows.ticks[before])

    def after(self, learned: Observations) -> "TimeIndex":
        """A copy whose clocks have been advanced."""
        index = self._replace(clocks=self.clocks.copy())
        index.advance(learned)
        return index

    def advance(self, learned: Observations) -> None:
        """Move the clocks on, past rows that are sorted by time."""
        if not len(learned.ticks):
            return
        ticks, starts, step = learned.ticks, starts_of(learned.owners), self.calendar.step
        clocks = self.clocks[learned.owners[starts]]
        clocks[:, ORIGIN] = np.fmin(clocks[:, ORIGIN], ticks[starts])
        if step.months == 1:
            clocks[:, LONG_MONTHS] += self._long_months(clocks, ticks, starts)
        clocks[:, LATEST] = np.maximum.reduceat(ticks, starts)
        if step.is_dated:
            wall = self.calendar.wall(ticks)
            days = np.bitwise_or.reduceat(1 << weekday(wall), starts)
            clocks[:, WEEKDAYS] = clocks[:, WEEKDAYS].astype(np.int64) | days
            if step.months:
                earliest = np.minimum.reduceat(day_of_month(wall), starts)
                clocks[:, MONTH_DAY] = np.minimum(clocks[:, MONTH_DAY], earliest)
            for end, pick in ((OPENS, np.minimum), (CLOSES, np.maximum)):
                clocks[:, end] = pick(clocks[:, end], pick.reduceat(wall % DAY, starts))
        self.clocks[learned.owners[starts]] = clocks

    def _long_months(self, clocks: np.ndarray, ticks: np.ndarray, starts: np.ndarray) -> np.ndarray:
        gaps = np.diff(ticks, prepend=np.nan)
        gaps[starts] = ticks[starts] - clocks[:, LATEST]
        long = np.flatnonzero((gaps > 34 * DAY) & (gaps < 43 * DAY))
        series = np.searchsorted(starts, long, "right") - 1
        places = self.calendar.positions(ticks[long], clocks[series, ORIGIN]).astype(np.intp) % 3
        return np.bincount(3 * series + places, minlength=3 * len(starts)).reshape(-1, 3)

    def later(self, series: np.ndarray, ticks: np.ndarray, ahead: np.ndarray) -> np.ndarray:
        """The times so many steps ahead of these, on each series' own days. All three broadcast."""
        calendar, step = self.calendar, self.calendar.step
        if not step.is_dated or step.length < DAY:
            return np.asarray(ticks + ahead * step.length)
        start = calendar.wall(ticks.ravel()).reshape(ticks.shape)
        wall = start + ahead * (step.weeks * WEEK or step.length)
        if step.days:
            wall = step.date_of(step.number_of(start) + ahead) + start % DAY
        elif step.months:
            wall = self._on_usual_day(series, wall) * DAY + start % DAY
            if (weeks := self._fiscal_weeks(series, ticks, ahead)) is not None:
                wall = np.where(np.isnan(weeks), wall, start + weeks * WEEK)
        return calendar.from_wall(wall, (ticks % DAY == 0) & (calendar.column_zone is None))

    def _on_usual_day(self, series: np.ndarray, ticks: np.ndarray) -> np.ndarray:
        """The nearest dates that fall on each series' day of the month, as days."""
        day, weekdays = self.clocks[series, MONTH_DAY].astype(np.int64), self.clocks[:, WEEKDAYS]
        months = periods_of(ticks - (day - 1) * DAY + MONTH / 2, "M")
        firsts, lasts = first_days(months, "M"), first_days(months + 1, "M") - 1
        works = (weekdays[series] == _WORKING_DAYS) & (self.rows[series] >= _MONTHS_TO_TELL)
        dates = np.minimum(firsts + (day - 1), lasts)
        edges = (lasts, day >= 26, "backward"), (firsts, day <= 3, "forward")
        for ends, is_end, way in edges if works.any() else ():
            working = np.busday_offset(ends.view("datetime64[D]"), 0, way)  # type: ignore[call-overload]
            dates = np.where(works & is_end, working.view(np.int64), dates)
        return np.asarray(dates)

    def _fiscal_weeks(
        self, series: np.ndarray, ticks: np.ndarray, ahead: np.ndarray
    ) -> np.ndarray | None:
        """The weeks in so many steps of a 4-4-5 calendar; NaN for a series that is not on one.

        Series on one day of the week share a calendar, so a young one has the oldest's pattern.
        """
        oldest, months = self.clocks[self.rows.argmax()], self.calendar.step.months
        days = int(oldest[WEEKDAYS])
        if days.bit_count() > 1 or self.rows.max() < _FISCAL_ROWS or (months > 1 and months % 3):
            return None
        weeks = ahead * (months // 3 * 13)
        if months == 1:
            long = oldest[LONG_MONTHS]
            if not long.any() or long.max() < _FISCAL_SHARE * long.sum():
                return None
            since_long = self.calendar.positions(ticks, oldest[ORIGIN]) - long.argmax()
            weeks = 4 * ahead + (since_long + ahead) // 3 - since_long // 3
        return np.where(self.clocks[series, WEEKDAYS] == days, weeks, np.nan)

    def steps_until(self, ends: np.ndarray) -> np.ndarray:
        """How many steps each series has after its latest time, up to and including an end."""
        steps = np.maximum(self.calendar.positions(ends, self.latest), 0)
        slack = min(self.calendar.step.length / 3, DAY / 2)
        is_past = self.later(np.arange(len(self.clocks)), self.latest, steps) > ends + slack
        return np.asarray(np.maximum(steps - is_past, 0))

    def _opening_hours(self) -> tuple[np.ndarray, np.ndarray]:
        """The days of the week that each series has, as bits, and the share of a day's hours."""
        clocks, span = self.clocks, self.latest - self.origins
        days = np.where(span > WEEK, clocks[:, WEEKDAYS], _EVERY_DAY).astype(np.int64)
        hours = (clocks[:, CLOSES] - clocks[:, OPENS] + self.calendar.step.length) / DAY
        return days, np.where((span < 2 * DAY) | (hours > 0.9), 1.0, hours)

    def open_share(self) -> np.ndarray:
        """The share of all steps that each series has, if it is regular but closes; otherwise 1."""
        step, span = self.calendar.step, self.latest - self.origins
        if not step.is_dated or DAY % step.length:
            return np.ones(len(self.clocks))
        days, hours = self._opening_hours()
        share = hours * (days[:, None] >> np.arange(7) & 1).mean(axis=1)
        return np.where(self.rows >= _REGULAR * share * span / step.length, share, 1.0)

    def skip_closed(self, ticks: np.ndarray) -> None:
        """In each series' row of next times, pass over the weekends and nights that it closes."""
        length, share = self.calendar.step.length, self.open_share()
        days, hours = self._opening_hours()
        for slot in np.flatnonzero(share < 1):
            weeks = int(ticks.shape[1] * length / share[slot] // WEEK) + 2
            ahead = np.arange(int(weeks * WEEK / length))
            times = self.later(np.array([slot]), ticks[slot, :1], ahead)
            wall, (opens, closes) = self.calendar.wall(times), self.clocks[slot, [OPENS, CLOSES]]
            is_open = (days[slot] >> weekday(wall) & 1).astype(bool)
            if hours[slot] < 1:
                is_open &= (wall % DAY >= opens) & (wall % DAY <= closes)
            if is_open.sum() >= ticks.shape[1]:
                ticks[slot] = times[is_open][: ticks.shape[1]]
