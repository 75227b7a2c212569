"""Screening a stream's first rows for outliers, in hindsight, by the median absolute deviation.

Later rows are judged against the scales of the columns and the errors, but the first rows set
those scales.
"""

import math

import numpy as np

from bayestream._jit.compiler import routine
from bayestream._models.adaptive.kernels.state import OPENING_ROWS, WEIGHT

# An opening value this many median deviations from its column's median is an outlier.
_OUTLYING = 100


@routine
def _median(rows: np.ndarray, column: int, centre: float) -> float:
    """Of the column's values or, given a centre, of their distances from it that are not zero.

    Found by counting, which needs no room to sort in.
    """
    lower = upper = math.inf
    for candidate in range(OPENING_ROWS):
        value = rows[candidate, column]
        value = value if math.isnan(centre) else abs(value - centre)
        count = at_most = 0
        for row in range(OPENING_ROWS):
            other = rows[row, column]
            if other != centre:
                count += 1
                at_most += (other if math.isnan(centre) else abs(other - centre)) <= value
        if count and 2 * at_most >= count:
            lower = min(lower, value)
        if 2 * at_most > count:
            upper = min(upper, value)
    return (lower + upper) / 2


@routine
def drop_outliers(rows: np.ndarray) -> bool:
    """Set the weight of any outlying row to zero, and say whether there was one."""
    found = False
    for column in range(rows.shape[1] + WEIGHT):
        centre = _median(rows, column, math.nan)
        reach = _OUTLYING * _median(rows, column, centre)
        for row in range(OPENING_ROWS):
            if abs(rows[row, column] - centre) > reach:
                rows[row, WEIGHT], found = 0.0, True
    return found
