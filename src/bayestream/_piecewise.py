"""A distribution given by its quantiles at fixed levels, which is what `Adaptive` predicts."""

import numpy as np

from bayestream._kernels.adaptive.shape import SQUARE_WEIGHTS
from bayestream._kernels.adaptive.state import KNOTS, LOGITS
from bayestream._predictive import Predictive

_WIDTHS = np.diff(LOGITS)


class PiecewiseLogistic(Predictive):
    """For each row, a quantile function that is piecewise linear in the logit of the level.

    Args:
        mean: The mean of each row.
        scale: What its knots are multiplied by; infinite where the model knows too little.
        knots: For each row, its quantiles at `LEVELS` less its mean, over its scale. They rise
            strictly, and describe a distribution of mean zero.
    """

    __slots__ = ("_knots", "_scale", "mean")

    def __init__(self, mean: np.ndarray, scale: np.ndarray, knots: np.ndarray) -> None:
        self.mean = mean
        self._scale = scale
        self._knots = knots

    @property
    def std(self) -> np.ndarray:
        squares = np.einsum("ij,ij->i", self._knots @ SQUARE_WEIGHTS, self._knots)
        return self._scale * np.sqrt(squares)

    def _piece(self, piece: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first knot and the slope of a piece: one for all rows, or one for each."""
        rows = np.arange(len(self._knots)) if np.ndim(piece) else slice(None)
        first = self._knots[rows, piece]
        return first, (self._knots[rows, piece + 1] - first) / _WIDTHS[piece]

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore", invalid="ignore"):
            logit = np.log(q) - np.log1p(-q)
            piece = np.searchsorted(LOGITS[1:-1], logit)
            first, slope = self._piece(piece)
            offset = self._scale * (first + slope * (logit - LOGITS[piece]))
            unbounded = np.where(logit == 0, 0.0, logit * np.inf)
        return self.mean + np.where(np.isinf(self._scale), unbounded, offset)

    def _logit_and_slope(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):
            standardised = (y - self.mean) / self._scale
            piece = np.zeros(standardised.shape, dtype=np.intp)
            for knot in range(1, KNOTS - 1):
                piece += standardised > self._knots[:, knot]
            first, slope = self._piece(piece)
            logit = LOGITS[piece] + (standardised - first) / slope
        return np.where(np.isinf(self._scale) & ~np.isnan(y), 0.0, logit), slope

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        logit, _ = self._logit_and_slope(y)
        odds = np.exp(-np.abs(logit))
        return np.where(logit < 0, odds, 1.0) / (1 + odds)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        logit, slope = self._logit_and_slope(y)
        size = np.abs(logit)
        return -size - 2 * np.log1p(np.exp(-size)) - np.log(slope * self._scale)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return self._quantile(generator.random((n, len(self.mean))))
