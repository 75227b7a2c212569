"""The loop over rows: forecast each, queue it, and learn the one whose target is now known."""

import math
from typing import TypeAlias

import numpy as np

from bayestream._formula.expansion import COMPLETE, NO_INPUT, Program, expand_packed
from bayestream._jit.compiler import inlined, kernel, shared
from bayestream._jit.memory import copy_into
from bayestream._jit.vectors import load
from bayestream._models.adaptive.kernels import bank, correction, line, noise, opening, shape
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

# A program, with the registers and the scratch that it runs in.
Expansion: TypeAlias = tuple[Program, np.ndarray, np.ndarray, np.ndarray]

# A row of results: the knots in units of the scale, then these. CURVE_SHARE is the share of the
# variance that is doubt about the curve rather than noise.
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
def _forecast(state: State, row: np.ndarray, time: float, said: Record, out: np.ndarray) -> None:
    running, lead = state.running[0], float(len(state.waiting))
    steps = _steps(running, time, lead)
    curve_share = line.forecast(state, row, steps, said)
    said.informed, said.unit = running.learned > 0, max(running.usual_size, running.base_size)
    skew = shape.forecast(running.knots, running.errors, said.knots)
    if said.unit > 0:
        correction.forecast(state, 2 * lead / max(steps, 2 * lead), said)
        noise.forecast(state, said)
        said.mean = said.centre + skew * said.noise
    else:
        # No error has been seen, as the target has not yet moved.
        said.centre = said.mean = said.line
        said.noise, said.widening, said.log_disagreement = noise.least(said.line), 1.0, 0.0
    for k in range(KNOTS):
        out[k] = said.knots[k]
    out[MEAN] = said.mean
    out[SCALE] = said.noise * said.widening if running.scored >= LEAST_SCORED else math.inf
    out[CURVE_SHARE] = 1 - (1 - curve_share) / said.widening**2


@inlined
def _advance(running: Record, row: np.ndarray) -> tuple[float, float]:
    """Count a row; returns the steps since the last, and its weight over the typical one."""
    running.learned += 1
    gap = abs(row[TIME] - running.clock)
    if running.learned > 1 and gap > 0:
        running.gaps += 1
        gap = min(gap, GAP_CLIP * running.gap) if running.gap > 0 else gap
        running.gap += bank.fading(TYPICAL_RATE, running.gaps, 1.0) * (gap - running.gap)
    steps = _steps(running, row[TIME], 1.0 if math.isnan(row[TIME]) else 0.0)
    running.clock = 0.0 if math.isnan(row[TIME]) else row[TIME]
    same = running.learned > 1 and row[TARGET] == running.last_target
    running.repeats = running.repeats + 1 if same else 0.0
    running.last_target = row[TARGET]
    log_weight = math.log(row[WEIGHT])
    rate = bank.fading(TYPICAL_RATE, running.learned, 1.0)
    running.log_weight += rate * (log_weight - running.log_weight)
    share = math.exp(log_weight - running.log_weight)
    return steps, min(max(share, 1 / WEIGHT_RATIO), WEIGHT_RATIO)


@inlined
def _calibrate(state: State, said: Record, target: float, share: float, limit: float) -> None:
    """Learn from how the forecast fared, as it was made: at the lead that the model is used at."""
    running, error = state.running[0], target - said.centre
    # Forecasts made before each other's targets were known err together, so each tells less: of
    # the errors' direction by as much as the lead, and of their size by its square root.
    lead = len(state.waiting)
    evidence, overlap = share / lead, math.sqrt(lead)
    if said.unit == 0:
        if error != 0 or running.errors > 0:
            noise.track(running, said, min(abs(error), limit), share, overlap)
        return
    scale = said.noise * said.widening
    surprised = abs(error) > OUTLIER * max(said.noise, said.unit) * said.widening
    running.surprises = min(running.surprises + 1, _LONGEST_SURPRISE) if surprised else 0.0
    believed = said.centre + min(max(error, -limit), limit)
    correction.remember(running, (believed - said.line) / said.widening)
    bank.reweigh(state.line, (target - load(said.lines, 0)) / scale, evidence)
    standardised = (target - said.mean) / scale
    if running.repeats >= STUCK and said.knots[_LOWER] <= standardised <= said.knots[_UPPER]:
        return
    misses = target - said.line - said.unit * load(said.corrections, 0)
    bank.reweigh(state.correction, misses / scale, evidence)
    # While the model catches up with a break, its errors follow a pattern that will not last.
    if running.surprises <= 1:
        correction.learn(state, said, target, evidence, max(abs(error) / limit, 1.0))
        noise.learn(state, said, error / scale, share / overlap, evidence)
    shape.learn(running, said.knots, standardised, error / scale, share, lead)
    noise.track(running, said, min(abs(error), limit) / said.widening, share, overlap)


@inlined
def _error_limit(state: State, said: Record) -> float:
    """The largest error that is believed of a row."""
    running = state.running[0]
    if said.unit > 0:
        return OUTLIER * 2**running.surprises * max(said.noise, said.unit) * said.widening
    # Under a long delay, many rows are forecast before any error is known.
    recent = bank.average(state.line, load(running.line_errors, 0))
    return OUTLIER**2 * recent if running.learned > OPENING_ROWS and recent > 0 else math.inf


@inlined
def _learn(state: State, row: np.ndarray, said: Record) -> None:
    running, target = state.running[0], row[TARGET]
    steps, share = _advance(running, row)
    if running.learned == 1:
        line.start(state, row, target)
    suspicion = line.admit(state, row, target)
    limit = _error_limit(state, said)
    errors = target - bank.forecasts(state.line)
    # What the correction foresaw is no outlier, however far it is from the line.
    surprise = min(abs(bank.average(state.line, errors)), abs(target - said.centre))
    damping = suspicion * max(surprise / limit, 1.0)
    running.scored += said.informed
    if said.informed and suspicion == 1:
        _calibrate(state, said, target, share, limit)
    # A row that far out could move nothing, and might overflow.
    if suspicion < 1e12:
        shrinkage = line.learn(state, errors, steps, share, damping)
        if state.intercept:
            rate = bank.fading(line.CENTRE_RATE, running.learned, 1 / suspicion)
            line.recentre(state, shrinkage, rate)
        if running.repeats == 0 and suspicion == 1:
            line.restart_lost(state, errors / damping)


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
                said = state.forecasts[place if verb == LEARN else len(state.waiting)]
                _forecast(state, matrix[at], time, said, results[at])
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
            if running.learned == OPENING_ROWS and opening.strike_out_wild_rows(state.opening):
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
        _bank_of(states.line, key),
        _bank_of(states.correction, key),
        _bank_of(states.noise, key),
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
    _copy_bank(copy.line, state.line)
    _copy_bank(copy.correction, state.correction)
    _copy_bank(copy.noise, state.noise)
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


@kernel(nogil=False)
def expand_one(packed: bytes, expansion: Expansion, matrix: np.ndarray) -> bool:
    """Expand one row of packed doubles into the matrix, and say whether it is complete."""
    program, registers, spoilt, status = expansion
    return expand_packed(packed, program, registers, spoilt, matrix, status) == COMPLETE
