"""Telling which convention a column follows: its decimal mark, or its order of day and month.

A column starts with every convention possible. Each cell rules out those under which it makes no
sense. The column can be read as soon as the conventions that remain agree on its cells.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")

Reading = Callable[[str, str], object]
"""The value of a cell under a convention, or None if it has none."""


@dataclass
class Spellings:
    """What a file's columns have shown of how they are written, each by column name."""

    decimal_marks: dict[str, list[str]] = field(default_factory=dict)
    date_orders: dict[str, list[str]] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)
    guessed_categories: list[str] = field(default_factory=list)
    durations: list[str] = field(default_factory=list)


def narrowed(cells: Iterable[str], possible: Sequence[str], read: Reading) -> list[str]:
    """The conventions that the cells leave possible. A cell that fits none says nothing."""
    remaining = list(possible)
    for cell in cells:
        if len(remaining) == 1:
            break
        remaining = [one for one in remaining if read(cell, one) is not None] or remaining
    return remaining


def first_ambiguous(cells: Sequence[str], possible: Sequence[str], read: Reading) -> int | None:
    """The position of the first cell on which the conventions disagree, if there is one."""
    if len(possible) > 1:
        for position, cell in enumerate(cells):
            if len({read(cell, one) for one in possible}) > 1:
                return position
    return None
