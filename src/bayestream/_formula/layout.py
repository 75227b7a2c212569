"""The blocks of columns that a formula's terms make, and how they are related."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from bayestream._formula.expressions import Atom, Expression, Factor, columns_in, label, powers_of
from bayestream._formula.formula import Product
from bayestream._formula.knots import Knots

# What a block of columns is, however its term was spelt: its atoms' powers, and its categories.
Identity: TypeAlias = tuple[frozenset[tuple[Atom, int]], frozenset[str]]
Part: TypeAlias = tuple[Atom, int] | str
Levels: TypeAlias = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class Block:
    """Adjacent columns: one product of atoms, times the indicator of each mix of levels.

    Attributes:
        parts: The factors in the formula's order: an atom with its power, or a category's name.
        knots: If one atom is a smooth, those of each of its arguments. Each mix of levels then
            has a column for each B-spline, or for each pair of them.
    """

    parts: tuple[Part, ...]
    knots: tuple[Knots, ...] = ()

    @cached_property
    def powers(self) -> dict[Atom, int]:
        powers: dict[Atom, int] = {}
        for atom, power in (part for part in self.parts if not isinstance(part, str)):
            powers[atom] = 1 if atom.shape == "missing" else powers.get(atom, 0) + power
        return powers

    @cached_property
    def smooth(self) -> Atom | None:
        return next((atom for atom in self.powers if atom.shape == "smooth"), None)

    @cached_property
    def indicators(self) -> tuple[Atom, ...]:
        """The atoms that are 1 where a number is missing."""
        return tuple(atom for atom in self.powers if atom.shape == "missing")

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """Sorted, as the columns are: the last one's level changes fastest."""
        return tuple(sorted({part for part in self.parts if isinstance(part, str)}))

    @cached_property
    def identity(self) -> Identity:
        return frozenset(self.powers.items()), frozenset(self.categories)

    @property
    def degree(self) -> int:
        return sum(self.powers.values()) + len(self.categories)

    @cached_property
    def order(self) -> tuple[object, ...]:
        """Sorts blocks alike for any spelling of a formula, with factors before their products."""
        atoms = sorted((atom.name, power) for atom, power in self.powers.items())
        return self.degree, -len(self.indicators), atoms, self.categories

    def lowered(self, atom: Atom) -> Identity:
        """This block with one power of the atom fewer."""
        powers = self.powers | {atom: self.powers[atom] - 1}
        return frozenset(pair for pair in powers.items() if pair[1]), self.identity[1]

    def without(self, category: str) -> Identity:
        return self.identity[0], self.identity[1] - {category}

    def shape(self, levels: Levels) -> tuple[int, ...]:
        """How many levels each category has, and then how many B-splines each argument."""
        counts = (len(levels[category]) for category in self.categories)
        return *counts, *(knots.size for knots in self.knots)

    def size(self, levels: Levels) -> int:
        return math.prod(self.shape(levels))

    def cells(self, levels: Levels) -> Iterator[tuple[str, ...]]:
        """For each column, the level of each of `categories`, then the numbers of its B-splines."""
        numbers = (map(str, range(1, knots.size + 1)) for knots in self.knots)
        return itertools.product(*(levels[category] for category in self.categories), *numbers)

    def name(self, cell: tuple[str, ...]) -> str:
        """The name of a column; or, given only the levels, that of a whole curve or surface."""
        level = dict(zip(self.categories, cell, strict=False))
        numbers = ", ".join(cell[len(level) :])
        words = []
        for part in dict.fromkeys(p if isinstance(p, str) else p[0] for p in self.parts):
            if isinstance(part, str):
                words.append(f"{part}[{level[part]}]")
            elif numbers and part.shape == "smooth":
                words.append(f"{part.name}[{numbers}]")
            else:
                power = self.powers[part]
                words.append(part.name if power == 1 else f"{part.name}^{power}")
        return ":".join(words) or "Intercept"

    @property
    def pattern(self) -> str:
        """Matches its columns' names, and captures their levels in the formula's order."""
        marker = "\0"
        return re.escape(self.name((marker,) * len(self.categories))).replace(marker, "(.+)")


def indicator_of(expression: Expression, gaps: frozenset[str]) -> Atom | None:
    """The atom that is 1 where the expression is missing, if one of its columns has been."""
    names = set(columns_in(expression))
    if names.isdisjoint(gaps):
        return None
    return Atom("missing", ("list", *(("column", name) for name in sorted(names))))


def blocks_of(
    terms: tuple[Product, ...], categories: frozenset[str], gaps: frozenset[str] = frozenset()
) -> dict[Block, Product]:
    """The blocks in the formula's order, each once, with the term that first brings it.

    Args:
        terms: With smooths written out.
        categories: The names of those that have a column for each level.
        gaps: The other columns that have lacked a value, which is to have an effect of its own.
    """
    blocks: dict[Identity, tuple[Block, Product]] = {}
    for term in terms:
        for parts in itertools.product(*(_choices(factor, categories, gaps) for factor in term)):
            block = Block(parts)
            if not _is_always_zero(block):
                blocks.setdefault(block.identity, (block, term))
    return dict(blocks.values())


def _choices(factor: Factor, categories: frozenset[str], gaps: frozenset[str]) -> list[Part]:
    if factor.basis in ("plain", "C") and label(factor.argument) in categories:
        return [label(factor.argument)]
    # A surface comes with a curve for each argument, whose indicators serve it too.
    is_surface = factor.is_smooth and len(factor.argument) > 2
    indicator = None if is_surface else indicator_of(factor.argument, gaps)
    return [*powers_of(factor), *([] if indicator is None else [(indicator, 1)])]


def _is_always_zero(block: Block) -> bool:
    """Whether it is a number times the indicator that this very number is missing."""
    return any(
        set(columns_in(indicator.argument)) <= set(columns_in(atom.argument))
        for indicator in block.indicators
        for atom in block.powers
        if atom.shape != "missing"
    )


def centred_atoms(blocks: tuple[Block, ...]) -> set[Atom]:
    """The atoms whose origin can be moved without changing what the model can fit.

    Moving an atom's origin turns each column with it into a sum of columns with lower powers of
    it, so all of those must be there, down to the intercept. A block with a category must have
    its margins too, or a flat prior would drop different levels from it and from its lower power.
    """
    present = {block.identity for block in blocks}
    alone = {atom for block in blocks for atom in block.powers if block.degree == 1}
    return {atom for atom in alone if atom.shape == "plain"} - {
        atom
        for block in blocks
        for atom in block.powers
        if not {block.lowered(atom), *map(block.without, block.categories)} <= present
    }
