"""Factors whose levels share strength, as in lme4. Their effects are not columns of the matrix."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from bayestream._core.errors import FormulaError
from bayestream._formula.expressions import Expression, columns_in, label
from bayestream._formula.formula import Formula
from bayestream._formula.layout import Block, blocks_of

# A covariance of more effects than this has too many numbers to learn.
MAX_EFFECTS = 16
# A summary has sums for every pair of groups.
MAX_GROUPS = 64


@dataclass(frozen=True)
class Group:
    """One factor, with all that the formula lets differ between its levels.

    Attributes:
        factor: Its parts. It has a level for each mix of theirs.
        blocks: One for each effect of a level, with the intercept first if there is one.
        correlated: The effects' positions, in sets that have a full covariance.
    """

    factor: tuple[Expression, ...]
    blocks: tuple[Block, ...]
    correlated: tuple[tuple[int, ...], ...]

    @cached_property
    def name(self) -> str:
        return ":".join(map(label, self.factor))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Those of the effects."""
        return tuple(block.name(()) for block in self.blocks)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The raw columns that say which level a row has."""
        return tuple(columns_in(*self.factor))

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The raw columns that its slopes read."""
        atoms = (atom.argument for block in self.blocks for atom in block.powers)
        return tuple(dict.fromkeys(columns_in(*atoms)))


@lru_cache(maxsize=64)
def groups_of(formula: Formula) -> tuple[Group, ...]:
    """One group for each factor, in an order that does not depend on the formula's."""
    found: dict[frozenset[Expression], tuple[tuple[Expression, ...], list[list[Block]]]] = {}
    for terms, factor, correlated in formula.groups:
        blocks = list(blocks_of(terms, frozenset()))
        sets = [blocks] if correlated else [[block] for block in blocks]
        found.setdefault(frozenset(factor), (factor, []))[1].extend(sets)
    if len(found) > MAX_GROUPS:
        raise FormulaError(f"The formula has {len(found)} groups; the limit is {MAX_GROUPS}.")
    return tuple(sorted((_group(*pair) for pair in found.values()), key=lambda group: group.name))


def _group(factor: tuple[Expression, ...], sets: list[list[Block]]) -> Group:
    blocks = sorted((block for members in sets for block in members), key=lambda one: one.order)
    positions = {block.identity: position for position, block in enumerate(blocks)}
    correlated = (tuple(sorted(positions[block.identity] for block in one)) for one in sets)
    group = Group(factor, tuple(blocks), tuple(sorted(correlated)))
    if len(blocks) > MAX_EFFECTS:
        raise FormulaError(
            f"Each level of {group.name} has {len(blocks)} effects; the limit is {MAX_EFFECTS}."
        )
    if len(positions) < len(blocks):
        twice = next(name for name in group.names if group.names.count(name) > 1)
        raise FormulaError(
            f"Two terms give the levels of {group.name} the effect {twice!r}. Write it once; "
            f"(x | g) has an intercept, and (0 + x | g) has none."
        )
    return group
