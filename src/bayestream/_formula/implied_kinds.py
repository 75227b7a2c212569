"""What a formula alone says of each column, from the ways in which it uses it."""

from collections.abc import Iterable, Iterator
from functools import lru_cache

from bayestream._core.errors import FormulaError
from bayestream._formula.expressions import CALENDAR, LABEL_TESTS, Expression, Factor
from bayestream._formula.formula import Formula
from bayestream._formula.kinds import Kind


@lru_cache(maxsize=64)
def implied_kinds(formula: Formula, time: str | None) -> dict[str, Kind]:
    """The kind of each column that a prediction needs, as far as it is known without rows."""
    parts = [part for group in formula.groups for part in group.factor]
    others = [part for part in parts if part[0] != "column"] + [formula.offset or ("list",)]
    uses = [use for factor in formula.factors for use in _of_factor(factor)]
    uses += _of_expression(("list", *others))
    kinds = _reconciled(uses + ([] if time is None else [(time, Kind.QUANTITY)]))
    # Values of any kind can name groups, as in `year + (1 | year)`.
    for part in parts:
        if part[0] == "column":
            kinds.setdefault(part[1], Kind.CATEGORY)
    return kinds


def kinds_in(expression: Expression) -> dict[str, Kind]:
    """The kind of each column that an expression reads."""
    return _reconciled(_of_expression(expression))


def _reconciled(uses: Iterable[tuple[str, Kind]]) -> dict[str, Kind]:
    kinds: dict[str, Kind] = {}
    for name, kind in uses:
        both = {kinds.get(name, kind), kind} - {Kind.UNKNOWN} or {Kind.UNKNOWN}
        if len(both) > 1 and Kind.CATEGORY in both:
            raise FormulaError(
                f"Column {name!r} is used both as a category and as a number; copy it to a second "
                "column to use it both ways."
            )
        kinds[name] = Kind.DATE if Kind.DATE in both else both.pop()
    return kinds


def _of_factor(factor: Factor) -> Iterator[tuple[str, Kind]]:
    if factor.bare_column:
        yield factor.bare_column, Kind.CATEGORY if factor.basis == "C" else Kind.UNKNOWN
    elif factor.basis == "s.":
        yield from ((part[1], Kind.UNKNOWN) for part in factor.argument[1:])
    else:
        yield from _of_expression(factor.argument)


def _of_expression(expression: Expression) -> Iterator[tuple[str, Kind]]:
    head, *parts = expression
    if head == "column":
        yield parts[0], Kind.QUANTITY
    elif head in LABEL_TESTS:
        yield parts[0][1], Kind.CATEGORY
    elif head in CALENDAR and parts[0][0] == "column":
        yield parts[0][1], Kind.DATE
    elif head not in ("number", "text"):
        for part in parts:
            yield from _of_expression(part)
