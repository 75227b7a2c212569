"""The expected size of the next error: a log-linear model about a moving average of sizes.

    log E|e| = log(moving average of |e|) + zᵀγ

z holds faster and slower averages, the forecast's level, the filters' disagreement, the leverage
and each column. The coefficients γ are a random walk.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined
from bayestream._jit.vectors import LANES, load, store
from bayestream._models.adaptive.kernels import kalman
from bayestream._models.adaptive.kernels.kalman import smoothing_rate, soft_clip
from bayestream._models.adaptive.kernels.state import VOLATILITY_REGRESSORS, Record, State

# For each filter, the prior variance of a coefficient, and the variance that a row adds to it.
PRIOR = np.array([0.0002, 0.002, 0.02, 0.02, 0.02, 0.02, 0.2, 0.2])
DRIFT = np.array([0, 0, 0, 3e-7, 3e-6, 3e-5, 3e-7, 3e-4])
# The running means of absolute errors remember about 2, 7, 30 and 200 rows.
FAST_RATE, MEDIUM_RATE, BASE_RATE, USUAL_RATE = 0.5, 0.15, 0.03, 0.005
# No mean stays more than this many times the next faster one, so a spell of outliers is soon over.
SIZE_RATIO = 8.0
# The noise is never taken for less than this share of its usual size,
LEAST_NOISE = 0.04
# nor for less than rounding in the forecast, nor for exactly zero.
_ROUNDING, _TINY = 1e-15, 1e-150
# The model moves the noise by at most this much on a log scale, either way.
LOG_REACH = 4.0
# An error counts as at most this many times its expected size.
SCORE_CLIP = 8.0
# Added to a ratio before its log is taken, so that a chance zero is not an extreme regressor.
RATIO_FLOOR = 0.1


@inlined
def least(forecast: float) -> float:
    return _ROUNDING * abs(forecast) + _TINY


@inlined
def _clipped(log_noise: float) -> float:
    return min(max(log_noise, -LOG_REACH), LOG_REACH)


@inlined
def _set_inputs(state: State, issued: Record) -> None:
    """The regressors, then for each of the line's inputs its position and its distance."""
    inputs = state.volatility.inputs
    for j in range(VOLATILITY_REGRESSORS):
        inputs[j] = issued.volatility_regressors[j]
    for j in range(len(state.columns)):
        position = soft_clip(state.dlm.inputs[j] * state.columns[j].inverse_scale) / 2
        inputs[VOLATILITY_REGRESSORS + 2 * j] = position
        inputs[VOLATILITY_REGRESSORS + 2 * j + 1] = abs(position)


@inlined
def forecast(state: State, issued: Record) -> None:
    """Set the expected absolute error, and the factor that widens it away from the data."""
    running, regressors = state.running[0], issued.volatility_regressors
    base = max(running.base_size, LEAST_NOISE * issued.unit)
    disagreement = 0.0
    for lane in range(LANES):
        disagreement += abs(issued.lines[lane] - issued.line) / LANES
    issued.log_disagreement = math.log(min(disagreement / base, 1 / LEAST_NOISE) + RATIO_FLOOR)
    height = soft_clip((issued.centre - running.mean_forecast) / (running.forecast_spread + base))
    regressors[0] = 1.0
    regressors[1] = math.log(running.fast_size / base + RATIO_FLOOR)
    regressors[2] = math.log(running.medium_size / base + RATIO_FLOOR)
    regressors[3] = math.log(issued.unit / base)
    regressors[4] = height / 2
    regressors[5] = abs(height) / 2
    regressors[6] = issued.log_disagreement - running.mean_log_disagreement
    regressors[7] = soft_clip((math.log(1 + issued.leverage) - running.mean_log_leverage) / 2)
    _set_inputs(state, issued)
    log_noises = kalman.forecasts(state.volatility)
    store(issued.log_noises, 0, log_noises)
    issued.log_noise = _clipped(kalman.average(state.volatility, log_noises))
    issued.noise = max(
        base * math.exp(issued.log_noise), LEAST_NOISE * issued.unit, least(issued.centre)
    )
    # Past errors already hold the usual leverage, so only what is well beyond it widens the band.
    # A column that has never moved may have an effect as large as all the others together.
    excess = max((1 + issued.leverage) * math.exp(-running.mean_log_leverage) / 2 - 1, 0.0)
    unknown = issued.novelty * (1 + (running.forecast_spread / issued.noise) ** 2)
    issued.widening = math.sqrt(1 + excess + unknown)


@inlined
def learn(state: State, issued: Record, standardised: float, share: float, evidence: float) -> None:
    """One step of Fisher scoring for the log scale of a Laplace distribution."""
    _set_inputs(state, issued)
    log_noises = kalman.forecasts(state.volatility)
    # The step starts from where the filters are now. Under a delay, steps from where they were
    # would all make up for the same mistake.
    log_noise = _clipped(kalman.average(state.volatility, log_noises))
    ratio = abs(standardised) * math.exp(issued.log_noise - log_noise)
    target = log_noise + min(ratio, SCORE_CLIP) - 1
    rate = load(DRIFT, 0) / load(PRIOR, 0)
    kalman.update_diagonal(state.volatility, rate, load(PRIOR, 0), target - log_noises, 1 / share)
    kalman.update_probabilities(state.volatility, target - load(issued.log_noises, 0), evidence)


@inlined
def update_means(
    running: Record, issued: Record, size: float, share: float, overlap: float
) -> None:
    """Bring the running means up to date with an absolute error.

    The two slowest remember `overlap` times as long, so as to span several independent errors.
    """
    running.errors += 1
    count = running.errors
    if count == 1:
        running.mean_forecast, share = issued.centre, 1.0
    running.fast_size += smoothing_rate(FAST_RATE, count, share) * (size - running.fast_size)
    running.medium_size += smoothing_rate(MEDIUM_RATE, count, share) * (size - running.medium_size)
    running.base_size += smoothing_rate(BASE_RATE / overlap, count, share) * (
        size - running.base_size
    )
    rate = smoothing_rate(USUAL_RATE / overlap, count, share)
    # A target that repeats, as the zeros among rare counts do, says nothing of how far it moves.
    if running.repeats == 0 or count == 1:
        running.base_size = min(running.base_size, SIZE_RATIO * running.medium_size)
        usual = running.usual_size + rate * (size - running.usual_size)
        running.usual_size = max(min(usual, SIZE_RATIO * running.base_size), least(issued.centre))
    reach = SCORE_CLIP * (running.forecast_spread + running.usual_size)
    height = min(max(issued.centre - running.mean_forecast, -reach), reach)
    running.mean_forecast += rate * height
    running.forecast_spread += rate * (abs(height) - running.forecast_spread)
    running.mean_log_disagreement += rate * (
        issued.log_disagreement - running.mean_log_disagreement
    )
    leverage = math.log(1 + issued.leverage) - running.mean_log_leverage
    running.mean_log_leverage += smoothing_rate(BASE_RATE, count, share) * min(leverage, LOG_REACH)
