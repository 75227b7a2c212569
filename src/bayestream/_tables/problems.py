"""Errors and warnings that say where in a file they arose."""

from collections.abc import Iterable

from bayestream._core.errors import DataWarning, Error
from bayestream._core.warning import warn

STANDARD_INPUT = "-"
# Enough of a cell to recognise it, without flooding the terminal.
_LONGEST_QUOTE = 60


class FileError(Error, ValueError):
    """A file cannot be read or written as it is.

    Attributes:
        cause: What is wrong, without its place.
        source: The file's name.
        row: The row as a spreadsheet numbers it, from 1 and counting the header, if there is one.
        column: The column at fault, if there is one.
        cell: The text that could not be read as its column's kind, if that is the fault.
    """

    def __init__(
        self,
        cause: str,
        source: str,
        row: int | None = None,
        column: str | None = None,
        cell: str | None = None,
    ) -> None:
        super().__init__(cause, source, row, column)
        self.cause, self.source, self.row, self.column = cause, source, row, column
        self.cell = cell

    def __str__(self) -> str:
        return f"{place(self.source, self.row, self.column)}: {self.cause}"

    @property
    def is_about_a_row(self) -> bool:
        """Whether some row is at fault, so that the others could be read without it."""
        return self.row is not None or self.column is not None


class LayoutError(FileError):
    """The input is not laid out as one table. Its row is where that shows."""

    is_about_a_row = False


class AmbiguityError(FileError):
    """A cell can be read in two ways. Later rows may tell which: see `Converter`."""

    is_about_a_row = False


class AmbiguousDateError(AmbiguityError):
    """It is the order of day and month that is in doubt, and not the decimal mark."""


def name_of(path: str) -> str:
    """What messages call an input."""
    return "standard input" if path == STANDARD_INPUT else path


def names_of(paths: Iterable[str]) -> str:
    """What messages call several inputs together."""
    return ", ".join(map(name_of, paths))


def place(source: str, row: int | None = None, column: str | None = None) -> str:
    """A place in a file, in words."""
    parts = [source] + ([] if row is None else [f"row {row}"])
    return ", ".join(parts + ([] if column is None else [f"column {column!r}"]))


def excerpt(cell: str) -> str:
    """A cell for a message: shortened, and with control characters spelled out."""
    return repr(cell if len(cell) <= _LONGEST_QUOTE else cell[:_LONGEST_QUOTE] + "…")


def not_text(source: str, row: int | None = None, encoding: str | None = None) -> FileError:
    """The error for bytes that are not in the expected encoding."""
    expected = f"{encoding} text" if encoding else "UTF-8 text, nor in any --encoding given"
    return FileError(
        f"this is not {expected}. Name its encoding with --encoding: cp1252 is usual for "
        'a CSV file from Windows, and utf-16 for "Unicode text".',
        source,
        row,
    )


class FileWarning(DataWarning):
    """Something about the way that a file was read deserves a look."""


class Remarks:
    """Warns once of each topic, however many rows share it."""

    def __init__(self) -> None:
        self._topics: set[str] = set()

    def warn(self, topic: str, where: str, message: str) -> None:
        """Give the warning, unless one on this topic has been given."""
        if topic not in self._topics:
            self._topics.add(topic)
            warn(f"{where}: {message}", FileWarning)
