"""Exponential smoothing, for two kinds of series that Gaussian filters describe badly.

- An intermittent series has too few sales to show a trend or a season, yet a filter can find one
  that leads to 0. Its smoothed value is one more candidate, weighed by its squared errors.
- A running total never falls, so its rises are skewed, and each looks like a shift of level. Its
  smoothed rise is the drift of a random walk.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import DRIFT_GAINS, Plan, sigmoid

_DISCOUNT = 0.99
# A series is a running total once it has risen so often, and never fallen.
_RISES_TO_TELL = 24


@inlined
def learn_level(plan: Plan, record: np.ndarray, value: float, filtered: float) -> None:
    """Score the smoothed value and the filters' forecast, and then smooth."""
    record[at.SMOOTHED_ROWS] += 1
    for place, forecast in ((at.SMOOTHED_LOSS, record[at.SMOOTHED]), (at.FILTER_LOSS, filtered)):
        record[place] = _DISCOUNT * record[place] + min(abs(value - forecast), 1e100) ** 2
    gain = max(plan.constants.smoothing_gain, 1.0 / (record[at.SMOOTHED_ROWS] + 1))
    record[at.SMOOTHED] += gain * (value - record[at.SMOOTHED])


@routine
def _discounted(rows: float) -> float:
    return float((1 - _DISCOUNT**rows) / (1 - _DISCOUNT))


@routine
def blend_level(plan: Plan, record: np.ndarray, steps: int, plain: float, out: np.ndarray) -> None:
    """Average the raw scale's mean and variance with those of the smoothed value.

    `plain` is the weight of the candidates without seasons.
    """
    unit = out[at.FORECAST_UNIT]
    constants, rows = plan.constants, _discounted(record[at.SMOOTHED_ROWS])
    if not (constants.smoothing_gain and record[at.SMOOTHED_LOSS] and record[at.FILTER_LOSS]):
        return
    evidence = rows / 2 * math.log(record[at.FILTER_LOSS] / record[at.SMOOTHED_LOSS])
    share = sigmoid(constants.smoothing_log_odds + constants.smoothing_evidence_power * evidence)
    # A trend that fitted a decline says nothing of where that ends.
    share += (1 - share) * constants.smoothing_least_share * plain
    variance = record[at.SMOOTHED_LOSS] / rows * (1 + (steps - 1) * constants.smoothing_gain**2 / 2)
    mean = max(out[at.LOCATION + at.RAW], 0.0)
    out[at.LOCATION + at.RAW] = mean + share * (record[at.SMOOTHED] / unit - mean)
    out[at.SPREAD + at.RAW] += share * (variance / unit**2 - out[at.SPREAD + at.RAW])
    out[at.DISAGREEMENT] *= 1 - share


@inlined
def learn_drift(series: np.ndarray, record: np.ndarray, steps: int, value: float) -> None:
    if series[at.ROWS] and not record[at.HAS_FALLEN]:
        rise = (value - record[at.LAST_VALUE]) / steps
        record[at.HAS_FALLEN] = rise < 0
        record[at.RISES] += rise > 0
        for choice in range(len(DRIFT_GAINS)):
            own = record[at.DRIFTS + 2 * choice :]
            error = rise - own[0]
            own[0] += max(DRIFT_GAINS[choice], 1.0 / series[at.ROWS]) * error
            own[1] = _DISCOUNT * own[1] + error * error * steps * (series[at.ROWS] > 1)
    record[at.LAST_VALUE] = value


@routine
def is_running_total(record: np.ndarray) -> bool:
    return bool(record[at.RISES] >= _RISES_TO_TELL and not record[at.HAS_FALLEN])


@routine
def rise_over(series: np.ndarray, record: np.ndarray, steps: int) -> tuple[float, float]:
    """The mean and variance of a running total's rise, under the gain that has done best."""
    best = 0
    for choice in range(1, len(DRIFT_GAINS)):
        # A faster gain has to earn its wider band.
        if record[at.DRIFTS + 2 * choice + 1] < 0.95 * record[at.DRIFTS + 2 * best + 1]:
            best = choice
    own, gain = record[at.DRIFTS + 2 * best :], max(DRIFT_GAINS[best], 1.0 / series[at.ROWS])
    growth = 1 + gain * (steps - 1) * (1 + gain * (2 * steps - 1) / 6)
    return own[0] * steps, own[1] / _discounted(series[at.ROWS] - 2) * steps * growth
