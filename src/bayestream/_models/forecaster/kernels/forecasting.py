"""One row's forecast: the candidates' average, in the family that suits the series."""

import math

import numpy as np

from bayestream._jit.compiler import routine, shared
from bayestream._jit.vectors import load, total
from bayestream._models.forecaster.kernels import (
    averaging,
    calendar_effects,
    holdout,
    hurdle,
    intermittent,
    running_totals,
)
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import RAW, SCALES, Plan, Scratch

# With fewer degrees of freedom a forecast would have no variance.
_LEAST_DEGREES = 3.0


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
    # No candidate is the truth, and the farther the lead, the more that shows.
    constants, beyond = plan.constants, min((steps - 1) / series[at.SEEN], 1.0)
    inflation = constants.variance_inflation * (1.0 + constants.inflation_by_lead * beyond)
    inflation *= holdout.error_ratio(plan, series, record, steps, scratch) ** 2
    for scale in range(SCALES):
        average = scratch.averages[scale]
        out[at.LOCATION + scale] += average[at.DATE_EFFECT]
        out[at.SPREAD + scale] = out[at.SPREAD + scale] * inflation + average[at.DATE_VARIANCE]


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
    degrees = max(series[at.RECENT_ROWS], _LEAST_DEGREES)
    out[at.DEGREES] = min(degrees, plan.constants.forecast_degrees)
    out[at.FORECAST_UNIT], out[at.IS_SIGNED] = unit, series[at.NEGATIVE]
    out[at.IS_WHOLE] = noise * (not series[at.FRACTIONAL])
    out[at.INVERSE_CEILING] = unit / plan.ceiling
    if record[at.HAS_HURDLE] and not series[at.NEGATIVE]:
        out[at.ZERO_CHANCE] = hurdle.chance_of_zero(plan, series, record, inputs, scratch)
    if plan.date_span:
        calendar_effects.set_effects(plan, record, scratch)
    is_total = running_totals.is_running_total(record)
    if averaging.is_intermittent(series) and not is_total:
        _average(plan, series, record, 1, steps, noise, scratch, out)
        plain = total(load(scratch.weights, (0, RAW, 0))) if len(plan.harmonics) else 1.0
        if intermittent.adjust(plan, series, record, inputs, steps, noise, plain, scratch, out):
            return
    _average(plan, series, record, averaging.scales_of(series), steps, noise, scratch, out)
    out[at.FAMILY], size = at.SMOOTH, averaging.usual_size(series) / unit
    assumed = averaging.prior_noise(series) * size * steps**0.25
    for scale in range(SCALES):
        on_scale = assumed / (1.0 + size) ** (scale / 2)
        out[at.SPREAD + scale] = math.sqrt(out[at.SPREAD + scale] + on_scale**2)
    if is_total:
        running_totals.adjust(series, record, steps, out)
