"""Which keys there are, and where each one's model is kept."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bayestream._core import undo
from bayestream._core.container import Arrays, json_as_array
from bayestream._core.errors import DataError
from bayestream._core.schema import ListOf, read_json, require
from bayestream._formula import values
from bayestream._formula.columns import Column
from bayestream._formula.design import warn_of_case_twins
from bayestream._formula.kinds import folded
from bayestream._formula.table import Table
from bayestream._models.per_key import key_types
from bayestream._models.per_key.key_types import KeyType

MAX_KEYS = 1_000_000

# A key is its label, or with several columns, a label for each.
Key: TypeAlias = str | tuple[str, ...]
# The labels that each key column has had.
Labels: TypeAlias = Mapping[str, Collection[str]]

_NO_LABELS: Labels = {}


class RowKeys(NamedTuple):
    """The keys of a table's rows.

    Attributes:
        labels: The distinct keys.
        codes: For each row its key's position among them, or -1 if it has none.
    """

    labels: list[Key]
    codes: np.ndarray

    @classmethod
    def of(cls, table: Table, columns: Sequence[str], known: Labels = _NO_LABELS) -> "RowKeys":
        """With no columns, all the rows have one key."""
        if not columns:
            return cls([()], np.zeros(len(table), dtype=np.intp))
        if not table.names and not len(table):
            return cls([], np.empty(0, dtype=np.intp))
        each = [_labelled(table, column, known.get(column, ())) for column in columns]
        if len(each) == 1:
            return each[0]
        whole = np.flatnonzero(np.all([one.codes >= 0 for one in each], axis=0))
        joint = each[0].codes[whole]
        for one in each[1:]:
            pairs = joint * len(one.labels) + one.codes[whole]
            _, first, joint = np.unique(pairs, return_index=True, return_inverse=True)
        parts = ([one.labels[code] for code in one.codes[whole[first]].tolist()] for one in each)
        codes = np.full(len(table), -1, dtype=np.intp)
        codes[whole] = joint
        return cls(list(zip(*parts, strict=True)), codes)

    def among(self, chosen: np.ndarray) -> list[Key]:
        """The keys that the chosen rows have."""
        counts = np.bincount(self.codes[chosen] + 1, minlength=len(self.labels) + 1)[1:]
        return [self.labels[code] for code in np.flatnonzero(counts).tolist()]

    def groups(self) -> list[tuple[Key, np.ndarray]]:
        """Each key with the positions of its rows, in order."""
        return [(self.labels[code], rows) for code, rows in rows_by_code(self.codes) if code >= 0]

    def take(self, rows: np.ndarray) -> "RowKeys":
        return RowKeys(self.labels, self.codes[rows])


def rows_by_code(codes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each distinct code, with the positions at which it stands, in order."""
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts)[1:], strict=True))


class KeyedTable(NamedTuple):
    """Rows to learn, as the models of the keys get them.

    Attributes:
        table: Without the columns that a `.` must not take.
        weights: NaN for a row that has no key, so that no model learns it.
        keys: The rows' keys.
        recount: Added to `skipped_by_column`, it blames such rows on their keys, not the weight.
    """

    table: Table
    weights: Column
    keys: RowKeys
    recount: Counter[str]


def _labelled(table: Table, column: str, known: Collection[str]) -> RowKeys:
    codes, spellings = table.column(column).levels(partial(values.key_among, known))
    if None not in spellings and len(set(spellings)) == len(spellings):
        return RowKeys(list(spellings), codes.astype(np.intp, copy=False))  # type: ignore[arg-type]
    # Several values may be one key, as 3 and "3" are.
    places: dict[Key, int] = {}
    found = [-1 if text is None else places.setdefault(text, len(places)) for text in spellings]
    return RowKeys(list(places), np.array([*found, -1], dtype=np.intp)[codes])


def parts_of(key: Key) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key


class Keys:
    """Gives each key the next free slot.

    Attributes:
        columns: The columns that hold the keys.
        slots: The slot of each key, in the order of the slots.
        types: That of each column; None until it has had a key, and in files before format 3.
    """

    def __init__(self, columns: tuple[str, ...]) -> None:
        self.columns = columns
        self.slots: dict[Key, int] = {}
        # For each column: its labels in order, and the first label of each case-folded spelling.
        self._labels: list[dict[str, int]] = [{} for _ in columns]
        self._by_folded: list[dict[str, str]] = [{} for _ in columns]
        self.types: list[KeyType | None] = [None] * len(columns)

    def __len__(self) -> int:
        return len(self.slots)

    def find(self, value: Any) -> int | None:
        """The slot of a key as a user gives it: one value, or one for each column."""
        if type(value) is str and value in self.slots:
            return self.slots[value]
        try:
            if len(self.columns) == 1:
                return self.slots.get(values.key_among(self.slots, value) or "")
            if isinstance(value, tuple | list) and len(value) == len(self.columns):
                parts = map(values.key_among, self._labels, value)
                return self.slots.get(tuple(part or "" for part in parts))
        except ValueError:
            pass
        return None

    def of_rows(self, table: Table) -> RowKeys:
        return RowKeys.of(table, self.columns, self.labels())

    def find_row(self, row: Any) -> int | None:
        if not hasattr(row, "get"):
            return None
        if len(self.columns) == 1:
            return self.find(row.get(self.columns[0]))
        return self.find([row.get(column) for column in self.columns])

    def sorted(self) -> list[Key]:
        return sorted(self.slots, key=lambda key: tuple(map(values.level_order, parts_of(key))))

    def labels(self) -> dict[str, Collection[str]]:
        """The labels that each column has had."""
        return dict(zip(self.columns, self._labels, strict=True))

    def note_types(self, table: Table) -> None:
        """Remember the type of each key column, from the first rows that have one."""
        if None in self.types and len(table):
            self._take_types(key_types.type_of(table.column(name)) for name in self.columns)

    def _take_types(self, types: Iterable[KeyType | None]) -> None:
        undo.keep_attributes(self)
        self.types = [known or new for known, new in zip(self.types, types, strict=True)]

    def _typed(self, keys: Sequence[Key], unknown: KeyType) -> list[list[Any]]:
        """For each column, the keys' values in it."""
        columns = []
        for at, (labels, kind) in enumerate(zip(self._labels, self.types, strict=True)):
            value_of = dict(zip(labels, (kind or unknown).values(labels), strict=True))
            columns.append([value_of[parts_of(key)[at]] for key in keys])
        return columns

    def as_given(self, keys: Sequence[Key]) -> list[Any]:
        """The keys in the types of their columns."""
        columns = self._typed(keys, key_types.TEXT)
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def as_columns(self, keys: Sequence[Key]) -> dict[str, Any]:
        """The keys as a table's columns, each an array of its own type."""
        import pandas as pd

        columns = self._typed(keys, key_types.NUMBER)
        return {
            name: pd.Series(cells).array for name, cells in zip(self.columns, columns, strict=True)
        }

    def newcomers(self, keys: Sequence[Key]) -> list[Key]:
        """Those of the keys that are new. Raises if they are too many, and changes nothing."""
        new = [key for key in keys if key not in self.slots]
        if len(self) + len(new) > MAX_KEYS:
            raise DataError(
                f"it would make {len(self) + len(new):,} keys, and the limit is {MAX_KEYS:,}. "
                "Is it an ID of the row?",
                self.columns[-1],
            )
        for at, column in enumerate(self.columns if new else ()):
            labels = self._new_labels(new, at)
            twins = filter(None, map(self._by_folded[at].get, map(folded, labels)))
            warn_of_case_twins(column, [*twins, *labels], self._labels[at])
        return new

    def _new_labels(self, keys: Sequence[Key], at: int) -> list[str]:
        labels: Any = keys if len(self.columns) == 1 else dict.fromkeys(key[at] for key in keys)
        return [label for label in labels if label not in self._labels[at]]

    def add(self, new: Sequence[Key]) -> None:
        if not new:
            return
        tables: list[dict[Any, Any]] = [self.slots, *self._labels, *self._by_folded]
        for table in tables:
            undo.on_failure(partial(_shorten, table, len(table)))
        self.slots.update((key, slot) for slot, key in enumerate(new, len(self)))
        for at in range(len(self.columns)):
            labels = self._new_labels(new, at)
            self._labels[at].update(dict.fromkeys(labels, 0))
            for label in labels:
                self._by_folded[at].setdefault(folded(label), label)

    def admit(self, other: "Keys") -> np.ndarray:
        """Add the other's keys that are new, and give the slot here of each of its keys."""
        self.add(self.newcomers(list(other.slots)))
        self._take_types(other.types)
        return np.array([self.slots[key] for key in other.slots], dtype=np.intp)

    def arrays(self) -> Arrays:
        return {"keys": json_as_array(list(self.slots)), "key_types": json_as_array(self.types)}

    def restore(self, arrays: Arrays) -> None:
        """Take on saved `arrays`."""
        count = len(self.columns)
        saved = read_json(ListOf(str if count == 1 else [str] * count), arrays["keys"], "keys")
        self.add(saved if count == 1 else list(map(tuple, saved)))
        require(len(self) == len(saved), "it holds a key twice")
        if "key_types" in arrays:
            types = read_json([key_types.SCHEMA] * count, arrays["key_types"], "keys' types")
            self.types = [fields and KeyType(*fields) for fields in types]
            require(all(t.name == "time" for t in self.types if t and t.zone), "a key has a zone")

    def owners(self, keys: RowKeys, new: Sequence[Key] = ()) -> np.ndarray:
        """Each row's slot, as it will be once the new keys are added; -1 if it has none."""
        coming = {key: slot for slot, key in enumerate(new, len(self))}
        otherwise = map(coming.get, keys.labels, repeat(-1)) if new else repeat(-1)
        slots = chain(map(self.slots.get, keys.labels, otherwise), [-1])
        owners: np.ndarray = np.fromiter(slots, np.intp, len(keys.labels) + 1)[keys.codes]
        return owners


def _shorten(table: dict[Any, Any], length: int) -> None:
    while len(table) > length:
        table.popitem()
