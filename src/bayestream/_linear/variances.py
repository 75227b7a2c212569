"""The variances that are tuned: how parameters stand for them, and what keeps them from zero.

A smooth's variance has its logarithm for a parameter. A factor's covariance is ΛΛᵀ, and each free
entry of the triangle Λ is the hyperbolic sine of a parameter: a variance of zero or a correlation
of one is then an ordinary point, and a large spread is still only a few steps away.

The prior on a variance v, in units of the noise, has the density (v / (1 + v))^(a/2) (1 + v)^(-b/2)
in log v. It vanishes at zero, as in Chung, Rabe-Hesketh, Dorie, Gelman and Liu (2013), "A
nondegenerate penalized likelihood estimator for variance parameters in multilevel models", and is
nearly level past the noise, where REML needs no help. Its tail settles what the rows cannot.

Of a hundred surfaces, some will fit noise by chance. So where a formula has many variances of one
kind, each also pays a toll c log(1 + n v) on n rows, and only those that the rows insist on grow.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

# b above. The simulations in tests/models/structured/test_coverage.py chose it.
TAIL = 0.25
# Under a flat prior: enough to make the optimum definite, and too little to show in it.
FAINT_TAIL = 1e-5


@dataclass(frozen=True, eq=False)
class SmoothPriors:
    """The priors on the smooths' variances, as functions of their logarithms.

    Attributes:
        lifts: Each one's a. Its b is `TAIL` times that.
        tolls: Each one's c.
        log_weight: log n.
    """

    lifts: np.ndarray
    tolls: np.ndarray
    log_weight: float

    def deviance(self, logs: np.ndarray) -> float:
        own = self.lifts @ (np.logaddexp(0, -logs) + TAIL * np.logaddexp(0, logs))
        return float(own + self.tolls @ np.logaddexp(0, logs + self.log_weight))

    def gradient(self, logs: np.ndarray) -> np.ndarray:
        own = self.lifts * ((1 + TAIL) * special.expit(logs) - 1)
        return np.asarray(own + self.tolls * special.expit(logs + self.log_weight))

    def curvatures(self, logs: np.ndarray) -> np.ndarray:
        own, tolled = (special.expit(x) * special.expit(-x) for x in (logs, logs + self.log_weight))
        return np.asarray((1 + TAIL) * self.lifts * own + self.tolls * tolled)


@dataclass(frozen=True, eq=False)
class Covariance:
    """The form of one factor's covariance.

    Attributes:
        free: Which entries of the lower triangle Λ are parameters.
        scaling: Takes effects of standardised columns to those of the summary's columns.
    """

    free: np.ndarray
    scaling: np.ndarray


@dataclass(frozen=True, eq=False)
class Variances:
    """The parameters: the smooths', then the factors', then perhaps the noise's logarithm.

    Attributes:
        owners: For each fixed column, which variance of a smooth it has, or -1.
        smooths: The priors on those variances.
        covariances: One for each factor.
        is_flat: Whether the factors' covariances have no prior.
        noise_start: Where the search for the noise's logarithm starts, if it is a parameter.
    """

    owners: np.ndarray
    smooths: SmoothPriors
    covariances: tuple[Covariance, ...]
    is_flat: bool
    noise_start: float | None

    @cached_property
    def counts(self) -> np.ndarray:
        """How many columns have each variance of a smooth."""
        return np.bincount(self.owners[self.owners >= 0], minlength=self.of_smooths.stop)

    @cached_property
    def of_smooths(self) -> slice:
        return slice(0, len(self.smooths.lifts))

    @cached_property
    def _bounds(self) -> list[int]:
        sizes = [int(covariance.free.sum()) for covariance in self.covariances]
        return np.cumsum([self.of_smooths.stop, *sizes]).tolist()  # type: ignore[no-any-return]

    @cached_property
    def of_factors(self) -> slice:
        return slice(self._bounds[0], self._bounds[-1])

    @cached_property
    def differenced(self) -> list[int]:
        """The parameters whose second derivatives are taken by differences."""
        return list(range(self.of_smooths.stop, len(self.start)))

    @cached_property
    def start(self) -> np.ndarray:
        """Every variance about as large as the noise's."""
        factors = [0.75 * np.eye(len(own.free))[own.free] for own in self.covariances]
        noise = [] if self.noise_start is None else [self.noise_start]
        return np.concatenate([np.zeros(self.of_smooths.stop), *factors, noise])

    def precisions(self, parameters: np.ndarray) -> np.ndarray:
        """What the smooths' variances give each fixed column."""
        precisions: np.ndarray = np.append(np.exp(-parameters[self.of_smooths]), 0.0)[self.owners]
        return precisions

    def _triangles(self, parameters: np.ndarray) -> list[np.ndarray]:
        triangles = []
        for covariance, start, stop in zip(
            self.covariances, self._bounds, self._bounds[1:], strict=False
        ):
            triangles.append(np.zeros(covariance.free.shape))
            triangles[-1][covariance.free] = np.sinh(parameters[start:stop])
        return triangles

    def roots(self, parameters: np.ndarray) -> list[np.ndarray]:
        """For each factor, a square root of the covariance of the effects of its columns."""
        pairs = zip(self.covariances, self._triangles(parameters), strict=True)
        return [covariance.scaling @ triangle for covariance, triangle in pairs]

    def chained(self, parameters: np.ndarray, by_root: dict[int, np.ndarray]) -> np.ndarray:
        """Derivatives with respect to each factor's root, as those of the factors' parameters."""
        parts = [(own.scaling.T @ by_root[at])[own.free] for at, own in enumerate(self.covariances)]
        chained: np.ndarray = np.concatenate([[], *parts]) * np.cosh(parameters[self.of_factors])
        return chained

    @property
    def _factor_prior(self) -> tuple[float, float]:
        return (0.0, FAINT_TAIL) if self.is_flat else (1.0, TAIL)

    def deviance(self, parameters: np.ndarray) -> float:
        """-2 log of the variances' prior density, but for a constant."""
        total, (lift, tail) = self.smooths.deviance(parameters[self.of_smooths]), self._factor_prior
        for triangle in self._triangles(parameters):
            total += (lift + tail) * np.linalg.slogdet(_widened(triangle))[1]
            total -= special.xlogy(lift, np.diagonal(triangle) ** 2).sum()
        return float(total)

    def gradient(self, parameters: np.ndarray) -> np.ndarray:
        """That of `deviance`."""
        gradient, (lift, tail) = np.zeros(len(parameters)), self._factor_prior
        gradient[self.of_smooths] = self.smooths.gradient(parameters[self.of_smooths])
        parts = []
        for covariance, triangle in zip(self.covariances, self._triangles(parameters), strict=True):
            slopes = 2 * (lift + tail) * np.linalg.solve(_widened(triangle), triangle)
            if lift:
                slopes -= np.diag(2 * lift / np.diagonal(triangle))
            parts.append(slopes[covariance.free])
        stretches = np.cosh(parameters[self.of_factors])
        gradient[self.of_factors] = np.concatenate([[], *parts]) * stretches
        return gradient


def _widened(triangle: np.ndarray) -> np.ndarray:
    widened: np.ndarray = np.eye(len(triangle)) + triangle @ triangle.T
    return widened
