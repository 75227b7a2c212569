"""Predicting and learning a row at a time, with each key's model in Flink's state."""

import math
import warnings
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pyflink.common import Row, Types
from pyflink.datastream import KeyedProcessFunction
from pyflink.datastream.state import ListStateDescriptor, ValueStateDescriptor

from bayestream._core.errors import DataError, DataWarning
from bayestream._hosts.outputs import Outputs
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream._models.loading import from_bytes
from bayestream.flink._rows import Reader

_STATE = "bayestream-model"
# Writing a model takes as long as learning some tens of rows, and a large one longer. So it is
# written once in this many rows, and one more for each so many of its bytes, up to a limit that
# bounds the work of a restart.
_FEWEST_ROWS, _BYTES_PER_ROW, _MOST_ROWS = 64, 256, 1_024
# Models that a subtask keeps open: no more than this many, nor than fit in these bytes.
_MOST_OPEN, _OPEN_BYTES = 10_000, 2**28


@dataclass(slots=True)
class _Open:
    """A key's model in memory, its bytes when last written, and the rows until it next is."""

    model: Model
    size: int = 0
    rows_left: int = 0


class PredictThenLearn(KeyedProcessFunction):
    """Keeps a list in each key's state: a model's bytes, then the rows that it has had since.

    When a bundle of records ends, PyFlink sends Java each key's changes. Adding a row to a list
    takes one message, and replacing a value two. A key stays with its subtask until a restart, so
    the list is only read for a key that is not open.
    """

    def __init__(
        self, start: Model, reader: Reader, outputs: Outputs, weight: str | None, names: list[str]
    ) -> None:
        self._start, self._reader, self._outputs = start, reader, outputs
        self._weight, self._names = weight, names
        self._delay = interface.describe(start).delay

    def open(self, runtime_context: Any) -> None:
        kind = Types.PICKLED_BYTE_ARRAY()
        # Release 0.1 kept a value under this name. Flink stores that as a list of one, except in
        # thread mode, where the list needs another name.
        is_thread_mode = ".embedded." in type(runtime_context).__module__
        name = f"{_STATE}-log" if is_thread_mode else _STATE
        self._log = runtime_context.get_list_state(ListStateDescriptor(name, kind))
        self._former = is_thread_mode and runtime_context.get_state(
            ValueStateDescriptor(_STATE, kind)
        )
        self._open: OrderedDict[str, _Open] = OrderedDict()
        self._open_bytes = 0

    def process_element(self, value: Row, ctx: Any) -> Iterator[Row]:
        row, key = self._reader.read(value), ctx.get_current_key()
        if self._reader.is_keyed and not key:
            fields = [math.nan] * len(self._outputs.names)
        else:
            try:
                fields = self._advance(key, row)
            except DataError as error:
                raise DataError(f"{error.cause} The row is {row!r:.500}.", error.column) from None
        result = Row(*value, *fields)
        result.set_field_names(self._names)
        yield result

    def _advance(self, key: str, row: dict[str, Any]) -> list[float]:
        if key not in self._open:
            self._open[key] = _Open(self._opened(key))
        self._open.move_to_end(key)
        cached = self._open[key]
        fields = self._step(cached.model, row)
        if cached.rows_left:
            cached.rows_left -= 1
            self._log.add(row)
        else:
            self._write(cached)
        return fields

    def _write(self, cached: _Open) -> None:
        blob = cached.model.to_bytes()
        self._log.update([blob])
        self._open_bytes += len(blob) - cached.size
        cached.size = len(blob)
        cached.rows_left = min(_FEWEST_ROWS + cached.size // _BYTES_PER_ROW, _MOST_ROWS)
        while len(self._open) > (_MOST_OPEN if self._open_bytes <= _OPEN_BYTES else 1):
            self._open_bytes -= self._open.popitem(last=False)[1].size

    def _opened(self, key: str) -> Model:
        written, *rows = list(self._log.get() or ()) or [self._former and self._former.value()]
        if not written:
            return interface.member(self._start, self._reader.labels(key))
        # Release 0.1 kept the model itself.
        model: Model = written if isinstance(written, Model) else from_bytes(written)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            for row in rows:
                self._step(model, row)
        return model

    def _step(self, model: Model, row: dict[str, Any]) -> list[float]:
        if not self._delay:
            # The same numbers as below, and far faster, but `predict_one` knows of no delay.
            fields = self._outputs.fields(model.predict_one(row))
            model.learn_one(row, weight=self._weight)
            return list(fields.values())
        fields = self._outputs.fields(model.predict_then_learn([row], weight=self._weight))
        return [float(values[0]) for values in fields.values()]
