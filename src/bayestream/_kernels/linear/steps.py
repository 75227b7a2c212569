"""Row at a time: predict from the working sheet, learn into it, and rebuild it when it is stale.

Every reason to rebuild depends on the model's own rows alone, never on how they were chunked.
"""

import math
from typing import Any

import numpy as np

from bayestream._kernels.compiler import inlined, kernel, shared
from bayestream._kernels.expansion import COMPLETE, NO_INPUT, Program, expand_packed
from bayestream._kernels.linear.factor import anchor, leverage_of, reduce, update
from bayestream._kernels.linear.solve import add_prior, noise_of, solve, spread_of
from bayestream._kernels.linear.state import (
    ANCHORS,
    FIRST,
    FLAT,
    PEAKS,
    PIVOTS,
    SOLVED,
    SUMMARY,
    Columns,
    Rule,
    Scratch,
    Slots,
)
from bayestream._kernels.linear.summary import (
    advance_clock,
    age,
    fading_until,
    hold,
    settle,
    summarise,
)

# The working sheet's prior fades with its data. At this, a band is at most 4% too wide.
_FADED_PRIOR = 0.92
_ERODED_PRIOR = 0.25
# A row is a surprise if its leverage passes this, which ties such as 1/2 must not equal, or if
# the sum of squares has grown by this factor since the rebuild.
_HIGH_LEVERAGE = 0.53
_GROWN_SQUARES = 1.27
# Taking a row out of a window's working sheet cancels digits: rebuild if a pivot has lost two.
_CANCELLED_PIVOT = 1e-2


@inlined
def is_stale(counters: Any, unit: Any) -> Any:
    """Whether the working sheet needs rebuilding, were it aged to this unit."""
    faded = (unit < _ERODED_PRIOR) | ((unit < _FADED_PRIOR) & (counters.since >= counters.gap))
    return faded | (counters.since >= counters.planned)


@shared
def refresh(slots: Slots, slot: int, columns: Columns, rule: Rule, scratch: Scratch) -> None:
    """Make the working sheet fit to use."""
    counters, working = slots.counters[slot], slots.working[slot]
    if not is_stale(counters, counters.working_unit):
        summary = scratch.sheets[SUMMARY][: working.shape[0]]
        summarise(slots, slot, columns, rule.window, summary, scratch)
        add_prior(summary, columns, rule, working, counters, scratch)
        return
    settle(slots, slot, columns, rule.window, scratch)
    active = solve(slots.summaries[slot], columns, rule, working, counters, scratch)
    rows = counters.held if rule.window else counters.rows
    counters.since = 0
    # The prior matters little once the rows far outnumber the columns. Intervals that grow with
    # the rows keep the cost of rebuilding, per row, below that of the row itself.
    counters.planned = rows if rows > 32 * (active + 1) else max(rows // 6, 1)
    counters.gap = min(active * active // 4000 + counters.held // 64, rows // 4)


@inlined
def _slide(slots: Slots, slot: int, columns: Columns, rule: Rule, scratch: Scratch) -> None:
    """Take the oldest row of a full window out of the working sheet, though never the summary."""
    counters, working = slots.counters[slot], slots.working[slot]
    place = counters.rows % rule.window
    weight, size = slots.held_weights[slot, 0, place], working.shape[0] - FIRST
    if weight == 0.0:
        return
    for column in range(size):
        working[PEAKS, column] = max(working[PEAKS, column], working[PIVOTS, column])
    anchor(working, columns, slots.held[slot], place, scratch.rows, 0)
    sound = weight * update(working, scratch.rows, 0, -weight, slots.held[slot], place)[1]
    intact = 0.0 <= sound < _HIGH_LEVERAGE
    for column in range(size):
        intact &= working[PIVOTS, column] >= _CANCELLED_PIVOT * working[PEAKS, column]
    counters.weight -= weight
    if not intact:
        counters.planned = 0


@inlined
def step(
    slots: Slots,
    slot: int,
    columns: Columns,
    rule: Rule,
    matrix: np.ndarray,
    row: int,
    weight: float,
    time: float,
    scratch: Scratch,
) -> tuple[float, float, float]:
    """Learn one complete row, and return the mean, scale and degrees of its prediction."""
    counters, working = slots.counters[slot], slots.working[slot]
    lateness = 1.0
    if rule.half_life:
        # A rebuild that is already due comes before the ageing, as it does in `peek`.
        if is_stale(counters, counters.working_unit):
            refresh(slots, slot, columns, rule, scratch)
        lateness = advance_clock(counters, rule, time)
    if is_stale(counters, counters.working_unit) or not counters.built:
        refresh(slots, slot, columns, rule, scratch)
    unit, target = counters.working_unit, np.uintp(working.shape[0] - FIRST - 1)
    variance, degrees = noise_of(working, counters, rule, unit)
    counters.working_unit = unit * rule.fade
    stored = weight * lateness / counters.working_unit
    anchor(working, columns, matrix, row, scratch.rows, 0)
    mean, leverage = update(working, scratch.rows, 0, stored, matrix, row)
    counters.weight += stored
    counters.since += 1
    if stored * leverage > _HIGH_LEVERAGE or (
        working[PIVOTS, target] > _GROWN_SQUARES * counters.baseline
    ):
        counters.planned = min(counters.planned, counters.gap)
        if leverage == math.inf and rule.prior == FLAT:
            counters.extra_degrees -= 1.0
    if rule.window and counters.held == rule.window:
        _slide(slots, slot, columns, rule, scratch)
    hold(slots, slot, columns, rule, matrix, row, weight, lateness, scratch)
    scale = math.sqrt(variance * (leverage / unit + 1.0))
    return mean + working[ANCHORS, target], scale, degrees


@shared
def solve_aged(
    slots: Slots, slot: int, columns: Columns, rule: Rule, factor: float, scratch: Scratch
) -> None:
    """Solve a model exactly, with its weights times a factor, into the scratch's SOLVED sheet."""
    height = slots.summaries.shape[1]
    summary, solved = scratch.sheets[SUMMARY][:height], scratch.sheets[SOLVED][:height]
    summarise(slots, slot, columns, rule.window, summary, scratch)
    age(summary, factor)
    solve(summary, columns, rule, solved, scratch.counters[0], scratch)


@shared
def peek(
    slots: Slots,
    slot: int,
    columns: Columns,
    rule: Rule,
    matrix: np.ndarray,
    row: int,
    time: float,
    noise: bool,
    scratch: Scratch,
) -> tuple[float, float, float]:
    """What `step` would predict of a row, without learning it or moving the clock."""
    counters, working = slots.counters[slot], slots.working[slot]
    if is_stale(counters, counters.working_unit) or not counters.built:
        refresh(slots, slot, columns, rule, scratch)
    factor = fading_until(counters, rule, time)
    unit, target = counters.working_unit * factor, working.shape[0] - FIRST - 1
    if is_stale(counters, unit):
        solve_aged(slots, slot, columns, rule, factor, scratch)
        counters, working = scratch.counters[0], scratch.sheets[SOLVED][: working.shape[0]]
        unit = 1.0
    reduced = scratch.rows[:1]
    anchor(working, columns, matrix, row, reduced, 0)
    reduced[0, target] = 0.0
    reduce(working, reduced, target)
    leverage = leverage_of(working, reduced, 0, matrix, row)
    scale, degrees = spread_of(working, counters, rule, unit, leverage, noise)
    return working[ANCHORS, target] - reduced[0, target], scale, degrees


@kernel
def replay(
    slots: Slots,
    columns: Columns,
    rule: Rule,
    owners: np.ndarray,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    fewest_rows: int,
    results: np.ndarray,
    start: int,
    scratch: Scratch,
) -> None:
    """Predict each row by the model that owns it, then learn it if it is complete.

    The mean, scale and degrees go in `results` from column `start` on. A model with fewer than
    `fewest_rows` rows gives an infinite scale.
    """
    for row in range(matrix.shape[0]):
        slot, time = owners[row], times[row] if rule.half_life else 0.0
        mean = scale = degrees = math.nan
        if slot >= 0 and status[row] != NO_INPUT:
            young = slots.counters[slot].rows < fewest_rows
            if status[row] == COMPLETE:
                weight = weights[row]
                result = step(slots, slot, columns, rule, matrix, row, weight, time, scratch)
            else:
                result = peek(slots, slot, columns, rule, matrix, row, time, True, scratch)
            mean, scale, degrees = result[0], math.inf if young else result[1], result[2]
        at = np.uintp(start + row)
        results[0, at], results[1, at], results[2, at] = mean, scale, degrees


LEARN, PREDICT_CURVE, PREDICT_OBSERVATION = range(3)


@kernel(nogil=False)
def one_row(
    packed: bytes,
    verb: int,
    slot: int,
    weight: float,
    time: float,
    expansion: tuple[Program, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    state: tuple[Slots, Columns, Rule, Scratch],
) -> tuple[float, float, float]:
    """Expand one row of packed doubles, and learn or predict it; if it is not complete, only NaN.

    It keeps the interpreter's lock, so that threads that only predict can share its scratch.
    """
    program, registers, spoilt, matrix, status = expansion
    slots, columns, rule, scratch = state
    if expand_packed(packed, program, registers, spoilt, matrix, status) != COMPLETE:
        return math.nan, math.nan, math.nan
    if verb == LEARN:
        return step(slots, slot, columns, rule, matrix, 0, weight, time, scratch)
    noise = verb == PREDICT_OBSERVATION
    return peek(slots, slot, columns, rule, matrix, 0, time, noise, scratch)
