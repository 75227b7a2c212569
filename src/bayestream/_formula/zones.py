"""The zone of times that each came with an offset from UTC.

An offset is not a zone: a file from Berlin has +01:00 in winter and +02:00 in summer. To find its
midnights and to write its later times, we need a zone whose clocks showed exactly those offsets.
"""

import datetime as dt
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bayestream._formula import calendars, values

# Enough to meet both summer and winter, if the times have them.
SAMPLE = 128
# Hours ahead of UTC. CST, IST and BST are absent, since each names several zones.
ABBREVIATIONS = {
    **{"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3},
    **{"est": -5, "edt": -4, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7},
    **{"jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13},
}
ABBREVIATION = rf"\(?({'|'.join(ABBREVIATIONS)})\)?"
_OFFSET = re.compile(
    rf":\d\d(?:[.,]\d+)? ?(?:[ap]m ?)?(?:{ABBREVIATION}|(?:utc|gmt)?([-+]\d\d):?(\d\d)?)\s*$"
)
# One for each set of rules for daylight saving that many people live under.
_WITH_DAYLIGHT_SAVING = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles"),
    *("America/Anchorage", "America/Halifax", "America/St_Johns", "America/Mexico_City"),
    *("America/Santiago", "America/Sao_Paulo", "Europe/London", "Europe/Berlin", "Europe/Athens"),
    *("Africa/Cairo", "Asia/Jerusalem", "Australia/Sydney", "Australia/Adelaide"),
    "Pacific/Auckland",
)

# Some times, in days since 1970 in UTC, with the name or the offset of their zone.
Zoned = tuple[str | None, np.ndarray]


def is_offset(zone: str | None) -> bool:
    return zone is not None and zone.startswith(("+", "-"))


def offset_of(time: Any) -> str | None:
    """The offset that a time is written with, such as `+01:00` for CET, or `UTC`; or None."""
    found = _OFFSET.search(str(time).lower()) if isinstance(time, str | dt.datetime) else None
    if found and found[1]:
        return f"{hours:+03}:00" if (hours := ABBREVIATIONS[found[1]]) else "UTC"
    return found and f"{found[2]}:{found[3] or '00'}"


def zone_of(value: Any) -> str | None:
    """The name or the offset of a time's own zone, with UTC for text's; None if it has none."""
    if isinstance(value, str):
        return "UTC" if values.ISO_DATE.fullmatch(value) and offset_of(value) else None
    if not isinstance(value, dt.datetime) or value.tzinfo is None:
        return None
    name = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    offset = value.strftime("%z")
    return name or ("UTC" if offset == "+0000" else f"{offset[:3]}:{offset[3:5]}")


def spread_over(count: int) -> np.ndarray:
    """The positions of a sample of so many times, with the first and the last."""
    return np.linspace(0, count - 1, min(count, SAMPLE)).astype(np.intp)


def zone_of_written(times: Sequence[Any], days: np.ndarray) -> str | None:
    """The zone of times as they were written. `days` are the same times in UTC."""
    zone = common_zone(zip(map(offset_of, times), days[:, None], strict=True))
    return "UTC" if zone == "+00:00" else zone


def own_zone(zone: str | None, written: Sequence[Any]) -> str | None:
    """A column's zone, given that of its first value, and its distinct text or objects if any."""
    if not len(written) or not (zone == "UTC" or is_offset(zone)):
        return zone
    some = [written[at] for at in spread_over(len(written))]
    return zone_of_written(some, np.array(list(map(values.days, some)))) or zone


def common_zone(parts: Iterable[Zoned]) -> str | None:
    """A zone that has every part's offsets at its times; failing that, the latest part's."""
    known = [(zone, days[~np.isnan(days)]) for zone, days in parts if zone is not None]
    known = [(zone, days[spread_over(len(days))]) for zone, days in known if len(days)]
    named = dict.fromkeys(zone for zone, _ in known)
    if len(named) < 2:
        return next(iter(named), None)
    days = np.concatenate([days for _, days in known])
    shown = np.concatenate([calendars.local(days, zone) for zone, days in known])
    for zone in (*named, *_WITH_DAYLIGHT_SAVING):
        if np.array_equal(calendars.local(days, zone), shown):
            return zone
    return max(known, key=lambda part: part[1].max())[0]
