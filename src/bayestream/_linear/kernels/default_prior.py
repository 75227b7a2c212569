"""The default prior: flat wherever the rows can measure, and weak wherever they cannot.

Scaled coefficients have a weak Normal prior, with variances τⱼ² and precision P₀ = diag(σ² / τⱼ²).
It acts in two ways only:

    P = h P₀  +  (1 − h) P₀N (NᵀP₀N)⁻¹ NᵀP₀,        h = exp(−(s / 4)²)

The first part is a ridge that vanishes with the spare rows s = n − rank. In the second, N spans the
null space of X: collinear columns, a category's sum, a level with no rows. That part is the weak
prior conditioned on every estimable function, so it moves none of them. A direction whose
information has faded away joins N by degrees.

τⱼ² is found in one step of empirical Bayes. A first fit takes every τⱼ² to be v, the target's
variance. Then τⱼ² is the mean square of the coefficients of its term, and for a number also a share
of its own square, since any one of several collinear columns may have their whole effect.

The noise's variance is RSS / (n − tr H), with H the first fit's hat matrix (Wahba 1983, "Bayesian
'confidence intervals' for the cross-validated smoothing spline").

The simulations of benchmarks/default_prior.py chose the constants; no real table did.
"""

import math

import numpy as np

from bayestream._jit.compiler import routine, shared
from bayestream._jit.vectors import LANES, broadcast, load, total
from bayestream._linear.kernels.givens import TINY, absorb, forward_substitute, leverage_of
from bayestream._linear.kernels.layout import (
    ACTIVE,
    CHUNK,
    CHUNK_WEIGHTS,
    FADED,
    FIRST,
    LEVELLED,
    MEANS,
    NEW_PENALTIES,
    NULL_SPACE,
    PENALTIES,
    PIVOTS,
    SCALES,
    SPARE,
    SQUARES,
    TERM,
    TOTALS,
    UNFADED,
    WORK,
    Columns,
    Parameters,
    Scratch,
)
from bayestream._linear.kernels.rows import clear, copy_row, copy_rows, subtract_row
from bayestream._linear.kernels.scales import EPSILON

# The spare rows at which h is 1/e.
_FEW_SPARE_ROWS = 4.0
# With s spare rows, the first fit takes σ² to be at least v exp(−this × s² / rank).
_TRUST_IN_SPARE_ROWS = 4.0
# The share of a number's own square, and of v, in τ².
_OWN_SHARE, _SHARE_OF_TARGET = 0.5, 0.3
# With no spare rows the noise is a guess. These degrees of freedom keep its variance finite.
_DEGREES_OF_A_GUESS = 3.0
# A few rows may fit exactly by luck, as small counts do. σ² is then this × v exp(−s² / 8).
_LUCKY_NOISE = 0.2
# A fit is exact if it leaves less than this share of the target's squares.
_EXACT_FIT = 1e-13
# σ² / v is at least this, so that the prior outweighs the rounding in dependent columns.
_LEAST_NOISE = 1e-22
# A direction is forgotten when less than about this many rows' worth of it is left...
_FORGOTTEN_ROWS = 0.25
# ...and only as far as fading can be the cause: the share of all weight lost, to this power.
_FADING_POWER = 8
_NEGLIGIBLE = 1e-12

# Vectors of the workspace. For each column: how far its direction is unmeasured, and its
# coefficient. For each direction of N, how far it is unmeasured. For each term: its active columns,
# and their scaled coefficients' squares.
_UNMEASURED, _COEFFICIENTS, _STRENGTHS, _COUNTS, _TERM_SQUARES = range(WORK, WORK + 5)


@routine
def _target_variance(summary: np.ndarray, columns: Columns) -> tuple[float, bool]:
    """v, over all the rows ever seen; and whether the target has moved."""
    target = summary.shape[0] - FIRST - 1
    mean, variance = summary[MEANS, target], summary[SQUARES, target] / summary[TOTALS, UNFADED]
    if not columns.intercept:
        variance += mean * mean
    if variance > (2.0 * EPSILON * mean) ** 2 + TINY:
        return variance, True
    # A target that has not moved has only its size to go by.
    return (mean / 10.0) ** 2 or 1.0, False


@routine
def _find_unmeasured(
    data: np.ndarray, first: int, fading: float, variance: float, vectors: np.ndarray
) -> tuple[float, float]:
    """Fill in _UNMEASURED. Returns its total, and the rank less what is forgotten."""
    target, unmeasured, rank = data.shape[0] - FIRST - 1, 0.0, 0.0
    for column in range(first, target):
        pivot, share = data[PIVOTS, column], vectors[ACTIVE, column]
        if pivot > 0.0:
            # An effect that the rows show plainly is measured, however slight its column.
            rows, slope = pivot / data[SCALES, column] ** 2, data[FIRST + column, target]
            doubt = (rows / _FORGOTTEN_ROWS) ** 2 + pivot * slope * slope / variance / 2.0
            share = fading * math.exp(-doubt) if fading else 0.0
            share = share if share > _NEGLIGIBLE else 0.0
            # A direction cannot take more degrees of freedom than its faded rows have brought.
            rank += (rows / (rows + share) if share else 1.0) * (
                1.0 - fading * max(1.0 - rows, 0.0)
            )
        vectors[_UNMEASURED, column] = share
        unmeasured += share
    return unmeasured, rank


@routine
def _back_substitute(factor: np.ndarray, column: int, into: np.ndarray) -> None:
    """The regression of a column on the earlier ones."""
    for row in range(column - 1, -1, -1):
        upper = factor[FIRST + row]
        value = upper[column]
        for later in range(np.uintp(row + 1), np.uintp(column)):
            value -= upper[later] * into[later]
        into[row] = value


@routine
def _add_ridge(posterior: np.ndarray, first: int, ridge_share: float, scratch: Scratch) -> None:
    """Learn h P₀, and all of P₀ for the levels that have no rows."""
    size, weights = posterior.shape[0] - FIRST - 1, scratch.vectors[CHUNK_WEIGHTS]
    count = 0
    for column in range(first, size):
        share = ridge_share if scratch.vectors[ACTIVE, column] else 1.0
        if share:
            clear(scratch.rows[count : count + 1])
            scratch.rows[count, column] = posterior[SCALES, column]
            weights[count] = share * posterior[PENALTIES, column]
            count += 1
        if count == CHUNK or column == size - 1:
            absorb(posterior, scratch.rows[:count], weights)
            count = 0


@routine
def _dot(rows: np.ndarray, one: int, other: int) -> float:
    sums = broadcast(0.0)
    for column in range(0, rows.shape[1], LANES):
        sums += load(rows, (one, column)) * load(rows, (other, column))
    return float(total(sums))


@routine
def _add_null_space(posterior: np.ndarray, first: int, share: float, scratch: Scratch) -> None:
    """Learn a share of the second part of P, with N made orthonormal under P₀ by Gram-Schmidt."""
    size, vectors = posterior.shape[0] - FIRST - 1, scratch.vectors
    null, strengths, count = scratch.factors[NULL_SPACE], vectors[_STRENGTHS], 0
    for column in range(first, size):
        if not vectors[_UNMEASURED, column]:
            continue
        clear(null[count : count + 1])
        _back_substitute(posterior, column, null[count])
        null[count, column] = -1.0
        for at in range(column + 1):
            null[count, at] *= posterior[SCALES, at] * math.sqrt(posterior[PENALTIES, at])
        for earlier in range(count):
            overlap = strengths[earlier] * _dot(null, earlier, count)
            subtract_row(null, earlier, overlap, null, count, range(0, column + 1, LANES))
        length = math.sqrt(_dot(null, count, count))
        for at in range(column + 1):
            null[count, at] /= length
        strengths[count] = vectors[_UNMEASURED, column]
        count += 1
    for row in range(count):
        strengths[row] *= share
        for at in range(size):
            null[row, at] *= posterior[SCALES, at] * math.sqrt(posterior[PENALTIES, at])
    absorb(posterior, null[:count], strengths)


@shared
def _add_pseudo_observations(
    posterior: np.ndarray, first: int, ridge_share: float, scratch: Scratch
) -> None:
    """Learn P, into a factor that holds only the rows."""
    if ridge_share < 1.0:
        _add_null_space(posterior, first, 1.0 - ridge_share, scratch)
    _add_ridge(posterior, first, ridge_share, scratch)


@routine
def _trace_and_residuals(
    data: np.ndarray, posterior: np.ndarray, scratch: Scratch
) -> tuple[float, float]:
    """tr H and RSS, with the rows of the data's factor standing for the data."""
    size, trace, squares = data.shape[0] - FIRST, 0.0, 0.0
    for start in range(0, size, CHUNK):
        rows = scratch.rows[: min(CHUNK, size - start)]
        copy_rows(data[FIRST + start : FIRST + start + rows.shape[0]], rows)
        forward_substitute(posterior, rows, size - 1)
        for row in range(rows.shape[0]):
            weight = data[PIVOTS, start + row]
            if weight:
                trace += weight * leverage_of(posterior, rows, row, rows, row)
                squares += weight * rows[row, size - 1] ** 2
    return trace, squares


@routine
def _choose_penalties(
    posterior: np.ndarray,
    columns: Columns,
    effective: float,
    variance: float,
    spread: float,
    vectors: np.ndarray,
) -> None:
    """Find each τⱼ² from the first fit, which has so many `effective` coefficients."""
    size, first, traits = posterior.shape[0] - FIRST - 1, int(columns.intercept), columns.traits
    scaled, active = vectors[_COEFFICIENTS], 0.0
    _back_substitute(posterior, size, scaled)
    clear(vectors[_COUNTS : _TERM_SQUARES + 1])
    for column in range(first, size):
        scaled[column] *= posterior[SCALES, column]
        active += vectors[ACTIVE, column]
        vectors[_COUNTS, traits[column, TERM]] += vectors[ACTIVE, column]
        vectors[_TERM_SQUARES, traits[column, TERM]] += scaled[column] ** 2
    # The fit has kept about this share of each coefficient.
    kept = max(effective, 1.0) / max(active, 1.0)
    for column in range(first, size):
        term, is_level = traits[column, TERM], traits[column, LEVELLED]
        least = variance if is_level else _SHARE_OF_TARGET * spread
        shared = (vectors[_TERM_SQUARES, term] / kept + least) / max(vectors[_COUNTS, term], 1.0)
        of_column = 0.0 if is_level else _OWN_SHARE * (scaled[column] / kept) ** 2
        posterior[PENALTIES, column] = variance / (shared + of_column)
        posterior[NEW_PENALTIES, column] = variance / shared


@shared
def add_default_prior(
    summary: np.ndarray,
    columns: Columns,
    parameters: Parameters,
    posterior: np.ndarray,
    scratch: Scratch,
) -> tuple[float, float, float]:
    """Add the prior to a factor that has the summary's rows, scales, and no pivot of rounding.

    Returns:
        The noise's variance, its degrees of freedom, and a bound on the prior's share of the
        precision in any direction.
    """
    target, first, vectors = summary.shape[0] - FIRST - 1, int(columns.intercept), scratch.vectors
    weight, squares = summary[TOTALS, FADED], posterior[PIVOTS, target]
    spread, has_moved = _target_variance(summary, columns)
    spread = parameters.effect_variance or max(spread, parameters.variance)
    # Curvatures, like faded weights, can leave a direction next to no information.
    lost = 1.0 if parameters.effect_variance else 1.0 - weight / summary[TOTALS, UNFADED]
    rough = parameters.variance or max(squares / weight, _LEAST_NOISE * spread)
    unmeasured, rank = _find_unmeasured(posterior, first, lost**_FADING_POWER, rough, vectors)
    spare = max(weight - first - rank, 0.0)
    ridge_share = math.exp(-((spare / _FEW_SPARE_ROWS) ** 2))
    ridge_share = ridge_share if ridge_share > _NEGLIGIBLE else 0.0

    least = _LEAST_NOISE * spread
    if squares <= _EXACT_FIT * weight * spread:
        luck = math.exp(-spare * spare / 8.0) * (min(spare, 1.0) if has_moved else 1.0)
        least = max(least, _LUCKY_NOISE * spread * luck)
    variance, degrees = parameters.variance or max(squares / max(spare, 1.0), least), spare

    data, effective = scratch.factors[SPARE][: posterior.shape[0]], rank
    if ridge_share or unmeasured:
        guess = spread * math.exp(-_TRUST_IN_SPARE_ROWS * spare * spare / max(rank, 1.0))
        for column in range(first, target):
            posterior[PENALTIES, column] = (parameters.variance or max(variance, guess)) / spread
        copy_rows(posterior, data)
        _add_pseudo_observations(posterior, first, ridge_share, scratch)
    if ridge_share:
        trace, squares = _trace_and_residuals(data, posterior, scratch)
        effective, degrees = trace - first, max(weight - trace, spare)
        # Under light weights a fit can take more degrees of freedom than there are.
        estimate = squares / max(degrees, min(squares / spread, 1.0), TINY)
        variance = parameters.variance or max(estimate, least)
        degrees = max(degrees, min(weight - first, _DEGREES_OF_A_GUESS) * (1.0 - min(spare, 1.0)))
        degrees = min(degrees, weight - first)
    _choose_penalties(posterior, columns, effective, variance, spread, vectors)
    if ridge_share or unmeasured:
        copy_rows(data[FIRST:], posterior[FIRST:])
        copy_row(data, PIVOTS, posterior, PIVOTS)
    _add_pseudo_observations(posterior, first, ridge_share, scratch)
    return variance, degrees, ridge_share * (rank + 1.0) + unmeasured
