"""Predicting each row and then learning it, between two fits: an assumed-density filter."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayestream._distributions.families.sockets import (
    CENTRE,
    INFORMATION,
    LOG_NOISE,
    NOISE_INFORMATION,
    NOISE_SCORE,
    NOISE_VARIANCE,
    SCORE,
    VARIANCE,
    Nuisance,
    Support,
    site_at,
)
from bayestream._formula.expansion import COMPLETE, expand_packed
from bayestream._jit.compiler import inlined, kernel, routine, shared
from bayestream._jit.pinning import pinned_at
from bayestream._jit.vectors import numbers_at
from bayestream._models.glm.kernels.beliefs import moments, update

# The rows of an array of outcomes. A weight of 0 is not learned. Forgetting widens every variance
# of the beliefs by one factor, which is given as it stands before the row and with it.
TARGET, WEIGHT, WIDENING_BEFORE, WIDENING = range(4)

# A row that moves its own predictor by less than this needs only one step.
_SMALL_MOVE = 0.5
_MOST_STEPS = 60

# A single row whose predictor has this many times the noise's variance takes the long way, where
# its inputs are checked.
_SUSPECT_VARIANCE = 100.0
_UNUSUAL = (math.nan, math.nan, math.nan, math.nan)


class Likelihood(NamedTuple):
    """A family as these kernels take it. `site` is the address of its plug-in."""

    site: int
    nuisance: Nuisance
    support: Support
    has_noise: bool


@inlined
def _site(own: Likelihood, y: float, centre: float, variance: float, log_noise: float) -> Any:
    shape, floor, reference = own.nuisance
    return site_at(own.site, y, centre, variance, log_noise, shape, floor, reference)


@routine
def _settled_site(
    own: Likelihood, y: float, weight: float, centre: float, variance: float, log_noise: float
) -> tuple[float, float]:
    """By iterating on the one predictor, with no step so long that it overshoots."""
    mean, spread = centre, min(variance, 1.0)
    if own.support.highest == math.inf and y > 0.0:
        # From above, Newton's method would bring a log mean down by only 1 a step.
        mean = min(centre, math.log(y) + 3.0)
    precision = 0.0
    for _ in range(_MOST_STEPS):
        score, information, _, _, skew = _site(own, y, mean, spread, log_noise)
        precision = weight * information
        narrower = variance / (1.0 + precision * variance)
        step = narrower * (weight * score - (mean - centre) / variance)
        wider = min(narrower - spread, 1.0 + spread) / 2.0
        limit = 1.0 + math.sqrt(spread) / 2.0
        mean += min(max(step, -limit), limit) - skew * wider / 2.0
        spread += wider
        if step * step + wider * wider / spread < 1e-4 * spread:
            break
    return (mean - centre) * (1.0 / variance + precision), precision


@inlined
def _mean_site(
    own: Likelihood, y: float, weight: float, centre: float, variance: float, log_noise: float
) -> tuple[float, float]:
    """The score at the centre, and the information, of the quadratic that stands for a row."""
    if own.support.lowest == -math.inf:
        # The score is linear in the residual, but for how far the row is trusted. That is judged
        # by what the curve would leave of the residual.
        left = 1.0 / (1.0 + weight * _site(own, y, y, 0.0, log_noise)[INFORMATION] * variance)
        site = _site(own, (y - centre) * left, 0.0, variance * left, log_noise)
        return weight * site[SCORE] / left, weight * site[INFORMATION]
    site = _site(own, y, centre, variance, log_noise)
    if variance * (weight * (abs(site[SCORE]) + site[INFORMATION]) + 0.25) < _SMALL_MOVE:
        return weight * site[SCORE], weight * site[INFORMATION]
    return _settled_site(own, y, weight, centre, variance, log_noise)


@shared
def _replay(state: Any, rows: Any, outcomes: np.ndarray, predictors: np.ndarray) -> None:
    (own, curve, noise), (curve_rows, noise_rows) = state, rows
    log_noise = noise_variance = 0.0
    for row in range(predictors.shape[1]):
        y, weight = outcomes[TARGET, row], outcomes[WEIGHT, row]
        before, widening = outcomes[WIDENING_BEFORE, row], outcomes[WIDENING, row]
        centre, variance, of_levels = moments(curve, curve_rows, row)
        predictors[CENTRE, row], predictors[VARIANCE, row] = centre, variance * before
        if own.has_noise:
            log_noise, noise_variance, _ = moments(noise, noise_rows, row)
            predictors[LOG_NOISE, row], predictors[NOISE_VARIANCE, row] = (
                log_noise,
                noise_variance * before,
            )
        if not weight > 0.0:
            continue
        score, precision = _mean_site(own, y, weight, centre, variance * widening, log_noise)
        if own.has_noise:
            narrower = variance * widening / (1.0 + precision * variance * widening)
            site, faded = (
                _site(own, y, centre + narrower * score, narrower, log_noise),
                weight * widening,
            )
            of_noise = faded * site[NOISE_SCORE], faded * site[NOISE_INFORMATION]
            update(noise, noise_rows, row, (noise_variance, 0.0), of_noise[0], of_noise[1])
        update(
            curve, curve_rows, row, (variance, of_levels), score * widening, precision * widening
        )


@kernel
def replay(state: Any, rows: Any, outcomes: np.ndarray, predictors: np.ndarray) -> None:
    """Fill in each row's predictors from the rows before it, then learn it.

    Args:
        state: A `Likelihood`, and a `Belief` for the curve and the noise.
        rows: The `Regressors` of each belief.
        outcomes: With a column a row; see `TARGET`.
        predictors: The result.
    """
    _replay(state, rows, outcomes, predictors)


@kernel(nogil=False)
def one_row(
    address: int, kind: Any, packed: bytes, fading: float, widening: float
) -> tuple[float, float, float, float]:
    """Replay one row of raw inputs, and return its predictors; or if it is unusual, only NaN.

    Args:
        address: That of the pinned arguments of `expand_packed`; the offset's place among the
            inputs, or -1; and the arguments of `replay`. The first's matrix is that of the curve's
            regressors.
        kind: Their type.
        packed: The inputs, as doubles. If the row is to be learned, its weight is the last.
        fading: What that weight is multiplied by, or negative to predict only.
        widening: As in `outcomes`.
    """
    (program, registers, spoilt, matrix, status), offset, arguments = pinned_at(address, kind)
    state, rows, outcomes, predictors = arguments
    if expand_packed(packed, program, registers, spoilt, matrix, status) != COMPLETE:
        return _UNUSUAL
    (own, curve, noise), y, inputs = state, matrix[0, program.size], numbers_at(packed)
    rows[0].bases[0] = inputs[offset] if offset >= 0 else 0.0
    centre, variance, _ = moments(curve, rows[0], 0)
    weight = fading * inputs[program.inputs - 1] if fading >= 0.0 else 0.0
    if fading >= 0.0:
        lowest, highest, is_whole = own.support
        if not lowest <= y <= highest or (is_whole and y != np.floor(y)):
            return _UNUSUAL
        unit = math.exp(2.0 * noise.mean[0]) if lowest == -math.inf else 1.0
        if variance > _SUSPECT_VARIANCE * unit:
            return _UNUSUAL
    if own.has_noise:
        outcomes[TARGET, 0], outcomes[WEIGHT, 0] = y, weight
        outcomes[WIDENING_BEFORE, 0] = outcomes[WIDENING, 0] = widening
        _replay(state, rows, outcomes, predictors)
        return predictors[0, 0], predictors[1, 0], predictors[2, 0], predictors[3, 0]
    # With one predictor, its moments are all that `_replay` would find before it updates.
    if weight > 0.0:
        score, precision = _mean_site(own, y, weight, centre, variance * widening, 0.0)
        update(curve, rows[0], 0, (variance, 0.0), score * widening, precision * widening)
    return centre, variance * widening, 0.0, 0.0
