"""The distribution of one row of a forecast, measured from the series' floor.

Each class takes the kernel's fields, of shape (FORECAST_FIELDS, rows). Arguments broadcast against
the rows.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayestream._distributions.predictive import Predictive
from bayestream._distributions.student import StudentT
from bayestream._models.forecaster.kernels import layout as at

# A log-Student has no mean. So past this far above its centre, the log scale runs on straight.
_LOG_REACH = 2.0
_LARGEST_LOG = 200.0
# Moments leave out this much on each side, as those of `on_original_scale` do.
_TRIMMED, _MOMENT_NODES = 1e-4, 16


def undone(scale: int, value: np.ndarray, centre: Any) -> tuple[np.ndarray, Any]:
    """A value on one of the three scales as a raw one, in the series' units; and the slope."""
    if scale == at.RAW:
        return value, 1.0
    if scale == at.ROOT:
        above = np.maximum(value, 0)
        return value + above * above / 4, 1 + above / 2
    curved = np.clip(value, 0, np.clip(centre, 0, _LARGEST_LOG) + _LOG_REACH)
    grown = np.expm1(curved)
    return grown + (grown + 1) * (value - curved), grown + 1


class Blend(Predictive):
    """The weighted mean of the quantiles of a Student-t on each scale (Vincent's average).

    So the outcome is one rising, convex function of a standard t, cut off at `lowest`.
    """

    def __init__(self, fields: np.ndarray, lowest: np.ndarray) -> None:
        self._fields, self._lowest = fields, lowest
        self._degrees = np.rint(fields[at.DEGREES]).astype(np.intp)
        self._is_whole = fields[at.IS_WHOLE] > 0
        self._standard = StudentT(0.0, 1.0, self._degrees)

    def _curve(self, t: Any) -> tuple[np.ndarray, np.ndarray]:
        fields, height, slope = self._fields, 0.0, 0.0
        for scale in range(at.SCALES):
            centre, spread = fields[at.LOCATION + scale], fields[at.SPREAD + scale]
            weight = fields[at.WEIGHT + scale] * fields[at.FORECAST_UNIT]
            value, rate = undone(scale, centre + spread * t, centre)
            height, slope = height + weight * value, slope + weight * spread * rate
        return np.asarray(height), np.asarray(slope)

    def at_scores(self, t: Any) -> np.ndarray:
        """The outcomes for values of the standard t."""
        with np.errstate(invalid="ignore", over="ignore"):
            values = np.maximum(np.where(np.isinf(t), t, self._curve(t)[0]), self._lowest)
        return np.where(self._is_whole, np.rint(values) + 0.0, values)

    def _scores_at(self, q: Any) -> np.ndarray:
        if np.ndim(q):
            scores = special.stdtrit(self._degrees, q)
        else:
            scores = special.stdtrit(np.arange(self._degrees.max() + 1), q)[self._degrees]
        return np.where((q == 0) | (q == 1), np.copysign(math.inf, q - 0.5), scores)

    def _scores_of(self, y: np.ndarray) -> np.ndarray:
        """By Newton's method, which on a convex curve closes in from one side."""
        t, goal = np.zeros(np.broadcast_shapes(y.shape, self._shape)), np.clip(y, -1e150, 1e150)
        for _ in range(100):
            height, slope = self._curve(t)
            t = t + (step := (goal - height) / slope)
            is_close = np.abs(goal - height) <= 1e-15 * np.abs(goal)
            if (is_close | ~(np.abs(step) > 1e-10 * (1 + np.abs(t)))).all():
                break
        return t

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._degrees.shape

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        """By Gauss and Legendre's rule over normal scores."""
        nodes, weights = np.polynomial.legendre.leggauss(_MOMENT_NODES)
        scores = nodes * special.ndtri(_TRIMMED)
        weights *= np.exp(-(scores**2) / 2)
        median, first, second = np.maximum(self._curve(0.0)[0], self._lowest), 0.0, 0.0
        for q, weight in zip(special.ndtr(scores), weights / weights.sum(), strict=True):
            gap = np.maximum(self._curve(self._scores_at(q))[0], self._lowest) - median
            first, second = first + weight * gap, second + weight * gap * gap
        return median + first, np.sqrt(np.maximum(second - first**2, 0))

    @property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._moments[0]

    @property
    def std(self) -> np.ndarray:
        return self._moments[1]

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        return self.at_scores(self._scores_at(q))

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        t = self._scores_of(np.where(self._is_whole, np.floor(y) + 0.5, y))
        return np.where(y < self._lowest, 0.0, special.stdtr(self._degrees, t))

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        t = self._scores_of(y)
        with np.errstate(all="ignore"):
            density = self._standard.logpdf(t) - np.log(self._curve(t)[1])
            half = np.where(self._is_whole, 0.5, 0.0)
            low = np.where(y - half <= self._lowest, -math.inf, self._scores_of(y - half))
            high = self._scores_of(y + half)
            # The nearer tail keeps its digits.
            low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
            mass = np.log(special.stdtr(self._degrees, high) - special.stdtr(self._degrees, low))
            has_mass = np.isinf(low) | (self._is_whole & (high - low > 1e-5))
        return np.where(y < self._lowest, -math.inf, np.where(has_mass, mass, density))


class Counts(Predictive):
    """The negative binomial of a mean and a variance, and never tighter than Poisson's."""

    def __init__(self, fields: np.ndarray) -> None:
        self.mean = fields[at.LOCATION]
        self._variance = np.maximum(fields[at.SPREAD] ** 2, self.mean * (1 + 1e-6))
        self._chance = self.mean / self._variance
        self._size = self.mean * self._chance / (1 - self._chance)

    @property
    def std(self) -> np.ndarray:
        std: np.ndarray = np.sqrt(self._variance)
        return std

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        """By bisection, below Cantelli's bound."""
        with np.errstate(divide="ignore"):
            high = np.ceil(self.mean + self.std * np.sqrt(q / (1 - q)))
        low = np.where(np.isinf(high), high, -1.0)
        while (is_open := (low < (middle := np.floor((low + high) / 2))) & (middle < high)).any():
            is_enough = self._cdf(middle) >= q
            low = np.where(is_open & ~is_enough, middle, low)
            high = np.where(is_open & is_enough, middle, high)
        return high

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        below = special.betainc(self._size, np.clip(np.floor(y), 0, 1e150) + 1, self._chance)
        return np.where(y < 0, 0.0, below)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        count = np.maximum(y, 0)
        with np.errstate(invalid="ignore"):
            ways = -special.betaln(self._size, count + 1) - np.log(self._size + count)
            mass = ways + self._size * np.log(self._chance) + count * np.log1p(-self._chance)
        return np.where((y < 0) | np.isinf(y), -math.inf, mass)

    def draws(self, n: int, generator: np.random.Generator) -> np.ndarray:
        rates = generator.gamma(self._size, 1 / self._chance - 1, (n, len(self.mean)))
        # Past this, a Poisson's own noise is nothing, and NumPy refuses to draw it.
        return np.where(rates > 1e15, np.rint(rates), generator.poisson(np.minimum(rates, 1e15)))


class Amounts(Predictive):
    """A Poisson number of exponential amounts, such as a day's rain: often exactly nothing.

    It is Tweedie's distribution of power 1.5, and a noncentral chi-squared with no degrees of
    freedom (Siegel, 1979).
    """

    def __init__(self, fields: np.ndarray) -> None:
        self.mean, self._std = fields[at.LOCATION], fields[at.SPREAD]
        self._centrality = (2 * self.mean / self._std) ** 2
        self._unit = self.mean / self._centrality

    @property
    def std(self) -> np.ndarray:
        std: np.ndarray = self._std
        return std

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        q, centrality = np.broadcast_arrays(q, self._centrality)
        values, some = np.where(q == 1, math.inf, 0.0), (q > np.exp(-centrality / 2)) & (q < 1)
        values[some] = special.chndtrinc(centrality[some], 2, 1 - q[some])
        return np.asarray(self._unit * values)

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        above = special.chndtr(self._centrality, 2, np.clip(y / self._unit, 0, 1e5))
        return np.where(y < 0, 0.0, 1 - above)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            root, centre = np.sqrt(y / self._unit), np.sqrt(self._centrality)
            factor = centre * special.i1e(root * centre) / (2 * root * self._unit)
            density = np.log(factor) - (root - centre) ** 2 / 2
        density = np.where(y == 0, -self._centrality / 2, density)
        return np.where((y < 0) | np.isinf(y), -math.inf, density)

    def draws(self, n: int, generator: np.random.Generator) -> np.ndarray:
        events = generator.poisson(self._centrality / 2, (n, len(self.mean)))
        return np.asarray(generator.gamma(events, 2 * self._unit))


class Unknown(Predictive):
    """Rows of a series that has had no value. It has no level, so they have no mean."""

    def __init__(self, count: int) -> None:
        self.mean = np.full(count, math.nan)

    @property
    def std(self) -> np.ndarray:
        return np.full(self._shape, math.inf)

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        return np.where(q == 0.5, self.mean, np.copysign(math.inf, q - 0.5))

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(y), self.mean, 0.5)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(y), self.mean, -math.inf)

    def _crps(self, y: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(y), self.mean, math.inf)
