"""`Regression` for a formula with smooths or groups."""

import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayestream._core.container import Arrays, require, shaped
from bayestream._core.errors import DataWarning, MergeError, SettingError
from bayestream._distributions.student import StudentT
from bayestream._formula import held
from bayestream._formula.data_warnings import Cautions
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows, read_rows
from bayestream._formula.table import Table, as_table, one_row
from bayestream._linear.posterior import QuadraticPosterior, structure_of
from bayestream._linear.solution import Solution
from bayestream._linear.summary import Summary
from bayestream._models.regression.model import Regression
from bayestream._models.regression.structured_memory import MOST_WAITING, Folded, Memory, Settings
from bayestream._models.regression.structured_wild import Sums
from bayestream._models.stated import quadratic_prior


class StructuredRegression(Regression):
    """What `Regression` makes of a formula with `s()` or `|`. All its state is one `Memory`."""

    # Wild values are kept from the knots here, with a warning of their own.
    _cautions = Cautions(of_knots=False)

    def _start(self) -> None:
        if self._prior == "ridge":
            raise SettingError(
                "prior='ridge' has one strength for all terms, and s() and | need their own. "
                "Leave prior out, or use 'flat'."
            )
        variance = None if self._noise_std is None else self._noise_std**2
        settings = Settings(quadratic_prior(self._prior), variance, self._forgetting)
        self._memory = Memory.of(Folded(settings, Sums(Summary.empty(self._design))))

    @property
    def posterior(self) -> QuadraticPosterior:  # type: ignore[override]
        """The belief about the coefficients now. Later rows do not change it."""
        with self._lock:
            solution = self._memory.whole.solution
            if self._cache.get("solution") is not solution:
                self._cache = {"solution": solution, "posterior": QuadraticPosterior(solution)}
            posterior: QuadraticPosterior = self._cache["posterior"]
        return posterior

    @property
    def effective_rows(self) -> float:
        """The weight still in memory."""
        return self._memory.whole.summary.weight

    def sample_curves(self, data: Any, n: int, seed: Any = None) -> np.ndarray:
        with self._lock:
            rows, whole = read_rows(self._design, as_table(data)), self._memory.whole
            return whole.solution.curves(whole.own(rows), n, seed)

    def _curve(self, design: Design) -> Solution:
        solution = self._memory.whole.solution
        return solution.under(design.with_knots_of(solution.design))

    def _latest_time(self) -> float:
        return self._memory.clock

    def _check(self, rows: Rows, in_order: bool = True, warn_of_late_rows: bool = True) -> None:
        rows.check()
        if rows.design.time is not None:
            complete = np.flatnonzero(rows.status == COMPLETE)
            clock, times = self._memory.clock, rows.times[complete]
            kind = rows.design.kinds[rows.design.time]
            self._forgetting.check_jumps(clock, times, complete, kind, in_order)
            clocks = np.maximum.accumulate(np.append(clock, times))[:-1]
            self._forgetting.warn_of_late_rows(clocks, times, kind)

    def _widen(self, design: Design) -> None:
        memory = self._memory.widened(design)
        prior = memory.folded.settings.prior
        if callable(prior) and design.is_settled and memory is not self._memory:
            # A prior that does not fit the design is refused before the model changes.
            prior(design)
        self._memory = memory

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        rows = self._read(table, (y, weight))
        if not self._forgetting.keeps_everything:
            self._check(rows, in_order=False)
        self._adopt(rows.design)
        self._learn(rows)
        self._count(rows, needs_targets=True)

    def _learn(self, rows: Rows) -> None:
        whole = self._memory.whole
        if self._forgetting.keeps_everything:
            # Rows are checked as they are summed, which saves a pass over them.
            whole = whole.with_rows(rows)
        elif len(complete := np.flatnonzero(rows.status == COMPLETE)):
            whole = whole.with_rows(rows.take(complete))
        self._remember(Memory.of(whole))

    def _remember(self, memory: Memory) -> None:
        if memory.folded.sums is not self._memory.folded.sums:
            for name, value in sorted(memory.folded.sums.wild - self._memory.folded.sums.wild)[:1]:
                message = (
                    f"In {name!r}, the value {value:g} lies far from all the rest, and would "
                    "flatten the curve. Its row is left out until others come near it. If such "
                    "values are real, smooth a function that draws them in, such as s(log(x))."
                )
                warnings.warn(message, DataWarning, stacklevel=2)
        self._memory = memory

    def _learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        return False

    def _learn_row(self, row: Mapping[str, Any], y: Any, weight: Any) -> None:
        rows = self._accept(one_row(row), None if y is None else [y], weight)
        if rows.status[0] == COMPLETE:
            self._remember(self._memory.learn_one(rows))
        self._count(rows)

    def _replay_table(self, table: Table, y: Any, weight: Any) -> StudentT:
        # Which rows are complete must be known beforehand, since it says when they are folded in.
        rows = self._accept(table, y, weight)
        predictive = self._replay(rows)
        self._count(rows)
        return predictive

    def _replay(self, rows: Rows) -> StudentT:
        memory, predictive = self._memory.replay(rows)
        self._remember(memory)
        return predictive

    def _predict(self, rows: Rows, noise: bool) -> StudentT:
        return self._memory.predict(rows, noise)

    def _predict_row(self, row: Mapping[str, Any], noise: bool) -> StudentT:
        one = self._memory.predict_one(self._read(one_row(row)), bool(noise))
        return StudentT(one.mean.item(), one.scale.item(), one.degrees_of_freedom.item())

    def _check_merge(self, other: Self) -> None:
        super()._check_merge(other)
        mine, theirs = (
            [group.name for group in own.groups] for own in (self._design, other._design)
        )
        if mine != theirs:
            raise MergeError(f"The models have different groups: {mine} and {theirs}.")

    def _absorb(self, other: Self) -> None:
        self._remember(Memory.of(self._memory.whole.plus(other._memory.whole, self._design)))

    def _new_members(self, keys: Any, min_rows: int) -> None:  # type: ignore[override]
        return None

    def _plain_class(self) -> type[Regression]:
        return Regression

    def _key_labels(self) -> Mapping[str, Collection[str]]:
        pairs = zip(self._design.groups, self._memory.whole.summary.factors, strict=True)
        return {group.name: sums.index for group, sums in pairs if group.columns == (group.name,)}

    def _estimates(self, level: float) -> dict[str, Any]:
        return super()._estimates(level) | structure_of(self.posterior)

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        memory, folded = self._memory, self._memory.folded
        design, parameters = folded.sums.core.design, folded.parameters
        arrays = folded.sums.arrays()
        arrays["progress"] = np.array([folded.sums.count, memory.count, folded.clock, folded.fresh])
        if parameters is not None:
            arrays["parameters"] = parameters
        if folded.kept is not None:
            arrays |= held.arrays_of(held.joined([folded.kept], design), "window.")
        if memory.waiting:
            arrays |= held.arrays_of(memory.waiting_rows(), "waiting.")
        return {"design": design.state()}, arrays

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        settings, window = self._memory.folded.settings, self._forgetting.window
        own = held.without_knots(self._design).restored(state["design"])
        design = self._design.with_knots_of(own)
        require(design.state() == own.state(), "its summary's columns are not its formula's")
        count, waiting, clock, fresh = shaped(arrays, "progress", 4).tolist()
        require(waiting in range(MOST_WAITING) and 0 <= fresh < math.inf, "a count is impossible")
        require(count == min(self._rows - waiting, window or math.inf), "its counts of rows differ")
        is_timed = design.time is not None and count > 0
        require(math.isfinite(clock) if is_timed else clock == -math.inf, "its clock is impossible")
        folded = Folded(settings, Sums.restored(design, arrays, int(count)), clock, fresh=fresh)
        if "parameters" in arrays:
            parameters = shaped(arrays, "parameters", arrays["parameters"].size)
            require(bool((np.abs(parameters) < 300).all()), "a variance is impossible")
            folded = replace(folded, parameters=parameters)
        rows = partial(held.restored, design, arrays)
        if window and count:
            folded = replace(folded, kept=rows("window.", int(count)))
        self._memory = Memory(folded, clock=clock)
        if waiting:
            part = rows("waiting.", int(waiting))
            self._memory = Memory(folded, (part,), len(part), max([clock, *part.times.tolist()]))
