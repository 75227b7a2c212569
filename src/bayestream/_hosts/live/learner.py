"""Rows through a model by the user's rules: each predicted, then held, learned or left out."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import numpy as np

from bayestream._core import undo
from bayestream._distributions.predictive import Predictive, take
from bayestream._formula.table import Table, as_table
from bayestream._hosts import alerts
from bayestream._hosts.live import arrays, joining, sketches
from bayestream._hosts.live.arrays import Columns
from bayestream._hosts.live.held import NOWHERE
from bayestream._hosts.live.joining import INPUT, Joined
from bayestream._hosts.live.memory import Memory
from bayestream._hosts.live.replaying import placed, replayed
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.live.runs import keys_of
from bayestream._models import interface
from bayestream._models.base import Model

# What a host says of each row of a prediction. It is held, and said again to the actual.
Report = Callable[[Predictive], Columns]

_SAID, _SKETCH = "said.", "sketch."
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


def learn(model: Model, table: Table, memory: Memory, rules: Rules, report: Report) -> Answers:
    """Deal with the rows as if each came alone, in order. If any is bad, nothing changes."""
    if rules.id is not None:
        memory.held.make_room(len(table))
    with undo.all_or_nothing():
        if rules.are_plain:
            fields = report(model.predict_then_learn(table, weight=rules.weight))
            return Answers(fields, table, *np.zeros((2, len(table)), bool))
        return _Lesson(model, table, memory, rules, report).run()


def to_hold(
    model: Model, table: Table, prediction: Predictive, fields: Columns, rules: Rules
) -> tuple[list[str | None], Columns]:
    """The ids of rows that were only predicted, and what to keep with them, for `hold`."""
    names = joining.input_names(interface.describe(model), rules, table.names)
    inputs = joining.arrays_of(table, [*names, *filter(None, [rules.weight])])
    kept = _prefixed(INPUT, inputs) | _prefixed(_SAID, fields)
    if rules.alert:
        kept |= _prefixed(_SKETCH, sketches.sketch(prediction, rules.alert))
    return joining.ids_in(table, str(rules.id)), kept


def hold(ids: list[str | None], kept: Columns, memory: Memory, most: int) -> None:
    none = np.zeros(len(ids), bool)
    memory.held.make_room(len(ids))
    with undo.all_or_nothing():
        memory.held.settle(memory.held.match(ids, none, none, most), ids, kept)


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


class _Lesson:
    """One batch, a stretch of rows at a time."""

    def __init__(
        self, model: Model, table: Table, memory: Memory, rules: Rules, report: Report
    ) -> None:
        self._model, self._memory, self._rules, self._report = model, memory, rules, report
        self._about, count = interface.describe(model), len(table)
        self._joined: Joined | None = None
        self._is_early = self._is_actual = np.zeros(count, bool)
        # What is said of each row, and its sketch. An actual has its held row's.
        self._given: Columns = {}
        if rules.id is not None:
            self._joined = joined = joining.join(table, memory.held, self._about, rules)
            table, partners = as_table(joined.columns), joined.matches.partners
            self._is_early, self._is_actual = joined.is_early, partners != NOWHERE
            earlier = np.flatnonzero(self._is_actual & (partners < joined.matches.first))
            said = {n: one for n, one in joined.recalled.items() if not n.startswith(INPUT)}
            self._note(earlier, said)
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
            kept = _prefixed(INPUT, inputs) | self._given
            self._memory.held.settle(joined.matches, joined.ids, kept)
        fields = {name: self._given[_SAID + name] for name in self._field_names}
        tails = self._tails if self._rules.alert else None
        ids = joined.ids if joined else ()
        return Answers(fields, self._table, self._is_actual, self._is_left_out, ids, tails)

    def _learn_but_alerts(self) -> None:
        """Guess which rows are left out, replay them in one call, and go back if that was wrong.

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
                places = self._memory.runs.extend(codes[scored], keys, is_alert)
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
        """Replay a stretch, and note what is said of its rows, and their tails."""
        model, weight = self._model, self._rules.weight
        rows, table = np.arange(stretch.start, stretch.stop), self._table.take(stretch)
        with placed(rows):
            parts = replayed(model, table, weight, self._is_early[rows], self._is_left_out[rows])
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
                kept = {n: one[actuals] for n, one in _under(_SKETCH, self._given).items()}
                self._tails[actuals] = sketches.tails(kept, self._targets[actuals], self._outcome)

    def _note_prediction(self, rows: np.ndarray, prediction: Predictive) -> None:
        own, fields = np.flatnonzero(~self._is_actual[rows]), self._report(prediction)
        self._field_names = list(fields)
        self._note(rows[own], {_SAID + name: field[own] for name, field in fields.items()})
        if not self._rules.alert:
            return
        if len(early := np.flatnonzero(self._is_early[rows])):
            sketch = sketches.sketch(take(prediction, early), self._rules.alert)
            self._note(rows[early], _prefixed(_SKETCH, sketch))
        if len(own := own[~np.isnan(self._targets[rows[own]])]):
            targets = self._targets[rows[own]]
            self._tails[rows[own]] = alerts.tail(take(prediction, own), targets, self._outcome)

    def _note(self, rows: np.ndarray, columns: Columns) -> None:
        for name, column in columns.items():
            if name not in self._given:
                self._given[name] = arrays.missing_like(column, len(self._is_actual))
            self._given[name][rows] = column


def _prefixed(prefix: str, columns: Columns) -> Columns:
    return {prefix + name: column for name, column in columns.items()}


def _under(prefix: str, columns: Columns) -> Columns:
    return {n.removeprefix(prefix): one for n, one in columns.items() if n.startswith(prefix)}
