"""Student's t, of which the Normal is the case with infinite degrees of freedom."""

import math
from typing import Any

import numpy as np

from bayestream._distributions.predictive import Predictive, check_level

# From here on, the series in `standard_quantile` is exact to rounding for |z| up to 6.
_MANY_DEGREES = 5_000
_SERIES_REACH = 6
# A model whose rows have faded can have a band that is finite only in name. One degree of freedom,
# less a margin for rounding, is the least that whole rows leave.
_FEWEST_DEGREES = 0.999
# The variance is infinite up to two degrees of freedom, which may be computed with rounding.
_FINITE_VARIANCE = 2 + 1e-9


def standard_quantile(q: np.ndarray, degrees: Any) -> np.ndarray:
    """SciPy's quantile, which is slow, or where as good, Fisher's series around the Normal."""
    from scipy import special

    z = special.ndtri(q)
    with np.errstate(all="ignore"):
        square, step = z * z, 1 / np.asarray(degrees, dtype=np.float64)
        terms = (
            ((((79 * square + 776) * square + 1482) * square - 1920) * square - 945) / 92160,
            (((3 * square + 19) * square + 17) * square - 15) / 384,
            ((5 * square + 16) * square + 3) / 96,
            (square + 1) / 4,
        )
        series: Any = 0.0
        for term in terms:
            series = (series + term) * step
        result = np.where(np.isinf(z), z, z * (1 + series))
    few = (degrees < _MANY_DEGREES) | ((np.abs(z) > _SERIES_REACH) & (step > 0))
    few = few & np.isfinite(z)
    if few.any():
        degrees, q = np.broadcast_arrays(degrees, q)
        result[few] = special.stdtrit(degrees[few], q[few])
    return result


class StudentT(Predictive):
    """A Student-t for each row.

    Attributes:
        mean: The centre.
        scale: The scale, which is infinite where the model knows too little.
        degrees_of_freedom: Infinite when the noise is known, which makes it a Normal.
    """

    __slots__ = ("degrees_of_freedom", "mean", "scale")

    def __init__(self, mean: Any, scale: Any, degrees_of_freedom: Any) -> None:
        self.mean = mean
        self.scale = scale
        self.degrees_of_freedom = degrees_of_freedom

    @property
    def std(self) -> Any:
        scale, degrees = self.scale, self.degrees_of_freedom
        if type(scale) is float:
            is_finite = degrees > _FINITE_VARIANCE
            return scale / math.sqrt(1.0 - 2.0 / degrees) if is_finite else scale + math.inf
        with np.errstate(all="ignore"):
            # In place, as new arrays of a long replay cost more than the arithmetic.
            std = np.divide(-2.0, degrees, out=np.empty(np.shape(scale)))
            np.divide(scale, np.sqrt(np.add(std, 1, out=std), out=std), out=std)
        return np.add(scale, math.inf, out=std, where=np.logical_not(degrees > _FINITE_VARIANCE))

    @property
    def _degrees(self) -> Any:
        """The degrees of freedom, as one number if all rows share it: far less to compute."""
        degrees = np.asarray(self.degrees_of_freedom)
        return degrees.flat[0] if degrees.size and (degrees == degrees.flat[0]).all() else degrees

    def _take(self, rows: np.ndarray) -> "StudentT":
        return StudentT(self.mean[rows], self.scale[rows], self.degrees_of_freedom[rows])

    def _with_rows(self, rows: np.ndarray, other: Predictive) -> Predictive:
        if not isinstance(other, StudentT):
            return super()._with_rows(rows, other)
        self.mean[rows], self.scale[rows] = other.mean, other.scale
        self.degrees_of_freedom[rows] = other.degrees_of_freedom
        return self

    def _is_bounded(self) -> Any:
        return (self.scale < math.inf) & (self.degrees_of_freedom >= _FEWEST_DEGREES)

    def _from_standard(self, standard: Any, q: Any) -> Any:
        """The quantiles at `q`, from those of the standard t."""
        unknown = np.where(q == 0.5, 0.0, np.copysign(math.inf, q - 0.5))
        with np.errstate(invalid="ignore", over="ignore"):
            return self.mean + np.where(np.isinf(self.scale), unknown, self.scale * standard)

    def _quantile(self, q: np.ndarray) -> Any:
        return self._from_standard(standard_quantile(q, self._degrees), q)

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        tail, scale = check_level(level), self.scale
        if type(scale) is float:
            from scipy import special

            if scale != math.inf:
                scale *= -float(special.stdtrit(self.degrees_of_freedom, tail))
            return self.mean - scale, self.mean + scale
        with np.errstate(invalid="ignore", over="ignore"):
            reach = -scale * standard_quantile(np.asarray(tail), self._degrees)
        reach[np.isinf(scale)] = math.inf
        return self.mean - reach, self.mean + reach

    def _standardised(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.where(y == self.mean, 0.0, (y - self.mean) / np.asarray(self.scale))

    def _cdf(self, y: np.ndarray) -> Any:
        from scipy import special

        known = special.stdtr(self._degrees, self._standardised(y))
        return np.where(np.isinf(self.scale) & ~np.isnan(y), 0.5, known)

    def _logpdf(self, y: np.ndarray) -> Any:
        from scipy import special

        z, degrees = self._standardised(y), self._degrees
        with np.errstate(all="ignore"):
            ratio = np.abs(z) / np.sqrt(degrees)
            # log(1 + ratio²), without overflow for a wild outcome or rounding for a tame one.
            tail = np.where(ratio < 1, np.log1p(ratio * ratio), 2 * np.log(np.hypot(1, ratio)))
            constant = np.log(special.poch(degrees / 2, 0.5) / np.sqrt(degrees * math.pi))
            student = constant - (degrees + 1) / 2 * tail
            normal = -(z * z + math.log(math.tau)) / 2
            known = np.where(np.isinf(degrees), normal, student) - np.log(self.scale)
        return np.where(np.isinf(self.scale) & ~np.isnan(y), -math.inf, known)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        shape = (n, *np.shape(self.mean))
        draws = generator.standard_normal(shape)
        return self.mean + self.scale * draws * noise_draws(
            self.degrees_of_freedom, shape, generator
        )

    def _crps(self, y: np.ndarray) -> np.ndarray:
        """The closed form, which is infinite at one degree of freedom or fewer."""
        from scipy import special

        z, degrees = self._standardised(y), self._degrees
        with np.errstate(all="ignore"):
            density = np.exp(self._logpdf(y)) * self.scale
            half = degrees / 2
            ratio = special.poch(half, 0.5) ** 2 / special.poch(degrees - 0.5, 0.5)
            spread = np.sqrt(degrees / math.pi) * ratio / (degrees - 1)
            student = density * (degrees + z * z) / (degrees - 1) - spread
            rest = np.where(np.isinf(degrees), density - 0.5 / math.sqrt(math.pi), student)
            score = self.scale * (z * (2 * special.stdtr(degrees, z) - 1) + 2 * rest)
        return np.where((degrees <= 1) | np.isinf(self.scale), math.inf, score)


def noise_draws(degrees: Any, shape: tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """Draws of the true noise over its estimate, which turn a Normal into a Student-t."""
    learned = np.isfinite(degrees) & (np.asarray(degrees) > 0)
    safe = np.where(learned, degrees, 1.0)
    with np.errstate(divide="ignore"):
        return np.where(learned, np.sqrt(safe / generator.chisquare(safe, shape)), 1.0)
