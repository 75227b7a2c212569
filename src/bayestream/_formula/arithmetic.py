"""An expression worked out in NumPy, for what the kernel cannot do or must be told beforehand."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from bayestream._formula import calendars
from bayestream._formula.expressions import Expression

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
    "month": calendars.month,
    "holiday": calendars.holiday,
}


def evaluate(expression: Expression, known: Mapping[Expression, np.ndarray]) -> np.ndarray:
    """The expression's value in each row; NaN where an operand at any step is not finite.

    Args:
        expression: It reads at least one column.
        known: The values of its columns and its tests of labels, and of any other of its parts.
    """
    if expression in known:
        return known[expression]
    with np.errstate(all="ignore"):
        return np.asarray(_value(expression, known))


def _value(expression: Expression, known: Mapping[Expression, np.ndarray]) -> Any:
    if expression in known:
        return known[expression]
    head, *parts = expression
    if head in ("number", "text"):
        return parts[0]
    operands = [_value(part, known) for part in parts]
    result = _FUNCTIONS[head](*operands)
    for operand in operands:
        if not isinstance(operand, str):
            result = result + 0.0 * operand
    return result
