"""Yes or no, with the logit link."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy import special

from bayestream._distributions import marginal, quadrature
from bayestream._distributions.families.base import Sample
from bayestream._distributions.families.links import Linked
from bayestream._distributions.families.logistic import (
    fill_probabilities_of_yes,
    logistic_means,
    probability_of_yes,
    propagated_site,
)
from bayestream._distributions.families.sockets import (
    CENTRE,
    LEAST_INFORMATION,
    LEAST_SHARE,
    VARIANCE,
    Support,
)
from bayestream._distributions.predictive import Predictive
from bayestream._jit.compiler import entry_point, shared
from bayestream._jit.elementary import log_add_exp
from bayestream._jit.vectors import LANES, broadcast, load, store

# From this variance to twice it, a site passes from the variational one to that of expectation
# propagation. Below it they agree. Above it, as in a group of two rows, the variational posterior
# is too narrow, and the spread of the groups would come out a quarter too small.
_WIDE = 0.25


@shared
def _site(
    y: float, centre: float, variance: float, _noise: float, _shape: float, _floor: float, _: float
) -> tuple[float, float, float, float, float]:
    yes, no, information, bend = logistic_means(centre, variance)
    score, skew = y * no - (1.0 - y) * yes, bend / (information + LEAST_INFORMATION)
    if variance > _WIDE:
        blend, variational = min(variance / _WIDE - 1.0, 1.0), information
        if y > 0.0:
            ep_score, ep_information = propagated_site(centre, variance, no, variational)
            score += blend * y * (ep_score - no)
            information += blend * y * (ep_information - variational)
        if y < 1.0:
            ep_score, ep_information = propagated_site(-centre, variance, yes, variational)
            score -= blend * (1.0 - y) * (ep_score - yes)
            information += blend * (1.0 - y) * (ep_information - variational)
    return score, max(information, LEAST_SHARE * abs(score), LEAST_INFORMATION), 0.0, 0.0, skew


@shared
def _log_density(y: float, line: np.ndarray, _sharpness: np.ndarray, _degrees: float) -> None:
    for at in range(0, len(line), LANES):
        store(line, at, 0.0 - log_add_exp(broadcast(0.0), load(line, at) * (1 - 2 * y)))


@cache
def _compiled_probability() -> Callable[[float, float], float]:
    return entry_point(probability_of_yes, 0.0, 0.0)


class Bernoulli(Linked):
    name = "bernoulli"
    outcome = "yes_or_no"
    support = Support(0.0, 1.0, True)
    targets = "0 or 1, or in a GLM a share between them whose weight is its number of trials"
    site, log_density = staticmethod(_site), staticmethod(_log_density)
    is_canonical = True
    ratio = "odds ratio"

    def allows(self, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        is_whole = (y == 0) | (y == 1)
        return is_whole if weights is None else is_whole | ((y > 0) & (y < 1) & (weights != 1))

    def link(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return special.expit(predictor)

    def mean_over(self, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        means = np.empty(len(centre))
        fill_probabilities_of_yes(*np.array([centre, spread]), means)
        return means

    def std_over(self, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        unknown = 0.5 + 0 * centre
        return np.where(np.isinf(spread), unknown, quadrature.spread_of_yes(centre, spread))

    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return special.expit(predictor) * special.expit(-predictor)

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.where(y >= 1, 1.0, (y >= 0) * special.expit(-predictor))

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.where(self.allows(y), special.log_expit((2 * y - 1) * predictor), -math.inf)

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        return generator.random(predictor.shape) < self.mean(predictor)

    def initial_predictors(self, sample: Sample) -> np.ndarray:
        y, weights = sample.y, sample.weights
        log_odds = math.log((weights @ y + 0.5) / (weights @ (1 - y) + 0.5))
        return np.array([np.full(len(y), log_odds), np.zeros(len(y))])

    def limit_step(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        # A row may run as far as it likes towards its own outcome, and only slowly away from it.
        lowest = np.where(y == 0, -np.inf, 1.5 * np.minimum(old[CENTRE], 0) - 3)
        highest = np.where(y == 1, np.inf, 1.5 * np.maximum(old[CENTRE], 0) + 3)
        np.clip(new[CENTRE], lowest, highest, out=new[CENTRE])

    def with_half_events(
        self, y: np.ndarray, weights: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return (weights * y + shares / 2) / (weights + shares), weights + shares

    def leverages(self, per_weight: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights * per_weight / np.maximum(1 - per_weight, 0.5)

    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        kind = marginal.YesOrNo if noise else marginal.Curve
        spreads = np.sqrt(predictors[VARIANCE:])
        return kind(self, predictors[CENTRE], spreads[0], spreads[1] if len(spreads) > 1 else 0.0)

    def with_reported_variance(
        self, predictors: np.ndarray, variances: Callable[[], np.ndarray]
    ) -> np.ndarray:
        return np.vstack([predictors, variances()])

    def predict_one(self, predictors: Sequence[float], common: Any, noise: bool) -> Predictive:
        mean = _compiled_probability()(predictors[CENTRE], predictors[VARIANCE])
        return marginal.LazyRow(mean, (self, predictors, common, noise))
