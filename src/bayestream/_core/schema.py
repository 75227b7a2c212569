"""What a saved state may hold, declared once and checked as a file is opened.

A checksum shows only that a file is as it was written. Kernels check no index and no value, so each
saved state declares its arrays and its JSON, and anything else is a `FormatError`:

    _ARRAYS = {
        "centres": Array("columns"),
        "products": Array("columns", "columns", of=SUM),
        "rows": Array("keys", of=COUNT, dtype=np.int64),
    }
    found = read_arrays(_ARRAYS, arrays, columns=design.size)

What relates one array to another, such as a covariance being positive, is said with `require`.
"""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.container import Arrays, array_as_json
from bayestream._core.errors import Error, FormatError, SettingError


class Range(NamedTuple):
    """The numbers from `least` to `most`, ends included; only whole ones, or NaN too, if told."""

    least: float
    most: float
    whole: bool = False
    nan: bool = False


# Rows hold values up to 1e100, and weights up to 1e50. So no square or product of a VALUE
# overflows, while a SUM, which is one of such products, may only be added to.
VALUE = Range(-2e100, 2e100)
WEIGHT = Range(0.0, 1e50)
SUM = Range(-1e300, 1e300)
SIZE = Range(0.0, 1e300)
FINITE = Range(-sys.float_info.max, sys.float_info.max)
PROBABILITY = Range(0.0, 1.0)
COUNT = Range(0, 2**53, whole=True)
# The latest time learned, which is minus infinity until there is one.
CLOCK = Range(-math.inf, VALUE.most)


class Array:
    """A saved array.

    Args:
        shape: Each axis's length, or a name for it. A name that `read_arrays` is not given takes
            its length from the first array that has it, and the others must agree.
        of: The range of its numbers; or one for each place on its last axis, which `shape` then
            leaves out.
        dtype: Its type in the file.
        optional: Whether the file may lack it.
    """

    def __init__(
        self,
        *shape: int | str,
        of: Range | Sequence[Range] = VALUE,
        dtype: type = np.float64,
        optional: bool = False,
    ) -> None:
        self.shape = shape if isinstance(of, Range) else (*shape, len(of))
        self.ranges = [of] if isinstance(of, Range) else list(of)
        self.dtype, self.optional = dtype, optional

    def holds(self, array: np.ndarray) -> bool:
        """Whether every number is in its range."""
        places = array.reshape(-1, len(self.ranges)).T
        return not array.size or all(map(_is_within, places, self.ranges))


def _is_within(numbers: np.ndarray, bounds: Range) -> bool:
    if bounds.nan:
        numbers = numbers[~np.isnan(numbers)]
    # A NaN fails both comparisons.
    if numbers.size and not bounds.least <= numbers.min() <= numbers.max() <= bounds.most:
        return False
    return not bounds.whole or numbers.dtype.kind != "f" or not (numbers % 1).any()


def read_arrays(
    schema: Mapping[str, Array], arrays: Arrays, prefix: str = "", **lengths: int
) -> Arrays:
    """The declared arrays, checked and fit for kernels. They may share the given ones' memory.

    Args:
        schema: Each array by its name.
        arrays: All of a file's. Those that are not declared are passed over.
        prefix: What stands before each name in the file.
        lengths: Those of the named axes, as far as they are known.
    """
    found = {}
    for name, declared in schema.items():
        label, array = f"the array {prefix + name!r}", arrays.get(prefix + name)
        if array is None:
            require(declared.optional, f"it lacks {label}")
            continue
        require(array.dtype == declared.dtype, f"{label} is of the type {array.dtype}")
        require(array.ndim == len(declared.shape), f"{label} has the shape {array.shape}")
        shape = tuple(
            lengths.setdefault(axis, length) if isinstance(axis, str) else axis
            for axis, length in zip(declared.shape, array.shape, strict=True)
        )
        require(array.shape == shape, f"{label} has the shape {array.shape}, not {shape}")
        require(declared.holds(array), f"{label} holds an impossible number")
        found[name] = np.require(array, requirements=["C", "A", "W"])
    return found


class ListOf(NamedTuple):
    """A JSON list of any length. Distinct items must be text."""

    item: Any
    distinct: bool = False


class MapOf(NamedTuple):
    """A JSON object with any keys."""

    value: Any


class Maybe(NamedTuple):
    """A JSON value that may be null, or absent from its object."""

    value: Any


def read_json(schema: Any, value: Any, name: str) -> Any:
    """The JSON value, once it has proved to be as declared.

    Args:
        schema: A type, such as `str` or `bool`; a `Range`; a set of the words allowed; a `ListOf`,
            `MapOf` or `Maybe`; a list, for that many items; or a dict, for an object with at least
            those keys.
        value: The value, or an array of the bytes of its text.
        name: What the message calls it.
    """
    if isinstance(value, np.ndarray):
        value = array_as_json(value)
    if (path := _first_fault(schema, value)) is not None:
        require(False, f"its {name}{path:.80} is impossible")
    return value


def _first_fault(schema: Any, value: Any) -> str | None:
    """The path to the first part of the value that is not as declared; None if all are."""
    parts: Any = ()
    # A state that is copied rather than saved still has its tuples.
    is_list, is_object = isinstance(value, list | tuple), isinstance(value, Mapping)
    match schema:
        case Maybe(inner):
            return None if value is None else _first_fault(inner, value)
        case Range(least, most, whole, _):
            is_number = isinstance(value, int if whole else int | float)
            is_sound = is_number and not isinstance(value, bool) and least <= value <= most
        case ListOf(item, distinct) if item is str:
            is_sound = is_list and all(isinstance(part, str) for part in value)
            is_sound = is_sound and not (distinct and len(set(value)) < len(value))
        case ListOf(item, _):
            is_sound = is_list
            parts = is_sound and ((at, item, part) for at, part in enumerate(value))
        case MapOf(inner):
            is_sound = is_object
            parts = is_sound and ((key, inner, part) for key, part in value.items())
        case list():
            is_sound = is_list and len(value) == len(schema)
            parts = is_sound and zip(range(len(schema)), schema, value, strict=True)
        case dict():
            is_sound = is_object
            parts = is_sound and ((key, inner, value.get(key)) for key, inner in schema.items())
        case set():
            is_sound = isinstance(value, str) and value in schema
        case _:
            is_sound = isinstance(value, schema)
    if not is_sound:
        return ""
    for key, inner, part in parts:
        if (path := _first_fault(inner, part)) is not None:
            return f"[{key!r}]{path}"
    return None


def require(is_sound: Any, fault: str) -> None:
    """Refuse a file whose checksum is right but whose contents cannot be, saying what is wrong."""
    if not (is_sound is True or np.all(is_sound)):
        raise FormatError(f"The model file is malformed: {fault}.")


@contextmanager
def opening() -> Iterator[None]:
    """Whatever goes wrong in rebuilding a state from a file is the file's fault."""
    try:
        yield
    except (FormatError, SettingError) as error:
        raise FormatError(str(error)) from None
    except Error as error:
        raise FormatError(f"The model file is malformed: {error}") from None
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise FormatError(f"The model file is malformed: {error!r}") from None
