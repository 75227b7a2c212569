"""The posterior of any likelihood, held on a grid of up to four parameters."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayestream._core.container import Arrays
from bayestream._core.errors import DataError, SettingError
from bayestream._core.schema import FINITE, Array, read_arrays, require
from bayestream._distributions.families import FOR_GRIDS, Family, Student, family_named
from bayestream._distributions.posterior import by_name
from bayestream._distributions.predictive import Predictive
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import RowBlock, Rows, read_target, read_weights
from bayestream._formula.table import Table, as_table
from bayestream._models.base import Model
from bayestream._models.counts import RowCounts
from bayestream._models.description import Cells, Description, Outcome
from bayestream._models.grid import settings as checks
from bayestream._models.grid.beliefs import Belief, CellTable, prior_belief
from bayestream._models.grid.coefficients import columns_of, terms_of
from bayestream._models.grid.custom_likelihood import CustomLikelihood, Likelihood
from bayestream._models.grid.diagnosis import warn_of_faults
from bayestream._models.grid.forecasts import Replay, SameBelief
from bayestream._models.grid.lattice import Lattice
from bayestream._models.grid.posterior import GridPosterior
from bayestream._models.grid.predictive import Curve, Observations
from bayestream._models.loading import from_bytes
from bayestream._models.row_model import RowModel, check_targets

_IMPOSSIBLE = (
    "its likelihood is zero in every cell that the prior and the earlier rows allow. Check the "
    "row, or widen the axes."
)


class Grid(RowModel):
    """The posterior of any likelihood, over every combination of the axes' points.

    Args:
        formula: The target and the terms, whose coefficients name the axes. With your own
            likelihood it is optional, and only says which columns a row must have.
        axes: For each of up to four parameters, its points in rising order. The noise is the axis
            `noise_std`.
        likelihood: "normal", "student", "laplace", "bernoulli" (logit link), "poisson" (log link),
            or a function `f(params, row)` that returns one row's log-likelihood, where `params`
            maps names to arrays that broadcast over the grid.
        noise_std: The noise's standard deviation, if it is known.
        degrees_of_freedom: For "student"; above 2.
        log_prior: A function of `params` that gives each cell's log-probability, up to a constant.
            It is called once. By default all cells are equally likely, however they are spaced.
        change_probability: The chance, before each row, that the parameters are drawn afresh from
            the prior. Above 0, the model follows changes and cannot merge.
    """

    _kind = "Grid"
    _knows_unseen_levels = True

    def __init__(
        self,
        formula: str | None = None,
        *,
        axes: Mapping[str, Any],
        likelihood: str | Likelihood = "normal",
        noise_std: float | None = None,
        degrees_of_freedom: float = 4,
        log_prior: Callable[[Mapping[str, np.ndarray]], Any] | None = None,
        change_probability: float = 0.0,
    ) -> None:
        super().__init__(formula)
        self._design.require_plain(self._kind)
        self._likelihood = likelihood
        self._family: Family | None = None
        if not callable(likelihood):
            kind = family_named(likelihood, FOR_GRIDS, " Or give a function f(params, row).")
            self._family = Student(degrees_of_freedom) if kind is Student else kind()
        self._change_probability = checks.change_probability(change_probability)
        self._lattice = Lattice(axes, checks.noise_std(noise_std))
        if self._family and not self._design.awaits_dot:
            columns_of(self._design, self._lattice.coefficients)
        checks.check_noise(self._lattice, self._family)
        self._has_prior = log_prior is not None
        self._start_from(self._lattice.log_prior(log_prior))
        self._warned: set[tuple[str, str]] = set()

    def _start_from(self, log_prior: np.ndarray) -> None:
        self._prior = prior_belief(self._lattice, log_prior, self._family, self._change_probability)
        self._hold(self._prior)

    def _hold(self, belief: Belief) -> None:
        self._belief = belief
        self._posterior: GridPosterior | None = None

    @property
    def posterior(self) -> GridPosterior:
        """The probability of every cell, given the rows so far.

        Warns, once for each axis, if the axis is too narrow or too coarse for it.
        """
        if self._posterior is None:
            posterior = self._snapshot()
            warn_of_faults(posterior, self._belief, self._rows, self._warned)
            self._posterior = posterior
        return self._posterior

    def _snapshot(self) -> GridPosterior:
        """The posterior, with no warning."""
        return GridPosterior(self._lattice, self._belief.log_posterior())

    def sample_curves(self, data: Any, n: int, seed: Any = None) -> np.ndarray:
        """Whole functions, of shape (n, rows): the target's expected value in n drawn cells."""
        forecasts = self._forecasts(self._read(as_table(data)))
        return forecasts.curves(self.posterior.sample(n, seed))

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        if self._family:
            super()._learn_table(table, y, weight)
        else:
            self._learn_by_function(table, y, weight)

    def _predict_table(self, table: Table, noise: bool) -> Predictive:
        self._require_family()
        return super()._predict_table(table, noise)

    def _replay_table(self, table: Table, y: Any, weight: Any) -> Predictive:
        self._require_family()
        return super()._replay_table(table, y, weight)

    def _require_family(self) -> Family:
        if self._family is None:
            raise SettingError(
                "A Grid with your own likelihood has no target to predict. Draw parameters with "
                "posterior.sample(n), and work out what follows from each."
            )
        return self._family

    def _terms(self, rows: Rows) -> Iterator[RowBlock]:
        return terms_of(rows, self._lattice.coefficients)

    def _check(self, rows: Rows, in_order: bool = True) -> None:
        check_targets(rows, self._require_family())

    def _learn(self, rows: Rows) -> None:
        family, belief = self._require_family(), self._belief.copy()
        for span, matrix, status, weights, _ in self._terms(rows):
            complete = np.flatnonzero(status == COMPLETE)
            impossible = belief.learn(family, matrix[complete], weights[complete])
            if impossible is not None:
                raise DataError(_IMPOSSIBLE, row=span.start + int(complete[impossible]))
        self._hold(belief)

    def _custom(self, table: Table, y: Any) -> CustomLikelihood:
        assert callable(self._likelihood)
        target = None if y is None else read_target(self._design, table, y)
        return CustomLikelihood(self._likelihood, self._lattice, table, target)

    def _learn_by_function(self, table: Table, y: Any, weight: Any) -> None:
        weights = read_weights(table, weight)
        usable = ~np.isnan(weights.array)
        missing = Counter({weights.name: int(np.count_nonzero(~usable))})
        if self._design.text is not None:
            has_target = self._design.formula.target_column or y is not None
            rows = self._read(table, (y, weight) if has_target else None)
            rows.check()
            self._adopt(rows.design)
            usable &= rows.status == COMPLETE
            missing |= Counter(rows.missing_by_column())
        custom, belief, learned = self._custom(table, y), self._belief.copy(), 0
        assert isinstance(belief, CellTable)
        for row in np.flatnonzero(usable).tolist():
            if (logs := custom.logs(row)) is not None:
                if not belief.learn_logs(logs, float(weights.array[row])):
                    raise DataError(_IMPOSSIBLE, row=row)
                learned += 1
        self._hold(belief)
        self._add_counts(RowCounts(learned, len(table) - learned, missing + custom.missing))

    def _forecasts(self, rows: Rows) -> SameBelief:
        return SameBelief(self._require_family(), self._belief, self._terms(rows))

    def _predict(self, rows: Rows, noise: bool) -> Predictive:
        forecasts = self._forecasts(rows)
        # Reading the posterior warns if the grid does not suit it.
        _ = self.posterior
        return Observations(forecasts) if noise else Curve(forecasts)

    def _replay(self, rows: Rows) -> Predictive:
        forecasts = Replay(self._require_family(), self._belief, self._terms(rows))
        self._learn(rows)
        learned = self._rows + int(np.sum(rows.status == COMPLETE))
        warn_of_faults(self._snapshot(), self._belief, learned, self._warned)
        return Observations(forecasts)

    def _description(self) -> Description:
        outcome = Outcome(self._family.outcome) if self._family else Outcome.NOTHING
        # Only its author knows which columns a likelihood function reads.
        return replace(super()._description(), outcome=outcome, reads_any_column=not self._family)

    def _cells(self) -> Cells:
        def probabilities(warn: bool = True) -> np.ndarray:
            return (self.posterior if warn else self._snapshot()).probabilities

        return Cells(dict(self._lattice.axes), probabilities, self._log_likelihoods)

    def _log_likelihoods(self, data: Any, y: Any = None) -> np.ndarray:
        table, lattice = as_table(data), self._lattice
        logs = np.full((len(table), lattice.size), np.nan)
        if self._family is None:
            custom = self._custom(table, y)
            for row in range(len(table)):
                logs[row] = custom.logs(row)
        else:
            rows = self._read(table, (y, None))
            self._check(rows)
            for span, matrix, status, *_ in self._terms(rows):
                for row in np.flatnonzero(status == COMPLETE).tolist():
                    arguments = matrix[row, -1], lattice.predictor(matrix[row]), lattice.noise
                    with np.errstate(over="ignore"):
                        logs[span.start + row] = lattice.flat(self._family.logpdf(*arguments))
        return logs.reshape(len(table), *lattice.shape)

    def _widen(self, design: Design) -> None:
        if self._family and not design.awaits_dot:
            columns_of(design, self._lattice.coefficients, DataError)

    def _why_not_mergeable(self) -> str | None:
        if not self._change_probability:
            return None
        return "A Grid with a change_probability depends on the order of its rows, so cannot merge."

    def _check_merge(self, other: Self) -> None:
        if isinstance(other, Grid):
            checks.check_same_axes(self._lattice, other._lattice)
        super()._check_merge(other)
        checks.check_same_prior(self._prior.log_prior, other._prior.log_prior)
        checks.check_same_likelihood(self._likelihood, other._likelihood)

    def _absorb(self, other: Self) -> None:
        self._hold(self._belief.merged(other._belief))

    def _settings(self) -> dict[str, Any]:
        return {
            "formula": self._design.text,
            "axes": [[name, points.tolist()] for name, points in self._lattice.axes.items()],
            "likelihood": self._likelihood if self._family else checks.CUSTOM,
            "noise_std": self._lattice.noise_std,
            "degrees_of_freedom": self._family.degrees if isinstance(self._family, Student) else 4,
            "change_probability": self._change_probability,
        }

    @classmethod
    def _from_settings(cls, settings: Mapping[str, Any], likelihood: Any = None) -> Self:
        """The prior is not among the settings: it comes with the state, as an array."""
        likelihood = checks.likelihood_to_load(settings["likelihood"], likelihood)
        return cls(**{**settings, "axes": dict(settings["axes"]), "likelihood": likelihood})

    def _blank(self) -> Self:
        # Copies share the lattice and the prior, which never change.
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        Model.__init__(twin, self._design.text)
        twin._hold(self._prior)
        twin._warned = set()
        return twin

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        prior = self._prior.log_prior.reshape(self._lattice.shape)
        return {}, self._belief.arrays() | ({"log_prior": prior} if self._has_prior else {})

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        if "log_prior" in arrays:
            cells = Array(*self._lattice.shape, of=FINITE._replace(least=-math.inf))
            saved = read_arrays({"log_prior": cells}, arrays)["log_prior"].ravel()
            require(saved.max() > -math.inf, "its prior is no distribution")
            self._has_prior = True
            if not np.array_equal(saved, self._prior.log_prior):
                self._start_from(saved)
        self._hold(self._prior.restored(arrays))

    def _unpickler(self) -> Callable[[bytes], Any]:
        if callable(self._likelihood):
            return partial(from_bytes, likelihood=self._likelihood)
        return super()._unpickler()

    def _estimates(self, level: float) -> dict[str, Any]:
        posterior = self.posterior
        return {"noise_std": posterior.noise_std, "coefficients": by_name(posterior, level)}

    def _repr_parts(self) -> list[str]:
        name = getattr(self._likelihood, "__name__", self._likelihood)
        axes = " × ".join(f"{name}[{len(points)}]" for name, points in self._lattice.axes.items())
        options = {
            "noise_std": self._lattice.noise_std,
            "change_probability": self._change_probability,
        }
        return [str(name), axes, *(f"{key}={value:g}" for key, value in options.items() if value)]
