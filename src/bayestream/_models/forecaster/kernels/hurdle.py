"""Structural zeros, such as the days on which a shop is shut: a hurdle model.

Where a series' positive values stay far from 0, a zero is no small value of the same process. It is
withheld from the filters, and a forecast is 0 with some chance and the filters' otherwise.

The chance starts as the discounted share of zeros. Each season, and then each flag among the
inputs, may replace it by the share in the rows like this one, as its log Bayes factor allows.
A run of zeros too long for that chance is a change of level, and goes to the filters after all.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch, input_at, sigmoid

# So many positive values tell how far from 0 they stay. Their moments follow at most the second.
_POSITIVES_TO_TELL, _MOST_POSITIVES = 4, 100.0
# Amounts stay far from 0 if their logs' deviation is under the first number; and counts, if so
# many deviations down they are still above the last.
_STEADY_LOGS, _DEVIATIONS, _LEAST_COUNT = 0.6, 3.0, 2.0
_IMPLAUSIBLE_RUN = math.log(1e-5)
_BASE_DISCOUNT, _CONTEXT_DISCOUNT = 0.995, 0.95
# The rows for which a context's share counts that of its parent.
_PARENT_ROWS = 0.05
_PRIOR_LOG_ODDS, _LEAST_EVIDENCE, _MOST_EVIDENCE = -4.0, -1.0, 16.0
# In the evidence, no outcome has less of a chance. In a forecast, a smaller one is none.
_LEAST_CHANCE = 0.002


@inlined
def _share(counts: np.ndarray, parent: float) -> float:
    """From the zeros and the rows. A single zero among other rows is an accident."""
    zeros = counts[0] if counts[0] > 1 or counts[0] == counts[1] else 0.0
    return float((zeros + _PARENT_ROWS * parent) / (counts[1] + _PARENT_ROWS))


@inlined
def _count(counts: np.ndarray, discount: float, is_zero: bool, weight: float) -> None:
    kept = 1.0 - weight * (1.0 - discount)
    counts[0], counts[1] = kept * counts[0] + weight * is_zero, kept * counts[1] + weight


@inlined
def _refined(chance: float, share: float, evidence: float) -> float:
    return chance + sigmoid(_PRIOR_LOG_ODDS + evidence) * (share - chance)


@routine
def _with_evidence(evidence: float, share: float, parent: float, is_zero: bool) -> float:
    if not is_zero:
        share, parent = 1 - share, 1 - parent
    if share != parent:
        evidence += math.log(max(share, _LEAST_CHANCE) / max(parent, _LEAST_CHANCE))
    return min(max(evidence, _LEAST_EVIDENCE), _MOST_EVIDENCE)


@inlined
def _cycle_at(plan: Plan, cycle: int, scratch: Scratch) -> int:
    return int(plan.sections.cycles + 2 * scratch.cycle_entries[cycle])


@inlined
def _flag_at(plan: Plan, column: int, value: float) -> int:
    return input_at(plan, column) + at.FLAG_RATES + 3 * int(value)


@shared
def chance_of_zero(plan: Plan, record: np.ndarray, inputs: np.ndarray, scratch: Scratch) -> float:
    chance = _share(record[at.BASE_RATE :], 0.0)
    for cycle in range(len(plan.cycles)):
        share = _share(record[_cycle_at(plan, cycle, scratch) :], chance)
        chance = _refined(chance, share, record[at.CYCLE_EVIDENCE + cycle])
    # The flags that close come last, so that no other flag's ordinary days can hide them.
    for closes in range(2):
        for column in range(plan.inputs):
            if inputs[column] == 0 or inputs[column] == 1:
                counts = record[_flag_at(plan, column, inputs[column]) :]
                share = _share(counts, chance)
                if counts[2] > 0 and int(share > 0.5) == closes:
                    chance = _refined(chance, share, counts[2])
    return chance if chance > _LEAST_CHANCE else 0.0


@routine
def _observe(
    plan: Plan, record: np.ndarray, inputs: np.ndarray, is_zero: bool, scratch: Scratch
) -> None:
    chance, weight = _share(record[at.BASE_RATE :], 0.0), 1.0
    for column in range(plan.inputs if is_zero else 0):
        if inputs[column] == 0 or inputs[column] == 1:
            # A zero that a flag explains says nothing of the seasons.
            counts = record[_flag_at(plan, column, inputs[column]) :]
            weight *= 1.0 - _refined(0.0, _share(counts, 0.0), counts[2]) * (counts[2] > 0)
    _count(record[at.BASE_RATE :], _BASE_DISCOUNT, is_zero, weight)
    for cycle in range(len(plan.cycles)):
        counts, place = record[_cycle_at(plan, cycle, scratch) :], at.CYCLE_EVIDENCE + cycle
        share, evidence = _share(counts, chance), record[place]
        if weight > 0.5:
            record[place] = _with_evidence(evidence, share, chance, is_zero)
        chance = _refined(chance, share, evidence)
        _count(counts, _CONTEXT_DISCOUNT, is_zero, weight)
    for column in range(plan.inputs):
        # Until a flag has been on, its column may not yet exist.
        has_been_on = record[input_at(plan, column) + at.MOST] > 0
        if (inputs[column] == 0 and has_been_on) or inputs[column] == 1:
            counts = record[_flag_at(plan, column, inputs[column]) :]
            share = _share(counts, chance) if counts[1] else 0.5
            counts[2] = _with_evidence(counts[2], share, chance, is_zero)
            _count(counts, _CONTEXT_DISCOUNT, is_zero, 1.0)


@inlined
def _stays_far_from_zero(series: np.ndarray, record: np.ndarray) -> bool:
    deviation = math.sqrt(record[at.LOG_VARIANCE])
    if series[at.FRACTIONAL]:
        return deviation < _STEADY_LOGS
    # A few equal counts may be chance, so they have at least a Poisson's spread.
    deviation = max(deviation, math.exp(-record[at.LOG_MEAN] / 2))
    return bool(record[at.LOG_MEAN] - _DEVIATIONS * deviation > math.log(_LEAST_COUNT))


@inlined
def learn(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    inputs: np.ndarray,
    value: float,
    scratch: Scratch,
) -> tuple[bool, bool, float]:
    """Says whether the row is withheld; whether the filters should start again, as they have had
    zeros that now prove to be structural; and what chance of a zero it had."""
    if series[at.NEGATIVE] or (value == 0 and record[at.POSITIVES] == 0):
        return False, False, 0.0
    if value > 0:
        record[at.POSITIVES] = min(record[at.POSITIVES] + 1, _MOST_POSITIVES)
        gain, gap = 1.0 / record[at.POSITIVES], math.log(value) - record[at.LOG_MEAN]
        record[at.LOG_MEAN] += gain * gap
        record[at.LOG_VARIANCE] = (1 - gain) * (record[at.LOG_VARIANCE] + gain * gap * gap)
        record[at.RUN_LOG_CHANCE] = 0.0
    is_known = record[at.POSITIVES] >= _POSITIVES_TO_TELL
    if value > 0 or (is_known and not _stays_far_from_zero(series, record)):
        _observe(plan, record, inputs, False, scratch)
        is_first = value > 0 and record[at.POSITIVES] == _POSITIVES_TO_TELL
        if is_first and series[at.LASTING_ZEROS] > 0 and _stays_far_from_zero(series, record):
            record[at.HAS_HURDLE] = 1.0
            return False, True, 0.0
        return False, False, 0.0
    chance = chance_of_zero(plan, record, inputs, scratch)
    record[at.RUN_LOG_CHANCE] += math.log(max(chance, 1.0 / (series[at.LASTING] + 2)))
    if record[at.RUN_LOG_CHANCE] < _IMPLAUSIBLE_RUN:
        return False, False, chance
    _observe(plan, record, inputs, True, scratch)
    if is_known:
        record[at.HAS_HURDLE] = 1.0
    return is_known, False, chance
