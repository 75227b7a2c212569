"""Plain regressions that share a design and settings, side by side in the kernels' arrays."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from bayestream._core import undo
from bayestream._distributions.student import StudentT
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._jit import threads
from bayestream._linear.columns import columns_of
from bayestream._linear.kernels import predict, rls, summaries
from bayestream._linear.kernels.layout import UNBUILT, WIDENED, Parameters, Scratch, States
from bayestream._linear.prior import LinearPrior
from bayestream._linear.solution import with_offsets
from bayestream._linear.widening import Widening
from bayestream._linear.workspace import (
    fold_size,
    new_factors,
    new_scratch,
    new_states,
    state_bytes,
)
from bayestream._models.forgetting import Forgetting
from bayestream._models.memory import check_bytes
from bayestream._models.regression.row_path import RowPath

AnyBatch = TypeVar("AnyBatch", bound="Batch")


# Rows that each of many models holds back; more would fold faster but take more memory.
_HELD_BY_EACH = 16
# Numbers in the rows that are sorted by model at a time, which few enough stay in the cache.
_SORTED_NUMBERS = 2**20


class Batch:
    """The models' state, and the kernels' view of it.

    Methods take `owners`: for each row the position of its model, or -1 for none.

    Attributes:
        count: How many of the states are in use.
    """

    def __init__(
        self, prior: LinearPrior, forgetting: Forgetting, design: Design, count: int = 0
    ) -> None:
        self.prior, self.forgetting, self.design, self.count = prior, forgetting, design, count
        self.states = new_states(design, self.count, self._held_rows(design, 0))

    @cached_property
    def parameters(self) -> Parameters:
        ageing = self.forgetting.fade, self.forgetting.event_half_life, self.forgetting.window
        return self.prior.parameters(self.design, *ageing)

    @cached_property
    def scratch(self) -> Scratch:
        """For calls that change the batch. Those that only read it bring their own."""
        return self.new_scratch()

    @cached_property
    def row_path(self) -> RowPath:
        return RowPath(self.design, self.forgetting, self.states, self.parameters, self.scratch)

    def new_scratch(self) -> Scratch:
        window = self.forgetting.window
        folded = (
            min(window, fold_size(self.design, 8, 256)) if window else self.states.held.shape[1]
        )
        return new_scratch(self.design, folded)

    @property
    def counters(self) -> np.ndarray:
        return self.states.counters[: self.count]

    def _held_rows(self, design: Design, rows: int) -> int:
        """How many raw rows each model needs room for, if the longest model has this many rows."""
        if window := self.forgetting.window:
            return min(window, 1 << max(rows - 1, _HELD_BY_EACH - 1).bit_length())
        return self._held_back(design)

    def _held_back(self, design: Design) -> int:
        """How many rows wait to be folded together."""
        return _HELD_BY_EACH

    def longest_after(self, owners: np.ndarray | None, rows: int) -> int:
        """An upper bound on any model's rows after these, if that matters: under a window."""
        if not self.forgetting.window:
            return 0
        if owners is None:
            return int(self.counters["rows"].max(initial=0)) + rows
        models, added = np.unique(owners[owners >= 0], return_counts=True)
        old = models < self.count
        added[old] += self.counters["rows"][models[old]]
        return int(added.max(initial=0))

    def check_room(self, design: Design, count: int, longest: int) -> None:
        held = self._held_rows(design, longest)
        if self.forgetting.window:
            held = max(held, self.states.held.shape[1])
        what = f"{count:,} models" if count > 1 else "a window"
        check_bytes(count * state_bytes(design, held), f"Keeping {what} of {design.size:,} columns")

    def keep(self, owners: np.ndarray | None, rows: int) -> None:
        """Tell `undo` of all that so many rows, or a merge, can change of their owners' states."""
        undo.keep_attributes(self)
        states, (capacity, room) = self.states, self.states.held.shape[:2]
        if owners is None or len(owners) >= capacity:
            models = np.arange(capacity)
        else:
            models = np.unique(owners[(owners >= 0) & (owners < capacity)])
        undo.keep_arrays((states.counters, states.summaries, states.posterior), models)
        if window := self.forgetting.window:
            # Only the next places of each ring are written.
            most = (
                rows if owners is None else np.unique(owners, return_counts=True)[1].max(initial=0)
            )
            steps = states.counters["rows"][models, None] + np.arange(min(most, room))
            places = np.minimum(steps % window, room - 1)
        else:
            places = np.arange(states.counters["held"][models].max(initial=0))
        undo.keep_arrays(
            (states.held, states.held_weights.swapaxes(1, 2)), (models[:, None], places)
        )

    def _make_room(self, rows: Rows, owners: np.ndarray | None) -> None:
        count = self.count if owners is None else max(self.count, int(owners.max(initial=-1)) + 1)
        self.reserve(count, self.longest_after(owners, len(rows)))

    def reserve(self, count: int, longest: int) -> None:
        """Have this many models in use, with room in their windows for the longest."""
        capacity, room = self.states.held.shape[:2]
        held = max(room, self._held_rows(self.design, longest))
        if count > capacity or held > room:
            grown = new_states(self.design, max(count, 2 * capacity * (count > capacity)), held)
            for old, new in zip(self.states, grown, strict=True):
                used = old[: self.count]
                new[tuple(map(slice, used.shape))] = used
            self.states = grown
            vars(self).pop("row_path", None)
        self.count = count

    def clear(self, count: int, longest: int, held: int) -> None:
        """Have just this many empty models, with room for the longest and to hold so many rows."""
        self.count, held = count, max(held, self._held_rows(self.design, longest))
        self.states = new_states(self.design, count, held)

    def copy(self, design: Design, chosen: slice | np.ndarray, kind: type[AnyBatch]) -> AnyBatch:
        """A new batch of the chosen models, under this design or a wider one."""
        old = States(*(array[: self.count][chosen] for array in self.states))
        twin = kind(self.prior, self.forgetting, design)
        filled = int(old.counters["held"].max(initial=0))
        twin.clear(len(old.counters), int(old.counters["rows"].max(initial=0)), filled)
        new = twin.states
        new.counters[:] = old.counters
        new.held_weights[..., :filled] = old.held_weights[..., :filled]
        widening = Widening(self.design, design)
        widening.copy_rows(old.held[:, :filled], new.held[:, :filled])
        widening.copy_summaries(old.summaries, new.summaries)
        widening.copy_posteriors(old.posterior, new.posterior)
        if design is not self.design:
            # Without weight, a pivot of zero does not tell a new column from an old one.
            is_kept = (old.counters["built"] != UNBUILT) & (old.counters["weight"] > 0)
            new.counters["built"] = np.where(is_kept, WIDENED, UNBUILT)
        if not widening.keeps_order:
            new.counters["refit_after"] = 0
        return twin

    def refresh(self, models: np.ndarray) -> None:
        """Make these models' posterior factors fit to use. No answer changes by it."""
        if len(models):
            fixed = columns_of(self.design), self.parameters, self.new_scratch()
            rls.refresh_each(self.states, models, *fixed)

    def factors(self) -> np.ndarray:
        """A copy of each model's whole summary, in true weights."""
        counters, factors = self.counters, new_factors(self.design, self.count)
        if counters["held"].any() or (counters["summary_unit"] != 1).any():
            window, columns = self.forgetting.window, columns_of(self.design)
            summaries.summarise_each(self.states, columns, window, factors, self.new_scratch())
        else:
            factors[:] = self.states.summaries[: self.count]
        return factors

    def add_factors(self, factors: np.ndarray, places: np.ndarray, clocks: np.ndarray) -> None:
        """Merge in summaries of this design, which stand at their own clocks."""
        counters, forgetting = self.counters, self.forgetting
        if forgetting.event_half_life:
            self.states.summaries[: self.count] = self.factors()
            counters["held"], counters["summary_unit"] = 0, 1.0
        earlier = counters["clock"][places]
        fadings = np.column_stack(
            [forgetting.factors(earlier, clocks), forgetting.factors(clocks, earlier)]
        )
        columns = columns_of(self.design)
        summaries.merge_each(self.states.summaries, places, factors, fadings, columns, self.scratch)
        counters["clock"][places] = np.maximum(earlier, clocks)
        counters["refit_after"][places] = 0

    def absorb(self, other: "Batch", places: np.ndarray) -> None:
        """Merge each model of another batch, no wider in design, into the one at its place."""
        factors = other.factors()
        if other.design.size != self.design.size or other.design.blocks != self.design.blocks:
            narrow, factors = factors, new_factors(self.design, other.count)
            Widening(other.design, self.design).copy_summaries(narrow, factors)
        self.add_factors(factors, places, other.counters["clock"])
        self.counters["rows"][places] += other.counters["rows"]

    def collect(self, rows: Rows, owners: np.ndarray | None) -> None:
        """Absorb rows that have been checked."""
        self._make_room(rows, owners)
        columns, states = columns_of(self.design), self.states
        for block in rows.blocks():
            parts = _owners_of(owners, block.rows), *block[1:]
            summaries.collect(states, columns, self.parameters, *parts, self.scratch)

    def _replay(self, rows: Rows, owners: np.ndarray | None, scratch: Scratch) -> StudentT:
        results, columns = np.empty((3, len(rows))), columns_of(self.design)
        for block in rows.blocks():
            parts = _owners_of(owners, block.rows), *block[1:], results, block.rows.start
            rls.replay(self.states, columns, self.parameters, *parts, scratch)
        return with_offsets(results, rows)

    def replay_jobs(
        self, rows: Rows, owners: np.ndarray, results: np.ndarray, count: int
    ) -> list[Callable[[], None]]:
        """Jobs that together `replay` many models into `results`, and may run side by side."""
        self._make_room(rows, owners)
        size = max(_SORTED_NUMBERS // len(rows.inputs), 1)
        # NumPy sorts the narrowest whole numbers in linear time.
        narrow = (owners + 1).astype(np.min_scalar_type(self.count))

        def work(models: range) -> None:
            scratch = self.scratch if count == 1 else self.new_scratch()
            chosen = np.flatnonzero((narrow >= models.start) & (narrow <= models.stop - 1))
            for start in range(0, len(chosen), size):
                # A model's rows are brought together, so that it stays in the cache.
                part = chosen[start : start + size]
                order = part[np.argsort(narrow[part], kind="stable")]
                found = self._replay(rows.take(order), owners[order], scratch)
                results[0, order], results[1, order] = found.mean, found.scale
                results[2, order] = found.degrees_of_freedom

        shares = threads.spans(self.count + 1, count, shortest=1)
        return [partial(work, share) for share in shares if share]

    def predict_each(self, rows: Rows, owners: np.ndarray, noise: bool) -> StudentT:
        """Predict each row exactly by its owner, aged to the row's time if that is later."""
        fadings = np.ones(len(rows))
        if self.forgetting.event_half_life:
            fadings = self.forgetting.factors(self.counters["clock"][owners], rows.times)
        # Equal owners and ages are brought together, to be solved once.
        order = np.lexsort((fadings, owners))
        owners, fadings, results = owners[order], fadings[order], np.empty((3, len(rows)))
        fixed, scratch = (self.states, columns_of(self.design), self.parameters), self.new_scratch()
        for block in rows.take(order).blocks(fold_size(self.design)):
            parts = owners[block.rows], fadings[block.rows], block.matrix, block.status
            predict.predict_each(*fixed, *parts, noise, results, block.rows.start, scratch)
        results[:, order] = results.copy()
        return with_offsets(results, rows)


def _owners_of(owners: np.ndarray | None, rows: slice) -> np.ndarray:
    return np.zeros(rows.stop - rows.start, dtype=np.intp) if owners is None else owners[rows]
