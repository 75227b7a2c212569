"""Averages over a Normal predictor, by the cheapest rule that is good to about six digits.

A narrow Normal gets Gauss and Hermite's rule. A wide one meets a function that turns sharply
within it, and gets the trapezoid rule on nodes that crowd round the turn (Trefethen and Weideman,
"The exponentially convergent trapezoidal rule", 2014).
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy import special

from bayestream._distributions.search import find_roots

if TYPE_CHECKING:
    from bayestream._distributions.families.links import Linked

# Standard Normal nodes, and weights that sum to 1.
Rule: TypeAlias = tuple[np.ndarray, np.ndarray]

_ROWS_AT_ONCE = 4_096
_CROWDED = np.linspace(-1, 1, 97)
_LAST_STEP = 1e-7


def hermite(count: int) -> Rule:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


_EVEN = np.linspace(-6.5, 6.5, 53)
# Each with the widest Normal that it suits, as a multiple of the function's own width.
_RULES = (
    (0.1, hermite(3)),
    (0.4, hermite(7)),
    (2.0, (_EVEN, special.softmax(-(_EVEN**2) / 2))),
)


def _by_width(
    ratio: np.ndarray,
    narrow: Callable[..., np.ndarray],
    wide: Callable[..., np.ndarray],
    *arguments: np.ndarray,
    rules: int = len(_RULES),
) -> np.ndarray:
    """Each row's answer by `narrow(rule, ...)` if a rule suits its ratio, else by `wide(...)`."""
    answers = np.full(len(ratio), np.nan)
    tiers = np.where(np.isnan(ratio), -1, sum(ratio > limit for limit, _ in _RULES[:rules]))
    for tier in range(tiers.max(initial=-1) + 1):
        chosen = np.flatnonzero(tiers == tier)
        for start in range(0, len(chosen), _ROWS_AT_ONCE):
            rows = chosen[start : start + _ROWS_AT_ONCE]
            parts = [argument[rows] for argument in arguments]
            answers[rows] = narrow(_RULES[tier][1], *parts) if tier < rules else wide(*parts)
    return answers


def _crowded(middle: np.ndarray, width: np.ndarray, reach: np.ndarray) -> Rule:
    """Nodes along the first axis, close within `width` of the middle, and their log gaps."""
    end = np.arcsinh(reach / width)
    steps = _CROWDED[:, None] * end
    gaps = width * np.cosh(steps) * end * (_CROWDED[1] - _CROWDED[0])
    return middle + width * np.sinh(steps), np.log(gaps)


def log_probability(
    family: "Linked", y: np.ndarray, centre: np.ndarray, spread: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """The log of a discrete outcome's probability, averaged over the predictor."""

    def summed(nodes: np.ndarray, log_gaps: np.ndarray, *row: np.ndarray) -> np.ndarray:
        y, centre, spread, noise = row
        density = -(nodes**2 + math.log(math.tau)) / 2
        logs = family.logpdf(y, centre + spread * nodes, noise) + density + log_gaps
        top = logs.max(axis=0)
        return np.where(top == -math.inf, top, top + np.log(np.exp(logs - top).sum(axis=0)))

    def narrow(rule: Rule, *row: np.ndarray) -> np.ndarray:
        # Adaptive Gauss-Hermite quadrature.
        nodes, weights = (part[:, None] for part in rule)
        peak, width = _peak(family, *row)
        log_gaps = np.log(weights * width) + (nodes**2 + math.log(math.tau)) / 2
        return summed(peak + width * nodes, log_gaps, *row)

    def wide(*row: np.ndarray) -> np.ndarray:
        peak, width = _peak(family, *row)
        return summed(*_crowded(peak, np.minimum(width, 1 / row[2]), np.asarray(8.0)), *row)

    return _by_width(spread, narrow, wide, y, centre, spread, noise, rules=2)


def _peak(
    family: "Linked", y: np.ndarray, centre: np.ndarray, spread: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mode of likelihood times density, and its Laplace width, in units of the spread."""
    # The peak lies between the Normal's centre and the likelihood's own, which bracket Newton.
    likeliest = (family.link(y) - centre) / spread
    low, high = np.fmax(np.fmin(likeliest, 0.0), -1e6), np.fmin(np.fmax(likeliest, 0.0), 1e6)

    def negative_score(peak: np.ndarray, at: Any) -> tuple[np.ndarray, np.ndarray]:
        score, information = family.derivatives(y[at], centre[at] + spread[at] * peak, noise[at])
        return peak - spread[at] * score, spread[at] ** 2 * information + 1

    peak = find_roots(negative_score, np.zeros(len(y)), low, high, _LAST_STEP)
    return peak, 1 / np.sqrt(negative_score(peak, ...)[1])


def count_cdf(
    family: "Linked", y: np.ndarray, centre: np.ndarray, spread: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    """The chance of at most `y`, a whole number of 0 or more.

    That is the chance that the predictor is under a random threshold, whose density is in
    proportion to the likelihood of `y + 1`. The narrower of the two is summed over.
    """

    def width_of(y: np.ndarray, noise: np.ndarray) -> np.ndarray:
        return np.minimum(np.sqrt(1 / (y + 1) + noise**2), 1.0)

    def narrow(rule: Rule, *row: np.ndarray) -> np.ndarray:
        y, centre, spread, noise = row
        return rule[1] @ family.cdf(y, centre + spread * rule[0][:, None], noise)

    def wide(*row: np.ndarray) -> np.ndarray:
        y, centre, spread, noise = row
        width = width_of(y, noise)
        reach = 7 * width + 20 * (1 / (y + 1) + noise**2)
        thresholds, log_gaps = _crowded(np.log1p(y), width, reach)
        weights = special.softmax(family.logpdf(y + 1, thresholds, noise) + log_gaps, axis=0)
        return np.sum(weights * special.ndtr((thresholds - centre) / spread), axis=0)

    ratio = spread / width_of(y, noise)
    return np.minimum(_by_width(ratio, narrow, wide, y, centre, spread, noise), 1.0)


def spread_of_yes(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The standard deviation of the logistic function."""

    def around(predictors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        values = special.expit(predictors)
        return np.sqrt(np.sum(weights * (values - np.sum(weights * values, axis=0)) ** 2, axis=0))

    def narrow(rule: Rule, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        return around(centre + spread * rule[0][:, None], rule[1][:, None])

    def wide(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        turn = np.minimum(centre + 2 * spread**2, 0.0)
        predictors, log_gaps = _crowded(turn, np.ones(len(turn)), 8 * spread + turn - centre)
        logs = log_gaps - ((predictors - centre) / spread) ** 2 / 2
        return around(predictors, special.softmax(logs, axis=0))

    return _by_width(2 * spread, narrow, wide, -np.abs(centre), spread)
