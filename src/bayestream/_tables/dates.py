"""Dates as people write them."""

import datetime
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._tables.arrays import to_numpy, try_cast
from bayestream._tables.clocks import ZONES
from bayestream._tables.conventions import DATE_ORDERS

NO_TIME = np.iinfo(np.int64).min
"""How NumPy stores a missing time."""
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# As in POSIX: 69 is 1969, and 68 is 2068.
_FIRST_SHORT_YEAR = 1969
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)
}
_QUARTER, _WEEK = r"(?:q|qtr|quarter) ?([1-4])", r"(?:w|wk|week|kw) ?(\d\d?)"
# Other spellings of a day, in lower case, and how each is rewritten for `_DAY` or `_PERIOD`.
_DAY_SPELLINGS = {
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+": "",
    r"(?<=\d)(?:st|nd|rd|th)\b(?: of)?": "",
    r"^(\d{4})(\d\d)(\d\d)$": r"\1-\2-\3",
    r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]$": r"\1-\2-\3",
    r"^(\d{4})(?:[- ]?m|[年년] ?)(\d\d?)[月월]?$": r"\1-\2",
    # As SAS and Stata write a day: 13JAN2024.
    r"^(\d\d?)([a-z]{3})(?=\d)": r"\1-\2-",
    rf"^(\d{{4}})[-/:. ]*{_QUARTER}$": r"\1-q\2",
    rf"^{_QUARTER}(?:[-/,. ]*(\d{{4}})|(?: | ?')(\d\d))$": r"\2\3-q\1",
    r"^([1-4]) ?(?:q|quarter)[-/ ]?(\d\d|\d{4})$": r"\2-q\1",
    r"^(\d{4})[- ]?[hs]([12])$": r"\1-h\2",
    rf"^(\d{{4}})[-/, ]*{_WEEK}(-\d)?$": r"\1-w\2\3",
    rf"^{_WEEK}[-/, ]+(\d{{4}})$": r"\2-w\1",
}
_PERIOD = re.compile(r"(\d\d(?=-q)|\d{4})-([qhw])(\d\d?)(?:-(\d))?")
_MONTHS_IN = {"q": 3, "h": 6}
# Other spellings of a day with its time, and how each is rewritten for `_DAY_AND_TIME`.
_MOMENT_SPELLINGS = {
    r"^(\d{8})[T_ -]?(\d\d)(\d\d)(\d\d(?:Z|[-+]\d{4})?)$": r"\1 \2:\3:\4",
    r"^(.*\d{4}.* \d\d?)\.(\d\d)\.(\d\d)$": r"\1:\2:\3",
    r"^(.*\d{4}.* \d\d?)h(\d\d)$": r"\1:\2",
    # SAS and web servers: 13/Jan/2024:10:30:00. Unix's `date`: Sat Jan 13 10:30:00 UTC 2024.
    r"^\[?(\d\d/?[A-Za-z]{3}/?\d{4}):(\d\d:[^\]]*)\]?$": r"\1 \2",
    r"^(\w{3} \w{3} +\d\d?) (\d\d:\d\d.*) (\d{4})$": r"\1 \3 \2",
}
_RANGE = re.compile(
    r"(?P<start>.{4,}?)(?:\s+(?:-|to)\s+|\s*[–—]\s*|/(?=\d{4}-))(?P<end>.{4,}?)"
    rf"(?P<zone> \(?(?:{'|'.join(ZONES)})\)?)?",
    re.IGNORECASE,
)
_TIGHT_RANGE = re.compile(r"(?P<start>(?P<day>.* )?(\d\d?):(\d\d))-(\d\d?):(\d\d)")
_LONGEST_CELL = 100
_DAY = re.compile(r"([a-z]{3,9}|\d{1,4})[-/., ]+([a-z]{3,9}|\d\d?|\d{4})(?:[-/., ]+(\d{1,4}))?\.?")
_DAY_AND_TIME = (
    r"(?s)^(?P<day>.*?)(?:(?:[T_]|,?\s+(?:at |- )?)(?P<time>\d{1,2}(?::\d\d| ?[AaPp][Mm]).*))?$"
)
SHORT_YEAR = re.compile(r"(?!.*\d{4}).*\d\d")
# A spreadsheet shows a month of 2024, or a day without its year, in such a way.
_MONTH = f"(?:{'|'.join(_MONTHS)})"
MONTH_AND_NUMBER = re.compile(rf"{_MONTH}[-/ ']+\d\d?|\d\d?[-/. ]+{_MONTH}", re.IGNORECASE)


def read_iso_dates(text: pa.Array) -> np.ndarray | None:
    """A whole column at Arrow's speed, in microseconds; None unless every cell is ISO 8601."""
    for zone in (None, "UTC"):
        kind = pa.timestamp("us", zone)
        # A cast that fails is slow, so the first cell is tried alone.
        if try_cast(text[:1], kind) is not None and (times := try_cast(text, kind)) is not None:
            return to_numpy(times, np.int64, NO_TIME)
    return None


def plain_moment(cell: str) -> str:
    """The cell as a day and then a time, if it is spelled another way. A range gives its start."""
    if len(cell) > _LONGEST_CELL:
        return cell
    if tight := _TIGHT_RANGE.fullmatch(cell):
        start_hour, start_minute, hour, minute = map(int, tight.groups()[2:])
        minutes = ((hour - start_hour) * 60 + minute - start_minute) % (24 * 60)
        # After a date, ISO 8601 writes an offset from UTC in just this way.
        return tight["start"] if not tight["day"] or 0 < minutes <= 60 else cell
    if (span := _RANGE.fullmatch(cell)) and _has(span["start"]) == _has(span["end"]):
        return span["start"] + (span["zone"] or "") * (not span["start"].endswith(")"))
    for spelling, plain in _MOMENT_SPELLINGS.items():
        cell = re.sub(spelling, plain, cell)
    return cell


def _has(end: str) -> tuple[bool, bool]:
    """Whether one end of a range has a time, and AM or PM. The ends must be alike in that."""
    return ":" in end, bool(re.search(r"\d ?[ap]\.?m\b", end, re.IGNORECASE))


def are_seasons(days: Sequence[str]) -> bool:
    """Whether what look like months are each a year and the next, as 2010/11 and 2011/12 are."""
    pairs = (re.fullmatch(r"(\d{4})[-/](\d\d)", day) for day in days)
    return len(days) > 1 and all(
        pair and (int(pair[1]) + 1) % 100 == int(pair[2]) for pair in pairs
    )


def is_date(cell: str) -> bool:
    """Whether the cell starts with a day that can be read in some order."""
    if len(cell) > _LONGEST_CELL:
        return False
    day = re.sub(_DAY_AND_TIME, r"\g<day>", plain_moment(cell))
    return any(read_day(day, order) is not None for order in DATE_ORDERS)


def split_day_and_time(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's day and its time of day. Apart, each repeats, and is read only once."""
    day, time = pc.extract_regex(text, _DAY_AND_TIME).flatten()
    return day, time


@lru_cache(maxsize=1 << 16)
def read_day(cell: str, order: str) -> int | None:
    """Days since 1970, or None. The order matters only where the spelling leaves it open.

    A week, a month or a quarter stands for its first day.
    """
    cell = cell.lower()
    for spelling, plain in _DAY_SPELLINGS.items():
        cell = re.sub(spelling, plain, cell)
    try:
        day = _calendar_day(cell, order)
    except ValueError:
        return None
    return None if day is None else (day - EPOCH.date()).days


def _calendar_day(cell: str, order: str) -> datetime.date | None:
    if period := _PERIOD.fullmatch(cell):
        year, unit, number, weekday = period.groups(default="1")
        if unit == "w":
            return datetime.date.fromisocalendar(_full_year(year), int(number), int(weekday))
        return datetime.date(_full_year(year), (int(number) - 1) * _MONTHS_IN[unit] + 1, 1)
    match = _DAY.fullmatch(cell)
    fields = _year_month_day(cell, match[1], match[2], match[3], order) if match else None
    if fields is None or len(fields[0]) not in (2, 4):
        return None
    year, month, day = fields
    return datetime.date(_full_year(year), _MONTHS.get(month) or int(month), int(day))


def _full_year(year: str) -> int:
    return (
        _FIRST_SHORT_YEAR + (int(year) - _FIRST_SHORT_YEAR) % 100 if len(year) == 2 else int(year)
    )


def _year_month_day(
    cell: str, first: str, second: str, third: str | None, order: str
) -> tuple[str, str, str] | None:
    starts_with_year = len(first) == 4 and first.isdecimal()
    if third is None:
        # 2024.5 is a number, and Jan-24 may be a day.
        if re.fullmatch(r"\d+[., ]\d+", cell):
            return None
        if starts_with_year:
            return first, second, "1"
        return (second, first, "1") if len(second) == 4 else None
    if starts_with_year:
        return first, second, third
    if first in _MONTHS:
        return third, first, second
    if second in _MONTHS or order == "dmy":
        return third, second, first
    if order == "mdy":
        return third, first, second
    # People put a two-digit year first only between hyphens.
    return (first, second, third) if len(third) <= 2 and "-" in cell else None
