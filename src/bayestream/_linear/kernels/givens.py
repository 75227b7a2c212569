"""Square-root-free Givens rotations of rows into a factor, and solves with its factor."""

import math
from typing import Any

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._jit.vectors import LANES, load, store
from bayestream._linear.kernels.layout import (
    CENTRES,
    CHUNK,
    FIRST,
    PIVOTS,
    THRESHOLDS,
)
from bayestream._linear.kernels.rows import clear, copy_row, subtract_row

# A pivot below this is as good as none, and its reciprocal would be near overflow.
TINY = 1e-280
# What is left of a row's entry, as a share of the entry, that can only be rounding.
_CANCELLED = 1e-11
# When a quiet column's pivot fades below TINY, what is left of its mean is far below this.
_FADED_AWAY = 1e-200


@inlined
def rotate(
    factor: np.ndarray, at: int, rows: np.ndarray, row: int, value: float, weight: float
) -> float:
    """Take the row's leading entry, `value` in column `at`, into the factor.

    Returns:
        The weight of what is left of the row.
    """
    pivot = factor[PIVOTS, np.uintp(at)]
    gain = weight * value
    grown = pivot + gain * value
    if abs(grown) < TINY:
        rows[row, at] = 0.0
        return weight
    factor[PIVOTS, np.uintp(at)] = grown
    inverse = 1.0 / grown
    kept, share = pivot * inverse, gain * inverse
    column, width = at & -LANES, factor.shape[1]
    if kept > 0.25:
        # A correction to the old row: cheaper, and it leaves a constant column exactly constant.
        while column < width:
            old = load(factor, (FIRST + at, column))
            rest = load(rows, (row, column)) - value * old
            store(rows, (row, column), rest)
            store(factor, (FIRST + at, column), old + share * rest)
            column += LANES
    else:
        # The new row outweighs the old, so a correction would cancel most of what it corrects.
        while column < width:
            old, new = load(factor, (FIRST + at, column)), load(rows, (row, column))
            store(rows, (row, column), new - value * old)
            store(factor, (FIRST + at, column), kept * old + share * new)
            column += LANES
        factor[FIRST + at, at] = 1.0
    return weight * kept


@inlined
def _gentle_turn(pivot: float, value: float, weight: float) -> tuple[float, ...]:
    """The numbers of `rotate`: the new pivot, the row's share and the weight left."""
    gain = weight * value
    grown = pivot + gain * value
    inverse = 1.0 / grown
    return grown, gain * inverse, weight * (pivot * inverse)


@inlined
def _correct(
    upper: Any, rows: np.ndarray, row: int, column: int, value: float, share: float
) -> Any:
    rest = load(rows, (row, column)) - value * upper
    store(rows, (row, column), rest)
    return upper + share * rest


@inlined
def _rotate_four(
    factor: np.ndarray, at: int, rows: np.ndarray, row: int, weights: np.ndarray
) -> bool:
    """As four calls of `rotate` that share their loads and stores, unless the rows are heavy."""
    column, first, pivot = np.uintp(at), np.uintp(row), factor[PIVOTS, np.uintp(at)]
    leading, given = rows[first:, column], weights[first:]
    values = leading[0], leading[1], leading[2], leading[3]
    one = _gentle_turn(pivot, values[0], given[0])
    two = _gentle_turn(one[0], values[1], given[1])
    three = _gentle_turn(two[0], values[2], given[2])
    four = _gentle_turn(three[0], values[3], given[3])
    if not TINY < pivot <= four[0] < 3.0 * pivot:
        return False
    factor[PIVOTS, column] = four[0]
    given[0], given[1], given[2], given[3] = one[2], two[2], three[2], four[2]
    start, width = at & -LANES, factor.shape[1]
    while start < width:
        upper = _correct(load(factor, (FIRST + at, start)), rows, row, start, values[0], one[1])
        upper = _correct(upper, rows, row + 1, start, values[1], two[1])
        upper = _correct(upper, rows, row + 2, start, values[2], three[1])
        store(
            factor, (FIRST + at, start), _correct(upper, rows, row + 3, start, values[3], four[1])
        )
        start += LANES
    return True


@shared
def absorb(factor: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> None:
    """Add centred rows to the factor, using up both them and their weights."""
    for start in range(0, rows.shape[0], CHUNK):
        stop = min(start + CHUNK, rows.shape[0])
        for at in range(factor.shape[0] - FIRST):
            row = start
            while row < stop:
                value, weight = rows[np.uintp(row), np.uintp(at)], weights[np.uintp(row)]
                if value != 0.0 and weight != 0.0:
                    if row + 4 <= stop and _rotate_four(factor, at, rows, row, weights):
                        row += 3
                    else:
                        weights[np.uintp(row)] = rotate(factor, at, rows, row, value, weight)
                row += 1


@inlined
def is_new_direction(
    factor: np.ndarray, at: int, value: float, leverage: float, raw: float
) -> bool:
    """Whether what is left of an entry, in a column with no pivot, is more than rounding."""
    reach = math.sqrt(1.0 + leverage) if leverage < math.inf else 1.0
    return bool(abs(value) > factor[THRESHOLDS, at] * reach + _CANCELLED * abs(raw) + _FADED_AWAY)


@shared
def forward_substitute(factor: np.ndarray, rows: np.ndarray, size: int) -> None:
    """Multiply the rows by the inverse of U, in place, as far as column `size`."""
    width = factor.shape[1]
    for at in range(size):
        for row in range(rows.shape[0]):
            value = rows[np.uintp(row), np.uintp(at)]
            if value != 0.0:
                subtract_row(factor, FIRST + at, value, rows, row, range(at & -LANES, width, LANES))
                rows[np.uintp(row), np.uintp(at)] = value


@inlined
def leverage_of(
    factor: np.ndarray, reduced: np.ndarray, row: int, raw: np.ndarray, raw_row: int
) -> float:
    """The leverage of a row that `forward_substitute` has been through."""
    leverage = 0.0
    for at in range(factor.shape[0] - FIRST - 1):
        value, pivot = reduced[np.uintp(row), np.uintp(at)], factor[PIVOTS, np.uintp(at)]
        if pivot != 0.0:
            leverage += value * value / pivot
        elif is_new_direction(factor, at, value, leverage, raw[raw_row, at] - factor[CENTRES, at]):
            return math.inf
    return leverage


@routine
def drop_pivot(factor: np.ndarray, at: int, spare: np.ndarray, weights: np.ndarray) -> None:
    """Hand what a column's pivot explained on to the later columns."""
    copy_row(factor, FIRST + at, spare, 0)
    clear(factor[FIRST + at : FIRST + at + 1])
    spare[0, at] = 0.0
    weights[0], factor[PIVOTS, at] = factor[PIVOTS, at], 0.0
    absorb(factor, spare[:1], weights)
