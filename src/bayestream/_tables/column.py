"""One column of a block: what reading any kind takes, and reading it as labels."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula.coding import looked_up
from bayestream._formula.expressions import quoted
from bayestream._formula.kinds import BOOLEANS, resembles_date, resembles_number
from bayestream._tables.arrays import distinct, from_numpy, is_among, is_text, nulled, respelled
from bayestream._tables.blocks import FileBlock
from bayestream._tables.conventions import LABEL_MARKERS, Spellings, without_markers
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import FileError, Remarks, excerpt

# Cells that are looked at first; they nearly always settle a column's kind and decimal mark.
SAMPLE = 64
_CURRENCY_WORD = r"(?:kr|Rs|Rp|R|RM|Fr|zł|AUD|BRL|CAD|CNY|DKK|INR|MXN|NOK|NZD|PLN|SEK|ZAR)\.? "
_PERHAPS_QUANTITY = re.compile(
    # What starts as a number does, such as "12 miles" or "1/2", but for a range such as "10-19".
    rf"(?!\d+ ?[-–] ?\d+$)(?:\W{{0,3}}|{_CURRENCY_WORD})\d.{{0,30}}"
    # What has a year in it: a season, or a date in another language.
    r"|(?:.*\W)?(?:19|20)\d\d(?:\D.{0,12})?"
)


@dataclass
class FileColumn:
    """The cells of one column in one block, as text or typed. Reading them adds to `spellings`.

    `is_open` says that the formula leaves the column's kind to the file, so `C()` could change it.
    """

    name: str
    cells: pa.Array
    block: FileBlock
    options: ReadOptions
    spellings: Spellings
    remarks: Remarks
    is_open: bool

    @property
    def clock_style(self) -> str | None:
        return self.spellings.clock_styles.get(self.name)

    def quantities(self) -> pa.Array:
        """The cells trimmed, and null where a number or a date is missing."""
        return without_markers(self.cells, self.options.na)

    def sample(self) -> list[str]:
        """The first different cells that are not missing, trimmed."""
        for part in (self.cells[: SAMPLE * 4], self.cells):
            present = without_markers(part.unique(), self.options.na)
            cells: list[str] = present.drop_null().unique()[:SAMPLE].to_pylist()
            if len(cells) == SAMPLE or len(part) == len(self.cells):
                break
        return cells

    def each(
        self,
        text: pa.Array,
        read: Callable[["FileColumn", str], Any],
        why_not: Callable[["FileColumn", str], str],
        missing: float = np.nan,
    ) -> np.ndarray:
        """Read each different cell once. One for which `read` gives None is an error."""
        cells, codes = distinct(text)
        values = [read(self, cell) for cell in cells]
        if None in values:
            cell = cells[code := values.index(None)]
            raise self.error(cell, why_not(self, cell), codes == code)
        return looked_up(codes, values, missing)

    def error(
        self, cell: str, cause: str, where: np.ndarray, error: type[FileError] = FileError
    ) -> FileError:
        """An error about a cell, placed at the first row where the mask is true."""
        row = int(self.block.rows[np.argmax(where)])
        return error(f"{excerpt(cell)} {cause}", self.block.source, row, self.name, cell)

    def warn(self, topic: str, message: str) -> None:
        """Warn about this column, once for each topic."""
        self.remarks.warn(f"{topic} {self.name}", self.block.place(column=self.name), message)

    @property
    def as_category(self) -> str:
        """The term that would make the column a category."""
        return f"C({quoted(self.name)})"

    @property
    def label_advice(self) -> str:
        """A further sentence for an error, if the column could be a category instead."""
        advice = f" If the column holds labels, write {self.as_category} in the formula."
        return advice if self.is_open else ""


def read_labels(column: FileColumn) -> pa.Array:
    """The cells, null where missing. Text is only trimmed: `007` is not `7`."""
    na, known = column.options.na, column.options.known.labels.get(column.name, ())
    if not is_text(column.cells):
        return _typed_labels(column.cells, na, known)
    # Each different label is cleaned once.
    encoded = column.cells.dictionary_encode()
    labels = without_markers(encoded.dictionary, na, usual=())
    if column.block.from_sheet and not na:
        markers = tuple(one for one in _found(labels, LABEL_MARKERS) if one not in known)
        if markers:
            advice = 'If it is a label, give --na "".'
            column.warn("marker", f"{markers[0]!r} is taken as missing. {advice}")
            labels = nulled(labels, is_among(labels, markers))
    # True and false are as the model knows them; else, in a sheet, as other formats' 1 and 0.
    levels = {}
    for word in _found(labels, tuple(BOOLEANS)):
        digit = BOOLEANS[word.lower()]
        usual = digit if column.block.from_sheet else word
        levels[word] = next((one for one in (word, *_cases(word), digit) if one in known), usual)
    labels = respelled(labels, levels) if levels else labels
    if column.name in column.spellings.guessed_categories:
        _remark_on_quantities(column, labels.drop_null()[:SAMPLE].to_pylist())
    return labels.take(encoded.indices)


def _typed_labels(cells: pa.Array, na: tuple[str, ...], known: Collection[str]) -> pa.Array:
    """The values, null where `na` names them. Booleans are words if the model knows them so."""
    if na and not pa.types.is_duration(cells.type):
        cells = nulled(cells, is_among(cells.cast(pa.string()), na))
    words = {word: one for word in BOOLEANS for one in _cases(word) if one in known}
    are_words = words and pa.types.is_boolean(cells.type)
    return respelled(cells.cast(pa.string()), words) if are_words else cells


def _found(labels: pa.Array, words: tuple[str, ...]) -> list[str]:
    """The labels that are one of the words, in any letter case."""
    return list(labels.filter(from_numpy(is_among(pc.ascii_lower(labels), words))).to_pylist())


def _cases(word: str) -> tuple[str, ...]:
    return word.lower(), word.title(), word.upper()


def _remark_on_quantities(column: FileColumn, labels: list[str]) -> None:
    odd = [label for label in labels if resembles_number(label) or resembles_date(label)]
    doubtful = [label for label in labels if _PERHAPS_QUANTITY.fullmatch(label)]
    if not odd and 2 * len(doubtful) > len(labels):
        odd = doubtful
    if odd:
        advice = f"Write {column.as_category} if that is meant."
        column.warn("mixed", f"taken as a category, though it holds {excerpt(odd[0])}. {advice}")
