"""A distribution given by its quantiles at fixed levels, which is what `Adaptive` predicts."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from bayestream._distributions.predictive import OneRow, Predictive, check_level
from bayestream._distributions.student import StudentT
from bayestream._models.adaptive.kernels.quantiles import (
    SQUARE_WEIGHTS,
    TAIL_SHAPE,
    WIDTHS,
    located,
    unstretched,
)
from bayestream._models.adaptive.kernels.replay import CURVE_SHARE, MEAN, SCALE
from bayestream._models.adaptive.kernels.state import KNOTS, LOGITS


def _locate(q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with np.errstate(divide="ignore"):
        return located(np.log(q) - np.log1p(-q))


@lru_cache(maxsize=32)
def _locate_ends(tail: float) -> list[tuple[int, float]]:
    return [(int(piece), float(along)) for piece, along in map(_locate, np.array([tail, 1 - tail]))]


class PiecewiseLogistic(Predictive):
    """For each row, a quantile function that is piecewise linear in the logit of the level.

    Past the outermost knots, the tails are generalised Pareto.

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
        # BLAS would round a row differently by how many came with it.
        weighted = np.einsum("ij,jk->ik", self._knots, SQUARE_WEIGHTS)
        return self._scale * np.sqrt(np.einsum("ij,ij->i", weighted, self._knots))

    def parameters(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.mean, self._scale, self._knots

    def _take(self, rows: np.ndarray) -> "PiecewiseLogistic":
        return PiecewiseLogistic(*(array[rows] for array in self.parameters()))

    def _with_rows(self, rows: np.ndarray, other: Predictive) -> Predictive:
        if not isinstance(other, PiecewiseLogistic):
            return super()._with_rows(rows, other)
        for ours, theirs in zip(self.parameters(), other.parameters(), strict=True):
            ours[rows] = theirs
        return self

    def _is_bounded(self) -> np.ndarray:
        return np.isfinite(self._scale)

    def _piece(self, piece: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first knot and the rise of a piece: one for all rows, or one for each."""
        rows = np.arange(len(self._knots)) if np.ndim(piece) else slice(None)
        first = self._knots[rows, piece]
        return first, self._knots[rows, piece + 1] - first

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        piece, along = _locate(q)
        first, rise = self._piece(piece)
        with np.errstate(over="ignore", invalid="ignore"):
            offset = self._scale * (first + rise * along)
        unbounded = np.where(q == 0.5, 0.0, np.copysign(np.inf, q - 0.5))
        return self.mean + np.where(np.isinf(self._scale), unbounded, offset)

    def _logit_and_slope(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logit of the cdf, and the slope of the piece in which `y` falls."""
        with np.errstate(over="ignore", invalid="ignore"):
            standardised = (y - self.mean) / self._scale
            piece = np.zeros(standardised.shape, dtype=np.intp)
            for knot in range(1, KNOTS - 1):
                piece += standardised > self._knots[:, knot]
            first, rise = self._piece(piece)
            slope = rise / WIDTHS[piece]
            logit = unstretched(LOGITS[piece] + (standardised - first) / slope)
        return np.where(np.isinf(self._scale) & ~np.isnan(y), 0.0, logit), slope

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        logit, _ = self._logit_and_slope(y)
        odds = np.exp(-np.abs(logit))
        return np.where(logit < 0, odds, 1.0) / (1 + odds)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        logit, slope = self._logit_and_slope(y)
        size = np.abs(logit)
        log_stretch = TAIL_SHAPE * np.maximum(size - LOGITS[-1], 0)
        return -size - 2 * np.log1p(np.exp(-size)) - log_stretch - np.log(slope * self._scale)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return self._quantile(generator.random((n, len(self.mean))))


def predictive_of(results: np.ndarray, noise: bool = True) -> Any:
    """The kernel's results as a distribution of observations, or of the curve."""
    predictive = PiecewiseLogistic(results[:, MEAN].copy(), results[:, SCALE], results[:, :KNOTS])
    if noise:
        return predictive
    std = predictive.std
    np.multiply(std, np.sqrt(results[:, CURVE_SHARE]), out=std, where=np.isfinite(std))
    return StudentT(predictive.mean, std, np.full(len(results), math.inf))


class OnePiecewiseLogistic(OneRow):
    """One such row, whose interval is worked out in plain floats: arrays take ten times as long."""

    _table: PiecewiseLogistic

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        ends = _locate_ends(float(check_level(level)))
        _, scales, each = self._table.parameters()
        scale, knots = scales.item(), each[0].tolist()
        if scale == math.inf:
            return -scale, scale
        lower, upper = (
            self.mean + scale * (knots[piece] + (knots[piece + 1] - knots[piece]) * along)
            for piece, along in ends
        )
        return lower, upper
