"""Average effects: the mean outcome of some rows under two settings, compared by the delta method.

With ηᵢ the curve at row i and μ(η) the mean outcome there, each average is m = mean μ(ηᵢ). Its
error is that of the linear combination mean μ′(ηᵢ) ηᵢ. Where μ depends on the noise, as for a log
target, the error of log σᵢ adds to that in the same way. The rows themselves count as given.
"""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from bayestream._distributions.anytime import Difference
from bayestream._distributions.lift import Lift
from bayestream._distributions.quadrature import hermite
from bayestream._distributions.student import StudentT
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
        log_std: In its place, the fit of a noise formula.
    """

    inverse: Callable[[np.ndarray], np.ndarray] | None = None
    noise: float = 0.0
    log_std: Solution | None = None

    def noise_at(self, rows: Rows) -> np.ndarray | float:
        return self.noise if self.log_std is None else np.exp(2 * self.log_std.means(rows.noise))

    def means(self, curve: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """μ at each value of the curve, about which there is a Normal spread."""
        if self.inverse is None:
            return curve
        spreads = np.sqrt(variances)
        nodes, weights = hermite(_NODES if np.any(spreads) else 1)
        parts = (
            w * self.inverse(curve + node * spreads) for node, w in zip(nodes, weights, strict=True)
        )
        return np.asarray(sum(parts))


class _Average:
    """The mean outcome of complete rows, with its derivatives by each row's η and log σ."""

    def __init__(self, solution: Solution, rows: Rows, response: Response) -> None:
        curve, noise = solution.means(rows), response.noise_at(rows)
        variances = np.zeros(len(rows)) + noise
        if response.inverse is not None and solution.design.groups:
            # What a level's rows leave unknown of its effect does not average out through a link.
            for block, query in solution.queries(rows):
                local = solution.loadings_for(query).local
                parts = (np.square(local[place].values).sum(axis=1) for place in query.members)
                variances[block.rows] += solution.variance * sum(parts)
        means = response.means(curve, variances)
        self.rows, self.value = rows, float(means.mean())
        self.by_curve, self.by_log_std = np.full(len(rows), 1 / len(rows)), np.zeros(len(rows))
        if response.inverse is not None:
            above, below = (response.means(curve + step, variances) for step in (_STEP, -_STEP))
            self.by_curve *= (above - below) / (2 * _STEP)
            noisier = response.means(curve, variances + _STEP * noise)
            self.by_log_std = 2 * (noisier - means) / (_STEP * len(rows))


def _sum_of(solution: Solution, parts: Iterable[tuple[Rows, np.ndarray]]) -> StudentT:
    """The distribution of a sum of the curve at some rows, each with its own multiple."""
    query = weighted_sum(
        (query, multiples[block.rows])
        for rows, multiples in parts
        for block, query in solution.queries(rows)
    )
    return solution.distribution(solution.loadings_for(query, total=True))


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
    averages = [_Average(solution, rows, response) for rows in cases]
    top, bottom = (average.value for average in averages)

    def combination(value: float, *multiples: float) -> Difference:
        pairs = list(zip(averages, multiples, strict=True))
        found = _sum_of(
            solution, ((average.rows, times * average.by_curve) for average, times in pairs)
        )
        if response.log_std is None:
            slope = sum(times * average.by_log_std.sum() for average, times in pairs)
            of_noise = slope / math.sqrt(2 * solution.degrees) if slope else 0.0
        else:
            slopes = ((average.rows.noise, times * average.by_log_std) for average, times in pairs)
            of_noise = _sum_of(response.log_std, slopes).scale[0]
        scale, degrees = math.hypot(found.scale[0], of_noise), float(found.degrees_of_freedom[0])
        return Difference(value, scale, degrees, count)

    if not (math.isfinite(top) and math.isfinite(bottom)) or (relative and not bottom):
        return Difference(math.nan, math.inf, 0.0, count)
    if not relative:
        return combination(top - bottom, 1.0, -1.0)
    ratio = top / bottom
    lift, further = (
        combination(ratio - 1, 1 / bottom, -value / bottom) for value in (ratio, ratio + 1)
    )
    v = combination(0.0, 0.0, 1 / bottom).scale ** 2
    c = (further.scale**2 - lift.scale**2 - v) / 2
    return (
        Lift(lift, c, v, count) if math.isfinite(c) else Difference(ratio - 1, math.inf, 0.0, count)
    )
