"""`predict_then_learn` for a batch in which some rows are only to be predicted."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.predictive import Predictive
from bayestream._formula.table import Table
from bayestream._hosts.live import arrays
from bayestream._hosts.live.runs import keys_of
from bayestream._models import interface
from bayestream._models.base import Model

# Some of a batch's rows, by their places, and their prediction.
Part = tuple[np.ndarray, Predictive]


@contextmanager
def placed(rows: np.ndarray) -> Iterator[None]:
    """Restate a `DataError` about some of a batch's rows by their places in the whole."""
    try:
        yield
    except DataError as error:
        row = None if error.row is None else int(rows[error.row])
        raise DataError(error.cause, error.column, row) from None


def replayed(
    model: Model, table: Table, weight: str | None, is_early: np.ndarray, is_left_out: np.ndarray
) -> list[Part]:
    """Each row's prediction from the rows before it. Neither kind of row counts as skipped.

    Args:
        model: It learns all the other rows.
        table: The rows.
        weight: The column of weights.
        is_early: Which rows have no target yet.
        is_left_out: Which rows' targets must not be learned.
    """
    about = interface.describe(model)
    if is_left_out.any():
        table = _changed(table, str(about.target), is_left_out, np.nan)
    if about.forecasts and is_early.any():
        parts = list(_by_turns(model, table, weight, is_early))
        is_early = np.zeros_like(is_early)
    else:
        if weight is not None and is_early.any():
            table = _changed(table, weight, is_early, 1.0)
        parts = [(np.arange(len(table)), model.predict_then_learn(table, weight=weight))]
    if unlearned := int(np.count_nonzero(is_early | is_left_out)):
        interface.uncount_skipped(model, unlearned)
    return parts


def _changed(table: Table, name: str, where: np.ndarray, value: float) -> Table:
    rows, array = np.flatnonzero(where), arrays.array_of(table.column(name)).copy()
    array = arrays.put(array, rows, np.full(len(rows), value))
    return Table(table.names, lambda one: array if one == name else table.column(one), len(table))


def _by_turns(
    model: Model, table: Table, weight: str | None, is_early: np.ndarray
) -> Iterator[Part]:
    """A forecaster's clock would pass a row with no target, so such rows are only predicted.

    Each series takes turns between learning and predicting, and all series take a turn together.
    """
    codes = keys_of(table, interface.describe(model).keys)[0]
    order = np.argsort(codes, kind="stable")
    early = is_early[order]
    switches = np.cumsum(np.append(False, early[1:] != early[:-1]))
    firsts = np.searchsorted(codes[order], codes[order])
    turns = np.empty(len(table), np.intp)
    turns[order] = switches - switches[firsts] + early[firsts]
    for turn in np.unique(turns).tolist():
        rows = np.flatnonzero(turns == turn)
        with placed(rows):
            part = table.take(rows)
            said = (
                model.predict(part) if turn % 2 else model.predict_then_learn(part, weight=weight)
            )
        yield rows, said
