"""Dates by the format that the user gives: `strptime`'s, with weeks and counts of time added."""

import datetime
import re
from functools import lru_cache

from bayestream._tables.dates import EPOCH

UNIX_TIME, SERIAL_DATE = "%s", "excel"
# Weeks that are not ISO's: those of epidemiology (MMWR), which start on the Sunday up to 4 January,
# and those that are counted from 1 January.
EPI_WEEK, YEAR_WEEK = "epi-week", "year-week"
_NUMBERED_WEEK = re.compile(r"(\d{4})\W*[Ww]?(\d\d?)")
# A spreadsheet's count of days on 1 January 1970, and on the last day of 9999.
_SERIAL_EPOCH, _LAST_SERIAL = 25_569, 2_958_465
# What `date` and other languages' `strftime` have, and Python's `strptime` lacks.
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y", "%e": "%d"}
# A count below this is of seconds, up to the year 5138. One above is of a finer unit.
_MOST_SECONDS = 1e11
_EXAMPLE = datetime.datetime(2024, 1, 31, tzinfo=datetime.UTC)


def checked(text: str) -> str:
    """The format as `read_formatted` takes it. Raises `ValueError` if it cannot give a time."""
    if text in (UNIX_TIME, SERIAL_DATE, EPI_WEEK, YEAR_WEEK):
        return text
    spelled = re.sub(r"%-?(.)", lambda code: _SHORTHANDS.get(f"%{code[1]}", f"%{code[1]}"), text)
    if "%V" in spelled:
        spelled = spelled.replace("%Y", "%G")
    is_whole = is_time_only(spelled) or re.search("%[YyGcx]", spelled)
    if is_whole and read_formatted(_EXAMPLE.strftime(spelled), spelled) is not None:
        return spelled
    raise ValueError(
        f'{text!r} is not a strptime format with a year, such as "%d/%m/%Y"; nor %s, '
        f"{SERIAL_DATE}, {EPI_WEEK} or {YEAR_WEEK}."
    )


def is_time_only(date_format: str) -> bool:
    """Whether the format is of a time of day or a duration, with no date."""
    return bool(re.fullmatch(r"[^%]*(?:%[HIMSfp][^%]*)+", date_format))


def order_of(date_format: str) -> str | None:
    """The order of a format that starts with day and month, such as `%d/%m/%Y`; else None."""
    start = re.match(r"%([dm])\W%([dm])\W%[yY]", date_format)
    return f"{start[1]}{start[2]}y" if start and start[1] != start[2] else None


def read_formatted(cell: str, date_format: str) -> int | None:
    """Microseconds since 1970, or since midnight if there is no date; None if it does not fit."""
    try:
        if date_format == UNIX_TIME:
            return _unix_time(float(cell))
        if date_format == SERIAL_DATE:
            return _serial_date(float(cell.replace(",", ".")))
        if date_format in (EPI_WEEK, YEAR_WEEK):
            return _start_of_week(cell, date_format)
        before, codes = _completion(date_format)
        moment = datetime.datetime.strptime(before + cell, codes + date_format)
    except (ValueError, OverflowError, re.error):
        return None
    # `strptime` lets a week 53 that the year lacks run over, onto the next year's week 1.
    if codes == "%w " and moment.year > datetime.datetime.strptime(cell, date_format).year:
        return None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)
    return (moment - EPOCH) // datetime.timedelta(microseconds=1)


@lru_cache(maxsize=8)
def _completion(date_format: str) -> tuple[str, str]:
    """What to put before a cell and before its format, to supply what they leave out."""
    if is_time_only(date_format):
        return "1970 ", "%Y "
    # Without a day of the week, `strptime` ignores the week.
    first_days = {"%W": ("1 ", "%w "), "%U": ("0 ", "%w "), "%V": ("1 ", "%u ")}
    weeks = [start for code, start in first_days.items() if code in date_format]
    return weeks[0] if weeks and not re.search("%[aAwudj]", date_format) else ("", "")


def _unix_time(count: float) -> int | None:
    """Seconds, or thousandths, millionths or billionths of them, as their size shows."""
    for in_a_second in (1, 1e3, 1e6, 1e9):
        if abs(count) < _MOST_SECONDS * in_a_second:
            return round(count * (1e6 / in_a_second))
    return None


def _serial_date(days: float) -> int | None:
    """To the second. Spreadsheets count a 29 February 1900, so earlier days are refused."""
    return round((days - _SERIAL_EPOCH) * 86_400) * 10**6 if 61 <= days <= _LAST_SERIAL else None


def _start_of_week(cell: str, numbering: str) -> int | None:
    if not (found := _NUMBERED_WEEK.fullmatch(cell)):
        return None
    year, week = map(int, found.groups())
    first, following = (datetime.date(one, 1, 1) for one in (year, year + 1))
    if numbering == EPI_WEEK:
        fourths = (day.replace(day=4) for day in (first, following))
        first, following = (day - datetime.timedelta(day.isoweekday() % 7) for day in fourths)
    start = first + datetime.timedelta(weeks=week - 1)
    return (
        (start - EPOCH.date()) // datetime.timedelta(microseconds=1)
        if first <= start < following
        else None
    )
