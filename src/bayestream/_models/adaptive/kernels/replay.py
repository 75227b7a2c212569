"""The loop over rows: forecast each, queue it, and learn the one whose target is now known."""

import math

import numpy as np

from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._jit.compiler import inlined, kernel, shared
from bayestream._jit.vectors import copy_into, load
from bayestream._models.adaptive.kernels import (
    dlm,
    kalman,
    quantiles,
    screening,
    stacking,
    volatility,
)
from bayestream._models.adaptive.kernels.state import (
    KNOTS,
    LEVELS,
    OPENING_ROWS,
    TARGET,
    TIME,
    WEIGHT,
    Bank,
    Record,
    State,
)

# A row of results: the knots in units of the scale, then these. CURVE_SHARE is the share of the
# variance that comes from the coefficients rather than the noise.
MEAN, SCALE, CURVE_SHARE, RESULTS = range(KNOTS, KNOTS + 4)
# What `replay` does: forecast the rows; forecast, queue and learn them; or learn the next in the
# queue ahead of their time.
PREDICT, LEARN, CATCH_UP = range(3)

# The band is infinite until this many forecasts have been checked.
LEAST_SCORED = 3
# An error past this many times its expected size moves the model only as one of that size would.
# The limit doubles with each such error in a row, so a real break is soon believed.
OUTLIER = 6.0
_LONGEST_SURPRISE = 100.0
# A target that has not changed for this many rows is stuck. While the 90% band holds it, it teaches
# nothing of the errors, or the band would close for good.
STUCK = 300
_LOWER, _UPPER = np.searchsorted(LEVELS, [0.05, 0.95]).tolist()
# Typical weights and gaps in time are means over about 500 rows.
TYPICAL_RATE = 0.002
# A weight counts as at most this many times the typical one, or this many times less.
WEIGHT_RATIO = 1e3
# A gap counts as at most this many typical ones: towards the typical gap, and as drift.
GAP_CLIP, LONGEST_GAP = 4.0, 1e6


@inlined
def _steps(running: Record, time: float, otherwise: float) -> float:
    """Typical gaps between the last row learned and this time, which is NaN if there is none."""
    if math.isnan(time) or running.gap == 0:
        return otherwise
    return min(abs(time - running.clock) / running.gap, LONGEST_GAP)


@inlined
def _forecast(state: State, row: np.ndarray, time: float, issued: Record, out: np.ndarray) -> None:
    running, lead = state.running[0], float(len(state.waiting))
    steps = _steps(running, time, lead)
    curve_share = dlm.forecast(state, row, steps, issued)
    issued.informed, issued.unit = running.learned > 0, max(running.usual_size, running.base_size)
    skew = quantiles.forecast(running.knots, running.errors, issued.knots)
    if issued.unit > 0:
        stacking.forecast(state, 2 * lead / max(steps, 2 * lead), issued)
        volatility.forecast(state, issued)
        issued.mean = issued.centre + skew * issued.noise
    else:
        # No error has been seen, as the target has not yet moved.
        issued.centre = issued.mean = issued.line
        issued.noise = volatility.least(issued.line)
        issued.widening, issued.log_disagreement = 1.0, 0.0
    for k in range(KNOTS):
        out[k] = issued.knots[k]
    out[MEAN] = issued.mean
    out[SCALE] = issued.noise * issued.widening if running.scored >= LEAST_SCORED else math.inf
    out[CURVE_SHARE] = 1 - (1 - curve_share) / issued.widening**2


@inlined
def _advance(running: Record, row: np.ndarray) -> tuple[float, float]:
    """Count a row; returns the steps since the last, and its weight over the typical one."""
    running.learned += 1
    gap = abs(row[TIME] - running.clock)
    if running.learned > 1 and gap > 0:
        running.gaps += 1
        gap = min(gap, GAP_CLIP * running.gap) if running.gap > 0 else gap
        running.gap += kalman.smoothing_rate(TYPICAL_RATE, running.gaps, 1.0) * (gap - running.gap)
    steps = _steps(running, row[TIME], 1.0 if math.isnan(row[TIME]) else 0.0)
    running.clock = 0.0 if math.isnan(row[TIME]) else row[TIME]
    same = running.learned > 1 and row[TARGET] == running.last_target
    running.repeats = running.repeats + 1 if same else 0.0
    running.last_target = row[TARGET]
    log_weight = math.log(row[WEIGHT])
    rate = kalman.smoothing_rate(TYPICAL_RATE, running.learned, 1.0)
    running.log_weight += rate * (log_weight - running.log_weight)
    share = math.exp(log_weight - running.log_weight)
    return steps, min(max(share, 1 / WEIGHT_RATIO), WEIGHT_RATIO)


@inlined
def _calibrate(state: State, issued: Record, target: float, share: float, limit: float) -> None:
    """Learn from how the forecast fared, as it was made: at the lead that the model is used at."""
    running, error = state.running[0], target - issued.centre
    # Forecasts made before each other's targets were known err together, so each tells less: of
    # the errors' direction by as much as the lead, and of their size by its square root.
    lead = len(state.waiting)
    evidence, overlap = share / lead, math.sqrt(lead)
    if issued.unit == 0:
        if error != 0 or running.errors > 0:
            volatility.update_means(running, issued, min(abs(error), limit), share, overlap)
        return
    scale = issued.noise * issued.widening
    surprised = abs(error) > OUTLIER * max(issued.noise, issued.unit) * issued.widening
    running.surprises = min(running.surprises + 1, _LONGEST_SURPRISE) if surprised else 0.0
    believed = issued.centre + min(max(error, -limit), limit)
    stacking.push_error(running, (believed - issued.line) / issued.widening)
    kalman.update_probabilities(state.dlm, (target - load(issued.lines, 0)) / scale, evidence)
    standardised = (target - issued.mean) / scale
    if running.repeats >= STUCK and issued.knots[_LOWER] <= standardised <= issued.knots[_UPPER]:
        return
    misses = target - issued.line - issued.unit * load(issued.corrections, 0)
    kalman.update_probabilities(state.stacking, misses / scale, evidence)
    # While the model catches up with a break, its errors follow a pattern that will not last.
    if running.surprises <= 1:
        stacking.learn(state, issued, target, evidence, max(abs(error) / limit, 1.0))
        volatility.learn(state, issued, error / scale, share / overlap, evidence)
    quantiles.learn(running, issued.knots, standardised, error / scale, share, lead)
    size = min(abs(error), limit) / issued.widening
    volatility.update_means(running, issued, size, share, overlap)


@inlined
def _error_limit(state: State, issued: Record) -> float:
    """The largest error that is believed of a row."""
    running = state.running[0]
    if issued.unit > 0:
        return OUTLIER * 2**running.surprises * max(issued.noise, issued.unit) * issued.widening
    # Under a long delay, many rows are forecast before any error is known.
    recent = kalman.average(state.dlm, load(running.line_errors, 0))
    return OUTLIER**2 * recent if running.learned > OPENING_ROWS and recent > 0 else math.inf


@inlined
def _learn(state: State, row: np.ndarray, issued: Record) -> None:
    running, target = state.running[0], row[TARGET]
    steps, share = _advance(running, row)
    if running.learned == 1:
        dlm.start(state, row, target)
    suspicion = dlm.track_scales(state, row, target)
    limit = _error_limit(state, issued)
    errors = target - kalman.forecasts(state.dlm)
    # What the correction foresaw is no outlier, however far it is from the line.
    surprise = min(abs(kalman.average(state.dlm, errors)), abs(target - issued.centre))
    damping = suspicion * max(surprise / limit, 1.0)
    running.scored += issued.informed
    if issued.informed and suspicion == 1:
        _calibrate(state, issued, target, share, limit)
    # A row that far out could move nothing, and might overflow.
    if suspicion < 1e12:
        shrinkage = dlm.learn(state, errors, steps, share, damping)
        if state.intercept:
            rate = kalman.smoothing_rate(dlm.CENTRE_RATE, running.learned, 1 / suspicion)
            dlm.recentre(state, shrinkage, rate)
        if running.repeats == 0 and suspicion == 1:
            dlm.restart_diverged(state, errors / damping)


@inlined
def _queue(state: State, row: np.ndarray, weight: float, time: float) -> None:
    queued = state.waiting[state.cursor[0]]
    for j in range(len(state.columns) + 1):
        queued[j] = row[j]
    queued[WEIGHT], queued[TIME] = weight, time


@shared
def _run(
    state: State,
    verb: int,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    results: np.ndarray,
    start: int,
    stop: int,
) -> int:
    running = state.running[0]
    for at in range(start, stop):
        place = state.cursor[0]
        if verb != CATCH_UP:
            time = times[at] if len(times) else math.nan
            if status[at] == NO_INPUT:
                for k in range(RESULTS):
                    results[at, k] = math.nan
            else:
                issued = state.forecasts[place if verb == LEARN else len(state.waiting)]
                _forecast(state, matrix[at], time, issued, results[at])
            if verb == PREDICT:
                continue
            _queue(state, matrix[at], weights[at] if status[at] == COMPLETE else 0.0, time)
        place = state.cursor[0] = place + 1 if place + 1 < len(state.waiting) else 0
        due = state.waiting[place]
        if due[WEIGHT] > 0:
            if running.learned < OPENING_ROWS:
                for j in range(len(due)):
                    state.opening[int(running.learned), j] = due[j]
            _learn(state, due, state.forecasts[place])
            if running.learned == OPENING_ROWS and screening.drop_outliers(state.opening):
                return at + 1
    return -1


@kernel
def replay(
    state: State,
    verb: int,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    results: np.ndarray,
) -> int:
    """Take a step for each entry of `status`. CATCH_UP needs no more of the arrays than that count.

    Returns:
        How many steps were done, if the filter must start again without some of its opening rows;
        otherwise -1.
    """
    return _run(state, verb, matrix, status, weights, times, results, 0, len(status))


@inlined
def _bank_of(banks: Bank, key: int) -> Bank:
    return Bank(
        banks.mean[key],
        banks.covariance[key],
        banks.probability[key],
        banks.inputs[key],
        banks.gain[key],
    )


@inlined
def _state_of(states: State, key: int) -> State:
    return State(
        states.intercept,
        _bank_of(states.dlm, key),
        _bank_of(states.stacking, key),
        _bank_of(states.volatility, key),
        states.columns[key],
        states.running[key],
        states.opening[key],
        states.waiting[key],
        states.forecasts[key],
        states.cursor[key],
    )


@inlined
def _copy_bank(copy: Bank, original: Bank) -> None:
    copy_into(copy.mean, original.mean)
    copy_into(copy.covariance, original.covariance)
    copy_into(copy.probability, original.probability)


@inlined
def _copy(copy: State, state: State) -> None:
    _copy_bank(copy.dlm, state.dlm)
    _copy_bank(copy.stacking, state.stacking)
    _copy_bank(copy.volatility, state.volatility)
    copy_into(copy.columns, state.columns)
    copy_into(copy.running, state.running)
    copy_into(copy.waiting, state.waiting)
    copy_into(copy.forecasts, state.forecasts)
    copy_into(copy.cursor, state.cursor)
    if state.running[0].learned < OPENING_ROWS:
        copy_into(copy.opening, state.opening)


@kernel
def replay_each(
    states: State,
    verb: int,
    copies: State,
    copied: np.ndarray,
    places: np.ndarray,
    owners: np.ndarray,
    matrix: np.ndarray,
    status: np.ndarray,
    weights: np.ndarray,
    times: np.ndarray,
    results: np.ndarray,
) -> int:
    """As `replay`, with each row going to the filter that owns it. An owner of -1 is none.

    If `places` has an entry for each row, a filter is copied to that place in `copies` before it
    first changes, and `copied` says so. Here that is nearly free: it brings the filter into the
    processor's cache.
    """
    for at in range(len(owners)):
        if owners[at] < 0:
            continue
        state = _state_of(states, owners[at])
        if len(places) and not copied[places[at]]:
            _copy(_state_of(copies, places[at]), state)
            copied[places[at]] = True
        if _run(state, verb, matrix, status, weights, times, results, at, at + 1) >= 0:
            return at + 1
    return -1
