"""Positive amounts, with the log link.

A GLM fits them by quasi-likelihood (Wedderburn 1974), which rests only on the mean μ and on

    Var y = σ² μ² (m / μ)^k,

so the mean is right whatever the distribution. Here σ is the noise, m the mean of all the targets,
and k is 0; Tweedie's family learns it. The noise comes from Pearson's residuals.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayestream._distributions.families.base import Sample, chance_fit
from bayestream._distributions.families.links import Linked, expected_at_one_rate, limit_log_step
from bayestream._distributions.families.sockets import (
    CENTRE,
    LARGEST_LOG,
    LEAST_INFORMATION,
    LEAST_SHARE,
    LEAST_SPARE,
    LOG_NOISE,
    Nuisance,
    Support,
)
from bayestream._distributions.marginal import (
    WIDEST_LOG_RATE,
    Curve,
    OfPredictor,
    excess,
    student_widening,
)
from bayestream._distributions.predictive import Predictive
from bayestream._jit.compiler import shared

# The noise is unknown from this variance in its log, which half a degree of freedom leaves.
_UNKNOWN_DISPERSION = 1.0


@shared
def _site(
    y: float, centre: float, variance: float, log_noise: float, k: float, floor: float, m: float
) -> tuple[float, float, float, float, float]:
    """Fisher scoring. The predictor's variance counts as for a Poisson at k = 1, and not at 0."""
    if m == 0.0:
        # Zeros alone show neither a unit nor a noise. They are held as a Poisson's until more come.
        rate = math.exp(min(centre + variance / 2.0, LARGEST_LOG))
        return y - rate, max(rate, LEAST_SHARE * y, LEAST_INFORMATION), -log_noise, 1.0, 1.0
    log_mean = min(max(centre + k * variance / 2.0, -LARGEST_LOG), LARGEST_LOG)
    log_information = k * (log_mean - math.log(m)) - 2.0 * log_noise
    information = max(math.exp(min(log_information, LARGEST_LOG)), LEAST_INFORMATION)
    residual = min(y * math.exp(-log_mean), 1e50) - 1.0
    observed = (residual * residual + floor * floor) * information
    expected = max(1.0 - variance * information, LEAST_SPARE)
    # A squared residual tells less of the noise than a Normal's would, by its excess kurtosis.
    efficiency = 2.0 / (2.0 + (2.0 - k) * (3.0 - 2.0 * k) / information)
    score, information = information * residual, information * max(1.0, LEAST_SHARE * residual)
    return (
        score,
        information,
        efficiency * (observed - expected),
        efficiency * (observed + expected),
        k,
    )


class Gamma(Linked):
    """The noise is the coefficient of variation."""

    name = "gamma"
    outcome = "amount"
    support = Support(math.ulp(0.0), math.inf, False)
    targets = "above 0 (for amounts that may be 0, there is 'tweedie')"
    site = staticmethod(_site)
    has_noise = True
    ratio = "mean ratio"

    def with_shape(self, shape: Any) -> "Gamma":
        """The member of the family whose k is this, or for each row one of these."""
        return self

    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.square(noise * self.mean(predictor))

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        size = 1 / np.square(noise)
        return special.gammainc(size, size * np.maximum(y, 0) / self.mean(predictor))

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        size = 1 / np.square(noise)
        logs = gamma_log_density(size, size * y / self.mean(predictor)) - np.log(y)
        return np.where(self.allows(y), logs, -math.inf)

    def quantile(self, q: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        size = 1 / np.square(noise)
        return self.mean(predictor) * special.gammaincinv(size, q) / size

    def crps(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        """E|X - y| - E|X - X'| / 2, in closed form (Scheuerer and Möller 2015)."""
        size, mean = 1 / np.square(noise), self.mean(predictor)
        above = 1 - 2 * special.gammainc(size + 1, size * np.maximum(y, 0) / mean)
        half_gap = special.poch(size, 0.5) / (size * math.sqrt(math.pi))
        return y * (2 * self.cdf(y, predictor, noise) - 1) + mean * (above - half_gap)

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        variance = np.square(noise)
        return self.mean(predictor) * generator.gamma(1 / variance, variance, predictor.shape)

    def initial_predictors(self, sample: Sample) -> np.ndarray:
        y, expected = sample.y, expected_at_one_rate(sample, 0.0 if sample.y.any() else 0.5)
        squares = np.average(np.square(y / expected - 1), weights=sample.weights)
        start = np.zeros((4, len(y)))
        start[CENTRE] = np.log(expected)
        start[LOG_NOISE] = math.log(squares + self.floor(sample) ** 2) / 2
        return start

    def limit_step(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        with np.errstate(divide="ignore"):
            limit_log_step(y, np.log(y), old, new, 0.0)
        np.clip(new[LOG_NOISE], old[LOG_NOISE] - 2, old[LOG_NOISE] + 2, out=new[LOG_NOISE])

    def floor(self, sample: Sample) -> float:
        return chance_fit(sample.spare)

    def parameters(self, nuisance: Nuisance, log_noise: float) -> dict[str, float]:
        return {"dispersion": math.exp(2 * log_noise) * nuisance.reference**nuisance.shape}

    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        """An amount or its mean, widened for the noise being estimated, as a Student-t is."""
        centre, variance, log_noise, noise_variance = predictors
        shape, mean_variance, reference = common
        with np.errstate(all="ignore"):
            is_unknown = np.where(noise, noise_variance, mean_variance) > _UNKNOWN_DISPERSION
            # With nothing but zeros, even the unit of an amount is unknown.
            is_unknown = is_unknown | (reference == 0)
            degrees = 0.5 / np.minimum(noise_variance, mean_variance)
            spread = np.sqrt(variance) * student_widening(degrees)
            is_unknown |= spread > WIDEST_LOG_RATE
            spread = np.where(is_unknown, math.inf, spread) + 0 * centre
            # The fit makes these means add up to the targets, however unsure each is.
            log_mean = centre + shape * np.where(is_unknown, 0.0, variance) / 2
            if not noise:
                return MeanAmount(self, centre, spread, log_mean)
            of_mean = shape * (log_mean - np.log(reference)) / 2
            variation = np.exp(log_noise + 2 * noise_variance - of_mean)
        return Amounts(self, log_mean, spread, variation, shape)


class MeanAmount(Curve):
    """The distribution of an amount's mean. In place of a noise, it has the log of `mean`."""

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._family.mean(self._noise)


class Amounts(OfPredictor):
    """An amount: the member of its family that has the variance of the mixture.

    Its centre is the log of its mean.
    """

    _family: Gamma

    def __init__(
        self, family: Gamma, centre: np.ndarray, spread: np.ndarray, noise: Any, shape: Any
    ) -> None:
        super().__init__(family, centre, spread, noise)
        self._shapes = np.broadcast_to(shape, centre.shape)

    @property
    def _parameters(self) -> tuple[np.ndarray, ...]:
        return *super()._parameters, self._shapes

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._family.mean(self._centre)

    @cached_property
    def std(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.mean * np.sqrt(excess(self._spread, self._noise))

    def _matched(self, method: Callable[..., Any], values: Any, unknown: Any) -> np.ndarray:
        """Ask a method of the family, which takes values, predictors and noises."""

        def query(family: Gamma, values: np.ndarray, *row: np.ndarray) -> Any:
            centre, spread, noise, shape = row
            plain = centre, np.sqrt(excess(spread, noise))
            return method(family.with_shape(shape), values, *plain)

        return self._ask(query, values, unknown)

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        return self._matched(
            type(self._family).quantile, q, np.where(q > 0.5, math.inf, (q == 0.5) * self.mean)
        )

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return self._matched(
            type(self._family).cdf, y, np.where(y < 0, 0.0, np.where(y == math.inf, 1.0, 0.5))
        )

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        return self._matched(type(self._family).logpdf, y, -math.inf)

    def _crps(self, y: np.ndarray) -> np.ndarray:
        scores = self._matched(type(self._family).crps, np.where(np.isinf(y), 0.0, y), math.inf)
        return np.where(np.isinf(y), scores + math.inf, scores)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return self._matched(
            lambda family, _, *row: family.draw(*row, generator), np.zeros((n, 1)), math.nan
        )


def gamma_log_density(size: np.ndarray, scaled: np.ndarray) -> np.ndarray:
    """That of the log of a gamma variable whose scale is 1, at the log of `scaled`."""
    return special.xlogy(size, scaled) - scaled - special.gammaln(size)
