"""Rows for a copy of a model to learn, with a stop for each panel or frame."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from bayestream._core.errors import DataError, SettingError
from bayestream._core.renumbering import renumbering_rows
from bayestream._formula.rows import read_weights
from bayestream._formula.table import as_table


class TrainingRows:
    """A table, with any targets and weights that were given apart from it."""

    def __init__(self, data: Any, y: Any = None, weight: Any = None) -> None:
        self.table = as_table(data)
        if not len(self.table):
            raise DataError("There are no rows to draw.")
        self.y = None if y is None else self.table.beside("y", y)
        # A name stays a name, so that a `.` in the formula leaves its column out.
        self._weight: Any = weight if isinstance(weight, str) else read_weights(self.table, weight)

    def __len__(self) -> int:
        return len(self.table)

    @contextmanager
    def part(self, start: int, stop: int) -> Iterator[tuple[Any, Any]]:
        """Some rows and their targets. An error names a row by its place in the whole."""
        rows = slice(start, stop)
        with renumbering_rows(lambda row: start + row):
            yield self.table.take(rows), None if self.y is None else self.y.take(rows)

    def learners(self, model: Any, stops: Sequence[int]) -> Iterator[Any]:
        """One copy of the model, each time that it has learned the rows before a stop."""
        learner = copy.deepcopy(model)
        for start, stop in pairwise([0, *stops]):
            if stop > start:
                weight = self._weight
                weight = weight if isinstance(weight, str) else weight.take(slice(start, stop))
                with self.part(start, stop) as (table, y):
                    learner.learn(table, y, weight=weight)
            yield learner


def schedule(rows: int, count: int) -> list[int]:
    """At most `count` stops that end at `rows`: after each early row, then by a steady ratio."""
    stops = [1] if count > 1 else [rows]
    while stops[-1] < rows:
        ratio = (rows / stops[-1]) ** (1 / (count - len(stops)))
        stops.append(max(stops[-1] + 1, round(stops[-1] * ratio)))
    return stops


def checked_stops(after: Any, rows: int, most: int) -> list[int]:
    """The counts of rows that the user asked for, in rising order."""
    stops = list(after) if np.iterable(after) else [after]
    for stop in stops:
        if not isinstance(stop, Integral) or not 0 <= int(stop) <= rows:
            raise SettingError(
                f"after counts rows, from 0 to the {rows:,} of the data; got {stop!r:.80}."
            )
    if not 1 <= len(set(stops)) <= most:
        raise SettingError(f"after has from 1 to {most:,} counts of rows; got {len(stops):,}.")
    return sorted(set(map(int, stops)))
