"""What `Regression` and `GLM` share: a prior, forgetting, and the effects of their inputs."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayestream._core.errors import DataError, MergeError, setting, suggestion
from bayestream._core.renumbering import renumbering_rows
from bayestream._core.warning import warn
from bayestream._distributions.anytime import Difference
from bayestream._distributions.posterior import Posterior, by_name
from bayestream._distributions.predictive import Predictive
from bayestream._distributions.scales import SCALES
from bayestream._formula import held, values
from bayestream._formula.design import Design
from bayestream._formula.expansion import NO_INPUT
from bayestream._formula.expressions import columns_in
from bayestream._formula.rows import Rows, read_rows
from bayestream._formula.table import Table, as_table
from bayestream._linear import terms as by_term
from bayestream._linear.averages import Response, average_effect
from bayestream._linear.solution import Solution
from bayestream._linear.terms import group_term
from bayestream._models.description import Description
from bayestream._models.forgetting import Forgetting
from bayestream._models.priors import Prior, is_by_position, names_coefficients, prior_from_json
from bayestream._models.row_model import RowModel

if TYPE_CHECKING:
    import pandas as pd

_MOST_LISTED = 8


class LinearModel(RowModel):
    """A model with a linear predictor, a prior on its coefficients, and rows that may fade.

    With forgetting, effects are as of the latest row learned.
    """

    def __init__(
        self, formula: str | None, prior: Prior, forgetting: Forgetting, **options: Any
    ) -> None:
        super().__init__(formula, forgetting.time, **options)
        self._prior, self._forgetting = prior, forgetting
        self._knows_unseen_levels = names_coefficients(prior)

    @property
    @abstractmethod
    def posterior(self) -> Posterior: ...

    @property
    @abstractmethod
    def effective_rows(self) -> float:
        """The weight still in memory."""

    @abstractmethod
    def _curve(self, design: Design) -> Solution:
        """The model as it stands, with room for the design's unseen levels."""

    @property
    def _forgets(self) -> bool:
        return not self._forgetting.keeps_everything

    def _read(self, table: Table, outcome: tuple[Any, Any] | None = None) -> Rows:
        rows = super()._read(table, outcome)
        if rows.design.time is not None:
            self._forgetting.check_kind(rows.design.kinds[rows.design.time])
        return rows

    def _description(self) -> Description:
        return replace(super()._description(), forgetting=self._forgetting)

    def _why_not_mergeable(self) -> str | None:
        return self._forgetting.why_not_mergeable()

    def _check_merge(self, other: Self) -> None:
        super()._check_merge(other)
        reordered = self._design.formula.terms != other._design.formula.terms
        if reordered and not self._design.formula.has_dot and is_by_position(self._prior):
            raise MergeError("The prior goes by position, and the formulas' terms differ.")
        mine, theirs = (
            [group.name for group in design.groups] for design in (self._design, other._design)
        )
        if mine != theirs:
            raise MergeError(f"The models have different groups: {mine} and {theirs}.")

    def _warn_of_merge(self, other: Self) -> None:
        if (time := self._design.time) is not None and self.rows and other.rows:
            earlier, later = sorted(
                [
                    (self._latest_time(), self.effective_rows),
                    (other._latest_time(), other.effective_rows),
                ]
            )
            self._forgetting.warn_of_erasing_merge(earlier, later, self._design.kinds[time])

    @classmethod
    def _from_settings(cls, settings: Mapping[str, Any], likelihood: Any = None) -> Self:
        return cls(**{**settings, "prior": prior_from_json(settings["prior"])})

    def _repr_parts(self) -> list[str]:
        settings = self._settings() | {"formula": None, "prior": self._prior}
        shown = {
            name: value
            for name, value in settings.items()
            if value not in (None, False, "auto", "skip")
        }
        return [
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value!r:.60}"
            for name, value in shown.items()
        ]

    def _read_curve(self, table: Table) -> tuple[Solution, Rows]:
        rows = read_rows(self._design, table)
        curve = self._curve(rows.design)
        return curve, held.under_knots_of(rows, curve.design)

    def _anytime_estimates(self, level: float) -> dict[str, Any]:
        """Those tables of `_estimates` that can have intervals which hold at every look."""
        return {"coefficients": by_name(self.posterior, level, anytime=True)}

    def _response(self, solution: Solution) -> Response:
        """How the raw target follows from the curve. For `log(y)`, that is on the scale of `y`."""
        scale = SCALES.get(self._target_function or "")
        return Response() if scale is None else Response(scale.inverse, solution.variance)

    def difference(
        self,
        a: Mapping[str, Any],
        b: Mapping[str, Any],
        *,
        over: Any = None,
        relative: bool = False,
    ) -> Difference:
        """The distribution of the curve at `a` less the curve at `b`. Results are plain floats.

        `difference({"arm": "B"}, {"arm": "A"}).cdf(0)` is the chance that B is lower than A.
        Inputs that cancel may be left out of both. Leave out a group for the population's average.
        Its `interval(anytime=True)` holds however often you look, and whenever you stop.

        Args:
            a: Values of some inputs.
            b: Other values of them.
            over: A table. The result is then the mean outcome of its rows with the inputs `a`, less
                that with `b`, on the outcome's own scale: a risk, or `y` for `log(y)`.
            relative: Gives that as a share of the mean with `b`: the lift.

        Raises:
            DataError: An input that is left out does not cancel, or a category's label is not one
                that the model has learned. A group's may be new, and gives a `DataWarning`.
        """
        with self._lock:
            _check_inputs(self._design, a, b)
            if over is None and not relative:
                return self._contrast(a, b)
            return self._average_effect(a, b, over, bool(relative))

    def _rows_in(self, solution: Solution) -> float | None:
        return None if self._forgets else solution.factor.weight

    def _contrast(self, a: Mapping[str, Any], b: Mapping[str, Any]) -> Difference:
        table = as_table({name: [a.get(name), b.get(name)] for name in self._design.kinds})
        curve, rows = self._read_curve(table)
        terms, offsets = _differing_terms(rows, a, b)
        _check_labels(self._design, rows.design, terms)
        self._warn_of_new_levels(a, b, terms)
        found = by_term.contrast(curve, *_expanded_with_gaps(curve.design, table), terms)
        numbers = np.hstack([found.mean + offsets, found.scale, found.degrees_of_freedom])
        mean, scale, degrees = numbers.tolist()
        return Difference(mean, scale, degrees, self._rows_in(curve))

    def _average_effect(
        self, a: Mapping[str, Any], b: Mapping[str, Any], over: Any, relative: bool
    ) -> Difference:
        design, given = self._design, [name for name in self._design.kinds if name in a]
        if over is None and (absent := [name for name in design.kinds if name not in a]):
            cause = f"a lift depends on it too. Give a table of typical rows as {setting('over')}."
            raise DataError(cause, absent[0])
        table = Table((), dict, 1) if over is None else as_table(over)
        pair = as_table({name: [a.get(name), b.get(name)] for name in design.kinds})
        asked = read_rows(design, pair).design
        _check_labels(design, asked, [term.name for term in design.terms])
        self._warn_of_new_levels(a, b, [group_term(group) for group in design.groups])
        # Both cases are read as one table, so that they have one design.
        count, sides = len(table), np.repeat([0, 1], len(table))
        both = table.take(np.tile(np.arange(count), 2))
        solution, rows = self._read_curve(
            both.with_columns({name: pair.column(name).take(sides) for name in given})
        )
        with renumbering_rows(lambda row: row % count):
            rows.check()
        complete = np.flatnonzero((rows.status != NO_INPUT).reshape(2, count).all(axis=0))
        if not len(complete):
            raise DataError(
                "There is no row to average over: each lacks an input, or there are none."
            )
        cases = rows.take(complete), rows.take(count + complete)
        response = self._response(solution)
        return average_effect(solution, cases, response, relative, self._rows_in(solution))

    def _warn_of_new_levels(
        self, a: Mapping[str, Any], b: Mapping[str, Any], terms: Collection[str]
    ) -> None:
        names = {group.name for group in self._design.groups if group_term(group) in terms}
        for name, known in self._key_labels().items() if names else ():
            labels = (values.key_among(known, case.get(name)) for case in (a, b) if name in names)
            if new := [label for label in labels if label is not None and label not in known]:
                message = (
                    f"The group {name!r} has no level {new[0]!r}, so it is taken for a new one: "
                    "the population's average, with the spread between levels."
                )
                warn(message)

    def explain(self, data: Any) -> "pd.DataFrame":
        """A pandas data frame of `baseline` and a column for each term, which sum to the curve.

        The baseline is the curve where every term is at its average over the rows learned, and
        each term's column is its distance from that average. A pandas index is kept.
        """
        import pandas as pd

        with self._lock:
            curve, rows = self._read_curve(as_table(data))
            baseline = np.full(len(rows), by_term.baseline(curve))
            parts = [("baseline", baseline), *by_term.parts(curve, rows).items()]
        if rows.design.has_offset:
            parts.append(("offset", rows.offsets))
        names, columns = zip(*parts, strict=True)
        shares = np.where(rows.status == NO_INPUT, np.nan, columns).T
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(shares, index=index, columns=list(names))

    def _term_band(self, table: Table, terms: Collection[str]) -> Predictive:
        """The sum of some terms' columns of `explain`, with its uncertainty."""
        return by_term.band(*self._read_curve(table), terms)


def _expanded_with_gaps(design: Design, table: Table) -> tuple[np.ndarray, Rows]:
    """The design's columns in rows that lack inputs, right wherever those inputs play no part."""
    rows = read_rows(replace(design, missing="indicate"), table)
    # A time or an offset is never indicated, so any number stands in for one.
    inputs = [
        column
        if position in rows.design.inputs.optional
        else replace(column, array=np.where(np.isnan(column.array), 1.0, column.array))
        for position, column in enumerate(rows.inputs)
    ]
    rows = Rows(rows.design, inputs, len(rows))
    return rows.expanded().matrix[:, design.positions_in(rows.design)], rows


def _check_inputs(design: Design, a: Any, b: Any) -> None:
    if not (isinstance(a, Mapping) and isinstance(b, Mapping)):
        raise DataError("difference takes two dicts of inputs, such as {'arm': 'B'}, {'arm': 'A'}.")
    if design.awaits_dot:
        raise DataError("The model has learned no rows yet, so it has no inputs to compare.")
    for name in design.kinds:
        if (name in a) != (name in b):
            raise DataError("only one of the two dicts has it. Give it in both, or neither.", name)
    # Whole rows of a table may carry other columns. In part of a row, a stray name is a typo.
    if design.kinds.keys() - a.keys() - {design.time}:
        for name in (a.keys() | b.keys()) - design.kinds.keys():
            cause = f"it is not an input of the model.{suggestion(str(name), design.kinds)}"
            raise DataError(cause, str(name))


def _check_labels(learned: Design, asked: Design, terms: Collection[str]) -> None:
    """Refuse a category's unseen label in these terms, where a typo would just widen the band."""
    inputs = (name for term in learned.terms if term.name in terms for name in term.inputs)
    for name in filter(learned.categories.__contains__, inputs):
        known = learned.codes.get(name, {})
        for label in (label for label in asked.levels.get(name, ()) if label not in known):
            listed = ", ".join(map(repr, list(known)[:_MOST_LISTED])) or "none yet"
            advice = suggestion(label, known) or (
                f" Its labels are {listed}{' and more' * (len(known) > _MOST_LISTED)}."
            )
            raise DataError(f"the model has learned no row with the label {label!r}.{advice}", name)


def _differing_terms(
    rows: Rows, a: Mapping[str, Any], b: Mapping[str, Any]
) -> tuple[list[str], float]:
    """The terms that do not cancel between two rows, and the difference of their offsets."""
    design = rows.design
    given = {
        name
        for name in design.kinds
        if name in a
        and (design.missing == "indicate" or not any(map(values.is_missing, (a[name], b[name]))))
    }
    for name in a.keys() & design.kinds.keys() - given:
        raise DataError(
            "a value is missing. Leave the input out of both dicts, or fill it in.", name
        )
    rows.check()
    differing = {name for name in given if values.level(a[name]) != values.level(b[name])}
    inputs = {term.name: term.inputs for term in design.terms}
    for group in design.groups:
        if given.issuperset(group.columns):
            inputs[group_term(group)] = group.columns + group.inputs
    offset = columns_in(design.formula.offset) if design.formula.offset else []
    terms = []
    for term, names in [*inputs.items(), ("the offset", offset)]:
        if differing.intersection(names):
            for name in (name for name in names if name not in given):
                cause = f"it does not cancel, since {term} differs. Give its value in both dicts."
                raise DataError(cause, name)
            terms.append(term)
    return terms, float(-np.diff(rows.offsets)[0]) if differing.intersection(offset) else 0.0
