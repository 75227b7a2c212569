"""A GLM's posterior predictive distributions, with the linear predictor integrated out.

Each row's predictor is a Normal with a `centre` and a `spread`. The centre is NaN for a row that
lacks an input, and the spread is infinite where the model knows too little.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import special

from bayestream._distributions import quadrature
from bayestream._distributions.predictive import OneRow, Predictive
from bayestream._distributions.search import ROUNDING, count_quantiles
from bayestream._distributions.student import StudentT, standard_quantile

if TYPE_CHECKING:
    from bayestream._distributions.families.links import Linked

# Past this spread, a rate's 95% interval spans a factor of 100,000, and its mean says nothing.
WIDEST_LOG_RATE = 3.0
# The CRPS of a count is summed between these quantiles, in at most this many pieces.
_CRPS_TAIL, _CRPS_PIECES = 1e-4, 96
# With this variance in its log, the noise's 95% interval spans a factor of 2,500: it is unknown.
_UNKNOWN_NOISE = 4.0
# A log variance with this standard deviation gives a Cauchy's tails. Past it the tails stay, and
# the scale grows by enough to keep the 95% interval that of the exact mixture.
_CAUCHY_REACH, _WIDENING_PAST_CAUCHY = 2.0, 1.4
_SCALE_NODES = quadrature.hermite(9)


class OfPredictor(Predictive):
    """A distribution that follows from a Normal predictor. It is worked out only when asked for."""

    def __init__(
        self, family: "Linked", centre: np.ndarray, spread: np.ndarray, noise: Any
    ) -> None:
        self._family, self._centre, self._spread = family, centre, spread
        self._noise = np.broadcast_to(noise, centre.shape)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._centre.shape

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        with np.errstate(all="ignore"):
            return self._family.mean_over(self._centre, self._spread)

    @property
    def _parameters(self) -> tuple[np.ndarray, ...]:
        return self._centre, self._spread, self._noise

    def _take(self, rows: np.ndarray) -> Self:
        return type(self)(self._family, *(array[rows] for array in self._parameters))

    def _followed_by(self, others: Sequence[Any]) -> Self | None:
        kind, family = type(self), type(self._family)
        if not all(type(other) is kind and type(other._family) is family for other in others):
            return None
        parameters = zip(*(part._parameters for part in (self, *others)), strict=True)
        return kind(self._family, *map(np.concatenate, parameters))

    def _ask(self, query: Callable[..., np.ndarray], values: Any, unknown: Any) -> np.ndarray:
        """Answer for values that broadcast against the rows; `unknown` for an infinite spread."""
        parts = np.broadcast_arrays(values, *self._parameters)
        present = ~np.isnan(parts[0]) & ~np.isnan(parts[1])
        answers, known = np.where(present, unknown, np.nan), present & np.isfinite(parts[2])
        with np.errstate(all="ignore"):
            answers[known] = query(self._family, *(part[known] for part in parts))
        return answers

    def _predictors(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return self._centre + self._spread * generator.standard_normal((n, len(self._centre)))


class Curve(OfPredictor):
    """The distribution of a probability, a rate or a mean amount itself."""

    @cached_property
    def std(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._family.std_over(self._centre, self._spread)

    @property
    def _largest(self) -> float:
        return self._family.support.highest

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            score = special.ndtri(q)
            reach = np.where((score == 0) | (self._spread == 0), 0.0, score * self._spread)
            predictor = self._centre + reach
            return np.where(predictor == math.inf, self._largest, self._family.mean(predictor))

    def _scores(self, y: np.ndarray) -> np.ndarray:
        return (self._family.link(np.clip(y, 0, self._largest)) - self._centre) / self._spread

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            inside = special.ndtr(self._scores(y))
        return np.where((y <= 0) | (y >= self._largest), (y > 0) + 0 * self._centre, inside)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            slope = y * (1 - y / self._largest)
            inside = -(self._scores(y) ** 2 + math.log(math.tau)) / 2 - np.log(self._spread * slope)
        return np.where((y <= 0) | (y >= self._largest), self._centre - math.inf, inside)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return self._family.mean(self._predictors(n, generator))


class YesOrNo(OfPredictor):
    """An outcome of 0 or 1. Its `mean` is the probability of a 1.

    In place of a noise, it may have another spread with which to report that probability.
    """

    @cached_property
    def _no(self) -> np.ndarray:
        """Not 1 - mean, which loses a small probability's digits."""
        return YesOrNo(self._family, -self._centre, self._spread, self._noise).mean

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.mean * self._no)

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        return ((self._no < q * ROUNDING) | (q == 1)) + 0 * self.mean

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return (
            np.where(y < 0, 0.0, np.where(y >= 1, 1.0, np.sign(y + 1) * self._no)) + 0 * self.mean
        )

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        # For a share, this is the mean over its trials.
        with np.errstate(invalid="ignore"):
            logs = special.xlogy(y, self.mean) + special.xlogy(1 - y, self._no)
        return np.where((y < 0) | (y > 1), self.mean - math.inf, logs)

    def _crps(self, y: np.ndarray) -> np.ndarray:
        return y * self._no**2 + (1 - y) * self.mean**2

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return (generator.random((n, len(self.mean))) < self.mean) + 0 * self.mean

    def _is_bounded(self) -> np.ndarray:
        return ~np.isnan(self.mean)

    def _reported(self) -> Predictive:
        spread = np.where(self._noise > 0, self._noise, self._spread)
        return Curve(self._family, self._centre, spread, 0.0)


class Counts(OfPredictor):
    """A count. Its quantiles are whole numbers, and never negative."""

    @cached_property
    def std(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.sqrt(self.mean + self.mean**2 * excess(self._spread, self._noise))

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        typical = np.where(q == 0.5, np.round(self.mean), 0.0)
        return self._ask(_count_quantile, q, np.where(q > 0.5, math.inf, typical))

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        inside = self._ask(quadrature.count_cdf, np.floor(np.clip(y, 0, 1e300)), 0.5)
        return np.where((y < 0) | (y == math.inf), (y > 0) + 0 * self._centre, inside)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        possible = self._family.allows(y) | np.isnan(y)
        logs = self._ask(quadrature.log_probability, np.where(possible, y, 0.0), -math.inf)
        return np.where(possible, logs, logs - math.inf)

    def _crps(self, y: np.ndarray) -> np.ndarray:
        scores = self._ask(_count_crps, np.where(np.isinf(y), 0.0, y), math.inf)
        return np.where(np.isinf(y), scores + math.inf, scores)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        predictors = self._predictors(n, generator)
        noise = np.where(np.isnan(self._centre), 1.0, self._noise)
        return self._family.draw(np.nan_to_num(predictors), noise, generator) + 0 * predictors


def student_widening(degrees: np.ndarray) -> np.ndarray:
    """What gives a Normal the 95% interval of a Student-t."""
    return standard_quantile(np.asarray(0.975), degrees) / special.ndtri(0.975)


class LazyRow(OneRow):
    """One row whose mean is known. The rest is worked out only if it is asked for."""

    __slots__ = ("_given", "mean")

    def __init__(self, mean: float, given: tuple["Linked", Sequence[float], Any, bool]) -> None:
        self.mean, self._given = mean, given

    @cached_property
    def _table(self) -> Predictive:  # type: ignore[override]
        family, predictors, common, noise = self._given
        return family.table_of_one(predictors, common, noise)


def of_rate(centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The spreads of log rates, made infinite where the model in effect knows nothing."""
    with np.errstate(over="ignore", invalid="ignore"):
        vague = (spread > WIDEST_LOG_RATE) & (centre + spread**2 / 2 > 0)
    return np.where(vague, math.inf, spread)


def excess(spread: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The variance of what multiplies a count's mean rate: its uncertainty and dispersion."""
    return np.expm1(spread**2 + np.log1p(noise**2))


def _count_quantile(
    family: "Linked", q: np.ndarray, centre: np.ndarray, spread: np.ndarray, noise: np.ndarray
) -> np.ndarray:
    rate = family.mean(centre)
    relative = np.sqrt(1 / (rate + 1) + noise**2)
    score = special.ndtri(q) / np.hypot(relative, spread)
    # Wilson and Hilferty's cube for the count, times a log-Normal for its rate.
    cube = np.maximum(1 - relative**2 / 9 + score * relative**2 / 3, 0) ** 3
    return count_quantiles(
        lambda y, at: quadrature.count_cdf(family, y, centre[at], spread[at], noise[at]),
        q,
        (rate + 0.5) * cube * np.exp(score * spread**2),
    )


def _count_crps(family: "Linked", y: np.ndarray, *row: np.ndarray) -> np.ndarray:
    """The sum of (cdf - [y ≤ k])² over counts k: term by term, or if many, by trapezoids."""
    first, last = (
        _count_quantile(family, np.full(len(y), q), *row) for q in (_CRPS_TAIL, 1 - _CRPS_TAIL)
    )
    cut = np.maximum(np.ceil(y), 0)

    def cdf(k: np.ndarray, rows: Any = ...) -> np.ndarray:
        return quadrature.count_cdf(family, k, *(part[rows] for part in row))

    # An outcome that is no count is moved up to one.
    scores = (cut - y) * (1 - 2 * cdf(np.maximum(cut - 1, 0)) * (cut > 0))
    scores += np.maximum(first - cut, 0) + np.maximum(cut - last - 1, 0)
    growth = ((last + 2) / (first + 1)) ** (1 / _CRPS_PIECES)
    left, at_left, active = first, cdf(first), np.arange(len(y))
    while len(active):
        right = np.maximum(np.floor((left + 1) * growth[active]) - 1, left + 1)
        past = left >= cut[active]
        right = np.minimum(np.where(past, right, np.minimum(right, cut[active])), last[active] + 1)
        at_right = cdf(right, active)
        start, end = (at_left - past) ** 2, (at_right - past) ** 2
        scores[active] += (right - left) * start + (right - left - 1) * (end - start) / 2
        more = (right <= last[active]) & (right > left)
        active, left, at_left = active[more], right[more], at_right[more]
    return scores


def numbers(
    centre: np.ndarray,
    variance: np.ndarray,
    scale: np.ndarray,
    log_scale_variances: tuple[np.ndarray, np.ndarray],
    tails: Any,
) -> StudentT:
    """A number with noise: the Student-t whose variance has the same mean and spread in logs.

    Args:
        centre: The predictor's mean.
        variance: Its variance.
        scale: The noise's scale; 0 to predict the curve alone.
        log_scale_variances: Two parts of the variance of that scale's log. The first widens the
            predictor's spread alike, and the second only the noise.
        tails: One over the noise's degrees of freedom; 0 for Normal noise.
    """
    shared, of_noise = log_scale_variances
    with np.errstate(all="ignore"):
        total, matched_tails, is_unknown = variance + scale**2, 0.0, shared > _UNKNOWN_NOISE
        if np.any(tails) or np.any(of_noise):
            # A Student-t is a Normal whose variance is random, and here nearly log-Normal.
            nodes, weights = (part[:, None] for part in _SCALE_NODES)
            mixing = _log_mean(tails) + np.sqrt(2 * tails * (1 + tails) + 4 * of_noise) * nodes
            logs = np.logaddexp(np.log(variance), 2 * np.log(scale) + mixing)
            middle = np.sum(weights * logs, axis=0)
            reach = np.sqrt(np.sum(weights * (logs - middle) ** 2, axis=0))
            is_unknown |= np.isinf(of_noise) | np.isinf(total) | (reach**2 / 4 > _UNKNOWN_NOISE)
            matched_tails = (np.sqrt(1 + 2 * np.minimum(reach, _CAUCHY_REACH) ** 2) - 1) / 2
            middle += _WIDENING_PAST_CAUCHY * np.maximum(reach - _CAUCHY_REACH, 0)
            total = np.exp(middle - _log_mean(matched_tails))
        degrees = 1 / (np.nan_to_num(matched_tails) + 2 * shared)
        spread = np.where(is_unknown, math.inf, np.sqrt(total))
    return StudentT(centre, spread + 0 * centre, np.maximum(degrees, 1.0))


def _log_mean(tails: Any) -> Any:
    """The mean log of a Student-t's random variance, by the digamma function's series."""
    return tails * (1 + tails / 3)
