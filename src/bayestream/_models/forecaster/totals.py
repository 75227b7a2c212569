"""Distributions that are known by draws from them."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from bayestream._distributions.predictive import Predictive


class Totals(Predictive):
    """Sums of forecasts: their exact means, and their draws of shape (totals, draws)."""

    def __init__(self, mean: np.ndarray, draws: np.ndarray) -> None:
        draws.sort(axis=1)
        self.mean, self._draws = mean, draws

    @property
    def std(self) -> np.ndarray:
        return np.asarray(self._draws.std(axis=1))

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        totals, draws = self._draws.shape
        ranks = np.clip(np.ceil(q * draws) - 1, 0, draws - 1).astype(np.intp)
        return np.asarray(self._draws[np.arange(totals), ranks])

    def _each(self, method: Callable[[np.ndarray], np.ndarray], y: np.ndarray) -> np.ndarray:
        """Apply a method to the outcomes less the draws, for one set of outcomes at a time."""
        y = y + np.zeros(self._shape)
        sets = y.reshape(math.prod(y.shape[:-1]), y.shape[-1])
        found = np.reshape([method(one[:, None] - self._draws) for one in sets], y.shape)
        return np.where(np.isnan(y), math.nan, found)

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return self._each(lambda gaps: np.mean(gaps >= 0, axis=1), y)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        """A kernel estimate, with Silverman's width."""
        draws = self._draws.shape[1]
        width = np.maximum(self.std * draws**-0.2, 1e-100)[:, None]

        def density(gaps: np.ndarray) -> np.ndarray:
            each = -((gaps / width) ** 2) / 2 - np.log(width * draws * math.sqrt(math.tau))
            return np.asarray(special.logsumexp(each, axis=1))

        return self._each(density, y)
