"""One linear predictor, solved from a quadratic summary under the prior that the summary asks for.

`General` takes any design, by the code that `Regression` uses. `Dense` gives the same answers for
plain columns under the default prior, with so little overhead that a replay can refit often.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np
from scipy import special
from scipy.linalg import lapack

from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.centring import centring_of
from bayestream._linear.columns import columns_of
from bayestream._linear.default_prior import column_scales, penalties_for, terms_of
from bayestream._linear.solution import Solution
from bayestream._linear.summary import Summary
from bayestream._linear.tuning import Prior, Tuning, tune
from bayestream._models.glm.kernels.beliefs import WORK_ROWS, Belief, Regressors, fill_moments
from bayestream._models.glm.kernels.products import STAGED_ROWS, add_products

# Added to each column's squares, as a share of them, so that rounding cannot make a pivot negative.
_ROUNDING = 1e-14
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


class Estimate(ABC):
    """The Normal belief about one predictor that a summary gives.

    Args:
        summary: The rows, each weighted by its curvature.
        spreads: The same rows under their own weights, which set the columns' scales.
        prior: That of the plain columns.
        unit: The variance that the prior's variances are measured against.
        tuned_on: The summary that chooses the prior, if it is another.
    """

    def __init__(
        self,
        summary: Summary,
        spreads: Summary,
        prior: Prior,
        unit: float,
        tuned_on: Summary | None = None,
    ) -> None:
        self.design, self.summary, self._spreads = summary.design, summary, spreads
        self._prior, self._unit, self._tuned_on = prior, unit, tuned_on or summary
        self._start: Tuning | None = None

    @cached_property
    def tuning(self) -> Tuning:
        summary, start, self._start = self._tuned_on.scaled(self._unit), self._start, None
        # With no prior there is nothing to scale, and what is known depends on the curvatures.
        spreads = None if self._prior == "flat" else self._spreads
        return tune(summary, self._prior, self._unit, start=start, shape=spreads)

    @cached_property
    def solution(self) -> Solution:
        is_own = self._tuned_on is self.summary
        summary = self.tuning.problem.summary if is_own else self.summary.scaled(self._unit)
        return Solution(summary, self.tuning)

    def applied_to(self, summary: Summary) -> Self:
        """The belief that another summary gives under this one's prior."""
        other = type(self)(summary, self._spreads, self._prior, self._unit, self._tuned_on)
        vars(other).update({k: v for k, v in vars(self).items() if k in ("tuning", "_penalties")})
        return other

    @abstractmethod
    def moments(self, rows: Expanded) -> np.ndarray:
        """The mean and the variance at each row, offsets included. The design may be wider."""

    @abstractmethod
    def loadings(self, rows: Expanded) -> np.ndarray:
        """How each row depends on the independent Normals that all rows share."""


class General(Estimate):
    def after(self, earlier: Estimate | None) -> "General":
        """This estimate, with its search for the prior started where an earlier one's ended."""
        self._start = earlier.tuning if isinstance(earlier, General) else None
        return self

    def moments(self, rows: Expanded) -> np.ndarray:
        curve = self.solution.predict(rows.rows, noise=False)
        widening = widening_for(curve.degrees_of_freedom)
        return np.array([curve.mean, np.square(curve.scale * widening)])

    def loadings(self, rows: Expanded) -> np.ndarray:
        return self.solution.loadings(rows.rows).shared * math.sqrt(self._unit)


def widening_for(degrees: np.ndarray) -> np.ndarray:
    """What gives a Normal the 95% interval of a Student-t, as the doubt about few groups asks."""
    widening, few = np.ones(len(degrees)), np.isfinite(degrees)
    widening[few] = special.stdtrit(degrees[few], 0.975) / special.ndtri(0.975)
    return widening


class Dense(Estimate):
    @cached_property
    def _penalties(self) -> np.ndarray:
        products, unit = self._tuned_on.products[:-1, :-1], self._unit
        columns, weight = _terms_and_scales(self._spreads), self._tuned_on.weight
        return penalties_for(products * unit, *columns, weight * unit, unit, tolerance=0).penalties

    @cached_property
    def mean_and_root(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the raw columns' coefficients."""
        summary, size = self.summary, self.design.size
        products = summary.products[:-1, :-1] * self._unit
        diagonal = self._penalties + _ROUNDING * products.diagonal()[:size]
        system = products[:size, :size] + np.diag(diagonal)
        upper, failed = lapack.dpotrf(system, clean=True)
        if failed:
            raise np.linalg.LinAlgError("The equations are not positive definite.")
        root = lapack.dtrtri(upper)[0]
        mean = root @ (products[size, :size] @ root)
        if self.design.has_intercept:
            mean[0] += summary.centres[size] - summary.centres[:size] @ mean
            root[0] -= summary.centres[:size] @ root
        return mean, root * math.sqrt(self._unit)

    def under(self, design: Design) -> "Estimate":
        if design is self.design:
            return self
        parts = self._tuned_on.widened(design), self._spreads.widened(design)
        wider = estimate_of(*parts, self._prior, self._unit)
        is_own = self._tuned_on is self.summary
        return wider if is_own else wider.applied_to(self.summary.widened(design))

    def moments(self, rows: Expanded) -> np.ndarray:
        if rows.design is not self.design:
            return self.under(rows.design).moments(rows)
        moments = np.empty((2, len(rows.rows)))
        # A belief has its own workspace, so threads cannot share one.
        fill_moments(new_belief(*self.mean_and_root), rows.regressors, *moments)
        return moments

    def loadings(self, rows: Expanded) -> np.ndarray:
        return rows.matrix[:, : self.design.size] @ self.mean_and_root[1]


@lru_cache(maxsize=4)
def _terms_and_scales(spreads: Summary) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: its term, its scale, and whether it has been anything but zero."""
    design, squares = spreads.design, spreads.products.diagonal()[:-2]
    averages, centres = spreads.averages[:-2], spreads.centres[:-2]
    deviations = np.sqrt(np.maximum(squares / spreads.weight - averages**2, 0))
    scales = column_scales(design, centres + averages, deviations)
    return terms_of(design), scales, (squares > 0) | (centres != 0)


def estimate_of(
    summary: Summary, spreads: Summary, prior: Prior, unit: float, earlier: Estimate | None = None
) -> Estimate:
    if prior == "auto" and summary.weight > 0 and is_dense(summary.design):
        return Dense(summary, spreads, prior, unit)
    return General(summary, spreads, prior, unit).after(earlier)
