"""What fitting needs of each likelihood: where to start, what to assume, and what to predict."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayestream._core.errors import DataError, SettingError, suggestion
from bayestream._distributions import families
from bayestream._distributions.predictive import OneRow, Predictive
from bayestream._formula.expansion import COMPLETE
from bayestream._formula.rows import Rows
from bayestream._models.description import Outcome
from bayestream._models.glm import predictive, quadrature
from bayestream._models.glm.kernels.sites import CENTRE, LOG_NOISE, VARIANCE, fill_sites

# The step in the log of a shape, for its derivatives by differences.
SHAPE_STEPS = np.array([-0.05, 0.0, 0.05])


class Shape(NamedTuple):
    """What a likelihood has besides its predictors.

    Attributes:
        value: A negative binomial's dispersion, or one over a Student-t's degrees of freedom.
        floor: The least noise to believe in.
    """

    value: float
    floor: float = 0.0


class Likelihood(ABC):
    """Arrays of `predictors` have a column a row: a mean and a variance for each predictor.

    Attributes:
        code: What the kernels call it.
        family: The distribution of an outcome.
        predictors: How many it has: the curve, and perhaps the log of the noise.
        is_canonical: Whether a row's curvature is exact and its only parameter is the curve, so
            that Newton's method squares its error at each step.
        shapes: The least, the first and the greatest value of its shape; all 0 if it has none.
        ratio: What the exponential of a coefficient is.
    """

    code: ClassVar[int]
    family: ClassVar[Any]
    outcome: ClassVar[Outcome]
    predictors: ClassVar[int] = 1
    is_canonical: ClassVar[bool] = False
    shapes: ClassVar[tuple[float, float, float]] = (0.0, 0.0, 0.0)
    ratio: ClassVar[str | None] = None
    targets: ClassVar[str] = "a number"

    def allows(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.ones(y.shape, dtype=bool)

    def check(self, rows: Rows, name: str) -> None:
        """Raise for an invalid row, or for a target that cannot be."""
        rows.check()
        formula, y = rows.design.formula, rows.inputs[-2].array
        if formula.target is not None and formula.target[0] != "column":
            y = rows.targets()
        wrong = ~self.allows(y, rows.weights) & (rows.status == COMPLETE)
        if wrong.any():
            row = int(np.argmax(wrong))
            cause = f"a {name} target is {self.targets}, but this is {y[row]:.15g}."
            raise DataError(cause, formula.target_column or "y", row)

    def sites(self, y: np.ndarray, predictors: np.ndarray, shape: Shape) -> np.ndarray:
        """For each predictor and each row, the slope and the curvature; last, the curve's skew."""
        sites = np.empty((len(predictors) + 1, len(y)))
        fill_sites(self.code, *shape, y, np.ascontiguousarray(predictors), sites)
        return sites

    def floor(self, y: np.ndarray, weights: np.ndarray, total: float) -> float:
        """The least noise, given some of the rows and the weight of all."""
        return 0.0

    @abstractmethod
    def start(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Predictors from which fitting is sure to go the right way."""

    @abstractmethod
    def hold_back(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        """Shorten, in place, each step that goes past where its parabola can be trusted."""

    def with_half_events(
        self, y: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Targets and weights with these shares of Jeffreys's pseudo-observation added."""
        return y, weights

    def leverages(self, per_weight: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Those of rows to which that much of the pseudo-observation has been added."""
        return weights * per_weight

    def log_likelihoods(self, y: np.ndarray, predictors: np.ndarray, shape: Shape) -> np.ndarray:
        """Each row's, at each of `SHAPE_STEPS` from the shape."""
        raise NotImplementedError

    def log_prior(self, shapes: np.ndarray) -> np.ndarray:
        """The density of the log of the shape."""
        raise NotImplementedError

    @abstractmethod
    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        """The distribution of an outcome, or else of its mean.

        `common` is a fit's shape and its doubt about the noise: two numbers, or two for each row.
        """

    def predict_one(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        return OneRow(self.predict(predictors, common, noise))


class Bernoulli(Likelihood):
    code = families.BERNOULLI
    family = families.Bernoulli()
    outcome = Outcome.YES_OR_NO
    is_canonical = True
    ratio = "odds ratio"
    targets = "0 or 1, or a share between them whose weight is its number of trials"

    def allows(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return (y == 0) | (y == 1) | ((y > 0) & (y < 1) & (weights != 1))

    def start(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        log_odds = math.log((weights @ y + 0.5) / (weights @ (1 - y) + 0.5))
        return np.array([np.full(len(y), log_odds), np.zeros(len(y))])

    def hold_back(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        # A row may run as far as it likes towards its own outcome, and only slowly away from it.
        lowest = np.where(y == 0, -np.inf, 1.5 * np.minimum(old[CENTRE], 0) - 3)
        highest = np.where(y == 1, np.inf, 1.5 * np.maximum(old[CENTRE], 0) + 3)
        np.clip(new[CENTRE], lowest, highest, out=new[CENTRE])

    def with_half_events(
        self, y: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return (weights * y + rows / 2) / (weights + rows), weights + rows

    def leverages(self, per_weight: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return weights * per_weight / np.maximum(1 - per_weight, 0.5)

    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        kind = predictive.YesOrNo if noise else predictive.Curve
        return kind(self.family, predictors[CENTRE], np.sqrt(predictors[VARIANCE]), 0.0)

    def predict_one(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        (centre,), (variance,) = predictors.tolist()
        mean = quadrature.one_probability_of_yes(centre, math.sqrt(variance))
        if mean is None:
            return super().predict_one(predictors, common, noise)
        return predictive.LazyRow(mean, partial(self.predict, predictors, common, noise))


class Poisson(Likelihood):
    code = families.POISSON
    outcome = Outcome.COUNT
    is_canonical = True
    ratio = "rate ratio"
    targets = families.Poisson.targets
    family = families.Poisson()

    def allows(self, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self.family.allows(y)

    def start(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        exposures = np.exp(np.maximum(offsets - offsets.max(), -200))
        expected = exposures * (weights @ y + 0.5) / (weights @ exposures)
        # Rare events start from their common rate, and large counts from themselves.
        rates = np.where(expected < 0.5, expected + np.maximum(y - 1, 0), y + 0.5)
        return np.array([np.log(rates), np.zeros(len(y))])

    def hold_back(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        before = old[CENTRE] + old[VARIANCE] / 2
        highest = np.maximum(np.minimum(before + 2, np.log1p(y) + 2), before + 1)
        lowest = np.where(y == 0, -np.inf, np.minimum(before, np.log1p(y)) - 3)
        half = new[VARIANCE] / 2
        np.clip(new[CENTRE], lowest - half, highest - half, out=new[CENTRE])

    def with_half_events(
        self, y: np.ndarray, weights: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return y + rows / (2 * weights), weights

    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        kind, centre = predictive.Counts if noise else predictive.Curve, predictors[CENTRE]
        spread = predictive.of_rate(centre, np.sqrt(predictors[VARIANCE]))
        return kind(self.family, centre, spread, np.sqrt(common[0]))


class NegativeBinomial(Poisson):
    code = families.NEGATIVE_BINOMIAL
    is_canonical = False
    shapes = (1e-6, 0.5, 1e3)
    family = families.NegativeBinomial()
    _NODES, _WEIGHTS = quadrature.hermite(3)

    def log_likelihoods(self, y: np.ndarray, predictors: np.ndarray, shape: Shape) -> np.ndarray:
        points = predictors[CENTRE] + np.sqrt(predictors[VARIANCE]) * self._NODES[:, None]
        noises = np.sqrt(shape.value * np.exp(SHAPE_STEPS))
        return np.array([self._WEIGHTS @ self.family.logpdf(y, points, own) for own in noises])

    def log_prior(self, shapes: np.ndarray) -> np.ndarray:
        # Exponential in the root of the dispersion, which leans towards the Poisson (Simpson and
        # others 2017, "Penalising model component complexity").
        return np.log(shapes) / 2 - np.sqrt(shapes)


class Normal(Likelihood):
    code = families.NORMAL
    family = families.Normal()
    outcome = Outcome.NUMBER
    predictors = 2

    def floor(self, y: np.ndarray, weights: np.ndarray, total: float) -> float:
        # A few rows may fit exactly by chance, but many cannot.
        middle, spread = _middle_and_spread(y, weights)
        return max(spread * max(0.3 ** max(total - 1, 1), 1e-9), 1e-13 * abs(middle))

    def start(self, y: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        start = np.zeros((4, len(y)))
        start[CENTRE], start[LOG_NOISE] = y, math.log(_middle_and_spread(y - offsets, weights)[1])
        return start

    def hold_back(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        np.clip(new[LOG_NOISE], old[LOG_NOISE] - 2, old[LOG_NOISE] + 2, out=new[LOG_NOISE])

    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        (centre, variance, log_noise, doubt), (tails, usual) = predictors, common
        scale = np.exp(np.minimum(log_noise, 300)) / (1 + tails)
        # The curve rests on the noise where the rows were, however unsure it is elsewhere.
        shared = np.minimum(doubt, usual)
        own = np.subtract(doubt, shared, out=np.zeros_like(doubt), where=noise & (doubt > shared))
        return predictive.numbers(centre, variance, noise * scale, (shared, own), noise * tails)


class Student(Normal):
    code = families.STUDENT
    # Under 2 degrees of freedom, the noise would have no standard deviation.
    shapes = (1e-3, 1 / 4, 1 / 2.2)

    def log_likelihoods(self, y: np.ndarray, predictors: np.ndarray, shape: Shape) -> np.ndarray:
        misses = np.sqrt((y - predictors[CENTRE]) ** 2 + predictors[VARIANCE] + shape.floor**2)
        noise = np.exp(np.clip(predictors[LOG_NOISE], -300, 300))
        return np.array(
            [
                families.Student(1 / tails).logpdf(misses, np.zeros(()), noise * std_ratio(tails))
                for tails in shape.value * np.exp(SHAPE_STEPS)
            ]
        )

    def log_prior(self, shapes: np.ndarray) -> np.ndarray:
        # The degrees of freedom are gamma, with a mean of 20 (Juárez and Steel 2010).
        return -2 * np.log(shapes) - 0.1 / shapes


def std_ratio(tails: float) -> float:
    """The noise's standard deviation, over the exponential of its predictor."""
    return 1 / ((1 + tails) * math.sqrt(1 - 2 * tails))


def _middle_and_spread(y: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The median and the typical distance from it, which outliers do not move. It is never 0."""

    def median(values: np.ndarray, weights: np.ndarray) -> float:
        order = np.argsort(values)
        below = np.cumsum(weights[order])
        return float(values[order[np.searchsorted(below, 0.500001 * below[-1])]])

    middle = median(y, weights)
    if not (apart := y != middle).any():
        return middle, abs(middle) or 1.0
    return middle, median(np.abs(y - middle)[apart], weights[apart])


LIKELIHOODS: dict[str, Likelihood] = {
    "bernoulli": Bernoulli(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "student": Student(),
    "normal": Normal(),
}
_OTHER_NAMES = {
    "binomial": "bernoulli",
    "logistic": "bernoulli",
    "gaussian": "normal",
    "t": "student",
}


def likelihood_named(name: Any) -> Likelihood:
    if isinstance(name, str) and name in LIKELIHOODS:
        return LIKELIHOODS[name]
    meant = _OTHER_NAMES.get(str(name).lower(), str(name))
    hint = (
        " For a function of your own, use Grid."
        if callable(name)
        else suggestion(meant, LIKELIHOODS)
    )
    raise SettingError(
        f"likelihood is one of {', '.join(map(repr, LIKELIHOODS))}; got {name!r:.80}.{hint}"
    )
