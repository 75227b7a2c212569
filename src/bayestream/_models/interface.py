"""The boundary: all that a host may ask of a model, besides its public verbs.

Models keep these operations private, so that they stay off the public surface. This module is the
only one outside the models that calls them.
"""

import copy
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import SettingError
from bayestream._distributions.predictive import Predictive
from bayestream._formula.design import Design
from bayestream._formula.table import Table
from bayestream._models.base import AnyModel, Model, strict_json
from bayestream._models.description import IN_ARRIVAL_ORDER, Cells, Description, Passes, Timetable
from bayestream._models.effects import Effects
from bayestream._models.row_model import RowModel


def describe(model: Any) -> Description:
    if not isinstance(model, Model):
        raise SettingError(f"Expected a model, such as a Regression, but got {model!r:.80}.")
    return model._description()


def estimates(model: Model, level: float) -> dict[str, Any]:
    """What the model has found: `coefficients`, `noise_std` and so on, as far as it has them."""
    with model._lock:
        return model._estimates(level)


def summary(model: Model, level: float = 0.95) -> dict[str, Any]:
    """The model as `show --json` prints it."""
    counts = {"formula": model._design.text, "rows": model.rows, "skipped": model.skipped}
    found: dict[str, Any] = strict_json(counts | estimates(model, level))
    return found


def skipped_by_column(model: Model) -> Counter[str]:
    """For each column, the rows that were passed over with no value in it."""
    return Counter(model._skipped_by_column)


def uncount_skipped(model: Model, rows: int) -> None:
    """Take back the count of rows whose target a host left out, to learn it later or never."""
    with model._changing():
        model._uncount_skipped(rows)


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


def term_inputs(model: Model) -> dict[str, list[str]]:
    """The raw columns that each term of `explain` reads, groups aside; empty if it has none."""
    return model._term_inputs() if isinstance(model, Effects) else {}


def term_band(model: Model, table: Table, terms: Collection[str]) -> Predictive:
    """The sum of some terms' columns of `explain` at the table's rows, with its doubt."""
    assert isinstance(model, Effects)
    with model._lock:
        return model._term_band(table, terms)


def cells(model: Model) -> Cells | None:
    return model._cells()


def passes(model: Model) -> Passes | None:
    """How to teach a copy of the model rows that can be read again; None if once is enough."""
    return model._passes()


def pooled(model: Model) -> Model | None:
    """The plain model of all the rows, to read only; None if keys share no such model."""
    return model._pooled_model()


def member(model: Model, key: Any) -> Model:
    """A plain model of its own for a key's rows, which starts from what the key has learned."""
    return model._member(key)


def keys(model: Any) -> list[Any]:
    """A `PerKey`'s keys as text, in order; a tuple each, if it has several key columns."""
    with model._lock:
        return list(model._keys.sorted())


def unsorted_keys(model: Any) -> Collection[Any]:
    """The same in the order they came, as a view that costs nothing; none for a plain model."""
    return model._keys.slots.keys() if describe(model).keys else ()


def key_labels(model: Model) -> Mapping[str, Collection[str]]:
    """For each key column, the labels that it has had."""
    return model._key_labels()


def pooled_answers(model: Model) -> int:
    """How many rows of young or unseen keys the pooled model has answered since it was opened."""
    return model._pooled_answers()


def inputs_of(model: Model, table: Table) -> Table:
    """The table without the key columns, which a `.` in the formula must not take."""
    return model._without_keys(table)


def reading(model: Model) -> Mapping[str, Any]:
    """How the files that taught the model were read, as JSON. It is saved with the model."""
    return model._reading


def note_reading(model: Model, note: Mapping[str, Any]) -> None:
    model._reading = dict(note)


def blank(model: AnyModel, like: Design | None = None) -> AnyModel:
    """A model with these settings and no rows, which takes each column as the design does."""
    new = model._blank()
    if like is not None:
        new._take_columns_as(like)
    return new


def widen(model: RowModel, design: Design) -> None:
    """Make room for the columns of a wider design, as if they had been zero so far."""
    with model._changing():
        model._adopt(design)


def merge_into(model: AnyModel, other: AnyModel, *, is_part: bool = False) -> None:
    """Add what the other has learned. A part of a job's rows is not judged as a whole model is."""
    with model._changing():
        if is_part:
            model._merge_in(other)
        else:
            model._merge_whole(other)


def contents(model: Model) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays of the model's file. The arrays may be its own, so only read."""
    with model._lock:
        return model._contents()


def restored(new: AnyModel, header: Mapping[str, Any], arrays: Arrays) -> AnyModel:
    """A blank model, filled from `contents`."""
    new._fill(header, arrays)
    return new


def from_settings(model_class: type[Model], settings: Mapping[str, Any], likelihood: Any) -> Model:
    return model_class._from_settings(settings, likelihood)
