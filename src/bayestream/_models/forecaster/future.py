"""The times that a forecast is for."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._core.arguments import checked_count
from bayestream._core.errors import DataError, SettingError, setting
from bayestream._models.forecaster.buffering import BufferedPanel
from bayestream._models.forecaster.frequency import DAY
from bayestream._models.forecaster.observations import Times
from bayestream._models.forecaster.resampling import labels_of

if TYPE_CHECKING:
    import pandas as pd

MOST_FUTURE_ROWS = 10_000_000


def times_after(panel: BufferedPanel, slots: np.ndarray, steps: Any, origin: Any) -> "pd.DataFrame":
    """A data frame of the next times of each of these series in turn."""
    import pandas as pd

    calendar, time = panel.calendar, panel.settings.time
    checked_count("The horizon", steps, "steps", least=1)
    if not (isinstance(origin, str) and origin in ("own", "latest")):
        raise SettingError(f'origin must be "own" or "latest"; got {origin!r:.80}.')
    if not panel.count:
        raise DataError("The model has learned no rows, so it has no time to go on from.")
    if not panel.knows_step:
        cause = "the step cannot be told from one time."
        raise DataError(f"{cause} Learn more rows, or give {setting('every')}.", time)
    most = min(calendar.longest_horizon, MOST_FUTURE_ROWS // len(slots))
    if int(steps) > most:
        raise SettingError(
            f"The horizon is {steps:,} steps of {calendar.step.every}, and the limit for "
            f"{len(slots):,} series is {most:,}."
        )
    ticks = _next_times(panel, int(steps), after_latest=origin == "latest")
    return pd.DataFrame({time: calendar.as_index(ticks[slots].ravel())})


def _next_times(panel: BufferedPanel, steps: int, after_latest: bool) -> np.ndarray:
    """Each series' next times: after its own last row, or after the latest of any series."""
    index, fills = panel.index.after(panel.held.by_time()), panel.settings.fills_zeros
    ahead = np.tile(np.arange(1.0, steps + 1), (panel.count, 1))
    if after_latest or fills:
        ahead += index.steps_until(np.array([panel.latest]))[:, None]
    ticks = index.later(np.arange(panel.count)[:, None], index.latest[:, None], ahead)
    if not fills:
        index.skip_closed(ticks)
    step, _, zone = panel.calendar
    if step.length < DAY and step.slack:
        # Such steps are elapsed time, but combined ones follow the clocks when they change.
        late = ticks.ravel() + step.slack
        if ((labels := labels_of(panel, Times(late, True, zone))) != late).any():
            return labels.reshape(ticks.shape)
    return ticks
