"""The distribution of one row of a forecast, measured from the series' floor.

Each class takes the kernel's fields, of shape (FORECAST_FIELDS, rows). Arguments broadcast against
the rows.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayestream._distributions.families import NegativeBinomial, Tweedie
from bayestream._distributions.predictive import Predictive, quantile_at, trimmed_moments
from bayestream._distributions.search import count_quantiles, find_roots
from bayestream._distributions.student import StudentT
from bayestream._models.forecaster.kernels import layout as at

# A log-Student has no mean. So past this far above its centre, the log scale runs on straight.
_LOG_REACH = 2.0
_LARGEST_LOG = 200.0
_MOMENT_NODES = 16
# Under a ceiling, an intermittent row's moments are those of so many evenly spaced quantiles.
_CENSORED_NODES = 256


def back_transformed(
    scale: int, value: np.ndarray, centre: Any, inverse_ceiling: Any
) -> tuple[np.ndarray, Any]:
    """The inverse of a scale's Box-Cox transformation, in the series' units; and its slope."""
    if scale == at.RAW:
        return value, 1.0
    if scale == at.ROOT:
        above = np.maximum(value, 0)
        return value + above * above / 4, 1 + above / 2
    curved = np.clip(value, 0, np.clip(centre, 0, _LARGEST_LOG) + _LOG_REACH)
    grown = np.expm1(curved)
    slope = grown + 1
    if np.any(inverse_ceiling):
        damping = 1 + inverse_ceiling * slope
        grown, slope = grown / damping, slope * (1 + inverse_ceiling) / damping**2
    return grown + slope * (value - curved), slope


class QuantileAverage(Predictive):
    """The weighted mean of the quantiles of a Student-t on each scale (Vincent's average).

    So the outcome is one rising function of a standard t, censored at `lowest` and `highest`.
    """

    def __init__(self, fields: np.ndarray, lowest: np.ndarray, highest: float) -> None:
        self._fields, self._lowest, self._highest = fields, lowest, highest
        self._degrees = np.rint(fields[at.DEGREES]).astype(np.intp)
        self._is_whole = fields[at.IS_WHOLE] > 0
        self._standard = StudentT(0.0, 1.0, self._degrees)

    def _transform(self, t: Any, rows: Any = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        fields, height, slope = self._fields[:, rows], 0.0, 0.0
        inverse_ceiling = fields[at.INVERSE_CEILING] if self._highest < math.inf else 0.0
        for scale in range(at.SCALES):
            centre, spread = fields[at.LOCATION + scale], fields[at.SPREAD + scale]
            weight = fields[at.WEIGHT + scale] * fields[at.FORECAST_UNIT]
            value, rate = back_transformed(scale, centre + spread * t, centre, inverse_ceiling)
            height, slope = height + weight * value, slope + weight * spread * rate
        return np.asarray(height), np.asarray(slope)

    def _censored(self, values: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(values, self._lowest), self._highest)

    def at_scores(self, t: Any) -> np.ndarray:
        """The outcomes for values of the standard t."""
        with np.errstate(invalid="ignore", over="ignore"):
            values = np.where(np.isinf(t), t, self._transform(t)[0])
        return self._censored(np.where(self._is_whole, np.rint(values) + 0.0, values))

    def draws(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return self.at_scores(generator.standard_t(self._degrees, (n, len(self._degrees))))

    def _scores_at(self, q: Any) -> np.ndarray:
        if np.ndim(q):
            scores = special.stdtrit(self._degrees, q)
        else:
            scores = special.stdtrit(np.arange(self._degrees.max() + 1), q)[self._degrees]
        return np.where((q == 0) | (q == 1), np.copysign(math.inf, q - 0.5), scores)

    def _scores_of(self, y: np.ndarray) -> np.ndarray:
        goals, rows = np.broadcast_arrays(y.clip(-1e150, 1e150), np.arange(len(self._degrees)))
        shape, goals, rows = goals.shape, goals.ravel(), rows.ravel()

        def excess(t: np.ndarray, open_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            height, slope = self._transform(t, rows[open_rows])
            gap = height - goals[open_rows]
            return np.where(np.abs(gap) <= 1e-15 * np.abs(height), 0.0, gap), slope

        return find_roots(excess, 0.0 * goals, -math.inf, math.inf, 1e-9).reshape(shape)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._degrees.shape

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        def quantile(q: np.ndarray) -> np.ndarray:
            return self._censored(self._transform(self._scores_at(q))[0])

        return trimmed_moments(quantile, self._censored(self._transform(0.0)[0]), _MOMENT_NODES)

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
        below = np.where(y >= self._highest, 1.0, special.stdtr(self._degrees, t))
        return np.where(y < self._lowest, 0.0, below)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        t = self._scores_of(y)
        with np.errstate(all="ignore"):
            density = self._standard.logpdf(t) - np.log(self._transform(t)[1])
            half = np.where(self._is_whole, 0.5, 0.0)
            low = np.where(y - half <= self._lowest, -math.inf, self._scores_of(y - half))
            high = np.where(y + half >= self._highest, math.inf, self._scores_of(y + half))
            is_censored = np.isinf(low) | np.isinf(high)
            # The nearer tail keeps its digits.
            low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
            mass = np.log(special.stdtr(self._degrees, high) - special.stdtr(self._degrees, low))
            has_mass = is_censored | (self._is_whole & (high - low > 1e-5))
        is_outside = (y < self._lowest) | (y > self._highest)
        return np.where(is_outside, -math.inf, np.where(has_mass, mass, density))


class Intermittent(Predictive):
    """A mean and a variance above `LOWEST`, censored at `highest`.

    Counts are negative binomial, and never tighter than Poisson's. Amounts, such as a day's rain,
    are Tweedie's of power 1.5, and so often exactly nothing.
    """

    def __init__(self, fields: np.ndarray, are_counts: bool, highest: float) -> None:
        self._lowest, self._highest, self._are_counts = fields[at.LOWEST], highest, are_counts
        self._rise, variance = fields[at.LOCATION], fields[at.SPREAD] ** 2
        excess = np.maximum(variance - self._rise, 1e-6 * self._rise) if are_counts else variance
        self._family: Any = NegativeBinomial() if are_counts else Tweedie(1.5)
        self._parameters = np.log(self._rise), np.sqrt(excess) / self._rise

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._rise.shape

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, std = self._lowest + self._rise, np.sqrt(self._family.variance(*self._parameters))
        if self._highest == math.inf:
            return mean, std
        levels = (np.arange(_CENSORED_NODES) + 0.5) / _CENSORED_NODES
        values = np.array([self._quantile(level) for level in levels])
        is_cut = values[-1] >= self._highest
        return np.where(is_cut, values.mean(axis=0), mean), np.where(is_cut, values.std(0), std)

    @property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._moments[0]

    @property
    def std(self) -> np.ndarray:
        return self._moments[1]

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        if not self._are_counts:
            return self._placed(self._family.quantile(q, *self._parameters))
        levels, *parameters = np.broadcast_arrays(q, *self._parameters)
        log_mean, noise = (part.ravel() for part in parameters)

        def cdf(counts: np.ndarray, rows: np.ndarray) -> Any:
            return self._family.cdf(counts, log_mean[rows], noise[rows])

        rises = count_quantiles(cdf, levels.ravel(), np.exp(log_mean))
        return self._placed(rises.reshape(levels.shape))

    def _placed(self, rises: np.ndarray) -> np.ndarray:
        return np.asarray(np.minimum(self._lowest + rises, self._highest))

    def _below(self, y: Any) -> Any:
        return self._family.cdf(np.minimum(y - self._lowest, 1e150), *self._parameters)

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return np.where(y >= self._highest, 1.0, self._below(y))

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        # A series is taken for counts until it has a fraction, which must not be impossible.
        logpdf = self._family.interpolated_logpdf if self._are_counts else self._family.logpdf
        with np.errstate(all="ignore"):
            inside = logpdf(y - self._lowest, *self._parameters)
            if self._highest == math.inf:
                return np.asarray(inside)
            under = math.ceil(self._highest) - 1 if self._are_counts else self._highest
            at_top = np.where(y == self._highest, np.log1p(-self._below(under)), -math.inf)
        return np.where(y >= self._highest, at_top, inside)

    def draws(self, n: int, generator: np.random.Generator) -> np.ndarray:
        log_mean, noise = self._parameters
        return self._placed(self._family.draw(np.tile(log_mean, (n, 1)), noise, generator))


class Hurdle(Predictive):
    """Exactly 0 with some chance, and otherwise a draw from a distribution of 0 or more."""

    def __init__(self, chance: np.ndarray, otherwise: QuantileAverage | Intermittent) -> None:
        self._chance, self._otherwise = chance, otherwise

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._chance.shape

    @property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return np.asarray((1 - self._chance) * self._otherwise.mean)

    @property
    def std(self) -> np.ndarray:
        square = self._otherwise.std**2 + self._chance * self._otherwise.mean**2
        return np.asarray(np.sqrt((1 - self._chance) * square))

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        rest = np.clip((q - self._chance) / (1 - self._chance), 0, 1)
        return np.where(q <= self._chance, 0.0, quantile_at(self._otherwise, rest))

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return np.asarray(self._chance * (y >= 0) + (1 - self._chance) * self._otherwise.cdf(y))

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        rest = np.log1p(-self._chance) + self._otherwise.logpdf(y)
        return np.where(y == 0, np.logaddexp(np.log(self._chance), rest), rest)

    def draws(self, n: int, generator: np.random.Generator) -> np.ndarray:
        values = self._otherwise.draws(n, generator)
        return np.where(generator.random(values.shape) < self._chance, 0.0, values)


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


# The names in pickles of earlier predictions.
Blend, Sparse, Counts, Amounts = QuantileAverage, Intermittent, Intermittent, Intermittent
