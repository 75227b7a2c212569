"""Rows through a model by the user's rules: each predicted, then held, learned or left out."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from bayestream._core import undo
from bayestream._core.container import prefixed, under
from bayestream._core.renumbering import renumbering_rows
from bayestream._distributions.predictive import Predictive, take
from bayestream._formula.columns import read_column
from bayestream._formula.table import Table, as_table
from bayestream._hosts import alerts
from bayestream._hosts.live import arrays, joining
from bayestream._hosts.live.arrays import Columns
from bayestream._hosts.live.held import ANSWER, INPUT, NOWHERE, SKETCH
from bayestream._hosts.live.joining import Joined
from bayestream._hosts.live.model import LiveModel
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.live.runs import keys_of
from bayestream._models import interface
from bayestream._models.base import Model

# The fields of a host's answer to each row. They are held, and given again with the actual.
Report = Callable[[Predictive], Columns]
# Some of a batch's rows, by their places, and their prediction.
Part = tuple[np.ndarray, Predictive]

_FIRST_STRETCH = 1024


class Answers(NamedTuple):
    """What became of a batch.

    Attributes:
        fields: The report on each row's prediction; for an actual, on the one that was given.
        table: The rows, with each actual's inputs.
        is_actual: Which rows were joined to held ones.
        is_left_out: Which rows were alerts that were not learned.
        ids: Each row's id as a label, if there is a column of ids.
        tails: Each outcome's two-sided tail, or NaN; None without alerts.
    """

    fields: Columns
    table: Table
    is_actual: np.ndarray
    is_left_out: np.ndarray
    ids: Sequence[str | None] = ()
    tails: np.ndarray | None = None

    def alerts(self, rules: Rules) -> np.ndarray:
        """The places of the rows that were alerts."""
        return np.flatnonzero([] if self.tails is None else self.tails < rules.alert)


def learn(live: LiveModel, table: Table, rules: Rules, report: Report) -> Answers:
    """Deal with the rows as if each came alone, in order. If any is bad, nothing changes."""
    if rules.id is not None:
        live.held.reserve(len(table))
    with undo.all_or_nothing():
        if rules.are_plain:
            fields = report(live.model.predict_then_learn(table, weight=rules.weight))
            return Answers(fields, table, *np.zeros((2, len(table)), bool))
        return _Replay(live, table, rules, report).run()


def to_hold(
    model: Model, table: Table, prediction: Predictive, fields: Columns, rules: Rules
) -> tuple[list[str | None], Columns]:
    """The ids of rows that were only predicted, and what to keep with them, for `hold`."""
    about = interface.describe(model)
    names = joining.input_names(about, rules, table.names)
    inputs = joining.arrays_of(table, [*names, *joining.beside_target(about, rules)])
    kept = prefixed(INPUT, inputs) | prefixed(ANSWER, fields)
    if rules.alert:
        kept |= prefixed(SKETCH, alerts.sketch(prediction, rules.alert))
    return joining.ids_in(table, rules), kept


def hold(live: LiveModel, ids: list[str | None], kept: Columns, most: int) -> None:
    none = np.zeros(len(ids), bool)
    live.held.reserve(len(ids))
    with undo.all_or_nothing():
        live.held.settle(live.held.match(ids, none, none, most), ids, kept)


class _WrongGuessError(Exception):
    """Takes back a stretch of rows that was learned with the wrong ones left out."""


@contextmanager
def _attempt() -> Iterator[None]:
    """A wrong guess leaves nothing behind, not even a warning of a wild value that it learned."""
    with suppress(_WrongGuessError), undo.all_or_nothing():
        with warnings.catch_warnings(record=True, action="always") as caught:
            yield
        for warning in caught:
            warnings.warn(warning.message, stacklevel=1)


class _Replay:
    """One batch, a stretch of rows at a time."""

    def __init__(self, live: LiveModel, table: Table, rules: Rules, report: Report) -> None:
        self._live, self._rules, self._report = live, rules, report
        self._about, count = interface.describe(live.model), len(table)
        self._joined: Joined | None = None
        self._is_early = self._is_actual = np.zeros(count, bool)
        # Each row's answer, and its sketch. An actual has its held row's.
        self._given: Columns = {}
        if rules.id is not None:
            self._joined = joined = joining.join(table, live.held, self._about, rules)
            table = as_table(joined.columns)
            self._is_early, self._is_actual = joined.is_early, joined.matches.partners != NOWHERE
            given = {n: one for n, one in joined.recalled.items() if not n.startswith(INPUT)}
            self._note(joined.matches.of_earlier, given)
        self._table, self._outcome = table, self._about.outcome
        self._targets, self._tails = np.full((2, count), np.nan)
        self._is_left_out = np.zeros(count, bool)

    def run(self) -> Answers:
        if self._rules.skip_alerts and len(self._table):
            self._learn_but_alerts()
        else:
            self._learn(slice(0, len(self._table)))
        if joined := self._joined:
            inputs = {n: one for n, one in joined.columns.items() if n != self._about.target}
            kept = prefixed(INPUT, inputs) | self._given
            self._live.held.settle(joined.matches, joined.ids, kept)
        fields = {name: self._given[ANSWER + name] for name in self._field_names}
        tails = self._tails if self._rules.alert else None
        ids = joined.ids if joined else ()
        return Answers(fields, self._table, self._is_actual, self._is_left_out, ids, tails)

    def _learn_but_alerts(self) -> None:
        """Speculate on which rows are left out, replay in one call, and roll back if wrong.

        A row's prediction rests only on the rows before it, so each try settles the first row that
        was guessed wrongly, and mostly all the others. A call for each row would be far slower.
        """
        codes, keys = keys_of(self._table, self._about.keys)
        start, settled, size = 0, 0, _FIRST_STRETCH
        while start < len(self._table):
            rows = slice(start, min(start + size, len(self._table)))
            with _attempt():
                self._learn(rows)
                scored = start + np.flatnonzero(~np.isnan(self._tails[rows]))
                is_alert = self._tails[scored] < self._rules.alert
                places = self._live.runs.extend(codes[scored], keys, is_alert)
                is_left_out = is_alert & (places <= self._rules.skip_alerts)
                wrong = scored[(is_left_out != self._is_left_out[scored]) & (scored >= settled)]
                if len(wrong):
                    self._is_left_out[wrong] ^= True
                    # A second wrong guess in one stretch is a sign that it is too long.
                    size = size // 2 if settled > start else size
                    settled = int(wrong[0]) + 1
                    size = max(size, settled - start)
                    raise _WrongGuessError
                start, size = rows.stop, 2 * size

    def _learn(self, stretch: slice) -> None:
        """Replay a stretch, and note its rows' answers and tails."""
        model, weight = self._live.model, self._rules.weight
        rows, table = np.arange(stretch.start, stretch.stop), self._table.take(stretch)
        with renumbering_rows(rows.item):
            parts = _replayed(model, table, weight, self._is_early[rows], self._is_left_out[rows])
            if self._rules.alert:
                self._targets[rows] = interface.outcomes(model, table, None, weight)[0]
        for places, prediction in parts:
            self._note_prediction(rows[places], prediction)
        if self._joined:
            actuals, matches = rows[self._is_actual[rows]], self._joined.matches
            here = actuals[matches.partners[actuals] >= matches.first]
            for column in self._given.values():
                column[here] = column[matches.partners[here] - matches.first]
            if self._rules.alert and len(actuals):
                kept = {n: one[actuals] for n, one in under(SKETCH, self._given).items()}
                self._tails[actuals] = alerts.sketched_tails(
                    kept, self._targets[actuals], self._outcome
                )

    def _note_prediction(self, rows: np.ndarray, prediction: Predictive) -> None:
        fresh, fields = np.flatnonzero(~self._is_actual[rows]), self._report(prediction)
        self._field_names = list(fields)
        self._note(rows[fresh], {ANSWER + name: field[fresh] for name, field in fields.items()})
        if not self._rules.alert:
            return
        if len(early := np.flatnonzero(self._is_early[rows])):
            sketch = alerts.sketch(take(prediction, early), self._rules.alert)
            self._note(rows[early], prefixed(SKETCH, sketch))
        if len(fresh := fresh[~np.isnan(self._targets[rows[fresh]])]):
            targets = self._targets[rows[fresh]]
            self._tails[rows[fresh]] = alerts.tail(take(prediction, fresh), targets, self._outcome)

    def _note(self, rows: np.ndarray, columns: Columns) -> None:
        for name, column in columns.items():
            if name not in self._given:
                self._given[name] = arrays.missing_like(column, len(self._is_actual))
            self._given[name][rows] = column


def _replayed(
    model: Model, table: Table, weight: str | None, is_early: np.ndarray, is_left_out: np.ndarray
) -> list[Part]:
    """Each row's prediction from the rows before it. Neither kind of row counts as skipped.

    Args:
        model: It learns all the other rows.
        table: The rows.
        weight: The column of weights.
        is_early: Which rows have no target yet.
        is_left_out: Which rows' targets must not be learned.
    """
    about = interface.describe(model)
    if is_left_out.any():
        table = _changed(table, str(about.target), is_left_out, np.nan)
    if about.forecasts and is_early.any():
        parts = list(_by_turns(model, table, weight, is_early))
        is_early = np.zeros_like(is_early)
    else:
        if weight is not None and is_early.any():
            table = _changed(table, weight, is_early, 1.0)
        parts = [(np.arange(len(table)), model.predict_then_learn(table, weight=weight))]
    if unlearned := int(np.count_nonzero(is_early | is_left_out)):
        interface.uncount_skipped(model, unlearned)
    return parts


def _changed(table: Table, name: str, where: np.ndarray, value: float) -> Table:
    rows, array = np.flatnonzero(where), arrays.array_of(table.column(name)).copy()
    array = arrays.put(array, rows, np.full(len(rows), value))
    return table.with_columns({name: read_column(name, array)})


def _by_turns(
    model: Model, table: Table, weight: str | None, is_early: np.ndarray
) -> Iterator[Part]:
    """A forecaster's clock would pass a row with no target, so such rows are only predicted.

    Each series takes turns between learning and predicting, and all series take a turn together.
    """
    codes = keys_of(table, interface.describe(model).keys)[0]
    order = np.argsort(codes, kind="stable")
    early = is_early[order]
    switches = np.cumsum(np.append(False, early[1:] != early[:-1]))
    firsts = np.searchsorted(codes[order], codes[order])
    turns = np.empty(len(table), np.intp)
    turns[order] = switches - switches[firsts] + early[firsts]
    for turn in np.unique(turns).tolist():
        rows = np.flatnonzero(turns == turn)
        with renumbering_rows(rows.item):
            part = table.take(rows)
            prediction = (
                model.predict(part) if turn % 2 else model.predict_then_learn(part, weight=weight)
            )
        yield rows, prediction
