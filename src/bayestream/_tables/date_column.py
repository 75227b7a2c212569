"""A column of text to dates."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from bayestream._design.kinds import Kind
from bayestream._tables import dates
from bayestream._tables.arrays import distinct
from bayestream._tables.conventions import first_ambiguous, narrowed
from bayestream._tables.problems import AmbiguityError, FileError, quoted
from bayestream._tables.text_column import TextColumn


class DateColumn(TextColumn):
    """Dates and times, with one order of day and month throughout the file."""

    def read(self) -> np.ndarray:
        """The cells as datetime64, NaT where missing."""
        date_format = self.options.date_format
        text = self.quantities()
        if date_format and not dates.order_of(date_format):
            times = self._formatted_dates(text)
        elif (iso := dates.read_iso_dates(text)) is not None:
            times = iso
        else:
            times = self._spelled_dates(text)
        return times.view("datetime64[us]")

    def settles(self) -> bool:
        """Take in what the block shows of the order of day and month; true if that leaves one."""
        days, _ = dates.split_day_and_time(self.quantities())
        return len(self._narrow_orders(distinct(days)[0])) == 1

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
            raise self._no_date(cells[code], self.row_of(codes, code))
        return np.array([*times, dates.NO_TIME], dtype=np.int64)[codes]

    def _spelled_dates(self, text: pa.Array) -> np.ndarray:
        (days, day_codes), (clocks, clock_codes) = map(distinct, dates.split_day_and_time(text))
        orders = self._narrow_orders(days)
        doubtful = first_ambiguous(days, orders, dates.read_day)
        if doubtful is not None:
            cause = _either_order(days[doubtful], orders)
            row = self.row_of(day_codes, doubtful)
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
            self.warn("year", f"two-digit years, as in {quoted(days[0])}, are read as 1969–2068.")
        return np.where(day_codes < 0, dates.NO_TIME, times)

    def _no_date(self, cell: str, row: int) -> FileError:
        if self.options.date_format:
            cause = f"does not fit --date-format {self.options.date_format}."
        elif dates.MONTH_AND_NUMBER.fullmatch(cell):
            cause = "could be a day or a month. If the number is a year, give --date-format, as in "
            cause += f"%b-%y for Jan-24; if it is a day, add the year.{self.as_labels()}"
        elif any(dates.read_day(cell.split()[0], order) for order in dates.DATE_ORDERS):
            cause = "is not written like the column's other dates, or its time cannot be read. "
            cause += "Write them one way, or check --date-format."
        else:
            cause = "is not a date that can be read. Write it like 2024-01-31, or give its form "
            cause += f"with --date-format.{self.as_labels()}"
        return self.error(f"{quoted(cell)} {cause}", row)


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
