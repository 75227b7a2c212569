"""Empirical Bayes for one penalty λ: that of "ridge", or the noise's variance under a NormalPrior.

The problem is a ridge regression of y on a matrix M. Once [y M] is reduced to bidiagonal form,
the evidence and its slope at any λ take one pass over two vectors, with no subtraction.
"""

import math

import numpy as np

from bayestream._jit.compiler import routine, shared
from bayestream._linear.kernels.bidiagonal import bidiagonalise
from bayestream._linear.kernels.givens import TINY
from bayestream._linear.kernels.layout import (
    ACTIVE,
    CENTRES,
    CHUNK,
    FIRST,
    MOVE,
    NORMAL,
    ORIGIN,
    PIVOTS,
    RIDGE,
    SPARE,
    Columns,
    Parameters,
    Scratch,
)
from bayestream._linear.kernels.rows import copy_row, shift_rows

# The evidence may have several peaks, none much narrower than this in log λ.
_STEP = 1.5
_TOLERANCE = 1e-11
# Enough to cross the whole range of doubles, so that even infinite limits end the scan.
_MOST_STEPS = 1_000


@routine
def ridge_terms(bands: np.ndarray, size: int, penalty: float) -> tuple[float, float, float, float]:
    """For the ridge with this λ: log det(I + MM'/λ), the effective degrees of freedom,
    the penalised sum of squares, and that sum's slope in log λ.
    """
    fraction, slope, determinant, log_determinant, freedom = 1.0, 0.0, 1.0, 0.0, 0.0
    for index in range(size - 2, -1, -1):
        below, beside = bands[0, index + 1] ** 2 / fraction, bands[1, index] ** 2
        inner = penalty + below
        inner_slope = penalty - below * slope / fraction
        fraction = 1.0 + beside / inner
        slope = -(beside / inner) * (inner_slope / inner)
        freedom += 1.0 - inner_slope / (inner + beside)
        determinant *= (inner + beside) / penalty
        if determinant > 1e100:
            determinant, log_determinant = 1.0, log_determinant + math.log(determinant)
    squares = bands[0, 0] ** 2 / fraction
    return log_determinant + math.log(determinant), freedom, squares, -squares * slope / fraction


@routine
def _score(
    bands: np.ndarray, size: int, at: float, noise: tuple[float, float, bool], least: float
) -> tuple[float, float, float]:
    """Twice the log evidence at log λ, up to a constant; its slope; and a bound for all lower λ.

    Args:
        bands: The bidiagonal form.
        size: Its order.
        at: log λ.
        noise: The rows' degrees of freedom; the variance, or 0 to integrate it out; and whether
            λ is itself the variance, as it is when the prior is fixed in the data's units.
        least: The sum of squares at the lowest λ.
    """
    degrees, variance, is_variance = noise
    penalty = math.exp(at)
    log_determinant, freedom, squares, rise = ridge_terms(bands, size, penalty)
    if is_variance:
        score = -degrees * at - log_determinant - squares / penalty
        return score, freedom - degrees + (squares - rise) / penalty, math.inf
    # The extra log λ is a hyperprior. Without it, a few rows would leave too little shrinkage.
    base = at - log_determinant
    if variance:
        return base - squares / variance, 1.0 + freedom - rise / variance, base - least / variance
    squares += TINY
    slope = 1.0 + freedom - degrees * rise / squares
    return base - degrees * math.log(squares), slope, base - degrees * math.log(least + TINY)


@shared
def best_penalty(
    bands: np.ndarray, size: int, lowest: float, highest: float, noise: tuple[float, float, bool]
) -> float:
    """The λ between the limits with the most evidence: a scan, then a root of the slope."""
    bottom, top = math.log(lowest), math.log(highest)
    least = ridge_terms(bands, size, lowest)[2]
    best, best_score, best_slope = top, -math.inf, 0.0
    at = top
    for _ in range(_MOST_STEPS):
        if not at >= bottom:
            break
        score, slope, bound = _score(bands, size, at, noise, least)
        if score > best_score:
            best, best_score, best_slope = at, score, slope
        if bound < best_score:
            break
        at -= _STEP
    far = best + math.copysign(_STEP, best_slope)
    if not bottom <= far <= top + _TOLERANCE:
        return math.exp(best)
    far_slope = _score(bands, size, far, noise, least)[1]
    if not far_slope * best_slope < 0.0:
        return math.exp(best)
    # The Illinois method: false position that cannot stall at one end.
    for _ in range(60):
        at = best - best_slope * (best - far) / (best_slope - far_slope)
        if abs(at - best) < _TOLERANCE:
            break
        slope = _score(bands, size, at, noise, least)[1]
        if slope * best_slope < 0.0:
            far, far_slope = best, best_slope
        else:
            far_slope /= 2.0
        best, best_slope = at, slope
    return math.exp(at)


@shared
def ridge_form(
    summary: np.ndarray,
    columns: Columns,
    parameters: Parameters,
    scales: np.ndarray,
    scratch: Scratch,
) -> int:
    """Bidiagonalise the data in units where the prior is N(0, I), and return the form's order."""
    target = summary.shape[0] - FIRST - 1
    active, move = scratch.vectors[ACTIVE], scratch.vectors[MOVE]
    first = int(columns.intercept and parameters.prior == RIDGE)
    transposed, row = scratch.factors[SPARE], scratch.rows[:1]
    for column in range(target + 1):
        move[column] = -summary[CENTRES, column]
    order = 0
    for at in range(first, target + 1):
        if at < target and not active[at]:
            continue
        copy_row(summary, FIRST + at, row, 0)
        if parameters.prior == NORMAL:
            shift_rows(row, columns, move)
        root, residual, place = math.sqrt(summary[PIVOTS, at]), row[0, target], 1
        for column in range(first, target):
            if active[column]:
                scale = scales[column]
                if parameters.prior == NORMAL:
                    scale = parameters.pseudo_observations[column, column]
                    residual -= (
                        row[0, column] * parameters.pseudo_observations[column, target] / scale
                    )
                transposed[place, order] = root * row[0, column] / scale
                place += 1
        transposed[0, order] = root * residual
        order += 1
    bidiagonalise(transposed, order, scratch.vectors[ORIGIN:], scratch.rows[:CHUNK])
    return order
