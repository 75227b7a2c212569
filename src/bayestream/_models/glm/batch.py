"""The fit of rows that can be read again, which does not depend on their order.

The first pass draws a sample, whose fit says roughly where the answer lies. Each later pass folds
all the rows at the last fit, which is a step of Newton's method, until the fit stays put.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from bayestream._distributions.families.sockets import VARIANCE
from bayestream._formula.design import Design
from bayestream._formula.rows import Rows
from bayestream._jit import threads
from bayestream._linear.summary import Summary
from bayestream._models.glm.audit import UNSETTLED
from bayestream._models.glm.estimates import Dense
from bayestream._models.glm.fitting import EXACT, ROUGH, Fit, fit
from bayestream._models.glm.kernels.sifting import Mesh
from bayestream._models.glm.memory import AUDITED, SURPRISE, Memory, Settings, draws_for
from bayestream._models.glm.sifting import sifted

# The sample has this many times the rows that a fold keeps. No more rows than that need one pass.
_SAMPLE = 8
# Numbers in a lot of rows, and the fewest rows, as a multiple of those that a fold keeps.
_LOT_NUMBERS, _LEAST_LOT = 2**20, 4
# Passes end once the error that is left is under this, in standard deviations.
_ERROR_LEFT = 0.01
# Or once it is under this and no longer falls, as when two priors fit equally well and take turns.
_ERROR_IF_STALLED = 0.2
_MOST_PASSES = 25
# A pass sets aside about this many times the rows that it will keep, judged by at least so many of
# the sample's.
_TO_SPARE, _FEWEST_IN_SAMPLE = 1.25, 16


@dataclass(frozen=True, eq=False)
class Sample:
    """A memory that has thrown away all but a random sample of its rows, and folded none.

    Attributes:
        priorities: For each row, one over a uniform draw. Its weight multiplies that.
        is_whole: Whether no row has had to go.
    """

    memory: Memory
    priorities: np.ndarray
    is_whole: bool = True

    @classmethod
    def of(cls, settings: Settings, rows: Rows, draws: np.ndarray | None = None) -> "Sample":
        """Of complete rows, whose draws may be made already."""
        draws = _draws(rows) if draws is None else draws
        return cls(Memory.of(settings, rows), 1 / draws).thinned()

    def widened(self, design: Design) -> "Sample":
        return replace(self, memory=self.memory.widened(design))

    def plus(self, later: "Sample") -> "Sample":
        both, order = self.memory.joined(later.memory)
        priorities = np.append(self.priorities, later.priorities)[order]
        return Sample(both, priorities, self.is_whole and later.is_whole).thinned()

    def thinned(self) -> "Sample":
        memory = self.memory
        if (spare := memory.kept - _SAMPLE * memory.room) <= 0:
            return self
        chosen = np.sort(np.argpartition(self.priorities * memory.weights, spare)[spare:])
        return Sample(memory.take(chosen), self.priorities[chosen], is_whole=False)


class Batch:
    """The passes that add some rows to a memory.

    Attributes:
        result: The memory with the rows, once there is one; not yet folded to size.
        faults: What to warn of, by its kind.
        last: The latest fit.
    """

    def __init__(self, before: Memory, sample: Sample) -> None:
        self._before, self._sample = before.widened(sample.memory.design), sample
        whole = self._before.plus(sample.memory.measured())
        self._spreads_like = whole.spreads[0]
        self.result = whole if sample.is_whole else None
        self.faults: dict[str, str] = {}
        self._passes, self._error = 1, math.inf
        self._spreads: tuple[Summary, ...] | None = None
        if not sample.is_whole:
            self._aim_at(fit(whole, ROUGH))

    def _aim_at(self, last: Fit) -> None:
        """Prepare a pass. The sample says which rows have no hope of being kept, or audited.

        Each lot can then fold those at once, and has few rows to copy.
        """
        sample, self.last = self._sample.memory, last
        leverages = sample.leverages(last.at(sample.rows), last.shape)
        rank = max(_TO_SPARE * sample.room * sample.kept / sample.count, _FEWEST_IN_SAMPLE)
        self._mesh = Mesh(
            0.999 * _highest(leverages, rank),
            _highest(self._sample.priorities * sample.weights, _TO_SPARE * AUDITED),
            SURPRISE,
            sample.settings.widest_fold(sample.design),
        )

    def read(self, rows: Rows, draws: np.ndarray | None = None) -> Memory:
        """Complete rows, folded at the latest fit, on all cores."""
        # The rows' weights have faded already, and parts with no count do not fade each other.
        memory = replace(Memory.of(self._before.settings, rows), count=0)
        parts = self._parts(memory, _draws(rows) if draws is None else draws)
        return replace(reduce(self.combine, parts), count=len(rows))

    def _parts(self, memory: Memory, draws: np.ndarray) -> Iterator[Memory]:
        count = threads.thread_count(memory.rows.numbers)
        estimate = self.last.estimates[0]
        if isinstance(estimate, Dense) and memory.settings.likelihood.is_canonical:
            like = self._spreads_like if self._spreads is None else None
            job = partial(sifted, memory, draws, estimate, self._mesh, like)
            spans = threads.spans(len(draws), count, _SAMPLE * memory.room)
            found = threads.run_all([partial(job, span) for span in spans], count)
            yield from (part for part, _ in found)
            aside = np.concatenate([positions for _, positions in found])
            memory, draws = memory.take(aside), draws[aside]
        jobs = [partial(self._folded, memory, draws, lot) for lot in _lots(memory)]
        # A few lots a thread at a time, so that their results do not pile up.
        for start in range(0, len(jobs), 16 * count):
            yield from threads.run_all(jobs[start : start + 16 * count], count)

    def _folded(self, memory: Memory, draws: np.ndarray, span: slice) -> Memory:
        lot = replace(memory.take(span), audit=replace(memory.audit, threshold=self._mesh.priority))
        pairs = zip(self.last.estimates, lot.expanded, strict=True)
        predictors = np.vstack([own.moments(rows) for own, rows in pairs])
        lot = lot.measured() if self._spreads is None else lot
        return lot.folded_at(predictors, self.last.shape, self._mesh.leverage, draws[span])

    def combine(self, first: Memory, second: Memory) -> Memory:
        both = first.plus(second)
        return (
            both.folded_at(both.predictors, self.last.shape) if both.kept > 4 * both.room else both
        )

    def advance(self, total: Memory) -> None:
        """End a pass."""
        self._spreads = self._spreads or total.spreads
        total = total.folded_at(total.predictors, self.last.shape).but(spreads=self._spreads)
        whole = self._before.plus(total)
        before, last = self.last.at(whole.rows), fit(whole, EXACT)
        self._passes += 1
        error = _error_left(whole, before, last.predictors)
        is_done = error < _ERROR_LEFT or 0.9 * self._error < error < _ERROR_IF_STALLED
        self._error = error
        if is_done or self._passes >= _MOST_PASSES:
            self.faults = {} if is_done else {"unsettled": UNSETTLED}
            self.result = whole.folded_at(last.predictors, last.shape)
        else:
            self._aim_at(last)


def _draws(rows: Rows) -> np.ndarray:
    return draws_for(rows.inputs[-2].array, len(rows))


def _highest(values: np.ndarray, rank: float) -> float:
    place = max(len(values) - math.ceil(rank), 0)
    return float(np.partition(values, place)[place])


def _error_left(memory: Memory, before: np.ndarray, after: np.ndarray) -> float:
    """Of a fit whose rows were folded at the predictors before, judged by a sample of them."""
    sample = slice(len(memory.audit) or None)
    before, after = before[:, sample], after[:, sample]
    with np.errstate(invalid="ignore", divide="ignore"):
        moves = np.abs(after[::2] - before[::2])
        spreads = np.sqrt(after[VARIANCE::2])
        if memory.settings.likelihood.is_canonical:
            # A parabola misses by about half the square of the move, as it does of a variance.
            moves = (moves**2 + np.abs(after[VARIANCE] - before[VARIANCE])) / 2
        else:
            moves /= 2
        errors = np.nan_to_num(moves / spreads, posinf=math.inf)
    return float(np.sqrt(np.mean(errors**2, axis=1)).max()) * 3


def _lots(memory: Memory) -> list[slice]:
    rows = memory.rows
    size = max(_LOT_NUMBERS // (rows.design.size + 1), _LEAST_LOT * memory.room)
    count = max(-(-len(rows) // size), 1)
    return [slice(len(rows) * lot // count, len(rows) * (lot + 1) // count) for lot in range(count)]


def batch_of(memory: Memory, rows: Rows) -> Batch | None:
    """The passes over complete rows of the memory's design; None if they are few enough to keep."""
    if len(rows) <= _SAMPLE * memory.room:
        return None
    draws = _draws(rows)
    batch = Batch(memory, Sample.of(memory.settings, rows, draws))
    while batch.result is None:
        batch.advance(batch.read(rows, draws))
    return batch
