"""The plain regressions of a `PerKey`, as the states of one batch."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Self, cast

import numpy as np

from bayestream._core.container import Arrays
from bayestream._distributions.predictive import Predictive
from bayestream._distributions.student import StudentT
from bayestream._formula.rows import Rows
from bayestream._jit import threads
from bayestream._models.per_key.batched import Batched
from bayestream._models.per_key.keys import Keys
from bayestream._models.regression import saving
from bayestream._models.regression.batch import Batch
from bayestream._models.regression.model import Regression
from bayestream._models.regression.recursive import RecursiveLeastSquares

# The pooled model's replay cannot be split, so more would only wait for it.
_MOST_THREADS = 4


class Regressions(Batched[Regression]):
    def __init__(self, pooled: Regression, keys: Keys, min_rows: int) -> None:
        super().__init__(pooled, keys, min_rows)
        self._batch = Batch(self._shared.prior, self._shared.forgetting, pooled._design)

    @classmethod
    def of(cls, shared: Regression, keys: Keys, min_rows: int) -> Self | None:
        is_plain = isinstance(shared._learner, RecursiveLeastSquares)
        return cls(shared, keys, min_rows) if is_plain else None

    @property
    def _shared(self) -> RecursiveLeastSquares:
        """The pooled model's state."""
        return cast(RecursiveLeastSquares, self.pooled._learner)

    def _follow_design(self) -> None:
        if self._batch.design is not self.pooled._design:
            self._batch = self._batch.copy(self.pooled._design, slice(None), Batch)

    def _prepare(self, rows: Rows, owners: np.ndarray, count: int, in_order: bool) -> None:
        batch = self._batch
        if rows.design.time is not None:
            clocks = np.append(batch.counters["clock"], np.full(count - batch.count, -np.inf))
            batch.forgetting.check_times(rows, self._shared.clock, in_order, (owners, clocks))
        self._shared.check_room_for(rows)
        batch.check_room(rows.design, count, batch.longest_after(owners, len(rows)))
        self.pooled._adopt(rows.design)
        self._follow_design()
        self._batch.keep(owners, len(rows))
        self._shared.before_change(len(rows))

    def _learn_rows(self, rows: Rows, owners: np.ndarray) -> None:
        jobs = [partial(self._batch.collect, rows, owners), partial(self._shared.fold, rows)]
        threads.run_all(jobs, threads.thread_count(rows.numbers))

    def _replay_rows(self, rows: Rows, owners: np.ndarray) -> tuple[StudentT, StudentT]:
        results = np.empty((3, len(rows)))
        count = min(threads.thread_count(rows.numbers), _MOST_THREADS)
        jobs: list[Any] = self._batch.replay_jobs(rows, owners, results, count)
        pooled = threads.run_all([partial(self._shared.predict_then_learn, rows), *jobs], count)[0]
        return pooled, StudentT(*results)

    def _predict_rows(self, rows: Rows, owners: np.ndarray, noise: bool) -> StudentT:
        batch = self._batch
        known = np.flatnonzero(owners >= 0)
        owners, results = owners[known], np.full((3, len(rows)), np.nan)
        if len(known):
            if rows.design is not batch.design:
                needed, owners = np.unique(owners, return_inverse=True)
                batch = batch.copy(rows.design, needed, Batch)
            found = batch.predict_each(rows.take(known), owners, noise)
            results[:, known] = found.mean, found.scale, found.degrees_of_freedom
        return StudentT(*results)

    def _learn_one(self, row: Mapping[str, Any], y: Any, weight: Any, slot: int) -> bool:
        path, shared = self._batch.row_path, self._shared
        arguments = path.read(row, y, weight, slot)
        if not (arguments and shared.row_path.is_ready(arguments[-1], 0)):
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
