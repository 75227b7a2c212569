"""The rows of a regression that are in its summary, and how they age there."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayestream._formula import held
from bayestream._formula.rows import Rows
from bayestream._linear.prior import LinearPrior
from bayestream._linear.solution import Solution
from bayestream._linear.summary import Summary
from bayestream._models.forgetting import Forgetting
from bayestream._models.regression.outlying import GuardedSummary

# A waiting row costs the square of their number, and a fold the cube of the columns.
MOST_WAITING = 256
STALE_SHARE = 0.25
# Rows age in steps of this part of a half-life or a window, which changes a weight by 9%.
_STEPS = 8
# Past this many half-lives, nothing is left to age.
_OLDEST = 64


@dataclass(frozen=True, eq=False)
class Folded:
    """Rows that are in a summary.

    Attributes:
        clock: Their latest time, at which the summary stands.
        kept: Under a window, the rows themselves.
        components: Variance components that were estimated earlier and still serve; None to
            estimate them anew.
        new_weight: The weight that has come since they were estimated.
    """

    prior: LinearPrior
    forgetting: Forgetting
    sums: GuardedSummary
    clock: float = -math.inf
    kept: Rows | None = None
    components: np.ndarray | None = None
    new_weight: float = 0.0

    @property
    def summary(self) -> Summary:
        return self.sums.summary

    @cached_property
    def solution(self) -> Solution:
        return self.aged(0.0, self.components)

    @property
    def room(self) -> int:
        """How many rows may wait."""
        forgetting, room = self.forgetting, self.sums.count * STALE_SHARE
        if forgetting.window:
            room = min(room, forgetting.window / _STEPS)
        elif forgetting.half_life and forgetting.time is None:
            room = min(room, forgetting.half_life.length / _STEPS)
        return min(max(int(room), 1), MOST_WAITING)

    def ages(self, times: np.ndarray, clocks: np.ndarray | float) -> np.ndarray:
        """The half-lives from the clock to each time, in whole steps; and from 4 on, whole ones."""
        if not len(times):
            return times
        with np.errstate(invalid="ignore", over="ignore"):
            ages = (times - clocks) / self.forgetting.event_half_life
        ages = np.where((times > clocks) & np.isfinite(clocks), np.minimum(ages, _OLDEST), 0.0)
        return np.where(ages < 4, np.floor(ages * _STEPS) / _STEPS, np.floor(ages))

    def with_rows(self, rows: Rows) -> "Folded":
        """With more rows, and no components yet. If rows are forgotten, these must be complete."""
        forgetting, clock, kept, sums = self.forgetting, self.clock, None, self.sums
        weights, fade = rows.weights, 1.0
        if forgetting.window:
            # The knots too are those of the rows in the window alone.
            design = held.without_knots(sums.core.design)
            rows = held.joined([self.kept, rows] if self.kept else [rows], design)
            kept = held.joined([rows.take(slice(-forgetting.window, None))], design)
            sums = GuardedSummary(Summary.empty(design)).with_rows(kept, kept.weights)
        else:
            if forgetting.half_life:
                clock = float(rows.times.max(initial=clock))
                weights = weights * forgetting.of_rows(rows, clock)
                fade = forgetting.between(self.clock, clock, len(rows))
            sums = sums.scaled(fade).with_rows(rows, weights)
        new_weight = fade * self.new_weight + weights.sum()
        return Folded(self.prior, forgetting, sums, clock, kept, None, new_weight)

    def plus(self, other: "Folded") -> "Folded":
        """With the rows of another, which has no level that this one lacks."""
        clock, design = max(self.clock, other.clock), self.sums.core.design
        first, second = (
            part.sums.widened(design).scaled(self.forgetting.between(part.clock, clock))
            for part in (self, other)
        )
        second = replace(second, core=second.core.after(first.core, first.count))
        return Folded(self.prior, self.forgetting, first + second, clock)

    def aged(self, half_lives: float, components: np.ndarray | None) -> Solution:
        summary, prior = self.summary.normalised(), self.prior
        if summary.factor is not None and self.sums.count:
            prior = replace(prior, mean_weight=summary.factor.unfaded_weight / self.sums.count)
        return Solution(summary.scaled(0.5**half_lives), prior, components=components)

    def under_knots(self, rows: Rows) -> Rows:
        """The rows under this summary's knots."""
        return held.under_knots_of(rows, self.summary.design)
