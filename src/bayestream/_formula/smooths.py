"""The curves and surfaces that `s()` stands for."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass

from bayestream._formula.expressions import Factor
from bayestream._formula.formula import Product
from bayestream._formula.knots import MOST_SURFACES, Knots


@dataclass(frozen=True)
class Smooth:
    """One curve or surface. Its columns are those of its knots, under no constraint.

    Attributes:
        name: Such as `s(x)`, `s(x):g[a]` or `s(a, b)`.
        term: The name of the term that it is part of.
        columns: Where it is in the matrix. In a surface, the second argument changes fastest.
        knots: Those of each argument.
    """

    name: str
    term: str
    columns: slice
    knots: tuple[Knots, ...]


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
    if len(curved) * (len(curved) - 1) // 2 <= MOST_SURFACES:
        pieces += [Factor("smooth", ("list", *pair)) for pair in itertools.combinations(curved, 2)]
    return pieces
