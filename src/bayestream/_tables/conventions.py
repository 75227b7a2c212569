"""How cells are spelled: missing values, the decimal mark, and the order of day and month.

A column starts with every convention possible. Each cell rules out those under which it makes no
sense. The column can be read as soon as the conventions that remain agree on its cells.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from bayestream._tables.arrays import is_among, nulled

DECIMAL_MARKS = (".", ",")
DATE_ORDERS = ("dmy", "mdy", "ymd")
# After a date, 08:00-10:00 is a range, or a time with its offset. On a stopwatch, 1:03 has minutes.
CLOCK_STYLES = RANGES, OFFSETS, STOPWATCH = "ranges", "offsets", "stopwatch"

Reading = Callable[[str, str], object]
"""The value of a cell under a convention, or None if it has none."""

# White space, and what fixed-width exports and web pages leave unseen around a value.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\ufeff\u200b\u200e\u200f"
# Compared in lower case. These mean "missing" among labels too.
LABEL_MARKERS = (
    *("na", "n/a", "n.a.", "n.a", "#n/a", "#na", "<na>", "nan", "null", "(null)", "\\n"),
    *("?", "--", "(blank)", "#value!", "#div/0!", "#num!", "#ref!", "#name?", "#null!"),
)
# Among labels, `None` or `-` may well be a level; among numbers and dates it cannot be.
QUANTITY_MARKERS = (
    *LABEL_MARKERS,
    *("none", "nil", "missing", "unknown", "undefined", "nat", "n/d", "n.d.", "-nan"),
    *("-", "–", "—", "---", ".", "..", "...", "…", ":", "0000-00-00"),
)


@dataclass
class Spellings:
    """What a file's columns have shown of how they are written, each by column name."""

    decimal_marks: dict[str, list[str]] = field(default_factory=dict)
    date_orders: dict[str, list[str]] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)
    guessed_categories: list[str] = field(default_factory=list)
    durations: list[str] = field(default_factory=list)
    clock_styles: dict[str, str] = field(default_factory=dict)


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


def without_markers(
    text: pa.Array, given: tuple[str, ...], usual: tuple[str, ...] = QUANTITY_MARKERS
) -> pa.Array:
    """The cells trimmed, and null where they are empty or a marker.

    The usual markers count in any letter case, and those that the user has given as written.
    """
    text = pc.utf8_trim(text, _PADDING)
    missing = is_among(text, ("", *(marker.strip() for marker in given)))
    if usual:
        missing = missing | is_among(pc.ascii_lower(text), usual)
    return nulled(text, missing)
