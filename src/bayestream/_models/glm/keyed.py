"""The GLMs of a `PerKey`, which are only arrays for as long as they just replay a few rows."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from bayestream._core import undo
from bayestream._distributions.predictive import Predictive
from bayestream._formula import data_warnings
from bayestream._formula.columns import Column
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table
from bayestream._jit import threads
from bayestream._linear.kernels.layout import CHUNK
from bayestream._models.glm.conditional import may_be_conditioned_on
from bayestream._models.glm.irls import COMMON
from bayestream._models.glm.sketch import Sketch
from bayestream._models.glm.stream import Stream
from bayestream._models.glm.young import Young, replay_together
from bayestream._models.per_key.keys import Key, Keys, RowKeys
from bayestream._models.per_key.separate import Separate
from bayestream._models.row_model import RowModel

# From this many rows on, a key's fits are too rare to be worth making together.
_MOST_YOUNG_ROWS = 4_096
# Numbers in the rows of the keys that are replayed together: 8 MiB.
_STACKED_NUMBERS = 2**20
# A young row costs about as much as this many numbers of an ordinary job.
_WORK_OF_A_ROW = 256


class GLMs(Separate):
    """A key is `Young` until it grows, or is taught in any other way than a table's replay.

    That is for the models that `stacked` can fit. Whatever else is asked of such a key is answered
    by a `GLM` that is made from its arrays.
    """

    shared: Any

    def __init__(self, shared: Any, keys: Keys, min_rows: int) -> None:
        super().__init__(shared, keys, min_rows)
        self._young: dict[int, Young] = {}
        design = shared._design
        has_more = design.formula.has_smooths or design.formula.groups or design.is_clustered
        is_default = shared._prior == "auto" and design.missing == "skip" and design.time is None
        self._may_be_young = (
            shared._family.is_canonical and is_default and not (has_more or shared._forgets)
        )

    def _has_model(self, slot: int) -> bool:
        return slot in self._models or slot in self._young

    def _model(self, slot: int) -> RowModel:
        if slot not in self._models:
            # It must not outlast rows of the call in hand, if those are taken back.
            undo.keep_items(self._models, [slot])
            self._models[slot] = self._grown(self._young[slot])
        return self._models[slot]

    def _model_to_change(self, slot: int) -> RowModel:
        model = self._model(slot)
        if slot in self._young:
            undo.keep_items(self._young, [slot])
            del self._young[slot]
        return model

    def _grown(self, young: Young) -> RowModel:
        rows, model = _with_own_levels(young.rows), self.shared._blank()
        rows.check()
        complete, fitted = np.flatnonzero(rows.status == COMPLETE), young.starts.shape[1]
        sketch = Sketch.empty(model._stream.sketch.settings, rows.design)
        sketch = sketch.with_rows(rows.take(complete[:fitted])).starting_from(young.starts, 0.0)
        waiting = (rows.take(complete[fitted:]),) if len(complete) > fitted else ()
        model._design, model._stream = rows.design, Stream(sketch, waiting, is_rough=True)
        with data_warnings.muted():
            model._count(rows)
        grown: RowModel = model
        return grown

    def _learn_one(self, row: Mapping[str, Any], y: Any, weight: Any, slot: int) -> bool:
        model: Any = self._model_to_change(slot)
        pooled, clock = self.shared, model._stream.clock
        if not model._learn_quickly(row, y, weight):
            return False
        try:
            if not pooled._learn_quickly(row, y, weight):
                with pooled._changing():
                    pooled._learn_row(row, y, weight)
        except BaseException:
            model._stream.take_back(clock)
            model._rows -= 1
            raise
        return True

    def _replay_each(
        self, table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> list[tuple[np.ndarray, Predictive]]:
        design, family = self.shared._design, self.shared._family
        levels = max(map(len, design.levels.values()), default=0)
        is_plain = self._may_be_young and not may_be_conditioned_on(family, levels)
        if not (is_plain and 0 < design.size < CHUNK and len(table)):
            return super()._replay_each(table, y, weights, keys)
        rows = self.shared._read(table, (y, weights))
        rows.check()
        found = self._replay_young(rows, keys)
        if not found:
            return super()._replay_each(table, y, weights, keys)
        positions, predictors = map(np.hstack, zip(*found, strict=True))
        codes = keys.codes.copy()
        codes[positions] = -1
        others = super()._replay_each(table, y, weights, keys._replace(codes=codes))
        predictive = self.shared._family.predict(predictors, np.zeros(COMMON), noise=True)
        return [(positions, predictive), *others]

    def _replay_young(self, rows: Rows, keys: RowKeys) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each key that stays young, the positions of its rows and their predictors."""
        layout, inputs = rows.take(np.empty(0, np.intp)), rows.as_numbers()
        if not (chosen := list(self._candidates(rows, keys, layout))):
            return []
        models = [model for _, _, model in chosen]
        new = [inputs[:, positions] for _, positions, _ in chosen]
        count = threads.thread_count(_WORK_OF_A_ROW * len(rows))
        held = len(rows) + sum(model.inputs.shape[1] for model in models)
        parts = min(max(count, held * rows.design.size // _STACKED_NUMBERS), len(models))
        jobs = [
            partial(replay_together, self.shared._family, layout, models[at::parts], new[at::parts])
            for at in range(parts)
        ]
        results: list[tuple[Young, np.ndarray] | None] = [None] * len(chosen)
        for at, part in enumerate(threads.run_all(jobs, count)):
            results[at::parts] = part
        kept = [(given, found) for given, found in zip(chosen, results, strict=True) if found]
        self.keys.add([key for (key, _, _), _ in kept if key not in self.keys.slots])
        changed = {self.keys.slots[key]: model for (key, _, _), (model, _) in kept}
        undo.keep_items(self._young, changed)
        self._young.update(changed)
        for slot in changed:
            self._models.pop(slot, None)
        return [(positions, predictors) for (_, positions, _), (_, predictors) in kept]

    def _candidates(
        self, rows: Rows, keys: RowKeys, layout: Rows
    ) -> Iterable[tuple[Key, np.ndarray, Young]]:
        """The keys that may stay young, each with the positions of its rows and its model."""
        is_complete, blank = rows.status == COMPLETE, Young.blank(layout)
        learning = set(keys.among(is_complete))
        # A sketch does not hold a row of no weight.
        weightless = set(keys.among(is_complete & (rows.weights == 0)))
        for key, positions in keys.groups():
            slot = self.keys.slots.get(key)
            model = (blank if key in learning else None) if slot is None else self._young.get(slot)
            if model is None or key in weightless:
                continue
            if model.inputs.shape[1] + len(positions) < _MOST_YOUNG_ROWS:
                yield key, positions, model.under(layout)


def _with_own_levels(rows: Rows) -> Rows:
    """The rows under a design that has no other key's levels."""
    design, levels = rows.design, {}
    for name, labels in design.levels.items():
        codes = rows.inputs[position := design.inputs.position_of_codes(name)].array
        used = np.unique(codes[codes >= 0])
        levels[name] = tuple(labels[code] for code in used.astype(np.intp))
        rows = rows.with_input(position, np.searchsorted(used, codes) + 0 * codes)
    if levels == design.levels:
        return rows
    return Rows(replace(design, levels=levels), rows.inputs, len(rows))
