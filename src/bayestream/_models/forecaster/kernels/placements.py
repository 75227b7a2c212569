"""Which row gets a date's effect, where the calendar leaves that in doubt.

If the 25th is a Sunday, wages may come then, on the Friday, on the Monday or not at all. And in a
month of five Fridays, the fourth is not the last. Each such *placement* has a log Bayes factor, as
a date has in `calendar_effects`, and gets the effect times its posterior probability.

A week holds a date for seven of the days on which it can start, and nothing says which seven. So
each day of the year or month keeps the excess of the last week that was named for it. Between two
such days the edge is equally likely anywhere, so a week's share of the effect is linear there.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, date_at

# The prior odds that an effect leaves a weekend in each way, against staying.
_ODDS_OF_MOVING = 0.01
# Evidence is bounded, so that a custom can change.
_MOST_EVIDENCE = 10.0


@inlined
def _placements_at(plan: Plan, place: int) -> int:
    """Where a date's placements are, or 0 if it has none."""
    if plan.date_span == 1 and at.YEAR_DAYS <= place < at.MOVING_FEASTS:
        return date_at(plan, at.MONTH_PLACEMENTS + place - at.YEAR_DAYS)
    if at.WEEKDAYS <= place < at.WEEKDAYS + at.WEEKDAY_DATES:
        return date_at(plan, at.WEEKDAY_PLACEMENTS + place - at.WEEKDAYS)
    return 0


@inlined
def probability(plan: Plan, record: np.ndarray, place: int, placement: int) -> float:
    """That of a placement, if the date has an effect."""
    if placement == at.CERTAIN:
        return 1.0
    evidence, is_weekday = record[_placements_at(plan, place) :], place >= at.WEEKDAYS
    odds = (
        math.exp(evidence[at.STAYS]),
        math.exp(evidence[at.EARLIER]) * (0.0 if is_weekday else _ODDS_OF_MOVING),
        math.exp(evidence[at.LATER]) * (1.0 if is_weekday else _ODDS_OF_MOVING),
    )
    return odds[placement] / (odds[0] + odds[1] + odds[2] + _ODDS_OF_MOVING)


@inlined
def add_evidence(
    plan: Plan, record: np.ndarray, place: int, placement: int, evidence: float
) -> None:
    cell = _placements_at(plan, place) + placement
    record[cell] = min(max(record[cell] + evidence, -_MOST_EVIDENCE), _MOST_EVIDENCE)


@inlined
def forget(plan: Plan, record: np.ndarray, place: int) -> None:
    first = _placements_at(plan, place)
    for placement in range(at.CERTAIN if first else 0):
        record[first + placement] = 0.0


@inlined
def day_beside(day: int, gap: int) -> int:
    """Among the days of the year, or of the month, as in a ring. Other dates have no neighbours."""
    first, days = (0, at.YEAR_DAYS) if day < at.YEAR_DAYS else (at.YEAR_DAYS, at.MONTH_DAYS)
    return first + (day - first + gap + days) % days if gap else day


@inlined
def note_week(plan: Plan, record: np.ndarray, day: int, excess: float) -> None:
    # An excess of exactly 0 would pass for no week at all.
    record[date_at(plan, at.WEEKS) + day] = excess or 1e-300


@inlined
def _nearest_week(plan: Plan, weeks: np.ndarray, day: int, way: int) -> tuple[int, float]:
    """How many days away it is in one direction, and its excess."""
    gap = 1
    while gap < plan.date_span and not weeks[day_beside(day, way * gap)]:
        gap += 1
    return gap, weeks[day_beside(day, way * gap)]


@routine
def share_of_week(plan: Plan, record: np.ndarray, day: int, effect: float) -> tuple[float, float]:
    """The mean and variance of the share of an effect that the week named for a day has."""
    weeks = record[date_at(plan, at.WEEKS) :]
    (before, earlier), (after, later) = (
        _nearest_week(plan, weeks, day, -1),
        _nearest_week(plan, weeks, day, 1),
    )
    earlier, later = min(max(earlier / effect, 0.0), 1.0), min(max(later / effect, 0.0), 1.0)
    if weeks[day]:
        # The median of the three keeps an edge, and passes over one odd year.
        return min(max(weeks[day] / effect, min(earlier, later)), max(earlier, later)), 0.0
    weight = before / (before + after)
    return earlier + weight * (later - earlier), weight * (1 - weight) * (later - earlier) ** 2
