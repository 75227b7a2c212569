"""A request that changes what the service keeps, and what it does to the model and held rows."""

import json
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.errors import DataError, suggestion
from bayestream._distributions.predictive import Predictive, fields_of
from bayestream._evaluation.scores import ends_covered
from bayestream._formula.table import Table, as_table
from bayestream._hosts.live import arrays, learner
from bayestream._hosts.live.arrays import Columns
from bayestream._hosts.live.joining import beside_target
from bayestream._hosts.live.learner import Answers
from bayestream._hosts.live.model import LiveModel
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.service.messages import Row, as_json, as_rows, parse_rows
from bayestream._hosts.service.views import check_answer
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream._models.description import Description
from bayestream._store.journal import Entry, Receipt

# The monitor scores each prediction on the model's scale and at the server's level, whatever the
# request asked for. Those fields are reported, and so held, under this prefix.
MONITORED = "watched."


class ScoredRows(NamedTuple):
    """How the rows of a `/learn` were predicted, and their outcomes on the formula's scale."""

    answers: Answers
    targets: np.ndarray
    weights: np.ndarray


@dataclass
class Submission:
    """One request, and what became of it.

    Attributes:
        key: Its Idempotency-Key.
        outputs: What it asks for, if its rows are only to be predicted and held.
        outcome: A receipt, the predictions or an error. It is set only once it is on disk.
        scored_rows: None if no rows were learned, as for a repeat.
    """

    body: bytes
    key: str | None = None
    outputs: Outputs | None = None
    outcome: Receipt | list[Row] | Exception | None = None
    scored_rows: ScoredRows | None = None


@dataclass(frozen=True)
class ServerOptions:
    """The server's options. A batch is journalled with them, and replayed under the same."""

    rules: Rules = Rules()  # noqa: RUF009
    outputs: Outputs = Outputs()  # noqa: RUF009

    def learn(self, live: LiveModel, rows: list[Row]) -> ScoredRows:
        """Call this inside `undo.all_or_nothing`, as it may raise after the model has changed."""
        model, rules = live.model, self.rules
        table = as_table(rows) if rules.id is None else _with_gaps(rows)
        answers = learner.learn(live, table, rules, partial(self._report, model))
        if rules.id is not None:
            self._check_columns(model, rows, answers)
        return ScoredRows(answers, *interface.outcomes(model, answers.table, None, rules.weight))

    def _report(self, model: Model, prediction: Predictive) -> Columns:
        asked = {} if self.rules.are_plain else self.outputs.fields(prediction)
        return asked | self._monitored(model, prediction)

    def _monitored(self, model: Model, prediction: Predictive) -> Columns:
        fields = fields_of(prediction, self.outputs.level, ())
        fields |= ends_covered(prediction, fields, interface.describe(model), self.outputs.level)
        return {MONITORED + name: field for name, field in fields.items()}

    def _check_columns(self, model: Model, rows: list[Row], answers: Answers) -> None:
        """Only an actual may leave out inputs, and only a row to be held its target."""
        about = interface.describe(model)
        inputs = list(about.columns(learning=False))
        complete = [*inputs, str(about.target), *beside_target(about, self.rules)]
        for at in np.flatnonzero(~answers.is_actual).tolist():
            is_early = answers.ids[at] is not None and rows[at].get(str(about.target)) is None
            for name in inputs if is_early else complete:
                if name not in rows[at]:
                    # With a misspelt id or target, an actual would seem to lack its inputs.
                    spare = rows[at].keys() - {*complete, self.rules.id}
                    suspects = [str(self.rules.id), str(about.target), name]
                    hints = {one: suggestion(one, spare) for one in suspects if one not in rows[at]}
                    blamed = next(filter(hints.get, hints), name)
                    cause = "the row has no such column, and is no held row's actual."
                    raise DataError(cause + hints[blamed], blamed, at)

    def scores(self, rows: list[Row], answers: Answers) -> list[Row]:
        """For each row: its id, the prediction that it was given, and any tail and alert."""
        fields: dict[str, Any] = {name: answers.fields[name] for name in self.outputs.names}
        if (tails := answers.tails) is not None:
            alerts = np.where(np.isnan(tails), None, tails < self.rules.alert)  # type: ignore[call-overload]
            fields |= {"tail": tails, "alert": alerts}
        return as_rows(self._ids(rows) | fields)

    def _ids(self, rows: list[Row]) -> dict[str, Any]:
        name = self.rules.id
        return {} if name is None else {"id": np.array([row.get(name) for row in rows], object)}

    def predict_and_hold(
        self, live: LiveModel, rows: list[Row], outputs: Outputs
    ) -> tuple[list[Row], Entry | None]:
        """The predictions, and if any is held, a journal entry with their numbers as given."""
        check_answer(len(rows), outputs, "rows at a time")
        model = live.model
        prediction = model.predict(rows)
        fields = outputs.fields(prediction)
        answer = {name: fields[name] for name in self.outputs.names if name in fields}
        answer |= self._monitored(model, prediction)
        ids, kept = learner.to_hold(model, _with_gaps(rows), prediction, answer, self.rules)
        predictions = as_rows(self._ids(rows) | fields)
        if not any(ids):
            return predictions, None
        learner.hold(live, ids, kept, self.rules.hold)
        body = arrays.pack({}, kept | {"id": np.array(ids, dtype=object)})
        return predictions, Entry(body, None, json.dumps({"held": self.rules.hold}))

    def entry(self, body: bytes, rows: list[Row], before: Description, model: Model) -> Entry:
        """What to journal of a `/learn`: no value of a column that was not used."""
        used = {*interface.describe(model).columns(learning=True), self.rules.weight, self.rules.id}
        if not (before.reads_any_column or all(map(used.issuperset, rows))):
            if before.takes_every_column:
                # A `.` is settled by the names that come, such as the one in `y ~ . - email`.
                rows = [{name: row[name] if name in used else None for name in row} for row in rows]
            else:
                rows = [{name: row[name] for name in row if name in used} for row in rows]
            body = as_json({"rows": rows})
        options = None if self.rules.are_plain else json.dumps(asdict(self))
        return Entry(body, self.rules.weight, options)


def replay(entry: Entry, live: LiveModel) -> None:
    """Do again what a journalled batch did."""
    match json.loads(entry.terms or "null"):
        case {"held": int(most)}:
            kept = arrays.unpack(entry.body)[1]
            learner.hold(live, kept.pop("id").tolist(), kept, most)
        case {"rules": rules, "outputs": outputs}:
            # What was accepted is not judged again.
            options = ServerOptions(Rules(**rules | {"longest_id": None}), Outputs(**outputs))
            options.learn(live, parse_rows(entry.body))
        case _:
            # The same call as the first time: `learn` would leave another working prior.
            live.model.predict_then_learn(parse_rows(entry.body), weight=entry.weight)


def _with_gaps(rows: list[Row]) -> Table:
    """The rows as a table in which an absent value is a missing one."""
    names = dict.fromkeys(name for row in rows for name in row)
    return Table(names, lambda name: [row.get(name) for row in rows], len(rows))
