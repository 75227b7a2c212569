"""What reading a column of text takes, whichever kind it holds."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bayestream._design.expressions import PLAIN_NAME
from bayestream._tables.blocks import Block
from bayestream._tables.missing import QUANTITY_MARKERS, without_markers
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import FileError, Remarks, place

# Cells that are looked at first; they nearly always settle a column's kind and decimal mark.
SAMPLE = 64


@dataclass
class Spellings:
    """What a file's columns have shown of how they are written, each by column name."""

    decimal_marks: dict[str, list[str]] = field(default_factory=dict)
    date_orders: dict[str, list[str]] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)
    guessed_categories: list[str] = field(default_factory=list)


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
