"""The one solve: from a factor and a prior to the posterior factor, and from that to the noise.

A prior β ~ N(m₀, σ²P⁻¹) is learned as pseudo-observations, the rows of P^½ [I m₀]. The factor then
holds A = P + XᵀWX, the posterior mean, and as its last pivot the penalised sum of squares S. With n
the rows' weight, the noise is s² = (S + `extra_squares`) / (n + `extra_degrees`):

    prior       P                        degrees of freedom
    flat        0                        n − rank
    auto        see `default_prior`      n − tr(XᵀWX A⁻¹), which is n − rank once the rows suffice
    ridge       λ diag(0, scale²)        n − 1
    normal      σ² diag(1 / std²)        n − tr(XᵀWX A⁻¹), with σ² chosen by the evidence
    conjugate   as given                 n + 2a₀, and 2b₀ is added to S
"""

import math
from typing import Any

import numpy as np

from bayestream._jit.compiler import inlined, shared
from bayestream._linear.kernels.default_prior import add_default_prior
from bayestream._linear.kernels.givens import TINY, absorb, drop_pivot
from bayestream._linear.kernels.layout import (
    ACTIVE,
    AUTO,
    BUILT,
    CENTRES,
    CHUNK,
    CHUNK_WEIGHTS,
    FADED,
    FIRST,
    FLAT,
    GIVEN_WEIGHTS,
    MOVE,
    NORMAL,
    ORIGIN,
    PENALTIES,
    PIVOTS,
    RIDGE,
    SCALES,
    THRESHOLDS,
    TOTALS,
    UNBUILT,
    WIDENED,
    Columns,
    Parameters,
    Scratch,
)
from bayestream._linear.kernels.ridge import best_penalty, ridge_form, ridge_terms
from bayestream._linear.kernels.rows import (
    clear,
    copy_row,
    copy_rows,
    move_centres,
    shift_rows,
)
from bayestream._linear.kernels.scales import (
    EPSILON,
    choose_scales,
    choose_thresholds,
    complete_scales,
    find_active,
)

# The weakest prior, relative to the data. It must outweigh the rounding in dependent columns.
_WEAKEST = 1e-24
# How much variance a fading prior may add before a refit: a band is at most 4% too wide.
_STALE_VARIANCE = 0.08
# With fewer degrees of freedom, even the quartiles of a Student-t are beyond 1e28 scales.
_FEWEST_DEGREES = 0.01


@shared
def take_summary(
    summary: np.ndarray, columns: Columns, posterior: np.ndarray, unit: float, scratch: Scratch
) -> None:
    """Put a summary's rows in a posterior factor, which keeps its own centres."""
    copy_rows(summary[FIRST:], posterior[FIRST:])
    for column in range(summary.shape[0] - FIRST):
        posterior[PIVOTS, column] = summary[PIVOTS, column] / unit
    copy_row(posterior, CENTRES, scratch.vectors, MOVE)
    copy_row(summary, CENTRES, posterior, CENTRES)
    move_centres(posterior, columns, scratch.vectors[MOVE])


@shared
def _drop_dependent(posterior: np.ndarray, scratch: Scratch) -> int:
    """Set to 0 each pivot that is only rounding. Returns the rank."""
    rank = 0
    for column in range(posterior.shape[0] - FIRST - 1):
        if 0.0 < math.sqrt(posterior[PIVOTS, column]) <= posterior[THRESHOLDS, column]:
            drop_pivot(posterior, column, scratch.rows, scratch.vectors[CHUNK_WEIGHTS])
        rank += posterior[PIVOTS, column] > 0.0
    return rank


@shared
def add_prior(
    columns: Columns, parameters: Parameters, posterior: np.ndarray, counters: Any, scratch: Scratch
) -> float:
    """Learn a pseudo-observation for every column, or if the factor is WIDENED, for each new one.

    Returns:
        A bound on the prior's share of the precision in any direction.
    """
    size, weights = posterior.shape[0] - FIRST - 1, scratch.vectors[CHUNK_WEIGHTS]
    is_whole, counters.built = counters.built != WIDENED, BUILT
    if parameters.prior == FLAT:
        if is_whole:
            counters.extra_degrees = -_drop_dependent(posterior, scratch)
        return 0.0
    complete_scales(columns, posterior[SCALES])
    is_scaled, given = parameters.prior in (AUTO, RIDGE), scratch.vectors[GIVEN_WEIGHTS]
    column, share = int(columns.intercept and is_scaled), 0.0
    while column < size:
        count = 0
        while column < size and count < CHUNK:
            if is_whole or posterior[PIVOTS, column] == 0.0:
                row = scratch.rows[count : count + 1]
                if is_scaled:
                    clear(row)
                    row[0, column] = posterior[SCALES, column]
                else:
                    copy_row(parameters.pseudo_observations, column, row, 0)
                    shift_rows(row, columns, posterior[CENTRES])
                weights[count] = given[count] = counters.penalty * (
                    posterior[PENALTIES, column] or 1.0
                )
                count += 1
            column += 1
        absorb(posterior, scratch.rows[:count], weights)
        for index in range(count):
            share += 1.0 - weights[index] / max(given[index], TINY)
    return share


@shared
def solve(
    summary: np.ndarray,
    columns: Columns,
    parameters: Parameters,
    posterior: np.ndarray,
    counters: Any,
    scratch: Scratch,
) -> int:
    """Build the posterior factor from a summary. Returns how many columns are active."""
    weight, target = summary[TOTALS, FADED], summary.shape[0] - FIRST - 1
    active = find_active(summary, columns, scratch.vectors[ACTIVE])
    bidiagonal, prior, variance = scratch.vectors[ORIGIN:], parameters.prior, parameters.variance
    clear(posterior[:FIRST])
    copy_row(summary, CENTRES, posterior, CENTRES)
    take_summary(summary, columns, posterior, 1.0, scratch)
    counters.weight, counters.posterior_unit, counters.built = weight, 1.0, UNBUILT
    counters.extra_degrees = counters.extra_squares = estimate = share = 0.0
    counters.penalty = variance if prior == NORMAL and variance else 1.0
    if prior in (AUTO, FLAT):
        choose_thresholds(summary, columns, posterior[THRESHOLDS], scratch)
    if prior in (AUTO, RIDGE):
        counters.extra_degrees = -1.0 if columns.intercept else 0.0
        counters.penalty = 1.0 if weight > 0.0 else 0.0
        if weight > 0.0:
            choose_scales(summary, columns, active, posterior[SCALES])
    if prior == AUTO and weight > 0.0:
        _drop_dependent(posterior, scratch)
        estimate, degrees, share = add_default_prior(
            summary, columns, parameters, posterior, scratch
        )
        counters.extra_degrees, counters.built = degrees - weight, BUILT
    elif prior == RIDGE and weight > 0.0:
        # No stronger than this, or data with no signal would leave the slopes no uncertainty.
        counters.penalty, degrees = max(active, 1), weight + counters.extra_degrees
        if degrees > 0.0:
            order = ridge_form(summary, columns, parameters, posterior[SCALES], scratch)
            lowest, noise = min(_WEAKEST * weight, 1e-6), (degrees, variance, False)
            counters.penalty = best_penalty(bidiagonal, order, lowest, counters.penalty, noise)
    elif prior == NORMAL and not variance and weight > 0.0:
        order = ridge_form(summary, columns, parameters, posterior[SCALES], scratch)
        squares = max(bidiagonal[0, 0] ** 2, 1e-100)
        lowest, highest = _WEAKEST * squares / max(weight, 1.0), 10.0 * squares / min(weight, 1.0)
        counters.penalty = best_penalty(bidiagonal, order, lowest, highest, (weight, 0.0, True))
        counters.extra_degrees = -ridge_terms(bidiagonal, order, counters.penalty)[1]
        estimate = counters.penalty
    if counters.built != BUILT:
        share = add_prior(columns, parameters, posterior, counters, scratch)
    # A level yet to come has nothing but the prior.
    share = 1.0 if columns.grows else min(share, 1.0)
    counters.floor = share / (share + _STALE_VARIANCE)
    counters.baseline = posterior[PIVOTS, target]
    if estimate and not variance:
        degrees = max(weight + counters.extra_degrees, 0.0)
        counters.extra_squares = estimate * degrees - counters.baseline
    return active


@inlined
def noise_of(
    posterior: np.ndarray, counters: Any, parameters: Parameters, unit: float
) -> tuple[float, float]:
    """The noise's variance and degrees of freedom, when true weights are stored ones times `unit`.

    With too few rows to know, they are infinity and 0.
    """
    if parameters.variance:
        return parameters.variance, math.inf
    degrees = counters.weight * unit + counters.extra_degrees + parameters.prior_degrees
    if degrees < _FEWEST_DEGREES:
        return math.inf, 0.0
    target = np.uintp(posterior.shape[0] - FIRST - 1)
    squares = (posterior[PIVOTS, target] + counters.extra_squares) * unit + parameters.prior_squares
    # A perfect fit is still uncertain in its last digit, which keeps its density finite.
    rounding = (EPSILON * posterior[CENTRES, target]) ** 2 + 1e-280
    return max(squares / degrees, rounding), degrees


@inlined
def spread_of(
    posterior: np.ndarray,
    counters: Any,
    parameters: Parameters,
    unit: float,
    leverage: float,
    noise: bool,
) -> tuple[float, float]:
    """The scale and degrees of freedom of a prediction with this stored leverage."""
    variance, degrees = noise_of(posterior, counters, parameters, unit)
    if (
        not noise
        and parameters.prior == NORMAL
        and not parameters.variance
        and counters.weight == 0.0
    ):
        # With no rows the noise is unknown, but the curve is just the prior's.
        variance, degrees = counters.penalty, math.inf
    scale = math.sqrt(variance * (leverage / unit + noise))
    return (math.inf if math.isnan(scale) else scale), degrees
