"""Cross-products for each of many buckets of rows."""

import numpy as np

from bayestream._jit.compiler import kernel
from bayestream._jit.vectors import LANES, load, store


@kernel(interpretable=True)
def add_by_bucket(
    matrix: np.ndarray, weights: np.ndarray, buckets: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row's products to its bucket's upper triangle, and the row itself below that."""
    size, width = sums.shape[1] - 1, sums.shape[2]
    for row in range(matrix.shape[0]):
        weight, bucket = weights[row], sums[buckets[row]]
        for column in range(size + 1 if weight else 0):
            value = weight * matrix[row, column] if column < size else weight
            for start in range(
                column & -LANES if column < size else 0, width if value else 0, LANES
            ):
                total = load(bucket, (column, start)) + value * load(matrix, (row, start))
                store(bucket, (column, start), total)
