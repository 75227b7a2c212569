"""Warnings about rows that were learned, but that are probably not what their owner meant."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.warning import warn
from bayestream._formula import calendars, outliers, values, zones
from bayestream._formula.arithmetic import evaluate
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.expressions import (
    CALENDAR,
    Expression,
    columns_in,
    number_text,
    parts_of,
    quoted,
    render,
)
from bayestream._formula.formula import Formula
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import Rows

_SAMPLE_ROWS = 128
# Python's dates start 719,162 days before 1970.
_FURTHEST_DAY = 700_000
_is_muted = ContextVar("is_muted", default=False)


@contextmanager
def muted() -> Iterator[None]:
    """For rows that another model has reviewed already, as the pooled one does for each key's."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


class _Watched(NamedTuple):
    """The numbers that are checked for sentinels and outliers.

    Attributes:
        expressions: What the terms are functions of, and then the target.
        columns: Where each is in the matrix, or -1.
        gaps: For each, the gap that makes a value an outlier, as a multiple of the range.
    """

    expressions: tuple[Expression, ...]
    columns: np.ndarray
    gaps: np.ndarray


@dataclass(frozen=True, eq=False)
class DataChecks:
    """What a model remembers in order to warn, and to warn only once. It is not saved.

    Attributes:
        of_knots: Whether to warn of a value that coarsens a smooth's knots.
        warned: The subjects of the warnings so far.
        learned: How many rows were.
        skipped: How many were not, for a missing value.
        skipped_by_column: Which values they lacked.
        expressions: The numbers that are watched.
        sample: A few rows of those.
        extremes: Their least and greatest values.
    """

    of_knots: bool = True
    warned: frozenset[object] = frozenset()
    learned: int = 0
    skipped: int = 0
    skipped_by_column: Counter[str] = field(default_factory=Counter)
    expressions: tuple[Expression, ...] = ()
    sample: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    extremes: np.ndarray = field(default_factory=lambda: np.empty((2, 0)))

    def after(
        self, rows: Rows, learned_before: int = 0, needs_targets: bool = False
    ) -> "DataChecks":
        """Warn of whatever is odd in rows that have been expanded, and remember them.

        Args:
            rows: With their targets.
            learned_before: The model's count of rows, which takes in those before it was saved.
            needs_targets: Whether a row without one counts as skipped. A replay still predicts it.
        """
        if _is_muted.get() or not len(rows):
            return self
        skipped = int(np.count_nonzero(rows.status))
        after = replace(self, learned=max(self.learned, learned_before) + len(rows) - skipped)
        found = dict(_clock_warnings(rows, self.warned))
        if skipped and "skipped" not in self.warned:
            after = _with_skipped_rows(after, rows, needs_targets)
            if after.skipped > max(after.learned, outliers.FEWEST_ROWS // 2):
                found["skipped"] = _skipping_warning(after, rows.design)
        if skipped < len(rows):
            after = _with_values(after, rows, found)
        for message in found.values():
            warn(message)
        return replace(after, warned=self.warned.union(found)) if found else after


def _with_skipped_rows(checks: DataChecks, rows: Rows, needs_targets: bool) -> DataChecks:
    lost = rows.status != COMPLETE if needs_targets else rows.status == NO_INPUT
    if not lost.any():
        return checks
    by_column = Counter(rows.missing_by_column())
    if not needs_targets:
        del by_column[rows.inputs[-2].name]
    total = checks.skipped + int(np.count_nonzero(lost))
    return replace(checks, skipped=total, skipped_by_column=checks.skipped_by_column + by_column)


def _skipping_warning(checks: DataChecks, design: Design) -> str:
    worst = checks.skipped_by_column.most_common(3)
    listed = ", ".join(f"{name!r} in {count:,}" for name, count in worst)
    advice = "Check that this is the right column."
    if worst[0][0] in design.kinds:
        advice = (
            "Leave such a column out of the formula, or keep the rows with missing='indicate' "
            "(--missing indicate), which Regression and GLM take."
        )
    return (
        f"Most rows so far, {checks.skipped:,} of {checks.skipped + checks.learned:,}, were "
        f"skipped for a missing value: {listed}. {advice}"
    )


@lru_cache(maxsize=16)
def _watched(design: Design, of_knots: bool) -> _Watched:
    gaps: dict[Expression, float] = {}
    columns: dict[Expression, int] = {}
    for block in (*design.blocks, *(block for group in design.groups for block in group.blocks)):
        for atom in block.powers:
            if atom.shape in ("plain", "spline"):
                gaps[atom.argument] = outliers.OUTLIER_GAP
                # A missing number is 0 in the matrix, which would spoil that column's extremes.
                is_whole = design.gaps.isdisjoint(columns_in(atom.argument))
                if atom.shape == "plain" and block.degree == 1 and is_whole:
                    columns[atom.argument] = design.starts.get(block.identity, -1)
    for argument in design.smoothed.values():
        gaps[argument] = outliers.OUTLIER_GAP_FOR_SMOOTH if of_knots else gaps.get(argument, np.inf)
    formula = design.formula
    if not design.is_target_derived:
        target = ("column", formula.target_column)
        # An extreme target may just be noise, so it is checked only for sentinels.
        gaps[target] = np.inf
        if formula.target in (None, target) and not design.has_offset:
            columns[target] = design.size
    places = np.array([columns.get(expression, -1) for expression in gaps], dtype=np.intp)
    return _Watched(tuple(gaps), places, np.array(list(gaps.values())))


def _with_values(checks: DataChecks, rows: Rows, found: dict[object, str]) -> DataChecks:
    """Take note of the rows' numbers, and add a warning for each column with an odd one."""
    watched, known = _watched(rows.design, checks.of_knots), rows.known
    if watched.expressions != checks.expressions:
        count = len(watched.expressions)
        sample, extremes = np.empty((0, count)), np.full((2, count), [[np.inf], [-np.inf]])
        checks = replace(checks, expressions=watched.expressions, sample=sample, extremes=extremes)
    latest = rows.extremes()[:, watched.columns]
    for at in np.flatnonzero(watched.columns < 0):
        numbers = evaluate(watched.expressions[at], known)
        latest[:, at] = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    least, greatest = checks.extremes
    extremes = np.array([np.fmin(latest[0], least), np.fmax(latest[1], greatest)])
    has_few_rows = len(checks.sample) < outliers.FEWEST_ROWS
    is_new = (extremes != checks.extremes) | has_few_rows
    if not watched.expressions or (len(checks.sample) >= _SAMPLE_ROWS and not is_new.any()):
        return checks
    step = -(-len(rows) // _SAMPLE_ROWS)
    some = {key: numbers[::step] for key, numbers in known.items()}
    drawn = np.array([evaluate(expression, some) for expression in watched.expressions]).T
    sample = np.concatenate([checks.sample, drawn[rows.status[::step] == COMPLETE]])
    if len(sample) and is_new.any():
        with np.errstate(invalid="ignore"):
            suspects = is_new & outliers.suspects(sample, extremes, watched.gaps, checks.learned)
        for side, at in zip(*np.nonzero(suspects), strict=True):
            expression = watched.expressions[at]
            if expression in checks.warned or expression in found:
                continue
            learned = evaluate(expression, known)[(rows.status == COMPLETE) & (rows.weights > 0)]
            earlier = [checks.sample[:, at], checks.extremes[:, at][: 2 * (not has_few_rows)]]
            numbers = np.concatenate([learned, *earlier])
            numbers, value = numbers[np.isfinite(numbers)], float(extremes[side, at])
            if message := _value_warning(rows, expression, value, numbers, watched.gaps[at]):
                found[expression] = message
    return replace(checks, sample=sample[-_SAMPLE_ROWS:], extremes=extremes)


def _value_warning(
    rows: Rows, expression: Expression, value: float, numbers: np.ndarray, gap: float
) -> str | None:
    is_column = expression[0] == "column"
    name = (expression[1] or rows.inputs[-2].name) if is_column else render(expression)
    is_date = is_column and rows.design.kinds.get(name) is Kind.DATE

    def shown(number: float) -> str:
        is_shown_as_date = is_date and abs(number) < _FURTHEST_DAY
        return str(values.moment(number).date()) if is_shown_as_date else f"{number:g}"

    if is_column and not is_date and outliers.is_sentinel(value, numbers):
        return (
            f"Column {name!r} has the value {number_text(value)}, which looks like a code for a "
            f"missing one, but was learned as a number. If it is a code, replace it with NaN, or "
            f"give --na {number_text(value)} on the command line."
        )
    if gap == np.inf or not (rest := outliers.range_without_outliers(value, numbers, gap)):
        return None
    harm = "can decide its slope" if gap == outliers.OUTLIER_GAP else "leaves its smooth few knots"
    return (
        f"{f'Column {name!r}' if is_column else name} has the value {shown(value)}, while nearly "
        f"all the rest lie from {shown(rest[0])} to {shown(rest[1])}. One such value {harm}. If "
        f"it is a mistake, mend it or make it missing (--na on the command line). If it is real, "
        f"use log1p({quoted(name) if is_column else name}), or cap it with min() or max()."
    )


class ClockTerm(NamedTuple):
    """A term that reads a column's clock in UTC. A Fourier term's phase absorbs a fixed offset."""

    name: str
    column: str
    is_fourier: bool

    def for_zone(self, zone: str, days: np.ndarray) -> str | None:
        """The warning for times in a named zone, if they need one."""
        months = np.fmax.reduce(days[: zones.SAMPLE]) + np.arange(0.0, 365, 30)
        offsets = calendars.local(months, zone) - months
        if not abs(offsets - self.is_fourier * offsets[0]).max() > 1e-6:
            return None
        why = "which has daylight saving" if self.is_fourier else "whose clocks are not UTC's"
        return self._message(f"is in the zone {zone}, {why}", zone)

    def for_offsets(self, times: Sequence[Any]) -> str | None:
        """The warning for times that each give their own offset, if they need one."""
        some = (times[at] for at in zones.spread_over(len(times)))
        offsets = sorted(set(filter(None, map(zones.offset_of, some))))
        if set(offsets) <= {"+00:00", "-00:00", "UTC"} or (self.is_fourier and len(offsets) == 1):
            return None
        cause = f"has times at {' and '.join(offsets[:2])}"
        return f"{self._message(cause, 'Europe/Paris')[:-1]}, with the name of your own zone."

    def _message(self, cause: str, zone: str) -> str:
        return (
            f"Column {self.column!r} {cause}, but {self.name} follows UTC. For the wall clock, "
            f"write local({quoted(self.column)}, {zone!r}) in its place."
        )


@lru_cache(maxsize=64)
def clock_terms(formula: Formula) -> Mapping[str, ClockTerm]:
    """For each column whose clock is read in UTC, a term that does; a calendar function first."""
    found = {}
    for factor in formula.factors:
        if factor.basis == "fourier" and factor.argument[0] == "column":
            period, harmonics = factor.parameters
            cycles_a_day = np.arange(1, harmonics + 1) / period
            if np.isclose(cycles_a_day, np.maximum(cycles_a_day.round(), 1), atol=0).any():
                found[factor.argument[1]] = ClockTerm(factor.name, factor.argument[1], True)
    for part in parts_of(*formula.expressions):
        if part[0] in CALENDAR and part[0] != "local" and part[1][0] == "column":
            found[part[1][1]] = ClockTerm(render(part), part[1][1], False)
    return found


def _clock_warnings(rows: Rows, warned: frozenset[object]) -> Iterator[tuple[object, str]]:
    for name, term in clock_terms(rows.design.formula).items():
        column = rows.inputs[rows.design.inputs.positions["column", name]]
        if column.zone is None or ("clock", name) in warned:
            continue
        message = None if column.zone == "UTC" else term.for_zone(column.zone, column.array)
        if message := message or term.for_offsets(column.written):
            yield ("clock", name), message
