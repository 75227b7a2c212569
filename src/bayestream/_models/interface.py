"""The boundary: all that a host may ask of a model, besides its public verbs.

Models keep these operations private, so that they stay off the public surface. This module is the
only one outside the models that calls them.
"""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import SettingError
from bayestream._distributions.predictive import Predictive
from bayestream._formula.design import Design
from bayestream._formula.table import Table
from bayestream._models.base import AnyModel, Model, strict_json
from bayestream._models.base import merge_into as merge_into
from bayestream._models.counts import RowCounts
from bayestream._models.description import IN_ARRIVAL_ORDER, Cells, Description, Passes, Timetable
from bayestream._models.row_model import RowModel


def describe(model: Any) -> Description:
    if not isinstance(model, Model):
        raise SettingError(f"Expected a model, such as a Regression, but got {model!r:.80}.")
    return model._description()


def estimates(model: Model, level: float) -> dict[str, Any]:
    """What the model has found: `coefficients`, `noise_std` and so on, as far as it has them."""
    with model._lock:
        return model._estimates(level)


def summary(model: Model, level: float = 0.95, *, anytime: bool = False) -> dict[str, Any]:
    """The model as `show --json` prints it.

    With `anytime`, intervals hold at every look wherever the model can give such ones, and the
    field `anytime` lists those tables.
    """
    found: dict[str, Any] = {"formula": model._design.text}
    found |= {"rows": model.rows, "skipped": model.skipped}
    with model._lock:
        found |= model._estimates(level)
        if anytime:
            plain: Any = pooled(model)
            has_them = hasattr(plain, "_anytime_estimates") and not plain._forgets
            tables = plain._anytime_estimates(level) if has_them else {}
            found |= tables | {"anytime": list(tables)}
    as_json: dict[str, Any] = strict_json(found)
    return as_json


def counts(model: Model) -> RowCounts:
    return model._shared._counts


def uncount_skipped(model: Model, rows: int) -> None:
    """Take back the count of rows whose target a host left out, to learn it later or never."""
    with model._changing():
        target = model._design.formula.target_column or "y"
        model._shared._add_counts(RowCounts(0, -rows, Counter({target: -rows})))


def timetable(model: Model, table: Table, series: np.ndarray) -> Timetable:
    """Where the rows stand in their series, which are numbered from 0, or -1 for none."""
    return copy.deepcopy(model)._timetable(table, series)


@contextmanager
def in_arrival_order() -> Iterator[None]:
    """Within this, a replay raises a `DataError` at a row that is late, and sorts none.

    A host that then gives that row alone gets one result, wherever its blocks end.
    """
    token = IN_ARRIVAL_ORDER.set(True)
    try:
        yield
    finally:
        IN_ARRIVAL_ORDER.reset(token)


def clock(model: Model) -> float:
    """The latest time learned, as a number or in days; minus infinity if there is none."""
    return model._latest_time()


def outcomes(model: Model, table: Table, y: Any, weight: Any) -> tuple[np.ndarray, np.ndarray]:
    """The rows' targets as the model predicts them, NaN if incomplete; and their weights."""
    return model._outcomes(table, y, weight)


def term_band(model: Any, table: Table, terms: Collection[str]) -> Predictive:
    """The sum of some terms' columns of `explain` at the table's rows, with its doubt."""
    with model._lock:
        band: Predictive = model._term_band(table, terms)
    return band


def cells(model: Model) -> Cells | None:
    """The posterior on a grid; None for a model that has none."""
    return model._cells()


def passes(model: Model) -> Passes | None:
    """How to teach a copy of the model rows that can be read again; None if once is enough."""
    return model._passes()


def _is_keyed(model: Model) -> bool:
    return model._shared is not model


def pooled(model: Any) -> Model | None:
    """The plain model of all the rows, to read only; None if keys share no such model."""
    found: Model | None = model._members.pooled if _is_keyed(model) else model
    return found


def member(model: Any, key: Any) -> Model:
    """A plain model of its own for a key's rows, which starts from what the key has learned."""
    if not _is_keyed(model):
        found: Model = copy.deepcopy(model)
    else:
        found = model[key] if key in model else blank(model._shared, like=model._design)
    return found


def keys(model: Any) -> Collection[Any]:
    """A live view of the keys as text, in the order they came; tuples, for several key columns."""
    return model._keys.slots.keys() if _is_keyed(model) else ()


def key_labels(model: Model) -> Mapping[str, Collection[str]]:
    """For each key column and each group, the labels that it has had."""
    return model._key_labels()


def inputs_of(model: Any, table: Table) -> Table:
    """The table without the key columns, which a `.` in the formula must not take."""
    return model._without_keys(table) if _is_keyed(model) else table


def note_reading(model: Model, note: Mapping[str, Any]) -> None:
    """Set the description's `reading`."""
    model._shared._reading = dict(note)


def blank(model: AnyModel, like: Design | None = None) -> AnyModel:
    """A model with these settings and no rows, which takes each column as the design does."""
    new = model._blank()
    if like is not None:
        cast(RowModel, new._shared)._adopt(new._design.restored(like.outline()))
    return new


def widen(model: RowModel, design: Design) -> None:
    """Make room for the columns of a wider design, as if they had been zero so far."""
    with model._changing():
        model._adopt(design)


def contents(model: Model) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays of the model's file. The arrays may be its own, so only read."""
    with model._lock:
        return model._contents()


def restored(new: AnyModel, header: Mapping[str, Any], arrays: Arrays) -> AnyModel:
    """A blank model, filled from `contents`."""
    new._restore(header, arrays)
    return new
