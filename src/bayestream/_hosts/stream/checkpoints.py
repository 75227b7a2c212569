"""The model and the positions in its files, saved as one."""

import os
from copy import copy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayestream._core import container
from bayestream._core.files import opening
from bayestream._core.schema import COUNT, SUM, ListOf, MapOf, Maybe, Range, read_json, require
from bayestream._formula.kinds import Kind
from bayestream._hosts.live.model import LiveModel, Packed, stamps_in
from bayestream._hosts.live.rules import Rules
from bayestream._models.loading import model_from
from bayestream._tables.conventions import CLOCK_STYLES, DATE_ORDERS, DECIMAL_MARKS, Spellings
from bayestream._tables.converter import Decisions
from bayestream._tables.delimited import Layout
from bayestream._tables.text import Mark, Position
from bayestream._tables.totals import Tally

# Of inputs, and again of outputs. Enough for a loop over years of daily files to be run again.
MOST_FILES = 1_000
_KEY, _EARLIER = "stream", "stream.earlier"

_MARK, _TEXTS = [COUNT, COUNT], ListOf(str)
_POSITION = {
    "mark": _MARK,
    "rows": COUNT,
    "file_row": COUNT,
    "layout": Maybe(
        {
            "delimiter": set(map(chr, range(1, 128))) - set('"\r\n'),
            "names": _TEXTS,
            "header_bytes": COUNT,
            "first_row": COUNT,
        }
    ),
    "decisions": {
        "kinds": MapOf(set(Kind)),
        "spellings": {
            "decimal_marks": MapOf(ListOf(set(DECIMAL_MARKS))),
            "date_orders": MapOf(ListOf(set(DATE_ORDERS))),
            "currencies": MapOf(str),
            "guessed_categories": _TEXTS,
            "durations": Maybe(_TEXTS),
            "clock_styles": Maybe(MapOf(set(CLOCK_STYLES))),
        },
        "tally": {"rows": COUNT, "sums": MapOf(SUM), "subtotals": MapOf(SUM), "labels": _TEXTS},
        "rows": COUNT,
        "end_row": Maybe(COUNT),
    },
}
_TOPIC = _POSITION | {
    "cluster": Maybe(str),
    "topic_id": Maybe(str),
    "offsets": MapOf(COUNT),
    "epochs": Maybe(MapOf([Range(0, 2**31 - 1, whole=True), COUNT])),
}
_NOTE = {"inputs": MapOf(_POSITION), "outputs": MapOf(_MARK), "topics": Maybe(MapOf(_TOPIC))}


class Epoch(NamedTuple):
    """The leader epoch of a partition's last message read, and the offset that follows that."""

    number: int
    offset: int


@dataclass
class TopicPosition(Position):
    """How far a Kafka topic has been read.

    Attributes:
        cluster: The cluster's id.
        topic_id: The id that the topic got when it was made, if the brokers give it.
        offsets: The next offset of each partition.
        epochs: What shows whether a partition's log has since been truncated.
    """

    cluster: str | None = None
    topic_id: str | None = None
    offsets: dict[int, int] = field(default_factory=dict)
    epochs: dict[int, Epoch] = field(default_factory=dict)


class Checkpoints(LiveModel):
    """A live model, with its positions in the files that were read and written.

    Attributes:
        earlier: The whole checkpoint from before the last row, if that row's line had no end.
    """

    def __init__(self, path: Path, model: Any, rules: Rules) -> None:
        with opening(path):
            header, arrays = container.unpack(path.read_bytes()) if path.exists() else ({}, {})
            super().__init__(path, model, header, rules)
            self._restore_positions(header, arrays)

    def _restore_positions(self, header: dict[str, Any], arrays: container.Arrays) -> None:
        self.earlier = None
        if _EARLIER in arrays:
            blob = arrays[_EARLIER].tobytes()
            self.earlier = Packed(blob, stamps_in(container.unpack(blob)[0]))
        saved = read_json(_NOTE, header.get(_KEY, {"inputs": {}, "outputs": {}}), _KEY)
        # They stay JSON, so that each checkpoint converts only the positions that have moved.
        self._inputs, self._outputs = saved["inputs"], saved["outputs"]
        self._topics = saved.get("topics") or {}
        for position in (*self._inputs.values(), *self._topics.values()):
            _fields_of(position)

    def go_back(self) -> None:
        """Take up `earlier`. The file stays as it is until the next commit."""
        with opening(self.path):
            header, arrays = container.unpack(self.earlier.blob if self.earlier else b"")
            self._restore(model_from(header, arrays), header)
            self._restore_positions(header, arrays)

    def _name(self, file: Path) -> str:
        """Files go by their path from the model, so that a folder can be moved whole."""
        return os.path.relpath(file.resolve(), self.path.resolve().parent)

    def position_in(self, file: Path) -> Position | None:
        saved = self._inputs.get(self._name(file))
        return Position(**_fields_of(saved)) if saved else None

    def latest_position(self) -> Position | None:
        saved = next(reversed(self._inputs.values()), None)
        return Position(**_fields_of(saved)) if saved else None

    def position_in_topic(self, name: str) -> TopicPosition | None:
        if (saved := self._topics.get(name)) is None:
            return None
        # JSON writes every key as text.
        with opening(self.path):
            return TopicPosition(
                **_fields_of(saved),
                cluster=saved.get("cluster"),
                topic_id=saved.get("topic_id"),
                offsets={int(at): offset for at, offset in saved["offsets"].items()},
                epochs={int(at): Epoch(*one) for at, one in (saved.get("epochs") or {}).items()},
            )

    def mark_in(self, file: Path) -> Mark | None:
        saved = self._outputs.get(self._name(file))
        return Mark(*saved) if saved else None

    def note_topic(self, name: str, position: TopicPosition) -> None:
        self._topics[name] = asdict(position)

    def note_input(self, file: Path, position: Position) -> None:
        if position.rows:
            _put_last(self._inputs, self._name(file), asdict(position))

    def note_output(self, file: Path, mark: Mark) -> None:
        _put_last(self._outputs, self._name(file), mark)

    def pack(self, with_earlier: bool) -> Packed:
        """A checkpoint of the model as it stands, with the positions noted."""
        positions = {"inputs": self._inputs, "outputs": self._outputs}
        positions |= {"topics": self._topics} if self._topics else {}
        if not (with_earlier and self.earlier):
            return self._packed_with({_KEY: positions})
        earlier = {_EARLIER: np.frombuffer(self.earlier.blob, np.uint8)}
        blob, stamps = self._packed_with({_KEY: positions}, earlier)
        return Packed(blob, stamps + self.earlier.stamps)


def _fields_of(saved: dict[str, Any]) -> dict[str, Any]:
    """Those of a `Position`, from its JSON."""
    decided = saved["decisions"]
    decisions = Decisions(
        {name: Kind(kind) for name, kind in decided["kinds"].items()},
        Spellings(**{name: copy(one) for name, one in decided["spellings"].items() if one}),
        Tally(**{name: copy(one) for name, one in decided["tally"].items()}),
        decided["rows"],
        decided.get("end_row"),
    )
    layout = Layout(**saved["layout"]) if saved.get("layout") else None
    possible = (
        *decisions.spellings.decimal_marks.values(),
        *decisions.spellings.date_orders.values(),
    )
    require(all(possible) and (not layout or bool(layout.names)), "a position has an empty list")
    counts = {name: saved[name] for name in ("rows", "file_row")}
    return counts | {"mark": Mark(*saved["mark"]), "layout": layout, "decisions": decisions}


def _put_last(files: dict[str, Any], name: str, value: Any) -> None:
    files.pop(name, None)
    files[name] = value
    if len(files) > MOST_FILES:
        del files[next(iter(files))]
