"""Functions of a target that can be undone, and predictions with them undone."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayestream._distributions.predictive import Predictive, quantile_at

# A log-Student has no moments, so this much is left out on each side.
_TRIMMED = 1e-4
_MOMENT_NODES = 24


class Scale(NamedTuple):
    """A rising function of the raw target.

    Attributes:
        forward: The function.
        inverse: What undoes it.
        log_slope: The log of its derivative.
        lowest: The lowest raw value that it takes.
    """

    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    log_slope: Callable[[Any], Any]
    lowest: float = 0.0


def _logarithm(base: float) -> Scale:
    unit = math.log(base)
    return Scale(
        lambda y: np.log(y) / unit, lambda z: np.exp(z * unit), lambda y: -np.log(y * unit)
    )


SCALES = {
    "log": _logarithm(math.e),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "log1p": Scale(np.log1p, np.expm1, lambda y: -np.log1p(y), lowest=-1.0),
    # What is predicted below zero has no square of its own, and counts as zero.
    "sqrt": Scale(np.sqrt, lambda z: np.maximum(z, 0) ** 2, lambda y: -np.log(4 * y) / 2),
}


class OriginalScale(Predictive):
    """The distribution of the raw target, given that of a function of it."""

    def __init__(self, transformed: Predictive, function: str) -> None:
        self._transformed, self._function = transformed, function

    def _undone(self, values: Any) -> Any:
        with np.errstate(over="ignore"):
            return SCALES[self._function].inverse(values)

    @cached_property
    def _moments(self) -> tuple[Any, Any]:
        """By Gauss and Legendre's rule over normal scores, in which quantiles are smooth."""
        from scipy import special

        nodes, weights = np.polynomial.legendre.leggauss(_MOMENT_NODES)
        scores = nodes * special.ndtri(_TRIMMED)
        weights *= np.exp(-(scores**2) / 2)
        median = self._quantile(np.asarray(0.5))
        first, second = np.zeros((2, *np.shape(median)))
        with np.errstate(all="ignore"):
            for q, weight in zip(special.ndtr(scores), weights / weights.sum(), strict=True):
                gap = self._quantile(np.asarray(q)) - median
                first, second = first + weight * gap, second + weight * gap * gap
            moments = median + first, np.where(np.isinf(second), np.inf, np.sqrt(second - first**2))
        return moments if np.ndim(median) else (float(moments[0]), float(moments[1]))

    @property
    def mean(self) -> Any:  # type: ignore[override]
        return self._moments[0]

    @property
    def std(self) -> Any:
        return self._moments[1]

    @property
    def _shape(self) -> tuple[int, ...]:
        return np.shape(self._transformed.mean)

    def _quantile(self, q: np.ndarray) -> Any:
        return self._undone(quantile_at(self._transformed, q))

    def _at(self, y: np.ndarray, method: Callable[[Any], Any], below: float) -> Any:
        scale = SCALES[self._function]
        with np.errstate(all="ignore"):
            found = method(scale.forward(np.maximum(y, scale.lowest)))
            return np.where((y < scale.lowest) & ~np.isnan(found), below, found)

    def _cdf(self, y: np.ndarray) -> Any:
        return self._at(y, self._transformed.cdf, 0.0)

    def _logpdf(self, y: np.ndarray) -> Any:
        scale, density = SCALES[self._function], self._at(y, self._transformed.logpdf, -np.inf)
        with np.errstate(all="ignore"):
            return np.where(np.isneginf(density), density, density + scale.log_slope(y))

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        draws: np.ndarray = self._undone(self._transformed.sample(n, seed))
        return draws
