"""Counts, with the log link: Poisson's, and the negative binomial."""

import math
from typing import Any

import numpy as np
from scipy import special

from bayestream._distributions import marginal, quadrature
from bayestream._distributions.families.base import SHAPE_STEPS, Sample
from bayestream._distributions.families.links import Linked, expected_at_one_rate, limit_log_step
from bayestream._distributions.families.logistic import logistic_means
from bayestream._distributions.families.sockets import (
    CENTRE,
    LARGEST_LOG,
    LEAST_INFORMATION,
    LEAST_SHARE,
    VARIANCE,
    Nuisance,
    Support,
)
from bayestream._distributions.predictive import Predictive
from bayestream._jit.compiler import shared
from bayestream._jit.elementary import exp
from bayestream._jit.vectors import LANES, load, store

# NumPy draws counts only for rates up to 9e18. Long before that they are Normal to rounding.
_LARGEST_DRAWN_RATE = 1e18
_NODES, _WEIGHTS = quadrature.hermite(3)


@shared
def _poisson_site(
    y: float, centre: float, variance: float, _noise: float, _shape: float, _floor: float, _: float
) -> tuple[float, float, float, float, float]:
    rate = math.exp(min(centre + variance / 2.0, LARGEST_LOG))
    return y - rate, max(rate, LEAST_SHARE * y, LEAST_INFORMATION), 0.0, 0.0, 1.0


@shared
def _negative_binomial_site(
    y: float, centre: float, variance: float, _noise: float, shape: float, _floor: float, _: float
) -> tuple[float, float, float, float, float]:
    """It is a binomial whose failures number one over the dispersion."""
    yes, no, rise, bend = logistic_means(centre + math.log(shape), variance)
    score = y * no - yes / shape
    information = max((y + 1.0 / shape) * rise, LEAST_SHARE * abs(score), LEAST_INFORMATION)
    return score, information, 0.0, 0.0, bend / (rise + LEAST_INFORMATION)


@shared
def _poisson_density(y: float, line: np.ndarray, _sharpness: np.ndarray, _degrees: float) -> None:
    for at in range(0, len(line), LANES):
        store(line, at, y * load(line, at) - exp(load(line, at)))


class Poisson(Linked):
    name = "poisson"
    outcome = "count"
    support = Support(0.0, math.inf, True)
    targets = "a count: a whole number, 0 or more"
    site, log_density = staticmethod(_poisson_site), staticmethod(_poisson_density)
    is_canonical = True
    ratio = "rate ratio"

    def distance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.minimum(predictor, 0) + 2 * np.sqrt(self.mean(predictor))

    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return self.mean(predictor)

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.where(y < 0, 0.0, special.gammaincc(np.floor(y) + 1, self.mean(predictor)))

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        logs = y * predictor - np.exp(predictor) - special.gammaln(y + 1)
        return np.where(self.allows(y), logs, -math.inf)

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        return poisson_draws(self.mean(predictor), generator)

    def initial_predictors(self, sample: Sample) -> np.ndarray:
        y, expected = sample.y, expected_at_one_rate(sample, 0.5)
        # Rare events start from their common rate, and large counts from themselves.
        rates = np.where(expected < 0.5, expected + np.maximum(y - 1, 0), y + 0.5)
        return np.array([np.log(rates), np.zeros(len(y))])

    def limit_step(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        limit_log_step(y, np.log1p(y), old, new, 0.5)

    def with_half_events(
        self, y: np.ndarray, weights: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return y + shares / (2 * weights), weights

    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        kind, centre = marginal.Counts if noise else marginal.Curve, predictors[CENTRE]
        spread = marginal.of_rate(centre, np.sqrt(predictors[VARIANCE]))
        return kind(self, centre, spread, np.sqrt(common[0]))


class NegativeBinomial(Poisson):
    """A Poisson count whose rate is multiplied by gamma noise with a mean of 1.

    Its shape in a GLM is that noise's variance: the dispersion.
    """

    name = "negative_binomial"
    site, log_density = staticmethod(_negative_binomial_site), None  # type: ignore[assignment]
    is_canonical = False
    shapes = (1e-6, 0.5, 1e3)

    def derivatives(
        self, y: np.ndarray, predictor: np.ndarray, noise: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        size = 1 / np.square(noise)
        share, rest = (special.expit(sign * (predictor - np.log(size))) for sign in (1, -1))
        return y * rest - size * share, (y + size) * share * rest

    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        rate = self.mean(predictor)
        return rate + np.square(noise * rate)

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        size = 1 / np.square(noise)
        chance = special.expit(np.log(size) - predictor)
        return np.where(y < 0, 0.0, special.betainc(size, np.floor(y) + 1, chance))

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.where(self.allows(y), self.interpolated_logpdf(y, predictor, noise), -math.inf)

    def interpolated_logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        """The same formula, at fractions too."""
        size = 1 / np.square(noise)
        log_odds = predictor - np.log(size)
        ways = -special.betaln(size, y + 1) - np.log(y + size)
        logs = ways + y * special.log_expit(log_odds) + size * special.log_expit(-log_odds)
        return np.where((y >= 0) & (y < math.inf), logs, -math.inf)

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        variance = np.square(noise)
        multipliers = generator.gamma(1 / variance, variance, predictor.shape)
        return poisson_draws(self.mean(predictor) * multipliers, generator)

    def shape_log_likelihoods(
        self, y: np.ndarray, predictors: np.ndarray, nuisance: Nuisance
    ) -> np.ndarray:
        points = predictors[CENTRE] + np.sqrt(predictors[VARIANCE]) * _NODES[:, None]
        rates = self.mean(points)
        # The gamma functions are slow, and most counts are among a few values.
        counts, places = np.unique(y, return_inverse=True)
        logs = []
        for shape in nuisance.shape * np.exp(SHAPE_STEPS):
            ways = counts * math.log(shape) - special.betaln(1 / shape, counts + 1)
            ways -= np.log(counts + 1 / shape)
            logs.append(ways[places] - (y + 1 / shape) * (_WEIGHTS @ np.log1p(shape * rates)))
        return np.array(logs)

    def shape_log_prior(self, shapes: np.ndarray) -> np.ndarray:
        # Exponential in the root of the dispersion, which leans towards the Poisson (Simpson and
        # others 2017, "Penalising model component complexity").
        return np.log(shapes) / 2 - np.sqrt(shapes)

    def parameters(self, nuisance: Nuisance, log_noise: float) -> dict[str, float]:
        return {"dispersion": nuisance.shape}


def poisson_draws(rate: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    counts = generator.poisson(np.minimum(rate, _LARGEST_DRAWN_RATE))
    return np.where(rate < _LARGEST_DRAWN_RATE, counts, generator.normal(rate, rate**0.5))
