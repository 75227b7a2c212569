"""Regression for yes/no outcomes, counts, outliers and changing noise."""

import copy
import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import SettingError, setting
from bayestream._core.warning import warn
from bayestream._distributions.families import FOR_GLMS, family_named
from bayestream._distributions.families.sockets import LOG_NOISE, VARIANCE
from bayestream._distributions.predictive import OneRow, Predictive
from bayestream._formula.design import Design
from bayestream._formula.expansion import NO_INPUT
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table, as_table, one_row
from bayestream._linear.averages import Response
from bayestream._linear.sizes import threads_for_rows
from bayestream._linear.solution import Solution
from bayestream._models import priors
from bayestream._models.counts import RowCounts
from bayestream._models.description import Description, Outcome, Passes
from bayestream._models.forgetting import Forgetting
from bayestream._models.glm import saving
from bayestream._models.glm.checks import check_inputs
from bayestream._models.glm.irls import COMMON, Fit, is_weightless
from bayestream._models.glm.passes import GLMPasses, complete_rows, with_table
from bayestream._models.glm.posterior import GLMPosterior, curve_of, estimates_of
from bayestream._models.glm.sketch import Settings, Sketch
from bayestream._models.glm.stream import Stream, within_capacity
from bayestream._models.linear_model import LinearModel
from bayestream._models.row_model import check_targets

# Up to this many rows, a small total weight is no surprise.
_FEW = 10


class GLM(LinearModel):
    """A generalised linear model, whose predictions count the doubt about its coefficients.

    One `learn` of a table gives the batch posterior, in any order of its rows. Chunks, single rows
    and merges come close to that in bounded memory, and where their order costs precision,
    the intervals widen by as much.

    Args:
        formula: As for `Regression`, with smooths, groups and offsets.
        likelihood: "bernoulli" for yes/no outcomes, on the scale of log odds; "poisson" or
            "negative_binomial" for counts, "gamma" for positive amounts and "tweedie" for those
            that may be 0, on the scale of the log mean; "student" for numbers with outliers; or
            "normal".
        noise: For amounts and numbers, terms for the log of the noise, such as `"~ s(x) + grade"`.
        prior: "auto" settles only what the rows cannot; "ridge" shrinks every coefficient, to
            predict from many columns; "flat" gives the likeliest ones; or a
            `NormalPrior`, on the coefficients' own scale.
        missing: "skip" passes over a row that lacks an input; "indicate" gives the lack an effect.
        half_life: Lets rows fade, by half over this many rows, or with `time`, this duration.
        time: The column that says when each row happened.
        max_gap: With `time`, refuses a row that is further than this ahead of all earlier ones.
        cluster: A column, such as the user. The intervals of coefficients, differences and curves
            then allow for any dependence among the rows of one cluster, and for a variance that
            is not the family's. Weights are then sampling weights.
        robust: The same, with each row a cluster of its own.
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
        cluster: str | None = None,
        robust: bool = False,
    ) -> None:
        self._family = family_named(likelihood, FOR_GLMS, " For a function of yours, use Grid.")()
        self._noise = noise
        if noise is not None and not self._family.has_noise:
            raise SettingError(
                f"{setting('noise')} is for numbers and amounts. Under "
                f"{likelihood!r}, the spread follows from the mean."
            )
        super().__init__(
            formula,
            priors.checked_prior(prior, priors.NormalPrior),
            Forgetting(half_life, None, time, max_gap),
            missing=missing,
            yes_no=self._family.outcome == Outcome.YES_OR_NO,
            subtracts_offset=False,
            cluster=cluster,
            robust=robust,
            noise_formula="~ 1" if noise is None and self._family.has_noise else noise,
        )
        settings = Settings(self._family, priors.linear_prior(self._prior), self._forgetting)
        self._stream = Stream(Sketch.empty(settings, self._design))
        self._check_prior(self._design)
        self._judged: Fit | None = None
        self._posterior: tuple[Fit, GLMPosterior] | None = None
        self._warned: frozenset[str] = frozenset()

    @property
    def posterior(self) -> GLMPosterior:
        """The belief about the coefficients now. Later rows do not change it."""
        with self._lock:
            sketch, found = self._whole()
            if self._posterior is None or self._posterior[0] is not found:
                family, log_noise = self._family, math.nan
                if family.has_noise:
                    log_noise = sketch.mean_of(found.predictors[LOG_NOISE])
                self._posterior = found, GLMPosterior(family, found, log_noise, self._forgets)
            return self._posterior[1]

    @property
    def effective_rows(self) -> float:
        """The weight still in memory."""
        with self._lock:
            return self._stream.all_rows().normalised().weight

    def sample_curves(self, data: Any, n: int, seed: Any = None) -> np.ndarray:
        """Whole functions, of shape (n, rows): of the probability, the rate or the number."""
        with self._lock:
            curve, rows = self._read_curve(as_table(data))
            return self._family.mean(curve.curves(rows, n, seed))

    def _whole(self) -> tuple[Sketch, Fit]:
        sketch, found = self._stream.whole()
        if found is not self._judged:
            self._warn_of_misfit(sketch)
            for kind, message in _faults(sketch, found).items():
                self._warn(kind, message)
            self._judged = found
        return sketch, found

    def _warn_of_misfit(self, sketch: Sketch) -> None:
        if len(sketch.rows) and "misfit" not in self._warned:
            self._warn("misfit", self._family.misfit(sketch.sample))

    def _warn(self, kind: str, message: str | None) -> None:
        """Warn of each kind of fault once, if there is a message."""
        if message and kind not in self._warned:
            warn(message)
            self._warned |= {kind}

    def _curve(self, design: Design) -> Solution:
        return curve_of(self._whole()[1], design)

    def _response(self, solution: Solution) -> Response:
        if not self._stream.sketch.settings.is_linear:
            return Response(self._family.mean)
        response = super()._response(solution)
        if self._noise is None or response.inverse is None or solution.design.noise is None:
            return response
        return response._replace(
            log_std=self._whole()[1].posteriors[1].under(solution.design.noise)
        )

    def _check(self, rows: Rows, in_order: bool = True, clock: float | None = None) -> None:
        check_targets(rows, self._family, rows.weights)
        check_inputs(rows, self._stream.sketch.rows)
        self._forgetting.check_times(rows, self._stream.clock if clock is None else clock, in_order)

    def _check_prior(self, design: Design) -> None:
        """Refuse a prior that does not fit the design, once rows have shown its columns."""
        if design.is_settled and all(design.levels.values()):
            self._stream.sketch.settings.prior.parameters(design)

    def _widen(self, design: Design) -> None:
        self._check_prior(design)
        self._stream = self._stream.widened(design)

    def _learn(self, rows: Rows) -> None:
        if len(rows := complete_rows(rows)):
            with threads_for_rows(rows.design):
                self._hold(with_table(self._stream.all_rows(), rows))

    def _hold(self, sketch: Sketch) -> None:
        self._stream = Stream(within_capacity(sketch))

    def _passes(self) -> Passes | None:
        # Rows that fade by their count have an order, which passes in parts would lose.
        if self._why_not_mergeable():
            return None
        with self._lock:
            twin, sketch = copy.deepcopy(self), self._stream.all_rows()
        return GLMPasses(sketch, partial(GLM._review, twin), partial(GLM._with_sketch, twin))

    def _review(self, rows: Rows, clock: float) -> None:
        self._check(rows, in_order=False, clock=clock)
        self._data_checks = self._data_checks.after(rows, self._rows, needs_targets=True)

    def _with_sketch(self, sketch: Sketch, counts: RowCounts) -> Self:
        self._adopt(sketch.design)
        self._hold(sketch)
        self._add_counts(counts)
        return self

    def _replay_table(self, table: Table, y: Any, weight: Any) -> Predictive:
        # The rows' design is taken on a stretch at a time, as its knots move.
        rows = self._read(table, (y, weight))
        self._check(rows)
        with threads_for_rows(rows.design):
            predictive = self._replay(rows)
        self._count(rows)
        return predictive

    def _replay(self, rows: Rows) -> Predictive:
        before, start = self._stream.sketch, 0
        results = np.empty((len(before.predictors) + COMMON, len(rows)))
        for part in rows.stretches(self._design) if rows.design.smoothed else [rows]:
            self._adopt(part.design)
            first, stop = start, start + len(part)
            while start < stop:
                start += self._stream.replay(part, start - first, results[:, start:stop])
        if self._stream.sketch is not before:
            self._warn_of_misfit(self._stream.sketch)
        return self._family.predict(results[:-COMMON], results[-COMMON:], noise=True)

    def _learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        is_learned = self._stream.learn_quickly(row, y, weight)
        self._rows += is_learned
        return is_learned

    def _learn_row(self, row: Mapping[str, Any], y: Any, weight: Any) -> None:
        self._replay_table(one_row(row), None if y is None else [y], weight)

    def _predict(self, rows: Rows, noise: bool) -> Predictive:
        found = self._whole()[1]
        predictors = found.at(rows, robust=not noise)
        if noise and self._design.is_clustered:
            predictors = self._family.with_reported_variance(
                predictors, lambda: found.at(rows, robust=True)[VARIANCE]
            )
        predictors[:, rows.status == NO_INPUT] = np.nan
        return self._family.predict(predictors, found.common, noise)

    def _predict_row(self, row: Mapping[str, Any], noise: bool) -> Predictive:
        stream = self._stream
        if not noise and self._design.is_clustered:
            return OneRow(self._predict(self._read(one_row(row)), noise=False))
        if not (stream.count or stream.is_rough):
            self._whole()
        predictors, common = stream.predict_quickly(row) or stream.predict_row(
            self._read(one_row(row))
        )
        return self._family.predict_one(predictors, common, noise)

    def _absorb(self, other: Self) -> None:
        mine, theirs = self._stream.all_rows(), other._stream.all_rows().widened(self._design)
        self._hold(mine.plus(theirs.after(mine)))

    def _latest_time(self) -> float:
        return self._stream.clock

    def _key_labels(self) -> Mapping[str, Collection[str]]:
        return self._stream.all_rows().unweighted[0].labels

    def _description(self) -> Description:
        return replace(super()._description(), outcome=Outcome(self._family.outcome))

    def _estimates(self, level: float) -> dict[str, Any]:
        return estimates_of(self.posterior, level)

    def _anytime_estimates(self, level: float) -> dict[str, Any]:
        return estimates_of(self.posterior, level, anytime=True)

    def _settings(self) -> dict[str, Any]:
        forgetting = self._forgetting.settings()
        return {
            "formula": self._design.text,
            "likelihood": self._family.name,
            "noise": self._noise,
            "prior": priors.prior_to_json(self._prior),
            "missing": self._design.missing,
            "cluster": self._design.cluster,
            "robust": self._design.robust,
        } | {name: forgetting[name] for name in ("half_life", "time", "max_gap")}

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return saving.state_of(self._stream)

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        settings = self._stream.sketch.settings
        self._stream = saving.restored(settings, self._design, self._rows, state, arrays)

    def _repr_parts(self) -> list[str]:
        others = (part for part in super()._repr_parts() if not part.startswith("likelihood="))
        return [self._family.name, *others]


def _faults(sketch: Sketch, fit: Fit) -> dict[str, str]:
    """What to warn of, by its kind."""
    faults = {}
    if sketch.count > _FEW and is_weightless(sketch):
        faults["weightless"] = (
            "The weights add up to far less than one row, so the model knows nothing: a weight is "
            f"a number of repeats. If only their ratios matter, use {setting('robust', True)}."
        )
    if fit.is_separated:
        faults["separated"] = (
            "The inputs separate the outcomes, or a level has no event, so no finite coefficients "
            f"are likeliest under {setting('prior', 'flat')}. These are Firth's estimates, which "
            "add half an event for each coefficient. The default prior needs no such help."
        )
    # With no row to spare, a noise has nowhere to settle, and the intervals already say so.
    if not fit.has_settled and (sketch.sample.spare > 0 or not sketch.settings.family.has_noise):
        faults["unsettled"] = (
            "The fit had not settled when it was stopped, so its numbers may be off. Look for wild "
            "values, or use fewer terms."
        )
    return faults
