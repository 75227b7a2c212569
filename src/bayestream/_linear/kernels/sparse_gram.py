"""Cross-products of columns that are mostly 0, at a cost that follows the values that are not."""

import numpy as np

from bayestream._jit.compiler import kernel
from bayestream._jit.vectors import LANES, broadcast, load, store, total

# Dense columns are taken this many at a time, which is as many sums as the registers hold.
STRIP = 4 * LANES


@kernel
def add_among(
    matrix: np.ndarray,
    roots: np.ndarray,
    columns: np.ndarray,
    is_step: np.ndarray,
    found: tuple[np.ndarray, np.ndarray, np.ndarray],
    one_row: tuple[np.ndarray, np.ndarray],
    sums: np.ndarray,
) -> None:
    """Add the sparse columns' products to the lower triangle of the sums.

    Args:
        matrix: Some rows.
        roots: The square root of each one's weight.
        columns: Where the sparse columns are in the matrix.
        is_step: Whether each is taken less the column before it.
        found: To fill in for each: how many of its values are not 0, their rows, and the values.
        one_row: Room for a row's own sparse columns and values.
        sums: Of shape (columns, columns).
    """
    (counts, rows, values), (places, entries) = found, one_row
    for column in range(len(columns)):
        counts[column] = 0
    for row in range(len(matrix)):
        count = 0
        for start in range(0, len(columns), LANES):
            stop = min(start + LANES, len(columns))
            # Fine B-splines are 0 in long runs, which are passed over a vector at a time.
            if columns[stop - 1] - columns[start] == LANES - 1 == stop - 1 - start:
                run = load(matrix, (row, columns[start]))
                if total(run * run) == 0.0 and not is_step[start]:
                    continue
            for column in range(start, stop):
                source = np.uintp(columns[column])
                value = matrix[row, source]
                if is_step[column]:
                    value -= matrix[row, source - np.uintp(1)]
                places[count], entries[count] = column, value * roots[row]
                count += value != 0.0
        for first in range(count):
            place, value = np.uintp(places[first]), entries[first]
            rows[place, counts[place]], values[place, counts[place]] = row, value
            counts[place] += 1
            for second in range(first + 1):
                sums[place, np.uintp(places[second])] += value * entries[second]


@kernel
def add_across(
    found: tuple[np.ndarray, np.ndarray, np.ndarray], dense: np.ndarray, sums: np.ndarray
) -> None:
    """Add the products of the values found with dense columns, which fill whole strips."""
    counts, rows, values = found
    for start in range(0, dense.shape[1], STRIP):
        for column in range(len(counts)):
            if not counts[column]:
                continue
            first = second = third = fourth = broadcast(0.0)
            for entry in range(counts[column]):
                row, value = rows[column, entry], broadcast(values[column, entry])
                first += value * load(dense, (row, start))
                second += value * load(dense, (row, start + LANES))
                third += value * load(dense, (row, start + 2 * LANES))
                fourth += value * load(dense, (row, start + 3 * LANES))
            for number, part in enumerate((first, second, third, fourth)):
                place = column, start + number * LANES
                store(sums, place, load(sums, place) + part)
