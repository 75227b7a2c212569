"""A whole table laid out on its steps, so that a back-test can cut it at any of them."""

import numpy as np

from bayestream._formula.rows import Rows
from bayestream._models.forecaster.buffering import BufferedPanel
from bayestream._models.forecaster.observations import Observations, Times, ends_of, observations_of
from bayestream._models.forecaster.resampling import Resampled
from bayestream._models.forecaster.time_index import BLANK, Calendar, TimeIndex
from bayestream._models.forecaster.zero_filling import Gaps, absent_steps


def laid_out(
    panel: BufferedPanel, steps: Resampled, rows: Rows, series: np.ndarray
) -> tuple[Resampled, np.ndarray, tuple[float, ...]]:
    """The table with the zeros that it implies, each row's step in its series, and the seasons.

    Args:
        panel: The model's.
        steps: The table.
        rows: The same, as the formula reads it.
        series: Whose each of the caller's rows is, or -1.
    """
    design, settings, calendar = rows.design, panel.settings, panel.calendar
    observations = observations_of(rows, series[steps.rows], settings, learning=True)
    times = Times.of(design, steps.table)
    if panel.opening is not None and len(observations.ticks):
        given = observations, times._replace(ticks=observations.ticks)
        calendar, _ = BufferedPanel(settings, design).inferred_calendar(*given)
    if settings.fills_zeros and observations.weights.any():
        steps = steps.with_zeros(design, times, *_zeros(observations, calendar, panel.left_out))
    # With no rows to go by, there is no step to count in.
    owners = np.where(panel.count or len(observations.ticks), series[steps.rows], -1)
    positions = _positions(Times.of(design, steps.table).ticks, owners, calendar)
    return steps, positions, settings.seasons_at(calendar.step)


def _zeros(
    rows: Observations, calendar: Calendar, left_out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The steps that a table implies are zeros: the place of the row before each, and its time."""
    learned, count = rows.to_learn().by_time(), rows.owners.max() + 1
    counts, ends = np.bincount(learned.owners, minlength=count), ends_of(learned.owners)
    index = TimeIndex(calendar, np.tile(BLANK, (count, 1)), counts).after(learned)
    lengths = calendar.positions(np.roll(learned.ticks, -1), learned.ticks) - 1
    lengths[ends] = index.take(learned.owners[ends]).steps_until(learned.ticks.max(keepdims=True))
    # A gap that cannot be gets no zeros, and learning the rows will refuse it.
    lengths *= (lengths > 0) & (lengths < calendar.longest_gap)
    gaps = Gaps(learned.owners, learned.ticks, learned.inputs, lengths)
    which, ticks = absent_steps(gaps, index, rows.take(rows.weights == 0), left_out)
    return learned.places[which], ticks


def _positions(ticks: np.ndarray, owners: np.ndarray, calendar: Calendar) -> np.ndarray:
    """Each time's step, counted from the first of its series; NaN if it has no series."""
    positions, rows = np.full(len(ticks), np.nan), np.flatnonzero((owners >= 0) & ~np.isnan(ticks))
    origins = np.full(owners.max(initial=0) + 1, np.inf)
    np.minimum.at(origins, owners[rows], ticks[rows])
    positions[rows] = calendar.positions(ticks[rows], origins[owners[rows]])
    return positions
