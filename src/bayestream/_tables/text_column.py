"""A column of text: what reading any kind takes, and reading it as labels."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula.expressions import PLAIN_NAME
from bayestream._formula.kinds import resembles_date, resembles_number
from bayestream._tables.arrays import distinct, from_numpy, nulled, respelled
from bayestream._tables.blocks import Block
from bayestream._tables.conventions import (
    BOOLEANS,
    LABEL_MARKERS,
    QUANTITY_MARKERS,
    Spellings,
    is_among,
    without_markers,
)
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import FileError, Remarks, place, quoted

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

    @property
    def clock_style(self) -> str | None:
        return self.spellings.clock_styles.get(self.name)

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


class LabelColumn(TextColumn):
    """Labels, which stay as written: `007` is not `7`."""

    def read(self) -> pa.Array:
        """The cells trimmed, and null where missing."""
        # Each different label is cleaned once.
        encoded = self.text.dictionary_encode()
        labels = without_markers(encoded.dictionary, (), self.options.na)
        if self.block.from_sheet and not self.options.na:
            labels = self._without_markers(labels)
        labels = self._with_booleans(labels)
        if self.name in self.spellings.guessed_categories:
            self._remark_on_quantities(labels.drop_null()[:SAMPLE].to_pylist())
        return labels.take(encoded.indices)

    def _without_markers(self, labels: pa.Array) -> pa.Array:
        missing = is_among(pc.ascii_lower(labels), LABEL_MARKERS)
        markers = labels.filter(from_numpy(missing)).to_pylist()
        unknown = tuple(marker for marker in markers if marker not in self._known)
        if unknown:
            advice = 'If it is a label, give --na "".'
            self.warn("marker", f"{unknown[0]!r} is taken as missing. {advice}")
        return nulled(labels, is_among(labels, unknown))

    def _with_booleans(self, labels: pa.Array) -> pa.Array:
        """True and false as the model knows them; else, in a sheet, as other formats' 1 and 0."""
        words = labels.filter(from_numpy(is_among(pc.ascii_lower(labels), tuple(BOOLEANS))))
        levels = {}
        for word in words.to_pylist():
            digit = f"{BOOLEANS[word.lower()]:g}"
            spellings = (word, word.lower(), word.title(), word.upper(), digit)
            usual = digit if self.block.from_sheet else word
            levels[word] = next((one for one in spellings if one in self._known), usual)
        return respelled(labels, levels) if levels else labels

    @property
    def _known(self) -> Collection[str]:
        return self.options.known.labels.get(self.name, ())

    def _remark_on_quantities(self, labels: list[str]) -> None:
        odd = [label for label in labels if resembles_number(label) or resembles_date(label)]
        doubtful = [label for label in labels if _PERHAPS_QUANTITY.fullmatch(label)]
        if not odd and 2 * len(doubtful) > len(labels):
            odd = doubtful
        if odd:
            advice = f"Write {self.as_category()} if that is meant."
            self.warn("mixed", f"taken as a category, though it holds {quoted(odd[0])}. {advice}")
