"""Conditional logistic regression, for a category with few yes/no rows to each level.

There maximum likelihood is biased: in matched pairs it doubles every other effect (Andersen 1973).
Given how many of its rows are yes, a level's own effect drops out of the likelihood, and row i has

    the score  yᵢ - qᵢ,        where qᵢ = P(yᵢ = 1 | Σ y = k).

With independent chances p, and φ(θ) = exp(-ikθ) Π (1 - pⱼ + pⱼ exp(iθ)),

    qᵢ = ∫ φ pᵢ exp(iθ) / (1 - pᵢ + pᵢ exp(iθ)) dθ / ∫ φ dθ.

The information is Hájek's (1964) approximation, which is exact for pairs. A working model in which
the levels are free takes a Newton step in this likelihood. Each level's own step, which that leaves
open, comes from its rows' ordinary sites, and so does its precision where that is the greater. The
conditional information alone vanishes in a level whose outcomes the other inputs explain.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import sparse, special

from bayestream._distributions.families.base import Family
from bayestream._distributions.families.sockets import INFORMATION, LEAST_SHARE, SCORE
from bayestream._distributions.search import find_roots
from bayestream._linear.summary import Summary
from bayestream._models.glm.default_prior import cauchy_precisions
from bayestream._models.glm.sketch import Sketch

# A category is conditioned on if it has over this many levels, and under so many rows to each.
_MANY_LEVELS, _FEW_ROWS = 16, 64
# The midpoint rule in θ, which is exact for up to 31 rows. With more, it need reach only so many
# standard deviations of φ.
_NODES, _REACH = (np.arange(16) + 0.5) / 16, 10.0
_FARTHEST, _ROUGHLY = 30.0, 0.01


def may_be_conditioned_on(family: Family, levels: int) -> bool:
    return family.support.highest == 1 and levels > _MANY_LEVELS


def incidental_category(sketch: Sketch) -> str | None:
    """The one to condition on, if any: that with the most levels."""
    settings, design, rows = sketch.settings, sketch.design, sketch.unweighted[0]
    if settings.prior.name != "auto" or not sketch.holds_all_rows:
        return None
    found = [
        (int(rows.used[design.columns_of(block.identity)].sum()), block.categories[0])
        for block in design.blocks
        if len(block.parts) == len(block.categories) == 1
    ]
    levels, name = max(found, default=(0, ""))
    are_small = levels > rows.weight / _FEW_ROWS
    return name if are_small and may_be_conditioned_on(settings.family, levels) else None


class Strata:
    """The levels of that category. Whole weights are repeats; others weigh a level as a whole."""

    def __init__(self, sketch: Sketch, name: str) -> None:
        codes = sketch.rows.inputs[sketch.design.inputs.position_of_codes(name)].array
        used, self._firsts, self._codes = np.unique(codes, return_index=True, return_inverse=True)
        block = next(block for block in sketch.design.blocks if block.parts == (name,))
        self._columns = sketch.design.columns_of(block.identity)[used.astype(np.intp)]
        rows = np.arange(len(codes))
        self._members = sparse.csr_array((np.ones(len(codes)), (self._codes, rows)))
        self._y, self._offsets, self._weights, _ = sketch.sample
        given = sketch.rows.weights
        are_repeats = (self._members @ (given % 1) == 0) & (not sketch.design.is_clustered)
        self._trials = np.where(are_repeats[self._codes], given, 1.0)
        self._sizes, self._yeses = (
            self._members @ self._trials,
            self._members @ (self._trials * self._y),
        )
        self._is_discordant = (self._yeses > 0.5) & (self._yeses < self._sizes - 0.5)
        self._level_weights = self._members @ self._weights / self._sizes

    def _chances(self, centres: np.ndarray) -> np.ndarray:
        """Each row's q. Any shift of a level gives the same; that which expects k keeps digits."""
        members, codes, trials = self._members, self._codes, self._trials
        centres = np.clip(
            centres - (members @ (trials * centres) / self._sizes)[codes], -_FARTHEST, _FARTHEST
        )
        yeses = np.clip(self._yeses, 0.5, np.maximum(self._sizes - 0.5, 0.5))
        shifts = special.logit(yeses / (self._sizes + 0.01))

        def excess(trial: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            shifts[at] = trial
            p = special.expit(centres + shifts[codes])
            return (members @ (trials * p) - yeses)[at], (members @ (trials * p * (1 - p)))[at]

        p = special.expit(
            centres + find_roots(excess, shifts, -2 * _FARTHEST, 2 * _FARTHEST, _ROUGHLY)[codes]
        )
        spreads = np.sqrt(members @ (trials * p * (1 - p)))
        angles = np.minimum(math.pi, _REACH / spreads)[:, None] * _NODES
        yes = p[:, None] * np.exp(1j * angles)[codes]
        either = 1 - p[:, None] + yes
        phi = np.exp(members @ (trials[:, None] * np.log(either)) - 1j * yeses[:, None] * angles)
        found = (phi[codes] * yes / either).real.sum(axis=1) / phi.real.sum(axis=1)[codes]
        return np.where(self._is_discordant[codes], np.clip(found, 0, 1), self._y)

    def working(
        self, point: np.ndarray, weights: np.ndarray, sites: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's working weight and step, and each level's precision, from ordinary sites."""
        members, codes, (centres, variances) = self._members, self._codes, point
        q = self._chances(centres)
        scores = self._y - q
        of_row = np.maximum(q * (1 - q), LEAST_SHARE * (np.abs(scores) + LEAST_SHARE))
        totals, squares = (
            members @ (self._trials * of_row),
            members @ (self._trials * of_row * of_row),
        )
        information = of_row / np.maximum(1 - squares / totals**2, 0.5)[codes]
        precisions = (
            self._is_discordant[codes] * self._level_weights[codes] * self._trials * information
        )

        level_weights, eta = members @ weights, centres - self._offsets
        d = members @ (weights * eta) / level_weights - np.average(eta, weights=weights)
        prior = cauchy_precisions(d, members @ (weights * variances) / level_weights)
        of_levels = members @ (weights * sites[INFORMATION]) + prior
        steps = (members @ (weights * sites[SCORE]) - prior * d) / of_levels
        # A level whose rows all agree says nothing of other effects, and nor does a single row.
        precisions[self._firsts[~self._is_discordant]] = of_levels[~self._is_discordant]
        return (
            precisions,
            steps[codes] + self._is_discordant[codes] * scores / information,
            of_levels,
        )

    def with_precisions(self, summary: Summary, precisions: np.ndarray) -> Summary:
        """The working summary, with each level's weight raised to its precision if it is less.

        The rest goes to a pseudo-observation at the level's own means, which moves no other effect.
        """
        sums, weights = (
            array[self._columns] for array in (summary.products, summary.products.diagonal())
        )
        roots = np.sqrt(np.maximum(precisions - weights, 0.0))
        rows = sparse.csr_array(sums * (roots / weights)[:, None])
        return replace(summary, products=summary.products + rows.T @ rows)
