"""What a `Regression` asks of the object that holds its rows."""

from collections.abc import Mapping
from typing import Any, Protocol, Self

from bayestream._core.container import Arrays
from bayestream._distributions.student import StudentT
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._linear.solution import Solution


class Learner(Protocol):
    """Keeps the sufficient statistics, and between refits a posterior that single rows update.

    There are two, which give the same `Solution` and differ in how they update it. Rows have the
    learner's design, unless they are only to be predicted. A method that learns raises at an
    invalid row, and returns the learner to go on with: a new one, or itself after telling `undo`.
    """

    @property
    def clock(self) -> float:
        """The latest time learned, or minus infinity."""

    @property
    def weight(self) -> float:
        """The weight still in memory."""

    def widened(self, design: Design) -> Self: ...

    def learn(self, rows: Rows) -> Self: ...

    def learn_one(self, row: Rows) -> Self:
        """Learn a complete row as a replay would."""

    def replay(self, rows: Rows) -> tuple[Self, StudentT]: ...

    def merged(self, other: Self) -> Self: ...

    def solution(self) -> Solution:
        """The exact posterior."""

    def predict(self, rows: Rows, noise: bool) -> StudentT:
        """From the exact posterior, aged to each row's time if that is later."""

    def predict_one(self, row: Rows, noise: bool) -> StudentT:
        """As a replay would, with plain floats."""

    def state(self) -> tuple[dict[str, Any], Arrays]: ...

    def restored(
        self, design: Design, count: int, state: Mapping[str, Any], arrays: Arrays
    ) -> Self:
        """This empty learner, filled from the `state` of one that has learned `count` rows."""
