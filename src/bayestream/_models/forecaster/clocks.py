"""Each series' own clock: where its rows fall on it, and which times come next."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayestream._formula import calendars
from bayestream._models.forecaster.steps import DAY, MONTH, WEEK, YEAR, Step, day_of_month

if TYPE_CHECKING:
    import pandas as pd

MOST_STEPS = 100_000
LONGEST_HORIZON_YEARS, LONGEST_GAP_YEARS = 100, 50

# A series' first and latest times; and on the wall clock, its earliest day of the month, the days
# of the week that it has had (as bits, from Monday), and its earliest and latest times of day.
ORIGIN, LATEST, MONTH_DAY, WEEKDAYS, OPENS, CLOSES = range(6)
BLANK = np.array([np.nan, np.nan, 31, 0, DAY, 0])

_EVERY_DAY, _WORKING_DAYS = 0b1111111, 0b0011111
# A series is closed at times that it has never had, if it has had this share of all the others.
_REGULAR = 0.7
# Fixed dates of so many months would have met a weekend.
_MONTHS_TO_TELL = 10


def _weekday(ticks: np.ndarray) -> np.ndarray:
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

    def positions(self, ticks: np.ndarray, origins: np.ndarray) -> np.ndarray:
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

    def noted(self, clocks: np.ndarray, ticks: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """These clocks once each has learned its run of the sorted times."""
        clocks = clocks.copy()
        clocks[:, ORIGIN] = np.fmin(clocks[:, ORIGIN], ticks[starts])
        clocks[:, LATEST] = np.maximum.reduceat(ticks, starts)
        if self.step.is_dated:
            wall = self.wall(ticks)
            days = np.bitwise_or.reduceat(1 << _weekday(wall), starts)
            clocks[:, WEEKDAYS] = clocks[:, WEEKDAYS].astype(np.int64) | days
            if self.step.months:
                earliest = np.minimum.reduceat(day_of_month(wall), starts)
                clocks[:, MONTH_DAY] = np.minimum(clocks[:, MONTH_DAY], earliest)
            for end, pick in ((OPENS, np.minimum), (CLOSES, np.maximum)):
                clocks[:, end] = pick(clocks[:, end], pick.reduceat(wall % DAY, starts))
        return clocks

    def next_times(self, clocks: np.ndarray, rows: np.ndarray, steps: int) -> "pd.Index":
        """The next times of each series in turn, given how many rows each has learned."""
        import pandas as pd

        latest, ahead = clocks[:, [LATEST]], np.arange(1, steps + 1) * self.step.length
        if not self.step.is_dated:
            numbers = (latest + ahead).ravel()
            is_whole = (numbers % 1 == 0).all() and (np.abs(numbers) < 2**63).all()
            return pd.Index(numbers.astype(np.int64) if is_whole else numbers)
        on_wall = self.step.length >= DAY
        start = self.wall(latest[:, 0])[:, None] if on_wall else latest
        ticks = start + ahead
        if self.step.months:
            ticks = _on_their_days(ticks, clocks, rows) * DAY + start % DAY
        elif DAY % self.step.length == 0:
            self._skip_closed(ticks, clocks, rows, on_wall)
        times = pd.DatetimeIndex((ticks.astype(np.int64).ravel() * 1000).view("datetime64[us]"))
        if on_wall and self.zone is not None:
            first_of_two = np.ones(len(times), dtype=bool)
            placed = times.tz_localize(self.zone, first_of_two, "shift_forward").tz_convert(None)
            is_plain = np.repeat((latest[:, 0] % DAY == 0) & (self.own_zone is None), steps)
            times = times.where(is_plain, placed)
        return times.tz_localize("UTC").tz_convert(self.own_zone) if self.own_zone else times

    def _skip_closed(
        self, ticks: np.ndarray, clocks: np.ndarray, rows: np.ndarray, on_wall: bool
    ) -> None:
        """Pass over the weekends and nights of series that are regular and never have them."""
        length, span = self.step.length, clocks[:, LATEST] - clocks[:, ORIGIN]
        days = np.where(span > WEEK, clocks[:, WEEKDAYS], _EVERY_DAY).astype(np.int64)
        hours = (clocks[:, CLOSES] - clocks[:, OPENS] + length) / DAY
        hours[(span < 2 * DAY) | (hours > 0.9)] = 1
        share = hours * (days[:, None] >> np.arange(7) & 1).mean(axis=1)
        for at in np.flatnonzero((share < 1) & (rows >= _REGULAR * share * span / length)):
            weeks = int(ticks.shape[1] * length / share[at] // WEEK) + 2
            times = ticks[at, 0] + np.arange(int(weeks * WEEK / length)) * length
            wall = times if on_wall else self.wall(times)
            is_open = (days[at] >> _weekday(wall) & 1).astype(bool)
            if hours[at] < 1:
                is_open &= (wall % DAY >= clocks[at, OPENS]) & (wall % DAY <= clocks[at, CLOSES])
            if is_open.sum() >= ticks.shape[1]:
                ticks[at] = times[is_open][: ticks.shape[1]]


def _on_their_days(ticks: np.ndarray, clocks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The nearest dates that fall on each series' day of the month, as days."""
    day = clocks[:, [MONTH_DAY]].astype(np.int64)
    middles = (ticks - (day - 1) * DAY + MONTH / 2) // DAY
    months = middles.astype(np.int64).view("datetime64[D]").astype("datetime64[M]")
    firsts, lasts = months.astype("datetime64[D]"), (months + 1).astype("datetime64[D]") - 1
    weekdays = clocks[:, [WEEKDAYS]].astype(np.int64)
    works = (weekdays == _WORKING_DAYS) & (rows[:, None] >= _MONTHS_TO_TELL)
    dates = np.minimum(firsts + (day - 1), lasts)
    if works.any():
        dates = np.where(works & (day >= 26), np.busday_offset(lasts, 0, "backward"), dates)
        dates = np.where(works & (day <= 3), np.busday_offset(firsts, 0, "forward"), dates)
    return dates.view(np.int64)
