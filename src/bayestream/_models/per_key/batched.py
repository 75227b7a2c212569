"""Each key's state side by side in arrays, so that nothing loops over keys in Python."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayestream._distributions.predictive import Predictive
from bayestream._formula.columns import Column
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table
from bayestream._models.per_key.keys import RowKeys
from bayestream._models.per_key.members import Member
from bayestream._models.per_key.pooling import Pooling


class Batched(Pooling[Member]):
    """Reads, checks and counts the rows once, under the pooled model's design, which all share.

    A level that a key has not seen changes nothing for it. A subclass sees no keys, but only
    `owners`: for each row the slot of its key's state, or -1.
    """

    @abstractmethod
    def _prepare(self, rows: Rows, owners: np.ndarray, count: int, in_order: bool) -> None:
        """Refuse the rows, or take on their design with room for `count` states.

        The keys are still those from before the rows.
        """

    @abstractmethod
    def _replay_rows(self, rows: Rows, owners: np.ndarray) -> tuple[Predictive, Predictive]:
        """Replay the rows through the pooled model, and each through its own."""

    def _learn_rows(self, rows: Rows, owners: np.ndarray) -> None:
        self._replay_rows(rows, owners)

    @abstractmethod
    def _predict_rows(self, rows: Rows, owners: np.ndarray, noise: bool) -> Predictive:
        """Each row by its own state; NaN if it has none. The rows' design may be wider."""

    def _accept(
        self, table: Table, y: Any, weights: Column, keys: RowKeys, in_order: bool
    ) -> tuple[Rows, np.ndarray]:
        rows = self.shared._read(table, (y, weights))
        rows.check()
        owners = self.keys.owners(keys)
        is_new = (owners < 0) & (rows.status == COMPLETE)
        if new := self.keys.newcomers(keys.among(is_new)):
            owners = self.keys.owners(keys, new)
        self._prepare(rows, owners, len(self.keys) + len(new), in_order)
        self.keys.add(new)
        return rows, owners

    def _learn(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> np.ndarray:
        rows, owners = self._accept(table, y, weights, keys, in_order=False)
        self._learn_rows(rows, owners)
        self.shared._count(rows, needs_targets=True)
        return rows.checked_targets()

    def _replay(
        self, table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> tuple[np.ndarray, Predictive, Predictive]:
        rows, owners = self._accept(table, y, weights, keys, in_order=True)
        pooled, own = self._replay_rows(rows, owners)
        self.shared._count(rows)
        return rows.checked_targets(), pooled, own

    def _learn_row(
        self, row: Mapping[str, Any], table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> np.ndarray:
        return self._replay(table, y, weights, keys)[0]

    def _predict(self, table: Table, noise: bool, owners: np.ndarray) -> Predictive:
        rows = self.shared._read(table)
        rows.check()
        return self._predict_rows(rows, owners, noise)
