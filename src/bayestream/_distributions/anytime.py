"""Intervals that hold at every look at once: confidence sequences.

The test of an effect by its t-statistic, with a Normal mixture over the alternatives, is a
martingale under the truth. By Ville's inequality it ever passes 1/α with a chance of at most α.
Inverting it gives

    estimate ± scale × √(ν (1 − c) / (c − r)),
    where r = g / (g + n) and c = (α² r)^(1 / (ν + 1)),

for n rows and ν degrees of freedom, which is infinite while c ≤ r. See Lindon, Ham, Tingley and
Bojinov (2022), "Anytime-valid linear models and regression adjusted causal inference in randomized
experiments".
"""

import math
from typing import Any

import numpy as np

from bayestream._core.errors import SettingError
from bayestream._distributions.predictive import check_level
from bayestream._distributions.student import StudentT

# g: the mixture is as wide as what this many rows would leave unknown. The interval is then 1.7
# times the usual one at 2,000 rows, and 2.1 times at a million. A larger g would be a little
# narrower there, but would rely on the information growing in step with the rows.
_MIXTURE_ROWS = 10.0
# Degrees of freedom that are as good as infinitely many.
_MANY_DEGREES = 1e12


def confidence_sequence(estimate: StudentT, rows: float | None, level: float) -> tuple[Any, Any]:
    """Its two ends after so many rows; `rows` is None for a model that forgets them."""
    if rows is None:
        raise SettingError(
            "A model that forgets has no interval that holds at every look: its evidence never "
            "adds up, so sooner or later any interval misses."
        )
    degrees = np.minimum(estimate.degrees_of_freedom, _MANY_DEGREES)
    share = _MIXTURE_ROWS / (_MIXTURE_ROWS + rows)
    logarithm = (2 * math.log(2 * check_level(level)) + math.log(share)) / (degrees + 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        squares = -degrees * np.expm1(logarithm) / (np.exp(logarithm) - share)
        reach = np.where(squares > 0, np.sqrt(squares), math.inf) * estimate.scale
    reach = np.where(estimate.scale == 0, 0.0, reach)
    return estimate.mean - reach, estimate.mean + reach


class Difference(StudentT):
    """One effect, as plain floats. `rows` is None if the model forgets them."""

    __slots__ = ("_rows",)

    def __init__(self, mean: float, scale: float, degrees: float, rows: float | None) -> None:
        super().__init__(mean, scale, degrees)
        self._rows = rows

    def interval(self, level: float = 0.95, *, anytime: bool = False) -> tuple[Any, Any]:
        """The central interval. With `anytime`, one that holds however often you look."""
        if not anytime:
            return super().interval(level)
        lower, upper = confidence_sequence(self, self._rows, level)
        return float(lower), float(upper)
