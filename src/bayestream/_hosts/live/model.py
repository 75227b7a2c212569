"""A model with what a live host keeps beside it, which one file commits together."""

from pathlib import Path
from typing import Any, NamedTuple

from bayestream._core.container import Arrays
from bayestream._core.errors import FormatError
from bayestream._core.schema import ListOf, Maybe, read_json
from bayestream._core.warning import warn
from bayestream._hosts.live.held_files import STAMP, HeldFiles, folder_of
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.live.runs import Runs
from bayestream._models.base import Model
from bayestream._store import checkpoint

_KEY = "live"
_NOTE = Maybe({"held": Maybe(STAMP), "runs": Maybe(ListOf(list))})


class Packed(NamedTuple):
    """A checkpoint's bytes, and the stamps of the held rows that it needs."""

    blob: bytes
    stamps: list[dict[str, Any]]


def stamps_in(header: dict[str, Any]) -> list[dict[str, Any]]:
    """The stamp of a checkpoint's held rows, if it has one."""
    stamp = (read_json(_NOTE, header.get(_KEY), _KEY) or {}).get("held")
    return [stamp] if stamp else []


class LiveModel:
    """What `stream` and `serve` both checkpoint. Each adds its position, as a note in the header.

    Args:
        path: The model's file, which need not exist yet.
        model: The model that it holds, or a new one.
        header: That file's, or empty.
        rules: They say whether rows will be held.

    Attributes:
        model: The model, which may be ahead of the file.
        held: The rows that wait for their actuals.
        runs: The alerts that each key has had in a row.
    """

    def __init__(self, path: Path, model: Model, header: dict[str, Any], rules: Rules) -> None:
        self.path, self._rules = path, rules
        self._restore(model, header)

    def _restore(self, model: Model, header: dict[str, Any]) -> None:
        # What other commands have noted in the file stays there.
        self.model, self._notes = model, checkpoint.progress_in(header)
        note = read_json(_NOTE, self._notes.pop(_KEY, None), _KEY) or {}
        stamp, folder = note.get("held"), folder_of(self.path)
        if stamp and stamp.get("last") and not folder.exists():
            message = f"{folder} is gone, and with it the rows that waited for their actuals."
            warn(message)
            stamp = stamp | {"last": None}
        self._files, self.runs = HeldFiles(self.path, stamp), Runs(note.get("runs") or [])
        self.held, self._holds = self._files.rows, self._rules.id is not None or bool(stamp)
        if self._holds and not stamp and self.path.exists() and self._files.names():
            raise FormatError(
                f"{folder} holds rows that another model predicted, and not {self.path}. Put that "
                "model back, or delete the folder to give those rows up."
            )

    def _packed_with(self, progress: dict[str, Any], arrays: Arrays | None = None) -> Packed:
        """Write the held rows that have changed, and give the checkpoint that would commit them."""
        held = {"held": self._files.save()} if self._holds or len(self.held) else {}
        runs = self.runs.as_json()
        notes = self._notes | progress | ({_KEY: held | {"runs": runs}} if held or runs else {})
        return Packed(checkpoint.pack(self.model, notes, arrays), list(held.values()))

    def commit(self, packed: Packed) -> None:
        """Replace the file, durably, and only then delete the held rows that it has no use for."""
        checkpoint.write(self.path, packed.blob)
        if packed.stamps:
            self._files.remove_before(min(stamp["first"] for stamp in packed.stamps))
