"""Files that are replaced whole or not at all, and that survive a power cut."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from bayestream._core import schema
from bayestream._core.errors import FormatError

# The mode of a new file that holds users' rows. Most models keep some rows as they came.
PRIVATE = 0o600


def sync(descriptor: int) -> None:
    """Put what was written on the disk itself, so that it survives a power cut."""
    if sys.platform == "darwin":
        import fcntl

        # There fsync leaves it in the drive's cache. Some file systems can do no more than that.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


@contextmanager
def atomic_write(path: str | os.PathLike[str], mode: int = 0o666) -> Iterator[BinaryIO]:
    """A file that replaces `path`, durably, only if the block ends without an error.

    A new file has `mode`, less the umask. One that is replaced keeps its own mode and group.
    """
    if Path(path).exists() and not Path(path).is_file():
        # A device or a pipe, such as /dev/stdout, can be written to but must not be replaced.
        with Path(path).open("wb") as file:
            yield file
        return
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        opener = partial(os.open, mode=PRIVATE if target.exists() else mode)
        with open(draft, "xb", opener=opener) as file:
            if target.exists():
                _copy_access(target, draft)
            yield file
            file.flush()
            sync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename == str(draft):
            error.filename = os.fspath(path)
        raise
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":
        # The rename is itself durable only once the folder is.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            sync(folder)
        except OSError as error:
            # Some network and container mounts cannot sync a folder. The file is in place.
            if error.errno not in (errno.EINVAL, errno.EBADF, errno.ENOTSUP):
                raise
        finally:
            os.close(folder)


def _copy_access(target: Path, draft: Path) -> None:
    if os.name == "posix":
        # Only a member of the group may give a file to it.
        with suppress(OSError):
            os.chown(draft, -1, target.stat().st_gid)
    shutil.copymode(target, draft)


@contextmanager
def opening(path: str | os.PathLike[str]) -> Iterator[None]:
    """Whatever goes wrong in taking up what a file holds is a `FormatError` that names it."""
    try:
        with schema.opening():
            yield
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None
