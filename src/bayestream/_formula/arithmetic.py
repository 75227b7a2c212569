"""An expression worked out in NumPy, for what the kernel cannot do or must be told beforehand."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from bayestream._formula import calendars
from bayestream._formula.expressions import CALENDAR_CATEGORIES, ELEMENTARY, Expression
from bayestream._formula.public_holidays import Holidays

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negative": np.negative,
    "min": np.minimum,
    "max": np.maximum,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    **{name: getattr(np, name) for name in ELEMENTARY},
    **{name: getattr(calendars, name) for name in ("local", *CALENDAR_CATEGORIES)},
}


def evaluate(
    expression: Expression,
    known: Mapping[Expression, np.ndarray],
    holidays: Mapping[str, Holidays] = MappingProxyType({}),
) -> np.ndarray:
    """The expression's value in each row; NaN where an operand at any step is not finite.

    Args:
        expression: If it reads no column, the result is one number.
        known: The values of its columns and its tests of labels, and of any other of its parts.
        holidays: Those of each place that it names, unless `known` has their flags.
    """
    if expression in known:
        return known[expression]

    def value(part: Expression) -> Any:
        if part in known:
            return known[part]
        head, *arguments = part
        if head in ("number", "text"):
            return arguments[0]
        operands = [value(argument) for argument in arguments]
        if head == "holiday":
            return holidays[operands[1]].flags(operands[0])
        result = _FUNCTIONS[head](*operands)
        for operand in operands:
            if not isinstance(operand, str):
                result = result + 0.0 * operand
        return result

    with np.errstate(all="ignore"):
        return np.asarray(value(expression))
