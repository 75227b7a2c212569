"""What a family declares. Each has one class, which `GLM`, `Grid` and the forecaster all use."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayestream._distributions.families.sockets import Nuisance, Support
from bayestream._distributions.predictive import OneRow, Predictive

# The steps in the log of a shape, for its derivatives by differences.
SHAPE_STEPS = np.array([-0.05, 0.0, 0.05])
# With each row to spare, the fit that chance may give is closer by this factor.
BY_CHANCE = 0.3


class Sample(NamedTuple):
    """The rows of a fit, from which a family takes its starting values and its limits.

    Attributes:
        y: Their targets.
        offsets: What is added to their linear predictors.
        weights: How many rows each stands for.
        spare: How many more rows there have been than there are columns.
    """

    y: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray
    spare: int


class Family(ABC):
    """The distribution of a target, given a linear predictor and a noise.

    Methods work element by element. For a number, `noise` is a standard deviation; under a log
    link it is a coefficient of variation. Arrays of `predictors` have a column for each row, laid
    out as in `sockets`.

    Attributes:
        name: What users call it.
        outcome: The sort of thing that it predicts, as hosts know it.
        support: What a target may be.
        targets: That in words.
        site: Its plug-in for a GLM's kernels, if a GLM can have it; see `sockets`.
        log_density: The same for a grid's.
        degrees: The degrees of freedom, where there are any.
        has_noise: Whether a GLM has a second predictor, for the log of the noise.
        is_canonical: Whether the link is canonical and there is nothing else to learn, so that
            IRLS is Newton's method.
        shapes: The least, the first and the greatest value of its shape; all 0 if it has none.
        ratio: What the exponential of a coefficient is, if anything.
    """

    name: ClassVar[str]
    outcome: ClassVar[str]
    support: ClassVar[Support]
    targets: ClassVar[str]
    site: ClassVar[Any] = None
    log_density: ClassVar[Any] = None
    degrees = math.inf
    has_noise: ClassVar[bool] = False
    is_canonical: ClassVar[bool] = False
    shapes: ClassVar[tuple[float, float, float]] = (0.0, 0.0, 0.0)
    ratio: ClassVar[str | None] = None

    # The distribution.

    def allows(self, y: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        lowest, highest, is_whole = self.support
        inside = (y >= lowest) & (y <= highest) & np.isfinite(y)
        return inside & (y == np.floor(y)) if is_whole else inside

    @abstractmethod
    def link(self, mean: np.ndarray) -> np.ndarray: ...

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

    def distance(self, predictor: np.ndarray, noise: Any) -> np.ndarray:
        """The predictor, on a scale where a step of 1 moves the target by about its spread."""
        return predictor / noise

    # Fitting a GLM.

    @property
    def may_separate(self) -> bool:
        """Whether a target can be at the link's infinity, and draw a coefficient after it."""
        return self.support.lowest == 0

    @abstractmethod
    def initial_predictors(self, sample: Sample) -> np.ndarray:
        """The starting values of IRLS."""

    @abstractmethod
    def limit_step(self, y: np.ndarray, old: np.ndarray, new: np.ndarray) -> None:
        """Shorten, in place, each step that goes past where its quadratic can be trusted."""

    def floor(self, sample: Sample) -> float:
        """The least noise to believe in. A few rows may fit exactly by chance, but many cannot."""
        return 0.0

    def with_half_events(
        self, y: np.ndarray, weights: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Targets and weights with these shares of Jeffreys's pseudo-observation added."""
        return y, weights

    def leverages(self, per_weight: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For Firth's correction: the rows' leverages, from those for a weight of 1."""
        return weights * per_weight

    def largest_shape(self, sample: Sample) -> float:
        return self.shapes[2]

    def shape_log_likelihoods(
        self, y: np.ndarray, predictors: np.ndarray, nuisance: Nuisance
    ) -> np.ndarray:
        """Each row's, at each of `SHAPE_STEPS` from the shape."""
        raise NotImplementedError

    def shape_log_prior(self, shapes: np.ndarray) -> np.ndarray:
        """The density of the log of the shape."""
        raise NotImplementedError

    # What a fitted GLM says.

    def parameters(self, nuisance: Nuisance, log_noise: float) -> dict[str, float]:
        """The nuisance parameters, under the names that a posterior shows."""
        return {}

    def misfit(self, sample: Sample) -> str | None:
        """Why it is the wrong family for these targets, if that is plain."""
        return None

    @abstractmethod
    def predict(self, predictors: np.ndarray, common: Any, noise: bool) -> Predictive:
        """The distribution of an outcome, or else of its mean.

        `common` is a fit's shape, the mean variance of its log noise, and its reference: three
        numbers, or three for each row.
        """

    def predict_one(self, predictors: Sequence[float], common: Any, noise: bool) -> Predictive:
        return OneRow(self.table_of_one(predictors, common, noise))

    def table_of_one(self, predictors: Sequence[float], common: Any, noise: bool) -> Predictive:
        moments = np.array(predictors[: 2 + 2 * self.has_noise])
        return self.predict(moments[:, None], common, noise)

    def with_reported_variance(
        self, predictors: np.ndarray, variances: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """For `predict`, if what hosts report of an outcome is its mean's own distribution."""
        return predictors


def chance_fit(spare: int) -> float:
    """The share of their spread to which rows may be fitted by chance, with so many to spare."""
    return float(max(BY_CHANCE ** max(spare, 1), 1e-9))
