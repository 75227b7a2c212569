"""Each key's regression as one state of a batch, so that nothing loops over keys in Python."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self, cast

import numpy as np

from bayestream._core.container import Arrays
from bayestream._distributions.predictive import Predictive
from bayestream._distributions.student import StudentT
from bayestream._formula.columns import Column
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table
from bayestream._jit import threads
from bayestream._models.per_key.keys import Keys, RowKeys
from bayestream._models.per_key.pooling import Pooling, targets_of
from bayestream._models.regression import saving
from bayestream._models.regression.batch import Batch
from bayestream._models.regression.model import Regression
from bayestream._models.regression.recursive import RecursiveLeastSquares

# The pooled model's replay cannot be split, so more would only wait for it.
_MOST_THREADS = 4


class Regressions(Pooling[Regression]):
    """All share the pooled model's design. Levels that a key has not seen change nothing for it."""

    def __init__(self, pooled: Regression, keys: Keys, min_rows: int) -> None:
        super().__init__(pooled, keys, min_rows)
        self._batch = Batch(self._shared.prior, self._shared.forgetting, pooled._design)

    @property
    def _shared(self) -> RecursiveLeastSquares:
        """The pooled model's state."""
        return cast(RecursiveLeastSquares, self.pooled._learner)

    def _follow_design(self) -> None:
        if self._batch.design is not self.pooled._design:
            self._batch = self._batch.copy(self.pooled._design, slice(None), Batch)

    def _accept(self, rows: Rows, keys: RowKeys, in_order: bool) -> np.ndarray:
        """Check rows, take on their design and keys, and return their owners."""
        # A key may rest for long, so jumps are judged by the pooled clock. A file may be sorted by
        # key, so lateness is judged by each key's own.
        rows.check()
        self.pooled._check(rows, in_order, warn_of_late_rows=False)
        new = self.keys.newcomers(keys.among(rows.status == COMPLETE))
        owners, batch = self.keys.owners(keys, new), self._batch
        self._shared.check_room_for(rows)
        batch.check_room(
            rows.design, batch.count + len(new), batch.longest_after(owners, len(rows))
        )
        if rows.design.time is not None:
            self._warn_of_late_rows(rows, owners, len(new))
        self.pooled._adopt(rows.design)
        self._follow_design()
        self._batch.keep(owners, len(rows))
        self.keys.add(new)
        return owners

    def _warn_of_late_rows(self, rows: Rows, owners: np.ndarray, new: int) -> None:
        complete = rows.status == COMPLETE
        times, owners = rows.times[complete], owners[complete]
        clocks = np.append(self._batch.counters["clock"], np.full(new, -np.inf))[owners]
        if (np.diff(times) < 0).any():
            order = np.argsort(owners, kind="stable")
            # Complex numbers compare by their real part first, so the maximum restarts at each key.
            latest = np.maximum.accumulate(owners[order] + 1j * times[order]).imag
            clocks[order] = np.maximum(clocks[order], latest)
        kind = rows.design.kinds[str(rows.design.time)]
        self._batch.forgetting.warn_of_late_rows(clocks, times, kind)

    def _learn(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> np.ndarray:
        rows = self.pooled._read(table, (y, weights))
        owners = self._accept(rows, keys, in_order=False)
        self._shared.before_change(len(rows))
        jobs = [partial(self._batch.collect, rows, owners), partial(self._shared.fold, rows)]
        threads.run_all(jobs, threads.thread_count(rows.numbers))
        self.pooled._count(rows, needs_targets=True)
        return targets_of(rows)

    def learn_row(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> None:
        # A regression learned as in a replay stays ready for the next row.
        targets = self._replay(table, y, weights, keys)[0]
        self._standing.add(self._owners_to_change(keys), targets, weights.array)

    def _replay(
        self, table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> tuple[np.ndarray, StudentT, StudentT]:
        rows = self.pooled._read(table, (y, weights))
        owners = self._accept(rows, keys, in_order=True)
        results = np.empty((3, len(rows)))
        count = min(threads.thread_count(rows.numbers), _MOST_THREADS)
        own: list[Any] = self._batch.replay_jobs(rows, owners, results, count)
        self._shared.before_change(len(rows))
        pooled = threads.run_all([partial(self._shared.predict_then_learn, rows), *own], count)[0]
        self.pooled._count(rows)
        return targets_of(rows), pooled, StudentT(*results)

    def _predict(self, table: Table, noise: bool, owners: np.ndarray) -> StudentT:
        rows, batch = self.pooled._read(table), self._batch
        rows.check()
        own = np.flatnonzero(owners >= 0)
        owners, results = owners[own], np.full((3, len(rows)), np.nan)
        if len(own):
            if rows.design is not batch.design:
                needed, owners = np.unique(owners, return_inverse=True)
                batch = batch.copy(rows.design, needed, Batch)
            found = batch.predict_each(rows.take(own), owners, noise)
            results[:, own] = found.mean, found.scale, found.degrees_of_freedom
        return StudentT(*results)

    def _learn_one(self, row: Mapping[str, Any], y: Any, weight: Any, slot: int) -> bool:
        path, shared = self._batch.row_path, self._shared
        arguments = path.read(row, y, weight, slot)
        if not (arguments and shared.row_path.is_ready(arguments[2], 0)):
            return False
        before = self.pooled.rows, path.rows[slot]
        try:
            return self.pooled._learn_ready(shared, arguments) and path.learn(arguments, slot)
        except BaseException:
            # An interrupt between the two kernels must not leave the row in only one model.
            if self.pooled.rows > before[0] and path.rows[slot] == before[1]:
                path.learn(arguments, slot)
            raise

    def _predict_one(self, row: Mapping[str, Any], noise: bool, slot: int) -> Predictive:
        own = StudentT(*self._batch.row_path.predict(row, noise, slot))
        return own if own.mean == own.mean else self.copy_of(slot).predict_one(row, noise=noise)

    def copy_of(self, slot: int) -> Regression:
        model = self.pooled._blank()
        model._design = self._batch.design
        state = self._batch.copy(model._design, slice(slot, slot + 1), RecursiveLeastSquares)
        model._learner, model._rows = state, state.rows
        return model

    def _absorb(self, other: Self, places: np.ndarray) -> None:
        self._batch.check_room(self.pooled._design, len(self.keys.slots), 0)
        self._follow_design()
        self._batch.keep(places, 0)
        self._batch.reserve(len(self.keys.slots), 0)
        self._batch.absorb(other._batch, places)

    def _arrays(self) -> Arrays:
        self._follow_design()
        return saving.arrays_of(self._batch)

    def _restore(self, arrays: Arrays) -> np.ndarray:
        self._follow_design()
        saving.restore(self._batch, len(self.keys.slots), arrays)
        return self._batch.counters["rows"]
