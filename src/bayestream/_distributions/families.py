"""The built-in likelihoods, as distributions of the target given a predictor and a noise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from bayestream._core.errors import SettingError, suggestion

# How kernels tell the families apart.
NORMAL, STUDENT, LAPLACE, BERNOULLI, POISSON, NEGATIVE_BINOMIAL = range(6)

# A Poisson rate is held under e to this power, so that a cell of no weight adds 0 and not NaN.
_LARGEST_LOG_RATE = 700.0


class Family(ABC):
    """A likelihood. Methods work element by element, and `noise` is a standard deviation.

    Attributes:
        code: What the kernels call it.
        targets: What a target must be, in words.
        degrees: The degrees of freedom, where there are any.
    """

    code: ClassVar[int]
    targets: ClassVar[str] = "a number"
    degrees = math.inf

    def allows(self, y: np.ndarray) -> np.ndarray:
        return np.ones(y.shape, dtype=bool)

    def distance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        """The predictor, on a scale where a step of 1 moves the target by about its spread."""
        return predictor / noise

    @abstractmethod
    def mean(self, predictor: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray: ...

    @abstractmethod
    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray: ...

    @abstractmethod
    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray: ...

    @abstractmethod
    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any: ...


class Additive(Family):
    """The target is the predictor plus symmetric noise.

    Subclasses describe that noise at a standard deviation of 1.
    """

    @abstractmethod
    def standard_cdf(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_logpdf(self, z: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def standard_quantile(self, q: np.ndarray) -> np.ndarray: ...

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


class Normal(Additive):
    code = NORMAL

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(z)

    def standard_logpdf(self, z: np.ndarray) -> np.ndarray:
        return -(z * z + math.log(math.tau)) / 2

    def standard_quantile(self, q: np.ndarray) -> np.ndarray:
        return special.ndtri(q)


class Student(Additive):
    code = STUDENT

    def __init__(self, degrees: Any) -> None:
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


class Laplace(Additive):
    code = LAPLACE

    def standard_cdf(self, z: np.ndarray) -> np.ndarray:
        tail = np.exp(-math.sqrt(2) * np.abs(z)) / 2
        return np.where(z < 0, tail, 1 - tail)

    def standard_logpdf(self, z: np.ndarray) -> np.ndarray:
        return -math.sqrt(2) * np.abs(z) - math.log(2) / 2

    def standard_quantile(self, q: np.ndarray) -> np.ndarray:
        return np.copysign(np.log(2 * np.minimum(q, 1 - q)), q - 0.5) / math.sqrt(2)


class Discrete(Family):
    """The target is a whole number, and the predictor is a function of its mean: the link."""

    largest_mean: ClassVar[float] = math.inf

    @abstractmethod
    def link(self, mean: np.ndarray) -> np.ndarray: ...

    def derivatives(
        self, y: np.ndarray, predictor: np.ndarray, noise: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood's slope along the predictor, and how fast that slope falls."""
        return y - self.mean(predictor), self.variance(predictor, noise)


class Bernoulli(Discrete):
    code = BERNOULLI
    targets = "0 or 1"
    largest_mean = 1.0

    def link(self, mean: np.ndarray) -> np.ndarray:
        return special.logit(mean)

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y == 0) | (y == 1)

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return special.expit(predictor)

    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return special.expit(predictor) * special.expit(-predictor)

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.where(y >= 1, 1.0, (y >= 0) * special.expit(-predictor))

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.where(self.allows(y), special.log_expit((2 * y - 1) * predictor), -math.inf)

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        return generator.random(predictor.shape) < self.mean(predictor)


class Poisson(Discrete):
    code = POISSON
    targets = "a count: a whole number, 0 or more"
    # NumPy draws counts only for rates up to 9e18. Long before that they are Normal to rounding.
    _LARGEST_DRAWN_RATE = 1e18

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y == np.floor(y)) & (y < math.inf)

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def distance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.minimum(predictor, 0) + 2 * np.sqrt(self.mean(predictor))

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(predictor, _LARGEST_LOG_RATE))

    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return self.mean(predictor)

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        return np.where(y < 0, 0.0, special.gammaincc(np.floor(y) + 1, self.mean(predictor)))

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        logs = y * predictor - np.exp(predictor) - special.gammaln(y + 1)
        return np.where(self.allows(y), logs, -math.inf)

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        return self._draw_at(self.mean(predictor), generator)

    def _draw_at(self, rate: np.ndarray, generator: np.random.Generator) -> Any:
        counts = generator.poisson(np.minimum(rate, self._LARGEST_DRAWN_RATE))
        return np.where(rate < self._LARGEST_DRAWN_RATE, counts, generator.normal(rate, rate**0.5))


class NegativeBinomial(Poisson):
    """A Poisson count whose rate is multiplied by gamma noise with a mean of 1."""

    code = NEGATIVE_BINOMIAL

    def derivatives(
        self, y: np.ndarray, predictor: np.ndarray, noise: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        size = 1 / np.square(noise)
        share, rest = (special.expit(sign * (predictor - np.log(size))) for sign in (1, -1))
        return y * rest - size * share, (y + size) * share * rest

    def variance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        rate = self.mean(predictor)
        return rate + np.square(noise * rate)

    def cdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        size = 1 / np.square(noise)
        chance = special.expit(np.log(size) - predictor)
        return np.where(y < 0, 0.0, special.betainc(size, np.floor(y) + 1, chance))

    def logpdf(self, y: np.ndarray, predictor: np.ndarray, noise: Any) -> np.ndarray:
        size = 1 / np.square(noise)
        log_odds = predictor - np.log(size)
        ways = -special.betaln(size, y + 1) - np.log(y + size)
        logs = ways + y * special.log_expit(log_odds) + size * special.log_expit(-log_odds)
        return np.where(self.allows(y), logs, -math.inf)

    def draw(self, predictor: np.ndarray, noise: Any, generator: np.random.Generator) -> Any:
        variance = np.square(noise)
        multipliers = generator.gamma(1 / variance, variance, predictor.shape)
        return self._draw_at(self.mean(predictor) * multipliers, generator)


def family_named(name: Any, degrees_of_freedom: Any) -> Family:
    makers: dict[str, Callable[[], Family]] = {
        "normal": Normal,
        "student": lambda: Student(degrees_of_freedom),
        "laplace": Laplace,
        "bernoulli": Bernoulli,
        "poisson": Poisson,
    }
    if not isinstance(name, str) or name not in makers:
        raise SettingError(
            f"likelihood is one of {', '.join(map(repr, makers))} or a function f(params, row); "
            f"got {name!r:.80}.{suggestion(str(name), makers)}"
        )
    return makers[name]()
