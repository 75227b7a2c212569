"""Eight Kalman filters side by side, one to a vector's lane, with dynamic model averaging.

In units of the noise variance, filter k has coefficients θ ~ N(m, P), and sees y = xᵀθ + ε:

    drift:   P ← δ(P + Q), with the discount δ = 1 / (1 + q / p₀)
    update:  g = Px,  s = xᵀg + r,  m ← m + g(y − xᵀm) / s,  P ← P − ggᵀ / s
    average: π_k ← (1 − α) π_k L_k / Σ π L + α / 8

Q holds the drifts q, p₀ is the prior variance, r the row's noise variance, L the likelihood of its
error and α `SWITCHING`. The discount makes P tend to its prior, rather than grow without end, so
an input that goes quiet causes no covariance wind-up. See Raftery, Kárný and Ettler (2010).
"""

from typing import Any, TypeAlias

import numpy as np

from bayestream._jit.compiler import inlined
from bayestream._jit.vectors import LANES, broadcast, load, store, total
from bayestream._models.adaptive.kernels.state import Bank

Lanes: TypeAlias = Any

# The prior chance, each row, that the right filter is drawn afresh.
SWITCHING = 0.002
# Filters are judged by a Cauchy likelihood this many noise units wide. Its tails are so heavy that
# an outlier, which every filter misses alike, favours none.
_LIKELIHOOD_WIDTH = 2.0
# Keeps a likelihood above zero when the error is so large that its square overflows.
_LEAST_LIKELIHOOD = 1e-300


@inlined
def forecasts(bank: Bank) -> Lanes:
    """Each filter's forecast for the inputs."""
    result = broadcast(0.0)
    for j in range(len(bank.inputs)):
        result += load(bank.mean, (j, 0)) * bank.inputs[j]
    return result


@inlined
def average(bank: Bank, values: Lanes) -> float:
    return total(load(bank.probability, 0) * values)


@inlined
def leverages(bank: Bank) -> Lanes:
    """Each filter's variance of its forecast, in units of the noise variance."""
    result, start = broadcast(0.0), 0
    for j in range(len(bank.inputs)):
        half = load(bank.covariance, (start + j, 0)) * (0.5 * bank.inputs[j])
        for i in range(j):
            half += load(bank.covariance, (start + i, 0)) * bank.inputs[np.uintp(i)]
        result += half * (2 * bank.inputs[j])
        start += j + 1
    return result


@inlined
def set_gain(bank: Bank) -> None:
    """Set the gain to the covariance times the inputs."""
    start = 0
    for j in range(len(bank.inputs)):
        value = bank.inputs[j]
        row = load(bank.covariance, (start + j, 0)) * value
        for i in range(j):
            entry = load(bank.covariance, (start + i, 0))
            row += entry * bank.inputs[np.uintp(i)]
            store(bank.gain, (i, 0), load(bank.gain, (i, 0)) + entry * value)
        store(bank.gain, (j, 0), row)
        start += j + 1


@inlined
def update(bank: Bank, discount: Lanes, errors: Lanes, variance: float, damping: float) -> Lanes:
    """Drift and then learn the inputs, in one pass over the covariance.

    Args:
        bank: With what the drift adds to each variance already added, divided by `discount`.
        discount: The share of the covariance that outlasts the drift.
        errors: The target less each filter's forecast.
        variance: Of this row's noise.
        damping: 1, or what the row's whole effect is divided by.

    Returns:
        What the gain, as it is left, must be multiplied by to be the new covariance times the
        inputs.
    """
    set_gain(bank)
    leverage = broadcast(0.0)
    for j in range(len(bank.inputs)):
        gain = load(bank.gain, (j, 0)) * discount
        store(bank.gain, (j, 0), gain)
        leverage += gain * bank.inputs[j]
    precision = 1 / ((leverage + variance) * damping)
    start = 0
    for j in range(len(bank.inputs)):
        step = load(bank.gain, (j, 0)) * precision
        store(bank.mean, (j, 0), load(bank.mean, (j, 0)) + step * errors)
        for i in range(j + 1):
            entry = load(bank.covariance, (start + i, 0)) * discount
            store(bank.covariance, (start + i, 0), entry - step * load(bank.gain, (i, 0)))
        start += j + 1
    return 1 - leverage * precision


@inlined
def add_variance(bank: Bank, j: int, amount: Lanes) -> None:
    at = j * (j + 3) // 2
    store(bank.covariance, (at, 0), load(bank.covariance, (at, 0)) + amount)


@inlined
def update_diagonal(bank: Bank, rate: Lanes, prior: Lanes, errors: Lanes, variance: float) -> None:
    """Drift and learn with the covariances left out, at a cost that is linear in the inputs."""
    leverage = broadcast(0.0)
    for j in range(len(bank.inputs)):
        entry = load(bank.covariance, (j, 0))
        entry += rate * (prior - entry)
        store(bank.covariance, (j, 0), entry)
        leverage += entry * (bank.inputs[j] * bank.inputs[j])
    precision = 1 / (leverage + variance)
    for j in range(len(bank.inputs)):
        entry = load(bank.covariance, (j, 0))
        gain = entry * bank.inputs[j]
        store(bank.mean, (j, 0), load(bank.mean, (j, 0)) + gain * precision * errors)
        store(bank.covariance, (j, 0), entry - gain * precision * gain)


@inlined
def update_probabilities(bank: Bank, errors: Lanes, evidence: float) -> None:
    """Bayes' rule on the filters, from their errors in noise units and the row's weight."""
    likelihood = 1 / (1 + errors * errors * (evidence / _LIKELIHOOD_WIDTH**2)) + _LEAST_LIKELIHOOD
    posterior = load(bank.probability, 0) * likelihood
    switching = SWITCHING * min(evidence, 1.0)
    store(bank.probability, 0, posterior * ((1 - switching) / total(posterior)) + switching / LANES)


@inlined
def smoothing_rate(rate: float, count: float, share: float) -> float:
    """The rate of an exponential moving average that starts as a plain mean of `count` values."""
    return min(share * max(rate, 1 / count), 1.0)


@inlined
def soft_clip(value: float) -> float:
    """Close to the value near zero, and never past ±3."""
    return value / (1 + abs(value) / 3)
