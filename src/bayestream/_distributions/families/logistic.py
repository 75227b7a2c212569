"""The logistic function of a Normal predictor: its means, and the sites that follow from them."""

import math
from typing import Any

import numpy as np
from scipy import special

from bayestream._jit.compiler import inlined, kernel, routine, shared
from bayestream._jit.elementary import exp, where_less
from bayestream._jit.vectors import LANES, broadcast, load, total

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(LANES)
_WEIGHTS /= _WEIGHTS.sum()
_LANE_NUMBERS = np.arange(float(LANES))
# Up to this variance a series averages the logistic function to six digits, and up to this spread
# those nodes do.
_SLIGHT, _NARROW = 0.025, 0.7
# Otherwise even steps run this many standard deviations each way, in at most so many vectors.
_REACH, _MOST_VECTORS = 7.5, 128
# Newton's method for a cavity ends with a step this short, which leaves an error of its square. A
# cavity keeps at least this share of the posterior's precision.
_LAST_STEP, _MOST_STEPS, _LEAST_CAVITY = 1e-4, 30, 0.02
# Even steps find a chance above this, or any at a spread up to the first of these. Past the second,
# the rule below is quicker.
_LEAST_CHANCE, _REACHED, _WIDE = 1e-4, 2.0, 20.0
# The trapezoid rule for a standard logistic variable. It reaches furthest where the sum's tail is.
_THRESHOLDS = np.arange(-45.0, 25.0, 0.75)
_THRESHOLD_WEIGHTS = special.softmax(-2 * np.log(np.cosh(_THRESHOLDS / 2)))
_ROOT_2 = math.sqrt(2)


@inlined
def _even_steps(spread: float) -> tuple[int, float]:
    """How many vectors of standard scores to sum over, and the gap between scores."""
    vectors = math.ceil(min(2.0 * spread + 2.0, _MOST_VECTORS))
    return vectors, 2.0 * _REACH / (vectors * LANES - 1)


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
    vectors, step = _even_steps(spread)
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
def logistic_means(centre: float, variance: float) -> tuple[float, float, float, float]:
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


@routine
def _wide_probability_of_yes(centre: float, spread: float) -> float:
    """The chance that the predictor is over a logistic threshold, for a centre of 0 or less."""
    # σ(x) = eˣσ(−x), and eˣ moves a Normal by its variance. That brings the peak among the nodes.
    variance, factor = spread * spread, 1.0
    if centre < -variance / 2:
        centre, factor = -centre - variance, math.exp(centre + variance / 2)
    mean = 0.0
    for at in range(len(_THRESHOLDS)):
        mean += _THRESHOLD_WEIGHTS[at] * math.erfc((_THRESHOLDS[at] - centre) / spread / _ROOT_2)
    return factor * mean / 2


@shared
def _probability_of_yes(centre: float, variance: float) -> float:
    if variance <= _WIDE**2:
        yes = logistic_means(centre, variance)[0]
        if yes > _LEAST_CHANCE or variance <= _REACHED**2:
            return yes
    if variance == math.inf:
        return 0.5 + 0.0 * centre
    rarer = _wide_probability_of_yes(-abs(centre), math.sqrt(variance))
    return rarer if centre < 0.0 else 1.0 - rarer


@kernel(nogil=False)
def probability_of_yes(centre: float, variance: float) -> float:
    """The mean of the logistic function, with six digits however small it is."""
    return _probability_of_yes(centre, variance)


@kernel
def fill_probabilities_of_yes(centres: np.ndarray, spreads: np.ndarray, means: np.ndarray) -> None:
    for row in range(len(means)):
        means[row] = _probability_of_yes(centres[row], spreads[row] ** 2)


@routine
def matched_site(centre: float, variance: float) -> tuple[float, float]:
    """The score and the information that give a prior, after a yes, the posterior's moments.

    With Z the chance of a yes, its mean moves by v (log Z)', and its variance by v² (log Z)''.
    Both are NaN if Z is too small for the nodes to reach it.
    """
    yes, _, slope, bend = logistic_means(centre, variance)
    if not yes > _LEAST_CHANCE:
        return math.nan, math.nan
    first = slope / yes
    second = first * first - bend / yes
    return first / (1.0 - variance * second), second / (1.0 - variance * second)


@routine
def propagated_site(
    centre: float, variance: float, score: float, information: float
) -> tuple[float, float]:
    """Expectation propagation's score and information for a yes, from a guess at them.

    In standard scores z, the site is exp(-a z - (1 - b) z² / 2), and the cavity is the posterior
    over it, exp(a z - b z² / 2). Newton's method finds the a and b for which the cavity times the
    likelihood has the posterior's mean and variance (Minka 2001).
    """
    spread = math.sqrt(variance)
    vectors, step = _even_steps(spread)
    a, b = -score * spread, max(1.0 - information * variance, 0.25)
    for _ in range(_MOST_STEPS):
        mass = first = second = third = fourth = broadcast(0.0)
        for vector in range(vectors):
            z = (load(_LANE_NUMBERS, 0) + vector * LANES) * step - _REACH
            square = z * z
            density = exp(a * z - 0.5 * b * square) * _logistic(centre + spread * z)[0]
            mass, first, second = mass + density, first + density * z, second + density * square
            third, fourth = third + density * square * z, fourth + density * square * square
        share = 1.0 / total(mass)
        mean, power = share * total(first), share * total(second)
        of_z, cross = power - mean * mean, share * total(third) - mean * power
        other = share * total(fourth) - power * power
        step_b = 2.0 * (of_z * (power - 1.0) - cross * mean) / (of_z * other - cross * cross)
        step_b = min(max(step_b, (_LEAST_CAVITY - b)), 0.5)
        step_a = min(max((0.5 * cross * step_b - mean) / of_z, -1.0), 1.0)
        if not abs(step_a) + abs(step_b) < math.inf:
            return score, information
        a, b = a + step_a, b + step_b
        if abs(step_a) + abs(step_b) < _LAST_STEP:
            break
    return -a / spread, (1.0 - b) / variance
