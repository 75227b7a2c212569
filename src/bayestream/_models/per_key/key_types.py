"""Keys are kept as text, and come back in the type in which they were given, so that joins work."""

import datetime as dt
import re
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np

from bayestream._core.schema import Maybe
from bayestream._formula import calendars, values
from bayestream._formula.columns import Column
from bayestream._formula.kinds import Kind

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d*", re.ASCII)


class KeyType(NamedTuple):
    """What a key column held when it first came.

    Attributes:
        name: One of `_PARSERS`.
        zone: For times, their own zone, if they had one.
    """

    name: str
    zone: str | None = None

    def values(self, labels: Collection[str]) -> list[Any]:
        """The labels in this type; or all as text, if a later one is not of it."""
        with suppress(ValueError, LookupError):
            found = list(map(_PARSERS[self.name], labels))
            if self.zone is not None:
                zone = calendars.zone(self.zone)
                found = [time.replace(tzinfo=dt.UTC).astimezone(zone) for time in found]
            # Only if each value leads back to its own key, as 7 would not to "007".
            if list(map(values.level, found)) == list(labels):
                return found
        return list(labels)


def _number(label: str) -> int | float:
    return int(label) if _WHOLE_NUMBER.fullmatch(label) else float(label)


_PARSERS: dict[str, Callable[[str], Any]] = {
    "text": str,
    "number": _number,
    "float32": np.float32,
    "boolean": {"0": False, "1": True}.__getitem__,
    "date": dt.date.fromisoformat,
    "time": dt.datetime.fromisoformat,
    "uuid": UUID,
}
# The first that a value is an instance of names its type.
_CLASSES: dict[str, Any] = {
    "boolean": (bool, np.bool_),
    "float32": np.float32,
    "number": values.NUMBER_TYPES,
    "time": (dt.datetime, np.datetime64),
    "date": dt.date,
    "uuid": UUID,
}
TEXT, NUMBER = KeyType("text"), KeyType("number")
SCHEMA = Maybe([set(_PARSERS), Maybe(str)])


def type_of(column: Column) -> KeyType | None:
    """That of the column's first value; None if it has none."""
    given: Iterable[Any] = column.array
    if column.distinct is not None:
        given = column.distinct
    elif column.declared is Kind.DATE:
        given = [values.EPOCH] * int(np.isfinite(column.array).any())
    for value in (value for value in given if not values.is_missing(value)):
        name = next((name for name, kind in _CLASSES.items() if isinstance(value, kind)), "text")
        return KeyType(name, column.zone if name == "time" else None)
    return None
