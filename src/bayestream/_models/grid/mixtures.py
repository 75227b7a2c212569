"""A block of rows, each with its own mixture over cells."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayestream._distributions.families import Additive, Family
from bayestream._distributions.search import ROUNDING, count_quantiles, find_roots

# Components worked on at once: 1 MiB an array, so that temporaries stay in the cache.
BLOCK_COMPONENTS = 2**17
# Newton's method squares its error, so a step under this share of the noise leaves only rounding.
_LAST_STEP = 1e-7


@dataclass(frozen=True)
class Mixtures:
    """The components of all the rows, end to end. No result for a row depends on the others.

    Methods that take `owners` answer one query for each entry, about the row that it names.

    Attributes:
        family: The distribution of a component.
        counts: How many components each row has.
        log_weights: For each component, its cell's log-probability.
        predictors: Its linear predictor.
        noise: Its noise's standard deviation, or one for all.
    """

    family: Family
    counts: np.ndarray
    log_weights: np.ndarray
    predictors: np.ndarray
    noise: np.ndarray

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def weights(self) -> np.ndarray:
        return np.exp(self.log_weights)

    def spans(self) -> Iterator[slice]:
        """Where each row's components are."""
        return map(slice, self.starts.tolist(), (self.starts + self.counts).tolist())

    def noise_at(self, index: Any) -> np.ndarray:
        return self.noise[index] if self.noise.ndim else self.noise

    def _extremes(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's least and greatest of one value a component."""
        return np.minimum.reduceat(values, self.starts), np.maximum.reduceat(values, self.starts)

    def moments(self, noise: bool) -> np.ndarray:
        """The rows' means and standard deviations: of an observation, or else of the curve."""
        means = self.family.mean(self.predictors)
        mean = np.add.reduceat(self.weights * means, self.starts)
        gaps = means - np.repeat(mean, self.counts)
        spread = self.weights * gaps * gaps
        if noise:
            spread += self.weights * self.family.variance(self.predictors, self.noise)
        return np.array([mean, np.sqrt(np.add.reduceat(spread, self.starts))])

    def pooled(self, step: float) -> "Mixtures":
        """Nearly the same mixtures, with one component for all within a `step` of `distance`."""
        rows = np.repeat(np.arange(len(self.counts)), self.counts)
        bins = np.floor(self.family.distance(self.predictors, self.noise) / step)
        keys = np.array(np.broadcast_arrays(bins, self.noise, rows))
        order = np.lexsort(keys)
        firsts = np.flatnonzero(np.diff(keys[:, order], prepend=np.nan).any(axis=0))
        weights = np.add.reduceat(self.weights[order], firsts)
        centres = np.add.reduceat((self.weights * self.predictors)[order], firsts) / weights
        counts, noise = np.bincount(rows[order[firsts]]), self.noise_at(order[firsts])
        return Mixtures(self.family, counts, np.log(weights), centres, noise)

    def _answer(
        self, points: np.ndarray, owners: np.ndarray, reduce: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """Pair each point with every component of its row, a block at a time, and reduce."""
        answers = np.empty(len(points))
        step = max(BLOCK_COMPONENTS // int(self.counts.max()), 1)
        for start in range(0, len(points), step):
            part = slice(start, start + step)
            counts = self.counts[owners[part]]
            starts = np.cumsum(counts) - counts
            index = np.repeat(self.starts[owners[part]] - starts, counts)
            index += np.arange(len(index))
            paired = np.repeat(points[part], counts)
            arguments = paired, self.predictors[index], self.noise_at(index)
            answers[part] = reduce(arguments, index, starts, counts)
        return answers

    def cdf(self, points: np.ndarray, owners: np.ndarray) -> np.ndarray:
        def reduce(arguments: Any, index: Any, starts: Any, _: Any) -> np.ndarray:
            return np.add.reduceat(self.weights[index] * self.family.cdf(*arguments), starts)

        # Dividing by the weights' own sum makes the last value 1, whatever was rounded or left out.
        return self._answer(points, owners, reduce) / self._totals[owners]

    @cached_property
    def _totals(self) -> np.ndarray:
        return np.add.reduceat(self.weights, self.starts)

    def logpdf(self, points: np.ndarray, owners: np.ndarray) -> np.ndarray:
        def reduce(arguments: Any, index: Any, starts: Any, counts: Any) -> np.ndarray:
            logs = self.log_weights[index] + self.family.logpdf(*arguments)
            tops = np.maximum.reduceat(logs, starts)
            sums = np.add.reduceat(np.exp(logs - np.repeat(tops, counts)), starts)
            return np.where(tops == -math.inf, tops, tops + np.log(sums))

        return self._answer(points, owners, reduce)

    def quantile(self, levels: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """For each level, the least outcome whose cdf reaches it."""
        family = self.family
        if isinstance(family, Additive):
            return self._solve(family, levels, owners)
        if family.support.highest == 1:
            no = self.cdf(np.zeros(len(levels)), owners)
            return ((no < levels * ROUNDING) | (levels == 1)).astype(np.float64)
        mean, std = self.moments(noise=True)[:, owners]
        guesses = mean + std * special.ndtri(levels)
        return count_quantiles(lambda y, at: self.cdf(y, owners[at]), levels, guesses)

    def _solve(self, family: Additive, levels: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Newton's method, from the quantile of one component with the mixture's moments."""
        standard = family.standard_quantile(levels)
        least, most = (ends[owners] for ends in self._extremes(self.predictors))
        noises = self._extremes(np.broadcast_to(self.noise, self.predictors.shape))
        narrowest, widest = (ends[owners] for ends in noises)
        lower = least + np.minimum(narrowest * standard, widest * standard)
        upper = most + np.maximum(narrowest * standard, widest * standard)
        mean, std = self.moments(noise=True)[:, owners]

        def excess(points: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            rows = owners[at]
            return self.cdf(points, rows) - levels[at], np.exp(self.logpdf(points, rows))

        start = np.fmin(np.fmax(mean + std * standard, lower), upper)
        return find_roots(excess, start, lower, upper, _LAST_STEP * narrowest)

    def draw(self, n: int, generator: np.random.Generator, noise: bool) -> np.ndarray:
        """Draws of shape (n, rows)."""
        chosen = np.empty((n, len(self.counts)), dtype=np.intp)
        for row, span in enumerate(self.spans()):
            summed = np.cumsum(self.weights[span])
            chosen[:, row] = span.start + np.searchsorted(summed, summed[-1] * generator.random(n))
        if noise:
            return self.family.draw(self.predictors[chosen], self.noise_at(chosen), generator)
        return self.family.mean(self.predictors[chosen])
