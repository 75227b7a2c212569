"""The posterior of a regression's coefficients, in the users' own units and order."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from bayestream._core.errors import DataError
from bayestream._distributions.posterior import Posterior, frozen
from bayestream._distributions.student import StudentT
from bayestream._linear.columns import columns_of
from bayestream._linear.reported import as_deviations, reported_columns
from bayestream._linear.traits import BOUNDED, ROLE
from bayestream._models.regression.kernels.state import AUTO, FLAT
from bayestream._models.regression.solution import Solution

# A coefficient is unknown if it has more than this share in a combination that the rows leave open.
_OPEN_SHARE = 1e-9


class RegressionPosterior(Posterior):
    """A multivariate Student-t over the coefficients; a Normal if the noise is known.

    Under a flat prior, a coefficient that the rows do not fix has an infinite `std`. Under the
    default prior, a level's coefficient is its distance from the average level of its category.
    """

    def __init__(self, solution: Solution) -> None:
        design, flat = solution.design, solution.parameters.prior == FLAT
        self._shown = reported_columns(design, solution.typical > 0, drop_first_levels=flat)
        if flat and len(self._shown) < design.size:
            solution = solution.without(np.setdiff1d(np.arange(design.size), self._shown))
        self._solution = solution

    def _as_shown(self, centred: np.ndarray) -> np.ndarray:
        """Coefficients of the centred columns, along the first axis, as users see them."""
        solution = self._solution
        raw = solution.uncentred(centred)
        if solution.parameters.prior == AUTO and solution.design.levels:
            raw = as_deviations(solution.design, solution.typical > 0, raw)
        return raw[self._shown]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The coefficients: the intercept, then the formula's terms, with levels sorted."""
        return tuple(self._solution.design.names[column] for column in self._shown)

    @cached_property
    def mean(self) -> np.ndarray:
        """The centre of the Student-t."""
        return frozen(self._as_shown(self._solution.centred_mean))

    @cached_property
    def _root_and_unknown(self) -> tuple[np.ndarray, np.ndarray]:
        """A square root of the scale matrix at unit noise, and the coefficients left open."""
        solution, shown = self._solution, self._shown
        directions = self._as_shown(solution.solve_factor(np.eye(len(solution.pivots))))
        known = solution.pivots > 0
        bounded = columns_of(solution.design).traits[shown, ROLE] == BOUNDED
        typical = np.where(bounded, 1.0, solution.typical[shown])[:, None]
        shares = np.abs(directions[:, ~known]) * np.where(typical > 0, typical, 1.0)
        unknown = (shares > _OPEN_SHARE * shares.max(axis=0, initial=0)).any(axis=1)
        root = directions[:, known] / np.sqrt(solution.pivots[known])
        return root, unknown | math.isinf(solution.curve_noise[0])

    @cached_property
    def scale(self) -> np.ndarray:
        """The scale of each coefficient's Student-t: under a flat prior, its standard error."""
        root, unknown = self._root_and_unknown
        with np.errstate(invalid="ignore"):
            scale = math.sqrt(self._solution.curve_noise[0]) * np.linalg.norm(root, axis=1)
        return frozen(np.where(unknown, np.inf, scale))

    @property
    def degrees_of_freedom(self) -> float:
        """Infinite if the noise is known."""
        return self._solution.curve_noise[1]

    @property
    def _marginals(self) -> StudentT:
        return StudentT(self.mean, self.scale, np.float64(self.degrees_of_freedom))

    @cached_property
    def std(self) -> np.ndarray:
        """The true standard deviations, infinite at two degrees of freedom or fewer."""
        return frozen(self._marginals.std)

    @cached_property
    def cov(self) -> np.ndarray:
        """The true covariance matrix; NaN beside an infinite variance."""
        root, finite = self._root_and_unknown[0], np.isfinite(self.std)
        lengths = np.linalg.norm(root, axis=1)
        with np.errstate(all="ignore"):
            root = (
                root
                * np.where(finite, self.std / np.where(lengths > 0, lengths, 1.0), np.nan)[:, None]
            )
            cov = root @ root.T
        cov[~finite, :] = cov[:, ~finite] = np.nan
        np.fill_diagonal(cov, self.std**2)
        return frozen(cov)

    @property
    def noise_std(self) -> float:
        """The noise's standard deviation: as given, or √(b/a) of its inverse gamma."""
        return math.sqrt(self._solution.variance)

    @property
    def log_evidence(self) -> float:
        """The log density of the targets under the model, with the coefficients integrated out.

        What a prior leaves flat counts as a density of 1, so compare only models that leave the
        same things flat: any two under `"auto"`, but not two formulas under `"flat"`.
        """
        return self._solution.log_evidence()

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        return self._marginals.interval(level)

    def sample(self, n: int, seed: Any = None) -> np.ndarray:
        if np.isinf(self.scale).any():
            name = self.names[int(np.argmax(np.isinf(self.scale)))]
            raise DataError(f"The rows so far do not fix {name!r}, so there is nothing to draw.")
        deviations = self._solution.deviations(n, np.random.default_rng(seed))
        draws: np.ndarray = self.mean + self._as_shown(deviations).T
        return draws
