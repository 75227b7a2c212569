"""Effects that recur on a date: a day of the year, the month or the fortnight, and the like.

Each date has a spike-and-slab prior: either it has no effect, or it has the same one at each visit.
An entry keeps the mean of its excesses over the candidates' average forecast, and the log Bayes
factor of that mean against 0, which is the sum over its visits of

    log t(excess; mean so far) - log t(excess; 0).

A first visit is too little evidence, so a spike that came once does not return. The effect, times
its posterior probability, is taken from the targets that the filters see, and added to forecasts.

A week visits all the days of the year and month that it is nearest to. Those that the peak's week
always visits show the effect, and `placements` says how much of that each week has.

A peak of several days draws the filters' level after it. So an excess is measured from where the
level would have stayed, until the displacement has lasted long enough to be a true shift.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine, shared
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels import placements
from bayestream._models.forecaster.kernels.layout import (
    ROOT,
    SCALES,
    Plan,
    Scratch,
    Triple,
    date_at,
    sigmoid,
)

_DEGREES = 3
# An effect differs from one visit to the next by this share of itself.
_EFFECT_NOISE = 0.12
# The squared standardised excess of an outlier.
_OUTLIER = 16.0
# Evidence is bounded, so that an effect can end or begin. Under a chance, an effect is left out.
_MOST_EVIDENCE, _LEAST_EVIDENCE, _LEAST_CHANCE = 14.0, -3.0, 0.05
_LEAST_LOG_ODDS, _MARGIN = math.log(_LEAST_CHANCE / (1 - _LEAST_CHANCE)), 0.05
# A mean follows at most so many visits.
_MOST_VISITS = 8.0
# The discount of past excesses, and the rows for which the forecasts' own variance counts.
_DISCOUNT, _TRUSTED_ROWS = 0.998, 10.0
# The share of a displacement that is forgotten at a step, up to so many deviations; and after how
# many days of a large one it is a shift, which must be before a weekday of the month comes again.
_FADING, _MOST_FADING, _LARGE, _LONGEST_PEAK = 0.1, 0.2, 2.0, 27


@inlined
def _inclusion(plan: Plan, entry: np.ndarray) -> float:
    """The posterior probability that a date has an effect."""
    log_odds = plan.constants.recurrence_log_odds + entry[at.EVIDENCE]
    return sigmoid(log_odds) if log_odds > _LEAST_LOG_ODDS else 0.0


@inlined
def _reach(plan: Plan, place: int) -> int:
    """How many days a row stands for, on each side of its own."""
    return plan.date_span // 2 if place < at.NAMED_WEEKS else 0


@inlined
def _effect_of(plan: Plan, record: np.ndarray, date: int) -> tuple[int, float, float]:
    """The entry that gives a row its effect, and the mean and variance of what multiplies that."""
    day, placement = divmod(date, at.PLACEMENTS)
    best, largest, reach = (day, 0.0, 0.0), 0.0, _reach(plan, day)
    for gap in range(-reach, reach + 1):
        place = placements.day_beside(day, gap)
        entry = record[date_at(plan, place) :]
        chance = _inclusion(plan, entry)
        if not (chance and entry[ROOT]):
            continue
        if reach:
            share, variance = placements.share_of_week(plan, record, day, entry[ROOT])
        else:
            share = placements.probability(plan, record, place, placement)
            variance = share * (1 - share)
        size = chance * share * abs(entry[ROOT])
        if share > _LEAST_CHANCE and size > largest:
            variance += share**2 * (1 - chance + _EFFECT_NOISE**2)
            best, largest = (place, chance * share, chance * variance), size
    return best


@shared
def set_effects(plan: Plan, record: np.ndarray, scratch: Scratch) -> None:
    """Fill in the row's `DATE_EFFECT` and `DATE_VARIANCE`."""
    averages = scratch.averages
    for scale in range(SCALES):
        averages[scale, at.DATE_EFFECT] = averages[scale, at.DATE_VARIANCE] = 0.0
    for date in scratch.dates:
        if date != at.NO_DATE:
            place, mean, variance = _effect_of(plan, record, date)
            entry = record[date_at(plan, place) :]
            for scale in range(SCALES):
                averages[scale, at.DATE_EFFECT] += mean * entry[scale]
                averages[scale, at.DATE_VARIANCE] += variance * entry[scale] ** 2


@inlined
def _log_ratio(square: float, other_square: float, variance_ratio: float) -> float:
    """That of one Student-t density to another, from the squared standardised errors."""
    tails = (_DEGREES + square) / (_DEGREES + other_square)
    return -0.5 * math.log(variance_ratio * tails ** (_DEGREES + 1))


@inlined
def _inflation(record: np.ndarray) -> float:
    """How many times the forecasts' variance the squared excesses have been, and at least 1."""
    ratio = (record[at.EXCESS_SQUARES] + _TRUSTED_ROWS) / (record[at.EXCESS_ROWS] + _TRUSTED_ROWS)
    return float(max(ratio, 1.0))


@inlined
def _rarity(record: np.ndarray) -> float:
    """Minus the log of the chance that a row is an outlier."""
    return math.log((record[at.EXCESS_ROWS] + 30.0) / (record[at.OUTLIERS] + 0.1))


@inlined
def _first_evidence(plan: Plan, record: np.ndarray, excess: np.ndarray, scratch: Scratch) -> float:
    """A first visit's: more the rarer outliers are, but never enough to give it an effect."""
    if excess[ROOT] ** 2 < _OUTLIER * scratch.averages[ROOT, at.VARIANCE]:
        return 0.0
    most = _LEAST_LOG_ODDS - plan.constants.recurrence_log_odds - _MARGIN
    return min(max(_rarity(record) + _LEAST_LOG_ODDS, 0.0), most)


@inlined
def _log_bayes_factor(
    record: np.ndarray, entry: np.ndarray, excess: np.ndarray, scratch: Scratch
) -> tuple[float, float]:
    """A row's log Bayes factor for an entry's mean, and its squared distance from that mean."""
    visits, evidence, distance = entry[at.VISITS], 0.0, 0.0
    for scale in range(SCALES if visits else 0):
        share = scratch.averages[scale, at.SHARE]
        if share > 1e-3:
            null = scratch.averages[scale, at.VARIANCE] * _inflation(record)
            slab = null * (1 + 1 / visits) + (_EFFECT_NOISE * entry[scale]) ** 2
            square = min((excess[scale] - entry[scale]) ** 2 / slab, 1e30)
            evidence += share * _log_ratio(
                square, min(excess[scale] ** 2 / null, 1e30), slab / null
            )
            distance += share * square
    # Where outliers are common, two on one date may be a coincidence.
    evidence = min(evidence, _rarity(record)) if evidence > 0 else evidence
    return min(evidence, -2.0) if distance > _OUTLIER else evidence, distance


@inlined
def _visit(
    plan: Plan, record: np.ndarray, place: int, placement: int, excess: np.ndarray, scratch: Scratch
) -> None:
    entry = record[date_at(plan, place) :]
    evidence, distance = _log_bayes_factor(record, entry, excess, scratch)
    if placement != at.CERTAIN:
        placements.add_evidence(plan, record, place, placement, evidence)
        if placements.probability(plan, record, place, placement) < 0.5:
            return
    entry[at.EVIDENCE] = min(entry[at.EVIDENCE] + evidence, _MOST_EVIDENCE)
    is_refuted = distance > _OUTLIER and not _inclusion(plan, entry)
    if entry[at.EVIDENCE] < _LEAST_EVIDENCE or is_refuted:
        entry[at.EVIDENCE] = entry[at.VISITS] = distance = 0.0
        placements.forget(plan, record, place)
    # Other dates come round sooner, or seldom have effects.
    if place < at.YEAR_DAYS and not entry[at.VISITS]:
        entry[at.EVIDENCE] = _first_evidence(plan, record, excess, scratch)
    if distance <= _OUTLIER:
        entry[at.VISITS] = min(entry[at.VISITS] + 1, _MOST_VISITS)
        for scale in range(SCALES):
            entry[scale] += (excess[scale] - entry[scale]) / entry[at.VISITS]


@inlined
def _add_effect(plan: Plan, record: np.ndarray, date: int, sign: float, excess: np.ndarray) -> None:
    place, mean, _ = _effect_of(plan, record, date)
    for scale in range(SCALES):
        excess[scale] += sign * mean * record[date_at(plan, place) + scale]


@routine
def _learn_date(
    plan: Plan, record: np.ndarray, date: int, excess: np.ndarray, scratch: Scratch
) -> None:
    """It learns what the other dates leave, so that no effect is counted twice."""
    day, placement = divmod(date, at.PLACEMENTS)
    reach = _reach(plan, day)
    _add_effect(plan, record, date, 1.0, excess)
    for gap in range(-reach, reach + 1):
        _visit(plan, record, placements.day_beside(day, gap), placement, excess, scratch)
    if reach:
        placements.note_week(plan, record, day, excess[ROOT])
    _add_effect(plan, record, date, -1.0, excess)


@shared
def learn(plan: Plan, record: np.ndarray, targets: Triple, scratch: Scratch) -> None:
    """Visit the row's dates. Their effects have already been taken from the targets."""
    excess, square = scratch.spare, 0.0
    for scale in range(SCALES):
        average = scratch.averages[scale]
        excess[scale] = targets[scale] - average[at.MEAN] + average[at.MEAN_DEVIATION]
        displaced = excess[scale] + record[at.DISPLACEMENT + scale]
        square += average[at.SHARE] * min(displaced**2 / average[at.VARIANCE], 1e100)
    # The first is the day of the fortnight, which would come round again within one displacement.
    _learn_date(plan, record, scratch.dates[0], excess, scratch)
    for scale in range(SCALES):
        excess[scale] += record[at.DISPLACEMENT + scale]
    for date in scratch.dates[1:]:
        if date != at.NO_DATE:
            _learn_date(plan, record, date, excess, scratch)
    limit = _OUTLIER * _inflation(record)
    record[at.EXCESS_ROWS] = _DISCOUNT * record[at.EXCESS_ROWS] + 1
    record[at.EXCESS_SQUARES] = _DISCOUNT * record[at.EXCESS_SQUARES] + min(square, limit / 2)
    # The later days of one peak are no new events.
    events = (square > limit) / (1 + record[at.DISPLACED_STEPS])
    record[at.OUTLIERS] = _DISCOUNT * record[at.OUTLIERS] + events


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
