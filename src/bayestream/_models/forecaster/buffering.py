"""Which of a call's rows the filters get, and when.

A filter cannot unlearn, so three kinds of row wait outside it:

- All the first rows, until they have settled the step. If it changes, they are learned again.
- In a replay, a row that jumps ahead, until the next of its series confirms its time.
- Under `absent="zero"`, the zeros after a series' last row.

Forecasts come from a copy of the panel that has learned them all.
"""

import copy
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from bayestream._core import undo
from bayestream._core.errors import MergeError, setting
from bayestream._formula import zones
from bayestream._formula.design import Design
from bayestream._models.description import IN_ARRIVAL_ORDER
from bayestream._models.forecaster import alignment, misdated, widening, zero_filling
from bayestream._models.forecaster.frequency import DAY, Step
from bayestream._models.forecaster.kernels.layout import FORECAST_FIELDS
from bayestream._models.forecaster.observations import Observations, Times, ends_of, places_in
from bayestream._models.forecaster.panel import Panel
from bayestream._models.forecaster.partial_steps import ARRIVALS
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.time_index import LATEST, ORIGIN, Calendar, TimeIndex
from bayestream._models.forecaster.zero_filling import Gaps

# The attributes that hold rows.
BUFFERS = "opening", "held", "unknown"
# The step is settled once this many gaps have shown it.
_GAPS_TO_SETTLE = 32
# A held row that is no more than this many steps after the next to come was only out of order.
_SWAPPED_STEPS = 3


class Learned(NamedTuple):
    """What came of a call's rows.

    Attributes:
        places: The positions in the caller's table of the rows that a replay forecast.
        forecasts: Theirs.
        dropped: Rows of earlier calls that these showed to be misdated.
    """

    places: np.ndarray
    forecasts: np.ndarray
    dropped: Observations


class _DryRunError(Exception):
    """Takes back rows that were learned only to see their forecasts."""


class BufferedPanel(Panel):
    """A panel that takes rows as callers give them.

    Attributes:
        knows_step: Whether the calendar's step was given or shown, and is not a stand-in.
        opening: All the rows so far, or None once the step is settled.
        held: For some series, a last row that the filters have yet to learn.
        unknown: Rows that lacked a value, at steps that would otherwise be taken for zeros.
        left_out: The times of partial steps, which are not zeros either.
        arrivals: When in their steps the rows of sums have come.
    """

    def __init__(self, settings: Settings, design: Design) -> None:
        super().__init__(settings, design)
        self.knows_step = False
        self.opening: Observations | None = Observations.empty(self.inputs)
        self.held = self.unknown = Observations.empty(self.inputs)
        self.left_out = np.empty(0)
        self.arrivals = np.zeros(ARRIVALS if settings.combine == "sum" else 0)
        self._caught_up: tuple[np.ndarray, Self] | None = None

    @property
    def latest(self) -> float:
        """The latest time of any series; minus infinity if there is none."""
        learned = np.fmax.reduce(self.index.latest, initial=-np.inf)
        return float(self.held.ticks.max(initial=learned))

    def calendar_for(self, times: Times) -> Calendar:
        """The calendar as it stands, in a zone that suits these times too."""
        if not self.count:
            step, zone = Step.of(self.settings.every or 1.0, times.is_dated), times.zone
        else:
            step, _, zone = self.calendar
            if zones.is_offset(zone) and times.zone not in (None, zone):
                seen = self.clocks[:, [ORIGIN, LATEST]].ravel() / DAY
                zone = zones.common_zone([(zone, seen), (times.zone, times.ticks / DAY)]) or zone
        if zones.is_offset(zone) or (zone and self.settings.combine):
            zone = self.settings.zone or zone
        return Calendar(step, self.settings.zone or zone, zone)

    def inferred_calendar(self, rows: Observations, times: Times) -> tuple[Calendar, int]:
        """With the step of the settings, or else of these rows; and how many gaps show it."""
        if self.settings.every:
            return self.calendar_for(times), _GAPS_TO_SETTLE
        return alignment.with_inferred_step(self.calendar_for(times), rows, self.settings.time)

    def learn(self, rows: Observations, count: int, times: Times, replay: bool) -> Learned:
        """Learn rows of the first `count` series, and in a replay forecast each first."""
        undo.keep_attributes(self)
        dropped = Observations.empty(self.inputs)
        if not len(rows.ticks):
            return Learned(rows.places, np.empty((0, FORECAST_FIELDS)), dropped)
        if replay and IN_ARRIVAL_ORDER.get():
            _refuse_disorder(rows.by_series(), self.settings.time)
        self._caught_up = None
        if self.count:
            self.calendar = self.calendar_for(times)
            dropped = self._drop_misdated(rows, replay)
        self._revise_step(rows, times, replay)
        self._protect(np.unique(rows.owners[rows.owners < self.count]))
        self._grow(count)
        return Learned(*self._admit(rows, replay, holds=replay), dropped)

    def _drop_misdated(self, rows: Observations, replay: bool) -> Observations:
        """Drop, and return, the lone earlier rows that these contradict."""
        following = misdated.first_times(rows, self.held.owners)
        is_overtaken = self.calendar.positions(self.held.ticks, following) > _SWAPPED_STEPS
        if (past := self.opening) is not None:
            is_wrong = misdated.overtaken(past, rows) & replay
            is_wrong &= ~np.isin(past.owners, self.held.owners[~is_overtaken])
            both = past.take(~is_wrong).followed_by(rows)
            if not misdated.are_regular(both, self.settings.time, self.calendar):
                others = np.flatnonzero(~is_wrong)
                is_wrong[others] = misdated.off_the_step(both, self.calendar)[: len(others)]
            if is_wrong.any():
                self.opening = past.take(~is_wrong)
                self._relearn(self.opening, self.calendar, replay)
            return past.take(is_wrong)
        dropped, self.held = self.held.take(is_overtaken), self.held.take(~is_overtaken)
        return dropped.followed_by(self._drop_lone_rows(rows)) if replay else dropped

    def _drop_lone_rows(self, rows: Observations) -> Observations:
        """Reset each series whose only row the next cannot follow. Returns their times."""
        slots = np.setdiff1d(rows.owners[rows.owners < self.count], self.held.owners)
        slots = slots[self.index.origins[slots] == self.index.latest[slots]]
        if not len(slots):
            return Observations.empty(self.inputs)
        ticks, following = self.index.latest[slots], misdated.first_times(rows, slots)
        is_wrong = misdated.cannot_follow(ticks, following, self.calendar, self.settings)
        self._reset(slots[is_wrong])
        ones, inputs = np.ones(len(slots)), np.zeros((len(slots), self.inputs))
        return Observations(slots, slots, ticks, inputs, ones, ones).detached().take(is_wrong)

    def _revise_step(self, rows: Observations, times: Times, holds: bool) -> None:
        """While the step is unsettled, take it from these rows and all before them."""
        if (past := self.opening) is None:
            return
        calendar, gaps = self.inferred_calendar(rows := past.followed_by(rows), times)
        self.knows_step, self._caught_up = gaps > 0, None
        if not self.count or calendar.step != self.calendar.step:
            self._relearn(past, calendar, holds)
        self.opening = rows.detached() if gaps < _GAPS_TO_SETTLE else None

    def _relearn(self, rows: Observations, calendar: Calendar, holds: bool) -> None:
        """Start again on a calendar, with all the rows so far."""
        count = self.count
        self.held = self.unknown = Observations.empty(self.inputs)
        self.start_on(calendar)
        self._grow(count)
        self._admit(rows, False, holds)

    def _admit(
        self, rows: Observations, replay: bool, holds: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Learn rows, and any held ones that they confirm. In a replay, gives places and forecasts.

        With `holds`, a series' last row is held if it jumps ahead.
        """
        if fills := self.settings.fills_zeros:
            blanks = rows.take(rows.weights == 0).detached()
            self.unknown = self.unknown.followed_by(blanks).distinct()
        rows = self._with_confirmed(rows if replay else rows.to_learn())
        rows = _in_arrival_order(rows) if replay and not fills else rows.by_time()
        if not len(rows.ticks):
            return rows.places, np.empty((0, FORECAST_FIELDS))
        jumps = self._jumps(rows) if holds else rows.places[:0]
        self.held = self.held.followed_by(rows.take(jumps).detached())
        is_final = rows.weights > 0
        is_final[jumps] = False
        # What follows the last row that a series learns gets a dry run, for forecasts and faults.
        is_dry = _after_the_last(is_final, rows.owners) & (fills or len(jumps) > 0)
        if not is_dry.any():
            forecasts = self._fill_and_filter(rows, replay)
        elif replay and self.lends:
            # Where series borrow from each other, each row must be forecast in its turn.
            forecasts = self._dry_run(rows, replay)
            self._fill_and_filter(rows.take(is_final), False)
        else:
            final = self._fill_and_filter(rows.take(~is_dry), replay)
            forecasts = np.concatenate([final, self._dry_run(rows.take(is_dry), replay)])
            rows = rows.take(np.argsort(is_dry, kind="stable"))
        if len(self.unknown.ticks):
            is_past = self.unknown.ticks <= self.index.latest[self.unknown.owners]
            self.unknown = self.unknown.take(~is_past)
        if not replay:
            return rows.places[:0], forecasts
        is_new = rows.places >= 0
        return rows.places[is_new], forecasts if is_new.all() else forecasts[is_new]

    def _jumps(self, rows: Observations) -> np.ndarray:
        """Which of sorted rows are the last of a series that holds none, and come after a gap."""
        ends = ends_of(rows.owners)
        leads = self.calendar.positions(rows.ticks[ends], self.index.latest_before(rows)[ends])
        is_free = ~np.isin(rows.owners[ends], self.held.owners)
        return np.asarray(ends[(rows.weights[ends] > 0) & (leads > 1) & is_free])

    def _with_confirmed(self, rows: Observations) -> Observations:
        """The rows, after those held ones that they come later than, which are then let go."""
        if not len(self.held.ticks):
            return rows
        held_at = np.full(self.count, np.nan)
        held_at[self.held.owners] = self.held.ticks
        later = rows.ticks - held_at[rows.owners]
        confirms = (later > 0) | ((later == 0) & (rows.weights > 0))
        is_confirmed = np.isin(self.held.owners, rows.owners[confirms])
        confirmed, self.held = self.held.take(is_confirmed), self.held.take(~is_confirmed)
        return confirmed.followed_by(rows)

    def _dry_run(self, rows: Observations, replay: bool) -> np.ndarray:
        """What `_fill_and_filter` would give or raise, with nothing learned."""
        with suppress(_DryRunError), undo.all_or_nothing():
            self._protect(np.unique(rows.owners))
            forecasts = self._fill_and_filter(rows, replay)
            raise _DryRunError
        return forecasts

    def _fill_and_filter(self, rows: Observations, replay: bool) -> np.ndarray:
        """Run sorted rows through the filters, with any zeros before them."""
        if not (self.settings.fills_zeros and len(rows.ticks)):
            return self._filter(rows, replay)
        # A time that cannot be is refused before any zeros are made up to it.
        alignment.aligned(rows, self.index, self.settings)
        if not (gaps := Gaps.before(rows, self.index)).lengths.any():
            return self._filter(rows, replay)
        # The zeros fall on days of the month that these rows may be the first to show.
        forecasts, index = [], self.index.after(rows.to_learn())
        for part in gaps.batches():
            filled = self._zeros_in(gaps.take(part), index).followed_by(rows.take(part))
            order = np.lexsort((filled.ticks, filled.owners))
            found = self._filter(filled.take(order), replay)
            forecasts.append(found[order >= len(order) - len(part)] if replay else found)
        return np.concatenate(forecasts)

    def _zeros_in(self, gaps: Gaps, index: TimeIndex) -> Observations:
        which, ticks = zero_filling.absent_steps(gaps, index, self.unknown, self.left_out)
        if not len(ticks):
            return Observations.empty(self.inputs)
        owners, inputs = gaps.owners[which], gaps.inputs[which]
        return zero_filling.zero_rows(self.design, self.settings, owners, ticks, inputs)

    def ready_for(self, rows: Observations) -> Self:
        """The panel that predicts these rows. While the step is unsettled, they help to show it."""
        panel = self
        if self.opening is not None:
            panel = copy.copy(self)
            panel._revise_step(rows, Times(rows.ticks, self.calendar.step.is_dated, None), False)
        if self.settings.absent == "auto" and not self.settings.fills_zeros:
            zero_filling.refuse_if_stripped(panel.index, rows.owners)
        return panel._up_to_date(rows)

    def _up_to_date(self, rows: Observations) -> Self:
        """This panel, or a copy that has learned the held rows and the zeros up to the latest time.

        The zeros of each series stop short of its rows among these.
        """
        fills = self.settings.fills_zeros
        if not (fills or len(self.held.ticks)):
            return self
        ends = np.full(self.count, self.latest)
        np.minimum.at(ends, rows.owners, rows.ticks - self.calendar.step.length * 0.75)
        lengths = self.index.steps_until(ends) * fills
        if not (len(self.held.ticks) or lengths.any()):
            return self
        if self._caught_up is None or not np.array_equal(self._caught_up[0], lengths):
            self._caught_up = None
            twin = self.take(np.arange(self.count))
            twin._catch_up(ends)
            self._caught_up = lengths, twin
        return self._caught_up[1]

    def _catch_up(self, ends: np.ndarray) -> None:
        held, self.held = self.held, Observations.empty(self.inputs)
        self._fill_and_filter(held.by_time(), False)
        if self.settings.fills_zeros:
            gaps = Gaps.until(ends, self.index)
            for part in gaps.batches():
                self._filter(self._zeros_in(gaps.take(part), self.index), False)

    def only(self, slot: int) -> Self:
        """A copy of one series, as it would be forecast."""
        one = self._up_to_date(Observations.empty(self.inputs)).take(np.array([slot]))
        # Alone, its rows might not show the step that they did with the others', so that stands.
        one.opening = (
            None if self.knows_step or self.opening is None else self.opening.of_series(slot)
        )
        one.unknown, one._caught_up = self.unknown.of_series(slot), None
        return one

    def under(self, design: Design) -> Self:
        if (wider := super().under(design)) is not self:
            places, wider._caught_up = places_in(self.design, design), None
            for name in BUFFERS:
                if (rows := getattr(self, name)) is not None:
                    inputs = widening.columns(rows.inputs, places, wider.inputs)
                    setattr(wider, name, rows._replace(inputs=inputs))
        return wider

    def merge(self, other: Self) -> None:
        """Take on the other's series, after our own. It has the same inputs."""
        undo.keep_attributes(self)
        self.left_out, self._caught_up = np.union1d(self.left_out, other.left_out), None
        self.arrivals = self.arrivals + other.arrivals
        if not other.count:
            return
        before, (step, zone, column_zone) = self.count, other.calendar
        times = Times(other.clocks[:, [ORIGIN, LATEST]].ravel(), step.is_dated, column_zone)
        calendar = self.calendar_for(times)
        if before and calendar.zone != zone and not zones.is_offset(zone):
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
        self._extend(other)
        self.held = self.held.followed_by(other.held.moved(before))
        self.unknown = self.unknown.followed_by(other.unknown.moved(before))


def _refuse_disorder(rows: Observations, time: str) -> None:
    if len(late := rows.out_of_order()):
        rows.refuse(late[rows.places[late].argmin()], time, "the row is out of order.")


def _in_arrival_order(rows: Observations) -> Observations:
    """By series, and then in the table's own order, unless that is not one of time.

    So a row without a target is predicted where it stands, as it would be in a call of its own.
    """
    rows = rows.by_series()
    return rows.by_time() if len(rows.out_of_order()) else rows


def _after_the_last(chosen: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Which rows have no chosen row at or after them in their series' run."""
    counts, ends = np.cumsum(chosen), ends_of(owners)
    return np.asarray(~chosen & (counts == np.repeat(counts[ends], np.diff(ends, prepend=-1))))
