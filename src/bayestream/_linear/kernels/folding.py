"""Folding raw rows into a summary: its moments, its centres and its factor."""

import numpy as np

from bayestream._formula.expansion import COMPLETE
from bayestream._jit.compiler import kernel, routine, shared
from bayestream._jit.vectors import LANES, load, store
from bayestream._linear.kernels.cholesky import (
    add_cross_products,
    factor_cross_products,
)
from bayestream._linear.kernels.givens import TINY, absorb
from bayestream._linear.kernels.layout import (
    CENTRED,
    CENTRES,
    CHUNK,
    FADED,
    FIRST,
    INDICATOR,
    LEVELLED,
    MEANS,
    MOVE,
    NORMS,
    ORIGIN,
    PIVOTS,
    PRODUCT,
    ROLE,
    SPARE,
    SQUARES,
    SUMS,
    TOTALS,
    UNFADED,
    Columns,
    Scratch,
)
from bayestream._linear.kernels.rows import centre, clear, move_centres

# A smaller share of the weight than this is the rounding of none.
_NONE_PRESENT = 1e-12


@routine
def add_moments(summary: np.ndarray, means: np.ndarray, squares: np.ndarray, weight: float) -> None:
    """Chan's rule for the moments of two sets of rows."""
    before = summary[TOTALS, UNFADED]
    share = weight / (before + weight)
    for column in range(summary.shape[0] - FIRST):
        step = means[column] - summary[MEANS, column]
        summary[MEANS, column] += share * step
        summary[SQUARES, column] += squares[column] + step * step * share * before
    summary[TOTALS, UNFADED] += weight


@shared
def _measure(
    summary: np.ndarray, rows: np.ndarray, given: np.ndarray, stored: np.ndarray, scratch: Scratch
) -> float:
    """Add the rows to the summary's moments, and leave their faded means in the ORIGIN vector.

    Returns:
        Their faded weight.
    """
    vectors = scratch.vectors
    # Deviations from the heaviest row are exactly zero in a constant column, and never far larger
    # than those from the mean, so one pass is enough.
    heaviest, most, unfaded, faded = 0, 0.0, 0.0, 0.0
    for row in range(rows.shape[0]):
        unfaded += given[row]
        faded += stored[row]
        if given[row] > most:
            heaviest, most = row, given[row]
    if unfaded == 0.0:
        return 0.0
    clear(vectors[ORIGIN : NORMS + 1])
    for start in range(0, rows.shape[0], CHUNK):
        for column in range(0, rows.shape[1], LANES):
            heavy, origin = load(rows, (heaviest, column)), load(vectors, (ORIGIN, column))
            sums, squares = load(vectors, (SUMS, column)), load(vectors, (NORMS, column))
            for row in range(start, min(start + CHUNK, rows.shape[0])):
                deviation = load(rows, (row, column)) - heavy
                weighted = given[np.uintp(row)] * deviation
                sums, squares = sums + weighted, squares + weighted * deviation
                origin += stored[np.uintp(row)] * deviation
            store(vectors, (ORIGIN, column), origin)
            store(vectors, (SUMS, column), sums)
            store(vectors, (NORMS, column), squares)
    for column in range(rows.shape[1]):
        mean = vectors[SUMS, column] / unfaded
        vectors[NORMS, column] = max(vectors[NORMS, column] - mean * vectors[SUMS, column], 0.0)
        vectors[SUMS, column] = rows[heaviest, column] + mean
        vectors[ORIGIN, column] = rows[heaviest, column] + vectors[ORIGIN, column] / max(
            faded, TINY
        )
    add_moments(summary, vectors[SUMS], vectors[NORMS], unfaded)
    return faded


@shared
def recentre_for(summary: np.ndarray, columns: Columns, weight: float, scratch: Scratch) -> None:
    """Centre the summary at the means it will have once `weight` comes in at the ORIGIN vector."""
    centres, origin = scratch.vectors[MOVE], scratch.vectors[ORIGIN]
    share = weight / (summary[TOTALS, FADED] + weight)
    for column in range(summary.shape[0] - FIRST):
        mean = summary[CENTRES, column] + summary[FIRST, column]
        moved = origin[column] if share == 1.0 else mean + share * (origin[column] - mean)
        gap = columns.traits[column, INDICATOR]
        if gap:
            # The mean of the numbers that are present, in which the others count for nothing.
            old, incoming = summary[CENTRES, column], 1.0 - origin[gap]
            present = (1.0 - share) * (1.0 - summary[FIRST, gap]) + share * incoming
            step = (1.0 - share) * summary[FIRST, column] + share * (
                origin[column] - old * incoming
            )
            moved = old + step / present if present > _NONE_PRESENT else old
        centres[column] = moved if columns.traits[column, ROLE] == CENTRED else 0.0
    move_centres(summary, columns, centres)
    summary[TOTALS, FADED] += weight


@shared
def fold(
    summary: np.ndarray,
    columns: Columns,
    rows: np.ndarray,
    given: np.ndarray,
    stored: np.ndarray,
    scratch: Scratch,
) -> None:
    """Add raw rows to a summary, using up the rows and their stored weights."""
    size = summary.shape[0] - FIRST
    weight = _measure(summary, rows, given, stored, scratch)
    if weight < TINY:
        return
    recentre_for(summary, columns, weight, scratch)
    for row in range(rows.shape[0]):
        centre(summary, columns, rows, row, rows, row)
    # With fewer rows, factoring and checking the cross-products costs more than it saves.
    if rows.shape[0] >= 2 * size + 16:
        origin, traits = scratch.vectors[ORIGIN], columns.traits
        for column in range(size):
            dense = traits[column, ROLE] != PRODUCT and not traits[column, LEVELLED]
            movable = columns.intercept and column > 0 and dense and not traits[column, INDICATOR]
            origin[column] = origin[column] - summary[CENTRES, column] if movable else 0.0
        block = scratch.factors[SPARE]
        clear(block)
        add_cross_products(block, columns, rows, stored, scratch)
        if factor_cross_products(block, columns, scratch):
            for column in range(size):
                block[FIRST, column] += origin[column]
            absorb(summary, block[FIRST : FIRST + size], block[PIVOTS])
            return
    absorb(summary, rows, stored)


@kernel(interpretable=True)
def fold_block(
    summary: np.ndarray,
    columns: Columns,
    matrix: np.ndarray,
    status: np.ndarray,
    given: np.ndarray,
    faded: np.ndarray,
    scratch: Scratch,
) -> None:
    """Add a block's complete rows to a summary, using up the block and both its weights."""
    for row in range(matrix.shape[0]):
        if status[row] != COMPLETE:
            given[row] = faded[row] = 0.0
    fold(summary, columns, matrix, given, faded, scratch)
