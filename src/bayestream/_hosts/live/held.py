"""Rows that wait for their actuals, by id, with the oldest first."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from bayestream._core import undo
from bayestream._core.schema import require
from bayestream._hosts.live import arrays
from bayestream._hosts.live.arrays import Columns

NOWHERE = -1
# A row is held with its inputs, the answer that it got, and a sketch of its prediction.
INPUT, ANSWER, SKETCH = "input.", "said.", "sketch."
_LEAST_ROOM = 1024


class Matches(NamedTuple):
    """What became of a batch's ids. A row is known by its serial, which rises as rows come.

    Attributes:
        first: The serial of the batch's first row.
        partners: For each actual, the serial of its held row; `NOWHERE` for all other rows.
        waiting: Which of the batch's own rows are still held at its end.
        gone: The serials of earlier rows that are held no more.
    """

    first: int
    partners: np.ndarray
    waiting: np.ndarray
    gone: np.ndarray

    @property
    def of_earlier(self) -> np.ndarray:
        """The places of the actuals whose rows were held before this batch."""
        return np.flatnonzero((self.partners != NOWHERE) & (self.partners < self.first))


class HeldRows:
    """Columns that grow at the end, and are compacted when they are full.

    A batch is dealt with by `match`, `read` and `settle`, in that order. Inside
    `undo.all_or_nothing`, a failure takes all of that back.

    Attributes:
        next_serial: The serial that the next row gets.
        joined: How many rows have ever met their actuals.
        dropped: How many have gone to make room.
        gone: The serials of the rows that have left, until whoever saves them clears it.
    """

    def __init__(self) -> None:
        self.next_serial = self.joined = self.dropped = 0
        self.gone: list[np.ndarray] = []
        self._serial_of: dict[str | None, int] = {}
        self._serials, self._ids = np.empty(0, np.int64), np.empty(0, object)
        self._is_held = np.empty(0, bool)
        self._columns: Columns = {}
        # Held rows lie from `_oldest` up to `_end`, among some that have left.
        self._oldest = self._end = 0

    def __len__(self) -> int:
        return len(self._serial_of)

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def match(
        self, ids: list[str | None], is_actual: np.ndarray, is_blank: np.ndarray, most: int
    ) -> Matches:
        """Go through a batch in order, holding rows and letting them go.

        Args:
            ids: None for a row that has none.
            is_actual: Which rows have a target. Each other row takes the place of any with its id.
            is_blank: Which rows have no inputs, and so take no other's place.
            most: Past this many rows, the oldest is dropped.
        """
        serial_of, first = self._serial_of, self.next_serial
        serials, waiting = range(first, first + len(ids)), ~is_actual
        partners, left = list[int](), list[int]()
        self._before_change()
        undo.on_failure(partial(self._unmatch, ids, first, partners, left))
        oldest = chain(self._oldest_first(), zip(ids, serials, strict=True))
        may_overflow = len(serial_of) + len(ids) > most
        for name, serial, has_target in zip(ids, serials, is_actual.tolist(), strict=True):
            if has_target:
                partners.append(serial_of.pop(name, NOWHERE))
            elif name is None:
                waiting[serial - first] = False
            elif serial_of.setdefault(name, serial) == serial:
                while may_overflow and len(serial_of) > most:
                    old_id, old_serial = next(oldest)
                    if serial_of.get(old_id) == old_serial:
                        left.append(serial_of.pop(old_id))
                        self.dropped += 1
            elif is_blank[serial - first]:
                waiting[serial - first] = False
            else:
                left.append(serial_of[name])
                serial_of[name] = serial
        found = np.full(len(ids), NOWHERE)
        found[is_actual] = partners
        ended = np.append(found[found != NOWHERE], np.array(left, dtype=np.int64))
        waiting[ended[ended >= first] - first] = False
        self.next_serial += len(ids)
        self.joined += len(ended) - len(left)
        return Matches(first, found, waiting, ended[ended < first])

    def _before_change(self) -> None:
        undo.keep_attributes(self)
        self._columns = dict(self._columns)

    def _oldest_first(self) -> Iterator[tuple[str | None, int]]:
        while self._oldest < self._end:
            if self._is_held[self._oldest]:
                yield self._ids[self._oldest], int(self._serials[self._oldest])
            self._oldest += 1

    def _unmatch(
        self, ids: list[str | None], first: int, partners: list[int], left: list[int]
    ) -> None:
        for name in ids:
            if self._serial_of.get(name, NOWHERE) >= first:
                del self._serial_of[name]
        serials = [serial for serial in partners + left if NOWHERE < serial < first]
        self._serial_of.update(zip(self._ids[self._places(serials)], serials, strict=True))

    def _places(self, serials: np.ndarray | list[int]) -> np.ndarray:
        return np.searchsorted(self._serials[: self._end], serials)

    def read(self, serials: np.ndarray) -> Columns:
        """What was kept with these rows."""
        places = self._places(serials)
        return {name: column[places] for name, column in self._columns.items()}

    def settle(self, matches: Matches, ids: list[str | None], columns: Columns) -> None:
        """Let go of the rows that have left, and keep the columns of those that wait."""
        places = self._places(matches.gone)
        undo.keep_arrays(self._is_held, places)
        self._is_held[places] = False
        undo.on_failure(partial(self.gone.__delitem__, slice(len(self.gone), None)))
        self.gone.append(matches.gone)
        rows = np.flatnonzero(matches.waiting)
        names = np.array(list(compress(ids, matches.waiting.tolist())), dtype=object)
        self._append(matches.first + rows, names, {n: one[rows] for n, one in columns.items()})

    def reserve(self, rows: int) -> None:
        """Make room. Call it before `all_or_nothing`, which would keep the old columns alive."""
        if self._end + rows > len(self._serials):
            self._before_change()
            self._compact(self._held_places(), rows)

    def _append(self, serials: np.ndarray, ids: np.ndarray, columns: Columns) -> None:
        self.reserve(len(serials))
        places = slice(self._end, self._end + len(serials))
        self._serials[places], self._ids[places], self._is_held[places] = serials, ids, True
        stored = self._columns
        for name in stored.keys() - columns.keys():
            stored[name][places] = arrays.missing_like(stored[name], 1)
        for name, column in columns.items():
            if name not in stored:
                stored[name] = arrays.missing_like(column, len(self._serials))
            stored[name] = arrays.put(stored[name], places, column)
        self._end = places.stop

    def _held_places(self, start: int = 0) -> np.ndarray:
        return start + np.flatnonzero(self._is_held[start : self._end])

    def _compact(self, places: np.ndarray, more: int) -> None:
        """Keep just these rows, in this order, with room for more and a share to spare."""
        size = len(places) + more + max(len(places) // 4, _LEAST_ROOM)

        def compacted(array: np.ndarray) -> np.ndarray:
            new = np.empty((size, *array.shape[1:]), array.dtype)
            np.take(array, places, axis=0, out=new[: len(places)], mode="clip")
            return new

        self._serials, self._ids = compacted(self._serials), compacted(self._ids)
        self._is_held = compacted(self._is_held)
        for name in self._columns:
            self._columns[name] = column = compacted(self._columns[name])
            # A change of dtype reads the spare room too, so that is filled. A sketch keeps its
            # dtype, so its room is left unwritten, and then takes no memory.
            if column.ndim == 1:
                column[len(places) :] = arrays.missing_like(column, 1)
        self._oldest, self._end = 0, len(places)

    def since(self, serial: int) -> np.ndarray:
        """The serials of the held rows from this one on."""
        return self._serials[self._held_places(int(self._places([serial])[0]))]

    def among(self, serials: np.ndarray) -> np.ndarray:
        """Those of the serials whose rows are held."""
        places = self._places(serials)
        serials, places = serials[places < self._end], places[places < self._end]
        held: np.ndarray = serials[(self._serials[places] == serials) & self._is_held[places]]
        return held

    def ids_of(self, serials: np.ndarray) -> np.ndarray:
        ids: np.ndarray = self._ids[self._places(serials)]
        return ids

    def restore(self, parts: Iterator[tuple[np.ndarray, np.ndarray, Columns]]) -> None:
        """Fill with saved rows: their serials, ids and columns, a part at a time in any order."""
        for part in parts:
            self._append(*part)
        self._compact(np.argsort(self._serials[: self._end]), 0)
        serials, ids = self._serials[: self._end].tolist(), self._ids[: self._end].tolist()
        self._serial_of = dict(zip(ids, serials, strict=True))
        require(len(self) == self._end, "an id is held twice")
        require(np.diff(self._serials[: self._end]) > 0, "a serial is used twice")
