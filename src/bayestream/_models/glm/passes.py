"""The fit of rows that can be read again: a table, files, or an engine's partitions.

The first pass draws a sample, whose fit says roughly where the answer lies. Each later pass makes a
sketch of all the rows with its quadratics at the last fit. That is a step of Newton's method, and
its sampling error says how far the step may be off. Passes end when that is negligible.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows, read_rows
from bayestream._formula.table import as_table
from bayestream._jit import threads
from bayestream._linear.summary import Summary
from bayestream._models.counts import RowCounts
from bayestream._models.glm.irls import ROUGH, Fit, fit
from bayestream._models.glm.sketch import SLACK, Settings, Sketch, draws_for

# Numbers in a chunk of rows, and the fewest rows.
_CHUNK_NUMBERS, _LEAST_CHUNK = 2**19, 8_192
# Passes end once the error that is left is under this, in standard deviations.
_ERROR_LEFT = 0.002
# Or once a pass fails to cut it to this share. The posterior then allows for it.
_STALLED, _MOST_PASSES = 0.7, 25
# After a pass over this share of a long table, one whole pass is usually enough.
_PARTIAL_PASS = 1 / 6


@dataclass(frozen=True, eq=False)
class Pilot:
    """A priority sample of the rows (Duffield, Lund and Thorup 2007), with the totals of all.

    Attributes:
        priorities: For each row, one over a uniform draw. Its weight multiplies that.
        holds_all_rows: Whether no row has had to go.
    """

    sketch: Sketch
    priorities: np.ndarray
    holds_all_rows: bool = True

    @classmethod
    def of(cls, settings: Settings, rows: Rows) -> "Pilot":
        return cls(Sketch.of(settings, rows), 1 / draws_for(rows, 1)).thinned()

    def widened(self, design: Design) -> "Pilot":
        return replace(self, sketch=self.sketch.widened(design))

    def plus(self, later: "Pilot") -> "Pilot":
        both, counts = self.sketch.joined(later.sketch.after(self.sketch))
        priorities = np.append(self.priorities, later.priorities)[counts]
        return Pilot(both, priorities, self.holds_all_rows and later.holds_all_rows).thinned()

    def thinned(self) -> "Pilot":
        if not (sketch := self.sketch).is_full:
            return self
        spare = len(sketch.rows) - int(SLACK * sketch.capacity)
        chosen = np.sort(np.argpartition(self.priorities * sketch.weights, spare)[spare:])
        return Pilot(sketch.take(chosen), self.priorities[chosen], holds_all_rows=False)


class NewtonPasses:
    """The passes that add some rows to a sketch.

    Attributes:
        result: The sketch with the rows, once there is one. It may be past its capacity.
    """

    def __init__(self, before: Sketch, pilot: Pilot) -> None:
        self._before, self._pilot = before.widened(pilot.sketch.design), pilot.sketch
        both = self._before.plus(pilot.sketch.with_unweighted_sums())
        self.result = both if pilot.holds_all_rows else None
        self._passes, self._error, self._capacity = 1, math.inf, both.capacity
        self._unweighted: tuple[Summary, ...] | None = None
        if not pilot.holds_all_rows:
            self._expand_at(fit(both, ROUGH))

    def _expand_at(self, last: Fit) -> None:
        posteriors = tuple(
            posterior.but(errors=None) if posterior.errors else posterior
            for posterior in last.posteriors
        )
        self._last = replace(last, posteriors=posteriors, controls=())

    def read(self, rows: Rows) -> Sketch:
        """The sketch of complete rows, made on all cores."""
        # The rows' weights have faded already, and chunks with no count do not fade each other.
        whole = replace(Sketch.of(self._before.settings, rows), count=0)
        count = max(len(rows) // max(_CHUNK_NUMBERS // (rows.design.size + 1), _LEAST_CHUNK), 1)
        ends = [len(rows) * chunk // count for chunk in range(count + 1)]
        jobs = [partial(self._of_chunk, whole, chunk) for chunk in map(slice, ends, ends[1:])]
        total, cores = whole.take(slice(0)), threads.thread_count(rows.numbers)
        # A few chunks a thread at a time, so that their sums do not pile up.
        for start in range(0, count, 16 * cores):
            total = reduce(
                Sketch.plus, threads.run_all(jobs[start : start + 16 * cores], cores), total
            )
        return replace(total, count=len(rows))

    def _of_chunk(self, whole: Sketch, span: slice) -> Sketch:
        chunk, pilot = whole.take(span), self._pilot
        chunk = (
            chunk.with_unweighted_sums() if self._unweighted is None and len(chunk.rows) else chunk
        )
        weight = chunk.weights.sum() * chunk.settings.forgetting.between(chunk.clock, pilot.clock)
        if not weight:
            return chunk.take(slice(0))
        pairs = zip(self._last.posteriors, chunk.expanded, strict=True)
        predictors = np.vstack([posterior.moments(rows) for posterior, rows in pairs])
        return chunk.compressed(
            predictors, self._last.nuisance, self._capacity * weight / pilot.weight
        )

    def pass_over_some(self, some: Rows) -> None:
        """Get nearer, by a pass over a sample that is larger than the pilot."""
        self._expand_at(fit(self._before.plus(self.read(some)), ROUGH))

    def advance(self, total: Sketch) -> None:
        """End a pass."""
        self._unweighted, pilot = self._unweighted or total.unweighted, self._pilot
        total = replace(
            total, unweighted=self._unweighted, weight=pilot.weight, amount=pilot.amount
        )
        both = self._before.plus(total)
        last = fit(both, _ERROR_LEFT)
        error, self._passes = math.sqrt(last.error), self._passes + 1
        if not _ERROR_LEFT < error < _STALLED * self._error or self._passes == _MOST_PASSES:
            self.result = both.starting_from(last.predictors, last.nuisance.shape)
        self._error, self._capacity = error, both.capacity
        self._expand_at(last)


def with_table(sketch: Sketch, rows: Rows) -> Sketch:
    """The sketch with complete rows of its design. It may be past its capacity."""
    if (pilot := Pilot.of(sketch.settings, rows)).holds_all_rows:
        return sketch.with_rows(rows)
    newton = NewtonPasses(sketch, pilot)
    if len(rows) * _PARTIAL_PASS > 2 * len(pilot.sketch.rows):
        newton.pass_over_some(rows.take(np.flatnonzero(draws_for(rows, 2) < _PARTIAL_PASS)))
    while newton.result is None:
        newton.advance(newton.read(rows))
    return newton.result


def complete_rows(rows: Rows) -> Rows:
    """Those that can be learned, of rows that have been checked."""
    return rows.take(np.flatnonzero(rows.status == COMPLETE)) if rows.status.any() else rows


@dataclass(frozen=True, eq=False)
class Survey:
    """What a host's first pass finds in some rows."""

    pilot: Pilot
    counts: RowCounts

    def plus(self, other: "Survey") -> "Survey":
        design = self.pilot.sketch.design.union(other.pilot.sketch.design)
        pilot = self.pilot.widened(design).plus(other.pilot.widened(design))
        return Survey(pilot, self.counts + other.counts)


class GLMPasses:
    """See `Passes`. The first pass's parts are surveys, and the later ones' are sketches.

    Args:
        sketch: All that the model holds.
        check: Raises or warns of rows, given the latest time so far.
        finish: Gives the new model, from its sketch and the counts of rows learned and skipped.
    """

    def __init__(
        self,
        sketch: Sketch,
        check: Callable[[Rows, float], None],
        finish: Callable[[Sketch, RowCounts], Any],
    ) -> None:
        self._sketch, self._check, self._finish = sketch, check, finish
        self._newton: NewtonPasses | None = None

    def read(self, part: Any, data: Any, weight: str | None) -> Any:
        design, clock = self._sketch.design, self._sketch.clock
        if self._newton is None and part is not None:
            design, clock = part.pilot.sketch.design, max(clock, part.pilot.sketch.clock)
        rows = read_rows(design, as_table(data), (None, weight), first_row=self._sketch.count)
        if self._newton is None:
            self._check(rows, clock)
            pilot = Pilot.of(self._sketch.settings, complete_rows(rows))
            found: Any = Survey(pilot, RowCounts.of(rows))
        else:
            if rows.design is not design:
                raise _changed()
            rows.check()
            found = self._newton.read(complete_rows(rows))
        return found if part is None else self.combine(part, found)

    def combine(self, first: Any, second: Any) -> Any:
        if self._newton is None:
            return first.plus(second)
        return first.widened(self._sketch.design).plus(second.widened(self._sketch.design))

    def advance(self, total: Any) -> Any:
        if self._newton is None:
            if total is None:
                return self._finish(self._sketch, RowCounts())
            self._counts = total.counts
            design = self._sketch.design.union(total.pilot.sketch.design)
            self._sketch = self._sketch.widened(design)
            self._newton = NewtonPasses(self._sketch, total.pilot.widened(design))
        elif total is None or total.count != self._counts.learned:
            raise _changed()
        else:
            self._newton.advance(total.widened(self._sketch.design))
        result = self._newton.result
        return None if result is None else self._finish(result, self._counts)


def _changed() -> DataError:
    return DataError(
        "The rows changed while they were being read again, as a GLM does to fit them exactly. "
        "Learn from a copy that stays as it is."
    )
