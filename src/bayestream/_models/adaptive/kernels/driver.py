"""The adaptive filter as Python sees it: make it, widen it, run it, and read it."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from bayestream._core import undo
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.single_row import UNUSUAL, RowReader
from bayestream._jit.compiler import entry_point
from bayestream._jit.vectors import LANES
from bayestream._models.adaptive.kernels import quantiles, stacking, volatility
from bayestream._models.adaptive.kernels.replay import (
    CATCH_UP,
    LEARN,
    PREDICT,
    RESULTS,
    replay,
)
from bayestream._models.adaptive.kernels.state import (
    COLUMN,
    FORECAST,
    OPENING_ROWS,
    RUNNING,
    STACKING_REGRESSORS,
    TARGET,
    TIME,
    VOLATILITY_REGRESSORS,
    WEIGHT,
    State,
    diagonal_of,
    new_bank,
    numbers,
    triangle,
)

_EXTRAS = np.array([TARGET, WEIGHT, TIME])
_NO_MATRIX, _NO_VALUES = np.empty((0, 0)), np.empty(0)
_COMPLETE = np.array([COMPLETE], dtype=np.int8)


def new_state(size: int, intercept: bool, delay: int, *count: int) -> State:
    """The filter for `size` columns, before any row; or `count` of them."""
    regressors = VOLATILITY_REGRESSORS + 2 * size
    state = State(
        intercept,
        dlm=new_bank(size, triangle(size), *count),
        stacking=new_bank(STACKING_REGRESSORS, triangle(STACKING_REGRESSORS), *count),
        volatility=new_bank(regressors, regressors, *count),
        columns=np.zeros((*count, size), COLUMN),
        running=np.zeros((*count, 1), RUNNING),
        opening=np.zeros((*count, OPENING_ROWS, size + len(_EXTRAS))),
        waiting=np.zeros((*count, delay + 1, size + len(_EXTRAS))),
        forecasts=np.zeros((*count, delay + 2), FORECAST),
        cursor=np.zeros((*count, 1), np.intp),
    )
    state.stacking.covariance[..., diagonal_of(STACKING_REGRESSORS), :] = stacking.PRIOR
    state.volatility.covariance[...] = volatility.PRIOR
    state.running["knots"] = quantiles.FIRST_KNOTS
    return state


def rearranged(state: State, size: int, source: np.ndarray, target: np.ndarray) -> State:
    """A copy with `size` columns, as if any new ones had been zero in every row so far.

    Args:
        state: The filter, or many.
        size: The new number of columns.
        source: The old columns that are kept, in rising order.
        target: Where each of them goes, in rising order.
    """
    new = new_state(size, state.intercept, state.delay, *state.cursor.shape[:-1])
    for (old_array, old_at), (new_array, new_at) in zip(
        _by_column(state, source), _by_column(new, target), strict=True
    ):
        new_array[..., *new_at] = old_array[..., *old_at]
    return new


def _by_column(state: State, columns: np.ndarray) -> list[tuple[np.ndarray, tuple[Any, ...]]]:
    """Each array, with the index of its last axes that holds all but the other columns."""
    every, (first, second) = slice(None), np.tril_indices(len(columns))
    pairs = VOLATILITY_REGRESSORS + 2 * columns[:, None] + np.arange(2)
    in_volatility = np.concatenate([np.arange(VOLATILITY_REGRESSORS), pairs.ravel()]), every
    in_row = (np.concatenate([columns, _EXTRAS]),)
    whole = *state.stacking[:3], state.dlm.probability, state.volatility.probability, state.cursor
    return [
        (state.dlm.mean, (columns, every)),
        (state.dlm.covariance, (triangle(columns[first]) + columns[second], every)),
        (state.volatility.mean, in_volatility),
        (state.volatility.covariance, in_volatility),
        (numbers(state.columns), (columns, every)),
        (state.opening, in_row),
        (state.waiting, in_row),
        *((array, ()) for array in (*whole, numbers(state.running), numbers(state.forecasts))),
    ]


def widened(state: State, old: Design, new: Design) -> State:
    """A copy of a filter, or of many, under a wider design."""
    places = old.positions_in(new)
    return rearranged(state, new.size, np.flatnonzero(places >= 0), places[places >= 0])


def narrowed(state: State, old: Design, new: Design) -> State:
    """A copy of a filter under a design that lacks some of the levels."""
    places = new.positions_in(old)
    return rearranged(state, new.size, places[places >= 0], np.flatnonzero(places >= 0))


@cache
def _replay() -> Callable[..., int]:
    """The kernel, which takes only C-contiguous arrays of these types."""
    block = _NO_MATRIX, np.empty(0, np.int8), _NO_VALUES, _NO_VALUES, _NO_MATRIX
    return entry_point(replay, new_state(1, True, 0), LEARN, *block)


def block_of(reader: RowReader, row: Any, *outcome: Any) -> tuple[np.ndarray, ...] | None:
    """One dict as a block, to learn if `y` and `weight` follow; None if it needs the slow path."""
    try:
        if outcome:
            given, expansion = reader.to_learn(row, *outcome), reader.learning
        else:
            given, expansion = (reader.to_predict(dict(row.items())), None, 1.0), reader.predicting
    except UNUSUAL:
        return None
    if not expansion.expand(*given):
        return None
    times = _NO_VALUES if reader.time is None else np.array([expansion.inputs[reader.time]])
    return expansion.matrix, _COMPLETE, np.array([given[-1]]), times


class Filter:
    """A state, and for predictions, a copy that has also learned the rows which still wait.

    A block of rows is the matrix, status, weights and times that `Rows.blocks` gives.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        self._ahead: State | None = None
        # Rows given since the copy last caught up.
        self._unseen = 0

    def keep(self, rows: int) -> None:
        """Go back to this state if the call in hand, which brings this many rows, fails."""
        state = self.state
        undo.on_failure(partial(Filter.__init__, self, state))
        undo.keep_arrays((*state[:4], state.columns, state.running, state.opening, state.cursor))
        written = (state.cursor + np.arange(min(rows, state.delay + 1))) % (state.delay + 1)
        undo.keep_arrays((state.waiting, numbers(state.forecasts)), written)

    def learn(self, block: Sequence[np.ndarray], results: np.ndarray) -> None:
        """Forecast the rows into `results`, and learn each once it is due."""
        self.state = _advanced(self.state, *block, results)
        self._unseen += len(results)

    def predict(self, block: Sequence[np.ndarray], results: np.ndarray) -> None:
        """Forecast the rows into `results`, from every row given so far."""
        _replay()(self.current(), PREDICT, *block, results)

    def current(self) -> State:
        """The state as it will be once every row given so far has been learned."""
        state, ahead, unseen = self.state, self._ahead, self._unseen
        if not state.delay:
            return state
        # The copy reads the state's own ring, so it need only learn what is new there.
        if ahead is None or (
            unseen and (ahead.waiting is not state.waiting or unseen > state.delay)
        ):
            ahead, unseen = _sharing_ring(state), state.delay
        self._ahead, self._unseen = _caught_up(ahead, unseen), 0
        return self._ahead


def _sharing_ring(state: State) -> State:
    every = np.arange(state.size)
    copy = rearranged(state, state.size, every, every)
    return copy._replace(waiting=state.waiting, forecasts=state.forecasts)


def _advanced(state: State, *arrays: np.ndarray) -> State:
    """The state after a block and its results; a new one if it had to restart."""
    while (done := _replay()(state, LEARN, *arrays)) >= 0:
        state = restarted(state, state.delay)
        arrays = tuple(array[done:] for array in arrays)
    return state


def _caught_up(state: State, count: int) -> State:
    """The state after the next `count` rows of its ring; a new one if it had to restart."""
    while count:
        steps = np.empty(count, np.int8)
        done = _replay()(state, CATCH_UP, _NO_MATRIX, steps, _NO_VALUES, _NO_VALUES, _NO_MATRIX)
        if done < 0:
            break
        state, count = restarted(state, count - done), state.delay
    return state


def restarted(state: State, waiting: int) -> State:
    """The state as it would be without the opening rows that were dropped as outliers.

    Args:
        state: The filter, which has just learned its opening rows.
        waiting: How many rows in its ring come after them.
    """
    sound = state.opening[state.opening[:, WEIGHT] > 0]
    rows = np.concatenate([sound, state.waiting[state.queue(waiting)]])
    status = np.where(rows[:, WEIGHT] > 0, COMPLETE, NO_INPUT).astype(np.int8)
    fresh = new_state(state.size, state.intercept, state.delay)
    weights, times = rows[:, WEIGHT].copy(), rows[:, TIME].copy()
    return _advanced(fresh, rows, status, weights, times, np.empty((len(rows), RESULTS)))


def coefficients(state: State) -> np.ndarray:
    """The one line that the filters and their correction add up to, in the columns' own units."""
    running, chances = state.running[0], state.dlm.probability
    weights = state.stacking.mean @ state.stacking.probability
    average = state.dlm.mean @ chances
    line = average + (state.dlm.mean - average[:, None]) @ weights[:LANES]
    if state.intercept:
        line[0] += weights[LANES:] @ running["recent_errors"] - line @ state.columns["centre"]
        line[0] += running["base_size"] * (quantiles.MEAN_WEIGHTS @ running["knots"])
    return line


def effective_rows(state: State) -> float:
    """The weight that the line's filters remember, averaged by their probabilities."""
    running = state.running[0]
    memory = float(running["line_memories"] @ state.dlm.probability)
    return memory * math.exp(running["log_weight"])
