"""Finding a second table under the first, as reports stack them, so that they are not merged."""

from collections import deque
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np

from bayestream._tables.arrays import is_text
from bayestream._tables.blocks import Block
from bayestream._tables.header import folded, is_comment, is_value
from bayestream._tables.missing import QUANTITY_MARKERS, is_among
from bayestream._tables.notes import empty_rows

# How far above a header its titles, and the last rows of the first table, are looked for.
_ROWS_ABOVE = 24
# With more gaps than this in a block, or more cells that repeat a name, those say nothing.
_MOST_CANDIDATES = 256


class SecondTable(NamedTuple):
    """The numbers of its first row, which may be a title, and of its header."""

    start: int
    header: int


class _Row(NamedTuple):
    number: int
    cells: list[str]


class Stacking:
    """Watches one input's blocks for a second header.

    That is a row of new words where the rows above have values. It must also follow an empty row,
    or keep one of the first header's names in its place. With both, its names may be years.
    """

    def __init__(self) -> None:
        self._earlier: deque[Block] = deque(maxlen=_ROWS_ABOVE)

    def passed(self, block: Block) -> None:
        """Note rows that were of the first table."""
        self._earlier.append(block)
        while sum(map(len, self._earlier)) - len(self._earlier[0]) >= _ROWS_ABOVE:
            self._earlier.popleft()

    def find(self, block: Block, *, by_gaps: bool) -> SecondTable | None:
        """The first such table in the block. Without `by_gaps`, only a kept name shows one."""
        if len(block.names) == 1 or not len(block):
            return None
        keeps_name = np.zeros(len(block), dtype=bool)
        for name, column in zip(block.names[:2], block.columns, strict=False):
            if name and is_text(column):
                keeps_name |= is_among(column, (name, f"\ufeff{name}"))
        named = np.flatnonzero(keeps_name).tolist()
        named = named if len(named) <= _MOST_CANDIDATES else []
        for position in sorted({*named, *(_after_gaps(block) if by_gaps else ())}):
            header = _Row(int(block.rows[position]), block.cells(position))
            words = [cell for cell in header.cells if cell.lower() not in ("", *QUANTITY_MARKERS)]
            are_names = len(words) > 1 and not any(map(is_value, words))
            if not (are_names or keeps_name[position]) or _is_repeat(header, block):
                continue
            rows = self._rows_above(block, header.number)
            titles = list(takewhile(lambda row: _is_title(row.cells), reversed(rows)))
            table = rows[: len(rows) - len(titles)]
            is_apart = bool(table) and table[-1].number + len(titles) + 1 < header.number
            if are_names + is_apart + int(keeps_name[position]) > 1 and _is_unlike(header, table):
                return SecondTable((titles or [header])[-1].number, header.number)
        return None

    def _rows_above(self, block: Block, number: int) -> list[_Row]:
        """The nearest rows that have something in them."""
        rows = {
            int(one.rows[at]): (one, at)
            for one in (*self._earlier, block)
            for at in np.flatnonzero(one.rows < number)[-_ROWS_ABOVE:].tolist()
        }
        near = (_Row(row, rows[row][0].cells(rows[row][1])) for row in sorted(rows)[-_ROWS_ABOVE:])
        return [row for row in near if any(row.cells)]


def _after_gaps(block: Block) -> list[int]:
    """For each run of empty rows, the position of the first row below it that is no title."""
    filled = np.flatnonzero(~empty_rows(block))
    # There may have been a gap at the end of the block before.
    starts = [0, *(1 + np.flatnonzero(np.diff(block.rows[filled]) > 1)).tolist()]
    found: list[int] = []
    for start in starts if len(starts) <= _MOST_CANDIDATES else ():
        below = filled[start : start + _ROWS_ABOVE].tolist()
        found += islice((at for at in below if not _is_title(block.cells(at))), 1)
    return found


def _is_repeat(row: _Row, block: Block) -> bool:
    return list(map(folded, row.cells)) == list(map(folded, block.names))


def _is_title(cells: list[str]) -> bool:
    return is_comment(cells) or not (any(cells[1:]) or is_value(cells[0]))


def _is_unlike(header: _Row, table: list[_Row]) -> bool:
    """Whether a row cannot be just one more of a table, with a mistake in it."""
    is_spaced_out = len(table) > 1 and table[-2].number + 1 < table[-1].number
    columns = zip(*(row.cells for row in table), strict=True)
    pairs = [(cell, column) for cell, column in zip(header.cells, columns, strict=False) if cell]
    is_new = not any(cell in column for cell, column in pairs)
    return is_new and not is_spaced_out and any(is_value(column[-1]) for _, column in pairs)
