"""Values as codes into the distinct ones among them, and Arrow's numbers as NumPy's."""

from collections.abc import Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

# Past this, a float cannot tell one whole number from the next.
LARGEST_EXACT = 2**53
# From this many rows on, Arrow's hashing saves more over sorting than it takes to import.
_HASHED_ROWS = 100_000

# Each row's code, and the value of each code. None, or the code -1, is missing.
Coded: TypeAlias = tuple[np.ndarray, list[Any]]


def factorise(array: np.ndarray) -> Coded:
    """Each value's position among the distinct ones, and those in rising order."""
    codes, used = distinct_values(array)
    return codes, as_objects(used)


def distinct_values(array: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `factorise`, with the distinct values as an array."""
    if array.dtype.kind in "iu" and len(array):
        least, most = int(array.min()), int(array.max())
        # Counting beats sorting whenever the table of counts is not much longer than the column.
        if most - least <= 4 * len(array) and most < 2**63:
            shifted = array.astype(np.intp, copy=False) - least
            seen = np.bincount(shifted) > 0
            used = np.flatnonzero(seen) + least
            return shifted if len(used) == len(seen) else (np.cumsum(seen) - 1)[shifted], used
        if len(array) >= _HASHED_ROWS and array.dtype.isnative:
            return _hashed(np.ascontiguousarray(array))
    used, codes = np.unique(array, return_inverse=True)
    return codes, used


def _hashed(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import pyarrow as pa

    kind = pa.from_numpy_dtype(integers.dtype)
    array = pa.Array.from_buffers(kind, len(integers), [None, pa.py_buffer(integers)])
    coded = array.dictionary_encode()
    used, ranks = np.unique(arrow_numbers(coded.dictionary), return_inverse=True)
    return ranks[arrow_numbers(coded.indices)], used


def factorise_objects(objects: Sequence[Hashable]) -> Coded:
    """As `factorise`, in the order of appearance. TypeError if one of them cannot be hashed."""
    distinct = list(dict.fromkeys(objects))
    if len(distinct) == len(objects):
        return np.arange(len(objects)), distinct
    codes = dict(zip(distinct, range(len(distinct)), strict=True))
    return np.fromiter(map(codes.__getitem__, objects), np.intp, len(objects)), distinct


def looked_up(codes: np.ndarray, values: Sequence[Any], missing: float = np.nan) -> np.ndarray:
    """The value that each code stands for, and `missing` for the code -1."""
    return np.array([*values, missing])[codes]


def as_objects(array: np.ndarray) -> list[Any]:
    """Python values, but for narrow floats, whose labels depend on their width."""
    return list(array) if array.dtype in (np.float16, np.float32) else array.tolist()


def arrow_numbers(array: Any, missing: float = np.nan) -> np.ndarray:
    """The numbers, or the ticks of times, with `missing` for null. It may be a view.

    It reads the buffers, since Arrow's own conversion imports pandas, which is slow.
    """
    name = str(array.type).replace("halffloat", "half").replace("float", "single")
    dtype = np.int64 if name.startswith(("timestamp", "duration")) else np.dtype(name)
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    numbers: np.ndarray = np.frombuffer(data or b"", dtype, rows.stop if len(array) else 0)[rows]
    if not array.null_count:
        return numbers
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=rows.stop, bitorder="little")
    return np.where(valid[rows].view(bool), numbers, missing)
