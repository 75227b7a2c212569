"""Packages that are installed only with an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from bayestream._core.errors import Error


class MissingExtraError(Error, ImportError):
    """A package is not installed. The message says how to get it."""


@contextmanager
def importing(
    extra: str, need: str, raising: type[Exception] = MissingExtraError
) -> Iterator[None]:
    """Say what is needed, and how to install it, if an import in the block fails."""
    try:
        yield
    except ImportError as error:
        advice = f'In a clone of bayestream, run: pip install ".[{extra}]"'
        raise raising(f"{need}. {advice}") from error
