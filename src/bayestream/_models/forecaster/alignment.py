"""Rows aligned on a regular time index: the step that they show, and each one's position."""

import numpy as np

from bayestream._core.errors import setting
from bayestream._core.warning import warn
from bayestream._models.forecaster.frequency import (
    DAY,
    HOUR,
    WEEK,
    Step,
    looks_like_dates,
    step_between,
)
from bayestream._models.forecaster.kernels.layout import Steps
from bayestream._models.forecaster.observations import Observations, starts_of
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.time_index import Calendar, TimeIndex

# A gap is suspect if it is about a year or more, and so many times a history of so many steps.
_SUSPECT_GAP, _SUSPECT_RATIO, _SOME_HISTORY = 360 * DAY, 3, 12


def with_inferred_step(calendar: Calendar, rows: Observations, time: str) -> tuple[Calendar, int]:
    """The calendar with the step that the rows show, and how many gaps show it.

    If no series has two times, a step of 1 stands in.
    """
    rows, is_dated = rows.by_time(), calendar.step.is_dated
    pairs = np.flatnonzero((np.diff(rows.owners) == 0) & (np.diff(rows.ticks) > 0))
    if not len(pairs):
        return calendar._replace(step=Step.of(1.0, is_dated)), 0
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
    return calendar._replace(step=step), len(pairs)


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


def aligned(rows: Observations, index: TimeIndex, settings: Settings) -> Steps:
    """Sorted rows as the kernels take them. Raises for a time that its series cannot have next."""
    calendar, starts, latest = index.calendar, starts_of(rows.owners), index.latest_before(rows)
    bounds, slots = np.append(starts, len(rows.ticks)), rows.owners[starts]
    firsts = np.fmin.reduceat(np.where(rows.weights > 0, rows.ticks, np.nan), starts)
    origins = np.where(np.isnan(index.origins[slots]), firsts, index.origins[slots])
    # A series that has learned nothing has no clock to check a row against.
    origins = np.where(np.isnan(latest), rows.ticks, np.repeat(origins, np.diff(bounds)))
    positions = calendar.positions(rows.ticks, origins)
    leads = positions - calendar.positions(latest, origins)
    is_far = leads > np.where(rows.weights > 0, calendar.longest_gap, calendar.longest_horizon)
    is_off = ~calendar.fits(origins, rows.ticks, settings.jitter)
    if (wrong := (leads < 1) | is_far | is_off).any():
        row = int(wrong.argmax())
        cause = _fault(calendar, settings, rows, row, latest[row], leads[row])
        rows.refuse(row, settings.time, cause)
    history = positions - leads
    is_odd = (history >= _SOME_HISTORY) & (leads > _SUSPECT_RATIO * history) & (rows.weights > 0)
    is_odd &= (rows.ticks - latest >= _SUSPECT_GAP) & (rows.places >= 0) & calendar.step.is_dated
    for at in np.flatnonzero(is_odd)[:1]:
        message = (
            f"Column {settings.time!r} jumps from {calendar.text(latest[at])} to "
            f"{calendar.text(rows.ticks[at])}, and that series now goes on from there. If the year "
            "is mistyped, correct it and learn the rows again."
        )
        warn(message)
    phases = calendar.phases(rows.ticks, origins)
    return Steps(slots, bounds, positions.astype(np.int64), phases, rows.inputs)


def _fault(
    calendar: Calendar, settings: Settings, rows: Observations, row: int, latest: float, lead: float
) -> str:
    """Why a row's time cannot follow the latest, and what to do about it."""
    tick, weight = rows.ticks[row], rows.weights[row]
    time, last, every = calendar.text(tick), calendar.text(latest), calendar.step.every
    if tick <= latest and not weight:
        return (
            f"the time {time} is not after {last}, the latest that was learned. For the past, use "
            "predict_then_learn or evaluate."
        )
    if tick == latest and rows.previous()[row] >= 0:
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
    if lead > (limit := calendar.longest_gap if weight else calendar.longest_horizon):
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
    if calendar.step.length == WEEK and time.partition(" ")[0].endswith("-01-01"):
        ways = f"{setting('every', '52/y')} or {setting('every', '53/y')}"
        return f"{fault} {every}. For weeks that are counted from 1 January, give {ways}."
    given = "" if settings.every else f"{setting('every', every)} with "
    return (
        f"{fault} {every}. Correct it, or {_how_to_combine(f'join the rows of each step: {given}')}"
    )
