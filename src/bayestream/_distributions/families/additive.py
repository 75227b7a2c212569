"""Numbers: the predictor plus symmetric noise, which is Normal, Student's t or Laplace's."""

import math
from abc import abstractmethod
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from bayestream._core.errors import SettingError, setting
from bayestream._distributions import marginal
from bayestream._distributions.families.base import SHAPE_STEPS, Family, Sample, chance_fit
from bayestream._distributions.families.sockets import (
    CENTRE,
    LARGEST_LOG,
    LEAST_SPARE,
    LOG_NOISE,
    VARIANCE,
    Nuisance,
    Support,
)
from bayestream._distributions.predictive import Predictive
from bayestream._jit.compiler import shared
from bayestream._jit.elementary import larger, log1p, smaller
from bayestream._jit.vectors import LANES, broadcast, load, store

_LARGEST_SQUARE = 1e300
# With fewer rows than this to spare, many equal targets may be chance.
_ROWS_TO_JUDGE = 30


@shared
def _student_site(
    y: float, centre: float, variance: float, log_noise: float, tails: float, floor: float, _: float
) -> tuple[float, float, float, float, float]:
    """`tails` is one over the degrees of freedom, or 0 for a Normal.

    The scale is the noise over 1 + tails, which leaves the two uncorrelated (Cox and Reid 1987).
    The observed information can be negative. What stands for it has the same mean, and is large
    enough for every step to gain.
    """
    residual = y - centre
    precision = (1.0 + tails) ** 2 * math.exp(-2.0 * min(max(log_noise, -LARGEST_LOG), LARGEST_LOG))
    square = min((residual * residual + floor * floor) * precision, 1e100)
    em_weight = (1.0 + tails) / (1.0 + tails * min(square + variance * precision, 1e100))
    weight = em_weight * precision
    # As in REML, a squared residual is expected to be the noise's variance times 1 - leverage.
    observed, expected = em_weight * square, max(1.0 - variance * weight, LEAST_SPARE)
    efficiency = 1.0 / (1.0 + 3.0 * tails)
    information = weight * (1.0 + tails) * efficiency
    noise_information = (observed + expected) * efficiency
    return weight * residual, information, observed - expected, noise_information, 0.0


@shared
def _normal_density(y: float, line: np.ndarray, sharpness: np.ndarray, _: float) -> None:
    for at in range(0, len(line), LANES):
        error = (y - load(line, at)) * load(sharpness, at)
        store(line, at, -0.5 * error * error)


@shared
def _student_density(y: float, line: np.ndarray, sharpness: np.ndarray, degrees: float) -> None:
    for at in range(0, len(line), LANES):
        error = (y - load(line, at)) * load(sharpness, at)
        square = smaller(error * error * (1 / (degrees - 2)), broadcast(_LARGEST_SQUARE))
        store(line, at, -0.5 * (degrees + 1) * log1p(square))


@shared
def _laplace_density(y: float, line: np.ndarray, sharpness: np.ndarray, _: float) -> None:
    for at in range(0, len(line), LANES):
        error = (y - load(line, at)) * load(sharpness, at)
        store(line, at, -math.sqrt(2) * larger(error, 0.0 - error))


class Additive(Family):
    """Subclasses describe the noise at a standard deviation of 1."""

    outcome = "number"
    support = Support(-math.inf, math.inf, False)
    targets = "a number"
    has_noise = True

    @abstractmethod
    def standard_cdf(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_logpdf(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_quantile(self, q: np.ndarray) -> np.ndarray: ...

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return predictor

    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.square(noise)

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return self.standard_cdf((y - predictor) / noise)

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return self.standard_logpdf((y - predictor) / noise) - np.log(noise)

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        return predictor + noise * self.standard_quantile(generator.random(predictor.shape))

    def initial_predictors(self, sample: Sample) -> np.ndarray:
        start = np.zeros((4, len(sample.y)))
        start[CENTRE], start[LOG_NOISE] = sample.y, math.log(_median_and_spread(sample)[1])
        return start

    def limit_step(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        np.clip(new[LOG_NOISE], old[LOG_NOISE] - 2, old[LOG_NOISE] + 2, out=new[LOG_NOISE])

    def floor(self, sample: Sample) -> float:
        median, spread = _median_and_spread(sample)
        return max(spread * chance_fit(sample.spare), 1e-13 * abs(median))

    def parameters(self, nuisance: Nuisance, log_noise: float) -> dict[str, float]:
        tails = nuisance.shape
        found = {"noise_std": math.exp(log_noise) * _std_ratio(tails)}
        return found | {"noise_degrees_of_freedom": 1 / tails} if tails else found

    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        (centre, variance, log_noise, noise_variance), (tails, mean_variance, _) = (
            predictors,
            common,
        )
        scale = np.exp(np.minimum(log_noise, LARGEST_LOG)) / (1 + tails)
        # The curve rests on the noise where the rows were, however unsure it is elsewhere.
        both = np.minimum(noise_variance, mean_variance)
        has_more = noise & (noise_variance > both)
        more = np.subtract(noise_variance, both, out=np.zeros_like(both), where=has_more)
        return marginal.numbers(centre, variance, noise * scale, (both, more), noise * tails)


class Normal(Additive):
    name = "normal"
    site, log_density = staticmethod(_student_site), staticmethod(_normal_density)

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(z)

    def standard_logpdf(self, z: np.ndarray) -> np.ndarray:
        return -(z * z + math.log(math.tau)) / 2

    def standard_quantile(self, q: np.ndarray) -> np.ndarray:
        return special.ndtri(q)


class Student(Additive):
    """A grid is told the degrees of freedom. A GLM learns one over them, as its shape."""

    name = "student"
    site, log_density = staticmethod(_student_site), staticmethod(_student_density)
    # Under 2 degrees of freedom, the noise would have no standard deviation.
    shapes = (1e-3, 1 / 4, 1 / 2.2)

    def __init__(self, degrees: Any = 4) -> None:
        if not (isinstance(degrees, Real) and 2 < float(degrees) < math.inf):
            raise SettingError(
                "degrees_of_freedom must be finite and above 2, or the noise has no standard "
                f"deviation; got {degrees!r:.80}. For heavier tails, pass your own likelihood."
            )
        self.degrees = float(degrees)
        self._scale = math.sqrt(1 - 2 / self.degrees)

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.stdtr(self.degrees, z / self._scale)

    def standard_logpdf(self, z: np.ndarray) -> np.ndarray:
        spread = self.degrees - 2
        constant = math.log(special.poch(self.degrees / 2, 0.5) / math.sqrt(spread * math.pi))
        return constant - (self.degrees + 1) / 2 * np.log1p(z * z / spread)

    def standard_quantile(self, q: np.ndarray) -> np.ndarray:
        # Older releases of SciPy give the wrong sign, or NaN, at the two ends.
        inner = self._scale * special.stdtrit(self.degrees, q)
        return np.where((q == 0) | (q == 1), np.copysign(math.inf, q - 0.5), inner)

    def largest_shape(self, sample: Sample) -> float:
        """Half of what would let the scale shrink to nothing around some of the rows.

        It does once a share of over ν / (ν + 1) can be fitted exactly (Fernández and Steel 1999,
        "Multivariate Student-t regression models: pitfalls and inference"). Equal targets can be,
        and so can as many rows as there are columns.
        """
        weights = sample.weights
        heaviest = np.sort(weights)[max(sample.spare, 0) :].sum() / weights.sum()
        share = max(heaviest, _commonest(sample)[1])
        return float(np.clip((1 - share) / share / 2, *self.shapes[::2]))

    def shape_log_likelihoods(
        self, y: np.ndarray, predictors: np.ndarray, nuisance: Nuisance
    ) -> np.ndarray:
        misses = np.sqrt((y - predictors[CENTRE]) ** 2 + predictors[VARIANCE] + nuisance.floor**2)
        noise = np.exp(np.clip(predictors[LOG_NOISE], -LARGEST_LOG, LARGEST_LOG))
        return np.array(
            [
                Student(1 / tails).logpdf(misses, np.zeros(()), noise * _std_ratio(tails))
                for tails in nuisance.shape * np.exp(SHAPE_STEPS)
            ]
        )

    def shape_log_prior(self, shapes: np.ndarray) -> np.ndarray:
        # The degrees of freedom are gamma, with a mean of 20 (Juárez and Steel 2010).
        return -2 * np.log(shapes) - 0.1 / shapes

    def misfit(self, sample: Sample) -> str | None:
        value, share = _commonest(sample._replace(offsets=np.zeros(())))
        if share <= 0.5 or sample.spare < _ROWS_TO_JUDGE:
            return None
        better = "tweedie" if value == 0 and sample.y.min() >= 0 else "normal"
        return (
            f"The target is {value:g} in {share:.0%} of the rows. A Student-t takes the others for "
            f"outliers, so its mean and its effects are wrong. Use {setting('likelihood', better)}."
        )


class Laplace(Additive):
    name = "laplace"
    log_density = staticmethod(_laplace_density)

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        tail = np.exp(-math.sqrt(2) * np.abs(z)) / 2
        return np.where(z < 0, tail, 1 - tail)

    def standard_logpdf(self, z: np.ndarray) -> np.ndarray:
        return -math.sqrt(2) * np.abs(z) - math.log(2) / 2

    def standard_quantile(self, q: np.ndarray) -> np.ndarray:
        return np.copysign(np.log(2 * np.minimum(q, 1 - q)), q - 0.5) / math.sqrt(2)


def _std_ratio(tails: float) -> float:
    """The noise's standard deviation, over the exponential of its predictor."""
    return 1 / ((1 + tails) * math.sqrt(1 - 2 * tails))


def _commonest(sample: Sample) -> tuple[float, float]:
    """The target less its offset that has the most weight, and its share."""
    values, places = np.unique(sample.y - sample.offsets, return_inverse=True)
    weights = np.bincount(places, sample.weights)
    return float(values[weights.argmax()]), float(weights.max() / weights.sum())


def _median_and_spread(sample: Sample) -> tuple[float, float]:
    """The median and the typical distance from it, which outliers do not move. It is never 0."""

    def median(values: np.ndarray, weights: np.ndarray) -> float:
        order = np.argsort(values)
        below = np.cumsum(weights[order])
        return float(values[order[np.searchsorted(below, 0.500001 * below[-1])]])

    y = sample.y - sample.offsets
    middle = median(y, sample.weights)
    if not (apart := (y != middle) & (sample.weights > 0)).any():
        return middle, abs(middle) or 1.0
    return middle, median(np.abs(y - middle)[apart], sample.weights[apart])
