"""The separator and header of delimited text."""

import codecs
import csv
import io
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from bayestream._tables.header import HEADER_SEARCH_ROWS, find_header, folded, header_rank
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import FileError, not_text

LONGEST_RECORD = 32 << 20
MOST_COLUMNS = 50_000
_DELIMITERS = (",", ";", "\t", "|", " ")
# Rows under the header that are checked for having its width.
_ROWS_COMPARED = 20
# UTF-16 without its mark has a NUL this early. Later ones are a fixed-width export's padding.
_MAGIC_BYTES = 4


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


def split_records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    """The cells of each record, by Python's forgiving parser."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def detect_layout(
    head: bytes, wanted: Collection[str], options: ReadOptions, source: str
) -> Layout:
    """Find the separator and the header row that best account for the wanted columns.

    Args:
        head: Whole lines of UTF-8 from the start of the file, the header among them.
        wanted: The names of the columns that will be read.
        options: A `delimiter` or `skip_rows` here is taken as given.
        source: The file's name, for messages.
    """
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head[:_MAGIC_BYTES]:
        raise not_text(source)
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    # Bad bytes below the header are reported later, with their row.
    text = io.StringIO(head[mark:].decode(errors="surrogateescape"), newline="")
    lines = list(islice(text, (options.skip_rows or 0) + HEADER_SEARCH_ROWS + _ROWS_COMPARED))
    names = {folded(name) for name in wanted}

    candidates = []
    for delimiter in [options.delimiter] if options.delimiter else _DELIMITERS:
        rows = list(split_records(lines, delimiter))
        position = find_header(rows, wanted, options.skip_rows)
        if position is None:
            continue
        header, below = rows[position], [row for row in rows[position + 1 :] if row]
        found, is_split, is_words = header_rank(header, names)
        fits = all(len(row) == len(header) for row in below[:_ROWS_COMPARED])
        # Titles and labels hold spaces too, so spaces separate only when all else agrees.
        if delimiter == " " and not options.delimiter and not (fits and found == len(names) > 0):
            continue
        rank = (found, is_split, delimiter != " ", is_words, -position, fits, len(header))
        candidates.append((rank, delimiter, position, header, below))
    if not candidates:
        after = " after --skip-rows" if options.skip_rows else ""
        raise FileError(f"the file is empty{after}.", source)

    _, delimiter, position, header, below = max(candidates, key=lambda candidate: candidate[0])
    if len(header) > MOST_COLUMNS:
        raise FileError(f"it has {len(header):,} columns; the limit is {MOST_COLUMNS:,}.", source)
    if below and all(len(row) == len(header) + 1 and not row[-1] for row in below):
        header = [*header, ""]  # Every row but the header ends in a separator.
    try:
        header_bytes = len("".join(_lines_of_records(lines, delimiter, position + 1)).encode())
    except UnicodeEncodeError:
        raise not_text(source) from None
    return Layout(delimiter, header, mark + header_bytes, position + 2)


def _lines_of_records(lines: list[str], delimiter: str, count: int) -> list[str]:
    remaining = iter(lines)
    for _ in islice(split_records(remaining, delimiter), count):
        pass
    return lines[: len(lines) - sum(1 for _ in remaining)]
