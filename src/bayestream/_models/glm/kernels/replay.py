"""Predicting each row and then learning it, between two fits: an assumed-density filter."""

import math
from typing import Any

import numpy as np

from bayestream._distributions.families import BERNOULLI
from bayestream._formula.expansion import COMPLETE, expand_packed
from bayestream._jit.compiler import inlined, kernel, routine, shared
from bayestream._models.glm.kernels.beliefs import moments, update
from bayestream._models.glm.kernels.sites import (
    CENTRE,
    LOG_NOISE,
    NOISE_VARIANCE,
    VARIANCE,
    discrete_site,
    is_discrete,
    number_site,
)

# The rows of an array of outcomes. A weight of 0 is not learned. Forgetting widens every variance
# of the beliefs by one factor, which is given as it stands before the row and with it.
TARGET, WEIGHT, WIDENING_BEFORE, WIDENING = range(4)

# A row that moves its own predictor by less than this needs only one step.
_SMALL_MOVE = 0.5
_MOST_STEPS = 60


@routine
def _settled_site(
    family: int, dispersion: float, y: float, weight: float, centre: float, variance: float
) -> tuple[float, float]:
    """As `_site`, by iterating on the one predictor, with no step so long that it overshoots."""
    mean, spread = centre, min(variance, 1.0)
    if family != BERNOULLI and y > 0.0:
        # From above, Newton's method would bring a log rate down by only 1 a step.
        mean = min(centre, math.log(y) + 3.0)
    precision = 0.0
    for _ in range(_MOST_STEPS):
        slope, curvature, skew = discrete_site(family, dispersion, y, mean, spread)
        precision = weight * curvature
        narrower = variance / (1.0 + precision * variance)
        step = narrower * (weight * slope - (mean - centre) / variance)
        wider = min(narrower - spread, 1.0 + spread) / 2.0
        limit = 1.0 + math.sqrt(spread) / 2.0
        mean += min(max(step, -limit), limit) - skew * wider / 2.0
        spread += wider
        if step * step + wider * wider / spread < 1e-4 * spread:
            break
    return (mean - centre) * (1.0 / variance + precision), precision


@inlined
def _site(
    family: int, dispersion: float, y: float, weight: float, centre: float, variance: float
) -> tuple[float, float]:
    """The slope at the centre, and the curvature, of the parabola that stands for a row."""
    slope, curvature, _ = discrete_site(family, dispersion, y, centre, variance)
    if variance * (weight * (abs(slope) + curvature) + 0.25) < _SMALL_MOVE:
        return weight * slope, weight * curvature
    return _settled_site(family, dispersion, y, weight, centre, variance)


@routine
def _number_sites(
    tails: float, floor: float, residual: float, weight: float, variance: float, log_noise: float
) -> tuple[float, float, float, float]:
    """The parabolas for the curve and the log noise, judged by what the curve leaves of a row."""
    clean = number_site(tails, floor, 0.0, 0.0, log_noise)[1]
    left = 1.0 / (1.0 + weight * clean * variance)
    sites = number_site(tails, floor, residual * left, variance * left, log_noise)
    # The curve's slope is linear in the residual, but for how far the row is trusted.
    return weight * sites[0] / left, weight * sites[1], weight * sites[2], weight * sites[3]


@shared
def _replay(state: Any, rows: Any, outcomes: np.ndarray, predictors: np.ndarray) -> None:
    (family, shape, floor, curve, noise), (curve_rows, noise_rows) = state, rows
    for row in range(predictors.shape[1]):
        y, weight = outcomes[TARGET, row], outcomes[WEIGHT, row]
        before, widening = outcomes[WIDENING_BEFORE, row], outcomes[WIDENING, row]
        centre, variance, of_levels = moments(curve, curve_rows, row)
        predictors[CENTRE, row], predictors[VARIANCE, row] = centre, variance * before
        if is_discrete(family):
            if not weight > 0.0:
                continue
            slope, precision = _site(family, shape, y, weight, centre, variance * widening)
        else:
            log_noise, doubt, _ = moments(noise, noise_rows, row)
            predictors[LOG_NOISE, row], predictors[NOISE_VARIANCE, row] = log_noise, doubt * before
            if not weight > 0.0:
                continue
            slope, precision, pull, firmness = _number_sites(
                shape, floor, y - centre, weight, variance * widening, log_noise
            )
            update(noise, noise_rows, row, (doubt, 0.0), pull * widening, firmness * widening)
        update(
            curve, curve_rows, row, (variance, of_levels), slope * widening, precision * widening
        )


@kernel
def replay(state: Any, rows: Any, outcomes: np.ndarray, predictors: np.ndarray) -> None:
    """Fill in each row's predictors from the rows before it, then learn it.

    Args:
        state: The family's code, its shape and floor, and a `Belief` for the curve and the noise.
        rows: The `Regressors` of each belief.
        outcomes: With a column a row; see `TARGET`.
        predictors: The result.
    """
    _replay(state, rows, outcomes, predictors)


@kernel
def one_row(
    packed: bytes, weight: float, widenings: tuple[float, float], expansion: Any, arguments: Any
) -> bool:
    """Replay one row of raw inputs, or change nothing and return False if it is unusual.

    Args:
        packed: The inputs, as doubles.
        weight: As in `outcomes`, or negative to predict only.
        widenings: As in `outcomes`.
        expansion: The arguments of `expand_packed`. Its matrix is that of the curve's regressors.
        arguments: Those of `replay`.
    """
    program, registers, spoilt, matrix, status = expansion
    state, rows, outcomes, predictors = arguments
    if expand_packed(packed, program, registers, spoilt, matrix, status) != COMPLETE:
        return False
    family, y = state[0], matrix[0, program.size]
    is_possible = y == np.floor(y) and 0.0 <= y <= (1.0 if family == BERNOULLI else math.inf)
    if weight >= 0.0 and is_discrete(family) and not is_possible:
        return False
    outcomes[TARGET, 0], outcomes[WEIGHT, 0] = y, weight
    outcomes[WIDENING_BEFORE, 0], outcomes[WIDENING, 0] = widenings
    _replay(state, rows, outcomes, predictors)
    return True
