"""The container of a model file: safetensors, with a JSON header and a closing checksum.

docs/model-format.md describes it for readers in other languages.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from bayestream._core.errors import FormatError

VERSION = 3

Arrays: TypeAlias = dict[str, np.ndarray]

_KEY = "bayestream"
# Bytes are laid out last, and among them by name, so this tensor ends the file.
_CHECKSUM = "~sha256"
_CHECKSUM_BYTES = 32
_LENGTH_BYTES = 8
# Every model file has this just after the length of its header.
OPENING = b'{"__metadata__":{"bayestream":'
OPENING_BYTES = _LENGTH_BYTES + len(OPENING)


def pieces(header: Mapping[str, Any], arrays: Arrays) -> list[Any]:
    """The bytes of a model file, in pieces. Arrays hold floats, integers or bytes.

    The library's own writer makes three copies of the arrays, which a large model has no room for.
    """
    text = json.dumps({"version": VERSION, **header}, allow_nan=False, separators=(",", ":"))
    tensors = arrays | {_CHECKSUM: np.zeros(_CHECKSUM_BYTES, dtype=np.uint8)}
    contents: dict[str, Any] = {"__metadata__": {_KEY: text}}
    data, end = [], 0
    # The widest numbers go first, which keeps every array aligned.
    for name in sorted(tensors, key=lambda name: (-tensors[name].itemsize, name)):
        array = np.ascontiguousarray(tensors[name])
        kind, offsets = f"{array.dtype.kind.upper()}{8 * array.itemsize}", [end, end + array.nbytes]
        contents[name] = {"dtype": kind, "shape": array.shape, "data_offsets": offsets}
        data.append(array.reshape(-1).view(np.uint8).data)
        end += array.nbytes
    listing = json.dumps(contents, separators=(",", ":")).encode()
    listing += b" " * (-len(listing) % _LENGTH_BYTES)
    body: list[Any] = [len(listing).to_bytes(_LENGTH_BYTES, "little"), listing, *data[:-1]]
    checksum = hashlib.sha256()
    for piece in body:
        checksum.update(piece)
    return [*body, checksum.digest()]


def pack(header: Mapping[str, Any], arrays: Arrays) -> bytes:
    return b"".join(pieces(header, arrays))


def check_opening(blob: bytes) -> None:
    """Refuse what does not even begin as a model file, which `OPENING_BYTES` are enough to tell."""
    if not blob:
        raise FormatError("The model file is empty.")
    if not OPENING.startswith(blob[_LENGTH_BYTES:OPENING_BYTES]):
        raise FormatError("This is not a bayestream model file.")


def unpack(blob: bytes) -> tuple[dict[str, Any], Arrays]:
    """The header and the arrays of a model file, once it has proved whole."""
    check_opening(blob)
    if hashlib.sha256(memoryview(blob)[:-_CHECKSUM_BYTES]).digest() != blob[-_CHECKSUM_BYTES:]:
        raise FormatError("The model file is truncated or damaged: its checksum does not match.")
    end = _LENGTH_BYTES + int.from_bytes(blob[:_LENGTH_BYTES], "little")
    try:
        header = json.loads(json.loads(blob[_LENGTH_BYTES:end])["__metadata__"][_KEY])
        newer = header["version"] > VERSION
        arrays = {} if newer else safetensors.numpy.load(blob)
    except (ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError) as error:
        raise FormatError(f"The model file is malformed: {error}") from None
    if newer:
        raise FormatError(
            f"The model file has format version {header['version']}, which is newer than this "
            f"release's {VERSION}. Upgrade bayestream to open it."
        )
    arrays.pop(_CHECKSUM, None)
    return header, arrays


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def under(prefix: str, arrays: Arrays) -> Arrays:
    """Those of the arrays that `prefixed` gave, by their former names."""
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def json_as_array(value: Any) -> np.ndarray:
    """JSON as UTF-8 bytes, for what might outgrow the header."""
    return np.frombuffer(json.dumps(value, separators=(",", ":")).encode(), dtype=np.uint8)


def array_as_json(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
