"""Inverting many rising functions at once: a root-finder, and a search for a count's quantile.

Each calls its function with trial points, and the positions of the problems that are still open.
"""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

# A probability that rounding has left a hair short of a level still reaches it.
ROUNDING = 1 - 1e-12
# Bisection alone would by then have narrowed any bracket to under 1e-60 of its width.
_MOST_STEPS = 200
# A search first strides by this share of its guess. The stride then doubles so many times, and
# after that is squared, to cross the range of floats if it must.
_FIRST_STRIDE, _DOUBLINGS = 1e-3, 16
_LARGEST_COUNT = 1e300


def find_roots(
    function: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    start: np.ndarray,
    lower: Any,
    upper: Any,
    tolerance: Any,
) -> np.ndarray:
    """Newton's method, with bisection wherever a step leaves its bracket or fails to halve.

    Args:
        function: Gives the values and the slopes.
        start: One point for each problem.
        lower: The least that a root can be. An infinite end leaves it to Newton's method.
        upper: The most that it can be.
        tolerance: A Newton step this short is the last.
    """
    points, lower, upper, tolerance = (
        np.array(part, dtype=np.float64)
        for part in np.broadcast_arrays(start, lower, upper, tolerance)
    )
    with np.errstate(all="ignore"):
        points, last_step = np.clip(points, lower, upper), upper - lower
        active = np.flatnonzero((last_step > 0) & ~np.isnan(points))
        for _ in range(_MOST_STEPS):
            if not len(active):
                break
            here = points[active]
            value, slope = function(here, active)
            low = lower[active] = np.where(value < 0, here, lower[active])
            high = upper[active] = np.where(value < 0, upper[active], here)
            step = -value / slope
            gains = (np.abs(step) <= last_step[active] / 2) | np.isinf(high - low)
            is_newton = gains & (low <= here + step) & (here + step <= high)
            points[active] = np.where(is_newton, here + step, (low + high) / 2)
            last_step[active] = moved = np.abs(points[active] - here)
            active = active[moved > np.where(is_newton, tolerance[active], 0.0)]
    return points


def count_quantiles(
    cdf: Callable[[np.ndarray, np.ndarray], np.ndarray], levels: np.ndarray, guesses: np.ndarray
) -> np.ndarray:
    """For each level, the least count whose cdf reaches it.

    From a guess, it strides outwards until the level is bracketed, and then bisects.
    """
    short, enough = np.full(len(levels), -1.0), np.where(levels == 0, 0.0, math.inf)
    active = np.flatnonzero((levels > 0) & (levels < 1))
    trial = np.floor(np.fmin(np.fmax(guesses[active], 0), _LARGEST_COUNT))
    stride = np.maximum(np.floor(_FIRST_STRIDE * trial), 1)
    with np.errstate(all="ignore"):
        for step in count():
            if not len(active):
                break
            reached = cdf(trial, active) >= levels[active] * ROUNDING
            enough[active[reached]], short[active[~reached]] = trial[reached], trial[~reached]
            low, high = short[active], enough[active]
            # Ends that are far apart, as rates can be, are bisected by their ratio.
            by_ratio = np.sqrt(low + 2) * np.sqrt(high + 2) - 2
            middle = np.floor(np.where(high > 8 * (low + 2), by_ratio, low + (high - low) / 2))
            above = np.fmin(np.fmin(low + stride, middle), _LARGEST_COUNT)
            trial = np.where(reached, np.maximum(high - stride, middle), above)
            stride *= 2 if step < _DOUBLINGS else stride
            between = (low < trial) & (trial < high)
            active, trial, stride = active[between], trial[between], stride[between]
    return enough
