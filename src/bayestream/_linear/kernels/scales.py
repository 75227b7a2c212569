"""What a summary says of each column's size, for scaling priors and for tests of rank."""

import math

import numpy as np

from bayestream._jit.compiler import routine
from bayestream._linear.kernels.layout import (
    BLOCK,
    BOUNDED,
    CENTRES,
    FADED,
    FIRST,
    INDICATOR,
    LEVELLED,
    MEANS,
    NORMS,
    PIVOTS,
    ROLE,
    SQUARES,
    TOTALS,
    UNFADED,
    Columns,
    Scratch,
)
from bayestream._linear.kernels.rows import (
    clear,
)

EPSILON = float(np.finfo(np.float64).eps)
# What is left of a column, relative to its size, that is taken for rounding. NIST's
# Filip, as raw powers, leaves 5e-8; a column that is truly dependent leaves 1e-13 or less.
_DEPENDENT = 1e-11
# A basis function of a date carries the date's rounding, times its frequency.
_DEPENDENT_WAVE = 1e-8
# The square of a t-statistic that chance seldom reaches.
_PLAIN_EFFECT = 9.0


@routine
def find_active(summary: np.ndarray, columns: Columns, active: np.ndarray) -> int:
    """Mark and count the columns that would be there had the design seen only this model's rows.

    A design may have levels from later in a chunk, or from other keys. They must change nothing.
    """
    size = summary.shape[0] - FIRST - 1
    for column in range(size):
        seen = summary[MEANS, column] != 0.0 or summary[SQUARES, column] != 0.0
        active[column] = seen or not columns.traits[column, LEVELLED]
    for index in range(columns.products.shape[0]):
        active[columns.products[index, 0]] = active[columns.products[index, 2]]
    count = 0
    for column in range(int(columns.intercept), size):
        count += active[column] != 0.0
    return count


@routine
def _spread_with_gaps(summary: np.ndarray, column: int, present: float) -> float:
    """A column's standard deviation with its missing numbers, which are 0, at the others' mean."""
    raw = summary[SQUARES, column] / summary[TOTALS, UNFADED]
    variance = raw - summary[MEANS, column] ** 2 * (1.0 - present) / max(present, EPSILON)
    if variance < 1e-6 * raw:
        # Too many digits have cancelled. The factor has them all, though of faded rows.
        variance = 0.0
        for row in range(1, column + 1):
            variance += summary[PIVOTS, row] * summary[FIRST + row, column] ** 2
        variance /= summary[TOTALS, FADED]
    return math.sqrt(variance)


@routine
def choose_scales(summary: np.ndarray, columns: Columns, active: int, scales: np.ndarray) -> None:
    """Each column's standard deviation, or without an intercept its root mean square."""
    for column in range(summary.shape[0] - FIRST - 1):
        mean = abs(summary[MEANS, column])
        spread = math.sqrt(summary[SQUARES, column] / summary[TOTALS, UNFADED])
        gap = columns.traits[column, INDICATOR]
        if gap:
            spread = _spread_with_gaps(summary, column, 1.0 - summary[MEANS, gap])
        scale = spread if columns.intercept else math.hypot(spread, mean)
        if not scale > 32.0 * EPSILON * mean:
            # It has never varied. The smaller guess gives the wider band when it does.
            scale = min(mean, 1.0)
        scales[column] = 0.0 if columns.traits[column, ROLE] == BOUNDED else scale
    _cap_stale_scales(summary, columns, active, scales)
    complete_scales(columns, scales)


@routine
def _cap_stale_scales(
    summary: np.ndarray, columns: Columns, active: int, scales: np.ndarray
) -> None:
    """Cap the scale of each column whose effect the rows in memory show plainly.

    Scales do not fade, or a quiet column's prior would widen without end. But a trend, or one wild
    input long ago, would then hold its coefficient at zero for good.
    """
    weight, target = summary[TOTALS, FADED], summary.shape[0] - FIRST - 1
    degrees = weight - active - 1.0
    if weight == summary[TOTALS, UNFADED] or degrees <= 0.0:
        return
    variance, first = summary[PIVOTS, target] / degrees, int(columns.intercept)
    for column in range(first, target):
        pivot, slope = summary[PIVOTS, column], summary[FIRST + column, target]
        excess = pivot * slope * slope - _PLAIN_EFFECT * variance
        if excess > 0.0 and scales[column] > 0.0:
            squares = 0.0
            for row in range(first, column + 1):
                squares += summary[PIVOTS, row] * summary[FIRST + row, column] ** 2
            cap = 2.0 * math.sqrt(max(squares / weight, pivot * variance / excess))
            scales[column] = min(scales[column], cap)


@routine
def complete_scales(columns: Columns, scales: np.ndarray) -> None:
    for column in range(columns.traits.shape[0]):
        scales[column] = scales[column] or 1.0
    products = columns.products
    for index in range(products.shape[0]):
        scales[products[index, 0]] = scales[products[index, 1]] * scales[products[index, 2]]


@routine
def choose_thresholds(
    summary: np.ndarray, columns: Columns, thresholds: np.ndarray, scratch: Scratch
) -> None:
    """Rounding in a level's column comes from its whole block, which may be far larger."""
    size, traits = summary.shape[0] - FIRST - 1, columns.traits
    norms, weight = scratch.vectors[NORMS], summary[TOTALS, FADED]
    clear(scratch.vectors[NORMS : NORMS + 1])
    for row in range(size):
        for column in range(row, size):
            entry = summary[FIRST + row, column]
            norms[traits[column, BLOCK]] += summary[PIVOTS, row] * entry * entry
    for column in range(size):
        norm = weight if traits[column, ROLE] == BOUNDED else norms[traits[column, BLOCK]]
        is_wave = traits[column, ROLE] == BOUNDED and not traits[column, LEVELLED]
        # The raw values were rounded in proportion to their offset, as were those of the earlier
        # columns that this one may depend on.
        offset = abs(summary[CENTRES, column])
        for row in range(column):
            if summary[PIVOTS, row] > thresholds[row] ** 2:
                offset += abs(summary[FIRST + row, column] * summary[CENTRES, row])
        share = _DEPENDENT_WAVE if is_wave else _DEPENDENT
        thresholds[column] = share * math.sqrt(norm) + 4.0 * EPSILON * offset * math.sqrt(weight)
