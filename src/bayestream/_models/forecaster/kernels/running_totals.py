"""A running total: at least a random walk, whose drift is its exponentially smoothed rise.

It never falls, so its rises are skewed, and to a Gaussian filter each looks like a shift of level.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.intermittent import NEAR
from bayestream._models.forecaster.kernels.layout import DRIFT_GAINS, RAW, SCALES

_DISCOUNT = 0.99
# A series is a running total once it has risen so often, and never fallen. Steady growth can give
# a long run of rises too. Rises scattered among flat steps are independent evidence: few will do.
_RISES_TO_TELL, _SCATTERED_RISES_TO_TELL = 24, 5
# A faster gain has to earn its wider band, with at most this share of the squared errors.
_CLEARLY_BETTER = 0.95


@inlined
def learn(series: np.ndarray, record: np.ndarray, steps: int, value: float) -> None:
    if series[at.ROWS] and not record[at.HAS_FALLEN]:
        rise = (value - record[at.LAST_VALUE]) / steps
        record[at.HAS_FALLEN] = rise < 0
        record[at.RISES] += rise > 0
        for choice in range(len(DRIFT_GAINS)):
            drift = record[at.DRIFTS + 2 * choice :]
            error = rise - drift[0]
            drift[0] += max(DRIFT_GAINS[choice], 1.0 / series[at.ROWS]) * error
            drift[1] = _DISCOUNT * drift[1] + error * error * steps * (series[at.ROWS] > 1)
    record[at.LAST_VALUE] = value


@inlined
def is_running_total(record: np.ndarray) -> bool:
    # Zeros before a launch are no flat steps.
    are_scattered = record[at.POSITIVES] > 2 * record[at.RISES]
    enough = _SCATTERED_RISES_TO_TELL if are_scattered else _RISES_TO_TELL
    return bool(record[at.RISES] >= enough and not record[at.HAS_FALLEN])


@inlined
def _rise_over(series: np.ndarray, record: np.ndarray, steps: int) -> tuple[float, float]:
    """The mean and variance of the rise, under the gain that has done best."""
    best, losses = 0, record[at.DRIFTS + 1 :]
    for choice in range(1, len(DRIFT_GAINS)):
        if losses[2 * choice] < _CLEARLY_BETTER * losses[2 * best]:
            best = choice
    drift, gain = record[at.DRIFTS + 2 * best :], max(DRIFT_GAINS[best], 1.0 / series[at.ROWS])
    rows = at.discounted_count(_DISCOUNT, series[at.ROWS] - 2)
    growth = 1 + gain * (steps - 1) * (1 + gain * (2 * steps - 1) / 6)
    return drift[0] * steps, drift[1] / rows * steps * growth


@routine
def adjust(series: np.ndarray, record: np.ndarray, steps: int, out: np.ndarray) -> None:
    """Keep a forecast above the last value, and add the drift unless the filters expect more."""
    unit, last = out[at.FORECAST_UNIT], record[at.LAST_VALUE]
    rise, variance = _rise_over(series, record, steps)
    out[at.LOWEST], out[at.IS_SIGNED] = last, 0.0
    if rise <= max(out[at.LOCATION + RAW] * unit - last, 0.0):
        return
    if rise**2 < NEAR**2 * variance:
        out[at.FAMILY], out[at.LOCATION + RAW] = at.INTERMITTENT, rise
        out[at.SPREAD + RAW] = math.sqrt(variance)
        return
    for scale in range(SCALES):
        out[at.WEIGHT + scale] = scale == RAW
    out[at.LOCATION + RAW] = (last + rise) / unit
    out[at.SPREAD + RAW] = (math.sqrt(variance) + 1e-12 * rise) / unit
