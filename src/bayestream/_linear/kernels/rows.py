"""Copying, clearing and subtracting rows, and measuring them from a factor's centres."""

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._jit.vectors import LANES, broadcast, load, store
from bayestream._linear.kernels.layout import CENTRES, FIRST, INDICATOR, Columns


@inlined
def copy_row(source: np.ndarray, source_row: int, target: np.ndarray, target_row: int) -> None:
    """Copy as much of a row as the narrower of the two arrays holds."""
    for column in range(0, min(source.shape[1], target.shape[1]), LANES):
        store(target, (target_row, column), load(source, (source_row, column)))


@routine
def copy_rows(source: np.ndarray, target: np.ndarray) -> None:
    for row in range(source.shape[0]):
        copy_row(source, row, target, row)


@routine
def clear(rows: np.ndarray) -> None:
    for row in range(rows.shape[0]):
        for column in range(0, rows.shape[1], LANES):
            store(rows, (row, column), broadcast(0.0))


@inlined
def subtract_row(
    source: np.ndarray, source_row: int, multiple: float, rows: np.ndarray, row: int, span: range
) -> None:
    """Take a multiple of one row from another, in the vectors that start in `span`."""
    for column in span:
        rest = load(rows, (row, column)) - multiple * load(source, (source_row, column))
        store(rows, (row, column), rest)


@inlined
def centre(
    factor: np.ndarray, columns: Columns, raw: np.ndarray, raw_row: int, rows: np.ndarray, row: int
) -> None:
    """Measure a raw row from the factor's centres."""
    for column in range(0, factor.shape[1], LANES):
        store(rows, (row, column), load(raw, (raw_row, column)) - load(factor, (CENTRES, column)))
    for column in range(columns.traits.shape[0] if columns.has_gaps else 0):
        gap = columns.traits[column, INDICATOR]
        if gap and rows[row, gap] != 0.0:
            rows[row, column] = 0.0
    products = columns.products
    for index in range(products.shape[0]):
        rows[row, products[index, 0]] = (
            rows[row, products[index, 1]] * rows[row, products[index, 2]]
        )


@routine
def shift_rows(rows: np.ndarray, columns: Columns, move: np.ndarray) -> None:
    """Re-express rows, or sums of rows, from centres that lie further on by `move`."""
    shifts = columns.shifts
    for row in range(rows.shape[0]):
        for index in range(shifts.shape[0]):
            gap = shifts[index, 3]
            lower = rows[row, shifts[index, 2]] - (rows[row, gap] if gap else 0.0)
            rows[row, shifts[index, 1]] -= move[shifts[index, 0]] * lower


@shared
def move_centres(factor: np.ndarray, columns: Columns, centres: np.ndarray) -> None:
    """Re-express a factor from other centres, using up the vector that holds them."""
    for column in range(factor.shape[0] - FIRST):
        move = centres[column] - factor[CENTRES, column]
        factor[CENTRES, column], centres[column] = centres[column], move
    # A lower power or a gap comes before its column, so U stays triangular. With neither products
    # nor gaps, every lower power is the constant, which only the first row of U has.
    is_plain = not (columns.products.shape[0] or columns.has_gaps)
    affected = factor[FIRST : FIRST + 1] if is_plain else factor[FIRST:]
    shift_rows(affected, columns, centres)
