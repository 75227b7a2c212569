"""Reading the same rows several times for a model of each key, if the inner model asks for that."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayestream._core.renumbering import renumbering_rows
from bayestream._formula import data_warnings
from bayestream._formula.table import Table, as_table
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream._models.description import Passes
from bayestream._models.per_key.keys import Key, KeyedTable, Keys
from bayestream._models.per_key.pooling_test import PoolingTest

# Stands for the pooled model among the keys, none of which is empty.
POOLED: Key = ()


@dataclass
class Census:
    """What the first pass notes besides the models' parts: the keys, and their targets' moments."""

    keys: Keys
    test: PoolingTest = field(default_factory=lambda: PoolingTest(min_rows=0))
    recount: Counter[str] = field(default_factory=Counter)

    def add(self, rows: KeyedTable, targets: np.ndarray) -> None:
        self.keys.add(self.keys.newcomers(rows.keys.among(~np.isnan(targets))))
        owners = self.keys.owners(rows.keys)
        self.test.prepare(len(self.keys), owners)
        self.test.add(owners, targets, rows.weights.array)
        self.recount.update(rows.recount)

    def absorb(self, other: "Census") -> None:
        places = self.keys.admit(other.keys)
        self.test.absorb(other.test, places, len(self.keys))
        self.recount.update(other.recount)


@dataclass
class Part:
    """Each model's own part of a pass."""

    census: Census
    each: dict[Key, Any] = field(default_factory=dict)


class KeyedPasses:
    """See `Passes`. Every key's model has passes of its own, and leaves when they are over.

    Args:
        model: The `PerKey`, which nothing else may change.
        pooled: The passes of its pooled model.
        split: Finds the keys of a table, given its weight.
        finish: Gives the new `PerKey`, from the new models and the census.
    """

    def __init__(
        self,
        model: Model,
        pooled: Passes,
        split: Callable[[Table, Any], KeyedTable],
        finish: Callable[[dict[Key, Model], Census], Model],
    ) -> None:
        self._model, self._split, self._finish = model, split, finish
        self._reading: dict[Key, Passes] = {POOLED: pooled}
        self._finished: dict[Key, Model] = {}
        self._census: Census | None = None

    def _passes_of(self, key: Key) -> Passes:
        if key not in self._reading:
            passes = interface.member(self._model, key)._passes()
            assert passes is not None
            self._reading[key] = passes
        return self._reading[key]

    def _new_part(self) -> Part:
        return Part(Census(Keys(interface.describe(self._model).keys)))

    def read(self, part: Part | None, data: Any, weight: Any) -> Part:
        part, table = part or self._new_part(), as_table(data)
        rows = self._split(table, weight)
        # The pooled model goes first, so that an error names the row of the whole table.
        if POOLED not in self._finished:
            self._read_into(part, POOLED, rows.table, rows.weights)
        if self._census is None:
            part.census.keys.note_types(table)
            part.census.add(rows, self._model._outcomes(table, None, weight)[0])
        with data_warnings.muted():
            for key, at in rows.keys.groups():
                if key not in self._finished:
                    with renumbering_rows(at.item):
                        self._read_into(part, key, rows.table.take(at), rows.weights.take(at))
        return part

    def _read_into(self, part: Part, key: Key, table: Table, weights: Any) -> None:
        part.each[key] = self._passes_of(key).read(part.each.get(key), table, weights)

    def combine(self, first: Part, second: Part) -> Part:
        first.census.absorb(second.census)
        for key, theirs in second.each.items():
            is_shared = key in first.each
            first.each[key] = (
                self._passes_of(key).combine(first.each[key], theirs) if is_shared else theirs
            )
        return first

    def advance(self, total: Part | None) -> Model | None:
        total = total or self._new_part()
        self._census = self._census or total.census
        for key in [*(self._reading | total.each)]:
            if (model := self._passes_of(key).advance(total.each.get(key))) is not None:
                self._finished[key] = model
                del self._reading[key]
        return None if self._reading else self._finish(self._finished, self._census)
