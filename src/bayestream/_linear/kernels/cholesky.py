"""The fast way to factor many rows: centred cross-products and Cholesky, where that is safe.

Cross-products square the condition number, so the result is used only after measuring how far
rounding can have grown in it.
"""

import math
from typing import Any

import numpy as np

from bayestream._jit.compiler import inlined, kernel, routine, shared
from bayestream._jit.vectors import ACCUMULATORS, LANES, broadcast, load, store
from bayestream._linear.kernels.givens import TINY, forward_substitute
from bayestream._linear.kernels.layout import (
    BLOCK,
    CHUNK,
    EXHAUSTIVE,
    FIRST,
    GROWTH,
    NORMS,
    ORIGIN,
    PIVOTS,
    SUMS,
    Columns,
    Scratch,
)
from bayestream._linear.kernels.rows import clear, subtract_row

# The most that a pivot may magnify the rounding of the cross-products. Rotations would magnify
# it by the square root, so at this limit the fast way is two digits behind them and keeps twelve.
MAX_GROWTH = 1e4
# A rare level's pivot is a small difference of large counts, but counts are exact.
_MAX_GROWTH_OF_COUNTS = 1e6
# The rows and the columns of the cross-products that are summed together.
STRIP, TILE_WIDTH = ACCUMULATORS, 2 * LANES if ACCUMULATORS == LANES else LANES


@routine
def _stage(staged: np.ndarray, rows: np.ndarray, weights: np.ndarray, vectors: np.ndarray) -> None:
    """Copy rows less the ORIGIN vector, times the roots of their weights."""
    weighted = False
    for row in range(staged.shape[0]):
        weighted |= weights[row] != 1.0
    for column in range(0, rows.shape[1], LANES):
        origin = load(vectors, (ORIGIN, column))
        for row in range(staged.shape[0]):
            store(staged, (row, column), load(rows, (row, column)) - origin)
    for row in range(staged.shape[0] if weighted else 0):
        root = math.sqrt(weights[row])
        for column in range(0, rows.shape[1], LANES):
            store(staged, (row, column), root * load(staged, (row, column)))


@inlined
def _with_row(sums: Any, x: np.ndarray, lanes: Any) -> Any:
    a, b, c, d, e, f, g, h = sums
    a, b, c, d = a + x[0] * lanes, b + x[1] * lanes, c + x[2] * lanes, d + x[3] * lanes
    if STRIP == LANES:
        e, f, g, h = e + x[4] * lanes, f + x[5] * lanes, g + x[6] * lanes, h + x[7] * lanes
    return a, b, c, d, e, f, g, h


@inlined
def _add_sums(products: np.ndarray, top: int, left: int, sums: Any) -> None:
    for step, lanes in enumerate(sums):
        if step < STRIP:
            store(products, (top + step, left), load(products, (top + step, left)) + lanes)


@inlined
def add_tile(products: np.ndarray, rows: np.ndarray, top: int, left: int) -> None:
    """Add to a STRIP of rows'·rows, TILE_WIDTH wide or up to the edge, in the registers."""
    # Summed apart from the earlier rows, these round less.
    zero = broadcast(0.0)
    first = second = (zero, zero, zero, zero, zero, zero, zero, zero)
    if TILE_WIDTH > LANES and left + LANES < rows.shape[1]:
        for row in range(rows.shape[0]):
            x = rows[row, np.uintp(top) :]
            first = _with_row(first, x, load(rows, (row, left)))
            second = _with_row(second, x, load(rows, (row, left + LANES)))
        _add_sums(products, top, left + LANES, second)
    else:
        for row in range(rows.shape[0]):
            first = _with_row(first, rows[row, np.uintp(top) :], load(rows, (row, left)))
    _add_sums(products, top, left, first)


@routine
def _add_sparse(products: np.ndarray, rows: np.ndarray, places: np.ndarray) -> None:
    for row in range(rows.shape[0]):
        count = 0
        for column in range(rows.shape[1]):
            if rows[row, column] != 0.0:
                places[count] = column
                count += 1
                for index in range(count):
                    other = int(places[index])
                    products[other, column] += rows[row, other] * rows[row, column]


@routine
def _is_implied(columns: Columns, norms: np.ndarray, at: int) -> bool:
    """Whether the column is its category's last level here: the constant less the other levels."""
    traits = columns.traits
    if not traits[at, EXHAUSTIVE]:
        return False
    # The target, which comes last, is in a block of its own.
    later = at + 1
    while traits[later, BLOCK] == traits[at, BLOCK]:
        if norms[later] > 0.0:
            return False
        later += 1
    return True


@inlined
def _eliminate(factor: np.ndarray, at: int, size: int) -> None:
    """One step of Cholesky's, which makes a row of cross-products into its pivot and row of U."""
    upper, width = factor[FIRST:], factor.shape[1]
    factor[PIVOTS, at] = pivot = upper[at, at]
    for below in range(at + 1, size):
        multiple = upper[at, below] / pivot
        if multiple != 0.0:
            subtract_row(upper, at, multiple, upper, below, range(below & -LANES, width, LANES))
    for column in range(size):
        upper[at, column] = upper[at, column] / pivot if column >= at else 0.0


@kernel
def factor_semidefinite(factors: np.ndarray, least: np.ndarray) -> None:
    """Factor the cross-products in each U's place. A pivot not above its least counts as 0."""
    for model in range(factors.shape[0]):
        factor = factors[model]
        for at in range(least.shape[1]):
            if factor[FIRST + at, at] > least[model, at] + TINY:
                _eliminate(factor, at, least.shape[1])
            else:
                clear(factor[FIRST + at : FIRST + at + 1])


@routine
def _cholesky(factor: np.ndarray, columns: Columns, norms: np.ndarray) -> bool:
    """Turn the cross-products in U's place into U and its pivots; false if that breaks down."""
    size, upper = columns.traits.shape[0], factor[FIRST:]
    for at in range(size):
        if norms[at] == 0.0 or _is_implied(columns, norms, at):
            clear(upper[at : at + 1])
            continue
        if not upper[at, at] > TINY:
            return False
        _eliminate(factor, at, size)
    return True


@routine
def _is_accurate(factor: np.ndarray, columns: Columns, scratch: Scratch) -> bool:
    """Whether every pivot is large beside the terms that cancelled to leave it."""
    size = columns.traits.shape[0]
    norms, growth = scratch.vectors[NORMS], scratch.vectors[GROWTH]
    clear(scratch.vectors[GROWTH : GROWTH + 1, :])
    for start in range(0, size, CHUNK):
        inverse = scratch.rows[: min(CHUNK, size - start)]
        clear(inverse)
        for row in range(inverse.shape[0]):
            inverse[row, start + row] = 1.0
        forward_substitute(factor, inverse, size)
        for row in range(inverse.shape[0]):
            for column in range(size):
                growth[column] += inverse[row, column] ** 2 * norms[start + row]
    for column in range(size):
        limit = _MAX_GROWTH_OF_COUNTS if columns.traits[column, EXHAUSTIVE] else MAX_GROWTH
        if factor[PIVOTS, column] > 0.0 and not growth[column] <= limit * factor[PIVOTS, column]:
            return False
    return True


@shared
def add_cross_products(
    factor: np.ndarray, columns: Columns, rows: np.ndarray, weights: np.ndarray, scratch: Scratch
) -> None:
    """Add those of the rows, less the ORIGIN vector, in the place of an oversized factor's U."""
    for start in range(0, rows.shape[0], CHUNK):
        staged = scratch.rows[: min(CHUNK, rows.shape[0] - start)]
        _stage(staged, rows[start:], weights[start:], scratch.vectors)
        if columns.sparse:
            _add_sparse(factor[FIRST:], staged, scratch.vectors[SUMS])
        else:
            for top in range(0, columns.traits.shape[0], STRIP):
                for left in range(top & -LANES, staged.shape[1], TILE_WIDTH):
                    add_tile(factor[FIRST:], staged, top, left)


@shared
def factor_cross_products(factor: np.ndarray, columns: Columns, scratch: Scratch) -> bool:
    """Factor them in place, and put their diagonal in NORMS; false if that is not accurate."""
    norms = scratch.vectors[NORMS]
    for column in range(columns.traits.shape[0]):
        norms[column] = factor[FIRST + column, column]
    return _cholesky(factor, columns, norms) and _is_accurate(factor, columns, scratch)
