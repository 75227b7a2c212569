"""Amounts that may be exactly 0: the sum of a Poisson number of gamma amounts (Jørgensen 1987).

With a power p between 1 and 2, and k = 2 - p, a mean μ and a coefficient of variation c give

    λ = 1 / (k c²) events,   each of shape α = k / (1 - k)   and scale θ = μ / (λ α).

A GLM fits the mean and the noise as it does a gamma's. Its shape is k, which it takes from the
likelihood of which targets are 0, whose chance is exp(-λ).
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from bayestream._distributions.families.base import SHAPE_STEPS, Sample
from bayestream._distributions.families.counts import poisson_draws
from bayestream._distributions.families.gamma import Gamma, gamma_log_density
from bayestream._distributions.families.sockets import (
    CENTRE,
    LARGEST_LOG,
    LOG_NOISE,
    VARIANCE,
    Nuisance,
    Support,
)
from bayestream._distributions.search import find_roots

# Sums over the number of events run this many standard deviations each way. Where their terms vary
# slowly, one in every few will do: the stride is this share of the width over which they vary.
_REACH, _STRIDE = 7.0, 0.8
# Past this many events the sum is a gamma to six digits, and the series would lose more.
_MANY_EVENTS = 1e8
# The logs of the frequencies, in units of the spread, at which the CRPS sums a smooth integrand.
_LOG_STEP = 0.2
_LOG_FREQUENCIES = np.arange(-18.0, 16.0, _LOG_STEP)
_LAST_STEP = 1e-7


class Tweedie(Gamma):
    """The noise is the coefficient of variation. The power is one number, or one for each row."""

    name = "tweedie"
    support = Support(0.0, math.inf, False)
    targets = "0 or more"
    shapes = (0.01, 0.5, 0.95)

    def __init__(self, power: Any = 1.5) -> None:
        self.power = power

    def with_shape(self, shape: Any) -> "Tweedie":
        return Tweedie(2 - shape)

    def _parts(self, values: Any, predictor: np.ndarray, noise: Any) -> tuple[np.ndarray, ...]:
        """The values, then λ, α and θ, all in one shape."""
        k = 2 - self.power
        events, size = np.minimum(1 / (k * np.square(noise)), _MANY_EVENTS), k / (1 - k)
        scale = self.mean(predictor) / (events * size)
        return tuple(np.broadcast_arrays(values, events, size, scale))

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        y, events, size, scale = self._parts(y, predictor, noise)
        return np.where(y < 0, 0.0, _cdf(np.maximum(y, 0) / scale, events, size))

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        """At 0 it is the log of a probability."""
        y, events, size, scale = self._parts(y, predictor, noise)
        inside = (y > 0) & (y < math.inf)
        some = np.where(inside, y, scale)
        logs = _log_density(some / scale, events, size) - np.log(some)
        return np.where(inside, logs, np.where(y == 0, -events, -math.inf))

    def quantile(self, q: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        q, events, size, scale = self._parts(q, predictor, noise)
        some, found = (q > np.exp(-events)) & (q < 1), np.where(q == 1, math.inf, 0.0)
        q, events, size = q[some], events[some], size[some]

        def excess(logs: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            row = np.exp(logs), events[at], size[at]
            return _cdf(*row) - q[at], np.exp(_log_density(*row))

        # The search starts from the gamma that has the mean and the variance of what is not 0.
        chance = -np.expm1(-events)
        mean = events * size / chance
        spread = 1 + size + events * size - mean
        guess = spread * special.gammaincinv(mean / spread, 1 - (1 - q) / chance)
        markov = np.log(events * size / (1 - q))
        logs = find_roots(excess, np.log(guess + 1e-300), -700.0, markov, _LAST_STEP)
        found[some] = scale[some] * np.exp(logs)
        return found

    def crps(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        """E|X - y| - E|X - X'| / 2. The second is the integral of (1 - |φ(t)|²) / (π t²) over t."""
        y, events, size, scale = self._parts(y, predictor, noise)
        scaled = np.maximum(y, 0) / scale

        def shortfall(counts: np.ndarray, at: Any) -> np.ndarray:
            shape, x = counts * size[at], scaled[at]
            return x * special.gammainc(shape, x) - shape * special.gammainc(shape + 1, x)

        below = scaled * np.exp(-events) + _over_events(shortfall, events, size)
        spread, half_gap = np.sqrt(np.maximum(events, 1) * size * (1 + size)), np.zeros(y.shape)
        for log_frequency in _LOG_FREQUENCIES:
            t = math.exp(log_frequency) / spread
            decay, turn = -size * np.log1p(t * t) / 2, size * np.arctan(t)
            real = np.expm1(decay) * np.cos(turn) - 2 * np.sin(turn / 2) ** 2
            half_gap -= (term := np.expm1(2 * events * real) / t)
        # Past the last frequency, the terms fall as one over it.
        half_gap = (half_gap - term / math.expm1(_LOG_STEP)) * _LOG_STEP / math.pi
        return scale * (events * size + 2 * below - half_gap) - y

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        _, events, size, scale = self._parts(predictor, predictor, noise)
        return scale * generator.gamma(size * poisson_draws(events, generator))

    def floor(self, sample: Sample) -> float:
        """Only rows that are not 0 show the noise."""
        events = int(np.count_nonzero(sample.y))
        return super().floor(sample._replace(spare=min(sample.spare, events)))

    def with_half_events(
        self, y: np.ndarray, weights: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """An event is worth the mean amount that is not 0, and less the more seldom 0 is."""
        some = y > 0
        amount = np.average(y, weights=weights * some) if some.any() else 1.0
        return y + amount * np.average(~some, weights=weights) * shares / (2 * weights), weights

    def shape_log_likelihoods(
        self, y: np.ndarray, predictors: np.ndarray, nuisance: Nuisance
    ) -> np.ndarray:
        """With each row's variance held, so that the reference makes no difference."""
        k, _, reference = nuisance
        if not reference:
            return np.zeros((len(SHAPE_STEPS), len(y)))
        log_mean = predictors[CENTRE] + k * predictors[VARIANCE] / 2 - math.log(reference)
        logs = k * log_mean - 2 * predictors[LOG_NOISE] - math.log(k) - SHAPE_STEPS[:, None]
        events = np.exp(np.clip(logs, -LARGEST_LOG, LARGEST_LOG))
        return np.where(y == 0, -events, np.log(-np.expm1(-events)))

    def shape_log_prior(self, shapes: np.ndarray) -> np.ndarray:
        # A beta(2, 2), which leaves the power at 1.5 until the rows say more.
        return 2 * np.log(shapes) + np.log1p(-shapes)

    def parameters(self, nuisance: Nuisance, log_noise: float) -> dict[str, float]:
        return super().parameters(nuisance, log_noise) | {"power": 2 - nuisance.shape}


def _series(
    term: Callable[[np.ndarray, Any], np.ndarray], peak: np.ndarray, reach: Any, width: np.ndarray
) -> np.ndarray:
    """The sum of a term over the counts from 1 up that are within reach of its peak.

    `term` is given counts, and the rows that they are for.
    """
    stride = np.maximum(np.floor(_STRIDE * width), 1)
    counts, last = np.array(np.maximum(np.floor(peak - reach), 1)), peak + reach + _REACH
    sums = np.zeros(peak.shape)
    while (at := counts <= last).any():
        sums[at] += term(counts[at], at)
        counts += stride
    return sums * stride


def _over_events(
    function: Callable[[np.ndarray, Any], np.ndarray], events: np.ndarray, size: np.ndarray
) -> np.ndarray:
    """The Poisson mean of a function of the number of events, which is taken as 0 for none."""

    def term(counts: np.ndarray, at: Any) -> np.ndarray:
        return np.exp(gamma_log_density(counts, events[at])) / counts * function(counts, at)

    # Where the terms reach down to no events they end abruptly, and each must be counted.
    width = np.sqrt(events / (1 + size)) * (events > _REACH**2)
    return _series(term, events, _REACH * np.sqrt(events), width)


def _cdf(scaled: np.ndarray, events: np.ndarray, size: np.ndarray) -> np.ndarray:
    above = _over_events(lambda n, at: special.gammaincc(n * size[at], scaled[at]), events, size)
    return np.where(scaled == 0, np.exp(-events), np.maximum(1 - above, 0))


def _log_density(scaled: np.ndarray, events: np.ndarray, size: np.ndarray) -> np.ndarray:
    """That of the log of the amount, by the series of Dunn and Smyth (2005)."""

    def log_term(counts: np.ndarray, at: Any) -> np.ndarray:
        of_counts = gamma_log_density(counts, events[at]) - np.log(counts)
        return of_counts + gamma_log_density(counts * size[at], scaled[at])

    peak = np.minimum(np.exp((np.log(events) + size * np.log(scaled / size)) / (1 + size)), 1e12)
    top = np.maximum(*(log_term(np.maximum(np.floor(peak) + up, 1), ...) for up in (0, 1)))
    width = np.sqrt(peak / (1 + size))
    reach = _REACH * width
    sums = _series(
        lambda n, at: np.exp(log_term(n, at) - top[at]), peak, reach, width * (peak > reach)
    )
    return top + np.log(sums)
