"""Control variates, which take most of the sampling error out of a sketch.

If a quadratic cᵢ(η) is near row i's log-likelihood, and its sum over all the rows is known, then

    Σ_all cᵢ  +  Σ_sample (ℓᵢ - cᵢ) / πᵢ

is the difference estimator of the log-likelihood (Quiroz, Kohn, Villani and Tran 2019, "Speeding up
MCMC by efficient data subsampling"). It is unbiased whatever c is. The error of its gradient has
the covariance Σ_sample (1 - πᵢ) / πᵢ² rᵢ² xᵢxᵢᵀ, where r = ℓ′ - c′, and that is added to the
posterior's. Here

    cᵢ′(η) = λ hᵢ (zᵢ - η)  +  a + b yᵢ - g η.

The first part is the row's own quadratic, which is nearly exact if the rows came shuffled. The
second needs only XᵀX and Xᵀy, which no order can affect. λ, a, b and g are those of least variance.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayestream._distributions.families.sockets import INFORMATION, SCORE
from bayestream._linear.summary import Summary
from bayestream._models.glm.sketch import Sketch

# The size of g lies between these shares of the mean information. With less, the response would be
# too far away to sum with the others. More is found only where η hardly varies, and means nothing.
_INFORMATION_RANGE = 1e-3, 3.0
_LARGEST_TRUST = 1.5
# A term that varies by less than this share of itself is constant, but for rounding.
_CONSTANT = 1e-12


class Coefficients(NamedTuple):
    """λ, a, b and g."""

    trust: float = 0.0
    constant: float = 0.0
    of_target: float = 0.0
    information: float = 0.0


@dataclass(frozen=True, eq=False)
class Control:
    """The control variate of one of a sketch's predictors."""

    sketch: Sketch
    predictor: int
    coefficients: Coefficients = Coefficients()  # noqa: RUF009

    @cached_property
    def _expansions(self) -> np.ndarray:
        """What multiplies a row's squared residual in the sampling variance."""
        return (1 - self.sketch.inclusions) * np.square(self.sketch.sample.weights)

    def _terms(self, centres: np.ndarray) -> np.ndarray:
        """What each coefficient multiplies in c′."""
        sketch, at = self.sketch, self.predictor
        responses, information = sketch.own_quadratics[2 * at : 2 * at + 2]
        eta = centres - sketch.expanded[at].rows.offsets
        of_quadratic = information * (responses - eta)
        return np.array([of_quadratic, np.ones(len(eta)), sketch.plain_targets[at], -eta])

    def variances(self, centres: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each row's part in the sampling variance of the score."""
        return self._expansions * np.square(scores - self.coefficients @ self._terms(centres))

    def refitted(self, predictors: np.ndarray, sites: np.ndarray) -> "Control":
        """With the coefficients of least error, where the rows have these predictors and sites."""
        sketch, pair = self.sketch, slice(2 * self.predictor, 2 * self.predictor + 2)
        (centres, variances), sites = predictors[pair], sites[pair]
        weights = self._expansions * np.where(np.isfinite(variances), variances, 0.0)
        if not weights.any():
            return self
        terms, scores = self._terms(centres), sites[SCORE]
        # Sums that do not fade are no longer those of the rows as they now count.
        if not (sketch.has_targets and sketch.settings.forgetting.keeps_everything):
            trust = _least_squares(terms[:1], scores, weights)[0]
            return replace(self, coefficients=Coefficients(np.clip(trust, 0, _LARGEST_TRUST)))
        means = np.average(terms[2:], axis=1, weights=weights)
        terms[2:] -= means[:, None]
        terms[2:] *= (np.ptp(terms[2:], axis=1) > _CONSTANT * np.abs(means))[:, None]
        trust = np.clip(_least_squares(terms, scores, weights)[0], 0, _LARGEST_TRUST)
        scores, usual = scores - trust * terms[0], sketch.mean_of(sites[INFORMATION])
        g = _least_squares(terms[1:], scores, weights)[-1]
        g = math.copysign(np.clip(abs(g), *np.multiply(usual, _INFORMATION_RANGE)), g)
        constant, of_target = _least_squares(terms[1:3], scores - g * terms[3], weights)
        found = trust, constant - means @ [of_target, g], of_target, g
        return replace(self, coefficients=Coefficients(*found))

    def scaled(self, share: float) -> "Control":
        return replace(self, coefficients=Coefficients(*np.multiply(share, self.coefficients)))

    @cached_property
    def _plain_sums(self) -> tuple[Summary, ...]:
        return tuple(replace(sums, clusters=None) for sums in self._sums(by_cluster=False))

    def _sums(self, by_cluster: bool) -> tuple[Summary, Summary]:
        """Σ_all c - Σ_sample c / π, as one summary less another."""
        sketch, at, (trust, a, b, g) = self.sketch, self.predictor, self.coefficients
        rows, weights = sketch.expanded[at], sketch.sample.weights
        more = less = Summary.empty(rows.design)
        if trust:
            responses, information = sketch.own_quadratics[2 * at : 2 * at + 2]
            more = sketch.quadratics[at].scaled(trust)
            less = rows.summary(trust * weights * information, responses, by_cluster)
        if g:
            whole = _retargeted(sketch.unweighted[at], a / g, b / g).scaled(abs(g))
            sampled = rows.summary(
                abs(g) * weights, (a + b * sketch.plain_targets[at]) / g, by_cluster
            )
            more, less = (more + whole, less + sampled) if g > 0 else (more + sampled, less + whole)
        return more, less

    def added_to(self, summary: Summary, by_cluster: bool) -> Summary:
        """The difference estimator, from the working summary of the sample."""
        more, less = self._sums(by_cluster) if by_cluster else self._plain_sums
        if not (more.weight or less.weight):
            return summary
        total = summary + more + less.scaled(-1)
        # With the noise known, the target's squares are only a constant of the likelihood. They
        # must exceed what any fit explains.
        squares = less.recentred(total.centres, [sums.centres for sums in less.groups]).products
        products = total.products.copy()
        products[-2, -2] = 2 * (abs(products[-2, -2]) + squares[-2, -2])
        return replace(total, products=products)


def shape_totals(sketch: Sketch, shapes: np.ndarray, logs: np.ndarray) -> np.ndarray:
    """The difference estimator at three shapes, given each row's log-likelihood at each."""
    weights = sketch.sample.weights
    if sketch.holds_all_rows:
        return logs @ weights
    powers = np.column_stack([shapes - shapes[1], (shapes[1] ** 2 - shapes**2) / 2])
    quadratics = powers @ sketch.own_quadratics[-2:]
    expansions = (1 - sketch.inclusions) * weights**2
    rises, expected = logs[2] - logs[0], quadratics[2] - quadratics[0]
    trust = np.clip(_least_squares(expected[None], rises, expansions)[0], 0, 1)
    return (logs - trust * quadratics) @ weights + trust * powers @ sketch.shape_quadratic


def _least_squares(terms: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weighted = terms * (weights / (weights.max() or 1.0))
    products = weighted @ terms.T
    scales = np.sqrt(products.diagonal())
    scales[scales == 0] = 1.0
    inverse = np.linalg.pinv(products / np.outer(scales, scales), 1e-12, hermitian=True)
    return inverse @ (weighted @ values / scales) / scales


def _retargeted(summary: Summary, constant: float, factor: float) -> Summary:
    """The same rows, with the constant plus the factor times each target."""
    centres, shift = summary.centres.copy(), constant
    if summary.design.has_intercept:
        centres[-2], shift = constant + factor * centres[-2], 0.0

    def changed(sums: np.ndarray) -> np.ndarray:
        sums = sums.copy()
        sums[..., -2] = factor * sums[..., -2] + shift * sums[..., -1]
        return sums

    return replace(summary._converted(changed), centres=centres)  # noqa: SLF001
