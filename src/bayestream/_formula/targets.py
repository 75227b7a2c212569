"""The target as numbers: given so, as yes or no, or worked out from labels, dates and columns."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula import values
from bayestream._formula.arithmetic import evaluate
from bayestream._formula.columns import Column
from bayestream._formula.expressions import (
    COMPARISONS,
    DERIVED,
    Expression,
    columns_in,
    derived_in,
    kinds_in,
    label,
    label_tests_in,
    quoted,
)
from bayestream._formula.inputs import tested
from bayestream._formula.kinds import Kind
from bayestream._formula.public_holidays import Holidays

# Each word for 1, with its word for 0.
ANSWERS = {"yes": "no", "true": "false", "y": "n", "t": "f"}
_MEANINGS = {word: (yes, word == yes) for yes, no in ANSWERS.items() for word in (yes, no)}


@dataclass(frozen=True)
class Target(Column):
    """A target that has been read, and that may be given as `y` without being read twice.

    Attributes:
        yes: The word that counts as 1, if the values were words.
    """

    yes: str | None = None


def is_derived(expression: Expression | None) -> bool:
    """Whether the kernel gets the target's final values, as it cannot work them out."""
    return bool(derived_in(expression)) or len(set(columns_in(expression))) > 1


def of_each_row(expression: Expression) -> Expression:
    """A target without the functions around it that only change its scale, as `log` does."""
    if expression[0] in ("column", *COMPARISONS, *DERIVED):
        return expression
    inner, *others = (part for part in expression[1:] if columns_in(part))
    return expression if others else of_each_row(inner)


def rescaled(expression: Expression, name: str, amounts: np.ndarray) -> Target:
    """The whole target, from values of the part that is `of_each_row`."""
    result = evaluate(expression, {of_each_row(expression): amounts})
    if (wrong := np.isfinite(amounts) & ~np.isfinite(result)).any():
        raise DataError(f"{label(expression)} is undefined.", name, int(np.argmax(wrong)))
    return Target(name, result, Kind.NUMBER)


def derived(
    expression: Expression,
    columns: Mapping[str, Column],
    holidays: Mapping[str, Holidays],
    weights: np.ndarray | float,
) -> Target:
    """A target that tests labels, reads the calendar, or has several columns.

    Args:
        expression: The left side of the formula.
        columns: Those that it reads, with the outcome first.
        holidays: The design's.
        weights: Where one is 0, as for no successes in no trials, undefined means missing.
    """
    name = next(iter(columns))
    tests = label_tests_in(expression)
    known = {test: tested(test, *columns[test[1][1]].levels()) for test in tests}
    for other, kind in kinds_in(expression).items():
        if kind is not Kind.CATEGORY:
            settled = kind if kind is Kind.DATE else columns[other].kind(kind)
            known["column", other] = columns[other].quantities(settled)
    result = evaluate(expression, known, holidays)
    is_undefined = ~np.isfinite(result) & ~np.isnan(list(known.values())).any(axis=0)
    if (wrong := is_undefined & (weights != 0)).any():
        raise DataError(f"{label(expression)} is undefined.", name, int(np.argmax(wrong)))
    return Target(name, np.where(is_undefined, np.nan, result), Kind.NUMBER)


def binary_value(value: object, yes: str | None) -> tuple[float, str | None]:
    """A yes or no as 1 or 0, and the word for yes from now on. Numbers stay as they are."""
    if not isinstance(value, str) or values.is_missing(value):
        return values.number(value), yes
    word = value.strip().casefold()
    if word in _MEANINGS and yes in (None, _MEANINGS[word][0]):
        return float(_MEANINGS[word][1]), _MEANINGS[word][0]
    if values.level(word) in ("0", "1"):
        return float(word), yes
    raise ValueError(value)


def binary(column: Column, yes: str | None) -> Target:
    """A yes/no target.

    Args:
        column: Numbers, booleans or words.
        yes: The word for 1 in earlier rows, if they had words.
    """
    if column.distinct is None:
        return Target(column.name, column.quantities(Kind.NUMBER), Kind.NUMBER)
    codes, distinct = column.coded()
    numbers = np.full(len(distinct) + 1, math.nan)
    # In the order of the rows, since the first word settles the pair.
    first_rows = np.full(len(distinct), len(codes))
    np.minimum.at(first_rows, codes, np.arange(len(codes)))
    for code in np.argsort(first_rows).tolist():
        try:
            numbers[code], yes = binary_value(distinct[code], yes)
        except ValueError:
            cause = _why_not(column.name, distinct[code], yes)
            raise DataError(cause, column.name, int(first_rows[code])) from None
    return Target(column.name, numbers[codes], Kind.NUMBER, yes=yes)


def _why_not(name: str, value: object, yes: str | None) -> str:
    test = f"I({quoted(name)} == {yes or value!r:.80})"
    if yes is None:
        return (
            f"expected 0 or 1, yes or no, or true or false, but found {value!r:.80}. Say which "
            f"label counts as 1 by writing the target as, for example, {test}."
        )
    return (
        f"{value!r:.80} is a third label, beside {yes!r} and {ANSWERS[yes]!r}. Mend it, make it "
        f"missing, or test for one label as it is spelt, as in {test}."
    )
