"""What families with a link share."""

import math
from typing import Any

import numpy as np

from bayestream._distributions.families.base import Family, Sample
from bayestream._distributions.families.sockets import CENTRE, VARIANCE

# A mean is held under e to this power, so that a cell of no weight adds 0 and not NaN.
_LARGEST_LOG_MEAN = 700.0


class Linked(Family):
    """The mean is a curved function of the predictor. The default is the log link."""

    def link(self, mean: np.ndarray) -> np.ndarray:
        return np.log(mean)

    def mean(self, predictor: np.ndarray) -> np.ndarray:
        return np.exp(np.minimum(predictor, _LARGEST_LOG_MEAN))

    def mean_over(self, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """The mean's own mean, where the predictor is a Normal whose spread may be infinite."""
        return self.mean(centre + np.where(np.isinf(spread), 0.0, spread**2 / 2))

    def std_over(self, centre: np.ndarray, spread: np.ndarray) -> np.ndarray:
        """Its standard deviation."""
        return self.mean_over(centre, spread) * np.sqrt(np.expm1(spread**2))

    def derivatives(
        self, y: np.ndarray, predictor: np.ndarray, noise: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """The score and the observed information, here for a canonical link."""
        return y - self.mean(predictor), self.variance(predictor, noise)


def expected_at_one_rate(sample: Sample, extra: float) -> np.ndarray:
    """Each row's mean if all had one rate for their exposure, with an extra amount among them."""
    exposures = np.exp(np.maximum(sample.offsets - sample.offsets.max(), -200))
    return exposures * (sample.weights @ sample.y + extra) / (sample.weights @ exposures)


def limit_log_step(
    y: np.ndarray, likeliest: np.ndarray, old: np.ndarray, new: np.ndarray, of_variance: float
) -> None:
    """A log mean may go freely towards `likeliest`, but only a little past it, or upwards.

    It is the centre plus this multiple of the variance.
    """
    before = old[CENTRE] + of_variance * old[VARIANCE]
    highest = np.maximum(np.minimum(before + 2, likeliest + 2), before + 1)
    lowest = np.where(y == 0, -math.inf, np.minimum(before, likeliest) - 3)
    shift = of_variance * new[VARIANCE]
    np.clip(new[CENTRE], lowest - shift, highest - shift, out=new[CENTRE])
