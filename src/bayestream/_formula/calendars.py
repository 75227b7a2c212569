"""The wall clock and the calendar, for times given as days since 1970-01-01 UTC."""

import datetime as dt
import math
import zoneinfo
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from bayestream._core.errors import suggestion
from bayestream._formula.kinds import MONTH_NAMES
from bayestream._formula.values import DAY, EPOCH, MILLISECONDS_A_DAY, moment

_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
# Each category's levels in order, with the number that each is in arithmetic, as in Python.
LEVELS = {
    "hour": {str(hour): hour for hour in range(24)},
    "weekday": {name: number for number, name in enumerate(_WEEKDAYS)},
    "day": {str(day): day for day in range(1, 32)},
    "month": {name[:3].title(): number for number, name in enumerate(MONTH_NAMES, 1)},
}


# Python's dates run from the year 1 to 9999. Times beyond them take the calendar of the nearest.
_FIRST_DAY, _LAST_DAY = -719_160, 2_932_890


def order_of(category: str) -> Callable[[str], Any] | None:
    """What sorts the levels of a category such as `weekday(t)`; None for any other."""
    function, bracket, _ = category.partition("(")
    if not bracket or function not in LEVELS:
        return None
    return lambda level: (LEVELS[function].get(level, math.inf), level)


def zone(name: str) -> dt.tzinfo:
    """The time zone of this name or offset, as in `+01:00`; or ValueError with the nearest name."""
    try:
        if name.startswith(("+", "-")):
            return dt.datetime.strptime(name, "%z").tzinfo or dt.UTC
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        near = suggestion(name, zoneinfo.available_timezones())
        raise ValueError(
            f"There is no time zone {name!r}.{near or ' Write one such as Europe/London.'}"
        ) from None


def _milliseconds(days: np.ndarray) -> np.ndarray:
    """Rounded, since a day's fraction can fall just short of the hour that it stands for."""
    known = np.minimum(np.fmax(days, _FIRST_DAY), _LAST_DAY)
    return np.rint(known * MILLISECONDS_A_DAY).astype(np.int64)


def dates(days: np.ndarray) -> np.ndarray:
    """The whole days in which the times fall."""
    return _milliseconds(days) // MILLISECONDS_A_DAY


@lru_cache(maxsize=2**14)
def _utc_offset(name: str, day: float) -> float:
    return (moment(day).astimezone(zone(name)).utcoffset() or dt.timedelta()) / DAY


def local(days: np.ndarray, name: str) -> np.ndarray:
    """The times that the zone's clocks show, as if they were UTC."""
    ticks = _milliseconds(days)
    whole, which = np.unique(ticks // MILLISECONDS_A_DAY, return_inverse=True)
    ends = [(_utc_offset(name, day), _utc_offset(name, day + 1)) for day in whole.tolist()]
    offset, next_offset = np.array(ends).reshape(-1, 2).T[:, which]
    # Only on a day when the clocks change does the time of day matter.
    changing = np.flatnonzero(offset != next_offset)
    times, which = np.unique(ticks[changing] / MILLISECONDS_A_DAY, return_inverse=True)
    offset[changing] = np.array([_utc_offset(name, time) for time in times.tolist()])[which]
    return days + offset


def hour(days: np.ndarray) -> np.ndarray:
    return _milliseconds(days) % MILLISECONDS_A_DAY // (MILLISECONDS_A_DAY // 24) + 0.0 * days


def weekday(days: np.ndarray) -> np.ndarray:
    return (dates(days) + EPOCH.weekday()) % 7 + 0.0 * days


def month(days: np.ndarray) -> np.ndarray:
    months = _milliseconds(days).view("datetime64[ms]").astype("datetime64[M]").view(np.int64)
    return months % 12 + 1 + 0.0 * days


def day(days: np.ndarray) -> np.ndarray:
    """The day of the month, from 1."""
    whole = dates(days).view("datetime64[D]")
    return (whole - whole.astype("datetime64[M]")).view(np.int64) + 1 + 0.0 * days
