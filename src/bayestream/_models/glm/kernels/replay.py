"""Predicting each row and then learning it, between two fits: an assumed-density filter."""

import math
from typing import Any, NamedTuple

import numpy as np

from bayestream._distributions.families.logistic import matched_site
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
from bayestream._formula.expansion import expand_row
from bayestream._jit.compiler import inlined, kernel, routine, shared
from bayestream._jit.pinning import pinned_at
from bayestream._models.glm.kernels.beliefs import Belief, Regressors, moments, update

# The rows of an array of outcomes. A weight of 0 is not learned. Forgetting widens every variance
# of the beliefs by one factor, which is given as it stands before the row and with it.
TARGET, WEIGHT, WIDENING_BEFORE, WIDENING = range(4)

# A row that moves its own predictor by less than this needs only one step.
_SMALL_MOVE = 0.5
_MOST_STEPS = 60
# A predictor this far from its outcome's has a likelihood with no curvature left.
_FAR = 20.0
# Variances of a log or a log odds: one from which a yes or no has its moments matched, as that is
# quicker than iterating; and the widest that a site is found at.
_UNSURE, _WIDEST = 0.5, 400.0

# A single row whose predictor has this many times the noise's variance takes the long way, where
# its inputs are checked.
_SUSPECT_VARIANCE = 100.0


class Likelihood(NamedTuple):
    """A family as these kernels take it. `site` is the address of its plug-in."""

    site: int
    nuisance: Nuisance
    support: Support
    has_noise: bool


@inlined
def _site(
    likelihood: Likelihood, y: float, centre: float, variance: float, log_noise: float
) -> Any:
    shape, floor, reference = likelihood.nuisance
    return site_at(likelihood.site, y, centre, variance, log_noise, shape, floor, reference)


@inlined
def _start(support: Support, y: float, centre: float) -> float:
    """Where to start iterating. Far from the outcome, Newton's method moves only 1 a step."""
    if support.highest < math.inf:
        return min(max(centre, -_FAR if y > 0.0 else -math.inf), _FAR if y < 1.0 else math.inf)
    if y > 0.0:
        return min(max(centre, math.log(y) - _FAR), math.log(y) + 3.0)
    return min(centre, _FAR)


@routine
def _settled_site(
    likelihood: Likelihood,
    y: float,
    weight: float,
    centre: float,
    variance: float,
    log_noise: float,
) -> tuple[float, float]:
    """By iterating on the one predictor, with no step so long that it overshoots."""
    mean, site_variance = _start(likelihood.support, y, centre), min(variance, 1.0)
    precision = 0.0
    for _ in range(_MOST_STEPS):
        score, information, _, _, skew = _site(likelihood, y, mean, site_variance, log_noise)
        precision = weight * information
        posterior_variance = variance / (1.0 + precision * variance)
        step = posterior_variance * (weight * score - (mean - centre) / variance)
        wider = min(posterior_variance - site_variance, 1.0 + site_variance) / 2.0
        limit = 1.0 + math.sqrt(site_variance) / 2.0
        mean += min(max(step, -limit), limit) - skew * wider / 2.0
        site_variance += wider
        if step * step + wider * wider / site_variance < 1e-4 * site_variance:
            break
    return (mean - centre) * (1.0 / variance + precision), precision


@inlined
def _linked_site(
    likelihood: Likelihood,
    y: float,
    weight: float,
    centre: float,
    variance: float,
    log_noise: float,
) -> tuple[float, float]:
    is_one_trial = likelihood.support.highest == 1.0 and weight == 1.0 and y == np.floor(y)
    if is_one_trial and variance > _UNSURE:
        sign = 2.0 * y - 1.0
        score, precision = matched_site(sign * centre, variance)
        if precision >= 0.0:
            return sign * score, precision
    site = _site(likelihood, y, centre, variance, log_noise)
    if variance * (weight * (abs(site[SCORE]) + site[INFORMATION]) + 0.25) < _SMALL_MOVE:
        return weight * site[SCORE], weight * site[INFORMATION]
    return _settled_site(likelihood, y, weight, centre, variance, log_noise)


@inlined
def _mean_site(
    likelihood: Likelihood,
    y: float,
    weight: float,
    centre: float,
    variance: float,
    log_noise: float,
) -> tuple[float, float]:
    """The score at the centre, and the information, of the quadratic that stands for a row."""
    if likelihood.support.lowest == -math.inf:
        # The score is linear in the residual, but for how far the row is trusted. That is judged
        # by what the curve would leave of the residual.
        left = 1.0 / (
            1.0 + weight * _site(likelihood, y, y, 0.0, log_noise)[INFORMATION] * variance
        )
        site = _site(likelihood, (y - centre) * left, 0.0, variance * left, log_noise)
        return weight * site[SCORE] / left, weight * site[INFORMATION]
    if variance <= _WIDEST or likelihood.support.lowest < y < likelihood.support.highest:
        return _linked_site(likelihood, y, weight, centre, variance, log_noise)
    # Beside so wide a belief, the likelihood of an outcome at the link's infinity is a step, which
    # looks the same at any scale. So the site is found at one where the quadratures hold.
    scale = math.sqrt(_WIDEST / variance)
    score, precision = _linked_site(likelihood, y, weight, scale * centre, _WIDEST, log_noise)
    return scale * score, scale * scale * precision


@shared
def _replay(
    state: Any, rows: Any, outcomes: np.ndarray, predictors: np.ndarray, start: int, stop: int
) -> None:
    (likelihood, curve, noise), (curve_rows, noise_rows) = state, rows
    log_noise = noise_variance = 0.0
    for row in range(start, stop):
        y, weight = outcomes[TARGET, row], outcomes[WEIGHT, row]
        before, widening = outcomes[WIDENING_BEFORE, row], outcomes[WIDENING, row]
        centre, variance, of_levels = moments(curve, curve_rows, row)
        predictors[CENTRE, row], predictors[VARIANCE, row] = centre, variance * before
        if likelihood.has_noise:
            log_noise, noise_variance, _ = moments(noise, noise_rows, row)
            predictors[LOG_NOISE, row], predictors[NOISE_VARIANCE, row] = (
                log_noise,
                noise_variance * before,
            )
        if not weight > 0.0:
            continue
        score, precision = _mean_site(likelihood, y, weight, centre, variance * widening, log_noise)
        if likelihood.has_noise:
            posterior_variance = variance * widening / (1.0 + precision * variance * widening)
            site, faded = (
                _site(
                    likelihood,
                    y,
                    centre + posterior_variance * score,
                    posterior_variance,
                    log_noise,
                ),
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
    _replay(state, rows, outcomes, predictors, 0, predictors.shape[1])


@kernel
def replay_each(
    likelihood: Likelihood,
    like: Belief,
    means: np.ndarray,
    roots: np.ndarray,
    owners: np.ndarray,
    rows: Regressors,
    outcomes: np.ndarray,
    predictors: np.ndarray,
) -> None:
    """The same for a family with no noise, each row by the mean and the root of its owner."""
    for row in range(len(owners)):
        mean, root = means[owners[row]], roots[owners[row]]
        belief = Belief(mean, root, like.level_means, like.level_gains, like.level_roots, like.work)
        _replay((likelihood, belief, belief), (rows, rows), outcomes, predictors, row, row + 1)


class RowState(NamedTuple):
    """What the kernels of single rows find pinned.

    Attributes:
        expansion, inputs: Those of a `RowExpansion`, whose matrix is the curve's regressors'.
        offset: The offset's place among the inputs, or -1.
        kept: Room to keep the inputs of the rows that are learned.
        state, rows, outcomes, predictors: The arguments of `replay`, for one row.
    """

    expansion: Any
    inputs: np.ndarray
    offset: int
    kept: np.ndarray
    state: Any
    rows: Any
    outcomes: np.ndarray
    predictors: np.ndarray


@inlined
def _read(row: RowState, inputs: Any, y: Any, weight: float) -> bool:
    is_complete = expand_row(inputs, y, weight, row.expansion)
    row.rows[0].bases[0] = row.inputs[row.offset] if row.offset >= 0 else 0.0
    return is_complete


@kernel(nogil=False)
def predict_row(
    address: int, kind: Any, inputs: Any, widening: float
) -> tuple[float, float, float, float]:
    """The predictors of a row, as `expand_row` takes it; or if it is unusual, only NaN."""
    row = pinned_at(address, kind)
    if not _read(row, inputs, inputs, 0.0):
        return math.nan, math.nan, math.nan, math.nan
    likelihood, curve, noise = row.state
    centre, variance, _ = moments(curve, row.rows[0], 0)
    log_noise = noise_variance = 0.0
    if likelihood.has_noise:
        log_noise, noise_variance, _ = moments(noise, row.rows[1], 0)
    return centre, variance * widening, log_noise, noise_variance * widening


@kernel(nogil=False)
def learn_row(
    address: int,
    kind: Any,
    inputs: Any,
    y: Any,
    weight: float,
    fading: float,
    widening: float,
    place: int,
) -> bool:
    """Learn a row with its weight faded, and keep it at this place; or if it is unusual, say no."""
    row = pinned_at(address, kind)
    if not _read(row, inputs, y, weight):
        return False
    (likelihood, curve, noise), regressors = row.state, row.rows[0]
    target, weight = regressors.matrix[0, len(curve.mean)], fading * weight
    lowest, highest, is_whole = likelihood.support
    if not lowest <= target <= highest or (is_whole and target != np.floor(target)):
        return False
    centre, variance, _ = moments(curve, regressors, 0)
    unit = math.exp(2.0 * noise.mean[0]) if lowest == -math.inf else 1.0
    if variance > _SUSPECT_VARIANCE * unit:
        return False
    for column in range(len(row.inputs)):
        row.kept[place, column] = row.inputs[column]
    if likelihood.has_noise:
        row.outcomes[TARGET, 0], row.outcomes[WEIGHT, 0] = target, weight
        row.outcomes[WIDENING, 0] = widening
        _replay(row.state, row.rows, row.outcomes, row.predictors, 0, 1)
    elif weight > 0.0:
        # With one predictor, its moments are all that `_replay` would find before it updates.
        score, precision = _mean_site(likelihood, target, weight, centre, variance * widening, 0.0)
        update(curve, regressors, 0, (variance, 0.0), score * widening, precision * widening)
    return True
