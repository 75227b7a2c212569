"""The working model's two passes over rows, for a wide design whose rows are mostly 0."""

from typing import NamedTuple

import numpy as np

from bayestream._jit.compiler import kernel
from bayestream._jit.vectors import LANES, broadcast, load, total


class SparseRows(NamedTuple):
    """Each row's count of values that are not 0, and that many columns and values, in order."""

    counts: np.ndarray
    columns: np.ndarray
    values: np.ndarray


@kernel
def fill_sparse(rows: SparseRows, first: int, matrix: np.ndarray, size: int) -> None:
    """Fill in the rows from `first` on, from the first `size` columns of a padded matrix."""
    for row in range(len(matrix)):
        columns, values, count = rows.columns[first + row], rows.values[first + row], 0
        for start in range(0, size, LANES):
            lanes = load(matrix, (row, start))
            for column in range(start, min(start + LANES, size) if total(lanes * lanes) else 0):
                if matrix[row, column] != 0.0:
                    columns[count], values[count] = column, matrix[row, column]
                    count += 1
        rows.counts[first + row] = count


@kernel
def add_sparse_rows(
    products: np.ndarray, rows: SparseRows, weights: np.ndarray, targets: np.ndarray
) -> None:
    """Add the weighted cross-products of [the rows, the targets, ones] to the upper triangle."""
    target, ones = np.uintp(len(products) - 2), np.uintp(len(products) - 1)
    for row in range(len(weights)):
        columns, values, weight, y = rows.columns[row], rows.values[row], weights[row], targets[row]
        if not weight > 0.0:
            continue
        for first in range(np.uintp(rows.counts[row])):
            sums, value = products[columns[first]], weight * values[first]
            for second in range(first, np.uintp(rows.counts[row])):
                sums[columns[second]] += value * values[second]
            sums[target] += value * y
            sums[ones] += value
        products[target, target] += weight * y * y
        products[target, ones] += weight * y
        products[ones, ones] += weight


@kernel
def fill_sparse_moments(
    mean: np.ndarray, root: np.ndarray, rows: SparseRows, moments: np.ndarray
) -> None:
    """Each row's mean and variance, if the coefficients have this mean and this padded root."""
    last = root.shape[1] - LANES
    for row in range(moments.shape[1]):
        columns, values, count = rows.columns[row], rows.values[row], np.uintp(rows.counts[row])
        centre, squares = 0.0, broadcast(0.0)
        for entry in range(count):
            centre += values[entry] * mean[columns[entry]]
        # Two vectors at a time, since one alone keeps the processor waiting on its own sum.
        for start in range(0, root.shape[1], 2 * LANES):
            left, right = np.uintp(start), np.uintp(min(start + LANES, last))
            first = second = broadcast(0.0)
            for entry in range(count):
                first += values[entry] * load(root, (columns[entry], left))
                second += values[entry] * load(root, (columns[entry], right))
            squares += first * first + (1.0 if right > left else 0.0) * second * second
        moments[0, row], moments[1, row] = centre, total(squares)
