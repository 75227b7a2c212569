"""An input's bytes, unzipped and as UTF-8: from a file, a file that grows, or a live pipe."""

import codecs
import gzip
import io
import os
import re
import select
import sys
import time
import zlib
from enum import Enum
from pathlib import Path
from typing import Any

from bayestream._core.container import OPENING, OPENING_BYTES
from bayestream._tables.problems import STANDARD_INPUT, FileError, name_of, not_text

# How much of what was last read from a file is read again, to see that it is still there.
_OVERLAP_BYTES = 4 << 10


class Format(Enum):
    """What an input is, by the pattern that it starts with. A pipe has no suffix to go by."""

    MODEL = rb"(?s:.{%d})%b" % (OPENING_BYTES - len(OPENING), re.escape(OPENING))
    PARQUET = rb"PAR1"
    WORKBOOK = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
    GZIP = rb"\x1f\x8b"
    OTHER_COMPRESSION = rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd"
    JSON_ARRAY = rb"(?:\xef\xbb\xbf)?\s*\[\s*[\[{]"
    # The first line may be damaged, if the second is whole.
    JSON_LINES = rb'(?:\xef\xbb\xbf)?\s*\{\s*["}]|.*\n\s*\{\s*".*\}\s*(?:\n|\Z)'
    DELIMITED = rb""

    @classmethod
    def of(cls, head: bytes | bytearray) -> "Format":
        return next(one for one in cls if re.match(one.value, head))


def is_pipe(path: str | Path | None) -> bool:
    """Whether this is a standard stream, a named pipe or a device, which is read only once."""
    if path is None or path == STANDARD_INPUT:
        return True
    return Path(path).exists() and not (Path(path).is_file() or Path(path).is_dir())


class Feed:
    """Bytes of UTF-8 that wait to be used. By itself, it holds all that it ever will.

    Attributes:
        name: What messages call the input.
        pending: What has been read and not yet taken.
        last_taken: The byte before that, if there is one.
        ended: Whether the input has come to its end.
        changed: Whether the file was replaced, cut or rewritten, so that no more can be read.
    """

    def __init__(self, name: str, encoding: str | None = None, pending: bytes = b"") -> None:
        self.name, self.encoding, self.pending = name, encoding, bytearray(pending)
        self.last_taken, self.ended, self.changed = b"", False, False
        # Bytes that do not decode stay as they are, and are reported with their row.
        self._decoder = encoding and codecs.getincrementaldecoder(encoding)("surrogateescape")

    def fill(self, size: int, patience: float = 0) -> bool:
        """Read what has arrived, up to `size` pending; true if that was anything, or the end.

        Args:
            size: How many bytes should be pending.
            patience: How many seconds to wait if nothing has arrived.
        """
        is_news = False
        while len(self.pending) < size and not (self.ended or self.changed):
            data = self._read(size - len(self.pending), 0 if is_news else patience)
            if data is None:
                break
            is_news, self.ended = True, not data
            self.pending += self._as_utf8(data)
        return is_news

    def take(self, size: int) -> bytes:
        """Remove this many bytes, or as many as have arrived, and return them."""
        self.fill(size)
        with memoryview(self.pending) as view:
            data = bytes(view[:size])
        del self.pending[:size]
        self.last_taken = data[-1:] or self.last_taken
        return data

    def take_most(self, size: int) -> Any:
        """Remove nearly all that is pending, as a bytearray. Only the rest is copied."""
        data, self.pending = self.pending, self.pending[size:]
        del data[size:]
        return data

    def check_end(self) -> None:
        """Raise if the input has ended in the middle of a character."""
        if self._decoder and self._decoder.getstate()[0]:
            raise not_text(self.name, encoding=self.encoding)

    def close(self) -> None:
        """Let go of the input."""

    def _read(self, size: int, patience: float) -> bytes | None:
        """Up to `size` bytes: None if there are none for now, and empty at the end."""
        return b""

    def _as_utf8(self, data: bytes) -> bytes:
        if not self._decoder:
            return data
        try:
            return self._decoder.decode(data).encode(errors="surrogateescape")
        except UnicodeError:
            raise not_text(self.name, encoding=self.encoding) from None


class FileFeed(Feed):
    """A file, or a pipe that is waited for. Either may be gzipped.

    Attributes:
        file: Its bytes as they are stored.
        format: What those start as.
    """

    def __init__(self, path: str | Path, encoding: str | None) -> None:
        super().__init__(name_of(str(path)), encoding)
        self.path = Path(path)
        if is_pipe(path):
            pipe: Any = sys.stdin.buffer if path == STANDARD_INPUT else self.path.open("rb")
            # A pipe's own `peek` gives only what has arrived, which may be a single byte.
            self.file: Any = io.BufferedReader(pipe)
            head = self.file.peek(OPENING_BYTES)
        else:
            self.file = self.path.open("rb", buffering=0)
            head = self.file.read(OPENING_BYTES)
            self.file.seek(0)
        self.format = Format.of(head)
        self._text = gzip.GzipFile(fileobj=self.file) if self.format is Format.GZIP else self.file

    def close(self) -> None:
        self.file.close()

    def _read(self, size: int, patience: float) -> bytes | None:
        try:
            return bytes(self._text.read(size))
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            cause = f"the gzip data are cut short or damaged ({error})."
            raise FileError(cause, self.name) from None


class WatchedFeed(FileFeed):
    """A file that may grow, or be rotated, while it is read. If it is followed, it never ends."""

    def __init__(self, path: Path, encoding: str | None, follow: bool) -> None:
        super().__init__(path, encoding)
        self._follow, self._last = follow, b""
        if self.format is Format.GZIP and follow:
            self.close()
            raise FileError("a gzipped file cannot be followed. Leave out --follow.", self.name)

    def _read(self, size: int, patience: float) -> bytes | None:
        if self.format is Format.GZIP:
            return super()._read(size, patience)
        # Asked first, so that the rows written just before a rotation are still read.
        has_successor = self._follow and self._has_successor()
        offset = self.file.tell()
        data: bytes = self.file.read(size)
        # Checked last, so that bytes from the middle of another text are never let through.
        overlap = os.pread(self.file.fileno(), len(self._last), offset - len(self._last))
        if overlap != self._last or (has_successor and not data):
            self.changed = True
            return None
        self._last = (self._last + data[-_OVERLAP_BYTES:])[-_OVERLAP_BYTES:]
        if data or not self._follow:
            return data
        time.sleep(patience)
        return None

    def _has_successor(self) -> bool:
        """Whether another file has the name, and text: until then the old one may still grow."""
        try:
            named = self.path.stat()
        except FileNotFoundError:
            return False
        return named.st_size > 0 and not os.path.samestat(named, os.fstat(self.file.fileno()))


class PipeFeed(Feed):
    """Standard input, a named pipe or a terminal, which gives at once whatever has arrived."""

    def __init__(self, path: Path | None, encoding: str | None) -> None:
        super().__init__(name_of(str(path or STANDARD_INPUT)), encoding)
        self._descriptor = os.open(path, os.O_RDONLY) if path else os.dup(0)

    def close(self) -> None:
        os.close(self._descriptor)

    def _read(self, size: int, patience: float) -> bytes | None:
        if not select.select([self._descriptor], [], [], patience)[0]:
            return None
        return os.read(self._descriptor, size)
