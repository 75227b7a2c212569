"""The times of a panel's series: their calendar and clocks, and the zeros between their rows.

Two kinds of row wait outside the filters: those that `intake` holds, and under `absent="zero"` the
zeros after a series' last row. Forecasts come from a copy of the panel that has learned both.
"""

import copy
from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from bayestream._core import undo
from bayestream._formula import zones
from bayestream._formula.design import Design
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster import schedule, zeros
from bayestream._models.forecaster.arrivals import ARRIVALS
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.kernels.layout import FORECAST_FIELDS, Steps
from bayestream._models.forecaster.reading import Times
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.steps import DAY, Step

# Zeros are made for about this many steps at a time.
_ZEROS_AT_ONCE = 2**20
# The attributes that hold rows.
KEPT_ROWS = "opening", "held", "unknown"


class Timeline(ABC):
    """Series that share their settings, their step and their inputs. A subclass has the filters.

    Attributes:
        inputs: How many columns the formula makes.
        count: How many series there are.
        calendar: None until there are rows.
        knows_step: Whether the calendar's step was given or shown, and is not a stand-in.
        opening: All the rows so far, or None once the step is settled.
        held: For some series, a last row that the filters have yet to learn.
        unknown: Rows that lacked a value, at steps that would otherwise be taken for zeros.
        left_out: The times of partial steps, which are not zeros either.
        arrivals: When in their steps the rows of sums have come.
        design: The one that makes the inputs. Its model keeps it up to date.
    """

    design: Design

    def __init__(self, settings: Settings, inputs: int) -> None:
        self.settings, self.inputs, self.count = settings, inputs, 0
        self.calendar: Calendar | None = None
        self.knows_step = False
        self.opening: Readings | None = schedule.no_readings(inputs)
        self.held = self.unknown = schedule.no_readings(inputs)
        self.left_out = np.empty(0)
        self.arrivals = np.zeros(ARRIVALS if settings.combine == "sum" else 0)
        # This has room to spare, so that adding series one by one is not quadratic.
        self._clocks = np.zeros((0, len(clock.BLANK) + inputs * settings.fills_zeros))
        self._caught_up: tuple[np.ndarray, Self] | None = None

    @property
    @abstractmethod
    def rows(self) -> np.ndarray:
        """How many rows each series has learned."""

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
    def _run(self, steps: Steps, rows: Readings, noise: bool, forecasts: np.ndarray) -> None:
        """Forecast each row, if there is room for forecasts; then learn it, if it has a weight."""

    @abstractmethod
    def _take(self, slots: np.ndarray) -> None:
        """In a shallow copy of the panel, keep copies of these series alone."""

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
        self._clocks[self.count : count] = self.blank_clock
        self.count = count

    @property
    def blank_clock(self) -> np.ndarray:
        return np.pad(clock.BLANK, (0, self._clocks.shape[1] - len(clock.BLANK)))

    def calendar_for(self, times: Times) -> Calendar:
        """The calendar as it stands, in a zone that suits these times too."""
        every, zone = self.settings.every, times.zone
        if self.calendar is None:
            step = Step.of(every or 1.0, times.is_dated)
        else:
            step, _, zone = self.calendar
            if zones.is_offset(zone) and times.zone not in (None, zone):
                seen = self.clocks[:, [clock.ORIGIN, clock.LATEST]].ravel() / DAY
                zone = zones.common_zone([(zone, seen), (times.zone, times.ticks / DAY)]) or zone
        if zones.is_offset(zone) or (zone and self.settings.combine):
            zone = self.settings.zone or zone
        return Calendar(step, self.settings.zone or zone, zone)

    def _protect_series(self, slots: np.ndarray) -> None:
        self._protect(slots)
        undo.keep_arrays(self._clocks, slots)

    def _scheduled(self, rows: Readings) -> Steps:
        assert self.calendar is not None
        return schedule.scheduled(rows, self.clocks, self.calendar, self.settings)

    def _teach(self, rows: Readings, replay: bool) -> np.ndarray:
        """Run sorted rows through the filters, with any zeros before them."""
        assert self.calendar is not None
        if not (self.settings.fills_zeros and len(rows.ticks)):
            return self._filter(rows, replay)
        # A time that cannot be is refused before any zeros are made up to it.
        self._scheduled(rows)
        before, latest = schedule.learned_before(rows), schedule.latest_before(rows, self.clocks)
        lengths = np.nan_to_num(self.calendar.positions(rows.ticks, latest) - 1)
        is_end = rows.weights > 0
        is_end[schedule.ends_of(rows.owners)] = True
        gaps = zeros.Gaps(rows.owners, latest, lengths * is_end)
        inputs = np.where(
            before[:, None] < 0, self.clocks[rows.owners, clock.LAST_INPUTS], rows.inputs[before]
        )
        if not gaps.lengths.any():
            return self._filter(rows, replay)
        # The zeros fall on days of the month that these rows may be the first to show.
        forecasts, clocks = [], self.clocks.copy()
        self.note(clocks, rows.take(rows.weights > 0))
        for part in zeros.batches(gaps, _ZEROS_AT_ONCE):
            filled = self._zeros(gaps.take(part), inputs[part], clocks).followed_by(rows.take(part))
            order = np.lexsort((filled.ticks, filled.owners))
            found = self._filter(filled.take(order), replay)
            forecasts.append(found[order >= len(order) - len(part)] if replay else found)
        return np.concatenate(forecasts)

    def _zeros(self, gaps: zeros.Gaps, inputs: np.ndarray, clocks: np.ndarray) -> Readings:
        assert self.calendar is not None
        which, ticks = zeros.absent_steps(
            gaps, self.calendar, clocks, self.rows, self.unknown, self.left_out
        )
        if not len(ticks):
            return schedule.no_readings(self.inputs)
        return zeros.zero_rows(self.design, self.settings, gaps.owners[which], ticks, inputs[which])

    def _filter(self, rows: Readings, replay: bool) -> np.ndarray:
        forecasts = np.zeros((len(rows.ticks) * replay, FORECAST_FIELDS))
        if len(rows.ticks):
            self._run(self._scheduled(rows), rows, True, forecasts)
            self.note(self._clocks, rows.take(rows.weights > 0))
        return forecasts

    def note(self, clocks: np.ndarray, learned: Readings) -> None:
        """Move these clocks on, past sorted rows."""
        assert self.calendar is not None
        if len(learned.ticks):
            starts, values = schedule.starts_of(learned.owners), learned.values + self.settings.base
            slots = learned.owners[starts]
            clocks[slots] = self.calendar.noted(clocks[slots], learned.ticks, values, starts)
            if self.settings.fills_zeros:
                clocks[slots, clock.LAST_INPUTS] = learned.inputs[schedule.ends_of(learned.owners)]

    @property
    def latest(self) -> float:
        """The latest time of any series; minus infinity if there is none."""
        learned = np.fmax.reduce(self.clocks[:, clock.LATEST], initial=-np.inf)
        return float(self.held.ticks.max(initial=learned))

    def up_to_date(self, rows: Readings | None = None) -> Self:
        """This panel, or a copy that has learned the held rows and the zeros up to the latest time.

        Given rows to predict, the zeros of each series stop short of them.
        """
        if self.calendar is None or not (self.settings.fills_zeros or len(self.held.ticks)):
            return self
        ends = np.full(self.count, self.latest)
        if rows is not None and self.settings.fills_zeros:
            np.minimum.at(ends, rows.owners, rows.ticks - self.calendar.step.length * 0.75)
        lengths = (
            self.calendar.steps_until(self.clocks, self.rows, ends) * self.settings.fills_zeros
        )
        if not (len(self.held.ticks) or lengths.any()):
            return self
        if self._caught_up is None or not np.array_equal(self._caught_up[0], lengths):
            self._caught_up = None
            twin = self._copy_of(np.arange(self.count))
            twin._catch_up(ends)
            self._caught_up = lengths, twin
        return self._caught_up[1]

    def _catch_up(self, ends: np.ndarray) -> None:
        assert self.calendar is not None
        held, self.held = self.held, schedule.no_readings(self.inputs)
        self._teach(schedule.by_time(held), False)
        if self.settings.fills_zeros:
            lengths = self.calendar.steps_until(self.clocks, self.rows, ends)
            gaps = zeros.Gaps(np.arange(self.count), self.clocks[:, clock.LATEST].copy(), lengths)
            for part in zeros.batches(gaps, _ZEROS_AT_ONCE):
                self._filter(
                    self._zeros(gaps.take(part), self.clocks[part, clock.LAST_INPUTS], self.clocks),
                    False,
                )

    def _copy_of(self, slots: np.ndarray) -> Self:
        twin = copy.copy(self)
        twin._take(slots)
        twin._clocks, twin.count, twin._caught_up = self._clocks[slots], len(slots), None
        return twin

    def latest_steps(self, slots: np.ndarray) -> np.ndarray:
        """These series' latest times, in steps on a scale that they share."""
        assert self.calendar is not None
        latest = self._clocks[slots, clock.LATEST]
        return self.calendar.positions(latest, latest.min(keepdims=True)).astype(np.int64)

    def _take_times_of(self, narrow: Self, places: np.ndarray) -> None:
        """Fill a blank panel from one with fewer inputs, which go to these places."""

        def widened(inputs: np.ndarray) -> np.ndarray:
            matrix = np.zeros((len(inputs), self.inputs))
            matrix[:, places[places >= 0]] = inputs[:, places >= 0]
            return matrix

        self.knows_step = narrow.knows_step
        self.left_out = narrow.left_out
        self.arrivals = narrow.arrivals
        for name in KEPT_ROWS:
            rows = getattr(narrow, name)
            setattr(self, name, rows and rows._replace(inputs=widened(rows.inputs)))
        if narrow.calendar is not None:
            self._start_on(narrow.calendar)
            clocks, inputs = np.split(narrow.clocks, [len(clock.BLANK)], axis=1)
            self._clocks = np.hstack(
                [clocks, widened(inputs) if self.settings.fills_zeros else inputs]
            )
            self.count = narrow.count

    def only(self, slot: int) -> Self:
        """A copy of one series, as it would be forecast."""
        one = self.up_to_date()._copy_of(np.array([slot]))
        # Alone, its rows might not show the step that they did with the others', so that stands.
        one.opening = (
            None if self.knows_step or self.opening is None else self.opening.of_series(slot)
        )
        one.unknown = self.unknown.of_series(slot)
        return one

    def resume(self, calendar: Calendar, clocks: np.ndarray) -> None:
        """In a blank panel, take on saved clocks. The filters are laid out, but hold no series."""
        self._start_on(calendar)
        self._clocks, self.count = clocks, len(clocks)
