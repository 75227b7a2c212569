"""What the Spark and Flink connectors share: learning rows in parts, and naming predictions.

They raise a `DataError` without its row, which is a position in a batch that the user never sees.
"""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayestream._core import container
from bayestream._core.errors import DataError, MergeError, SettingError
from bayestream._core.renumbering import renumbering_rows
from bayestream._formula.table import Table
from bayestream._hosts.outputs import Outputs
from bayestream._models import interface
from bayestream._models.base import AnyModel, Model
from bayestream._models.forgetting import jumps_judged_later


def added_names(
    names: Sequence[str], outputs: Outputs, prefix: str, spelling: Callable[[str], str]
) -> list[str]:
    """The names for a prediction's fields. Two names clash if their `spelling` is the same."""
    added = [prefix + field for field in outputs.names]
    for name in names:
        if spelling(name) in map(spelling, added):
            raise DataError("the data already has it. Rename the new ones with prefix=.", name)
    return added


def no_rows(names: Sequence[str]) -> Table:
    """An empty table, on which a model shows what is wrong with the columns before a job starts."""
    return Table(names, lambda _: [], 0)


def fitted_to(model: AnyModel, names: Sequence[str], weight: str | None) -> AnyModel:
    """A copy of the model that has checked these columns, and knows what its `.` stands for."""
    interface.describe(model)
    if not isinstance(weight, str | None):
        raise SettingError(f"weight must be the name of a column; got {weight!r:.80}.")
    return copy.deepcopy(model).learn(no_rows(names), weight=weight)


def refuse_series(model: Model, instead: str) -> None:
    """Refuse a model that cannot take a key's rows in more than one part."""
    if interface.describe(model).merges_by_key:
        raise MergeError(
            "Rows are learned in parts and then merged, but each key's model depends on the order "
            f"of its rows. Use {instead}."
        )


class Part(NamedTuple):
    """What some of the rows have taught.

    Attributes:
        model: The bytes of a model of those rows alone.
        times: Under a half-life in event time, enough of their times to show every long gap.
    """

    model: bytes
    times: np.ndarray


class Learner:
    """Learns rows in parts, and merges the parts. It holds no rows, so it is small to send.

    Attributes:
        columns: Those that `learn` needs.
    """

    def __init__(self, model: Model, names: Sequence[str], weight: str | None) -> None:
        fitted = interface.describe(fitted_to(model, names, weight))
        if reason := fitted.why_not_mergeable:
            raise MergeError(f"Rows are learned in parallel and then merged. {reason}")
        self._blank, self._weight = interface.blank(model, like=fitted.design), weight
        needed = {*fitted.columns(learning=True), weight}
        self.columns = [name for name in names if fitted.reads_any_column or name in needed]

    def _opened(self, part: Part) -> Model:
        return interface.restored(interface.blank(self._blank), *container.unpack(part.model))

    def _outline(self, *times: np.ndarray) -> np.ndarray:
        forgetting = interface.describe(self._blank).forgetting
        return np.empty(0) if forgetting is None else forgetting.outline(*times)

    def learn(self, tables: Iterable[Any], part: Part | None = None) -> Part | None:
        """The part, or a new one, with these tables learned; None if it would have no rows."""
        model = copy.deepcopy(self._blank) if part is None else self._opened(part)
        # The other parts' rows may fill the gaps between these.
        with jumps_judged_later() as times:
            for table in tables:
                model.learn(table, weight=self._weight)
        if not (model.rows or model.skipped):
            return None
        return Part(model.to_bytes(), self._outline(*times, *([part.times] if part else [])))

    def merge(self, parts: Iterable[Part | None]) -> Part | None:
        found = [part for part in parts if part is not None]
        if len(found) < 2:
            return found[0] if found else None
        model = self._opened(found[0])
        for part in found[1:]:
            interface.merge_into(model, self._opened(part), is_part=True)
        return Part(model.to_bytes(), self._outline(*(part.times for part in found)))

    def finish(self, start: AnyModel, part: Part | None) -> AnyModel:
        """A new model: the starting one, with what all the parts together have taught."""
        model: Any = copy.deepcopy(start)
        if part is None:
            return model
        learned = self._opened(part)
        description = interface.describe(learned)
        if description.forgetting and description.time:
            kind, rows = description.design.kinds[description.time], np.arange(len(part.times))
            with renumbering_rows(lambda _: None):
                clock = interface.clock(model)
                description.forgetting.check_jumps(clock, part.times, rows, kind, in_order=True)
        interface.merge_into(model, learned, is_part=True)
        return model
