"""Wilkinson notation, parsed into terms. A formula is data: nothing in it is ever run."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, TypeAlias

from bayestream._core.errors import FormulaError
from bayestream._formula.expressions import (
    CALENDAR_CATEGORIES,
    COMPARISONS,
    Expression,
    Factor,
    columns_in,
    kinds_in,
    parts_of,
)
from bayestream._formula.factors import MAX_COLUMNS, FactorParser
from bayestream._formula.kinds import Kind
from bayestream._formula.tokens import Token

MAX_FACTORS = 12
# Terms built while parsing, kept or not: bounds the time that a formula can take.
_MAX_STEPS = 50 * MAX_COLUMNS

# A product of factors. The empty one is the intercept.
Product: TypeAlias = tuple[Factor, ...]
# Terms in order of appearance. `a:b` and `b:a` are one term, spelt as it first was.
_Terms: TypeAlias = dict[frozenset[Factor], Product]

_REFUSED = {
    "^": "Write poly(x, 2) for x and its square, or I(x^2) for the square alone: outside I(), "
    "Wilkinson's rules would turn x^2 into x.",
    "/": "Write I(a / b) for a ratio, or a + a:b for nesting: a bare / is ambiguous.",
    **dict.fromkeys(("|", "||"), "A group's effects go in brackets, as in (1 | g) or (1 + x | g)."),
    **dict.fromkeys(COMPARISONS, "A comparison goes inside I(), as in I(a > b)."),
}
_REFUSED["**"] = _REFUSED["^"]
# No formula starts with two words, so such text can only be one column's name.
_SPACED_NAME = re.compile(r"\w[\w.]* +\w[^`]*")
_ALONE = "An offset or a group is a term of its own: add it with +."


class GroupTerm(NamedTuple):
    """`(terms | factor)`. A factor of several parts has a level for each mix of theirs."""

    terms: tuple[Product, ...]
    factor: tuple[Expression, ...]
    correlated: bool


@dataclass(frozen=True, eq=False)
class Formula:
    """A parsed formula.

    Attributes:
        target: The left side, if there is one.
        terms: The right side, in order, with the intercept first if there is one.
        has_dot: Whether `.` stands in it for the table's other columns.
        groups: The terms with a bar, which are not among `terms`.
        offset: The sum of the offsets, if there are any.
        noise: The terms of a second formula, for the size of the noise.
    """

    target: Expression | None
    terms: tuple[Product, ...]
    has_dot: bool
    groups: tuple[GroupTerm, ...] = ()
    offset: Expression | None = None
    noise: tuple[Product, ...] = ()

    @property
    def slopes(self) -> list[Factor]:
        """What stands before the bars."""
        return [factor for group in self.groups for term in group.terms for factor in term]

    @property
    def factors(self) -> list[Factor]:
        """Those of all the terms, the noise's and the groups' too."""
        return [factor for term in self.terms + self.noise for factor in term] + self.slopes

    @property
    def has_smooths(self) -> bool:
        return any(factor.is_smooth for term in self.terms for factor in term)

    @property
    def expressions(self) -> list[Expression]:
        """Everything that the right side reads."""
        found = [factor.argument for factor in self.factors]
        found += [part for group in self.groups for part in group.factor]
        return found if self.offset is None else [*found, self.offset]

    @property
    def meaning(self) -> object:
        """A value that is equal for formulas which differ only in their order."""

        def unordered(terms: Iterable[Product]) -> frozenset[object]:
            return frozenset(
                frozenset(frozenset(part.argument) if part.is_smooth else part for part in term)
                for term in terms
            )

        groups = {(unordered(terms), *rest) for terms, *rest in self.groups}
        return (
            self.target,
            unordered(self.terms),
            frozenset(groups),
            self.offset,
            unordered(self.noise),
        )

    @cached_property
    def target_columns(self) -> tuple[str, ...]:
        """Those that the left side reads."""
        return tuple(dict.fromkeys(columns_in(self.target)))

    @cached_property
    def target_column(self) -> str | None:
        """The outcome, for which `y` may stand: the first of those that the right side lacks."""
        inputs = set(columns_in(*self.expressions))
        return next((name for name in self.target_columns if name not in inputs), None)

    @cached_property
    def holiday_places(self) -> tuple[str, ...]:
        parts = parts_of(*self.expressions, self.target)
        return tuple(sorted({part[2][1] for part in parts if part[0] == "holiday"}))


@lru_cache(maxsize=64)
def parse(text: str | None, dot: tuple[str, ...] = (), noise: str | None = None) -> Formula:
    """Parse a formula, with `.` standing for the columns in `dot`. None means `~ .`."""
    formula = _parse("~ ." if text is None else text, dot)
    if noise is None:
        return formula
    second = _parse(noise, dot)
    if second.target or second.groups or second.offset:
        raise FormulaError(
            "A formula for the noise has no target, groups or offset: write it as '~ s(x) + g'."
        )
    if formula.target_column in columns_in(*second.expressions):
        raise FormulaError(f"The noise cannot depend on the target {formula.target_column!r}.")
    return replace(formula, noise=second.terms, has_dot=formula.has_dot or second.has_dot)


def _parse(text: str, dot: tuple[str, ...]) -> Formula:
    parser = _Parser(text, dot)
    formula = parser.formula()
    if not formula.has_dot:
        return formula
    # What a dot must leave out may be written after it, so it takes a second reading.
    apart = [part for group in formula.groups for part in group.factor if part[0] == "column"]
    taken = columns_in(*apart, formula.offset)
    if not taken and not (formula.has_smooths and parser.subtracted):
        return formula
    return _Parser(text, tuple(n for n in dot if n not in taken), parser.subtracted).formula()


@lru_cache(maxsize=64)
def implied_kinds(formula: Formula, time: str | None) -> dict[str, Kind]:
    """The kind of each column that a prediction needs, as far as it is known without rows."""
    parts = [part for group in formula.groups for part in group.factor]
    functions = [part for part in parts if part[0] != "column"]
    timing = None if time is None else ("column", time)
    kinds = kinds_in(*formula.factors, *functions, formula.offset, timing)
    # Values of any kind can name groups, as in `year + (1 | year)`.
    return kinds | {name: Kind.CATEGORY for name in columns_in(*parts) if name not in kinds}


def completed(text: str) -> str:
    """A formula that is only a target, such as `sales`, as `sales ~ 1`; any other as it is."""
    if not isinstance(text, str) or "~" in text:
        return text
    return f"`{text.strip()}` ~ 1" if _SPACED_NAME.fullmatch(text.strip()) else f"{text} ~ 1"


def _terms(terms: Iterable[Product]) -> _Terms:
    return {frozenset(term): term for term in terms}


class _Parser(FactorParser):
    """Reads the terms, in which +, -, * and : work on sets of them."""

    def __init__(self, text: str, dot: tuple[str, ...], unsmoothed: Collection[str] = ()) -> None:
        if "~" not in text:
            raise FormulaError(f"A formula needs a ~, as in 'y ~ a + b'; got {text[:80]!r}.")
        super().__init__(text)
        self._dot = dot
        self._has_dot = False
        self._steps = 0
        self._smoothed = tuple(name for name in dot if name not in unsmoothed)
        self._groups: list[GroupTerm] = []
        self._offsets: list[Expression] = []
        self._before_bar = False
        self.subtracted: set[str] = set()

    def formula(self) -> Formula:
        target = None if self.at("~") else self._target()
        self.expect("~")
        terms = self._term_sum(_terms([()]))
        if self.peek().kind != "end":
            self.unexpected("+, -, * or :")
        if not terms and not self._has_dot:
            raise FormulaError("The formula has no terms left, not even an intercept.")
        if sum(math.prod(factor.width for factor in term) for term in terms) > MAX_COLUMNS:
            raise FormulaError(f"The formula expands past the limit of {MAX_COLUMNS:,} columns.")
        ordered = tuple(sorted(terms.values(), key=bool))
        offset = None
        for part in sorted(set(self._offsets), key=repr):
            offset = part if offset is None else ("+", offset, part)
        groups = tuple(dict.fromkeys(self._groups))
        formula = Formula(target, ordered, self._has_dot, groups, offset)
        if target and formula.target_column is None:
            name = formula.target_columns[0]
            raise FormulaError(f"The target {name!r} is on both sides of the ~.")
        return formula

    def _target(self) -> Expression:
        if self.peek().kind == "number":
            self.refuse(
                "The target is a column, not a number. To count rows, sum a test that all pass, "
                "as in I(units > 0). A column whose name is a number goes in backticks."
            )
        factor = self.factor()
        if factor.basis != "plain" or self.at("+", "-", "*", "/"):
            self.refuse(
                "The target is one column, a function such as log(y), or arithmetic such as "
                "I(successes / trials). A column name with signs in it goes in backticks.",
                suggests_backticks=True,
            )
        if self.at(*COMPARISONS):
            self.refuse('A comparison goes inside I(), as in I(status == "bad") ~ x.')
        return factor.argument

    def _term_sum(self, terms: _Terms) -> _Terms:
        sign = self.accept("+", "-") or "+"
        while sign:
            if self.accept_number("0"):
                operand, sign = _terms([()]), "-" if sign == "+" else "+"
            else:
                read = self._term_product
                operand = read() if sign == "+" else self._without_groups(read)
            for key, term in operand.items():
                if sign == "+":
                    terms.setdefault(key, term)
                else:
                    terms.pop(key, None)
                    if len(term) == 1 and term[0].bare_column:
                        self.subtracted.add(term[0].bare_column)
            self._spend(len(operand), len(terms))
            sign = self.accept("+", "-") or ""
        return terms

    @property
    def _groups_and_offsets(self) -> int:
        """How many have been read so far. They cannot be crossed or subtracted."""
        return len(self._groups) + len(self._offsets)

    def _without_groups(self, read: Callable[[], _Terms]) -> _Terms:
        """Read terms among which no group or offset may be."""
        before, start = self._groups_and_offsets, self.peek()
        terms = read()
        if self._groups_and_offsets > before:
            self.refuse(_ALONE, start)
        return terms

    def _term_product(self) -> _Terms:
        """Operands joined by `*`, each of which is operands joined by `:`."""
        return self._joined("*", lambda: self._joined(":", self._operand))

    def _joined(self, sign: str, read: Callable[[], _Terms]) -> _Terms:
        before, start = self._groups_and_offsets, self.peek()
        terms = read()
        while self.accept(sign):
            right = read()
            main_effects = _terms([*terms.values(), *right.values()]) if sign == "*" else {}
            terms = main_effects | self._cross(terms, right)
            if self._groups_and_offsets > before:
                self.refuse(_ALONE, start)
        return terms

    def _cross(self, left: _Terms, right: _Terms) -> _Terms:
        # Crossing a set with itself gives each term twice, so twice the limit may still fit.
        self._spend(len(left) * len(right), len(left) * len(right) // 2)
        crossed: _Terms = {}
        for first in left.values():
            for second in right.values():
                term = tuple(dict.fromkeys(first + second))
                if len(term) > MAX_FACTORS:
                    self.refuse(f"A term is past the limit of {MAX_FACTORS} factors.")
                if sum(factor.is_smooth for factor in term) > 1:
                    self.refuse("Smooths do not multiply. For a surface, write s(a, b).")
                crossed.setdefault(frozenset(term), term)
        return crossed

    def _spend(self, steps: int, terms: int) -> None:
        self._steps += steps
        if terms > MAX_COLUMNS or self._steps > _MAX_STEPS:
            self.refuse(f"The formula expands past the limit of {MAX_COLUMNS:,} columns.")

    def _operand(self) -> _Terms:
        call = self.function()
        terms: _Terms = {}
        if self.accept("("):
            with self.nested():
                if self.holds_bar():
                    self._group()
                else:
                    terms = self._term_sum({})
            self.expect(")")
        elif call == "offset":
            self._offsets.append(self.offset())
        elif call == "s":
            smooth = self.smooth(self._smoothed)
            self._has_dot |= smooth.basis == "s."
            terms = _terms([(smooth,)])
        elif self.accept("."):
            self._has_dot = True
            terms = _terms((Factor("plain", ("column", name)),) for name in self._dot)
        elif self.accept_number("1"):
            terms = _terms([()])
        else:
            terms = _terms([(self.factor(),)])
        if self.at(*_REFUSED) and not (self._before_bar and self.at("|", "||")):
            self.refuse(_REFUSED[self.peek().text])
        return terms

    def _group(self) -> None:
        """The inside of `(1 + x | a/b)`. As in lme4, it has an intercept unless that is removed."""
        start = self.peek()
        had_dot, self._has_dot, self._before_bar = self._has_dot, False, True
        slopes = self._without_groups(lambda: self._term_sum(_terms([()])))
        terms = tuple(sorted(slopes.values(), key=bool))
        self._check_slopes(terms, start)
        self._has_dot, self._before_bar = had_dot, False
        if not (bar := self.accept("|", "||")):
            self.unexpected("+, -, *, : or |")
        factor: list[Expression] = []
        sign: str | None = ":"
        while sign:
            part = self.factor()
            if not (part.bare_column or part.is_calendar_category):
                kinds = ", ".join(f"{name}()" for name in CALENDAR_CATEGORIES)
                self.refuse(f"After the | comes a column of labels, or one of {kinds}.")
            factor.append(part.argument)
            if len(factor) > MAX_FACTORS:
                self.refuse(f"A group is past the limit of {MAX_FACTORS} factors.")
            if (sign := self.accept(":", "/")) != ":":
                self._groups.append(GroupTerm(terms, tuple(dict.fromkeys(factor)), bar == "|"))
        if self.at("+", "*", ","):
            self.refuse("Write (1 | a) + (1 | b) for crossed groups, or (1 | a/b) for nested.")

    def _check_slopes(self, terms: tuple[Product, ...], start: Token) -> None:
        factors = [factor for term in terms for factor in term]
        if self._has_dot or not terms:
            self.refuse("Name what differs by group, as in (1 | g) or (1 + x | g).", start)
        if any(factor.is_smooth for factor in factors):
            self.refuse("For a curve for each level of g, write s(x):g.", start)
        if any(factor.basis == "C" or factor.is_calendar_category for factor in factors):
            self.refuse(
                "A group's slopes are of numbers. For a category c, write (1 | g) + (1 | g:c), or "
                "a test such as (1 + I(c == 'b') | g).",
                start,
            )
