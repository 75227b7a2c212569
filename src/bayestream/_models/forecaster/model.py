"""`Forecaster`: reads rows and times, and hands them to a panel of filters."""

import datetime as dt
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayestream._core import undo
from bayestream._core.container import Arrays
from bayestream._core.errors import DataError, FormulaError, suggestion
from bayestream._core.schema import require
from bayestream._core.warning import warn
from bayestream._distributions.predictive import Predictive, table_in_batches
from bayestream._formula import values
from bayestream._formula.design import Design
from bayestream._formula.expansion import COMPLETE, NO_INPUT
from bayestream._formula.formula import completed
from bayestream._formula.rows import Rows
from bayestream._formula.table import Table, as_table
from bayestream._models.counts import RowCounts
from bayestream._models.description import Description, Timetable
from bayestream._models.forecaster import backtesting, decomposition, regressors, saving
from bayestream._models.forecaster.buffering import BufferedPanel
from bayestream._models.forecaster.frequency import DAY
from bayestream._models.forecaster.future import times_after
from bayestream._models.forecaster.kernels import layout as at
from bayestream._models.forecaster.observations import (
    Observations,
    Times,
    is_dated,
    observations_of,
)
from bayestream._models.forecaster.outlook import Outlook
from bayestream._models.forecaster.predictive import Forecast
from bayestream._models.forecaster.resampling import labels_of, resampled
from bayestream._models.forecaster.settings import Settings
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
        super().__init__(completed(formula), time, bare_smooths=True, combines_rows=bool(combine))
        self._design.require_plain(self._kind)
        regressors.check_curves(self._design)
        if self._design.formula.target_column in (None, time):
            raise FormulaError(
                "A forecaster's formula names a target other than its time, as in 'sales' or "
                f"'sales ~ price'; got {formula!r:.80}."
            )
        self._panel = BufferedPanel(self._given, self._design)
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
            return times_after(self._panel, np.arange(self._panel.count), steps, origin)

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

    def _read(self, table: Table, outcome: tuple[Any, Any] | None = None) -> Rows:
        for name in self._design.kinds if outcome is None and table.names else ():
            if name not in table and name != self._design.time:
                near = suggestion(name, table.names)
                raise DataError(
                    f"the forecast needs this input at each time ahead.{near} Add it to the rows "
                    "of future(steps) and call predict; on the command line, give such rows with "
                    "--future.",
                    name,
                )
        return super()._read(table, outcome)

    def _learn_table(self, table: Table, y: Any, weight: Any) -> None:
        with (steps := resampled(self._panel, table, y, weight)).located():
            super()._learn_table(steps.table, steps.y, steps.weight)

    def _replay_table(self, table: Table, y: Any, weight: Any) -> Predictive:
        with (steps := resampled(self._panel, table, y, weight)).located():
            return steps.for_each_row(super()._replay_table(steps.table, steps.y, steps.weight))

    def _learn_series(
        self, rows: Rows, owners: np.ndarray, count: int, replay: bool, keys: Iterable[Any] = ()
    ) -> Forecast:
        """Learn rows of the first `count` series. An owner is -1 if its series is not one."""
        observations = observations_of(rows, owners, self._given, learning=True)
        times = Times.of_rows(rows, observations.ticks)
        places, forecasts, dropped = self._panel.learn(observations, count, times, replay)
        if len(dropped.ticks):
            self._uncount(dropped, list(keys))
        if not replay:
            return Forecast(forecasts, self._given)
        return self._forecast_of(rows, places, forecasts)

    def _uncount(self, dropped: Observations, keys: Sequence[Any]) -> None:
        """Count rows that proved to be misdated as skipped, and say so."""
        time, count = self._given.time, int(np.count_nonzero(dropped.weights))
        self._add_counts(RowCounts(-count, count, Counter({time: count})))
        for slot, tick in zip(dropped.owners.tolist(), dropped.ticks.tolist(), strict=True):
            whose = f"For {keys[slot]!r:.80}, the" if keys else "The"
            message = (
                f"{whose} row whose {time!r} is {self._panel.calendar.text(tick)} is left out, as "
                "the rows that came after it contradict that time."
            )
            warn(message)

    def _learn_single_series(self, rows: Rows, replay: bool) -> Forecast:
        count = int(self._panel.count > 0 or ((rows.status == COMPLETE) & (rows.weights > 0)).any())
        return self._learn_series(rows, np.full(len(rows), count - 1), count, replay)

    def _learn(self, rows: Rows) -> None:
        self._learn_single_series(rows, False)

    def _replay(self, rows: Rows) -> Forecast:
        return self._learn_single_series(rows, True)

    def _look_ahead(
        self, rows: Rows, owners: np.ndarray, noise: bool
    ) -> tuple[BufferedPanel, Outlook | None]:
        panel = self._panel.under(rows.design)
        ahead = observations_of(rows, np.where(owners < panel.count, owners, -1), self._given)
        if not len(ahead.ticks):
            return panel, None
        ahead = ahead._replace(ticks=labels_of(panel, Times.of_rows(rows, ahead.ticks)))
        panel = panel.ready_for(ahead)
        return panel, panel.predict(ahead, noise)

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

    def _widen(self, design: Design) -> None:
        undo.keep_attributes(self._panel)
        self._panel = self._panel.under(design)
        self._panel.design = design

    def _absorb(self, other: Self) -> None:
        """Only a `PerKey` merges forecasters, whose series are then distinct."""
        self._panel.merge(other._panel.under(self._design))

    def _timetable(self, table: Table, series: np.ndarray) -> Timetable:
        """It changes this model, which is a copy, into one that takes the rows as they are."""
        with (steps := resampled(self._panel, table, None, None, series)).located():
            rows = self._read(steps.table, (None, None))
            steps, positions, seasons = backtesting.laid_out(self._panel, steps, rows, series)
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
        saving.restore(self._panel, state, arrays)
        require(self._panel.count <= self._most_series, "it holds more than one series")

    def _description(self) -> Description:
        return replace(
            super()._description(), forecasts=True, combines_rows=bool(self._given.combine)
        )

    def _estimates(self, level: float) -> dict[str, Any]:
        if not (panel := self._panel).knows_step:
            return {}
        return {
            "every": panel.calendar.step.every,
            "seasons": self._seasons_text() or "none",
            "latest": panel.calendar.text(panel.latest),
        }

    def _repr_parts(self) -> list[str]:
        every, found = self._panel.calendar.step.every, [f"time={self._given.time!r}"]
        if self._panel.knows_step:
            found += [f"every={every!r}", f"seasons=[{self._seasons_text()}]"]
        return found

    def _seasons_text(self) -> str:
        return ", ".join(f"{length:.5g}" for length in self._panel.seasons)
