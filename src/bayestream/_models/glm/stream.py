"""Rows that come one at a time: they wait beside a sketch, and a filter stands in for a fit.

The fit is renewed as the rows multiply, on a schedule that depends on the rows alone. The filter is
a function of the sketch and the waiting rows. So it is never saved, and how a replay is cut into
calls makes no difference.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayestream._core import undo
from bayestream._distributions.families.base import Family
from bayestream._formula import held
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.rows import Rows
from bayestream._formula.single_row import UNUSUAL
from bayestream._models.glm.expanded import expanded
from bayestream._models.glm.filter import Filter, RowPath
from bayestream._models.glm.irls import COMMON, EXACT, ROUGH, Fit, fit
from bayestream._models.glm.kernels.replay import TARGET, WEIGHT, WIDENING, WIDENING_BEFORE
from bayestream._models.glm.sketch import Sketch

MOST_WAITING = 32_768
# Calls whose rows wait apart, before they are joined to save memory.
_MOST_PARTS = 64
# The fit is renewed when the rows have grown by a share of themselves. The filter follows a
# canonical likelihood closely. It cannot change a shape, nor reweigh earlier rows as the noise is
# learned.
_GROWTH, _GROWTH_IF_CANONICAL = 0.25, 3.0
# Forgetting widens the prior along with the rows, until the next fit puts it back.
_MOST_WIDENING = 1.5


def rows_until_fit(family: Family, count: int) -> int:
    """How many rows may wait before a fit to so many is renewed."""
    growth = _GROWTH_IF_CANONICAL if family.is_canonical else _GROWTH
    return min(math.ceil(growth * count) or 1, MOST_WAITING)


def within_capacity(sketch: Sketch) -> Sketch:
    return fit(sketch, ROUGH).compress(sketch) if sketch.is_full else sketch


class Stream:
    """A sketch, the rows since, and their filter. It changes in place, and tells `undo` first.

    Args:
        sketch: The rows up to the last fit.
        waiting: Complete rows since then.
        is_rough: Whether a replay made that fit, rather than `learn`.
    """

    def __init__(
        self, sketch: Sketch, waiting: tuple[Rows, ...] = (), is_rough: bool = False
    ) -> None:
        self.sketch, self.is_rough = sketch, is_rough
        # `_kept` counts the waiting rows that are still in `_path.kept`.
        self._waiting, self._kept = waiting, 0
        self._due = rows_until_fit(sketch.settings.family, sketch.count)
        self._forgets = not sketch.settings.forgetting.keeps_everything
        self.count = sum(map(len, waiting))
        self.clock = max([sketch.clock, *(part.times.max(initial=-math.inf) for part in waiting)])
        self._filter: Filter | None = None
        self._path: RowPath | None = None
        self._whole: tuple[int, Sketch, Fit] | None = None

    @property
    def waiting(self) -> tuple[Rows, ...]:
        if self._path and self._kept:
            part = self.sketch.rows.with_numbers(self._path.kept[: self._kept].T.copy())
            self._waiting, self._kept = (*self._waiting, part), 0
        return self._waiting

    def _waiting_rows(self) -> Rows:
        waiting = self.waiting
        return waiting[0] if len(waiting) == 1 else held.joined(waiting, self.sketch.design)

    def all_rows(self) -> Sketch:
        """The sketch with the waiting rows in it."""
        return self.sketch.with_rows(self._waiting_rows()) if self.count else self.sketch

    def whole(self) -> tuple[Sketch, Fit]:
        """All the rows, and their exact fit."""
        if self._whole is None or self._whole[0] != self.count:
            sketch = self.all_rows()
            self._whole = self.count, sketch, fit(sketch)
        return self._whole[1:]

    def widened(self, design: Design) -> "Stream":
        if design is self.sketch.design:
            return self
        waiting = (self._waiting_rows().under(design),) if self.count else ()
        return Stream(self.sketch.widened(design), waiting, self.is_rough)

    @property
    def filter(self) -> Filter:
        if self._filter is None:
            is_whole = not (self.count or self.is_rough)
            last = (
                self.whole()[1] if is_whole else fit(self.sketch, ROUGH if self.is_rough else EXACT)
            )
            kalman = Filter(last, self.sketch.settings.family, self._due)
            if self.count:
                rows = expanded(self._waiting_rows())
                kalman.replay(
                    rows, self._outcomes(rows[0].rows, rows[0].matrix, 0, self.sketch.clock)
                )
            self._filter = kalman
        return self._filter

    def _widening(self, count: Any, clock: Any) -> Any:
        """How much forgetting has widened the last fit's variances, by this count or this clock."""
        forgetting, start = self.sketch.settings.forgetting, self.sketch.clock
        if not self._forgets:
            return 1.0
        if forgetting.time is None:
            return forgetting.fade ** -np.float64(count)
        return 1 / np.maximum(forgetting.factors(np.array(start), np.array(clock)), 1e-100)

    def _outcomes(self, rows: Rows, matrix: np.ndarray, count: int, clock: float) -> np.ndarray:
        """As the kernel takes them, for rows that follow this many waiting ones."""
        forgetting, complete = self.sketch.settings.forgetting, rows.status == COMPLETE
        outcomes = np.ones((4, len(rows)))
        outcomes[TARGET] = matrix[:, rows.design.size]
        outcomes[WEIGHT] = np.where(complete, rows.weights, 0.0) / self.sketch.weight_unit
        if self._forgets:
            counts = count + np.append(0, np.cumsum(complete))
            clocks = np.full(len(counts), clock)
            if forgetting.time is not None:
                clocks[1:] = np.where(complete, rows.times, -math.inf)
                clocks = np.maximum.accumulate(clocks)
                outcomes[WEIGHT] *= forgetting.factors(rows.times, clocks[1:])
            widenings = self._widening(counts, clocks)
            outcomes[WIDENING_BEFORE], outcomes[WIDENING] = widenings[:-1], widenings[1:]
        return outcomes

    def replay(self, rows: Rows, start: int, results: np.ndarray) -> int:
        """Predict and learn rows from `start` up to the next fit, and say how many that was.

        `results` gets each row's predictors, and then the `common` of its fit.
        """
        kalman, waiting = self.filter, self.waiting
        rows = rows.take(slice(start, start + self._until_due(rows, start)))
        # The filter changes in place, so a call that fails must leave none.
        path, self._filter, self._path = self._path, None, None
        undo.keep_attributes(self)
        parts = expanded(rows)
        outcomes = self._outcomes(rows, parts[0].matrix, self.count, self.clock)
        predictors, met_unestimable_row = kalman.replay(parts, outcomes)
        count = predictors.shape[1]
        predictors[:, rows.status[:count] == NO_INPUT] = np.nan
        results[:-COMMON, :count], results[-COMMON:, :count].T[:] = predictors, kalman.common
        complete = np.flatnonzero(rows.status[:count] == COMPLETE)
        learned = rows if len(complete) == len(rows) else rows.take(complete)
        self.count += len(complete)
        self.clock = float(learned.times.max(initial=self.clock))
        if met_unestimable_row or self.is_overdue:
            self._waiting = (*waiting, learned)
            self._renew(self.all_rows(), kalman, met_unestimable_row)
        else:
            # Rows that outlast this call must not be the user's own arrays.
            if len(complete):
                apart = len(waiting) if len(waiting) < _MOST_PARTS else 0
                joined = held.joined([*waiting[apart:], learned], rows.design)
                self._waiting = (*waiting[:apart], joined)
            self._filter, self._path = kalman, path
        return count

    def _until_due(self, rows: Rows, start: int) -> int:
        """How many rows come before the next fit is due, or fewer."""
        ahead = slice(start, start + MOST_WAITING)
        complete = rows.status[ahead] == COMPLETE
        forgetting = self.sketch.settings.forgetting
        if forgetting.keeps_everything and complete.all():
            return min(self._due - self.count, len(complete))
        counts = self.count + np.cumsum(complete)
        is_due = counts >= self._due
        if forgetting.time is not None and not forgetting.keeps_everything:
            is_due |= complete & (self._widening(0, rows.times[ahead]) >= _MOST_WIDENING)
        elif not forgetting.keeps_everything:
            is_due |= counts * -math.log(forgetting.fade) >= math.log(_MOST_WIDENING)
        return int(np.argmax(is_due)) + 1 if is_due.any() else len(complete)

    @property
    def is_overdue(self) -> bool:
        return self.count >= self._due or self._widening(self.count, self.clock) >= _MOST_WIDENING

    def _renew(self, sketch: Sketch, kalman: Filter, met_unestimable_row: bool) -> None:
        if met_unestimable_row or not len(sketch.rows):
            predictors = np.full(sketch.predictors.shape, np.nan)
        else:
            predictors = kalman.at(sketch.expanded, self._widening(self.count, self.clock))
        sketch = sketch.starting_from(predictors, kalman.fit.nuisance.shape)
        if sketch.is_full and sketch.settings.family.is_canonical and not met_unestimable_row:
            sketch = kalman.fit.compress(sketch, predictors)
        self.sketch, self.is_rough = within_capacity(sketch), True
        self._waiting, self.count, self._whole = (), 0, None
        self._due = rows_until_fit(sketch.settings.family, sketch.count)

    def predict_row(self, rows: Rows) -> tuple[Sequence[float], Any]:
        """The predictors that a replay would give a row, and the `common` of their fit."""
        kalman = self.widened(rows.design).filter
        rows.check()
        predictors = kalman.at(expanded(rows), self._widening(self.count, self.clock))
        return np.where(rows.status == NO_INPUT, np.nan, predictors)[:, 0].tolist(), kalman.common

    def predict_quickly(self, row: Mapping[str, Any]) -> tuple[Sequence[float], Any] | None:
        """As `predict_row`, or None if the row needs the long way."""
        if (path := self._path or self._new_path()) is None:
            return None
        widening = float(self._widening(self.count, self.clock)) if self._forgets else 1.0
        try:
            inputs = path.to_predict(row if type(row) is dict else dict(row.items()))
        except UNUSUAL:
            return None
        found = path.predict(inputs, widening)
        return (found, path.common) if found[0] == found[0] else None

    def _new_path(self) -> RowPath | None:
        self._path = self.filter.row_path()
        return self._path

    def take_back(self, clock: float) -> None:
        """Forget the row just learned quickly. The filter cannot unlearn, so it is made again."""
        self._kept, self.count, self.clock = self._kept - 1, self.count - 1, clock
        self._waiting, self._filter, self._path = self.waiting, None, None

    def learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        """Learn an ordinary row in place, unless a fit is due or its time needs a look."""
        path, count = self._path or (self._filter and self._new_path()), self.count + 1
        if not path or count >= self._due:
            return False
        clock, fading, widening = self.clock, 1.0, 1.0
        try:
            inputs, y, weight = path.to_learn(row, y, weight)
            if self._forgets:
                if path.time is not None:
                    time, forgetting = float(inputs[path.time]), self.sketch.settings.forgetting
                    if not abs(time - clock) <= forgetting.ordinary_gap:
                        return False
                    clock = max(clock, time)
                    fading = forgetting.between(time, clock)
                if (widening := float(self._widening(count, clock))) >= _MOST_WIDENING:
                    return False
        except UNUSUAL:
            return False
        if not path.learn(inputs, y, weight, fading, widening, self._kept):
            return False
        self.count, self._kept, self.clock = count, self._kept + 1, clock
        return True
