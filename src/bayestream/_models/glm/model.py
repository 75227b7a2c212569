"""Regression for yes/no outcomes, counts, outliers and changing noise."""

import copy
import warnings
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import DataError, DataWarning, MergeError, SettingError, setting
from bayestream._distributions.families import FOR_GLMS, family_named
from bayestream._distributions.families.base import Family
from bayestream._distributions.predictive import Predictive
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table, as_table, one_row
from bayestream._linear.solution import Solution
from bayestream._models import priors
from bayestream._models.description import Description, Outcome, Passes
from bayestream._models.effects import Effects
from bayestream._models.forgetting import Forgetting
from bayestream._models.glm import saving
from bayestream._models.glm.audit import faults_of
from bayestream._models.glm.batch import Batch, batch_of
from bayestream._models.glm.fitting import Fit, fit
from bayestream._models.glm.memory import Memory, Settings
from bayestream._models.glm.passes import GLMPasses, complete_rows
from bayestream._models.glm.posterior import GLMPosterior, curve_of, estimates_of
from bayestream._models.glm.stream import Stream

# Rows are folded once they are this many times what a fold keeps, since each fold takes a fit.
_SLACK = 1.25


class GLM(Effects):
    """A generalised linear model, whose predictions count the doubt about its coefficients.

    One `learn` of a table gives the batch posterior, in any order of its rows. Chunks, single rows
    and merges come close to that in bounded memory, and give a `DataWarning` where they cannot.

    Args:
        formula: As for `Regression`, with smooths, groups and offsets.
        likelihood: "bernoulli" for yes/no outcomes, on the scale of log odds; "poisson" or
            "negative_binomial" for counts, on the scale of the log rate; "student" for numbers with
            outliers; or "normal".
        noise: For the last two, terms for the log of the noise, such as `"~ s(x) + grade"`.
        prior: "auto" learns how much to shrink; "flat" gives the likeliest coefficients; or a
            `NormalPrior`, on the coefficients' own scale.
        missing: "skip" passes over a row that lacks an input; "indicate" gives the lack an effect.
        half_life: Lets rows fade, by half over this many rows, or with `time`, this duration.
        time: The column that says when each row happened.
        max_gap: With `time`, refuses a row that is further than this ahead of all earlier ones.
    """

    _kind = "GLM"

    def __init__(
        self,
        formula: str | None = None,
        *,
        likelihood: str,
        noise: str | None = None,
        prior: priors.Prior = "auto",
        missing: str = "skip",
        half_life: Any = None,
        time: str | None = None,
        max_gap: Any = None,
    ) -> None:
        self._forgetting = Forgetting(half_life, None, time, max_gap)
        self._name, self._likelihood = (
            likelihood,
            family_named(likelihood, FOR_GLMS, " For a function of your own, use Grid.")(),
        )
        self._noise, self._prior = noise, _checked_prior(prior)
        if noise is not None and self._likelihood.has_noise is False:
            raise SettingError(
                f"{setting('noise')} is for numbers and amounts. Under "
                f"{likelihood!r}, the spread follows from the mean."
            )
        super().__init__(formula, time)
        self._design = Design(
            formula,
            time,
            missing=missing,
            yes_no=self._likelihood.outcome == Outcome.YES_OR_NO,
            subtracts_offset=False,
            noise_formula="~ 1" if noise is None and self._likelihood.has_noise else noise,
        )
        settings = Settings(self._likelihood, priors.linear_prior(self._prior), self._forgetting)
        self._stream = Stream(Memory.empty(settings, self._design))
        self._check_prior(self._design)
        self._judged: Fit | None = None
        self._posterior: tuple[Fit, GLMPosterior] | None = None
        self._warned: frozenset[str] = frozenset()

    @property
    def posterior(self) -> GLMPosterior:
        """The belief about the coefficients now. Later rows do not change it."""
        with self._lock:
            memory, found = self._whole()
            if self._posterior is None or self._posterior[0] is not found:
                self._posterior = found, GLMPosterior(memory, found)
            return self._posterior[1]

    @property
    def effective_rows(self) -> float:
        """The weight still in memory."""
        with self._lock:
            return self._stream.all_rows().weight

    def sample_curves(self, data: Any, n: int, seed: Any = None) -> np.ndarray:
        """Whole functions, of shape (n, rows): of the probability, the rate or the number."""
        with self._lock:
            curve, rows = self._read_curve(as_table(data))
            return self._likelihood.mean(curve.curves(rows, n, seed))

    def _whole(self) -> tuple[Memory, Fit]:
        memory, found = self._stream.whole()
        if found is not self._judged:
            self._warn(faults_of(memory, found))
            self._judged = found
        return memory, found

    def _warn(self, faults: Mapping[str, str], only: Collection[str] | None = None) -> None:
        """Warn of each kind of fault once."""
        for kind in faults.keys() - self._warned:
            if only is None or kind in only:
                warnings.warn(faults[kind], DataWarning, stacklevel=4)
                self._warned |= {kind}

    def _curve(self, design: Design) -> Solution:
        return curve_of(self._whole()[1], design)

    def _check(self, rows: Rows) -> None:
        self._check_rows(rows, self._stream.clock, in_order=True)

    def _check_rows(self, rows: Rows, clock: float, in_order: bool) -> None:
        _check_targets(rows, self._likelihood)
        if rows.design.time is not None:
            complete, kind = (
                np.flatnonzero(rows.status == COMPLETE),
                rows.design.kinds[rows.design.time],
            )
            times = rows.times[complete]
            self._forgetting.check_kind(kind)
            self._forgetting.check_jumps(clock, times, complete, kind, in_order)
            clocks = np.maximum.accumulate(np.append(clock, times))[:-1]
            self._forgetting.warn_of_late_rows(clocks, times, kind)

    def _check_prior(self, design: Design) -> None:
        """Refuse a prior that does not fit the design, once rows have shown its columns."""
        if design.is_settled and all(design.levels.values()):
            self._stream.memory.settings.prior.parameters(design)

    def _widen(self, design: Design) -> None:
        self._check_prior(design)
        self._stream = self._stream.widened(design)

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        rows = self._read(table, (y, weight))
        self._check_rows(rows, self._stream.clock, in_order=False)
        self._adopt(rows.design)
        self._learn(rows)
        self._count(rows, needs_targets=True)

    def _learn(self, rows: Rows) -> None:
        if len(rows := complete_rows(rows)):
            memory = self._stream.all_rows()
            if batch := batch_of(memory, rows):
                self._take_batch(batch)
            else:
                self._hold(memory.with_rows(rows))

    def _take_batch(self, batch: Batch) -> None:
        assert batch.result is not None
        self._warn(batch.faults)
        self._hold(batch.result)

    def _hold(self, memory: Memory) -> None:
        if memory.kept > _SLACK * memory.room:
            found = fit(memory)
            self._warn(faults_of(memory, found), only=["gap"])
            memory = memory.folded_at(found.predictors, found.shape)
        self._stream = Stream(memory)

    def _passes(self) -> Passes | None:
        # Rows that fade by their count have an order, which passes in parts would lose.
        if self._why_not_mergeable():
            return None
        with self._lock:
            twin, memory = copy.deepcopy(self), self._stream.all_rows()
        return GLMPasses(memory, partial(GLM._review, twin), partial(GLM._with_batch, twin))

    def _review(self, rows: Rows, clock: float) -> None:
        self._check_rows(rows, clock, in_order=False)
        self._cautions = self._cautions.after(rows, self._rows, needs_targets=True)

    def _with_batch(
        self, batch: Batch | None, rows: int, skipped: int, by_column: Counter[str]
    ) -> Self:
        if batch is not None and batch.result is not None:
            self._adopt(batch.result.design)
            self._take_batch(batch)
        self._rows, self._skipped = self._rows + rows, self._skipped + skipped
        self._skipped_by_column = self._skipped_by_column + by_column
        return self

    def _replay_table(self, table: Table, y: Any, weight: Any) -> Predictive:
        rows = self._read(table, (y, weight))
        self._check(rows)
        predictive = self._replay(rows)
        self._count(rows)
        return predictive

    def _replay(self, rows: Rows) -> Predictive:
        results, start = np.empty((2 * (1 + self._likelihood.has_noise) + 3, len(rows))), 0
        folded = self._stream.memory.folded
        for part in rows.stretches(self._design) if rows.design.smoothed else [rows]:
            self._adopt(part.design)
            first, stop = start, start + len(part)
            while start < stop:
                start += self._stream.replay(part, start - first, results[:, start:stop])
        if self._stream.memory.folded is not folded and len(self._stream.memory.audit):
            self._warn(faults_of(self._stream.memory, self._stream.filter.fit), only=["gap"])
        return self._likelihood.predict(results[:-3], results[-3:], noise=True)

    def _learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        is_learned = self._stream.learn_quickly(row, y, weight)
        self._rows += is_learned
        return is_learned

    def _learn_row(self, row: Mapping[str, Any], y: Any, weight: Any) -> None:
        self._replay_table(one_row(row), None if y is None else [y], weight)

    def _predict(self, rows: Rows, noise: bool) -> Predictive:
        found = self._whole()[1]
        predictors = found.at(rows)
        predictors[:, rows.status == NO_INPUT] = np.nan
        return self._likelihood.predict(predictors, found.common, noise)

    def _predict_row(self, row: Mapping[str, Any], noise: bool) -> Predictive:
        stream = self._stream
        if not (stream.count or stream.is_rough):
            self._whole()
        predictors, found = stream.predict_quickly(row) or stream.predict_row(
            self._read(one_row(row))
        )
        return self._likelihood.predict_one(predictors, found.common, bool(noise))

    def _why_not_mergeable(self) -> str | None:
        return self._forgetting.why_not_mergeable()

    def _check_merge(self, other: Self) -> None:
        super()._check_merge(other)
        mine, theirs = self._design.formula, other._design.formula
        if mine.terms != theirs.terms and not mine.has_dot and priors.is_by_position(self._prior):
            raise MergeError("The prior goes by position, and the formulas' terms differ.")

    def _warn_of_merge(self, other: Self) -> None:
        if (time := self._design.time) is not None and self.rows and other.rows:
            ends = (
                (self._latest_time(), self.effective_rows),
                (other._latest_time(), other.effective_rows),
            )
            earlier, later = sorted(ends)
            self._forgetting.warn_of_erasing_merge(earlier, later, self._design.kinds[time])

    def _absorb(self, other: Self) -> None:
        theirs = other._stream.all_rows().widened(self._design)
        self._hold(self._stream.all_rows().plus(theirs))

    def _latest_time(self) -> float:
        return self._stream.clock

    def _key_labels(self) -> Mapping[str, Collection[str]]:
        pairs = zip(self._design.groups, self._stream.all_rows().spreads[0].groups, strict=True)
        return {own.name: sums.index for own, sums in pairs if own.columns == (own.name,)}

    def _description(self) -> Description:
        own = super()._description()
        return replace(own, outcome=Outcome(self._likelihood.outcome), forgetting=self._forgetting)

    def _estimates(self, level: float) -> dict[str, Any]:
        return estimates_of(self.posterior, level)

    def _settings(self) -> dict[str, Any]:
        forgetting = self._forgetting.settings()
        return {
            "formula": self._design.text,
            "likelihood": self._name,
            "noise": self._noise,
            "prior": priors.prior_to_json(self._prior),
            "missing": self._design.missing,
        } | {name: forgetting[name] for name in ("half_life", "time", "max_gap")}

    @classmethod
    def _from_settings(cls, settings: Mapping[str, Any], likelihood: Any = None) -> Self:
        return cls(**{**settings, "prior": priors.prior_from_json(settings["prior"])})

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return saving.state_of(self._stream)

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        settings = self._stream.memory.settings
        self._stream = saving.restored(settings, self._design, self._rows, state, arrays)

    def _repr_parts(self) -> list[str]:
        settings, defaults = self._settings(), {"prior": "auto", "missing": "skip"}
        settings["prior"] = self._prior if isinstance(self._prior, str) else "normal"
        options = list(settings.items())[2:]
        return [self._name, *(f"{k}={v!r}" for k, v in options if v != defaults.get(k))]


def _checked_prior(prior: Any) -> priors.Prior:
    if isinstance(prior, priors.NormalPrior) or (
        isinstance(prior, str) and prior in ("auto", "flat")
    ):
        return prior
    raise SettingError(f"A GLM's prior is 'auto', 'flat' or a NormalPrior; got {prior!r:.80}.")


def _check_targets(rows: Rows, family: Family) -> None:
    """Raise for an invalid row, or for a target that cannot be."""
    rows.check()
    formula, y = rows.design.formula, rows.inputs[-2].array
    if formula.target is not None and formula.target[0] != "column":
        y = rows.targets()
    wrong = ~family.allows(y, rows.weights) & (rows.status == COMPLETE)
    if wrong.any():
        row = int(np.argmax(wrong))
        cause = f"a {family.name} target is {family.targets}, but this is {y[row]:.15g}."
        raise DataError(cause, formula.target_column or "y", row)
