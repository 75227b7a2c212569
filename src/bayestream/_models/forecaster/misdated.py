"""Misdated rows: lone times that their neighbours contradict, such as a mistyped year.

A filter cannot unlearn a row. So such a row is dropped only while that can still be done: while it
is held back, while all rows are kept because the step is unsettled, or if its series has no other.
"""

import math

import numpy as np

from bayestream._core.errors import DataError
from bayestream._models.forecaster.alignment import with_inferred_step
from bayestream._models.forecaster.frequency import DAY, step_between
from bayestream._models.forecaster.observations import Observations, starts_of
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.time_index import Calendar

# Two of a series' first rows vouch for each other if they are on steps no further apart than this.
_NEIGHBOURLY_STEPS = 60


def first_times(rows: Observations, owners: np.ndarray) -> np.ndarray:
    """The earliest time that each of these series is to learn; NaN if it has none."""
    rows = rows.take((rows.weights > 0) & np.isin(rows.owners, owners)).by_time()
    starts = starts_of(rows.owners)
    at = np.searchsorted(rows.owners[starts], owners)
    is_there = np.append(rows.owners[starts], -1)[at] == owners
    return np.where(is_there, np.append(rows.ticks[starts], np.nan)[at], np.nan)


def overtaken(past: Observations, new: Observations) -> np.ndarray:
    """Which past rows are the only one of their series that is later than its next new row."""
    next_times = np.where(past.weights > 0, first_times(new, past.owners), np.nan)
    not_earlier = np.bincount(past.owners, past.ticks >= next_times)
    return np.asarray((past.ticks > next_times) & (not_earlier[past.owners] == 1))


def cannot_follow(
    earlier: np.ndarray, later: np.ndarray, calendar: Calendar, settings: Settings
) -> np.ndarray:
    """Whether each later time, if there is one, is before the other, off its step, or too far."""
    later = np.where(np.isnan(later), earlier, later)
    leads = calendar.positions(later, earlier)
    fits = calendar.fits(earlier, later, settings.jitter)
    return np.asarray((leads < 0) | ~fits | (leads > calendar.longest_gap))


def are_regular(rows: Observations, time: str, calendar: Calendar) -> bool:
    """Whether the rows show a step, and each falls on it."""
    try:
        calendar, gaps = with_inferred_step(calendar, rows, time)
    except DataError:
        return False
    rows = rows.by_time()
    pairs = np.flatnonzero(np.diff(rows.owners) == 0)
    return not gaps or bool(calendar.fits(rows.ticks[pairs], rows.ticks[pairs + 1]).all())


def off_the_step(rows: Observations, calendar: Calendar) -> np.ndarray:
    """Which rows are not whole steps from any neighbour, taking the commonest gap for the step."""
    order = np.lexsort((rows.ticks, rows.owners))
    order = order[rows.weights[order] > 0]
    owners, ticks, is_off = rows.owners[order], rows.ticks[order], np.zeros(len(rows.ticks), bool)
    # A misdated row between two rows hides their gap, so each row is paired with the next two.
    firsts, seconds = np.concatenate(
        [np.flatnonzero(owners[:-by] == owners[by:]) + np.array([[0], [by]]) for by in (1, 2)], 1
    )
    gaps = ticks[seconds] - ticks[firsts]
    if not gaps.any():
        return is_off
    sizes, counts = np.unique(gaps[gaps > 0], return_counts=True)
    # Of gaps that are as common, a day is likelier than 10 hours and 53 minutes.
    commonest = max(sizes[counts == counts.max()], key=lambda gap: math.gcd(int(gap), DAY))
    usual = gaps == commonest
    step = step_between(ticks[firsts[usual]], ticks[seconds[usual]], calendar.step.is_dated)
    if step is None:
        return is_off
    agree = calendar._replace(step=step).fits(ticks[firsts], ticks[seconds])
    agree &= gaps <= _NEIGHBOURLY_STEPS * step.length
    is_alone = np.ones(len(order), dtype=bool)
    is_alone[firsts[agree]] = is_alone[seconds[agree]] = False
    # Each series keeps a row: where none agree, the nearest to the times of all.
    distances = np.abs(ticks - np.median(ticks))
    is_alone[np.lexsort((distances, is_alone, owners))[starts_of(owners)]] = False
    is_off[order] = is_alone
    return is_off
