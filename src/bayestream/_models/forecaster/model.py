"""`Forecaster`: reads rows and times, and hands them to a panel of filters."""

import datetime as dt
import math
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayestream._core import undo
from bayestream._core.container import Arrays
from bayestream._core.errors import DataError, DataWarning, FormulaError, suggestion
from bayestream._core.schema import require
from bayestream._distributions.predictive import Predictive, table_in_batches
from bayestream._formula import values
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.formula import completed
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table, as_table
from bayestream._models.description import Description, Timetable
from bayestream._models.forecaster import (
    aggregation,
    decomposition,
    future,
    regressors,
    saving,
    timetable,
)
from bayestream._models.forecaster.aggregation import Aggregated
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.panel import Panel
from bayestream._models.forecaster.predictive import Forecast
from bayestream._models.forecaster.reading import (
    Times,
    check_inputs,
    inputs_in,
    is_dated,
    places_in,
    readings_of,
)
from bayestream._models.forecaster.schedule import Readings
from bayestream._models.forecaster.settings import Settings
from bayestream._models.forecaster.steps import DAY
from bayestream._models.row_model import RowModel

if TYPE_CHECKING:
    import pandas as pd


class Forecaster(RowModel):
    """Forecasts a series many steps ahead, with a band that holds at each lead.

    A table is learned in time order, whatever its own. Gaps and missing targets let time pass.
    `predict` gives each row at its own time, which must be after `clock`. Its `sample` draws joint
    paths, and its `total(by=None)` is the distribution of their sum. For many series, use `PerKey`.

    Args:
        formula: The target, as in `"sales"`, or with inputs that are known ahead:
            `"sales ~ log(price) + s(temperature) + holiday(date, 'US')"`.
        time: A column of dates or whole numbers.
        every: The step: `"30min"`, `"1d"`, `"1w"`, `"1mo"`, `"1q"`, `"1y"` or a number. By default
            it is read from the rows.
        seasons: Their lengths in steps. By default, the day, week and year that the step
            suggests; `()` for none.
        zone: Seasons follow this wall clock. By default, the time column's own zone.
        floor: The least that the series can be, or None. `"auto"` is 0 until a value is negative,
            other than a rare refund among small counts.
        ceiling: The most that it can be, such as 100 for a percentage.
        absent: What a step with no row means: `"zero"`, that nothing happened, or `"unknown"`.
            `"auto"` is `"unknown"`, but refuses to forecast counts that clearly lack their zeros.
        combine: Joins the rows of one step, which must come in one call: `"sum"` for transactions,
            which implies `absent="zero"`; `"mean"` for readings; or `"last"` for revisions. Times
            between steps need `every`.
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
        ceiling: float | None = None,
        absent: str = "auto",
        combine: str | None = None,
    ) -> None:
        self._given = Settings.checked(time, every, seasons, zone, floor, ceiling, absent, combine)
        super().__init__(completed(formula), time)
        self._design = replace(self._design, bare_smooths=True)
        self._design.require_plain(self._kind)
        regressors.check_curves(self._design)
        if self._design.formula.target_column in (None, time):
            raise FormulaError(
                "A forecaster's formula names a target other than its time, as in 'sales' or "
                f"'sales ~ price'; got {formula!r:.80}."
            )
        self._panel = Panel(self._given, inputs_in(self._design))
        self._panel.design = self._design
        self._needs_whole_tables = self._given.combine is not None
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

    def future(self, steps: int, *, origin: str = "own") -> "pd.DataFrame":
        """A data frame of the next times, to fill with inputs and give to `predict`.

        `origin` matters only in a `PerKey`.
        """
        with self._lock:
            return self._future(np.arange(self._panel.count), steps, origin)

    def forecast(
        self,
        steps: int,
        level: float = 0.95,
        *,
        quantiles: Iterable[float] = (),
        origin: str = "own",
    ) -> "pd.DataFrame":
        """`future` with `mean`, `std`, `lower` and `upper`, for a model with no inputs.

        Args:
            steps: How far ahead.
            level: The probability between `lower` and `upper`.
            quantiles: Each adds a column: `[0.05, 0.975]` adds `q5` and `q97_5`.
            origin: As for `future`.
        """
        with self._lock:
            return table_in_batches(
                self.predict, self.future(steps, origin=origin), level, quantiles
            )

    def explain(self, data: Any) -> "pd.DataFrame":
        """A data frame of `level`, `trend`, each season and each term, which sum to the mean.

        A term is measured from 0 if it can be 0, and otherwise from its mean in the rows learned.
        Where a row may be a closure, `closed` is what that chance takes away. The rows are as for
        `predict`.
        """
        table = as_table(data)
        with self._lock:
            found = self._explain(table, np.zeros(len(table), dtype=np.intp))
        return found.set_axis(data.index) if isinstance(data, type(found)) else found

    def difference(
        self, a: Mapping[str, Any], b: Mapping[str, Any], *, relative: bool = False
    ) -> Predictive:
        """The distribution of the effect of the inputs `a` against `b`, in the target's units.

        Results are plain floats. Where effects multiply, it is that at the next step, or at a time
        that both dicts give. For an elasticity, make a price 1% higher in `a`, with `relative`.

        Args:
            a: A value for each input.
            b: The same, for the case to compare with.
            relative: Gives the effect as a share of the forecast with `b`.
        """
        if not (isinstance(a, Mapping) and isinstance(b, Mapping)):
            raise DataError(
                "difference takes two dicts of inputs, such as {'offer': 1}, {'offer': 0}."
            )
        with self._lock:
            time, names = self._given.time, self._design.kinds
            for name in names.keys() - {time}:
                if any(values.is_missing(case.get(name)) for case in (a, b)):
                    near = suggestion(name, map(str, (a.keys() | b.keys()) - names.keys()))
                    raise DataError(f"both dicts need a value for this input.{near}", name)
            if a.get(time) != b.get(time):
                raise DataError("both dicts must have the same time, or neither have one.", time)
            when = a[time] if time in a else self.future(1)[time].iloc[0]
            table = as_table({name: [a.get(name, when), b.get(name, when)] for name in names})
            _, outlook = self._look_ahead(self._read(table), np.zeros(2, dtype=np.intp), False)
        if outlook is None or len(outlook.places) < 2:
            raise DataError("The model has learned no rows, or an input is not a finite number.")
        return decomposition.difference(outlook, self._given, bool(relative))

    def _explain(self, table: Table, owners: np.ndarray) -> "pd.DataFrame":
        import pandas as pd

        rows = self._read(table)
        panel, outlook = self._look_ahead(rows, owners, True)
        names = decomposition.names_of(panel, rows.design)
        parts, closed = np.full((len(rows), len(names)), math.nan), np.full(len(rows), math.nan)
        if outlook is not None:
            places = outlook.places
            parts[places], closed[places] = decomposition.explained(panel, rows.design, outlook)
        found = pd.DataFrame(parts, columns=names)
        if (closed < 0).any():
            found.insert(2 + len(panel.seasons), "closed", closed)
        return found

    def _future(self, slots: np.ndarray, steps: int, origin: str) -> "pd.DataFrame":
        return future.times_after(self._panel, slots, steps, origin)

    def _read(self, table: Table, outcome: tuple[Any, Any] | None = None) -> Rows:
        if outcome is None and table.names:
            check_inputs(self._design, table)
        return super()._read(table, outcome)

    def _aggregated(self, table: Table, y: Any, weight: Any, series: Any = 0) -> Aggregated:
        given = Aggregated(table, y, weight)
        if self._given.combine is None:
            return given
        return aggregation.aggregated(self._panel, given, np.broadcast_to(series, len(table)))

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        with (steps := self._aggregated(table, y, weight)).located():
            super()._learn_table(steps.table, steps.y, steps.weight)

    def _replay_table(self, table: Table, y: Any, weight: Any) -> Predictive:
        with (steps := self._aggregated(table, y, weight)).located():
            return steps.for_each_row(super()._replay_table(steps.table, steps.y, steps.weight))

    def _teach(
        self, rows: Rows, owners: np.ndarray, count: int, replay: bool, keys: Iterable[Any] = ()
    ) -> Forecast:
        """Learn rows of the first `count` series. An owner is -1 if its series is not one."""
        readings = readings_of(rows, owners, self._given, learning=True)
        lesson = self._panel.learn(readings, count, Times.of_rows(rows, readings), replay)
        if len(lesson.strays.ticks):
            self._uncount(lesson.strays, list(keys))
        if not replay:
            return Forecast(lesson.forecasts, self._given)
        return self._forecast_of(rows, lesson.places, lesson.forecasts)

    def _uncount(self, strays: Readings, keys: Sequence[Any]) -> None:
        """Count rows that gave way to later ones as skipped, and say so."""
        assert self._panel.calendar is not None
        time, count = self._given.time, int(np.count_nonzero(strays.weights))
        self._rows, self._skipped = self._rows - count, self._skipped + count
        self._skipped_by_column = self._skipped_by_column + Counter({time: count})
        for slot, tick in zip(strays.owners.tolist(), strays.ticks.tolist(), strict=True):
            whose = f"For {keys[slot]!r:.80}, the" if keys else "The"
            message = (
                f"{whose} row whose {time!r} is {self._panel.calendar.text(tick)} is left out, as "
                "the rows that came after it contradict that time."
            )
            warnings.warn(message, DataWarning, stacklevel=2)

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
        labels = aggregation.labels_of(panel, Times.of_rows(rows, readings))
        readings = readings._replace(ticks=labels)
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
        # Distributions take them field by field, and in this order that needs no copy.
        fields = np.zeros((len(rows), at.FORECAST_FIELDS), order="F")
        fields[places], fields[rows.status == NO_INPUT] = forecasts, math.nan
        return Forecast(fields, self._given, outlook)

    def _panel_under(self, design: Design, wider: Design) -> Panel:
        places, inputs = places_in(design, wider), inputs_in(wider)
        is_same = np.array_equal(places, np.arange(inputs))
        panel = self._panel if is_same else self._panel.with_inputs(places, inputs, wider)
        panel.design = wider
        return panel

    def _widen(self, design: Design) -> None:
        undo.keep_attributes(self._panel)
        self._panel = self._panel_under(self._design, design)

    def _timetable(self, table: Table, series: np.ndarray) -> Timetable:
        """It changes this model, which is a copy, into one that takes the rows as they are."""
        with (steps := self._aggregated(table, None, None, series)).located():
            rows = self._read(steps.table, (None, None))
            steps, positions, seasons = timetable.laid_out(self._panel, steps, rows, series)
        absent = "unknown" if self._given.fills_zeros else self._given.absent
        self._given = self._panel.settings = self._given._replace(absent=absent, combine=None)
        return Timetable(steps.table, steps.rows, positions, seasons, self)

    def _why_not_mergeable(self) -> str:
        return (
            "A Forecaster depends on the order of its rows, so two cannot merge. Those of "
            "different series can, in a PerKey."
        )

    def _latest_time(self) -> float:
        latest = self._panel.latest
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
        return replace(
            super()._description(), forecasts=True, combines_rows=bool(self._given.combine)
        )

    def _estimates(self, level: float) -> dict[str, Any]:
        calendar, seasons = self._panel.calendar, self._panel.seasons
        if calendar is None or not self._panel.knows_step:
            return {}
        return {
            "every": calendar.step.every,
            "seasons": ", ".join(f"{length:.5g}" for length in seasons) or "none",
            "latest": calendar.text(self._panel.latest),
        }

    def _repr_parts(self) -> list[str]:
        calendar, found = self._panel.calendar, [f"time={self._given.time!r}"]
        if calendar is not None and self._panel.knows_step:
            seasons = ", ".join(f"{length:.5g}" for length in self._panel.seasons)
            found += [f"every={calendar.step.every!r}", f"seasons=[{seasons}]"]
        return found
