"""Whether an export of transactions starts or ends partway through a step.

That shows in the *arrivals*: a histogram of when in their steps the rows have come.
"""

import numpy as np

from bayestream._core.warning import warn
from bayestream._models.forecaster.frequency import DAY, weekday
from bayestream._models.forecaster.time_index import Calendar

# When in their steps rows have come is counted in so many bins: a week's hours.
_BINS = 168
# The shape of those counts: by day of the week, from the step's start and from its end, and for all
# rows and for each step's outermost.
ARRIVALS = 7, 2, 2, _BINS
_START, _END = range(2)
# A step is partial if the part that it lacks has had this share of all rows; if fewer than the
# second share of steps have lacked as much; and if that part has so many rows in a usual step, as
# chance would leave it empty in 1% of first steps and 8% of last ones.
_LACKING_SHARE, _RARE, _USUAL_ROWS = 0.02, 0.1, (4.6, 2.5)
# A day is compared with its own day of the week once there have been so many.
_WEEKS_TO_TELL = 3


def partial_steps(
    arrivals: np.ndarray, calendar: Calendar, ticks: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find whether an export starts or ends partway through a step, and warn if it does.

    Args:
        arrivals: When in their steps earlier rows came, of the shape `ARRIVALS`.
        calendar: The steps'.
        ticks: The rows' times.
        labels: The starts of their steps.

    Returns:
        The labels of the partial steps, and the arrivals with the other steps' counted.
    """
    starts, which = np.unique(labels, return_inverse=True)
    length = calendar.step.length
    ends = calendar.floor(starts + 1.5 * length) if length >= DAY else starts + length
    wall = calendar.wall(ticks) if length >= DAY else ticks
    bounds = [calendar.wall(one) if length >= DAY else one for one in (starts, ends)]
    distances = np.array([wall - bounds[_START][which], bounds[_END][which] - wall])
    bins = (distances * _BINS / length).clip(0, _BINS - 1).astype(np.intp)
    outermost = np.full((2, len(starts)), _BINS)
    for side in (_START, _END):
        np.minimum.at(outermost[side], which, bins[side])
    is_daily = calendar.step.is_dated and length == DAY
    days = weekday(bounds[_START]) if is_daily else np.zeros(len(starts), dtype=np.intp)

    def with_steps(chosen: np.ndarray) -> np.ndarray:
        counts = arrivals.copy()
        for side in (_START, _END):
            np.add.at(counts, (days[which][chosen[which]], side, 0, bins[side, chosen[which]]), 1)
            np.add.at(counts, (days[chosen], side, 1, outermost[side, chosen]), 1)
        return counts

    is_whole = np.ones(len(starts), dtype=bool)
    others = with_steps((starts != starts[0]) & (starts != starts[-1]))
    for side, step, verb, pick in ((_END, -1, "end", np.max), (_START, 0, "start", np.min)):
        same_day = others[days[step], side]
        usual = same_day if same_day[1].sum() >= _WEEKS_TO_TELL else others[:, side].sum(axis=0)
        if is_whole[step] and _is_cut_short(usual, outermost[side, step], _USUAL_ROWS[side]):
            is_whole[step] = False
            warn(
                f"The rows {verb} at {calendar.text(pick(ticks))}, partway through the step of "
                f"{calendar.text(starts[step])}. That step is left out, as its sum would look like "
                "a slump." + " Give all its rows next time." * (side == _END)
            )
    return starts[~is_whole], with_steps(is_whole)


def _is_cut_short(counts: np.ndarray, outermost: int, usual_rows: float) -> bool:
    """Whether other steps have had rows nearer to their edge than this bin."""
    (rows, steps), (beyond, steps_beyond) = counts.sum(axis=1), counts[:, :outermost].sum(axis=1)
    is_large = beyond > max(_LACKING_SHARE * rows, usual_rows * steps)
    return bool(is_large and steps - steps_beyond < _RARE * steps)
