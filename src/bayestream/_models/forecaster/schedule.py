"""A call's rows, put in order on their series' clocks, and checked against them."""

import warnings
from typing import NamedTuple, NoReturn

import numpy as np

from bayestream._core.errors import DataError, DataWarning, setting
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.kernels.layout import Steps
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.steps import (
    DAY,
    HOUR,
    WEEK,
    Step,
    looks_like_dates,
    step_between,
)

# With `every` given, a time within this share of a step of one is taken for it.
_JITTER = 1 / 3
# A gap is suspect if it is about a year or more, and so many times a history of so many steps.
_SUSPECT_GAP, _SUSPECT_RATIO, _SOME_HISTORY = 360 * DAY, 3, 12
_LAST_TURN = 2**62


class Readings(NamedTuple):
    """Rows that have a series, a time and their inputs.

    Attributes:
        places: Each one's position in the caller's table, or -1 if it came in an earlier call.
        owners: Its series.
        ticks: Its time.
        inputs: Of shape (rows, inputs).
        values: Its target, less the floor.
        weights: 0 for a row that is not to be learned.
    """

    places: np.ndarray
    owners: np.ndarray
    ticks: np.ndarray
    inputs: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Readings":
        if rows.dtype == bool and rows.all():
            return self
        return Readings(*(part[rows] for part in self))

    def followed_by(self, other: "Readings") -> "Readings":
        if not len(self.ticks):
            return other
        if not len(other.ticks):
            return self
        return Readings(*map(np.concatenate, zip(self, other, strict=True)))

    def kept(self) -> "Readings":
        """The rows as a later call has them."""
        return self._replace(places=np.full(len(self.ticks), -1))

    def moved(self, slots: int) -> "Readings":
        """The rows of series that are now so many slots further on."""
        return self._replace(owners=self.owners + slots)

    def of_series(self, slot: int) -> "Readings":
        """One series' rows, for a panel of its own."""
        return self.take(self.owners == slot).moved(-slot)

    def refuse(self, row: int, column: str, cause: str) -> NoReturn:
        raise DataError(cause, column, int(self.places[row]) if self.places[row] >= 0 else None)


def times_only(owners: np.ndarray, ticks: np.ndarray, inputs: int) -> Readings:
    """Rows with nothing to learn."""
    nothing = np.zeros(len(ticks))
    return Readings(
        np.full(len(ticks), -1), owners, ticks, np.zeros((len(ticks), inputs)), nothing, nothing
    )


def no_readings(inputs: int) -> Readings:
    return times_only(np.empty(0, dtype=np.intp), np.empty(0), inputs)


def distinct(rows: Readings) -> Readings:
    """One row for each series and time."""
    return rows.take(np.unique(rows.owners + 1j * rows.ticks, return_index=True)[1])


def starts_of(owners: np.ndarray) -> np.ndarray:
    """Where each run of one series starts."""
    return np.flatnonzero(np.diff(owners, prepend=-1))


def ends_of(owners: np.ndarray) -> np.ndarray:
    """The last row of each run of one series."""
    return np.flatnonzero(np.diff(owners, append=-1))


def after_the_last(chosen: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Which rows have no chosen row at or after them in their series' run."""
    counts, ends = np.cumsum(chosen), ends_of(owners)
    return np.asarray(~chosen & (counts == np.repeat(counts[ends], np.diff(ends, prepend=-1))))


def by_time(rows: Readings) -> Readings:
    """By series and then time. Of two rows at one time, one that is only predicted comes first."""
    later = np.diff(rows.owners)
    if ((later > 0) | ((later == 0) & (np.diff(rows.ticks) > 0))).all():
        return rows
    return rows.take(np.lexsort((rows.weights > 0, rows.ticks, rows.owners)))


def by_arrival(rows: Readings) -> Readings:
    """In the table's own order within each series, if no row then comes too late; else by time.

    So a row without a target is predicted where it stands, as it would be in a call of its own.
    """
    rows = rows.take(np.argsort(rows.owners, kind="stable"))
    return by_time(rows) if len(late_rows(rows)) else rows


def order_of_turns(rows: Readings) -> np.ndarray:
    """Rows by series, interleaved as the caller's table had them.

    A series' own keep their order, and take the turns that its rows had there.
    """
    given = np.flatnonzero(rows.places >= 0)
    turns = rows.places[given][np.lexsort((rows.places[given], rows.owners[given]))]
    # A row that is not the caller's, such as an absent step's zero, goes just before the next.
    following = np.searchsorted(given, np.arange(len(rows.owners)))
    turns = np.append(turns, _LAST_TURN)[following]
    turns[np.append(rows.owners[given], -1)[following] != rows.owners] = _LAST_TURN
    return np.argsort(turns, kind="stable")


def late_rows(rows: Readings) -> np.ndarray:
    """Of rows by series, those that are not after the last one before them that is learned."""
    before = learned_before(rows)
    return np.flatnonzero((before >= 0) & (rows.ticks <= rows.ticks[before]))


def refuse_disorder(rows: Readings, time: str) -> None:
    """Raise at the first row that is not after an earlier one of its series."""
    rows = rows.take(np.argsort(rows.owners, kind="stable"))
    if len(late := late_rows(rows)):
        rows.refuse(late[rows.places[late].argmin()], time, "the row is out of order.")


def learned_before(rows: Readings) -> np.ndarray:
    """For each row, the last one before it that its series learns, or -1."""
    before = np.full(len(rows.ticks), -1)
    learned = np.flatnonzero(rows.weights[:-1] > 0)
    before[learned + 1] = learned
    np.maximum.accumulate(before, out=before)
    before[rows.owners[before] != rows.owners] = -1
    return before


def step_of(rows: Readings, time: str, calendar: Calendar) -> tuple[Step | None, int]:
    """The step that the rows show, and how many gaps show it; None if no series has two times.

    The calendar gives the zone, and whether the times are dates.
    """
    rows, is_dated = by_time(rows), calendar.step.is_dated
    pairs = np.flatnonzero((np.diff(rows.owners) == 0) & (np.diff(rows.ticks) > 0))
    if not len(pairs):
        return None, 0
    if not is_dated and looks_like_dates(rows.ticks):
        rows.refuse(
            0,
            time,
            f"{rows.ticks[0]:.0f} looks like a date, but it is a number, so the turn of a year "
            f"would be a gap. Give dates (--date-format), or {setting('every', 1)} if these are "
            "plain numbers.",
        )
    earlier, later = rows.ticks[pairs], rows.ticks[pairs + 1]
    if (later - earlier).min() >= DAY - HOUR:
        # Dates are told by their own calendar: a month from Berlin starts on the 31st in UTC.
        earlier, later = calendar.wall(earlier), calendar.wall(later)
    if (step := step_between(earlier, later, is_dated)) is None:
        odd = pairs[(later - earlier).argmin()]
        first, second = map(calendar.text, rows.ticks[odd : odd + 2])
        every = setting("every", _round_step(earlier, later, is_dated))
        rows.refuse(
            odd + 1,
            time,
            f"the step cannot be told, as the times are not evenly spaced: {second} follows "
            f"{first}. Give a step, such as {every}, {_how_to_combine('with ')}",
        )
    return step, len(pairs)


def _round_step(earlier: np.ndarray, later: np.ndarray, is_dated: bool) -> str | float:
    """A step to suggest: about the usual gap, unless that would make a thousand steps or more."""
    gap = max(np.median(later - earlier), (later.max() - earlier.min()) / 1000)
    if not is_dated:
        return float(f"{gap:.1g}")
    steps = ("1s", "1min", "1h", "1d", "1w", "1mo")
    return next((one for one in steps if Step.of(one, True).length > 0.8 * gap), "1y")


def _how_to_combine(opening: str) -> str:
    return (
        f"{opening}{setting('combine', 'sum')} for transactions, {setting('combine', 'mean')} for "
        f"readings, or {setting('combine', 'last')} for revisions."
    )


def scheduled(rows: Readings, clocks: np.ndarray, calendar: Calendar, settings: Settings) -> Steps:
    """Sorted rows as the kernels take them. Raises for a time that its series cannot have next."""
    starts = starts_of(rows.owners)
    bounds, slots = np.append(starts, len(rows.ticks)), rows.owners[starts]
    firsts = np.fmin.reduceat(np.where(rows.weights > 0, rows.ticks, np.nan), starts)
    origins = clocks[slots, clock.ORIGIN]
    origins = np.where(np.isnan(origins), firsts, origins)
    origins = np.repeat(origins, np.diff(bounds))
    latest = latest_before(rows, clocks)
    # A series that has learned nothing has no clock to check a row against.
    origins = np.where(np.isnan(latest), rows.ticks, origins)
    positions = calendar.positions(rows.ticks, origins)
    leads, step = positions - calendar.positions(latest, origins), calendar.step
    limits = map(calendar.most_steps, (clock.LONGEST_GAP_YEARS, clock.LONGEST_HORIZON_YEARS))
    is_far = leads > np.where(rows.weights > 0, *limits)
    is_off = ~calendar.fits(origins, rows.ticks, jitter_of(settings))
    if (wrong := (leads < 1) | is_far | is_off).any():
        row = int(wrong.argmax())
        is_new = learned_before(rows)[row] >= 0
        when = rows.ticks[row], latest[row], leads[row]
        rows.refuse(
            row, settings.time, _fault(calendar, settings, *when, rows.weights[row], is_new)
        )
    history = positions - leads
    is_odd = (history >= _SOME_HISTORY) & (leads > _SUSPECT_RATIO * history) & (rows.weights > 0)
    is_odd &= (rows.ticks - latest >= _SUSPECT_GAP) & (rows.places >= 0) & step.is_dated
    for at in np.flatnonzero(is_odd)[:1]:
        message = (
            f"Column {settings.time!r} jumps from {calendar.text(latest[at])} to "
            f"{calendar.text(rows.ticks[at])}, and that series now goes on from there. If the year "
            "is mistyped, correct it and learn the rows again."
        )
        warnings.warn(message, DataWarning, stacklevel=2)
    phases = calendar.phases(rows.ticks, origins)
    return Steps(slots, bounds, positions.astype(np.int64), phases, rows.inputs)


def jitter_of(settings: Settings) -> float:
    return _JITTER if settings.every else 0.0


def latest_before(rows: Readings, clocks: np.ndarray) -> np.ndarray:
    """For each row, the latest time that its series has learned by then; NaN if there is none."""
    before = learned_before(rows)
    return np.where(before < 0, clocks[rows.owners, clock.LATEST], rows.ticks[before])


def _fault(
    calendar: Calendar,
    settings: Settings,
    tick: float,
    latest: float,
    lead: float,
    weight: float,
    follows_new_row: bool,
) -> str:
    """Why a time cannot follow the latest, and the way through."""
    time, last, every = calendar.text(tick), calendar.text(latest), calendar.step.every
    years = clock.LONGEST_GAP_YEARS if weight else clock.LONGEST_HORIZON_YEARS
    if tick <= latest and not weight:
        return (
            f"the time {time} is not after {last}, the latest that was learned. For the past, use "
            "predict_then_learn or evaluate."
        )
    if tick == latest and follows_new_row:
        return (
            f"the time {time} is repeated. Name what tells such rows apart with PerKey (--by), or "
            f"{_how_to_combine('join them: ')} If the clocks went back, give the times with their "
            "zone."
        )
    if tick <= latest:
        together = "" if settings.combine else f", with {setting('combine', 'last')}"
        return (
            f"the time {time} is not after {last}, the latest that was learned, and a step cannot "
            "be unlearned. Leave out the rows up to it; or to revise them, give the old and the "
            f"new rows together to a new model{together}."
        )
    if lead > (limit := calendar.most_steps(years)):
        what = "a gap" if weight else "the horizon"
        return (
            f"the time {time} is {lead:,.0f} steps of {every} after {last}, and the limit on "
            f"{what} is {limit:,}. Is one of the two mistyped?"
        )
    fault = (
        f"the time {time} does not fall on a step of its own: it follows {last}, and the step is"
    )
    if not weight:
        return f"{fault} {every}. Correct it, or take the times from future."
    if calendar.step.length == WEEK and calendar.text(tick).partition(" ")[0].endswith("-01-01"):
        ways = f"{setting('every', '52/y')} or {setting('every', '53/y')}"
        return f"{fault} {every}. For weeks that are counted from 1 January, give {ways}."
    given = "" if settings.every else f"{setting('every', every)} with "
    return (
        f"{fault} {every}. Correct it, or {_how_to_combine(f'join the rows of each step: {given}')}"
    )
