"""Eight Kalman filters at once, each on three scales.

A candidate is a dynamic linear model with unknown noise (West and Harrison, Bayesian Forecasting
and Dynamic Models, chapters 4, 8 and 11). Its covariance is in units of the noise, so it does not
depend on the targets, and one serves all three scales. With regressors x, a row is

    y = level + deviation + x'b + noise,    e = y - x'm,    q = x'Px + r,
    m <- m + Px e / q,    P <- P - Px x'P / q,

and between rows the level gains the damped slope, while the deviation decays. Only those three
states move by more than a random walk, so time passes in O(states), however long the gap.

The entries of a long season's table are taken as independent of each other and of the states, so a
row touches one entry of each. Without tables the filter is exact.
"""

import math
from typing import Any

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._jit.elementary import larger, log1p, smaller, where_less
from bayestream._jit.vectors import LANES, broadcast, load, store
from bayestream._models.forecaster.kernels.layout import (
    DAMPING,
    DEVIATION,
    DEVIATION_SHOCK,
    FIRST_COEFFICIENT,
    LEVEL,
    LEVEL_SHOCK,
    MEANS,
    NOISE,
    PER_ENTRY,
    PERIOD,
    PERSISTENCE,
    SCALES,
    SLOPE,
    SLOPE_SHOCK,
    SQUARES,
    Plan,
    Scratch,
    Triple,
    covariance_at,
    covariance_row,
    entries_of,
    get,
    put,
)

# A second surprise on the same side is a lasting change at this share of an outlier's square.
SECOND_SURPRISE = 0.5
# Keeps the noise of a constant series above zero.
LEAST_NOISE = 1e-24


@routine
def transition(dynamics: np.ndarray, steps: int) -> tuple[Any, ...]:
    """The transition G^k over k steps, and its covariance Σ G^j W G^j', by repeated doubling.

    On the level, the slope and the deviation,

        G^k = [[1, a, 0], [0, b, 0], [0, 0, c]],    a = φ + … + φ^k,    b = φ^k,    c = ρ^k.

    Returns a, b and c; then the variance that is added to the level, to its covariance with the
    slope, to the slope and to the deviation.
    """
    damping, persistence = load(dynamics, (DAMPING, 0)), load(dynamics, (PERSISTENCE, 0))
    level_shock, slope_shock = load(dynamics, (LEVEL_SHOCK, 0)), load(dynamics, (SLOPE_SHOCK, 0))
    deviation_shock = load(dynamics, (DEVIATION_SHOCK, 0))
    a, b, c = damping, damping, persistence
    level, cross, slope, deviation = level_shock, broadcast(0.0), slope_shock, deviation_shock
    bit = 1
    while 2 * bit <= steps:
        bit *= 2
    while bit > 1:
        bit //= 2
        level = 2.0 * level + a * (2.0 * cross + a * slope)
        cross = cross + b * (cross + a * slope)
        slope, deviation = slope + b * b * slope, deviation + c * c * deviation
        a, b, c = a + a * b, b * b, c * c
        if steps & bit:
            level = level + damping * (2.0 * cross + damping * slope) + level_shock
            cross = damping * (cross + damping * slope)
            slope = damping * damping * slope + slope_shock
            deviation = persistence * persistence * deviation + deviation_shock
            a, b, c = a + damping * b, b * damping, c * persistence
    return a, b, c, level, cross, slope, deviation


@inlined
def entry_at(plan: Plan, group: int, entry: int) -> int:
    size = plan.sizes[group]
    return covariance_row(size, size) + PER_ENTRY * entry


@inlined
def table_drift(plan: Plan, group: int, table: int, steps: int) -> Any:
    """An entry gets one shock for each cycle since the last row."""
    drift = load(plan.drifts, (group, plan.sizes[group] + table, 0))
    return drift * math.ceil(steps / plan.tables[table, PERIOD])


@inlined
def noise_of(block: np.ndarray, scale: int, rows: float) -> Any:
    return get(block, SQUARES + scale) / rows + LEAST_NOISE


@routine
def forecast_ahead(
    plan: Plan,
    group: int,
    block: np.ndarray,
    steps: int,
    noise: float,
    rows: float,
    scratch: Scratch,
) -> None:
    """Fill in the group's `means` and `variances` so many steps ahead, changing no state."""
    size, x = plan.sizes[group], scratch.regressors
    a, _, c, level, _, _, deviation = transition(plan.dynamics[group], steps)
    row, damping = covariance_row(size, 0), load(plan.dynamics, (group, DAMPING, 0))
    variance = level + deviation + noise * load(plan.dynamics, (group, NOISE, 0)) + get(block, row)
    variance += a * (2.0 * get(block, row + 1) + a * get(block, row + 2))
    with_deviation = get(block, row + 3) + a * get(block, row + 4)
    variance += c * (2.0 * with_deviation + c * get(block, row + 5))
    for state in range(FIRST_COEFFICIENT, size):
        if x[state] == 0:
            continue
        row = covariance_row(size, state)
        cross = get(block, row) + a * get(block, row + 1) + c * get(block, row + 2)
        for other in range(FIRST_COEFFICIENT, state):
            cross += get(block, row + other) * x[other]
        diagonal = get(block, row + state) + steps * load(plan.drifts, (group, state, 0))
        variance += x[state] * (2.0 * cross + x[state] * diagonal)
    for table in range(plan.tabled[group]):
        variance += get(block, entry_at(plan, group, scratch.entries[table]) + SCALES)
        variance += table_drift(plan, group, table, steps)
    for scale in range(SCALES):
        at = MEANS + scale * size
        mean = get(block, at) + a * get(block, at + 1) + c * get(block, at + 2)
        for state in range(FIRST_COEFFICIENT, size):
            mean += get(block, at + state) * x[state]
        for table in range(plan.tabled[group]):
            mean += get(block, entry_at(plan, group, scratch.entries[table]) + scale)
        store(scratch.means, (group, scale, 0), mean)
        # The filter is too sure of a smooth trend, whose turns it has not yet seen.
        turn = plan.constants.trend_sd * (a - damping) * get(block, at + SLOPE)
        spread = larger(variance, broadcast(0.0)) * noise_of(block, scale, rows)
        store(scratch.variances, (group, scale, 0), spread + turn * turn)


@routine
def predict(plan: Plan, group: int, block: np.ndarray, steps: int, scratch: Scratch) -> None:
    """The time update, m <- G m and P <- G P G' + W, over the steps up to the row at hand."""
    size = plan.sizes[group]
    a, b, c, level, cross, slope, deviation = transition(plan.dynamics[group], steps)
    for scale in range(SCALES):
        at = MEANS + scale * size
        put(block, at + LEVEL, get(block, at + LEVEL) + a * get(block, at + SLOPE))
        put(block, at + SLOPE, b * get(block, at + SLOPE))
        put(block, at + DEVIATION, c * get(block, at + DEVIATION))
    row = covariance_row(size, 0)
    moved = get(block, row + 1) + a * get(block, row + 2)
    put(block, row, get(block, row) + a * (get(block, row + 1) + moved) + level)
    put(block, row + 1, b * moved + cross)
    put(block, row + 2, b * b * get(block, row + 2) + slope)
    put(block, row + 3, c * (get(block, row + 3) + a * get(block, row + 4)))
    put(block, row + 4, c * b * get(block, row + 4))
    put(block, row + 5, c * c * get(block, row + 5) + deviation)
    for state in range(FIRST_COEFFICIENT, size):
        row = covariance_row(size, state)
        put(block, row + LEVEL, get(block, row + LEVEL) + a * get(block, row + SLOPE))
        put(block, row + SLOPE, b * get(block, row + SLOPE))
        put(block, row + DEVIATION, c * get(block, row + DEVIATION))
        drift = steps * load(plan.drifts, (group, state, 0))
        put(block, row + state, get(block, row + state) + drift)
    for table in range(plan.tabled[group]):
        at = entry_at(plan, group, scratch.entries[table]) + SCALES
        put(block, at, get(block, at) + table_drift(plan, group, table, steps))


@routine
def predict_row(plan: Plan, group: int, block: np.ndarray, weight: float, scratch: Scratch) -> Any:
    """After the time update, fill in `means` with x'm and `gains` with Px. Returns q."""
    size, x, gains = plan.sizes[group], scratch.regressors, scratch.gains[group]
    for state in range(size):
        row = covariance_row(size, state)
        gain = get(block, row + state) * x[state]
        for other in range(state):
            covariance = get(block, row + other)
            gain += covariance * x[other]
            put(gains, other, get(gains, other) + covariance * x[state])
        put(gains, state, gain)
    variance = broadcast(0.0)
    for state in range(size):
        variance += get(gains, state) * x[state]
    for table in range(plan.tabled[group]):
        variance += get(block, entry_at(plan, group, scratch.entries[table]) + SCALES)
    for scale in range(SCALES):
        mean = broadcast(0.0)
        for state in range(size):
            mean += get(block, MEANS + scale * size + state) * x[state]
        for table in range(plan.tabled[group]):
            mean += get(block, entry_at(plan, group, scratch.entries[table]) + scale)
        store(scratch.means, (group, scale, 0), mean)
    return larger(variance, broadcast(0.0)) + load(plan.dynamics, (group, NOISE, 0)) / weight


@inlined
def log(x: Any) -> Any:
    inverse = 1.0 / x
    size = log1p(larger(x, inverse) - 1.0)
    return where_less(x, inverse, 0.0 - size, size)


@routine
def log_density(error: Any, variance: Any, degrees: float) -> Any:
    """Student's t, without the constant that all candidates share."""
    ratio = smaller(error * error / (degrees * variance), broadcast(1e300))
    return -0.5 * (log(variance) + (degrees + 1.0) * log1p(ratio))


@inlined
def squared_errors(
    group: int,
    block: np.ndarray,
    targets: Triple,
    variance: Any,
    rows: float,
    scratch: Scratch,
) -> tuple[Any, Any, Any]:
    """The least and greatest squared standardised error over the scales, and the error's sign."""
    least, most, one = broadcast(1e100), broadcast(0.0), broadcast(1.0)
    for scale in range(SCALES):
        error = targets[scale] - load(scratch.means, (group, scale, 0))
        square = error * error / (variance * noise_of(block, scale, rows))
        least, most = smaller(least, square), larger(most, square)
    error = targets[0] - load(scratch.means, (group, 0, 0))
    return least, most, where_less(error, broadcast(0.0), 0.0 - one, one)


@inlined
def inflate(
    plan: Plan, group: int, block: np.ndarray, state: int, shock: Any, scratch: Scratch
) -> None:
    """Add this much to the row's variance, by way of one state's."""
    place, x = covariance_at(plan.sizes[group], state, state), scratch.regressors[state]
    put(block, place, get(block, place) + shock / (x * x))
    put(scratch.gains[group], state, get(scratch.gains[group], state) + shock / x)


@shared
def inflate_season(plan: Plan, group: int, block: np.ndarray, scratch: Scratch) -> None:
    """Add the variance in `spare` to the first season's effect at this step of it, and no other.

    With a full set of harmonics, that step's dummy is a fixed mix of them and of the level.
    """
    size, x, gains = plan.sizes[group], scratch.regressors, scratch.gains[group]
    first, shock, mix = size - len(plan.harmonics), get(scratch.spare, 0), scratch.spare[LANES:]
    whole = 1.0
    for wave in range(plan.short_harmonics):
        mix[wave] = x[first + wave] * (2.0 if plan.harmonics[wave, 0] < 0.5 else 1.0)
        whole += mix[wave] * x[first + wave]
    inflate(plan, group, block, LEVEL, shock / whole**2, scratch)
    put(gains, LEVEL, get(gains, LEVEL) + shock * ((whole - 1.0) / whole**2))
    for wave in range(plan.short_harmonics):
        row, share = covariance_row(size, first + wave), shock * (mix[wave] / whole**2)
        put(gains, first + wave, get(gains, first + wave) + share * whole)
        put(block, row + LEVEL, get(block, row + LEVEL) + share)
        for other in range(wave + 1):
            put(block, row + first + other, get(block, row + first + other) + share * mix[other])


@routine
def update(
    plan: Plan,
    group: int,
    block: np.ndarray,
    targets: Triple,
    variance: Any,
    caps: tuple[Any, Any],
    rows: float,
    scratch: Scratch,
) -> None:
    """The measurement update, by the `means` and `gains` that `predict_row` left.

    A value can be far wilder on one scale than on another. So on each, `caps` limits the squared
    standardised error that moves the states, and that which is added to the noise.
    """
    size, gains, precision = plan.sizes[group], scratch.gains[group], 1.0 / variance
    for scale in range(SCALES):
        error = targets[scale] - load(scratch.means, (group, scale, 0))
        noise = noise_of(block, scale, rows)
        square = error * error * precision
        step = error * precision * smaller(caps[0] * noise / (square + 1e-300), broadcast(1.0))
        squares = plan.constants.variance_discount * get(block, SQUARES + scale)
        put(block, SQUARES + scale, squares + smaller(square, caps[1] * noise))
        for state in range(size):
            at = MEANS + scale * size + state
            put(block, at, get(block, at) + get(gains, state) * step)
        for table in range(plan.tabled[group]):
            at = entry_at(plan, group, scratch.entries[table])
            put(block, at + scale, get(block, at + scale) + get(block, at + SCALES) * step)
    downdate(block, size, gains, precision)
    for table in range(plan.tabled[group]):
        at = entry_at(plan, group, scratch.entries[table]) + SCALES
        put(block, at, get(block, at) * (1.0 - get(block, at) * precision))


@routine
def downdate(block: np.ndarray, size: int, gains: np.ndarray, precision: Any) -> None:
    """P <- P - Px x'P / q, where `gains` is Px and `precision` is 1 / q."""
    for state in range(size):
        row, share = covariance_row(size, state), get(gains, state) * precision
        for other in range(state + 1):
            put(block, row + other, get(block, row + other) - share * get(gains, other))


@routine
def diffuse_start(
    plan: Plan,
    group: int,
    block: np.ndarray,
    targets: Triple,
    weight: float,
    scratch: Scratch,
) -> None:
    """Fill a block of zeros from the first row. This is the exact limit of a flat prior on the
    level, which is then the target less the noise and all the other states."""
    size, x = plan.sizes[group], scratch.regressors
    level = load(plan.dynamics, (group, NOISE, 0)) / weight
    for state in range(SLOPE, size):
        row, prior = covariance_row(size, state), load(plan.priors, (group, state, 0))
        put(block, row + state, prior)
        put(block, row + LEVEL, prior * -x[state])
        level += prior * (x[state] * x[state])
    put(block, covariance_row(size, LEVEL), level)
    for scale in range(SCALES):
        put(block, MEANS + scale * size + LEVEL, broadcast(targets[scale]))
    for table in range(plan.tabled[group]):
        prior = load(plan.priors, (group, size + table, 0))
        for entry in entries_of(plan.tables[table]):
            # The first row's own entry is 0 by definition, which tells a table from the level.
            known = entry == scratch.entries[table]
            put(block, entry_at(plan, group, entry) + SCALES, prior * (0.0 if known else 1.0))


@routine
def forget_coefficient(plan: Plan, group: int, block: np.ndarray, state: int) -> None:
    size = plan.sizes[group]
    for other in range(size):
        put(block, covariance_at(size, state, other), broadcast(0.0))
    put(block, covariance_row(size, state) + state, load(plan.priors, (group, state, 0)))
    for scale in range(SCALES):
        put(block, MEANS + scale * size + state, broadcast(0.0))
