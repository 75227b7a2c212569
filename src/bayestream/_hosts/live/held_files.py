"""Held rows on disk, as a log: small files beside the model, each with what changed.

A file is written once, and names the one before it. It counts only when a saved model names it or a
later one, so the model's file commits both. docs/live-files.md gives the layout.
"""

import re
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.errors import FormatError
from bayestream._core.schema import COUNT, Maybe, opening, require
from bayestream._hosts.alerts import SKETCH_WIDTHS
from bayestream._hosts.live import arrays
from bayestream._hosts.live.arrays import Columns
from bayestream._hosts.live.held import INPUT, SKETCH, HeldRows
from bayestream._store import checkpoint

# What a model's file says of the held rows that go with it.
STAMP = {"first": COUNT, "last": Maybe(str), "next": COUNT, "joined": COUNT, "dropped": COUNT}
_NAME = re.compile(r"\d{12}-[0-9a-f]{8}")
_MOST_ROWS = 1 << 15
# A file counts for this many rows more than it has, so that many small ones are merged too.
_FILE_ROWS = 256
_SLACK_ROWS = 16 * _FILE_ROWS
_NONE = np.empty(0, np.int64)


class _File(NamedTuple):
    name: str
    size: int


def folder_of(model: Path) -> Path:
    target = model.resolve()
    return target.with_name(f"{target.name}.held")


class HeldFiles:
    """Saves held rows at a cost that follows what has changed.

    Once most of the chain is about rows that have left, each save also copies the rows still held
    in the oldest files, which are then dropped.

    Args:
        model: The model's file.
        stamp: What `save` returned for that file; None to start with no rows.

    Attributes:
        rows: The held rows.
    """

    def __init__(self, model: Path, stamp: dict[str, Any] | None) -> None:
        self._model, self._folder, self.rows = model, folder_of(model), HeldRows()
        self._chain: list[_File] = []
        self._next_number = 1 + max(map(_number, self.names()), default=0)
        if stamp is not None:
            self._load(stamp)
        self._saved_serial = self.rows.next_serial

    def names(self) -> list[str]:
        return [path.name for path in self._folder.glob("*") if _NAME.fullmatch(path.name)]

    def _load(self, stamp: dict[str, Any]) -> None:
        rows, first = self.rows, stamp["first"]
        rows.next_serial = stamp["next"]
        rows.joined, rows.dropped = stamp["joined"], stamp["dropped"]
        self._next_number = max(self._next_number, first)
        try:
            with opening():
                rows.restore(self._parts(stamp.get("last"), first))
        except (FileNotFoundError, FormatError) as error:
            raise FormatError(
                f"{self._folder} does not have the held rows that go with {self._model} ({error}). "
                "Put both back from the same copy, or delete the folder to give those rows up."
            ) from None
        self._chain.reverse()

    def _parts(self, name: Any, first: int) -> Iterator[tuple[np.ndarray, np.ndarray, Columns]]:
        """The rows still held in each file, from the last file back."""
        # Only a later file says that a row has left, so those are known by the time it is met.
        gone: set[int] = set()
        while name is not None and _number(name) >= first:
            header, columns = arrays.unpack((self._folder / name).read_bytes())
            serials, ids, left = map(columns.pop, ("serial", "id", "gone"))
            _check_columns(serials, ids, left, columns)
            earlier = header["previous"]
            require(earlier is None or _number(earlier) < _number(name), "the chain has a loop")
            require((serials >= 0) & (serials < self.rows.next_serial), "a serial is impossible")
            self._chain.append(_File(name, len(serials) + len(left) + _FILE_ROWS))
            is_held = np.array([serial not in gone for serial in serials.tolist()], dtype=bool)
            gone.difference_update(serials.tolist())
            gone.update(left.tolist())
            yield serials[is_held], ids[is_held], {n: one[is_held] for n, one in columns.items()}
            name = earlier

    def save(self) -> dict[str, Any]:
        """Write what has changed, and return the stamp for the model's file."""
        rows, gone = self.rows, np.concatenate([_NONE, *self.rows.gone])
        serials, gone = rows.since(self._saved_serial), gone[gone < self._saved_serial]
        chain = list(self._chain) if len(rows) > len(serials) else []
        if len(serials) or (len(gone) and chain):
            kept = self._compact(chain, effort=2 * (len(serials) + len(gone) + _FILE_ROWS))
            serials = np.concatenate([kept, serials])
            for start in range(0, max(len(serials), 1), _MOST_ROWS):
                part = serials[start : start + _MOST_ROWS]
                chain.append(self._write(chain, part, gone if chain and not start else _NONE))
        self._chain, self._saved_serial = chain, rows.next_serial
        rows.gone.clear()
        return {
            "first": _number(chain[0].name) if chain else self._next_number,
            "last": chain[-1].name if chain else None,
            "next": rows.next_serial,
            "joined": rows.joined,
            "dropped": rows.dropped,
        }

    def _compact(self, chain: list[_File], effort: int) -> np.ndarray:
        """Take the oldest files off the chain, and return the serials that need a new place."""
        excess = sum(file.size for file in chain) - 2 * len(self.rows) - _SLACK_ROWS
        kept = [_NONE]
        while chain and excess > 0 and effort > 0:
            name, size = chain.pop(0)
            serials = arrays.unpack((self._folder / name).read_bytes())[1]["serial"]
            kept.append(self.rows.among(serials))
            excess, effort = excess - size + len(kept[-1]), effort - size
        return np.concatenate(kept)

    def _write(self, chain: list[_File], serials: np.ndarray, gone: np.ndarray) -> _File:
        # The folder holds raw rows, so it is the owner's alone. If they open it, its files follow.
        self._folder.mkdir(0o700, exist_ok=True)
        mode = self._folder.stat().st_mode & 0o666
        name = f"{self._next_number:012d}-{secrets.token_hex(4)}"
        self._next_number += 1
        columns = self.rows.read(serials)
        columns = {n: one for n, one in columns.items() if not arrays.is_missing(one).all()}
        columns |= {"serial": serials, "id": self.rows.ids_of(serials), "gone": gone}
        header = {"previous": chain[-1].name if chain else None}
        checkpoint.write(self._folder / name, arrays.pack(header, columns), mode)
        return _File(name, len(serials) + len(gone) + _FILE_ROWS)

    def remove_before(self, first: int) -> None:
        """Once a model is saved: delete the files that it has no use for, and any drafts."""
        for name in self.names():
            if _number(name) < first:
                (self._folder / name).unlink()
        for draft in self._folder.glob(".*.tmp"):
            draft.unlink()


def _check_columns(serials: np.ndarray, ids: np.ndarray, gone: np.ndarray, kept: Columns) -> None:
    require(serials.dtype == gone.dtype == np.int64 and gone.ndim == 1, "a serial is no count")
    require(serials.shape == ids.shape == (len(ids),), "the ids do not match the serials")
    require(all(type(one) is str for one in ids.tolist()), "an id is not text")
    for name, column in kept.items():
        width = [SKETCH_WIDTHS[name.removeprefix(SKETCH)]] if name.startswith(SKETCH) else []
        kinds = "fMO" if name.startswith(INPUT) else "f"
        is_sound = column.shape == (len(ids), *width) and column.dtype.kind in kinds
        require(is_sound, f"the column {name!r:.80} does not match the ids")
    require((SKETCH + "values" in kept) == (SKETCH + "scores" in kept), "a sketch is incomplete")


def _number(name: str) -> int:
    require(_NAME.fullmatch(name) is not None, "a file of held rows has an impossible name")
    return int(name[:12])
