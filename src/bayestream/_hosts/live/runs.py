"""Runs of alerts: a faulty reading is left out, until so many come that the change is real."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bayestream._core import undo
from bayestream._core.schema import require
from bayestream._formula.table import Table
from bayestream._models.per_key.keys import RowKeys, parts_of

Key = tuple[str | None, ...]


def keys_of(table: Table, columns: Sequence[str]) -> tuple[np.ndarray, list[Key]]:
    """For each row, its key's place among the keys; and those. The last is for rows with none."""
    if not columns:
        return np.zeros(len(table), np.intp), [()]
    labels, codes = RowKeys.of(table, columns)
    keys: list[Key] = [*map(parts_of, labels), (None,) * len(columns)]
    return codes % len(keys), keys


class Runs:
    """How many alerts in a row each key has had, for the keys whose last outcome was one."""

    def __init__(self, saved: Sequence[Any] = ()) -> None:
        self._lengths: dict[Key, int] = {tuple(key): length for *key, length in saved}
        require(all(type(one) is int and one > 0 for one in self._lengths.values()), "a run is bad")

    def as_json(self) -> list[Any]:
        return [[*key, length] for key, length in self._lengths.items()]

    def extend(self, codes: np.ndarray, keys: list[Key], is_alert: np.ndarray) -> np.ndarray:
        """Count scored rows in order, and return each one's place in its run: 0 if no alert."""
        lengths, places = self._lengths, np.zeros(len(codes), np.int64)
        running = [code for code in np.unique(codes).tolist() if keys[code] in lengths]
        # A row that is no alert matters only to a key that may have a run for it to end.
        rows = np.flatnonzero(np.isin(codes, np.append(codes[is_alert], running)))
        touched = {keys[code] for code in np.unique(codes[rows]).tolist()}
        undo.on_failure(partial(self._reset, {key: lengths.get(key) for key in touched}))
        for row, code, alerts in zip(
            *(a.tolist() for a in (rows, codes[rows], is_alert[rows])), strict=True
        ):
            if alerts:
                places[row] = lengths[keys[code]] = lengths.get(keys[code], 0) + 1
            else:
                lengths.pop(keys[code], None)
        return places

    def _reset(self, before: dict[Key, int | None]) -> None:
        for key, length in before.items():
            self._lengths.pop(key, None)
            if length:
                self._lengths[key] = length
