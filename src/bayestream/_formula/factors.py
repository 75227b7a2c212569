"""The grammar inside a formula's functions: arithmetic, and the arguments of each basis."""

import math
from collections.abc import Callable
from typing import NoReturn

import numpy as np

from bayestream._core.errors import suggestion
from bayestream._formula import calendars, public_holidays
from bayestream._formula.arithmetic import evaluate
from bayestream._formula.expressions import (
    CALENDAR,
    CALENDAR_CATEGORIES,
    COMPARISONS,
    FUNCTIONS,
    Expression,
    Factor,
    columns_in,
    derived_in,
)
from bayestream._formula.kinds import text_label
from bayestream._formula.tokens import Token, Tokens
from bayestream._formula.values import ISO_DATE, days

MAX_COLUMNS = 4_096
MAX_DEGREE = 32
# Arithmetic is walked by recursion, and a long sum is as deep as it is long.
MAX_ARITHMETIC_TOKENS = 400

_BASES = {
    "C": ("column",),
    "poly": ("x", "degree"),
    "fourier": ("x", "period", "harmonics"),
    "spline": ("x", "lower", "upper", "n"),
    "rbf": ("x", "lower", "upper", "n"),
}
_COUNTS = {
    "poly": (1, MAX_DEGREE),
    "fourier": (1, MAX_COLUMNS // 2),
    "spline": (4, MAX_COLUMNS),
    "rbf": (2, MAX_COLUMNS),
}
_OUTERMOST = (*_BASES, "s", "offset")
# What users of R, patsy and NumPy may write, and our word for it.
_OTHER_SPELLINGS = {
    **dict.fromkeys(("bs", "ns", "cr", "te", "ti", "lo", "smooth"), "s"),
    **dict.fromkeys(("factor", "as.factor"), "C"),
    **dict.fromkeys(("pmax", "maximum"), "max"),
    **dict.fromkeys(("pmin", "minimum"), "min"),
    **dict.fromkeys(("dayofweek", "wday"), "weekday"),
    **dict.fromkeys(("dayofmonth", "mday"), "day"),
    "ln": "log",
}
# What they may write that has no word here, and what to do without it.
_INSTEAD = {
    **dict.fromkeys(
        ("scale", "center", "standardize"), "Leave it out: the default prior allows for units."
    ),
    **dict.fromkeys(
        ("lag", "shift", "diff", "mean"),
        "A term reads only its own row, so add such a column to the table first.",
    ),
    **dict.fromkeys(
        ("year", "quarter", "week"),
        "For a trend write t or s(t), and for seasons month(t), weekday(t) or fourier().",
    ),
    **dict.fromkeys(
        ("Treatment", "Sum", "relevel"),
        "Categories need no reference level. To compare two levels, use difference().",
    ),
    "cluster": 'Name that column beside the formula: cluster="user", or --cluster user.',
    "cbind": "For successes in trials, write I(successes / trials), weighted by trials.",
    "ifelse": "Multiply by a comparison, as in I((x > 0) * a).",
    "Q": "A column name with spaces or signs in it goes in backticks.",
}


class FactorParser(Tokens):
    """Reads factors by recursive descent, with the usual precedence in their arithmetic."""

    def factor(self) -> Factor:
        """A column, a function of columns or a basis."""
        if self.function() in _BASES:
            return self._basis()
        if self.peek().kind not in ("name", "quoted"):
            self.unexpected("a column or a function")
        return Factor("plain", self._with_column(self._arithmetic(self._primary)))

    def smooth(self, dot: tuple[str, ...]) -> Factor:
        """`s(a, b)`, or `s(.)` over the columns in `dot`."""
        self.take()
        self.expect("(")
        if self.accept("."):
            if self.at("-"):
                self.refuse("To leave a column out, write s(.) - id.")
            self.expect(")")
            return Factor("s.", ("list", *(("column", name) for name in dot)))
        arguments: list[Expression] = []
        while not arguments or self.accept(","):
            start = self.peek()
            arguments.append(self._arithmetic(self._comparison))
            if self.at("=") or not columns_in(arguments[-1]):
                self.refuse(
                    "s() takes only columns, or functions of them: its knots and smoothness are "
                    "learned. For a curve for each level of g, write s(x):g.",
                    start,
                )
        self.expect(")")
        return Factor("s", ("list", *dict.fromkeys(arguments)))

    def offset(self) -> Expression:
        self.take()
        if self.at(")", ahead=1):
            self.refuse("Write offset(x), as in offset(log(exposure)).")
        return self._with_column(self._arithmetic(self._primary))

    def _with_column(self, expression: Expression) -> Expression:
        if not columns_in(expression):
            self.refuse("A term must use a column; write 1 for the intercept.")
        return expression

    def _basis(self) -> Factor:
        basis = self.take().text
        usage = f"{basis}({', '.join(_BASES[basis])})"
        self.expect("(")
        arguments = [self._with_column(self._arithmetic(self._comparison))]
        while self.accept(","):
            if self.peek().kind == "text" and basis == "fourier":
                self.refuse(
                    f"In {usage}, the period is a number. For dates it is in days: 1, 7, 365.25."
                )
            arguments.append(self._arithmetic(self._comparison))
        if len(arguments) != len(_BASES[basis]) or self.at("="):
            self.refuse(f"Write {usage}, with just those arguments, in order and without names.")
        parameters = tuple(map(_constant, arguments[1:]))
        if not all(map(math.isfinite, parameters)):
            self.refuse(f"In {usage}, every argument after the first must be a finite number.")
        if basis == "C":
            if arguments[0][0] not in ("column", *CALENDAR_CATEGORIES):
                self.refuse("C() takes the name of one column.")
        else:
            least, most = _COUNTS[basis]
            if not (least <= parameters[-1] <= most and parameters[-1].is_integer()):
                self.refuse(
                    f"In {usage}, {_BASES[basis][-1]} must be a whole number from {least} to the "
                    f"limit of {most:,}."
                )
        if basis == "fourier" and parameters[0] <= 0:
            self.refuse(f"In {usage}, the period must be above 0.")
        if basis in ("spline", "rbf") and parameters[0] >= parameters[1]:
            self.refuse(f"In {usage}, lower must be below upper.")
        self.expect(")")
        return Factor(basis, arguments[0], parameters)

    def _arithmetic(self, read: Callable[[], Expression]) -> Expression:
        """Read an outermost expression, whose tokens are counted from here."""
        self._start = self.taken
        return read()

    def _comparison(self) -> Expression:
        """A sum, or a comparison of two."""
        left = self._side()
        if not (sign := self.accept(*COMPARISONS)):
            return left if not isinstance(left, Token) else self._refuse_label(left)
        right = self._side()
        if self.at(*COMPARISONS):
            self.refuse("Compare two things at a time, as in I((a < x) * (x < b)).")
        if isinstance(right, Token):
            return self._label_test(sign, left, right)
        if isinstance(left, Token):
            return self._label_test(sign, right, left)
        return (sign, left, right)

    def _side(self) -> Expression | Token:
        """One side of a comparison: a sum, or a label."""
        token = self.peek()
        is_label = token.kind == "text" and _date(token.text) is None
        return self.take() if is_label else self._sum()

    def _label_test(self, sign: str, subject: Expression, token: Token) -> Expression:
        if sign not in ("==", "!=") or subject[0] not in ("column", *CALENDAR_CATEGORIES):
            self._refuse_label(token)
        text = text_label(token.text)
        if not text:
            self.refuse("A blank label is a missing value, which equals nothing.", token)
        if subject[0] == "column":
            return ("is" if sign == "==" else "is not", subject, ("text", text))
        names = calendars.LEVELS[subject[0]]
        if text not in names:
            listed = ", ".join(names.keys())
            self.refuse(f"The levels of {subject[0]}() are {listed}.", token)
        return (sign, subject, ("number", float(names[text])))

    def _refuse_label(self, token: Token) -> NoReturn:
        self.refuse(
            f"{token.text!r} is not a finite number or an ISO date. A label can only be compared "
            "with a column, by == or !=, and a column's name goes in backticks.",
            token,
        )

    def _sum(self) -> Expression:
        expression = self._product()
        while sign := self.accept("+", "-"):
            expression = (sign, expression, self._product())
        return expression

    def _product(self) -> Expression:
        expression = self._power()
        while sign := self.accept("*", "/"):
            expression = (sign, expression, self._power())
        return expression

    def _power(self) -> Expression:
        with self.nested():
            if sign := self.accept("-", "+"):
                return ("negative", self._power()) if sign == "-" else self._power()
            base = self._primary()
            return ("^", base, self._power()) if self.accept("^", "**") else base

    def _primary(self) -> Expression:
        if self.taken - self._start > MAX_ARITHMETIC_TOKENS:
            self.refuse(f"One term is longer than the limit of {MAX_ARITHMETIC_TOKENS} tokens.")
        kind, text, _ = self.peek()
        if self.function():
            return self._call()
        if kind in ("name", "quoted"):
            return ("column", self.take().text)
        if kind in ("number", "text"):
            value = float(text) if kind == "number" else _date(text)
            if value is None:
                self._refuse_label(self.peek())
            if not math.isfinite(value):
                self.refuse(f"{text} is not a finite number or an ISO date.")
            self.take()
            return ("number", value)
        if not self.accept("("):
            self.unexpected("a column, a number or a function")
        expression = self._comparison()
        self.expect(")")
        return expression

    def _call(self) -> Expression:
        name, known = self.peek().text, (*FUNCTIONS, "I", *_OUTERMOST)
        if name in _OUTERMOST:
            self.refuse(f"{name}() cannot stand inside another function, or as the target.")
        if name in _INSTEAD:
            self.refuse(f"There is no function {name!r}. {_INSTEAD[name]}")
        if name not in known:
            bare = name.removeprefix("np.")
            nearest = suggestion(_OTHER_SPELLINGS.get(bare, bare), known)
            self.refuse(
                f"There is no function {name!r}.{nearest} The functions are "
                f"{', '.join(known)}; a column name with brackets goes in backticks.",
                suggests_backticks=not nearest,
            )
        self.take()
        if name == "I":
            return self._primary()
        usage = f"Write {name}({', '.join(FUNCTIONS[name])})."
        self.expect("(")
        arguments = [self._comparison()]
        if name in CALENDAR:
            self._with_column(arguments[0])
        for _ in FUNCTIONS[name][1:]:
            if not self.accept(","):
                self.refuse(usage)
            arguments.append(self._place(name, usage) if name in CALENDAR else self._comparison())
        if self.at(","):
            self.refuse(usage)
        self.expect(")")
        return (name, *arguments)

    def _place(self, function: str, usage: str) -> Expression:
        """The time zone of `local`, or the country of `holiday`."""
        token = self.take()
        if token.kind != "text":
            self.refuse(f"{usage} The second argument goes in quotes.", token)
        try:
            (calendars.zone if function == "local" else public_holidays.empty_calendar)(token.text)
        except ValueError as error:
            self.refuse(str(error), token)
        return ("text", token.text)


def _constant(expression: Expression) -> float:
    """The value of arithmetic on numbers and `pi`; NaN for any other expression."""
    if derived_in(expression) or not set(columns_in(expression)) <= {"pi"}:
        return math.nan
    return float(evaluate(expression, {("column", "pi"): np.asarray(math.pi)}))


def _date(text: str) -> float | None:
    """The days of an ISO date; None for any other text."""
    try:
        return days(text) if ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None
