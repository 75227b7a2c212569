"""The priors of the inputs' effects, which are applied only when a forecast is made.

The filters learn each coefficient under a vague prior, so a series' state never depends on another
series, and shards merge exactly. A forecast conditions a copy of the state on a pseudo-observation
of each coefficient, from the sharpest of these priors:

- A weak one, that the input's largest move changes the series by a modest factor. It keeps a price
  that has hardly moved from being extrapolated.
- For a holiday, the distribution of the effects of the series' other holidays.
- The distribution of the same effect in the other series.

The last two are random-effects models, fitted by the method of moments with weights w (DerSimonian
and Kacker, Contemporary Clinical Trials, 2007). From estimates b with sampling variances s,

    mean = Σwb / Σw,    τ² = (Σw(b - mean)² - Σws + Σw²s / Σw) / (Σw - Σw² / Σw),

so seven sums hold all that series lend each other. Effects are shares of a series' usual size, and
so no level is lent. A prior widens for a coefficient that contradicts it, as a heavy tail would.

Series also lend their evidence for each candidate, since a few rows that their inputs can explain
say little of how fast a level moves.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, kernel, routine, shared
from bayestream._jit.elementary import highest, larger, smaller
from bayestream._jit.vectors import LANES, broadcast, copy_into, load, store, total
from bayestream._models.forecaster.kernels import averaging, filters
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.inputs import move_of
from bayestream._models.forecaster.kernels.layout import (
    LOG,
    RAW,
    SCALES,
    Plan,
    Scratch,
    covariance_at,
    get,
    input_at,
    put,
)

_COUNT, _W, _WB, _WBB, _WW, _WS, _WWS = range(at.MOMENTS)
# An effect is lent after so many rows, once it has lost this share of its prior variance.
_ROWS_TO_LEND, _INFORMED = 5, 0.1
# Effects differ by these shares of the noise's variance: in the weights, and at least in a prior.
_NOMINAL_SPREAD, _LEAST_SPREAD = 0.25, 0.1
# Nor can a series with next to no noise outweigh all the others.
_LEAST_NOMINAL = 0.02**2
# An effect also differs from the mean by this share of that mean's square.
_LEAST_RELATIVE_SPREAD = 0.01
# A squared standardised distance past which a coefficient contradicts its prior.
_CONTRADICTION = 6.0
# An effect that the rows have shown may go on for this many times the range that they covered.
_TRUSTED_RANGE = 3.0
# A prior is passed over if the coefficient's variance is already under this share of its own.
_NEGLIGIBLE = 0.02
# Without a floor, the weak prior is in units of the noise's variance.
_SIGNED_EFFECT = 100.0
# A series lends the evidence of at most so many rows, and this share of all may be borrowed.
# Against any candidate it counts for at most the log odds given, so that own rows can overrule it.
_MOST_ROWS_LENT, _BORROWED_SHARE, _MOST_LOG_ODDS = 30.0, 0.25, 12.0


@inlined
def _slope_at(series: np.ndarray, scale: int) -> float:
    """How far a scale moves for a relative change of 1, at the series' usual size."""
    size = averaging.usual_size(series) / (series[at.UNIT] or 1.0)
    return float(max(size, 1e-30) / (1.0 + size) ** (scale / 2))


@inlined
def _reference_scale(series: np.ndarray) -> int:
    return RAW if series[at.NEGATIVE] or averaging.is_intermittent(series) else LOG


@routine
def _relative_noise(plan: Plan, series: np.ndarray, scratch: Scratch) -> float:
    """The noise's variance, as a share of the squared size. It fills in the `weights`."""
    averaging.weigh(plan, series, averaging.scales_of(series), scratch)
    scale, rows, spent = _reference_scale(series), at.recent_rows(series), 0.0
    # Under a vague prior, the row that first shows an effect says nothing of the noise.
    for column in range(plan.inputs):
        spent += 1.0 - _unlearned(plan, series, scale, column, scratch)
    spent *= min(rows / series[at.SEEN], 1.0)
    noise = averaging.noise_on(plan, series, scale, scratch) / _slope_at(series, scale) ** 2
    assumed = averaging.prior_noise(series)
    return float(noise * rows / max(rows - spent, 0.25 * rows) + assumed**2 + 1e-20)


@routine
def _covariance(
    plan: Plan, series: np.ndarray, scale: int, one: int, other: int, scratch: Scratch
) -> float:
    """Of two inputs' coefficients, in units of the noise, averaged over the candidates."""
    mean = broadcast(0.0)
    for group in range(len(plan.sizes)):
        states = at.FIRST_COEFFICIENT + one, at.FIRST_COEFFICIENT + other
        covariance = get(series[plan.starts[group] :], covariance_at(plan.sizes[group], *states))
        mean += load(scratch.weights, (group, scale, 0)) * covariance
    return float(total(mean) / averaging.share_of(scale, scratch))


@inlined
def _vague_prior(plan: Plan, column: int) -> float:
    return float(plan.priors[0, at.FIRST_COEFFICIENT + column, 0])


@inlined
def _unlearned(plan: Plan, series: np.ndarray, scale: int, column: int, scratch: Scratch) -> float:
    """A coefficient's posterior variance, as a share of its vague prior's."""
    return _covariance(plan, series, scale, column, column, scratch) / _vague_prior(plan, column)


@routine
def _estimate(
    plan: Plan, series: np.ndarray, column: int, noise: float, scratch: Scratch
) -> tuple[float, float]:
    """The relative effect of one unit of an input, and its posterior variance."""
    scale = _reference_scale(series)
    mean = averaging.mean_of(plan, series, scale, at.FIRST_COEFFICIENT + column, scratch)
    variance = max(_covariance(plan, series, scale, column, column, scratch), 0.0)
    return mean / _slope_at(series, scale), variance * noise


@inlined
def _shares_evidence(series: np.ndarray) -> bool:
    return _reference_scale(series) == LOG


@routine
def _note_evidence(plan: Plan, series: np.ndarray, record: np.ndarray, scratch: Scratch) -> None:
    """Each candidate's log score for a row, less the best's, times the rows that are lent."""
    evidence, best = record[plan.sections.evidence :], broadcast(-math.inf)
    is_lender = series[at.SEEN] >= _ROWS_TO_LEND and _shares_evidence(series)
    evidence[0] = min(series[at.SEEN], _MOST_ROWS_LENT) * is_lender
    discount, settled = min(plan.constants.evidence_discount, 1 - 1e-6), 0.0
    rows, recent = at.discounted_count(discount, series[at.SEEN]), at.recent_rows(series)
    for column in range(plan.inputs):
        settled += 1.0 - _unlearned(plan, series, LOG, column, scratch)
    settled = min(max(settled, 0.0), plan.inputs) * discount ** series[at.SEEN]
    for group in range(len(plan.sizes)):
        block = series[plan.starts[group] :]
        for scale in range(SCALES):
            # A vague prior is in units of a candidate's noise, so it costs those with little less.
            noise = filters.noise_of(block, scale, recent) / _slope_at(series, scale) ** 2
            noise = smaller(larger(noise, broadcast(1e-30)), broadcast(1e30))
            score = get(block, at.SCORES + scale) + settled / 2 * filters.log(noise)
            store(evidence, 1 + (group * SCALES + scale) * LANES, score)
            best = larger(best, score)
    for place in range(1, 1 + len(plan.sizes) * SCALES * LANES, LANES):
        gap = (load(evidence, place) - highest(best)) / rows
        store(evidence, place, evidence[0] * larger(broadcast(-1.0), smaller(gap, broadcast(0.0))))


@shared
def borrow_evidence(
    plan: Plan, series: np.ndarray, record: np.ndarray, pool: np.ndarray, scratch: Scratch
) -> None:
    """Fill in `lent_log_odds`. An empty pool clears them."""
    evidence, best, power = record[plan.sections.evidence :], broadcast(-math.inf), 0.0
    if len(pool) and pool[0] - evidence[0] > 0.5 and _shares_evidence(series):
        power = min(plan.constants.lent_rows / (pool[0] - evidence[0]), _BORROWED_SHARE)
    for group in range(len(plan.sizes)):
        for scale in range(SCALES):
            place, odds = 1 + (group * SCALES + scale) * LANES, broadcast(0.0)
            if power:
                odds = (
                    (load(pool, place) - load(evidence, place))
                    * power
                    * plan.constants.evidence_power
                )
            store(scratch.lent_log_odds, (group, scale, 0), odds)
            best = larger(best, odds)
    for group in range(len(plan.sizes) if power else 0):
        for scale in range(SCALES):
            odds = load(scratch.lent_log_odds, (group, scale, 0)) - highest(best)
            store(
                scratch.lent_log_odds, (group, scale, 0), larger(odds, broadcast(-_MOST_LOG_ODDS))
            )


@shared
def note_effects(plan: Plan, series: np.ndarray, record: np.ndarray, scratch: Scratch) -> None:
    """Write in the record what the series has to lend, for one of each input's own units."""
    noise, scale = _relative_noise(plan, series, scratch), _reference_scale(series)
    _note_evidence(plan, series, record, scratch)
    # A share of its size means nothing for a series that may be near 0 on average.
    record[at.LENDS_EFFECTS] = not series[at.NEGATIVE]
    for column in range(plan.inputs):
        lent, scaling = record[input_at(plan, column) :], series[at.scaling_at(column) :]
        lent[at.LENT_WEIGHT] = lent[at.LENT_EFFECT] = lent[at.LENT_VARIANCE] = 0.0
        lent[at.LENT_MEAN] = lent[at.INPUT_MEAN]
        unit, has_rows = scaling[at.FIRST_MOVE], series[at.SEEN] >= _ROWS_TO_LEND
        # These bounds keep the sums of squared weights finite.
        if not (plan.roles[column, at.IS_LENT] and has_rows and 1e-20 < unit < 1e20):
            continue
        if (
            _unlearned(plan, series, scale, column, scratch) > 1 - _INFORMED
            or not series[at.VARIES]
        ):
            continue
        effect, variance = _estimate(plan, series, column, noise, scratch)
        # What is left of the vague prior, as between a category's levels, is no sampling error.
        sampling = variance
        for other in range(plan.inputs):
            shared_part = _covariance(plan, series, scale, column, other, scratch) ** 2
            sampling -= noise * shared_part / _vague_prior(plan, other)
        if abs(effect) < 1e20 and variance < 1e40 and 0 < noise < 1e40:
            nominal = (_NOMINAL_SPREAD * noise + _LEAST_NOMINAL) / max(
                min(scaling[at.WIDEST], 1e10), 1.0
            ) ** 2
            lent[at.LENT_WEIGHT] = unit**2 / (variance + nominal)
            lent[at.LENT_EFFECT] = effect / unit
            lent[at.LENT_VARIANCE] = max(sampling, 0.0) / unit**2


@inlined
def _measure_of(lent: np.ndarray, measure: int) -> float:
    """Series may agree on the effect of one unit of an input, or on its elasticity."""
    size = abs(lent[at.LENT_MEAN]) if measure else 1.0
    return float(size) if 1e-20 < size < 1e20 else 0.0


@routine
def _add(sums: np.ndarray, lent: np.ndarray, size: float, sign: float) -> None:
    """Add an input's estimate, for a move of this size, to a set of moments; or take it away."""
    if lent[at.LENT_WEIGHT] > 0 and size > 0:
        weight, effect = lent[at.LENT_WEIGHT] / size**2, lent[at.LENT_EFFECT] * size
        variance, signed = lent[at.LENT_VARIANCE] * size**2, sign * weight
        sums[_COUNT] += sign
        sums[_W] += signed
        sums[_WB] += signed * effect
        sums[_WBB] += signed * effect * effect
        sums[_WW] += signed * weight
        sums[_WS] += signed * variance
        sums[_WWS] += signed * weight * variance


@shared
def add_to_pool(plan: Plan, record: np.ndarray, pool: np.ndarray, sign: float) -> None:
    for number in range(plan.sections.inputs - plan.sections.evidence):
        pool[number] += sign * record[plan.sections.evidence + number]
    for column in range(plan.inputs if record[at.LENDS_EFFECTS] else 0):
        lent = record[input_at(plan, column) :]
        for measure in range(at.MEASURES):
            sums = pool[at.moments_at(plan, column, measure) :]
            _add(sums, lent, _measure_of(lent, measure), sign)


@kernel
def sum_pool(plan: Plan, records: np.ndarray, pool: np.ndarray) -> None:
    for slot in range(len(records)):
        add_to_pool(plan, records[slot], pool, 1.0)


@routine
def _random_effect(sums: np.ndarray, least: float) -> tuple[float, float]:
    """The mean and variance of one more member's effect. Few members say little of the spread."""
    if sums[_COUNT] < 0.5 or sums[_W] <= 0 or sums[_WW] <= 0:
        return 0.0, math.inf
    mean, members = sums[_WB] / sums[_W], max(sums[_W] ** 2 / sums[_WW], 1.0)
    excess = sums[_WBB] - sums[_WB] * mean - sums[_WS] + sums[_WWS] / sums[_W]
    spread = max(excess, 0.0) / (sums[_W] * max(1 - 1 / members, 0.2))
    variance = spread * (1 + 3 / members) + max(sums[_WWS], 0.0) / sums[_W] ** 2
    variance += mean**2 * (_LEAST_RELATIVE_SPREAD + 1 / members**2) + least * (1 + 10 / members)
    return mean, variance


@routine
def _borrowed(
    plan: Plan, record: np.ndarray, pool: np.ndarray, column: int, least: float, sums: np.ndarray
) -> tuple[float, float]:
    """The prior from the other series, in whichever measure they agree better."""
    lent, best, agreement = record[input_at(plan, column) :], (0.0, math.inf), -1.0
    for measure in range(at.MEASURES):
        size, whole = _measure_of(lent, measure), pool[at.moments_at(plan, column, measure) :]
        for moment in range(at.MOMENTS):
            sums[moment] = whole[moment]
        _add(sums, lent, size * record[at.LENDS_EFFECTS], -1.0)
        # Beside a series that outweighs them so, the others' sums are only rounding.
        if size > 0 and sums[_WW] > 1e-9 * whole[_WW]:
            mean, variance = _random_effect(sums, least * size**2)
            if mean**2 / variance > 2.0**measure * agreement and variance < math.inf:
                best, agreement = (mean / size, variance / size**2), mean**2 / variance
    return best


@routine
def _among_holidays(
    plan: Plan, record: np.ndarray, column: int, least: float, sums: np.ndarray
) -> tuple[float, float]:
    for moment in range(at.MOMENTS):
        sums[moment] = 0.0
    family = plan.roles[column, at.HOLIDAY_FAMILY]
    for other in range(plan.inputs):
        if other != column and plan.roles[other, at.HOLIDAY_FAMILY] == family:
            _add(sums, record[input_at(plan, other) :], 1.0, 1.0)
    return _random_effect(sums, least)


@routine
def _prior_for(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    pool: np.ndarray,
    column: int,
    value: float,
    noise: float,
    scratch: Scratch,
) -> tuple[float, float]:
    """The mean and variance of the relative effect of one unit; or a variance of 0 for no prior."""
    role, unit = plan.roles[column], scratch.units[column]
    move = min(abs(move_of(series, column, value)) / unit, 1e30)
    if role[at.HOLIDAY_FAMILY] and move == 0:
        return 0.0, 0.0
    widest = series[at.scaling_at(column) + at.WIDEST]
    reach, mean, variance = max(widest, move, 1.0), 0.0, math.inf
    if move > 0:
        largest = _SIGNED_EFFECT * noise if series[at.NEGATIVE] else role[at.EFFECT_SD] ** 2
        variance = largest / reach**2
    least = _LEAST_SPREAD * noise / (reach * unit) ** 2
    for source in range(2):
        lent = 0.0, math.inf
        if source == 0 and role[at.HOLIDAY_FAMILY]:
            lent = _among_holidays(plan, record, column, least, scratch.moments)
        elif source == 1 and role[at.IS_LENT] and not series[at.NEGATIVE]:
            lent = _borrowed(plan, record, pool, column, least, scratch.moments)
        if lent[1] * unit**2 < variance:
            mean, variance = lent[0] * unit, lent[1] * unit**2
    effect, sampling = _estimate(plan, series, column, noise, scratch)
    contradiction = max((effect - mean) ** 2 - _CONTRADICTION * sampling - 4 * variance, 0.0)
    variance += contradiction * min(_TRUSTED_RANGE * widest / reach, 1.0) ** 2
    is_sound = 1e-100 < variance / noise < 1e100 and abs(mean) < 1e100
    return (mean, variance) if is_sound and sampling > _NEGLIGIBLE * variance else (0.0, 0.0)


@routine
def _condition(plan: Plan, series: np.ndarray, column: int, noise: float, scratch: Scratch) -> None:
    """In `conditioned`, replace a coefficient's vague prior by the one in `priors`."""
    vague = _vague_prior(plan, column)
    state = at.FIRST_COEFFICIENT + column
    reference = _reference_scale(series)
    rows = at.recent_rows(series)
    average = averaging.noise_on(plan, series, reference, scratch)
    for group in range(len(plan.sizes)):
        block, size = scratch.conditioned[plan.starts[group] :], plan.sizes[group]
        relative = filters.noise_of(series[plan.starts[group] :], reference, rows) / average
        wanted = (
            scratch.priors[0, column, 1]
            / noise
            / smaller(larger(relative, broadcast(0.01)), broadcast(100.0))
        )
        # This pseudo-observation and the vague prior multiply to the prior that is wanted.
        variance = 1.0 / larger(1.0 / wanted - 1.0 / vague, 0.2 / wanted)
        mean, gains = scratch.priors[0, column, 0] * (1.0 + variance / vague), scratch.gains[group]
        for other in range(size):
            put(gains, other, get(block, covariance_at(size, state, other)))
        whole = larger(get(gains, state), broadcast(0.0)) * (1.0 + 1e-12) + variance
        for scale in range(SCALES):
            means = at.MEANS + scale * size
            error = mean * _slope_at(series, scale) - get(block, means + state)
            for other in range(size):
                step = get(gains, other) * error / whole
                put(block, means + other, get(block, means + other) + step)
            if series[at.VARIES]:
                # By Bayes' rule, the noise and the evidence are those under the new prior too.
                on_scale = filters.noise_of(block, scale, rows)
                square = smaller(error * error / whole, plan.constants.outlier_threshold * on_scale)
                put(block, at.SQUARES + scale, get(block, at.SQUARES + scale) + square)
                change = square / on_scale + filters.log(whole / (variance + vague))
                put(block, at.SCORES + scale, get(block, at.SCORES + scale) - 0.5 * change)
        filters.downdate(block, size, gains, 1.0 / whole)


@shared
def apply(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    pool: np.ndarray,
    inputs: np.ndarray,
    is_stale: bool,
    scratch: Scratch,
) -> bool:
    """Says whether the row needs priors, and if so leaves the state under them in `conditioned`.

    Unless it `is_stale`, the last row's is of the same state, and will do if the priors are equal.
    """
    if not (plan.inputs and plan.constants.effect_sd and series[at.UNIT]):
        return False
    noise = _relative_noise(plan, series, scratch)
    held, wanted = scratch.priors[0], scratch.priors[1]
    is_needed = False
    for column in range(plan.inputs):
        wanted[column, 0], wanted[column, 1] = _prior_for(
            plan, series, record, pool, column, inputs[column], noise, scratch
        )
        is_needed |= wanted[column, 1] > 0
        is_stale |= wanted[column, 0] != held[column, 0] or wanted[column, 1] != held[column, 1]
        held[column, 0], held[column, 1] = wanted[column, 0], wanted[column, 1]
    if is_needed and is_stale:
        copy_into(scratch.conditioned, series)
        for column in range(plan.inputs):
            if held[column, 1] > 0:
                _condition(plan, series, column, noise, scratch)
    return is_needed
