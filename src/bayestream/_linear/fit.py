"""The equations solved at given variances, with the REML criterion and its derivatives.

The criterion is that of Bates, Mächler, Bolker and Walker (2015), "Fitting linear mixed-effects
models using lme4". A smooth is a random effect too (Wood 2011, "Fast stable restricted maximum
likelihood and marginal likelihood estimation").
"""

import math
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayestream._linear import stacks
from bayestream._linear.equations import Equations, Reduction
from bayestream._linear.largest import Largest

_EPSILON = float(np.finfo(np.float64).eps)
# The step of a difference of gradients, in parameters that are logarithms or nearly so.
NUDGE = 1e-4
# Up to this size, making an array sparse takes longer than multiplying it whole.
_SMALL = 10_000


class Fit(Reduction):
    """Raises `LinAlgError` if the variances are too extreme to compute with.

    Attributes:
        spherical: The dense coefficients, with the factors' effects in units of their roots.
        squares: The penalised sum of squares.
    """

    def __init__(self, equations: Equations, parameters: np.ndarray) -> None:
        super().__init__(equations, parameters)
        system = self.with_priors()
        self._upper = _checked(lapack.dpotrf(system[1:, 1:], clean=True))
        self.spherical = _checked(lapack.dpotrs(self._upper, system[1:, 0]))
        # Less than this is left only by rounding, and a deviance needs its logarithm.
        self._least_squares = 16 * _EPSILON * equations.products[0, 0] + 1e-200
        left = max(system[0, 0] - system[0, 1:] @ self.spherical, 0.0)
        self.squares = float(left + self._least_squares + equations.noise.squares)

    @cached_property
    def residual(self) -> np.ndarray:
        """The target less its fit, as a combination of dense columns: 1, then -coefficients."""
        return self._times_roots(np.append(1.0, -self.spherical)[None], transpose=True)[0]

    @cached_property
    def root(self) -> np.ndarray:
        """A square root of the dense coefficients' covariance, with a row of 0 for the target."""
        root = np.zeros((len(self._upper), len(self._upper) + 1))
        root[:, 1:] = _checked(lapack.dtrtri(self._upper)).T
        return np.ascontiguousarray(self._times_roots(root, transpose=True).T)

    @cached_property
    def covariance(self) -> np.ndarray:
        """That of `spherical`, with a row and a column of 0 for the target."""
        upper = _checked(lapack.dpotri(self._upper))
        covariance = np.zeros((len(upper) + 1,) * 2)
        np.add(upper, upper.T, out=covariance[1:, 1:])
        covariance[np.diag_indices(len(covariance))] /= 2
        return covariance

    @property
    def variance(self) -> float:
        """The noise's."""
        equations = self.equations
        if equations.stated is not None:
            return math.exp(self.parameters[-1])
        if equations.noise.variance is not None:
            return equations.noise.variance
        return self.squares / equations.degrees if equations.degrees > 0 else math.inf

    @cached_property
    def criterion(self) -> float:
        """The REML criterion, -2 log p(y), less what a stated prior's determinant adds."""
        equations, variance = self.equations, self.variance
        proper = self.precisions[self.precisions > 0]
        determinants = self._log_determinant + 2 * np.log(np.diagonal(self._upper)).sum()
        fit = equations.degrees * math.log(math.tau * variance) + self.squares / variance
        if equations.stated is not None:
            fit -= np.count_nonzero(np.diagonal(equations.stated)[1:]) * math.log(variance)
        return float(determinants - np.log(proper).sum() + fit)

    @property
    def deviance(self) -> float:
        return self.criterion + self.equations.variances.deviance(self.parameters)

    @property
    def rounding(self) -> float:
        return self._least_squares / self.variance + 1e-12 * abs(self.criterion)

    @cached_property
    def gradient(self) -> np.ndarray:
        equations, variances = self.equations, self.equations.variances
        gradient = variances.gradient(self.parameters)
        gradient[variances.of_smooths] += variances.counts - self._left_to_prior
        by_root: dict[int, np.ndarray] = {}
        if equations.others:
            by_root = self._gradients_of_others()
        if equations.largest is not None:
            by_root[equations.largest.place] = self._gradient_of_largest(equations.largest)
        gradient[variances.of_factors] += variances.chained(self.parameters, by_root)
        if (stated := equations.stated) is not None:
            size, count = len(stated), np.count_nonzero(np.diagonal(stated)[1:])
            gradient[-1] += equations.degrees - count - self.squares / self.variance
            gradient[-1] += self.variance * np.vdot(stated, self._sensitivity[:size, :size])
        return gradient

    @cached_property
    def _sensitivity(self) -> np.ndarray:
        """The criterion's derivative with respect to each entry of `reduced`."""
        covariance = self._times_roots(self._half_scaled.T, transpose=True)
        return covariance + np.outer(self.residual, self.residual / self.variance)

    @cached_property
    def _half_scaled(self) -> np.ndarray:
        return self._times_roots(self.covariance, transpose=True)

    def _gradients_of_others(self) -> dict[int, np.ndarray]:
        gradients, scores = {}, self.reduced @ self.residual / self.variance
        for place, columns in self.equations.others:
            size = len(self.roots[place])
            left, right = (
                matrix[columns].reshape(-1, size, len(matrix))
                for matrix in (self.reduced, self._half_scaled)
            )
            effects = np.append(0.0, self.spherical)[columns].reshape(-1, size)
            traces = np.einsum("lam,lbm->ab", left, right)
            gradients[place] = 2 * (traces - scores[columns].reshape(-1, size).T @ effects)
        return gradients

    def _gradient_of_largest(self, largest: Largest) -> np.ndarray:
        size = len(largest.own)
        kept = np.eye(size)[:, :, None] - stacks.product(largest.own, self.level_covariances)
        by_covariance = stacks.product(kept, largest.own).sum(axis=-1)
        for first, second in zip(*np.triu_indices(size), strict=True):
            pair = kept[first][:, None] * kept[second]
            products = largest.products((pair + stacks.transposed(pair)) / 2)
            by_covariance[first, second] -= np.vdot(products, self._sensitivity)
            by_covariance[second, first] = by_covariance[first, second]
        gradient: np.ndarray = 2 * by_covariance @ self.roots[largest.place]
        return gradient

    @cached_property
    def _shares(self) -> np.ndarray:
        """For each variance of a smooth, the precision that it gives each dense column."""
        variances = self.equations.variances
        shares = np.zeros((len(variances.counts), len(self.reduced)))
        own = np.flatnonzero(variances.owners >= 0)
        shares[variances.owners[own], 1 + own] = variances.precisions(self.parameters)[own]
        return shares

    @cached_property
    def _left_to_prior(self) -> np.ndarray:
        """For each variance of a smooth, its coefficients' expected squares in units of it."""
        expected = np.diagonal(self.covariance) + self.residual**2 / self.variance
        left: np.ndarray = self._shares @ expected
        return left

    @cached_property
    def neighbours(self) -> list["Fit"]:
        """The fits with each parameter of the factors, and of the noise, nudged in turn."""
        places = self.equations.variances.differenced
        nudges = NUDGE * np.eye(len(self.parameters))[places]
        return [Fit(self.equations, self.parameters + nudge) for nudge in nudges]

    @cached_property
    def hessian(self) -> np.ndarray:
        """Exact among the smooths' variances, which may be many; otherwise by differences."""
        equations, variances = self.equations, self.equations.variances
        hessian = np.zeros((len(self.parameters),) * 2)
        if len(variances.counts):
            shares, pulls = self._shares, self._shares * self.residual
            curvatures = variances.smooths.curvatures(self.parameters[variances.of_smooths])
            own = np.diag(self._left_to_prior + curvatures)
            own -= _sandwich(shares, np.square(self.covariance))
            own -= 2 / self.variance * _sandwich(pulls, self.covariance)
            if equations.noise.variance is None and equations.stated is None:
                penalised = pulls @ self.residual
                own -= np.outer(penalised / self.variance, penalised / self.squares)
            hessian[variances.of_smooths, variances.of_smooths] = own
        for place, neighbour in zip(variances.differenced, self.neighbours, strict=True):
            hessian[place] = hessian[:, place] = (neighbour.gradient - self.gradient) / NUDGE
            neighbour.forget_workings()
        return hessian

    def forget_workings(self) -> None:
        """Free the large arrays that only the gradient needs."""
        for name in ("covariance", "_half_scaled", "_sensitivity", "_shares"):
            vars(self).pop(name, None)


def _sandwich(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """R M Rᵀ, where each column of R has one value at most."""
    few = sparse.csr_array(rows) if rows.size > _SMALL else rows
    return np.asarray(few @ matrix @ rows.T)


def _checked(result: tuple[np.ndarray, int]) -> np.ndarray:
    if result[1]:
        raise np.linalg.LinAlgError("The equations are not positive definite.")
    return result[0]
