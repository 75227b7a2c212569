"""A column of text to dates."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula import zones
from bayestream._formula.kinds import Kind
from bayestream._tables import dates
from bayestream._tables.arrays import as_text, distinct, from_numpy, literal, respelled
from bayestream._tables.conventions import (
    DATE_ORDERS,
    OFFSETS,
    QUANTITY_MARKERS,
    first_ambiguous,
    narrowed,
    without_markers,
)
from bayestream._tables.header import folded
from bayestream._tables.problems import AmbiguityError, quoted
from bayestream._tables.text_column import SAMPLE, TextColumn
from bayestream._tables.typed_columns import decoded

# How a whole number is written as part of a date, by the name of its column.
_PARTS = {
    r"month|mon|mo|mm": r"-\1",
    r"quarter|qtr|q": r"-Q\1",
    r"week|wk": r"-W\1",
    r"hour|hr|hh": r" \1:00",
}


def joined_dates(parts: Mapping[str, pa.Array], na: tuple[str, ...]) -> pa.Array:
    """Columns such as a year and a month, or a date and a time, as the text of one."""
    texts = []
    for name, column in parts.items():
        text = without_markers(as_text(decoded(column)), QUANTITY_MARKERS, na)
        text = pc.binary_join_element_wise(literal(" "), text, literal(""))
        # A day that has a type may come with a midnight.
        text = pc.replace_substring_regex(text, r"(\d) 00:00:00(?:\.0+)?$", r"\1")
        for names, spelling in _PARTS.items():
            if re.fullmatch(names, folded(name)):
                text = pc.replace_substring_regex(text, r"^ (\d\d?)$", spelling)
        texts.append(text)
    return pc.binary_join_element_wise(*texts, literal(""))


class DateColumn(TextColumn):
    """Dates and times, with one order of day and month throughout the file."""

    def read(self) -> Any:
        """The cells as datetime64, NaT where missing; or in Arrow, if they keep their zone."""
        text = self.quantities()
        # A column that the format does not fit at all is read like any other.
        if self._follows_format():
            times = self.each(text, self._formatted, self._why_no_date, dates.NO_TIME)
        else:
            text = self._plain(text)
            # Arrow would take the end of a later range, such as -16:00, for an offset too.
            iso = None if self.clock_style == OFFSETS else dates.read_iso_dates(text)
            times = self._spelled_dates(text) if iso is None else iso
        if zone := self._zone(text, times):
            return from_numpy(times, times != dates.NO_TIME).view(pa.timestamp("us", zone))
        self._remark_on_offsets(text)
        return times.view("datetime64[us]")

    def _zone(self, text: pa.Array, times: np.ndarray) -> str | None:
        """For a forecaster's time, the zone that its offsets show."""
        if (series := self.options.known.series) is None or self.name != series.time:
            return None
        present = np.flatnonzero(times != dates.NO_TIME)
        some = present[np.argsort(times[present])[zones.spread_over(len(present))]]
        cells = map(_with_numeric_offset, text.take(from_numpy(some)).to_pylist())
        return zones.zone_of_written(list(cells), times[some] / dates.MICROSECONDS_A_DAY)

    def _remark_on_offsets(self, text: pa.Array) -> None:
        """The model cannot warn of them, since it gets the times in UTC."""
        if term := self.options.known.clock_terms.get(self.name):
            some = text.take(from_numpy(np.arange(0, len(text), len(text) // SAMPLE + 1)))
            if message := term.for_offsets(some.to_pylist()):
                self.remarks.warn(f"clock {self.name}", self.block.source, message)

    def settles(self) -> bool:
        """Take in what the block shows of the order of day and month; true if that leaves one."""
        days, _ = dates.split_day_and_time(self._plain(self.quantities()))
        return len(self._narrow_orders(distinct(days)[0])) == 1

    def _narrow_orders(self, days: Sequence[str]) -> list[str]:
        given = dates.order_of(self.options.date_format or "")
        orders = self.spellings.date_orders.get(self.name, [given] if given else DATE_ORDERS)
        self.spellings.date_orders[self.name] = narrowed(days, orders, dates.read_day)
        return self.spellings.date_orders[self.name]

    def _formatted(self, cell: str) -> int | None:
        return dates.read_formatted(cell, self.date_format) if self.date_format else None

    def _follows_format(self) -> bool:
        if not self.date_format or dates.order_of(self.date_format):
            return False
        return any(self._formatted(cell) is not None for cell in self.sample())

    def _plain(self, text: pa.Array) -> pa.Array:
        """The cells as a day and then a time, if they are ranges or otherwise spelled."""
        firsts = text.drop_null()[:SAMPLE].to_pylist()
        if self.clock_style is None and any(map(dates.has_range_or_offset, firsts)):
            if style := dates.ranges_or_offsets(distinct(text)[0]):
                self.spellings.clock_styles[self.name] = style
            else:
                advice = "If it ends in an offset from UTC, write the time with its seconds."
                self.warn("range", f"{quoted(firsts[0])} is read as a range's start. {advice}")
        plain = partial(dates.plain_moment, clock_style=self.clock_style)
        if not firsts or any(plain(cell) == cell for cell in firsts):
            return text
        return respelled(text, {cell: plain(cell) for cell in distinct(text)[0]})

    def _spelled_dates(self, text: pa.Array) -> np.ndarray:
        (days, day_codes), (clocks, clock_codes) = map(distinct, dates.split_day_and_time(text))
        if dates.are_seasons(days):
            cause = (
                f"{quoted(days[0])} is a span of two years. Write only the first.{self.as_labels()}"
            )
            raise self.error(cause, self.row_of(day_codes, 0))
        orders = self._narrow_orders(days)
        doubtful = first_ambiguous(days, orders, dates.read_day)
        if doubtful is not None:
            cause = _either_order(days[doubtful], orders)
            row = self.row_of(day_codes, doubtful)
            raise AmbiguityError(
                cause, self.block.source, row, self.name, Kind.DATE, days[doubtful]
            )
        # As floats, so that what cannot be read is NaN. Both are far too small to be rounded.
        day = np.array([*(dates.read_day(one, orders[0]) for one in days), 0], float)[day_codes]
        clock = np.array([*map(dates.read_time, clocks), 0], float)[clock_codes]
        times = np.nan_to_num(day).astype(np.int64) * dates.MICROSECONDS_A_DAY
        times += np.nan_to_num(clock).astype(np.int64)
        for position in np.flatnonzero(np.isnan(day + clock)):
            cell = text[int(position)].as_py()
            if (time := self._formatted(cell)) is None:
                cause = f"{quoted(cell)} {self._why_no_date(cell)}"
                raise self.error(cause, int(self.block.rows[position]))
            times[position] = time
        if days and dates.SHORT_YEAR.fullmatch(days[0]):
            first = np.datetime64(dates.read_day(days[0], orders[0]), "D")
            example = f"{quoted(days[0])} is {first}"
            advice = "If that is wrong, give --date-format."
            self.warn("year", f"two-digit years are read as 1969–2068, so {example}. {advice}")
        return np.where(day_codes < 0, dates.NO_TIME, times)

    def _why_no_date(self, cell: str) -> str:
        if self.options.date_format:
            return f"does not fit --date-format {self.date_format}."
        if self._follows_format():
            return f"does not fit the model's saved --date-format {self.date_format}. Give another."
        if re.fullmatch(r"\d{4}\W*[Ww]53", cell.strip()):
            ways = {
                dates.EPI_WEEK: "start on Sundays, as in epidemiology",
                dates.YEAR_WEEK: "are counted from 1 January",
            }
            fitting = (one for one in ways if dates.read_formatted(cell.strip(), one) is not None)
            advice = (f" If the weeks {ways[one]}, give --date-format {one}." for one in fitting)
            return f"is not a date: that year has 52 of ISO 8601's weeks.{''.join(advice)}"
        if rows := self._rows_of_dates():
            return (
                "is not a date, or not one like most in the column. To read only the rows that "
                f"have those, give --keep-rows {rows}."
            )
        if dates.MONTH_AND_NUMBER.fullmatch(cell):
            return (
                "could be a day or a month. If the number is a year, give --date-format, as in "
                f"%b-%y for Jan-24; if it is a day, add the year.{self.as_labels()}"
            )
        if dates.is_date(cell) or dates.is_date(cell.split()[0]):
            return (
                "is not written like the column's other dates, or its time cannot be read. "
                "Write them one way, or check --date-format."
            )
        if dates.read_duration(cell) is not None:
            return f"has no date. If another column has that, join the two: `Date+{self.name}`."
        return (
            "is not a date that can be read. Write it like 2024-01-31, or give its form with "
            f"--date-format.{self.as_labels()}"
        )

    def _rows_of_dates(self) -> str | None:
        """The rows, as in `17:40`, whose dates have the commonest form, if they are one run."""
        cells, codes = distinct(self._plain(self.quantities()))
        forms = [re.sub(r"[^\W\d]{3,}", "Jan", re.sub(r"\d+", "1", cell)) for cell in cells]
        kinds = np.unique([*forms, ""], return_inverse=True)[1][codes][codes >= 0]
        alike = np.flatnonzero(kinds == np.bincount(kinds).argmax())
        rows, firsts = self.block.rows[codes >= 0][alike], codes[codes >= 0][alike[:SAMPLE]]
        is_run = 2 < len(alike) < len(kinds) and alike[-1] - alike[0] < len(alike)
        if self.options.wide or not (is_run and all(dates.is_date(cells[at]) for at in firsts)):
            return None
        # A run that reaches the block's end or start may go on in another block.
        first = rows[0] if alike[0] else ""
        return f"{first}:{rows[-1] if alike[-1] < len(kinds) - 1 else ''}"


def _with_numeric_offset(cell: str) -> str:
    """The cell with any zone such as CET as +01:00."""
    time, _, name = cell.rpartition(" ")
    hours = dates.ZONES.get(name.strip("()").lower())
    return cell if hours is None else f"{time}{hours:+03}:00"


def _either_order(day: str, orders: list[str]) -> str:
    """The message for a day that can be read in several orders, with the format for each."""
    separator = next((mark for mark in day if mark in "/.-"), " ")
    fields = {"d": "%d", "m": "%m", "y": "%y" if dates.SHORT_YEAR.fullmatch(day) else "%Y"}
    words = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}
    formats = (f'--date-format "{separator.join(map(fields.__getitem__, one))}"' for one in orders)
    return (
        f"{quoted(day)} could be {' or '.join(words[one] for one in orders)}. "
        f"Give {' or '.join(formats)}."
    )
