"""One row through a series' filters, with West and Harrison's interventions (chapter 11).

A row that surprises a candidate on every scale is an outlier, and its noise is widened. If the
cumulative sum of the surprises on one side passes a limit, the level has shifted (Page's CUSUM).
If the row a season before was a surprise too, it is the season that was wrong. And if a flag is on
for the first time, its effect was underrated. In those cases it is that state whose variance is
widened.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, shared
from bayestream._jit.elementary import larger, smaller, where_less
from bayestream._jit.vectors import LANES, broadcast, copy_into, load, store
from bayestream._models.forecaster.kernels import (
    averaging,
    calendar_effects,
    filters,
    holdout,
    hurdle,
    inputs,
    restarts,
    running_totals,
    smoothing,
)
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import (
    RAW,
    SCALES,
    Plan,
    Scratch,
    Triple,
    get,
    put,
)

# Roots and logarithms are of 1 + value / unit, and the unit is this share of the first value.
_UNIT_SHARE = 0.02
# What a row keeps of its weight at each step, in the facts that should be slow to change. There an
# outlier counts as at most so many times the usual size.
_LASTING_DISCOUNT, _WILDEST = 0.995, 20.0
# A lull's size follows so many rows.
_LULL_ROWS = 6.0
# Negative counts are refunds if the series is this small, and they are this share of its rows. One
# alone is a refund after so many rows.
_SMALL_COUNTS, _RARE, _ROWS_FOR_REFUND = 20.0, 0.025, 12
# Any other series is seldom negative if at most this share of its rows are.
_SELDOM = 0.005
# A table of dummies takes so many of its cycles to learn.
_CYCLES_TO_LEARN = 12
# A flag is new if its coefficient would take this share of an error.
_NOVEL = 0.7
# An error adds to a run of surprises past this share of an outlier's square, and an outlier adds 1.
# The level has shifted once the run is as great as an outlier and a second surprise.
_SLACK = 0.1
_SHIFT = 1 + (filters.SECOND_SURPRISE - _SLACK) / (1 - _SLACK)
_LARGEST_SHOCK, _NO_CAP = 1e8, 1e100


@inlined
def _on_scales(value: float, inverse_ceiling: float) -> tuple[Triple, Triple]:
    """Box and Cox's transformations of 1 + value, mirrored for a negative one; and the logs of
    their slopes. Under a ceiling, the logarithm becomes a logit."""
    size = abs(value)
    root, log = 2 * size / (math.sqrt(1 + size) + 1), math.log1p(size)
    room = -math.log1p(-value * inverse_ceiling) if value > 0 and inverse_ceiling > 0 else 0.0
    targets = value, math.copysign(root, value), math.copysign(log, value) + room
    return targets, (0.0, -log / 2, room - log + (math.log1p(inverse_ceiling) if room else 0.0))


@inlined
def _less_dates(plan: Plan, value: float, unit: float, scratch: Scratch) -> tuple[Triple, Triple]:
    """`_on_scales`, less the effect of the row's date."""
    whole, log_jacobians = _on_scales(value / unit, unit / plan.ceiling)
    dates = scratch.averages[:, at.DATE_EFFECT]
    return (whole[0] - dates[0], whole[1] - dates[1], whole[2] - dates[2]), log_jacobians


@inlined
def _unless_refund(plan: Plan, series: np.ndarray, record: np.ndarray, value: float) -> float:
    """Note whether the series has a floor. If it keeps one, a negative value is learned as 0."""
    series[at.FRACTIONAL] = max(series[at.FRACTIONAL], value != np.floor(value))
    record[at.NEGATIVES] += value < 0
    if record[at.NEGATIVES]:
        rows, usual = series[at.ROWS] + 1, averaging.usual_size(series)
        is_rare = record[at.NEGATIVES] <= max(_RARE * rows, rows >= _ROWS_FOR_REFUND)
        is_small = not series[at.FRACTIONAL] and usual < _SMALL_COUNTS
        is_seldom = record[at.NEGATIVES] <= _SELDOM * rows
        series[at.NEGATIVE] = at.SELDOM_NEGATIVE if is_seldom else at.OFTEN_NEGATIVE
        if plan.allows_refunds and is_rare and is_small:
            series[at.NEGATIVE] = 0.0
    return value if series[at.NEGATIVE] else max(value, 0.0)


@inlined
def _note_size(plan: Plan, series: np.ndarray, size: float) -> None:
    if series[at.SEEN]:
        discount = plan.constants.variance_discount
        series[at.RECENT_ROWS] = discount * series[at.RECENT_ROWS] + 1
        series[at.RECENT_SIZE] = discount * series[at.RECENT_SIZE] + size
    if size * series[at.LASTING_ROWS] < at.QUIET * series[at.LASTING_SIZE]:
        series[at.LULL] += 1
        series[at.LULL_SIZE] += (size - series[at.LULL_SIZE]) / min(series[at.LULL], _LULL_ROWS)
    else:
        series[at.LONGEST_LULL] = max(series[at.LONGEST_LULL], series[at.LULL])
        series[at.LULL] = series[at.LULL_SIZE] = 0.0
    series[at.LASTING_ROWS] = _LASTING_DISCOUNT * series[at.LASTING_ROWS] + 1
    series[at.LASTING_ZEROS] = _LASTING_DISCOUNT * series[at.LASTING_ZEROS] + (size == 0)
    series[at.LASTING_SIZE] = _LASTING_DISCOUNT * series[at.LASTING_SIZE] + size
    series[at.SEEN] += 1


@inlined
def _predict(plan: Plan, series: np.ndarray, steps: int, weight: float, scratch: Scratch) -> None:
    """Let time pass, and fill in the one-step `means`, `variances` and `averages`."""
    rows = at.recent_rows(series)
    for group in range(len(plan.sizes)):
        block = series[plan.starts[group] :]
        filters.predict(plan, group, block, steps, scratch)
        variance = filters.predict_row(plan, group, block, weight, scratch)
        store(scratch.row_variances, (group, 0), variance)
        for scale in range(SCALES):
            noise = filters.noise_of(block, scale, rows)
            store(scratch.variances, (group, scale, 0), variance * noise)
    averaging.average_next(plan, series, scratch)


@inlined
def _novel_input(plan: Plan, series: np.ndarray, scratch: Scratch) -> int:
    """The state of a flag that is on for the first time, if any; or 0."""
    for column in range(plan.inputs):
        state = at.FIRST_COEFFICIENT + column
        is_flag = series[at.scaling_at(column) + at.CENTRE] == 0
        share = scratch.gains[0, state * LANES] / scratch.row_variances[0, 0]
        if is_flag and scratch.regressors[state] == 1 and share > _NOVEL:
            return state
    return 0


@inlined
def _update(
    plan: Plan,
    series: np.ndarray,
    targets: Triple,
    log_jacobians: Triple,
    last_season: float,
    of_date: float,
    was_closed: bool,
    scratch: Scratch,
) -> None:
    """Score and correct each candidate.

    Args:
        log_jacobians: They put all scales' densities on the raw one.
        last_season: The side on which this step of the season last surprised, or 0.
        of_date: The variance of the date's effect, in units of the noise.
        was_closed: Whether its zeros are closures, and so do not make it a slow seller.
    """
    constants, rows = plan.constants, series[at.RECENT_ROWS]
    degrees = averaging.degrees_of(plan, series)
    zero, one, no_cap = broadcast(0.0), broadcast(1.0), broadcast(_NO_CAP)
    # The rare sales of a slow seller are not outliers, and few rows cannot tell one.
    is_robust = series[at.VARIES] and (was_closed or not averaging.is_intermittent(series))
    limit = constants.outlier_threshold * (1 + 8 / rows) ** 2 if is_robust else _NO_CAP
    full_weight, longest = limit, plan.tables[-1, at.PERIOD] if len(plan.tables) else 0.0
    # Until the tables are learned, their errors would pass for heavy tails, and be ignored.
    if series[at.SEEN] > _CYCLES_TO_LEARN * longest:
        full_weight *= min(constants.full_weight_threshold / constants.outlier_threshold, 1.0)
    novel = _novel_input(plan, series, scratch)
    for group in range(len(plan.sizes)):
        block, caps = series[plan.starts[group] :], (no_cap, no_cap)
        variance = load(scratch.row_variances, (group, 0)) + of_date
        if series[at.VARIES]:
            least, most, side = filters.squared_errors(
                group, block, targets, variance, rows, scratch
            )
            recurs, shock = zero, variance * smaller(most, broadcast(_LARGEST_SHOCK))
            if last_season and is_robust and plan.sizes[group] > plan.sizes[0]:
                second = broadcast(filters.SECOND_SURPRISE * constants.outlier_threshold)
                recurs = where_less(second, side * least * last_season, one, zero)
                put(scratch.spare, 0, recurs * shock)
                filters.inflate_season(plan, group, block, scratch)
            for scale in range(SCALES):
                error = targets[scale] - load(scratch.means, (group, scale, 0))
                # A seasonal candidate expected a surprise that recurs, though not its size.
                spread = variance * filters.noise_of(block, scale, rows) * (1.0 + recurs * least)
                score = filters.log_density(error, spread, degrees) + log_jacobians[scale]
                past = constants.evidence_discount * get(block, at.SCORES + scale)
                put(block, at.SCORES + scale, past + score)
            surprise = smaller((least * (1 / limit) - _SLACK) * (1 / (1 - _SLACK)), one)
            cusum = larger(larger(side * get(block, at.CUSUM), zero) + surprise, zero)
            shifts = where_less(broadcast(_SHIFT), cusum * (1.0 - recurs), one, zero)
            filters.inflate(plan, group, block, at.LEVEL, shifts * shock, scratch)
            changes, outlies = recurs + shifts, where_less(broadcast(limit), least, one, zero)
            if novel:
                reveals = outlies * (1.0 - changes)
                filters.inflate(plan, group, block, novel, reveals * shock, scratch)
                changes += reveals
            kept = larger(outlies, constants.surprise_memory * cusum)
            put(block, at.CUSUM, side * kept * (1.0 - changes))
            outlying = variance * larger(least / full_weight, one)
            variance = where_less(changes, one, outlying, variance + shock)
            caps = (
                where_less(changes, outlies, broadcast(limit), no_cap),
                where_less(zero, outlies + changes, broadcast(limit), no_cap),
            )
        filters.update(plan, group, block, targets, variance, caps, max(rows, 1.0), scratch)
    series[at.VARIES] = series[plan.starts[0] + at.SQUARES] > filters.LEAST_NOISE


@inlined
def _mean_levels(plan: Plan, series: np.ndarray, scratch: Scratch) -> Triple:
    return (
        averaging.mean_of(plan, series, RAW, at.LEVEL, scratch),
        averaging.mean_of(plan, series, at.ROOT, at.LEVEL, scratch),
        averaging.mean_of(plan, series, at.LOG, at.LEVEL, scratch),
    )


@inlined
def _standardised_error(targets: Triple, scratch: Scratch) -> float:
    residual = 0.0
    for scale in range(SCALES):
        average = scratch.averages[scale]
        deviation = math.sqrt(average[at.VARIANCE] + average[at.DATE_VARIANCE])
        error = (targets[scale] - average[at.MEAN]) / deviation
        residual += average[at.SHARE] * min(max(error, -1e9), 1e9)
    return residual


@shared
def _learn_dates(
    plan: Plan, series: np.ndarray, record: np.ndarray, targets: Triple, scratch: Scratch
) -> float:
    """Returns the variance of the date's effect, in units of the noise."""
    variance = 0.0
    for scale in range(SCALES):
        average = scratch.averages[scale]
        average[at.MEAN_DEVIATION] = averaging.mean_of(plan, series, scale, at.DEVIATION, scratch)
        if average[at.DATE_VARIANCE]:
            noise = averaging.noise_on(plan, series, scale, scratch)
            variance += average[at.SHARE] * min(average[at.DATE_VARIANCE] / noise, _LARGEST_SHOCK)
    calendar_effects.learn(plan, record, targets, scratch)
    return variance


@inlined
def _filter(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    targets: Triple,
    capped: tuple[Triple, Triple],
    scratch: Scratch,
) -> float:
    """Learn a row that has been predicted. Returns its standardised error, or 0 if it has none.

    The filters get the `capped` targets and Jacobians. The dates get it uncapped, as it may recur.
    """
    residual = _standardised_error(targets, scratch) if series[at.VARIES] else 0.0
    last_season, of_date, has_dates = 0.0, 0.0, plan.date_span > 0 and series[at.VARIES] > 0
    if plan.short_harmonics:
        place = plan.sections.surprises + scratch.cycle_entries[0]
        is_surprise = residual**2 > filters.SECOND_SURPRISE * plan.constants.outlier_threshold
        last_season, record[place] = record[place], math.copysign(1.0, residual) * is_surprise
    before = 0.0, 0.0, 0.0
    if has_dates:
        of_date = _learn_dates(plan, series, record, targets, scratch)
        before = _mean_levels(plan, series, scratch)
    was_closed = record[at.HAS_HURDLE] > 0 and not hurdle.comes_near_zero(series, record)
    _update(plan, series, capped[0], capped[1], last_season, of_date, was_closed, scratch)
    if has_dates:
        after = _mean_levels(plan, series, scratch)
        moves = after[0] - before[0], after[1] - before[1], after[2] - before[2]
        calendar_effects.displace(plan, record, moves, scratch)
    return residual


# A call passes the plan and the scratch field by field, which costs as much as a small filter. So
# what runs for every row is inlined here, and only what some rows need is called.
@shared
def learn_row(
    plan: Plan,
    copies: np.ndarray,
    record: np.ndarray,
    position: int,
    values: np.ndarray,
    value: float,
    weight: float,
    scratch: Scratch,
) -> None:
    """Learn a row whose time is at hand. `values` are its inputs."""
    series, frozen = copies[0], copies[-1]
    steps, lead = position - int(series[at.POSITION]), position - int(frozen[at.POSITION])
    largest_excess = smoothing.note_sale(series, record, value)
    running_totals.learn(series, record, steps, value)
    value = _unless_refund(plan, series, record, value)
    is_withheld, is_misled, chance = hurdle.learn(plan, series, record, values, value, scratch)
    if not is_withheld:
        restarts.start_again_if_due(plan, copies, record, value, is_misled)
    if series[at.UNIT] == 0 and value != 0:
        series[at.UNIT] = max(_UNIT_SHARE * abs(value), 1e-40)
    unit = series[at.UNIT] or 1.0
    if plan.date_span:
        calendar_effects.set_effects(plan, record, scratch)
    targets, log_jacobians = _less_dates(plan, value, unit, scratch)
    if len(copies) > 1 and frozen[at.VARIES] and not is_withheld:
        inputs.set_units(plan, frozen, values, scratch)
        inputs.set_inputs(plan, frozen, record, values, scratch)
        holdout.score(plan, series, frozen, record, lead, targets, log_jacobians, scratch)
    if not is_withheld:
        inputs.note_moves(plan, series, values)
    inputs.set_units(plan, series, values, scratch)
    inputs.set_inputs(plan, series, record, values, scratch)
    residual, size = 0.0, abs(value)
    if series[at.SEEN] == 0:
        smoothing.start(plan, record, values, value)
        for group in range(len(plan.sizes)):
            block = series[plan.starts[group] :]
            filters.diffuse_start(plan, group, block, targets, weight, scratch)
    else:
        _predict(plan, series, steps, weight, scratch)
        if not is_withheld:
            raw, capped = scratch.averages[RAW], (targets, log_jacobians)
            filtered = max(raw[at.MEAN] + raw[at.DATE_EFFECT], 0.0) * unit
            most = filtered + largest_excess * max(math.sqrt(scratch.row_variances[0, 0]), 1.0)
            if value > most:
                size, capped = most, _less_dates(plan, most, unit, scratch)
            kept = min(value, most)
            smoothing.learn(plan, series, record, values, kept, value - kept, filtered, scratch)
            residual = _filter(plan, series, record, targets, capped, scratch)
        elif chance < 0.5:
            # A closure that the hurdle did not expect may start a lull, or come with its date.
            series[at.LULL] += 1
            if plan.date_span and series[at.VARIES]:
                _learn_dates(plan, series, record, targets, scratch)
    if not is_withheld:
        if residual**2 > plan.constants.outlier_threshold and not averaging.is_intermittent(series):
            size = min(size, _WILDEST * averaging.usual_size(series))
        _note_size(plan, series, size)
    for back in range(min(steps, at.RESIDUALS) if series[at.ROWS] else 0):
        record[(position - back) % at.RESIDUALS] = 0.0 if back else residual
    series[at.ROWS] += 1
    series[at.POSITION] = position
    # The frozen copy's curves would be on the old knots.
    has_new_knots = inputs.note_values(plan, series, record, values, scratch)
    if len(copies) > 1 and (lead >= plan.constants.holdout_steps or has_new_knots):
        copy_into(frozen, series)
