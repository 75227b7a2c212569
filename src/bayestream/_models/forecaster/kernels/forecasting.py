"""One row's forecast: the candidates' average, in the family that suits the series."""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._jit.vectors import load, total
from bayestream._models.forecaster.kernels import averaging, hurdle, priors, recurrence, smoothing
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import RAW, SCALES, Plan, Scratch

# A row of a sparse series is near the floor while its mean is within so many deviations of it.
_NEAR = 5.0
# The mean of such a row is at least this share of the series' own.
_LEAST_MEAN = 0.01
# A series may have stopped once a lull is this many times as long as it has given reason to expect.
# Each such length after that halves the chance that it goes on, down to the second number.
PATIENCE, _LEAST_CHANCE = 3.0, 1e-6
# A count is steady if its variance is under this share of its mean.
_STEADY, _ROWS_TO_TELL = 0.55, 12
# With fewer degrees of freedom a forecast would have no variance.
_LEAST_DEGREES = 3.0
# A sparse row has its own tails, so the scores that join such rows into paths are all but Normal.
_SPARSE_DEGREES = 100.0
# What the model's own variance counts for against its holdouts, in rows.
_TRUSTED_ROWS = 30.0
_CALMEST = 0.1


@inlined
def nearness(steps: int, knot: int) -> float:
    """A lead's share in each of the leads at which misses are kept."""
    return max(1.0 - abs(min(math.log2(steps) / 2, at.LEADS - 1.0) - knot), 0.0)


@routine
def _inflation(
    plan: Plan, series: np.ndarray, record: np.ndarray, steps: int, scratch: Scratch
) -> float:
    """What a variance is multiplied by, as no candidate is the truth."""
    constants, ratio = plan.constants, 0.0
    all_misses = all_trials = _TRUSTED_ROWS
    for knot in range(at.LEADS):
        misses, trials = series[at.MISSES + knot], series[at.TRIALS + knot]
        ratio += nearness(steps, knot) * (misses + _TRUSTED_ROWS) / (trials + _TRUSTED_ROWS)
        all_misses, all_trials = all_misses + misses, all_trials + trials
    if plan.sections.dates > plan.sections.misses:
        # Some hours, or days, are harder to forecast than others.
        own = record[plan.sections.misses + 2 * scratch.cycle_entries[0] :]
        ratio *= (own[0] * all_trials / all_misses + _TRUSTED_ROWS) / (own[1] + _TRUSTED_ROWS)
    if constants.volatility_power:
        lasting = record[at.VOLATILITY] * constants.volatility_discount ** (steps - 1)
        ratio *= max(1.0 + lasting, _CALMEST) ** constants.volatility_power
    beyond = min((steps - 1) / series[at.SEEN], 1.0)
    return constants.variance_inflation * (1.0 + constants.inflation_by_lead * beyond) * ratio**2


@inlined
def _unless_stopped(series: np.ndarray, mean: float, variance: float) -> tuple[float, float]:
    """The moments of a mixture: the series goes on as forecast, or it stays as in its lull.

    The filters alone would keep a discontinued item's seasons and noise for years.
    """
    between_sales = series[at.LASTING] / max(series[at.LASTING] - series[at.LASTING_ZEROS], 1.0)
    lengths = series[at.LULL] / max(series[at.LONGEST_LULL] + 1, between_sales)
    if lengths <= PATIENCE:
        return mean, variance
    chance = max(0.5 ** (lengths - PATIENCE), _LEAST_CHANCE)
    trickle = series[at.LULL_SIZE]
    # A trickle has the variance of a geometric count, or of an exponential amount.
    within = chance * variance + (1 - chance) * trickle * (trickle + (not series[at.FRACTIONAL]))
    between = chance * (1 - chance) * (mean - trickle) ** 2
    return chance * mean + (1 - chance) * trickle, within + between


@routine
def _as_sparse(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    steps: int,
    noise: float,
    plain: float,
    out: np.ndarray,
) -> bool:
    """Turn the raw scale's forecast into a mean and variance near the floor, if it is near."""
    unit, rows = series[at.UNIT] or 1.0, max(series[at.RECENT], 1.0)
    usual = averaging.usual_size(series)
    has_inputs = plan.inputs > 0 and plan.roles[0, at.SOURCE] >= 0
    # Smoothing knows nothing of inputs.
    if not has_inputs and noise > 0:
        smoothing.blend_level(plan, record, steps, plain, out)
    # However long the run of zeros, the next row may end it.
    least = max(0.5 / (series[at.LASTING] + 1) * (not series[at.FRACTIONAL]), _LEAST_MEAN * usual)
    least = max(least, 1e-50)
    mean = max(out[at.LOCATION + RAW] * unit, least)
    # The noise of such a series grows with its mean.
    recent = max(series[at.RECENT_SIZE] / rows, least)
    variance = out[at.SPREAD + RAW] * unit**2 * (mean / recent + 0.1) / 1.1
    if not series[at.FRACTIONAL] and variance > mean:
        # One large sale among a few makes a poor estimate of the dispersion.
        sales = max(series[at.LASTING] - series[at.LASTING_ZEROS], 1.0)
        variance = mean * (variance / mean) ** (sales / (sales + plan.constants.dispersion_sales))
    # What the mean was raised by is a small chance of a usual sale, and not a sure small one.
    sale = series[at.LASTING_SIZE] / max(series[at.LASTING] - series[at.LASTING_ZEROS], 1.0)
    variance += (mean - max(out[at.LOCATION + RAW] * unit, 0.0)) * sale
    # If the filters still expect an ordinary row, an input such as a closure explains the lull.
    if not has_inputs or mean < usual / 2:
        mean, variance = _unless_stopped(series, mean, variance)
    is_count = not series[at.FRACTIONAL]
    # Counts are steadier than Poisson's only if enough rows say so.
    is_steady = is_count and noise > 0 and mean > 0.3 and variance < _STEADY * mean
    may_tell = series[at.SEEN] > _ROWS_TO_TELL or not is_count
    if (is_steady or mean**2 > _NEAR**2 * variance) and usual > 0 and may_tell:
        return False
    variance = max(variance, (mean / _NEAR) ** 2)
    out[at.LOCATION + RAW], out[at.SPREAD + RAW] = mean, math.sqrt(variance)
    out[at.FAMILY], out[at.DEGREES] = at.SPARSE, _SPARSE_DEGREES
    return True


@routine
def _as_running_total(series: np.ndarray, record: np.ndarray, steps: int, out: np.ndarray) -> None:
    """It stays above its last value, and rises by its drift unless the filters expect more."""
    unit, last = out[at.FORECAST_UNIT], record[at.LAST_VALUE]
    rise, variance = smoothing.rise_over(series, record, steps)
    out[at.LOWEST], out[at.IS_SIGNED] = last, 0.0
    if rise <= max(out[at.LOCATION + RAW] * unit - last, 0.0):
        return
    if rise**2 < _NEAR**2 * variance:
        out[at.FAMILY], out[at.LOCATION + RAW] = at.SPARSE, rise
        out[at.SPREAD + RAW] = math.sqrt(variance)
        return
    for scale in range(SCALES):
        out[at.WEIGHT + scale] = scale == RAW
    out[at.LOCATION + RAW] = (last + rise) / unit
    out[at.SPREAD + RAW] = (math.sqrt(variance) + 1e-12 * rise) / unit


@routine
def _average(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    scales: int,
    steps: int,
    noise: float,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    averaging.weigh(plan, series, scales, scratch)
    averaging.average(plan, series, steps, noise, scratch, out)
    inflation = _inflation(plan, series, record, steps, scratch)
    for scale in range(SCALES):
        own = scratch.averages[scale]
        out[at.LOCATION + scale] += own[at.DATE_EFFECT]
        out[at.SPREAD + scale] = out[at.SPREAD + scale] * inflation + own[at.DATE_VARIANCE]


@shared
def forecast(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    inputs: np.ndarray,
    steps: int,
    noise: float,
    scratch: Scratch,
    out: np.ndarray,
) -> None:
    """The forecast of the row whose regressors are at hand. `steps` is its lead."""
    unit = series[at.UNIT] or 1.0
    out[at.DEGREES] = min(max(series[at.RECENT], _LEAST_DEGREES), plan.constants.forecast_degrees)
    out[at.FORECAST_UNIT], out[at.IS_SIGNED] = unit, series[at.NEGATIVE]
    out[at.IS_WHOLE], out[at.INVERSE_CEILING] = (
        noise * (not series[at.FRACTIONAL]),
        unit / plan.ceiling,
    )
    if record[at.HAS_HURDLE] and not series[at.NEGATIVE]:
        out[at.ZERO_CHANCE] = hurdle.chance_of_zero(plan, record, inputs, scratch)
    if plan.date_span:
        recurrence.set_effects(plan, record, scratch)
    is_total = smoothing.is_running_total(record)
    if averaging.is_sparse(series) and not is_total:
        _average(plan, series, record, 1, steps, noise, scratch, out)
        plain = total(load(scratch.weights, (0, RAW, 0))) if len(plan.waves) else 1.0
        if _as_sparse(plan, series, record, steps, noise, plain, out):
            return
    _average(plan, series, record, averaging.scales_of(series), steps, noise, scratch, out)
    out[at.FAMILY], size = at.SMOOTH, averaging.usual_size(series) / unit
    doubt = priors.FIRST_DOUBT * 0.5 ** (series[at.SEEN] - 1) * size * steps**0.25
    for scale in range(SCALES):
        on_scale = doubt / (1.0 + size) ** (scale / 2)
        out[at.SPREAD + scale] = math.sqrt(out[at.SPREAD + scale] + on_scale**2)
    if is_total:
        _as_running_total(series, record, steps, out)
