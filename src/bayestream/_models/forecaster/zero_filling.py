"""Zero filling: steps that have no row because nothing happened, as in an export of sales."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import DataError, setting
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import read_rows
from bayestream._formula.table import Table
from bayestream._models.forecaster.observations import (
    Observations,
    ends_of,
    observations_of,
    places_in,
    starts_of,
    step_targets,
    time_column,
)
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.time_index import LAST_INPUTS, SMALL_COUNTS, ZEROS, TimeIndex

# A series looks stripped of its zeros if this share of its steps are absent, and the second share
# of its values are 1 or 2. There is no doubt once so many values are, and as many steps absent.
_ABSENT_SHARE, _SMALL_SHARE, _EVIDENCE = 0.2, 0.3, 8
# Zeros are made for about this many steps at a time.
_BATCH_STEPS = 2**20


class Gaps(NamedTuple):
    """Runs of absent steps, each after a row of its series.

    Attributes:
        owners: The series.
        ticks: The time of that row.
        inputs: Its inputs, which the zeros keep.
        lengths: How many steps follow it.
    """

    owners: np.ndarray
    ticks: np.ndarray
    inputs: np.ndarray
    lengths: np.ndarray

    @classmethod
    def before(cls, rows: Observations, index: TimeIndex) -> "Gaps":
        """One for each of sorted rows; empty unless the row is learned, or its series' last."""
        previous, latest = rows.previous(), index.latest_before(rows)
        lengths = np.nan_to_num(index.calendar.positions(rows.ticks, latest) - 1)
        is_end = rows.weights > 0
        is_end[ends_of(rows.owners)] = True
        last_inputs = index.clocks[rows.owners, LAST_INPUTS]
        inputs = np.where(previous[:, None] < 0, last_inputs, rows.inputs[previous])
        return cls(rows.owners, latest, inputs, lengths * is_end)

    @classmethod
    def until(cls, ends: np.ndarray, index: TimeIndex) -> "Gaps":
        """One for each series, after its latest row."""
        slots = np.arange(len(index.clocks))
        inputs = index.clocks[slots, LAST_INPUTS]
        return cls(slots, index.latest[slots], inputs, index.steps_until(ends))

    def take(self, rows: np.ndarray) -> "Gaps":
        return Gaps(*(part[rows] for part in self))

    def batches(self) -> list[np.ndarray]:
        """The positions of the gaps, in batches of whole series."""
        starts = starts_of(self.owners)
        numbers = np.cumsum(np.add.reduceat(self.lengths, starts)) // _BATCH_STEPS
        return np.split(np.arange(len(self.owners)), starts[1:][np.diff(numbers) > 0])


def absent_steps(
    gaps: Gaps, index: TimeIndex, unknown: Observations, left_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gap and the time of each step at which nothing happened.

    Args:
        gaps: The steps that have no row to learn.
        index: With the origins of the series that have gaps.
        unknown: Rows that lack a value. Their steps are unknown, not zero.
        left_out: The times of steps that are unknown in every series.
    """
    lengths = gaps.lengths.astype(np.intp)
    which = np.repeat(np.arange(len(lengths)), lengths)
    ahead = np.arange(len(which)) - (np.cumsum(lengths) - lengths)[which] + 1
    owners, positions = gaps.owners[which], index.calendar.positions
    ticks = index.later(owners, gaps.ticks[which], ahead)

    def cells(series: np.ndarray, times: np.ndarray) -> np.ndarray:
        return np.asarray(series + 1j * positions(times, index.origins[series]))

    is_zero = np.ones(len(ticks), dtype=bool)
    if len(unknown.ticks):
        is_zero = ~np.isin(cells(owners, ticks), cells(unknown.owners, unknown.ticks))
    if len(left_out):
        is_zero &= ~np.isin(positions(ticks, left_out[:1]), positions(left_out, left_out[:1]))
    return which[is_zero], ticks[is_zero]


def zero_rows(
    design: Design, settings: Settings, owners: np.ndarray, ticks: np.ndarray, inputs: np.ndarray
) -> Observations:
    """Rows of 0. They keep the inputs given, but for terms of the time alone, such as holidays."""
    times, which = np.unique(ticks, return_inverse=True)

    def fetch(name: str) -> Column:
        if name == design.time:
            return time_column(name, times, design.kinds[name] is Kind.DATE, None)
        if name == design.formula.target_column:
            return step_targets(design, np.zeros(len(times)))
        return Column(name, np.full(len(times), 0.0 if name in targets else np.nan), None)

    # Where being missing is an effect, a row needs none of its other inputs to be expanded.
    targets, lenient = design.formula.target_columns, replace(design, missing="indicate")
    try:
        rows = read_rows(lenient, Table({*design.kinds, *targets}, fetch, len(times)), (None, None))
        found = observations_of(rows, np.zeros(len(times), dtype=np.intp), settings, learning=True)
    except DataError as error:
        cause = f"a step with no row stands for 0, but {error.cause}"
        raise DataError(f"{cause} Or give {setting('absent', 'unknown')}.", error.column) from None
    places = places_in(design, rows.design)
    for term in design.terms:
        if term.inputs == (design.time,):
            columns = term.columns - design.has_intercept
            inputs[:, columns] = found.inputs[:, places[columns]][which]
    no_places = np.full(len(ticks), -1)
    return Observations(no_places, owners, ticks, inputs, found.values[which], found.weights[which])


def tally(clocks: np.ndarray, learned: Observations, settings: Settings) -> None:
    """Count the zeros and small counts of sorted rows, and keep each series' last inputs."""
    starts, values = starts_of(learned.owners), learned.values + settings.base
    slots = learned.owners[starts]
    clocks[slots, SMALL_COUNTS] += np.add.reduceat((values == 1) | (values == 2), starts)
    clocks[slots, ZEROS] += np.add.reduceat(values == 0, starts)
    if settings.fills_zeros:
        clocks[slots, LAST_INPUTS] = learned.inputs[ends_of(learned.owners)]


def _evidence_of_stripping(index: TimeIndex) -> np.ndarray:
    """For each series, its evidence that rows of 0 were left out: small counts among gaps."""
    small, rows = index.clocks[:, SMALL_COUNTS], index.rows
    steps = (index.calendar.positions(index.latest, index.origins) + 1) * index.open_share()
    is_suspect = (steps - rows >= _ABSENT_SHARE * steps) & (small >= _SMALL_SHARE * rows)
    return np.where(is_suspect & (index.clocks[:, ZEROS] == 0), np.minimum(small, steps - rows), 0)


def refuse_if_stripped(index: TimeIndex, owners: np.ndarray) -> None:
    """Refuse to forecast these series if there is no doubt that their zeros were left out."""
    slots = np.unique(owners)
    if not _evidence_of_stripping(index.take(slots[index.clocks[slots, SMALL_COUNTS] > 0])).any():
        return
    # One series with a 0 shows that the export has them.
    if not index.clocks[:, ZEROS].any() and _evidence_of_stripping(index).sum() >= _EVIDENCE:
        raise DataError(
            "The values are small counts, many steps have no row, and no row is 0. If a step with "
            f"no row had nothing, as in an export of sales, give {setting('absent', 'zero')}. If "
            f"its value is not known, give {setting('absent', 'unknown')}."
        )
