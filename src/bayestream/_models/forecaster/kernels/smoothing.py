"""A slow seller's exponential smoothing, which is the mean of a discounted gamma-Poisson level
(Harvey and Fernandes, 1989).

Such a series has too few sales to show a trend, yet a filter can find one that leads to 0. With S
the smoothed value and x̃ the inputs smoothed alike, the forecast is

    S · indices + βᵀ(x − x̃) + a date's spike,

where β is the filters'. It is averaged with their forecast, by the squared errors of the two.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels import seasonal_indices
from bayestream._models.forecaster.kernels.averaging import is_intermittent, mean_of
from bayestream._models.forecaster.kernels.hurdle import POSITIVES_TO_TELL
from bayestream._models.forecaster.kernels.layout import RAW, Plan, Scratch, input_at, sigmoid

_DISCOUNT = 0.99
# A row's inputs count in full while its variance is at most so many times the noise's.
_TRUSTED_VARIANCE = 2.0
# A sale is wild at so many times both the largest, and the size that is so many deviations up among
# the logs of the others.
_WILD_FACTOR, _WILD_DEVIATIONS, _LEAST_LOG_STD = 2.5, 3.0, 0.5
# A date is a spike if it adds so many usual sales.
_SPIKE = 5.0
# The largest is still remembered after a year of days.
_LARGEST_DISCOUNT = 0.999


@inlined
def note_sale(series: np.ndarray, record: np.ndarray, value: float) -> float:
    """How far above its forecast this row may be, before the rest is taken for a one-off.

    Every sale of a slow seller is a surprise, so the measure is the size of its other sales.
    """
    largest = record[at.LARGEST]
    record[at.LARGEST] = max(_LARGEST_DISCOUNT * largest, value)
    if record[at.POSITIVES] < POSITIVES_TO_TELL or not is_intermittent(series):
        return math.inf
    deviation = max(math.sqrt(record[at.LOG_VARIANCE]), _LEAST_LOG_STD)
    usual = math.exp(min(record[at.LOG_MEAN] + _WILD_DEVIATIONS * deviation, 700.0))
    return float(_WILD_FACTOR * max(usual, largest))


@inlined
def start(plan: Plan, record: np.ndarray, inputs: np.ndarray, value: float) -> None:
    record[at.SMOOTHED] = value
    for column in range(plan.inputs):
        record[input_at(plan, column) + at.SMOOTHED_INPUT] = inputs[column]


@inlined
def has_inputs(plan: Plan) -> bool:
    return bool(plan.inputs > 0 and plan.roles[0, at.SOURCE] >= 0)


@inlined
def _effect_of_date(series: np.ndarray, record: np.ndarray, scratch: Scratch) -> float:
    """Only a spike's. Dates that bring a usual sale may be a season, which has its index."""
    effect = scratch.averages[RAW, at.DATE_EFFECT] * series[at.UNIT]
    return float(effect) if effect > 0 and effect > _SPIKE * math.exp(record[at.LOG_MEAN]) else 0.0


@inlined
def _effect_of_seasons(
    plan: Plan, record: np.ndarray, share: float, scratch: Scratch, out: np.ndarray
) -> float:
    """What the indices add, for the share of a forecast that has no season of its own."""
    effects = out[at.INDEX_EFFECTS :]
    whole = seasonal_indices.expected(plan, record, scratch, effects) - record[at.SMOOTHED]
    for season in range(len(plan.indices)):
        effects[season] *= share
    return float(share * whole)


@routine
def _effect_of_inputs(
    plan: Plan, series: np.ndarray, record: np.ndarray, inputs: np.ndarray, scratch: Scratch
) -> float:
    """What they add to the smoothed value, which already has the effect of their smoothed ones."""
    effect = 0.0
    for column in range(plan.inputs):
        if plan.roles[column, at.SOURCE] >= 0:
            move = inputs[column] - record[input_at(plan, column) + at.SMOOTHED_INPUT]
            coefficient = mean_of(plan, series, RAW, at.FIRST_COEFFICIENT + column, scratch)
            effect += coefficient * min(max(move / scratch.units[column], -1e30), 1e30)
    return float(effect * series[at.UNIT])


@inlined
def learn(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    inputs: np.ndarray,
    value: float,
    one_off: float,
    filtered: float,
    scratch: Scratch,
) -> None:
    """Score the smoothed value and the filters' forecast, and then smooth.

    `one_off` was left out of the value. The indices have their own way to tell if it recurs.
    """
    smoothed, of_inputs = record[at.SMOOTHED], 0.0
    of_date = _effect_of_date(series, record, scratch)
    if is_intermittent(series):
        smoothed = seasonal_indices.expected(plan, record, scratch, scratch.spare)
    if has_inputs(plan):
        # Far from the inputs seen, the effect is a guess, whose error is no part of the noise.
        trust = min(_TRUSTED_VARIANCE / scratch.row_variances[0, 0], 1.0)
        of_inputs = trust * _effect_of_inputs(plan, series, record, inputs, scratch)
    record[at.SMOOTHED_ROWS] += 1
    for place, expected in (
        (at.SMOOTHED_LOSS, max(smoothed + of_inputs + of_date, 0.0)),
        (at.FILTER_LOSS, filtered),
    ):
        record[place] = _DISCOUNT * record[place] + min(abs(value - expected), 1e100) ** 2
    gain = max(plan.constants.smoothing_gain, 1.0 / (record[at.SMOOTHED_ROWS] + 1))
    undated = max(value - of_date, min(value, 0.0))
    record[at.SMOOTHED] += gain * (undated - record[at.SMOOTHED])
    for column in range(plan.inputs):
        place = input_at(plan, column) + at.SMOOTHED_INPUT
        record[place] += gain * (inputs[column] - record[place])
    # The zeros before a launch say nothing of the seasons.
    if series[at.LASTING_SIZE] or value:
        seasonal_indices.learn(plan, record, undated + one_off - of_inputs, gain, scratch)


@inlined
def rows_scored(record: np.ndarray) -> float:
    return max(at.discounted_count(_DISCOUNT, record[at.SMOOTHED_ROWS]), 1.0)


@inlined
def _weight(
    plan: Plan, record: np.ndarray, steps: int, noise: float, plain: float
) -> tuple[float, float]:
    """The smoothed value's weight against the filters, and its variance at this lead."""
    constants, gain = plan.constants, plan.constants.smoothing_gain
    if not (gain and record[at.SMOOTHED_LOSS] and record[at.FILTER_LOSS]):
        return 0.0, 0.0
    rows = rows_scored(record)
    evidence = rows / 2 * math.log(record[at.FILTER_LOSS] / record[at.SMOOTHED_LOSS])
    share = sigmoid(constants.smoothing_log_odds + constants.smoothing_evidence_power * evidence)
    # A trend that fitted a decline says nothing of where that ends.
    share += (1 - share) * constants.smoothing_least_share * plain
    # As shares of a one-step error's variance: the level's, its drift since, and the noise.
    growth = gain + (steps - 1) * gain**2 + noise * (1 - gain)
    return share, record[at.SMOOTHED_LOSS] / rows * growth


@inlined
def averaged(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    inputs: np.ndarray,
    steps: int,
    noise: float,
    plain: float,
    scratch: Scratch,
    out: np.ndarray,
) -> tuple[float, float, float]:
    """The mean and variance of the average with the filters' forecast in `out`, and its share."""
    unit = out[at.FORECAST_UNIT]
    mean, variance = max(out[at.LOCATION + RAW], 0.0) * unit, out[at.SPREAD + RAW] * unit**2
    # Smoothing knows nothing of curves.
    if len(plan.curves):
        return mean, variance, 0.0
    share, of_smoothing = _weight(plan, record, steps, noise, plain)
    effects = _effect_of_inputs(plan, series, record, inputs, scratch)
    effects += _effect_of_date(series, record, scratch)
    mean += share * (max(record[at.SMOOTHED] + effects, 0.0) - mean)
    mean += _effect_of_seasons(plan, record, share + (1 - share) * plain, scratch, out)
    return mean, variance + share * (of_smoothing - variance), share
