"""`PerKey`: finds each row's key, and hands the rows to whatever keeps the models."""

import copy
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, KeysView, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from bayestream._core import undo
from bayestream._core.arguments import checked_count
from bayestream._core.container import Arrays, prefixed, under
from bayestream._core.errors import MergeError, SettingError, setting
from bayestream._core.words import counted
from bayestream._distributions.predictive import Predictive, table_in_batches
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import read_weights
from bayestream._formula.table import Table, as_table, one_row
from bayestream._models import registry
from bayestream._models.base import Model
from bayestream._models.counts import RowCounts
from bayestream._models.description import Description, Passes, Timetable
from bayestream._models.per_key.keys import Key, KeyedTable, Keys, RowKeys
from bayestream._models.per_key.members import Members
from bayestream._models.per_key.passes import POOLED, Census, KeyedPasses
from bayestream._models.per_key.separate import Separate
from bayestream._models.row_model import RowModel

if TYPE_CHECKING:
    import pandas as pd

Result = TypeVar("Result")


class PerKey(Model):
    """One copy of a model for each value of a column, and a pooled one for keys that are new.

    `models[value]` gives a key's model as it stands, which is then independent of this one.
    `models.keys()` and `len(models)` say which exist. `3`, `3.0` and `"3"` are one key, which comes
    back in the type that its column first had. With several key columns, a key is a tuple. A row
    with no key is skipped, and its prediction is NaN. A `Forecaster` has no pooled model: a series
    never gets another's level.

    Args:
        model: A model that has seen no rows. It is not changed.
        key: The column, or columns, that say whose row each is. A `.` in the formula leaves them
            out.
        min_rows: A key with fewer rows, or with too few for a finite interval, gets the prediction
            of the pooled model, which learns every row; unless its own rows contradict that model.
    """

    _kind = "PerKey"

    def __init__(self, model: Model, key: str | Sequence[str], *, min_rows: int = 10) -> None:
        if not isinstance(model, RowModel):
            raise SettingError(
                f"model must be a plain model, such as a Regression; got {model!r:.80}. For two "
                "keys, give key a list of columns."
            )
        if model.rows:
            raise SettingError(f"model must be new, but it has learned {model.rows:,} rows.")
        columns = tuple(key) if isinstance(key, list | tuple) else (key,)
        are_names = columns and all(isinstance(column, str) for column in columns)
        if not are_names or len({*columns, model._design.formula.target_column}) <= len(columns):
            raise SettingError(
                f"key must name a column other than the target, or several; got {key!r:.80}."
            )

        # The rest of what `Model.__init__` sets is kept by `_shared`.
        self._lock = threading.RLock()
        self._target_function = model._target_function
        self._needs_whole_tables = model._needs_whole_tables
        self._min_rows: int = checked_count(setting("min_rows"), min_rows)
        self._keys: Keys = Keys(columns)  # type: ignore[arg-type]
        arguments = model._blank(), self._keys, self._min_rows
        faster = registry.side_by_side(model._kind)
        self._members: Members[Any] = (faster and faster.of(*arguments)) or Separate(*arguments)

    @property
    def _shared(self) -> Model:
        shared: Model = self._members.shared
        return shared

    @property
    def _design(self) -> Design:  # type: ignore[override]
        return self._shared._design

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with super()._changing():
            undo.keep_attributes(self._members)
            undo.keep_attributes(self._shared)
            yield

    def keys(self) -> KeysView[Any]:
        """The keys that have a model, sorted."""
        return KeysView(self)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        with self._lock:
            return iter(self._keys.as_given(self._keys.sorted()))

    def __len__(self) -> int:
        return len(self._keys)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, value: Any) -> bool:
        return self._keys.find(value) is not None

    def __getitem__(self, value: Any) -> Any:
        with self._lock:
            if (slot := self._keys.find(value)) is None:
                raise KeyError(value)
            return self._members.copy_of(slot)

    def future(self, steps: int, *, origin: str = "own") -> "pd.DataFrame":
        """For a `Forecaster`: a data frame of each key's next times, to fill with inputs.

        Args:
            steps: How many times for each key.
            origin: `"own"` starts each series after its own last row, and `"latest"` after the
                latest time of any. `absent="zero"` implies `"latest"`.
        """
        with self._lock:
            slots, times = self._members.future(steps, origin)
            columns = self._keys.as_columns(list(self._keys.slots))
        for at, (name, labels) in enumerate(columns.items()):
            times.insert(at, name, labels[slots])
        return times

    def forecast(
        self,
        steps: int,
        level: float = 0.95,
        *,
        quantiles: Iterable[float] = (),
        origin: str = "own",
    ) -> "pd.DataFrame":
        """For a `Forecaster` with no inputs: `future`, with its predictions."""
        with self._lock:
            return table_in_batches(
                self.predict, self.future(steps, origin=origin), level, quantiles
            )

    def explain(self, data: Any) -> "pd.DataFrame":
        """For a model that has `explain`: that of the model which predicts each row."""
        import pandas as pd

        if not hasattr(self._shared, "explain"):
            raise SettingError(f"{self._shared._kind} has no explain, so neither has its PerKey.")
        with self._lock:
            table = as_table(data)
            parts = self._members.explain(self._without_keys(table), self._keys.of_rows(table))
        return parts.set_axis(data.index) if isinstance(data, pd.DataFrame) else parts

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        self._teach(self._members.learn, table, y, weight)

    def _replay_table(self, table: Table, y: Any, weight: Any) -> Predictive:
        return self._teach(self._members.replay, table, y, weight)

    def _predict_table(self, table: Table, noise: bool) -> Predictive:
        keys = self._keys.of_rows(table)
        return self._members.predict(self._without_keys(table), noise, keys)

    def _learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        slot = self._keys.find_row(row)
        return slot is not None and self._members.learn_quickly(row, y, weight, slot)

    def _learn_row(self, row: Mapping[str, Any], y: Any, weight: Any) -> None:
        learn = partial(self._members.learn_row, row)
        self._teach(learn, one_row(row), None if y is None else [y], weight)

    def _predict_row(self, row: Mapping[str, Any], noise: bool) -> Predictive:
        slot = self._keys.find_row(row)
        is_ordinary = slot is not None or (
            not self._design.awaits_dot and self._keys.of_rows(one_row(row)).labels
        )
        if is_ordinary and (quick := self._members.predict_quickly(row, noise, slot)):
            return quick
        return super()._predict_row(row, noise)

    def _without_keys(self, table: Table, weight: Any = None) -> Table:
        """The table without the columns that a `.` must not take, unless the formula names them."""
        if not (self._design.awaits_dot or table.positional):
            return table
        hidden = {*self._keys.columns, weight if isinstance(weight, str) else None}
        hidden -= {*self._design.kinds, *self._design.formula.target_columns, self._design.cluster}
        names = [name for name in table.names if name not in hidden]
        return Table(names, table.column, len(table), aside=table.aside)

    def _keyed(self, table: Table, weight: Any) -> KeyedTable:
        keys, recount = self._keys.of_rows(table), Counter[str]()
        weights = read_weights(table, weight if table.names else None)
        if keys.codes.min(initial=0) < 0:
            recount[weights.name] -= int(np.isfinite(weights.array[keys.codes < 0]).sum())
            for column in set(self._keys.columns) - set(self._design.kinds):
                recount[column] += int((RowKeys.of(table, [column]).codes < 0).sum())
            weights = Column(
                weights.name, np.where(keys.codes < 0, np.nan, weights.array), Kind.NUMBER
            )
        return KeyedTable(self._without_keys(table, weight), weights, keys, recount)

    def _teach(self, verb: Callable[..., Result], table: Table, y: Any, weight: Any) -> Result:
        rows = self._keyed(table, weight)
        result = verb(rows.table, y, rows.weights, rows.keys)
        self._keys.note_types(table)
        self._shared._add_counts(RowCounts(by_column=rows.recount))
        return result

    def _passes(self) -> Passes | None:
        with self._lock:
            if (pooled := self._shared._passes()) is None:
                return None
            twin = copy.deepcopy(self)
        split, finish = partial(PerKey._keyed, twin), partial(PerKey._with_models, twin)
        return KeyedPasses(twin, pooled, split, finish)

    def _with_models(self, models: dict[Key, Any], census: Census) -> Self:
        assert isinstance(self._members, Separate)
        own = [models[key] for key in census.keys.slots]
        self._members.replace(models[POOLED], own, self._keys.admit(census.keys), census.test)
        self._shared._add_counts(RowCounts(by_column=census.recount))
        return self

    def _outcomes(self, table: Table, y: Any, weight: Any) -> tuple[np.ndarray, np.ndarray]:
        rows = self._keyed(table, weight)
        return self._shared._outcomes(rows.table, y, rows.weights)

    def _why_not_mergeable(self) -> str | None:
        return None if self._members.merges_by_key else self._shared._why_not_mergeable()

    def _check_merge(self, other: Self) -> None:
        super()._check_merge(other)
        self._shared._check_merge(other._shared)
        if self._members.merges_by_key:
            for key in self._keys.slots.keys() & other._keys.slots.keys():
                raise MergeError(
                    f"Both models have the key {key!r:.80}. Its model depends on the order of its "
                    "rows, so all of them must go to one shard."
                )

    def _merge_in(self, other: Self) -> None:
        self._members.absorb(other._members, self._keys.admit(other._keys))

    @property
    def _key(self) -> str | list[str]:
        columns = self._keys.columns
        return columns[0] if len(columns) == 1 else list(columns)

    def _settings(self) -> dict[str, Any]:
        model = {"kind": self._shared._kind, "settings": self._shared._settings()}
        return {"model": model, "key": self._key, "min_rows": self._min_rows}

    @classmethod
    def _from_settings(cls, settings: Mapping[str, Any], likelihood: Any = None) -> Self:
        inner = settings["model"]
        model = registry.model_class(inner["kind"])._from_settings(inner["settings"], likelihood)
        return cls(model, settings["key"], min_rows=settings["min_rows"])

    def _blank(self) -> Self:
        return type(self)(self._shared._blank(), self._key, min_rows=self._min_rows)

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        state, shared = self._shared._state()
        arrays = prefixed("pooled.", shared) | prefixed("each.", self._members.arrays())
        return state, arrays | self._keys.arrays()

    def _restore(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        self._shared._restore(header, under("pooled.", arrays))
        self._keys.restore(arrays)
        self._members.restore(under("each.", arrays))

    def _description(self) -> Description:
        return replace(
            self._shared._description(),
            details=tuple(self._repr_parts()),
            why_not_mergeable=self._why_not_mergeable(),
            keys=self._keys.columns,
            min_rows=self._min_rows,
            merges_by_key=self._members.merges_by_key,
            pooled_answers=self._members.pooled_answers,
        )

    def _timetable(self, table: Table, series: np.ndarray) -> Timetable:
        found = self._shared._timetable(self._without_keys(table), series)
        keys = {name: table.column(name).take(found.sources) for name in self._keys.columns}
        return found._replace(table=found.table.with_columns(keys), model=self)

    def _latest_time(self) -> float:
        return self._shared._latest_time()

    def _key_labels(self) -> Mapping[str, Collection[str]]:
        return {**self._shared._key_labels(), **self._keys.labels()}

    def _estimates(self, level: float) -> dict[str, Any]:
        pooled = self._members.pooled
        found = {} if pooled is None else pooled._estimates(level)
        return found | {"key": self._key, "keys": len(self)}

    def _repr_parts(self) -> list[str]:
        keys = f"{counted(len(self), 'key')} of {self._key!r}"
        return [self._shared._kind, *self._shared._repr_parts(), keys]
