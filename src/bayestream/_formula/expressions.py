"""The pieces that a formula is made of, and how each is written."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from bayestream._core.errors import FormulaError
from bayestream._formula.kinds import Kind

# ("column", name), ("number", value), ("text", value), (function, *arguments), (operator, left,
# right), or ("list", *expressions). The operator "is" tests a column for a label.
Expression: TypeAlias = tuple[Any, ...]

# Each is NumPy's function of that name, and the kernel's instruction of that name in capitals.
ELEMENTARY = ("log", "log1p", "log2", "log10", "exp", "sqrt", "abs", "sin", "cos")
CALENDAR_CATEGORIES = ("hour", "weekday", "day", "month")
# Each function's arguments.
FUNCTIONS = {
    **dict.fromkeys(ELEMENTARY, ("x",)),
    **dict.fromkeys(("min", "max"), ("a", "b")),
    **dict.fromkeys(CALENDAR_CATEGORIES, ("t",)),
    "local": ("t", '"Europe/London"'),
    "holiday": ("t", '"US"'),
}
CALENDAR = (*CALENDAR_CATEGORIES, "local", "holiday")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LABEL_TESTS = ("is", "is not")
# What the kernel cannot work out, and so takes as further inputs.
DERIVED = (*CALENDAR, *LABEL_TESTS)
_LEAVES = ("column", "number", "text")
PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "negative": 3, "^": 4}
_SIGNS = {"is": "==", "is not": "!="} | {sign: sign for sign in COMPARISONS}


def number_text(value: float) -> str:
    """The shortest text that reads back as the number, with no `.0`."""
    return repr(float(value)).removesuffix(".0")


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if PLAIN_NAME.fullmatch(name) else f"`{name}`"


def parts_of(*expressions: Expression | None, stop: Collection[str] = ()) -> Iterator[Expression]:
    """The expressions and all within them, from left to right, but not inside those to stop at."""
    for expression in filter(None, expressions):
        yield expression
        if expression[0] not in _LEAVES and expression[0] not in stop:
            yield from parts_of(*expression[1:], stop=stop)


def columns_in(*expressions: Expression | None) -> list[str]:
    """The columns that the expressions read, from left to right."""
    return [part[1] for part in parts_of(*expressions) if part[0] == "column"]


def derived_in(*expressions: Expression | None) -> list[Expression]:
    """The outermost parts that the kernel cannot work out."""
    return [part for part in parts_of(*expressions, stop=DERIVED) if part[0] in DERIVED]


def label_tests_in(*expressions: Expression | None) -> list[Expression]:
    """The parts such as `status == 'bad'`."""
    return [part for part in parts_of(*expressions) if part[0] in LABEL_TESTS]


def render(expression: Expression, outer: int = 0) -> str:
    """An expression as text, in brackets if it binds less tightly than the `outer` operator."""
    head, *parts = expression
    if head == "column":
        return str(parts[0])
    if head == "number":
        return number_text(parts[0])
    if head == "text":
        return repr(parts[0])
    if head == "list":
        return ", ".join(map(render, parts))
    if head in FUNCTIONS:
        return f"{head}({', '.join(map(render, parts))})"
    if head in _SIGNS:
        text = f"{render(parts[0], 1)} {_SIGNS[head]} {render(parts[1], 1)}"
        return f"({text})" if outer else text
    precedence = _PRECEDENCE[head]
    if head == "negative":
        text = f"-{render(parts[0], precedence)}"
    elif head == "^":
        text = f"{render(parts[0], precedence + 1)}^{render(parts[1], precedence)}"
    else:
        text = f"{render(parts[0], precedence)} {head} {render(parts[1], precedence + 1)}"
    return f"({text})" if precedence < outer else text


def label(expression: Expression) -> str:
    """An expression as a coefficient's name shows it: `x`, `log(x)` or `I(a + b)`."""
    text = render(expression)
    return text if expression[0] == "column" or expression[0] in FUNCTIONS else f"I({text})"


@dataclass(frozen=True)
class Factor:
    """One operand of a formula: an expression, and the basis that expands it, if any.

    Attributes:
        basis: `"plain"`, `"C"`, `"poly"`, `"fourier"`, `"spline"` or `"rbf"`. Or `"s"` for `s()`
            as it is written, `"s."` for `s(.)`, and `"smooth"` for one of their curves or surfaces.
        argument: What the basis is a function of; a list, for the last three.
        parameters: The basis's other arguments.
    """

    basis: str
    argument: Expression
    parameters: tuple[float, ...] = ()

    @property
    def bare_column(self) -> str | None:
        """The column's name, if the factor is a column that may be a category."""
        bare = self.basis in ("plain", "C") and self.argument[0] == "column"
        return self.argument[1] if bare else None

    @property
    def is_calendar_category(self) -> bool:
        return self.basis in ("plain", "C") and self.argument[0] in CALENDAR_CATEGORIES

    @property
    def is_smooth(self) -> bool:
        return self.basis in ("s", "s.", "smooth")

    @property
    def width(self) -> int:
        """How many columns the factor expands to, if it is neither a category nor a smooth."""
        if not self.parameters:
            return 1
        return int(self.parameters[-1]) * (2 if self.basis == "fourier" else 1)

    @property
    def name(self) -> str:
        if self.basis in ("plain", "C"):
            return label(self.argument)
        arguments = ", ".join([render(self.argument), *map(number_text, self.parameters)])
        return f"{'s' if self.is_smooth else self.basis}({arguments})"


@dataclass(frozen=True)
class Atom:
    """One numeric function of the raw columns. A design's columns are products of atoms.

    Attributes:
        shape: `"plain"` for the argument itself, else `"sin"`, `"cos"`, `"spline"` or `"rbf"`.
            Or, of a list: `"missing"`, which is 1 if any of it is, or `"smooth"`, which stands
            for all the B-splines of a curve or a surface.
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
        if self.shape in ("missing", "smooth"):
            return f"{'s' if self.shape == 'smooth' else self.shape}({render(self.argument)})"
        period = f", {number_text(self.parameters[0])}" if self.shape in ("sin", "cos") else ""
        return f"{self.shape}{self.number}({render(self.argument)}{period})"


def powers_of(factor: Factor) -> list[tuple[Atom, int]]:
    """The columns of a numeric factor, each as an atom and its power."""
    argument, parameters = factor.argument, factor.parameters
    if factor.basis == "smooth":
        return [(Atom("smooth", ("list", *sorted(argument[1:], key=render))), 1)]
    numbers = range(1, int(parameters[-1]) + 1) if parameters else range(1, 2)
    if factor.basis in ("plain", "poly"):
        return [(Atom("plain", argument), power) for power in numbers]
    if factor.basis == "fourier":
        waves = [(wave, number) for number in numbers for wave in ("sin", "cos")]
        return [(Atom(wave, argument, parameters[:1], number), 1) for wave, number in waves]
    return [(Atom(factor.basis, argument, parameters, number), 1) for number in numbers]


def kinds_in(*uses: Factor | Expression | None) -> dict[str, Kind]:
    """The kind of each column, as far as the ways in which it is used show that."""
    kinds: dict[str, Kind] = {}
    for name, kind in (pair for use in filter(None, uses) for pair in _implied_kinds(use)):
        both = {kinds.get(name, kind), kind} - {Kind.UNKNOWN} or {Kind.UNKNOWN}
        if len(both) > 1 and Kind.CATEGORY in both:
            raise FormulaError(
                f"Column {name!r} is used both as a category and as a number; copy it to a second "
                "column to use it both ways."
            )
        kinds[name] = Kind.DATE if Kind.DATE in both else both.pop()
    return kinds


def _implied_kinds(use: Factor | Expression) -> Iterator[tuple[str, Kind]]:
    if isinstance(use, Factor):
        if use.bare_column or use.basis == "s.":
            kind = Kind.CATEGORY if use.basis == "C" else Kind.UNKNOWN
            yield from ((name, kind) for name in columns_in(use.argument))
        else:
            yield from _implied_kinds(use.argument)
    elif use[0] == "column":
        yield use[1], Kind.QUANTITY
    elif use[0] in DERIVED and use[1][0] == "column":
        yield use[1][1], Kind.CATEGORY if use[0] in LABEL_TESTS else Kind.DATE
    elif use[0] not in _LEAVES:
        for part in use[1:]:
            yield from _implied_kinds(part)
