"""Exact Bayesian linear regression."""

import datetime as dt
import math
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from bayestream._core.arguments import checked_number
from bayestream._core.container import Arrays
from bayestream._core.errors import SettingError
from bayestream._distributions.posterior import by_name
from bayestream._distributions.student import StudentT
from bayestream._formula import values
from bayestream._formula.data_warnings import DataChecks
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import Rows
from bayestream._formula.table import as_table, one_row
from bayestream._linear.posterior import LinearPosterior, structure_of
from bayestream._linear.solution import Solution
from bayestream._models.forgetting import Forgetting
from bayestream._models.linear_model import LinearModel
from bayestream._models.priors import (
    NormalInverseGammaPrior,
    NormalPrior,
    Prior,
    checked_prior,
    linear_prior,
    prior_to_json,
)
from bayestream._models.regression.learner import Learner
from bayestream._models.regression.recursive import RecursiveLeastSquares
from bayestream._models.regression.row_path import Ready

if TYPE_CHECKING:
    from bayestream._linear.summary import Summary


class Regression(LinearModel):
    """Bayesian linear regression that gives one answer in batch, row by row, or merged.

    Args:
        formula: Such as `"sales ~ price + store"`. Without one: an intercept and every column.
        prior: `"auto"` gives least squares wherever the rows can measure a term, and a weak prior
            elsewhere. `"ridge"` shrinks all terms, to predict from many columns, and `"flat"` is
            least squares alone. Or a `NormalPrior` or `NormalInverseGammaPrior`.
        noise_std: The noise, if it is known; the predictive is then Normal, not Student-t.
        missing: `"skip"` passes over a row that lacks an input. `"indicate"` keeps it, in learning
            and in predicting, and gives being missing an effect of its own.
        half_life: Lets rows fade: a number of rows or, with `time`, a duration such as `"7d"` or
            a number in that column's units.
        window: Keeps exactly this many of the latest rows.
        time: The column that says when each row happened.
        max_gap: A jump in `time` longer than this is refused.
        cluster: A column, such as the user. The intervals of coefficients, differences and curves
            then allow for any dependence among the rows that share its value, and for unequal
            noise. Weights become sampling weights: only their ratios matter.
        robust: The same, with each row a cluster of its own.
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
        cluster: str | None = None,
        robust: bool = False,
    ) -> None:
        forgetting = Forgetting(half_life, window, time, max_gap)
        self._noise_std = None if noise_std is None else checked_number("noise_std", noise_std)
        prior = checked_prior(prior, NormalPrior, NormalInverseGammaPrior)
        if isinstance(prior, NormalInverseGammaPrior) and noise_std is not None:
            raise SettingError("NormalInverseGammaPrior is for unknown noise: leave out noise_std.")
        super().__init__(
            formula, prior, forgetting, missing=missing, cluster=cluster, robust=robust
        )
        self._posterior: tuple[Solution, LinearPosterior] | None = None
        self._learner = self._new_learner()

    def _new_learner(self) -> Learner:
        design, prior = self._design, linear_prior(self._prior, self._noise_std)
        has_random_effects = design.formula.has_smooths or design.formula.groups
        if not (has_random_effects or design.cluster is not None or design.robust):
            return RecursiveLeastSquares(prior, self._forgetting, design)
        # The others need SciPy's sparse arrays, which a plain fit should not wait for.
        from bayestream._models.regression.refitting import Refitting

        if design.formula.has_smooths:
            # This learner keeps outlying values from the knots, with a warning of its own.
            self._data_checks = DataChecks(of_knots=False)
        return Refitting.empty(prior, self._forgetting, self._design)

    @property
    def posterior(self) -> LinearPosterior:
        """The belief about the coefficients now. Later rows do not change it."""
        with self._lock:
            solution = self._learner.solution()
            if self._posterior is None or self._posterior[0] is not solution:
                self._posterior = solution, LinearPosterior(solution.robust, self._forgets)
            return self._posterior[1]

    @property
    def effective_rows(self) -> float:
        """The weight still in memory."""
        with self._lock:
            return self._learner.weight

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
            solution, rows = self._read_curve(as_table(data))
            return solution.curves(rows, n, seed)

    def _check(self, rows: Rows, in_order: bool = True) -> None:
        """Judge the rows' times. The learner refuses an invalid row itself, which saves a pass."""
        if rows.design.time is not None:
            rows.check()
            self._forgetting.check_times(rows, self._learner.clock, in_order)

    def _widen(self, design: Design) -> None:
        if design.is_settled and not isinstance(self._prior, str):
            # A prior that does not fit the design is refused before the model changes.
            linear_prior(self._prior).parameters(design)
        self._learner = self._learner.widened(design)

    def _learn(self, rows: Rows) -> None:
        self._learner = self._learner.learn(rows)

    def _replay(self, rows: Rows) -> StudentT:
        self._learner, predictive = self._learner.replay(rows)
        return predictive

    def _predict(self, rows: Rows, noise: bool) -> StudentT:
        return self._learner.predict(rows, bool(noise))

    def _learn_row(self, row: Mapping[str, Any], y: Any, weight: Any) -> None:
        rows = self._accept(one_row(row), None if y is None else [y], weight)
        rows.check()
        if rows.status[0] == COMPLETE:
            self._learner = self._learner.learn_one(rows)
        self._count(rows)

    def _learn_quickly(self, row: Mapping[str, Any], y: Any, weight: Any) -> bool:
        if type(learner := self._learner) is not RecursiveLeastSquares:
            return False
        arguments = learner.row_path.read(row, y, weight)
        return arguments is not None and self._learn_ready(learner, arguments)

    def _learn_ready(self, learner: RecursiveLeastSquares, arguments: Ready) -> bool:
        learner.solved = None
        try:
            is_learned = learner.row_path.learn(arguments)
            self._rows += is_learned
        except BaseException:
            # An interrupt is raised before the kernel or after it, never within.
            self._rows = learner.rows
            raise
        return is_learned

    def _predict_row(self, row: Mapping[str, Any], noise: bool) -> StudentT:
        if type(learner := self._learner) is RecursiveLeastSquares:
            mean, scale, degrees = learner.row_path.predict(row, noise)
            if mean == mean:
                return StudentT(mean, scale, degrees)
        return learner.predict_one(self._read(one_row(row)), bool(noise))

    def _curve(self, design: Design) -> Solution:
        solution = self._learner.solution().robust
        return solution.under(design.with_knots_of(solution.design))

    def _key_labels(self) -> Mapping[str, Collection[str]]:
        if not self._design.groups:
            return {}
        return cast("Summary", self._learner.solution().statistics).labels

    def _latest_time(self) -> float:
        return self._learner.clock

    def _absorb(self, other: Self) -> None:
        self._learner = self._learner.merged(other._learner)

    def _settings(self) -> dict[str, Any]:
        given = {"formula": self._design.text, "prior": prior_to_json(self._prior)}
        return (
            given
            | {"noise_std": self._noise_std, "missing": self._design.missing}
            | {"cluster": self._design.cluster, "robust": self._design.robust}
            | self._forgetting.settings()
        )

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return self._learner.state()

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        self._learner = self._learner.restored(self._design, self._rows, state, arrays)

    def _estimates(self, level: float) -> dict[str, Any]:
        posterior = self.posterior
        estimates = {"noise_std": posterior.noise_std, "coefficients": by_name(posterior, level)}
        if not self._forgetting.keeps_everything:
            estimates["effective_rows"] = self.effective_rows
        return estimates | structure_of(posterior)
