"""A summary with random effects: estimating θ, and the fit there.

The start and the rule for stopping are fixed, so the result depends on the summary alone.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayestream._formula.rows import Rows
from bayestream._linear.fixed_effects import FixedEffects
from bayestream._linear.mixed import newton
from bayestream._linear.mixed.basis import Basis
from bayestream._linear.mixed.equations import Cholesky, Equations, equations_of
from bayestream._linear.mixed.random_effects import ConditionalPosterior, marginal_factor
from bayestream._linear.mixed.reml import Criterion, Noise
from bayestream._linear.mixed.satterthwaite import MANY_LEVELS, Satterthwaite, spare_levels
from bayestream._linear.mixed.variance_components import (
    FLAT_PRECISION,
    VarianceComponents,
    covariances_of,
)
from bayestream._linear.prior import LinearPrior
from bayestream._linear.queries import Membership, Query
from bayestream._linear.sizes import block_size, threads_for_equations
from bayestream._linear.summary import Summary

# Random effects can fit a few rows exactly by luck. So with ν degrees of freedom, the default prior
# adds to S this share of the variance that X leaves, times exp(−ν² / 8).
_LUCKY_NOISE = 0.1
# If X leaves less than this share of the target's squares, it leaves only rounding.
_EXACT_FIT = 1e-24
# Under a NormalPrior, θ and an unknown noise are each estimated given the other, until θ moves this
# little.
_MOST_ROUNDS, _SETTLED = 20, 1e-7
# However little the smooths seem to explain, they are allowed this share of what X leaves.
_LEAST_EXPLAINED = 0.05


class MixedModel:
    """Takes the arguments of `Solution`, and the columns of X that are to be left out.

    Args:
        basis: That of the unweighted rows.
        noise_ratio: The `noise_ratio`, if it is not to be guessed from the fixed start.

    Attributes:
        summary: Measured from the centres of the unweighted rows.
        factor: That of its [X y].
        row_weight: The total weight of the unweighted rows.
    """

    def __init__(
        self,
        summary: Summary,
        prior: LinearPrior,
        unweighted: Summary | None,
        left_out: np.ndarray,
        basis: Basis,
        noise_ratio: float | None = None,
    ) -> None:
        if unweighted is not None:
            centres = [sums.centres for sums in unweighted.groups]
            summary = summary.recentred(unweighted.centres, centres)
        self.summary, self.prior, rows = summary, prior, unweighted or summary
        self.basis, self._given_ratio, self.row_weight = basis, noise_ratio, rows.weight
        self.factor = summary.fixed_block(unweighted)
        smooths, is_flat = (self.basis.owners, self.basis.hyperpriors), prior.name == "flat"
        self.components = VarianceComponents(
            *smooths, covariances_of(rows), is_flat, summary.weight
        )
        self._fixed_factor = self.factor.without(np.append(left_out, self.basis.pooled))

    def membership(self, rows: Rows, place: int) -> Membership:
        sums, labels, values = (
            self.summary.groups[place],
            rows.group_labels(place),
            rows.group_values(place),
        )
        keys = np.empty(len(labels.labels) + 1, dtype=object)
        keys[:-1] = labels.labels
        centred = values - values[:, :1] * sums.centres
        return Membership(sums.index.find(labels), keys[labels.codes], centred)

    def level_queries(self, place: int, levels: np.ndarray, terms: np.ndarray) -> Iterator[Query]:
        """Some combinations of a group's terms, for each of these levels, a block at a time."""
        step = block_size(len(self.equations.products)) // len(terms)
        for start in range(0, len(levels), step):
            codes = np.repeat(levels[start : start + step], len(terms))
            members = Membership(codes, codes, np.tile(terms, (len(codes) // len(terms), 1)))
            yield Query(np.zeros((len(codes), self.summary.design.size)), {place: members})

    @cached_property
    def equations(self) -> Equations:
        """Those of the rows alone, with no prior on β."""
        return self._bounded(self._unbounded)

    @cached_property
    def _unbounded(self) -> Equations:
        return self._equations_under(LinearPrior("flat"))

    def _equations_under(self, prior: LinearPrior) -> Equations:
        plain = FixedEffects(self._fixed_factor, prior)
        return equations_of(self.summary, self.basis, self.components, plain)

    def _bounded(self, equations: Equations) -> Equations:
        """With pseudo-observations that each smooth of `s(.)` is near a line all over its span.

        A P-spline's prior has no limit on its slowest bends. So one odd row at the edge can swing
        a curve far past any target, and smooths of collinear inputs can grow vast and cancel,
        until a row comes where they do not. Wherever there are real rows, these count for nothing.
        """
        if not self.noise_ratio:
            return equations
        products = equations.products.copy()
        smooths = products[equations.smooth, equations.smooth]
        for piece, place in zip(self.basis.pieces, self.basis.places, strict=True):
            if piece.amplitude is not None:
                smooths[place, place] += self.noise_ratio * piece.amplitude
        return replace(equations, products=products)

    @cached_property
    def noise_ratio(self) -> float:
        """The noise's variance over that which the random effects explain; 0 if it has no use."""
        if all(piece.amplitude is None for piece in self.basis.pieces):
            return 0.0
        if self._given_ratio is not None:
            return self._given_ratio
        return self.noise_ratio_at(Cholesky(self._unbounded, self.components.start))

    def noise_ratio_at(self, cholesky: Cholesky) -> float:
        total, weight = float(self._unbounded.products[-1, -1]), self.summary.weight
        explained = max(total - cholesky.squares, _LEAST_EXPLAINED * total)
        noise = self.prior.variance * weight if self.prior.variance else cholesky.squares
        return min(noise / explained, 1 / _LEAST_EXPLAINED) if explained > 0 else 0.0

    @cached_property
    def _weight(self) -> float:
        """The rows' weight, less one for each flat coefficient of a smooth that X does not span."""
        equations, weight = self.equations, self.factor.weight
        flat = equations.smooth.start + np.flatnonzero(self.basis.owners < 0)
        if not len(flat):
            return weight
        cross = equations.products[flat, equations.fixed]
        left = np.linalg.eigvalsh(equations.products[np.ix_(flat, flat)] - cross @ cross.T)
        return max(weight - int((left > FLAT_PRECISION * self.summary.weight).sum()), 0.0)

    @cached_property
    def _noise(self) -> Noise:
        degrees, squares = self._weight - len(self.equations.known) + 1, 0.0
        if self.prior.name == "auto" and not self.prior.variance:
            left = self.equations.products[-1, -1] / max(self._weight, 1.0)
            squares = _LUCKY_NOISE * left * math.exp(-(min(max(degrees, 0.0), 100.0) ** 2) / 8)
        return Noise(self.prior.variance, degrees, squares)

    def fixed_effects(self, cholesky: Cholesky) -> FixedEffects:
        squares = self._noise.squares
        marginal = marginal_factor(cholesky, self._fixed_factor, squares, self._weight)
        return FixedEffects(marginal, self.prior)

    def _criterion_near(self, parameters: np.ndarray) -> partial[Criterion] | None:
        """The criterion as a function of θ; None if the rows say nothing of it."""
        prior, equations, noise = self.prior, self.equations, self._noise
        squares = self.factor.target_variance * self.summary.weight
        is_exact = equations.products[-1, -1] <= _EXACT_FIT * squares and not prior.variance
        if is_exact or not (self.summary.weight > 0 and len(parameters)):
            return None
        if prior.name == "normal" and not prior.variance:
            # The prior on β is not in units of the noise, so it depends on what the noise is.
            fixed = self.fixed_effects(Cholesky(equations, parameters))
            if math.isinf(fixed.variance):
                return None
            prior = replace(prior, variance=fixed.variance)
            # Any such noise has this variance here. With squares taken off, it could fall under 0.
            squares = max(fixed.variance * fixed.degrees, fixed.pivots[-1])
            noise = Noise(None, squares / fixed.variance, squares - fixed.pivots[-1])
        elif prior.pseudo_observations:
            noise = Noise(prior.variance, self._weight + prior.degrees, prior.squares)
        if prior.pseudo_observations:
            equations = self._bounded(self._equations_under(prior))
        return partial(Criterion, equations, noise) if noise.variance or noise.degrees > 0 else None

    def estimated(self, parameters: np.ndarray) -> "MixedFit":
        """The fit at the REML estimate of θ, which is searched for from these parameters."""
        is_coupled = self.prior.name == "normal" and not self.prior.variance
        for _ in range(_MOST_ROUNDS if is_coupled else 1):
            if (criterion := self._criterion_near(parameters)) is None:
                break
            earlier, parameters = parameters, newton.minimum(criterion, criterion(parameters))
            if np.abs(parameters - earlier).max() < _SETTLED:
                break
        return MixedFit(self, parameters)

    def satterthwaite(self, fit: ConditionalPosterior) -> Satterthwaite:
        levels, groups = spare_levels(self.equations), self.components.of_groups
        is_needed = levels < MANY_LEVELS and math.isfinite(fit.fixed.variance)
        if not is_needed or (criterion := self._criterion_near(fit.parameters)) is None:
            return Satterthwaite(fit, [], np.empty((0, 0)), levels)
        at, neighbours = criterion(fit.parameters), []
        for near in at.neighbours:
            is_same = near.equations is self.equations
            cholesky = near if is_same else Cholesky(self.equations, near.parameters)
            neighbours.append(
                ConditionalPosterior(cholesky, self.basis, self.fixed_effects(cholesky))
            )
        return Satterthwaite(fit, neighbours, at.hessian[groups, groups], levels)


class MixedFit(ConditionalPosterior):
    """The posterior of all effects at the estimate of θ, with what that says of each term."""

    def __init__(self, model: MixedModel, parameters: np.ndarray) -> None:
        cholesky = Cholesky(model.equations, parameters)
        super().__init__(cholesky, model.basis, model.fixed_effects(cholesky))
        self.model = model

    @cached_property
    def satterthwaite(self) -> Satterthwaite:
        with threads_for_equations(len(self._equations.products)):
            return self.model.satterthwaite(self)

    @property
    def log_determinant(self) -> float:
        """The random effects' part of −2 log evidence."""
        return self.cholesky.log_determinant(self._random)

    @property
    def design_normals(self) -> np.ndarray:
        """Which of the shared loadings the coefficients of the design's columns depend on."""
        fixed, smooth = np.count_nonzero(self.fixed.pivots[:-1]), self._equations.smooth
        return np.append(np.arange(fixed), fixed + np.arange(smooth.start, smooth.stop))

    def within(self, place: int) -> np.ndarray:
        return self.model.summary.groups[place].within

    def level_mapping(self, place: int) -> np.ndarray:
        """For each level and term of a group: its loadings on those, then minus its mean."""
        sums = self.model.summary.groups[place]
        queries = self.model.level_queries(place, np.arange(sums.levels), np.eye(sums.terms))
        parts = [
            np.column_stack([found.shared[:, self.design_normals], -found.mean])
            for found in map(self.loadings, queries)
        ]
        return np.concatenate(parts).reshape(sums.levels, sums.terms, -1)

    def raw_roots(self) -> list[np.ndarray]:
        """For each group, a root of the covariance of the effects of its raw columns."""
        pairs = zip(self.model.summary.groups, self.cholesky.roots, strict=True)
        return [sums.raw_effects @ root for sums, root in pairs]

    def effective_degrees(self) -> dict[str, float]:
        """Those of each smooth term, in the formula's order."""
        return {name: max(trace, 0.0) for name, trace in self.hat_traces.items()}

    @cached_property
    def hat_traces(self) -> dict[str, float]:
        """Each smooth term's part of the hat matrix's trace, which only rounding makes negative."""
        basis, totals = self._basis, dict[str, float]()
        for piece, place in zip(basis.pieces, basis.places, strict=True):
            if piece.smooth is not None:
                loadings, prior = (
                    self.basis_loadings[place],
                    np.diag(self.cholesky.precisions[place]),
                )
                if piece.amplitude is not None:
                    prior += self.model.noise_ratio * piece.amplitude
                free = len(prior) - float(np.vdot(loadings, prior @ loadings))
                totals[piece.term] = totals.get(piece.term, 0.0) + free
        names = (term.name for term in self.model.summary.design.terms)
        return {name: totals[name] for name in names if name in totals}
