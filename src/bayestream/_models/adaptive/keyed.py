"""The adaptive filters of a `PerKey`, as one state with an axis for the keys."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from bayestream._core import undo
from bayestream._core.container import Arrays
from bayestream._core.schema import COUNT, Array, read_arrays
from bayestream._distributions.predictive import Predictive
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._jit import threads
from bayestream._jit.compiler import entry_point
from bayestream._models.adaptive import saving
from bayestream._models.adaptive.kernels import driver
from bayestream._models.adaptive.kernels.driver import Filter
from bayestream._models.adaptive.kernels.replay import LEARN, PREDICT, RESULTS, replay_each
from bayestream._models.adaptive.kernels.state import State
from bayestream._models.adaptive.model import Adaptive
from bayestream._models.adaptive.predictive import OnePiecewiseLogistic, predictive_of
from bayestream._models.per_key.batched import Batched
from bayestream._models.per_key.keys import Keys
from bayestream._models.per_key.members import check_room
from bayestream._models.per_key.separate import saved_models

_NO_PLACES = np.empty(0, bool), np.empty(0, np.intp)
# Room to undo a call is kept for the next one up to this size, since new memory is slow to touch.
_SPARE_BYTES = 2**27


@cache
def _replay_each() -> Callable[..., int]:
    matrix, values = np.empty((0, 0)), np.empty(0)
    block = np.empty(0, np.intp), matrix, np.empty(0, np.int8), values, values, matrix
    states = driver.new_state(1, True, 0, 1)
    return entry_point(replay_each, states, LEARN, states, *_NO_PLACES, *block)


class Adaptives(Batched[Adaptive]):
    def __init__(self, shared: Adaptive, keys: Keys, min_rows: int) -> None:
        super().__init__(shared, keys, min_rows)
        self._design = shared._design
        self._states = self._spare = self._no_states = self._new_states(0)

    def _new_states(self, count: int) -> State:
        design = self.shared._design
        return driver.new_state(design.size, design.has_intercept, self.shared.delay, count)

    def _prepare(self, rows: Rows, owners: np.ndarray, count: int, in_order: bool) -> None:
        self.shared._adopt(rows.design)
        design, room = self.shared._design, len(self._states.cursor)
        if design is self._design and count <= room:
            return
        check_room(self.keys, count, _bytes_of(self._new_states(1)))
        old = self._states.take(slice(len(self.keys)))
        if design is not self._design:
            old, self._spare = driver.widened(old, self._design, design), self._no_states
        self._design, self._states = design, self._new_states(max(count, len(self.keys) * 3 // 2))
        _assign(self._states.take(slice(len(self.keys))), old)

    def _replay_rows(self, rows: Rows, owners: np.ndarray) -> tuple[Predictive, Predictive]:
        results = np.full((len(rows), RESULTS), np.nan)
        copies, copied, places = self._room_to_undo(owners)

        def replay_share(share: range) -> None:
            in_share = np.where((places >= share.start) & (places < share.stop), owners, -1)
            for span, *block in rows.blocks():
                self._advance(copies, copied, places[span], in_share[span], *block, results[span])

        self.shared._filter.keep(len(rows))
        work = len(rows) * self.shared._filter.state.stacking.covariance.size
        count = threads.thread_count(work)
        # With the pooled model's job, that makes about two jobs for each thread.
        shares = threads.spans(len(copied), 2 * count - 1, shortest=len(copied) or 1)
        jobs: list[Any] = [partial(self.shared._replay, rows)]
        jobs += [partial(replay_share, share) for share in shares if share]
        return threads.run_all(jobs, count)[0], predictive_of(results)

    def _room_to_undo(self, owners: np.ndarray) -> tuple[State, np.ndarray, np.ndarray]:
        """The `copies`, `copied` and `places` of `replay_each`."""
        slots, places = np.unique(owners, return_inverse=True)
        copies, copied = self._spare, np.zeros(len(slots), dtype=bool)
        if len(copies.cursor) < len(slots):
            copies = self._new_states(len(slots))
        self._spare = self._no_states
        if _bytes_of(copies) <= _SPARE_BYTES:
            undo.on_success(partial(self._keep_spare, copies))
        undo.on_failure(partial(_put_back, self._states, slots, copies, copied))
        return copies, copied, places

    def _keep_spare(self, copies: State) -> None:
        if copies.size == self._states.size:
            self._spare = copies

    def _advance(self, copies: State, copied: np.ndarray, *arrays: np.ndarray) -> None:
        """Learn a block of rows, given as `replay_each` takes it."""
        while (done := _replay_each()(self._states, LEARN, copies, copied, *arrays)) >= 0:
            state = self._states.take(arrays[1][done - 1])
            _assign(state, driver.restarted(state, state.delay))
            arrays = tuple(array[done:] for array in arrays)

    def _predict_rows(self, rows: Rows, owners: np.ndarray, noise: bool) -> Predictive:
        states = self._states
        if rows.design is not self._design or states.delay:
            states, owners = self._ready(rows, owners)
        results = np.full((len(rows), RESULTS), np.nan)
        for span, *block in rows.blocks():
            _replay_each()(
                states, PREDICT, states, *_NO_PLACES, owners[span], *block, results[span]
            )
        return predictive_of(results, noise)

    def _ready(self, rows: Rows, owners: np.ndarray) -> tuple[State, np.ndarray]:
        """Copies of the rows' filters, with room for new levels and no row left waiting."""
        slots = np.unique(owners[owners >= 0])
        states = driver.widened(self._states.take(slots), self._design, rows.design)
        for at in range(len(slots) if states.delay else 0):
            state = states.take(at)
            _assign(state, Filter(state).current())
        return states, np.where(owners < 0, -1, np.searchsorted(slots, owners))

    def _learn_one(self, row: Mapping[str, Any], y: Any, weight: Any, slot: int) -> bool:
        block = driver.block_of(self.shared._reader, row, y, weight)
        if block is None:
            return False
        self.shared._learn_block(block)
        self._advance(self._states, *_NO_PLACES, np.array([slot]), *block, np.empty((1, RESULTS)))
        return True

    def _predict_one(self, row: Mapping[str, Any], noise: bool, slot: int) -> Predictive | None:
        block = driver.block_of(self.shared._reader, row)
        if block is None or not noise or self._states.delay:
            return None
        results = np.empty((1, RESULTS))
        states = self._states
        _replay_each()(states, PREDICT, states, *_NO_PLACES, np.array([slot]), *block, results)
        return OnePiecewiseLogistic(predictive_of(results))

    def copy_of(self, slot: int) -> Adaptive:
        model, state = self.shared._blank(), self._states.take(slot)
        model._design, model._rows = _of_levels_seen(self._design, state), self._test.rows(slot)
        model._filter = Filter(driver.narrowed(state, self._design, model._design))
        return model

    def _arrays(self) -> Arrays:
        rows = np.array([self._test.rows(slot) for slot in range(len(self.keys))], np.int64)
        return saving.arrays_of(self._states.take(slice(len(self.keys)))) | {"rows": rows}

    def _restore(self, arrays: Arrays) -> np.ndarray:
        self._design, count = self.shared._design, len(self.keys)
        check_room(self.keys, count, _bytes_of(self._new_states(1)))
        self._states = self._new_states(count)
        if "layouts" not in arrays:
            saving.restored(self._states, arrays)
            return read_arrays({"rows": Array(count, of=COUNT, dtype=np.int64)}, arrays)["rows"]
        # Format 1 has a model for each key, with a design of its own.
        rows = np.zeros(count, np.int64)
        for slot, model in enumerate(saved_models(self.shared, count, arrays)):
            state = driver.widened(model._filter.state, model._design, self._design)
            _assign(self._states.take(slot), state)
            rows[slot] = model.rows
        return rows


def _bytes_of(states: State) -> int:
    return sum(array.nbytes for array in states.arrays())


def _put_back(states: State, slots: np.ndarray, copies: State, copied: np.ndarray) -> None:
    for array, copy in zip(states.arrays(), copies.arrays(), strict=True):
        array[slots[copied]] = copy[np.flatnonzero(copied)]


def _assign(place: State, state: State) -> None:
    for array, values in zip(place.arrays(), state.arrays(), strict=True):
        array[...] = values


def _of_levels_seen(design: Design, state: State) -> Design:
    """The design without the levels that this filter has had in no row."""
    columns, stored = state.columns, state.waiting[state.queue(state.delay)]
    used = (columns["inverse_scale"] != 0) | (columns["last"] != 0) | (columns["centre"] != 0)
    used |= stored[:, : state.size].any(axis=0)
    levels = {
        name: tuple(level for level in design.levels[name] if level in seen)
        for name, seen in design.levels_in(used).items()
    }
    return replace(design, levels=levels)
