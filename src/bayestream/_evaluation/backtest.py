"""Forecasts from rolling origins, beside what happened and beside seasonal naive's."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayestream._core.arguments import checked_count
from bayestream._core.errors import DataError, SettingError
from bayestream._distributions.predictive import Patchwork, crps, take
from bayestream._distributions.student import StudentT
from bayestream._evaluation.leads import Leads
from bayestream._evaluation.scores import Scores
from bayestream._formula.columns import Column
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import read_target
from bayestream._formula.table import Table
from bayestream._formula.values import as_datetimes
from bayestream._formula.zones import own_zone
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream._models.per_key.keys import RowKeys

# There are this many origins at most, and fewer if all forecasts would pass the second limit.
MOST_ORIGINS, _MOST_FORECASTS = 60, 1_000_000
# Before its first origin, a series learns two of its shortest season, and at least so many steps;
# but no more than half of it, unless that is under the second number of rows.
_FIRST_STEPS, _FEWEST_ROWS = 12, 3
# Keeps the places of a million series within 64 bits.
_LONGEST_HORIZON = 2**31 - 1

Progress = Callable[[int, float | None], None]


class _Panel:
    """The complete rows, by series and then by time, on one axis that can be searched.

    A row's place on it is its step plus its series' offset. The offsets are `reach` further apart
    than any series is long, so that no lead or season reaches from one series into another.
    """

    def __init__(
        self, series: np.ndarray, positions: np.ndarray, targets: np.ndarray, reach: int
    ) -> None:
        complete = np.flatnonzero((series >= 0) & ~np.isnan(positions) & ~np.isnan(targets))
        steps = positions[complete].astype(np.int64)
        places = series[complete] * (int(steps.max(initial=0)) + reach + 1) + steps
        order = np.argsort(places, kind="stable")
        self.rows, self.places = complete[order], places[order]
        self.targets = targets[self.rows]
        self.starts = np.flatnonzero(np.diff(series[self.rows], prepend=-1))
        self.ends = np.append(self.starts[1:], len(order))[: len(self.starts)]

    def after(self, places: np.ndarray) -> np.ndarray:
        """The first row past each place."""
        return np.searchsorted(self.places, places, "right")

    def at(self, places: np.ndarray) -> np.ndarray:
        """The target at each place, or NaN."""
        rows = self.after(places) - 1
        return np.where(self.places[rows] == places, self.targets[rows], math.nan)


def check_horizon(model: Model, horizon: Any, delay: int | None, weight: Any) -> None:
    description = interface.describe(model)
    checked_count("horizon", horizon, "steps", 1, _LONGEST_HORIZON)
    if not description.forecasts:
        raise SettingError(
            f"A horizon is for a Forecaster (--forecaster), and {description.kind} models have no "
            f"leads. To predict each row from {horizon} rows back, give a delay of {horizon - 1}."
        )
    if delay or weight is not None:
        raise SettingError(f"A horizon does not go with a {'delay' if delay else 'weight'}.")


def backtest(
    model: Model,
    table: Table,
    y: Any,
    horizon: int,
    warm_up: int = 0,
    original_scale: bool = False,
    progress: Progress | None = None,
) -> tuple[Scores, Leads]:
    """Learn each series up to an origin, forecast, move the origin on, and score each forecast.

    Args:
        model: One that forecasts. It ends having learned every row.
        table: The rows, in any order.
        y: Values that stand for the raw target column.
        horizon: The most steps ahead.
        warm_up: The rows that each series learns before its first origin, if not the default.
        original_scale: Whether to score the raw target, and not the formula's.
        progress: Told the rows learned so far, and their share of all.
    """
    about = interface.describe(model)
    series = RowKeys.of(table, about.keys).codes
    if y is not None:
        table = table.with_columns({str(about.target): table.beside(str(about.target), y)})
    given = table
    table, sources, positions, seasons, rolling = interface.timetable(model, given, series)
    period = round(seasons[0]) if seasons else 1
    targets, _ = interface.outcomes(model, table, None, None)
    panel = _Panel(series[sources], positions, targets, horizon + 4 * period)
    learned = panel.starts
    # One pass finds any fault first, and names it as one of the table and not of a forecast.
    model.learn(given)
    about = interface.describe(model)
    complete, time = table.take(panel.rows), str(about.time)
    clock = complete.column(time).quantities(about.design.kinds[time])
    patches, origins, ahead, count = [], [], [], 0
    for ends, is_forecast in _origins(panel, clock, period, horizon, warm_up):
        lasts, is_forecast = ends - 1, is_forecast & (ends > learned)
        rolling.learn(complete.take(_ranges(learned, ends)))
        reached = np.where(is_forecast, panel.after(panel.places[lasts] + horizon), ends)
        learned, rows = ends, _ranges(ends, reached)
        prediction = take(rolling.predict(complete.take(rows)), np.arange(len(rows)))
        patches.append((np.arange(count, count := count + len(rows)), prediction))
        origins.append(np.repeat(lasts, reached - ends))
        ahead.append(rows)
        if progress:
            done = int((learned - panel.starts).sum())
            progress(done, done / len(panel.rows))
    if not count:
        raise DataError(
            f"No series is long enough to back-test: one needs {max(warm_up, _FEWEST_ROWS)} rows "
            "to learn from, and another within the horizon."
        )
    lasts, rows = np.concatenate(origins), np.concatenate(ahead)
    predictions = Patchwork(count, patches)
    scores = Scores(predictions, panel.targets[rows], np.ones(count), about, 0, original_scale)
    if original_scale:
        panel.targets = read_target(about.design, table, None).array[panel.rows]
    times = _times(complete.column(time), clock, about.design.kinds[time])
    return scores, Leads(
        rows=sources[panel.rows[rows]],
        steps=panel.places[rows] - panel.places[lasts],
        baseline_crps=_seasonal_naive_crps(panel, lasts, rows, period),
        series=np.searchsorted(panel.ends, rows, "right"),
        keys=_keys(complete.take(panel.starts), about.keys),
        times=times[rows],
        origins=times[lasts],
    )


def _keys(table: Table, names: Sequence[str]) -> pd.Index:
    """The rows' keys, in the type that they were given in."""
    if not names:
        return pd.RangeIndex(len(table))
    columns = (table.column(name) for name in names)
    given = [
        pd.Index([distinct[code] for code in codes], name=name)
        for name, (codes, distinct) in zip(names, (one.coded() for one in columns), strict=True)
    ]
    return given[0] if len(given) == 1 else pd.MultiIndex.from_arrays(given)


def _times(column: Column, times: np.ndarray, kind: Kind) -> pd.Index:
    """A column's times, given as numbers or days: the same numbers, or dates on its own clock."""
    name = column.name
    if kind is not Kind.DATE:
        return pd.Index(times if (times % 1).any() else times.astype(np.int64), name=name)
    zone = own_zone(column.zone, column.distinct or ())
    stamps = pd.DatetimeIndex(as_datetimes(times, "ms"), name=name)
    return stamps.tz_localize("UTC").tz_convert(zone) if zone else stamps


def _ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """All the numbers from each start up to its end."""
    lengths = ends - starts
    return np.asarray(np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum()))


def _origins(
    panel: _Panel, times: np.ndarray, period: int, horizon: int, warm_up: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each origin in turn: the row past each series' last by then, and whether it is forecast.

    Origins are times that all the series share. Series lend each other strength, so one that had
    learned beyond another's origin would tell it of its future.
    """
    starts, ends = panel.starts, panel.ends
    if not len(starts):
        return
    steps = max(2 * period, _FIRST_STEPS)
    usual = np.minimum(panel.after(panel.places[starts] + steps - 1), (starts + ends) // 2)
    firsts = np.maximum(starts + warm_up if warm_up else usual, starts + _FEWEST_ROWS) - 1
    is_tested = firsts < ends - 1
    candidates = np.unique(times[_ranges(firsts[is_tested], ends[is_tested] - 1)])
    most = min(max(_MOST_FORECASTS // (len(starts) * horizon), 1), MOST_ORIGINS)
    stride = max(-(-len(candidates) // most), 1)
    # A stride in time with a season would tie each lead to one part of it.
    while math.gcd(stride, period) > 1:
        stride += 1
    # Each series can be forecast from the first of these times, until just before the second.
    opens = np.where(is_tested, times[np.minimum(firsts, ends - 1)], np.inf)
    closes, shared = times[ends - 1], candidates[::stride]
    origins = dict.fromkeys(shared.tolist(), is_tested)
    # Short series may fall between those origins, and get a few of their own.
    is_missed = is_tested & (shared.searchsorted(opens) == shared.searchsorted(closes))
    while is_missed.any():
        origin = opens[is_missed].max()
        origins[origin] = is_missed & (origin < closes)
        is_missed = is_missed & (closes <= origin)
    for origin in sorted(origins):
        learned = starts + np.add.reduceat(times <= origin, starts, dtype=np.intp)
        yield learned, origins[origin] & (opens <= origin)


def _seasonal_naive_crps(
    panel: _Panel, lasts: np.ndarray, rows: np.ndarray, period: int
) -> np.ndarray:
    """The same step of the last season, with a Normal band from the changes between seasons so far.

    This is the method of Hyndman and Athanasopoulos, Forecasting: Principles and Practice, 5.5.
    Where a series has no such step, or no such change yet, its latest value stands in.
    """
    firsts = np.repeat(panel.starts, panel.ends - panel.starts)
    leads = panel.places[rows] - panel.places[lasts]

    def variance(changes: np.ndarray) -> np.ndarray:
        is_known = ~np.isnan(changes)
        sums = pd.DataFrame({"squares": np.where(is_known, changes**2, 0), "count": is_known * 1.0})
        squares, count = sums.groupby(firsts).cumsum().to_numpy()[lasts].T
        return np.asarray(squares / np.where(count > 0, count, math.nan))

    cycles, centres = -(-leads // period), np.full(len(rows), math.nan)
    for earlier in (2, 1, 0):
        found = panel.at(panel.places[rows] - (cycles + earlier) * period)
        centres = np.where(np.isnan(found), centres, found)
    spreads = cycles * variance(panel.targets - panel.at(panel.places - period))
    steps = np.diff(panel.targets, prepend=math.nan)
    steps[panel.starts] = math.nan
    is_seasonal = ~np.isnan(centres + spreads)
    centres = np.where(is_seasonal, centres, panel.targets[lasts])
    spreads = np.sqrt(np.where(is_seasonal, spreads, leads * variance(steps)))
    outcomes = panel.targets[rows]
    scores = crps(StudentT(centres, np.where(spreads > 0, spreads, 1.0), math.inf), outcomes)
    return np.where(spreads > 0, scores, np.abs(outcomes - centres))
