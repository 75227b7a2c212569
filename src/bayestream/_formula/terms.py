"""Which columns of the matrix each term of a formula has."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import FormulaError
from bayestream._formula.expressions import Expression, Factor, columns_in, render
from bayestream._formula.formula import Formula
from bayestream._formula.knots import CURVE_PIECES, Knots, Span, curve_octaves, margin_pieces
from bayestream._formula.layout import Block, ColumnLayout, blocks_of
from bayestream._formula.smooths import Smooth, with_smooths_expanded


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
    """

    categories: frozenset[str]
    owners: Mapping[Block, tuple[Factor, ...]]
    blocks: tuple[Block, ...]
    smoothed: Mapping[str, Expression]

    def blocks_over(self, spans: Mapping[str, Span]) -> tuple[Block, ...]:
        """The blocks, with knots for these spans."""
        if not self.smoothed:
            return self.blocks
        lists = {block.smooth.argument for block in self.blocks if block.smooth}
        surfaces = sum(len(arguments) > 2 for arguments in lists)

        def knots(block: Block, arguments: tuple[Expression, ...]) -> tuple[Knots, ...]:
            pieces, octaves = margin_pieces(surfaces), 0
            if len(arguments) == 1:
                pieces = CURVE_PIECES
                octaves = curve_octaves(len(lists) - surfaces, bool(block.categories))
            return tuple(Knots.over(spans.get(render(part)), pieces, octaves) for part in arguments)

        return tuple(
            replace(one, knots=knots(one, one.smooth.argument[1:])) if one.smooth else one
            for one in self.blocks
        )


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
    return Structure(categories, owners, tuple(blocks), smoothed)


def terms_of(design: ColumnLayout, structure: Structure) -> tuple[Term, ...]:
    terms = []
    for factors, owned in itertools.groupby(structure.owners, structure.owners.__getitem__):
        blocks = tuple(design.block_of[block.identity] for block in owned)
        name = ":".join(dict.fromkeys(factor.name for factor in factors)) or "Intercept"
        columns = np.concatenate([design.columns_of(block.identity) for block in blocks])
        inputs = dict.fromkeys(columns_in(("list", *(factor.argument for factor in factors))))
        terms.append(Term(name, columns, blocks, tuple(inputs)))
    return tuple(terms)


def smooths_of(design: ColumnLayout, terms: tuple[Term, ...]) -> tuple[Smooth, ...]:
    smooths = []
    for term in terms:
        for block in (block for block in term.blocks if block.knots):
            size = math.prod(knots.size for knots in block.knots)
            cells = itertools.product(*(design.levels[name] for name in block.categories))
            for start, cell in zip(itertools.count(design.starts[block.identity], size), cells):
                columns = slice(start, start + size)
                smooths.append(Smooth(block.name(cell), term.name, columns, block.knots))
    return tuple(smooths)
