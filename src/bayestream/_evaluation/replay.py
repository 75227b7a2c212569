"""Rows through a model in order, each predicted before its target is known."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.arguments import checked_count
from bayestream._core.errors import SettingError, setting
from bayestream._core.renumbering import renumbering_rows
from bayestream._core.warning import warn
from bayestream._distributions.predictive import Predictive, take
from bayestream._evaluation.scores import Scores
from bayestream._formula.columns import Column
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import read_target, read_weights
from bayestream._formula.table import Table
from bayestream._formula.zones import common_zone
from bayestream._models import interface
from bayestream._models.base import Model


class _Waiting(NamedTuple):
    """Rows whose targets the model has yet to be told."""

    table: Table
    targets: np.ndarray
    weights: np.ndarray


class Replay:
    """A replay that takes its rows a chunk at a time, and changes the model that it is given.

    The row of a `DataError` counts from the start of the chunk at hand. It is negative for a row
    of an earlier chunk, which was still waiting to be learned.

    Attributes:
        delay: The delay in force, whether the model applies it or the replay does.
    """

    def __init__(
        self, model: Model, delay: int | None = None, warm_up: int = 0, original_scale: bool = False
    ) -> None:
        description = interface.describe(model)
        tuned = description.delay
        self.delay = (tuned or 0) if delay is None else checked_count("delay", delay)
        if tuned not in (None, self.delay):
            raise SettingError(
                f"This {description.kind} is tuned for a delay of {tuned}, not of {delay}. Make it "
                f"with {description.kind}(..., delay={delay}), or give no delay here."
            )
        self._model, self._original_scale = model, original_scale
        self._lag = self.delay if tuned is None else 0
        if self._lag and description.keys:
            warn(
                f"A delay of {self._lag:,} counts the rows of the whole table, not those of each "
                f"{' and '.join(map(repr, description.keys))}. If the keys take turns and each "
                "one's targets are that many of its own rows late, multiply it by the number of "
                "keys."
            )
        self._warm_up = checked_count("warm_up", warm_up)
        self._waiting: _Waiting | None = None

    def run(self, table: Table, y: Any = None, weight: Any = None) -> Scores:
        """Predict and score the next rows, and learn those whose targets fall due."""
        if interface.describe(self._model).combines_rows:
            raise SettingError(
                f"With {setting('combine')}, a forecast is of a whole step and not of a row. Score "
                f"it in a back-test, with {setting('horizon', 1)} or more."
            )
        if self._lag and len(table):
            targets = read_target(interface.describe(self._model).design, table, y).array
            new = _Waiting(table, targets, read_weights(table, weight).array)
            predictions = self._run_late(new, weight)
        else:
            predictions = self._model.predict_then_learn(table, y, weight=weight)
        # Read last, as the replay may only now have settled which columns the design takes.
        outcomes = interface.outcomes(self._model, table, y, weight)
        description = interface.describe(self._model)
        scores = Scores(predictions, *outcomes, description, self._warm_up, self._original_scale)
        self._warm_up = max(self._warm_up - len(scores.scored), 0)
        return scores

    def finish(self, weight: Any = None) -> None:
        """Learn the rows that still wait, so that a fault in one of them is not passed over."""
        if (rows := self._waiting) is not None:
            self._waiting, weights = None, _weight_argument(weight, rows.weights)
            with renumbering_rows(lambda row: row - len(rows.targets)):
                self._model.learn(rows.table, rows.targets, weight=weights)

    def _run_late(self, new: _Waiting, weight: Any) -> Predictive:
        """Replay each row twice: without its target as it arrives, and with it `delay` rows later.

        A model predicts a row that has no target without learning it, so one call of its fast
        `predict_then_learn` does all the work.
        """
        rows = new if self._waiting is None else _joined(self._waiting, new)
        total = len(rows.targets)
        held, lag = total - len(new.targets), min(self._lag, total)
        arrivals = np.arange(held, total)
        order = np.column_stack([arrivals, arrivals - lag]).ravel()
        arriving = (np.arange(len(order)) % 2 == 0)[order >= 0]
        order = order[order >= 0]
        with renumbering_rows(lambda row: int(order[row]) - held):
            both = self._model.predict_then_learn(
                rows.table.take(order),
                np.where(arriving, np.nan, rows.targets[order]),
                weight=_weight_argument(weight, rows.weights[order]),
            )
        late = slice(total - lag, total)
        self._waiting = _Waiting(rows.table.take(late), rows.targets[late], rows.weights[late])
        return take(both, np.flatnonzero(arriving))


def _weight_argument(given: Any, weights: np.ndarray) -> Any:
    """A column of weights stays named, so that a formula's `.` still leaves it out."""
    return given if isinstance(given, str | None) else weights


def _joined(first: _Waiting, second: _Waiting) -> _Waiting:
    """One after the other. Every column is read now, so that no earlier chunk is kept alive."""
    columns = {
        name: joined_column([first.table.column(name), second.table.column(name)])
        for name in second.table.names
    }
    targets = np.concatenate([first.targets, second.targets])
    weights = np.concatenate([first.weights, second.weights])
    return _Waiting(Table(columns, columns.__getitem__, len(targets)), targets, weights)


def joined_column(parts: Sequence[Column]) -> Column:
    """One column from its stretches, of which those with no values may not say what it holds."""
    name, declared = parts[0].name, [part.declared for part in parts]
    kind = next((one for one in (Kind.DATE, Kind.CATEGORY) if one in declared), declared[-1])
    if all(part.distinct is None and part.array.dtype == parts[0].array.dtype for part in parts):
        zone = common_zone((part.zone, part.array) for part in parts)
        return Column(name, np.concatenate([part.array for part in parts]), kind, zone=zone)
    index: dict[Any, int] = {}
    codes = []
    for part in parts:
        part_codes, distinct = part.coded()
        shared = [index.setdefault(value, len(index)) for value in distinct]
        codes.append(np.array(shared, dtype=np.intp)[part_codes])
    return Column(name, np.concatenate(codes), kind, list(index))
