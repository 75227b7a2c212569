"""Recursive least squares: predict from the posterior factor, learn into it, refit when stale.

Every reason to refit depends on the model's own rows alone, never on how they were chunked.
"""

import math
from typing import Any

import numpy as np

from bayestream._formula.expansion import COMPLETE, NO_INPUT, expand_row
from bayestream._jit.compiler import inlined, kernel, shared
from bayestream._jit.pinning import pinned_at
from bayestream._jit.vectors import LANES
from bayestream._linear.kernels.givens import forward_substitute, leverage_of
from bayestream._linear.kernels.layout import (
    BUILT,
    CENTRES,
    CHUNK,
    FIRST,
    FLAT,
    PEAKS,
    PIVOTS,
    RUN_LEVERAGES,
    RUN_MEANS,
    RUN_SQUARES,
    RUN_WEIGHTS,
    SOLVED,
    SUMMARY,
    UNBUILT,
    Columns,
    Parameters,
    Scratch,
    States,
)
from bayestream._linear.kernels.rows import centre
from bayestream._linear.kernels.solve import (
    add_prior,
    noise_of,
    solve,
    spread_of,
    take_summary,
)
from bayestream._linear.kernels.summaries import (
    advance_clock,
    age,
    fading_until,
    hold,
    settle,
    summarise,
)
from bayestream._linear.kernels.updating import update

# The posterior factor's prior fades with its data. However little it matters, this is too far.
_ERODED_PRIOR = 0.25
# A row is a surprise if its leverage passes this, which ties such as 1/2 must not equal, or if
# the sum of squares has changed by this factor since the refit.
_HIGH_LEVERAGE = 0.53
_CHANGED_SQUARES = 1.27
# Taking a row out of a window's posterior factor cancels digits: refit if a pivot has lost two.
_CANCELLED_PIVOT = 1e-2
# A refit costs the cube of the columns, which shows only past the first number of them. It then
# costs as much as one row for each so many of their square, and for each so many held rows.
_CHEAP_COLUMNS, _SQUARED_COLUMNS_A_ROW, _HELD_ROWS_A_ROW = 48, 200, 256
# Whatever it costs, a surprise waits for no more than one part in this many of the rows.
_LONGEST_GAP = 4
# A model is young until it has this many rows for each column; the second, if its prior is strong.
_ROWS_A_COLUMN, _ROWS_A_COLUMN_UNDER_A_PRIOR = 4, 32
# A young model is refitted when its rows have grown by one part in this many, and others when they
# have doubled.
_YOUNG_GROWTH = 6
_REFITS_A_WINDOW, _REFITS_A_YOUNG_WINDOW = 8, 48


@inlined
def is_stale(counters: Any, unit: Any) -> Any:
    """Whether the posterior factor needs refitting, were it aged to this unit."""
    faded = (unit < _ERODED_PRIOR) | (
        (unit < counters.floor) & (counters.since_refit >= counters.least_interval)
    )
    return faded | (counters.since_refit >= counters.refit_after)


@shared
def refresh(
    states: States, model: int, columns: Columns, parameters: Parameters, scratch: Scratch
) -> None:
    """Make the posterior factor fit to use."""
    counters, posterior = states.counters[model], states.posterior[model]
    if not is_stale(counters, counters.posterior_unit):
        if counters.built == UNBUILT:
            summary = scratch.factors[SUMMARY][: posterior.shape[0]]
            summarise(states, model, columns, parameters.window, summary, scratch)
            take_summary(summary, columns, posterior, counters.posterior_unit, scratch)
        if counters.built != BUILT:
            add_prior(columns, parameters, posterior, counters, scratch)
        return
    settle(states, model, columns, parameters.window, scratch)
    active = solve(states.summaries[model], columns, parameters, posterior, counters, scratch)
    rows = counters.held if parameters.window else counters.rows
    counters.since_refit = 0
    cost = max(active - _CHEAP_COLUMNS, 0) ** 2 // _SQUARED_COLUMNS_A_ROW
    counters.least_interval = min(cost + counters.held // _HELD_ROWS_A_ROW, rows // _LONGEST_GAP)
    # Intervals that grow with the rows keep the cost of refitting, per row, below that of the row
    # itself. They are longer once the prior matters little.
    enough = _ROWS_A_COLUMN if counters.floor < _ERODED_PRIOR else _ROWS_A_COLUMN_UNDER_A_PRIOR
    slight = rows > enough * (active + 1)
    if parameters.window:
        # Each row both comes and goes, and a window can move far from its centres.
        refits = _REFITS_A_WINDOW if slight else _REFITS_A_YOUNG_WINDOW
        counters.refit_after = max(rows // refits, counters.least_interval, 1)
    else:
        counters.refit_after = rows if slight else max(rows // _YOUNG_GROWTH, 1)


@kernel
def refresh_each(
    states: States, models: np.ndarray, columns: Columns, parameters: Parameters, scratch: Scratch
) -> None:
    for model in models:
        refresh(states, model, columns, parameters, scratch)


@shared
def _slide(
    states: States, model: int, columns: Columns, parameters: Parameters, scratch: Scratch
) -> None:
    """Take the oldest row of a full window out of the posterior factor, but not the summary."""
    counters, posterior = states.counters[model], states.posterior[model]
    place = counters.rows % parameters.window
    weight, size = states.held_weights[model, 0, place], posterior.shape[0] - FIRST
    if weight == 0.0:
        return
    for column in range(size):
        posterior[PEAKS, column] = max(posterior[PEAKS, column], posterior[PIVOTS, column])
    centre(posterior, columns, states.held[model], place, scratch.rows, 0)
    scratch.vectors[RUN_WEIGHTS, 0] = -weight
    update(posterior, scratch.rows[:1], scratch.vectors, states.held[model][place:])
    posterior[PIVOTS, size - 1] += scratch.vectors[RUN_SQUARES, 0]
    intact = 0.0 <= weight * scratch.vectors[RUN_LEVERAGES, 0] < _HIGH_LEVERAGE
    for column in range(size):
        intact &= posterior[PIVOTS, column] >= _CANCELLED_PIVOT * posterior[PEAKS, column]
    counters.weight -= weight
    if not intact:
        counters.refit_after = 0


@inlined
def learn_run(
    states: States,
    model: int,
    columns: Columns,
    parameters: Parameters,
    matrix: np.ndarray,
    weights: np.ndarray,
    time: float,
    results: np.ndarray,
    start: int,
    scratch: Scratch,
) -> int:
    """Learn the first of some complete rows, or several, and return how many.

    The mean, scale and degrees of their predictions go in `results`, from column `start` on.
    """
    counters, posterior, run = states.counters[model], states.posterior[model], scratch.vectors
    lateness, target = 1.0, np.uintp(posterior.shape[0] - FIRST - 1)
    if parameters.half_life:
        # A refit that is already due comes before the ageing, as it does in `peek`.
        if is_stale(counters, counters.posterior_unit):
            refresh(states, model, columns, parameters, scratch)
        lateness = advance_clock(counters, parameters, time)
    if is_stale(counters, counters.posterior_unit) or counters.built != BUILT:
        refresh(states, model, columns, parameters, scratch)
    # If a row calls for a refit, the rest of its run is done again. So runs start short.
    count = min(
        matrix.shape[0], counters.refit_after - counters.since_refit, counters.since_refit + 1
    )
    count = count & -LANES or count
    unit = counters.posterior_unit
    for row in range(count):
        unit *= parameters.fade
        run[RUN_WEIGHTS, row] = weights[row] * lateness / unit
        centre(posterior, columns, matrix, row, scratch.rows, row)
    update(posterior, scratch.rows[:count], run, matrix)
    for row in range(count):
        unit, leverage, at = counters.posterior_unit, run[RUN_LEVERAGES, row], np.uintp(start + row)
        variance, results[2, at] = noise_of(posterior, counters, parameters, unit)
        results[0, at] = run[RUN_MEANS, row] + posterior[CENTRES, target]
        results[1, at] = math.sqrt(variance * (leverage / unit + 1.0))
        counters.posterior_unit = unit = unit * parameters.fade
        stored = weights[row] * lateness / unit
        posterior[PIVOTS, target] += run[RUN_SQUARES, row]
        counters.weight += stored
        counters.since_refit += 1
        squares, baseline = posterior[PIVOTS, target] * unit, counters.baseline
        changed = squares > _CHANGED_SQUARES * baseline or (
            parameters.window > 0 and squares * _CHANGED_SQUARES < baseline
        )
        if stored * leverage > _HIGH_LEVERAGE or changed:
            counters.refit_after = min(counters.refit_after, counters.least_interval)
            if leverage == math.inf and parameters.prior == FLAT:
                counters.extra_degrees -= 1.0
        if parameters.window and counters.held == parameters.window:
            _slide(states, model, columns, parameters, scratch)
        hold(states, model, columns, parameters, matrix, row, weights[row], lateness, scratch)
        if is_stale(counters, unit):
            return row + 1
    return int(count)


@shared
def solve_aged(
    states: States,
    model: int,
    columns: Columns,
    parameters: Parameters,
    fading: float,
    scratch: Scratch,
) -> None:
    """Solve a model exactly, with its weights faded, into the scratch's SOLVED factor."""
    height = states.summaries.shape[1]
    summary, solved = scratch.factors[SUMMARY][:height], scratch.factors[SOLVED][:height]
    summarise(states, model, columns, parameters.window, summary, scratch)
    age(summary, fading)
    solve(summary, columns, parameters, solved, scratch.counters[0], scratch)


@shared
def peek(
    states: States,
    model: int,
    columns: Columns,
    parameters: Parameters,
    matrix: np.ndarray,
    row: int,
    time: float,
    noise: bool,
    scratch: Scratch,
) -> tuple[float, float, float]:
    """What `learn_run` would predict of a row, without learning it or moving the clock."""
    counters, posterior = states.counters[model], states.posterior[model]
    if is_stale(counters, counters.posterior_unit) or counters.built != BUILT:
        refresh(states, model, columns, parameters, scratch)
    fading = fading_until(counters, parameters, time)
    unit, target = counters.posterior_unit * fading, posterior.shape[0] - FIRST - 1
    if is_stale(counters, unit):
        solve_aged(states, model, columns, parameters, fading, scratch)
        counters, posterior = scratch.counters[0], scratch.factors[SOLVED][: posterior.shape[0]]
        unit = 1.0
    reduced = scratch.rows[:1]
    centre(posterior, columns, matrix, row, reduced, 0)
    reduced[0, target] = 0.0
    forward_substitute(posterior, reduced, target)
    leverage = leverage_of(posterior, reduced, 0, matrix, row)
    scale, degrees = spread_of(posterior, counters, parameters, unit, leverage, noise)
    return posterior[CENTRES, target] - reduced[0, target], scale, degrees


@kernel(interpretable=True)
def replay(
    states: States,
    columns: Columns,
    parameters: Parameters,
    owners: np.ndarray,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    results: np.ndarray,
    start: int,
    scratch: Scratch,
) -> None:
    """Predict each row by the model that owns it, then learn it if it is complete.

    The mean, scale and degrees go in `results` from column `start` on.
    """
    longest = 1 if parameters.half_life or parameters.window else CHUNK
    row = 0
    while row < matrix.shape[0]:
        model, at, count = owners[row], start + row, 1
        time = times[row] if parameters.half_life else 0.0
        if model < 0 or status[row] == NO_INPUT:
            results[0, at] = results[1, at] = results[2, at] = math.nan
        elif status[row] == COMPLETE:
            stop, end = row + 1, min(row + longest, matrix.shape[0])
            while stop < end and owners[stop] == model and status[stop] == COMPLETE:
                stop += 1
            rows, given = matrix[row:stop], weights[row:stop]
            count = learn_run(
                states, model, columns, parameters, rows, given, time, results, at, scratch
            )
        else:
            result = peek(states, model, columns, parameters, matrix, row, time, True, scratch)
            results[0, at], results[1, at], results[2, at] = result
        row += count


LEARN, PREDICT_CURVE, PREDICT_OBSERVATION = range(3)


@kernel(nogil=False)
def one_row(
    address: int, kind: Any, verb: int, inputs: Any, y: Any, weight: float, time: float, model: int
) -> tuple[float, float, float]:
    """Learn or predict one row, as `expand_row` takes it; if it is not complete, give only NaN.

    It keeps the interpreter's lock, so that threads that only predict can share its scratch. The
    address and the kind are those of the pinned arguments, the last of which is a column with room
    for the three results and the weight.
    """
    expansion, matrix, (states, columns, parameters, scratch, results) = pinned_at(address, kind)
    if not expand_row(inputs, y, weight, expansion):
        return math.nan, math.nan, math.nan
    if verb == LEARN:
        results[3, 0] = weight
        learn_run(states, model, columns, parameters, matrix, results[3], time, results, 0, scratch)
        return results[0, 0], results[1, 0], results[2, 0]
    noise = verb == PREDICT_OBSERVATION
    return peek(states, model, columns, parameters, matrix, 0, time, noise, scratch)
