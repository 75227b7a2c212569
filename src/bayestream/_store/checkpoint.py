"""A model with its hosts' progress, in one file, so that the two commit as one."""

import os
from collections.abc import Mapping
from typing import Any

from bayestream._core import container
from bayestream._core.files import PRIVATE, atomic_write
from bayestream._models import interface
from bayestream._models.base import HEADER_KEYS, Model


def progress_in(header: Mapping[str, Any]) -> dict[str, Any]:
    """What hosts have noted in a file's header, each under its own name."""
    return {name: note for name, note in header.items() if name not in {*HEADER_KEYS, "version"}}


def pack(
    model: Model, progress: Mapping[str, Any], arrays: container.Arrays | None = None
) -> bytes:
    """The model's file in the current format, with hosts' notes and any arrays of theirs.

    A host passes on the other hosts' notes with its own. Without them, those hosts would learn the
    same rows again.
    """
    header, state = interface.contents(model)
    return container.pack({**header, **progress}, state | (arrays or {}))


def write(path: str | os.PathLike[str], packed: bytes, mode: int = PRIVATE) -> None:
    """Replace the file, durably, or leave it as it was."""
    try:
        with atomic_write(path, mode) as file:
            file.write(packed)
    except OSError as error:
        if error.errno is None:
            raise
        # The system's own message would name the temporary file.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
