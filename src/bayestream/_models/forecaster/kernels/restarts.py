"""When a series' filters start again, as what they have learned could only mislead them."""

import numpy as np

from bayestream._jit.compiler import inlined, routine
from bayestream._jit.vectors import broadcast, total
from bayestream._models.forecaster.kernels import averaging, intermittent
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.kernels.layout import Plan, get

# The first rows set the noise, so nothing can tell an outlier among them until others have come. If
# one then lies this many of the others' ranges away, the filters start again.
_FIRST_ROWS, _NEXT_ROWS, _FALSE_START = 3, 5, 15.0
# They also do after so many rows under this share of the old size, whose noise would drown them.
_COLLAPSED_ROWS, _COLLAPSE = 28, 0.01
# And they do if the level's variance passes this.
_DIVERGED = 1e12


@routine
def _started_falsely(series: np.ndarray, value: float) -> bool:
    """Note one of the opening values. At the last, says whether one of the first was wild."""
    seen, extremes = series[at.SEEN], series[at.EXTREMES :]
    pair, is_new = 2 * (seen >= _FIRST_ROWS), seen == 0 or seen == _FIRST_ROWS
    extremes[pair] = value if is_new else min(extremes[pair], value)
    extremes[pair + 1] = value if is_new else max(extremes[pair + 1], value)
    low, high = extremes[2], extremes[3]
    # Among zeros, a large value is a slow seller's sale.
    if seen < _FIRST_ROWS + _NEXT_ROWS - 1 or low == 0 or high == 0:
        return False
    distance = max(low - extremes[0], extremes[1] - high)
    return bool(distance > _FALSE_START * (high - low or 0.1 * abs(high)))


@routine
def _has_collapsed(series: np.ndarray, record: np.ndarray) -> bool:
    lull, size = series[at.LULL], series[at.LULL_SIZE]
    is_long = lull >= max(_COLLAPSED_ROWS, intermittent.PATIENCE * series[at.LONGEST_LULL])
    # A series that comes back to its old low has an off season, which it must stay to learn.
    is_new = record[at.COLLAPSED_TO] == 0 or size < at.QUIET * record[at.COLLAPSED_TO]
    if is_long and is_new and 0 < size < _COLLAPSE * averaging.usual_size(series):
        record[at.COLLAPSED_TO] = size
        return True
    return False


@inlined
def _has_diverged(plan: Plan, series: np.ndarray) -> bool:
    """Rows that differ by many orders of magnitude can leave a covariance without its digits."""
    sizes = broadcast(0.0)
    for group in range(len(plan.sizes)):
        variance = get(series[plan.starts[group] :], at.covariance_row(plan.sizes[group], at.LEVEL))
        sizes += variance * variance
    return not total(sizes) < _DIVERGED**2


@inlined
def start_again_if_due(
    plan: Plan, copies: np.ndarray, record: np.ndarray, value: float, is_due: bool
) -> None:
    """Before the filters learn a value. `is_due` says that the caller has a reason of its own."""
    series = copies[0]
    is_due |= series[at.SEEN] < _FIRST_ROWS + _NEXT_ROWS and _started_falsely(series, value)
    if is_due or _has_collapsed(series, record) or _has_diverged(plan, series):
        for number in range(at.UNIT, copies.shape[1]):
            copies[0, number] = copies[-1, number] = 0.0
        for number in range(at.SMOOTHED, plan.sections.cycles):
            record[number] = 0.0
        _started_falsely(series, value)
