"""Numbers as people write them, and a column of such text as floats."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula.kinds import Kind, resembles_number
from bayestream._tables.arrays import characters, distinct, is_text, matches, to_numpy, try_cast
from bayestream._tables.conventions import (
    BOOLEANS,
    DECIMAL_MARKS,
    STOPWATCH,
    first_ambiguous,
    narrowed,
)
from bayestream._tables.dates import (
    MICROSECONDS_A_DAY,
    STOPWATCH_TIME,
    is_time_only,
    plain_moment,
    read_duration,
    read_formatted,
)
from bayestream._tables.problems import AmbiguityError, quoted
from bayestream._tables.text_column import TextColumn

# Powers of ten. A small m or b, or a letter after a space, is more often a unit.
_SCALES = {
    **{"k": 3, "K": 3, "M": 6, "mn": 6, "B": 9, "bn": 9, "T": 12},
    **{" thousand": 3, " million": 6, " billion": 9, " trillion": 12},
}
_WORDS = BOOLEANS | {"inf": np.inf, "+inf": np.inf, "-inf": -np.inf}
_LONGEST_NUMBER = 400
_SAME_SIGNS = str.maketrans(
    "−–\u00a0\u202f\u2009’０１２３４５６７８９．，－＋", "--   '0123456789.,-+"
)
_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹]|USD|EUR|GBP|CHF|JPY)"
_DRESSED = re.compile(
    rf"(?P<opening>\()?(?P<sign>[-+])?\s*(?:(?P<before>{_CURRENCY})\s*(?P<inner>[-+(])?)?"
    rf"(?P<digits>[0-9.,][0-9.,' ]*?)"
    rf"(?:(?P<exponent>[eE][-+]?[0-9]+|[dD][-+][0-9]{{2,3}})|(?<! )(?P<scale>{'|'.join(_SCALES)}))?"
    rf"\s*(?P<after>{_CURRENCY})?(?P<closing>[-)])?"
)
_PLAIN_DIGITS = re.compile(r"-?\d*[.,]?\d*")
_TWO_FIELDS = re.compile(r"\d+:[0-5]\d")


def _digits_pattern(mark: str, other: str) -> re.Pattern[str]:
    # Groups of three; or, as in India, groups of two before the last three.
    grouped = (
        rf"[1-9]\d{{0,2}}(?P<gap>[{other}' ])\d{{3}}(?:(?P=gap)\d{{3}})*|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    )
    return re.compile(rf"(?P<whole>{grouped}|\d*)(?:[{mark}](?P<fraction>\d*))?")


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}
_NO_GROUPING = str.maketrans("", "", ".,' ")


class Amount(NamedTuple):
    """A number, and any currency sign or scale (the M of 1.15M) that it was written with."""

    value: float
    currency: str | None = None
    scale: str | None = None


def read_amount(cell: str, mark: str) -> Amount | None:
    """A trimmed cell as a number with this decimal mark, or None if it is not one.

    Thousands may be grouped, and a negative may be written `−5`, `5-` or `(5)`.
    """
    if (word := _WORDS.get(cell.lower())) is not None:
        return Amount(word)
    parts = _DRESSED.fullmatch(cell.translate(_SAME_SIGNS)) if len(cell) < _LONGEST_NUMBER else None
    digits = _DIGITS[mark].fullmatch(parts["digits"]) if parts else None
    if not parts or not digits or not (digits["whole"] or digits["fraction"]):
        return None
    signs = "".join(filter(None, parts.group("opening", "sign", "inner", "closing")))
    if signs not in ("", "+", "-", "()") or mark in digits["whole"]:
        return None
    whole = digits["whole"].translate(_NO_GROUPING)
    # Fortran writes its exponents with a D.
    power = parts["exponent"][1:] if parts["exponent"] else _SCALES.get(parts["scale"], 0)
    value = float(f"{whole}.{digits['fraction'] or 0}e{power}")
    currency = parts["before"] or parts["after"]
    return Amount(value if signs in ("", "+") else -value, currency, parts["scale"])


def read_plain_numbers(text: pa.Array, marks: list[str]) -> np.ndarray | None:
    """A whole column at Arrow's speed; None unless every cell is bare and can mean one thing."""
    if marks != ["."]:
        if b"." in characters(text):
            return None
        if marks == [","]:
            text = pc.replace_substring(text, ",", ".")
    values = try_cast(text, pa.float64())
    return None if values is None else to_numpy(values, np.float64, np.nan)


def is_amount(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return any(read_amount(cell, mark) for mark in DECIMAL_MARKS)


def without_numeric_markers(values: np.ndarray, markers: Sequence[str], mark: str) -> np.ndarray:
    """The values with NaN for any that equals a marker, since -999 is often saved as -999.0."""
    numbers = [amount.value for marker in markers if (amount := read_amount(marker, mark))]
    return np.where(np.isin(values, numbers), np.nan, values) if numbers else values


class NumberColumn(TextColumn):
    """Numbers, with one decimal mark and one currency throughout the file."""

    def read(self) -> np.ndarray:
        """The cells as floats, NaN where missing. Durations and times of day are in days."""
        is_new = self.name not in self.spellings.decimal_marks
        if is_new and self.name not in self.spellings.durations and (cells := self.sample()):
            if self.are_durations(cells):
                self.spellings.durations.append(self.name)
            else:
                self._narrow_marks(cells)
        if self.name in self.spellings.durations:
            if matches(text := self.quantities(), f"^{STOPWATCH_TIME}$").any():
                self.spellings.clock_styles[self.name] = STOPWATCH
            times = self.each(text, self._duration, _why_no_duration, np.nan)
            return times / MICROSECONDS_A_DAY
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

    def are_durations(self, cells: Sequence[str]) -> bool:
        """Whether most of the cells are times of day or durations, or look like them."""
        timed = (cell for cell in cells if not _PLAIN_DIGITS.fullmatch(cell))
        count = sum(
            bool(_TWO_FIELDS.fullmatch(cell)) or self._duration(cell) is not None for cell in timed
        )
        return 2 * count > len(cells)

    def _duration(self, cell: str) -> int | None:
        time = read_formatted(cell, self.date_format) if is_time_only(self.date_format) else None
        if self.clock_style == STOPWATCH and _TWO_FIELDS.fullmatch(cell):
            cell += ".0"
        return read_duration(plain_moment(cell)) if time is None else time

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
        return self.each(text, self._amount, self._why_no_number, np.nan)

    def _amount(self, cell: str) -> float | None:
        amount = read_amount(cell, self._marks()[0])
        if amount is None:
            return None
        currency = amount.currency
        if currency and currency != self.spellings.currencies.setdefault(self.name, currency):
            return None
        if amount.scale:
            self.warn("scale", f"{quoted(cell)} is read as {amount.value:,.15g}.{self.as_labels()}")
        return amount.value

    def _mark_of_file(self, cells: list[str], cell: str, row: int) -> str:
        """The decimal mark for a cell like `1,200`, when its own column does not show it."""
        shown = self._marks_in_block()
        # Semicolons are the separator where the decimal mark is a comma.
        expects_comma = self.block.delimiter == ";" or "," in self.options.known.decimal_marks
        if not shown and not expects_comma and _suggests_a_point(cells, cell):
            return "."
        if len(shown) == 1:
            if shown[0] not in cell:
                advice = "as the other columns suggest. If that is wrong, give --decimal."
                self.warn("grouped", f"{quoted(cell)} is read as grouped thousands, {advice}")
            return shown[0]
        readings = (read_amount(cell, mark) for mark in DECIMAL_MARKS)
        values = " or ".join(f"{one.value:.15g}" for one in readings if one)
        cause = (
            f"{quoted(cell)} could be {values}. "
            "Give --decimal . for the first, or --decimal , for the second."
        )
        raise AmbiguityError(cause, self.block.source, row, self.name, Kind.NUMBER, cell)

    def _why_no_number(self, cell: str) -> str:
        if read_amount(cell, self._marks()[0]):
            return (
                f"is in another currency than the {self.spellings.currencies[self.name]} above it."
            )
        if is_amount(cell):
            mark = "point" if self._marks() == ["."] else "comma"
            return (
                f"is not a number with a decimal {mark}, which this column is read with. "
                "Write its cells one way, or check --decimal."
            )
        if resembles_number(cell):
            return f"is not a plain number. Remove its unit or sign.{self.as_labels()}"
        return f"is not a number. If it means missing, give --na.{self.as_labels()}"


def _why_no_duration(cell: str) -> str:
    if _TWO_FIELDS.fullmatch(cell):
        return "could be hours or minutes. Write it as h:mm:ss, or give --date-format %M:%S."
    return "is not a time of day or a duration, as the column's other cells are."


def _suggests_a_point(cells: list[str], doubtful: str) -> bool:
    """Whether a column that could have either mark is as a decimal point would leave it."""
    if "." not in doubtful:
        return doubtful.lstrip("-(").startswith(("$", "£"))
    # A program that pads 1.2 to 1.200 would pad 950 too.
    is_padded = any(re.search(r"\.\d\d0\b", cell) for cell in cells)
    has_whole = any(re.fullmatch(r"\D*[1-9]\d\d?\D*", cell) for cell in cells)
    return not (is_padded and has_whole) and "€" not in doubtful
