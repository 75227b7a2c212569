"""A summary in the forms that the tuning of each prior needs."""

import math

import numpy as np

from bayestream._jit.compiler import shared
from bayestream._jit.vectors import LANES, broadcast, store
from bayestream._linear import penalties, ridge_fit
from bayestream._linear.traits import LEVELLED, TERM, Columns
from bayestream._models.regression.kernels.bidiagonal import bidiagonalise
from bayestream._models.regression.kernels.rotations import drop_pivot
from bayestream._models.regression.kernels.rows import clear, copy_row, shift_rows
from bayestream._models.regression.kernels.state import (
    CENTRES,
    FIRST,
    GROUP,
    GROUP_WEIGHTS,
    GROWTH,
    MEANS,
    MOVE,
    NEW_PENALTIES,
    NORMAL,
    NORMS,
    ORIGIN,
    PENALTIES,
    PIVOTS,
    RIDGE,
    SCALES,
    SPARE,
    SQUARES,
    SUMS,
    TOTALS,
    TUNING,
    UNFADED,
    Parameters,
    Scratch,
)

# A column with less than this share of its squares left by the earlier ones depends on them.
_DEPENDENT = 1e-20


@shared
def tune_default_prior(
    summary: np.ndarray,
    columns: Columns,
    degrees: float,
    variance: float,
    posterior: np.ndarray,
    scratch: Scratch,
) -> float:
    """Find the penalties of a posterior factor with its rows and scales. Returns the noise."""
    squares, vectors, traits = scratch.factors[SPARE:], scratch.vectors[TUNING:], columns.traits
    target, first = summary.shape[0] - FIRST - 1, int(columns.intercept)
    active, places, units = scratch.vectors[GROWTH], scratch.vectors[MOVE], scratch.vectors[SUMS]
    size = terms = 0
    for column in range(first, target):
        terms = max(terms, traits[column, TERM] + 1)
        if active[column]:
            places[size], units[size] = column, 1.0 / posterior[SCALES, column]
            vectors[penalties.TERM, size] = traits[column, TERM]
            size += 1
    places[size], units[size] = target, 1.0
    # Leaving out the intercept's row of the factor integrates it out.
    root, norms, independence = squares[ridge_fit.ROOT], scratch.vectors[NORMS], 1.0
    clear(scratch.vectors[NORMS : NORMS + 1])
    for row in range(size + 1):
        at = np.uintp(places[row])
        whole = norms[row] + first * posterior[PIVOTS, 0] * (posterior[FIRST, at] * units[row]) ** 2
        if row < size and 0.0 < posterior[PIVOTS, at] * units[row] ** 2 <= _DEPENDENT * whole:
            # Its rounding has taken a share of the later columns, which differs with the route.
            drop_pivot(posterior, int(places[row]), scratch.rows, scratch.vectors[GROUP_WEIGHTS])
        length, upper = math.sqrt(posterior[PIVOTS, at]), posterior[FIRST:][at]
        store(root, (row, row & -LANES), broadcast(0.0))
        store(root, (row, size & -LANES), broadcast(0.0))
        for column in range(np.uintp(row), np.uintp(size + 1)):
            root[row, column] = entry = length * upper[np.uintp(places[column])] * units[column]
            norms[column] += entry * entry
        left = root[row, row] ** 2
        if row < size and not traits[at, LEVELLED] and left > 0.0:
            independence = min(independence, left / norms[row])
    moments = summary[MEANS, target], math.sqrt(summary[SQUARES, target] / summary[TOTALS, UNFADED])
    variance = penalties.tune(
        squares, vectors, size, terms, degrees, variance, moments, independence, penalties.TOLERANCE
    )
    for column in range(first, target):
        unseen = vectors[penalties.UNSEEN, traits[column, TERM]]
        posterior[PENALTIES, column] = posterior[NEW_PENALTIES, column] = unseen
    for row in range(size):
        posterior[PENALTIES, np.uintp(places[row])] = vectors[ridge_fit.PENALTY, row]
    return variance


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
    active, move = scratch.vectors[GROWTH], scratch.vectors[MOVE]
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
    bidiagonalise(transposed, order, scratch.vectors[ORIGIN:], scratch.rows[:GROUP])
    return order
