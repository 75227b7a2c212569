"""Learning rows into a posterior factor in order, which gives their predictions on the way.

Rotating a row through a column waits for a division, and for the row before. But the pivot and the
row of U that each row meets are ratios of running sums over the earlier rows. So for a long run,
the divisions are done for eight rows at once, and the sums for four columns at once.
"""

import math
from typing import Any

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._jit.vectors import LANES, broadcast, load, running_sums, store, total
from bayestream._linear.kernels.givens import is_new_direction, rotate
from bayestream._linear.kernels.layout import (
    CENTRES,
    FIRST,
    PIVOTS,
    RUN_LEVERAGES,
    RUN_MEANS,
    RUN_SQUARES,
    RUN_WEIGHTS,
    WORK,
)

# Columns that are swept together: their sums, and a row's lanes, just fit in AVX2's registers.
_PANEL = 4
# Vectors with an entry for each row. For each column
# of a panel: the rows' values, which become gains when multiplied by the weights; and their ratios
# to the pivot. And what is left of the targets.
_GAINS, _RATIOS, _TARGETS = WORK, WORK + _PANEL, WORK + 2 * _PANEL
# Over a smaller pivot, a ratio might overflow.
_LEAST_PIVOT = 1e-150


@inlined
def _rotate_each(
    factor: np.ndarray, at: int, rows: np.ndarray, run: np.ndarray, raw: np.ndarray
) -> None:
    """Take the rows through one column, one by one."""
    column, target = np.uintp(at), np.uintp(factor.shape[0] - FIRST - 1)
    for row in range(rows.shape[0]):
        value, pivot = rows[row, column], factor[PIVOTS, column]
        if pivot != 0.0:
            run[RUN_MEANS, row] += value * factor[np.uintp(FIRST + at), target]
            run[RUN_LEVERAGES, row] += value * value / pivot
        elif is_new_direction(
            factor, at, value, run[RUN_LEVERAGES, row], raw[row, at] - factor[CENTRES, at]
        ):
            run[RUN_LEVERAGES, row] = math.inf
        else:
            rows[row, at] = 0.0
            continue
        run[RUN_WEIGHTS, row] = rotate(factor, at, rows, row, value, run[RUN_WEIGHTS, row])


@inlined
def _turn(run: np.ndarray, place: int, pivot: float, count: int) -> float:
    """Find a column's gains and ratios, and the rows' next weights. Returns its new pivot."""
    sums = broadcast(pivot)
    for row in range(0, count, LANES):
        values, weights = load(run, (_GAINS + place, row)), load(run, (RUN_WEIGHTS, row))
        gains = weights * values
        earlier, added = running_sums(gains * values)
        before, sums = sums + earlier, sums + added
        ratios = values / before
        store(run, (_GAINS + place, row), gains)
        store(run, (_RATIOS + place, row), ratios)
        store(run, (RUN_WEIGHTS, row), weights * (before / (before + gains * values)))
        store(run, (RUN_LEVERAGES, row), load(run, (RUN_LEVERAGES, row)) + ratios * values)
    return float(total(sums) / LANES)


@inlined
def _explain(run: np.ndarray, place: int, later: int, start: float, count: int) -> None:
    """Take from a later vector what a column explains of it, given their product so far."""
    sums = broadcast(start)
    for row in range(0, count, LANES):
        values = load(run, (later, row))
        earlier, added = running_sums(load(run, (_GAINS + place, row)) * values)
        explained, sums = load(run, (_RATIOS + place, row)) * (sums + earlier), sums + added
        store(run, (later, row), values - explained)
        if later == _TARGETS:
            store(run, (RUN_MEANS, row), load(run, (RUN_MEANS, row)) + explained)


@inlined
def _step(lanes: Any, sums: Any, run: np.ndarray, place: int, row: int) -> tuple[Any, Any]:
    return lanes - run[_RATIOS + place, row] * sums, sums + run[_GAINS + place, row] * lanes


@routine
def _sweep(factor: np.ndarray, first: int, stop: int, rows: np.ndarray, run: np.ndarray) -> None:
    """Take whole vectors of rows through a panel of columns."""
    count, target = rows.shape[0], np.uintp(factor.shape[0] - FIRST - 1)
    upper, pivots = factor[FIRST:], factor[PIVOTS]
    # A short panel repeats its last column, with no gains, and stores the real one last.
    at = first, min(first + 1, stop - 1), min(first + 2, stop - 1), stop - 1
    old = pivots[at[0]], pivots[at[1]], pivots[at[2]], pivots[at[3]]
    for row in range(count):
        run[_TARGETS, row] = rows[row, target]
        for place in range(_PANEL):
            run[_GAINS + place, row] = rows[row, np.uintp(first + place)]
    for place in range(stop - first):
        column, pivot = first + place, pivots[first + place]
        pivots[column] = _turn(run, place, pivot, count)
        for later in range(place + 1, stop - first):
            _explain(run, place, _GAINS + later, pivot * upper[column, first + later], count)
        _explain(run, place, _TARGETS, pivot * upper[column, target], count)
    for place in range(stop - first, _PANEL):
        for row in range(0, count, LANES):
            store(run, (_GAINS + place, row), broadcast(0.0))
            store(run, (_RATIOS + place, row), broadcast(0.0))
    new = 1.0 / pivots[at[0]], 1.0 / pivots[at[1]], 1.0 / pivots[at[2]], 1.0 / pivots[at[3]]
    for start in range(first & -LANES, factor.shape[1], LANES):
        one, two = old[0] * load(upper, (at[0], start)), old[1] * load(upper, (at[1], start))
        three, four = old[2] * load(upper, (at[2], start)), old[3] * load(upper, (at[3], start))
        for row in range(count):
            lanes, one = _step(load(rows, (row, start)), one, run, 0, row)
            lanes, two = _step(lanes, two, run, 1, row)
            lanes, three = _step(lanes, three, run, 2, row)
            lanes, four = _step(lanes, four, run, 3, row)
            store(rows, (row, start), lanes)
        store(upper, (at[3], start), new[3] * four)
        store(upper, (at[2], start), new[2] * three)
        store(upper, (at[1], start), new[1] * two)
        store(upper, (at[0], start), new[0] * one)


@shared
def _update_by_panels(
    factor: np.ndarray, rows: np.ndarray, run: np.ndarray, raw: np.ndarray
) -> None:
    size = factor.shape[0] - FIRST - 1
    for first in range(0, size, _PANEL):
        stop, least = min(first + _PANEL, size), math.inf
        for at in range(first, stop):
            least = min(least, factor[PIVOTS, at])
        if least > _LEAST_PIVOT:
            _sweep(factor, first, stop, rows, run)
        for at in range(first, stop):
            if not least > _LEAST_PIVOT:
                _rotate_each(factor, at, rows, run, raw)
            # The sums leave rounding where U has its ones and zeros.
            for column in range(at & -LANES, at):
                factor[FIRST + at, column] = 0.0
            factor[FIRST + at, at] = factor[PIVOTS, at] != 0.0


@inlined
def update(factor: np.ndarray, rows: np.ndarray, run: np.ndarray, raw: np.ndarray) -> None:
    """Add a run of centred rows to a posterior factor; a lone negative weight takes its row out.

    What the factor made of each row just before it came goes in the RUN vectors; the leverage is
    infinite if a row goes where none has gone. The target's pivot is left to the caller. It is
    quickest if the rows fill whole vectors.
    """
    target = np.uintp(factor.shape[0] - FIRST - 1)
    for row in range(rows.shape[0]):
        run[RUN_MEANS, row] = run[RUN_LEVERAGES, row] = 0.0
    if rows.shape[0] % LANES == 0:
        _update_by_panels(factor, rows, run, raw)
    else:
        for at in range(factor.shape[0] - FIRST - 1):
            _rotate_each(factor, at, rows, run, raw)
    for row in range(rows.shape[0]):
        run[RUN_SQUARES, row] = run[RUN_WEIGHTS, row] * rows[row, target] * rows[row, target]
