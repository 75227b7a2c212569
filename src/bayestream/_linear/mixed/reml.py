"""The REML criterion and its derivatives, which choose the variance components θ.

    −2 log p(y | θ) = log det RᵀR + ν log(2πσ²) + S / σ²,        σ² = S / ν unless it is known

R is the factor of the equations without y, S the penalised sum of squares, and ν the rows' weight
less the fixed effects. A smooth is a random effect too (Wood 2011, "Fast stable restricted maximum
likelihood and marginal likelihood estimation"). The hyperprior's deviance is added to this.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayestream._linear.mixed import stacks
from bayestream._linear.mixed.eliminated import EliminatedGroup
from bayestream._linear.mixed.equations import Cholesky, Equations, checked

# The step of a difference of gradients, in parameters that are logarithms or nearly so.
NUDGE = 1e-4
# Up to this size, making an array sparse takes longer than multiplying it whole.
_SMALL = 10_000


class Noise(NamedTuple):
    """The noise's variance if it is known; otherwise ν, and what a prior adds to S."""

    variance: float | None
    degrees: float
    squares: float


class Criterion(Cholesky):
    def __init__(self, equations: Equations, noise: Noise, parameters: np.ndarray) -> None:
        super().__init__(equations, parameters)
        self._noise, self._squares = noise, self.squares + noise.squares
        self._variance = noise.variance or self._squares / noise.degrees

    @cached_property
    def deviance(self) -> float:
        fit = self._noise.degrees * math.log(self._variance) + self._squares / self._variance
        hyperprior = self.equations.components.deviance(self.parameters)
        return self.log_determinant(len(self.upper)) + fit + hyperprior

    @property
    def rounding(self) -> float:
        return self.squares_floor / self._variance + 1e-12 * abs(self.deviance)

    @cached_property
    def _residual(self) -> np.ndarray:
        """The residual over σ, as a combination of the dense columns."""
        spherical = checked(lapack.dtrtrs(self.upper, np.append(-self.projection, 1.0)))
        return self.times_roots(spherical[None], transpose=True)[0] / math.sqrt(self._variance)

    @cached_property
    def _covariance(self) -> np.ndarray:
        """That of the dense coefficients, with the groups' effects in units of Λ; y has none."""
        upper = checked(lapack.dpotri(self.upper))
        covariance: np.ndarray = upper + upper.T
        covariance[np.diag_indices(len(covariance))] /= 2
        covariance[-1, -1] = 0.0
        return covariance

    @cached_property
    def gradient(self) -> np.ndarray:
        equations, components = self.equations, self.equations.components
        gradient = components.gradient(self.parameters)
        gradient[components.of_smooths] += components.counts - self._expected_squares
        by_root: dict[int, np.ndarray] = {}
        if (eliminated := equations.eliminated) is not None:
            half_scaled = self.times_roots(self._covariance, transpose=True)
            by_root = self._gradients_of_others(half_scaled)
            by_root[eliminated.place] = self._gradient_of_largest(eliminated, half_scaled)
        gradient[components.of_groups] += components.chained(self.parameters, by_root)
        return gradient

    def _gradients_of_others(self, half_scaled: np.ndarray) -> dict[int, np.ndarray]:
        gradients, scores = {}, self.reduced @ self._residual
        for place, columns in self.equations.others.items():
            root = self.roots[place]
            left, right = (
                matrix[columns].reshape(-1, len(root), len(matrix))
                for matrix in (self.reduced, half_scaled)
            )
            level_scores = scores[columns].reshape(-1, len(root))
            traces = np.einsum("lam,lbm->ab", left, right)
            gradients[place] = 2 * (traces - level_scores.T @ level_scores @ root)
        return gradients

    def _gradient_of_largest(self, group: EliminatedGroup, half_scaled: np.ndarray) -> np.ndarray:
        # The criterion's derivative with respect to each entry of the Schur complement.
        sensitivity = self.times_roots(half_scaled.T, transpose=True)
        sensitivity += np.outer(self._residual, self._residual)
        size = len(group.within)
        kept = np.eye(size)[:, :, None] - stacks.product(group.within, self.level_covariances)
        by_covariance = stacks.product(kept, group.within).sum(axis=-1)
        # Columns of very different sizes would otherwise overflow, or vanish, in the products.
        lengths = np.sqrt(np.abs(np.einsum("aal->a", group.within)))
        lengths[lengths == 0] = 1.0
        kept /= lengths[:, None, None]
        for first, second in zip(*np.triu_indices(size), strict=True):
            pair = kept[first][:, None] * kept[second]
            products = group.products((pair + stacks.transposed(pair)) / 2)
            scale = lengths[first] * lengths[second]
            by_covariance[first, second] -= np.vdot(products, sensitivity) * scale
            by_covariance[second, first] = by_covariance[first, second]
        gradient: np.ndarray = 2 * by_covariance @ self.roots[group.place]
        return gradient

    @cached_property
    def _shares(self) -> np.ndarray:
        """For each component of a smooth, the precision that it gives each column of the basis."""
        components = self.equations.components
        shares = np.zeros((len(components.counts), len(components.owners)))
        columns = np.flatnonzero(components.owners >= 0)
        shares[components.owners[columns], columns] = self.precisions[columns]
        return shares

    @cached_property
    def _expected_squares(self) -> np.ndarray:
        """For each component of a smooth, its coefficients' expected squares in units of it."""
        expected = np.diagonal(self._covariance) + self._residual**2
        return np.asarray(self._shares @ expected[self.equations.smooth])

    @cached_property
    def neighbours(self) -> list["Criterion"]:
        """The criterion with each parameter of the groups nudged in turn."""
        nudges = NUDGE * np.eye(len(self.parameters))[self.equations.components.of_groups]
        return [Criterion(self.equations, self._noise, self.parameters + n) for n in nudges]

    @cached_property
    def hessian(self) -> np.ndarray:
        """Exact among the smooths' components, which may be many; otherwise by differences."""
        smooth, components = self.equations.smooth, self.equations.components
        hessian, places = np.zeros((len(self.parameters),) * 2), components.of_smooths
        if len(components.counts):
            covariance, residual = self._covariance[smooth, smooth], self._residual[smooth]
            curvatures = components.hyperpriors.curvatures(self.parameters[places])
            block = np.diag(self._expected_squares + curvatures)
            block -= _sandwich(self._shares, np.square(covariance))
            block -= 2 * _sandwich(self._shares * residual, covariance)
            if self._noise.variance is None:
                penalised = self._shares @ residual**2
                block -= np.outer(penalised, penalised) / self._noise.degrees
            hessian[places, places] = block
        for place, neighbour in enumerate(self.neighbours, places.stop):
            hessian[place] = hessian[:, place] = (neighbour.gradient - self.gradient) / NUDGE
            # Only the gradient needs it, and it is large.
            vars(neighbour).pop("_covariance")
        return hessian


def _sandwich(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """B M Bᵀ, where each column of B has one value at most."""
    few = sparse.csr_array(rows) if rows.size > _SMALL else rows
    return np.asarray(few @ matrix @ rows.T)
