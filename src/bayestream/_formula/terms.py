"""Which columns of the matrix each term of a formula has."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import FormulaError
from bayestream._formula.column_layout import ColumnLayout
from bayestream._formula.expressions import Expression, Factor, columns_in, render
from bayestream._formula.factors import MAX_COLUMNS
from bayestream._formula.formula import Formula
from bayestream._formula.inputs import UNSEEN
from bayestream._formula.knots import Knots, Span
from bayestream._formula.layout import Block, Levels, blocks_of
from bayestream._formula.smooths import (
    COARSE,
    Fineness,
    Smooth,
    curve_octaves,
    fineness_for,
    has_narrow_dot,
    named_smooths,
    side_pieces,
    with_smooths_expanded,
)


class Term(NamedTuple):
    """One term of a formula, or one curve or surface of an `s()`.

    Attributes:
        name: Such as `Intercept`, `a:g`, `poly(x, 3)` or `s(a, b)`.
        columns: Its positions in the matrix.
        blocks: The blocks at those positions, with any for a missing value.
        inputs: The raw columns that it reads.
    """

    name: str
    columns: np.ndarray
    blocks: tuple[Block, ...]
    inputs: tuple[str, ...]


@dataclass(frozen=True)
class Structure:
    """A design's layout, as far as it does not depend on its levels or its knots.

    Attributes:
        categories: What has a column for each level.
        owners: Each block in the formula's order, with the factors of its term.
        blocks: In the order of the matrix.
        smoothed: The arguments of the smooths, by name, the noise's too.
        named: The argument lists of the smooths that the formula names.
        has_narrow_dot: Whether the others get fine knots too.
    """

    categories: frozenset[str]
    owners: Mapping[Block, tuple[Factor, ...]]
    blocks: tuple[Block, ...]
    smoothed: Mapping[str, Expression]
    named: frozenset[Expression]
    has_narrow_dot: bool

    @cached_property
    def _lists(self) -> frozenset[Expression]:
        return frozenset(block.smooth.argument for block in self.blocks if block.smooth)

    @cached_property
    def _surfaces(self) -> int:
        return sum(len(arguments) > 2 for arguments in self._lists)

    @cached_property
    def _fine(self) -> frozenset[Expression]:
        return self._lists if self.has_narrow_dot else self.named

    def _limits(self, block: Block, fineness: Fineness) -> list[tuple[int, int]]:
        """The most pieces and the octaves of each argument of the block's smooth, if it has one."""
        if block.smooth is None:
            return []
        curve, side = fineness if block.smooth.argument in self._fine else COARSE
        if len(block.smooth.argument) > 2:
            return [(max(side, side_pieces(self._surfaces)), 0)] * 2
        return [(curve, curve_octaves(len(self._lists) - self._surfaces, bool(block.categories)))]

    def fineness(self, levels: Levels, has_groups: bool) -> Fineness:
        """The finest that there is room for, whatever the spans may become."""
        spare, fine = MAX_COLUMNS, Counter[int]()
        for block in self.blocks:
            # A row that is only predicted must not coarsen anything.
            cells = math.prod(len(levels[c]) - (UNSEEN in levels[c]) for c in block.categories)
            limits = self._limits(block, COARSE)
            spare -= cells * math.prod(pieces + 3 + 2 * octaves for pieces, octaves in limits)
            if block.smooth and block.smooth.argument in self._fine:
                fine[len(limits)] += cells
        return fineness_for(fine[1], fine[2], spare, has_groups)

    def _knots(
        self, block: Block, spans: Mapping[str, Span], fineness: Fineness
    ) -> tuple[Knots, ...]:
        arguments = block.smooth.argument[1:] if block.smooth else ()
        pairs = zip(arguments, self._limits(block, fineness), strict=True)
        return tuple(Knots.over(spans.get(render(part)), *limits) for part, limits in pairs)

    def blocks_over(self, spans: Mapping[str, Span], fineness: Fineness) -> tuple[Block, ...]:
        """The blocks, with knots for these spans."""
        if not self.smoothed:
            return self.blocks
        return tuple(
            replace(block, knots=self._knots(block, spans, fineness)) if block.smooth else block
            for block in self.blocks
        )

    def smooths(
        self, design: ColumnLayout, spans: Mapping[str, Span], fineness: Fineness
    ) -> tuple[Smooth, ...]:
        """Each curve and surface of a design with this structure, in the order of its terms."""
        smooths = []
        for term in terms_of(design, self):
            for block, atom in ((block, block.smooth) for block in term.blocks if block.smooth):
                size = math.prod(knots.size for knots in block.knots)
                is_fine = self._limits(block, fineness) != self._limits(block, COARSE)
                knots = block.knots, self._knots(block, spans, COARSE)
                traits = is_fine, atom.argument in self.named
                cells = itertools.product(*(design.levels[name] for name in block.categories))
                for start, cell in zip(itertools.count(design.starts[block.identity], size), cells):
                    columns = slice(start, start + size)
                    smooths.append(Smooth(block.name(cell), term.name, columns, *knots, *traits))
        return tuple(smooths)


@lru_cache(maxsize=64)
def structure_of(
    formula: Formula,
    labelled: frozenset[str],
    quantities: frozenset[str],
    gaps: frozenset[str],
    of_noise: bool,
    bare_smooths: bool = False,
) -> Structure:
    """The layout of a formula's terms, or of its noise's.

    Args:
        formula: As it was parsed.
        labelled: The columns that hold labels.
        quantities: The columns under a dot that are known to hold numbers or dates.
        gaps: The columns for which being missing has an effect.
        of_noise: Whether to lay out the noise's terms.
        bare_smooths: Whether a smooth is just its arguments.
    """
    both = [
        with_smooths_expanded(terms, quantities, bare_smooths)
        for terms in (formula.terms, formula.noise)
    ]
    factors = [factor for terms in both for term in terms for factor in term]
    categories = frozenset(
        factor.name
        for factor in factors
        if factor.bare_column in labelled or factor.is_calendar_category
    )
    owners = blocks_of(both[of_noise], categories, gaps - categories)
    names = Counter(block.name(block.categories) for block in owners)
    if clashes := [name for name, count in names.items() if count > 1]:
        raise FormulaError(f"Two different terms would both be named {clashes[0]!r}.")
    blocks = sorted(owners, key=lambda block: (block.smooth is not None, block.order))
    smoothed = {render(part): part for f in factors if f.is_smooth for part in f.argument[1:]}
    written = formula.noise if of_noise else formula.terms
    return Structure(
        categories, owners, tuple(blocks), smoothed, named_smooths(written), has_narrow_dot(written)
    )


def terms_of(design: ColumnLayout, structure: Structure) -> tuple[Term, ...]:
    terms = []
    for factors, owned in itertools.groupby(structure.owners, structure.owners.__getitem__):
        blocks = tuple(design.block_of[block.identity] for block in owned)
        name = ":".join(dict.fromkeys(factor.name for factor in factors)) or "Intercept"
        columns = np.concatenate([design.columns_of(block.identity) for block in blocks])
        inputs = dict.fromkeys(columns_in(*(factor.argument for factor in factors)))
        terms.append(Term(name, columns, blocks, tuple(inputs)))
    return tuple(terms)
