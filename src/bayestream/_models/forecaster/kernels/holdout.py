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

# The discount of the misses; the most that one counts for; and their mean if the band is true.
_MISS_DISCOUNT, _WORST_MISS, _USUAL_MISS = 0.999, 4.0, 0.86
# Their discount at each visit to one step of a season.
_STEP_DISCOUNT = 0.99
# What the model's own variance counts for against its holdouts, in rows.
_TRUSTED_ROWS = 30.0


@inlined
def _nearness(steps: int, knot: int) -> float:
    """A lead's share in each of the leads at which misses are kept."""
    return max(1.0 - abs(min(math.log2(steps) / 2, at.LEADS - 1.0) - knot), 0.0)


@shared
def score(
    plan: Plan,
    series: np.ndarray,
    frozen: np.ndarray,
    record: np.ndarray,
    steps: int,
    targets: Triple,
    jacobians: Triple,
    scratch: Scratch,
) -> None:
    """Score the frozen copy's forecast of this row, on the live series' account."""
    out, degrees = scratch.forecast, averaging.degrees_of(plan, frozen)
    averaging.weigh(plan, frozen, averaging.scales_of(frozen), scratch)
    averaging.average(plan, frozen, steps, 1.0, scratch, out)
    miss = 0.0
    for scale in range(SCALES):
        of_date = scratch.averages[scale, at.DATE_VARIANCE]
        error = abs(targets[scale] - out[at.LOCATION + scale])
        error /= math.sqrt(out[at.SPREAD + scale] + of_date)
        miss += out[at.WEIGHT + scale] * min(error, _WORST_MISS) / _USUAL_MISS
        for group in range(len(plan.sizes)):
            block, place = series[plan.starts[group] :], (group, scale, 0)
            errors = targets[scale] - load(scratch.means, place)
            density = filters.log_density(errors, load(scratch.variances, place) + of_date, degrees)
            density = plan.constants.holdout_weight * (density + jacobians[scale])
            put(block, at.SCORES + scale, get(block, at.SCORES + scale) + density)
    if not averaging.is_sparse(frozen):
        for knot in range(at.LEADS):
            share = _nearness(steps, knot)
            series[at.MISSES + knot] = _MISS_DISCOUNT * series[at.MISSES + knot] + share * miss
            series[at.TRIALS + knot] = _MISS_DISCOUNT * series[at.TRIALS + knot] + share
        if plan.sections.dates > plan.sections.misses:
            own = record[plan.sections.misses + 2 * scratch.cycle_entries[0] :]
            own[0], own[1] = _STEP_DISCOUNT * own[0] + miss, _STEP_DISCOUNT * own[1] + 1


@routine
def miss_ratio(
    plan: Plan, series: np.ndarray, record: np.ndarray, steps: int, scratch: Scratch
) -> float:
    """How many times its bands' width the misses have been, at this lead and step of the season."""
    ratio = 0.0
    all_misses = all_trials = _TRUSTED_ROWS
    for knot in range(at.LEADS):
        misses, trials = series[at.MISSES + knot], series[at.TRIALS + knot]
        ratio += _nearness(steps, knot) * (misses + _TRUSTED_ROWS) / (trials + _TRUSTED_ROWS)
        all_misses, all_trials = all_misses + misses, all_trials + trials
    if plan.sections.dates > plan.sections.misses:
        # Some hours, or days, are harder to forecast than others.
        own = record[plan.sections.misses + 2 * scratch.cycle_entries[0] :]
        ratio *= (own[0] * all_trials / all_misses + _TRUSTED_ROWS) / (own[1] + _TRUSTED_ROWS)
    return ratio
