"""What a host may know of a model."""

from collections import Counter
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayestream._formula.design import Design
from bayestream._formula.kinds import Kind
from bayestream._formula.table import Table
from bayestream._models.forgetting import Forgetting

# Whether a forecaster refuses a replay's rows that are out of order, rather than sorting them.
IN_ARRIVAL_ORDER = ContextVar("in_arrival_order", default=False)


class Outcome(StrEnum):
    """What a model predicts."""

    NUMBER = "number"
    COUNT = "count"
    AMOUNT = "amount"
    YES_OR_NO = "yes_or_no"
    NOTHING = "nothing"


@dataclass(frozen=True)
class Description:
    """A model as it stands. For a model of each key, it is the inner model's, with `keys`.

    Attributes:
        kind: The name that the registry has for it.
        settings: Its constructor's arguments, as JSON.
        design: Its formula, with what rows have settled about the columns.
        details: Its settings in a few words each, for people.
        why_not_mergeable: A sentence, or None if models of separate rows merge.
        keys: The columns that say whose row each is.
        min_rows: With keys, the rows from which a key always has its own model's answer.
        merges_by_key: Whether models merge only if each key's rows are all in one of them.
        delay: The rows by which it takes targets to be late; None if it has no such setting.
        forgetting: How its rows age, if it has the common settings for that.
        forecasts: Whether it has `future` and `forecast`, and predicts each row at its own lead.
        combines_rows: Whether it joins the rows of one step, which must then come in one call.
        explains: Whether it has `explain`.
        skipped_by_column: For each column, the rows that were passed over with no value in it.
        pooled_answers: With keys, the rows that the pooled model has answered since it was opened.
        reading: How the files that taught it were read, as JSON. It is saved with the model.
        reads_any_column: Whether it may read columns that its formula does not name.
    """

    kind: str
    settings: Mapping[str, Any]
    design: Design
    details: tuple[str, ...]
    why_not_mergeable: str | None
    outcome: Outcome = Outcome.NUMBER
    keys: tuple[str, ...] = ()
    min_rows: int = 0
    merges_by_key: bool = False
    delay: int | None = None
    forgetting: Forgetting | None = None
    forecasts: bool = False
    combines_rows: bool = False
    explains: bool = False
    skipped_by_column: Counter[str] = field(default_factory=Counter)
    pooled_answers: int = 0
    reading: Mapping[str, Any] = field(default_factory=dict)
    reads_any_column: bool = False

    @property
    def formula(self) -> str | None:
        return self.design.text

    @property
    def target(self) -> str | None:
        return self.design.formula.target_column

    @property
    def transformed_target(self) -> str | None:
        """What is predicted, if it is not the raw target: `log(y)`, say."""
        label = self.design.target_label
        return None if label == self.target else label

    @property
    def log_of(self) -> str | None:
        """With a log or logit link, what the terms add up to the log of: the `"odds"`, say."""
        names = {Outcome.YES_OR_NO: "odds", Outcome.COUNT: "rate", Outcome.AMOUNT: "mean"}
        return names.get(self.outcome)

    @property
    def time(self) -> str | None:
        return self.design.time

    @property
    def takes_every_column(self) -> bool:
        """Whether a `.` in the formula has yet to see which columns there are."""
        return self.design.awaits_dot

    def columns(self, learning: bool) -> dict[str, Kind]:
        """The columns that the model needs to learn, or only to predict, with their kinds."""
        inputs = dict.fromkeys(self.keys, Kind.CATEGORY) | self.design.kinds
        if not learning:
            return inputs
        cluster = {} if self.design.cluster is None else {self.design.cluster: Kind.CATEGORY}
        others = cluster | self.design.target_kinds
        return inputs | {name: kind for name, kind in others.items() if name not in inputs}

    @property
    def beside_target(self) -> list[str]:
        """The other columns that only learning needs: a cluster, or the trials of a share."""
        return [
            name for name in self.columns(True) if name not in (*self.columns(False), self.target)
        ]


class Cells(NamedTuple):
    """A posterior that is held as the probability of every cell of a grid.

    Attributes:
        axes: Each parameter's points.
        probabilities: Gives them in the grid's shape; if told to, warning of a grid that is unfit.
        log_likelihoods: Given rows and their `y`, each row's own, of shape (rows, *grid); NaN for a
            row that lacks a value.
    """

    axes: dict[str, np.ndarray]
    probabilities: Callable[[bool], np.ndarray]
    log_likelihoods: Callable[[Any, Any], np.ndarray]


class Timetable(NamedTuple):
    """A table as a forecaster learns it, with one row for each series and step.

    Attributes:
        table: The rows: combined, and with their zeros, if the model's settings say so.
        sources: For each, a row of the given table: the last of its step, or the one before it.
        positions: Each row's step, counted within its series; NaN if it has no time.
        seasons: Their lengths in steps.
        model: A copy of the model that takes these rows as they are.
    """

    table: Table
    sources: np.ndarray
    positions: np.ndarray
    seasons: tuple[float, ...]
    model: Any


class Passes(Protocol):
    """Learning that does better if it may read the same rows several times.

    In each pass a host reads every row once, in any number of parts, and hands over their total.
    The object and its parts pickle, and stay small however many rows there are.
    """

    def read(self, part: Any, data: Any, weight: Any) -> Any:
        """The part, or a new one for None, with these rows added. It may be changed in place."""

    def combine(self, first: Any, second: Any) -> Any:
        """The total of two parts of one pass."""

    def advance(self, total: Any) -> Any:
        """End a pass; None is a total of no rows. Returns the new model, or None to read again."""
