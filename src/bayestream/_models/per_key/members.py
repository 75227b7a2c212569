"""What `PerKey` asks of whatever keeps its models."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import SettingError
from bayestream._distributions.predictive import Predictive
from bayestream._formula.columns import Column
from bayestream._formula.table import Table
from bayestream._models.memory import check_bytes
from bayestream._models.per_key.keys import Keys, RowKeys
from bayestream._models.row_model import RowModel

if TYPE_CHECKING:
    import pandas as pd

Member = TypeVar("Member", bound=RowModel)


class Members(ABC, Generic[Member]):
    """Each key's model. A key exists from its first complete row.

    Rows with no key come with a missing weight, so that no model learns them. If a call fails, the
    attributes of this object and of `shared` are put back; tell `undo` of any other change.

    Attributes:
        shared: A plain model that holds what the keys have in common: the design, and the counts
            of all their rows.
        keys: The keys, to which `learn` and `replay` add.
        merges_by_key: Whether shards merge if, and only if, they share no key.
    """

    merges_by_key: ClassVar[bool] = False

    def __init__(self, shared: Member, keys: Keys) -> None:
        self.shared, self.keys = shared, keys

    @classmethod
    def of(cls, shared: Member, keys: Keys, min_rows: int) -> Self | None:
        """With no keys yet, from a blank model; None if it cannot keep models of those settings."""
        return cls(shared, keys)

    @property
    def pooled(self) -> Member | None:
        """A model of all the keys' rows, if there is one."""
        return None

    @property
    def pooled_answers(self) -> int:
        return 0

    @abstractmethod
    def learn(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> None: ...

    @abstractmethod
    def replay(self, table: Table, y: Any, weights: Column, keys: RowKeys) -> Predictive: ...

    @abstractmethod
    def predict(self, table: Table, noise: bool, keys: RowKeys) -> Predictive: ...

    @abstractmethod
    def explain(self, table: Table, keys: RowKeys) -> "pd.DataFrame":
        """Each row's `explain` by the model that answers for it; NaN if none does."""

    def learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any, slot: int) -> bool:
        """Learn an ordinary row of a known key, or change nothing and say no."""
        return False

    def learn_row(
        self, row: Mapping[str, Any], table: Table, y: Any, weights: Column, keys: RowKeys
    ) -> None:
        """Learn a dict that could not be learned quickly. The table has it as its one row."""
        self.learn(table, y, weights, keys)

    def predict_quickly(
        self, row: Mapping[str, Any], noise: bool, slot: int | None
    ) -> Predictive | None:
        """Predict an ordinary row, whose key may be new; None if it needs the slow path."""
        return None

    @abstractmethod
    def copy_of(self, slot: int) -> Member:
        """A key's model, independent of this object."""

    @abstractmethod
    def absorb(self, other: Self, places: np.ndarray) -> None:
        """Merge the other's `shared` into ours, and each of its models into the one at its place.

        Its new keys have been added, and have the last places.
        """

    @abstractmethod
    def arrays(self) -> Arrays:
        """The keys' models, for a model file."""

    @abstractmethod
    def restore(self, arrays: Arrays) -> None:
        """Take on saved `arrays`, checking them. The keys and `shared` are already restored."""

    def future(self, steps: int, origin: str) -> "tuple[np.ndarray, pd.DataFrame]":
        """Each key's next times, in the order of `keys.sorted()`, and the slot of each row."""
        raise SettingError("Only a PerKey of a Forecaster has future and forecast.")


def check_room(keys: Keys, count: int, bytes_each: int) -> None:
    check_bytes(count * bytes_each, f"keeping {count:,} such models", keys.columns[-1])
