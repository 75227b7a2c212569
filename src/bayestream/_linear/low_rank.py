"""A solution brought up to date with a few more rows, at the variance components that it has.

The solution is a Gaussian process over the curve, and the rows condition it. One Cholesky factor of
their covariance gives every row's prediction from the rows before it, with no loop over rows.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from bayestream._linear.loadings import Loadings
from bayestream._linear.solution import Solution

# Of a row's variance, the share that is only rounding. It keeps rows far from all others solvable.
_ROUNDING = 1e-13


@dataclass(frozen=True, eq=False)
class LowRankUpdate:
    """With K the rows' covariance under the solution and W their weights, LLᵀ = I + √W K √W.

    Attributes:
        loadings: The rows', or None before any.
        roots: √W.
        lower: L.
        innovations: L⁻¹ √W times the rows' errors: independent, each with the noise's variance.
    """

    solution: Solution
    loadings: Loadings | None
    roots: np.ndarray
    lower: np.ndarray
    innovations: np.ndarray

    @classmethod
    def after(cls, solution: Solution) -> "LowRankUpdate":
        return cls(solution, None, np.empty(0), np.empty((0, 0)), np.empty(0))

    def _gains(self, loadings: Loadings) -> np.ndarray:
        """The covariance of each innovation with each of some other rows."""
        if self.loadings is None:
            return np.empty((0, len(loadings)))
        return _solved(self.lower, self.roots[:, None] * self.loadings.covariance(loadings))

    def predict(self, loadings: Loadings, noise: bool) -> np.ndarray:
        """The means, scales and degrees of freedom of rows that are not to be learned."""
        gains, totals = self._gains(loadings), (self.innovations**2, self.roots**2)
        return self._results(loadings, gains, noise, *(total.sum() for total in totals))

    def replay(
        self, loadings: Loadings, targets: np.ndarray, weights: np.ndarray
    ) -> tuple["LowRankUpdate", np.ndarray]:
        """This with more rows, and each one's prediction from those before it."""
        earlier, roots = self._gains(loadings), np.sqrt(weights)
        covariance = loadings.covariance(loadings) - earlier.T @ earlier
        system = covariance * np.outer(roots, roots)
        system[np.diag_indices(len(roots))] += 1 + _ROUNDING * weights * loadings.variances
        lower = np.linalg.cholesky(system)
        errors = targets - loadings.mean - self.innovations @ earlier
        innovations = _solved(lower, np.where(weights > 0, roots * errors, 0.0))
        whole = LowRankUpdate(
            self.solution,
            loadings if self.loadings is None else Loadings.joined([self.loadings, loadings]),
            np.append(self.roots, roots),
            np.block([[self.lower, np.zeros(earlier.shape)], [roots[:, None] * earlier.T, lower]]),
            np.append(self.innovations, innovations),
        )
        gains = np.vstack([earlier, np.triu(_solved(lower, roots[:, None] * covariance), 1)])
        squares, weight = (
            np.append(0.0, np.cumsum(total**2))[len(self.roots) : -1]
            for total in (whole.innovations, whole.roots)
        )
        return whole, whole._results(loadings, gains, True, squares, weight)

    def _results(
        self,
        loadings: Loadings,
        gains: np.ndarray,
        noise: bool,
        squares: np.ndarray,
        weight: np.ndarray,
    ) -> np.ndarray:
        """`squares` and `weight` are the totals of the innovations and the weights that count."""
        solution, before = self.solution, loadings.variances
        after = np.maximum(before - np.einsum("ij,ij->j", gains, gains), _ROUNDING * before)
        left = after / np.where(before > 0, before, 1.0)
        # The variance that the rows have taken away takes its slopes in θ with it.
        shrunk = replace(
            loadings,
            shared=np.sqrt(after)[:, None],
            local={},
            variance_slopes=loadings.variance_slopes * left[:, None],
        )
        band = solution.distribution(shrunk, noise, squares, weight)
        mean = loadings.mean + self.innovations @ gains
        return np.array([mean, band.scale, band.degrees_of_freedom])


def _solved(lower: np.ndarray, right: np.ndarray) -> np.ndarray:
    solved: np.ndarray = solve_triangular(lower, right, lower=True, check_finite=False)
    return solved
