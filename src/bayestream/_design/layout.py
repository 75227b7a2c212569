"""Which columns a formula makes from given levels, in what order, and how they are related."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from bayestream._design.expressions import Atom, powers_of
from bayestream._design.formula import Formula

# What a block of columns is, however its term was spelt: its atoms' powers, and its categories.
Identity: TypeAlias = tuple[frozenset[tuple[Atom, int]], frozenset[str]]
Levels: TypeAlias = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Block:
    """Adjacent columns: one product of atoms, times the indicator of each mix of levels.

    Attributes:
        parts: The factors in the formula's order: an atom with its power, or a category's name.
    """

    parts: tuple[tuple[Atom, int] | str, ...]

    @cached_property
    def powers(self) -> dict[Atom, int]:
        powers: dict[Atom, int] = {}
        for atom, power in (part for part in self.parts if not isinstance(part, str)):
            powers[atom] = powers.get(atom, 0) + power
        return powers

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """Sorted, as the columns are: the last one's level changes fastest."""
        return tuple(sorted({part for part in self.parts if isinstance(part, str)}))

    @cached_property
    def identity(self) -> Identity:
        return frozenset(self.powers.items()), frozenset(self.categories)

    @cached_property
    def order(self) -> tuple[object, ...]:
        """Sorts blocks alike for any spelling of a formula, with factors before their products."""
        degree = sum(self.powers.values()) + len(self.categories)
        atoms = sorted((atom.name, power) for atom, power in self.powers.items())
        return degree, atoms, self.categories

    def lowered(self, atom: Atom) -> Identity:
        """This block with one power of the atom fewer."""
        powers = self.powers | {atom: self.powers[atom] - 1}
        return frozenset(pair for pair in powers.items() if pair[1]), self.identity[1]

    def without(self, category: str) -> Identity:
        return self.identity[0], self.identity[1] - {category}

    def size(self, levels: Levels) -> int:
        return math.prod(len(levels[category]) for category in self.categories)

    def cells(self, levels: Levels) -> Iterator[tuple[str, ...]]:
        """For each column, the level of each of `categories`."""
        return itertools.product(*(levels[category] for category in self.categories))

    def name(self, cell: tuple[str, ...]) -> str:
        level = dict(zip(self.categories, cell, strict=True))
        words = []
        for part in dict.fromkeys(p if isinstance(p, str) else p[0] for p in self.parts):
            if isinstance(part, str):
                words.append(f"{part}[{level[part]}]")
            else:
                power = self.powers[part]
                words.append(part.name if power == 1 else f"{part.name}^{power}")
        return ":".join(words) or "Intercept"


def blocks_of(formula: Formula, categories: frozenset[str]) -> tuple[Block, ...]:
    """The formula's blocks in its own order, each once."""
    blocks: dict[Identity, Block] = {}
    for term in formula.terms:
        choices: list[Sequence[tuple[Atom, int] | str]] = [
            [str(factor.bare_column)] if factor.bare_column in categories else powers_of(factor)
            for factor in term
        ]
        for parts in itertools.product(*choices):
            block = Block(parts)
            blocks.setdefault(block.identity, block)
    return tuple(blocks.values())


def centred_atoms(blocks: tuple[Block, ...]) -> set[Atom]:
    """The atoms whose origin can be moved without changing what the model can fit.

    Moving an atom's origin turns each column with it into a sum of columns with lower powers of
    it, so all of those must be there, down to the intercept. A block with a category must have
    its margins too, or a flat prior would drop different levels from it and from its lower power.
    """
    present = {block.identity for block in blocks}
    alone = {atom for block in blocks for atom in block.powers if block.order[0] == 1}
    return {atom for atom in alone if atom.shape == "plain"} - {
        atom
        for block in blocks
        for atom in block.powers
        if not {block.lowered(atom), *map(block.without, block.categories)} <= present
    }
