"""One linear predictor, solved by the linear engine from a summary of quadratic approximations."""

import math
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy import special

from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.centring import centring_of
from bayestream._linear.columns import columns_of
from bayestream._linear.prior import LinearPrior
from bayestream._linear.queries import Query
from bayestream._linear.solution import Solution
from bayestream._linear.summary import Summary
from bayestream._models.glm.kernels.beliefs import WORK_ROWS, Belief, Regressors, fill_moments
from bayestream._models.glm.kernels.products import STAGED_ROWS, add_products

# Sums are moved to new centres once a mean is this many standard deviations from its own.
_FAR_CENTRE = 30.0


class Expanded:
    """Rows that are used many times over. The matrix is made when it is first asked for."""

    def __init__(self, rows: Rows) -> None:
        self.rows, self.design = rows, rows.design

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.rows.expanded().matrix

    @cached_property
    def regressors(self) -> Regressors:
        return plain_regressors(self.matrix, np.array(self.rows.offsets))


def plain_regressors(matrix: np.ndarray, bases: np.ndarray) -> Regressors:
    count = len(matrix)
    return Regressors(matrix, bases, np.empty((count, 0), np.intp), np.empty((count, 0, 0)))


def new_belief(mean: np.ndarray, root: np.ndarray, levels: int = 0, effects: int = 0) -> Belief:
    """A belief of its own, with room for some levels whose effects are all standard Normals."""
    width = padded(max(*root.shape, effects, 1))
    own = aligned_zeros(len(root), width)
    own[:, : root.shape[1]] = root
    means, pulls = np.zeros((levels, effects)), np.zeros((levels, effects, len(mean)))
    roots = np.tile(np.eye(effects), (levels, 1, 1))
    return Belief(mean.copy(), own, means, pulls, roots, aligned_zeros(WORK_ROWS, width))


@lru_cache(maxsize=16)
def is_dense(design: Design) -> bool:
    """Whether centring is all that its columns need."""
    if design.groups or design.smooths or design.gaps or not design.size:
        return False
    return not len(columns_of(design).products)


class Products:
    """Sums that grow in place, about the centres of a summary whose design `is_dense`."""

    def __init__(self, like: Summary) -> None:
        self._like, width = like, padded(like.design.size + 2)
        work = aligned_zeros(width + STAGED_ROWS + 1, width)
        work[-1, : len(like.centres)] = like.centres
        self._work = work[:width], work[width:-1], work[-1]

    def add(self, matrix: np.ndarray, weights: np.ndarray, targets: np.ndarray) -> None:
        add_products(*self._work, self._like.design.size, matrix, weights, targets)

    def summary(self) -> Summary:
        """Of the added rows alone."""
        size = len(self._like.centres)
        return replace(self._like, products=self._work[0][:size, :size].copy())


def added(summary: Summary, rows: Expanded, weights: np.ndarray, targets: np.ndarray) -> Summary:
    """The summary with more rows, under these weights and targets."""
    design, size = summary.design, summary.design.size
    if not (weights > 0).any():
        return summary
    if not is_dense(design):
        return summary + Summary.of(rows.rows, weights, targets)
    atoms, like = centring_of(design).atoms, summary
    if not summary.weight:
        # Any one row is near enough to the means, and leaves a constant column exactly 0.
        row, centres = np.argmax(weights), np.zeros(size + 2)
        centres[atoms] = np.append(rows.matrix[row, :size], targets[row])[atoms]
        like = replace(summary, centres=centres)
    sums = Products(like)
    sums.add(rows.matrix, weights, targets)
    both = sums.summary()
    np.add(both.products, summary.products, out=both.products)
    shifts, squares = both.averages[atoms], both.products[atoms, atoms] / both.weight
    if (shifts**2 > squares * (1 - _FAR_CENTRE**-2)).any():
        return summary + Summary.of(rows.rows, weights, targets)
    return both


class Estimate:
    """The Normal belief about one predictor that a summary gives.

    Args:
        summary: The rows, each weighted by its curvature.
        spreads: The same rows under their own weights, which set the columns' scales.
        prior: That of the plain columns.
        unit: The variance that the prior's variances are measured against.
        start: Variance components to search from.
        components: Variance components to hold.
    """

    def __init__(
        self,
        summary: Summary,
        spreads: Summary,
        prior: LinearPrior,
        unit: float,
        start: np.ndarray | None = None,
        components: np.ndarray | None = None,
    ) -> None:
        self.design, self.summary, self._spreads = summary.design, summary, spreads
        self._prior, self._unit = prior, unit
        known = summary.scaled(unit), replace(prior, variance=unit)
        self.solution = Solution(*known, start=start, components=components, unweighted=spreads)

    def applied_to(self, summary: Summary) -> Self:
        """The belief that another summary gives under this one's variance components."""
        given = summary, self._spreads, self._prior, self._unit
        return type(self)(*given, components=self.solution.components)

    def moments(self, rows: Expanded) -> np.ndarray:
        """The mean and the variance at each row, offsets included. The design may be wider."""
        curve = self.solution.predict(rows.rows, noise=False)
        widening = widening_for(curve.degrees_of_freedom)
        return np.array([curve.mean, np.square(curve.scale * widening)])

    def loadings(self, rows: Expanded) -> np.ndarray:
        """How each row depends on the independent Normals that all rows share."""
        return self.solution.loadings(rows.rows).shared * math.sqrt(self._unit)


def widening_for(degrees: np.ndarray) -> np.ndarray:
    """What gives a Normal the 95% interval of a Student-t, as the doubt about few groups asks."""
    widening, few = np.ones(len(degrees)), np.isfinite(degrees)
    widening[few] = special.stdtrit(degrees[few], 0.975) / special.ndtri(0.975)
    return widening


class Dense(Estimate):
    """One of plain columns under the default prior, whose rows need no centring to be used."""

    @cached_property
    def mean_and_root(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the raw columns' coefficients."""
        raw = np.eye(self.design.size)
        raw[0] -= self.solution.centres[:-1]
        found = self.solution.loadings_for(Query(raw))
        return found.mean, found.shared * math.sqrt(self._unit)

    def moments(self, rows: Expanded) -> np.ndarray:
        if rows.design is not self.design:
            return super().moments(rows)
        moments = np.empty((2, len(rows.rows)))
        # A belief has its own workspace, so threads cannot share one.
        fill_moments(new_belief(*self.mean_and_root), rows.regressors, *moments)
        return moments

    def loadings(self, rows: Expanded) -> np.ndarray:
        return rows.matrix[:, : self.design.size] @ self.mean_and_root[1]


def estimate_of(
    summary: Summary,
    spreads: Summary,
    prior: LinearPrior,
    unit: float,
    earlier: Estimate | None = None,
) -> Estimate:
    if prior.name == "auto" and summary.weight > 0 and is_dense(summary.design):
        return Dense(summary, spreads, prior, unit)
    return Estimate(summary, spreads, prior, unit, earlier and earlier.solution.components)
