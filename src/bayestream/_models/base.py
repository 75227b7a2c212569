"""The verbs that every model has."""

import copy
import math
import os
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from bayestream._core import container, undo
from bayestream._core.container import Arrays
from bayestream._core.errors import DataError, MergeError, SettingError
from bayestream._core.files import PRIVATE, atomic_write
from bayestream._core.renumbering import renumbering_rows
from bayestream._core.words import counted
from bayestream._distributions.predictive import OneRow, Predictive, with_target_function
from bayestream._formula.design import Design
from bayestream._formula.rows import read_rows
from bayestream._formula.table import Table, as_table, batches, one_row
from bayestream._models import loading
from bayestream._models.counts import RowCounts
from bayestream._models.description import Cells, Description, Passes, Timetable

AnyModel = TypeVar("AnyModel", bound="Model")

# What a model has in the header of its file. Hosts note their progress under other names.
HEADER_KEYS = (
    "kind",
    "settings",
    "design",
    "rows",
    "skipped",
    "skipped_by_column",
    "state",
    "reading",
)


class Model(ABC):
    """A model of one target that learns from rows.

    A call that raises leaves the model as it was. Calls from several threads take turns.
    """

    # The public verbs take the lock, make a call all or nothing, and leave the rest to the private
    # methods, which hosts reach only through `interface`. A new model subclasses `RowModel`.

    # The name that the registry, and so a model file, gives this class.
    _kind: ClassVar[str]
    # Whether it joins rows, so that a lazy table cannot be learned in batches.
    _needs_whole_tables = False

    def __init__(self, formula: str | None, time: str | None = None, **options: Any) -> None:
        """`options` are those of a `Specification`."""
        self._design = Design(formula, time, **options)
        self._rows = 0
        self._skipped = 0
        self._skipped_by_column: Counter[str] = Counter()
        self._reading: Mapping[str, Any] = {}
        self._lock = threading.RLock()
        self._target_function = self._design.target_function

    @property
    def rows(self) -> int:
        """How many rows have been learned, whatever their weights."""
        return self._shared._rows

    @property
    def skipped(self) -> int:
        """How many rows were passed over for a missing value."""
        return self._shared._skipped

    def learn(self, data: Any, y: Any = None, *, weight: Any = None) -> Self:
        """Absorb rows, and return the model.

        Args:
            data: A pandas, Polars or Arrow table, a dict of columns, a list of dicts, or a 2-D
                array, whose columns are named `x0`, `x1` and so on. A Polars `LazyFrame`, an Arrow
                dataset or any Arrow stream, such as a DuckDB relation, is learned in batches.
            y: Values that stand for the raw target column.
            weight: Values, or a column's name. Weights are counts: 2 equals the row twice.

        Raises:
            DataError: A value is infinite or of the wrong kind, or a column is absent. A row with
                a missing value is no error: it is skipped and counted.
        """
        with self._changing():
            # Values given beside the rows are all in memory, so the rows may as well be.
            is_whole = self._needs_whole_tables or not (
                y is None and isinstance(weight, str | None)
            )
            before = 0
            for table in [as_table(data)] if is_whole else batches(data):
                with renumbering_rows(before.__add__):
                    self._learn_table(table, y, weight)
                before += len(table)
        return self

    def predict(self, data: Any, *, noise: bool = True) -> Predictive:
        """The distribution of a new observation at each row; with `noise=False`, of the curve."""
        with self._lock:
            predictive = self._predict_table(as_table(data), bool(noise))
        return with_target_function(predictive, self._target_function)

    def predict_then_learn(self, data: Any, y: Any = None, *, weight: Any = None) -> Predictive:
        """Predict each row from the earlier ones only, then learn it. Arguments as for `learn`."""
        with self._changing():
            predictive = self._replay_table(as_table(data), y, weight)
            return with_target_function(predictive, self._target_function)

    def learn_one(self, row: Mapping[str, Any], y: Any = None, *, weight: Any = None) -> Self:
        """Absorb one row, given as a dict."""
        with self._lock:
            if not self._learn_quickly(row, y, weight):
                with self._changing():
                    self._learn_row(row, y, weight)
        return self

    def predict_one(self, row: Mapping[str, Any], *, noise: bool = True) -> Predictive:
        """Predict one row, given as a dict. Results are plain floats."""
        with self._lock:
            predictive = self._predict_row(row, noise)
        if self._target_function is None:
            return predictive
        return with_target_function(predictive, self._target_function)

    def __add__(self, other: Self) -> Self:
        return merge([self, other]) if isinstance(other, Model) else NotImplemented

    def to_bytes(self) -> bytes:
        """The model in the versioned format that `from_bytes` reads."""
        with self._lock:
            return container.pack(*self._contents())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, which is replaced whole or not at all."""
        with self._lock, atomic_write(path, PRIVATE) as file:
            file.writelines(container.pieces(*self._contents()))

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles hold the versioned format and a public name, so they too open in later releases.
        return self._shared._unpickler(), (self.to_bytes(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        with self._lock:
            header, arrays = self._contents()
            arrays = {name: array.copy() for name, array in arrays.items()}
        twin: Self = self._blank()
        twin._restore(header, arrays)
        return twin

    def __repr__(self) -> str:
        text = self._design.text
        shown = [] if text is None else [repr(text if len(text) <= 80 else f"{text[:79]}…")]
        counts = counted(self.rows, "row")
        counts += f", {self.skipped:,} skipped" if self.skipped else ""
        return f"<{self._kind}({', '.join(shown + self._repr_parts())}): {counts}>"

    @property
    def _shared(self) -> "Model":
        """The model that has the design and the counts: this one, or the one that keys share."""
        return self

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Take the lock. On failure the attributes go back to the objects that they held.

        Whatever changes one of those objects in place must first tell `undo`.
        """
        with self._lock, undo.all_or_nothing():
            undo.keep_attributes(self)
            yield

    @property
    def _counts(self) -> RowCounts:
        return RowCounts(self._rows, self._skipped, self._skipped_by_column)

    def _add_counts(self, counts: RowCounts) -> None:
        self._rows += counts.learned
        self._skipped += counts.skipped
        if counts.by_column:
            self._skipped_by_column = self._skipped_by_column + counts.by_column

    # Learning and predicting.

    @abstractmethod
    def _learn_table(self, table: Table, y: Any, weight: Any) -> None: ...

    @abstractmethod
    def _replay_table(self, table: Table, y: Any, weight: Any) -> Predictive: ...

    @abstractmethod
    def _predict_table(self, table: Table, noise: bool) -> Predictive: ...

    def _learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        """The fast path: learn a dict in one step that cannot fail, or return False unchanged."""
        return False

    def _learn_row(self, row: Mapping[str, Any], y: Any, weight: Any) -> None:
        self._learn_table(one_row(row), None if y is None else [y], weight)

    def _predict_row(self, row: Mapping[str, Any], noise: bool) -> Predictive:
        return OneRow(self._predict_table(one_row(row), noise))

    # Merging.

    @abstractmethod
    def _why_not_mergeable(self) -> str | None:
        """Why the model depends on the order of its rows, as a sentence; None if it does not."""

    def _check_merge(self, other: Self) -> None:
        """Raise `MergeError` unless the other has this kind and these settings."""
        if type(other) is not type(self):
            raise MergeError(f"A {self._kind} cannot merge with a {type(other).__name__}.")
        mine, theirs = self._settings(), other._settings()
        for name in sorted(mine.keys() - {"formula", "model"}):
            if mine[name] != theirs[name]:
                raise MergeError(
                    f"The models differ in {name}: {mine[name]!r:.200} and {theirs[name]!r:.200}."
                )

    def _warn_of_merge(self, other: Self) -> None:  # noqa: B027
        """Warn of anything odd in merging whole models. An engine judges all its parts at once."""

    @abstractmethod
    def _merge_in(self, other: Self) -> None:
        """Add what another model has learned. It has passed `_check_merge`."""

    # Saving and copying.

    @abstractmethod
    def _settings(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON."""

    @classmethod
    def _from_settings(cls, settings: Mapping[str, Any], likelihood: Any = None) -> Self:
        """An empty model with the given `_settings`."""
        return cls(**settings)

    def _blank(self) -> Self:
        """A model with these settings that has seen no rows."""
        return self._from_settings(self._settings())

    @abstractmethod
    def _state(self) -> tuple[dict[str, Any], Arrays]:
        """What has been learned, besides the design and the counts: JSON, and named arrays."""

    def _contents(self) -> tuple[dict[str, Any], Arrays]:
        """The header and the arrays of this model's file."""
        (state, arrays), shared = self._state(), self._shared
        header = {
            "kind": self._kind,
            "settings": self._settings(),
            "design": shared._design.state(),
            "rows": shared._rows,
            "skipped": shared._skipped,
            "skipped_by_column": dict(sorted(shared._skipped_by_column.items())),
            "state": state,
        }
        return header | ({"reading": shared._reading} if shared._reading else {}), arrays

    @abstractmethod
    def _restore(self, header: Mapping[str, Any], arrays: Arrays) -> None:
        """Fill a blank model from its `_contents`, checking their shapes and values."""

    def _unpickler(self) -> Callable[[bytes], Any]:
        return loading.unpickler(type(self))

    # What hosts ask. `interface` says what each is.

    def _description(self) -> Description:
        return Description(
            self._kind,
            self._settings(),
            self._design,
            tuple(self._repr_parts()),
            self._why_not_mergeable(),
            explains=hasattr(self, "explain"),
            skipped_by_column=self._skipped_by_column,
            reading=self._reading,
        )

    def _repr_parts(self) -> list[str]:
        """What `repr` says between the formula and the count of rows."""
        return []

    @abstractmethod
    def _estimates(self, level: float) -> dict[str, Any]: ...

    def _outcomes(self, table: Table, y: Any, weight: Any) -> tuple[np.ndarray, np.ndarray]:
        rows = read_rows(self._design, table, (y, weight))
        return rows.targets(), rows.weights

    def _timetable(self, table: Table, series: np.ndarray) -> Timetable:
        raise SettingError("Only a Forecaster is back-tested at a horizon.")

    def _latest_time(self) -> float:
        return -math.inf

    def _cells(self) -> Cells | None:
        return None

    def _passes(self) -> Passes | None:
        return None

    def _key_labels(self) -> Mapping[str, Collection[str]]:
        return {}


def strict_json(value: Any) -> Any:
    """The value as strict JSON has it, with None for what is not finite."""
    if isinstance(value, dict):
        return {key: strict_json(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(part) for part in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value


def merge(models: Iterable[AnyModel]) -> AnyModel:
    """A new model, equal to one that saw the rows of all, with the prior counted once.

    Raises:
        MergeError: The models differ in kind, formula or settings, or depend on the rows' order.
    """
    remaining = iter(models)
    first = next(remaining, None)
    if not isinstance(first, Model):
        raise MergeError(f"Expected one model or more to merge, but got {first!r:.80}.")
    merged = copy.deepcopy(first)
    for other in remaining:
        merge_into(merged, other)
    return merged


def merge_into(model: AnyModel, other: AnyModel, *, is_part: bool = False) -> None:
    """Add what the other has learned. A part of a job's rows is not judged as a whole model is."""
    with model._changing(), getattr(other, "_lock", model._lock):
        if type(other) is type(model) and (reason := model._why_not_mergeable()):
            raise MergeError(reason)
        model._check_merge(other)
        if not is_part:
            mine, theirs = model._shared, other._shared
            mine._warn_of_merge(theirs)
            mine._reading = {**theirs._reading, **mine._reading}
        try:
            model._merge_in(other)
        except DataError as error:
            raise MergeError(f"The rows of both do not fit in one model: {error}") from None
