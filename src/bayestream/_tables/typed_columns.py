"""Columns that have a type, as in Parquet, to the values that a model reads."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from bayestream._formula.kinds import Kind
from bayestream._tables.arrays import from_texts, nulled, respelled, to_numpy, with_plain_strings
from bayestream._tables.conventions import BOOLEANS, is_among
from bayestream._tables.dates import NO_TIME

_NUMBERS = (types.is_integer, types.is_floating, types.is_decimal, types.is_boolean)


def decoded(column: pa.Array) -> pa.Array:
    """The column's values, if it holds codes for them. UUIDs are labels, and so text."""
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return from_texts([value and str(value) for value in column.to_pylist()])
    is_coded = types.is_dictionary(column.type)
    return with_plain_strings(column.dictionary_decode()) if is_coded else column


def kind_of(held: pa.DataType) -> Kind | None:
    """What a type holds; None if it is nothing that a model can use."""
    if types.is_timestamp(held) or types.is_date(held):
        return Kind.DATE
    is_number = any(test(held) for test in (*_NUMBERS, types.is_duration, types.is_time))
    return Kind.NUMBER if is_number else None


def may_be_coded_dates(held: pa.DataType) -> bool:
    """Whether the type could hold a Unix time, or 20240131."""
    return bool(types.is_integer(held) or types.is_float64(held))


def as_floats(column: pa.Array) -> np.ndarray:
    """Numbers of any type as floats. A duration or a time of day is in days, as dates are."""
    if types.is_time(column.type):
        column = column.cast(pa.time64("ns")).view(pa.duration("ns"))
    if types.is_duration(column.type):
        ticks = to_numpy(column, np.int64, NO_TIME).view(f"timedelta64[{column.type.unit}]")
        return ticks / np.timedelta64(1, "D")
    # Arrow rounds a decimal correctly only by way of its digits.
    exact = column.cast(pa.string()) if types.is_decimal(column.type) else column
    return to_numpy(exact.cast(pa.float64(), safe=False), np.float64, np.nan)


def as_times(column: pa.Array) -> Any:
    """Dates as datetime64; or as they are if they have a zone, which NumPy cannot keep."""
    zone = getattr(column.type, "tz", None)
    times = column.cast(pa.timestamp("us", zone), safe=False)
    return times if zone else to_numpy(times, np.int64, NO_TIME).view("datetime64[us]")


def as_labels(column: pa.Array, na: tuple[str, ...], known: Collection[str]) -> pa.Array:
    """The values, null where `na` names them. Booleans are words if the model knows them so."""
    if na and not types.is_duration(column.type):
        column = nulled(column, is_among(column.cast(pa.string()), na))
    if not types.is_boolean(column.type):
        return column
    spellings = (one for word in BOOLEANS for one in (word, word.title(), word.upper()))
    words = {one.lower(): one for one in spellings if one in known}
    return respelled(column.cast(pa.string()), words) if words else column
