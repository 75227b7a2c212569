"""A whole table laid out on its steps, so that a back-test can cut it at any of them."""

import numpy as np

from bayestream._formula.rows import Rows
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster import schedule, zeros
from bayestream._models.forecaster.aggregation import Aggregated
from bayestream._models.forecaster.intake import Intake
from bayestream._models.forecaster.reading import Times, readings_of
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.timeline import Timeline


def laid_out(
    panel: Intake, steps: Aggregated, rows: Rows, series: np.ndarray
) -> tuple[Aggregated, np.ndarray, tuple[float, ...]]:
    """The table with the zeros that it implies, each row's step in its series, and the seasons.

    Args:
        panel: The model's.
        steps: The table.
        rows: The same, as the formula reads it.
        series: Whose each of the caller's rows is, or -1.
    """
    readings = readings_of(rows, series[steps.rows], panel.settings, learning=True)
    times = Times.of(rows.design, steps.table)
    panel = panel.on_calendar_of(readings, times._replace(ticks=readings.ticks))
    if panel.settings.fills_zeros and readings.weights.any():
        steps = steps.with_zeros(rows.design, times, *_absent_steps(panel, readings))
    positions = _positions_of(panel, Times.of(rows.design, steps.table), series[steps.rows])
    return steps, positions, panel.seasons


def _absent_steps(panel: Timeline, rows: Readings) -> tuple[np.ndarray, np.ndarray]:
    """The steps that a table implies are zeros: the place of the row before each, and its time.

    The panel is one `on_calendar_of` these rows.
    """
    assert panel.calendar is not None
    learned = schedule.by_time(rows.take(rows.weights > 0))
    clocks = np.tile(panel.blank_clock, (rows.owners.max() + 1, 1))
    counts = np.bincount(learned.owners, minlength=len(clocks))
    ends = schedule.ends_of(learned.owners)
    panel.note(clocks, learned)
    lengths = panel.calendar.positions(np.roll(learned.ticks, -1), learned.ticks) - 1
    slots, latest = learned.owners[ends], learned.ticks.max(keepdims=True)
    lengths[ends] = panel.calendar.steps_until(clocks[slots], counts[slots], latest)
    limit = panel.calendar.most_steps(clock.LONGEST_GAP_YEARS)
    # A gap that cannot be gets no zeros, and learning the rows will refuse it.
    gaps = zeros.Gaps(learned.owners, learned.ticks, lengths * ((lengths > 0) & (lengths < limit)))
    unknown = rows.take(rows.weights == 0)
    which, ticks = zeros.absent_steps(gaps, panel.calendar, clocks, counts, unknown, panel.left_out)
    return learned.places[which], ticks


def _positions_of(panel: Timeline, times: Times, series: np.ndarray) -> np.ndarray:
    """Each time's step, counted from the first of its series; NaN if it has no series."""
    positions = np.full(len(series), np.nan)
    rows = np.flatnonzero((series >= 0) & ~np.isnan(times.ticks))
    if panel.calendar is not None:
        origins = np.full(series.max(initial=0) + 1, np.inf)
        np.minimum.at(origins, series[rows], times.ticks[rows])
        positions[rows] = panel.calendar.positions(times.ticks[rows], origins[series[rows]])
    return positions
