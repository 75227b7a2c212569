"""A stream's lines, and where they go: a file that is truncated to its checkpoint, or a pipe."""

import errno
import json
import os
import select
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from bayestream._core import files
from bayestream._hosts.live.learner import Answers
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.stream.job import GRACE_SECONDS, Stop
from bayestream._tables.arrays import from_numpy, from_texts
from bayestream._tables.blocks import FileBatch
from bayestream._tables.problems import FileError
from bayestream._tables.text import Mark
from bayestream._tables.writer import json_lines, json_values


def answer_lines(
    first_row: int, origins: dict[str, Any], batch: FileBatch, answers: Answers, rules: Rules
) -> bytes:
    """A line for each row. What is not finite is null."""
    fields = {"row": np.arange(first_row, first_row + len(batch)), **origins}
    columns = {name: from_numpy(field) for name, field in fields.items()}
    if rules.id is not None:
        columns["id"] = _ids(batch, rules.id, answers)
    columns |= {name: from_numpy(field) for name, field in answers.fields.items()}
    if (tails := answers.tails) is not None:
        columns["tail"] = from_numpy(tails)
        columns["alert"] = from_numpy(tails < rules.alert, ~np.isnan(tails))
    return json_lines(list(columns), [json_values(column) for column in columns.values()])


def _ids(batch: FileBatch, name: str, answers: Answers) -> pa.Array:
    """Whole numbers if JSON had them so, and otherwise text."""
    block = batch.block
    written = block.columns[block.names.index(name)] if name in block.names else None
    if written is not None and pa.types.is_integer(written.type):
        return written
    ids = batch.data[name]
    # An id that is also one of the model's numbers or dates is given as the model spells it.
    return ids if isinstance(ids, pa.Array) else from_texts(answers.ids)


def reject_line(row: int, place: dict[str, Any], record: bytes, fault: FileError) -> bytes:
    """A line with a bad row's place and cause, and its text as it came."""
    line = {
        "row": row,
        **place,
        "column": fault.column,
        "error": fault.cause,
        "text": record.rstrip(b"\r\n").decode(errors="backslashreplace"),
    }
    return json.dumps(line, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


class Sink(Protocol):
    def write(self, lines: bytes) -> None: ...

    def sync(self) -> None:
        """Make the lines durable, as far as can be, before a checkpoint counts them."""

    def close(self) -> None: ...


class PipeSink:
    """Standard output, a named pipe or a device: what is written cannot be taken back."""

    def __init__(self, path: Path | None, stop: Stop) -> None:
        self._name, self._stop = str(path or "standard output"), stop
        self._descriptor = os.open(path, os.O_WRONLY) if path else os.dup(1)

    def write(self, lines: bytes) -> None:
        """Write in pieces that a pipe takes whole: none blocks, and a kill tears no line."""
        start = 0
        while start < len(lines):
            if select.select([], [self._descriptor], [], GRACE_SECONDS)[1]:
                limit = start + select.PIPE_BUF
                end = lines.rfind(b"\n", start, limit) + 1 or limit
                start += _write(self._descriptor, lines[start:end], self._name)
            elif self._stop.signal:
                raise BrokenPipeError(errno.EPIPE, "nothing is reading it", self._name)

    def sync(self) -> None:
        """A pipe has the lines already."""

    def close(self) -> None:
        os.close(self._descriptor)


class FileSink:
    """A file that the stream alone writes.

    Attributes:
        path: The file.
        mark: The end of the lines that count. Any bytes past it were never committed.
    """

    def __init__(self, path: Path, mark: Mark | None, allow_rotation: bool, mode: int) -> None:
        """Open the file, changing nothing in it, provided that it is as the checkpoint left it."""
        is_empty = not path.exists() or not path.stat().st_size
        if mark is None and not is_empty:
            cause = "it holds text that this model did not write. Remove it, or name another file."
            raise FileError(cause, str(path))
        self.path, self.mark = path, Mark() if mark is None or is_empty else mark
        if mark and mark.size and not (allow_rotation if is_empty else self._reaches_mark()):
            raise FileError(
                "it has been moved, cut or changed since this model wrote to it. Put it back, or "
                "name a new file. To begin a missing or empty one afresh, give --allow-rotation.",
                str(path),
            )
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, mode)
        self._size = os.fstat(self._descriptor).st_size

    def _reaches_mark(self) -> bool:
        with self.path.open("rb") as file:
            return self.mark.is_reached_by(file.read)

    def is_intact(self) -> bool:
        """Whether the name still leads to this file, at the length that it was left at."""
        try:
            named = self.path.stat()
        except FileNotFoundError:
            return False
        is_same = os.path.samestat(named, os.fstat(self._descriptor))
        if is_same and named.st_size > self._size:
            raise FileError("something else is writing to it too.", str(self.path))
        return is_same and named.st_size == self._size

    def truncate(self) -> None:
        """Remove what was written after the checkpoint, since those rows will come again."""
        if self._size > self.mark.size:
            os.ftruncate(self._descriptor, self.mark.size)
            self._size = self.mark.size

    def write(self, lines: bytes) -> None:
        remaining = memoryview(lines)
        while remaining:
            remaining = remaining[_write(self._descriptor, remaining, str(self.path)) :]
        self.mark = self.mark.after(lines)
        self._size = self.mark.size

    def sync(self) -> None:
        files.sync(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


def _write(descriptor: int, data: bytes | memoryview, name: str) -> int:
    try:
        return os.write(descriptor, data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, name) from None
