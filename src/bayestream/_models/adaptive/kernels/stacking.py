"""Stacking: the DLM's error, regressed on its filters' forecasts and on its recent errors.

    y − ŷ = Σ_k w_k (ŷ_k − ŷ) + φ₁e₁ + φ₂e₂ + φ₃e₃ + φ₄ē + ε

Here ŷ is the average of the filters' ŷ_k, e are its last errors and ē their moving average. Model
averaging can only choose among the filters. This can go between and beyond them, which is what
autocorrelated errors and drift at several speeds at once call for.
"""

import numpy as np

from bayestream._jit.compiler import inlined
from bayestream._jit.vectors import LANES, load, store
from bayestream._models.adaptive.kernels import kalman
from bayestream._models.adaptive.kernels.state import (
    ERROR_REGRESSORS,
    STACKING_REGRESSORS,
    Record,
    State,
)

# For each filter, the prior variance of a coefficient, and the variance that a row adds to it.
PRIOR = np.array([0.001, 0.1, 0.1, 0.1, 0.1, 0.1, 1, 1])
DRIFT = np.array([0, 0, 1e-6, 1e-5, 1e-4, 1e-3, 1e-5, 1e-2])
AVERAGE_RATE = 0.2


@inlined
def forecast(state: State, freshness: float, issued: Record) -> None:
    """Correct the line. Recent errors count for `freshness`, which is less than 1 after a gap."""
    regressors, running = state.stacking.inputs, state.running[0]
    store(regressors, 0, (load(issued.lines, 0) - issued.line) / issued.unit)
    for lag in range(ERROR_REGRESSORS):
        regressors[LANES + lag] = freshness * running.recent_errors[lag] / issued.unit
    for j in range(STACKING_REGRESSORS):
        issued.stacking_regressors[j] = regressors[j]
    corrections = kalman.forecasts(state.stacking)
    store(issued.corrections, 0, corrections)
    issued.centre = issued.line + issued.unit * kalman.average(state.stacking, corrections)


@inlined
def learn(state: State, issued: Record, target: float, share: float, damping: float) -> None:
    filters = state.stacking
    for j in range(STACKING_REGRESSORS):
        filters.inputs[j] = issued.stacking_regressors[j]
        kalman.add_variance(filters, j, load(DRIFT, 0))
    errors = (target - issued.line) / issued.unit - kalman.forecasts(filters)
    # Halfway, on a log scale, between equal weights and inverse variances: the latter would let a
    # calm spell outweigh all else.
    variance = issued.noise * issued.widening / issued.unit / share
    kalman.update(filters, 1 / (1 + load(DRIFT, 0) / load(PRIOR, 0)), errors, variance, damping)


@inlined
def push_error(running: Record, error: float) -> None:
    recent = running.recent_errors
    recent[2], recent[1], recent[0] = recent[1], recent[0], error
    recent[3] += AVERAGE_RATE * (error - recent[3])
