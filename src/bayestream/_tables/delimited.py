"""Delimited text: finding its separator and header, and splitting its records into cells."""

import codecs
import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from bayestream._core.words import counted
from bayestream._tables.arrays import from_texts, parser_input, whole
from bayestream._tables.blocks import FileBlock
from bayestream._tables.header import (
    HEADER_SEARCH_ROWS,
    find_start,
    folded_names,
    header_rank,
    is_comment,
    is_value,
    miscounted_names,
)
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import FileError, Remarks, not_text

LONGEST_RECORD = 32 << 20
MOST_COLUMNS = 50_000
_DELIMITERS = (",", ";", "\t", "|", " ")
# Rows under the header that are checked for having its width.
_ROWS_COMPARED = 20
# UTF-16 without its mark has a NUL this early. Later ones are a fixed-width export's padding.
_MAGIC_BYTES = 4
# Fewer rows than this may each have a cell too many by mistake.
_FEWEST_NAMED_ROWS = 3
_ROW_NAMES = (
    "the header is one cell short, so the first cell of each row is taken as the row's name. If "
    "it is the last column that has no name, give --names."
)
Columns = list[pa.Array]

_UNDECODED = re.compile("[\udc80-\udcff]")

# Arrow would put in signal handlers of its own while it parses, and raise an error of its own.
pa.enable_signal_handlers(False)


@dataclass(frozen=True)
class Layout:
    """How delimited text is arranged.

    Attributes:
        delimiter: The separator. A space stands for any run of spaces.
        names: The header's cells.
        header_bytes: Where the data start.
        first_row: The number of the first row of data.
    """

    delimiter: str
    names: list[str]
    header_bytes: int
    first_row: int


class _Split(NamedTuple):
    """The first lines as one separator splits them: the header, and the widths of rows below."""

    delimiter: str
    names: list[str]
    start: int
    widths: list[int]
    remark: str | None


def split_records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """The cells of each record, by Python's forgiving parser."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def detect_layout(
    head: bytes, wanted: Collection[str], options: ReadOptions, source: str
) -> Layout:
    """Find the separator and the header row that best account for the wanted columns.

    Args:
        head: Whole lines of UTF-8 from the start of the file, the header among them.
        wanted: The names of the columns that will be read.
        options: A `delimiter`, `skip_rows` or `names` here is taken as given.
        source: The file's name, for messages.
    """
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:_MAGIC_BYTES]:
        raise not_text(source)
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    # Bad bytes below the header are reported later, with their row.
    text = io.StringIO(head[mark:].decode(errors="surrogateescape"), newline="")
    lines = list(islice(text, (options.skip_rows or 0) + HEADER_SEARCH_ROWS + _ROWS_COMPARED))
    delimiters = [options.delimiter] if options.delimiter else _DELIMITERS
    splits = [split for one in delimiters if (split := _split(lines, one, wanted, options))]
    if not splits:
        after = " after --skip-rows" if options.skip_rows else ""
        raise FileError(f"the file is empty{after}.", source)
    rank = _rank_by_width if options.names else partial(_rank_by_header, folded_names(wanted))
    delimiter, names, start, widths, remark = max(splits, key=rank)
    if len(names) > MOST_COLUMNS:
        raise FileError(f"it has {len(names):,} columns; the limit is {MOST_COLUMNS:,}.", source)
    odd = [width for width in widths if width != len(names)]
    # Between spaces, one cell too many or too few moves the others under the wrong names.
    is_guessed = not (options.delimiter or options.names)
    if odd and (delimiter == " " or options.names) and (is_guessed or odd == widths):
        if delimiter == " " and len(names) in widths:
            row = f"a row has {counted(odd[0], 'cell')} where others have {len(names)}"
            advice = "Between spaces, a missing value needs a mark such as NA, and a label quotes."
            raise FileError(f"{row}, so it is not clear which is which. {advice}", source)
        raise miscounted_names(len(names), odd[0], source)
    if remark:
        Remarks().warn("row names", source, remark)
    try:
        header_bytes = len("".join(_lines_of_records(lines, delimiter, start)).encode())
    except UnicodeEncodeError:
        raise not_text(source) from None
    return Layout(delimiter, names, mark + header_bytes, start + 1)


def _split(
    lines: list[str], delimiter: str, wanted: Collection[str], options: ReadOptions
) -> _Split | None:
    rows = list(split_records(lines, delimiter))
    if not (found := find_start(rows, wanted, options)):
        return None
    names, start = found
    below = [row for row in rows[start:] if row and not is_comment(row)]
    is_commented, remark = is_comment(names), None
    if delimiter == " " and is_commented and not _are_numbered(below, len(names)):
        names = names[1:]
    if below and all(len(row) == len(names) + 1 for row in below):
        is_quoted = lines[len(_lines_of_records(lines, delimiter, start))].startswith('"')
        # Under a single name, 1,5 and 2,25 are more likely decimals.
        may_be_short = not (is_commented or options.names) and (len(names) > 1 or is_quoted)
        if not any(row[-1] for row in below):
            names = [*names, ""]  # Every row but the header ends in a separator.
        elif may_be_short and _have_row_names(below, is_quoted):
            names, remark = ["", *names], None if is_quoted else _ROW_NAMES
    return _Split(delimiter, names, start, list(map(len, below[:_ROWS_COMPARED])), remark)


def _rank_by_header(wanted: set[str], split: _Split) -> tuple[float, ...]:
    found, is_split, is_words = header_rank(split.names, wanted)
    fits, is_space = set(split.widths) <= {len(split.names)}, split.delimiter == " "
    # Titles and labels hold spaces too, so spaces separate only when all else agrees.
    if is_space and not (found == len(wanted) > 0 and max(split.widths, default=2) > 1):
        return (-1,)
    # If just the rows disagree, they come before a separator that finds nothing, for the message.
    weight = 0.5 if is_space and not fits else found
    return weight, is_split, not is_space, is_words, -split.start, fits, len(split.names)


def _rank_by_width(split: _Split) -> tuple[float, ...]:
    widest = max(split.widths, default=0)
    return split.widths.count(len(split.names)), split.delimiter != " " and widest > 1, widest


def _are_numbered(rows: list[list[str]], width: int) -> bool:
    """Whether the rows have this width, and their first cells count them."""
    counts = (
        [(str(number), width) for number in range(first, first + len(rows))] for first in (0, 1)
    )
    return len(rows) > 1 and [(row[0], len(row)) for row in rows] in counts


def _have_row_names(rows: list[list[str]], is_quoted: bool) -> bool:
    """Whether the rows start with names of their own, for which R writes no cell in the header."""
    firsts = [row[0] for row in rows]
    if len(set(firsts)) < len(firsts):
        return False
    if is_quoted and all(map(str.isdecimal, firsts)):
        return True
    are_names = _are_numbered(rows, len(rows[0])) or not any(map(is_value, firsts))
    return are_names and len(rows) >= _FEWEST_NAMED_ROWS


def _lines_of_records(lines: list[str], delimiter: str, count: int) -> list[str]:
    remaining = iter(lines)
    for _ in islice(split_records(remaining, delimiter), count):
        pass
    return lines[: len(lines) - sum(1 for _ in remaining)]


def unclosed_quote(source: str, row: int) -> FileError:
    """The error for a cell that opens a quote and runs on."""
    return FileError('a cell opens with a quote (") that is never closed.', source, row)


def parse_delimited(
    data: bytes, layout: Layout, first_row: int, source: str, numbers: Collection[int] = ()
) -> FileBlock:
    """Split whole records of UTF-8 text, from below the header, into cells."""
    return block_of(parse_even_rows(data, layout, numbers), data, layout, first_row, source)


def block_of(
    columns: Columns | None, data: bytes, layout: Layout, first_row: int, source: str
) -> FileBlock:
    """What `parse_even_rows` gave as a block; if it gave nothing, by the forgiving parser."""
    uneven_row, overlong = None, dict[int, int]()
    if columns is None:
        columns, uneven_row, overlong = _parse_any_rows(data, layout, first_row, source)
    next_row = first_row + len(columns[0])
    return FileBlock(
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
    """The columns of rows that may be short or long, and a `FileBlock`'s notes of such rows."""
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
