"""Whether a column holds numbers, dates or labels."""

import re
from dataclasses import replace

from pyarrow import DataType, types

from bayestream._formula.kinds import Kind, resembles_number
from bayestream._formula.values import MICROSECONDS_A_DAY
from bayestream._tables import dates
from bayestream._tables.arrays import as_text, is_text
from bayestream._tables.column import SAMPLE, FileColumn
from bayestream._tables.numbers import are_durations, is_amount
from bayestream._tables.problems import excerpt

_NUMBER_TYPES = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)
_BARE_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")
# Such a cell may as well be a seat or a class, as in 2B.
_LETTERED = re.compile(r"\d+[A-Za-z]")
_DECIMAL_WITH_UNIT = re.compile(r"\W?\d+[.,]\d+[A-Za-z]{1,3}")
_DATE_NAME = re.compile(
    r"date|datum|fecha|timestamp|\b(?:time|day|week|month|when|period|ts)\b|_(?:time|at|ts)$|epoch",
    re.IGNORECASE,
)
_YEAR_NAME = re.compile(r"(?:year|yr|jahr|año|ann[ée]e|anno)", re.IGNORECASE)
# Digits that may be a date, if the column's name says so, and what to do then.
_CODED_DATES = {
    # A spreadsheet counts days from 1900; these are the years 1954 to 2064.
    r"[2-5]\d{4}(?:[.,]\d+)?": "is a spreadsheet's count of days, give --date-format excel",
    r"1\d{9}(?:\d{3}){0,3}(?:\.\d+)?": "is a Unix time, give --date-format %s",
    r"(?:19|20)\d\d(?:0[1-9]|1[0-2])": "is a month, give --date-format %Y%m",
    r"20\d\d[01]\d[0-3]\d[0-2]\d": "is a day and an hour, give --date-format %Y%m%d%H",
}
# Unix times from 1990 to 2050 are taken for such, whatever their column is called.
_USUAL_DAYS = range(20 * 365, 80 * 365)


def kind_of(held: DataType) -> Kind | None:
    """What a type holds; None for text, and for what a model cannot use."""
    if types.is_timestamp(held) or types.is_date(held):
        return Kind.DATE
    is_number = any(test(held) for test in (*_NUMBER_TYPES, types.is_duration, types.is_time))
    return Kind.NUMBER if is_number else None


def guess_kind(column: FileColumn, asked: Kind) -> Kind | None:
    """What the column holds, or None while it has no values.

    Half of the different cells decide, so that a stray word among numbers is reported as one and
    does not turn the column into a category.
    """
    if not is_text(column.cells):
        held = column.cells.type
        # Only these could hold a Unix time, or 20240131.
        if not (types.is_integer(held) or types.is_float64(held)):
            return kind_of(held)
        column = replace(column, cells=as_text(column.cells.drop_null()[:SAMPLE]))
        return guess_kind(column, asked) or Kind.NUMBER
    cells, date_format = column.sample(), column.options.format_of_dates
    if not cells:
        return None
    # The usual case, made quick for files of thousands of columns.
    if all(map(_BARE_NUMBER.fullmatch, cells)) or all(map(is_amount, cells)):
        if date_format and fits_format(column, asked):
            return Kind.DATE
        _remark_on_codes(column, cells)
        return Kind.NUMBER
    if are_durations(column, cells):
        return Kind.NUMBER
    amounts = {cell for cell in cells if is_amount(cell) and not _LETTERED.fullmatch(cell)}
    days = {cell for cell in cells if dates.may_be_date(cell) or _fits(cell, date_format)} - amounts
    others = {one for one in cells if resembles_number(one) or _DECIMAL_WITH_UNIT.fullmatch(one)}
    numbers = (amounts | others) - days
    if asked == Kind.UNKNOWN and 2 * (len(days) + len(numbers)) < len(cells):
        column.spellings.guessed_categories.append(column.name)
        return Kind.CATEGORY
    return Kind.DATE if len(days) > len(numbers) else Kind.NUMBER


def fits_format(column: FileColumn, asked: Kind) -> bool:
    """Whether the column is one that the date format is meant for."""
    cells, date_format = column.sample(), column.options.format_of_dates
    if asked == Kind.DATE or not all(map(is_amount, cells)):
        return any(_fits(cell, date_format) for cell in cells)
    times = [
        time for cell in cells if (time := dates.read_formatted(cell, date_format)) is not None
    ]
    if not cells or len(times) < len(cells):
        return False
    # Any number fits %s, and any four digits fit %Y, so these need more to go by.
    is_named = _is_named_as_date(column)
    if date_format == dates.UNIX_TIME:
        is_usual = all(time // MICROSECONDS_A_DAY in _USUAL_DAYS for time in times)
        is_time = column.name == column.options.known.time
        return is_time or is_usual or (is_named and max(map(len, cells)) > len("20240131"))
    if date_format == dates.SERIAL_DATE:
        return is_named
    return is_named or bool(_YEAR_NAME.search(column.name)) or min(map(len, cells)) > len("2024")


def _fits(cell: str, date_format: str) -> bool:
    order, day = (
        dates.date_order_of(date_format),
        re.match(r"\d\d?\W\d\d?\W\d+", dates.plain_moment(cell)),
    )
    if order and day:
        return dates.read_day(day[0], order) is not None
    return dates.read_formatted(cell, date_format) is not None


def _is_named_as_date(column: FileColumn) -> bool:
    return column.name == column.options.known.time or bool(_DATE_NAME.search(column.name))


def advice_on_coded_dates(cells: list[str]) -> str | None:
    """How to read digits that may all be dates, if they may."""
    codes = (code for code in _CODED_DATES if all(re.fullmatch(code, cell) for cell in cells))
    return next((f"If it {_CODED_DATES[code]}." for code in codes), None)


def _remark_on_codes(column: FileColumn, cells: list[str]) -> None:
    """Warn of digits that may not be meant as an amount."""
    example, coded = cells[0], _is_named_as_date(column) and advice_on_coded_dates(cells)
    if all(re.fullmatch(r"(?:19|20)\d{6}", cell) and dates.is_date(cell) for cell in cells):
        advice = "If it is a date, give --date-format %Y%m%d."
    elif coded:
        advice = coded
    elif padded := [cell for cell in cells if re.fullmatch(r"0\d{2,}", cell)]:
        example, advice = padded[0], f"If it is a label, write {column.as_category}."
    else:
        return
    column.warn("codes", f"{excerpt(example)} is read as a number. {advice}")
