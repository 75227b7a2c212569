"""Resampling, under `combine`: the rows that fall in one step become one row.

This comes before the formula reads them, so `log(sales)` is the log of the sum. But a test, or
arithmetic between columns, is of each row: `I(price * units)` is the sum of the products.
"""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayestream._core import undo
from bayestream._core.renumbering import renumbering_rows
from bayestream._distributions.predictive import Patchwork, Predictive, take
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.kinds import SETTLED, Kind
from bayestream._formula.rows import read_weights
from bayestream._formula.table import Table
from bayestream._formula.targets import derived
from bayestream._models.forecaster.buffering import BufferedPanel
from bayestream._models.forecaster.observations import Times, step_targets, time_column
from bayestream._models.forecaster.partial_steps import partial_steps


class Resampled(NamedTuple):
    """Rows as a forecaster learns them.

    Attributes:
        table: The rows.
        y: What stands for their target column, if anything.
        weight: Their weights, in any form that `learn` takes.
        sources: For each, the last of the caller's rows that went into it; None if they are those.
        targets: For each of the caller's rows, the one that it went into, or -1.
    """

    table: Table
    y: Any
    weight: Any
    sources: np.ndarray | None = None
    targets: np.ndarray | None = None

    @property
    def rows(self) -> np.ndarray:
        """`sources`, even if the rows are the caller's own."""
        return np.arange(len(self.table)) if self.sources is None else self.sources

    def located(self) -> AbstractContextManager[None]:
        """Restate an error about one of these rows as about the caller's."""
        return renumbering_rows(int if self.sources is None else self.sources.item)

    def for_each_row(self, prediction: Predictive) -> Predictive:
        """The prediction of these rows as one of the caller's: each has that of its step."""
        if self.targets is None:
            return prediction
        rows = np.flatnonzero(self.targets >= 0)
        return Patchwork(len(self.targets), [(rows, take(prediction, self.targets[rows]))])

    def with_zeros(
        self, design: Design, times: Times, before: np.ndarray, ticks: np.ndarray
    ) -> "Resampled":
        """Unweighted rows, with more of 0 at these times, each otherwise like the row before it."""
        target, time = str(design.formula.target_column), str(design.time)
        rows = np.append(np.arange(len(self.table)), before)
        zeros = step_targets(design, np.zeros(len(ticks)))
        outcomes = np.append(self.table.column(target).quantities(Kind.NUMBER), zeros.array)
        columns = {
            target: replace(zeros, array=outcomes),
            time: time_column(time, np.append(times.ticks, ticks), *times[1:]),
        }
        return Resampled(self.table.take(rows).with_columns(columns), None, None, self.rows[rows])


def labels_of(panel: BufferedPanel, times: Times) -> np.ndarray:
    """Under `combine`, the time that names each one's step.

    Steps are the calendar's own, unless the times already name others, as month ends do.
    """
    ticks, is_known = times.ticks, ~np.isnan(times.ticks)
    if not (panel.settings.combine and panel.settings.every and is_known.any()):
        return ticks
    calendar = panel.calendar_for(times)
    shown = panel.index.origins[:1] if panel.count else np.unique(ticks[is_known])
    is_telling = len(shown) > 1 or panel.count > 0 or panel.settings.combine == "last"
    if is_telling and calendar.are_offset_labels(shown):
        return ticks
    return np.where(is_known, calendar.floor(np.nan_to_num(ticks)), np.nan)


def resampled(
    panel: BufferedPanel, table: Table, y: Any, weight: Any, series: Any = 0
) -> Resampled:
    """The caller's rows, with those of each series and step joined if `combine` says so."""
    given = Resampled(table, y, weight)
    if not (panel.settings.combine and len(table)):
        return given
    undo.keep_attributes(panel)
    times = Times.of(panel.design, table)
    labels, known = labels_of(panel, times), np.flatnonzero(~np.isnan(times.ticks))
    if not len(known):
        return given
    calendar = panel.calendar_for(times)
    if panel.settings.combine == "sum" and panel.settings.every:
        rows = times.ticks[known], labels[known]
        partial, panel.arrivals = partial_steps(panel.arrivals, calendar, *rows)
        panel.left_out = np.union1d(np.setdiff1d(panel.left_out, labels), partial)
        labels = np.where(np.isin(labels, partial), np.inf, labels)
    times, series = times._replace(zone=calendar.column_zone), np.broadcast_to(series, len(table))
    return _joined(given, panel.design, panel.settings.combine, series, times, labels)


def _joined(
    given: Resampled,
    design: Design,
    how: str,
    series: np.ndarray,
    times: Times,
    labels: np.ndarray,
) -> Resampled:
    """One row for each series and label. Rows that cannot be learned follow as they are.

    Args:
        given: The caller's rows.
        design: The model's.
        how: `"sum"`, `"mean"` or `"last"`.
        series: Whose each row is, or -1.
        times: The rows' own times.
        labels: The ticks of their steps; infinite for a row to leave out.
    """
    table, target, time = given.table, str(design.formula.target_column), str(design.time)
    weights = read_weights(table, given.weight)
    outcome = table.column(target) if given.y is None else table.beside(target, given.y)
    if design.combined_target is not None:
        others = (name for name in design.formula.target_columns if name != target)
        columns = {target: outcome} | {name: table.column(name) for name in others}
        outcome = derived(design.combined_target, columns, design.holidays, weights.array)
    amounts = outcome.quantities(Kind.NUMBER)
    is_usable = (series >= 0) & np.isfinite(labels) & (weights.array > 0) & np.isfinite(amounts)
    rest, used = np.flatnonzero(~is_usable & ~np.isinf(labels)), np.flatnonzero(is_usable)
    used = used[np.lexsort((times.ticks[used], labels[used], series[used]))]
    is_first = (np.diff(series[used], prepend=-1) != 0) | (np.diff(labels[used], prepend=0) != 0)
    groups, count = np.cumsum(is_first) - 1, int(is_first.sum())
    sources = np.append(used[np.roll(is_first, -1)], rest)
    targets = np.full(len(table), -1)
    targets[used], targets[rest] = groups, count + np.arange(len(rest))

    def joined(numbers: np.ndarray, is_sum: bool) -> np.ndarray:
        if how == "last":
            return np.asarray(numbers[sources])
        shares = np.where(np.isnan(numbers[used]), 0, weights.array[used])
        sums = np.bincount(groups, shares * np.where(shares > 0, numbers[used], 0), count)
        with np.errstate(invalid="ignore"):
            return np.append(
                sums if is_sum else sums / np.bincount(groups, shares, count), numbers[rest]
            )

    def fetch(name: str) -> Column:
        if name == time:
            return time_column(name, labels[sources], times.is_dated, times.zone)
        if name == target:
            return step_targets(design, joined(amounts, how == "sum"))
        column, kind = table.column(name), design.kinds.get(name)
        if kind not in SETTLED and (kind or design.awaits_dot):
            kind = column.kind(kind or Kind.UNKNOWN)
        if kind is not Kind.NUMBER:
            return column.take(sources)
        return Column(name, joined(column.quantities(kind), False), kind)

    names = [*table.names, *[target] * (target not in table)]
    steps = Table(names, fetch, len(sources), aside=table.aside)
    # A sum or a mean is one observation, however many rows it has.
    counts = np.append(
        weights.array[sources[:count]] if how == "last" else np.ones(count), weights.array[rest]
    )
    return Resampled(steps, None, Column(weights.name, counts, Kind.NUMBER), sources, targets)
