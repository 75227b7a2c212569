"""One regression with random effects or clusters: a summary, and the rows that have come since.

Estimating the variance components after every row would cost far more than the row. So single rows
wait, and update the summary's solution exactly. When enough have gathered they are folded in, and
when a quarter of the summary is new the components are estimated again. Each of those moments
depends on the rows alone, never on how they were cut into calls.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import DataError
from bayestream._core.schema import CLOCK, COUNT, SIZE, Array, Range, read_arrays, require
from bayestream._core.warning import warn
from bayestream._distributions.student import StudentT
from bayestream._formula import held
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows
from bayestream._linear.columns import fixed_size
from bayestream._linear.low_rank import LowRankUpdate
from bayestream._linear.prior import LinearPrior
from bayestream._linear.sizes import check_room, threads_for_rows
from bayestream._linear.solution import Solution, with_offsets
from bayestream._linear.summary import Summary
from bayestream._models.forgetting import Forgetting
from bayestream._models.regression.folded import MOST_WAITING, STALE_SHARE, Folded
from bayestream._models.regression.outlying import GuardedSummary

_ARRAYS = {
    # The rows in the summary and those that wait; the summary's clock; and its fresh weight.
    "progress": Array(of=[COUNT, Range(0, MOST_WAITING - 1, whole=True), CLOCK, SIZE]),
    "parameters": Array("components", of=Range(-300, 300), optional=True),
}


@dataclass(eq=False)
class Refitting:
    """A `Learner`. Each change makes a new one. Only what it has worked out is filled in later.

    Attributes:
        waiting: Complete rows that are not yet folded, as they came.
    """

    folded: Folded
    waiting: tuple[Rows, ...] = ()
    count: int = 0
    clock: float = -math.inf
    # The solution, conditioned on this many of the parts that wait.
    _update: tuple[LowRankUpdate, int] | None = field(default=None, repr=False)

    @classmethod
    def empty(cls, prior: LinearPrior, forgetting: Forgetting, design: Design) -> "Refitting":
        return cls(Folded(prior, forgetting, GuardedSummary(Summary.empty(design))))

    @classmethod
    def of(cls, folded: Folded) -> "Refitting":
        """With no rows waiting, and the components to be estimated anew."""
        if folded.components is not None or folded.new_weight:
            folded = replace(folded, components=None, new_weight=0.0)
        return cls(folded, clock=folded.clock)

    def waiting_rows(self, start: int = 0) -> Rows:
        return held.joined(self.waiting[start:], self.folded.summary.design)

    @cached_property
    def whole(self) -> Folded:
        """Every row folded in, with the components to be estimated anew."""
        if not self.waiting:
            return (
                self.folded if self.folded.components is None else Refitting.of(self.folded).folded
            )
        return self.folded.with_rows(self.waiting_rows())

    def widened(self, design: Design) -> "Refitting":
        sums = self.folded.sums.widened(design)
        if sums is self.folded.sums:
            return self
        folded = replace(self.folded, sums=sums)
        return Refitting(folded, self.waiting, self.count, self.clock)

    @property
    def weight(self) -> float:
        return self.whole.summary.weight / self.whole.summary.weight_unit

    def solution(self) -> Solution:
        return self.whole.solution

    def learn(self, rows: Rows) -> "Refitting":
        whole = self.whole
        if whole.forgetting.keeps_everything:
            # The summary passes over incomplete rows, so they need not be copied out.
            whole = whole.with_rows(rows)
        else:
            rows.check()
            if len(complete := np.flatnonzero(rows.status == COMPLETE)):
                whole = whole.with_rows(rows.take(complete))
        return self._with_outlier_warning(Refitting.of(whole))

    def merged(self, other: "Refitting") -> "Refitting":
        return self._with_outlier_warning(Refitting.of(self.whole.plus(other.whole)))

    def _with_outlier_warning(self, later: "Refitting") -> "Refitting":
        """The later learner, after a warning of any row that it newly leaves out."""
        if later.folded.sums is not self.folded.sums:
            for name, value in sorted(later.folded.sums.outliers - self.folded.sums.outliers)[:1]:
                message = (
                    f"In {name!r}, the value {value:g} lies far from all the rest, and would "
                    "flatten the curve. Its row is left out until others come near it. If such "
                    "values are real, smooth a function that draws them in, such as s(log(x))."
                )
                warn(message)
        return later

    def _conditioned(self) -> LowRankUpdate:
        update, parts = self._update or (LowRankUpdate.after(self.folded.solution), 0)
        if parts < len(self.waiting):
            update = _replayed(update, self.waiting_rows(parts))[0]
        self._update = update, len(self.waiting)
        return update

    def predict(self, rows: Rows, noise: bool) -> StudentT:
        """From every row learned, with the components estimated to them all."""
        whole = self.whole
        rows = whole.under_knots(rows)
        ages = self.folded.ages(rows.times, self.clock)
        if not ages.any():
            return _predicted(whole.solution, rows, noise)
        rows.check()
        results, components = np.empty((3, len(rows))), whole.solution.components
        for age in np.unique(ages).tolist():
            chosen = np.flatnonzero(ages == age)
            solution = whole.aged(age, components) if age else whole.solution
            part = _predicted(solution, rows.take(chosen), noise)
            results[:, chosen] = part.mean, part.scale, part.degrees_of_freedom
        return StudentT(*results)

    def predict_one(self, row: Rows, noise: bool) -> StudentT:
        needs_clusters = not noise and self.folded.summary.clusters
        one = self.predict(row, noise) if needs_clusters else self._predict_next(row, noise)
        return StudentT(one.mean.item(), one.scale.item(), one.degrees_of_freedom.item())

    def _predict_next(self, row: Rows, noise: bool) -> StudentT:
        """From every row learned, with the components as they were last estimated."""
        if (age := self.folded.ages(row.times, self.clock)).any():
            solution = self.whole.aged(float(age[0]), self.folded.solution.components)
            return solution.predict(self.whole.under_knots(row), noise)
        row = self.folded.under_knots(row)
        solution = self.folded.solution.under(row.design)
        if solution is self.folded.solution:
            update = self._conditioned()
        else:
            update = LowRankUpdate.after(solution)
            if self.waiting:
                update = _replayed(update, held.joined(self.waiting, row.design))[0]
        return with_offsets(update.predict(solution.loadings(row), noise), row)

    def learn_one(self, row: Rows) -> "Refitting":
        return self._with_outlier_warning(self._with_one(row))

    def _with_one(self, row: Rows) -> "Refitting":
        return self._with_waiting(held.joined([row], row.design), bool(self._folds(row)[0]), None)

    def replay(self, rows: Rows) -> tuple["Refitting", StudentT]:
        # Which rows are complete must be known beforehand, since it says when they are folded in.
        rows.check()
        learner, results, start = self, np.empty((3, len(rows))), 0
        with threads_for_rows(rows.design):
            while start < len(rows):
                learner, part = learner._replay_some(rows, start)
                results[:, start : start + part.shape[1]] = part
                start += part.shape[1]
        return self._with_outlier_warning(learner), StudentT(*results)

    def _replay_some(self, rows: Rows, start: int) -> tuple["Refitting", np.ndarray]:
        """As many rows as one solution can answer for."""
        status = rows.status[start : start + self.folded.room]
        part = rows.take(slice(start, start + len(status)))
        part.status[:] = status
        folds, complete = self._folds(part), status == COMPLETE
        stop = int(np.argmax(folds)) + 1 if folds.any() else len(part)
        if len(part.times):
            times = np.where(complete, part.times, -math.inf)
            clocks = np.maximum.accumulate(np.append(self.clock, times))[:-1]
            late = np.flatnonzero(self.folded.ages(part.times, clocks))
            if len(late) and late[0] == 0:
                row = part.take(slice(0, 1))
                one = self._predict_next(row, noise=True)
                results = np.array([one.mean, one.scale, one.degrees_of_freedom])
                return self._with_one(row) if complete[0] else self, results
            stop = min([stop, *late[:1]])
        part = self.folded.under_knots(part.take(slice(0, stop)))
        update, results = _replayed(self._conditioned(), part)
        with_offsets(results, part)
        if not complete[:stop].any():
            return self, results
        learned = held.joined([part.take(np.flatnonzero(complete[:stop]))], part.design)
        return self._with_waiting(learned, bool(folds[stop - 1]), update), results

    def _folds(self, rows: Rows) -> np.ndarray:
        """For each row, whether those that wait are folded in once it has joined them."""
        folded, complete = self.folded, rows.status == COMPLETE
        folds = self.count + np.cumsum(complete) >= folded.room
        if len(rows.times):
            folds |= self.folded.ages(rows.times, folded.clock) > 0
        if folded.prior.name == "flat" and not folded.summary.used.all():
            # A flat prior knows nothing of a new level, so no solution can be conditioned on one.
            unused = ~folded.summary.used[: fixed_size(folded.summary.design)]
            matrix = folded.under_knots(rows).expanded().matrix[:, : len(unused)]
            folds |= matrix[:, unused].any(axis=1)
        return folds & complete

    def _with_waiting(self, rows: Rows, folds: bool, update: LowRankUpdate | None) -> "Refitting":
        waiting, folded = (*self.waiting, rows), self.folded
        clock = max([self.clock, *rows.times.tolist()])
        known = self._update if update is None else (update, len(waiting))
        learner = Refitting(folded, waiting, self.count + len(rows), clock, known)
        if not folds:
            learner._check_room()
            return learner
        whole = learner.whole
        if whole.new_weight >= STALE_SHARE * whole.summary.weight:
            return Refitting.of(whole)
        components = folded.components
        if components is None:
            components = folded.solution.components
        return Refitting(replace(whole, components=components), clock=clock)

    def _check_room(self) -> None:
        """Refuse now any row that could never be folded in."""
        summary = self.folded.summary
        try:
            check_room(summary.design, [sums.levels + self.count for sums in summary.groups])
        except DataError:
            # Not every row brings a level. Folding counts them, and raises if there are too many.
            _ = self.whole

    def state(self) -> tuple[dict[str, Any], Arrays]:
        folded, design = self.folded, self.folded.sums.core.design
        arrays = folded.sums.arrays()
        arrays["progress"] = np.array(
            [folded.sums.count, self.count, folded.clock, folded.new_weight]
        )
        if folded.components is not None:
            arrays["parameters"] = folded.components
        if folded.kept is not None:
            arrays |= held.arrays_of(held.joined([folded.kept], design), "window.")
        if self.waiting:
            arrays |= held.arrays_of(self.waiting_rows(), "waiting.")
        return {"design": design.state()}, arrays

    def restored(
        self, design: Design, count: int, state: Mapping[str, Any], arrays: Arrays
    ) -> "Refitting":
        window = self.folded.forgetting.window
        saved = held.without_knots(design).restored(state["design"])
        design = design.with_knots_of(saved)
        require(design.state() == saved.state(), "its summary's columns are not its formula's")
        found = read_arrays(_ARRAYS, arrays)
        summed, waiting, clock, new_weight = found["progress"].tolist()
        require(summed == min(count - waiting, window or math.inf), "its counts of rows differ")
        is_timed = design.time is not None and summed > 0
        require(math.isfinite(clock) == is_timed, "its clock is impossible")
        sums = GuardedSummary.restored(design, arrays, int(summed))
        kept = held.restored(design, arrays, "window.", int(summed)) if window and summed else None
        learned = sums, clock, kept, found.get("parameters"), new_weight
        folded = Folded(self.folded.prior, self.folded.forgetting, *learned)
        if not waiting:
            return Refitting(folded, clock=clock)
        rows = held.restored(design, arrays, "waiting.", int(waiting))
        return Refitting(folded, (rows,), len(rows), max([clock, *rows.times.tolist()]))


def _predicted(solution: Solution, rows: Rows, noise: bool) -> StudentT:
    """A new row's band is mostly its own noise, so only the curve's allows for clusters."""
    return (solution if noise else solution.robust).predict(rows, noise)


def _replayed(update: LowRankUpdate, rows: Rows) -> tuple[LowRankUpdate, np.ndarray]:
    """With the rows that can be learned; and the prediction of each row, offsets aside."""
    block = rows.expanded()
    targets = block.matrix[:, rows.design.size]
    loadings = update.solution.loadings(rows)
    counts = (rows.status == COMPLETE) & ~loadings.is_unknown
    weights = block.weights / cast(Summary, update.solution.statistics).weight_unit
    return update.replay(loadings, targets, np.where(counts, weights, 0.0))
