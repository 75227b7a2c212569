"""Forecasts from rolling origins, beside what happened and beside seasonal naive's."""

import copy
import math
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.errors import DataError, SettingError
from bayestream._distributions.predictive import Patchwork, Predictive, crps, take
from bayestream._distributions.student import StudentT
from bayestream._evaluation.replay import moved
from bayestream._formula.rows import read_target, read_weights
from bayestream._formula.table import Table
from bayestream._models import interface
from bayestream._models.base import Model
from bayestream._models.per_key.keys import RowKeys

# A series has this many origins at most, and fewer if all forecasts would pass the second limit.
MOST_ORIGINS, _MOST_FORECASTS = 60, 1_000_000
# Before its first origin, a series learns two of its shortest season, and at least so many steps;
# but no more than half of it, unless that is under the second number of rows.
_FIRST_STEPS, _FEWEST_ROWS = 12, 3


class Backtest(NamedTuple):
    """Forecasts of rows that have a target. A row is here once for each origin that reaches it.

    Attributes:
        predictions: The model's.
        targets: What happened.
        leads: The steps from the origin, from 1.
        rows: The row's position in the table.
        baseline_crps: The score of seasonal naive's forecast from the same origin.
    """

    predictions: Predictive
    targets: np.ndarray
    leads: np.ndarray
    rows: np.ndarray
    baseline_crps: np.ndarray


class _History:
    """The complete rows, by series and then by time, on one line of whole numbers.

    Series lie so far apart on it that no lead or season reaches from one to another.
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


def backtest(
    model: Model,
    table: Table,
    y: Any,
    horizon: int,
    *,
    warm_up: int = 0,
    weight: Any = None,
    raw_baseline: bool = False,
    progress: Callable[[int, float | None], None] | None = None,
) -> Backtest:
    """Teach a copy of the model each series up to an origin, forecast, and move the origin on.

    Args:
        model: One that forecasts.
        table: The rows, in any order.
        y: Values that stand for the raw target column.
        horizon: The most steps ahead.
        warm_up: The rows that each series learns before its first origin, if not the default.
        weight: As for `learn`.
        raw_baseline: Whether seasonal naive forecasts the raw target, and not the formula's.
        progress: Told the rows learned so far, and their share of all.
    """
    about = interface.describe(model)
    if isinstance(horizon, bool) or not isinstance(horizon, Integral) or not 0 < horizon < 2**31:
        raise SettingError(f"horizon is a whole number of steps, from 1; got {horizon!r:.80}.")
    series = RowKeys.of(table, about.keys).codes if about.keys else np.zeros(len(table), np.intp)
    positions, seasons = interface.timetable(model, table, series)
    period = round(seasons[0]) if seasons else 1
    targets, weights = interface.outcomes(model, table, y, weight)
    history = _History(
        series, positions, np.where(weights > 0, targets, np.nan), horizon + 4 * period
    )
    raw, weights_given = read_target(about.design, table, y), read_weights(table, weight)
    model, learned = copy.deepcopy(model), history.starts

    def learn(learner: Model, rows: np.ndarray) -> None:
        try:
            learner.learn(table.take(rows), raw.take(rows), weight=weights_given.take(rows))
        except DataError as error:
            raise moved(error, rows) from None

    # One pass finds any fault first, and names it as one of the table and not of a forecast.
    learn(copy.deepcopy(model), history.rows)
    patches, origins, ahead, count = [], [], [], 0
    for lasts in _origins(history, seasons, horizon, warm_up):
        ends = np.maximum(lasts + 1, learned)
        learn(model, history.rows[_ranges(learned, ends)])
        reached = np.where(ends > learned, history.after(history.places[lasts] + horizon), ends)
        learned, rows = ends, _ranges(ends, reached)
        prediction = take(model.predict(table.take(history.rows[rows])), np.arange(len(rows)))
        patches.append((np.arange(count, count := count + len(rows)), prediction))
        origins.append(np.repeat(lasts, reached - ends))
        ahead.append(rows)
        if progress:
            done = int((learned - history.starts).sum())
            progress(done, done / len(history.rows))
    if not count:
        raise DataError(
            f"No series is long enough to back-test: one needs {max(warm_up, _FEWEST_ROWS)} rows "
            "to learn from, and another within the horizon."
        )
    lasts, rows = np.concatenate(origins), np.concatenate(ahead)
    leads = history.places[rows] - history.places[lasts]
    outcomes = history.targets[rows]
    if raw_baseline:
        history.targets = raw.array[history.rows]
    baseline = _seasonal_naive_crps(history, lasts, rows, period)
    predictions = Patchwork(count, patches)
    return Backtest(predictions, outcomes, leads, history.rows[rows], baseline)


def _ranges(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """All the numbers from each start up to its end."""
    lengths = ends - starts
    return np.asarray(np.repeat(ends - np.cumsum(lengths), lengths) + np.arange(lengths.sum()))


def _origins(
    history: _History, seasons: tuple[float, ...], horizon: int, warm_up: int
) -> list[np.ndarray]:
    """For each round, the last row that each series has learned; -1 if it sits the round out."""
    starts, ends = history.starts, history.ends
    if not len(starts):
        return []
    steps = max(2 * round(seasons[0]) if seasons else 0, _FIRST_STEPS)
    usual = np.minimum(history.after(history.places[starts] + steps - 1), (starts + ends) // 2)
    firsts = np.maximum(starts + warm_up if warm_up else usual, starts + _FEWEST_ROWS) - 1
    most = min(max(_MOST_FORECASTS // (len(starts) * horizon), 1), MOST_ORIGINS)
    strides = np.maximum(-((firsts + 1 - ends) // most), 1)
    # A stride in time with a season would tie each lead to one part of it.
    while (is_tied := np.gcd(strides, round(seasons[0]) if seasons else 1) > 1).any():
        strides += is_tied
    rounds = (firsts + number * strides for number in range(most))
    return [np.where(lasts < ends - 1, lasts, -1) for lasts in rounds if (lasts < ends - 1).any()]


def _seasonal_naive_crps(
    history: _History, lasts: np.ndarray, rows: np.ndarray, period: int
) -> np.ndarray:
    """The same step of the last season, with a Normal band from the changes between seasons so far.

    This is the method of Hyndman and Athanasopoulos, Forecasting: Principles and Practice, 5.5.
    Where a series has no such step, or no such change yet, its latest value stands in.
    """
    firsts = np.repeat(history.starts, history.ends - history.starts)
    leads = history.places[rows] - history.places[lasts]

    def variance(changes: np.ndarray) -> np.ndarray:
        import pandas as pd

        is_known = ~np.isnan(changes)
        sums = pd.DataFrame({"squares": np.where(is_known, changes**2, 0), "count": is_known * 1.0})
        squares, count = sums.groupby(firsts).cumsum().to_numpy()[lasts].T
        return np.asarray(squares / np.where(count > 0, count, math.nan))

    cycles, centres = -(-leads // period), np.full(len(rows), math.nan)
    for earlier in (2, 1, 0):
        found = history.at(history.places[rows] - (cycles + earlier) * period)
        centres = np.where(np.isnan(found), centres, found)
    spreads = cycles * variance(history.targets - history.at(history.places - period))
    steps = np.diff(history.targets, prepend=math.nan)
    steps[history.starts] = math.nan
    is_seasonal = ~np.isnan(centres + spreads)
    centres = np.where(is_seasonal, centres, history.targets[lasts])
    spreads = np.sqrt(np.where(is_seasonal, spreads, leads * variance(steps)))
    outcomes = history.targets[rows]
    scores = crps(StudentT(centres, np.where(spreads > 0, spreads, 1.0), math.inf), outcomes)
    return np.where(spreads > 0, scores, np.abs(outcomes - centres))
