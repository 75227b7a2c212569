"""A column as dates and times, with one order of day and month throughout the file."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula import zones
from bayestream._formula.coding import arrow_numbers
from bayestream._formula.values import MICROSECONDS_A_DAY
from bayestream._tables import dates
from bayestream._tables.arrays import (
    as_text,
    decoded,
    distinct,
    from_numpy,
    is_text,
    literal,
    matches,
    nulled,
    respelled,
)
from bayestream._tables.column import SAMPLE, FileColumn
from bayestream._tables.conventions import (
    DATE_ORDERS,
    OFFSETS,
    first_ambiguous,
    narrowed,
    without_markers,
)
from bayestream._tables.guessing import advice_on_coded_dates
from bayestream._tables.header import folded_name
from bayestream._tables.problems import AmbiguousDateError, excerpt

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
        text = without_markers(as_text(decoded(column)), na)
        text = pc.binary_join_element_wise(literal(" "), text, literal(""))
        # A day that has a type may come with a midnight.
        text = pc.replace_substring_regex(text, r"(\d) 00:00:00(?:\.0+)?$", r"\1")
        for names, spelling in _PARTS.items():
            if re.fullmatch(names, folded_name(name)):
                text = pc.replace_substring_regex(text, r"^ (\d\d?)$", spelling)
        texts.append(text)
    return pc.binary_join_element_wise(*texts, literal(""))


def read_dates(column: FileColumn) -> Any:
    """The cells as datetime64, NaT where missing; or in Arrow, which can keep their zone."""
    if is_text(column.cells):
        times, zone = _written_times(column)
    else:
        zone = getattr(column.cells.type, "tz", None)
        ticks = column.cells.cast(pa.timestamp("us", zone), safe=False)
        times = arrow_numbers(ticks, dates.NO_TIME)
    if zone:
        return from_numpy(times, times != dates.NO_TIME).view(pa.timestamp("us", zone))
    return times.view("datetime64[us]")


def shown_orders(column: FileColumn) -> list[str]:
    """The orders of day and month that remain possible after these cells."""
    days, _ = pc.extract_regex(_plain_moments(column), dates.DAY_AND_TIME).flatten()
    return _narrow_orders(column, distinct(days)[0])


def _narrow_orders(column: FileColumn, days: Sequence[str]) -> list[str]:
    given = dates.date_order_of(column.options.date_format or "")
    orders = column.spellings.date_orders
    possible = orders.get(column.name, [given] if given else DATE_ORDERS)
    orders[column.name] = narrowed(days, possible, dates.read_day)
    return orders[column.name]


def _written_times(column: FileColumn) -> tuple[np.ndarray, str | None]:
    """Microseconds since 1970 in UTC; and for a forecaster's time, the zone that offsets show."""
    text, times, known = column.quantities(), None, column.options.known
    firsts = text.drop_null()[:SAMPLE]
    # A column that the format does not fit at all is read like any other.
    if _follows_format(column):
        times = column.each(text, _formatted, _why_no_date, dates.NO_TIME)
    # Arrow would take the end of any range, such as -16:00, for an offset.
    elif not (column.clock_style or matches(firsts, dates.RANGE_OR_OFFSET).any()):
        times = dates.read_iso_dates(text)
    if times is None:
        times = _spelled_times(column, text := _plain_moments(column))
    is_series_time = known.series is not None and column.name == known.series.time
    if is_series_time or column.name in known.clock_terms:
        present = np.flatnonzero(times != dates.NO_TIME)
        some = present[np.argsort(times[present])[zones.spread_over(len(present))]]
        cells, days = text.take(from_numpy(some)).to_pylist(), times[some] / MICROSECONDS_A_DAY
        if is_series_time and (zone := zones.zone_of_written(cells, days)):
            return times, zone
        # The model cannot warn of the offsets, since it gets the times in UTC.
        if (term := known.clock_terms.get(column.name)) and (message := term.for_offsets(cells)):
            column.remarks.warn(f"clock {column.name}", column.block.source, message)
    return times, None


def _formatted(column: FileColumn, cell: str) -> int | None:
    return dates.read_formatted(cell, column.options.format_of_dates)


def _follows_format(column: FileColumn) -> bool:
    if not (date_format := column.options.format_of_dates) or dates.date_order_of(date_format):
        return False
    return any(_formatted(column, cell) is not None for cell in column.sample())


def _plain_moments(column: FileColumn) -> pa.Array:
    """The cells as a day and then a time, if they are ranges or otherwise spelled."""
    text = column.quantities()
    ranges = text.filter(from_numpy(matches(text, dates.RANGE_OR_OFFSET)))
    if len(ranges) and column.clock_style is None:
        if style := dates.ranges_or_offsets(distinct(ranges)[0]):
            column.spellings.clock_styles[column.name] = style
        else:
            advice = "If it ends in an offset from UTC, write the time with its seconds."
            example = excerpt(ranges[0].as_py())
            column.warn("range", f"{example} is read as a range's start. {advice}")
    plain = partial(dates.plain_moment, clock_style=column.clock_style)
    # Rewriting every cell is slow. Left as it is, any other spelling is refused, but a range would
    # pass for a time with an offset.
    is_plain = any(plain(cell) == cell for cell in text.drop_null()[:SAMPLE].to_pylist())
    if is_plain and (not len(ranges) or column.clock_style == OFFSETS):
        return text
    return respelled(text, {cell: plain(cell) for cell in distinct(text)[0]})


def _spelled_times(column: FileColumn, text: pa.Array) -> np.ndarray:
    # Apart, days and times of day each repeat, and are read only once.
    parts = pc.extract_regex(text, dates.DAY_AND_TIME).flatten()
    (days, day_codes), (clocks, clock_codes) = map(distinct, parts)
    if dates.are_seasons(days):
        cause = f"is a span of two years. Write only the first.{column.label_advice}"
        raise column.error(days[0], cause, day_codes == 0)
    orders = _narrow_orders(column, days)
    if (doubtful := first_ambiguous(days, orders, dates.read_day)) is not None:
        cause = _either_order(days[doubtful], orders)
        raise column.error(days[doubtful], cause, day_codes == doubtful, AmbiguousDateError)
    # As floats, so that what cannot be read is NaN. Both are far too small to be rounded.
    day = np.array([*(dates.read_day(one, orders[0]) for one in days), 0], float)[day_codes]
    clock = np.array([*map(dates.read_time, clocks), 0], float)[clock_codes]
    times = np.nan_to_num(day).astype(np.int64) * MICROSECONDS_A_DAY
    times += np.nan_to_num(clock).astype(np.int64)
    if (is_unread := np.isnan(day + clock)).any():
        formatted = column.each(nulled(text, ~is_unread), _formatted, _why_no_date, 0)
        times[is_unread] = formatted[is_unread]
    shorts = (one for one in days if dates.SHORT_YEAR.fullmatch(one))
    if short := next((one for one in shorts if dates.read_day(one, orders[0]) is not None), None):
        example = f"{excerpt(short)} is {np.datetime64(dates.read_day(short, orders[0]), 'D')}"
        advice = "If that is wrong, give --date-format."
        column.warn("year", f"two-digit years are read as 1969–2068, so {example}. {advice}")
    return np.where(day_codes < 0, dates.NO_TIME, times)


def _why_no_date(column: FileColumn, cell: str) -> str:
    date_format = column.options.format_of_dates
    if column.options.date_format:
        return f"does not fit --date-format {date_format}."
    if _follows_format(column):
        return f"does not fit the model's saved --date-format {date_format}. Give another."
    if re.fullmatch(r"\d{4}\W*[Ww]53", cell):
        ways = {
            dates.EPI_WEEK: "start on Sundays, as in epidemiology",
            dates.YEAR_WEEK: "are counted from 1 January",
        }
        fitting = (one for one in ways if dates.read_formatted(cell, one) is not None)
        advice = (f" If the weeks {ways[one]}, give --date-format {one}." for one in fitting)
        return f"is not a date: that year has 52 of ISO 8601's weeks.{''.join(advice)}"
    if coded := advice_on_coded_dates([cell, *column.sample()]):
        return f"is a number, and not a date. {coded}"
    if rows := _rows_of_dates(column):
        return (
            "is not a date, or not one like most in the column. To read only the rows that "
            f"have those, give --keep-rows {rows}."
        )
    if dates.MONTH_AND_NUMBER.fullmatch(cell):
        return (
            "could be a day or a month. If the number is a year, give --date-format, as in "
            f"%b-%y for Jan-24; if it is a day, add the year.{column.label_advice}"
        )
    if dates.is_date(cell) or dates.is_date(cell.split()[0]):
        return (
            "is not written like the column's other dates, or its time cannot be read. "
            "Write them one way, or check --date-format."
        )
    if dates.read_duration(cell) is not None:
        return f"has no date. If another column has that, join the two: `Date+{column.name}`."
    return (
        "is not a date that can be read. Write it like 2024-01-31, or give its form with "
        f"--date-format.{column.label_advice}"
    )


def _rows_of_dates(column: FileColumn) -> str | None:
    """The rows, as in `17:40`, whose dates have the commonest form, if they are one run."""
    cells, codes = distinct(_plain_moments(column))
    forms = [re.sub(r"[^\W\d]{3,}", "Jan", re.sub(r"\d+", "1", cell)) for cell in cells]
    shapes = np.unique([*forms, ""], return_inverse=True)[1][codes][codes >= 0]
    alike = np.flatnonzero(shapes == np.bincount(shapes).argmax())
    rows, firsts = column.block.rows[codes >= 0][alike], codes[codes >= 0][alike[:SAMPLE]]
    is_run = 2 < len(alike) < len(shapes) and alike[-1] - alike[0] < len(alike)
    if column.options.wide or not (is_run and all(dates.is_date(cells[at]) for at in firsts)):
        return None
    # A run that reaches the block's end or start may go on in another block.
    first = rows[0] if alike[0] else ""
    return f"{first}:{rows[-1] if alike[-1] < len(shapes) - 1 else ''}"


def _either_order(day: str, orders: list[str]) -> str:
    """The message for a day that can be read in several orders, with the format for each."""
    separator = next((mark for mark in day if mark in "/.-"), " ")
    fields = {"d": "%d", "m": "%m", "y": "%y" if dates.SHORT_YEAR.fullmatch(day) else "%Y"}
    words = {"dmy": "day-first", "mdy": "month-first", "ymd": "year-first"}
    formats = (f'--date-format "{separator.join(map(fields.__getitem__, one))}"' for one in orders)
    return f"could be {' or '.join(words[one] for one in orders)}. Give {' or '.join(formats)}."
