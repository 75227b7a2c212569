"""Whether a column of text holds numbers, dates or labels."""

import re

from bayestream._formula.kinds import Kind, resembles_date, resembles_number
from bayestream._tables.dates import (
    MICROSECONDS_A_DAY,
    MONTH_AND_NUMBER,
    SERIAL_DATE,
    UNIX_TIME,
    is_date,
    order_of,
    plain_moment,
    read_day,
    read_formatted,
)
from bayestream._tables.numbers import NumberColumn, is_amount
from bayestream._tables.problems import quoted
from bayestream._tables.text_column import TextColumn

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


def guess_kind(column: NumberColumn, asked: Kind) -> Kind | None:
    """What the column holds, or None while it has no values.

    Half of the different cells decide, so that a stray word among numbers is reported as one and
    does not turn the column into a category.
    """
    cells = column.sample()
    if not cells:
        return None
    # The usual case, made quick for files of thousands of columns.
    if all(map(_BARE_NUMBER.fullmatch, cells)) or all(map(is_amount, cells)):
        if column.date_format and fits_format(column, asked):
            return Kind.DATE
        _remark_on_codes(column, cells)
        return Kind.NUMBER
    if column.are_durations(cells):
        return Kind.NUMBER
    amounts = {cell for cell in cells if is_amount(cell) and not _LETTERED.fullmatch(cell)}
    days = {cell for cell in cells if _is_date(cell) or _fits(cell, column.date_format)} - amounts
    others = (
        cell for cell in cells if resembles_number(cell) or _DECIMAL_WITH_UNIT.fullmatch(cell)
    )
    numbers = amounts.union(others) - days
    if asked == Kind.UNKNOWN and 2 * (len(days) + len(numbers)) < len(cells):
        column.spellings.guessed_categories.append(column.name)
        return Kind.CATEGORY
    return Kind.DATE if len(days) > len(numbers) else Kind.NUMBER


def fits_format(column: TextColumn, asked: Kind) -> bool:
    """Whether the column is one that the date format is meant for."""
    cells, date_format = column.sample(), column.date_format
    if asked == Kind.DATE or not all(map(is_amount, cells)):
        return any(_fits(cell, date_format) for cell in cells)
    times = [time for cell in cells if (time := read_formatted(cell, date_format)) is not None]
    if not cells or len(times) < len(cells):
        return False
    # Any number fits %s, and any four digits fit %Y, so these need more to go by.
    is_time = column.name == column.options.known.time
    if date_format == UNIX_TIME:
        is_usual = [time // MICROSECONDS_A_DAY in _USUAL_DAYS for time in times]
        return is_time or all(is_usual) or (_is_named_as_date(column) and max(map(len, cells)) > 8)
    is_named = _is_named_as_date(column) or bool(_YEAR_NAME.search(column.name))
    if date_format == SERIAL_DATE:
        return is_time or _is_named_as_date(column)
    return is_named or min(map(len, cells)) > len("2024")


def _fits(cell: str, date_format: str) -> bool:
    order, day = order_of(date_format), re.match(r"\d\d?\W\d\d?\W\d+", plain_moment(cell))
    if order and day:
        return read_day(day[0], order) is not None
    return bool(date_format) and read_formatted(cell, date_format) is not None


def _is_named_as_date(column: TextColumn) -> bool:
    return column.name == column.options.known.time or bool(_DATE_NAME.search(column.name))


def _remark_on_codes(column: TextColumn, cells: list[str]) -> None:
    """Warn of digits that may not be meant as an amount."""
    example, codes = cells[0], _CODED_DATES if _is_named_as_date(column) else {}
    coded = [codes[code] for code in codes if all(re.fullmatch(code, cell) for cell in cells)]
    if all(re.fullmatch(r"(?:19|20)\d{6}", cell) and is_date(cell) for cell in cells):
        advice = "If it is a date, give --date-format %Y%m%d."
    elif coded:
        advice = f"If it {coded[0]}."
    elif padded := [cell for cell in cells if re.fullmatch(r"0\d{2,}", cell)]:
        example, advice = padded[0], f"If it is a label, write {column.as_category()}."
    else:
        return
    column.warn("codes", f"{quoted(example)} is read as a number. {advice}")


def _is_date(cell: str) -> bool:
    return is_date(cell) or resembles_date(cell) or bool(MONTH_AND_NUMBER.fullmatch(cell))
