"""Bayesian model averaging: each candidate on each scale, weighed by its discounted evidence."""

import math
from typing import Any

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._jit.elementary import exp, highest, larger
from bayestream._jit.vectors import broadcast, load, store, total
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.filters import forecast_ahead, noise_of
from bayestream._models.forecaster.kernels.layout import RAW, SCALES, Plan, Scratch, get

# A series is intermittent if this share of the rows that its filters have had are at
# the floor, or if it holds counts that average less than `_FEW`.
_MANY_ZEROS, _FEW = 0.05, 3.0
# The Student-t of such a series is all but Normal.
INTERMITTENT_DEGREES = 100.0
_PRIOR_NOISE = 0.3


@inlined
def is_intermittent(series: np.ndarray) -> bool:
    rows = series[at.LASTING_ROWS]
    few = series[at.FRACTIONAL] == 0 and series[at.LASTING_SIZE] < _FEW * rows
    return bool(series[at.NEGATIVE] == 0 and (few or series[at.LASTING_ZEROS] > _MANY_ZEROS * rows))


@inlined
def usual_size(series: np.ndarray) -> float:
    return float(series[at.LASTING_SIZE] / max(series[at.LASTING_ROWS], 1.0))


@inlined
def prior_noise(series: np.ndarray) -> float:
    """The noise that is assumed until rows show it, as a share of the value. Each row halves it."""
    return float(_PRIOR_NOISE * 0.5 ** (series[at.SEEN] - 1))


@inlined
def scales_of(series: np.ndarray) -> int:
    """Effects can multiply only a series that is seldom negative."""
    return 1 if series[at.NEGATIVE] == at.OFTEN_NEGATIVE else SCALES


@inlined
def degrees_of(plan: Plan, series: np.ndarray) -> float:
    """Those of the Student-t that scores a candidate."""
    # Heavy tails would reward a candidate for being sure of the zeros of an intermittent series.
    most = INTERMITTENT_DEGREES if is_intermittent(series) else plan.constants.evidence_degrees
    return float(min(series[at.RECENT_ROWS], most))


@shared
def weigh(plan: Plan, series: np.ndarray, scales: int, scratch: Scratch) -> None:
    """Fill in the candidates' `weights` on the first few scales, which sum to 1."""
    constants, weights = plan.constants, scratch.weights
    odds = 0.0, constants.root_log_odds, constants.log_log_odds
    power, penalty, best = constants.evidence_power, 0.0, broadcast(-math.inf)
    if is_intermittent(series):
        power, penalty = constants.intermittent_evidence_power, constants.intermittent_gain_penalty
    for group in range(len(plan.sizes)):
        block, prior = series[plan.starts[group] :], load(plan.dynamics, (group, at.LOG_PRIOR, 0))
        prior += penalty * load(plan.dynamics, (group, at.NOISE, 0))
        for scale in range(SCALES):
            score = power * get(block, at.SCORES + scale) + prior + odds[scale]
            score += load(scratch.lent_log_odds, (group, scale, 0))
            score = score if scale < scales else broadcast(-math.inf)
            store(weights, (group, scale, 0), score)
            best = larger(best, score)
    top, mass = highest(best), broadcast(0.0)
    for group in range(len(plan.sizes)):
        for scale in range(SCALES):
            weight = exp(larger(load(weights, (group, scale, 0)) - top, broadcast(-600.0)))
            store(weights, (group, scale, 0), weight)
            mass += weight
    inverse = 1.0 / total(mass)
    for group in range(len(plan.sizes)):
        for scale in range(SCALES):
            store(weights, (group, scale, 0), load(weights, (group, scale, 0)) * inverse)


@inlined
def share_of(scale: int, scratch: Scratch) -> float:
    mass = broadcast(0.0)
    for group in range(len(scratch.weights)):
        mass += load(scratch.weights, (group, scale, 0))
    return float(total(mass))


@routine
def mean_of(plan: Plan, series: np.ndarray, scale: int, state: int, scratch: Scratch) -> float:
    """One state on one scale, averaged over the candidates."""
    mean = broadcast(0.0)
    for group in range(len(plan.sizes)):
        means = get(series[plan.starts[group] :], at.MEANS + scale * plan.sizes[group] + state)
        mean += load(scratch.weights, (group, scale, 0)) * means
    return float(total(mean) / share_of(scale, scratch))


@routine
def noise_on(plan: Plan, series: np.ndarray, scale: int, scratch: Scratch) -> float:
    """The noise's variance on one scale, averaged over the candidates."""
    noise, rows = broadcast(0.0), at.recent_rows(series)
    for group in range(len(plan.sizes)):
        noises = noise_of(series[plan.starts[group] :], scale, rows)
        noise += load(scratch.weights, (group, scale, 0)) * noises
    return float(total(noise) / share_of(scale, scratch))


@inlined
def moments(scale: int, scratch: Scratch) -> tuple[float, float, float, float]:
    """A scale's share; and of its `means` and `variances`, the mean and the variance within and
    between the candidates."""
    share = share_of(scale, scratch)
    means: Any = broadcast(0.0)
    within, between = means, means
    for group in range(len(scratch.weights)):
        weight = load(scratch.weights, (group, scale, 0)) * (1.0 / share)
        means += weight * load(scratch.means, (group, scale, 0))
        within += weight * load(scratch.variances, (group, scale, 0))
    mean = total(means)
    for group in range(len(scratch.weights)):
        gap = load(scratch.means, (group, scale, 0)) - mean
        between += load(scratch.weights, (group, scale, 0)) * (1.0 / share) * gap * gap
    return share, mean, total(within), total(between)


@shared
def average(
    plan: Plan, series: np.ndarray, steps: int, noise: float, scratch: Scratch, out: np.ndarray
) -> None:
    """The weight, mean and variance on each scale, from the regressors and weights at hand."""
    rows = at.recent_rows(series)
    for group in range(len(plan.sizes)):
        forecast_ahead(plan, group, series[plan.starts[group] :], steps, noise, rows, scratch)
    out[at.DISAGREEMENT] = 0.0
    for scale in range(SCALES):
        share, mean, within, between = moments(scale, scratch)
        between *= plan.constants.between_model_share
        out[at.WEIGHT + scale], out[at.LOCATION + scale] = share, mean
        out[at.SPREAD + scale] = within + between + 1e-300
        out[at.DISAGREEMENT] += share * between / out[at.SPREAD + scale]


@inlined
def average_next(plan: Plan, series: np.ndarray, scratch: Scratch) -> None:
    """Fill in `averages` from the one-step `means` and `variances` of a row about to be learned."""
    weigh(plan, series, scales_of(series), scratch)
    only_raw = is_intermittent(series)
    for scale in range(SCALES):
        average = scratch.averages[scale]
        share, average[at.MEAN], within, between = moments(scale, scratch)
        average[at.SHARE] = (1.0 if scale == RAW else 0.0) if only_raw else share
        average[at.VARIANCE] = within + plan.constants.between_model_share * between + 1e-300
