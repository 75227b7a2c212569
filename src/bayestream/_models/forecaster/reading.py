"""From a design's rows to a panel's."""

from typing import NamedTuple

import numpy as np

from bayestream._core.errors import DataError, setting, suggestion
from bayestream._formula import zones
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.kinds import SETTLED, Kind
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.steps import DAY

MOST_INPUTS = 200
# Weights outside this range would only cost the filters their digits.
_LIGHTEST, _HEAVIEST = 1e-6, 1e6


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


def check_inputs(design: Design, table: Table) -> None:
    for name in design.kinds:
        if name not in table and name != design.time:
            raise DataError(
                f"the forecast needs this input at each time ahead.{suggestion(name, table.names)} "
                "Add it to the rows of future(steps) and call predict; on the command line, give "
                "such rows with --future.",
                name,
            )


def readings_of(
    rows: Rows, owners: np.ndarray, settings: Settings, learning: bool = False
) -> Readings:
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
    highest = np.inf if settings.ceiling is None else settings.ceiling - settings.base
    if (over := is_learned & (values > highest)).any():
        row = int(over.argmax())
        cause = f"{values[row] + settings.base:g} is over the ceiling of {settings.ceiling:g}."
        advice = f"Correct it, or raise {setting('ceiling')}."
        raise DataError(f"{cause} {advice}", design.formula.target_column, row)
    ticks = np.rint(rows.times * DAY) if is_dated(design) else np.array(rows.times)
    readings = Readings(np.arange(len(rows)), owners, ticks, inputs, values, weights)
    # A step whose row lacks an input is not one of the zeros.
    is_kept = (rows.status != NO_INPUT) | (learning and settings.fills_zeros)
    return readings.take(is_kept & (owners >= 0) & ~np.isnan(ticks))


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
    def of_rows(cls, rows: Rows, readings: Readings) -> "Times":
        column = rows.inputs[list(rows.design.kinds).index(str(rows.design.time))]
        return cls(
            readings.ticks, is_dated(rows.design), zones.own_zone(column.zone, column.written)
        )


def time_column(name: str, ticks: np.ndarray, is_dated: bool, zone: str | None) -> Column:
    if is_dated:
        return Column(name, ticks / DAY, Kind.DATE, zone=zone)
    return Column(name, ticks, Kind.NUMBER)
