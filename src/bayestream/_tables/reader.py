"""Files in any format to batches of typed rows, in bounded memory."""

import shutil
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from bayestream._tables.arrays import is_text
from bayestream._tables.blocks import FileBatch, FileBlock
from bayestream._tables.converter import Converter
from bayestream._tables.delimited import Columns, block_of, parse_even_rows
from bayestream._tables.feeds import FileFeed, Format, is_pipe
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import FileError
from bayestream._tables.text import Position, TextReader
from bayestream._tables.wide import melted

# How much of a pipe is held back while waiting for a cell that settles an ambiguous one.
MOST_BYTES_HELD = 128 << 20
# How much text is parsed ahead, on other cores.
_BYTES_AHEAD = 32 << 20

Progress = Callable[[int, float | None], None]
"""Told the rows read so far, and their share of all the input if its size is known."""


def read_batches(
    paths: Sequence[str],
    request: Request,
    options: ReadOptions,
    progress: Progress | None = None,
) -> Iterator[FileBatch]:
    """The rows of each file in turn; `-` is standard input.

    Each file has its own format, layout and spellings, but a column is of one kind in all of
    them. Every file gives at least one batch, which may have no rows.
    """
    sources = [_Source(path, options) for path in paths]
    sizes = [source.size for source in sources]
    total = None if None in sizes else sum(size or 0 for size in sizes)
    rows = bytes_done = 0
    for source in sources:
        converter = Converter(request, options, is_only_file=len(paths) == 1)
        for batch in source.batches(request, converter):
            yield batch
            rows += len(batch)
            if progress:
                progress(rows, (bytes_done + source.bytes_read) / total if total else None)
        bytes_done += source.size or 0
        request = replace(request, kinds=converter.decisions.kinds, every_column=False)


class _Source:
    """A file, a pipe or a folder.

    Attributes:
        size: Its bytes, or None for a pipe, which can be read only once.
        bytes_read: About how many of them have been read.
    """

    def __init__(self, path: str, options: ReadOptions) -> None:
        self._path, self._options = path, options
        self.size, self.bytes_read = None, 0
        self._parts: dict[Any, Any] = {}
        if not is_pipe(path):
            if Path(path).is_dir():
                from bayestream._tables.parquet import files_in

                self._parts = files_in(Path(path))
            self.size = sum(file.stat().st_size for file in self._parts or [Path(path)])
        # The positions of columns to try as floats; see `parse_even_rows`.
        self._numbers: frozenset[int] = frozenset()
        self._has_bare_numbers = True

    def batches(self, request: Request, converter: Converter) -> Iterator[FileBatch]:
        """Convert each block. To settle an ambiguous cell, search the rest of the input."""
        blocks = self.blocks(request) if self.size is None else _read_ahead(self.blocks(request))
        held: deque[FileBlock] = deque()

        def later() -> Iterator[FileBlock]:
            if self.size is None:
                return _holding(blocks, held)
            return _Source(self._path, self._options).blocks(request)

        for first in blocks:
            held.append(first)
            while held:
                batch = converter.convert(held[0], later)
                held.popleft()
                if not self._options.wide:
                    self._numbers = converter.plain_numbers()
                yield batch
            if converter.decisions.end_row is not None:
                return

    def blocks(self, request: Request) -> Iterator[FileBlock]:
        """Read from the start. There is at least one block, which may have no rows."""
        blocks = self._blocks_as_written(request)
        return melted(blocks, request, self._options) if self._options.wide else blocks

    def _blocks_as_written(self, request: Request) -> Iterator[FileBlock]:
        for path, partition in (self._parts or {self._path: {}}).items():
            with closing(FileFeed(path, self._options.encoding)) as feed:
                if feed.format is Format.PARQUET:
                    yield from self._read_parquet(feed, request, partition)
                elif self._parts:
                    cause = "this is not Parquet, as all of a folder must be."
                    raise FileError(f"{cause} Give the files' names.", feed.name)
                elif feed.format is Format.WORKBOOK:
                    from bayestream._tables.workbook import read_workbook

                    with _seekable(feed) as file:
                        yield from read_workbook(file, request.kinds, self._options, feed.name)
                else:
                    yield from self._read_text(feed, request)

    def _read_text(self, feed: FileFeed, request: Request) -> Iterator[FileBlock]:
        reader = TextReader(feed, position := Position(), request, self._options)

        def parse(data: bytes) -> tuple[bytes, Columns | None]:
            numbers = self._numbers if self._has_bare_numbers else ()
            columns = position.layout and parse_even_rows(data, position.layout, numbers)
            # A try that fails costs a second parse, and what made it fail is likely to come again.
            if not columns or any(is_text(columns[at]) for at in numbers):
                self._has_bare_numbers = False
            return data, columns or None

        for data, columns in _side_by_side(parse, reader.runs(), pa.cpu_count(), len, _BYTES_AHEAD):
            if position.layout is None:
                block = reader.parse(data)
            else:
                block = block_of(columns, data, position.layout, position.file_row, feed.name)
            position.file_row = block.next_row
            self.bytes_read = feed.file.tell() if self.size else 0
            yield block
        reader.check_rest()

    def _read_parquet(
        self, feed: FileFeed, request: Request, partition: Any
    ) -> Iterator[FileBlock]:
        from bayestream._tables.parquet import read_parquet

        before, size = self.bytes_read, feed.path.stat().st_size if self.size else 0
        request = Request({}, every_column=True) if self._options.wide else request
        series = self._options.known.series
        with _seekable(feed) as file:
            for block, share in read_parquet(file, request, feed.name, partition, series):
                self.bytes_read = before + round(share * size)
                yield block


@contextmanager
def _seekable(feed: FileFeed) -> Iterator[IO[bytes]]:
    """Parquet and workbooks keep their index at the end, so a pipe is copied to a file."""
    if feed.file.seekable():
        yield feed.file
        return
    with tempfile.TemporaryFile() as file:
        shutil.copyfileobj(feed.file, file)
        file.seek(0)
        yield file


def _holding(blocks: Iterable[FileBlock], held: deque[FileBlock]) -> Iterator[FileBlock]:
    """The blocks held and then more, each kept for its turn, up to the limit."""
    yield from list(held)
    size = sum(column.nbytes for block in held for column in block.columns)
    for block in blocks:
        held.append(block)
        yield block
        size += sum(column.nbytes for column in block.columns)
        if size > MOST_BYTES_HELD:
            return


def _read_ahead(blocks: Iterator[FileBlock]) -> Iterator[FileBlock]:
    """Read the next block on another core while this one is converted and learned."""
    coming = _side_by_side(lambda _: next(blocks, None), count(), 1, lambda _: 1, room=2)
    return takewhile(lambda block: block is not None, coming)


def _side_by_side(
    work: Callable[[Any], Any],
    items: Iterable[Any],
    threads: int,
    size: Callable[[Any], int],
    room: int,
) -> Iterator[Any]:
    """The result for each item, in order. As many are begun as fit the room, and at least two."""
    pool, coming = ThreadPoolExecutor(threads), deque[Future[Any]]()
    try:
        for item in items:
            coming.append(pool.submit(work, item))
            if len(coming) > 1 and len(coming) * size(item) >= room:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()
    finally:
        # After an error the garbage collector ends this, on any thread; waiting could deadlock.
        pool.shutdown(wait=False, cancel_futures=True)
