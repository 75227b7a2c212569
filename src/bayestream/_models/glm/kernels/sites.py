"""What one row says of its predictors: the slope and the curvature of its log-likelihood.

Both are averaged over the doubt about the predictors. Solving with them until nothing moves gives
the Normal that is nearest to the posterior (Opper and Archambeau 2009, "The variational Gaussian
approximation revisited"). With no doubt they are Newton's, and give the mode.
"""

import math
from typing import Any

import numpy as np

from bayestream._distributions.families import BERNOULLI, NEGATIVE_BINOMIAL, POISSON
from bayestream._jit.compiler import inlined, kernel, routine
from bayestream._jit.elementary import exp, where_less
from bayestream._jit.vectors import LANES, broadcast, load, total

# The rows of an array of predictors: the curve's mean and variance, then the log noise's.
CENTRE, VARIANCE, LOG_NOISE, NOISE_VARIANCE = range(4)
# The rows of an array of sites. One more, the skew, is how fast the log of the curve's curvature
# rises along it.
SLOPE, CURVATURE, NOISE_SLOPE, NOISE_CURVATURE = range(4)

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(LANES)
_WEIGHTS /= _WEIGHTS.sum()
_LANE_NUMBERS = np.arange(float(LANES))
# Up to this variance a series averages the logistic function to six digits, and up to this spread
# those nodes do.
_SLIGHT, _NARROW = 0.025, 0.7
# Otherwise even steps run this many standard deviations each way, in at most so many vectors.
_REACH, _MOST_VECTORS = 7.5, 128
# No row's curvature is less, nor less than this share of its slope. A parabola that flat would have
# its peak too far away to sum with the others.
_FLATTEST, _LEAST_SHARE = 1e-30, 1e-4
_LARGEST_LOG = 230.0
# A row always leaves this much of itself to the noise, which would otherwise grow without end while
# there are no more rows than coefficients.
_LEAST_SPARE = 0.002


@inlined
def _logistic(predictors: Any) -> tuple[Any, Any]:
    """The logistic function and one less it, each with all its digits."""
    zero = broadcast(0.0)
    odds = exp(where_less(predictors, zero, predictors, zero - predictors))
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    up = where_less(predictors, zero, smaller, larger)
    return up, where_less(predictors, zero, larger, smaller)


@routine
def _wide_logistic_means(centre: float, spread: float) -> tuple[float, float, float, float]:
    vectors = math.ceil(min(2.0 * spread + 2.0, _MOST_VECTORS))
    step = 2.0 * _REACH / (vectors * LANES - 1)
    yes, no, slope, bend = broadcast(0.0), broadcast(0.0), broadcast(0.0), broadcast(0.0)
    for vector in range(vectors):
        scores = (load(_LANE_NUMBERS, 0) + vector * LANES) * step - _REACH
        weights = exp(-0.5 * scores * scores) * (step / math.sqrt(math.tau))
        up, down = _logistic(centre + spread * scores)
        yes, no = yes + weights * up, no + weights * down
        slope, bend = slope + weights * up * down, bend + weights * up * down * (down - up)
    return total(yes), total(no), total(slope), total(bend)


@inlined
def _slight_logistic_means(centre: float, variance: float) -> tuple[float, float, float, float]:
    """By Taylor's series. Each derivative of the function is a polynomial in the first."""
    odds = math.exp(-abs(centre))
    larger = 1.0 / (1.0 + odds)
    smaller = odds * larger
    up, down = (smaller, larger) if centre < 0.0 else (larger, smaller)
    first, half, eighth = smaller * larger, variance / 2.0, variance * variance / 8.0
    second = first * (down - up)
    third, fourth = first * (1.0 - 6.0 * first), second * (1.0 - 12.0 * first)
    fifth = first * (1.0 - first * (30.0 - 120.0 * first))
    shift = half * second + eighth * fourth
    return up + shift, down - shift, first + half * third + eighth * fifth, second + half * fourth


@inlined
def _logistic_means(centre: float, variance: float) -> tuple[float, float, float, float]:
    """Those of the logistic function, of one less it, and of its first two derivatives."""
    if variance < _SLIGHT:
        return _slight_logistic_means(centre, variance)
    spread = math.sqrt(variance)
    if spread > _NARROW:
        return _wide_logistic_means(centre, spread)
    up, down = _logistic(centre + spread * load(_NODES, 0))
    weights = load(_WEIGHTS, 0)
    slope = weights * up * down
    return total(weights * up), total(weights * down), total(slope), total(slope * (down - up))


@inlined
def discrete_site(
    family: int, dispersion: float, y: float, centre: float, variance: float
) -> tuple[float, float, float]:
    """The slope, the curvature and the skew."""
    if family == POISSON:
        rate = math.exp(min(centre + variance / 2.0, _LARGEST_LOG))
        return y - rate, max(rate, _LEAST_SHARE * y, _FLATTEST), 1.0
    # A negative binomial is a binomial whose failures number one over the dispersion.
    failures = 1.0 - y if family == BERNOULLI else 1.0 / dispersion
    log_odds = centre if family == BERNOULLI else centre + math.log(dispersion)
    yes, no, rise, bend = _logistic_means(log_odds, variance)
    slope = y * no - failures * yes
    curvature = max((y + failures) * rise, _LEAST_SHARE * abs(slope), _FLATTEST)
    return slope, curvature, bend / (rise + _FLATTEST)


@inlined
def number_site(
    tails: float, floor: float, residual: float, variance: float, log_noise: float
) -> tuple[float, float, float, float]:
    """The slope and the curvature along the curve, then along the log noise.

    `tails` is one over a Student-t's degrees of freedom, or 0 for a Normal. Its scale is the noise
    over 1 + tails, which leaves the two uncorrelated (Cox and Reid 1987). The true curvatures can
    be negative. These have the same means, and are large enough for every step to gain.
    """
    precision = (1.0 + tails) ** 2 * math.exp(
        -2.0 * min(max(log_noise, -_LARGEST_LOG), _LARGEST_LOG)
    )
    square = min((residual * residual + floor * floor) * precision, 1e100)
    trust = (1.0 + tails) / (1.0 + tails * min(square + variance * precision, 1e100))
    pull = trust * precision
    curvature = pull * (1.0 + tails) / (1.0 + 3.0 * tails)
    # What the curve fits of a row is not there to tell of the noise, as in REML.
    seen, spare = trust * square, max(1.0 - variance * pull, _LEAST_SPARE)
    return pull * residual, curvature, seen - spare, (seen + spare) / (1.0 + 3.0 * tails)


@inlined
def is_discrete(family: int) -> bool:
    return family in (BERNOULLI, POISSON, NEGATIVE_BINOMIAL)


@kernel
def fill_sites(
    family: int,
    shape: float,
    floor: float,
    y: np.ndarray,
    predictors: np.ndarray,
    sites: np.ndarray,
) -> None:
    """Each row's site, for a weight of 1. `shape` is the family's dispersion or tails."""
    skew = 0.0
    for row in range(len(y)):
        centre, variance = predictors[CENTRE, row], predictors[VARIANCE, row]
        if is_discrete(family):
            slope, curvature, skew = discrete_site(family, shape, y[row], centre, variance)
        else:
            slope, curvature, sites[NOISE_SLOPE, row], sites[NOISE_CURVATURE, row] = number_site(
                shape, floor, y[row] - centre, variance, predictors[LOG_NOISE, row]
            )
        sites[SLOPE, row], sites[CURVATURE, row] = slope, curvature
        sites[len(sites) - 1, row] = skew
