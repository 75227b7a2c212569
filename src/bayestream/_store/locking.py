"""One writer for each model file.

The lock is the operating system's, so it ends with its process, however that ends. It is on a
hidden file beside the model, because the model's own file is replaced at every save.
"""

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayestream._core.errors import Error

# Time for a process that is ending, or that only looks at the lock, to let go.
_TIMEOUT_SECONDS = 1.0


class InUseError(Error):
    """Another process is writing the model."""


def _lock_file(model: Path) -> Path:
    target = model.resolve()
    return target.with_name(f".{target.name}.lock")


@contextmanager
def _locked(model: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        held = FileLock(_lock_file(model)).acquire(timeout=_TIMEOUT_SECONDS)
    except Timeout:
        raise InUseError(
            f"{model} is in use: another bayestream stream or serve is writing it, and a model "
            "has one writer at a time. Stop that process, or choose another file."
        ) from None
    with held:
        yield


@contextmanager
def sole_writer(model: Path) -> Iterator[None]:
    """Be the only writer of the model, which need not exist yet, or raise `InUseError`."""
    with _locked(model):
        # A writer that was killed while saving has left the draft of `atomic_write` behind.
        target = model.resolve()
        for draft in target.parent.glob(f".{glob.escape(target.name)}.{'[0-9a-f]' * 8}.tmp"):
            draft.unlink(missing_ok=True)
        yield


def refuse_if_held(model: Path) -> None:
    """Raise `InUseError` if a live process is the model's writer. This creates no file."""
    if _lock_file(model).exists():
        with _locked(model):
            pass
