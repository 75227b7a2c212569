"""Rows that are not data: empty ones, repeated headers, units, footnotes and a second table."""

import re
from collections import deque
from collections.abc import Collection
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from bayestream._formula.kinds import resembles_date
from bayestream._tables.arrays import from_numpy, is_among, is_empty, is_text
from bayestream._tables.blocks import FileBlock
from bayestream._tables.conventions import QUANTITY_MARKERS
from bayestream._tables.header import folded_name, is_comment, is_value
from bayestream._tables.numbers import is_amount
from bayestream._tables.problems import LayoutError, Remarks, excerpt, place

_PROSE = re.compile(r"[^\W\d]{2}.*[\s:]|\s.*[^\W\d]{2}|^[#*`\x1a]")
_DASHES = ("-", "–", "—")
# The row just below the units may lack a value.
_ROWS_BELOW_UNITS = 5
# A logger may write units, sensors and ways of averaging, each on a row.
_MOST_UNIT_ROWS = 6
# How far above a header its titles, and the last rows of the first table, are looked for.
_ROWS_ABOVE = 24
# More gaps than this in a block, or more cells that repeat a name, are no sign of a second table.
_MOST_CANDIDATES = 256


def without_notes(
    block: FileBlock,
    read: Collection[int],
    quantities: Collection[int],
    remarks: Remarks,
    *,
    is_start: bool,
    is_end: bool,
    learning: bool,
) -> FileBlock:
    """The block less the rows that are not data.

    Args:
        block: Rows from below a header.
        read: The positions of the columns that are read.
        quantities: Those of them that may be numbers or dates.
        remarks: Where to warn of a row with something in it that is left out.
        is_start: Whether no row of data has come before the block.
        is_end: Whether the table may end with the block.
        learning: Whether the rows are to be learned.
    """
    block = block.without(_empty_rows(block) | _repeated_headers(block))
    dropped = np.zeros(len(block), dtype=bool)
    if is_start and (count := _rows_of_units(block, read, quantities)):
        dropped[:count] = True
        more = f" So is each down to row {block.rows[count - 1]}." * (count > 1)
        message = f"left out, as a row of units or other words under the header.{more}"
        remarks.warn("units", block.place(0), message)
    # A row to predict stays, with no prediction, unless its text is where a quantity must be.
    if is_end and len(block.names) > 1 and (learning or 0 in quantities):
        for position in reversed(range(len(block))):
            first, *others = block.cells(position)
            if any(others) or not _PROSE.search(first) or is_amount(first) or resembles_date(first):
                break
            dropped[position] = True
            where = block.place(position)
            remarks.warn("note", where, f"{excerpt(first)} is left out, as a note below the table.")
    return block.without(dropped)


def _empty_rows(block: FileBlock) -> np.ndarray:
    empty = is_empty(block.columns[0])
    for column in block.columns[1:]:
        if not empty.any():
            break
        empty = empty.copy()
        empty[empty] = is_empty(column.filter(from_numpy(empty)))
    return empty


def _repeated_headers(block: FileBlock) -> np.ndarray:
    """The headers that joining files end to end leaves among the rows."""
    first = next((at for at, name in enumerate(block.names) if name.strip()), 0)
    repeated = _repeats_name(block, first) & (len(block.names) > 1)
    for position in np.flatnonzero(repeated).tolist():
        repeated[position] = _is_header(block.cells(position), block)
    return repeated


def _repeats_name(block: FileBlock, at: int) -> np.ndarray:
    """Which cells of a column repeat its name, perhaps after a joined file's byte order mark."""
    name, column = block.names[at], block.columns[at]
    if not (name and is_text(column)):
        return np.zeros(len(block), dtype=bool)
    return is_among(column, (name, f"\ufeff{name}"))


def _is_header(cells: list[str], block: FileBlock) -> bool:
    return list(map(folded_name, cells)) == list(map(folded_name, block.names))


def _rows_of_units(block: FileBlock, read: Collection[int], quantities: Collection[int]) -> int:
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


class _Row(NamedTuple):
    number: int
    cells: list[str]


class Stacking:
    """Watches one input's blocks for a second header.

    That is a row of new words where the rows above have values. It must also follow an empty row,
    or keep one of the first header's names in its place. With both, its names may be years.
    With no `remarks`, as when rows are only searched, it gives no warning.
    """

    def __init__(self, remarks: Remarks | None) -> None:
        self._remarks = remarks
        self._earlier: deque[FileBlock] = deque(maxlen=_ROWS_ABOVE)

    def passed(self, block: FileBlock) -> None:
        """Note rows that were of the first table."""
        self._earlier.append(block)
        while sum(map(len, self._earlier)) - len(self._earlier[0]) >= _ROWS_ABOVE:
            self._earlier.popleft()

    def start_of_second(self, block: FileBlock, goes_on: bool) -> int | None:
        """The first row of a second table, which may be its title, if one begins in the block.

        In a table that `goes_on`, only a kept name shows one, and it is an error.
        """
        if len(block.names) == 1 or not len(block):
            return None
        keeps_name = _repeats_name(block, 0) | _repeats_name(block, 1)
        named = np.flatnonzero(keeps_name).tolist()
        named = named if len(named) <= _MOST_CANDIDATES else []
        for position in sorted({*named, *(() if goes_on else _after_gaps(block))}):
            header = _Row(int(block.rows[position]), block.cells(position))
            words = [cell for cell in header.cells if cell.lower() not in ("", *QUANTITY_MARKERS)]
            are_names = len(words) > 1 and not any(map(is_value, words))
            if not (are_names or keeps_name[position]) or _is_header(header.cells, block):
                continue
            rows = self._rows_above(block, header.number)
            titles = list(takewhile(lambda row: _is_title(row.cells), reversed(rows)))
            table = rows[: len(rows) - len(titles)]
            is_apart = bool(table) and table[-1].number + len(titles) + 1 < header.number
            if are_names + is_apart + int(keeps_name[position]) > 1 and _cannot_continue(
                header, table
            ):
                self._announce(block.source, header.number, goes_on)
                return (titles or [header])[-1].number
        return None

    def _announce(self, source: str, header: int, goes_on: bool) -> None:
        where, advice = "another table begins here", f"give --skip-rows {header - 1}"
        if goes_on:
            cause = f"{where}, with other columns. Move it to a file of its own."
            raise LayoutError(cause, source, header)
        message = f"{where}, and is left out with all below it. To read that one, {advice}."
        if self._remarks:
            self._remarks.warn("stacked", place(source, header), message)

    def _rows_above(self, block: FileBlock, number: int) -> list[_Row]:
        """The nearest rows that have something in them."""
        rows = {
            int(one.rows[at]): (one, at)
            for one in (*self._earlier, block)
            for at in np.flatnonzero(one.rows < number)[-_ROWS_ABOVE:].tolist()
        }
        near = (_Row(row, rows[row][0].cells(rows[row][1])) for row in sorted(rows)[-_ROWS_ABOVE:])
        return [row for row in near if any(row.cells)]


def _after_gaps(block: FileBlock) -> list[int]:
    """For each run of empty rows, the position of the first row below it that is no title."""
    filled = np.flatnonzero(~_empty_rows(block))
    # There may have been a gap at the end of the block before.
    starts = [0, *(1 + np.flatnonzero(np.diff(block.rows[filled]) > 1)).tolist()]
    found: list[int] = []
    for start in starts if len(starts) <= _MOST_CANDIDATES else ():
        below = filled[start : start + _ROWS_ABOVE].tolist()
        found += islice((at for at in below if not _is_title(block.cells(at))), 1)
    return found


def _is_title(cells: list[str]) -> bool:
    return is_comment(cells) or not (any(cells[1:]) or is_value(cells[0]))


def _cannot_continue(header: _Row, table: list[_Row]) -> bool:
    """Whether a supposed header cannot be just the table's next row, with a mistake in it."""
    is_spaced_out = len(table) > 1 and table[-2].number + 1 < table[-1].number
    columns = zip(*(row.cells for row in table), strict=True)
    pairs = [(cell, column) for cell, column in zip(header.cells, columns, strict=False) if cell]
    is_new = not any(cell in column for cell, column in pairs)
    return is_new and not is_spaced_out and any(is_value(column[-1]) for _, column in pairs)
