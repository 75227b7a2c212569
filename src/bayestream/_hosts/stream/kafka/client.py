"""Clients of librdkafka's, from which no secret gets out.

The properties and errors are those of librdkafka's CONFIGURATION.md and INTRODUCTION.md.
"""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from bayestream._core.errors import Error, SettingError
from bayestream._core.extras import importing
from bayestream._hosts.stream.job import Job
from bayestream._hosts.stream.kafka.address import Topic

with importing("kafka", "Kafka needs more packages"):
    import confluent_kafka as kafka
    from confluent_kafka.admin import AdminClient, OffsetSpec

# How long the brokers have to answer a question, such as which partitions a topic has.
ANSWER_SECONDS = 15.0
_RETRY_SECONDS = 0.1
CODES = kafka.KafkaError
# These end by themselves: a broker is slow, is restarting, or is handing a partition to another.
TRANSIENT = (
    CODES._TRANSPORT,  # noqa: SLF001
    CODES._TIMED_OUT,  # noqa: SLF001
    CODES._ALL_BROKERS_DOWN,  # noqa: SLF001
    CODES.REQUEST_TIMED_OUT,
    CODES.NETWORK_EXCEPTION,
    CODES.BROKER_NOT_AVAILABLE,
    CODES.LEADER_NOT_AVAILABLE,
    CODES.NOT_LEADER_FOR_PARTITION,
    CODES.OFFSET_NOT_AVAILABLE,
)
# A producer would otherwise have a mistyped topic made for it.
_DEFAULTS = {"client.id": "bayestream", "allow.auto.create.topics": False}
_SECRET = re.compile(r"password|passphrase|secret|username|key\.pem|jaas|oauthbearer|token")
# librdkafka would otherwise write its log, with the properties in it, to standard error.
_SILENT_LOGGER = logging.Logger("librdkafka", logging.CRITICAL + 1)


class KafkaError(Error):
    """A broker cannot be reached, or refuses what is asked of it."""


class Client:
    """A consumer, a producer or an admin client, and what has gone wrong with it.

    Args:
        kind: Its class.
        topic: What it reads or writes.
        job: It has the user's properties.
        defaults: Properties that the user's may replace.
        fixed: Those that the promises rest on, which replace the user's.

    Attributes:
        handle: The library's object. Call it only inside `guarded` or `ask`.
        down_since: When the last broker was lost, if none has been heard from since.
    """

    def __init__(
        self, kind: Any, topic: Topic, job: Job, defaults: dict[str, Any], fixed: dict[str, Any]
    ) -> None:
        self.topic, self._say = topic, job.say
        self.down_since: float | None = None
        self._cause = ""
        secrets = [value for name, value in job.kafka.items() if _SECRET.search(name) and value]
        self._secrets = sorted(secrets, key=len, reverse=True)
        given = {name: one for name, one in job.kafka.items() if name != "metadata.broker.list"}
        required = {
            "bootstrap.servers": topic.brokers,
            "error_cb": self._on_error,
            "logger": _SILENT_LOGGER,
        }
        try:
            self.handle = kind(_DEFAULTS | defaults | given | fixed | required)
        except (kafka.KafkaException, TypeError, ValueError) as error:
            raise SettingError(f"--kafka-config: {self._why_refused(error, given)}") from None

    def _why_refused(self, error: Exception, given: dict[str, str]) -> str:
        text = self.redacted(error)
        if "No such configuration property" not in text:
            return text
        # The unknown name is not shown, as it may be part of a secret that ran over two lines.
        place = next((at for at, name in enumerate(given, 1) if f'"{name}"' in text), 1)
        return f"librdkafka has no property with the name of the file's property number {place}."

    def redacted(self, error: Any) -> str:
        """The library's own words for an error, without any secret."""
        cause = error.args[0] if isinstance(error, Exception) and error.args else error
        text = cause.str() if isinstance(cause, CODES) else str(cause)
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return str(text).rstrip(".")

    def failure(self, what: str, error: Any) -> KafkaError:
        cause = f" The last error was: {self._cause}." if self._cause else ""
        return KafkaError(f"{self.topic}: {what}: {self.redacted(error)}.{cause}")

    def _on_error(self, error: Any) -> None:
        """The library retries by itself after these. A fatal error is raised by the next poll."""
        if error.code() != CODES._ALL_BROKERS_DOWN:  # noqa: SLF001
            self._cause = self.redacted(error)
        elif self.down_since is None:
            self.down_since = time.monotonic()
            self._say(f"Warning: {self.topic}: no broker is answering. Trying again.")

    def note_answer(self) -> None:
        if self.down_since is not None:
            self._say(f"{self.topic}: a broker is answering again.")
        self.down_since, self._cause = None, ""

    @contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        """Restate what the library raises, whose words may hold a secret."""
        try:
            yield
        except kafka.KafkaException as error:
            raise self.failure(what, error) from None

    def ask(self, what: str, question: Callable[[float], Any]) -> Any:
        """The brokers' answer, despite transient errors. `question` is given the seconds left."""
        deadline = time.monotonic() + ANSWER_SECONDS
        while True:
            try:
                return question(max(deadline - time.monotonic(), _RETRY_SECONDS))
            except kafka.KafkaException as error:
                if error.args[0].code() not in TRANSIENT or time.monotonic() > deadline:
                    raise self.failure(what, error) from None
            time.sleep(_RETRY_SECONDS)


class Metadata(NamedTuple):
    """What the brokers say of a topic. One that is deleted and made again has another `id`."""

    cluster: str | None
    id: str | None
    partitions: list[int]


class Admin(Client):
    """Asks about a topic. It has a connection of its own, so polling it takes no one's message."""

    def __init__(self, topic: Topic, job: Job) -> None:
        # The consumer or the producer reports outages, so this one is silent.
        super().__init__(AdminClient, topic, replace(job, say=lambda _: None), {}, {})

    def metadata(self) -> Metadata:
        found: Metadata = self.ask("the topic cannot be used", self._metadata)
        return found

    def ranges(self, partitions: list[int]) -> dict[int, list[int]]:
        """Each partition's first offset, and the one after its last."""

        def ask(seconds: float) -> dict[int, list[int]]:
            found: dict[int, list[int]] = {partition: [] for partition in partitions}
            for end in OffsetSpec.earliest(), OffsetSpec.latest():
                asked = {kafka.TopicPartition(self.topic.name, one): end for one in partitions}
                answers = self.handle.list_offsets(asked, request_timeout=seconds)
                for place, answer in answers.items():
                    found[place.partition].append(answer.result().offset)
            return found

        ranges: dict[int, list[int]] = self.ask("its offsets cannot be read", ask)
        return ranges

    def _metadata(self, seconds: float) -> Metadata:
        name = self.topic.name
        try:
            found = self.handle.list_topics(name, timeout=seconds)
        except kafka.KafkaException as error:
            # Polling delivers the cause, such as a refused connection or password.
            self.handle.poll(0)
            raise self.failure("no broker answered", error) from None
        if refusal := found.topics[name].error:
            raise kafka.KafkaException(refusal)
        topic_id = None
        # The library asks only the controller for ids. Before Kafka 2.8, every id is zero.
        if found.controller_id in found.brokers:
            asked = self.handle.describe_topics(
                kafka.TopicCollection([name]), request_timeout=seconds
            )
            uuid = asked[name].result().topic_id
            topic_id = str(uuid) if uuid and uuid.get_most_significant_bits() else None
        return Metadata(found.cluster_id, topic_id, sorted(found.topics[name].partitions))


def in_background(call: Callable[[], Any]) -> Future[Any]:
    """Begin a call that may wait long for a broker, on a thread that cannot delay the exit."""
    future: Future[Any] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
