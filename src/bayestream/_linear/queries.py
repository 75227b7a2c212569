"""Linear combinations of a model's coefficients and effects, whose distribution is wanted."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bayestream._formula.coding import factorise_objects


class Membership(NamedTuple):
    """Rows' places in one group.

    Attributes:
        codes: Each row's level, or -1 if it is unseen.
        keys: What tells levels apart, the unseen ones too.
        values: What the level's effects multiply, centred.
    """

    codes: np.ndarray
    keys: np.ndarray
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Query:
    """One combination a row.

    Attributes:
        centred: The design's columns.
        members: By each group's place. One that is absent adds nothing.
        hinges: By each curve's place, the columns of the bends that it may take past its ends.
    """

    centred: np.ndarray
    members: Mapping[int, Membership] = field(default_factory=dict)
    hinges: Mapping[int, np.ndarray] = field(default_factory=dict)


def weighted_sum(parts: Iterable[tuple[Query, np.ndarray]]) -> Query:
    """A query whose rows add up to the weighted sum of the rows of others.

    Its first row has all the design's columns, and each level of a group has a row of its own.
    """
    centred: np.ndarray | float = 0.0
    hinges: dict[int, np.ndarray] = {}
    entries: dict[int, list[Membership]] = {}
    for query, weights in parts:
        centred = centred + weights @ query.centred
        for place, columns in query.hinges.items():
            hinges[place] = hinges.get(place, 0.0) + weights @ columns
        for place, (codes, keys, values) in query.members.items():
            entries.setdefault(place, []).append(Membership(codes, keys, weights[:, None] * values))
    levels = {place: _by_level(found) for place, found in entries.items()}
    count = max([1, *(len(found.codes) for found in levels.values())])

    def padded(array: np.ndarray) -> np.ndarray:
        rest = np.zeros((count - len(array), *array.shape[1:]), array.dtype)
        return np.concatenate([array, rest])

    members = {
        place: Membership(padded(codes + 1) - 1, padded(keys), padded(values))
        for place, (codes, keys, values) in levels.items()
    }
    first_rows = {place: padded(columns[None]) for place, columns in hinges.items()}
    return Query(padded(np.atleast_2d(centred)), members, first_rows)


def _by_level(entries: list[Membership]) -> Membership:
    codes, keys, values = map(np.concatenate, zip(*entries, strict=True))
    levels = factorise_objects(keys.tolist())[0]
    firsts = np.unique(levels, return_index=True)[1]
    totals = np.column_stack([np.bincount(levels, column) for column in values.T])
    return Membership(codes[firsts], keys[firsts], totals)
