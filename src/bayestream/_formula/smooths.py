"""The curves and surfaces that `s()` stands for, and how many knots each may have.

Every smooth has *coarse* knots, on which it is solved. One that the formula names is summed on
finer ones, so that it can take on detail if the rows prove to have any. A summary can always be
made coarser and never finer, so the `Fineness` of a design only falls as it widens.
"""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from bayestream._formula.expressions import Expression, Factor
from bayestream._formula.formula import Product
from bayestream._formula.knots import CURVE_PIECES, Knots


class Fineness(NamedTuple):
    """The most pieces in a curve, and along each side of a surface."""

    curve: int
    side: int

    def within(self, other: "Fineness") -> "Fineness":
        return Fineness(min(self.curve, other.curve), min(self.side, other.side))


# No finer than the coarse knots, which is what format 2 had.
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


def side_pieces(surfaces: int) -> int:
    """The most coarse pieces along each side of a surface, in a formula with this many."""
    return next((pieces for most, pieces in _SIDE_PIECES.items() if surfaces <= most), 2)


def curve_octaves(curves: int, by_level: bool) -> int:
    """How many octaves a curve has on each side of zero, in a formula with this many curves."""
    return min(_OCTAVES_BY_LEVEL if by_level else _OCTAVES, _OCTAVES_IN_ALL // curves)


def fineness_for(curves: int, surfaces: int, spare_columns: int, has_groups: bool) -> Fineness:
    """The finest knots that this many fine curves and surfaces have room for."""
    room = min(_FINE_COLUMNS // (1 + has_groups), spare_columns)
    for rung in _LADDER:
        curve, side = found = rung.within(_FINEST_WITH_GROUPS) if has_groups else rung
        if curves * (curve - CURVE_PIECES) + surfaces * side * (side + 4) <= room:
            return found
    return COARSE


def named_smooths(terms: tuple[Product, ...]) -> frozenset[Expression]:
    """The argument lists of the curves and surfaces that the terms name."""
    factors = (factor for term in terms for factor in term if factor.basis == "s")
    return frozenset(piece.argument for factor in factors for piece in _pieces(factor, (), False))


def has_narrow_dot(terms: tuple[Product, ...]) -> bool:
    """Whether any `s(.)` has so few columns that its smooths get fine knots, as named ones do.

    Categories count too, since what a column holds may show only in a later chunk.
    """
    dots = (factor for term in terms for factor in term if factor.basis == "s.")
    return all(len(factor.argument[1:]) <= _FEW_COLUMNS for factor in dots)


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
