"""What reading a column of text takes, whichever kind it holds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from bayestream._formula.expressions import PLAIN_NAME
from bayestream._tables.arrays import distinct
from bayestream._tables.blocks import Block
from bayestream._tables.conventions import Spellings
from bayestream._tables.missing import QUANTITY_MARKERS, without_markers
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import FileError, Remarks, place, quoted

# Cells that are looked at first; they nearly always settle a column's kind and decimal mark.
SAMPLE = 64


@dataclass
class TextColumn:
    """The cells of one column in one block. Reading them adds to `spellings`.

    `is_open` says that the formula leaves the column's kind to the file, so `C()` could change it.
    """

    name: str
    text: pa.Array
    block: Block
    options: ReadOptions
    spellings: Spellings
    remarks: Remarks
    is_open: bool = False

    @property
    def date_format(self) -> str:
        """The format given now, or else when the model was fitted; empty if there is none."""
        return self.options.date_format or self.options.known.date_format or ""

    def quantities(self) -> pa.Array:
        """The cells trimmed, and null where a number or a date is missing."""
        return without_markers(self.text, QUANTITY_MARKERS, self.options.na)

    def sample(self) -> list[str]:
        """The first different cells that are not missing, trimmed."""
        for part in (self.text[: SAMPLE * 4], self.text):
            present = without_markers(part.unique(), QUANTITY_MARKERS, self.options.na)
            cells: list[str] = present.drop_null().unique()[:SAMPLE].to_pylist()
            if len(cells) == SAMPLE or len(part) == len(self.text):
                break
        return cells

    def each(
        self,
        text: pa.Array,
        read: Callable[[str], Any],
        why_not: Callable[[str], str],
        missing: Any,
    ) -> np.ndarray:
        """Read each different cell once. One for which `read` gives None is an error."""
        cells, codes = distinct(text)
        values = list(map(read, cells))
        if None in values:
            code = values.index(None)
            cell, row = cells[code], self.row_of(codes, code)
            cause = f"{quoted(cell)} {why_not(cell)}"
            raise FileError(cause, self.block.source, row, self.name, cell)
        return np.array([*values, missing])[codes]

    def row_of(self, codes: np.ndarray, code: int) -> int:
        """The number of the first row that has this one of the distinct cells."""
        return int(self.block.rows[np.argmax(codes == code)])

    def as_category(self) -> str:
        """The term that would make the column a category."""
        return f"C({self.name})" if PLAIN_NAME.fullmatch(self.name) else f"C(`{self.name}`)"

    def as_labels(self) -> str:
        """A further sentence for an error, if the column could be a category instead."""
        advice = f" If the column holds labels, write {self.as_category()} in the formula."
        return advice if self.is_open else ""

    def error(self, cause: str, row: int) -> FileError:
        """An error placed at a cell of this column."""
        return FileError(cause, self.block.source, row, self.name)

    def warn(self, topic: str, message: str) -> None:
        """Warn about this column, once for each topic."""
        where = place(self.block.source, column=self.name)
        self.remarks.warn(f"{topic} {self.name}", where, message)
