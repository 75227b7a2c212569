"""Effects that recur on a date: the day of the year, and of the month from its start or its end.

Each date has a spike-and-slab prior: either it has no effect, or it has the same one at each visit.
An entry keeps the mean of its excesses over the candidates' average forecast, and the log Bayes
factor of that mean against 0, which is the sum over its visits of

    log t(excess; mean so far) - log t(excess; 0).

A first visit is no evidence, so a spike that came once does not return. The effect, times its
posterior probability, is taken from the targets that the filters see and added to their forecasts.

A peak of several days draws the filters' level after it. So an excess is measured from where the
level would have stayed, until the displacement has lasted long enough to be a true shift.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import SCALES, Plan, Scratch, Triple, sigmoid

_DEGREES = 3.0
# An effect differs from one visit to the next by this share of itself.
_EFFECT_NOISE = 0.12
# The squared standardised excess of an outlier.
_OUTLIER = 16.0
# Evidence is bounded, so that an effect can end or begin. Under a chance, an effect is left out.
_MOST_EVIDENCE, _LEAST_EVIDENCE, _LEAST_CHANCE = 14.0, -3.0, 0.05
# A mean follows at most so many visits.
_MOST_VISITS = 8.0
# The discount of past excesses, and the rows for which the forecasts' own variance counts.
_DISCOUNT, _TRUSTED_ROWS = 0.998, 10.0
# The share of a displacement that is forgotten at a step, up to so many deviations; and after how
# many days of a large one it is a shift.
_FADING, _MOST_FADING, _LARGE, _LONGEST_PEAK = 0.1, 0.2, 2.0, 21


@inlined
def _entry_at(plan: Plan, place: int) -> int:
    return plan.sections.dates + at.PER_DATE * place


@inlined
def _chance(plan: Plan, entry: np.ndarray) -> float:
    chance = sigmoid(plan.constants.recurrence_log_odds + entry[at.EVIDENCE])
    return chance if chance > _LEAST_CHANCE else 0.0


@shared
def set_effects(plan: Plan, record: np.ndarray, scratch: Scratch) -> None:
    """Fill in the row's `DATE_EFFECT` and `DATE_VARIANCE`."""
    averages = scratch.averages
    for scale in range(SCALES):
        averages[scale, at.DATE_EFFECT] = averages[scale, at.DATE_VARIANCE] = 0.0
    for place in scratch.date_entries:
        if place >= 0:
            entry = record[_entry_at(plan, place) :]
            chance = _chance(plan, entry)
            for scale in range(SCALES):
                averages[scale, at.DATE_EFFECT] += chance * entry[scale]
                doubt = chance * (1 - chance + _EFFECT_NOISE**2)
                averages[scale, at.DATE_VARIANCE] += doubt * entry[scale] ** 2


@inlined
def _log_density(square: float, variance: float) -> float:
    return -0.5 * (math.log(variance) + (_DEGREES + 1) * math.log1p(square / _DEGREES))


@inlined
def _inflation(record: np.ndarray) -> float:
    """How many times the forecasts' variance the squared excesses have been, and at least 1."""
    ratio = (record[at.EXCESS_SQUARES] + _TRUSTED_ROWS) / (record[at.EXCESS_ROWS] + _TRUSTED_ROWS)
    return float(max(ratio, 1.0))


@routine
def _visit(
    plan: Plan, record: np.ndarray, entry: np.ndarray, excess: np.ndarray, scratch: Scratch
) -> None:
    visits, evidence, distance = entry[at.VISITS], 0.0, 0.0
    for scale in range(SCALES if visits else 0):
        share = scratch.averages[scale, at.SHARE]
        if share > 1e-3:
            null = scratch.averages[scale, at.VARIANCE] * _inflation(record)
            slab = null * (1 + 1 / visits) + (_EFFECT_NOISE * entry[scale]) ** 2
            square = min((excess[scale] - entry[scale]) ** 2 / slab, 1e100)
            spike = _log_density(min(excess[scale] ** 2 / null, 1e100), null)
            evidence += share * (_log_density(square, slab) - spike)
            distance += share * square
    # Where outliers are common, two on one date may be a coincidence.
    coincidence = 0.5 * (record[at.OUTLIERS] + 0.1) / (record[at.EXCESS_ROWS] + 30.0)
    evidence = min(evidence, -math.log(coincidence))
    if distance > _OUTLIER:
        evidence = min(evidence, -2.0)
    entry[at.EVIDENCE] = min(entry[at.EVIDENCE] + evidence, _MOST_EVIDENCE)
    if entry[at.EVIDENCE] < _LEAST_EVIDENCE or (distance > _OUTLIER and not _chance(plan, entry)):
        entry[at.EVIDENCE] = entry[at.VISITS] = distance = 0.0
    if distance <= _OUTLIER:
        entry[at.VISITS] = min(entry[at.VISITS] + 1, _MOST_VISITS)
        for scale in range(SCALES):
            entry[scale] += (excess[scale] - entry[scale]) / entry[at.VISITS]


@shared
def learn(plan: Plan, record: np.ndarray, targets: Triple, scratch: Scratch) -> None:
    """Visit the row's dates. The targets are already less their effects."""
    excess, square = scratch.spare, 0.0
    for scale in range(SCALES):
        own = scratch.averages[scale]
        excess[scale] = targets[scale] - own[at.MEAN] + own[at.MEAN_DEVIATION]
        excess[scale] += record[at.DISPLACEMENT + scale]
        square += own[at.SHARE] * min(excess[scale] ** 2 / own[at.VARIANCE], 1e100)
    # Each entry learns what the others leave, so that no effect is counted twice.
    for place in scratch.date_entries:
        if place >= 0:
            entry = record[_entry_at(plan, place) :]
            for scale in range(SCALES):
                excess[scale] += _chance(plan, entry) * entry[scale]
            _visit(plan, record, entry, excess, scratch)
            # A week falls on other dates each year, so it stands for those that it is nearest to.
            for offset in range(1, plan.date_span // 2 + 1):
                for near in (place - offset, place + offset):
                    other = record[_entry_at(plan, (near + at.YEAR_DAYS) % at.YEAR_DAYS) :]
                    _visit(plan, record, other, excess, scratch)
            for scale in range(SCALES):
                excess[scale] -= _chance(plan, entry) * entry[scale]
    limit = _OUTLIER * _inflation(record)
    record[at.EXCESS_ROWS] = _DISCOUNT * record[at.EXCESS_ROWS] + 1
    record[at.EXCESS_SQUARES] = _DISCOUNT * record[at.EXCESS_SQUARES] + min(square, limit / 2)
    record[at.OUTLIERS] = _DISCOUNT * record[at.OUTLIERS] + (square > limit)


@routine
def displace(plan: Plan, record: np.ndarray, moves: Triple, scratch: Scratch) -> None:
    """Note how far a row has moved the average level on each scale."""
    size = 0.0
    for scale in range(SCALES):
        displacement = record[at.DISPLACEMENT + scale] + moves[scale]
        deviation = math.sqrt(scratch.averages[scale, at.VARIANCE])
        size += scratch.averages[scale, at.SHARE] * abs(displacement) / deviation
        most = _MOST_FADING * deviation * plan.date_span
        faded = min(_FADING * plan.date_span, 0.5) * displacement
        record[at.DISPLACEMENT + scale] = displacement - min(max(faded, -most), most)
    record[at.DISPLACED_STEPS] = record[at.DISPLACED_STEPS] + 1 if size > _LARGE else 0.0
    if record[at.DISPLACED_STEPS] * plan.date_span > _LONGEST_PEAK:
        for number in range(at.DISPLACED_STEPS, at.DISPLACEMENT + SCALES):
            record[number] = 0.0
