"""Steps that have no row because nothing happened in them, as in an export of sales."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import DataError, setting
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import read_rows
from bayestream._formula.table import Table
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster.clocks import Calendar
from bayestream._models.forecaster.reading import places_in, readings_of, time_column
from bayestream._models.forecaster.schedule import Readings, starts_of
from bayestream._models.forecaster.settings import Settings

# A series looks stripped of its zeros if this share of its steps are absent, and the second share
# of its values are 1 or 2. There is no doubt once so many values are, and as many steps absent.
_ABSENT_SHARE, _SMALL_SHARE, _EVIDENCE = 0.2, 0.3, 8


class Gaps(NamedTuple):
    """Runs of absent steps, each after a row of its series.

    Attributes:
        owners: The series.
        ticks: The time of that row.
        lengths: How many steps follow it.
    """

    owners: np.ndarray
    ticks: np.ndarray
    lengths: np.ndarray

    def take(self, rows: np.ndarray) -> "Gaps":
        return Gaps(*(part[rows] for part in self))


def batches(gaps: Gaps, steps: int) -> list[np.ndarray]:
    """The positions of sorted gaps, in batches of whole series that have about so many steps."""
    starts = starts_of(gaps.owners)
    numbers = np.cumsum(np.add.reduceat(gaps.lengths, starts)) // steps
    return np.split(np.arange(len(gaps.owners)), starts[1:][np.diff(numbers) > 0])


def absent_steps(
    gaps: Gaps,
    calendar: Calendar,
    clocks: np.ndarray,
    rows: np.ndarray,
    unknown: Readings,
    left_out: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The gap and the time of each step at which nothing happened.

    Args:
        gaps: The steps that have no row to learn.
        calendar: The series' calendar.
        clocks: Theirs, with the origins of those that have gaps.
        rows: How many rows each series has learned.
        unknown: Rows that lack a value. Their steps are unknown, not zero.
        left_out: The times of steps that are unknown in every series.
    """
    lengths = gaps.lengths.astype(np.intp)
    which = np.repeat(np.arange(len(lengths)), lengths)
    ahead = np.arange(len(which)) - (np.cumsum(lengths) - lengths)[which] + 1
    owners = gaps.owners[which]
    ticks = calendar.later(clocks, rows, owners, gaps.ticks[which], ahead)
    is_zero = np.ones(len(ticks), dtype=bool)
    if len(unknown.ticks):

        def cells(series: np.ndarray, times: np.ndarray) -> np.ndarray:
            return np.asarray(series + 1j * calendar.positions(times, clocks[series, clock.ORIGIN]))

        is_zero = ~np.isin(cells(owners, ticks), cells(unknown.owners, unknown.ticks))
    if len(left_out):
        is_zero &= ~np.isin(
            calendar.positions(ticks, left_out[:1]), calendar.positions(left_out, left_out[:1])
        )
    return which[is_zero], ticks[is_zero]


def zero_rows(
    design: Design, settings: Settings, owners: np.ndarray, ticks: np.ndarray, inputs: np.ndarray
) -> Readings:
    """Rows of 0. They keep the inputs given, but for terms of the time alone, such as holidays."""
    times, which = np.unique(ticks, return_inverse=True)

    def fetch(name: str) -> Column:
        if name == design.time:
            return time_column(name, times, design.kinds[name] is Kind.DATE, None)
        return Column(name, np.full(len(times), 0.0 if name in targets else np.nan), None)

    # Where being missing is an effect, a row needs none of its other inputs to be expanded.
    targets, lenient = design.formula.target_columns, replace(design, missing="indicate")
    try:
        rows = read_rows(lenient, Table({*design.kinds, *targets}, fetch, len(times)), (None, None))
        found = readings_of(rows, np.zeros(len(times), dtype=np.intp), settings, learning=True)
    except DataError as error:
        cause = f"a step with no row stands for 0, but {error.cause}"
        raise DataError(f"{cause} Or give {setting('absent', 'unknown')}.", error.column) from None
    places = places_in(design, rows.design)
    for term in design.terms:
        if term.inputs == (design.time,):
            columns = term.columns - design.has_intercept
            inputs[:, columns] = found.inputs[:, places[columns]][which]
    earlier = np.full(len(ticks), -1)
    return Readings(earlier, owners, ticks, inputs, found.values[which], found.weights[which])


def look_stripped(calendar: Calendar, clocks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each series, its evidence that rows of 0 were left out: small counts among gaps."""
    small = clocks[:, clock.SMALL_COUNTS]
    steps = calendar.positions(clocks[:, clock.LATEST], clocks[:, clock.ORIGIN]) + 1
    steps *= calendar.open_share(clocks, rows)
    is_suspect = (steps - rows >= _ABSENT_SHARE * steps) & (small >= _SMALL_SHARE * rows)
    is_suspect &= clocks[:, clock.ZEROS] == 0
    return np.where(is_suspect, np.minimum(small, steps - rows), 0)


def refuse_if_stripped(
    calendar: Calendar, clocks: np.ndarray, rows: np.ndarray, owners: np.ndarray
) -> None:
    """Refuse to forecast these series if there is no doubt that their zeros were left out."""
    slots = np.unique(owners)
    slots = slots[clocks[slots, clock.SMALL_COUNTS] > 0]
    if not look_stripped(calendar, clocks[slots], rows[slots]).any():
        return
    # One series with a 0 shows that the export has them.
    if clocks[:, clock.ZEROS].any():
        return
    if look_stripped(calendar, clocks, rows).sum() >= _EVIDENCE:
        raise DataError(
            "The values are small counts, many steps have no row, and no row is 0. If a step with "
            f"no row had nothing, as in an export of sales, give {setting('absent', 'zero')}. If "
            f"its value is not known, give {setting('absent', 'unknown')}."
        )
