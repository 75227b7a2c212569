"""Rows of a sheet that are not data: empty rows, repeated headers, units and footnotes."""

import re
from collections.abc import Collection
from itertools import takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula.kinds import resembles_date
from bayestream._tables.arrays import from_numpy, is_text, to_mask
from bayestream._tables.blocks import Block
from bayestream._tables.header import folded, is_value
from bayestream._tables.missing import QUANTITY_MARKERS, is_among
from bayestream._tables.numbers import is_amount
from bayestream._tables.problems import Remarks, place, quoted

_PROSE = re.compile(r"[^\W\d]{2}.*[\s:]|\s.*[^\W\d]{2}|^[#*`\x1a]")
_DASHES = ("-", "–", "—")
# The row just below the units may lack a value.
_ROWS_BELOW_UNITS = 5
# A logger may write units, sensors and ways of averaging, each on a row.
_MOST_UNIT_ROWS = 6


def is_empty(column: pa.Array) -> np.ndarray:
    """Which cells hold nothing but spaces."""
    empty = to_mask(column.is_null())
    return empty | is_among(pc.utf8_trim_whitespace(column), ("",)) if is_text(column) else empty


def without_notes(
    block: Block,
    read: Collection[int],
    quantities: Collection[int],
    *,
    is_start: bool,
    is_end: bool,
    learning: bool,
    remarks: Remarks,
) -> Block:
    """The block less the rows that are not data.

    Args:
        block: Rows from below a header.
        read: The positions of the columns that are read.
        quantities: Those of them that may be numbers or dates.
        is_start: Whether no row of data has come before the block.
        is_end: Whether the table may end with the block.
        learning: Whether the rows are to be learned.
        remarks: Where to warn of a row with something in it that is left out.
    """
    block = block.without(empty_rows(block) | _repeated_headers(block))
    dropped = np.zeros(len(block), dtype=bool)
    if is_start and (count := _rows_of_units(block, read, quantities)):
        dropped[:count] = True
        where = place(block.source, int(block.rows[0]))
        more = f" So is each down to row {block.rows[count - 1]}." * (count > 1)
        message = f"left out, as a row of units or other words under the header.{more}"
        remarks.warn("units", where, message)
    # A row to predict stays, with no prediction, unless its text is where a quantity must be.
    if is_end and len(block.names) > 1 and (learning or 0 in quantities):
        for position in reversed(range(len(block))):
            first, *others = block.cells(position)
            if any(others) or not _PROSE.search(first) or is_amount(first) or resembles_date(first):
                break
            dropped[position] = True
            where = place(block.source, int(block.rows[position]))
            remarks.warn("note", where, f"{quoted(first)} is left out, as a note below the table.")
    return block.without(dropped)


def empty_rows(block: Block) -> np.ndarray:
    empty = is_empty(block.columns[0])
    for column in block.columns[1:]:
        if not empty.any():
            break
        empty = empty.copy()
        empty[empty] = is_empty(column.filter(from_numpy(empty)))
    return empty


def _repeated_headers(block: Block) -> np.ndarray:
    """The headers that joining files end to end leaves among the rows."""
    repeated = np.zeros(len(block), dtype=bool)
    index = next((index for index, name in enumerate(block.names) if name.strip()), 0)
    name, column = block.names[index], block.columns[index]
    if is_text(column) and len(block.names) > 1:
        header = list(map(folded, block.names))
        for position in np.flatnonzero(is_among(column, (name, f"\ufeff{name}"))):
            repeated[position] = list(map(folded, block.cells(int(position)))) == header
    return repeated


def _rows_of_units(block: Block, read: Collection[int], quantities: Collection[int]) -> int:
    """How many of the first rows belong to the header."""
    top = map(block.cells, range(min(len(block), _MOST_UNIT_ROWS + 1)))
    wordy = list(takewhile(lambda cells: not any(map(is_value, cells)), top))
    if not wordy or len(block.names) == 1 or len(wordy) > _MOST_UNIT_ROWS:
        return 0
    below = list(map(block.cells, range(len(block))[len(wordy) :][:_ROWS_BELOW_UNITS]))
    units = (count for count, row in enumerate(wordy, 1) if _is_units(row, below, read, quantities))
    return max(units, default=0)


def _is_units(
    first: list[str], below: list[list[str]], read: Collection[int], quantities: Collection[int]
) -> bool:
    """Whether a row that has no values is words, or dashes for "no unit", over numbers."""
    filled = {index for index, cell in enumerate(first) if cell}
    words = {index for index in filled if first[index].lower() not in QUANTITY_MARKERS}
    are_dashes = all(first[index] in _DASHES for index in filled)
    marks = filled if are_dashes else words
    units = {index for index in marks if any(is_value(row[index]) for row in below)}
    # One word beside labels may be a typo, and words in columns that are not read do no harm.
    is_in_the_way = not units.isdisjoint(quantities) or filled.isdisjoint(read)
    return len(units) > (0 if words <= units else 1) and is_in_the_way
