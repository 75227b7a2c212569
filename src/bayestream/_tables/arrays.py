"""Moving values between Arrow, NumPy and Python by their buffers.

`pyarrow.array`, `pyarrow.scalar` and `to_numpy` each import pandas, which takes longer than
all the rest of a small `fit`.
"""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayestream._formula.coding import LARGEST_EXACT, arrow_numbers


def _bitmap(mask: np.ndarray) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def from_numpy(values: np.ndarray, present: np.ndarray | None = None) -> pa.Array:
    """Numbers or booleans as an Arrow array, null where `present` is false."""
    data = _bitmap(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    validity = None if present is None else _bitmap(present)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def from_texts(cells: Sequence[str | None]) -> pa.Array:
    """Python strings as an Arrow array."""
    encoded = [cell.encode(errors="replace") if cell else b"" for cell in cells]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    present = np.array([cell is not None for cell in cells], dtype=bool)
    buffers = [_bitmap(present), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


def parser_input(data: bytes) -> pa.BufferReader:
    """A copy of the bytes, in Arrow's own memory, for its parsers to read.

    Their threads may let go of the input after the parse has returned. Letting go of Python's
    memory takes the interpreter's lock, which aborts the process if Python is exiting just then.
    """
    buffer = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(buffer).write(data)
    return pa.BufferReader(buffer)


@lru_cache(maxsize=256)
def literal(text: str | None) -> pa.Scalar:
    """One string, as an argument for Arrow's functions."""
    return from_texts([text])[0]


def to_mask(flags: pa.Array) -> np.ndarray:
    """Booleans as a NumPy array, false where null."""
    return arrow_numbers(flags.cast(pa.uint8()), 0).view(bool)


def whole(column: pa.ChunkedArray) -> pa.Array:
    """A table's column in one piece."""
    if column.num_chunks == 0:
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


def is_text(array: pa.Array) -> bool:
    """Whether the array holds plain strings."""
    return array.type == pa.string()


def with_plain_strings(array: pa.Array) -> pa.Array:
    """The array, with Arrow's other types of text as plain strings."""
    is_other_text = pa.types.is_large_string(array.type) or pa.types.is_string_view(array.type)
    return array.cast(pa.string()) if is_other_text else array


def decoded(column: pa.Array) -> pa.Array:
    """The column's values, if it holds codes for them. UUIDs are labels, and so text."""
    if getattr(column.type, "extension_name", None) == "arrow.uuid":
        return from_texts([value and str(value) for value in column.to_pylist()])
    is_coded = pa.types.is_dictionary(column.type)
    return with_plain_strings(column.dictionary_decode()) if is_coded else column


def characters(text: pa.Array) -> bytes:
    """The bytes of all the cells, end to end: a quick way to rule a character out."""
    if text.null_count == len(text):
        return b""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, text.offset + len(text) + 1)
    return data[int(bounds[text.offset]) : int(bounds[-1])].to_pybytes()


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells contain the regular expression, in any letter case."""
    return to_mask(pc.match_substring_regex(text, pattern, ignore_case=True))


_value_set = lru_cache(maxsize=32)(from_texts)


def is_among(text: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    """Which of the cells are one of the words, exactly."""
    return to_mask(pc.is_in(text, value_set=_value_set(words)))


def is_empty(column: pa.Array) -> np.ndarray:
    """Which cells hold nothing but spaces."""
    empty = to_mask(column.is_null())
    return empty | is_among(pc.utf8_trim_whitespace(column), ("",)) if is_text(column) else empty


def nulled(cells: pa.Array, mask: np.ndarray) -> pa.Array:
    """The cells, null where the mask is true."""
    return cells.take(from_numpy(np.arange(len(cells)), ~mask)) if mask.any() else cells


def respelled(text: pa.Array, words: Mapping[str, str]) -> pa.Array:
    """The cells, with each that is one of the words replaced by that word's value."""
    found = pc.index_in(text, from_texts(list(words)))
    return pc.coalesce(from_texts(list(words.values())).take(found), text)


def distinct(text: pa.Array) -> tuple[list[str], np.ndarray]:
    """The different cells in order of appearance, and each row's place among them (-1: null)."""
    encoded = text.dictionary_encode()
    return encoded.dictionary.to_pylist(), arrow_numbers(encoded.indices, -1)


def try_cast(array: pa.Array, target: pa.DataType) -> pa.Array | None:
    """The array in another type, or None if a value does not fit it."""
    try:
        return array.cast(target)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def as_text(column: pa.Array) -> pa.Array:
    """Values of any type as text. Lists and structures become JSON."""
    if is_text(column):
        return column
    text = None if pa.types.is_nested(column.type) else try_cast(column, pa.string())
    if text is not None and not pa.types.is_duration(column.type):
        return text
    spell = as_json if pa.types.is_nested(column.type) else str
    return from_texts([None if value is None else spell(value) for value in column.to_pylist()])


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def column_of(values: Sequence[str | float | bool | None]) -> pa.Array:
    """Python values as an array of their one type, or as text if they have several."""
    types = {type(value) for value in values if value is not None}
    present = np.array([value is not None for value in values], dtype=bool)
    is_typed = types == {bool} or (types and types <= {int, float})
    if is_typed and all(abs(value) <= LARGEST_EXACT for value in values if isinstance(value, int)):
        return from_numpy(np.array([False if v is None else v for v in values]), present)
    return from_texts([v if v is None or isinstance(v, str) else _as_cell(v) for v in values])


def _as_cell(value: float | bool) -> str:
    """A true number among text. 2.125 gets a fourth decimal, so as never to be read as 2125."""
    text = as_json(value)
    return text + "0" if text[-4:-3] == "." and text[-3:].isdecimal() else text
