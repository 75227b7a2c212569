"""Where each column of a matrix is, and the linear maps that let a summary change its columns."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayestream._formula.expressions import columns_in
from bayestream._formula.inputs import MISSING
from bayestream._formula.layout import Block, Identity, Levels


@dataclass(frozen=True)
class Conversion:
    """Gives a wider design's columns from a narrower one's, exactly, for the rows it has learned.

    Attributes:
        positions: Where each old column goes unchanged, or -1.
        mixtures: For each smooth whose knots moved: its old columns, its new ones, and the matrix.
        size: How many new columns there are.
    """

    positions: np.ndarray
    mixtures: tuple[tuple[slice, slice, np.ndarray], ...]
    size: int

    def apply(self, array: np.ndarray) -> np.ndarray:
        """Convert along the last axis."""
        result = np.zeros((*array.shape[:-1], self.size))
        kept = self.positions >= 0
        result[..., self.positions[kept]] = array[..., kept]
        for old, new, matrix in self.mixtures:
            result[..., new] = array[..., old] @ matrix
        return result


class ColumnLayout(ABC):
    """Where each column of a matrix is, given its blocks and its categories' levels."""

    levels: Levels

    @cached_property
    @abstractmethod
    def blocks(self) -> tuple[Block, ...]: ...

    @cached_property
    def codes(self) -> dict[str, dict[str, int]]:
        """For each category, the position of each level."""
        return {name: dict(zip(known, itertools.count())) for name, known in self.levels.items()}

    @cached_property
    def block_of(self) -> dict[Identity, Block]:
        return {block.identity: block for block in self.blocks}

    @cached_property
    def starts(self) -> dict[Identity, int]:
        """The first column of each block, in the order of `blocks`."""
        sizes = (block.size(self.levels) for block in self.blocks)
        return dict(zip(self.block_of, itertools.accumulate(sizes, initial=0), strict=False))

    def columns_of(self, identity: Identity) -> np.ndarray:
        """Where a block is in the matrix."""
        return self.starts[identity] + np.arange(self.block_of[identity].size(self.levels))

    @cached_property
    def indicators(self) -> np.ndarray:
        """Whether each column is one for a missing number."""
        flags = np.array([bool(block.indicators) for block in self.blocks], dtype=bool)
        return np.repeat(flags, [block.size(self.levels) for block in self.blocks])

    @cached_property
    def size(self) -> int:
        """The number of columns."""
        return sum(block.size(self.levels) for block in self.blocks)

    @cached_property
    def columns(self) -> list[tuple[Block, tuple[str, ...]]]:
        """Each column of the matrix, as its block and its cell of that."""
        return [(block, cell) for block in self.blocks for cell in block.cells(self.levels)]

    @cached_property
    def positions(self) -> dict[Any, int]:
        """Where each column is, by its block's identity and its cell."""
        return {(block.identity, cell): at for at, (block, cell) in enumerate(self.columns)}

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The coefficients' names, in the order of the matrix."""
        return tuple(block.name(cell) for block, cell in self.columns)

    def levels_in(self, used: np.ndarray) -> dict[str, set[str]]:
        """The levels of each category that these columns, given by a mask, belong to."""
        seen: dict[str, set[str]] = {name: set() for name in self.levels}
        for block, cell in itertools.compress(self.columns, used):
            for name, level in zip(block.categories, cell, strict=False):
                seen[name].add(level)
        return seen

    def conversion_to(self, new: "ColumnLayout") -> Conversion:
        """The exact map from these columns to those of a design that has seen more rows."""
        positions, mixtures = np.full(self.size, -1, dtype=np.intp), []
        for block, start in zip(self.blocks, self.starts.values(), strict=True):
            identity, emerged = _successor(block, new.levels)
            if identity not in new.starts:
                # A surface that `s(.)` has no more room for; or a column that had no values yet.
                continue
            wider = new.block_of[identity]
            if not (wider.categories or wider.knots):
                positions[start] = new.starts[identity]
                continue
            cells = np.zeros(1, dtype=np.intp)
            for name in wider.categories:
                levels = [MISSING] if name in emerged else self.levels[name]
                codes = np.fromiter(map(new.codes[name].__getitem__, levels), np.intp)
                cells = np.add.outer(cells * len(new.levels[name]), codes).ravel()
            before, after = (int(np.prod([k.size for k in one.knots])) for one in (block, wider))
            firsts = new.starts[identity] + cells * after
            if block.knots == wider.knots:
                places = np.add.outer(firsts, np.arange(after)).ravel()
                positions[start : start + len(places)] = places
                continue
            pairs = zip(block.knots, wider.knots, strict=True)
            matrix = reduce(np.kron, [mine.conversion_to(theirs) for mine, theirs in pairs])
            for source, first in zip(itertools.count(start, before), firsts.tolist()):
                mixtures.append(
                    (slice(source, source + before), slice(first, first + after), matrix)
                )
        return Conversion(positions, tuple(mixtures), new.size)

    def positions_in(self, wider: "ColumnLayout") -> np.ndarray:
        """Where each column is in a wider design, in rising order, if that is all that changes.

        A column of unsettled kind that turned out to be a category has no place, and gets -1. It
        has been zero until then.
        """
        return self.conversion_to(wider).positions


def _successor(block: Block, levels: Levels) -> tuple[Identity, set[str]]:
    """The block's identity in a wider design, and the categories that it has only there.

    A column that was always missing may turn out to be a category. Its indicator is then a level.
    """
    emerged = {
        atom: names[0]
        for atom in block.indicators
        if len(names := columns_in(atom.argument)) == 1 and names[0] in levels
    }
    if not emerged:
        return block.identity, set()
    powers = frozenset(pair for pair in block.powers.items() if pair[0] not in emerged)
    return (powers, block.identity[1] | set(emerged.values())), set(emerged.values())
