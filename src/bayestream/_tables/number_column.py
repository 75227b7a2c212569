"""A column of text to numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from bayestream._design.kinds import Kind, resembles_number
from bayestream._tables.arrays import distinct, is_text
from bayestream._tables.conventions import first_ambiguous, narrowed
from bayestream._tables.numbers import (
    DECIMAL_MARKS,
    is_amount,
    read_amount,
    read_plain_numbers,
    without_numeric_markers,
)
from bayestream._tables.problems import AmbiguityError, quoted
from bayestream._tables.text_column import TextColumn


class NumberColumn(TextColumn):
    """Numbers, with one decimal mark and one currency throughout the file."""

    def read(self) -> np.ndarray:
        """The cells as floats, NaN where missing."""
        if self.name not in self.spellings.decimal_marks:
            self._narrow_marks(self.sample())
        values = read_plain_numbers(self.text, self._marks())
        if values is None:
            text = self.quantities()
            values = read_plain_numbers(text, self._marks())
        if values is None:
            values = self._spelled_numbers(text)
        return without_numeric_markers(values, self.options.na, self._marks()[0])

    def settles(self) -> bool:
        """Take in what the block shows of the decimal mark; true if that leaves one."""
        marks = self._narrow_marks(distinct(self.quantities())[0])
        if len(marks) > 1 and len(shown := self._marks_in_block()) == 1:
            marks = self.spellings.decimal_marks[self.name] = shown
        return len(marks) == 1

    def _marks(self) -> list[str]:
        given = [self.options.decimal] if self.options.decimal else list(DECIMAL_MARKS)
        return self.spellings.decimal_marks.get(self.name, given)

    def _narrow_marks(self, cells: Sequence[str]) -> list[str]:
        marks = narrowed(cells, self._marks(), read_amount)
        self.spellings.decimal_marks[self.name] = marks
        return marks

    def _marks_in_block(self) -> list[str]:
        """The decimal marks that any column of numbers shows beyond doubt."""
        shown = {marks[0] for marks in self.spellings.decimal_marks.values() if len(marks) == 1}
        for column in filter(is_text, self.block.columns):
            sample = replace(self, text=column).sample()
            marks = narrowed(sample, DECIMAL_MARKS, read_amount)
            if len(marks) == 1 and all(read_amount(cell, marks[0]) for cell in sample):
                shown.add(marks[0])
        return sorted(shown)

    def _spelled_numbers(self, text: pa.Array) -> np.ndarray:
        cells, codes = distinct(text)
        doubtful = first_ambiguous(cells, self._narrow_marks(cells), read_amount)
        if doubtful is not None:
            mark = self._mark_of_file(cells, cells[doubtful], self.row_of(codes, doubtful))
            self.spellings.decimal_marks[self.name] = [mark]
        mark = self._marks()[0]
        values = np.full(len(cells) + 1, np.nan)
        for code, cell in enumerate(cells):
            amount = read_amount(cell, mark)
            if amount is None:
                raise self.error(self._why_no_number(cell), self.row_of(codes, code))
            if amount.currency:
                usual = self.spellings.currencies.setdefault(self.name, amount.currency)
                if amount.currency != usual:
                    cause = f"{quoted(cell)} is in another currency than the {usual} above it."
                    raise self.error(cause, self.row_of(codes, code))
            values[code] = amount.value
        return values[codes]

    def _mark_of_file(self, cells: list[str], cell: str, row: int) -> str:
        """The decimal mark for a cell like `1,200`, when its own column does not show it."""
        shown = self._marks_in_block()
        # Semicolons are the separator where the decimal mark is a comma.
        if not shown and self.block.delimiter != ";" and _suggests_a_point(cells, cell):
            return "."
        if len(shown) == 1:
            if shown[0] not in cell:
                advice = "as the other columns suggest. If that is wrong, give --decimal."
                self.warn("grouped", f"{quoted(cell)} is read as grouped thousands, {advice}")
            return shown[0]
        readings = (read_amount(cell, mark) for mark in DECIMAL_MARKS)
        values = " or ".join(f"{one.value:g}" for one in readings if one)
        cause = (
            f"{quoted(cell)} could be {values}. "
            "Give --decimal . for the first, or --decimal , for the second."
        )
        raise AmbiguityError(cause, self.block.source, row, self.name, Kind.NUMBER)

    def _why_no_number(self, cell: str) -> str:
        if is_amount(cell):
            mark = "point" if self._marks() == ["."] else "comma"
            return (
                f"{quoted(cell)} is not a number with a decimal {mark}, which this column is "
                "read with. Write its cells one way, or check --decimal."
            )
        if resembles_number(cell):
            return (
                f"{quoted(cell)} is not a plain number. Remove its unit or sign.{self.as_labels()}"
            )
        return f"{quoted(cell)} is not a number. If it means missing, give --na.{self.as_labels()}"


def _suggests_a_point(cells: list[str], doubtful: str) -> bool:
    """Whether a column that could have either mark is as a decimal point would leave it."""
    if "." not in doubtful:
        return doubtful.lstrip("-(").startswith(("$", "£"))
    # A program that pads 1.2 to 1.200 would pad 950 too.
    is_padded = any(re.search(r"\.\d\d0\b", cell) for cell in cells)
    has_whole = any(re.fullmatch(r"\D*[1-9]\d\d?\D*", cell) for cell in cells)
    return not (is_padded and has_whole) and "€" not in doubtful
