"""Exact Bayesian linear regression."""

import datetime as dt
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import update_wrapper
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayestream._core.container import Arrays, require
from bayestream._core.errors import MergeError
from bayestream._distributions.posterior import by_name
from bayestream._distributions.student import StudentT
from bayestream._formula import values
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import Rows, read_rows
from bayestream._formula.table import Table, as_table, one_row
from bayestream._linear.curve import Curve
from bayestream._models.description import Description
from bayestream._models.effects import Effects
from bayestream._models.forgetting import Forgetting
from bayestream._models.priors import (
    Prior,
    checked_number,
    checked_prior,
    is_by_position,
    names_coefficients,
    prior_from_json,
    prior_to_json,
)
from bayestream._models.regression import saving
from bayestream._models.regression.batch import Batch
from bayestream._models.regression.kernels.state import FADED, TOTALS
from bayestream._models.regression.large_tables import summarise_rows
from bayestream._models.regression.posterior import RegressionPosterior
from bayestream._models.regression.row_path import Ready
from bayestream._models.regression.settings import Settings, fold_size
from bayestream._models.regression.solution import Solution

if TYPE_CHECKING:
    from bayestream._models.per_key.keys import Keys
    from bayestream._models.per_key.members import Members


class Regression(Effects):
    """Bayesian linear regression that gives one answer in batch, row by row, or merged.

    Args:
        formula: Such as `"sales ~ price + store"`. Without one: an intercept and every column.
        prior: `"auto"` shrinks each term as much as the evidence asks, whatever its units, and
            lets a strong effect stand. `"ridge"` shrinks all terms alike, and `"flat"` gives
            ordinary least squares. Or a `NormalPrior` or `NormalInverseGammaPrior`.
        noise_std: The noise, if it is known; the predictive is then Normal, not Student-t.
        missing: `"skip"` passes over a row that lacks an input. `"indicate"` keeps it, in learning
            and in predicting, and gives being missing an effect of its own.
        half_life: Lets rows fade: a number of rows or, with `time`, a duration such as `"7d"` or
            a number in that column's units.
        window: Keeps exactly this many of the latest rows.
        time: The column that says when each row happened.
        max_gap: A jump in `time` longer than this is refused.
    """

    _kind = "Regression"

    def __init__(
        self,
        formula: str | None = None,
        *,
        prior: Prior = "auto",
        noise_std: float | None = None,
        missing: str = "skip",
        half_life: float | str | dt.timedelta | None = None,
        window: int | None = None,
        time: str | None = None,
        max_gap: float | str | dt.timedelta | None = None,
    ) -> None:
        self._forgetting = Forgetting(half_life, window, time, max_gap)
        super().__init__(formula, time)
        self._design = Design(formula, time, missing=missing)
        self._noise_std = None if noise_std is None else checked_number("noise_std", noise_std)
        self._prior = checked_prior(prior, self._noise_std)
        # What has been worked out from the rows so far; emptied by every change.
        self._cache: dict[Any, Any] = {}
        self._start()

    def __new__(cls, formula: str | None = None, *_: Any, **__: Any) -> "Regression":
        """Smooths and groups need another solver, and so a subclass."""
        if cls is Regression and ((parsed := Design(formula).formula).has_smooths or parsed.groups):
            from bayestream._models.regression.structured import StructuredRegression

            return super().__new__(StructuredRegression)
        return super().__new__(cls)

    # `help` and `inspect.signature` read a class's arguments from `__new__`.
    update_wrapper(__new__, __init__, assigned=())

    def _start(self) -> None:
        """Make the state of a model that has seen no rows."""
        self._design.require_plain("A subclass of Regression", offset=True)
        self._batch = Batch(Settings(self._prior, self._noise_std, self._forgetting), self._design)

    @property
    def posterior(self) -> RegressionPosterior:
        """The belief about the coefficients now. Later rows do not change it."""
        with self._lock:
            if "posterior" not in self._cache:
                self._cache["posterior"] = RegressionPosterior(self._solution(self._design))
            posterior: RegressionPosterior = self._cache["posterior"]
        return posterior

    @property
    def effective_rows(self) -> float:
        """The weight still in memory."""
        with self._lock:
            return float(self._batch.summaries()[0, TOTALS, FADED])

    @property
    def clock(self) -> dt.datetime | float | None:
        """The latest time learned, in UTC if it is a date; None before any, or without `time`."""
        clock = self._latest_time()
        if self._design.time is None or math.isinf(clock):
            return None
        return values.moment(clock) if self._design.kinds[self._design.time] is Kind.DATE else clock

    def sample_curves(self, data: Any, n: int, seed: Any = None) -> np.ndarray:
        """Whole functions, of shape (n, rows): from a proper prior, or else from the posterior.

        Like `posterior`, they stand at `clock`, whatever the times of the rows.
        """
        with self._lock:
            rows = read_rows(self._design, as_table(data))
            return self._solution(rows.design).curves(rows, n, seed)

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        rows = self._read(table, (y, weight))
        if not self._forgetting.keeps_everything or len(rows) <= fold_size(rows.design, 64, 2048):
            self._check(rows, in_order=False)
            self._adopt(rows.design)
            self._learn(rows)
        else:
            # Summarised apart, rows are checked as they go, which saves a pass over them.
            factors = summarise_rows(rows)
            self._adopt(rows.design)
            self._before_change(0)
            places = np.zeros(len(factors), dtype=np.intp)
            self._batch.add_summaries(factors, places, np.full(len(factors), -math.inf))
            self._batch.count_folded(rows)
        self._count(rows, needs_targets=True)

    def _replay_table(self, table: Table, y: Any, weight: Any) -> StudentT:
        rows = self._read(table, (y, weight))
        # The replay itself refuses an invalid row, and is then undone. That saves a pass over them.
        if self._forgetting.window or rows.design.time is not None:
            self._check(rows)
        self._adopt(rows.design)
        predictive = self._replay(rows)
        self._count(rows)
        return predictive

    def _before_change(self, rows: int) -> None:
        self._cache = {}
        self._batch.keep(None, rows)

    def _learn_row(self, row: Mapping[str, Any], y: Any, weight: Any) -> None:
        rows = self._accept(one_row(row), None if y is None else [y], weight)
        self._before_change(1)
        self._batch.learn_one(rows, 0)
        self._count(rows)

    def _learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        arguments = self._batch.row_path.read(row, y, weight)
        return arguments is not None and self._learn_ready(arguments)

    def _learn_ready(self, arguments: Ready) -> bool:
        self._cache.clear()
        try:
            is_learned = self._batch.row_path.learn(arguments)
            self._rows += is_learned
        except BaseException:
            # An interrupt is raised before the kernel or after it, never within.
            self._rows = int(self._batch.counters["rows"][0])
            raise
        return is_learned

    def _predict_row(self, row: Mapping[str, Any], noise: bool) -> StudentT:
        mean, scale, degrees = self._batch.row_path.predict(row, noise)
        if mean != mean:
            rows = self._read(one_row(row))
            if rows.design is not self._design and self._rows:
                # Solved first, so that a copy for an unseen level need not be.
                self._batch.solve()
            mean, scale, degrees = self._batch_for(rows.design).predict_one(rows, noise, 0)
        return StudentT(mean, scale, degrees)

    def _read(self, table: Table, outcome: tuple[Any, Any] | None = None) -> Rows:
        every_level = outcome is not None or names_coefficients(self._prior)
        rows = read_rows(self._design, table, outcome, every_level=every_level)
        if rows.design.time is not None:
            self._forgetting.check_kind(rows.design.kinds[rows.design.time])
        return rows

    def _check(self, rows: Rows, in_order: bool = True, warn_of_late_rows: bool = True) -> None:
        rows.check()
        self._batch.check_room(rows.design, 1, self._batch.longest_after(None, len(rows)))
        if rows.design.time is not None:
            complete = np.flatnonzero(rows.status == COMPLETE)
            clock, times = self._batch.counters["clock"][0], rows.times[complete]
            kind = rows.design.kinds[rows.design.time]
            self._forgetting.check_jumps(clock, times, complete, kind, in_order)
            if warn_of_late_rows:
                clocks = np.maximum.accumulate(np.append(clock, times))[:-1]
                self._forgetting.warn_of_late_rows(clocks, times, kind)

    def _widen(self, design: Design) -> None:
        batch = self._batch.copy(design, slice(None), many=False)
        if design.is_settled:
            # A prior that does not fit the design is refused before the model changes.
            _ = batch.parameters
        self._batch, self._cache = batch, {}

    def _learn(self, rows: Rows) -> None:
        self._before_change(len(rows))
        self._batch.learn(rows)

    def _replay(self, rows: Rows) -> StudentT:
        self._before_change(len(rows))
        return StudentT(*self._batch.replay(rows))

    def _batch_for(self, design: Design) -> Batch:
        """The batch, or a copy of it with room for the unseen levels of rows to predict."""
        if design is self._design:
            return self._batch
        batch: Batch | None = self._cache.get("wider")
        if batch is None or batch.design.state() != design.state():
            batch = self._cache["wider"] = self._batch.copy(design, slice(None), many=False)
        return batch

    def _solution(self, design: Design) -> Solution:
        """The exact posterior, with room for the unseen levels of rows to predict."""
        name = "solved" if design is self._design else "wider solved"
        solution: Solution | None = self._cache.get(name)
        if solution is None or (
            design is not self._design and solution.design.state() != design.state()
        ):
            if design is not self._design and self._rows:
                solution = self._solution(self._design).widened(design)
            else:
                solution = Solution(self._batch_for(design).summarised())
            self._cache[name] = solution
        return solution

    def _curve(self, design: Design) -> Curve:
        return self._solution(design)

    def _predict(self, rows: Rows, noise: bool) -> StudentT:
        if (rows.times > self._batch.counters["clock"][0]).any():
            rows.check()
            owners = np.zeros(len(rows), dtype=np.intp)
            return StudentT(*self._batch_for(rows.design).predict_each(rows, owners, bool(noise)))
        return StudentT(*self._solution(rows.design).predict(rows, bool(noise)))

    def _description(self) -> Description:
        return replace(super()._description(), forgetting=self._forgetting)

    def _latest_time(self) -> float:
        return float(self._batch.counters["clock"][0])

    def _new_members(self, keys: "Keys", min_rows: int) -> "Members[Any]":
        from bayestream._models.regression.keyed import Regressions

        return Regressions(self, keys, min_rows)

    def _why_not_mergeable(self) -> str | None:
        return self._forgetting.why_not_mergeable()

    def _check_merge(self, other: Self) -> None:
        super()._check_merge(other)
        reordered = self._design.formula.terms != other._design.formula.terms
        if reordered and not self._design.formula.has_dot and is_by_position(self._prior):
            raise MergeError("The prior goes by position, and the formulas' terms differ.")

    def _warn_of_merge(self, other: Self) -> None:
        if (time := self._design.time) is not None and self.rows and other.rows:
            earlier, later = sorted(
                [
                    (self._latest_time(), self.effective_rows),
                    (other._latest_time(), other.effective_rows),
                ]
            )
            self._forgetting.warn_of_erasing_merge(earlier, later, self._design.kinds[time])

    def _absorb(self, other: Self) -> None:
        self._before_change(0)
        self._batch.absorb(other._batch, np.zeros(1, dtype=np.intp))

    def _settings(self) -> dict[str, Any]:
        own = {"formula": self._design.text, "prior": prior_to_json(self._prior)}
        return (
            own
            | {"noise_std": self._noise_std, "missing": self._design.missing}
            | self._forgetting.settings()
        )

    @classmethod
    def _from_settings(cls, settings: Mapping[str, Any], likelihood: Any = None) -> Self:
        return cls(**{**settings, "prior": prior_from_json(settings["prior"])})

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return {"columns": list(self._design.names)}, saving.arrays_of(self._batch)

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        require(state["columns"] == list(self._design.names), "its columns are not its formula's")
        saving.restore(self._batch, 1, arrays)
        require(self._batch.counters["rows"] == self._rows, "its two counts of rows differ")

    def _estimates(self, level: float) -> dict[str, Any]:
        posterior = self.posterior
        estimates = {"noise_std": posterior.noise_std, "coefficients": by_name(posterior, level)}
        if not self._forgetting.keeps_everything:
            estimates["effective_rows"] = self.effective_rows
        return estimates

    def _repr_parts(self) -> list[str]:
        settings = self._settings() | {"formula": None, "prior": self._prior}
        shown = {
            name: value for name, value in settings.items() if value not in (None, "auto", "skip")
        }
        return [
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value!r:.60}"
            for name, value in shown.items()
        ]
