"""One step of IRLS: the working model, as a weighted fit of the linear engine.

A row whose log-likelihood has the score s and the information h at η₀ says as much, to second
order, as a Normal observation of η with

    the working response  z = η₀ + s / h,        and the working weight  w h.
"""

import math
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayestream._distributions.marginal import student_widening
from bayestream._formula.rows import Rows
from bayestream._jit.vectors import aligned_zeros, padded
from bayestream._linear.centring import centring_of
from bayestream._linear.columns import columns_of
from bayestream._linear.loadings import Loadings, Local
from bayestream._linear.queries import Query
from bayestream._linear.solution import Solution
from bayestream._models.glm.expanded import Expanded
from bayestream._models.glm.kernels.beliefs import WORK_ROWS, Belief

# Powers and products of raw inputs keep enough digits while each is centred within this many of
# its standard deviations of 0.
_NEAR_ZERO = 100.0


def new_belief(mean: np.ndarray, root: np.ndarray, levels: int = 0, effects: int = 0) -> Belief:
    """A belief of its own, with room for some levels whose effects are all standard Normals."""
    width = padded(max(*root.shape, effects, 1))
    wide = aligned_zeros(len(root), width)
    wide[:, : root.shape[1]] = root
    means, gains = np.zeros((levels, effects)), np.zeros((levels, effects, len(mean)))
    roots = np.tile(np.eye(effects), (levels, 1, 1))
    return Belief(mean.copy(), wide, means, gains, roots, aligned_zeros(WORK_ROWS, width))


class WorkingFit(Solution):
    """The Normal posterior of one linear predictor."""

    def __init__(
        self, *given: Any, errors: "SamplingError | ScaleError | None" = None, **options: Any
    ) -> None:
        super().__init__(*given, **options)
        self.errors = errors
        if isinstance(errors, SamplingError):
            self.correct = _SamplingInflation(self.but(errors=None), errors)
        elif errors is not None:
            self.correct = errors.added_to

    def _arguments(self) -> dict[str, Any]:
        return super()._arguments() | {"errors": self.errors}

    @cached_property
    def mean_and_root(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Of the raw columns' coefficients, if they keep their digits, and say all in the span."""
        design, centres = self.design, self.centres
        is_flat_smooth = self.mixed and self.prior.name == "flat"
        if design.groups or is_flat_smooth or not (design.size and self.fixed.pivots[:-1].all()):
            return None
        if len(columns_of(design).products):
            fixed = centres[: self.factor.size]
            spreads = np.square(self.factor.typical) - np.square(fixed)
            if (np.square(fixed) > _NEAR_ZERO**2 * spreads)[fixed != 0].any():
                return None
        found = self.loadings_for(Query(np.eye(design.size)))
        both = np.column_stack([found.mean, found.shared * math.sqrt(self.variance)])
        raw = centring_of(design).uncentred(both, centres, filled=False)
        return raw[:, 0].copy(), raw[:, 1:]

    def moments(self, rows: Expanded) -> np.ndarray:
        """The mean and the variance at each row, offsets included. The design may be wider."""
        # Going by way of the coefficients costs as much as a row does, for each column.
        is_direct = self.is_robust or (
            self.mixed and (len(rows.rows) < self.design.size or not rows.is_within_knots)
        )
        if is_direct or (raw := self.under(rows.design).mean_and_root) is None:
            curve = self.predict(rows.rows, noise=False)
            widening = student_widening(curve.degrees_of_freedom)
            return np.array([curve.mean, np.square(curve.scale * widening)])
        # A belief has its own workspace, so threads cannot share one.
        return rows.moments(new_belief(*raw))


class ScaleError(NamedTuple):
    """An error in a factor that multiplies the whole predictor, with this standard deviation."""

    std: float

    def added_to(self, loadings: Loadings) -> Loadings:
        return replace(
            loadings, shared=np.column_stack([loadings.shared, self.std * loadings.mean])
        )


class SamplingError(NamedTuple):
    """Rows whose scores have independent errors, and the variances of those."""

    rows: Rows
    variances: np.ndarray


class _SamplingInflation:
    """Adds a sampling error to a fit's loadings.

    If the rows have the loadings u and the variances a, the shared Normals get the covariance
    I + Σ a u uᵀ. Those of the levels of a group are all widened alike.
    """

    def __init__(self, fit: WorkingFit, errors: SamplingError) -> None:
        self._fit, self._errors = fit, errors

    @cached_property
    def _factors(self) -> tuple[np.ndarray, float]:
        fit = self._fit
        loadings = fit.loadings(self._errors.rows.under(fit.design))
        # Any loadings for the doubt about variance components come last.
        shared = loadings.shared[:, : loadings.shared.shape[1] - loadings.variance_slopes.shape[1]]
        variances = self._errors.variances * fit.variance
        covariance = np.eye(shared.shape[1]) + shared.T @ (shared * variances[:, None])
        of_levels = [
            variances @ np.square(loadings.local[at].values).sum(axis=1) / sums.effects
            for at, sums in enumerate(fit.mixed.summary.groups if fit.mixed else ())
        ]
        return np.linalg.cholesky(covariance), math.sqrt(1 + max(of_levels, default=0.0))

    def __call__(self, loadings: Loadings) -> Loadings:
        root, of_levels = self._factors
        shared = loadings.shared * of_levels
        shared[:, : len(root)] = loadings.shared[:, : len(root)] @ root
        local = {
            at: Local(keys, values * of_levels) for at, (keys, values) in loadings.local.items()
        }
        return replace(loadings, shared=shared, local=local)
