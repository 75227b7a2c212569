"""Each key's model as an object of its own, which serves for any kind of model."""

import copy
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np

from bayestream._core import undo
from bayestream._core.container import Arrays, json_as_array
from bayestream._core.schema import COUNT, Array, ListOf, MapOf, read_arrays, read_json
from bayestream._distributions.predictive import Patchwork, Predictive
from bayestream._formula import data_warnings
from bayestream._formula.columns import Column
from bayestream._formula.rows import read_rows
from bayestream._formula.table import Table
from bayestream._models import interface
from bayestream._models.base import AnyModel, Model
from bayestream._models.per_key.keys import Key, Keys, RowKeys, rows_by_code
from bayestream._models.per_key.members import check_room
from bayestream._models.per_key.pooling import Pooling
from bayestream._models.per_key.pooling_test import PoolingTest

# What a model takes in Python's objects, besides its arrays.
_OVERHEAD_BYTES = 4_096
# The rest of a layout is the model's to check.
_LAYOUTS = ListOf({"shapes": MapOf(ListOf(COUNT))})


class Separate(Pooling[Model]):
    """The pooled model gets each table first, and speaks for all keys of a bad row or value."""

    def __init__(self, shared: Model, keys: Keys, min_rows: int) -> None:
        super().__init__(shared, keys, min_rows)
        self._models: list[Model] = []

    def _new_model(self) -> Model:
        return interface.blank(self.shared, like=interface.describe(self.shared).design)

    def _check_room(self, keys: list[Key]) -> None:
        if new := self.keys.newcomers(keys):
            arrays = interface.contents(self._models[0] if self._models else self.shared)[1]
            each = _OVERHEAD_BYTES + sum(array.nbytes for array in arrays.values())
            check_room(self.keys, len(self._models) + len(new), each)
        undo.on_failure(partial(self._models.__delitem__, slice(len(self._models), None)))

    def _each_key(
        self, table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> Iterator[tuple[Model, np.ndarray, dict[str, Any]]]:
        """Each key's model, its rows, and their arguments. A new model is kept if it learns."""
        target = None if y is None else table.beside("y", y)
        for key, rows in keys.groups():
            slot = self.keys.slots.get(key)
            model = self._new_model() if slot is None else self._models[slot]
            given = None if target is None else target.take(rows)
            yield model, rows, {"data": table.take(rows), "y": given, "weight": weights.take(rows)}
            if slot is None and model.rows:
                self.keys.add([key])
                self._models.append(model)

    def _learn(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> np.ndarray:
        self._check_room(keys.labels)
        self.shared.learn(table, y, weight=weights)
        with data_warnings.muted():
            for model, _, arguments in self._each_key(table, y, weights, keys):
                model.learn(**arguments)
        return interface.outcomes(self.shared, table, y, weights)[0]

    def _replay(
        self, table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> tuple[np.ndarray, Predictive, Predictive]:
        self._check_room(keys.labels)
        pooled = self.shared.predict_then_learn(table, y, weight=weights)
        with data_warnings.muted():
            patches = [
                (rows, model.predict_then_learn(**arguments))
                for model, rows, arguments in self._each_key(table, y, weights, keys)
            ]
        targets = interface.outcomes(self.shared, table, y, weights)[0]
        return targets, pooled, Patchwork(len(table), patches)

    def _predict(self, table: Table, noise: bool, owners: np.ndarray) -> Predictive:
        read_rows(interface.describe(self.shared).design, table, every_level=False).check()
        patches = [
            (rows, self._models[slot].predict(table.take(rows), noise=noise))
            for slot, rows in rows_by_code(owners)
            if slot >= 0
        ]
        return Patchwork(len(table), patches)

    def _predict_one(self, row: Mapping[str, Any], noise: bool, slot: int) -> Predictive:
        return self._models[slot].predict_one(row, noise=noise)

    def copy_of(self, slot: int) -> Model:
        return copy.deepcopy(self._models[slot])

    def replace(
        self, pooled: Model, own: list[Model], places: np.ndarray, added: PoolingTest
    ) -> None:
        """Take on models that learned more rows elsewhere. Their keys have been added."""
        self.shared = pooled
        models = dict(enumerate(self._models)) | dict(zip(places.tolist(), own, strict=True))
        self._models = [models[slot] for slot in range(len(self.keys))]
        self._test.prepare(len(self.keys), places)
        self._test.absorb(added, places)

    def _absorb(self, other: Self, places: np.ndarray) -> None:
        new = [self._new_model() for _ in range(len(self.keys) - len(self._models))]
        self._models = self._models + new
        for place, model in zip(places.tolist(), other._models, strict=True):
            interface.merge_into(self._models[place], model, is_part=True)

    def _arrays(self) -> Arrays:
        """Arrays of one name are joined end to end, and headers that are alike are kept once."""
        layouts: dict[str, int] = {}
        counts = np.empty((len(self._models), 3), dtype=np.int64)
        parts = defaultdict(list)
        for slot, model in enumerate(self._models):
            header, arrays = interface.contents(model)
            layout = {name: header[name] for name in ("design", "skipped_by_column", "state")}
            layout["shapes"] = {name: array.shape for name, array in arrays.items()}
            kept = layouts.setdefault(json.dumps(layout), len(layouts))
            counts[slot] = kept, model.rows, model.skipped
            for name, array in arrays.items():
                parts[name].append(array.ravel())
        joined = {f"joined.{name}": np.concatenate(pieces) for name, pieces in parts.items()}
        return joined | {"counts": counts, "layouts": json_as_array(list(map(json.loads, layouts)))}

    def _restore(self, arrays: Arrays) -> np.ndarray:
        self._models = list(saved_models(self.shared, len(self.keys), arrays))
        return np.array([model.rows for model in self._models])


def saved_models(template: AnyModel, count: int, arrays: Arrays) -> Iterator[AnyModel]:
    """The models that `Separate` saved."""
    layouts = read_json(_LAYOUTS, arrays["layouts"], "list of layouts")
    # Each key's layout, its rows and those that it skipped.
    fields = [COUNT._replace(most=len(layouts) - 1), COUNT, COUNT]
    counts = read_arrays({"counts": Array(count, of=fields, dtype=np.int64)}, arrays)["counts"]
    used: dict[str, int] = defaultdict(int)
    for kept, rows, skipped in counts.tolist():
        own = {}
        for name, shape in layouts[kept]["shapes"].items():
            start, used[name] = used[name], used[name] + math.prod(shape)
            own[name] = arrays[f"joined.{name}"][start : used[name]].reshape(shape)
        header = layouts[kept] | {"rows": rows, "skipped": skipped}
        yield interface.restored(interface.blank(template), header, own)
