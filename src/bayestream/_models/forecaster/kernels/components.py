"""What goes into a forecast, written out for those who draw its paths or explain it."""

import numpy as np

from bayestream._jit.compiler import kernel, routine
from bayestream._jit.vectors import broadcast, load, store, total
from bayestream._models.forecaster.kernels import (
    averaging,
    calendar_effects,
    filters,
    inputs,
    priors,
)
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import SCALES, Plan, Scratch, Steps, get

# After the states and the tables come the dates' effect, the rest of the level, and the variance of
# the inputs' effects together.
DATES, BASELINE, INPUT_VARIANCE, EXTRAS = range(4)


@kernel
def write_out(
    plan: Plan,
    states: np.ndarray,
    records: np.ndarray,
    pool: np.ndarray,
    steps: Steps,
    rows: np.ndarray,
    slots: np.ndarray,
    spans: np.ndarray,
    is_intermittent: np.ndarray,
    out: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    scratch: Scratch,
) -> None:
    """For some rows: the regressors, entries and weights, and the `transition` of their spans."""
    regressors, entries, weights, transitions = out
    for place in range(len(rows)):
        series, values = states[slots[place], 0], steps.inputs[rows[place]]
        inputs.set_time(plan, steps, rows[place], scratch)
        inputs.set_units(plan, series, values, scratch)
        inputs.set_inputs(plan, series, records[slots[place]], values, scratch)
        priors.borrow_evidence(plan, series, records[slots[place]], pool, scratch)
        averaging.weigh(
            plan, series, 1 if is_intermittent[place] else averaging.scales_of(series), scratch
        )
        for state in range(regressors.shape[1]):
            regressors[place, state] = scratch.regressors[state]
        for table in range(entries.shape[1]):
            entries[place, table] = scratch.entries[table]
        for group in range(len(plan.sizes)):
            for scale in range(SCALES):
                store(weights, (place, group, scale, 0), load(scratch.weights, (group, scale, 0)))
            transition = filters.transition(plan.dynamics[group], spans[place])
            for part in range(len(transition)):
                store(transitions, (place, group, part, 0), transition[part])


@routine
def _split(
    plan: Plan,
    series: np.ndarray,
    lead: int,
    reference: np.ndarray,
    scale: int,
    out: np.ndarray,
    scratch: Scratch,
) -> None:
    x = scratch.regressors
    states = len(scratch.regressors)
    share = averaging.share_of(scale, scratch)
    extras, end = out[states + len(plan.tables) :], plan.sizes[0]
    extras[DATES] = scratch.averages[scale, at.DATE_EFFECT]
    for group in range(len(plan.sizes)):
        block, size = series[plan.starts[group] :], plan.sizes[group]
        weight, means = load(scratch.weights, (group, scale, 0)) / share, at.MEANS + scale * size
        slopes, _, decay = filters.transition(plan.dynamics[group], lead)[:3]
        out[at.SLOPE] += total(weight * slopes * get(block, means + at.SLOPE))
        level = get(block, means + at.LEVEL) + decay * get(block, means + at.DEVIATION)
        effect, variance = broadcast(0.0), broadcast(0.0)
        for state in range(at.FIRST_COEFFICIENT, size):
            usual = reference[state] if state < end else 0.0
            part = get(block, means + state) * (x[state] - usual)
            out[state] += total(weight * part)
            level += get(block, means + state) * usual
            if state < end and x[state] != usual:
                effect += part
                for other in range(at.FIRST_COEFFICIENT, end):
                    product = (x[state] - usual) * (x[other] - reference[other])
                    variance += get(block, at.covariance_at(size, state, other)) * product
        for table in range(plan.tabled[group]):
            count, mean = plan.tables[table, at.ENTRIES], 0.0 * level
            for entry in at.entries_of(plan.tables[table]):
                mean += get(block, filters.entry_at(plan, group, entry) + scale) / count
            part = get(block, filters.entry_at(plan, group, scratch.entries[table]) + scale)
            out[states + table] += total(weight * (part - mean))
            level += mean
        extras[BASELINE] += total(weight * level)
        noise = filters.noise_of(block, scale, at.recent_rows(series))
        store(scratch.means, (group, scale, 0), effect)
        store(scratch.variances, (group, scale, 0), variance * noise)
    _, _, within, between = averaging.moments(scale, scratch)
    extras[INPUT_VARIANCE] = max(within, 0.0) + between


@kernel
def decompose(
    plan: Plan,
    states: np.ndarray,
    records: np.ndarray,
    pool: np.ndarray,
    steps: Steps,
    rows: np.ndarray,
    slots: np.ndarray,
    is_intermittent: np.ndarray,
    references: np.ndarray,
    scopes: np.ndarray,
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
    scratch: Scratch,
) -> None:
    """For some rows, what each state, table and extra adds to the average on each scale.

    Args:
        references: The inputs from which the effects are measured.
        scopes: The inputs for which the priors are chosen.
        out: The parts, of shape (rows, SCALES, parts); the scales' shares; and room for regressors.
    """
    parts, shares, reference = out
    for place in range(len(rows)):
        series, record, row = states[slots[place], 0], records[slots[place]], rows[place]
        inputs.set_time(plan, steps, row, scratch)
        inputs.set_units(plan, series, scopes[place], scratch)
        inputs.set_inputs(plan, series, record, references[place], scratch)
        for state in range(len(reference)):
            reference[state] = scratch.regressors[state]
        inputs.set_inputs(plan, series, record, steps.inputs[row], scratch)
        priors.borrow_evidence(plan, series, record, pool, scratch)
        is_stale = place == 0 or slots[place] != slots[place - 1]
        if priors.apply(plan, series, record, pool, scopes[place], is_stale, scratch):
            series = scratch.conditioned
        calendar_effects.set_effects(plan, record, scratch)
        averaging.weigh(
            plan, series, 1 if is_intermittent[place] else averaging.scales_of(series), scratch
        )
        lead = steps.positions[row] - int(series[at.POSITION])
        for scale in range(SCALES):
            shares[place, scale] = averaging.share_of(scale, scratch)
            _split(plan, series, lead, reference, scale, parts[place, scale], scratch)
