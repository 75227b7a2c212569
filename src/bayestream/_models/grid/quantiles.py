"""Quantiles of mixtures, by searching their distribution functions."""

import numpy as np
from scipy import special

from bayestream._distributions.families import Additive
from bayestream._distributions.search import ROUNDING, count_quantiles, find_roots
from bayestream._models.grid.mixtures import Mixtures

# Newton's method squares its error, so a step under this share of the noise leaves only rounding.
_LAST_STEP = 1e-7


def quantiles(mixtures: Mixtures, levels: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """For each level, the least outcome whose cdf reaches it."""
    family = mixtures.family
    if isinstance(family, Additive):
        return _solve(mixtures, family, levels, owners)
    if family.support.highest == 1:
        no = mixtures.cdf(np.zeros(len(levels)), owners)
        return ((no < levels * ROUNDING) | (levels == 1)).astype(np.float64)
    mean, std = mixtures.moments(noise=True)[:, owners]
    guesses = mean + std * special.ndtri(levels)
    return count_quantiles(lambda y, at: mixtures.cdf(y, owners[at]), levels, guesses)


def _solve(
    mixtures: Mixtures, family: Additive, levels: np.ndarray, owners: np.ndarray
) -> np.ndarray:
    """From the quantile of one component that wide."""
    standard = family.standard_quantile(levels)
    least, most = (ends[owners] for ends in mixtures.extremes(mixtures.predictors))
    noises = mixtures.extremes(np.broadcast_to(mixtures.noise, mixtures.predictors.shape))
    narrowest, widest = (ends[owners] for ends in noises)
    lower = least + np.minimum(narrowest * standard, widest * standard)
    upper = most + np.maximum(narrowest * standard, widest * standard)
    mean, std = mixtures.moments(noise=True)[:, owners]

    def excess(points: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = points, owners[at]
        return mixtures.cdf(*own) - levels[at], np.exp(mixtures.logpdf(*own))

    start = np.fmin(np.fmax(mean + std * standard, lower), upper)
    return find_roots(excess, start, lower, upper, _LAST_STEP * narrowest)
