"""The times that a forecast is for."""

from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._core.errors import DataError, SettingError, setting
from bayestream._models.forecaster.clocks import LONGEST_HORIZON_YEARS
from bayestream._models.forecaster.timeline import Timeline

if TYPE_CHECKING:
    import pandas as pd

MOST_FUTURE_ROWS = 10_000_000


def times_after(panel: Timeline, slots: np.ndarray, steps: Any, origin: Any) -> "pd.DataFrame":
    """A data frame of the next times of each of these series in turn."""
    import pandas as pd

    calendar, time = panel.calendar, panel.settings.time
    if isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1:
        raise SettingError(f"The horizon is a whole number of steps, from 1; got {steps!r:.80}.")
    if not (isinstance(origin, str) and origin in ("own", "latest")):
        raise SettingError(f'origin must be "own" or "latest"; got {origin!r:.80}.')
    if calendar is None or not panel.count:
        raise DataError("The model has learned no rows, so it has no time to go on from.")
    if not panel.knows_step:
        cause = "the step cannot be told from one time."
        raise DataError(f"{cause} Learn more rows, or give {setting('every')}.", time)
    most = min(calendar.most_steps(LONGEST_HORIZON_YEARS), MOST_FUTURE_ROWS // len(slots))
    if int(steps) > most:
        raise SettingError(
            f"The horizon is {steps:,} steps of {calendar.step.every}, and the limit for "
            f"{len(slots):,} series is {most:,}."
        )
    ticks = panel.next_times(int(steps), after_latest=origin == "latest")
    return pd.DataFrame({time: calendar.as_index(ticks[slots].ravel())})
