"""What a grid expects of new rows: for each, the mixture over all its cells."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from bayestream._distributions.predictive import Predictive, check_level, checked_draws
from bayestream._distributions.search import ROUNDING
from bayestream._models.grid.crps import crps
from bayestream._models.grid.forecasts import Forecasts
from bayestream._models.grid.mixtures import Mixtures

# Takes mixtures, values, and in rising order the row of the mixtures that each value is for.
Query = Callable[[Mixtures, np.ndarray, np.ndarray], np.ndarray]


class Observations(Predictive):
    """The distribution of a new observation at each row. Nothing is worked out until asked for."""

    _noise: ClassVar[bool] = True

    def __init__(self, forecasts: Forecasts) -> None:
        self._forecasts = forecasts

    @cached_property
    def _moments(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._forecasts.moments(self._noise)

    @property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._moments[0]

    @property
    def std(self) -> np.ndarray:
        return self._moments[1]

    def _ask(self, query: Query, values: Any, every_cell: bool = False) -> np.ndarray:
        """Answer in one pass for values that broadcast against the rows. NaN gives NaN."""
        shape = np.broadcast_shapes(np.shape(values), (len(self._forecasts),))
        # One row takes any number of values along the last dimension too.
        table = np.broadcast_to(values, shape).reshape(-1, max(len(self._forecasts), 1))
        answers = np.full(table.shape, np.nan)
        least = -math.inf if every_cell else self._forecasts.negligible
        with np.errstate(all="ignore"):
            for rows, mixtures in self._forecasts.blocks(least):
                owners, layers = np.nonzero(~np.isnan(table[:, rows].T))
                if len(owners):
                    places = layers, rows[owners]
                    answers[places] = query(mixtures, table[places], owners)
        return answers.reshape(shape)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        tail = check_level(level)
        lower, upper = self._quantile(np.array([[tail], [1 - tail]]))
        return lower, upper

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        return self._ask(Mixtures.quantile, q)

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return self._ask(Mixtures.cdf, y)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        # Far out in a tail, the density comes from cells of next to no weight.
        return self._ask(Mixtures.logpdf, y, every_cell=True)

    def _crps(self, y: np.ndarray) -> np.ndarray:
        scores = self._ask(crps, np.where(np.isinf(y), np.nan, y))
        return np.where(np.isinf(y), math.inf, scores)

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        # A grid's band is never infinite, and to check would cost more than the draws.
        return self._sample(checked_draws(n, len(self._forecasts)), np.random.default_rng(seed))

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        draws = np.full((n, len(self._forecasts)), np.nan)
        with np.errstate(all="ignore"):
            for rows, mixtures in self._forecasts.blocks(self._forecasts.negligible):
                draws[:, rows] = mixtures.draw(n, generator, self._noise)
        return draws


class Curve(Observations):
    """The distribution of the target's expected value: one value a cell, with its probability."""

    _noise = False

    def _ask_each(self, answer: Callable[..., Any], values: np.ndarray) -> np.ndarray:
        """Answer row by row, from its sorted values and the probability below each and in all."""

        def query(mixtures: Mixtures, asked: np.ndarray, owners: np.ndarray) -> np.ndarray:
            answers, means = np.empty(len(asked)), mixtures.family.mean(mixtures.predictors)
            firsts = np.searchsorted(owners, np.arange(len(mixtures.counts) + 1)).tolist()
            for span, mine in zip(mixtures.spans(), map(slice, firsts, firsts[1:]), strict=True):
                order = np.argsort(means[span])
                below = np.append(0.0, np.cumsum(mixtures.weights[span][order]))
                answers[mine] = answer(means[span][order], below / below[-1], asked[mine])
            return answers

        return self._ask(query, values)

    def _quantile(self, q: np.ndarray) -> np.ndarray:
        return self._ask_each(lambda x, below, q: x[np.searchsorted(below[1:], q * ROUNDING)], q)

    def _cdf(self, y: np.ndarray) -> np.ndarray:
        return self._ask_each(lambda x, below, y: below[np.searchsorted(x, y, "right")], y)

    def _logpdf(self, y: np.ndarray) -> np.ndarray:
        def answer(x: np.ndarray, below: np.ndarray, y: np.ndarray) -> np.ndarray:
            return np.log(below[np.searchsorted(x, y, "right")] - below[np.searchsorted(x, y)])

        return self._ask_each(answer, y)

    def _crps(self, y: np.ndarray) -> np.ndarray:
        def answer(x: np.ndarray, below: np.ndarray, y: np.ndarray) -> np.ndarray:
            spread = np.diff(x) @ (below * (1 - below))[1:-1]
            return np.abs(y[:, None] - x) @ np.diff(below) - spread

        return self._ask_each(answer, y)
