"""Structural zeros, such as the days on which a shop is shut: a hurdle model.

Where a series' positive values stay far from 0, a zero is no small value of the same process. It is
withheld from the filters, and a forecast is 0 with some chance and the filters' otherwise.
Where they come near 0, a zero is withheld only at a step of the season that is shut: one that has
had far more zeros than the open steps' share of them would explain.

The chance starts as the discounted share of zeros. Each season, and then each flag among the
inputs, may replace it by the share in the rows like this one, as its log Bayes factor allows.
A run of zeros too long for that chance is a change of level, and goes to the filters after all.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, Scratch, input_at, sigmoid

# A context's counts. Only those of a flag's value have the third, their log Bayes factor.
_ZEROS, _ROWS, _EVIDENCE = range(3)
# So many positive values tell how far from 0 they stay. Their moments follow at most the second.
POSITIVES_TO_TELL, _MOST_POSITIVES = 4, 100.0
# Amounts stay far from 0 if their logs' deviation is under the first number; and counts, if so
# many deviations down they are still above the last.
_STEADY_LOGS, _DEVIATIONS, _LEAST_COUNT = 0.6, 3.0, 2.0
# Outside a lull, no log counts as further than this from their mean: it may be one wild value.
_WIDEST_GAP = 2.5
_IMPLAUSIBLE_RUN = math.log(1e-5)
_BASE_DISCOUNT, _CONTEXT_DISCOUNT = 0.995, 0.95
# The rows for which a context's share counts that of its parent.
_PARENT_ROWS = 0.05
_PRIOR_LOG_ODDS, _LEAST_EVIDENCE, _MOST_EVIDENCE = -4.0, -1.0, 16.0
# In the evidence, no outcome has less of a chance. In a forecast, a smaller one is none.
_LEAST_CHANCE = 0.002
# A step is shut if it is positive in at most this share of its rows, and its log Bayes factor
# against being like the open steps passes the second number.
_SELDOM_OPEN, _SHUT_EVIDENCE = 0.15, 7.0


@inlined
def _share(counts: np.ndarray, parent: float) -> float:
    """From the zeros and the rows. A single zero among other rows is an accident."""
    zeros = counts[_ZEROS] if counts[_ZEROS] > 1 or counts[_ZEROS] == counts[_ROWS] else 0.0
    return float((zeros + _PARENT_ROWS * parent) / (counts[_ROWS] + _PARENT_ROWS))


@inlined
def _count(counts: np.ndarray, discount: float, is_zero: bool, weight: float) -> None:
    kept = 1.0 - weight * (1.0 - discount)
    counts[_ZEROS] = kept * counts[_ZEROS] + weight * is_zero
    counts[_ROWS] = kept * counts[_ROWS] + weight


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
def _is_seldom_open(counts: np.ndarray) -> bool:
    return bool(counts[_ZEROS] > 1 and counts[_ZEROS] >= (1 - _SELDOM_OPEN) * counts[_ROWS])


@routine
def _is_shut(plan: Plan, record: np.ndarray, cycle: int, scratch: Scratch) -> bool:
    """For a step that is seldom open."""
    step = record[_cycle_at(plan, cycle, scratch) :]
    # One more zero among the open steps keeps their share above 0, and at 1 if there are none.
    zeros = rows = 1.0
    for entry in at.entries_of(plan.cycles[cycle]):
        counts = record[plan.sections.cycles + 2 * entry :]
        if not _is_seldom_open(counts):
            zeros, rows = zeros + counts[_ZEROS], rows + counts[_ROWS]
    share = min(step[_ZEROS] / step[_ROWS], 1 - _LEAST_CHANCE)
    usual = min(zeros / rows, 1 - _LEAST_CHANCE)
    evidence = step[_ZEROS] * math.log(share / usual)
    evidence += (step[_ROWS] - step[_ZEROS]) * math.log((1 - share) / (1 - usual))
    return bool(share > usual and evidence > _SHUT_EVIDENCE)


@inlined
def _flag_at(plan: Plan, column: int, value: float) -> int:
    return input_at(plan, column) + at.FLAG_RATES + 3 * int(value)


@inlined
def comes_near_zero(series: np.ndarray, record: np.ndarray) -> bool:
    """Whether the positive values are known to come so near 0 that a zero may be one of them."""
    if record[at.POSITIVES] < POSITIVES_TO_TELL:
        return False
    deviation = math.sqrt(record[at.LOG_VARIANCE])
    if series[at.FRACTIONAL]:
        return deviation >= _STEADY_LOGS
    # A few equal counts may be chance, so they have at least a Poisson's spread.
    deviation = max(deviation, math.exp(-record[at.LOG_MEAN] / 2))
    return bool(record[at.LOG_MEAN] - _DEVIATIONS * deviation <= math.log(_LEAST_COUNT))


@inlined
def _chance_if_shut(plan: Plan, record: np.ndarray, scratch: Scratch) -> float:
    """The share of zeros in the row's step of the longest season in which it is shut; or 0."""
    chance = 0.0
    for cycle in range(len(plan.cycles)):
        counts = record[_cycle_at(plan, cycle, scratch) :]
        if _is_seldom_open(counts) and _is_shut(plan, record, cycle, scratch):
            chance = _share(counts, 0.0)
    return chance


@shared
def chance_of_zero(
    plan: Plan, series: np.ndarray, record: np.ndarray, inputs: np.ndarray, scratch: Scratch
) -> float:
    chance, is_near = _share(record[at.BASE_RATE :], 0.0), comes_near_zero(series, record)
    for cycle in range(len(plan.cycles)):
        share = _share(record[_cycle_at(plan, cycle, scratch) :], chance)
        if is_near:
            # The step's share then has the zeros that the filters already allow for.
            chance = min(chance, share)
        else:
            chance = _refined(chance, share, record[at.CYCLE_EVIDENCE + cycle])
    if is_near:
        chance = max(chance, _chance_if_shut(plan, record, scratch))
    # The flags that close come last, so that no other flag's ordinary days can hide them.
    for closes in range(2):
        for column in range(plan.inputs):
            if inputs[column] == 0 or inputs[column] == 1:
                counts = record[_flag_at(plan, column, inputs[column]) :]
                share = _share(counts, chance)
                if counts[_EVIDENCE] > 0 and int(share > 0.5) == closes:
                    chance = _refined(chance, share, counts[_EVIDENCE])
    return chance if chance > _LEAST_CHANCE else 0.0


@routine
def _observe(
    plan: Plan,
    record: np.ndarray,
    inputs: np.ndarray,
    is_zero: bool,
    is_structural: bool,
    scratch: Scratch,
) -> None:
    """The seasons count every zero, and the rest only those that are far from the other values."""
    chance, weight = _share(record[at.BASE_RATE :], 0.0), 1.0
    for column in range(plan.inputs if is_structural else 0):
        if inputs[column] == 0 or inputs[column] == 1:
            # A zero that a flag explains says nothing of the seasons.
            counts = record[_flag_at(plan, column, inputs[column]) :]
            evidence = counts[_EVIDENCE]
            weight *= 1.0 - _refined(0.0, _share(counts, 0.0), evidence) * (evidence > 0)
    _count(record[at.BASE_RATE :], _BASE_DISCOUNT, is_structural, weight)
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
            share = _share(counts, chance) if counts[_ROWS] else 0.5
            counts[_EVIDENCE] = _with_evidence(counts[_EVIDENCE], share, chance, is_structural)
            _count(counts, _CONTEXT_DISCOUNT, is_structural, 1.0)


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
        if record[at.POSITIVES] > 1 and not series[at.LULL]:
            gap = min(max(gap, -_WIDEST_GAP), _WIDEST_GAP)
        record[at.LOG_MEAN] += gain * gap
        record[at.LOG_VARIANCE] = (1 - gain) * (record[at.LOG_VARIANCE] + gain * gap * gap)
        record[at.RUN_LOG_CHANCE] = 0.0
    is_known, is_near = record[at.POSITIVES] >= POSITIVES_TO_TELL, comes_near_zero(series, record)
    if value > 0 or (is_near and not _chance_if_shut(plan, record, scratch)):
        _observe(plan, record, inputs, value == 0, False, scratch)
        is_first = value > 0 and record[at.POSITIVES] == POSITIVES_TO_TELL
        if is_first and series[at.LASTING_ZEROS] > 0 and not is_near:
            record[at.HAS_HURDLE] = 1.0
            return False, True, 0.0
        return False, False, 0.0
    chance = chance_of_zero(plan, series, record, inputs, scratch)
    record[at.RUN_LOG_CHANCE] += math.log(max(chance, 1.0 / (series[at.LASTING_ROWS] + 2)))
    if record[at.RUN_LOG_CHANCE] < _IMPLAUSIBLE_RUN:
        return False, False, chance
    _observe(plan, record, inputs, True, not is_near, scratch)
    if is_known:
        record[at.HAS_HURDLE] = 1.0
    return is_known, False, chance
