"""Rows from text that may still be written, the same wherever its blocks are cut.

What can be judged only beside other rows (a column's kind, units under the header, totals and notes
at the end) is judged by a survey of the first records, and another of the last.
"""

import io
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from bayestream._core.errors import suggestion
from bayestream._tables import records
from bayestream._tables.blocks import FileBatch, FileBlock
from bayestream._tables.converter import Converter
from bayestream._tables.delimited import LONGEST_RECORD, split_records, unclosed_quote
from bayestream._tables.feeds import Feed, FileFeed
from bayestream._tables.header import HEADER_SEARCH_ROWS, match_columns, require_columns
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import FileError, Remarks, place
from bayestream._tables.text import BLANK, BLOCK_BYTES, Position, TextReader

Result = TypeVar("Result")

# A pipe's rows must all be dealt with before a stop, so fewer are read ahead.
_PIPE_BYTES = 1 << 20
# The last bytes read are held back until it is known whether the table ends in them.
_TAIL_BYTES = 4 << 10
_POLL_SECONDS = 0.02
# After this long, lines that do not name the model's columns are no longer taken for a title.
_HEADER_PATIENCE_SECONDS = 2.0
# How long a pipe may pause while it is searched for a cell that settles an ambiguous one.
_LULL_SECONDS = 0.2
_SURVEY_LINES = 4 << 10
# A survey that meets more bad rows than this is given up.
_MOST_FAULTS = 64


class Roles(NamedTuple):
    """Which of the columns a row can do without.

    Attributes:
        outcome: The target, then the weight and the like, which a row to be predicted lacks.
        id: The column that ties actuals to held rows. An actual lacks the inputs.
        is_trained: Whether the model has rows. If not, a header without the target is a mistake.
    """

    outcome: list[str]
    id: str | None
    is_trained: bool


class StreamReader(TextReader):
    """Offers whole records, which `convert` types.

    The position moves only by `accept` and `pass_over`, so records that failed as a batch can be
    tried again in smaller ones.
    """

    def __init__(
        self, feed: Feed, position: Position, request: Request, options: ReadOptions, roles: Roles
    ) -> None:
        super().__init__(feed, position, request, options)
        self._outcome, self._id, is_trained = roles
        wanted, id = list(request.kinds), self._id
        # What the first rows may lack. Further down, JSON may lack anything.
        self._optional = wanted if id and is_trained else [*self._outcome, *filter(None, [id])]
        excused = self._optional if is_trained else self._outcome * bool(id)
        self._required = [name for name in wanted if name == id or name not in excused]
        self._is_file = isinstance(feed, FileFeed)
        self._read_ahead = BLOCK_BYTES if self._is_file else _PIPE_BYTES
        self._last_arrival = time.monotonic()
        self._has_header = position.rows > 0
        self._is_mid_line = feed.last_taken not in b"\r\n"
        self._converter, self._remarks = Converter(request, options), Remarks()
        self._left_out: set[int] = set()
        self._has_seen_start = self._has_seen_end = False
        # This run's options overrule what an earlier run decided.
        decisions = position.decisions
        decisions.kinds = decisions.kinds and dict(request.kinds) | decisions.kinds
        if options.decimal:
            decisions.spellings.decimal_marks.clear()
        if options.date_format:
            decisions.spellings.date_orders.clear()

    def top_up(self) -> None:
        """Read ahead as far as can be done without waiting."""
        if len(self.feed.pending) < self._read_ahead // 2 and self.feed.fill(self._read_ahead):
            self._last_arrival = time.monotonic()

    def wait(self) -> bool:
        """Wait a moment for more text, having no whole record. False if none will ever come."""
        feed = self.feed
        if feed.ended or feed.changed:
            return False
        if feed.fill(len(feed.pending) + self._read_ahead, _POLL_SECONDS):
            self._last_arrival = time.monotonic()
        return True

    def peek(self, most_lines: int, *, is_stopping: bool = False) -> bytes:
        """The next whole records: as many as fit the lines, or one. Empty if there is none yet."""
        text = self.feed.pending
        if self._is_mid_line and text:
            self._finish_line()
        end = 0
        if self._has_header or self._read_header():
            room = len(text) - _TAIL_BYTES if len(text) > _TAIL_BYTES else len(text)
            end = records.end_of_block(text, self.delimiter, most_lines, min(room, BLOCK_BYTES))
            # Ctrl-C ends the writer of a pipe too, and perhaps in the middle of a line.
            end = end or self._end_of_odd_record(self.feed.ended and not is_stopping)
        self._check_length(end or len(text))
        return bytes(text[:end])

    def may_grow(self, data: bytes) -> bool:
        """Whether this is a file's last line and has no end, so that it may be half-written."""
        is_last = self.feed.ended and len(data) == len(self.feed.pending)
        return self._is_file and is_last and not data.endswith(b"\n")

    def convert(self, data: bytes) -> FileBatch:
        """The rows of data among the records that `peek` gave."""
        feed, position = self.feed, self.position
        if b'"' in data and not records.end_of_first_record(data + b"\n", self.delimiter):
            raise unclosed_quote(feed.name, position.file_row)
        self._survey(is_near_end=feed.ended and len(feed.pending) - len(data) < _TAIL_BYTES)
        self._converter.decisions = position.decisions
        block = self.parse(data, self._converter.plain_numbers())
        if self._left_out:
            block = block.without(np.isin(block.rows, list(self._left_out)))
        if not len(block):
            return FileBatch({}, block)
        # A key that a few lines of JSON lack is a missing value, once the survey has found it.
        inputs = [one for one in position.decisions.kinds if one not in (*self._outcome, self._id)]
        if self._id is None or _absent(block, self._outcome[:1]):
            self._remark_on_absent(block, inputs, "neither predicted nor learned")
            if self._id is not None and _absent(block, inputs):
                self._remark_on_absent(block, self._outcome[:1], "not taken for actuals")
        return self._typed(self._converter, block, goes_on=True)

    def accept(self, data: bytes, batch: FileBatch) -> None:
        """Move past the records that were last converted."""
        self.position.decisions = self._converter.decisions
        self._advance(len(data), len(batch), batch.block.next_row - self.position.file_row)

    def pass_over(self, record: bytes) -> None:
        """Move past a bad record, which keeps its number."""
        self._advance(len(record), rows=1, file_rows=1)

    def leftover(self) -> str | None:
        """At the end, a warning of anything that was passed over or left unread."""
        if not (self._has_header and self.feed.pending.strip()):
            return None
        where = place(self.feed.name, self.position.file_row)
        return f"{where}: the last line is not whole, and is left unread."

    def _read_header(self) -> bool:
        """Pass the header once it has come with a row below it. It may yet prove to be a title."""
        feed, head = self.feed, self._head()
        if head and not self._is_json(head):
            lines = len(head.strip(BLANK).splitlines()) - (self._options.skip_rows or 0)
            is_quiet = time.monotonic() - self._last_arrival > _HEADER_PATIENCE_SECONDS
            is_final = feed.ended or lines > HEADER_SEARCH_ROWS or (is_quiet and lines > 1)
            if not ((lines > 0 or is_final) and (layout := self._layout_of(head))):
                return False
            found = match_columns(layout.names, self._request.kinds, feed.name)
            if is_final:
                require_columns(self._required, found, layout.names, feed.name)
            if not (found.keys() >= set(self._required) and head[layout.header_bytes :].strip()):
                return False
            self._pass_header(layout)
        self._has_header = bool(head)
        return self._has_header

    def _finish_line(self) -> None:
        """Move past the end of a line that was read without one."""
        text = self.feed.pending
        if text[0] not in b"\r\n":
            cause = "it was learned as the last line of the file, and has grown since."
            raise FileError(cause, self.feed.name, self.position.file_row - 1)
        self._advance(1 + text.startswith(b"\r\n"), rows=0, file_rows=0)
        self._is_mid_line = False

    def _end_of_odd_record(self, has_ended: bool) -> int:
        """The length of a last record that has no end, or of a line whose quote is a stray one."""
        text = self.feed.pending
        ends = records.line_ends(text, records.MOST_LINES_IN_A_RECORD)
        if not has_ended:
            return int(ends[0]) if len(ends) == records.MOST_LINES_IN_A_RECORD else 0
        if records.end_of_first_record(text + b"\n", self.delimiter):
            return 0 if self._is_cut_short(text) else len(text)
        # The quote is still open. In a file it may yet close, unless whole rows have followed it.
        if self._is_file and all(self._is_cut_short(text[a:b]) for a, b in pairwise(ends)):
            return 0
        return int(ends[0]) if len(ends) else len(text)

    def _is_cut_short(self, record: bytearray) -> bool:
        """Whether the text is plainly less than a row, in a file that may get the rest."""
        layout = self.position.layout
        if not self._is_file or layout is None:
            return self._is_file and not record.rstrip().endswith(b"}")
        lines = io.StringIO(record[:LONGEST_RECORD].decode(errors="replace"), newline="")
        return len(next(split_records(lines, layout.delimiter), [])) < len(layout.names)

    def _whole_lines(self) -> bytearray:
        """What is pending, less a last line that will be left for the next run."""
        text = self.feed.pending
        if not self.feed.ended or text.endswith(b"\n"):
            return text
        start = text.rfind(b"\n") + 1
        start = max(start, text.rfind(b"\r", start) + 1)
        text = text[:start] if self._is_cut_short(text[start:]) else text
        return text if text.endswith(b"\n") else text + b"\n"

    def _survey(self, is_near_end: bool) -> None:
        """Look over what is pending, if it is the first or the last of the table."""
        decisions = self.position.decisions
        is_start = not (self._has_seen_start or decisions.rows)
        if not (is_start or (is_near_end and not self._has_seen_end)):
            return
        text = self._whole_lines()
        if not (some := records.first_records(text, self.delimiter, _SURVEY_LINES)):
            return
        self._has_seen_end = is_end = self.feed.ended and sum(map(len, some)) == len(text)
        converter = Converter(self._request, self._options, decisions)

        def convert(data: bytes) -> tuple[FileBlock, FileBatch]:
            return (block := self.parse(data)), self._typed(converter, block, goes_on=not is_end)

        try:
            (block, batch), faults = self._despite_faults(some, convert)
        except FileError as error:
            # The fault is reported in its turn, after the rows above it.
            self._has_seen_start = error.is_about_a_row
            self._has_seen_end |= is_near_end
            return
        self._left_out |= set(block.rows.tolist()) - set(batch.block.rows.tolist()) - faults
        decisions.end_row = converter.decisions.end_row
        if is_start and len(batch):
            self._has_seen_start = True
            decisions.kinds = converter.decisions.kinds
            decisions.spellings = converter.decisions.spellings
            if self._id is None:
                self._remark_on_absent(block, self._outcome, "predicted, but not learned")
            else:
                self._remark_on_absent(block, [self._id], "neither held nor joined")

    def _despite_faults(
        self, some: list[bytes], attempt: Callable[[bytes], Result]
    ) -> tuple[Result, set[int]]:
        """The result for some records with the bad ones blanked, and the numbers of those."""
        some, faults = list(some), set[int]()
        while True:
            try:
                return attempt(b"".join(some)), faults
            except FileError as error:
                is_hopeless = error.row in faults or len(faults) == _MOST_FAULTS
                if error.row is None or not error.is_about_a_row or is_hopeless:
                    raise
                faults.add(error.row)
                some[error.row - self.position.file_row] = b"\r\n"

    def _remark_on_absent(self, block: FileBlock, names: Collection[str], result: str) -> None:
        for name in _absent(block, names):
            hint = suggestion(name, (one for one in block.names if one not in self._request.kinds))
            message = f"there is no {name!r}. Such rows are {result}.{hint}"
            self._remarks.warn(name, block.place(0), message)

    def _typed(self, converter: Converter, block: FileBlock, *, goes_on: bool) -> FileBatch:
        """Convert a block, with missing values for the columns that it may lack."""
        absent = _absent(block, self.position.decisions.kinds or self._optional)
        empty = [pa.nulls(len(block), pa.string())] * len(absent)
        block = replace(block, names=[*block.names, *absent], columns=[*block.columns, *empty])
        return converter.convert(block, self._later_blocks, goes_on=goes_on)

    def _later_blocks(self) -> Iterator[FileBlock]:
        """What can be parsed of all that has arrived from the position on, by a second feed."""
        if isinstance(self.feed, FileFeed):
            feed: Feed = FileFeed(self.feed.path, self.feed.encoding)
            self.position.mark.is_reached_by(feed.take)
        else:
            while self.feed.fill(LONGEST_RECORD, _LULL_SECONDS):
                pass
            feed = Feed(self.feed.name, pending=bytes(self.feed.pending))
        with closing(feed):
            feed.fill(BLOCK_BYTES)
            passed = 0
            while some := records.first_records(feed.pending, self.delimiter, _SURVEY_LINES):
                with suppress(FileError):
                    block = self._despite_faults(some, self.parse)[0]
                    yield replace(block, rows=block.rows + passed, next_row=block.next_row + passed)
                passed += len(some)
                feed.take(sum(map(len, some)))
                feed.fill(BLOCK_BYTES)


def _absent(block: FileBlock, names: Collection[str]) -> list[str]:
    if set(names) <= set(block.names):
        return []
    found = match_columns(block.names, names, block.source)
    return [name for name in names if name not in found]
