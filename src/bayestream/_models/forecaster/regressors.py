"""The regressors that a forecaster adds to its formula's columns, once it knows the step.

- `s(x)` is one column of the formula. Under a day, it gains moving averages of that column.
- `holiday(t, place)` gains a count for each recurring holiday, and keeps the others itself. A week
  may be named by its first day or its last, so it has both sets, and the rows tell which matters.
- A month gains its number of days.
"""

from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import FormulaError
from bayestream._formula import calendars
from bayestream._formula.design import Design
from bayestream._formula.expressions import Atom
from bayestream._formula.public_holidays import Holidays
from bayestream._models.forecaster.frequency import (
    DAY,
    HOUR,
    MONTH,
    WEEK,
    Step,
    first_days,
    periods_of,
)
from bayestream._models.forecaster.hyperparameters import Bank
from bayestream._models.forecaster.observations import Observations
from bayestream._models.forecaster.time_index import Calendar

# The time constants of the moving averages through which a curve's effect lingers.
_LINGERING = (4 * HOUR, 24 * HOUR)
# A holiday has a coefficient of its own if it falls in so many of these years. These are fixed, so
# that the columns depend on neither the rows nor today's date.
_RECURRING, _YEARS = 4, (2005, 2035)
# A month's effect is in proportion to its days, or there is none: this spans both at the extremes.
_MONTH_LENGTH_EFFECT = 0.04


class HolidayTerm(NamedTuple):
    """A `holiday()` of the model's own time, with the zone of any `local()` inside it."""

    column: int
    holidays: Holidays
    zone: str | None


class Terms(NamedTuple):
    """Which of the formula's columns are curves, and which holidays."""

    curves: tuple[int, ...]
    holidays: tuple[HolidayTerm, ...]


class Regressor(NamedTuple):
    """One column of the filters' inputs.

    Attributes:
        key: What it is, under any plan.
        column: The formula's column that it comes from, or -1.
        is_curved: Whether its effect is a curve.
        retention: For a moving average, the share of its old value that is left after a step.
        family: Holidays that share strength have the same number, from 1. Others have 0.
        is_fixed: Whether it is measured from 0 in units of 1, whatever its first values.
        is_lent: Whether series lend each other its effect.
        prior_sd: Its coefficient's prior in the filters, if not the usual one.
        effect_sd: The prior of its largest effect, as a share of the series, if not the usual one.
    """

    key: Hashable
    column: int
    is_curved: bool = False
    retention: float = 0.0
    family: int = 0
    is_fixed: bool = False
    is_lent: bool = True
    prior_sd: float | None = None
    effect_sd: float | None = None


def check_curves(design: Design) -> None:
    for term in design.formula.terms:
        is_surface = any(one.basis == "s" and len(one.argument) > 2 for one in term)
        if is_surface or (len(term) > 1 and any(one.is_smooth for one in term)):
            raise FormulaError(
                "A forecaster's curve is of one input, as in s(a) + s(b), and "
                f"{':'.join(one.name for one in term)} is not. For a curve for each series, use "
                "PerKey (--by)."
            )


def terms_of(design: Design) -> Terms:
    curves, holidays, time = [], [], ("column", design.time)
    smooths = (factor for factor in design.formula.factors if factor.is_smooth)
    curved = {part for factor in smooths for part in factor.argument[1:]}
    for block in design.blocks:
        match block.parts:
            case [(Atom("plain", argument), 1)]:
                column = design.starts[block.identity] - design.has_intercept
            case _:
                continue
        match argument:
            case _ if argument in curved:
                curves.append(column)
            case ("holiday", when, (_, place)) if when == time:
                holidays.append(HolidayTerm(column, design.holidays[place], None))
            case ("holiday", ("local", when, (_, zone)), (_, place)) if when == time:
                holidays.append(HolidayTerm(column, design.holidays[place], zone))
    return Terms(tuple(curves), tuple(holidays))


def _span_of(first_year: int, last_year: int) -> np.ndarray:
    """The first day of these years, and the day after their last."""
    return first_days(np.array([first_year, last_year + 1]) - 1970, "Y")


@lru_cache(maxsize=64)
def _slots_of(holidays: Holidays) -> np.ndarray:
    """For each holiday, its place from 1 among those that recur; or 0."""
    first, last = (min(max(year, holidays.years[0]), holidays.years[1]) for year in _YEARS)
    codes = holidays.codes(np.arange(*_span_of(first, last), dtype=float))
    recurs = np.bincount(codes[codes >= 0], minlength=len(holidays.names)) >= _RECURRING
    return np.asarray(np.cumsum(recurs) * recurs)


def _namings(step: Step) -> int:
    """In how many ways a time may name the days of its step."""
    return 2 if step.length > DAY and not step.months else 1


def _holiday_terms(terms: Terms, step: Step, bank: Bank) -> tuple[HolidayTerm, ...]:
    return terms.holidays if bank.separate_holidays and step.is_dated else ()


def _counts_days(step: Step, bank: Bank) -> bool:
    return step.months == 1 and bank.month_length_sd > 0


def regressors_for(columns: int, terms: Terms, step: Step, bank: Bank) -> list[Regressor]:
    """The formula's columns, and then those that `expanded` adds."""
    found = [Regressor(column, column) for column in range(columns)]
    for number, column in enumerate(terms.curves):
        found[column] = Regressor(column, column, is_curved=True, is_lent=False)
        for span in _LINGERING if step.is_dated and step.length < DAY else ():
            retention = float(np.exp(-step.length / span))
            found.append(Regressor((number, span), column, True, retention, is_lent=False))
    for number, (column, holidays, _) in enumerate(_holiday_terms(terms, step, bank)):
        for naming in range(_namings(step)):
            for slot in range(_slots_of(holidays).max(initial=0) + 1):
                family = 2 * number + naming + 1
                holiday = Regressor(("holiday", family, slot), column, family=family, is_fixed=True)
                if naming or slot:
                    found.append(holiday)
                else:
                    found[column] = holiday._replace(key=column)
    if _counts_days(step, bank):
        days = Regressor("days", -1, is_fixed=True, is_lent=False, effect_sd=_MONTH_LENGTH_EFFECT)
        found.append(days._replace(prior_sd=bank.month_length_sd))
    return found


def expanded(
    rows: Observations, regressors: list[Regressor], terms: Terms, calendar: Calendar, bank: Bank
) -> np.ndarray:
    """The rows' values of the regressors. The kernels fill in the moving averages."""
    step, ticks = calendar.step, rows.ticks
    places = {regressor.key: place for place, regressor in enumerate(regressors)}
    found = np.zeros((len(ticks), len(regressors)))
    found[:, : rows.inputs.shape[1]] = rows.inputs
    for number, (column, holidays, zone) in enumerate(_holiday_terms(terms, step, bank)):
        if zone is not None:
            days = calendars.local(ticks / DAY, zone)
        else:
            days = (calendar.wall(ticks) if step.length >= DAY else ticks) / DAY
        dates, which = np.unique(calendars.dates(days), return_inverse=True)
        for naming, (firsts, ends) in enumerate(_days_in(dates, step)):
            counts = _holidays_between(holidays, firsts, ends)
            for slot in range(counts.shape[1]):
                key = ("holiday", 2 * number + naming + 1, slot) if naming or slot else column
                found[:, places[key]] = counts[which, slot]
    if _counts_days(step, bank):
        firsts, ends = _days_in((calendar.wall(ticks) // DAY).astype(np.int64), step)[0]
        found[:, -1] = ends - firsts - MONTH / DAY
    return found


def _days_in(dates: np.ndarray, step: Step) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each naming, the first day of each date's step, and the day after its last."""
    if not step.months:
        length = max(round(step.length / DAY), 1)
        return [(dates, dates + length), (dates + 1 - length, dates + 1)][: _namings(step)]
    months = periods_of(dates * DAY, "M")
    names_end = dates - first_days(months, "M") > 3 * WEEK / DAY
    months = months - names_end * (step.months - 1)
    return [(first_days(months, "M"), first_days(months + step.months, "M"))]


def _holidays_between(holidays: Holidays, firsts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """How many days of each slot's holidays each span has."""
    slots, lengths = _slots_of(holidays), ends - firsts
    counts = np.zeros((len(firsts), slots.max(initial=0) + 1))
    # A step's own date is within the known years, but its other days may not be.
    start, end = _span_of(*holidays.years)
    for day in range(int(lengths.max(initial=0))):
        days = firsts + day
        is_inside = (day < lengths) & (days >= start) & (days < end)
        codes = holidays.codes(np.where(is_inside, days, np.nan))
        counts[codes >= 0, slots[codes[codes >= 0]]] += 1
    return counts
