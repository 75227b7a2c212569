"""The pieces that a formula is made of, and how each is written."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

# ("column", name), ("number", value), (function, argument) or (operator, left, right).
Expression: TypeAlias = tuple[Any, ...]

FUNCTIONS = ("log", "log1p", "exp", "sqrt", "abs", "sin", "cos")
PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_BINDING = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "^": 4}


def number_text(value: float) -> str:
    """The shortest text that reads back as the number, with no `.0`."""
    return repr(float(value)).removesuffix(".0")


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if PLAIN_NAME.fullmatch(name) else f"`{name}`"


def columns_in(expression: Expression) -> list[str]:
    """The columns that an expression reads, from left to right."""
    if expression[0] in ("column", "number"):
        return [expression[1]] if expression[0] == "column" else []
    return [name for part in expression[1:] for name in columns_in(part)]


def _render(expression: Expression, binding: int = 0) -> str:
    head, *parts = expression
    if head == "column":
        return str(parts[0])
    if head == "number":
        return number_text(parts[0])
    if head in FUNCTIONS:
        return f"{head}({_render(parts[0])})"
    own = _BINDING[head]
    if head == "negative":
        text = f"-{_render(parts[0], own)}"
    elif head == "^":
        text = f"{_render(parts[0], own + 1)}^{_render(parts[1], own)}"
    else:
        text = f"{_render(parts[0], own)} {head} {_render(parts[1], own + 1)}"
    return f"({text})" if own < binding else text


def label(expression: Expression) -> str:
    """An expression as a coefficient's name shows it: `x`, `log(x)` or `I(a + b)`."""
    text = _render(expression)
    return text if expression[0] == "column" or expression[0] in FUNCTIONS else f"I({text})"


@dataclass(frozen=True)
class Factor:
    """One operand of a formula: an expression, and the basis that expands it, if any.

    Attributes:
        basis: `"plain"`, `"C"`, `"poly"`, `"fourier"`, `"spline"` or `"rbf"`.
        argument: What the basis is a function of.
        parameters: The basis's other arguments.
    """

    basis: str
    argument: Expression
    parameters: tuple[float, ...] = ()

    @property
    def bare_column(self) -> str | None:
        """The column's name, if the factor may be a category."""
        bare = self.basis in ("plain", "C") and self.argument[0] == "column"
        return self.argument[1] if bare else None

    @property
    def width(self) -> int:
        """How many columns the factor expands to, if it is not a category."""
        if not self.parameters:
            return 1
        return int(self.parameters[-1]) * (2 if self.basis == "fourier" else 1)


@dataclass(frozen=True)
class Atom:
    """One numeric function of the raw columns. A design's columns are products of atoms.

    Attributes:
        shape: `"plain"` for the argument itself, else `"sin"`, `"cos"`, `"spline"` or `"rbf"`.
        argument: What the shape is a function of.
        parameters: The period, or the range and the number of functions in it.
        number: Which harmonic, spline or bump, from 1.
    """

    shape: str
    argument: Expression
    parameters: tuple[float, ...] = ()
    number: int = 0

    @cached_property
    def name(self) -> str:
        if self.shape == "plain":
            return label(self.argument)
        period = f", {number_text(self.parameters[0])}" if self.shape in ("sin", "cos") else ""
        return f"{self.shape}{self.number}({_render(self.argument)}{period})"


def powers_of(factor: Factor) -> list[tuple[Atom, int]]:
    """The columns of a numeric factor, each as an atom and its power."""
    argument, parameters = factor.argument, factor.parameters
    numbers = range(1, int(parameters[-1]) + 1) if parameters else range(1, 2)
    if factor.basis in ("plain", "poly"):
        return [(Atom("plain", argument), power) for power in numbers]
    if factor.basis == "fourier":
        waves = [(wave, number) for number in numbers for wave in ("sin", "cos")]
        return [(Atom(wave, argument, parameters[:1], number), 1) for wave, number in waves]
    return [(Atom(factor.basis, argument, parameters, number), 1) for number in numbers]
