"""The adaptive filter as Python sees it: make it, widen it, run it, and read it."""

import math

import numpy as np

from bayestream._kernels.adaptive import correction, noise, shape
from bayestream._kernels.adaptive.replay import RESULTS, replay
from bayestream._kernels.adaptive.state import (
    COLUMN,
    CORRECTION_CLUES,
    FORECAST,
    NOISE_CLUES,
    OPENING_ROWS,
    RUNNING,
    TARGET,
    TIME,
    WEIGHT,
    Bank,
    State,
    new_bank,
    triangle,
)
from bayestream._kernels.expansion import COMPLETE, NO_INPUT
from bayestream._kernels.vectors import LANES

# An opening value this many median deviations from its column's median is wild.
_WILD = 100
_EXTRAS = np.array([TARGET, WEIGHT, TIME])


def new_state(size: int, intercept: bool, delay: int) -> State:
    """The filter for `size` columns, before any row."""
    noise_size = NOISE_CLUES + 2 * size
    state = State(
        intercept,
        line=new_bank(size, triangle(size)),
        correction=new_bank(CORRECTION_CLUES, triangle(CORRECTION_CLUES)),
        noise=new_bank(noise_size, noise_size),
        columns=np.zeros(size, COLUMN),
        running=np.zeros(1, RUNNING),
        opening=np.zeros((OPENING_ROWS, size + len(_EXTRAS))),
        waiting=np.zeros((delay + 1, size + len(_EXTRAS))),
        forecasts=np.zeros(delay + 1, FORECAST),
        cursor=np.zeros(1, np.intp),
    )
    state.correction.covariance[triangle(np.arange(1, CORRECTION_CLUES + 1)) - 1] = correction.PRIOR
    state.noise.covariance[:] = noise.PRIOR
    state.running["knots"] = shape.FIRST_KNOTS
    return state


def widened(state: State, size: int, places: np.ndarray) -> State:
    """A copy with `size` columns, as if the new ones had been zero in every row so far.

    Args:
        state: The filter.
        size: The new number of columns.
        places: Where each old column goes, in rising order.
    """
    wide = new_state(size, state.intercept, len(state.waiting) - 1)
    rows, columns = np.tril_indices(len(places))
    pairs = NOISE_CLUES + 2 * places[:, None] + np.arange(2)
    noise_places = np.concatenate([np.arange(NOISE_CLUES), pairs.ravel()])
    _copy_bank(state.line, wide.line, places, triangle(places[rows]) + places[columns])
    _copy_bank(state.correction, wide.correction, slice(None), slice(None))
    _copy_bank(state.noise, wide.noise, noise_places, noise_places)
    row_places = np.concatenate([places, _EXTRAS])
    wide.opening[:, row_places], wide.waiting[:, row_places] = state.opening, state.waiting
    wide.columns[places] = state.columns
    wide.running[:], wide.forecasts[:], wide.cursor[:] = (
        state.running,
        state.forecasts,
        state.cursor,
    )
    return wide


def _copy_bank(
    old: Bank, new: Bank, means: np.ndarray | slice, entries: np.ndarray | slice
) -> None:
    new.mean[means], new.covariance[entries] = old.mean, old.covariance
    new.probability[:] = old.probability


def advance(
    state: State,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    results: np.ndarray,
) -> State:
    """Forecast and learn the rows; returns the state, which is a new one if it had to restart."""
    while (done := replay(state, matrix, status, weights, times, results, True)) >= 0:
        state = _screened(state)
        matrix, status, weights, times, results = (
            array[done:] for array in (matrix, status, weights, times, results)
        )
    return state


def _screened(state: State) -> State:
    """The filter as it would be without any wild rows among its first.

    Later rows are judged against the scales of the columns and the errors. The first rows set
    those scales, so they can be judged only in hindsight.
    """
    values = state.opening[:, :WEIGHT]
    wild = np.zeros(OPENING_ROWS, dtype=bool)
    for deviations in np.abs(values - np.median(values, axis=0)).T:
        if deviations.any():
            wild |= deviations > _WILD * np.median(deviations[deviations > 0])
    if not wild.any():
        state.opening[:] = 0
        return state
    rows = np.concatenate([state.opening[~wild], state.waiting[state.queue]])
    status = np.where(rows[:, WEIGHT] > 0, COMPLETE, NO_INPUT).astype(np.int8)
    fresh = new_state(len(state.columns), state.intercept, len(state.waiting) - 1)
    weights, times = rows[:, WEIGHT].copy(), rows[:, TIME].copy()
    return advance(fresh, rows, status, weights, times, np.empty((len(rows), RESULTS)))


def caught_up(state: State) -> State:
    """The filter once it has learned the rows that wait: a copy, if there can be any."""
    size, delay = len(state.columns), len(state.waiting) - 1
    if not delay:
        return state
    nothing = np.zeros((delay, size + 1)), np.full(delay, NO_INPUT, np.int8), np.zeros(delay)
    copy = widened(state, size, np.arange(size))
    return advance(copy, *nothing, np.empty(0), np.empty((delay, RESULTS)))


def coefficients(state: State) -> np.ndarray:
    """The one line that the filters and their correction add up to, in the columns' own units."""
    running, chances = state.running[0], state.line.probability
    weights = state.correction.mean @ state.correction.probability
    average = state.line.mean @ chances
    line = average + (state.line.mean - average[:, None]) @ weights[:LANES]
    if state.intercept:
        line[0] += weights[LANES:] @ running["recent_errors"] - line @ state.columns["centre"]
        line[0] += running["base_size"] * (shape.MEAN_WEIGHTS @ running["knots"])
    return line


def effective_rows(state: State) -> float:
    """The weight that the line's filters remember, averaged by their probabilities."""
    running = state.running[0]
    return float(running["line_memories"] @ state.line.probability) * math.exp(
        running["log_weight"]
    )
