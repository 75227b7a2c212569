"""`Forecaster`: reads rows and times, and hands them to a panel of filters."""

import datetime as dt
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._core.container import Arrays, require
from bayestream._core.errors import DataError, FormulaError, SettingError
from bayestream._formula import values
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.formula import completed
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table, as_table
from bayestream._models.description import Description, Timetable
from bayestream._models.forecaster import clocks as clock
from bayestream._models.forecaster import parts, saving
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.panel import Panel
from bayestream._models.forecaster.plan import harmonics_of, tabled_seasons
from bayestream._models.forecaster.predictive import Forecast
from bayestream._models.forecaster.reading import (
    check_inputs,
    inputs_in,
    is_dated,
    places_in,
    readings_of,
    zone_of,
)
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.steps import DAY
from bayestream._models.row_model import RowModel

if TYPE_CHECKING:
    import pandas as pd

    from bayestream._models.per_key.keys import Keys
    from bayestream._models.per_key.members import Members

MOST_FUTURE_ROWS = 50_000_000


class Forecaster(RowModel):
    """Forecasts a series many steps ahead, with a band that holds at each lead.

    A table is learned in time order, whatever its own. Gaps and missing targets let time pass.
    `predict` gives each row at its own time, which must be after `clock`. Its `sample` draws joint
    paths, and its `total(by=None)` is the distribution of their sum. For many series, use `PerKey`.

    Args:
        formula: The target, as in `"sales"`, or with inputs that are known ahead:
            `"sales ~ price + holiday(date, 'US')"`.
        time: A column of dates or whole numbers.
        every: The step: `"30min"`, `"1d"`, `"1w"`, `"1mo"`, `"1q"`, `"1y"` or a number. By default
            it is read from the rows.
        seasons: Their lengths in steps. By default, the day, week and year that the step
            suggests; `()` for none.
        zone: Seasons follow this wall clock. By default, the time column's own zone.
        floor: The least that the series can be, or None. `"auto"` is 0 for as long as the series
            has never been negative.
    """

    _kind = "Forecaster"

    def __init__(
        self,
        formula: str,
        *,
        time: str,
        every: str | float | dt.timedelta | None = None,
        seasons: Sequence[float] | None = None,
        zone: str | None = None,
        floor: float | str | None = "auto",
    ) -> None:
        self._given = Settings.checked(time, every, seasons, zone, floor)
        super().__init__(completed(formula), time)
        self._design.require_plain(self._kind)
        if self._design.formula.target_column in (None, time):
            raise FormulaError(
                "A forecaster's formula names a target other than its time, as in 'sales' or "
                f"'sales ~ price'; got {formula!r:.80}."
            )
        self._panel = Panel(self._given, inputs_in(self._design))
        # A `PerKey` keeps all its series in one such model.
        self._most_series = 1.0

    @property
    def clock(self) -> dt.datetime | float | None:
        """The latest time learned, in UTC if it is a date; None before any."""
        with self._lock:
            if math.isinf(latest := self._latest_time()):
                return None
            if not is_dated(self._design):
                return latest
            return values.EPOCH + dt.timedelta(milliseconds=round(latest * DAY))

    def future(self, steps: int) -> "pd.DataFrame":
        """A data frame of the next times, to fill with inputs and give to `predict`."""
        with self._lock:
            return self._future(np.arange(self._panel.count), steps)

    def forecast(
        self, steps: int, level: float = 0.95, *, quantiles: Iterable[float] = ()
    ) -> "pd.DataFrame":
        """`future` with `mean`, `std`, `lower` and `upper`, for a model with no inputs.

        Args:
            steps: How far ahead.
            level: The probability between `lower` and `upper`.
            quantiles: Each adds a column: `[0.05, 0.975]` adds `q5` and `q97_5`.
        """
        with self._lock:
            future = self.future(steps)
            return self.predict(future).table(level, quantiles=quantiles, beside=future)

    def explain(self, data: Any) -> "pd.DataFrame":
        """A data frame of `level`, `trend`, each season and each term, which sum to the mean.

        A term is measured from its value in the first row learned, or from 0 if it is a flag or a
        category. The rows are as for `predict`.
        """
        import pandas as pd

        with self._lock:
            rows = self._read(as_table(data))
            panel, outlook = self._look_ahead(rows, np.zeros(len(rows), dtype=np.intp), True)
        terms = [term for term in rows.design.terms if term.name != "Intercept"]
        names = ["level", "trend", *(f"season_{length:.5g}" for length in panel.seasons)]
        first_term = len(names)
        names += [f"{term.name} (input)" if term.name in names else term.name for term in terms]
        found = np.full((len(rows), len(names)), math.nan)
        if outlook is not None:
            inputs = np.zeros(panel.inputs, dtype=np.intp)
            for part, term in enumerate(terms, first_term):
                inputs[term.columns - rows.design.has_intercept] = part
            waves = [season for season, _, _ in harmonics_of(panel.seasons, panel.bank.harmonics)]
            states = [parts.LEVEL, parts.TREND, parts.LEVEL, *inputs]
            states += [parts.FIRST_SEASON + season for season in waves]
            tables = parts.FIRST_SEASON + np.array(tabled_seasons(panel.bank, panel.seasons), int)
            split = parts.split(outlook, np.array(states), tables, len(names))
            split[:, parts.LEVEL] = Forecast(outlook.forecasts, self._given).mean - split.sum(
                axis=1
            )
            found[outlook.places] = split
        index = data.index if isinstance(data, pd.DataFrame) else None
        return pd.DataFrame(found, index, names)

    def _future(self, slots: np.ndarray, steps: int) -> "pd.DataFrame":
        import pandas as pd

        panel, time = self._panel, self._given.time
        if isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1:
            raise SettingError(
                f"The horizon is a whole number of steps, from 1; got {steps!r:.80}."
            )
        if panel.calendar is None or not panel.count:
            raise DataError("The model has learned no rows, so it has no time to go on from.")
        if not panel.knows_step:
            cause = (
                "the step cannot be told from one time. Learn more rows, or give every (--every)."
            )
            raise DataError(cause, time)
        most = panel.calendar.most_steps(clock.LONGEST_HORIZON_YEARS)
        if steps > (most := min(most, MOST_FUTURE_ROWS // len(slots))):
            raise SettingError(
                f"The horizon is {steps:,} steps of {panel.calendar.step.every}, and the limit for "
                f"{len(slots):,} series is {most:,}."
            )
        rows = panel.states[slots, 0, at.ROWS]
        return pd.DataFrame(
            {time: panel.calendar.next_times(panel.clocks[slots], rows, int(steps))}
        )

    def _read(self, table: Table, outcome: tuple[Any, Any] | None = None) -> Rows:
        if outcome is None and table.names:
            check_inputs(self._design, table)
        return super()._read(table, outcome)

    def _teach(self, rows: Rows, owners: np.ndarray, count: int, replay: bool) -> Forecast:
        """Learn rows of the first `count` series. An owner is -1 if its series is not one."""
        readings = readings_of(rows, owners, self._given, learning=True)
        kind = is_dated(rows.design), zone_of(rows)
        places, forecasts = self._panel.learn(readings, count, *kind, replay)
        if not replay:
            return Forecast(forecasts, self._given)
        return self._forecast_of(rows, places, forecasts)

    def _teach_one(self, rows: Rows, replay: bool) -> Forecast:
        count = int(self._panel.count > 0 or ((rows.status == COMPLETE) & (rows.weights > 0)).any())
        return self._teach(rows, np.full(len(rows), count - 1), count, replay)

    def _learn(self, rows: Rows) -> None:
        self._teach_one(rows, False)

    def _replay(self, rows: Rows) -> Forecast:
        return self._teach_one(rows, True)

    def _look_ahead(
        self, rows: Rows, owners: np.ndarray, noise: bool
    ) -> tuple[Panel, Outlook | None]:
        panel = self._panel_under(self._design, rows.design)
        readings = readings_of(rows, np.where(owners < panel.count, owners, -1), self._given)
        if not len(readings.ticks):
            return panel, None
        panel = panel.ready_for(readings)
        return panel, panel.predict(readings, noise)

    def _predict_series(self, rows: Rows, owners: np.ndarray, noise: bool) -> Forecast:
        if (outlook := self._look_ahead(rows, owners, noise)[1]) is None:
            return self._forecast_of(rows, owners[:0], np.empty((0, at.FORECAST_FIELDS)))
        return self._forecast_of(rows, outlook.places, outlook.forecasts, outlook)

    def _predict(self, rows: Rows, noise: bool) -> Forecast:
        return self._predict_series(rows, np.zeros(len(rows), dtype=np.intp), noise)

    def _forecast_of(
        self, rows: Rows, places: np.ndarray, forecasts: np.ndarray, outlook: Outlook | None = None
    ) -> Forecast:
        fields = np.zeros((len(rows), at.FORECAST_FIELDS))
        fields[places], fields[rows.status == NO_INPUT] = forecasts, math.nan
        return Forecast(fields, self._given, outlook)

    def _panel_under(self, design: Design, wider: Design) -> Panel:
        places, inputs = places_in(design, wider), inputs_in(wider)
        if np.array_equal(places, np.arange(inputs)):
            return self._panel
        return self._panel.with_inputs(places, inputs)

    def _widen(self, design: Design) -> None:
        self._panel = self._panel_under(self._design, design)

    def _timetable(self, table: Table, series: np.ndarray) -> Timetable:
        rows = self._read(table)
        readings, positions = readings_of(rows, series, self._given), np.full(len(rows), math.nan)
        panel = self._panel.on_calendar_of(readings, is_dated(rows.design))
        if panel.calendar is not None:
            origins = np.full(series.max(initial=0) + 1, math.inf)
            np.minimum.at(origins, readings.owners, readings.ticks)
            found = panel.calendar.positions(readings.ticks, origins[readings.owners])
            positions[readings.places] = found
        return Timetable(positions, panel.seasons)

    def _new_members(self, keys: "Keys", min_rows: int) -> "Members[Any]":
        from bayestream._models.forecaster.keyed import Forecasters

        return Forecasters(self, keys)

    def _why_not_mergeable(self) -> str:
        return (
            "A Forecaster depends on the order of its rows, so two cannot merge. Those of "
            "different series can, in a PerKey."
        )

    def _latest_time(self) -> float:
        latest = float(self._panel.clocks[:, clock.LATEST].max(initial=-math.inf))
        return latest / DAY if is_dated(self._design) else latest

    def _settings(self) -> dict[str, Any]:
        seasons = None if self._given.seasons is None else list(self._given.seasons)
        return {"formula": self._design.text, **self._given._asdict(), "seasons": seasons}

    def _state(self) -> tuple[dict[str, Any], Arrays]:
        return saving.state_of(self._panel)

    def _set_state(self, state: Mapping[str, Any], arrays: Arrays) -> None:
        saving.restore(self._panel, state, arrays, is_dated(self._design))
        require(self._panel.count <= self._most_series, "it holds more than one series")

    def _description(self) -> Description:
        return replace(super()._description(), forecasts=True)

    def _estimates(self, level: float) -> dict[str, Any]:
        calendar, seasons = self._panel.calendar, self._panel.seasons
        if calendar is None or not self._panel.knows_step:
            return {}
        return {
            "every": calendar.step.every,
            "seasons": ", ".join(f"{length:.5g}" for length in seasons) or "none",
            "latest": calendar.text(self._panel.clocks[:, clock.LATEST].max()),
        }

    def _repr_parts(self) -> list[str]:
        calendar, found = self._panel.calendar, [f"time={self._given.time!r}"]
        if calendar is not None and self._panel.knows_step:
            seasons = ", ".join(f"{length:.5g}" for length in self._panel.seasons)
            found += [f"every={calendar.step.every!r}", f"seasons=[{seasons}]"]
        return found
