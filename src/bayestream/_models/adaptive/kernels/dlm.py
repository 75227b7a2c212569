"""A dynamic linear model: the target on the design's columns, with random-walk coefficients.

    y_t = level_t + (x_t − c_t)ᵀβ_t + ε_t

Each of the eight filters has its own drift of the level and of the slopes β. The centres c are
moving averages of the columns, so that a drifting slope pivots about where the rows now are.
"""

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._jit.vectors import LANES, load, store
from bayestream._models.adaptive.kernels import kalman
from bayestream._models.adaptive.kernels.kalman import Lanes
from bayestream._models.adaptive.kernels.state import Record, State

# A filter a row, in units of the noise variance and of each column's scale: the prior variance of
# a slope, then the variance that a step adds to each slope, and to the level.
PRIOR, SLOPE_DRIFT, LEVEL_DRIFT = np.array(
    [
        (100, 1e-10, 1e-10),  # Nothing drifts.
        (1, 1e-6, 1e-4),  # Small effects that barely drift.
        (100, 1e-3, 1e-3),  # Everything drifts: slowly,
        (100, 3e-2, 3e-2),  # quickly,
        (100, 1, 1),  # or has just broken.
        (100, 1e-4, 3e-2),  # The level drifts more than the slopes: slowly,
        (100, 1e-2, 1),  # quickly,
        (100, 1e-3, 30),  # or as a pure random walk.
    ]
).T.copy()
# Stands in for a flat prior on the level.
LEVEL_PRIOR = 1e6
CENTRE_RATE = 0.03
# A centre this close to a quiet column, in scales, stays put: denormal numbers are slow.
_CLOSE_ENOUGH = 1e-12
# A value counts as at most this many scales towards its column's scale.
SCALE_CLIP = 5.0
# A value this many scales from its centre is suspect, until it has been so for FAR_RUN rows.
FAR = 50.0
FAR_RUN = 20.0
# After this many moves, a column's scale no longer heeds those that are mere jitter beside it.
SETTLED_MOVES = 100.0
# A filter whose recent errors are this many times the best one's restarts from that one.
DIVERGED = 10.0
ERROR_RATE = 0.1


@inlined
def set_inputs(state: State, row: np.ndarray) -> None:
    for j in range(len(state.columns)):
        state.dlm.inputs[j] = row[j] - state.columns[j].centre


@inlined
def _discount(steps: float) -> Lanes:
    return 1 / (1 + steps * load(SLOPE_DRIFT, 0) / load(PRIOR, 0))


@inlined
def forecast(state: State, row: np.ndarray, steps: float, issued: Record) -> float:
    """Forecast a row `steps` after the last one learned; returns the line's share of variance."""
    set_inputs(state, row)
    distance = novelty = 0.0
    for j in range(state.intercept, len(state.columns)):
        offset, inverse_scale = state.dlm.inputs[j], state.columns[j].inverse_scale
        distance += (offset * inverse_scale) ** 2
        novelty += inverse_scale == 0 and offset != 0
    lines, level = kalman.forecasts(state.dlm), 1.0 if state.intercept else 0.0
    leverages = _discount(steps) * (
        kalman.leverages(state.dlm)
        + steps * (distance * load(SLOPE_DRIFT, 0) + level * load(LEVEL_DRIFT, 0))
    )
    store(issued.lines, 0, lines)
    issued.line = kalman.average(state.dlm, lines)
    leverage = kalman.average(state.dlm, leverages)
    # Inputs near the largest allowed can overflow to infinity, and from there to NaN.
    issued.leverage = max(leverage, 0.0) if leverage < 1e200 else 1e200
    issued.novelty = novelty
    share = 1 - kalman.average(state.dlm, 1 / (1 + leverages))
    return max(share, 0.0) if share < 1 else 1.0


@inlined
def start(state: State, row: np.ndarray, target: float) -> None:
    """Put the origin at the first row, so that no offset of a column or the target matters."""
    if state.intercept:
        for j in range(1, len(state.columns)):
            state.columns[j].centre = state.columns[j].last = row[j]
        for lane in range(LANES):
            state.dlm.mean[0, lane] = target
            state.dlm.covariance[0, lane] = LEVEL_PRIOR


@routine
def _set_slope_prior(covariance: np.ndarray, columns: np.ndarray, j: int, scale: float) -> None:
    """Give a slope its prior, for a column of this scale."""
    columns[j].inverse_scale, columns[j].moves, columns[j].far_run = 1 / scale, 0.0, 0.0
    for i in range(len(columns)):
        at = max(i, j) * (max(i, j) + 1) // 2 + min(i, j)
        store(covariance, (at, 0), load(PRIOR, 0) * ((i == j) / scale / scale))


@inlined
def _reset_column(state: State, j: int, value: float, target: float) -> None:
    """Start afresh with a column that has moved far away for good."""
    line, column = state.dlm, state.columns[j]
    effects = load(line.mean, (j, 0)) * line.inputs[j]
    error = target - kalman.average(line, kalman.forecasts(line))
    if abs(error) > abs(error + kalman.average(line, effects)):
        # The slope does not hold out here.
        store(line.mean, (j, 0), effects * 0.0)
        effects *= 0.0
    scale = abs(value)
    if state.intercept:
        store(line.mean, (0, 0), load(line.mean, (0, 0)) + effects)
        column.centre, line.inputs[j] = value, 0.0
        scale = abs(value - column.last) if value != column.last else 1 / column.inverse_scale
    _set_slope_prior(line.covariance, state.columns, j, scale)
    column.moves = 1.0


@inlined
def track_scales(state: State, row: np.ndarray, target: float) -> float:
    """Set the inputs and track each column's scale; returns 1, or more for a suspect row."""
    set_inputs(state, row)
    farthest = FAR
    for j in range(state.intercept, len(state.columns)):
        column, offset = state.columns[j], abs(state.dlm.inputs[j])
        if column.inverse_scale == 0:
            # The square of a smaller scale would be zero.
            if offset < 1e-150:
                continue
            _set_slope_prior(state.dlm.covariance, state.columns, j, offset)
        distance = offset * column.inverse_scale
        column.far_run = column.far_run + 1 if distance > FAR else 0.0
        if column.far_run > min(column.moves, FAR_RUN):
            _reset_column(state, j, row[j], target)
        elif distance > FAR:
            farthest = max(farthest, distance)
        elif row[j] != column.last and (distance > 1 / FAR or column.moves < SETTLED_MOVES):
            # Only moves count, and none is forgotten: a quiet column keeps its scale, and a rare
            # level's indicator has much the same scale as a common one's.
            column.moves += 1
            moves = column.moves
            column.inverse_scale *= (moves + 1) / (moves + min(distance, SCALE_CLIP))
        column.last = row[j]
    return (farthest / FAR) ** 2


@inlined
def learn(state: State, errors: Lanes, steps: float, share: float, damping: float) -> Lanes:
    """Learn the row that `track_scales` has set; returns what `kalman.update` does."""
    running, drift = state.running[0], steps * load(SLOPE_DRIFT, 0)
    for j in range(state.intercept, len(state.columns)):
        kalman.add_variance(state.dlm, j, drift * state.columns[j].inverse_scale ** 2)
    if state.intercept:
        kalman.add_variance(state.dlm, 0, steps * load(LEVEL_DRIFT, 0))
        drift += steps * load(LEVEL_DRIFT, 0)
    # The same recursion for a lone coefficient, whose precision is a count of rows.
    memories = load(running.line_memories, 0)
    store(running.line_memories, 0, memories / (1 + memories * drift) + share)
    return kalman.update(state.dlm, _discount(steps), errors, 1 / share, damping)


@inlined
def recentre(state: State, shrinkage: Lanes, rate: float) -> None:
    """Move the origin towards the row just learned: a change of basis that alters no forecast."""
    line = state.dlm
    level, variance = load(line.mean, (0, 0)), load(line.covariance, (0, 0))
    stay = 1 - rate
    # The new level is `stay` of the old one and `rate` of the row's fitted value.
    variance = variance * stay + load(line.gain, (0, 0)) * shrinkage * rate
    for j in range(1, len(state.columns)):
        at, move = j * (j + 1) // 2, rate * line.inputs[j]
        entry = load(line.covariance, (at, 0)) * stay + load(line.gain, (j, 0)) * shrinkage * rate
        store(line.covariance, (at, 0), entry)
        variance += entry * move
        if abs(line.inputs[j]) * state.columns[j].inverse_scale > _CLOSE_ENOUGH:
            # Under a large offset, the move that rounding allows is not quite the one asked for.
            before = state.columns[j].centre
            state.columns[j].centre += move
            level += load(line.mean, (j, 0)) * (state.columns[j].centre - before)
    store(line.mean, (0, 0), level)
    store(line.covariance, (0, 0), variance)


@inlined
def restart_diverged(state: State, errors: Lanes) -> None:
    """After a large break, a slow filter would be wrong for ages: let it start from the best."""
    running, line = state.running[0], state.dlm
    recent = running.line_errors
    store(line.gain, (0, 0), errors)
    best = 0
    for lane in range(LANES):
        recent[lane] += ERROR_RATE * (abs(line.gain[0, lane]) - recent[lane])
        if recent[lane] < recent[best]:
            best = lane
    for lane in range(LANES):
        if recent[lane] > DIVERGED * recent[best]:
            for j in range(len(line.mean)):
                line.mean[j, lane] = line.mean[j, best]
            for at in range(len(line.covariance)):
                line.covariance[at, lane] = line.covariance[at, best]
            recent[lane] = recent[best]
            running.line_memories[lane] = running.line_memories[best]
