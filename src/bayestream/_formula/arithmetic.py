"""An expression worked out in NumPy, for what the kernel cannot do or must be told beforehand."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from bayestream._formula import calendars
from bayestream._formula.expressions import Expression
from bayestream._formula.public_holidays import Holidays

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "negative": np.negative,
    "log": np.log,
    "log1p": np.log1p,
    "log2": np.log2,
    "log10": np.log10,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sin": np.sin,
    "cos": np.cos,
    "min": np.minimum,
    "max": np.maximum,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
    "local": calendars.local,
    "hour": calendars.hour,
    "weekday": calendars.weekday,
    "day": calendars.day,
    "month": calendars.month,
}


def evaluate(
    expression: Expression,
    known: Mapping[Expression, np.ndarray],
    holidays: Mapping[str, Holidays] = MappingProxyType({}),
) -> np.ndarray:
    """The expression's value in each row; NaN where an operand at any step is not finite.

    Args:
        expression: It reads at least one column.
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
