"""Which of a call's rows the filters get, and when.

A filter cannot unlearn. So all rows are kept until they have settled the step, to be learned again
if it changes. And in a replay, a row that jumps ahead is held until the next of its series confirms
it.
"""

import copy
from abc import abstractmethod
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from bayestream._core import undo
from bayestream._core.errors import MergeError, setting
from bayestream._formula import zones
from bayestream._models.description import IN_ARRIVAL_ORDER
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster import schedule, strays, zeros
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.kernels.layout import FORECAST_FIELDS
from bayestream._models.forecaster.reading import Times
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.steps import Step
from bayestream._models.forecaster.timeline import Timeline

# Until this many gaps have shown the step, the rows are kept, to be learned again if it changes.
_GAPS_TO_SETTLE = 32
# A held row that is no more than this many steps after the next to come was only out of order.
_SWAPPED_STEPS = 3


class Lesson(NamedTuple):
    """What came of a call's rows.

    Attributes:
        places: The positions in the caller's table of the rows that a replay forecast.
        forecasts: Theirs.
        strays: Rows of earlier calls that gave way to these.
    """

    places: np.ndarray
    forecasts: np.ndarray
    strays: Readings


class _TrialError(Exception):
    """Takes back rows that were learned only to see their forecasts."""


class Intake(Timeline):
    """A timeline that takes rows as callers give them, and other timelines' series."""

    @property
    @abstractmethod
    def lends(self) -> bool:
        """Whether one series' forecast depends on what others have learned."""

    @abstractmethod
    def _restart(self, slots: np.ndarray) -> None:
        """Make these series blank again."""

    @abstractmethod
    def _append(self, other: Self, start: int) -> None:
        """Copy the other's series into the blank ones from this slot on."""

    def learn(self, rows: Readings, count: int, times: Times, replay: bool) -> Lesson:
        """Learn rows of the first `count` series, and in a replay forecast each first."""
        undo.keep_attributes(self)
        gone = schedule.no_readings(self.inputs)
        if not len(rows.ticks):
            return Lesson(rows.places, np.empty((0, FORECAST_FIELDS)), gone)
        if replay and IN_ARRIVAL_ORDER.get():
            schedule.refuse_disorder(rows, self.settings.time)
        self._caught_up = None
        if self.calendar is not None:
            self.calendar = self.calendar_for(times)
            gone = self._give_way(rows, replay)
        self.meet(rows, times, replay)
        self._protect_series(np.unique(rows.owners[rows.owners < self.count]))
        self._add_series(count)
        return Lesson(*self._absorb(rows, replay, holds=replay), gone)

    def _give_way(self, rows: Readings, replay: bool) -> Readings:
        """Drop, and return, the lone earlier rows that these contradict."""
        assert self.calendar is not None
        calendar, gone = self.calendar, schedule.no_readings(self.inputs)
        if (past := self.opening) is not None:
            is_stray = strays.overtaken(past, rows) & replay
            is_stray &= ~np.isin(past.owners, self.held.owners[~self._are_overtaken(rows)])
            both = past.take(~is_stray).followed_by(rows)
            if not strays.are_regular(both, self.settings.time, calendar):
                others = np.flatnonzero(~is_stray)
                is_stray[others] = strays.off_the_step(both, calendar)[: len(others)]
            if is_stray.any():
                self.opening = past.take(~is_stray)
                self._relearn(self.opening, calendar, replay)
            return past.take(is_stray)
        if (is_stray := self._are_overtaken(rows)).any():
            gone, self.held = self.held.take(is_stray), self.held.take(~is_stray)
        if not replay:
            return gone
        slots = np.setdiff1d(rows.owners[rows.owners < self.count], self.held.owners)
        slots = slots[self.clocks[slots, clock.ORIGIN] == self.clocks[slots, clock.LATEST]]
        if len(slots):
            only, following = self.clocks[slots, clock.LATEST], strays.first_times(rows, slots)
            is_stray = strays.cannot_follow(only, following, calendar, self.settings)
            self._protect_series(slots := slots[is_stray])
            self._restart(slots)
            self._clocks[slots] = self.blank_clock
            gone = gone.followed_by(
                schedule.times_only(slots, only[is_stray], self.inputs)._replace(
                    weights=np.ones(len(slots))
                )
            )
        return gone

    def _are_overtaken(self, rows: Readings) -> np.ndarray:
        """Which held rows are too far ahead of their series' next to have been swapped with it."""
        assert self.calendar is not None
        following = strays.first_times(rows, self.held.owners)
        return np.asarray(self.calendar.positions(self.held.ticks, following) > _SWAPPED_STEPS)

    def meet(self, rows: Readings, times: Times, replay: bool = False) -> None:
        """Take the step from the setting, or from these rows and all before them."""
        if (past := self.opening) is None:
            return
        self._caught_up = None
        calendar, rows = self.calendar_for(times), past.followed_by(rows)
        step, gaps = (
            (calendar.step, _GAPS_TO_SETTLE)
            if self.settings.every
            else schedule.step_of(rows, self.settings.time, calendar)
        )
        self.knows_step = step is not None
        step = step or Step.of(1.0, times.is_dated)
        if self.calendar is None or step != self.calendar.step:
            self._relearn(past, calendar._replace(step=step), replay)
        self.opening = rows.kept() if gaps < _GAPS_TO_SETTLE else None

    def _relearn(self, rows: Readings, calendar: Calendar, holds: bool) -> None:
        """Start again on a calendar, with all the rows so far."""
        count, self.held = self.count, schedule.no_readings(self.inputs)
        self.unknown = self.held
        self._start_on(calendar)
        self._add_series(count)
        self._absorb(rows, False, holds)

    def _absorb(self, rows: Readings, replay: bool, holds: bool) -> tuple[np.ndarray, np.ndarray]:
        """Learn rows, and any held ones that they confirm. In a replay, gives places and forecasts.

        With `holds`, a series' last row is held if it jumps ahead.
        """
        assert self.calendar is not None
        calendar, fills = self.calendar, self.settings.fills_zeros
        if fills:
            blanks = rows.take(rows.weights == 0).kept()
            self.unknown = schedule.distinct(self.unknown.followed_by(blanks))
        rows = self._confirmed_by(rows if replay else rows.take(rows.weights > 0))
        rows = schedule.by_arrival(rows) if replay and not fills else schedule.by_time(rows)
        if not len(rows.ticks):
            return rows.places, np.empty((0, FORECAST_FIELDS))
        slots = rows.owners[schedule.starts_of(rows.owners)]
        is_firm, ends = rows.weights > 0, schedule.ends_of(rows.owners)
        if holds:
            leads = calendar.positions(
                rows.ticks[ends], schedule.latest_before(rows, self.clocks)[ends]
            )
            ends = ends[is_firm[ends] & (leads > 1) & ~np.isin(slots, self.held.owners)]
            is_firm[ends] = False
            self.held = self.held.followed_by(rows.take(ends).kept())
        # What follows a series' last firm row is tried, for its forecasts and its faults.
        is_tried = schedule.after_the_last(is_firm, rows.owners) & (
            fills or (holds and len(ends) > 0)
        )
        if not is_tried.any():
            forecasts = self._teach(rows, replay)
        elif replay and self.lends:
            # Where series borrow from each other, each row must be forecast in its turn.
            forecasts = self._try(rows, replay)
            self._teach(rows.take(is_firm), False)
        else:
            firm = self._teach(rows.take(~is_tried), replay)
            forecasts = np.concatenate([firm, self._try(rows.take(is_tried), replay)])
            rows = rows.take(np.argsort(is_tried, kind="stable"))
        if len(self.unknown.ticks):
            self.unknown = self.unknown.take(
                ~(self.unknown.ticks <= self.clocks[self.unknown.owners, clock.LATEST])
            )
        if not replay:
            return rows.places[:0], forecasts
        is_new = rows.places >= 0
        return rows.places[is_new], forecasts if is_new.all() else forecasts[is_new]

    def _try(self, rows: Readings, replay: bool) -> np.ndarray:
        """What `_teach` would give or raise, with nothing learned."""
        with suppress(_TrialError), undo.all_or_nothing():
            self._protect_series(np.unique(rows.owners))
            forecasts = self._teach(rows, replay)
            raise _TrialError
        return forecasts

    def _confirmed_by(self, rows: Readings) -> Readings:
        """The rows, after those held ones that they come later than, which are then let go."""
        if not len(self.held.ticks):
            return rows
        held_at = np.full(self.count, np.nan)
        held_at[self.held.owners] = self.held.ticks
        later = rows.ticks - held_at[rows.owners]
        is_confirmed = np.isin(
            self.held.owners, rows.owners[(later > 0) | ((later == 0) & (rows.weights > 0))]
        )
        confirmed, self.held = self.held.take(is_confirmed), self.held.take(~is_confirmed)
        return confirmed.followed_by(rows)

    def ready_for(self, rows: Readings) -> Self:
        """The panel that predicts these rows. While the step is unsettled, it has met them too."""
        assert self.calendar is not None
        panel = self
        if self.opening is not None:
            panel = copy.copy(self)
            panel.meet(rows, Times(rows.ticks, self.calendar.step.is_dated, None))
        if self.settings.absent == "auto" and not self.settings.fills_zeros:
            zeros.refuse_if_stripped(
                panel.calendar or self.calendar, panel.clocks, panel.rows, rows.owners
            )
        return panel.up_to_date(rows)

    def on_calendar_of(self, rows: Readings, times: Times) -> Self:
        """A panel with the step and seasons that this one would have after these rows."""
        if self.opening is None or not len(rows.ticks):
            return self
        blank = type(self)(self.settings, rows.inputs.shape[1])
        blank.left_out = self.left_out
        blank.meet(rows, times)
        return blank

    def append(self, other: Self) -> None:
        """Take on the other's series, after our own. It has the same inputs."""
        undo.keep_attributes(self)
        self.left_out, self._caught_up = np.union1d(self.left_out, other.left_out), None
        self.arrivals = self.arrivals + other.arrivals
        if other.calendar is None:
            return
        before, (step, zone, own_zone) = self.count, other.calendar
        times = Times(
            other.clocks[:, [clock.ORIGIN, clock.LATEST]].ravel(), step.is_dated, own_zone
        )
        calendar = self.calendar_for(times)
        if self.calendar is not None and calendar.zone != zone and not zones.is_offset(zone):
            raise MergeError(
                f"The models' times are in different zones, {calendar.zone} and {zone}. Give both "
                f"{setting('zone')}."
            )
        if other.opening is not None:
            self.learn(other.opening.moved(before), before + other.count, times, False)
            return
        if (past := self.opening) is not None:
            self.opening, self.knows_step = None, True
            self._relearn(past, calendar._replace(step=step), False)
        elif calendar.step != step:
            raise MergeError(
                f"The models' rows show different steps, {calendar.step.every} and {step.every}. "
                f"Give both {setting('every')}."
            )
        self.calendar = calendar._replace(step=step)
        self._add_series(before + other.count)
        self._append(other, before)
        self.clocks[before:] = other.clocks
        self.held = self.held.followed_by(other.held.moved(before))
        self.unknown = self.unknown.followed_by(other.unknown.moved(before))
