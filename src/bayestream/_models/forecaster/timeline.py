"""The times of a panel's series: their calendar and clocks, and which rows the filters get when.

A filter cannot unlearn, so two kinds of row reach it late. In a replay, a row that jumps ahead is
held until the next of its series confirms it. Under `absent="zero"`, the zeros after a series' last
row wait for its next. Forecasts come from a copy of the panel that has learned both.
"""

import copy
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from bayestream._core import undo
from bayestream._core.errors import MergeError, setting
from bayestream._formula import zones
from bayestream._formula.design import Design
from bayestream._models.description import IN_ARRIVAL_ORDER
from bayestream._models.forecaster import aggregation, schedule, strays, zeros
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster.aggregation import Aggregated
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.kernels.layout import FORECAST_FIELDS, Steps
from bayestream._models.forecaster.reading import Times
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.steps import DAY, Step

# Until this many gaps have shown the step, the rows are kept, to be learned again if it changes.
_GAPS_TO_SETTLE = 32
# A held row that is no more than this many steps after the next to come was only out of order.
_SWAPPED_STEPS = 3
# Zeros are made for about this many steps at a time.
_ZEROS_AT_ONCE = 2**20
# The attributes that hold rows.
KEPT_ROWS = "opening", "held", "unknown"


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
        self.arrivals = np.zeros(aggregation.ARRIVALS if settings.combine == "sum" else 0)
        # This has room to spare, so that adding series one by one is not quadratic.
        self._clocks = np.zeros((0, len(clock.BLANK) + inputs * settings.fills_zeros))
        self._caught_up: tuple[np.ndarray, Self] | None = None

    @property
    @abstractmethod
    def rows(self) -> np.ndarray:
        """How many rows each series has learned."""

    @property
    @abstractmethod
    def lends(self) -> bool:
        """Whether one series' forecast depends on what others have learned."""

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
        self._clocks[self.count : count] = self.blank_clock
        self.count = count

    @property
    def blank_clock(self) -> np.ndarray:
        return np.pad(clock.BLANK, (0, self._clocks.shape[1] - len(clock.BLANK)))

    def _calendar_for(self, times: Times) -> Calendar:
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

    def labels_of(self, times: Times) -> np.ndarray:
        """Under `combine`, the time that names each one's step.

        Steps are the calendar's own, unless the times already name others, as month ends do.
        """
        ticks, is_known = times.ticks, ~np.isnan(times.ticks)
        if not (self.settings.combine and self.settings.every and is_known.any()):
            return ticks
        calendar = self._calendar_for(times)
        shown = self.clocks[:1, clock.ORIGIN] if self.count else np.unique(ticks[is_known])
        is_telling = len(shown) > 1 or self.count > 0 or self.settings.combine == "last"
        if is_telling and calendar.are_other_labels(shown):
            return ticks
        return np.where(is_known, calendar.floor(np.nan_to_num(ticks)), np.nan)

    def aggregated(self, given: Aggregated, series: np.ndarray) -> Aggregated:
        """The caller's rows, with those of each series and step joined if `combine` says so."""
        if not (self.settings.combine and len(given.table)):
            return given
        undo.keep_attributes(self)
        times = Times.of(self.design, given.table)
        labels, known = self.labels_of(times), np.flatnonzero(~np.isnan(times.ticks))
        if not len(known):
            return given
        calendar = self._calendar_for(times)
        if self.settings.combine == "sum" and self.settings.every:
            rows = times.ticks[known], labels[known]
            partial, self.arrivals = aggregation.partial_steps(self.arrivals, calendar, *rows)
            self.left_out = np.union1d(np.setdiff1d(self.left_out, labels), partial)
            labels = np.where(np.isin(labels, partial), np.inf, labels)
        times = times._replace(zone=calendar.own_zone)
        return aggregation.aggregated(
            given, self.design, self.settings.combine, series, times, labels
        )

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
            self.calendar = self._calendar_for(times)
            gone = self._give_way(rows, replay)
        self._meet(rows, times, replay)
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

    def _meet(self, rows: Readings, times: Times, replay: bool = False) -> None:
        """Take the step from the setting, or from these rows and all before them."""
        if (past := self.opening) is None:
            return
        calendar, rows = self._calendar_for(times), past.followed_by(rows)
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

    def _protect_series(self, slots: np.ndarray) -> None:
        self._protect(slots)
        undo.keep_arrays(self._clocks, slots)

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

    def _scheduled(self, rows: Readings) -> Steps:
        assert self.calendar is not None
        return schedule.scheduled(rows, self.clocks, self.calendar, self.settings)

    def _teach(self, rows: Readings, replay: bool) -> np.ndarray:
        """Run sorted rows through the filters, with any zeros before them."""
        assert self.calendar is not None
        if not (self.settings.fills_zeros and len(rows.ticks)):
            return self._filter(rows, replay)
        schedule.scheduled(rows, self.clocks, self.calendar, self.settings)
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
        self._note(clocks, rows.take(rows.weights > 0))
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
            self._note(self._clocks, rows.take(rows.weights > 0))
        return forecasts

    def _note(self, clocks: np.ndarray, learned: Readings) -> None:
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

    def next_times(self, steps: int, after_latest: bool) -> np.ndarray:
        """Each series' next times: after its own last row, or after the latest of any series."""
        assert self.calendar is not None
        clocks, passed, fills = self.clocks.copy(), np.zeros(self.count), self.settings.fills_zeros
        self._note(clocks, schedule.by_time(self.held))
        if after_latest or fills:
            passed = self.calendar.steps_until(clocks, self.rows, np.array([self.latest]))
        ticks = self.calendar.next_times(clocks, self.rows, passed, steps, closes=not fills)
        step, _, zone = self.calendar
        if step.length < DAY and step.slack:
            # Such steps are elapsed time, but combined ones follow the clocks when they change.
            late = ticks.ravel() + step.slack
            if ((labels := self.labels_of(Times(late, True, zone))) != late).any():
                return labels.reshape(ticks.shape)
        return ticks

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

    def ready_for(self, rows: Readings) -> Self:
        """The panel that predicts these rows. While the step is unsettled, it has met them too."""
        assert self.calendar is not None
        panel = self
        if self.opening is not None:
            panel = copy.copy(self)
            panel._caught_up = None
            panel._meet(rows, Times(rows.ticks, self.calendar.step.is_dated, None))
        if self.settings.absent == "auto" and not self.settings.fills_zeros:
            zeros.refuse_if_stripped(
                panel.calendar or self.calendar, panel.clocks, panel.rows, rows.owners
            )
        return panel.up_to_date(rows)

    def absent_steps(self, rows: Readings) -> tuple[np.ndarray, np.ndarray]:
        """The steps that a table implies are zeros: the place of the row before each, and its time.

        The panel is one `on_calendar_of` these rows.
        """
        assert self.calendar is not None
        learned = schedule.by_time(rows.take(rows.weights > 0))
        clocks = np.tile(self.blank_clock, (rows.owners.max() + 1, 1))
        counts = np.bincount(learned.owners, minlength=len(clocks))
        ends = schedule.ends_of(learned.owners)
        self._note(clocks, learned)
        lengths = self.calendar.positions(np.roll(learned.ticks, -1), learned.ticks) - 1
        slots, latest = learned.owners[ends], learned.ticks.max(keepdims=True)
        lengths[ends] = self.calendar.steps_until(clocks[slots], counts[slots], latest)
        limit = self.calendar.most_steps(clock.LONGEST_GAP_YEARS)
        # A gap that cannot be gets no zeros, and learning the rows will refuse it.
        gaps = zeros.Gaps(
            learned.owners, learned.ticks, lengths * ((lengths > 0) & (lengths < limit))
        )
        unknown = rows.take(rows.weights == 0)
        which, ticks = zeros.absent_steps(
            gaps, self.calendar, clocks, counts, unknown, self.left_out
        )
        return learned.places[which], ticks

    def on_calendar_of(self, rows: Readings, times: Times) -> Self:
        """A panel with the step and seasons that this one would have after these rows."""
        if self.opening is None or not len(rows.ticks):
            return self
        blank = type(self)(self.settings, rows.inputs.shape[1])
        blank.left_out = self.left_out
        blank._meet(rows, times)
        return blank

    def positions_of(self, times: Times, series: np.ndarray) -> np.ndarray:
        """Each time's step, counted from the first of its series; NaN if it has no series."""
        positions = np.full(len(series), np.nan)
        rows = np.flatnonzero((series >= 0) & ~np.isnan(times.ticks))
        if self.calendar is not None:
            origins = np.full(series.max(initial=0) + 1, np.inf)
            np.minimum.at(origins, series[rows], times.ticks[rows])
            positions[rows] = self.calendar.positions(times.ticks[rows], origins[series[rows]])
        return positions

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
        calendar = self._calendar_for(times)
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

    def resume(self, calendar: Calendar, clocks: np.ndarray) -> None:
        """In a blank panel, take on saved clocks. The filters are laid out, but hold no series."""
        self._start_on(calendar)
        self._clocks, self.count = clocks, len(clocks)
