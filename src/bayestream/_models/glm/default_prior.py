"""What the default prior adds to the engine's, where a predictor is a log odds or another log.

Rows can be many and still say little: a level may have no event, or the inputs may separate the
outcomes. So each row's dᵢ = (xᵢ - x̄)ᵀβ gets a share of a Cauchy prior with the scale s = 2.5
(Gelman, Jakulin, Pittau and Su 2008, "A weakly informative default prior distribution for logistic
and other regression models"). As in their EM step, that is a Normal whose precision is

    kᵢ = Hᵢ · 2 / (s² + dᵢ² + vᵢ) · max(vᵢ - v₀, 0) / (1 + vᵢ).

H is the leverage of the unweighted design, so there is one such prior for each coefficient, however
the columns are scaled or mixed. v is the posterior variance of the predictor, so the prior is gone
wherever the rows measure it to within √v₀.

Where a target can be 0, the intercept also gets half an event, which is shared among the rows.
Simulations of few events, rare levels and steep curves chose the constants; no real table did.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bayestream._distributions.families.base import BY_CHANCE
from bayestream._linear.columns import fixed_size
from bayestream._linear.prior import LinearPrior
from bayestream._linear.summary import Summary
from bayestream._models.glm.expanded import Expanded
from bayestream._models.glm.sketch import Sketch

_SCALE, _MEASURED = 2.5, 0.1
# A direction with less than this share of the largest one's squares is collinear.
_COLLINEAR = 1e-11
# No noise is less than this share of the loudest, or the working weights would leave no digits.
_QUIETEST = 1e-5
# The half event's pull on a row falls off past this predictor, so that it cannot bend a curve that
# the rows show to be steep.
_HALF_EVENT_REACH = 15.0
# The engine's default prior, for fixed effects on a log or a log odds.
FOR_A_LOG = LinearPrior("auto", variance=1.0, effect_variance=_SCALE**2)


def prior_of(sketch: Sketch, predictor: int, unit: float) -> LinearPrior:
    """The engine's, for a noise of this variance. A user's prior is about the mean alone."""
    settings, rows = sketch.settings, sketch.unweighted[predictor]
    prior = LinearPrior("auto") if predictor and settings.prior.name != "flat" else settings.prior
    effect = FOR_A_LOG.effect_variance
    if settings.is_linear and not predictor:
        # The engine goes by the target's variance, and need be told only that rows have faded.
        has_faded = rows.weight and not settings.forgetting.keeps_everything
        effect = max(rows.products[-2, -2] / rows.weight, unit) if has_faded else 0.0
    mean_weight = rows.weight / (sketch.count or 1)
    return replace(prior, variance=unit, effect_variance=effect, mean_weight=mean_weight)


def half_event_shares(centres: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's. Here and below, arrays may have a first axis for several tables."""
    shares = weights / weights.sum(axis=-1, keepdims=True)
    return np.asarray(shares / (1 + np.abs(centres) / _HALF_EVENT_REACH))


def deviations_of(columns: np.ndarray, shares: np.ndarray, has_intercept: bool) -> np.ndarray:
    """x - x̄. Taken from one of the rows, that of a constant is exactly 0."""
    if not has_intercept:
        return columns
    anchored = columns - columns[..., :1, :]
    return np.asarray(anchored - shares[..., None, :] @ anchored)


def leverages_of(deviations: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """H."""
    weighted = deviations * np.sqrt(shares)[..., None]
    weighted /= np.sqrt(np.einsum("...rc,...rc->...c", weighted, weighted))[..., None, :] + 1e-300
    squares, directions = np.linalg.eigh(weighted.swapaxes(-1, -2) @ weighted)
    inverses = 1 / np.where(squares > _COLLINEAR * squares[..., -1:], squares, np.inf)
    return np.asarray(np.square(weighted @ directions) @ inverses[..., None])[..., 0]


def cauchy_products(
    deviations: np.ndarray, leverages: np.ndarray, d: np.ndarray, v: np.ndarray
) -> np.ndarray:
    """The prior's precision matrix, Σ kᵢ (xᵢ - x̄)(xᵢ - x̄)ᵀ."""
    rows = deviations * np.sqrt(leverages * cauchy_precisions(d, v))[..., None]
    return np.asarray(rows.swapaxes(-1, -2) @ rows)


def cauchy_precisions(d: np.ndarray, v: np.ndarray) -> np.ndarray:
    """k, for a leverage of 1."""
    return 2 / (_SCALE**2 + d * d + v) * np.maximum(v - _MEASURED, 0) / (1 + v)


def noise_floors(sketch: Sketch, log_noises: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Each row's least squared residual, over the variance of its noise.

    Where a noise formula rests on few rows, as a rare level's does, those may fit exactly by
    chance. So their noise is not believed to be far under the usual one until they are more.
    """
    squares = BY_CHANCE ** (2 * np.maximum(0.5 / np.maximum(variances, 1e-3), 1))
    by_chance = squares * np.expm1(2 * np.maximum(sketch.mean_of(log_noises) - log_noises, 0))
    return by_chance + np.square(_QUIETEST * np.exp(log_noises.max() - log_noises))


class CauchyPrior:
    """That of one predictor, at rows with these weights. It leaves out a conditioned category."""

    def __init__(self, rows: Expanded, weights: np.ndarray, left_out: str | None) -> None:
        self._rows, self._shares, self._left_out = rows, weights / weights.sum(), left_out

    @cached_property
    def _columns(self) -> np.ndarray:
        design = self._rows.design
        is_fixed = np.arange(design.size) < fixed_size(design)
        is_fixed[:1] &= not design.has_intercept
        for block in design.blocks:
            if block.parts == (self._left_out,):
                is_fixed[design.columns_of(block.identity)] = False
        return np.flatnonzero(is_fixed)

    @cached_property
    def _deviations(self) -> np.ndarray:
        columns = self._rows.centred_columns(self._columns)
        return deviations_of(columns, self._shares, self._rows.design.has_intercept)

    @cached_property
    def _leverages(self) -> np.ndarray:
        return leverages_of(self._deviations, self._shares)

    def added_to(self, summary: Summary, centres: np.ndarray, variances: np.ndarray) -> Summary:
        """The rows' working summary, with the prior as it stands at these predictors."""
        unsure = np.flatnonzero(variances > _MEASURED)
        if not (len(unsure) and len(self._columns)):
            return summary
        eta, v = (centres - self._rows.rows.offsets)[:, None], variances[unsure]
        d = deviations_of(eta, self._shares, self._rows.design.has_intercept)[unsure, 0]
        of_prior = cauchy_products(self._deviations[unsure], self._leverages[unsure], d, v)
        of_rows = np.concatenate([self._rows.centres[:-2], summary.centres[-2:]])
        summary = summary.recentred(of_rows, [sums.centres for sums in summary.groups])
        products = summary.products.copy()
        products[self._columns[:, None], self._columns] += of_prior
        return replace(summary, products=products)
