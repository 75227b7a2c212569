"""Whether a column of text holds numbers, dates or labels."""

import re

from bayestream._design.kinds import Kind, resembles_date, resembles_number
from bayestream._tables.dates import DATE_ORDERS, MONTH_AND_NUMBER, read_day, read_formatted
from bayestream._tables.numbers import is_amount
from bayestream._tables.problems import quoted
from bayestream._tables.text_column import TextColumn

_BARE_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")
_DATE_NAME = re.compile(
    r"date|datum|fecha|timestamp|\b(?:time|day|week|month|when)\b", re.IGNORECASE
)
# A spreadsheet counts days from 1900; these are the years 1954 to 2064.
_SERIAL_DAY = re.compile(r"[2-5]\d{4}(?:[.,]\d+)?")


def guess_kind(column: TextColumn, asked: Kind) -> Kind | None:
    """What the column holds, or None while it has no values.

    Half of the different cells decide, so that a stray word among numbers is reported as one and
    does not turn the column into a category.
    """
    cells = column.sample()
    if not cells:
        return None
    date_format = column.options.date_format
    # The usual case, made quick for files of thousands of columns.
    if not date_format and all(map(_BARE_NUMBER.fullmatch, cells)):
        _remark_on_codes(column, cells)
        return Kind.NUMBER
    amounts = set(filter(is_amount, cells))
    formatted = [
        cell for cell in cells if date_format and read_formatted(cell, date_format) is not None
    ]
    # Under a format like %Y, any four digits are a date; those stay numbers.
    if len(formatted) == len(cells) and (not amounts or min(map(len, cells)) > len("2024")):
        return Kind.DATE
    days = set(filter(_is_date, cells)).union(formatted) - amounts
    numbers = amounts.union(filter(resembles_number, cells)) - days
    if asked == Kind.UNKNOWN and 2 * (len(days) + len(numbers)) < len(cells):
        column.spellings.guessed_categories.append(column.name)
        return Kind.CATEGORY
    if len(days) > len(numbers):
        return Kind.DATE
    _remark_on_codes(column, cells)
    return Kind.NUMBER


def _remark_on_codes(column: TextColumn, cells: list[str]) -> None:
    """Warn of digits that may not be meant as an amount."""
    example = cells[0]
    if all(re.fullmatch(r"(?:19|20)\d{6}", cell) and _is_date(cell) for cell in cells):
        advice = "If it is a date, give --date-format %Y%m%d."
    elif _DATE_NAME.search(column.name) and all(map(_SERIAL_DAY.fullmatch, cells)):
        advice = "If it is a spreadsheet's count of days, format the column as dates there."
    elif padded := [cell for cell in cells if re.fullmatch(r"0\d{2,}", cell)]:
        example, advice = padded[0], f"If it is a label, write {column.as_category()}."
    else:
        return
    column.warn("codes", f"{quoted(example)} is read as a number. {advice}")


def _is_date(cell: str) -> bool:
    is_readable = any(read_day(cell, order) is not None for order in DATE_ORDERS)
    return is_readable or resembles_date(cell) or bool(MONTH_AND_NUMBER.fullmatch(cell))
