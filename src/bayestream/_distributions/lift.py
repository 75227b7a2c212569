"""The distribution of a lift, a / b − 1, by Fieller's theorem.

If the lift were δ above its estimate, a − (1 + estimate + δ) b would be 0 but for its error. In
units of b, that gives the t-statistic

    t(δ) = δ / √(s² + 2cδ + vδ²),

where s is the delta method's scale and v the squared relative error of b. The cdf is that of t(δ),
so a lift's interval leaves out 0 just when the difference's does. |t| is held to its limit, 1 / √v:
an interval that needs more is infinite, since b may then be 0. See Fieller (1954), "Some problems
in interval estimation".
"""

import math
from typing import Any

import numpy as np

from bayestream._distributions.anytime import Difference
from bayestream._distributions.student import StudentT


class Lift(Difference):
    """`std` is the delta method's."""

    __slots__ = ("_c", "_v")

    def __init__(self, estimate: StudentT, c: float, v: float, rows: float | None) -> None:
        super().__init__(estimate.mean, estimate.scale, estimate.degrees_of_freedom, rows)
        self._c, self._v = c, v

    def interval(self, level: float = 0.95, *, anytime: bool = False) -> tuple[Any, Any]:
        """The central interval. With `anytime`, one that holds however often you look."""
        standard = Difference(0.0, 1.0, self.degrees_of_freedom, self._rows)
        t = np.array(standard.interval(level, anytime=anytime))
        lower, upper = self._from_standard(t, np.array([0.0, 1.0])).tolist()
        return lower, upper

    def _from_standard(self, standard: Any, q: Any) -> Any:
        t, c = standard, self._c
        with np.errstate(all="ignore"):
            room = 1 - t * t * self._v
            shift = t * (t * c + np.sqrt(np.square(t * c) + room * self.scale**2)) / room
        return self.mean + np.where(room > 0, shift, np.copysign(math.inf, q - 0.5))

    def _variance(self, shift: np.ndarray) -> np.ndarray:
        return np.asarray(self.scale**2 + shift * (2 * self._c + shift * self._v))

    def _standardised(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            shift, limit = y - self.mean, 1 / np.sqrt(self._v)
            t = np.where(np.isinf(shift), shift, shift / np.sqrt(self._variance(shift)))
        return np.clip(np.where(shift == 0, 0.0, t), -limit, limit)

    def _logpdf(self, y: np.ndarray) -> Any:
        shift = y - self.mean
        with np.errstate(all="ignore"):
            variance = self._variance(shift)
            slope = (self.scale**2 + shift * self._c) / variance**1.5
            density = super()._logpdf(y) + np.log(slope * self.scale)
        return np.where(shift * shift * self._v >= variance, -math.inf, density)

    def _sample(self, n: int, generator: np.random.Generator) -> np.ndarray:
        return np.asarray(self._quantile(generator.random(n)))
