"""A model's inputs as a picture needs them: their ranges, typical values and synthetic rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from bayestream._core.errors import DataError, SettingError, suggestion
from bayestream._core.renumbering import renumbering_rows
from bayestream._formula import values
from bayestream._formula.columns import Column
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table
from bayestream._models import interface


def columns_of(model: Any, table: Table, rows: Rows) -> dict[str, Column]:
    """The raw inputs and keys of a table that was read as these rows.

    A category has a code for each label of the data or of the model, and NaN for a missing one.
    """
    design, learned = rows.design, interface.key_labels(model)
    columns = {column.name: column for column in rows.inputs[: len(design.kinds)]}
    labelled = [name for name, kind in design.kinds.items() if kind is Kind.CATEGORY]
    for name in [*labelled, *(key for key in learned if key not in columns)]:
        codes, seen = table.column(name).category_levels(design.codes.get(name, ()))
        labels = {*filter(None, seen), *design.levels.get(name, ()), *learned.get(name, ())}
        known = sorted(labels.union(design.compared_labels.get(name, ())), key=values.level_order)
        position = {label: at for at, label in enumerate(known)}
        array = np.array([*(position.get(label or "", np.nan) for label in seen), np.nan])[codes]
        columns[name] = Column(name, array, Kind.CATEGORY, known)
    return columns


@contextmanager
def synthetic_table(columns: Mapping[str, Column], count: int) -> Iterator[Table]:
    """A table of such columns. An error about its rows must not seem to be about the data."""
    coded = {
        name: replace(column, array=np.fmax(column.array, -1).astype(np.intp))
        for name, column in columns.items()
        if column.distinct is not None
    }
    with renumbering_rows(lambda _: None):
        yield Table(columns, {**columns, **coded}.__getitem__, count)


def present_in(column: Column) -> np.ndarray:
    present = column.array[~np.isnan(column.array)]
    if not len(present):
        raise DataError("it has no values, so there is nothing to draw.", column.name)
    return present


def typical(column: Column, is_clock: bool) -> Any:
    """The commonest level or the median. A model's clock stands at the latest time."""
    present = present_in(column)
    if column.distinct is not None:
        return column.distinct[int(np.bincount(present.astype(np.intp)).argmax())]
    # A value that occurs, so that a yes/no column is never a half.
    return float(np.quantile(present, 1.0 if is_clock else 0.5, method="lower"))


def range_of(column: Column) -> tuple[float, float]:
    present = present_in(column)
    least, most = float(present.min()), float(present.max())
    if least < most:
        return least, most
    # Towards zero a logarithm ends, so the margin is a share of the value.
    margin = 1.0 if column.declared is Kind.DATE else abs(least) / 10
    return (least - margin, most + margin) if margin else (0.0, 1.0)


def read_span(column: Column, span: Sequence[Any]) -> tuple[float, float]:
    ends = [] if isinstance(span, str) or np.ndim(span) != 1 else list(span)
    ends = [read_value(column, end) for end in ends]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise SettingError(f"A span is a lower and then a higher value; got {span!r:.80}.")
    return ends[0], ends[1]


def read_value(column: Column, given: Any) -> Any:
    """A value that the user chose for a column. Text may stand for any kind."""
    try:
        if column.distinct is not None:
            if (label := values.level(given)) in column.distinct:
                return label
            hint = suggestion(str(given), column.distinct)
            raise ValueError(f"neither the data nor the model has the level {given!r:.80}.{hint}")
        if column.declared is Kind.DATE:
            number = values.days(given)
        else:
            number = float(given) if isinstance(given, str) else values.number(given)
        if not math.isfinite(number):
            raise ValueError(f"{given!r:.80} is not a finite value.")
    except ValueError as error:
        raise SettingError(f"For {column.name!r}: {error}") from None
    return number


def written(column: Column, value: Any) -> str:
    if column.declared is Kind.DATE:
        return str(values.level(values.moment(value).replace(microsecond=0))).replace("T", " ")
    if isinstance(value, str):
        return value
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
