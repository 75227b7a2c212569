"""A client of librdkafka's, from which no secret gets out.

The properties and errors are those of librdkafka's CONFIGURATION.md and INTRODUCTION.md.
"""

import logging
import re
import time
from typing import Any

from bayestream._core.errors import Error, SettingError
from bayestream._hosts.stream.job import Job
from bayestream._hosts.stream.kafka.address import Topic

try:
    import confluent_kafka as kafka
except ImportError as error:
    raise SettingError(
        'Kafka needs the extra kafka. In a clone of bayestream, run: pip install ".[kafka]"'
    ) from error

# How long a broker has to answer a question, such as which partitions a topic has.
ANSWER_SECONDS = 15.0
CODES = kafka.KafkaError
_SECRET = re.compile(r"password|passphrase|secret|username|key\.pem|jaas|oauthbearer|token")
# librdkafka would otherwise write its log, with the properties in it, to standard error.
_UNHEARD = logging.Logger("librdkafka", logging.CRITICAL + 1)


class KafkaError(Error):
    """A broker cannot be reached, or refuses what is asked of it."""


class Client:
    """A consumer or a producer, and what has gone wrong with it.

    Args:
        kind: The class of either.
        topic: What it reads or writes.
        job: It has the user's properties.
        usual: Properties that the user's may replace.
        fixed: Those that the promises rest on, which replace the user's.

    Attributes:
        handle: The consumer or the producer.
        down_since: When the last broker was lost, if none has been heard from since.
    """

    def __init__(
        self, kind: Any, topic: Topic, job: Job, usual: dict[str, Any], fixed: dict[str, Any]
    ) -> None:
        self.topic, self._say = topic, job.say
        self.down_since: float | None = None
        self._cause, self._fatal = "", None
        secrets = [value for name, value in job.kafka.items() if _SECRET.search(name) and value]
        self._secrets = sorted(secrets, key=len, reverse=True)
        given = {name: one for name, one in job.kafka.items() if name != "metadata.broker.list"}
        own = {"bootstrap.servers": topic.brokers, "error_cb": self._hear, "logger": _UNHEARD}
        try:
            self.handle = kind({"client.id": "bayestream"} | usual | given | fixed | own)
        except (kafka.KafkaException, TypeError, ValueError) as error:
            raise SettingError(f"--kafka-config: {self._objection(error, given)}") from None

    def _objection(self, error: Exception, given: dict[str, str]) -> str:
        text = self.words(error)
        if "No such configuration property" not in text:
            return text
        # What is no property's name may be the rest of a secret.
        place = next((at for at, name in enumerate(given, 1) if f'"{name}"' in text), 1)
        return f"librdkafka has no property with the name of the file's property number {place}."

    def words(self, error: Any) -> str:
        """The library's own words for an error, without any secret."""
        cause = error.args[0] if isinstance(error, Exception) and error.args else error
        text = cause.str() if isinstance(cause, CODES) else str(cause)
        for secret in self._secrets:
            text = text.replace(secret, "…")
        return str(text).rstrip(".")

    def failure(self, what: str, error: Any) -> KafkaError:
        cause = f" The last error was: {self._cause}." if self._cause else ""
        return KafkaError(f"{self.topic}: {what}: {self.words(error)}.{cause}")

    def _hear(self, error: Any) -> None:
        """The library retries by itself after all errors but a fatal one."""
        if error.fatal():
            self._fatal = error
        elif error.code() != CODES._ALL_BROKERS_DOWN:  # noqa: SLF001
            self._cause = self.words(error)
        elif self.down_since is None:
            self.down_since = time.monotonic()
            self._say(f"Warning: {self.topic}: no broker is answering. Trying again.")

    def note_answer(self) -> None:
        if self.down_since is not None:
            self._say(f"{self.topic}: a broker is answering again.")
        self.down_since, self._cause = None, ""

    def check(self) -> None:
        if self._fatal is not None:
            raise self.failure("the client cannot go on", self._fatal)

    def metadata(self, seconds: float | None = None) -> Any:
        """The cluster's, once it is seen to have the topic."""
        try:
            found = self.handle.list_topics(self.topic.name, timeout=seconds or ANSWER_SECONDS)
        except kafka.KafkaException as error:
            # Polling hears the cause, such as a refused connection or password. But it would also
            # take a message from a consumer that has partitions, whose own polls hear it anyway.
            if not (isinstance(self.handle, kafka.Consumer) and self.handle.assignment()):
                self.handle.poll(0)
            raise self.failure("no broker answered", error) from None
        if refusal := found.topics[self.topic.name].error:
            raise self.failure("the topic cannot be used", refusal)
        self.note_answer()
        return found
