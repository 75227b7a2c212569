"""The same models on Apache Flink, kept in its keyed state and its checkpoints."""

import copy
import datetime as dt
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

try:
    from pyflink.common import Instant, Row, RowKind, Time, Types
    from pyflink.common.typeinfo import ExternalTypeInfo, RowTypeInfo
    from pyflink.datastream import AggregateFunction, DataStream, KeyedProcessFunction
    from pyflink.datastream.state import MapStateDescriptor, ValueStateDescriptor
    from pyflink.datastream.window import (
        MergingWindowAssigner,
        TimeWindow,
        TumblingEventTimeWindows,
        WindowAssigner,
    )
except ImportError as error:
    raise ImportError(
        "This connector needs PyFlink, and Java 17. In a clone of bayestream, run: "
        'pip install ".[flink]"'
    ) from error

from bayestream import _engines
from bayestream._design import values
from bayestream._engines import FIELDS, Learner, Part
from bayestream._errors import DataError, SettingError
from bayestream._models.adaptive import Adaptive
from bayestream._models.base import Model
from bayestream._models.per_key import PerKey
from bayestream._predictive import check_level

__all__ = ["learn", "predict_then_learn"]

# Flink places keys by their hash, so it takes several for each subtask to keep all of them busy.
_PARTS_PER_SUBTASK = 4
# Rows wait in a part's state until there are enough to be worth opening its model.
_ROWS_PER_BATCH = 1_024
# In milliseconds: later than any event, and earlier than the watermark that ends a stream.
_END_OF_TIME = 2**62


def predict_then_learn(
    stream: DataStream,
    model: Model,
    *,
    level: float = 0.95,
    weight: str | None = None,
    prefix: str = "",
) -> DataStream:
    """Each row with `mean`, `std`, `lower` and `upper` added, from the rows before it alone.

    Args:
        stream: Rows, typed with `Types.ROW_NAMED`. One without a target is predicted only.
        model: Where to start; it is not changed. A `PerKey` is spread over the subtasks by its
            key, and has no pooled model to fall back on. Any other model runs as a single key.
        level: The probability between `lower` and `upper`.
        weight: The name of a field of weights.
        prefix: Goes before the names of the four new fields.
    """
    check_level(level)
    names, kinds = _schema(stream)
    start = _engines.fitted_to(model, names, weight)
    start.predict(_engines.no_rows(names))
    added = _engines.added_names(names, prefix, str)
    reader = _Reader(names, kinds, [*start._needed_columns(learning=True), weight], start)
    output = Types.ROW_NAMED([*names, *added], [*kinds, *[Types.DOUBLE()] * len(added)])
    keyed = stream.key_by(reader.key, Types.STRING())
    step = _PredictThenLearn(start, reader, level, weight, [*names, *added])
    return keyed.process(step, output).name("bayestream: predict, then learn")


def learn(
    stream: DataStream,
    model: Model,
    *,
    window: WindowAssigner | None = None,
    weight: str | None = None,
) -> DataStream:
    """The bytes of a model for each window, or of one at the end of a bounded stream.

    Rows are learned in parallel, and the parts are merged. Open the bytes with `bs.from_bytes`.

    Args:
        stream: Rows, typed with `Types.ROW_NAMED`.
        model: Any model that can merge. Each result is this model with its window's rows learned.
        window: Tumbling or sliding windows in event time, such as
            `TumblingEventTimeWindows.of(Time.hours(1))`. A result's timestamp is its window's last
            millisecond.
        weight: The name of a field of weights.

    Raises:
        MergeError: The model depends on the order of its rows.
    """
    names, kinds = _schema(stream)
    learner = Learner(model, names, weight)
    if window is not None and not _is_same_for_every_part(window):
        raise SettingError(
            "window must be tumbling or sliding in event time, such as "
            "TumblingEventTimeWindows.of(Time.hours(1)): sessions, counts and processing time "
            f"would end at a different row in each parallel part. Got {window!r:.80}."
        )
    environment = stream.get_execution_environment()
    reader = _Reader(names, kinds, learner.columns, model)
    dealer = _Dealer(reader, _PARTS_PER_SUBTASK * environment.get_parallelism())
    step = _LearnParts(learner, reader, window or _WholeStream())
    parts = stream.key_by(dealer, Types.INT()).process(step).name("bayestream: learn parts")
    if window is None:
        # With this, a stream of no rows too ends with a model.
        nothing = environment.from_collection([0], Types.INT()).map(lambda _: _Share())
        together = parts.union(nothing).window_all(_WholeStream())
    else:
        # The parts of one window, and no others, bear its last millisecond as their timestamp.
        together = parts.window_all(TumblingEventTimeWindows.of(Time.milliseconds(1)))
    merged = together.aggregate(_MergeParts(learner, copy.deepcopy(model)))
    return merged.name("bayestream: merge parts").set_parallelism(1)


def _schema(stream: Any) -> tuple[list[str], list[Any]]:
    if not isinstance(stream, DataStream):
        raise SettingError(f"Expected a Flink DataStream, but got {type(stream).__name__}.")
    kind = stream.get_type()
    # A stream that comes from a table has its type wrapped.
    kind = kind._type_info if isinstance(kind, ExternalTypeInfo) else kind
    if not isinstance(kind, RowTypeInfo):
        raise SettingError(
            f"Expected a stream of rows with named fields, but its type is {kind}. Give the step "
            "before this one the type Types.ROW_NAMED(names, types)."
        )
    return list(kind.get_field_names()), list(kind.get_field_types())


def _is_same_for_every_part(window: Any) -> bool:
    fixed = isinstance(window, WindowAssigner) and not isinstance(window, MergingWindowAssigner)
    return fixed and bool(window.is_event_time())


class _Reader:
    """Turns Flink's rows into the dicts that a model takes."""

    def __init__(
        self, names: list[str], kinds: list[Any], wanted: Sequence[str | None], model: Model
    ) -> None:
        self._places = [(name, at) for at, name in enumerate(names) if name in wanted]
        self._instants = [name for name, at in self._places if kinds[at] == Types.INSTANT()]
        self._key = (model._key, names.index(model._key)) if isinstance(model, PerKey) else None
        self.is_keyed = self._key is not None

    def read(self, row: Row) -> dict[str, Any]:
        if row.get_row_kind() is not RowKind.INSERT:
            raise DataError(
                f"The stream holds a row of kind {row.get_row_kind().name}, but a model cannot "
                "take back what it has learned. Give it a stream that only appends."
            )
        cells = row._values
        found = {name: cells[at] for name, at in self._places}
        for name in self._instants:
            found[name] = _plain(found[name])
        return found

    def key(self, row: Row) -> str:
        """The row's key in its one spelling; empty if it has none."""
        if self._key is None:
            return ""
        try:
            return values.level(_plain(row[self._key[1]])) or ""
        except ValueError as error:
            raise DataError(str(error), self._key[0]) from None


def _plain(value: Any) -> Any:
    if type(value) is not Instant:
        return value
    return values.EPOCH + dt.timedelta(seconds=value.seconds, microseconds=value.nanos // 1000)


class _PredictThenLearn(KeyedProcessFunction):
    """Keeps each key's model in a value state.

    The state is given the model itself, which pickles as its file's bytes. Flink serialises state
    when a bundle of records ends, as one always does before a checkpoint, and not for each record.
    """

    def __init__(
        self, start: Model, reader: _Reader, level: float, weight: str | None, names: list[str]
    ) -> None:
        self._start, self._reader, self._level = start, reader, level
        self._weight, self._names = weight, names

    def open(self, runtime_context: Any) -> None:
        descriptor = ValueStateDescriptor("bayestream-model", Types.PICKLED_BYTE_ARRAY())
        self._state = runtime_context.get_state(descriptor)

    def _first_model(self, key: str) -> Model:
        start = self._start
        if not isinstance(start, PerKey):
            return copy.deepcopy(start)
        if key in start:
            known: Model = start[key]
            return known
        return _engines.teach_columns(start._template._blank(), _engines.known_columns(start))

    def process_element(self, value: Row, ctx: Any) -> Iterator[Row]:
        row, key = self._reader.read(value), ctx.get_current_key()
        if self._reader.is_keyed and not key:
            fields = [math.nan] * len(FIELDS)
        else:
            model = self._state.value() or self._first_model(key)
            try:
                fields = self._step(model, row)
            except DataError as error:
                raise DataError(f"{error.cause} The row is {row!r:.500}.", error.column) from None
            self._state.update(model)
        result = Row(*value._values, *fields)
        result.set_field_names(self._names)
        yield result

    def _step(self, model: Model, row: dict[str, Any]) -> list[float]:
        if not (isinstance(model, Adaptive) and model.delay):
            # The same numbers as below, and far faster, but `predict_one` knows of no delay.
            found = model.predict_one(row)
            model.learn_one(row, weight=self._weight)
            return [found.mean, found.std, *found.interval(self._level)]
        fields = model.predict_then_learn([row], weight=self._weight)._fields(self._level)
        return [float(fields[name][0]) for name in FIELDS]


class _Dealer:
    """Chooses a row's part: in turn, or for a `PerKey` by key, so that parts share no keys.

    PyFlink calls this once for each row and sends the answer along, so it need not be repeatable.
    """

    def __init__(self, reader: _Reader, parts: int) -> None:
        self._reader, self._parts, self._dealt = reader, parts, 0

    def __call__(self, row: Row) -> int:
        self._dealt += 1
        key = self._reader.key(row)
        return (zlib.crc32(key.encode()) if key else self._dealt) % self._parts


class _WholeStream(TumblingEventTimeWindows):
    """One window that closes when the stream ends, and that needs no timestamps."""

    def __init__(self) -> None:
        super().__init__(_END_OF_TIME, 0)

    def assign_windows(self, element: Any, timestamp: int, context: Any) -> list[TimeWindow]:
        return [TimeWindow(0, _END_OF_TIME)]


@dataclass
class _Share:
    """Some of a window's rows: those that are learned, and those that wait."""

    part: Part | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)


class _LearnParts(KeyedProcessFunction):
    """Learns a part's share of each window, and emits it when the window ends.

    PyFlink's own windows lose rows in batch mode: a timer that is registered late switches keys,
    which clears the keyed state. Batch mode has no checkpoints, so there shares stay in memory.
    """

    def __init__(self, learner: Learner, reader: _Reader, window: WindowAssigner) -> None:
        self._learner, self._reader, self._window = learner, reader, window

    def open(self, runtime_context: Any) -> None:
        self._shares: Any = {}
        if not getattr(runtime_context, "_in_batch_execution_mode", False):
            descriptor = MapStateDescriptor(
                "bayestream-shares", Types.STRING(), Types.PICKLED_BYTE_ARRAY()
            )
            self._shares = runtime_context.get_map_state(descriptor)

    def process_element(self, value: Row, ctx: Any) -> None:
        row, timers = self._reader.read(value), ctx.timer_service()
        for window in self._window.assign_windows(value, ctx.timestamp(), None):
            end = window.max_timestamp()
            if end <= timers.current_watermark():
                continue
            name = f"{ctx.get_current_key()} {end}"
            share = self._shares.get(name)
            if share is None:
                share = _Share()
                timers.register_event_time_timer(end)
            share.rows.append(row)
            full = len(share.rows) >= _ROWS_PER_BATCH
            self._shares[name] = _Share(self._learned(share)) if full else share

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[_Share]:
        name = f"{ctx.get_current_key()} {timestamp}"
        if (share := self._shares.get(name)) is not None:
            del self._shares[name]
            yield _Share(self._learned(share))

    def _learned(self, share: _Share) -> Part | None:
        try:
            return self._learner.merge(share.part, self._learner.learn([share.rows]))
        except DataError as error:
            raise _engines.without_row(error) from None


class _MergeParts(AggregateFunction):
    def __init__(self, learner: Learner, start: Model) -> None:
        self._learner, self._start = learner, start

    def create_accumulator(self) -> _Share:
        return _Share()

    def add(self, value: _Share, accumulator: _Share) -> _Share:
        return self.merge(accumulator, value)

    def merge(self, acc_a: _Share, acc_b: _Share) -> _Share:
        return _Share(self._learner.merge(acc_a.part, acc_b.part))

    def get_result(self, accumulator: _Share) -> bytes:
        return self._learner.finish(self._start, accumulator.part).to_bytes()
