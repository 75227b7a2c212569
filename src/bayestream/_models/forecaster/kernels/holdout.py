"""A frozen copy of a series' state forecasts each row that comes.

So candidates and bands are judged many steps ahead as well as one.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._jit.vectors import load
from bayestream._models.forecaster.kernels import averaging, filters
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import SCALES, Plan, Scratch, Triple, get, put

# Of absolute standardised errors: the discount, the most that one counts for, and their mean if the
# forecasts are calibrated.
_DISCOUNT, _WORST_ERROR, _EXPECTED_ERROR = 0.999, 4.0, 0.86
# Their discount at each visit to one step of a season.
_STEP_DISCOUNT = 0.99
# What the model's own variance counts for against its holdouts, in rows.
_TRUSTED_ROWS = 30.0


@inlined
def _hat(steps: int, knot: int) -> float:
    """A lead's weight at one of the leads whose errors are kept: linear in its logarithm."""
    return max(1.0 - abs(min(math.log2(steps) / 2, at.LEADS - 1.0) - knot), 0.0)


@shared
def score(
    plan: Plan,
    series: np.ndarray,
    frozen: np.ndarray,
    record: np.ndarray,
    steps: int,
    targets: Triple,
    log_jacobians: Triple,
    scratch: Scratch,
) -> None:
    """Score the frozen copy's forecast of this row, and add that to the live state."""
    out, degrees = scratch.forecast, averaging.degrees_of(plan, frozen)
    averaging.weigh(plan, frozen, averaging.scales_of(frozen), scratch)
    averaging.average(plan, frozen, steps, 1.0, scratch, out)
    size = 0.0
    for scale in range(SCALES):
        of_date = scratch.averages[scale, at.DATE_VARIANCE]
        error = abs(targets[scale] - out[at.LOCATION + scale])
        error /= math.sqrt(out[at.SPREAD + scale] + of_date)
        size += out[at.WEIGHT + scale] * min(error, _WORST_ERROR) / _EXPECTED_ERROR
        for group in range(len(plan.sizes)):
            block, place = series[plan.starts[group] :], (group, scale, 0)
            errors = targets[scale] - load(scratch.means, place)
            density = filters.log_density(errors, load(scratch.variances, place) + of_date, degrees)
            density = plan.constants.holdout_weight * (density + log_jacobians[scale])
            put(block, at.SCORES + scale, get(block, at.SCORES + scale) + density)
    if not averaging.is_intermittent(frozen):
        for knot in range(at.LEADS):
            share, of_lead = _hat(steps, knot), series[knot:]
            of_lead[at.HOLDOUT_ERRORS] = _DISCOUNT * of_lead[at.HOLDOUT_ERRORS] + share * size
            of_lead[at.HOLDOUT_ROWS] = _DISCOUNT * of_lead[at.HOLDOUT_ROWS] + share
        if plan.sections.dates > plan.sections.holdout:
            of_step = record[plan.sections.holdout + 2 * scratch.cycle_entries[0] :]
            of_step[0] = _STEP_DISCOUNT * of_step[0] + size
            of_step[1] = _STEP_DISCOUNT * of_step[1] + 1


@routine
def error_ratio(
    plan: Plan, series: np.ndarray, record: np.ndarray, steps: int, scratch: Scratch
) -> float:
    """The holdout's errors over their expected size, at this lead and step of the season."""
    ratio = 0.0
    all_errors = all_rows = _TRUSTED_ROWS
    for knot in range(at.LEADS):
        errors, rows = series[at.HOLDOUT_ERRORS + knot], series[at.HOLDOUT_ROWS + knot]
        ratio += _hat(steps, knot) * (errors + _TRUSTED_ROWS) / (rows + _TRUSTED_ROWS)
        all_errors, all_rows = all_errors + errors, all_rows + rows
    if plan.sections.dates > plan.sections.holdout:
        # Some hours, or days, are harder to forecast than others.
        of_step = record[plan.sections.holdout + 2 * scratch.cycle_entries[0] :]
        ratio *= (of_step[0] * all_rows / all_errors + _TRUSTED_ROWS) / (of_step[1] + _TRUSTED_ROWS)
    return ratio
