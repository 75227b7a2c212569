"""Models from their files, bytes and pickles."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bayestream._core import container, schema
from bayestream._core.errors import FormatError
from bayestream._core.files import opening
from bayestream._models.registry import model_class


def model_from(header: dict[str, Any], arrays: container.Arrays, likelihood: Any = None) -> Any:
    """The model that an unpacked file describes. Keys of the header that it does not know stay."""
    with schema.opening():
        model = model_class(header["kind"])._from_settings(header["settings"], likelihood)
        model._restore(header, arrays)
    return model


def from_bytes(blob: bytes, *, likelihood: Callable[..., Any] | None = None) -> Any:
    """The model that `to_bytes` wrote. Loading runs no code.

    Args:
        blob: The bytes.
        likelihood: For a `Grid` with your own likelihood, that function again.

    Raises:
        FormatError: The bytes are truncated, damaged, from a newer release or not a model.
    """
    if not isinstance(blob, bytes | bytearray | memoryview):
        raise FormatError(f"Expected the bytes of a model, but got {type(blob).__name__}.")
    return model_from(*container.unpack(bytes(blob)), likelihood)


# Pickles name this function, and only its public name is sure to last.
from_bytes.__module__ = "bayestream"


def unpickler(kind: type) -> Callable[[bytes], Any]:
    """What a pickle calls to open the bytes of a model of this class."""
    is_ours = kind.__module__.startswith("bayestream.")
    return from_bytes if is_ours else partial(_from_bytes_of, kind)


def _from_bytes_of(_: type, blob: bytes) -> Any:
    """Unpickling the class has imported its module, which registers it."""
    return from_bytes(blob)


def load(path: str | os.PathLike[str], *, likelihood: Callable[..., Any] | None = None) -> Any:
    """The model that `save` wrote; otherwise as `from_bytes`."""
    with opening(path), Path(path).open("rb") as file:
        # A large data file given by mistake is refused unread.
        start = file.read(container.OPENING_BYTES)
        container.check_opening(start)
        return model_from(*container.unpack(start + file.read()), likelihood)
