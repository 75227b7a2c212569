"""Summaries: hold rows back, merge two, age one. No prior comes near them."""

import math
from typing import Any

import numpy as np

from bayestream._formula.expansion import COMPLETE
from bayestream._jit.compiler import inlined, kernel, routine, shared
from bayestream._linear.kernels.folding import add_moments, fold, recentre_for
from bayestream._linear.kernels.givens import TINY, absorb, drop_pivot
from bayestream._linear.kernels.layout import (
    CENTRES,
    CHUNK,
    CHUNK_WEIGHTS,
    FADED,
    FIRST,
    GIVEN_WEIGHTS,
    INDICATOR,
    MEANS,
    MOVE,
    ORIGIN,
    PIVOTS,
    SQUARES,
    STORED_WEIGHTS,
    SUMMARY,
    TOTALS,
    UNFADED,
    Columns,
    Parameters,
    Scratch,
    States,
)
from bayestream._linear.kernels.rows import (
    clear,
    copy_row,
    copy_rows,
    move_centres,
)

# Less weight than this is forgotten outright, well before its squares could underflow.
_FORGOTTEN = 1e-100


@routine
def age(summary: np.ndarray, fading: float) -> None:
    """Multiply every weight in the factor. The moments do not fade."""
    if summary[TOTALS, FADED] * fading < _FORGOTTEN and fading < 1.0:
        fading = 0.0
    summary[TOTALS, FADED] *= fading
    for column in range(summary.shape[0] - FIRST):
        summary[PIVOTS, column] *= fading
        if summary[PIVOTS, column] < TINY:
            summary[PIVOTS, column] = 0.0
            clear(summary[FIRST + column : FIRST + column + 1])


@shared
def summarise(
    states: States, model: int, columns: Columns, window: int, into: np.ndarray, scratch: Scratch
) -> None:
    """Write the summary of all a model's rows, held ones too, in true weights."""
    counters, held, weights = states.counters[model], states.held[model], states.held_weights[model]
    if window:
        clear(into)
    else:
        copy_rows(states.summaries[model], into)
    oldest = counters.rows - counters.held if window else 0
    room = scratch.rows.shape[0] - CHUNK
    given, stored = scratch.vectors[GIVEN_WEIGHTS], scratch.vectors[STORED_WEIGHTS]
    for start in range(0, counters.held, room):
        rows = scratch.rows[CHUNK : CHUNK + min(room, counters.held - start)]
        for row in range(rows.shape[0]):
            place = (oldest + start + row) % window if window else start + row
            copy_row(held, place, rows, row)
            given[row], stored[row] = weights[0, place], weights[1, place]
        fold(into, columns, rows, given, stored, scratch)
    if counters.summary_unit != 1.0:
        age(into, counters.summary_unit)


@shared
def settle(states: States, model: int, columns: Columns, window: int, scratch: Scratch) -> None:
    """Bring a model's own summary up to date."""
    summarise(states, model, columns, window, states.summaries[model], scratch)
    states.counters[model].summary_unit = 1.0
    if not window:
        states.counters[model].held = 0


@inlined
def fading_until(counters: Any, parameters: Parameters, time: float) -> float:
    """What a model's weights would be multiplied by at a time; 1 if that time is not later."""
    later = parameters.half_life > 0.0 and time > counters.clock > -math.inf
    return math.exp2((counters.clock - time) / parameters.half_life) if later else 1.0


@inlined
def advance_clock(counters: Any, parameters: Parameters, time: float) -> float:
    """Age a model to a row's time, and return what the row's weight fades by if it is late."""
    if time < counters.clock:
        return math.exp2((time - counters.clock) / parameters.half_life)
    fading = fading_until(counters, parameters, time)
    counters.summary_unit *= fading
    counters.posterior_unit *= fading
    counters.clock = time
    return 1.0


@inlined
def hold(
    states: States,
    model: int,
    columns: Columns,
    parameters: Parameters,
    matrix: np.ndarray,
    row: int,
    weight: float,
    lateness: float,
    scratch: Scratch,
) -> None:
    """Keep a raw row until there are enough to fold together, or until it leaves the window."""
    counters = states.counters[model]
    counters.summary_unit *= parameters.fade
    if parameters.window:
        place = counters.rows % parameters.window
        counters.held = min(counters.held + 1, parameters.window)
    else:
        # Stored weights grow as the unit shrinks, so the unit is reset long before they overflow.
        if counters.held == states.held.shape[1] or counters.summary_unit < 1e-20:
            settle(states, model, columns, parameters.window, scratch)
        place = counters.held
        counters.held += 1
    copy_row(matrix, row, states.held[model], place)
    states.held_weights[model, 0, place] = weight
    states.held_weights[model, 1, place] = weight * lateness / counters.summary_unit
    counters.rows += 1


@kernel(interpretable=True)
def collect(
    states: States,
    columns: Columns,
    parameters: Parameters,
    owners: np.ndarray,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    scratch: Scratch,
) -> None:
    """Add each complete row to the model that owns it, leaving its posterior to be refitted."""
    for row in range(matrix.shape[0]):
        model = owners[row]
        if status[row] == COMPLETE and model >= 0:
            counters = states.counters[model]
            lateness = (
                advance_clock(counters, parameters, times[row]) if parameters.half_life else 1.0
            )
            hold(states, model, columns, parameters, matrix, row, weights[row], lateness, scratch)
            counters.refit_after = 0


@kernel(interpretable=True)
def summarise_each(
    states: States, columns: Columns, window: int, into: np.ndarray, scratch: Scratch
) -> None:
    """Write the whole summary of each of the first models, changing none."""
    for model in range(into.shape[0]):
        summarise(states, model, columns, window, into[model], scratch)


@kernel
def reorder_each(summaries: np.ndarray, scratch: np.ndarray) -> None:
    """Make each U triangular again, after its columns have changed places."""
    for summary in summaries:
        copy_rows(summary, scratch)
        clear(summary[PIVOTS : PIVOTS + 1])
        clear(summary[FIRST:])
        absorb(summary, scratch[FIRST:], scratch[PIVOTS])


@kernel(interpretable=True)
def merge_each(
    summaries: np.ndarray,
    places: np.ndarray,
    others: np.ndarray,
    fadings: np.ndarray,
    columns: Columns,
    scratch: Scratch,
) -> None:
    """Merge each of the others into the summary at its place, after fading both."""
    size = summaries.shape[1] - FIRST
    other = scratch.factors[SUMMARY][: FIRST + size]
    for index in range(places.shape[0]):
        summary = summaries[places[index]]
        copy_rows(others[index], other)
        age(summary, fadings[index, 0])
        age(other, fadings[index, 1])
        if summary[TOTALS, UNFADED] == 0.0:
            copy_rows(other, summary)
            continue
        add_moments(summary, other[MEANS], other[SQUARES], other[TOTALS, UNFADED])
        if other[TOTALS, FADED] > 0.0:
            for column in range(size):
                gap = columns.traits[column, INDICATOR]
                present = 1.0 - other[FIRST, gap] if gap else 1.0
                scratch.vectors[ORIGIN, column] = (
                    present * other[CENTRES, column] + other[FIRST, column]
                )
            recentre_for(summary, columns, other[TOTALS, FADED], scratch)
            copy_row(summary, CENTRES, scratch.vectors, MOVE)
            move_centres(other, columns, scratch.vectors[MOVE])
            absorb(summary, other[FIRST:], other[PIVOTS])


@kernel(interpretable=True)
def leave_out(summary: np.ndarray, unwanted: np.ndarray, scratch: Scratch) -> None:
    """Make the summary that of the same rows with zeros in the unwanted columns."""
    for column in unwanted:
        if summary[PIVOTS, column] > 0.0:
            drop_pivot(summary, column, scratch.rows, scratch.vectors[CHUNK_WEIGHTS])
        for row in range(column):
            summary[FIRST + row, column] = 0.0
        summary[MEANS, column] = summary[SQUARES, column] = 0.0


@kernel
def recentre(summary: np.ndarray, columns: Columns, centres: np.ndarray) -> None:
    """Measure a summary from other centres, using up the vector that holds them."""
    move_centres(summary, columns, centres)
