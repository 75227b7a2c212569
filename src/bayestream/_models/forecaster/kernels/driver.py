"""Rows through many series. `states` has the shape (series, copies, numbers)."""

import numpy as np

from bayestream._jit.compiler import kernel, routine
from bayestream._models.forecaster.kernels import forecasting, inputs, learning, priors
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch, Steps


@routine
def _forecast_row(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    pool: np.ndarray,
    steps: Steps,
    row: int,
    noise: float,
    is_stale: bool,
    out: np.ndarray,
    scratch: Scratch,
) -> None:
    if series[at.SEEN] == 0:
        out[at.FAMILY] = at.UNKNOWN
        return
    values, lead = steps.inputs[row], steps.positions[row] - int(series[at.POSITION])
    inputs.set_units(plan, series, values, scratch)
    inputs.set_inputs(plan, series, record, values, scratch)
    if pool[0]:
        priors.borrow_evidence(plan, series, record, pool, scratch)
    if priors.apply(plan, series, record, pool, values, is_stale, scratch):
        series = scratch.conditioned
    forecasting.forecast(plan, series, record, values, lead, noise, scratch, out)
    if pool[0]:
        priors.borrow_evidence(plan, series, record, pool[:0], scratch)


@kernel
def run(
    plan: Plan,
    states: np.ndarray,
    records: np.ndarray,
    pool: np.ndarray,
    steps: Steps,
    values: np.ndarray,
    weights: np.ndarray,
    noise: float,
    learns: bool,
    forecasts: np.ndarray,
    scratch: Scratch,
) -> None:
    """Forecast each row, if there is room for forecasts; then learn it, if it has a weight.

    A replay keeps `pool`, the sums of what series lend, up to date. Where they lend anything, it
    must therefore be given the rows in their order of arrival, on one thread. A row after a gap
    changes nothing that is lent, since a call that ends with it may hold it back until the next.
    For a series with no rows, what it lends is worked out afresh.
    """
    lends, is_replay = False, learns and len(forecasts) > 0
    for column in range(plan.inputs):
        lends |= plan.roles[column, at.IS_LENT] > 0
    for run in range(len(steps.slots)):
        copies, record = states[steps.slots[run]], records[steps.slots[run]]
        series, first, end = copies[0], steps.bounds[run], steps.bounds[run + 1]
        last_to_lend = end - 1
        while (
            last_to_lend > first
            and steps.positions[last_to_lend - 1] + 1 < steps.positions[last_to_lend]
        ):
            last_to_lend -= 1
        for row in range(first, end):
            is_fresh = learns or row == first
            inputs.set_time(plan, steps, row, scratch)
            inputs.set_moving_averages(plan, series, record, steps, row, not is_fresh)
            if len(forecasts):
                out = forecasts[row]
                _forecast_row(plan, series, record, pool, steps, row, noise, is_fresh, out, scratch)
            if weights[row] > 0:
                position, row_inputs = steps.positions[row], steps.inputs[row]
                follows = position == series[at.POSITION] + 1
                learning.learn_row(
                    plan, copies, record, position, row_inputs, values[row], weights[row], scratch
                )
                if lends and follows and is_replay:
                    priors.add_to_pool(plan, record, pool, -1.0)
                    priors.note_effects(plan, series, record, scratch)
                    priors.add_to_pool(plan, record, pool, 1.0)
                elif lends and follows and row >= last_to_lend:
                    priors.note_effects(plan, series, record, scratch)
        if lends and first == end:
            priors.note_effects(plan, series, record, scratch)
