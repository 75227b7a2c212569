"""Linear maps between the columns of designs, which let a summary change without its rows."""

import itertools
from dataclasses import dataclass
from functools import reduce

import numpy as np

from bayestream._formula.expressions import Atom, columns_in
from bayestream._formula.inputs import MISSING
from bayestream._formula.layout import Block, ColumnLayout, Identity, indicator_of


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

    def matrix(self) -> np.ndarray:
        return self.apply(np.eye(len(self.positions)))


def conversion(old: ColumnLayout, new: ColumnLayout) -> Conversion:
    positions, mixtures = np.full(old.size, -1, dtype=np.intp), []
    for block, start in zip(old.blocks, old.starts.values(), strict=True):
        identity, emerged = _successor(block, new)
        if identity not in new.starts:
            # A surface that `s(.)` has no more room for; or a column that had no values yet.
            continue
        wider = new.block_of[identity]
        if not (wider.categories or wider.knots):
            positions[start] = new.starts[identity]
            continue
        codes = [
            [new.codes[name][MISSING]] if name in emerged else _recoded(name, old, new)
            for name in wider.categories
        ]
        cells = np.zeros(1, dtype=np.intp)
        for name, known in zip(wider.categories, codes, strict=True):
            cells = np.add.outer(cells * len(new.levels[name]), np.array(known, np.intp)).ravel()
        before, after = (int(np.prod([k.size for k in one.knots])) for one in (block, wider))
        firsts = new.starts[identity] + cells * after
        if block.knots == wider.knots:
            places = np.add.outer(firsts, np.arange(after)).ravel()
            positions[start : start + len(places)] = places
            continue
        pairs = zip(block.knots, wider.knots, strict=True)
        matrix = reduce(np.kron, [mine.conversion_to(theirs) for mine, theirs in pairs])
        for source, first in zip(itertools.count(start, before), firsts.tolist()):
            mixtures.append((slice(source, source + before), slice(first, first + after), matrix))
    return Conversion(positions, tuple(mixtures), new.size)


def _recoded(name: str, old: ColumnLayout, new: ColumnLayout) -> list[int]:
    return list(map(new.codes[name].__getitem__, old.levels[name]))


def _successor(block: Block, new: ColumnLayout) -> tuple[Identity, set[str]]:
    """The block's identity in a wider design, and the categories that it has only there.

    A column that was always missing may turn out to be a category. Its indicator is then a level.
    """
    emerged = {
        atom: names[0]
        for atom in block.indicators
        if len(names := columns_in(atom.argument)) == 1 and names[0] in new.levels
    }
    if not emerged:
        return block.identity, set()
    powers = frozenset(pair for pair in block.powers.items() if pair[0] not in emerged)
    return (powers, block.identity[1] | set(emerged.values())), set(emerged.values())


def mean_filling(
    design: ColumnLayout, gaps: frozenset[str], sums: np.ndarray, weight: float
) -> np.ndarray | None:
    """The matrix F for which `X @ F` has each missing number at the mean of those present.

    In X it is 0, which means nothing if the origin is arbitrary, so a prior belongs on `X @ F`.

    Args:
        design: That of X.
        gaps: The columns that have lacked a value.
        sums: The weighted sum of each column of X.
        weight: The rows' total weight.

    Returns:
        None if nothing needs filling.
    """
    means: dict[Atom, tuple[Atom, float]] = {}
    for atom in {atom for block in design.blocks for atom in block.powers if atom.shape == "plain"}:
        indicator = indicator_of(atom.argument, gaps)
        own, absent = (
            design.starts.get(Block(((a, 1),)).identity) for a in (atom, indicator or atom)
        )
        if indicator is not None and own is not None and absent is not None:
            present = weight - sums[absent]
            means[atom] = indicator, sums[own] / present if present > 1e-12 * weight else 0.0
    if not means:
        return None
    filling = np.eye(design.size)
    for block, start in zip(design.blocks, design.starts.values(), strict=True):
        atoms, cells = [a for a in block.powers if a in means], np.arange(block.size(design.levels))
        for count in range(1, len(atoms) + 1):
            for absent_atoms in itertools.combinations(atoms, count):
                parts = [pair for pair in block.powers.items() if pair[0] not in absent_atoms]
                parts += [(means[atom][0], 1) for atom in absent_atoms]
                source = design.starts.get(Block((*parts, *block.categories)).identity)
                if source is not None:
                    value = np.prod([means[a][1] ** block.powers[a] for a in absent_atoms])
                    filling[source + cells, start + cells] += value
    return filling
