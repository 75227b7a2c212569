"""A topic as a sink: each answer gets there at least once."""

import json
import time
from contextlib import suppress
from typing import Any

from bayestream._hosts.stream.job import GRACE_SECONDS, Job
from bayestream._hosts.stream.kafka.address import Topic
from bayestream._hosts.stream.kafka.client import Admin, Client, KafkaError, kafka

_POLL_SECONDS = 0.1
# The library's own retries then neither repeat nor reorder a message.
_FIXED = {"enable.idempotence": True, "delivery.report.only.error": True}
# This spreads keys as Java's client does, and `consistent_random`, the library's own, does not.
_DEFAULTS = {"partitioner": "murmur2_random"}


class TopicSink:
    """A message for each line, keyed by its `id` if it has one."""

    def __init__(self, topic: Topic, job: Job) -> None:
        self._stop, self._is_keyed = job.stop, job.rules.id is not None
        self._failure: KafkaError | None = None
        fixed = _FIXED | {"on_delivery": self._on_delivery}
        Admin(topic, job).metadata()
        self._client = Client(kafka.Producer, topic, job, _DEFAULTS, fixed)

    def _on_delivery(self, error: Any, _message: Any) -> None:
        if error is not None and self._failure is None:
            self._failure = self._client.failure("an answer was not delivered", error)

    def write(self, lines: bytes) -> None:
        for line in lines.splitlines():
            name = json.loads(line)["id"] if self._is_keyed else None
            while not self._is_queued(line, None if name is None else str(name)):
                self.sync()
        self._flush(0)
        self._check()

    def _is_queued(self, line: bytes, key: str | None) -> bool:
        try:
            self._client.handle.produce(self._client.topic.name, line, key)
        except BufferError:
            return False
        except kafka.KafkaException as error:
            self._on_delivery(error, None)
        return True

    def sync(self) -> None:
        """Wait for the brokers to take every answer, as they must before a checkpoint counts it."""
        running_at = time.monotonic()
        while self._failure is None and self._flush(_POLL_SECONDS):
            if not self._stop.signal:
                running_at = time.monotonic()
            elif time.monotonic() - running_at > GRACE_SECONDS:
                self._on_delivery("the stream was stopped while it waited", None)
        self._check()
        self._client.note_answer()

    def _flush(self, seconds: float) -> int:
        """Take the delivery reports, and count the answers that are still on their way."""
        try:
            return int(self._client.handle.flush(seconds))
        except kafka.KafkaException as error:
            self._on_delivery(error, None)
            return 0

    def _check(self) -> None:
        """Once an answer is lost, this always raises, so that no checkpoint can follow."""
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        """Whatever is still queued belongs to no checkpoint."""
        with suppress(kafka.KafkaException):
            self._client.handle.purge(blocking=False)
