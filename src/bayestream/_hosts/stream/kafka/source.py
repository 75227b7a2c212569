"""A topic as a source. The model's file keeps each partition's offset, and the broker need not."""

import re
import time
from concurrent.futures import Future, wait
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream._hosts.stream.checkpoints import Checkpoints, Epoch, TopicPosition
from bayestream._hosts.stream.job import GRACE_SECONDS, Job
from bayestream._hosts.stream.kafka.address import Topic
from bayestream._hosts.stream.kafka.client import (
    CODES,
    TRANSIENT,
    Admin,
    Client,
    KafkaError,
    Metadata,
    in_background,
    kafka,
)
from bayestream._hosts.stream.sources import Source
from bayestream._tables.blocks import FileBatch
from bayestream._tables.feeds import Feed
from bayestream._tables.problems import FileError

# Without --follow, how long the brokers may be gone before the stream gives up.
OUTAGE_SECONDS = 60.0
# With it, how often to look for new partitions, and to see that the topic is still the same.
REFRESH_SECONDS = 30.0
_MOST_MESSAGES = 4096
_END, _NO_SUCH_OFFSET = CODES._PARTITION_EOF, CODES._AUTO_OFFSET_RESET  # noqa: SLF001
# The library wants a group's name, though nothing joins it or commits to it.
_DEFAULTS = {"group.id": "bayestream"}
_FIXED = {
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    # Any other choice would lose or repeat messages without a word.
    "auto.offset.reset": "error",
}
# The library checks an offset's leader epoch (KIP-320). It tells only in words where a truncated
# log parts from the one that was read, and gives -1 if they share nothing.
_DIVERGENCE = re.compile(r"broker end offset is (-?\d+)")
# A tab is blank space between JSON's values, and as much a fault inside one as a line's end is.
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"\t\t")
# Schema Registry's serializers put a zero and the four bytes of a schema's id before the value.
_FRAMED_JSON = re.compile(rb"\0.{4}(\{.*\})", re.DOTALL)
_NOT_JSON = (
    "it starts with a zero byte, as Avro and Protobuf from a Schema Registry do. Only JSON is read."
)
# The metadata of the offsets that we commit to a group, to tell them from another program's.
_SIGNATURE = "bayestream"


class _Place(NamedTuple):
    """A line's partition, the offset that follows it, and its message's leader epoch if any."""

    partition: int
    after: int
    epoch: int | None


class _Messages(Feed):
    """A line for each message, which is blank if it has no value.

    Attributes:
        client: The consumer.
        places: One for each pending line. Taking the line moves the position's offset.
        empty: How many messages had no value.
    """

    def __init__(self, topic: Topic, job: Job, position: TopicPosition) -> None:
        super().__init__(str(topic))
        self._topic, self._job, self._position = topic, job, position
        self._admin = Admin(topic, job)
        self.places: list[_Place] = []
        self.empty = 0
        self._has_warned_of_group = False
        self._connect({})

    def _connect(self, refused: dict[int, str]) -> None:
        """Start a consumer at the position. `refused` has why any partition's offset was."""
        metadata, position = self._admin.metadata(), self._position
        if cause := _why_another_topic(position, metadata):
            self._refuse_or_warn(cause)
            position.offsets, position.epochs, refused = {}, {}, {}
        position.cluster, position.topic_id = metadata.cluster, metadata.id or position.topic_id
        # Where each unfinished partition stops. A followed one never does.
        self._ends: dict[int, float] = {}
        ranges = self._admin.ranges(metadata.partitions)
        starts = [self._start(one, ranges[one], refused.get(one)) for one in metadata.partitions]
        # The library checks the epochs when it first hears of the leaders. So the consumer is new,
        # and is asked nothing before this.
        fixed = _FIXED | {"on_commit": self._on_commit}
        self.client = Client(kafka.Consumer, self._topic, self._job, _DEFAULTS, fixed)
        self._assign([start for start in starts if start.partition in self._ends])
        # Set when the position can no longer be trusted, and the consumer must start again.
        self._refused: dict[int, str] | None = None
        self._refresh: Future[Metadata] | None = None
        self._refreshed_at = self._heard_at = time.monotonic()

    def _start(self, partition: int, bounds: list[int], refusal: str | None) -> Any:
        """Where to read a partition from. What has become of its saved offset is said first."""
        position, name, (first, end) = self._position, self._topic.name, bounds
        offset, epoch = position.offsets.get(partition, first), position.epochs.get(partition)
        found = _DIVERGENCE.search(refusal or "")
        if found and first <= (parting := int(found[1])) < offset:
            cause = (
                f"partition {partition} was cut back to offset {parting:,}, as an unclean leader "
                f"election does, after it was read up to {offset:,}."
            )
            self._refuse_or_warn(cause, f"offset {parting:,}")
            offset, epoch = parting, None
        elif found or offset < first or (offset > end and (refusal or not epoch)):
            self._refuse_or_warn(_why_out_of_range(partition, offset, first, end))
            offset, epoch = first, None
        position.offsets[partition] = offset
        if self._job.follow or offset != end:
            self._ends[partition] = np.inf if self._job.follow else end
        if not epoch or epoch.offset < first:
            position.epochs.pop(partition, None)
            return kafka.TopicPartition(name, partition, offset)
        # Only the marks of transactions lie between the two offsets, and their epochs are unknown.
        return kafka.TopicPartition(name, partition, epoch.offset, leader_epoch=epoch.number)

    def _assign(self, starts: list[Any]) -> None:
        with self.client.guarded("it cannot be read"):
            self.client.handle.incremental_assign(starts)

    def _refuse_or_warn(self, cause: str, start: str = "the oldest message that is there") -> None:
        if not self._job.allow_rotation:
            raise KafkaError(f"{self.name}: {cause} To go on from {start}, give --allow-rotation.")
        self._job.say(f"Warning: {self.name}: {cause} Going on from {start}.")

    def _read(self, size: int, patience: float) -> bytes | None:
        if self._refused is not None:
            # The lines that came before the trouble are dealt with first.
            if not self.pending:
                self.close()
                self._connect(self._refused)
            return None
        if not self._ends:
            return b""
        with self.client.guarded("it cannot be read"):
            # `consume` would wait out its time for a full batch.
            first = self.client.handle.poll(patience)
            rest = [] if first is None else self.client.handle.consume(_MOST_MESSAGES, 0)
        lines = b"".join(map(self._line_of, [] if first is None else [first, *rest]))
        self._check_brokers(has_heard=bool(lines))
        return lines or None

    def _line_of(self, message: Any) -> bytes:
        partition, offset, error = message.partition(), message.offset(), message.error()
        if error is not None and error.code() != _END:
            self._on_error(error, partition)
            return b""
        if partition not in self._ends:
            return b""
        is_wanted = error is None and offset < self._ends[partition]
        value = (message.value() or b"") if is_wanted else b""
        if value.startswith(b"\0") and (framed := _FRAMED_JSON.fullmatch(value)):
            value = framed[1]
        value = value.strip()
        self.empty += is_wanted and not value
        # The end too gets its line, to move past any marks that transactions have left.
        after = int(min(offset + is_wanted, self._ends[partition]))
        self.places.append(_Place(partition, after, message.leader_epoch() if is_wanted else None))
        if after == self._ends[partition] or (error and not self._job.follow):
            del self._ends[partition]
        return value.translate(_ON_ONE_LINE) + b"\n"

    def _on_error(self, error: Any, partition: int) -> None:
        """An error in the place of a message. After a transient one, the library asks again."""
        if error.code() == _NO_SUCH_OFFSET:
            self._refused = (self._refused or {}) | {partition: error.str()}
        # Group authorization is refused by the coordinator, which reading does not need.
        elif error.code() not in (*TRANSIENT, CODES.GROUP_AUTHORIZATION_FAILED):
            raise self.client.failure("it cannot be read", error)

    def _check_brokers(self, has_heard: bool) -> None:
        now = time.monotonic()
        if has_heard:
            self.client.note_answer()
            self._heard_at = now
        elif not self._job.follow and not self.pending and now - self._heard_at > OUTAGE_SECONDS:
            cause = f"no message has come for {OUTAGE_SECONDS:g} seconds"
            raise self.client.failure("giving up", cause)
        if self._refresh and self._refresh.done():
            # While the brokers are gone it fails, and is tried again next time.
            if not isinstance(self._refresh.exception(), KafkaError):
                self._follow(self._refresh.result())
            self._refresh, self._refreshed_at = None, now
        elif not self._refresh and self._job.follow and now - self._refreshed_at > REFRESH_SECONDS:
            self._refresh = in_background(self._admin.metadata)

    def _follow(self, metadata: Metadata) -> None:
        if _why_another_topic(self._position, metadata):
            self._refused = self._refused or {}
        elif new := [one for one in metadata.partitions if one not in self._ends]:
            self._ends |= dict.fromkeys(new, np.inf)
            name = self._topic.name
            self._assign([kafka.TopicPartition(name, one, kafka.OFFSET_BEGINNING) for one in new])

    def take(self, size: int) -> bytes:
        data, position = super().take(size), self._position
        count = data.count(b"\n")
        places = self.places[:count]
        del self.places[:count]
        position.offsets |= {partition: after for partition, after, _ in places}
        lasts = {one.partition: one for one in places if one.epoch is not None and one.epoch >= 0}
        position.epochs |= {at: Epoch(one.epoch or 0, one.after) for at, one in lasts.items()}
        return data

    def may_commit_offsets(self) -> bool:
        """Whether the user has named a group, and no other program keeps its place there."""
        if "group.id" not in self._job.kafka:
            return False
        offsets = self._position.offsets
        places = [kafka.TopicPartition(self._topic.name, partition) for partition in offsets]
        try:
            committed = self.client.ask("its group", partial(self.client.handle.committed, places))
        except KafkaError as error:
            self._warn_of_group(f"its offsets cannot be read ({error})")
            return False
        # A group that is just where this model is loses nothing, whoever committed there.
        if all(
            one.offset < 0 or one.metadata == _SIGNATURE or one.offset == offsets[one.partition]
            for one in committed
        ):
            return True
        self._warn_of_group("it holds another program's offsets, which stay as they are")
        return False

    def commit_offsets(self) -> None:
        offsets = self._position.offsets.items()
        places = [kafka.TopicPartition(self._topic.name, *one, _SIGNATURE) for one in offsets]
        try:
            self.client.handle.commit(offsets=places, asynchronous=True)
        except kafka.KafkaException as error:
            self._on_commit(error, [])

    def _on_commit(self, error: Any, places: list[Any]) -> None:
        if error := error or next((one.error for one in places if one.error), None):
            self._warn_of_group(f"a commit failed ({self.client.redacted(error)})")

    def _warn_of_group(self, cause: str) -> None:
        if not self._has_warned_of_group:
            advice = "It will not show this stream's lag. The model's own offsets are safe."
            self._job.say(f"Warning: {self.name}: the group of group.id: {cause}. {advice}")
        self._has_warned_of_group = True

    def close(self) -> None:
        """The library would wait most of a minute for a broker to take the last commit."""
        wait([in_background(self.client.handle.close)], GRACE_SECONDS)


def _why_another_topic(position: TopicPosition, metadata: Metadata) -> str | None:
    if position.offsets and position.cluster != metadata.cluster:
        return "this is not the cluster that the model's offsets are from."
    if position.topic_id and metadata.id and position.topic_id != metadata.id:
        return "the topic has been deleted and made again since the model read it."
    return None


def _why_out_of_range(partition: int, offset: int, first: int, end: int) -> str:
    if offset < first:
        lost = f"offsets {offset:,} to {first - 1:,}"
        return (
            f"partition {partition} no longer has {lost}, which were deleted before they were read."
        )
    return (
        f"partition {partition}, which ends at offset {end:,}, is not the log that was read up to "
        f"{offset:,}, so the topic has been made anew or cut short."
    )


class TopicSource(Source):
    """Every partition of a topic, with one JSON object in each message."""

    feed: _Messages
    position: TopicPosition

    def __init__(self, topic: Topic, job: Job, checkpoints: Checkpoints) -> None:
        saved, self._topic = checkpoints.position_in_topic(topic.name), topic
        position = saved or TopicPosition()
        super().__init__(_Messages(topic, job, position), position, job, checkpoints)
        self._has_header, self._commits_offsets = True, self.feed.may_commit_offsets()
        if saved:
            job.say(f"Going on from row {position.rows:,} of {topic}.")

    def origins(self, batch: FileBatch) -> dict[str, Any]:
        lines = batch.block.rows - self.position.file_row
        places = np.array([place[:2] for place in self.feed.places[: lines[-1] + 1]])[lines]
        return {"partition": places[:, 0], "offset": places[:, 1] - 1}

    def placed(self, fault: FileError) -> tuple[FileError, dict[str, Any]]:
        partition, after, _ = self.feed.places[0]
        where = f"{self._topic}, partition {partition}, offset {after - 1}"
        cause = _NOT_JSON if self.feed.pending.startswith(b"\0") else fault.cause
        place = {"partition": partition, "offset": after - 1}
        return FileError(cause, where, None, fault.column), place

    def note(self, checkpoints: Checkpoints) -> None:
        super().note(checkpoints)
        checkpoints.note_topic(self._topic.name, self.position)

    def commit(self) -> None:
        """Commit to the user's group too, for the tools that watch its lag."""
        if self._commits_offsets:
            self.feed.commit_offsets()

    def leftover(self) -> str | None:
        count = self.feed.empty
        return (
            f"{self._topic}: passed over {count:,} with no value (tombstones)." if count else None
        )
