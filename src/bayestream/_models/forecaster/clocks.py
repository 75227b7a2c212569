"""Each series' own clock: where its rows fall on it, and which times come next."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayestream._formula import calendars
from bayestream._models.forecaster.steps import (
    DAY,
    MONTH,
    WEEK,
    YEAR,
    Step,
    day_of_month,
    first_days,
    periods_of,
)

if TYPE_CHECKING:
    import pandas as pd

MOST_STEPS = 100_000
LONGEST_HORIZON_YEARS, LONGEST_GAP_YEARS = 100, 50

# A series' first and latest times; and on the wall clock, its earliest day of the month, the days
# of the week that it has had (as bits, from Monday), and its earliest and latest times of day.
ORIGIN, LATEST, MONTH_DAY, WEEKDAYS, OPENS, CLOSES = range(6)
# How many of its values are 1 or 2, and how many are 0: see `zeros.look_stripped`.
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


def weekday(ticks: np.ndarray) -> np.ndarray:
    return (ticks // DAY + 3).astype(np.int64) % 7


class Calendar(NamedTuple):
    """How times are read.

    Attributes:
        step: The step that all series share.
        zone: The wall clock that the seasons follow, if any.
        own_zone: The time column's zone, in which times are given back.
    """

    step: Step
    zone: str | None
    own_zone: str | None

    def most_steps(self, years: int) -> int:
        within = round(years * YEAR / self.step.length) if self.step.is_dated else MOST_STEPS
        return max(min(within, MOST_STEPS), 1)

    def wall(self, ticks: np.ndarray) -> np.ndarray:
        if self.zone in (None, "UTC") or not self.step.is_dated:
            return ticks
        shown = np.rint(calendars.local(ticks / DAY, str(self.zone)) * DAY)
        if self.own_zone is None and self.step.length >= DAY:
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
            starts = first_days(periods_of(wall, "M") // step.months * step.months, "M") * float(
                DAY
            )
        else:
            starts = wall - (wall - _FIRST_MONDAY) % step.length
        return self.from_wall(starts, self.own_zone is None and step.length >= DAY)

    def are_other_labels(self, ticks: np.ndarray) -> bool:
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
        if self.step.length >= DAY:
            return self.positions(ticks, origins)
        return self.positions(self.wall(ticks), self.wall(origins))

    def text(self, tick: float) -> str:
        """A time, for a message."""
        if not self.step.is_dated:
            return f"{tick:.15g}"
        ticks = np.array([tick])
        shown = ticks if self.own_zone is None else self._replace(zone=self.own_zone).wall(ticks)
        text = str(shown.astype(np.int64).view("datetime64[ms]")[0]).replace("T", " ")
        return text.removesuffix(".000").removesuffix(" 00:00:00")

    def noted(
        self, clocks: np.ndarray, ticks: np.ndarray, values: np.ndarray, starts: np.ndarray
    ) -> np.ndarray:
        """These clocks once each has learned its run of the sorted times and values."""
        clocks = clocks.copy()
        clocks[:, ORIGIN] = np.fmin(clocks[:, ORIGIN], ticks[starts])
        if self.step.months == 1:
            clocks[:, LONG_MONTHS] += self._long_months(clocks, ticks, starts)
        clocks[:, LATEST] = np.maximum.reduceat(ticks, starts)
        clocks[:, SMALL_COUNTS] += np.add.reduceat((values == 1) | (values == 2), starts)
        clocks[:, ZEROS] += np.add.reduceat(values == 0, starts)
        if self.step.is_dated:
            wall = self.wall(ticks)
            days = np.bitwise_or.reduceat(1 << weekday(wall), starts)
            clocks[:, WEEKDAYS] = clocks[:, WEEKDAYS].astype(np.int64) | days
            if self.step.months:
                earliest = np.minimum.reduceat(day_of_month(wall), starts)
                clocks[:, MONTH_DAY] = np.minimum(clocks[:, MONTH_DAY], earliest)
            for end, pick in ((OPENS, np.minimum), (CLOSES, np.maximum)):
                clocks[:, end] = pick(clocks[:, end], pick.reduceat(wall % DAY, starts))
        return clocks

    def _long_months(self, clocks: np.ndarray, ticks: np.ndarray, starts: np.ndarray) -> np.ndarray:
        gaps = np.diff(ticks, prepend=np.nan)
        gaps[starts] = ticks[starts] - clocks[:, LATEST]
        long = np.flatnonzero((gaps > 34 * DAY) & (gaps < 43 * DAY))
        series = np.searchsorted(starts, long, "right") - 1
        places = self.positions(ticks[long], clocks[series, ORIGIN]).astype(np.intp) % 3
        return np.bincount(3 * series + places, minlength=3 * len(starts)).reshape(-1, 3)

    def later(
        self,
        clocks: np.ndarray,
        rows: np.ndarray,
        series: np.ndarray,
        ticks: np.ndarray,
        ahead: np.ndarray,
    ) -> np.ndarray:
        """The times so many steps after others, on each series' own days.

        Args:
            clocks: Those of all the series.
            rows: How many rows each has learned.
            series: Whose each time is. This and the next two broadcast together.
            ticks: The times.
            ahead: The numbers of steps.
        """
        step = self.step
        if not step.is_dated or step.length < DAY:
            return np.asarray(ticks + ahead * step.length)
        start = self.wall(ticks.ravel()).reshape(ticks.shape)
        wall = start + ahead * (step.weeks * WEEK or step.length)
        if step.days:
            wall = step.date_of(step.number_of(start) + ahead) + start % DAY
        elif step.months:
            wall = _on_their_days(wall, clocks, rows, series) * DAY + start % DAY
            if (weeks := self._fiscal_weeks(clocks, rows, series, ticks, ahead)) is not None:
                wall = np.where(np.isnan(weeks), wall, start + weeks * WEEK)
        return self.from_wall(wall, (ticks % DAY == 0) & (self.own_zone is None))

    def _fiscal_weeks(
        self,
        clocks: np.ndarray,
        rows: np.ndarray,
        series: np.ndarray,
        ticks: np.ndarray,
        ahead: np.ndarray,
    ) -> np.ndarray | None:
        """The weeks in so many steps of a 4-4-5 calendar; NaN for a series that is not on one.

        Series on one day of the week share a calendar, so a young one has the others' pattern.
        """
        oldest, months = int(rows.argmax()), self.step.months
        days = int(clocks[oldest, WEEKDAYS])
        if days.bit_count() > 1 or rows[oldest] < _FISCAL_ROWS or (months > 1 and months % 3):
            return None
        weeks = ahead * (months // 3 * 13)
        if months == 1:
            long = clocks[oldest, LONG_MONTHS]
            if not long.any() or long.max() < _FISCAL_SHARE * long.sum():
                return None
            since_long = self.positions(ticks, clocks[oldest, ORIGIN]) - long.argmax()
            weeks = 4 * ahead + (since_long + ahead) // 3 - since_long // 3
        return np.where(clocks[series, WEEKDAYS] == days, weeks, np.nan)

    def steps_until(self, clocks: np.ndarray, rows: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """How many steps each series has after its latest time, up to and including an end."""
        latest, series = clocks[:, LATEST], np.arange(len(clocks))
        steps = np.maximum(self.positions(ends, latest), 0)
        slack = min(self.step.length / 3, DAY / 2)
        is_past = self.later(clocks, rows, series, latest, steps) > ends + slack
        return np.asarray(np.maximum(steps - is_past, 0))

    def next_times(
        self, clocks: np.ndarray, rows: np.ndarray, passed: np.ndarray, steps: int, closes: bool
    ) -> np.ndarray:
        """Each series' next times, of shape (series, steps).

        Args:
            clocks: Those of all the series.
            rows: How many rows each has learned.
            passed: How many steps each passes over first.
            steps: How many times.
            closes: Whether to leave out the weekends and nights of series that never have them.
        """
        series, ahead = np.arange(len(clocks))[:, None], passed[:, None] + np.arange(1, steps + 1)
        ticks = self.later(clocks, rows, series, clocks[:, [LATEST]], ahead)
        if closes:
            self._skip_closed(ticks, clocks, rows)
        return ticks

    def as_index(self, ticks: np.ndarray) -> "pd.Index":
        """Times as a user gets them: in the time column's own zone, or as its numbers."""
        import pandas as pd

        if not self.step.is_dated:
            is_whole = (ticks % 1 == 0).all() and (np.abs(ticks) < 2**63).all()
            return pd.Index(ticks.astype(np.int64) if is_whole else ticks)
        times = pd.DatetimeIndex((ticks.astype(np.int64) * 1000).view("datetime64[us]"))
        return times.tz_localize("UTC").tz_convert(self.own_zone) if self.own_zone else times

    def _opening_hours(self, clocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The days of the week that each series has, as bits, and the share of a day's hours."""
        span = clocks[:, LATEST] - clocks[:, ORIGIN]
        days = np.where(span > WEEK, clocks[:, WEEKDAYS], _EVERY_DAY).astype(np.int64)
        hours = (clocks[:, CLOSES] - clocks[:, OPENS] + self.step.length) / DAY
        return days, np.where((span < 2 * DAY) | (hours > 0.9), 1.0, hours)

    def open_share(self, clocks: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The share of all steps that each series has, if it is regular but closes; otherwise 1."""
        length, span = self.step.length, clocks[:, LATEST] - clocks[:, ORIGIN]
        if not self.step.is_dated or DAY % length:
            return np.ones(len(clocks))
        days, hours = self._opening_hours(clocks)
        share = hours * (days[:, None] >> np.arange(7) & 1).mean(axis=1)
        return np.where(rows >= _REGULAR * share * span / length, share, 1.0)

    def _skip_closed(self, ticks: np.ndarray, clocks: np.ndarray, rows: np.ndarray) -> None:
        """Pass over the weekends and nights of series that are regular and never have them."""
        length, share = self.step.length, self.open_share(clocks, rows)
        days, hours = self._opening_hours(clocks)
        for at in np.flatnonzero(share < 1):
            weeks = int(ticks.shape[1] * length / share[at] // WEEK) + 2
            ahead = np.arange(int(weeks * WEEK / length))
            times = self.later(clocks, rows, np.array([at]), ticks[at, :1], ahead)
            wall = self.wall(times)
            is_open = (days[at] >> weekday(wall) & 1).astype(bool)
            if hours[at] < 1:
                is_open &= (wall % DAY >= clocks[at, OPENS]) & (wall % DAY <= clocks[at, CLOSES])
            if is_open.sum() >= ticks.shape[1]:
                ticks[at] = times[is_open][: ticks.shape[1]]


def _on_their_days(
    ticks: np.ndarray, clocks: np.ndarray, rows: np.ndarray, series: np.ndarray
) -> np.ndarray:
    """The nearest dates that fall on each series' day of the month, as days."""
    day = clocks[series, MONTH_DAY].astype(np.int64)
    months = periods_of(ticks - (day - 1) * DAY + MONTH / 2, "M")
    firsts, lasts = first_days(months, "M"), first_days(months + 1, "M") - 1
    works = (clocks[series, WEEKDAYS] == _WORKING_DAYS) & (rows[series] >= _MONTHS_TO_TELL)
    dates = np.minimum(firsts + (day - 1), lasts)
    if works.any():
        for ends, is_end, way in ((lasts, day >= 26, "backward"), (firsts, day <= 3, "forward")):
            working = np.busday_offset(ends.view("datetime64[D]"), 0, way)  # type: ignore[call-overload]
            dates = np.where(works & is_end, working.view(np.int64), dates)
    return np.asarray(dates)
