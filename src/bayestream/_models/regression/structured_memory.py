"""What a regression with smooths or groups holds: a summary, and the rows that came after it.

Tuning the variances after every row would cost far more than the row. So single rows wait, and
condition the summary's solution exactly; when enough have gathered they are folded in, and when a
quarter of the summary is new the variances are tuned again. Each of those moments depends on the
rows alone, never on how they were cut into calls.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.student import StudentT
from bayestream._formula import held
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows
from bayestream._linear import tuning
from bayestream._linear.recent import Recent
from bayestream._linear.sizes import check_room
from bayestream._linear.solution import Solution, finished
from bayestream._linear.summary import Summary
from bayestream._models.forgetting import Forgetting
from bayestream._models.regression.structured_wild import Sums

# A waiting row costs the square of their number, and a fold the cube of the columns.
MOST_WAITING = 256
_STALE_SHARE = 0.25
# Rows age in steps of this part of a half-life or a window, which changes a weight by 9%.
_STEPS = 8
# Past this many half-lives, nothing is left to age.
_OLDEST = 64


@dataclass(frozen=True, eq=False)
class Settings:
    prior: tuning.Prior
    variance: float | None
    forgetting: Forgetting

    def ages(self, times: np.ndarray, clocks: np.ndarray | float) -> np.ndarray:
        """The half-lives from the clock to each time, in whole steps; and from 4 on, whole ones."""
        with np.errstate(invalid="ignore", over="ignore"):
            ages = (times - clocks) / self.forgetting.event_half_life
        ages = np.where((times > clocks) & np.isfinite(clocks), np.minimum(ages, _OLDEST), 0.0)
        return np.where(ages < 4, np.floor(ages * _STEPS) / _STEPS, np.floor(ages))


@dataclass(frozen=True, eq=False)
class Folded:
    """Rows that are in a summary.

    Attributes:
        clock: Their latest time, at which the summary stands.
        kept: Under a window, the rows themselves.
        parameters: Variances that were tuned earlier and still serve; None to tune them anew.
        fresh: The weight that has come since they were tuned.
    """

    settings: Settings
    sums: Sums
    clock: float = -math.inf
    kept: Rows | None = None
    parameters: np.ndarray | None = None
    fresh: float = 0.0

    @property
    def summary(self) -> Summary:
        return self.sums.summary

    @cached_property
    def solution(self) -> Solution:
        arguments = self.summary, self.settings.prior, self.settings.variance
        if self.parameters is None:
            return Solution(self.summary, tuning.tune(*arguments))
        return Solution(self.summary, tuning.held(*arguments, self.parameters))

    @property
    def room(self) -> int:
        """How many rows may wait."""
        forgetting, room = self.settings.forgetting, self.sums.count * _STALE_SHARE
        if forgetting.window:
            room = min(room, forgetting.window / _STEPS)
        elif forgetting.half_life and forgetting.time is None:
            room = min(room, forgetting.half_life.length / _STEPS)
        return min(max(int(room), 1), MOST_WAITING)

    def with_rows(self, rows: Rows) -> "Folded":
        """With more rows, and no variances yet. If rows are forgotten, these must be complete."""
        forgetting, clock, kept, sums = self.settings.forgetting, self.clock, None, self.sums
        weights, fade = rows.weights, 1.0
        if forgetting.window:
            # The knots too are those of the rows in the window alone.
            design = held.without_knots(sums.core.design)
            rows = held.joined([self.kept, rows] if self.kept else [rows], design)
            kept = held.joined([rows.take(slice(-forgetting.window, None))], design)
            sums = Sums(Summary.empty(design)).with_rows(kept, kept.weights)
        else:
            if forgetting.time is not None:
                clock = max(clock, float(rows.times.max()))
                weights = weights * forgetting.factors(rows.times, np.array(clock))
                fade = float(forgetting.factors(np.array(self.clock), np.array(clock)))
            elif forgetting.half_life:
                weights = weights * forgetting.fade ** np.arange(len(rows))[::-1]
                fade = forgetting.fade ** len(rows)
            sums = sums.scaled(fade).with_rows(rows, weights)
        return Folded(self.settings, sums, clock, kept, None, fade * self.fresh + weights.sum())

    def plus(self, other: "Folded", design: Design) -> "Folded":
        clock, factors = max(self.clock, other.clock), self.settings.forgetting.factors
        first, second = (
            part.sums.widened(design).scaled(float(factors(*np.array([part.clock, clock]))))
            for part in (self, other)
        )
        return Folded(self.settings, first + second, clock)

    def aged(self, half_lives: float, parameters: np.ndarray) -> Solution:
        summary = self.summary.scaled(0.5**half_lives)
        settings = self.settings
        return Solution(
            summary, tuning.held(summary, settings.prior, settings.variance, parameters)
        )

    def own(self, rows: Rows) -> Rows:
        """The rows under this summary's knots."""
        return held.under_knots_of(rows, self.summary.design)


@dataclass(eq=False)
class Memory:
    """Each change makes a new one. Only what it has worked out is filled in later.

    Attributes:
        waiting: Complete rows that are not yet folded, as they came.
    """

    folded: Folded
    waiting: tuple[Rows, ...] = ()
    count: int = 0
    clock: float = -math.inf
    # The solution, conditioned on this many of the parts that wait.
    _recent: tuple[Recent, int] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, folded: Folded) -> "Memory":
        """With no rows waiting, and the variances to be tuned anew."""
        if folded.parameters is not None or folded.fresh:
            folded = replace(folded, parameters=None, fresh=0.0)
        return cls(folded, clock=folded.clock)

    def waiting_rows(self, start: int = 0) -> Rows:
        return held.joined(self.waiting[start:], self.folded.summary.design)

    @cached_property
    def whole(self) -> Folded:
        """Every row folded in, with the variances to be tuned anew."""
        if not self.waiting:
            return self.folded if self.folded.parameters is None else Memory.of(self.folded).folded
        return self.folded.with_rows(self.waiting_rows())

    def widened(self, design: Design) -> "Memory":
        sums = self.folded.sums.widened(design)
        if sums is self.folded.sums:
            return self
        folded = replace(self.folded, sums=sums)
        return Memory(folded, self.waiting, self.count, self.clock)

    def _conditioned(self) -> Recent:
        recent, parts = self._recent or (Recent.after(self.folded.solution), 0)
        if parts < len(self.waiting):
            recent = _replayed(recent, self.waiting_rows(parts))[0]
        self._recent = recent, len(self.waiting)
        return recent

    def predict(self, rows: Rows, noise: bool) -> StudentT:
        """From every row learned, with the variances tuned to them all."""
        whole = self.whole
        rows = whole.own(rows)
        ages = self._ages(rows.times, self.clock)
        if not ages.any():
            return whole.solution.predict(rows, noise)
        rows.check()
        results, parameters = np.empty((3, len(rows))), whole.solution.tuning.parameters
        for age in np.unique(ages).tolist():
            chosen = np.flatnonzero(ages == age)
            solution = whole.aged(age, parameters) if age else whole.solution
            part = solution.predict(rows.take(chosen), noise)
            results[:, chosen] = part.mean, part.scale, part.degrees_of_freedom
        return StudentT(*results)

    def _ages(self, times: np.ndarray, clocks: np.ndarray | float) -> np.ndarray:
        return self.folded.settings.ages(times, clocks) if len(times) else times

    def predict_one(self, row: Rows, noise: bool) -> StudentT:
        """From every row learned, with the variances as they were last tuned."""
        if (age := self._ages(row.times, self.clock)).any():
            solution = self.whole.aged(float(age[0]), self.folded.solution.tuning.parameters)
            return solution.predict(self.whole.own(row), noise)
        row = self.folded.own(row)
        solution = self.folded.solution.under(row.design)
        if solution is self.folded.solution:
            recent = self._conditioned()
        else:
            recent = Recent.after(solution)
            if self.waiting:
                recent = _replayed(recent, held.joined(self.waiting, row.design))[0]
        return finished(recent.predict(solution.loadings(row), noise), row)

    def learn_one(self, row: Rows) -> "Memory":
        """With one more row, which is complete."""
        return self._with(held.joined([row], row.design), bool(self._folds(row)[0]), None)

    def replay(self, rows: Rows) -> tuple["Memory", StudentT]:
        """With rows that have been checked; and each one's prediction from those before it."""
        memory, results, start = self, np.empty((3, len(rows))), 0
        while start < len(rows):
            memory, part = memory._replay_some(rows, start)
            results[:, start : start + part.shape[1]] = part
            start += part.shape[1]
        return memory, StudentT(*results)

    def _replay_some(self, rows: Rows, start: int) -> tuple["Memory", np.ndarray]:
        """As many rows as one solution can answer for."""
        status = rows.status[start : start + self.folded.room]
        part = rows.take(slice(start, start + len(status)))
        part.status[:] = status
        folds, complete = self._folds(part), status == COMPLETE
        stop = int(np.argmax(folds)) + 1 if folds.any() else len(part)
        if len(part.times):
            times = np.where(complete, part.times, -math.inf)
            clocks = np.maximum.accumulate(np.append(self.clock, times))[:-1]
            late = np.flatnonzero(self._ages(part.times, clocks))
            if len(late) and late[0] == 0:
                row = part.take(slice(0, 1))
                one = self.predict_one(row, noise=True)
                results = np.array([one.mean, one.scale, one.degrees_of_freedom])
                return self.learn_one(row) if complete[0] else self, results
            stop = min([stop, *late[:1]])
        part = self.folded.own(part.take(slice(0, stop)))
        recent, results = _replayed(self._conditioned(), part)
        finished(results, part)
        if not complete[:stop].any():
            return self, results
        learned = held.joined([part.take(np.flatnonzero(complete[:stop]))], part.design)
        return self._with(learned, bool(folds[stop - 1]), recent), results

    def _folds(self, rows: Rows) -> np.ndarray:
        """For each row, whether those that wait are folded in once it has joined them."""
        folded, complete = self.folded, rows.status == COMPLETE
        folds = self.count + np.cumsum(complete) >= folded.room
        if len(rows.times):
            folds |= self._ages(rows.times, folded.clock) > 0
        if folded.settings.prior == "flat" and not folded.summary.used.all():
            # A flat prior knows nothing of a new level, so no solution can be conditioned on one.
            unused = ~folded.summary.used & folded.summary.is_plain
            matrix = folded.own(rows).expanded().matrix[:, : len(unused)]
            folds |= matrix[:, unused].any(axis=1)
        return folds & complete

    def _with(self, rows: Rows, folds: bool, recent: Recent | None) -> "Memory":
        waiting, folded = (*self.waiting, rows), self.folded
        clock = max([self.clock, *rows.times.tolist()])
        known = self._recent if recent is None else (recent, len(waiting))
        memory = Memory(folded, waiting, self.count + len(rows), clock, known)
        if not folds:
            memory._check_room()
            return memory
        whole = memory.whole
        if whole.fresh >= _STALE_SHARE * whole.summary.weight:
            return Memory.of(whole)
        parameters = folded.parameters
        if parameters is None:
            parameters = folded.solution.tuning.parameters
        return Memory(replace(whole, parameters=parameters), clock=clock)

    def _check_room(self) -> None:
        """Refuse now any row that could never be folded in."""
        summary = self.folded.summary
        try:
            check_room(summary.design, [factor.levels + self.count for factor in summary.factors])
        except DataError:
            # Not every row brings a level. Folding counts them, and raises if there are too many.
            _ = self.whole


def _replayed(recent: Recent, rows: Rows) -> tuple[Recent, np.ndarray]:
    """With the rows that can be learned; and the prediction of each row, offsets aside."""
    block = rows.expanded()
    targets = block.matrix[:, rows.design.size]
    loadings = recent.solution.loadings(rows)
    counts = (rows.status == COMPLETE) & ~loadings.is_open
    return recent.replay(loadings, targets, np.where(counts, block.weights, 0.0))
