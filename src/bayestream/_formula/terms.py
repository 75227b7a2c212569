"""Which columns of the matrix each term of a formula has."""

import itertools
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bayestream._core.errors import FormulaError
from bayestream._formula.column_layout import ColumnLayout
from bayestream._formula.expressions import Expression, Factor, columns_in, render
from bayestream._formula.formula import Formula
from bayestream._formula.layout import Block, blocks_of
from bayestream._formula.smooths import KnotLimits, with_smooths_expanded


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


class Structure(NamedTuple):
    """A design's layout, as far as it does not depend on its levels or its knots.

    Attributes:
        categories: What has a column for each level.
        owners: Each block in the formula's order, with the factors of its term.
        blocks: In the order of the matrix.
        smoothed: The arguments of the smooths, by name, the noise's too.
        limits: On the smooths' knots.
    """

    categories: frozenset[str]
    owners: Mapping[Block, tuple[Factor, ...]]
    blocks: tuple[Block, ...]
    smoothed: Mapping[str, Expression]
    limits: KnotLimits


@lru_cache(maxsize=64)
def structure_of(
    formula: Formula,
    labelled: frozenset[str],
    quantities: frozenset[str],
    gaps: frozenset[str],
    of_noise: bool,
    bare_smooths: bool,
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
    limits = KnotLimits(blocks, formula.noise if of_noise else formula.terms)
    return Structure(categories, owners, tuple(blocks), smoothed, limits)


def terms_of(design: ColumnLayout, structure: Structure) -> tuple[Term, ...]:
    terms = []
    for factors, owned in itertools.groupby(structure.owners, structure.owners.__getitem__):
        blocks = tuple(design.block_of[block.identity] for block in owned)
        name = ":".join(dict.fromkeys(factor.name for factor in factors)) or "Intercept"
        columns = np.concatenate([design.columns_of(block.identity) for block in blocks])
        inputs = dict.fromkeys(columns_in(*(factor.argument for factor in factors)))
        terms.append(Term(name, columns, blocks, tuple(inputs)))
    return tuple(terms)
