"""A row's regressors: its seasons, its inputs in their units, and the curves of those.

A curve is a linear spline: a state for its height at each of a few evenly spaced knots, beside the
input's own coefficient. The range of an input is not known ahead, so the knots move when the rows
have outgrown them, and the states are interpolated to the new knots.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, shared
from bayestream._jit.vectors import broadcast, load
from bayestream._models.forecaster.kernels import filters
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import (
    SCALES,
    Plan,
    Scratch,
    Steps,
    covariance_at,
    get,
    input_at,
    put,
)

# An input that moves this many times farther than ever, or than its first move, has its
# coefficient learned afresh, as the old one's variance would swamp the arithmetic.
_NEW_RANGE, _WIDEST_RANGE = 1e4, 1e6
# Knots reach this many deviations from an input's mean, once it has had so many rows. They move
# when an end should be this share of their span away.
_KNOT_REACH, _ROWS_FOR_KNOTS, _OUTGROWN = 2.4, 8, 0.15
# The share of its prior variance that a knot regains when it moves, as interpolation is not exact.
_BLUR = 0.05
# Past the end knots a curve goes on straight for this share of their span.
_EXTRAPOLATION = 0.15
# In an input's moments, a value counts as at most this many deviations out.
_WILD = 6.0


@inlined
def move_of(series: np.ndarray, column: int, value: float) -> float:
    """How far an input is from its centre. A move that rounding could make is none."""
    centre = series[at.scaling_at(column) + at.CENTRE]
    return float(value - centre) if abs(value - centre) > 1e-12 * abs(centre) else 0.0


@inlined
def entry_of(phase: float, table: np.ndarray) -> int:
    period, entries, first = table
    return int(first) + math.floor(phase * (entries / period) + 0.5 + 1e-6) % int(entries)


@inlined
def _cosine(turns: float) -> float:
    return math.cos(math.tau * (turns - round(turns)))


@inlined
def _part_of(plan: Plan, season: int, phase: float, scratch: Scratch) -> int:
    """A season's parts start at the series' first step, but a year's go by the calendar."""
    period, count, before = plan.indices[season]
    if plan.are_years[season]:
        for date in scratch.dates:
            if 0 <= date < at.PLACEMENTS * at.YEAR_DAYS:
                return int(before + (date // at.PLACEMENTS + 0.5) * count / at.YEAR_DAYS)
    return entry_of(phase - (period / count - 1) / 2, plan.indices[season])


@inlined
def set_time(plan: Plan, steps: Steps, row: int, scratch: Scratch) -> None:
    x, phase = scratch.regressors, steps.phases[row]
    x[at.LEVEL], x[at.SLOPE], x[at.DEVIATION] = 1.0, 0.0, 1.0
    first = len(x) - len(plan.harmonics)
    for wave in range(len(plan.harmonics)):
        x[first + wave] = _cosine(phase * plan.harmonics[wave, 0] - plan.harmonics[wave, 1])
    for table in range(len(plan.tables)):
        scratch.entries[table] = entry_of(phase, plan.tables[table])
    for cycle in range(len(plan.cycles)):
        scratch.cycle_entries[cycle] = entry_of(phase, plan.cycles[cycle])
    for curve in range(len(plan.curves)):
        turns = phase * plan.curves[curve, at.CURVE_FREQUENCY] - plan.curves[curve, at.CURVE_LAG]
        scratch.modulation[curve] = _cosine(turns)
    for date in range(steps.dates.shape[1] if plan.date_span else 0):
        scratch.dates[date] = steps.dates[row, date]
    for season in range(len(plan.indices)):
        scratch.index_entries[season] = _part_of(plan, season, phase, scratch)


@inlined
def set_moving_averages(
    plan: Plan, series: np.ndarray, record: np.ndarray, steps: Steps, row: int, follows: bool
) -> None:
    """Fill in the row's, from those of the row before if it `follows` that, else the series'."""
    inputs = steps.inputs
    gap = steps.positions[row] - (steps.positions[row - 1] if follows else int(series[at.POSITION]))
    for column in range(plan.inputs):
        if plan.roles[column, at.RETENTION] > 0:
            seen = record[input_at(plan, column) :]
            value = inputs[row, int(plan.roles[column, at.SOURCE])]
            last = inputs[row - 1, column] if follows else seen[at.LAST_INPUT]
            kept = plan.roles[column, at.RETENTION] ** gap if seen[at.INPUT_ROWS] else 0.0
            inputs[row, column] = value + kept * (last - value)


@inlined
def _place_among(value: float, first: float, last: float, knots: int) -> tuple[int, float]:
    """The knot to a value's left, and the share of the way from that to the next."""
    share = min(max((value - first) / (last - first), -_EXTRAPOLATION), 1 + _EXTRAPOLATION)
    knot = min(max(int(share * (knots - 1)), 0), knots - 2)
    return knot, share * (knots - 1) - knot


@inlined
def set_units(plan: Plan, series: np.ndarray, inputs: np.ndarray, scratch: Scratch) -> None:
    """An input that has never moved takes this row's move for its unit."""
    for column in range(plan.inputs):
        first_move = series[at.scaling_at(column) + at.FIRST_MOVE]
        scratch.units[column] = first_move or abs(move_of(series, column, inputs[column])) or 1.0


@inlined
def set_inputs(
    plan: Plan, series: np.ndarray, record: np.ndarray, inputs: np.ndarray, scratch: Scratch
) -> None:
    x = scratch.regressors
    for column in range(plan.inputs):
        move = move_of(series, column, inputs[column]) / scratch.units[column]
        x[at.FIRST_COEFFICIENT + column] = min(max(move, -1e30), 1e30)
    for curve in range(len(plan.curves)):
        column, state, knots = _curve_at(plan, curve)
        seen = record[input_at(plan, column) :]
        for knot in range(knots):
            x[state + knot] = 0.0
        first, last = seen[at.FIRST_KNOT], seen[at.LAST_KNOT]
        if last > first:
            knot, share = _place_among(inputs[column], first, last, knots)
            x[state + knot] = (1 - share) * scratch.modulation[curve]
            x[state + knot + 1] = share * scratch.modulation[curve]


@inlined
def _curve_at(plan: Plan, curve: int) -> tuple[int, int, int]:
    fields = plan.curves[curve]
    return int(fields[at.CURVE_INPUT]), int(fields[at.CURVE_STATE]), int(fields[at.CURVE_KNOTS])


@inlined
def note_moves(plan: Plan, series: np.ndarray, inputs: np.ndarray) -> None:
    """Settle the centres and units in which the filters are about to learn a row."""
    for column in range(plan.inputs):
        scaling = series[at.scaling_at(column) :]
        if plan.roles[column, at.IS_FIXED]:
            scaling[at.FIRST_MOVE], scaling[at.WIDEST] = 1.0, max(scaling[at.WIDEST], 1.0)
        elif series[at.SEEN] == 0 and inputs[column] != 1:
            # A flag is measured from 0, whichever way it starts.
            scaling[at.CENTRE] = inputs[column]
        move = abs(move_of(series, column, inputs[column]))
        if move > min(_NEW_RANGE * scaling[at.WIDEST], _WIDEST_RANGE) * scaling[at.FIRST_MOVE]:
            scaling[at.FIRST_MOVE], scaling[at.WIDEST] = move, 1.0
            for group in range(len(plan.sizes)):
                block = series[plan.starts[group] :]
                filters.forget_coefficient(plan, group, block, at.FIRST_COEFFICIENT + column)
        elif move > 0:
            scaling[at.WIDEST] = max(scaling[at.WIDEST], move / scaling[at.FIRST_MOVE])


@inlined
def note_values(
    plan: Plan, series: np.ndarray, record: np.ndarray, inputs: np.ndarray, scratch: Scratch
) -> bool:
    """Add a learned row to its inputs' records. Says whether any knots have moved."""
    for column in range(plan.inputs):
        seen, value = record[input_at(plan, column) :], inputs[column]
        is_first = seen[at.INPUT_ROWS] == 0
        seen[at.LEAST] = value if is_first else min(seen[at.LEAST], value)
        seen[at.MOST] = value if is_first else max(seen[at.MOST], value)
        seen[at.LAST_INPUT], gap = value, value - seen[at.INPUT_MEAN]
        if seen[at.LAST_KNOT] > seen[at.FIRST_KNOT]:
            reach = _WILD * math.sqrt(seen[at.INPUT_VARIANCE])
            gap = min(max(gap, -reach), reach)
        seen[at.INPUT_ROWS] += 1
        gain = 1.0 / seen[at.INPUT_ROWS]
        seen[at.INPUT_MEAN] += gain * gap
        seen[at.INPUT_VARIANCE] = (1 - gain) * (seen[at.INPUT_VARIANCE] + gain * gap * gap)
    has_moved = False
    for curve in range(len(plan.curves)):
        column = _curve_at(plan, curve)[0]
        seen = record[input_at(plan, column) :]
        reach = _KNOT_REACH * math.sqrt(seen[at.INPUT_VARIANCE])
        first = max(seen[at.INPUT_MEAN] - reach, seen[at.LEAST])
        last = min(seen[at.INPUT_MEAN] + reach, seen[at.MOST])
        old = seen[at.FIRST_KNOT], seen[at.LAST_KNOT]
        is_outgrown = max(abs(first - old[0]), abs(last - old[1])) > _OUTGROWN * (old[1] - old[0])
        if is_outgrown and seen[at.INPUT_ROWS] >= _ROWS_FOR_KNOTS and last > first:
            for other in range(len(plan.curves)):
                if _curve_at(plan, other)[0] == column and old[1] > old[0]:
                    _move_knots(plan, series, other, old, (first, last), scratch)
            seen[at.FIRST_KNOT], seen[at.LAST_KNOT], has_moved = first, last, True
    return has_moved


@shared
def _move_knots(
    plan: Plan,
    series: np.ndarray,
    curve: int,
    old: tuple[float, float],
    new: tuple[float, float],
    scratch: Scratch,
) -> None:
    """With A the matrix that interpolates, the means become A m and the covariance A P A'."""
    _, first, knots = _curve_at(plan, curve)
    spare, spacing = scratch.spare, (new[1] - new[0]) / (knots - 1)
    for group in range(len(plan.sizes)):
        block, size = series[plan.starts[group] :], plan.sizes[group]
        # The lines past the states are the scales' means.
        for line in range(size + SCALES):
            is_knot = first <= line < first + knots
            into = (line - first + 1) * knots if is_knot else 0
            for knot in range(knots):
                left, share = _place_among(new[0] + knot * spacing, old[0], old[1], knots)
                low = get(block, _vector_at(size, line, first + left))
                high = get(block, _vector_at(size, line, first + left + 1))
                put(spare, into + knot, low + share * (high - low))
            for knot in range(0 if is_knot else knots):
                put(block, _vector_at(size, line, first + knot), get(spare, knot))
        for knot in range(knots):
            value = new[0] + knot * spacing
            left, share = _place_among(value, old[0], old[1], knots)
            outside = max(old[0] - value, value - old[1], 0.0) / spacing
            prior = load(plan.priors, (group, first + knot, 0)) * min(_BLUR + outside, 1.0)
            for other in range(knot + 1):
                low = get(spare, (left + 1) * knots + other)
                high = get(spare, (left + 2) * knots + other)
                fresh = prior if other == knot else broadcast(0.0)
                place = covariance_at(size, first + knot, first + other)
                put(block, place, low + share * (high - low) + fresh)


@inlined
def _vector_at(size: int, line: int, state: int) -> int:
    if line < size:
        return covariance_at(size, line, state)
    return at.MEANS + (line - size) * size + state
