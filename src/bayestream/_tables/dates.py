"""Dates, times of day and durations: as people write them, or by a format that the user gives."""

import datetime
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from bayestream._formula.coding import arrow_numbers
from bayestream._formula.kinds import MONTH_NAMES, resembles_date
from bayestream._formula.values import EPOCH
from bayestream._formula.zones import ABBREVIATION, ABBREVIATIONS
from bayestream._tables.arrays import try_cast
from bayestream._tables.conventions import DATE_ORDERS, OFFSETS, RANGES

# How many hours a zone can be behind UTC, and ahead of it.
_MOST_BEHIND, _MOST_AHEAD = 12, 14
_SECONDS = r"[0-5]\d(?:[.,]\d+)?"
_TIME = re.compile(
    rf"(\d\d?)(?::([0-5]\d)(?::({_SECONDS}))?)?\s*(?:([ap])\.?m\.?)?\s*(?:{ABBREVIATION})?"
    # Java and JavaScript name the zone after its offset.
    r"\s*(?:([-+])(\d\d?):?([0-5]\d)?(?:\s*[(\[].*[)\]])?)?"
)
_CLOCK = rf"(?P<hours>\d+):(?P<minutes>[0-5]\d):(?P<seconds>{_SECONDS})"
# Without the fraction, it is taken for hours and minutes.
STOPWATCH_TIME = r"(?P<minutes>\d+):(?P<seconds>[0-5]\d[.,]\d+)"
_DURATIONS = [
    re.compile(pattern)
    for pattern in (
        rf"(?P<minus>-)?{_CLOCK}",
        # As Python, pandas and PostgreSQL write them.
        rf"(?P<days>-?\d+) days?(?:,? \+?{_CLOCK})?",
        STOPWATCH_TIME,
        # ISO 8601.
        r"(?P<minus>-)?p(?:(?P<days>\d+)d)?t(?=\d)(?:(?P<hours>\d+)h)?(?:(?P<minutes>\d+)m)?"
        r"(?:(?P<seconds>\d+(?:\.\d+)?)s)?",
    )
]
_SECONDS_IN = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_LONGEST_DURATION = 40

NO_TIME = np.iinfo(np.int64).min
"""How NumPy stores a missing time."""
# As in POSIX: 69 is 1969, and 68 is 2068.
_FIRST_SHORT_YEAR = 1969
_MONTHS = {
    name[:length]: number for number, name in enumerate(MONTH_NAMES, 1) for length in (3, 4, 9)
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
# Other spellings of a day with its time, and how each is rewritten for `DAY_AND_TIME`.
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
    rf"(?P<zone> {ABBREVIATION})?",
    re.IGNORECASE,
)
_TIGHT_RANGE = re.compile(r"(?P<start>(?P<day>.* )?(\d\d?):(\d\d))-(\d\d?):(\d\d)")
RANGE_OR_OFFSET = r" \d\d?:\d\d-\d\d?:\d\d$"
_LONGEST_CELL = 100
_DAY = re.compile(r"([a-z]{3,9}|\d{1,4})[-/., ]+([a-z]{3,9}|\d\d?|\d{4})(?:[-/., ]+(\d{1,4}))?\.?")
DAY_AND_TIME = (
    r"(?s)^(?P<day>.*?)(?:(?:[T_]|,?\s+(?:at |- )?)(?P<time>\d{1,2}(?::\d\d| ?[AaPp][Mm]).*))?$"
)
SHORT_YEAR = re.compile(r"(?!.*\d{4}).*\d\d")
# A spreadsheet shows a month of 2024, or a day without its year, in such a way.
_MONTH = f"(?:{'|'.join(_MONTHS)})"
MONTH_AND_NUMBER = re.compile(rf"{_MONTH}[-/ ']+\d\d?|\d\d?[-/. ]+{_MONTH}", re.IGNORECASE)

# Formats that the user may give, besides those of `strptime`.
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


def read_time(cell: str) -> int | None:
    """The time since midnight UTC, or None. An empty cell is midnight."""
    if not cell:
        return 0
    match = _TIME.fullmatch(cell.lower())
    if not match:
        return None
    hours, minutes, seconds, half, zone, sign, zone_hours, zone_minutes = match.groups(default="")
    hour, zone_ahead = int(hours), ABBREVIATIONS.get(zone, 0)
    past_hour = int(minutes or 0) * 60 + float(seconds.replace(",", ".") or 0)
    if hour > (12 if half else 24) or (hour == 24 and past_hour) or (sign and zone_ahead):
        return None
    if sign and int(zone_hours) > (_MOST_BEHIND if sign == "-" else _MOST_AHEAD):
        return None
    if half:
        hour = hour % 12 + (12 if half == "p" else 0)
    ahead = int(zone_hours or zone_ahead) * 3600 + int(zone_minutes or 0) * 60
    return round((hour * 3600 + past_hour + (ahead if sign == "-" else -ahead)) * 1e6)


def read_duration(cell: str) -> int | None:
    """A duration, or a time of day as the time since midnight; else None."""
    if len(cell) > _LONGEST_DURATION:
        return None
    cell = cell.lower()
    for pattern in _DURATIONS:
        if match := pattern.fullmatch(cell):
            parts = match.groupdict(default="")
            seconds = sum(
                size * float(parts.get(unit, "").replace(",", ".") or 0)
                for unit, size in _SECONDS_IN.items()
            )
            return round(seconds * (-1e6 if parts.get("minus") else 1e6))
    return read_time(cell) if re.match(r"\d\d?(?::|\s*[ap]\.?m)", cell) else None


def read_iso_dates(text: pa.Array) -> np.ndarray | None:
    """A whole column at Arrow's speed, in microseconds; None unless every cell is ISO 8601."""
    for zone in (None, "UTC"):
        kind = pa.timestamp("us", zone)
        # A cast that fails is slow, so the first cell is tried alone.
        if try_cast(text[:1], kind) is not None and (times := try_cast(text, kind)) is not None:
            return arrow_numbers(times, NO_TIME)
    return None


def plain_moment(cell: str, clock_style: str | None = None) -> str:
    """The cell as a day and then a time, if it is spelled another way. A range gives its start."""
    if len(cell) > _LONGEST_CELL:
        return cell
    if tight := _TIGHT_RANGE.fullmatch(cell):
        # After a date, ISO 8601 writes an offset from UTC in just this way.
        is_offset = tight["day"] and (clock_style or ranges_or_offsets([cell])) == OFFSETS
        return cell if is_offset else tight["start"]
    if (span := _RANGE.fullmatch(cell)) and _form_of(span["start"]) == _form_of(span["end"]):
        return span["start"] + (span["zone"] or "") * (not span["start"].endswith(")"))
    for spelling, plain in _MOMENT_SPELLINGS.items():
        cell = re.sub(spelling, plain, cell)
    return cell


def ranges_or_offsets(cells: Iterable[str]) -> str | None:
    """Which cells like `2024-01-13 08:00-10:00` hold; None if they may as well be short ranges."""
    ends, lengths = set(), set()
    for tight in filter(None, map(_TIGHT_RANGE.fullmatch, cells)):
        start_hour, start_minute, hour, minute = map(int, tight.groups()[2:])
        ends.add((hour, minute))
        lengths.add(((hour - start_hour) * 60 + minute - start_minute) % (24 * 60))
    is_no_zone = any(not 0 < hour <= _MOST_BEHIND or minute % 30 for hour, minute in ends)
    if is_no_zone or len(lengths) == 1 < len(ends):
        return RANGES
    return None if all(0 < minutes <= 60 for minutes in lengths) else OFFSETS


def _form_of(end: str) -> tuple[bool, bool]:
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
    day = re.sub(DAY_AND_TIME, r"\g<day>", plain_moment(cell))
    return any(read_day(day, order) is not None for order in DATE_ORDERS)


def may_be_date(cell: str) -> bool:
    """Whether a person would take the cell for a date, even if it cannot be read as it is."""
    return is_date(cell) or resembles_date(cell) or bool(MONTH_AND_NUMBER.fullmatch(cell))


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


def checked_format(text: str) -> str:
    """The format as `read_formatted` takes it. Raises `ValueError` if it cannot give a time."""
    if text in (UNIX_TIME, SERIAL_DATE, EPI_WEEK, YEAR_WEEK):
        return text
    spelled = re.sub(r"%-?(.)", lambda code: _SHORTHANDS.get(f"%{code[1]}", f"%{code[1]}"), text)
    if "%V" in spelled:
        spelled = spelled.replace("%Y", "%G")
    # Without AM or PM, `strptime` would read noon as midnight.
    spelled = spelled if "%p" in spelled else spelled.replace("%I", "%H")
    has_year = re.search("%[YyGcx]", spelled)
    if has_year and "%M" in spelled and not re.search("%[mbBjUWVcx]", spelled):
        raise ValueError(f"in {text!r}, %M stands for minutes. A month is %m.")
    is_whole = has_year or is_time_only(spelled)
    if is_whole and read_formatted(_EXAMPLE.strftime(spelled), spelled) is not None:
        return spelled
    raise ValueError(
        f'{text!r} is not a strptime format with a year, such as "%d/%m/%Y"; nor %s, '
        f"{SERIAL_DATE}, {EPI_WEEK} or {YEAR_WEEK}."
    )


def is_time_only(date_format: str) -> bool:
    """Whether the format is of a time of day or a duration, with no date."""
    return bool(re.fullmatch(r"[^%]*(?:%[HIMSfp][^%]*)+", date_format))


def date_order_of(date_format: str) -> str | None:
    """The order of a format that starts with day and month, such as `%d/%m/%Y`; else None."""
    start = re.match(r"%([dm])\W%([dm])\W%[yY]", date_format)
    return f"{start[1]}{start[2]}y" if start and start[1] != start[2] else None


def read_formatted(cell: str, date_format: str) -> int | None:
    """Microseconds since 1970, or since midnight if there is no date; None if it does not fit."""
    if not date_format:
        return None
    # `strptime` ignores PM beside %H. Some programs do write 13:30 PM, so %H is tried second.
    if "%p" in date_format and "%H" in date_format:
        time = read_formatted(cell, date_format.replace("%H", "%I"))
        if time is not None:
            return time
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
