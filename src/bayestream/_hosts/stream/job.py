"""What a stream is asked to do."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bayestream._formula.kinds import Kind
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.stream.cells import Cells
from bayestream._hosts.stream.checkpoints import Checkpoints
from bayestream._hosts.stream.kafka.address import Topic
from bayestream._models import interface
from bayestream._tables.conventions import Spellings
from bayestream._tables.options import ReadOptions, Request


@dataclass(frozen=True)
class Job:
    """The options of `bayestream stream`. None is standard input or output, or no rejects file.

    Attributes:
        request_for: Gives the columns that a model learns from.
        remember: Notes in a model how its rows were read.
        say: Tells the user of progress.
        kafka: The properties of Kafka's client, which may hold secrets.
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
    request_for: Callable[[Any], Request]
    remember: Callable[[Any, ReadOptions, Spellings], None]
    say: Callable[[str], None]
    kafka: Mapping[str, str] = field(default_factory=dict, repr=False)

    def cells(self, checkpoints: Checkpoints) -> Cells:
        """What types the rows of an input, for the model as it now stands."""
        model, rules, reading = checkpoints.model, self.rules, self.reading
        request = self.request_for(model)
        if rules.id is not None:
            kinds = {**request.kinds, rules.id: request.kinds.get(rules.id, Kind.CATEGORY)}
            left_out = tuple(name for name in request.left_out if name != rules.id)
            request = replace(request, kinds=kinds, left_out=left_out)
            # An actual, with its blank inputs, may happen to equal the sum of those above it.
            reading = replace(reading, keep_totals=True)
        outcome = [name for name in (interface.describe(model).target, rules.weight) if name]
        is_trained = model.rows > 0 or len(checkpoints.memory.held) > 0
        return Cells(request, reading, outcome, is_trained, rules.id)
