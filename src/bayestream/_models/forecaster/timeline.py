"""The times of a panel's series: their calendar and clocks, and which rows the filters get when."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from bayestream._core import undo
from bayestream._core.container import Arrays, require, shaped
from bayestream._core.errors import MergeError
from bayestream._formula import calendars
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster import schedule
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.kernels.layout import FORECAST_FIELDS, Steps
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.steps import DAY, Step, checked_every

# Until this many gaps have shown the step, the rows are kept, to be learned again if it changes.
_GAPS_TO_SETTLE = 32


class Timeline(ABC):
    """Series that share their settings, their step and their inputs. A subclass has the filters.

    Attributes:
        inputs: How many columns the formula makes.
        count: How many series there are.
        calendar: None until there are rows.
        knows_step: Whether the calendar's step was given or shown, and is not a stand-in.
        opening: All the rows so far, or None once the step is settled.
    """

    def __init__(self, settings: Settings, inputs: int) -> None:
        self.settings, self.inputs, self.count = settings, inputs, 0
        self.calendar: Calendar | None = None
        self.knows_step = False
        self.opening: Readings | None = schedule.no_readings(inputs)
        # This has room to spare, so that adding series one by one is not quadratic.
        self._clocks = np.zeros((0, len(clock.BLANK)))

    @abstractmethod
    def _lay_out(self, calendar: Calendar) -> None:
        """Prepare filters for this calendar, with no series."""

    @abstractmethod
    def _grow(self, count: int) -> None:
        """Add blank series after the first `self.count`, up to this many."""

    @abstractmethod
    def _protect(self, slots: np.ndarray) -> None:
        """Tell `undo` that these series are about to change in place."""

    @abstractmethod
    def _restart(self, slots: np.ndarray) -> None:
        """Make these series blank again."""

    @abstractmethod
    def _run(self, steps: Steps, rows: Readings, noise: bool, forecasts: np.ndarray) -> None:
        """Forecast each row, if there is room for forecasts; then learn it, if it has a weight."""

    @abstractmethod
    def _take(self, slots: np.ndarray) -> None:
        """In a shallow copy of the panel, keep copies of these series alone."""

    @abstractmethod
    def _append(self, other: Self, start: int) -> None:
        """Copy the other's series into the blank ones from this slot on."""

    @property
    def clocks(self) -> np.ndarray:
        return self._clocks[: self.count]

    @property
    def seasons(self) -> tuple[float, ...]:
        if self.settings.seasons is not None:
            return self.settings.seasons
        return self.calendar.step.usual_seasons if self.calendar else ()

    def _start_on(self, calendar: Calendar) -> None:
        """Start again with no series, on this calendar."""
        self.calendar, self.count, self._clocks = calendar, 0, self._clocks[:0].copy()
        self._lay_out(calendar)

    def _add_series(self, count: int) -> None:
        self._grow(count)
        if count > len(self._clocks):
            clocks = np.empty((max(count, self.count * 3 // 2), self._clocks.shape[1]))
            clocks[: self.count] = self.clocks
            self._clocks = clocks
        self._clocks[self.count : count], self.count = clock.BLANK, count

    def _meet(self, rows: Readings, is_dated: bool, zone: str | None) -> None:
        """Take the step from the setting, or from these rows and all before them."""
        if self.opening is None:
            return
        past, every = self.opening, self.settings.every
        rows = past.followed_by(rows)
        step, gaps = (
            schedule.step_of(rows, self.settings.time, is_dated)
            if every is None
            else (Step.of(every, is_dated), _GAPS_TO_SETTLE)
        )
        self.knows_step = step is not None
        step = step or Step(DAY if is_dated else 1.0, is_dated)
        if self.calendar is None or step != self.calendar.step:
            zone, count = self.calendar.own_zone if self.calendar else zone, self.count
            self._start_on(Calendar(step, self.settings.zone or zone, zone))
            self._add_series(count)
            self._teach(schedule.by_time(past.take(past.weights > 0)), False)
        is_open = gaps < _GAPS_TO_SETTLE
        self.opening = rows._replace(places=np.full(len(rows.ticks), -1)) if is_open else None

    def learn(
        self, rows: Readings, count: int, is_dated: bool, zone: str | None, replay: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Learn rows of the first `count` series. In a replay, returns places and forecasts."""
        undo.keep_attributes(self)
        if not len(rows.ticks):
            return rows.places, np.empty((0, FORECAST_FIELDS))
        self._meet(rows, is_dated, zone)
        slots = np.unique(rows.owners[rows.owners < self.count])
        self._protect(slots)
        undo.keep_arrays(self._clocks, slots)
        self._add_series(count)
        if replay:
            rows = schedule.by_arrival(rows)
        else:
            rows = schedule.by_time(rows.take(rows.weights > 0))
        return rows.places, self._teach(rows, replay)

    def _scheduled(self, rows: Readings) -> Steps:
        assert self.calendar is not None
        return schedule.scheduled(rows, self.clocks, self.calendar, self.settings)

    def _teach(self, rows: Readings, replay: bool) -> np.ndarray:
        assert self.calendar is not None
        forecasts = np.zeros((len(rows.ticks) * replay, FORECAST_FIELDS))
        if len(rows.ticks):
            self._run(self._scheduled(rows), rows, True, forecasts)
        if len((learned := rows.take(rows.weights > 0)).ticks):
            starts = schedule.starts_of(learned.owners)
            slots = learned.owners[starts]
            self._clocks[slots] = self.calendar.noted(self._clocks[slots], learned.ticks, starts)
        return forecasts

    def ready_for(self, rows: Readings) -> Self:
        """This panel; or while the step is unsettled, a copy that has met these times too."""
        if self.opening is None or self.calendar is None:
            return self
        twin = copy.copy(self)
        twin._meet(rows, self.calendar.step.is_dated, None)  # noqa: SLF001
        return twin

    def on_calendar_of(self, rows: Readings, is_dated: bool) -> Self:
        """A panel with the step and seasons that this one would have after these rows."""
        if self.opening is None or not len(rows.ticks):
            return self
        blank = type(self)(self.settings, rows.inputs.shape[1])
        blank._meet(rows, is_dated, None)  # noqa: SLF001
        return blank

    def latest_steps(self, slots: np.ndarray) -> np.ndarray:
        """These series' latest times, in steps on a scale that they share."""
        assert self.calendar is not None
        latest = self._clocks[slots, clock.LATEST]
        return self.calendar.positions(latest, latest.min(keepdims=True)).astype(np.int64)

    def _take_times_of(self, narrow: Self, places: np.ndarray) -> None:
        """Fill a blank panel from one with fewer inputs, which go to these places."""
        self.knows_step, self.opening = narrow.knows_step, None
        if narrow.opening is not None:
            matrix = np.zeros((len(narrow.opening.ticks), self.inputs))
            matrix[:, places[places >= 0]] = narrow.opening.inputs[:, places >= 0]
            self.opening = narrow.opening._replace(inputs=matrix)
        if narrow.calendar is not None:
            self._start_on(narrow.calendar)
            self._clocks, self.count = narrow.clocks.copy(), narrow.count

    def only(self, slot: int) -> Self:
        """A copy of one series."""
        one = copy.copy(self)
        one._take(np.array([slot]))  # noqa: SLF001
        one._clocks, one.count, one.opening = self._clocks[[slot]], 1, None  # noqa: SLF001
        # Alone, its rows might not show the step that they did with the others', so that stands.
        if self.opening is not None and not self.knows_step:
            rows = self.opening.take(self.opening.owners == slot)
            one.opening = rows._replace(owners=0 * rows.owners)
        return one

    def append(self, other: Self) -> None:
        """Take on the other's series, after our own. It has the same inputs."""
        if other.calendar is None:
            return
        undo.keep_attributes(self)
        before, calendar = self.count, other.calendar
        if self.calendar is not None and self.calendar.zone != calendar.zone:
            zones = f"{self.calendar.zone} and {calendar.zone}"
            raise MergeError(f"The models' times are in different zones, {zones}. Give both zone.")
        if other.opening is not None:
            rows = other.opening._replace(owners=other.opening.owners + before)
            self.learn(rows, before + other.count, calendar.step.is_dated, calendar.own_zone, False)
            return
        if (past := self.opening) is not None:
            self._start_on(calendar)
            self.opening, self.knows_step = None, True
            self._add_series(before)
            self._teach(schedule.by_time(past.take(past.weights > 0)), False)
        elif self.calendar is not None and self.calendar.step != calendar.step:
            steps = f"{self.calendar.step.every} and {calendar.step.every}"
            raise MergeError(f"The models' rows show different steps, {steps}. Give both every.")
        self._add_series(before + other.count)
        self._append(other, before)
        self.clocks[before:] = other.clocks

    def saved_times(self) -> tuple[dict[str, Any], Arrays]:
        assert self.calendar is not None
        step, _, zone = self.calendar
        state = {"step": step.every, "knows_step": self.knows_step, "zone": zone}
        arrays = {"clocks": self.clocks}
        if (rows := self.opening) is not None:
            arrays["opening"] = np.column_stack([rows.owners, rows.ticks, *rows[4:], rows.inputs])
        return state, arrays

    def restore_times(self, state: Mapping[str, Any], arrays: Arrays, is_dated: bool) -> None:
        """Fill a blank panel from `saved_times`. Its filters are laid out, but hold no series."""
        step, zone = Step.of(checked_every(state["step"]) or 0, is_dated), state["zone"]
        given = self.settings.every
        is_given = given is None or step == Step.of(given, is_dated)
        require(step.length > 0 and is_given, "a bad step")
        if zone is not None:
            calendars.zone(zone)
        self._start_on(Calendar(step, self.settings.zone or zone, zone))
        count = len(arrays["clocks"])
        clocks = shaped(arrays, "clocks", count, len(clock.BLANK))
        require(clocks.dtype == np.float64 and np.isfinite(clocks).all(), "a clock is not finite")
        habits = clocks[:, clock.MONTH_DAY :]
        is_possible = (habits >= [1, 0, 0, 0]) & (habits <= [31, 127, DAY, DAY])
        require(is_possible, "a calendar is impossible")
        self._clocks, self.count = np.require(clocks, requirements=["C", "A", "W"]), count
        self.knows_step, self.opening = state["knows_step"] is True, None
        if "opening" in arrays:
            rows = shaped(arrays, "opening", len(arrays["opening"]), 4 + self.inputs).astype(float)
            owners, ticks, values, weights = rows.T[:4].copy()
            is_sound = np.isfinite(rows).all() and np.isin(owners, np.arange(count)).all()
            require(is_sound and (weights >= 0).all(), "one of the first rows is impossible")
            places, inputs = np.full(len(rows), -1), rows[:, 4:].copy()
            self.opening = Readings(places, owners.astype(np.intp), ticks, inputs, values, weights)
