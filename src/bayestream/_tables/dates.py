"""Dates and times as people write them."""

import datetime
import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._tables.arrays import to_numpy, try_cast

DATE_ORDERS = ("dmy", "mdy", "ymd")
NO_TIME = np.iinfo(np.int64).min
"""How NumPy stores a missing time."""
MICROSECONDS_A_DAY = 86_400_000_000
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# As in POSIX: 69 is 1969, and 68 is 2068.
_FIRST_SHORT_YEAR = 1969
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)
}
_WEEKDAY = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_ORDINAL = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b(?: of)?")
# As SAS and Stata write a day: 13JAN2024.
_RUN_TOGETHER = re.compile(r"^(\d\d?)([a-z]{3})(?=\d)")
_DAY = re.compile(r"([a-z]{3,9}|\d{1,4})[-/., ]+([a-z]{3,9}|\d{1,4})(?:[-/., ]+(\d{1,4}))?\.?")
_DAY_AND_TIME = (
    r"(?s)^(?P<day>.*?)(?:(?:T|,?\s+(?:at )?)(?P<time>\d{1,2}(?::\d\d| ?[AaPp][Mm]).*))?$"
)
_TIME = re.compile(
    r"(\d{1,2})(?::([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?)?\s*(?:([ap])\.?m\.?)?"
    r"\s*(?:z|utc|gmt)?\s*(?:([-+])(\d\d?):?([0-5]\d)?)?"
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


def split_day_and_time(text: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's day and its time of day. Apart, each repeats, and is read only once."""
    day, time = pc.extract_regex(text, _DAY_AND_TIME).flatten()
    return day, time


@lru_cache(maxsize=1 << 16)
def read_day(cell: str, order: str) -> int | None:
    """Days since 1970, or None. The order matters only where the spelling leaves it open."""
    cell = _ORDINAL.sub("", _WEEKDAY.sub("", cell.lower()))
    if len(cell) == len("20240131") and cell.isdecimal():
        cell = f"{cell[:4]}-{cell[4:6]}-{cell[6:]}"
    cell = _RUN_TOGETHER.sub(r"\1-\2-", cell)
    match = _DAY.fullmatch(cell)
    fields = _year_month_day(cell, match[1], match[2], match[3], order) if match else None
    if fields is None or len(fields[0]) not in (2, 4):
        return None
    try:
        year, month, day = int(fields[0]), _MONTHS.get(fields[1]) or int(fields[1]), int(fields[2])
        if len(fields[0]) == 2:
            year = _FIRST_SHORT_YEAR + (year - _FIRST_SHORT_YEAR) % 100
        return (datetime.date(year, month, day) - _EPOCH.date()).days
    except ValueError:
        return None


def _year_month_day(
    cell: str, first: str, second: str, third: str | None, order: str
) -> tuple[str, str, str] | None:
    starts_with_year = len(first) == 4 and first.isdecimal()
    if third is None:
        # A month stands for its first day. But 2024.5 is a number, and Jan-24 may be a day.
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


def read_time(cell: str) -> int | None:
    """Microseconds since midnight UTC, or None. An empty cell is midnight."""
    if not cell:
        return 0
    match = _TIME.fullmatch(cell.lower())
    if not match:
        return None
    hours, minutes, seconds, half, sign, zone_hours, zone_minutes = match.groups(default="")
    hour = int(hours)
    past_hour = int(minutes or 0) * 60 + float(seconds.replace(",", ".") or 0)
    if hour > (12 if half else 24) or (hour == 24 and past_hour):
        return None
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    zone = int(zone_hours or 0) * 3600 + int(zone_minutes or 0) * 60
    return round((hour * 3600 + past_hour + (zone if sign == "-" else -zone)) * 1e6)


def read_formatted(cell: str, date_format: str) -> int | None:
    """Microseconds since 1970 by a `strptime` format, or None. A time without a zone is UTC."""
    try:
        moment = datetime.datetime.strptime(cell, date_format)
    except ValueError:
        return None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)
    return (moment - _EPOCH) // datetime.timedelta(microseconds=1)


def order_of(date_format: str) -> str | None:
    """The order of a format that starts with day and month, such as `%d/%m/%Y`; else None."""
    start = re.match(r"%([dm])\W%([dm])\W%[yY]", date_format)
    return f"{start[1]}{start[2]}y" if start and start[1] != start[2] else None
