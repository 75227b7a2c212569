"""One regression with fixed effects alone, which kernels update by recursive least squares."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.schema import require
from bayestream._distributions.student import StudentT
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._linear.columns import columns_of
from bayestream._linear.factor import Factor
from bayestream._linear.kernels import folding
from bayestream._linear.large_tables import factors_of
from bayestream._linear.prior import LinearPrior
from bayestream._linear.solution import Solution
from bayestream._linear.workspace import fold_size
from bayestream._models.forgetting import Forgetting
from bayestream._models.regression import saving
from bayestream._models.regression.batch import Batch


class RecursiveLeastSquares(Batch):
    """A `Learner`, as a batch of one.

    Attributes:
        solved: The exact posterior, if it has been asked for since the last change.
    """

    def __init__(self, prior: LinearPrior, forgetting: Forgetting, design: Design) -> None:
        super().__init__(prior, forgetting, design, count=1)
        self.solved: Solution | None = None
        self._wider: RecursiveLeastSquares | None = None

    def _held_back(self, design: Design) -> int:
        return fold_size(design, 16, 256)

    @property
    def rows(self) -> int:
        return int(self.states.counters["rows"][0])

    @property
    def clock(self) -> float:
        return float(self.states.counters["clock"][0])

    @property
    def weight(self) -> float:
        return Factor(self.design, self.factors()[0]).weight

    def widened(self, design: Design) -> Self:
        return self.copy(design, slice(None), type(self))

    def check_room_for(self, rows: Rows) -> None:
        self.check_room(rows.design, 1, self.longest_after(None, len(rows)))

    def before_change(self, rows: int) -> None:
        self.keep(None, rows)
        self.solved = self._wider = None

    def learn(self, rows: Rows) -> Self:
        if self.forgetting.keeps_everything and len(rows) > fold_size(self.design):
            # Factored apart, rows are checked as they go, which saves a pass over them.
            factors = factors_of(rows)
            self.before_change(0)
            places = np.zeros(len(factors), dtype=np.intp)
            self.add_factors(factors, places, np.full(len(factors), -math.inf))
            self._count_folded(rows)
        else:
            self.check_room_for(rows)
            self.before_change(len(rows))
            self.fold(rows)
        return self

    def fold(self, rows: Rows) -> None:
        """Learn rows, after `before_change`."""
        if not self.forgetting.keeps_everything:
            self.collect(rows, None)
            return
        factor, columns = self.states.summaries[0], columns_of(self.design)
        for block in rows.blocks(fold_size(self.design)):
            arrays = block.matrix, block.status, block.weights, block.weights
            folding.fold_block(factor, columns, *arrays, self.scratch)
        self._count_folded(rows)

    def _count_folded(self, rows: Rows) -> None:
        if complete := len(rows) - int(np.count_nonzero(rows.status)):
            self.counters["rows"] += complete
            self.counters["refit_after"] = 0

    def learn_one(self, row: Rows) -> Self:
        self.check_room_for(row)
        self.before_change(1)
        self._make_room(row, None)
        *inputs, y, weight = (column.array[0] for column in row.inputs)
        self.row_path.learn((tuple(inputs), y, weight, row.times.sum()))
        return self

    def replay(self, rows: Rows) -> tuple[Self, StudentT]:
        self.check_room_for(rows)
        self.before_change(len(rows))
        return self, self.predict_then_learn(rows)

    def predict_then_learn(self, rows: Rows) -> StudentT:
        """Replay rows, after `before_change`."""
        self._make_room(rows, None)
        return self._replay(rows, None, self.scratch)

    def merged(self, other: Self) -> Self:
        self.before_change(0)
        self.absorb(other, np.zeros(1, dtype=np.intp))
        return self

    def solution(self) -> Solution:
        if self.solved is None:
            self.solved = Solution(Factor(self.design, self.factors()[0]), self.prior)
        return self.solved

    def _under(self, design: Design) -> "RecursiveLeastSquares":
        """This learner, or a copy with room for the unseen levels of rows to predict."""
        if design is self.design:
            return self
        wider = self._wider
        if wider is None or wider.rows != self.rows or wider.design.state() != design.state():
            # Refitted first, so that the copy need not be.
            self.refresh(np.flatnonzero(self.counters["rows"]))
            wider = self._wider = self.widened(design)
        return wider

    def predict(self, rows: Rows, noise: bool) -> StudentT:
        if (rows.times > self.clock).any():
            rows.check()
            return self._under(rows.design).predict_each(rows, np.zeros(len(rows), np.intp), noise)
        return self.solution().predict(rows, noise)

    def predict_one(self, row: Rows, noise: bool) -> StudentT:
        row.check()
        inputs = tuple(column.array[0] for column in row.inputs)
        return StudentT(*self._under(row.design).row_path.predict_inputs(inputs, noise, 0))

    def state(self) -> tuple[dict[str, Any], Arrays]:
        return {"columns": list(self.design.names)}, saving.arrays_of(self)

    def restored(
        self, design: Design, count: int, state: Mapping[str, Any], arrays: Arrays
    ) -> Self:
        require(state["columns"] == list(design.names), "its columns are not its formula's")
        saving.restore(self, 1, arrays)
        require(self.rows == count, "its two counts of rows differ")
        return self
