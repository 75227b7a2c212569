"""Runs of rows: as the file holds them, and as a model reads them."""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from bayestream._core.errors import DataError
from bayestream._formula.table import Table
from bayestream._tables.arrays import from_numpy
from bayestream._tables.conventions import Spellings
from bayestream._tables.problems import FileError, place


@dataclass(frozen=True)
class FileBlock:
    """Consecutive rows of a file, with cells as they were written.

    Attributes:
        source: The file's name.
        names: The header's cells, which may repeat or be empty.
        columns: An array for each name: text, unless the format has types. Empty cells are null.
        rows: The number that a person would give each row.
        next_row: The number of the row after the block.
        from_sheet: Whether the rows are laid out for people, as in CSV and workbooks, which have
            no null of their own and may hold empty rows and notes.
        delimiter: The separator, for delimited text.
        nested: The columns whose cells are JSON text.
        uneven_row: The first row that had more or fewer cells than the header, if any.
        overlong: The count of cells in each row that had values past the header's last column.
            Those values are not in the block, so such a row is an error if it is in the table.
    """

    source: str
    names: list[str]
    columns: list[pa.Array]
    rows: np.ndarray
    next_row: int
    from_sheet: bool = False
    delimiter: str | None = None
    nested: frozenset[str] = field(default_factory=frozenset)
    uneven_row: int | None = None
    overlong: Mapping[int, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def without(self, dropped: np.ndarray) -> "FileBlock":
        """The block less the rows where the mask is true."""
        if not dropped.any():
            return self
        kept = from_numpy(~dropped)
        columns = [column.filter(kept) for column in self.columns]
        return replace(self, columns=columns, rows=self.rows[~dropped])

    def place(self, position: int | None = None, column: str | None = None) -> str:
        """Where a row or a column is, in words."""
        return place(self.source, None if position is None else int(self.rows[position]), column)

    def cells(self, position: int) -> list[str]:
        """One row as trimmed text."""
        values = (column[position].as_py() for column in self.columns)
        return ["" if value is None else str(value).strip() for value in values]


@dataclass(frozen=True)
class FileBatch:
    """Rows that are ready for a model.

    Attributes:
        data: Columns by the formula's names: float64 for numbers, datetime64 for dates, and
            Arrow arrays for categories and for times that have a zone.
        block: The same rows as the file has them.
        spellings: What the file has shown so far of how it is written.
    """

    data: dict[str, Any]
    block: FileBlock
    spellings: Spellings = field(default_factory=Spellings)

    def __len__(self) -> int:
        return len(self.block)

    @property
    def table(self) -> Table:
        """The data as a table, which knows its length even if a model reads no column."""
        return Table(self.data, self.data.__getitem__, len(self))

    def without(self, dropped: np.ndarray) -> "FileBatch":
        """The batch less the rows where the mask is true."""
        if not dropped.any():
            return self
        kept = from_numpy(~dropped)
        data = {
            name: values[~dropped] if isinstance(values, np.ndarray) else values.filter(kept)
            for name, values in self.data.items()
        }
        return FileBatch(data, self.block.without(dropped), self.spellings)

    def located(self) -> AbstractContextManager[None]:
        """Restate a `DataError` about these rows with the file's name and row number."""
        origins = Origins()
        origins.add(self.block)
        return origins.located()


class Origins:
    """Where rows came from, for a `DataError` that may be about any of several blocks.

    Attributes:
        rows: How many rows it knows of.
    """

    def __init__(self) -> None:
        self._blocks: deque[tuple[str, np.ndarray]] = deque()
        self.rows = 0

    def add(self, block: FileBlock) -> None:
        """Note the next rows."""
        self._blocks.append((block.source, block.rows))
        self.rows += len(block)

    def keep_last(self, rows: int) -> None:
        """Forget the blocks that end before so many of the latest rows."""
        while len(self._blocks) > 1 and self.rows - len(self._blocks[0][1]) >= rows:
            self.rows -= len(self._blocks.popleft()[1])

    @contextmanager
    def located(self, start: int = 0) -> Iterator[None]:
        """Restate a `DataError`, whose row counts from `start`, with a file and a row number."""
        try:
            yield
        except DataError as error:
            if error.row is None:
                raise FileError(error.cause, self._blocks[-1][0], None, error.column) from error
            row = start + error.row
            for source, numbers in self._blocks:
                if row < len(numbers):
                    raise FileError(error.cause, source, int(numbers[row]), error.column) from error
                row -= len(numbers)
            raise
