"""What a summary keeps for each level of a group, and for pairs of levels of two."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bayestream._formula.level_index import Labels, LevelIndex
from bayestream._formula.rows import Rows
from bayestream._linear.centring import mean_row
from bayestream._linear.mixed import stacks


@dataclass(frozen=True, eq=False)
class GroupSums:
    """With Z the group's own few columns, each level's sums over its rows. Nothing here changes.

    Attributes:
        index: The levels, in the order of the last axes.
        centres: What each column of Z is measured from. All 0 unless the first is an intercept.
        within: ZᵀWZ, of shape (terms, terms, levels).
        cross: ZᵀW times the summary's columns, of shape (terms, columns, levels).
    """

    index: LevelIndex
    centres: np.ndarray
    within: np.ndarray
    cross: np.ndarray

    @property
    def terms(self) -> int:
        return len(self.within)

    @property
    def levels(self) -> int:
        return int(self.within.shape[-1])

    @property
    def effects(self) -> int:
        return self.terms * self.levels

    @property
    def raw_effects(self) -> np.ndarray:
        """Takes the effects of the centred columns to those of the raw ones."""
        matrix = np.eye(self.terms)
        matrix[0] -= self.centres
        return matrix

    def shift_to(self, centres: np.ndarray) -> np.ndarray:
        """The matrix that Z is multiplied by, to measure it from other centres."""
        shift = np.eye(self.terms)
        shift[0] -= centres - self.centres
        return shift

    def recentred(self, centres: np.ndarray) -> "GroupSums":
        if np.array_equal(centres, self.centres):
            return self
        shift = self.shift_to(centres)
        within, cross = (
            stacks.sandwiched(shift, self.within, shift),
            stacks.left_multiplied(shift.T, self.cross),
        )
        return GroupSums(self.index, centres, within, cross)

    def explained(self) -> np.ndarray:
        """Nearly as much of the summary's cross-products as the levels' effects could explain."""
        typical = np.einsum("aal->a", self.within) / (self.levels or 1)
        # A slope's input that never varies has only rounding for its squares.
        typical += 1e-12 * typical[0] * self.centres**2
        roots, _ = stacks.conditioned(
            np.diag(100 / np.sqrt(np.maximum(typical, 1e-200))), self.within
        )
        parts = stacks.product(roots, self.cross)
        return np.asarray(np.sum([part @ part.T for part in parts], axis=0))

    def scaled(self, factor: float) -> "GroupSums":
        return replace(self, within=factor * self.within, cross=factor * self.cross)

    def plus(self, other: "GroupSums") -> tuple["GroupSums", np.ndarray]:
        """The total of two with the same centres, and where the other's levels are in it."""
        index, places = (
            self.index,
            self.index.find(Labels(np.arange(other.levels), other.index.labels)),
        )
        if (places < 0).any():
            index = index.copy()
            places = index.absorb(other.index)
        totals = []
        for mine, theirs in ((self.within, other.within), (self.cross, other.cross)):
            totals.append(np.zeros((*mine.shape[:2], len(index))))
            totals[-1][:, :, : self.levels] = mine
            totals[-1][:, :, places] += theirs
        return GroupSums(index, self.centres, *totals), places


def effects_matrix(codes: np.ndarray, values: np.ndarray, levels: int) -> Any:
    """The sparse (rows, effects) matrix of a group, whose effects go level by level."""
    count, terms = values.shape
    columns = (codes[:, None] * terms + np.arange(terms)).ravel()
    parts = values.ravel(), columns, np.arange(count + 1) * terms
    return sparse.csr_array(parts, shape=(count, levels * terms))


def for_each_level(matrix: np.ndarray, levels: int) -> Any:
    """A group's small matrix, as one that acts on all its effects."""
    return sparse.kron(sparse.eye_array(levels), matrix, format="csr")


def moved(pair: Any, places: list[np.ndarray], groups: list[GroupSums]) -> Any:
    """The sums of pairs of effects, with the levels of both groups at new places among more."""
    entries = pair.tocoo()
    where = tuple(
        moves[effects // group.terms] * group.terms + effects % group.terms
        for moves, group, effects in zip(places, groups, entries.coords, strict=True)
    )
    return sparse.csr_array((entries.data, where), shape=[group.effects for group in groups])


class GroupAccumulator:
    """One group's sums over the rows of one call."""

    def __init__(self, rows: Rows, place: int, weights: np.ndarray) -> None:
        self.index = LevelIndex()
        # Rows that do not count are lent the first level, and add nothing to it.
        self.codes = np.maximum(self.index.add(rows.group_labels(place), where=weights > 0), 0)
        values = rows.group_values(place)
        self._centres = np.zeros(values.shape[1])
        if rows.design.groups[place].names[0] == "Intercept":
            self._centres[1:] = mean_row(values[:, 1:], weights)
        self.values = values - self._centres
        self._weighted = self.values * weights[:, None]
        self._shape = len(self._centres), len(self.index), rows.design.size + 2
        self._cross: np.ndarray | None = None

    def add(self, rows: slice, matrix: np.ndarray) -> None:
        if self._cross is None:
            self._cross = np.zeros(self._shape)
        codes, levels = self.codes[rows], len(self.index)
        columns = np.ones((len(codes), self._shape[2]))
        columns[:, :-1] = matrix[:, : self._shape[2] - 1]
        present: Any = slice(None)
        if levels > len(codes):
            # The work for a block must not grow with the levels that it lacks.
            present, codes = np.unique(codes, return_inverse=True)
            levels = len(present)
        for cross, weighted in zip(self._cross, self._weighted[rows].T, strict=True):
            cross[present] += effects_matrix(codes, weighted[:, None], levels).T @ columns

    def crossed_with(self, other: "GroupAccumulator") -> Any:
        mine = effects_matrix(self.codes, self._weighted, len(self.index))
        return (mine.T @ effects_matrix(other.codes, other.values, len(other.index))).tocsr()

    def sums(self) -> GroupSums:
        assert self._cross is not None
        within = [
            [np.bincount(self.codes, left * right, len(self.index)) for right in self.values.T]
            for left in self._weighted.T
        ]
        cross = self._cross.swapaxes(1, 2).copy()
        return GroupSums(self.index, self._centres, np.array(within), cross)
