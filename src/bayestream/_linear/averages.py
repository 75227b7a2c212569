"""Average effects: the mean outcome of some rows under two settings, compared by the delta method.

With ηᵢ the curve at row i and μ(η) the mean outcome there, each average is m = mean μ(ηᵢ). Its
error is that of the linear combination mean μ′(ηᵢ) ηᵢ. The rows themselves count as given.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayestream._distributions.anytime import Difference
from bayestream._distributions.lift import Lift
from bayestream._distributions.quadrature import hermite
from bayestream._formula.rows import Rows
from bayestream._linear.queries import weighted_sum
from bayestream._linear.solution import Solution

# Nodes of Gauss-Hermite quadrature, and the step of a central difference.
_NODES, _STEP = 21, 1e-5


class Response(NamedTuple):
    """How the outcome follows from the curve.

    Attributes:
        inverse: Takes the curve's scale to the outcome's; None if they are the same.
        noise: The variance of a Normal noise that is added before that, or 0.
    """

    inverse: Callable[[np.ndarray], np.ndarray] | None = None
    noise: float = 0.0

    def means(self, curve: np.ndarray, variances: np.ndarray | float) -> np.ndarray:
        """μ at each value of the curve, which has a Normal spread besides the noise."""
        if self.inverse is None:
            return curve
        spreads = np.sqrt(variances + self.noise)
        nodes, weights = hermite(_NODES if np.any(spreads) else 1)
        parts = (
            w * self.inverse(curve + node * spreads) for node, w in zip(nodes, weights, strict=True)
        )
        return np.asarray(sum(parts))


class _Average:
    """The mean outcome of complete rows, with its derivatives by each row's curve and the noise."""

    def __init__(self, solution: Solution, rows: Rows, response: Response) -> None:
        curve, variances = solution.means(rows), np.zeros(len(rows))
        if response.inverse is not None and solution.design.groups:
            # What a level's rows leave unknown of its effect does not average out through a link.
            for block, query in solution.queries(rows):
                local = solution.loadings_for(query).local
                parts = (np.square(local[place].values).sum(axis=1) for place in query.members)
                variances[block.rows] = solution.variance * sum(parts)
        self.value = float(response.means(curve, variances).mean())
        self.slopes, self.by_log_noise = np.full(len(rows), 1 / len(rows)), 0.0
        if response.inverse is not None:
            above, below = (response.means(curve + step, variances) for step in (_STEP, -_STEP))
            self.slopes *= (above - below) / (2 * _STEP)
            noisier = response.means(curve, variances + _STEP * response.noise).mean()
            self.by_log_noise = float(noisier - self.value) / _STEP


def average_effect(
    solution: Solution,
    cases: tuple[Rows, Rows],
    response: Response,
    relative: bool,
    count: float | None,
) -> Difference:
    """The first rows' mean outcome less the second's, or that as a share of the second's.

    `count` is the rows learned, as `Difference` takes it.
    """
    pairs = [(rows, _Average(solution, rows, response)) for rows in cases]
    top, bottom = (average.value for _, average in pairs)

    def combination(value: float, *multiples: float) -> Difference:
        query = weighted_sum(
            (query, multiple * average.slopes[block.rows])
            for (rows, average), multiple in zip(pairs, multiples, strict=True)
            for block, query in solution.queries(rows)
        )
        found = solution.distribution(solution.loadings_for(query, total=True))
        by_noise = np.dot(multiples, [average.by_log_noise for _, average in pairs])
        spread = by_noise * math.sqrt(2 / solution.degrees) if by_noise else 0.0
        scale, degrees = math.hypot(found.scale[0], spread), float(found.degrees_of_freedom[0])
        return Difference(value, scale, degrees, count)

    if not (math.isfinite(top) and math.isfinite(bottom)) or (relative and not bottom):
        return Difference(math.nan, math.inf, 0.0, count)
    if not relative:
        return combination(top - bottom, 1.0, -1.0)
    ratio = top / bottom
    lift, further = (
        combination(ratio - 1, 1 / bottom, -own / bottom) for own in (ratio, ratio + 1)
    )
    v = combination(0.0, 0.0, 1 / bottom).scale ** 2
    c = (further.scale**2 - lift.scale**2 - v) / 2
    return (
        Lift(lift, c, v, count) if math.isfinite(c) else Difference(ratio - 1, math.inf, 0.0, count)
    )
