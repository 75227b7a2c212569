"""What a stream is asked to do, and when to stop."""

import signal
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bayestream._hosts.live.rules import Rules
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.stream.kafka.address import Topic
from bayestream._tables.options import ReadOptions

# How long a pipe's reader or a broker is waited for, once the stream has been told to stop.
GRACE_SECONDS = 2.0


class Stop:
    """A signal as a request to stop, which is met between blocks and never within one.

    Attributes:
        signal: The signal that asked, or 0.
    """

    def __init__(self) -> None:
        self.signal = 0

    def _ask(self, number: int, _frame: object) -> None:
        self.signal = self.signal or number

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Note SIGTERM, Ctrl-C and a closed terminal, which would otherwise end the process."""
        numbers = [signal.SIGTERM, signal.SIGINT]
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
            numbers.append(signal.SIGHUP)
        before = {number: signal.signal(number, self._ask) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


@dataclass(frozen=True)
class Job:
    """The options of `bayestream stream`. None is standard input or output, or no rejects file.

    Attributes:
        say: Tells the user of progress.
        kafka: The properties of Kafka's client, which may hold secrets.
        stop: Whether a signal has come.
    """

    source: Path | Topic | None
    output: Path | Topic | None
    rejects: Path | None
    follow: bool
    allow_rotation: bool
    checkpoint_rows: int
    checkpoint_seconds: float
    outputs: Outputs
    rules: Rules
    reading: ReadOptions
    say: Callable[[str], None]
    kafka: Mapping[str, str] = field(default_factory=dict, repr=False)
    stop: Stop = field(default_factory=Stop)
