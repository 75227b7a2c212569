"""Learning a window's rows in parallel parts, and merging the parts when it ends.

PyFlink's own windows are not used, because they can lose rows in two ways:

- In batch mode, a timer that is registered late switches keys, which clears the keyed state.
  Batch mode has no checkpoints, so there our shares stay in memory.
- A checkpoint can lack timers, which `_timers` mends. One that release 0.1 wrote may still lack
  them, so after every start the first row sends a call to each step to register its timers again.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pyflink.common import Row, Types
from pyflink.datastream import KeyedProcessFunction, ProcessFunction
from pyflink.datastream.state import MapStateDescriptor
from pyflink.datastream.window import WindowAssigner

from bayestream._core.renumbering import renumbering_rows
from bayestream._hosts.engines import Learner, Part
from bayestream._models.base import Model
from bayestream.flink._rows import Reader

# Rows wait in a part's state until there are enough to be worth opening its model.
_ROWS_PER_BATCH = 1_024
# Flink places keys by their hash, so it takes several for each subtask to keep all of them busy.
_PARTS_PER_SUBTASK = 4
# In milliseconds: later than any event, and earlier than the watermark that ends a stream.
END_OF_TIME = 2**62

# A part, the last milliseconds of a row's windows, and the row; or a part and no row, as a call.
Dealt = tuple[int, list[int], dict[str, Any] | None]
# A window's last millisecond, and what a part has learned in it; or neither, as a call.
Finished = tuple[int | None, Part | None]


class Deal(ProcessFunction):
    """Chooses a row's part: in turn, or for a `PerKey` by key, so that parts share no keys."""

    def __init__(self, reader: Reader, window: WindowAssigner | None, parallelism: int) -> None:
        self._reader, self._window, self._dealt = reader, window, 0
        self._parts = _PARTS_PER_SUBTASK * parallelism

    def open(self, runtime_context: Any) -> None:
        # The job may have had more subtasks, and so more parts, before it was restored.
        self._ever = _PARTS_PER_SUBTASK * runtime_context.get_max_number_of_parallel_subtasks()

    def process_element(self, value: Row, ctx: Any) -> Iterator[Dealt]:
        if not self._dealt:
            yield from ((part, [], None) for part in range(max(self._parts, self._ever)))
        self._dealt += 1
        ends, key = [END_OF_TIME], self._reader.key(value)
        if self._window is not None:
            windows = self._window.assign_windows(value, ctx.timestamp(), None)
            ends = [window.max_timestamp() for window in windows]
        number = zlib.crc32(key.encode()) if key else self._dealt
        yield number % self._parts, ends, self._reader.read(value)


@dataclass
class _Share:
    """Some of a window's rows: those that are learned, and those that wait."""

    part: Part | None = None
    rows: list[dict[str, Any]] = field(default_factory=list)


class _ShareKeeper(KeyedProcessFunction):
    """Keeps a key's share of each open window, with a timer for the window's end."""

    def open(self, runtime_context: Any) -> None:
        self._shares: Any = {}
        if not getattr(runtime_context, "_in_batch_execution_mode", False):
            descriptor = MapStateDescriptor(
                "bayestream-shares", Types.STRING(), Types.PICKLED_BYTE_ARRAY()
            )
            self._shares = runtime_context.get_map_state(descriptor)

    def _take(self, end: int, ctx: Any) -> _Share:
        """The window's share so far, to change and then `_keep`."""
        share: _Share | None = self._shares.get(_name(end, ctx))
        if share is None:
            ctx.timer_service().register_event_time_timer(end)
        return share or _Share()

    def _keep(self, end: int, ctx: Any, share: _Share) -> None:
        self._shares[_name(end, ctx)] = share

    def _close(self, end: int, ctx: Any) -> Iterator[_Share]:
        if (share := self._shares.get(_name(end, ctx))) is not None:
            del self._shares[_name(end, ctx)]
            yield share

    def _register_timers(self, ctx: Any) -> None:
        for name in list(self._shares.keys()):
            end = int(name.split()[-1])
            if name == _name(end, ctx):
                ctx.timer_service().register_event_time_timer(end)


def _name(end: int, ctx: Any) -> str:
    return f"{ctx.get_current_key()} {end}"


class LearnParts(_ShareKeeper):
    """Learns a part's rows of each window, and emits the part when the window ends."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner

    def open(self, runtime_context: Any) -> None:
        super().open(runtime_context)
        self._late = runtime_context.get_metrics_group().add_group("bayestream").counter("lateRows")

    def process_element(self, value: Dealt, ctx: Any) -> Iterator[Finished]:
        part, ends, row = value
        if row is None:
            self._register_timers(ctx)
            if part == 0:
                yield None, None
            return
        watermark = ctx.timer_service().current_watermark()
        if any(end <= watermark for end in ends):
            self._late.inc()
        for end in ends:
            if end > watermark:
                share = self._take(end, ctx)
                share.rows.append(row)
                full = len(share.rows) >= _ROWS_PER_BATCH
                self._keep(end, ctx, _Share(self._learned(share)) if full else share)

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[Finished]:
        for share in self._close(timestamp, ctx):
            yield timestamp, self._learned(share)

    def _learned(self, share: _Share) -> Part | None:
        with renumbering_rows(lambda _: None):
            return self._learner.learn([share.rows], share.part)


class MergeParts(_ShareKeeper):
    """Merges the parts of each window, and emits the model's bytes when all have come."""

    def __init__(self, learner: Learner, start: Model) -> None:
        self._learner, self._start = learner, start

    def process_element(self, value: Finished, ctx: Any) -> None:
        end, part = value
        if end is None:
            self._register_timers(ctx)
            return
        self._keep(end, ctx, _Share(self._learner.merge([self._take(end, ctx).part, part])))

    def on_timer(self, timestamp: int, ctx: Any) -> Iterator[bytes]:
        for share in self._close(timestamp, ctx):
            yield self._learner.finish(self._start, share.part).to_bytes()
