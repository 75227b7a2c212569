"""The series of a `PerKey`, all in the panel of one forecaster."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import DataError
from bayestream._core.schema import require
from bayestream._distributions.predictive import Predictive
from bayestream._formula.columns import Column
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.table import Table
from bayestream._models.forecaster.future import times_after
from bayestream._models.forecaster.model import Forecaster
from bayestream._models.forecaster.predictive import Forecast
from bayestream._models.forecaster.resampling import Resampled, resampled
from bayestream._models.per_key.keys import Keys, RowKeys
from bayestream._models.per_key.members import Members

if TYPE_CHECKING:
    import pandas as pd


class Forecasters(Members[Forecaster]):
    """Series share their step and their formula's columns, and lend each other effects."""

    merges_by_key = True

    def __init__(self, shared: Forecaster, keys: Keys) -> None:
        super().__init__(shared, keys)
        shared._most_series = math.inf

    def learn(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> None:
        with (steps := resampled(self.shared._panel, table, y, weights, keys.codes)).located():
            self._learn(steps, keys, False)

    def replay(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> Predictive:
        with (steps := resampled(self.shared._panel, table, y, weights, keys.codes)).located():
            return steps.for_each_row(self._learn(steps, keys, True))

    def _learn(self, steps: Resampled, keys: RowKeys, replay: bool) -> Forecast:
        keys = keys if steps.sources is None else keys.take(steps.sources)
        rows = self.shared._accept(steps.table, steps.y, steps.weight)
        learned = keys.among((rows.status == COMPLETE) & (rows.weights > 0))
        self.keys.add(self.keys.newcomers(learned))
        owners = self.keys.owners(keys)
        with _naming(keys):
            forecast = self.shared._learn_series(
                rows, owners, len(self.keys), replay, self.keys.slots
            )
        self.shared._count(rows)
        return forecast._without(keys.codes < 0) if replay else forecast

    def predict(self, table: Table, noise: bool, keys: RowKeys) -> Predictive:
        rows = self.shared._read(table)
        with _naming(keys):
            forecast = self.shared._predict_series(rows, self.keys.owners(keys), noise)
        forecast._keys = keys.labels, keys.codes
        return forecast._without(keys.codes < 0)

    def explain(self, table: Table, keys: RowKeys) -> "pd.DataFrame":
        with _naming(keys):
            return self.shared._explain(table, self.keys.owners(keys))

    def future(self, steps: int, origin: str) -> "tuple[np.ndarray, pd.DataFrame]":
        slots = np.array([self.keys.slots[key] for key in self.keys.sorted()], dtype=np.intp)
        times = times_after(self.shared._panel, slots, steps, origin)
        return np.repeat(slots, steps), times

    def copy_of(self, slot: int) -> Forecaster:
        model = self.shared._blank()
        model._design, model._panel = self.shared._design, self.shared._panel.only(slot)
        model._rows = int(model._panel.index.rows[0])
        return model

    def absorb(self, other: Self, places: np.ndarray) -> None:
        self.shared._merge_in(other.shared)

    def arrays(self) -> Arrays:
        return {}

    def restore(self, arrays: Arrays) -> None:
        require(self.shared._panel.count == len(self.keys), "its keys and series differ in number")


@contextmanager
def _naming(keys: RowKeys) -> Iterator[None]:
    """Say whose row is at fault."""
    try:
        yield
    except DataError as error:
        if error.row is None or keys.codes[error.row] < 0:
            raise
        cause = f"for {keys.labels[keys.codes[error.row]]!r:.80}, {error.cause}"
        raise DataError(cause, error.column, error.row) from None
