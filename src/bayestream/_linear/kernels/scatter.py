"""Cross-products for each of many buckets of rows.

A bucket has few of a block's rows, so they are read where they lie, not staged as in `cholesky`.
"""

import numpy as np

from bayestream._jit.compiler import inlined, kernel
from bayestream._jit.vectors import LANES, broadcast, load, store

# Rows of the cross-products that are summed together. More would seldom all be 0.
STRIP = 4
# With this many columns or fewer, looking for zeros takes longer than multiplying by them.
_NARROW = 32


@inlined
def _add_strip(
    sums: np.ndarray, matrix: np.ndarray, weights: np.ndarray, rows: np.ndarray, top: int
) -> None:
    """Add to a STRIP of the cross-products of these rows, from the diagonal's vector on."""
    at = np.uintp(top), np.uintp(top + 1), np.uintp(top + 2), np.uintp(top + 3)
    for left in range(top & -LANES, matrix.shape[1], LANES):
        first, second = load(sums, (top, left)), load(sums, (top + 1, left))
        third, fourth = load(sums, (top + 2, left)), load(sums, (top + 3, left))
        for index in range(len(rows)):
            row = np.uintp(rows[index])
            lanes = weights[row] * load(matrix, (row, left))
            first, second = first + matrix[row, at[0]] * lanes, second + matrix[row, at[1]] * lanes
            third, fourth = third + matrix[row, at[2]] * lanes, fourth + matrix[row, at[3]] * lanes
        store(sums, (top, left), first)
        store(sums, (top + 1, left), second)
        store(sums, (top + 2, left), third)
        store(sums, (top + 3, left), fourth)


@inlined
def _choose(matrix: np.ndarray, rows: np.ndarray, top: int, chosen: np.ndarray) -> int:
    """List the rows that are not 0 all through a STRIP, as most are in a category, and count."""
    count = 0
    for index in range(len(rows)):
        values, chosen[count] = matrix[np.uintp(rows[index]), top:], rows[index]
        count += values[0] != 0 or values[1] != 0 or values[2] != 0 or values[3] != 0
    return count


@kernel(interpretable=True)
def add_by_bucket(
    matrix: np.ndarray,
    weights: np.ndarray,
    order: np.ndarray,
    ends: np.ndarray,
    chosen: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each row's products to its bucket's upper triangle, and the row itself to its last row.

    Args:
        matrix: The rows, padded to whole vectors.
        weights: Theirs.
        order: Their positions, bucket by bucket, so that each bucket is in the cache only once.
        ends: Where each bucket's rows end in that order.
        chosen: Room for as many positions.
        sums: Of shape (buckets, the matrix's width + 1, its width).
    """
    width = matrix.shape[1]
    for bucket in range(len(ends)):
        rows, total = order[ends[bucket - 1] if bucket else 0 : ends[bucket]], sums[bucket]
        for left in range(0, width if len(rows) else 0, LANES):
            lanes = broadcast(0.0)
            for index in range(len(rows)):
                lanes += weights[rows[index]] * load(matrix, (rows[index], left))
            store(total, (width, left), load(total, (width, left)) + lanes)
        for top in range(0, width if len(rows) else 0, STRIP):
            count = len(rows) if width <= _NARROW else _choose(matrix, rows, top, chosen)
            if count:
                used = rows if width <= _NARROW else chosen[:count]
                _add_strip(total, matrix, weights, used, top)
