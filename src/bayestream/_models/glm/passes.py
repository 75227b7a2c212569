"""The batch fit of files, or of an engine's partitions, which a host reads again and again."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows, read_rows
from bayestream._formula.table import as_table
from bayestream._models.glm.batch import Batch, Sample
from bayestream._models.glm.memory import Memory


@dataclass(frozen=True, eq=False)
class Survey:
    """What the first pass finds in some rows."""

    sample: Sample
    skipped: int
    skipped_by_column: Counter[str]

    def plus(self, other: "Survey") -> "Survey":
        design = self.sample.memory.design.union(other.sample.memory.design)
        sample = self.sample.widened(design).plus(other.sample.widened(design))
        by_column = self.skipped_by_column + other.skipped_by_column
        return Survey(sample, self.skipped + other.skipped, by_column)


def complete_rows(rows: Rows) -> Rows:
    """Those that can be learned, of rows that have been checked."""
    return rows.take(np.flatnonzero(rows.status == COMPLETE)) if rows.status.any() else rows


class GLMPasses:
    """See `Passes`. The first pass's parts are surveys, and the later ones' are memories.

    Args:
        memory: All that the model holds.
        check: Raises or warns of rows, given the latest time so far.
        finish: Gives the new model, from the batch and the counts of rows learned and skipped.
    """

    def __init__(
        self,
        memory: Memory,
        check: Callable[[Rows, float], None],
        finish: Callable[[Batch | None, int, int, Counter[str]], Any],
    ) -> None:
        self._memory, self._check, self._finish = memory, check, finish
        self._batch: Batch | None = None

    def read(self, part: Any, data: Any, weight: str | None) -> Any:
        design, clock = self._memory.design, self._memory.clock
        if self._batch is None and part is not None:
            design, clock = part.sample.memory.design, max(clock, part.sample.memory.clock)
        rows = read_rows(design, as_table(data), (None, weight))
        if self._batch is None:
            self._check(rows, clock)
            sample = Sample.of(self._memory.settings, complete_rows(rows))
            skipped = int(np.count_nonzero(rows.status))
            found: Any = Survey(
                sample, skipped, Counter(rows.missing_by_column() if skipped else {})
            )
        else:
            if rows.design is not design:
                raise _changed()
            rows.check()
            found = self._batch.read(complete_rows(rows))
        return found if part is None else self.combine(part, found)

    def combine(self, first: Any, second: Any) -> Any:
        if self._batch is None:
            return first.plus(second)
        design = self._memory.design
        return self._batch.combine(first.widened(design), second.widened(design))

    def advance(self, total: Any) -> Any:
        if self._batch is None:
            if total is None:
                return self._finish(None, 0, 0, Counter())
            self._counts = total.sample.memory.count, total.skipped, total.skipped_by_column
            design = self._memory.design.union(total.sample.memory.design)
            self._memory = self._memory.widened(design)
            self._batch = Batch(self._memory, total.sample.widened(design))
        elif total is None or total.count != self._counts[0]:
            raise _changed()
        else:
            self._batch.advance(total.widened(self._memory.design))
        if self._batch.result is None:
            return None
        return self._finish(self._batch, *self._counts)


def _changed() -> DataError:
    return DataError(
        "The rows changed while they were being read again, as a GLM does to fit them exactly. "
        "Learn from a copy that stays as it is."
    )
