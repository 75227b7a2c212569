"""Columns as plain NumPy arrays, which can be kept, cut and joined before a model reads them.

An array holds floats, times or Python objects, with NaN, NaT or None where a value is missing.
"""

import sys
from typing import Any

import numpy as np

from bayestream._core import container
from bayestream._formula import values
from bayestream._formula.coding import LARGEST_EXACT
from bayestream._formula.columns import Column
from bayestream._formula.kinds import Kind

Columns = dict[str, np.ndarray]

_MISSING = {"f": np.nan, "M": np.datetime64("NaT"), "O": None}


def array_of(column: Column) -> np.ndarray:
    array = column.array
    if column.distinct is not None:
        return np.array([*map(_plain, column.distinct), None], dtype=object)[array]
    if column.declared is Kind.DATE:
        return values.as_datetimes(array)
    is_exact = array.dtype.kind not in "iu" or (np.abs(array) < LARGEST_EXACT).all()
    return array.astype(np.float64 if is_exact else object, copy=False)


def _plain(value: Any) -> Any:
    if values.is_missing(value):
        return None
    # A million rows that name the same shop then share its name.
    return sys.intern(value) if type(value) is str else value


def missing_like(array: np.ndarray, rows: int) -> np.ndarray:
    return np.full((rows, *array.shape[1:]), _MISSING[array.dtype.kind], array.dtype)


def is_missing(array: np.ndarray) -> np.ndarray:
    missing: np.ndarray = np.equal(array, None) if array.dtype == object else np.isnan(array)  # type: ignore[call-overload]
    return missing


def put(array: np.ndarray, rows: np.ndarray | slice, new: np.ndarray) -> np.ndarray:
    """The array with new values in some rows: changed in place, unless it needs another type."""
    if array.dtype != new.dtype:
        if is_missing(new).all():
            new = missing_like(array, len(new))
        elif array.dtype != object and is_missing(array).all():
            array = missing_like(new, len(array))
        else:
            array, new = _as_objects(array), _as_objects(new)
    array[rows] = new
    return array


def _as_objects(array: np.ndarray) -> np.ndarray:
    if array.dtype == object:
        return array
    objects = (array.astype(str) if array.dtype.kind == "M" else array).astype(object)
    objects[is_missing(array)] = None
    return objects


def pack(header: dict[str, Any], columns: Columns) -> bytes:
    """Columns in the container of a model file, each under its type's letter and its name."""
    arrays = {}
    for name, array in columns.items():
        if array.dtype == object:
            arrays[f"O{name}"] = container.json_as_array(array.tolist())
        else:
            kind = array.dtype.kind
            arrays[f"{kind}{name}"] = array.view(np.int64) if kind == "M" else array
    return container.pack(header, arrays)


def unpack(blob: bytes) -> tuple[dict[str, Any], Columns]:
    header, arrays = container.unpack(blob)
    columns = {}
    for name, array in arrays.items():
        if name[0] == "O":
            array = np.array(list(map(_plain, container.array_as_json(array))), dtype=object)
        columns[name[1:]] = array.view("datetime64[us]") if name[0] == "M" else array
    return header, columns
