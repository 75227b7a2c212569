"""Intermittent demand: a quasi-Poisson model, in which a row's variance is its mean times a
dispersion.

The mean is the filters' on the raw scale, averaged with exponential `smoothing`. The dispersion is
the variance of the same average over the series' recent mean, so an item that sells less than it
did has less noise too.

A few sales say little of either, so for counts both have a conjugate prior.
"""

import math

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels import smoothing
from bayestream._models.forecaster.kernels.averaging import INTERMITTENT_DEGREES, usual_size
from bayestream._models.forecaster.kernels.layout import RAW, Plan, Scratch

# The most dispersion, in usual sales. With more, nearly all of the distribution would be at 0.
_MOST_DISPERSION = 10.0
# The prior of a count's mean, which is worth one row; and that of its dispersion.
_PRIOR_MEAN, _PRIOR_DISPERSION = 1.0, 1.5
# An item that has never sold may not be on sale.
_CHANCE_OF_LAUNCH = 0.5
# However long the run of zeros, a row's mean is at least this share of the series' own. Its
# standard deviation is more, so that the band still holds 0.
_LEAST_MEAN, _LEAST_STD = 0.01, 0.02
# A series may have stopped once a lull is this many times as long as it has given reason to expect.
# Each such length after that halves the chance that it goes on, down to the second number.
PATIENCE, _LEAST_CHANCE = 3.0, 1e-6
# A row is near the floor while its mean is within so many deviations of it.
NEAR = 5.0
# Counts are steadier than Poisson's if so many rows show a dispersion under this, at such a mean.
_ROWS_TO_TELL, _STEADY, _LEAST_STEADY_MEAN = 12, 0.55, 0.3


@inlined
def _sales(series: np.ndarray) -> float:
    """The discounted number of rows above the floor."""
    return float(max(series[at.LASTING_ROWS] - series[at.LASTING_ZEROS], 0.0))


@inlined
def _with_prior(series: np.ndarray, mean: float) -> float:
    """The prior only raises a mean, as it says nothing of how large counts may be."""
    if not series[at.FRACTIONAL]:
        prior = _PRIOR_MEAN * (1.0 if series[at.LASTING_SIZE] else _CHANCE_OF_LAUNCH)
        mean += max(prior - mean, 0.0) / (series[at.LASTING_ROWS] + 1)
    return max(mean, _LEAST_MEAN * usual_size(series), 1e-50)


@inlined
def _unless_stopped(series: np.ndarray, mean: float, variance: float) -> tuple[float, float]:
    """The moments of a mixture: the series goes on as forecast, or it stays as in its lull.

    The filters alone would keep a discontinued item's seasons and noise for years.
    """
    between_sales = series[at.LASTING_ROWS] / max(_sales(series), 1.0)
    lengths = series[at.LULL] / max(series[at.LONGEST_LULL] + 1, between_sales)
    if lengths <= PATIENCE:
        return mean, variance
    chance = max(0.5 ** (lengths - PATIENCE), _LEAST_CHANCE)
    trickle = series[at.LULL_SIZE]
    # A trickle has the variance of a geometric count, or of an exponential amount.
    within = chance * variance + (1 - chance) * trickle * (trickle + (not series[at.FRACTIONAL]))
    between = chance * (1 - chance) * (mean - trickle) ** 2
    return chance * mean + (1 - chance) * trickle, within + between


@routine
def adjust(
    plan: Plan,
    series: np.ndarray,
    record: np.ndarray,
    inputs: np.ndarray,
    steps: int,
    noise: float,
    plain: float,
    scratch: Scratch,
    out: np.ndarray,
) -> bool:
    """Make the raw scale's forecast an intermittent one, and say so, if it is near the floor.

    `plain` is the weight of the candidates without seasons.
    """
    is_count, usual = not series[at.FRACTIONAL], usual_size(series)
    mean, variance, share = smoothing.averaged(
        plan, series, record, inputs, steps, noise, plain, scratch, out
    )
    mean = _with_prior(series, mean)
    recent = _with_prior(series, series[at.RECENT_SIZE] / at.recent_rows(series))
    dispersion = variance / recent
    # Only the filters can take over a row that is clear of the floor, so their errors count too.
    # And the curve is near the floor wherever its rows are.
    of_filters = out[at.SPREAD + RAW] * out[at.FORECAST_UNIT] ** 2
    if not noise:
        of_filters = record[at.FILTER_LOSS] / smoothing.rows_scored(record)
    widest = max(dispersion, of_filters / recent)
    is_steady = is_count and noise > 0 and widest < _STEADY
    if is_count and noise > 0:
        prior_sales = plan.constants.dispersion_sales
        prior_share = prior_sales / (prior_sales + _sales(series) or 1.0)
        dispersion += prior_share * (_PRIOR_DISPERSION - dispersion)
    sale = mean * series[at.LASTING_ROWS] / max(_sales(series), 1.0)
    sale = max(sale, math.exp(record[at.LOG_MEAN]))
    variance = max(min(dispersion, _MOST_DISPERSION * sale) * mean, (_LEAST_STD * usual) ** 2)
    # If the filters still expect an ordinary row, an input such as a closure explains the lull.
    if not smoothing.has_inputs(plan) or mean < usual / 2:
        mean, variance = _unless_stopped(series, mean, variance)
    is_clear = mean**2 > NEAR**2 * max(variance, widest * mean)
    is_clear |= is_steady and mean > _LEAST_STEADY_MEAN
    # The filters cannot take over a row whose mean rests on an index.
    is_clear &= abs(out[at.INDEX_EFFECTS]) + abs(out[at.INDEX_EFFECTS + 1]) < mean / NEAR
    if is_clear and usual > 0 and (series[at.SEEN] > _ROWS_TO_TELL or not is_count):
        out[at.INDEX_EFFECTS] = out[at.INDEX_EFFECTS + 1] = 0.0
        return False
    out[at.LOCATION + RAW], out[at.SPREAD + RAW] = mean, max(math.sqrt(variance), mean / NEAR)
    # The row has its own tails, so the scores that join such rows into paths need none.
    out[at.FAMILY], out[at.DEGREES] = at.INTERMITTENT, INTERMITTENT_DEGREES
    out[at.SMOOTHING_SHARE] = share
    out[at.DISAGREEMENT] *= 1 - share
    return True
