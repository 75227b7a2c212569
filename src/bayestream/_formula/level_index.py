"""The levels of a group, numbered as they arrive, so that a new one costs the same however many."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from bayestream._core import container, undo
from bayestream._core.schema import ListOf, read_json
from bayestream._formula.coding import factorise
from bayestream._formula.values import float32_label, level_order

# A float32 that has been through a Python float has many digits: 0.1 becomes 0.10000000149011612.
_LONG_FRACTION = re.compile(r"-?\d+\.\d{7,}(e-\d+)?")


class Labels(NamedTuple):
    """Each row's position in `labels`, or -1 if it has none. Not every label need have a row."""

    codes: np.ndarray
    labels: Sequence[str]


class LevelIndex:
    """Gives each label a code that never changes. A call that fails takes its new levels back.

    Attributes:
        labels: In the order of their codes.
    """

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self.labels = list(labels)
        self._codes = {label: code for code, label in enumerate(self.labels)}

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __contains__(self, label: object) -> bool:
        return label in self._codes

    def code(self, label: str) -> int:
        """The label's code, or -1 if it is unseen."""
        return self._codes.get(label, -1)

    def find(self, rows: Labels) -> np.ndarray:
        """Each row's code, or -1 if its level is unseen."""
        return self._translate(rows.codes, rows.labels, adding=False)

    def add(self, rows: Labels, where: np.ndarray | None = None) -> np.ndarray:
        """Take on the levels of the rows, or of those chosen. Returns their codes, or else -1."""
        codes = rows.codes if where is None else np.where(where, rows.codes, -1)
        return self._translate(codes, rows.labels, adding=True)

    def absorb(self, other: "LevelIndex") -> np.ndarray:
        """Take on another's levels, and return the code that each of them has here."""
        return self._look_up(other.labels, adding=True)

    def _translate(self, codes: np.ndarray, labels: Sequence[str], adding: bool) -> np.ndarray:
        # A few rows of a large table share all its labels, and must not pay for them.
        compact, used = factorise(codes)
        blank = bool(used) and used[0] < 0
        found = self._look_up([labels[code] for code in used[blank:]], adding)
        return (np.append(-1, found) if blank else found)[compact]

    def _look_up(self, labels: Sequence[str], adding: bool) -> np.ndarray:
        found = np.fromiter(map(self._codes.get, labels, repeat(-1)), np.intp, len(labels))
        for position in np.flatnonzero(found < 0).tolist() if self._codes else ():
            if "." in (label := labels[position]):
                short = _LONG_FRACTION.sub(lambda part: float32_label(float(part[0])), label)
                found[position] = self.code(short)
        if adding and len(unseen := np.flatnonzero(found < 0)):
            asked = [labels[position] for position in unseen.tolist()]
            new, start = list(dict.fromkeys(asked)), len(self)
            undo.on_failure(partial(self._truncate, start))
            self.labels += new
            self._codes.update(zip(new, range(start, len(self)), strict=True))
            found[unseen] = list(map(self._codes.__getitem__, asked))
        return found

    def _truncate(self, count: int) -> None:
        for label in self.labels[count:]:
            self._codes.pop(label, None)
        del self.labels[count:]

    def order(self) -> np.ndarray:
        """The codes in the order in which levels are shown: numbers by value, and then text."""
        keys = list(map(level_order, self.labels))
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)

    def copy(self) -> "LevelIndex":
        twin = LevelIndex()
        # Copying a dict hashes nothing again.
        twin.labels, twin._codes = self.labels.copy(), self._codes.copy()
        return twin

    def to_array(self) -> np.ndarray:
        return container.json_as_array(self.labels)

    @classmethod
    def from_array(cls, array: np.ndarray) -> "LevelIndex":
        return cls(read_json(ListOf(str, distinct=True), array, "list of a group's levels"))
