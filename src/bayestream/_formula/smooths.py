"""The curves and surfaces that `s()` stands for, and how many knots each may have.

Every smooth has *coarse* knots, on which it is solved. One that the formula names is summed on
finer ones, so that it can take on detail if the rows prove to have any. A summary can always be
made coarser and never finer, so the `Fineness` of a design only falls as it widens.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bayestream._formula.expressions import Factor, render
from bayestream._formula.factors import MAX_COLUMNS
from bayestream._formula.formula import Product
from bayestream._formula.inputs import UNSEEN
from bayestream._formula.knots import CURVE_PIECES, Knots, Span
from bayestream._formula.layout import Block, Levels


class Fineness(NamedTuple):
    """The most pieces in a curve, and along each side of a surface."""

    curve: int
    side: int

    def within(self, other: "Fineness") -> "Fineness":
        return Fineness(min(self.curve, other.curve), min(self.side, other.side))


# Just the coarse knots. Files of format 2 have no others.
COARSE = Fineness(CURVE_PIECES, 0)
_LADDER = [
    Fineness(*pieces)
    for pieces in [
        *((curve, 22) for curve in (256, 192, 128)),
        *((96, side) for side in (22, 16, 12)),
        (64, 12),
        (64, 8),
        (48, 8),
        (48, 0),
    ]
]
FINEST = _LADDER[0]
# The columns that fine knots may add to a design. A summary grows as the square of its columns.
_FINE_COLUMNS = 920
# Each level of a group keeps a sum for every column, so with groups there are half as many.
_FINEST_WITH_GROUPS = Fineness(128, 16)
# With no more columns than this, `s(.)` has the knots that naming them would give.
_FEW_COLUMNS = 2
# The coarse pieces along a surface's side, by the most surfaces that a formula may then have: those
# of 8, 9 and 16 inputs. A fit costs the cube of its columns, and these keep ten inputs under 1,400.
_SIDE_PIECES = {28: 4, 36: 3, 120: 2}
_MOST_SURFACES = max(_SIDE_PIECES)
# The most octaves that a curve has on each side of zero. They reach the lowest hundredth of a
# lognormal input whose logarithm has a spread of 2. All of a formula's curves share the second
# number, which keeps `s(.)` within the limit of columns.
_OCTAVES, _OCTAVES_IN_ALL = 16, 160
# A curve for each level has fewer, since it cannot know how many levels will come.
_OCTAVES_BY_LEVEL = 8


@dataclass(frozen=True)
class Smooth:
    """One curve or surface. Its columns are those of its knots, under no constraint.

    Attributes:
        name: Such as `s(x)`, `s(x):g[a]` or `s(a, b)`.
        term: The name of the term that it is part of.
        columns: Where it is in the matrix. In a surface, the second argument changes fastest.
        knots: Those of each argument.
        coarse_knots: Likewise. They are some of the `knots`.
        is_fine: Whether it may have more knots than those, whatever its span.
        is_named: Whether the formula names it, rather than leaving it to `s(.)`.
    """

    name: str
    term: str
    columns: slice
    knots: tuple[Knots, ...]
    coarse_knots: tuple[Knots, ...]
    is_fine: bool
    is_named: bool


class KnotLimits:
    """How many knots each smooth of a formula may have.

    Args:
        blocks: All the formula's blocks.
        terms: Its terms as they were parsed.
    """

    def __init__(self, blocks: Sequence[Block], terms: tuple[Product, ...]) -> None:
        factors = [factor for term in terms for factor in term]
        named = (piece for one in factors if one.basis == "s" for piece in _pieces(one, (), False))
        # Each curve or surface goes by the list of its arguments.
        smooths = {block.smooth.argument for block in blocks if block.smooth}
        self._blocks, self._named = blocks, {piece.argument for piece in named}
        self._surfaces = sum(len(arguments) > 2 for arguments in smooths)
        self._curves = len(smooths) - self._surfaces
        # Categories count too, since what a column holds may show only in a later chunk.
        is_narrow = all(
            len(one.argument[1:]) <= _FEW_COLUMNS for one in factors if one.basis == "s."
        )
        self._fine = smooths if is_narrow else self._named

    def _limits(self, block: Block, fineness: Fineness) -> list[tuple[int, int]]:
        """The most pieces and the octaves of each argument of the block's smooth, if it has one."""
        if block.smooth is None:
            return []
        curve, side = fineness if block.smooth.argument in self._fine else COARSE
        if len(block.smooth.argument) > 2:
            coarse = next((n for most, n in _SIDE_PIECES.items() if self._surfaces <= most), 2)
            return [(max(side, coarse), 0)] * 2
        octaves = _OCTAVES_BY_LEVEL if block.categories else _OCTAVES
        return [(curve, min(octaves, _OCTAVES_IN_ALL // self._curves))]

    def finest(self, levels: Levels, has_groups: bool) -> Fineness:
        """The finest knots that there is room for, whatever the spans may become."""
        spare, fine = MAX_COLUMNS, Counter[int]()
        for block in self._blocks:
            # A row that is only predicted must not coarsen anything.
            cells = math.prod(len(levels[c]) - (UNSEEN in levels[c]) for c in block.categories)
            limits = self._limits(block, COARSE)
            spare -= cells * math.prod(pieces + 3 + 2 * octaves for pieces, octaves in limits)
            if block.smooth and block.smooth.argument in self._fine:
                fine[len(limits)] += cells
        room = min(_FINE_COLUMNS // (1 + has_groups), spare)
        for rung in _LADDER:
            curve, side = found = rung.within(_FINEST_WITH_GROUPS) if has_groups else rung
            if fine[1] * (curve - CURVE_PIECES) + fine[2] * side * (side + 4) <= room:
                return found
        return COARSE

    def knots(
        self, block: Block, spans: Mapping[str, Span], fineness: Fineness
    ) -> tuple[Knots, ...]:
        """Those of each argument of the block's smooth, if it has one."""
        arguments = block.smooth.argument[1:] if block.smooth else ()
        pairs = zip(arguments, self._limits(block, fineness), strict=True)
        return tuple(Knots.over(spans.get(render(part)), *limits) for part, limits in pairs)

    def is_fine(self, block: Block, fineness: Fineness) -> bool:
        return self._limits(block, fineness) != self._limits(block, COARSE)

    def is_named(self, block: Block) -> bool:
        return block.smooth is not None and block.smooth.argument in self._named


def with_smooths_expanded(
    terms: tuple[Product, ...], quantities: Collection[str], bare: bool = False
) -> tuple[Product, ...]:
    """The terms with each `s()` as its curves and surfaces.

    Args:
        terms: As they were parsed.
        quantities: The columns known to hold numbers or dates. `s(.)` leaves the others plain.
        bare: Whether to leave them all plain.
    """
    return tuple(
        product
        for term in terms
        for product in itertools.product(*(_pieces(factor, quantities, bare) for factor in term))
    )


def _pieces(factor: Factor, quantities: Collection[str], bare: bool) -> list[Factor]:
    if not factor.is_smooth:
        return [factor]
    is_dot = factor.basis == "s."
    curved = [part for part in factor.argument[1:] if not is_dot or part[1] in quantities]
    curved = [] if bare else curved
    pieces = [
        Factor("smooth", ("list", part)) if part in curved else Factor("plain", part)
        for part in factor.argument[1:]
    ]
    # Surfaces for more inputs would pass the limit of columns.
    if len(curved) * (len(curved) - 1) // 2 <= _MOST_SURFACES:
        pieces += [Factor("smooth", ("list", *pair)) for pair in itertools.combinations(curved, 2)]
    return pieces
