"""What it costs that the groups' variances are estimated, from what may be only a few levels.

Intervals get the degrees of freedom of Satterthwaite (1946), as in lmerTest. They are also widened
by how far the mean would move with the variances (Kass and Steffey 1989), except under a flat
prior, whose standard errors are lme4's. Derivatives come from fits with each parameter nudged.
"""

import math
from dataclasses import replace

import numpy as np

from bayestream._linear.loadings import Loadings
from bayestream._linear.mixed.equations import Equations
from bayestream._linear.mixed.random_effects import ConditionalPosterior
from bayestream._linear.mixed.reml import NUDGE
from bayestream._linear.queries import Query

# With this many levels in every group, a 95% interval would widen by under 0.7%.
MANY_LEVELS = 200
# No parameter's standard error is taken as more than about 3: past that a slope says nothing.
_LEAST_CURVATURE = 0.25
# A direction of X with less than this share of its squares within levels varies only between them.
_BETWEEN = 1e-9


class Satterthwaite:
    """Degrees of freedom and widening, by finite differences in θ. With no neighbours, none.

    Args:
        effects: At the estimated θ.
        neighbours: With each parameter of the groups nudged in turn.
        hessian: The REML criterion's, in those parameters.
        levels: The `spare_levels`. Near a variance of zero, the slopes would give far fewer
            degrees of freedom than these.
    """

    def __init__(
        self,
        effects: ConditionalPosterior,
        neighbours: list[ConditionalPosterior],
        hessian: np.ndarray,
        levels: int,
    ) -> None:
        self._effects, self._neighbours, self._least_degrees = effects, neighbours, max(levels, 1)
        if neighbours:
            curvatures, directions = np.linalg.eigh(hessian)
            self._steps = directions * np.sqrt(2 / np.maximum(curvatures, _LEAST_CURVATURE)) / NUDGE
            self._ratios = (
                np.array([one.fixed.variance for one in neighbours]) / effects.fixed.variance
            )

    def loadings(self, query: Query, total: bool) -> Loadings:
        """Those of a query, or of its total, with what θ's error does to mean and variance."""
        each = (effects.loadings(query) for effects in (self._effects, *self._neighbours))
        found = map(Loadings.total, each) if total else each
        loadings = next(found)
        if not self._neighbours:
            return loadings
        variances, fixed = loadings.variances, self._effects.fixed
        changes = [
            [nudged.mean - loadings.mean, ratio * nudged.variances - variances]
            for nudged, ratio in zip(found, self._ratios, strict=True)
        ]
        moves, variance_slopes = np.moveaxis(np.array(changes), 0, -1) @ self._steps
        if fixed.prior.name != "flat":
            shared = np.hstack([loadings.shared, moves / math.sqrt(fixed.variance)])
            loadings = replace(loadings, shared=shared)
        return replace(loadings, variance_slopes=variance_slopes)

    def degrees(self, loadings: Loadings, noise: bool, of_noise: np.ndarray) -> np.ndarray:
        """Each row's degrees of freedom, given those of the noise's variance."""
        if not self._neighbours:
            return of_noise
        totals, variance_slopes = loadings.variances + noise, loadings.variance_slopes
        variance_slopes = (
            variance_slopes + (self._ratios - 1) @ self._steps if noise else variance_slopes
        )
        relative = np.square(variance_slopes / np.where(totals > 0, totals, np.inf)[:, None]).sum(
            axis=1
        )
        with np.errstate(divide="ignore"):
            degrees = 1 / (1 / of_noise + relative / 2)
        return np.asarray(np.maximum(degrees, np.minimum(self._least_degrees, of_noise)))


def spare_levels(equations: Equations) -> int:
    """The fewest levels of any group, less the directions of X that are constant within them."""
    if (group := equations.eliminated) is None:
        return MANY_LEVELS
    fixed, rank = equations.fixed, len(equations.known) - 1
    sums = [(group.within[0, 0], group.full[0, -1 - rank : -1])]
    for place, columns in equations.others.items():
        firsts = slice(columns.start, columns.stop, len(equations.components.groups[place].free))
        sums.append((np.diagonal(equations.products)[firsts], equations.products[fixed, firsts]))
    spare = []
    for weights, cross in sums:
        spare.append(int(np.count_nonzero(weights)))
        if spare[-1] < MANY_LEVELS + rank:
            between = cross / np.where(weights > 0, weights, np.inf) @ cross.T
            spare[-1] -= int((np.linalg.eigvalsh(between) > 1 - _BETWEEN).sum())
    return min(spare)
