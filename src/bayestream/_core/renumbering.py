"""Errors about some of a table's rows, restated for the whole table.

This is apart from `errors`, which kernels import, so that a change here recompiles nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bayestream._core.errors import DataError


@contextmanager
def renumbering_rows(position: Callable[[int], int | None]) -> Iterator[None]:
    """Have a `DataError` name its row by its position in the user's table; None if it has none."""
    try:
        yield
    except DataError as error:
        if error.row is None or (row := position(error.row)) == error.row:
            raise
        raise error.at(row) from None
