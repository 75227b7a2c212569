"""Each key's model as an object of its own, which serves for any kind of model."""

import copy
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from bayestream._core import undo
from bayestream._core.container import Arrays, json_as_array
from bayestream._core.renumbering import renumbering_rows
from bayestream._core.schema import COUNT, Array, ListOf, MapOf, read_arrays, read_json
from bayestream._distributions.predictive import Patchwork, Predictive
from bayestream._formula import data_warnings
from bayestream._formula.columns import Column
from bayestream._formula.rows import read_rows
from bayestream._formula.table import Table
from bayestream._models import interface
from bayestream._models.base import AnyModel, merge_into
from bayestream._models.description import Outcome
from bayestream._models.per_key.keys import Key, Keys, RowKeys, rows_by_code
from bayestream._models.per_key.members import check_room
from bayestream._models.per_key.pooling import Pooling
from bayestream._models.per_key.pooling_test import PoolingTest
from bayestream._models.row_model import RowModel

Result = TypeVar("Result")

# What a model takes in Python's objects, besides its arrays.
_OVERHEAD_BYTES = 4_096
# The rest of a layout is the model's to check.
_LAYOUTS = ListOf({"shapes": MapOf(ListOf(COUNT))})


class Separate(Pooling[RowModel]):
    """The pooled model gets each table first, so an error or a warning is of the whole table."""

    def __init__(self, shared: RowModel, keys: Keys, min_rows: int) -> None:
        super().__init__(shared, keys, min_rows)
        self._models: dict[int, RowModel] = {}
        self._has_targets = shared._description().outcome is not Outcome.NOTHING

    def _has_model(self, slot: int) -> bool:
        return slot in self._models

    def _model(self, slot: int) -> RowModel:
        """A key's, to read."""
        return self._models[slot]

    def _model_to_change(self, slot: int) -> RowModel:
        return self._models[slot]

    def _new_models(self) -> Iterator[RowModel]:
        """Blank models that take each column as the pooled one does.

        They start from one design, so what is cached for a design is worked out only once.
        """
        design = interface.blank(self.shared, like=self.shared._design)._design
        while True:
            model = self.shared._blank()
            model._adopt(design)
            yield model

    def _check_room(self, keys: list[Key]) -> None:
        if new := self.keys.newcomers(keys):
            arrays = (self._model(0) if len(self.keys) else self.shared)._state()[1]
            each = _OVERHEAD_BYTES + sum(array.nbytes for array in arrays.values())
            check_room(self.keys, len(self.keys) + len(new), each)
            undo.keep_items(self._models, range(len(self.keys), len(self.keys) + len(new)))

    def _teach_each(
        self, verb: Callable[..., Result], table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> list[tuple[np.ndarray, Result]]:
        """Give `verb` each key's model, rows, `y` and weights. A new one is kept if it learns.

        Returns:
            The positions of each key's rows, and the result.
        """
        target = None if y is None else table.beside("y", y)
        new_models, results = self._new_models(), []
        for key, rows in keys.groups():
            slot = self.keys.slots.get(key)
            model = next(new_models) if slot is None else self._model_to_change(slot)
            given = (
                table.take(rows),
                None if target is None else target.take(rows),
                weights.take(rows),
            )
            with data_warnings.muted(), renumbering_rows(rows.item):
                results.append((rows, verb(model, *given)))
            if slot is None and model.rows:
                self._models[len(self.keys)] = model
                self.keys.add([key])
        return results

    def _learn(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> np.ndarray:
        self._check_room(keys.labels)
        self.shared.learn(table, y, weight=weights)
        # Under a user's likelihood there is no target, but a key's rows must still be counted.
        zeros = np.full(len(table), np.nan)
        for rows, learned in self._teach_each(_count_learned, table, y, weights, keys):
            zeros[rows[:learned]] = 0.0
        return self.shared._outcomes(table, y, weights)[0] if self._has_targets else zeros

    def _learn_row(
        self, row: Mapping[str, Any], table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> np.ndarray:
        if not self._has_targets:
            return self._learn(table, y, weights, keys)
        self._check_room(keys.labels)
        # The table lacks the columns that a `.` must not take.
        inputs = {name: row[name] for name in row.keys() if str(name) in table}  # noqa: SIM118
        target = None if y is None else y[0]
        self.shared._learn_row(inputs, target, weights)

        def learn(model: RowModel, *_: Any) -> None:
            with model._changing():
                model._learn_row(inputs, target, weights)

        self._teach_each(learn, table, y, weights, keys)
        return self.shared._outcomes(table, y, weights)[0]

    def _replay(
        self, table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> tuple[np.ndarray, Predictive, Predictive]:
        self._check_room(keys.labels)
        pooled = self.shared.predict_then_learn(table, y, weight=weights)
        patches = self._replay_each(table, y, weights, keys)
        targets = self.shared._outcomes(table, y, weights)[0]
        return targets, pooled, Patchwork(len(table), patches)

    def _replay_each(
        self, table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> list[tuple[np.ndarray, Predictive]]:
        """The keys' own predictions, each with the positions of its rows."""
        return self._teach_each(_replayed, table, y, weights, keys)

    def _predict(self, table: Table, noise: bool, owners: np.ndarray) -> Predictive:
        read_rows(self.shared._design, table, every_level=False).check()
        patches = [
            (rows, self._model(slot).predict(table.take(rows), noise=noise))
            for slot, rows in rows_by_code(owners)
            if slot >= 0
        ]
        return Patchwork(len(table), patches)

    def _predict_one(self, row: Mapping[str, Any], noise: bool, slot: int) -> Predictive:
        return self._model(slot).predict_one(row, noise=noise)

    def copy_of(self, slot: int) -> RowModel:
        return copy.deepcopy(self._model(slot))

    def replace(
        self, pooled: RowModel, own: list[RowModel], places: np.ndarray, added: PoolingTest
    ) -> None:
        """Take on models that learned more rows elsewhere. Their keys have been added."""
        self.shared = pooled
        self._models = self._models | dict(zip(places.tolist(), own, strict=True))
        self._test.absorb(added, places, len(self.keys))

    def _absorb(self, other: Self, places: np.ndarray) -> None:
        new = self._new_models()
        for slot, place in enumerate(places.tolist()):
            if not self._has_model(place):
                undo.keep_items(self._models, [place])
                self._models[place] = next(new)
            merge_into(self._model_to_change(place), other._model(slot), is_part=True)

    def _arrays(self) -> Arrays:
        """Arrays of one name are joined end to end, and headers that are alike are kept once."""
        layouts: dict[str, int] = {}
        counts = np.empty((len(self.keys), 3), dtype=np.int64)
        parts = defaultdict(list)
        for slot, model in enumerate(map(self._model, range(len(self.keys)))):
            header, arrays = model._contents()
            layout = {name: header[name] for name in ("design", "skipped_by_column", "state")}
            layout["shapes"] = {name: array.shape for name, array in arrays.items()}
            kept = layouts.setdefault(json.dumps(layout), len(layouts))
            counts[slot] = kept, model.rows, model.skipped
            for name, array in arrays.items():
                parts[name].append(array.ravel())
        joined = {f"joined.{name}": np.concatenate(pieces) for name, pieces in parts.items()}
        return joined | {"counts": counts, "layouts": json_as_array(list(map(json.loads, layouts)))}

    def _restore(self, arrays: Arrays) -> np.ndarray:
        self._models = dict(enumerate(saved_models(self.shared, len(self.keys), arrays)))
        return np.array([model.rows for model in self._models.values()])


def _count_learned(model: RowModel, table: Table, y: Any, weights: Column) -> int:
    before = model.rows
    return model.learn(table, y, weight=weights).rows - before


def _replayed(model: RowModel, table: Table, y: Any, weights: Column) -> Predictive:
    return model.predict_then_learn(table, y, weight=weights)


def saved_models(template: AnyModel, count: int, arrays: Arrays) -> Iterator[AnyModel]:
    """The models that `Separate` saved."""
    layouts = read_json(_LAYOUTS, arrays["layouts"], "list of layouts")
    # Each key's layout, its rows and those that it skipped.
    fields = [COUNT._replace(most=len(layouts) - 1), COUNT, COUNT]
    counts = read_arrays({"counts": Array(count, of=fields, dtype=np.int64)}, arrays)["counts"]
    used: dict[str, int] = defaultdict(int)
    for kept, rows, skipped in counts.tolist():
        parts = {}
        for name, shape in layouts[kept]["shapes"].items():
            start, used[name] = used[name], used[name] + math.prod(shape)
            parts[name] = arrays[f"joined.{name}"][start : used[name]].reshape(shape)
        header = layouts[kept] | {"rows": rows, "skipped": skipped}
        yield interface.restored(template._blank(), header, parts)
