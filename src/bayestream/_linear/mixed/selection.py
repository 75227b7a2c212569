"""Choosing the model that REML is run on: how much `detail` each smooth is solved with.

A fit starts coarse, and is refined for as long as its residuals ask for it. So an ordinary curve
costs a few dozen columns, however fine its summary is. What was chosen is packed in front of θ, so
that a fit can be made again from that one array.
"""

import math
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula.design import Design
from bayestream._linear.mixed import detail, stacks
from bayestream._linear.mixed.basis import Basis
from bayestream._linear.mixed.eliminated import EliminatedGroup
from bayestream._linear.mixed.model import MixedFit, MixedModel
from bayestream._linear.prior import LinearPrior
from bayestream._linear.summary import Summary

# A guess at the `noise_ratio` is mended if it proves this many times too large, unless there are
# so many rows for each of those times that it cannot matter.
_POOR_GUESS, _PLENTY_OF_ROWS = 3.0, 1_000
# A smooth has nearly used up its coarse knots if it has this share of their degrees of freedom.
_SATURATED = 0.75
# The noise is in doubt if the weights' mean is over the first, as that of populations or exposures
# is; or if the residuals have the second times the variance that was given for them.
_LARGE_WEIGHT, _OVERDISPERSED = 3.0, 1.5


class Estimate(NamedTuple):
    """Where a search ended. One of the same rows under other weights can go on from there."""

    basis: Basis
    noise_ratio: float | None
    parameters: np.ndarray


def fitted(
    summary: Summary,
    prior: LinearPrior,
    unweighted: Summary | None,
    left_out: np.ndarray,
    given: np.ndarray | None,
    start: Estimate | None,
) -> MixedFit:
    """The fit at the `packed` array that is given, or else at the estimate, from any such start.

    An array of another design is passed over.
    """
    model_with = partial(MixedModel, summary, prior, unweighted, left_out)
    basis_with, terms = partial(Basis, unweighted or summary, prior), _fine_terms(summary.design)
    try:
        if given is not None and (found := _unpacked(given, summary.design, basis_with)):
            model = model_with(found.basis, found.noise_ratio)
            if len(found.parameters) == len(model.components.start):
                return MixedFit(model, found.parameters)
        if start is None:
            model = model_with(basis_with(dict.fromkeys(terms, 0)))
            fit = model.estimated(model.components.start)
        else:
            fit = model_with(start.basis, start.noise_ratio).estimated(start.parameters)
        # Bands are only ever added and the ratio only falls, so this ends, as do a GLM's steps.
        while True:
            if prior.mean_weight > _LARGE_WEIGHT and min(fit.hat_traces.values(), default=0) < -1:
                raise np.linalg.LinAlgError("One weight has swamped the sums of the other rows.")
            bands, ratio = _bands_needed(fit), _mended_ratio(fit)
            is_alike = bands == fit.model.basis.bands
            if is_alike and ratio == fit.model.noise_ratio:
                return fit
            model = model_with(fit.model.basis if is_alike else basis_with(bands), ratio)
            fit = model.estimated(fit.parameters if is_alike else model.components.start)
    except np.linalg.LinAlgError:
        raise DataError(
            "The smooths and groups cannot be solved, since their sums have lost too many "
            "digits. Look for a row whose weight or input is vastly larger than the rest."
        ) from None


def _fine_terms(design: Design) -> list[str]:
    return sorted({smooth.term for smooth in design.smooths if smooth.is_fine})


def _has_ratio(design: Design) -> bool:
    return not all(smooth.is_named for smooth in design.smooths)


def packed(fit: MixedFit) -> np.ndarray:
    """The bands of each term that has fine knots; for `s(.)`, the noise ratio; and then θ."""
    ratio = [fit.model.noise_ratio] * _has_ratio(fit.model.summary.design)
    return np.concatenate([list(fit.model.basis.bands.values()), ratio, fit.parameters])


def _unpacked(array: np.ndarray, design: Design, basis_with: partial[Basis]) -> Estimate | None:
    terms = _fine_terms(design)
    if len(array) < len(terms) + _has_ratio(design):
        return None
    bands, ratio, parameters = np.split(array, [len(terms), len(terms) + _has_ratio(design)])
    if not set(bands.tolist()) <= set(range(detail.MOST_BANDS + 1)) or (ratio < 0).any():
        return None
    basis = basis_with(dict(zip(terms, map(int, bands), strict=True)))
    return Estimate(basis, ratio.item() if len(ratio) else None, parameters)


def _mended_ratio(fit: MixedFit) -> float:
    model = fit.model
    if not model.noise_ratio:
        return 0.0
    ratio = model.noise_ratio_at(fit.cholesky)
    is_poor = model.noise_ratio > ratio * max(_POOR_GUESS, model.row_weight / _PLENTY_OF_ROWS)
    return ratio if is_poor else model.noise_ratio


def _bands_needed(fit: MixedFit) -> dict[str, int]:
    """For each term, one band past the quickest that the score test asks for, if it asks for any.

    The extra one has what lies just under the test's notice, which the intervals must allow for.
    """
    model, bands = fit.model, dict(fit.model.basis.bands)
    variance = fit.fixed.variance
    if not (bands and 0 < variance < math.inf and model.row_weight > 0):
        return bands
    dispersion = fit.cholesky.squares / model.row_weight / variance
    may_be_overdispersed = model.prior.mean_weight > _LARGE_WEIGHT or dispersion > _OVERDISPERSED
    variance *= max(dispersion, 1.0)
    scores, degrees = _scores(fit) / math.sqrt(variance), fit.hat_traces
    for term, found in groupby(model.basis.pieces, key=lambda piece: piece.term):
        first, *others = found
        if first.smooth is None or term not in bands:
            continue
        columns = [piece.splines for piece in (first, *others)]
        sums = (
            np.array([scores[places] for places in columns]),
            [_products(fit, places) for places in columns],
        )
        freedom = len(columns) * math.prod(side.splines - 1 for side in first.smooth.coarse_knots)
        candidates = model.basis.untried_bands[term]
        is_saturated = degrees[term] > _SATURATED * freedom
        quickest = detail.quickest_needed(candidates, *sums, is_saturated, may_be_overdispersed)
        if quickest is not None:
            bands[term] = min(quickest + 2, detail.MOST_BANDS)
    return bands


def _scores(fit: MixedFit) -> np.ndarray:
    """The weighted product of each of the summary's columns with the residuals."""
    summary = fit.model.summary
    scores: np.ndarray = summary.products @ np.append(-fit.coefficients(), [1.0, 0.0])
    for place, sums in enumerate(summary.groups):
        for cross, effects in zip(sums.cross, fit.level_effects[place][:-1].T, strict=True):
            scores -= cross @ effects
    return scores


def _products(fit: MixedFit, columns: slice) -> np.ndarray:
    """These columns' cross-products, less what is taken up by the group that takes up most.

    A group for each day, say, would otherwise hide all the detail of a curve through the days.
    """
    summary = fit.model.summary
    choices = [whole := summary.products[columns, columns]]
    for place, (sums, root) in enumerate(zip(summary.groups, fit.cholesky.roots, strict=True)):
        roots = stacks.conditioned(root, sums.within)[0]
        group = EliminatedGroup(place, sums.within, sums.cross[:, columns], ())
        choices.append(whole - group.products(stacks.product(stacks.transposed(roots), roots)))
    return min(choices, key=np.trace)
