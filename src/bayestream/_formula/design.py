"""A formula, with what the rows have settled about its columns."""

import bisect
import itertools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.errors import DataError, MergeError
from bayestream._core.schema import VALUE, ListOf, MapOf, Maybe, Range, opening, read_json, require
from bayestream._formula import calendars, public_holidays, targets
from bayestream._formula.column_layout import ColumnLayout
from bayestream._formula.expansion import Program
from bayestream._formula.expressions import Expression, columns_in, label, quoted
from bayestream._formula.factors import MAX_COLUMNS
from bayestream._formula.formula import implied_kinds
from bayestream._formula.groups import groups_of
from bayestream._formula.inputs import MISSING, OFFSET, Inputs
from bayestream._formula.kinds import SETTLED, Kind, warn_of_case_twins
from bayestream._formula.knots import Span, covering
from bayestream._formula.layout import Block, Levels
from bayestream._formula.program import Compiler
from bayestream._formula.public_holidays import Holidays
from bayestream._formula.smooths import COARSE, FINEST, Fineness, Smooth
from bayestream._formula.specification import Specification
from bayestream._formula.terms import Structure, Term, structure_of, terms_of
from bayestream._formula.values import level_order

_NAMES = ListOf(str, distinct=True)
_STATE = {
    "dot": Maybe(_NAMES),
    "kinds": MapOf(set(SETTLED)),
    "levels": MapOf(_NAMES),
    "spans": Maybe(MapOf([VALUE, VALUE])),
    "pieces": Maybe([Range(*ends, whole=True) for ends in zip(COARSE, FINEST, strict=True)]),
    "gaps": Maybe(_NAMES),
    "yes": Maybe(set(targets.ANSWERS)),
    "holidays": Maybe(MapOf(public_holidays.SCHEMA)),
}


@dataclass(frozen=True, eq=False)
class Design(Specification, ColumnLayout):
    """Maps named columns to the columns of a matrix. New levels make a new design.

    The matrix has a column for every level, and its order depends only on which columns there
    are. So a wider design keeps the order of a narrower one, and shards agree on theirs. Smooths
    come last. Groups are not in the matrix, and their levels are the model's to keep.

    Attributes:
        settled: The kind of each column that has had a value.
        levels: Each category's levels so far, sorted.
        spans: The range of each smooth's argument in the rows that were learned.
        fineness: How fine the smooths' knots may be. It falls to what there is room for.
        gaps: The columns, other than categories, for which being missing has an effect.
        yes: The word that counts as 1, if a yes/no target has come as words.
        saved_holidays: Those that a file brought, which stand for the installed ones.
    """

    settled: Mapping[str, Kind] = field(default_factory=dict)
    levels: Levels = field(default_factory=dict)
    spans: Mapping[str, Span] = field(default_factory=dict)
    fineness: Fineness = FINEST
    gaps: frozenset[str] = frozenset()
    yes: str | None = None
    saved_holidays: Mapping[str, Holidays] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        levels = {name: self.levels.get(name, ()) for name in self.categories}
        for name in self.gaps & self.categories:
            levels[name] = _with_labels(name, levels[name], {MISSING}.difference(levels[name]))
        object.__setattr__(self, "levels", levels)
        object.__setattr__(self, "gaps", self.gaps - self.categories)
        if self.smoothed:
            finest = self._structure.limits.finest(levels, bool(self.groups))
            object.__setattr__(self, "fineness", self.fineness.within(finest))
        self._check_slopes()
        if (size := max(self.size, self.noise.size if self.noise else 0)) > MAX_COLUMNS:
            raise self._too_wide(size)

    def _check_slopes(self) -> None:
        for name in (factor.bare_column for factor in self.formula.slopes if self.groups):
            if name is not None and self.kinds[name] is Kind.CATEGORY:
                parts = next(group.factor for group in self.groups if name in group.inputs)
                spelt = (quoted(one[1]) if one[0] == "column" else label(one) for one in parts)
                group, column = ":".join(spelt), quoted(name)
                raise DataError(
                    f"it is a category, and a group's slopes are of numbers. Write (1 | {group}) + "
                    f"(1 | {group}:{column}), or a test such as "
                    f"(1 + I({column} == 'b') | {group}).",
                    name,
                )

    def _too_wide(self, size: int) -> DataError:
        limit = f"would make {size:,} columns, and the limit is {MAX_COLUMNS:,}."
        widest = max(self.levels, key=lambda name: len(self.levels[name]), default=None)
        levelled = sum(block.size(self.levels) for block in self.blocks if block.categories)
        if widest is None or (size == self.size and 2 * levelled < size):
            return DataError(f"The formula {limit} Use fewer inputs, or fewer in each s().")
        factor = quoted(widest) if widest in self.kinds else widest
        return DataError(
            f"its {len(self.levels[widest]):,} levels {limit} If it is an ID, leave it out of the "
            f"formula, write (1 | {factor}) for effects that share strength, or keep a model for "
            "each value with PerKey (--by).",
            widest,
        )

    @cached_property
    def noise(self) -> "Design | None":
        """The design of the noise's terms. It reads the same inputs as this one."""
        return replace(self, is_noise=True) if self.noise_formula and not self.is_noise else None

    @property
    def is_settled(self) -> bool:
        """Whether rows have shown what every column is."""
        return not self.awaits_dot and all(kind in SETTLED for kind in self.kinds.values())

    @cached_property
    def holidays(self) -> dict[str, Holidays]:
        """The holidays of each place that the formula names."""
        return {
            place: self.saved_holidays.get(place) or public_holidays.installed(place)
            for place in self.formula.holiday_places
        }

    @property
    def positive_label(self) -> str | None:
        """The label of the target that counts as 1, if one does."""
        match self.formula.target:
            case ("is", _, (_, text)):
                return str(text)
        return self.yes

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        """The kind of each column that a prediction needs, in the formula's order."""
        kinds = dict(implied_kinds(self.formula, self.time))
        for name, kind in self.settled.items():
            if kinds.get(name) in (Kind.UNKNOWN, Kind.QUANTITY):
                kinds[name] = kind
        return kinds

    @cached_property
    def indicated(self) -> frozenset[str]:
        """The columns that a row may lack and still be learned."""
        if self.missing == "skip":
            return frozenset()
        return frozenset(self.kinds) - {self.time, *columns_in(self.formula.offset)}

    @cached_property
    def _structure(self) -> Structure:
        labelled = frozenset(name for name, kind in self.kinds.items() if kind is Kind.CATEGORY)
        quantities = frozenset(self.settled) - labelled if self.formula.has_dot else frozenset()
        return structure_of(
            self.formula, labelled, quantities, self.gaps, self.is_noise, self.bare_smooths
        )

    @property
    def categories(self) -> frozenset[str]:
        """The columns and calendar functions that have a column of the matrix for each level."""
        return self._structure.categories

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """In the order of the matrix. The intercept, if there is one, is column 0."""
        if not self.smoothed:
            return self._structure.blocks
        knots = self._structure.limits.knots
        return tuple(
            replace(block, knots=knots(block, self.spans, self.fineness)) if block.smooth else block
            for block in self._structure.blocks
        )

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The formula's terms in its own order. Each column of the matrix is in just one."""
        return terms_of(self, self._structure)

    @cached_property
    def smooths(self) -> tuple[Smooth, ...]:
        """Each curve and surface, in the order of `terms`."""
        limits, smooths = self._structure.limits, []
        for term in self.terms if self.smoothed else ():
            for block in (block for block in term.blocks if block.smooth):
                size = math.prod(knots.size for knots in block.knots)
                knots = block.knots, limits.knots(block, self.spans, COARSE)
                traits = limits.is_fine(block, self.fineness), limits.is_named(block)
                cells = itertools.product(*(self.levels[name] for name in block.categories))
                for start, cell in zip(itertools.count(self.starts[block.identity], size), cells):
                    columns = slice(start, start + size)
                    smooths.append(Smooth(block.name(cell), term.name, columns, *knots, *traits))
        return tuple(smooths)

    @property
    def smoothed(self) -> Mapping[str, Expression]:
        """The smooths' arguments, by their names in `spans`."""
        return self._structure.smoothed

    @cached_property
    def display_order(self) -> np.ndarray:
        """The columns in the order that users see: the intercept, then the formula's terms."""
        return np.concatenate([np.empty(0, np.intp), *(term.columns for term in self.terms)])

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(
            self.kinds, self.formula, groups_of(self.formula), self.gaps, self.is_clustered
        )

    @cached_property
    def predicting(self) -> Program:
        """Expands the `inputs`."""
        return Compiler(self.inputs, learning=False).compile(self.blocks, self.levels)

    @cached_property
    def learning(self) -> Program:
        """Expands the `inputs`, the raw target and the weight."""
        name, target = self.formula.target_column or "", self.formula.target
        if target is None or self.is_target_derived:
            target = ("column", name)
        if self.has_offset and self.subtracts_offset:
            target = ("-", target, OFFSET)
        compiler = Compiler(self.inputs, learning=True)
        return compiler.compile(self.blocks, self.levels, (name, target))

    @cached_property
    def group_programs(self) -> tuple[Program, ...]:
        """For each group, expands the `inputs` to the values that its effects multiply."""
        return tuple(Compiler(self.inputs, False).compile(one.blocks, {}) for one in self.groups)

    def with_dot(self, names: Iterable[str]) -> "Design":
        """This design with `.` standing for these columns, as well as any that it did."""
        dot = tuple(dict.fromkeys([*(self.dot or ()), *names]))
        if len(dot) >= MAX_COLUMNS:
            raise DataError(f"The data has {len(dot):,} columns; the limit is {MAX_COLUMNS - 1:,}.")
        return self if dot == self.dot else replace(self, dot=dot)

    def with_levels(
        self, settled: Mapping[str, Kind], seen: Mapping[str, Any], gaps: Iterable[str] = ()
    ) -> "Design":
        """This design with more kinds settled, levels and gaps; itself if nothing is new."""
        wider = {}
        for name, labels in seen.items():
            if new := set(labels).difference(self.codes.get(name, ()), [None]):
                wider[name] = _with_labels(name, self.levels.get(name, ()), new)
        gaps = self.gaps.union(gaps)
        if not wider and gaps == self.gaps and settled.items() <= self.settled.items():
            return self
        settled, levels = {**self.settled, **settled}, {**self.levels, **wider}
        return replace(self, settled=settled, levels=levels, gaps=gaps)

    def with_spans(self, ranges: Mapping[str, Span]) -> "Design":
        """This design with knots that cover these ranges too; itself if they already do."""
        spans = {name: covering(self.spans.get(name), *ends) for name, ends in ranges.items()}
        unchanged = spans.items() <= self.spans.items()
        return self if unchanged else replace(self, spans={**self.spans, **spans})

    def with_knots_of(self, other: "Design") -> "Design":
        """This design with the other's spans, and no finer than it."""
        design = self.no_finer_than(other.fineness)
        return design if self.spans == other.spans else replace(design, spans=other.spans)

    def no_finer_than(self, fineness: Fineness) -> "Design":
        fineness = fineness.within(self.fineness)
        return self if fineness == self.fineness else replace(self, fineness=fineness)

    def with_yes(self, yes: str | None) -> "Design":
        """This design with a word for 1, unless it has one."""
        return self if self.yes or not yes else replace(self, yes=yes)

    def union(self, other: "Design") -> "Design":
        """The design that has seen the rows of both."""
        mine, theirs = self, other
        if self.awaits_dot != other.awaits_dot:
            mine, theirs = (
                design.with_dot(self.dot or other.dot or ()) for design in (self, other)
            )
        if mine.meaning != theirs.meaning:
            same_text = self.text == other.text
            both = (self.dot, other.dot) if same_text else (self.text, other.text)
            what = "columns" if same_text else "formulas"
            raise MergeError(f"The models have different {what}: {both[0]!r} and {both[1]!r}.")
        for name, kind in mine.settled.items():
            if theirs.settled.get(name, kind) is not kind:
                raise MergeError(
                    f"Column {name!r} is a {kind} in one model and a {theirs.settled[name]} in "
                    "the other."
                )
        if mine.holidays != theirs.holidays and theirs.settled:
            if mine.settled:
                for place, table in mine.holidays.items():
                    table.warn_if_unlike(theirs.holidays[place])
            else:
                # Having seen no rows, it has learned nothing under its own holidays.
                mine = replace(mine, saved_holidays=theirs.holidays)
        united = mine.with_levels(theirs.settled, theirs.levels, theirs.gaps)
        return united.no_finer_than(theirs.fineness).with_spans(theirs.spans).with_yes(theirs.yes)

    def warn_of_near_twins(self, earlier: "Design") -> None:
        """Warn if a level that is new since the earlier design all but repeats another."""
        for name, labels in self.levels.items():
            if labels is not earlier.levels.get(name):
                warn_of_case_twins(name, labels, earlier.codes.get(name, {}))

    def state(self) -> dict[str, Any]:
        """What the rows have settled, as JSON."""
        state = self.outline() | {"levels": dict(sorted(self.levels.items()))}
        rare = {
            "spans": dict(sorted(self.spans.items())),
            "pieces": self.spans and list(self.fineness),
            "gaps": sorted(self.gaps),
            "yes": self.yes,
        }
        return state | {name: value for name, value in rare.items() if value}

    def outline(self) -> dict[str, Any]:
        """The `state` of a design that takes each column as this one does, but has no rows."""
        outline = {"dot": self.dot, "kinds": dict(sorted(self.settled.items())), "levels": {}}
        holidays = {place: table.state() for place, table in self.holidays.items()}
        return outline | ({"holidays": holidays} if holidays else {})

    def restored(self, state: Any) -> "Design":
        """This design with a saved `state`; FormatError if no rows could have led to that."""
        read_json(_STATE, state, "design")
        with opening():
            return _restored(self, state)


def _restored(design: Design, state: Mapping[str, Any]) -> Design:
    levels, spans, gaps = state["levels"], state.get("spans") or {}, state.get("gaps") or ()
    design = design if state.get("dot") is None else design.with_dot(state["dot"])
    kinds = {name: Kind(kind) for name, kind in state["kinds"].items()}
    for name, kind in kinds.items():
        implied = design.kinds.get(name)
        is_quantity = implied is Kind.QUANTITY and kind is not Kind.CATEGORY
        require(is_quantity or implied in (Kind.UNKNOWN, kind), f"{name!r:.80} is no {kind}")
    require(design.indicated.issuperset(gaps), "it has an effect for a value that it skips")
    design = design.with_levels(kinds, levels, gaps)
    for name, labels in levels.items():
        saved = set(labels)
        in_order = [label for label in design.levels.get(name, ()) if label and label in saved]
        require(in_order == list(labels), f"the levels of {name!r:.80} are not its own, in order")
    are_ranges = all(low <= high for low, high in spans.values())
    require(are_ranges and spans.keys() <= design.smoothed.keys(), "a smooth has no such range")
    if spans:
        design = design.no_finer_than(Fineness(*map(int, state.get("pieces") or COARSE)))
    design = design.with_spans({name: (float(a), float(b)) for name, (a, b) in spans.items()})
    if holidays := state.get("holidays"):
        require(set(holidays) == set(design.formula.holiday_places), "its holidays are another's")
        tables = {place: public_holidays.restored(place, one) for place, one in holidays.items()}
        design = replace(design, saved_holidays=tables)
    require(design.yes_no or not state.get("yes"), "it has a word for yes, but no yes/no target")
    return design.with_yes(state.get("yes"))


def _with_labels(category: str, known: tuple[str, ...], new: set[str]) -> tuple[str, ...]:
    """A category's levels, in order, with new ones among them."""
    # Too many to keep are too many to sort: the new design refuses them at once.
    if len(known) + len(new) > MAX_COLUMNS:
        return *known, *new
    order = calendars.order_of(category) or level_order
    if len(new) > 1:
        return tuple(sorted([*known, *new], key=order))
    levels = list(known)
    for text in new:
        bisect.insort(levels, text, key=order)
    return tuple(levels)
