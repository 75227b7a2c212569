"""The variance components: the parameters θ that stand for them, and their hyperpriors.

A smooth's variance has its logarithm for a parameter. A group's covariance is ΛΛᵀ, and each free
entry of the triangle Λ is the hyperbolic sine of a parameter: a variance of zero or a correlation
of one is then an ordinary point, and a large spread is still only a few steps away.

The hyperprior on a variance v, in units of the noise, has this density in log v:

    (v / (1 + v))^(a/2) (1 + v)^(−b/2)

It vanishes at zero, as in Chung, Rabe-Hesketh, Dorie, Gelman and Liu (2013), "A
nondegenerate penalized likelihood estimator for variance parameters in multilevel models", and is
nearly level past the noise, where REML needs no help. Its tail settles what the rows cannot.

Of a hundred surfaces, some will fit noise by chance. So where a formula has many variances of one
kind, each also has a sparsity penalty c log(1 + n v) on n rows, and only those that the rows insist
on grow.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayestream._linear.summary import Summary

# b above. The simulations in tests/models/structured/test_coverage.py chose it.
TAIL = 0.25
# Under a flat prior: enough to make the optimum definite, and too little to show in it.
FAINT_TAIL = 1e-5
# Stands for a flat prior on a smooth's line, as a share of the rows' weight. It keeps the equations
# solvable where X spans the line too.
FLAT_PRECISION = 1e-9


@dataclass(frozen=True, eq=False)
class SmoothHyperpriors:
    """The hyperpriors on the smooths' variances, as functions of their logarithms.

    Attributes:
        shapes: Each one's a. Its b is `TAIL` times that.
        sparsities: Each one's c.
        log_weight: log n.
    """

    shapes: np.ndarray
    sparsities: np.ndarray
    log_weight: float

    def deviance(self, logs: np.ndarray) -> float:
        prior = self.shapes @ (np.logaddexp(0, -logs) + TAIL * np.logaddexp(0, logs))
        return float(prior + self.sparsities @ np.logaddexp(0, logs + self.log_weight))

    def gradient(self, logs: np.ndarray) -> np.ndarray:
        prior = self.shapes * ((1 + TAIL) * special.expit(logs) - 1)
        return np.asarray(prior + self.sparsities * special.expit(logs + self.log_weight))

    def curvatures(self, logs: np.ndarray) -> np.ndarray:
        prior, sparse = (
            special.expit(x) * special.expit(-x) for x in (logs, logs + self.log_weight)
        )
        return np.asarray((1 + TAIL) * self.shapes * prior + self.sparsities * sparse)


@dataclass(frozen=True, eq=False)
class Covariance:
    """The form of one group's covariance.

    Attributes:
        free: Which entries of the lower triangle Λ are parameters.
        scaling: Takes effects of standardised columns to those of the summary's columns.
    """

    free: np.ndarray
    scaling: np.ndarray


@dataclass(frozen=True, eq=False)
class VarianceComponents:
    """The parameters: the smooths', then the groups'.

    Attributes:
        owners: For each column of the basis, which variance of a smooth it has, or -1 if it is
            flat.
        hyperpriors: The hyperpriors on those variances.
        groups: One for each group.
        is_flat: Whether the groups' covariances have no prior.
        weight: The rows' total.
    """

    owners: np.ndarray
    hyperpriors: SmoothHyperpriors
    groups: tuple[Covariance, ...]
    is_flat: bool
    weight: float

    @cached_property
    def counts(self) -> np.ndarray:
        """How many columns have each variance of a smooth."""
        return np.bincount(self.owners[self.owners >= 0], minlength=self.of_smooths.stop)

    @cached_property
    def of_smooths(self) -> slice:
        return slice(0, len(self.hyperpriors.shapes))

    @cached_property
    def _bounds(self) -> list[int]:
        sizes = [int(covariance.free.sum()) for covariance in self.groups]
        return np.cumsum([self.of_smooths.stop, *sizes]).tolist()  # type: ignore[no-any-return]

    @cached_property
    def of_groups(self) -> slice:
        return slice(self._bounds[0], self._bounds[-1])

    @cached_property
    def start(self) -> np.ndarray:
        """Every variance about as large as the noise's."""
        groups = [0.75 * np.eye(len(form.free))[form.free] for form in self.groups]
        return np.concatenate([np.zeros(self.of_smooths.stop), *groups])

    def precisions(self, parameters: np.ndarray) -> np.ndarray:
        """The prior precision of each column of the basis."""
        flat = FLAT_PRECISION * (self.weight or 1.0)
        return np.asarray(np.append(np.exp(-parameters[self.of_smooths]), flat)[self.owners])

    def _cholesky_factors(self, parameters: np.ndarray) -> list[np.ndarray]:
        triangles = []
        for covariance, start, stop in zip(
            self.groups, self._bounds, self._bounds[1:], strict=False
        ):
            triangles.append(np.zeros(covariance.free.shape))
            triangles[-1][covariance.free] = np.sinh(parameters[start:stop])
        return triangles

    def roots(self, parameters: np.ndarray) -> list[np.ndarray]:
        """For each group, a square root of the covariance of the effects of its columns."""
        pairs = zip(self.groups, self._cholesky_factors(parameters), strict=True)
        return [covariance.scaling @ triangle for covariance, triangle in pairs]

    def chained(self, parameters: np.ndarray, by_root: dict[int, np.ndarray]) -> np.ndarray:
        """Derivatives with respect to each group's root, as those of the groups' parameters."""
        parts = [(form.scaling.T @ by_root[at])[form.free] for at, form in enumerate(self.groups)]
        chained: np.ndarray = np.concatenate([[], *parts]) * np.cosh(parameters[self.of_groups])
        return chained

    @property
    def _group_prior(self) -> tuple[float, float]:
        return (0.0, FAINT_TAIL) if self.is_flat else (1.0, TAIL)

    def deviance(self, parameters: np.ndarray) -> float:
        """-2 log of the variances' prior density, but for a constant."""
        total, (shape, tail) = (
            self.hyperpriors.deviance(parameters[self.of_smooths]),
            self._group_prior,
        )
        for triangle in self._cholesky_factors(parameters):
            total += (shape + tail) * np.linalg.slogdet(_plus_identity(triangle))[1]
            total -= special.xlogy(shape, np.diagonal(triangle) ** 2).sum()
        return float(total)

    def gradient(self, parameters: np.ndarray) -> np.ndarray:
        """That of `deviance`."""
        gradient, (shape, tail) = np.zeros(len(parameters)), self._group_prior
        gradient[self.of_smooths] = self.hyperpriors.gradient(parameters[self.of_smooths])
        parts = []
        for covariance, triangle in zip(
            self.groups, self._cholesky_factors(parameters), strict=True
        ):
            slopes = 2 * (shape + tail) * np.linalg.solve(_plus_identity(triangle), triangle)
            if shape:
                slopes -= np.diag(2 * shape / np.diagonal(triangle))
            parts.append(slopes[covariance.free])
        stretches = np.cosh(parameters[self.of_groups])
        gradient[self.of_groups] = np.concatenate([[], *parts]) * stretches
        return gradient


def covariances_of(summary: Summary) -> tuple[Covariance, ...]:
    """The form of each group's covariance, standardised by the summary's rows."""
    covariances = []
    for group, sums in zip(summary.design.groups, summary.groups, strict=True):
        free, standard = np.zeros((sums.terms, sums.terms), dtype=bool), np.eye(sums.terms)
        for block in map(list, group.correlated):
            free[np.ix_(block, block)] = True
            if 0 not in block:
                # A slope that is independent of the intercept is so at its own origin.
                standard[0, block] = sums.centres[block]
        squares = np.diagonal(standard.T @ sums.within.sum(axis=-1) @ standard)
        scales = np.sqrt(np.maximum(squares, 0) / (summary.weight or 1.0))
        covariances.append(Covariance(np.tril(free), standard / np.where(scales, scales, 1.0)))
    return tuple(covariances)


def _plus_identity(triangle: np.ndarray) -> np.ndarray:
    """I + ΛΛᵀ."""
    return np.asarray(np.eye(len(triangle)) + triangle @ triangle.T)
