"""Each row's cluster as a number that every process agrees on, so that shards can merge."""

import math
import re
import zlib

import numpy as np

from bayestream._formula.columns import Column
from bayestream._formula.kinds import Kind

_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
# Up to here, a whole number and its label are one in any type of column.
_LARGEST_WHOLE = {"i": 10**18, "u": 10**18, "f": 2**53}
# Keeps the checksums of text apart from the whole numbers, which have at most 18 digits.
_TEXT = 2**62
_BITS = 52
# Numbers that stay in the cache through all the steps of a hash.
_AT_ONCE = 2**14


def hashed(column: Column) -> np.ndarray:
    """A whole number under 2⁵² for each row's label, or NaN. `7`, `7.0` and `"7"` get the same.

    Saved models depend on these numbers, so they must never change.
    """
    if _holds_whole_numbers(column):
        return scrambled(column.array)
    codes, labels = column.levels()
    numbers = scrambled(np.fromiter(map(_number_of, labels), np.int64, len(labels)))
    numbers[[at for at, label in enumerate(labels) if label is None]] = math.nan
    return np.append(numbers, math.nan)[codes]


def _holds_whole_numbers(column: Column) -> bool:
    array, largest = column.array, _LARGEST_WHOLE.get(column.array.dtype.kind)
    if column.distinct is not None or column.declared is Kind.DATE or largest is None:
        return False
    is_in_range = -largest < float(array.min(initial=0)) and float(array.max(initial=0)) < largest
    return is_in_range and (array.dtype.kind != "f" or bool((array == np.rint(array)).all()))


def _number_of(label: str | None) -> int:
    if label is None or _WHOLE_NUMBER.fullmatch(label):
        return int(label or 0)
    return _TEXT + zlib.crc32(label.encode(errors="surrogatepass"))


def scrambled(integers: np.ndarray) -> np.ndarray:
    """The top bits of SplitMix64's output (Steele, Lea and Flood, 2014)."""
    numbers = np.empty(len(integers))
    for start in range(0, len(integers), _AT_ONCE):
        bits = integers[start : start + _AT_ONCE].astype(np.int64).view(np.uint64)
        bits += np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits ^= bits >> np.uint64(shift)
            bits *= np.uint64(multiplier)
        bits ^= bits >> np.uint64(31)
        numbers[start : start + _AT_ONCE] = (bits >> np.uint64(64 - _BITS)).view(np.int64)
    return numbers
