"""One Python value as a number, a day or a level. Each raises ValueError with the cause."""

import datetime as dt
import math
import re
import unicodedata
from collections.abc import Container, Iterator
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np

from bayestream._formula.kinds import text_label

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
DAY = dt.timedelta(days=1)
MILLISECONDS_A_DAY, MICROSECONDS_A_DAY = 86_400_000, 86_400_000_000
ISO_DATE = re.compile(r"\s*\d{4}-\d\d-\d\d(?:[T ]\d.*)?\s*")
ISO_MONTH = re.compile(r"\s*\d{4}-\d\d\s*")
# Finds, in labels joined by newlines, any that may need respelling: `3.0`, or a date with a time.
_RESPELT = (re.compile(r"\.0+\n"), re.compile(r"-\d\d[T ]\d"))
NUMBER_TYPES = (float, int, Real, Decimal, np.bool_)
DATE_TYPES = (dt.date, np.datetime64)
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)
_DURATION_TYPES = (dt.timedelta, np.timedelta64)
_NAMED_BY_THEIR_TEXT = (dt.time, UUID)


def is_missing(value: Any) -> bool:
    """Whether the value is a null of any library, NaN or blank text."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, (*NUMBER_TYPES, *DATE_TYPES)):
        return bool(value != value)
    return value is None or value is np.ma.masked or type(value).__name__ in ("NAType", "NaTType")


def is_date(value: Any) -> bool:
    """Whether the value is a date, a time with a date, or a pandas period."""
    return isinstance(value, DATE_TYPES) or _is_period(value)


def _is_period(value: Any) -> bool:
    return type(value).__name__ == "Period"


def number(value: Any) -> float:
    """The value as a number; a duration or a time of day is in days, as dates are."""
    if is_missing(value):
        return math.nan
    if isinstance(value, np.timedelta64):
        return float(days_of_array(np.asarray(value)))
    if isinstance(value, dt.time):
        return (dt.datetime.combine(EPOCH, value, dt.UTC) - EPOCH) / DAY
    if isinstance(value, dt.timedelta):
        return value / DAY
    if not isinstance(value, NUMBER_TYPES):
        what = "the text " if isinstance(value, str) else ""
        raise ValueError(f"expected a number, but found {what}{value!r:.80}.")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def days(value: Any) -> float:
    """The value as days since 1970-01-01 UTC. A time with no zone is UTC; a month is its start."""
    if is_missing(value):
        return math.nan
    if isinstance(value, np.datetime64):
        return float(days_of_array(np.asarray(value)))
    if _is_period(value):
        value = value.to_timestamp()
    elif isinstance(value, str) and (ISO_DATE.fullmatch(value) or ISO_MONTH.fullmatch(value)):
        try:
            first_day = "-01" if ISO_MONTH.fullmatch(value) else ""
            value = dt.datetime.fromisoformat(value.strip() + first_day)
        except ValueError as error:
            raise ValueError(f"{value!r:.80} is not a date: {error}.") from None
    if isinstance(value, dt.datetime):
        return float(((value if value.tzinfo else value.replace(tzinfo=dt.UTC)) - EPOCH) / DAY)
    if isinstance(value, dt.date):
        return float((value - EPOCH.date()).days)
    advice = " Convert the column to dates, as with pandas.to_datetime." * isinstance(value, str)
    raise ValueError(f"expected a date such as 2024-01-31, but found {value!r:.80}.{advice}")


def days_of_array(times: np.ndarray) -> np.ndarray:
    """NumPy dates or durations as days. Dates are cut to the microsecond, as Python's are."""
    unit = "ns" if times.dtype == "timedelta64[ns]" else "us"
    ticks = times.astype(f"{times.dtype.kind}8[{unit}]").view(f"timedelta64[{unit}]")
    return ticks / np.timedelta64(1, "D")


def as_datetimes(days: np.ndarray, unit: str = "us") -> np.ndarray:
    """Days as NumPy's dates, to the nearest unit, with NaT for NaN."""
    units_a_day = np.timedelta64(1, "D") / np.timedelta64(1, unit)  # type: ignore[call-overload]
    return np.asarray(np.rint(np.multiply(days, units_a_day))).astype(f"datetime64[{unit}]")


def moment(day: float) -> dt.datetime:
    """The time that lies `day` days after 1970-01-01 UTC."""
    return EPOCH + day * DAY


def level(value: Any) -> str | None:
    """The value as a level or a key, or None if it is missing."""
    # The commonest labels need none of the slower tests below.
    if type(value) is str and value.isascii() and "." not in value:
        return value.strip() or None
    if type(value) is int and abs(value) < 2**63:
        return str(value)
    if is_missing(value):
        return None
    if isinstance(value, str):
        # The text itself: `str` would give an enum's member as `Colour.RED`.
        return text_label(str.__str__(value))
    if is_date(value):
        return moment(days(value)).isoformat().removesuffix("+00:00").removesuffix("T00:00:00")
    if isinstance(value, _DURATION_TYPES):
        return level(number(value))
    if isinstance(value, _NAMED_BY_THEIR_TEXT) or type(value).__name__ == "Interval":
        return str(value)
    if not isinstance(value, NUMBER_TYPES) or math.isinf(number(value)):
        raise ValueError(f"expected a label or a finite number, but found {value!r:.80}.")
    whole = int(value)  # type: ignore[arg-type]
    if value == whole:
        return str(whole)
    # A float32 is named by its own shortest digits, so that its 0.1 is the label 0.1.
    return repr(float(str(value) if isinstance(value, np.floating) else value))


def are_levels(cells: list[Any]) -> bool:
    """Whether the values are all text that is its own level. Quicker than trying each."""
    try:
        joined = "\n".join(cells) + "\n"
    except TypeError:
        return False
    return (
        all(cells)
        and set(map(type, cells)) <= {str}
        and list(map(str.strip, cells)) == cells
        and unicodedata.is_normalized("NFC", joined)
        and not any(pattern.search(joined) for pattern in _RESPELT)
    )


def key_among(known: Container[Any], value: Any) -> str | None:
    """The value as a key: in a spelling that the model knows, if there is one."""
    label = level(value)
    if label is None or label in known:
        return label
    return next((other for other in _other_spellings(value) if other in known), label)


def level_among(known: Container[str], value: Any) -> str | None:
    """The same for a category's level, where text that is a time also stands for that time."""
    label = key_among(known, value)
    if label is None or label in known:
        return label
    if isinstance(value, str) and label[10:11] in ("T", " ") and ISO_DATE.fullmatch(label):
        with suppress(ValueError):
            return level(dt.datetime.fromisoformat(label))
    return label


def _other_spellings(value: Any) -> Iterator[str]:
    if isinstance(value, (*_DURATION_TYPES, Enum)) or _is_period(value):
        # Files of format 1 have such a label as its `str`.
        yield str(value)
    elif isinstance(value, float | np.floating):
        # Python has no float32, so a data frame's 0.1 becomes 0.10000000149011612 in a dict.
        yield repr(float(value))
        yield float32_label(float(value))


def float32_label(value: float) -> str:
    """The label that a fraction has as a float32, if it is exactly one; or else its own."""
    is_exact = abs(value) < _LARGEST_FLOAT32 and float(np.float32(value)) == value
    return repr(float(str(np.float32(value))) if is_exact else value)


def level_order(label: str) -> tuple[int, float, str]:
    """Sorts levels: numbers by value, so that 2 comes before 10, and then text."""
    try:
        value = float(label)
    except ValueError:
        value = math.nan
    return (0, value, label) if math.isfinite(value) else (1, 0.0, label)
