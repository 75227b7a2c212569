"""The one reader of CSV and JSON Lines. It can stop after any record, and go on from there."""

import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from bayestream._tables import records
from bayestream._tables.blocks import FileBlock
from bayestream._tables.converter import Decisions
from bayestream._tables.delimited import (
    LONGEST_RECORD,
    Layout,
    detect_layout,
    parse_delimited,
    unclosed_quote,
)
from bayestream._tables.feeds import Feed, Format
from bayestream._tables.header import HEADER_SEARCH_ROWS
from bayestream._tables.json_lines import parse_json_lines
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import FileError

# Large enough that work for each block is slight, and small enough to keep memory flat.
BLOCK_BYTES = 4 << 20
_BLOCK_BYTES_PER_COLUMN = 4 << 10
BLANK = b" \t\r\n\xef\xbb\xbf"
_NOT_TEXT = {
    Format.MODEL: "this is a saved model, where a table of DATA should be.",
    Format.PARQUET: "this is a Parquet file, where CSV or JSON Lines should be.",
    Format.WORKBOOK: "this is a workbook, where CSV or JSON Lines should be.",
    Format.GZIP: "this is gzipped, which a stream's pipe must not be. Unpack it first.",
    Format.OTHER_COMPRESSION: "only gzip is read compressed. Unpack the file first.",
    Format.JSON_ARRAY: (
        "this is a JSON array. Write it as JSON Lines: an object a line, and no brackets."
    ),
}


class Mark(NamedTuple):
    """A place in a file, and the CRC-32 of all that comes before it."""

    size: int = 0
    checksum: int = 0

    def after(self, data: bytes) -> "Mark":
        return Mark(self.size + len(data), zlib.crc32(data, self.checksum))

    def is_reached_by(self, read: Callable[[int], bytes]) -> bool:
        """Read from the start of a file up to the mark, and say whether the bytes are the same."""
        seen = Mark()
        while seen.size < self.size and (data := read(min(self.size - seen.size, BLOCK_BYTES))):
            seen = seen.after(data)
        return seen == self


@dataclass
class Position:
    """How far an input has been read, and what was decided about it on the way.

    Attributes:
        mark: The end of the last record dealt with, in the text as UTF-8.
        rows: How many rows of data lie before it, bad ones included.
        file_row: The number that a spreadsheet would give the next record.
        layout: The separator and header; None for JSON Lines.
        decisions: The kinds and spellings of the columns.
    """

    mark: Mark = field(default_factory=Mark)
    rows: int = 0
    file_row: int = 1
    layout: Layout | None = None
    decisions: Decisions = field(default_factory=Decisions)


class TextReader:
    """Finds an input's format and header, and parses its records.

    `runs` gives all the records of an input that is finished. `streaming.StreamReader` takes them
    from one that may still be written.
    """

    def __init__(
        self, feed: Feed, position: Position, request: Request, options: ReadOptions
    ) -> None:
        self.feed, self.position, self._request, self._options = feed, position, request, options

    @property
    def delimiter(self) -> str | None:
        return self.position.layout.delimiter if self.position.layout else None

    def runs(self) -> Iterator[bytes]:
        """Read the header, and then cut the text into runs of whole records: at least one.

        What makes no record stays pending, for `check_rest`.
        """
        feed, size = self.feed, BLOCK_BYTES
        feed.fill(size)
        if layout := self._layout_of(self._head() or bytes(feed.pending)):
            self._pass_header(layout)
            size = min(max(size, len(layout.names) * _BLOCK_BYTES_PER_COLUMN), LONGEST_RECORD)
        while True:
            text = feed.pending
            if feed.ended and text and not text.endswith(b"\n"):
                text += b"\n"
            end = records.end_of_records(text, self.delimiter)
            if end or (feed.ended and not text):
                yield feed.take_most(end)
            if feed.ended or len(feed.pending) > LONGEST_RECORD:
                return
            feed.fill(len(feed.pending) + size)

    def check_rest(self) -> None:
        """After `runs`, raise if anything is left."""
        self._check_length(len(self.feed.pending))
        if self.feed.pending:
            raise unclosed_quote(self.feed.name, self.position.file_row)
        self.feed.check_end()

    def parse(self, data: bytes, numbers: Collection[int] = ()) -> FileBlock:
        """The cells of the records that start at the position. `numbers` are tried as floats."""
        layout, row = self.position.layout, self.position.file_row
        data = data if data.endswith(b"\n") else data + b"\n"
        if layout is None:
            return parse_json_lines(data, row, self.feed.name)
        return parse_delimited(data, layout, row, self.feed.name, numbers)

    def _head(self) -> bytes:
        """The whole lines among which a header may be; empty while they are all blank."""
        text = self.feed.pending
        if cause := _NOT_TEXT.get(Format.of(text)):
            raise FileError(cause, self.feed.name)
        most = (self._options.skip_rows or 0) + 2 * HEADER_SEARCH_ROWS
        ends = records.line_ends(text, most)
        is_all = self.feed.ended and len(ends) < most
        head = bytes(text if is_all else text[: ends[-1] if len(ends) else 0])
        return head if head.strip(BLANK) else b""

    def _is_json(self, head: bytes) -> bool:
        """The suffix counts even if the first lines are damaged."""
        is_named = self.feed.name.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson"))
        return Format.of(head) is Format.JSON_LINES or (is_named and bool(head.strip()))

    def _layout_of(self, head: bytes) -> Layout | None:
        if self._is_json(head):
            return None
        return detect_layout(head, self._request.kinds, self._options, self.feed.name)

    def _pass_header(self, layout: Layout) -> None:
        self.position.layout = layout
        self._advance(layout.header_bytes, rows=0, file_rows=layout.first_row - 1)

    def _advance(self, size: int, rows: int, file_rows: int) -> None:
        position = self.position
        position.mark = position.mark.after(self.feed.take(size))
        position.rows += rows
        position.file_row += file_rows

    def _check_length(self, record_bytes: int) -> None:
        if record_bytes > LONGEST_RECORD:
            cause = f"it is longer than {LONGEST_RECORD >> 20} MB. Is a quote left open?"
            raise FileError(cause, self.feed.name, self.position.file_row)
