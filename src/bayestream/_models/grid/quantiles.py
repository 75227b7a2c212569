"""Quantiles of mixtures, by searching their distribution functions."""

import math

import numpy as np

from bayestream._distributions.families import Additive, Bernoulli
from bayestream._models.grid.mixtures import Mixtures

# Newton's method squares its error, so a step under this share of the noise leaves only rounding.
_LAST_STEP = 1e-7
# Bisection alone would by then have narrowed any bracket to under 1e-60 of its width.
_MOST_STEPS = 200
# A probability that rounding has left a hair short of a level still reaches it.
ROUNDING = 1 - 1e-12


def quantiles(mixtures: Mixtures, levels: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each level, the least outcome whose cdf reaches it."""
    family = mixtures.family
    if isinstance(family, Additive):
        return _solve(mixtures, family, levels, owners)
    if isinstance(family, Bernoulli):
        no = mixtures.cdf(np.zeros(len(levels)), owners)
        return ((no < levels * ROUNDING) | (levels == 1)).astype(np.float64)
    return _search_counts(mixtures, levels, owners)


def _solve(
    mixtures: Mixtures, family: Additive, levels: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    """Newton's method, kept within a bracket, from the quantile of one component that wide."""
    standard = family.standard_quantile(levels)
    least, most = (ends[owners] for ends in mixtures.extremes(mixtures.predictors))
    noises = mixtures.extremes(np.broadcast_to(mixtures.noise, mixtures.predictors.shape))
    narrowest, widest = (ends[owners] for ends in noises)
    lower = least + np.minimum(narrowest * standard, widest * standard)
    upper = most + np.maximum(narrowest * standard, widest * standard)
    mean, std = mixtures.moments(noise=True)[:, owners]
    points = np.fmin(np.fmax(mean + std * standard, lower), upper)
    last_step = upper - lower
    active = np.flatnonzero(last_step > 0)
    for _ in range(_MOST_STEPS):
        if not len(active):
            break
        here = points[active]
        excess = mixtures.cdf(here, owners[active]) - levels[active]
        low = lower[active] = np.where(excess < 0, here, lower[active])
        high = upper[active] = np.where(excess < 0, upper[active], here)
        step = -excess / np.exp(mixtures.logpdf(here, owners[active]))
        newton = (low <= here + step) & (here + step <= high) & (abs(step) <= last_step[active] / 2)
        points[active] = np.where(newton, here + step, (low + high) / 2)
        last_step[active] = moved = abs(points[active] - here)
        active = active[moved > np.where(newton, _LAST_STEP * narrowest[active], 0.0)]
    return points


def _search_counts(mixtures: Mixtures, levels: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Bisection, between a count that falls short of the level and one that reaches it."""
    mean, std = mixtures.moments(noise=True)[:, owners]
    odds = np.sqrt(levels / (1 - levels))
    # Cantelli's inequality bounds both ends; Markov's serves where the variance overflows.
    short = np.fmax(np.ceil(mean - std / odds) - 2, -1.0)
    enough = np.ceil(np.fmin(mean + std * odds, mean / (1 - levels)))
    enough[levels == 0], enough[levels == 1] = 0.0, math.inf
    while True:
        middle = np.floor(middle_of(short + 2, enough + 2)) - 2
        active = np.flatnonzero((short < middle) & (middle < enough))
        if not len(active):
            return enough
        reached = mixtures.cdf(middle[active], owners[active]) >= levels[active] * ROUNDING
        enough[active[reached]] = middle[active[reached]]
        short[active[~reached]] = middle[active[~reached]]


def middle_of(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Halfway between positive numbers; by ratio if they are far apart, as rates can be."""
    return np.where(upper > 8 * lower, np.sqrt(lower) * np.sqrt(upper), (lower + upper) / 2)
