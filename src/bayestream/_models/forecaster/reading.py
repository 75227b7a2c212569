"""From a design's rows to a panel's."""

import numpy as np

from bayestream._core.errors import DataError, suggestion
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.kinds import Kind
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
    ticks = np.rint(rows.times * DAY) if is_dated(design) else np.array(rows.times)
    readings = Readings(np.arange(len(rows)), owners, ticks, inputs, values, weights)
    return readings.take((rows.status != NO_INPUT) & (owners >= 0) & ~np.isnan(ticks))


def zone_of(rows: Rows) -> str | None:
    """The time column's own zone."""
    return rows.inputs[list(rows.design.kinds).index(str(rows.design.time))].zone
