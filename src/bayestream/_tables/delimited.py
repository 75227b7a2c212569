"""Delimited text to columns of text."""

import io
import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from bayestream._tables.arrays import from_texts, parser_input, whole
from bayestream._tables.blocks import Block
from bayestream._tables.header import is_comment
from bayestream._tables.layout import Layout, split_records
from bayestream._tables.problems import FileError, not_text

Columns = list[pa.Array]

_UNDECODED = re.compile("[\udc80-\udcff]")

# Arrow would put in signal handlers of its own while it parses, and raise an error of its own.
pa.enable_signal_handlers(False)


def unclosed_quote(source: str, row: int) -> FileError:
    """The error for a cell that opens a quote and runs on."""
    return FileError('a cell opens with a quote (") that is never closed.', source, row)


def parse_delimited(
    data: bytes, layout: Layout, first_row: int, source: str, numbers: Collection[int] = ()
) -> Block:
    """Split whole records of UTF-8 text, from below the header, into cells."""
    return block_of(parse_even_rows(data, layout, numbers), data, layout, first_row, source)


def block_of(
    columns: Columns | None, data: bytes, layout: Layout, first_row: int, source: str
) -> Block:
    """What `parse_even_rows` gave as a block; if it gave nothing, by the forgiving parser."""
    uneven_row, overlong = None, dict[int, int]()
    if columns is None:
        columns, uneven_row, overlong = _parse_any_rows(data, layout, first_row, source)
    next_row = first_row + len(columns[0])
    return Block(
        source,
        layout.names,
        columns,
        np.arange(first_row, next_row),
        next_row,
        from_sheet=True,
        delimiter=layout.delimiter,
        uneven_row=uneven_row,
        overlong=overlong,
    )


def parse_even_rows(data: bytes, layout: Layout, numbers: Collection[int]) -> Columns | None:
    """Arrow's fast parser; None unless the rows all have the header's width and plain quoting.

    `numbers` are the positions of columns that are known to have a decimal point. They come as
    floats if all their cells are bare numbers, which is much faster than going by way of text.
    """
    has_quotes = b'"' in data
    if layout.delimiter == " " or (has_quotes and layout.delimiter.encode() + b' "' in data):
        return None
    types = {
        str(position): pa.float64() if position in numbers else pa.string()
        for position in range(len(layout.names))
    }
    try:
        table = arrow_csv.read_csv(
            parser_input(data),
            arrow_csv.ReadOptions(
                column_names=list(types), block_size=len(data) + 1, use_threads=False
            ),
            # Empty lines are kept so that rows keep their numbers.
            arrow_csv.ParseOptions(
                delimiter=layout.delimiter,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=not data.isascii(),
            ),
        )
    except pa.ArrowInvalid:
        return parse_even_rows(data, layout, ()) if numbers else None
    return [whole(column) for column in table.columns]


def _parse_any_rows(
    data: bytes, layout: Layout, first_row: int, source: str
) -> tuple[Columns, int | None, dict[int, int]]:
    """The columns of rows that may be short or long, and a `Block`'s notes of such rows."""
    width, uneven_row, overlong = len(layout.names), None, {}
    text = data.decode(errors="surrogateescape")
    is_damaged = bool(_UNDECODED.search(text))
    records = list(split_records(io.StringIO(text, newline=""), layout.delimiter))
    for row, cells in enumerate(records, first_row):
        if is_damaged and any(map(_UNDECODED.search, cells)):
            raise not_text(source, row)
        if is_comment(cells) and (len(cells) != width or layout.delimiter == " "):
            cells.clear()
        if len(cells) == width:
            continue
        if any(cell.strip() for cell in cells[width:]):
            overlong[row] = len(cells)
        if uneven_row is None and any(cell.strip() for cell in cells[1:]):
            uneven_row = row
        cells[:] = cells[:width] + [""] * (width - len(cells))
    columns = [from_texts([cells[index] or None for cells in records]) for index in range(width)]
    return columns, uneven_row, overlong
