"""A panel's rows as arrays, read from a design's."""

from typing import NamedTuple, NoReturn, Self

import numpy as np

from bayestream._core.errors import DataError, setting
from bayestream._formula import zones
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.kinds import SETTLED, Kind
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table
from bayestream._formula.targets import rescaled
from bayestream._models.forecaster.frequency import DAY
from bayestream._models.forecaster.settings import Settings

MOST_INPUTS = 200
# Weights outside this range would only cost the filters their digits.
_LIGHTEST, _HEAVIEST = 1e-6, 1e6


class Observations(NamedTuple):
    """Rows that have a series, a time and their inputs.

    Attributes:
        places: Each one's position in the caller's table, or -1 if it is not from there.
        owners: The slot of its series.
        ticks: Its time.
        inputs: Of shape (rows, inputs).
        values: Its target, less the floor.
        weights: 0 for a row that is not to be learned.
    """

    places: np.ndarray
    owners: np.ndarray
    ticks: np.ndarray
    inputs: np.ndarray
    values: np.ndarray
    weights: np.ndarray

    @classmethod
    def empty(cls, inputs: int) -> Self:
        slots, numbers = np.empty(0, dtype=np.intp), np.empty(0)
        return cls(slots, slots, numbers, np.empty((0, inputs)), numbers, numbers)

    def take(self, rows: np.ndarray) -> "Observations":
        if rows.dtype == bool and rows.all():
            return self
        return Observations(*(part[rows] for part in self))

    def followed_by(self, other: "Observations") -> "Observations":
        if not len(self.ticks):
            return other
        if not len(other.ticks):
            return self
        return Observations(*map(np.concatenate, zip(self, other, strict=True)))

    def to_learn(self) -> "Observations":
        return self.take(self.weights > 0)

    def detached(self) -> "Observations":
        """Without places, to be kept for a later call."""
        return self._replace(places=np.full(len(self.ticks), -1))

    def moved(self, slots: int) -> "Observations":
        """The rows of series that are now so many slots further on."""
        return self._replace(owners=self.owners + slots)

    def of_series(self, slot: int) -> "Observations":
        """One series' rows, for a panel of its own."""
        return self.take(self.owners == slot).moved(-slot)

    def distinct(self) -> "Observations":
        """One row for each series and time."""
        return self.take(np.unique(self.owners + 1j * self.ticks, return_index=True)[1])

    def by_series(self) -> "Observations":
        return self.take(np.argsort(self.owners, kind="stable"))

    def by_time(self) -> "Observations":
        """By series and then time. Of two rows at one time, one not to be learned comes first."""
        later = np.diff(self.owners)
        if ((later > 0) | ((later == 0) & (np.diff(self.ticks) > 0))).all():
            return self
        return self.take(np.lexsort((self.weights > 0, self.ticks, self.owners)))

    def previous(self) -> np.ndarray:
        """For each of rows by series, the last one before it that its series learns, or -1."""
        before = np.full(len(self.ticks), -1)
        learned = np.flatnonzero(self.weights[:-1] > 0)
        before[learned + 1] = learned
        np.maximum.accumulate(before, out=before)
        before[self.owners[before] != self.owners] = -1
        return before

    def out_of_order(self) -> np.ndarray:
        """Of rows by series, those whose time is not after that of their `previous`."""
        before = self.previous()
        return np.flatnonzero((before >= 0) & (self.ticks <= self.ticks[before]))

    def refuse(self, row: int, column: str, cause: str) -> NoReturn:
        raise DataError(cause, column, int(self.places[row]) if self.places[row] >= 0 else None)


def starts_of(owners: np.ndarray) -> np.ndarray:
    """The first row of each run of one series."""
    return np.flatnonzero(np.diff(owners, prepend=-1))


def ends_of(owners: np.ndarray) -> np.ndarray:
    """The last row of each run of one series."""
    return np.flatnonzero(np.diff(owners, append=-1))


def is_dated(design: Design) -> bool:
    return design.kinds[str(design.time)] is Kind.DATE


def inputs_in(design: Design) -> int:
    """The design's columns but for the intercept, for which the level stands."""
    inputs = design.size - design.has_intercept
    if inputs > MOST_INPUTS:
        raise DataError(
            f"The formula makes {inputs:,} columns, and a forecaster's limit is {MOST_INPUTS}. If "
            "a column says which series a row is of, give it to PerKey (--by) instead."
        )
    return inputs


def places_in(design: Design, wider: Design) -> np.ndarray:
    """Where each input is among a wider design's; negative if it has no place there."""
    if wider is design:
        return np.arange(inputs_in(design))
    return design.positions_in(wider)[design.has_intercept :] - wider.has_intercept


def observations_of(
    rows: Rows, owners: np.ndarray, settings: Settings, learning: bool = False
) -> Observations:
    """The rows that have their inputs and an owner. It fills in the rows' `status`."""
    design, values = rows.design, np.zeros(len(rows))
    inputs = np.empty((len(rows), inputs_in(design)))
    for block in rows.blocks():
        inputs[block.rows] = block.matrix[:, design.has_intercept : design.size]
        values[block.rows] = block.matrix[:, design.size] - settings.base
    is_learned = (rows.status == COMPLETE) & (rows.weights > 0) & learning
    weights = np.where(is_learned, np.clip(rows.weights, _LIGHTEST, _HEAVIEST), 0.0)
    if isinstance(settings.floor, float) and (under := is_learned & (values < 0)).any():
        row = int(under.argmax())
        cause = f"{values[row] + settings.base:g} is under the floor of {settings.floor:g}."
        raise DataError(f"{cause} Correct it, or lower floor.", design.formula.target_column, row)
    if (over := is_learned & (values > settings.highest)).any():
        row = int(over.argmax())
        cause = f"{values[row] + settings.base:g} is over the ceiling of {settings.ceiling:g}."
        advice = f"Correct it, or raise {setting('ceiling')}."
        raise DataError(f"{cause} {advice}", design.formula.target_column, row)
    ticks = np.rint(rows.times * DAY) if is_dated(design) else np.array(rows.times)
    observations = Observations(np.arange(len(rows)), owners, ticks, inputs, values, weights)
    # A step whose row lacks an input is not one of the zeros.
    is_kept = (rows.status != NO_INPUT) | (learning and settings.fills_zeros)
    return observations.take(is_kept & (owners >= 0) & ~np.isnan(ticks))


class Times(NamedTuple):
    """A table's time column.

    Attributes:
        ticks: NaN where a time is missing.
        is_dated: Whether they are dates.
        zone: The column's own, if it has one.
    """

    ticks: np.ndarray
    is_dated: bool
    zone: str | None

    @classmethod
    def of(cls, design: Design, table: Table) -> "Times":
        column, kind = table.column(str(design.time)), design.kinds[str(design.time)]
        kind = kind if kind in SETTLED else column.kind(kind)
        times = column.quantities(kind)
        if np.isinf(times).any():
            raise DataError("the time is infinite.", column.name, int(np.isinf(times).argmax()))
        if kind is not Kind.DATE:
            return cls(times, False, None)
        return cls(np.rint(times * DAY), True, zones.own_zone(column.zone, column.distinct or ()))

    @classmethod
    def of_rows(cls, rows: Rows, ticks: np.ndarray) -> "Times":
        column = rows.inputs[list(rows.design.kinds).index(str(rows.design.time))]
        return cls(ticks, is_dated(rows.design), zones.own_zone(column.zone, column.written))


def time_column(name: str, ticks: np.ndarray, is_dated: bool, zone: str | None) -> Column:
    if is_dated:
        return Column(name, ticks / DAY, Kind.DATE, zone=zone)
    return Column(name, ticks, Kind.NUMBER)


def step_targets(design: Design, amounts: np.ndarray) -> Column:
    """The target's column, in steps that have these amounts."""
    name, target = str(design.formula.target_column), design.formula.target
    if target is None or design.combined_target is None:
        return Column(name, amounts, Kind.NUMBER)
    return rescaled(target, name, amounts)
