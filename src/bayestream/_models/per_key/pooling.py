"""Keys that fall back on a pooled model until they have enough rows, or rows that contradict it."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayestream._core.container import Arrays
from bayestream._distributions.predictive import Predictive, is_bounded, reported, take, with_rows
from bayestream._formula.columns import Column
from bayestream._formula.table import Table, one_row
from bayestream._models.base import merge_into
from bayestream._models.description import Outcome
from bayestream._models.per_key.keys import Keys, RowKeys, rows_by_code
from bayestream._models.per_key.members import Member, Members
from bayestream._models.per_key.pooling_test import OWN, UNDECIDED, PoolingTest

if TYPE_CHECKING:
    import pandas as pd

# Stands for the pooled model among the keys' slots, where -1 stands for no model.
_POOLED_SLOT = -2
# A young key's own interval of this level must leave out the pool's mean to contradict it.
_CONTRADICTING_LEVEL = 0.99


class Pooling(Members[Member]):
    """Chooses who answers for each row. `shared` is the pooled model, which learns every row.

    A subclass keeps the keys' own models. Its hooks that learn teach the pooled model too, and
    return the rows' targets, with NaN for a row that was not learned.
    """

    def __init__(self, shared: Member, keys: Keys, min_rows: int) -> None:
        super().__init__(shared, keys)
        self._test = PoolingTest(min_rows)
        self._answers = 0
        description = shared._description()
        self._plain_target = None if description.transformed_target else description.target or ""
        # The mean of a few counts or yes/no outcomes is too far from Normal to be judged so.
        self._judges_means = description.outcome is Outcome.NUMBER

    @classmethod
    def of(cls, shared: Member, keys: Keys, min_rows: int) -> Self | None:
        return cls(shared, keys, min_rows)

    @abstractmethod
    def _learn(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> np.ndarray: ...

    @abstractmethod
    def _learn_row(
        self, row: Mapping[str, Any], table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> np.ndarray:
        """Learn it as a replay would, so that no model has to refit before the next row."""

    @abstractmethod
    def _replay(
        self, table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> tuple[np.ndarray, Predictive, Predictive]:
        """The targets, the pooled model's predictions, and those of each row's own model."""

    @abstractmethod
    def _predict(self, table: Table, noise: bool, owners: np.ndarray) -> Predictive:
        """Check every row, and predict each by its own model; NaN for one that has none."""

    def _learn_one(self, row: Mapping[str, Any], y: Any, weight: Any, slot: int) -> bool:
        """Teach both models an ordinary, complete row, or change nothing and say no."""
        return False

    @abstractmethod
    def _predict_one(self, row: Mapping[str, Any], noise: bool, slot: int) -> Predictive | None:
        """A row's prediction by its own model; None if it needs the slow path."""

    def _absorb(self, other: Self, places: np.ndarray) -> None:
        """Merge the keys' own models. The pooled ones are merged already."""
        raise NotImplementedError

    @abstractmethod
    def _arrays(self) -> Arrays: ...

    @abstractmethod
    def _restore(self, arrays: Arrays) -> np.ndarray:
        """Take on saved `_arrays`, and say how many rows each key has."""

    @property
    def pooled(self) -> Member:
        return self.shared

    @property
    def pooled_answers(self) -> int:
        return self._answers

    def _owners_to_change(self, keys: RowKeys) -> np.ndarray:
        owners = self.keys.owners(keys)
        self._test.prepare(len(self.keys), owners)
        return owners

    def learn(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> None:
        targets = self._learn(table, y, weights, keys)
        self._test.add(self._owners_to_change(keys), targets, weights.array)

    def learn_row(
        self, row: Mapping[str, Any], table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> None:
        targets = self._learn_row(row, table, y, weights, keys)
        self._test.add(self._owners_to_change(keys), targets, weights.array)

    def replay(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> Predictive:
        targets, pooled, own = self._replay(table, y, weights, keys)
        rows = self._owners_to_change(keys), is_bounded(own), self._expected(pooled)
        verdicts = self._judge(*rows, targets, weights.array)
        chosen = np.flatnonzero(_uses_pool(verdicts, own, pooled) & (keys.codes >= 0))
        return self._with_pooled(own, chosen, take(pooled, chosen))

    def predict(self, table: Table, noise: bool, keys: RowKeys) -> Predictive:
        own, rows, pooled = self._own_or_pooled(table, noise, keys)
        if pooled is None:
            return own
        # The same model answers for the curve as for an observation.
        pooled = pooled if noise else self.shared.predict(table.take(rows), noise=False)
        return self._with_pooled(own, rows, pooled)

    def explain(self, table: Table, keys: RowKeys) -> "pd.DataFrame":
        import pandas as pd

        parts, slots = [], self.keys.owners(keys)
        slots[self._own_or_pooled(table, True, keys)[1]] = _POOLED_SLOT
        for slot, rows in rows_by_code(slots):
            if slot != -1:
                model: Any = self.pooled if slot == _POOLED_SLOT else self.copy_of(slot)
                parts.append(model.explain(table.take(rows)).set_axis(rows))
        if not parts:
            model = self.pooled
            parts = [model.explain(table.take(slice(0)))]
        # A term that only some models have, as under `s(.)`, adds nothing in the others.
        names = list(dict.fromkeys(name for part in parts for name in part))
        whole = pd.concat([part.reindex(columns=names, fill_value=0.0) for part in parts])
        return whole.reindex(range(len(table)))

    def _own_or_pooled(
        self, table: Table, noise: bool, keys: RowKeys
    ) -> tuple[Predictive, np.ndarray, Predictive | None]:
        """Each row's own prediction; the rows that the pool answers; and its answers, if any."""
        owners = self.keys.owners(keys)
        own = self._predict(table, noise, owners)
        settled = self._test.has_min_rows(owners) & is_bounded(own)
        rows = np.flatnonzero(~settled & (keys.codes >= 0))
        if not len(rows):
            return own, rows, None
        part = table.take(rows)
        pooled = self.shared.predict(part)
        young = take(own, rows) if noise else self._predict(part, True, owners[rows])
        verdicts = self._judge(owners[rows], is_bounded(young), self._expected(pooled))
        chosen = np.flatnonzero(_uses_pool(verdicts, young, pooled))
        return own, rows[chosen], take(pooled, chosen) if len(chosen) else None

    def _judge(self, *arrays: np.ndarray) -> np.ndarray:
        # A model with hardly more rows than terms can fit them by luck, and be far too sure.
        terms = len(self.shared._design.formula.terms)
        return self._test.judge(terms + 3 if self._judges_means else 1, *arrays)

    def _expected(self, pooled: Predictive) -> np.ndarray:
        return pooled.mean if self._judges_means else np.full(np.shape(pooled.mean), np.nan)

    def _counted(self, pooled: Predictive) -> Predictive:
        """The pooled model's answers, once they are among the `pooled_answers`."""
        self._answers += int(np.count_nonzero(~np.isnan(pooled.mean)))
        return pooled

    def _with_pooled(self, own: Predictive, rows: np.ndarray, pooled: Predictive) -> Predictive:
        return with_rows(own, rows, self._counted(pooled)) if len(rows) else own

    def learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any, slot: int) -> bool:
        if not self._learn_one(row, y, weight, slot):
            return False
        self._test.add_one(slot, *self._outcome_of(row, y, weight))
        return True

    def _outcome_of(self, row: Mapping[str, Any], y: Any, weight: Any) -> tuple[float, float]:
        """A row's target and weight."""
        if self._plain_target is not None:
            target = row.get(self._plain_target) if y is None else y
            size = 1.0 if weight is None else row.get(weight) if type(weight) is str else weight
            if isinstance(target, float) and isinstance(size, float):
                return target, size
            if isinstance(target, int) and abs(target) < 2**63 and isinstance(size, float):
                return float(target), size
        found = self.shared._outcomes(one_row(row), None if y is None else [y], weight)
        return float(found[0][0]), float(found[1][0])

    def predict_quickly(
        self, row: Mapping[str, Any], noise: bool, slot: int | None
    ) -> Predictive | None:
        if slot is None:
            return self._counted(self.shared.predict_one(row, noise=noise))
        own = self._predict_one(row, noise, slot)
        if own is None or (self._test.has_min_rows(slot) and is_bounded(own)):
            return own
        if not noise:
            return None
        pooled = self.shared.predict_one(row)
        verdict = self._judge(*np.atleast_1d(slot, is_bounded(own), self._expected(pooled)))[0]
        if verdict == OWN or (verdict == UNDECIDED and _contradicts(own, pooled.mean)):
            return own
        return self._counted(pooled)

    def absorb(self, other: Self, places: np.ndarray) -> None:
        merge_into(self.shared, other.shared, is_part=True)
        self._absorb(other, places)
        self._test.absorb(other._test, places, len(self.keys))

    def arrays(self) -> Arrays:
        return self._arrays() | self._test.arrays(len(self.keys))

    def restore(self, arrays: Arrays) -> None:
        self._test.restore(arrays, self._restore(arrays))


def _contradicts(own: Predictive, pooled_mean: Any) -> Any:
    lower, upper = reported(own).interval(_CONTRADICTING_LEVEL)
    return (pooled_mean < lower) | (pooled_mean > upper)


def _uses_pool(verdicts: np.ndarray, own: Predictive, pooled: Predictive) -> np.ndarray:
    uses: np.ndarray = verdicts != OWN
    if len(rows := np.flatnonzero(verdicts == UNDECIDED)):
        uses[rows] = ~_contradicts(take(own, rows), pooled.mean[rows])
    return uses
