"""The continuous ranked probability score of mixtures: the integral of (cdf - [y ≤ x])²."""

import numpy as np

from bayestream._distributions.families import Additive
from bayestream._models.grid.mixtures import Mixtures

# Cells this close, in spreads of the target, count as one: the score moves by under 1e-4 of itself.
_POOL = 1 / 32
# The first pieces end at these quantiles. Past the outer ones the integrand is under 1e-14.
_LEVELS = np.array([1e-7, 0.25, 0.75, 1 - 1e-7])
# The integrand is monotone on a piece, so its width times its rise bounds the error there. Pieces
# are halved until that bound is this share of the score; Simpson's rule then does far better.
_TOLERANCE = 2e-3
# Counts are summed term by term over a piece of up to this width, unless it adds next to nothing.
_SHORT, _NEGLIGIBLE = 8, 1e-9


def crps(mixtures: Mixtures, outcomes: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """The score of each finite outcome under its row's mixture."""
    mixtures = mixtures.pooled(_POOL)
    counts = not isinstance(mixtures.family, Additive)
    queries = np.arange(len(outcomes))
    marks = mixtures.quantile(np.tile(_LEVELS, len(owners)), np.repeat(owners, len(_LEVELS)))
    marks = marks.reshape(len(owners), -1)
    # For counts the integral is a sum over whole numbers, once the outcome is moved up to one.
    cut = np.ceil(outcomes) if counts else outcomes
    scores = np.zeros(len(outcomes))
    if counts:
        scores += (cut - outcomes) * (1 - 2 * mixtures.cdf(outcomes, owners))
    # Under the true score: the integrand is at least 1/16 between the quartiles and the outcome.
    size = (np.maximum(marks[:, 2], cut) - np.minimum(marks[:, 1], cut)) / 16
    ends = np.sort(np.column_stack([marks, cut]), axis=1)
    if counts:
        ends = np.column_stack([ends, ends[:, -1] + 1])
    heights = mixtures.cdf(ends.ravel(), np.repeat(owners, ends.shape[1])).reshape(ends.shape)
    query = np.repeat(queries, ends.shape[1] - 1)
    left, right = ends[:, :-1].ravel(), ends[:, 1:].ravel()
    at_left, at_right = heights[:, :-1].ravel(), heights[:, 1:].ravel()
    while len(query):
        width, past = right - left, left >= cut[query]
        middle = np.floor(left + width / 2) if counts else left + width / 2
        at_middle = mixtures.cdf(middle, owners[query])
        first, centre, last = ((value - past) ** 2 for value in (at_left, at_middle, at_right))
        bound = width * abs(last - first)
        split = bound > _TOLERANCE * size[query]
        area = width * (first + 4 * centre + last) / 6
        if counts:
            split |= (width <= _SHORT) & (bound > _NEGLIGIBLE)
            area = _sum_of_parabola(width, middle - left, first, centre, last)
        split &= (left < middle) & (middle < right)
        scores += np.bincount(query[~split], area[~split], len(scores))
        query = np.tile(query[split], 2)
        left, right = _halves(left, middle, right, split)
        at_left, at_right = _halves(at_left, at_middle, at_right, split)
    return scores


def _halves(
    left: np.ndarray, middle: np.ndarray, right: np.ndarray, split: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    return np.append(left[split], middle[split]), np.append(middle[split], right[split])


def _sum_of_parabola(
    width: np.ndarray, inner: np.ndarray, first: np.ndarray, centre: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """The sum over 0, 1, … width - 1 of the parabola with these values at 0, inner and width."""
    share = inner / width
    bulge = (centre - first - share * (last - first)) / (share * (1 - share))
    straight = width * first + (width - 1) * (last - first) / 2
    return np.where(width > 1, straight + bulge * (width - 1 / width) / 6, width * first)
