"""One column of text to numbers, dates or labels, by what its file has shown so far."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from bayestream._design.kinds import Kind, resembles_date, resembles_number
from bayestream._tables import dates
from bayestream._tables.arrays import distinct, is_text
from bayestream._tables.blocks import Block
from bayestream._tables.conventions import first_ambiguous, narrowed
from bayestream._tables.missing import LABEL_MARKERS, QUANTITY_MARKERS, without_markers
from bayestream._tables.numbers import DECIMAL_MARKS, read_amount, read_plain_numbers
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import AmbiguityError, FileError, Remarks, place, quoted

# Cells that are looked at first; they nearly always settle a column's kind and decimal mark.
_SAMPLE = 64


@dataclass
class Spellings:
    """What a file's columns have shown of how they are written, each by column name."""

    decimal_marks: dict[str, list[str]] = field(default_factory=dict)
    date_orders: dict[str, list[str]] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)


@dataclass
class TextColumn:
    """The cells of one column in one block. Reading them adds to `spellings`."""

    name: str
    text: pa.Array
    block: Block
    options: ReadOptions
    spellings: Spellings
    remarks: Remarks

    def guess_kind(self, asked: Kind) -> Kind | None:
        """What the column holds, or None while it has no values.

        Half of the different cells decide, so that a stray word among numbers is reported as one
        and does not turn the column into a category.
        """
        text = self._quantities().drop_null()
        cells = text.unique()[:_SAMPLE].to_pylist()
        if not cells:
            return None
        amounts = [cell for cell in cells if _is_amount(cell)]
        formatted = [cell for cell in cells if self._formatted(cell) is not None]
        # Under a format like %Y, any four digits are a date; those stay numbers.
        if len(formatted) == len(cells) and (not amounts or min(map(len, cells)) > len("2024")):
            return Kind.DATE
        days = {cell for cell in cells if _is_date(cell)}.union(formatted).difference(amounts)
        numbers = {cell for cell in cells if resembles_number(cell)}.union(amounts) - days
        if asked == Kind.UNKNOWN and 2 * (len(days) + len(numbers)) < len(cells):
            if odd := next((cell for cell in cells if cell in days or cell in numbers), None):
                advice = f"Write C({self.name}) if that is meant."
                self._warn("mixed", f"taken as a category, though it holds {quoted(odd)}. {advice}")
            return Kind.CATEGORY
        if len(days) > len(numbers):
            return Kind.DATE
        self._remark_on_codes(cells)
        return Kind.NUMBER

    def labels(self) -> pa.Array:
        """The cells as labels, null where missing."""
        labels = without_markers(self.text, (), self.options.na)
        if self.options.na or not self.block.from_sheet:
            return labels
        known = without_markers(labels, LABEL_MARKERS, ())
        if known.null_count > labels.null_count:
            marker = labels.filter(known.is_null()).drop_null()[0].as_py()
            self._warn("marker", f'{marker!r} is taken as missing. If it is a label, give --na "".')
        return known

    def numbers(self) -> np.ndarray:
        """The cells as floats, NaN where missing."""
        values = None if self.options.na else read_plain_numbers(self.text, self._marks())
        if values is not None:
            return values
        text = self._quantities()
        self._narrow_marks(text[:_SAMPLE].drop_null().to_pylist())
        values = read_plain_numbers(text, self._marks())
        if values is None:
            values = self._spelled_numbers(text)
        # A marker such as -999 is often saved as -999.0.
        markers = [read_amount(marker, self._marks()[0]) for marker in self.options.na]
        return np.where(np.isin(values, [one.value for one in markers if one]), np.nan, values)

    def dates(self) -> np.ndarray:
        """The cells as datetime64, NaT where missing."""
        date_format = self.options.date_format
        text = self._quantities()
        if date_format and not dates.order_of(date_format):
            times = self._formatted_dates(text)
        elif (iso := dates.read_iso_dates(text)) is not None:
            times = iso
        else:
            times = self._spelled_dates(text)
        return times.view("datetime64[us]")

    def settles(self, kind: Kind) -> bool:
        """Take in what the cells show of the column's spelling; true if that leaves one way."""
        text = self._quantities()
        if kind == Kind.DATE:
            return len(self._narrow_orders(distinct(dates.split_day_and_time(text)[0])[0])) == 1
        marks = self._narrow_marks(distinct(text)[0])
        if len(marks) > 1 and len(shown := self._marks_in_block()) == 1:
            marks = self.spellings.decimal_marks[self.name] = shown
        return len(marks) == 1

    def _quantities(self) -> pa.Array:
        return without_markers(self.text, QUANTITY_MARKERS, self.options.na)

    def _marks(self) -> list[str]:
        given = [self.options.decimal] if self.options.decimal else list(DECIMAL_MARKS)
        return self.spellings.decimal_marks.get(self.name, given)

    def _narrow_marks(self, cells: Sequence[str]) -> list[str]:
        marks = narrowed(cells, self._marks(), read_amount)
        self.spellings.decimal_marks[self.name] = marks
        return marks

    def _marks_in_block(self) -> list[str]:
        """The decimal marks that any column of numbers shows beyond doubt."""
        shown = set()
        for column in filter(is_text, self.block.columns):
            cells = without_markers(column, QUANTITY_MARKERS, self.options.na).drop_null()
            sample = cells.unique()[:_SAMPLE].to_pylist()
            marks = narrowed(sample, DECIMAL_MARKS, read_amount)
            if len(marks) == 1 and all(read_amount(cell, marks[0]) for cell in sample):
                shown.add(marks[0])
        return sorted(shown)

    def _spelled_numbers(self, text: pa.Array) -> np.ndarray:
        cells, codes = distinct(text)
        doubtful = first_ambiguous(cells, self._narrow_marks(cells), read_amount)
        if doubtful is not None:
            mark = self._mark_of_file(cells[doubtful], self._row_of(codes, doubtful))
            self.spellings.decimal_marks[self.name] = [mark]
        mark = self._marks()[0]
        values = np.full(len(cells) + 1, np.nan)
        for code, cell in enumerate(cells):
            amount = read_amount(cell, mark)
            if amount is None:
                raise self._error(self._why_no_number(cell), self._row_of(codes, code))
            if amount.currency:
                usual = self.spellings.currencies.setdefault(self.name, amount.currency)
                if amount.currency != usual:
                    cause = f"{quoted(cell)} is in another currency than the {usual} above it."
                    raise self._error(cause, self._row_of(codes, code))
            values[code] = amount.value
        return values[codes]

    def _mark_of_file(self, cell: str, row: int) -> str:
        """The decimal mark for a cell like `1,200`, when its own column does not show it."""
        shown = self._marks_in_block()
        # Semicolons are the separator where the decimal mark is a comma.
        if "." in cell and not shown and self.block.delimiter != ";":
            return "."
        if len(shown) == 1:
            if shown[0] not in cell:
                advice = "as the other columns suggest. If that is wrong, give --decimal."
                self._warn("grouped", f"{quoted(cell)} is read as grouped thousands, {advice}")
            return shown[0]
        point, comma = (read_amount(cell, mark) for mark in DECIMAL_MARKS)
        assert point and comma  # noqa: PT018
        cause = (
            f"{quoted(cell)} could be {point.value:g} or {comma.value:g}. "
            "Give --decimal . for the first, or --decimal , for the second."
        )
        raise AmbiguityError(cause, self.block.source, row, self.name, Kind.NUMBER)

    def _why_no_number(self, cell: str) -> str:
        if _is_amount(cell):
            mark = "point" if self._marks() == ["."] else "comma"
            return (
                f"{quoted(cell)} is not a number with a decimal {mark}, which this column is "
                "read with. Write its cells one way, or check --decimal."
            )
        as_category = f"if the column holds labels, write C({self.name}) in the formula."
        if resembles_number(cell):
            return f"{quoted(cell)} is not a plain number. Remove any unit or sign; {as_category}"
        return f"{quoted(cell)} is not a number. If it means missing, give --na; {as_category}"

    def _remark_on_codes(self, cells: list[str]) -> None:
        if all(len(cell) == len("20240131") and _is_compact_date(cell) for cell in cells):
            advice = "If it is a date, give --date-format %Y%m%d."
            self._warn("codes", f"{quoted(cells[0])} is read as a number. {advice}")
        elif code := next((cell for cell in cells if re.fullmatch(r"0\d{2,}", cell)), None):
            advice = f"If it is a label, write C({self.name})."
            self._warn("codes", f"{quoted(code)} is read as a number. {advice}")

    def _narrow_orders(self, days: Sequence[str]) -> list[str]:
        given = dates.order_of(self.options.date_format or "")
        orders = self.spellings.date_orders.get(self.name, [given] if given else dates.DATE_ORDERS)
        self.spellings.date_orders[self.name] = narrowed(days, orders, dates.read_day)
        return self.spellings.date_orders[self.name]

    def _formatted(self, cell: str) -> int | None:
        date_format = self.options.date_format
        return dates.read_formatted(cell, date_format) if date_format else None

    def _formatted_dates(self, text: pa.Array) -> np.ndarray:
        """By --date-format. A column that it does not fit at all is read like any other."""
        cells, codes = distinct(text)
        times = [self._formatted(cell) for cell in cells]
        if all(time is None for time in times):
            return self._spelled_dates(text)
        if None in times:
            code = times.index(None)
            raise self._no_date(cells[code], self._row_of(codes, code))
        return np.array([*times, dates.NO_TIME], dtype=np.int64)[codes]

    def _spelled_dates(self, text: pa.Array) -> np.ndarray:
        (days, day_codes), (clocks, clock_codes) = map(distinct, dates.split_day_and_time(text))
        orders = self._narrow_orders(days)
        doubtful = first_ambiguous(days, orders, dates.read_day)
        if doubtful is not None:
            cause = _either_order(days[doubtful], orders)
            row = self._row_of(day_codes, doubtful)
            raise AmbiguityError(cause, self.block.source, row, self.name, Kind.DATE)
        # As floats, so that what cannot be read is NaN. Both are far too small to be rounded.
        day = np.array([*(dates.read_day(one, orders[0]) for one in days), 0], float)[day_codes]
        clock = np.array([*map(dates.read_time, clocks), 0], float)[clock_codes]
        times = np.nan_to_num(day).astype(np.int64) * dates.MICROSECONDS_A_DAY
        times += np.nan_to_num(clock).astype(np.int64)
        for position in np.flatnonzero(np.isnan(day + clock)):
            cell = text[int(position)].as_py()
            if (time := self._formatted(cell)) is None:
                raise self._no_date(cell, int(self.block.rows[position]))
            times[position] = time
        if days and dates.SHORT_YEAR.fullmatch(days[0]):
            self._warn("year", f"two-digit years, as in {quoted(days[0])}, are read as 1969–2068.")
        return np.where(day_codes < 0, dates.NO_TIME, times)

    def _no_date(self, cell: str, row: int) -> FileError:
        if self.options.date_format:
            cause = f"does not fit --date-format {self.options.date_format}."
        elif any(dates.read_day(cell.split()[0], order) for order in dates.DATE_ORDERS):
            cause = "is not written like the column's other dates, or its time cannot be read. "
            cause += "Write them one way, or check --date-format."
        else:
            cause = "is not a date that can be read. Give its form with --date-format, or, "
            cause += f"if the column holds labels, write C({self.name}) in the formula."
        return self._error(f"{quoted(cell)} {cause}", row)

    def _row_of(self, codes: np.ndarray, code: int) -> int:
        return int(self.block.rows[np.argmax(codes == code)])

    def _error(self, cause: str, row: int) -> FileError:
        return FileError(cause, self.block.source, row, self.name)

    def _warn(self, topic: str, message: str) -> None:
        where = place(self.block.source, column=self.name)
        self.remarks.warn(f"{topic} {self.name}", where, message)


def _is_amount(cell: str) -> bool:
    return any(read_amount(cell, mark) for mark in DECIMAL_MARKS)


def _is_date(cell: str) -> bool:
    days = (dates.read_day(cell, order) for order in dates.DATE_ORDERS)
    return resembles_date(cell) or any(day is not None for day in days)


def _is_compact_date(cell: str) -> bool:
    return cell.startswith(("19", "20")) and cell.isdecimal() and _is_date(cell)


def _either_order(day: str, orders: list[str]) -> str:
    """The message for a day that can be read in several orders, with the format for each."""
    separator = next(character for character in day if not character.isalnum())
    fields = {"d": "%d", "m": "%m", "y": "%y" if dates.SHORT_YEAR.fullmatch(day) else "%Y"}
    words = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}
    formats = (f'--date-format "{separator.join(map(fields.__getitem__, one))}"' for one in orders)
    return (
        f"{quoted(day)} could be {' or '.join(words[one] for one in orders)}. "
        f"Give {' or '.join(formats)}."
    )
