"""What it costs that the groups' variances are estimated, from what may be only a few groups.

Intervals get the degrees of freedom of Satterthwaite (1946), as in lmerTest. They are also widened
by how far the mean would move with the variances (Kass and Steffey 1989), except under a flat
prior, whose standard errors are lme4's.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayestream._linear.fit import NUDGE, Fit
from bayestream._linear.loadings import Loadings

# With this many levels in every factor, the doubt would widen a 95% interval by under 0.7%.
_MANY_LEVELS = 200
# No parameter's standard error is taken as more than about 3: past that a slope says nothing.
_LEAST_CURVATURE = 0.25
# A column with less than this share of its squares within the levels varies only between them.
_BETWEEN = 1e-9


class Doubt:
    """Derivatives with respect to the variances, from fits at which each in turn is nudged."""

    def __init__(self, fit: Fit, widens: bool) -> None:
        self._fit, self._widens = fit, widens
        self._neighbours: list[Fit] = []
        levels = _spare_levels(fit)
        if not levels or min(levels) >= _MANY_LEVELS or math.isinf(fit.variance):
            return
        # Satterthwaite's rule goes by slopes, and near a variance of zero it can fall far below
        # what the levels alone give.
        self._least_degrees = max(min(levels), 1)
        own = fit.equations.variances.of_factors
        curvatures, directions = np.linalg.eigh(fit.hessian[own, own])
        self._steps = directions * np.sqrt(2 / np.maximum(curvatures, _LEAST_CURVATURE)) / NUDGE
        self._neighbours = fit.neighbours[: len(curvatures)]
        changes = [neighbour.variance - fit.variance for neighbour in self._neighbours]
        self._noise_drift = changes @ self._steps

    def loadings(self, under: Callable[[Fit], Loadings]) -> Loadings:
        """The fit's own loadings, with their drift and the doubt of their mean."""
        loadings = under(self._fit)
        if not self._neighbours:
            return loadings
        variances, changes = self._fit.variance * loadings.variances, []
        for neighbour in self._neighbours:
            nudged = under(neighbour)
            change = neighbour.variance * nudged.variances - variances
            changes.append([nudged.mean - loadings.mean, change])
        moves, drift = np.moveaxis(np.array(changes), 0, -1) @ self._steps
        if self._widens:
            shared = np.hstack([loadings.shared, moves / math.sqrt(self._fit.variance)])
            loadings = replace(loadings, shared=shared)
        return replace(loadings, drift=drift)

    def degrees(self, loadings: Loadings, noise: bool, of_noise: float) -> np.ndarray:
        """Each row's degrees of freedom, given those of the noise's variance."""
        if not self._neighbours:
            return np.full(len(loadings), of_noise)
        drift = np.square(loadings.drift + noise * self._noise_drift).sum(axis=1)
        totals = np.square(self._fit.variance * (loadings.variances + noise))
        with np.errstate(divide="ignore"):
            degrees = 1 / (1 / of_noise + drift / np.where(totals > 0, 2 * totals, np.inf))
        bounded: np.ndarray = np.maximum(degrees, np.minimum(self._least_degrees, of_noise))
        return bounded


def _spare_levels(fit: Fit) -> list[int]:
    """For each factor, its levels less the fixed columns that never vary within one."""
    equations, largest = fit.equations, fit.equations.largest
    if largest is None:
        return []
    fixed = slice(1, 1 + len(equations.penalties))
    squares, sums = np.diagonal(equations.products), [(largest.own[0, 0], largest.full[0, fixed])]
    for place, columns in equations.others:
        firsts = slice(columns.start, columns.stop, len(fit.roots[place]))
        sums.append((squares[firsts], equations.products[fixed, firsts]))
    # Smooths are shrunk to a few degrees of freedom, however many columns they have.
    counted = (equations.variances.owners < 0) & (squares[fixed] > 0)
    spare = []
    for own, cross in sums:
        within = squares[fixed] - np.square(cross) @ (1 / np.where(own > 0, own, np.inf))
        between = counted & (within < _BETWEEN * squares[fixed])
        spare.append(int(np.count_nonzero(own) - between.sum()))
    return spare
