"""Temporal aggregation: the rows that fall in one step become one row.

This works on the raw columns, before the formula reads them, so `log(sales)` is the log of the sum.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bayestream._core.errors import DataError, DataWarning
from bayestream._distributions.predictive import Patchwork, Predictive, take
from bayestream._formula.columns import Column
from bayestream._formula.design import Design
from bayestream._formula.kinds import SETTLED, Kind
from bayestream._formula.rows import read_weights
from bayestream._formula.table import Table
from bayestream._models.forecaster.clocks import Calendar, weekday
from bayestream._models.forecaster.reading import Times, time_column
from bayestream._models.forecaster.steps import DAY

# When in their steps rows have come is counted in so many bins: a week's hours.
_BINS = 168
# The shape of those counts: by day of the week, from the step's start and from its end, and for all
# rows and for each step's outermost.
ARRIVALS = 7, 2, 2, _BINS
_START, _END = range(2)
# A step is partial if the part that it lacks has had this share of all rows; if fewer than the
# second share of steps have lacked as much; and if that part has so many rows in a usual step, as
# chance would leave it empty in 1% of first steps and 8% of last ones.
_LACKING_SHARE, _RARE, _USUAL_ROWS = 0.02, 0.1, (4.6, 2.5)
# A day is compared with its own day of the week once there have been so many.
_WEEKS_TO_TELL = 3


class Aggregated(NamedTuple):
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

    @contextmanager
    def located(self) -> Iterator[None]:
        """Restate an error about one of these rows as about the caller's."""
        try:
            yield
        except DataError as error:
            if self.sources is None or error.row is None:
                raise
            raise error.at(int(self.sources[error.row])) from None

    def for_each_row(self, prediction: Predictive) -> Predictive:
        """The prediction of these rows as one of the caller's: each has that of its step."""
        if self.targets is None:
            return prediction
        rows = np.flatnonzero(self.targets >= 0)
        return Patchwork(len(self.targets), [(rows, take(prediction, self.targets[rows]))])

    def with_zeros(
        self, design: Design, times: Times, before: np.ndarray, ticks: np.ndarray
    ) -> "Aggregated":
        """Unweighted rows, with more of 0 at these times, each otherwise like the row before it."""
        count, target = len(self.table), str(design.formula.target_column)
        rows = np.append(np.arange(count), before)
        outcomes = np.append(
            self.table.column(target).quantities(Kind.NUMBER), np.zeros(len(ticks))
        )
        own = {
            target: Column(target, outcomes, Kind.NUMBER),
            str(design.time): time_column(
                str(design.time), np.append(times.ticks, ticks), *times[1:]
            ),
        }
        return Aggregated(self.table.take(rows).with_columns(own), None, None, self.rows[rows])


def aggregated(
    given: Aggregated,
    design: Design,
    how: str,
    series: np.ndarray,
    times: Times,
    labels: np.ndarray,
) -> Aggregated:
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
    outcomes = {
        name: table.column(name) for name in design.formula.target_columns if name != target
    }
    outcomes[target] = table.column(target) if given.y is None else table.beside(target, given.y)
    amounts = {name: column.quantities(Kind.NUMBER) for name, column in outcomes.items()}
    weights = read_weights(table, given.weight)
    is_usable = (series >= 0) & np.isfinite(labels) & (weights.array > 0)
    is_usable &= np.isfinite(list(amounts.values())).all(axis=0)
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
        if name in amounts:
            return Column(name, joined(amounts[name], how == "sum"), Kind.NUMBER)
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
    return Aggregated(steps, None, Column(weights.name, counts, Kind.NUMBER), sources, targets)


def partial_steps(
    arrivals: np.ndarray, calendar: Calendar, ticks: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find whether an export starts or ends partway through a step, and warn if it does.

    Args:
        arrivals: When in their steps earlier rows came, of the shape `ARRIVALS`.
        calendar: The steps'.
        ticks: The rows' times.
        labels: The starts of their steps.

    Returns:
        The labels of the partial steps, and the arrivals with the other steps' counted.
    """
    starts, which = np.unique(labels, return_inverse=True)
    length = calendar.step.length
    ends = calendar.floor(starts + 1.5 * length) if length >= DAY else starts + length
    wall = calendar.wall(ticks) if length >= DAY else ticks
    bounds = [calendar.wall(one) if length >= DAY else one for one in (starts, ends)]
    distances = np.array([wall - bounds[_START][which], bounds[_END][which] - wall])
    bins = (distances * _BINS / length).clip(0, _BINS - 1).astype(np.intp)
    outermost = np.full((2, len(starts)), _BINS)
    for side in (_START, _END):
        np.minimum.at(outermost[side], which, bins[side])
    is_daily = calendar.step.is_dated and length == DAY
    days = weekday(bounds[_START]) if is_daily else np.zeros(len(starts), dtype=np.intp)

    def with_steps(chosen: np.ndarray) -> np.ndarray:
        counts = arrivals.copy()
        for side in (_START, _END):
            np.add.at(counts, (days[which][chosen[which]], side, 0, bins[side, chosen[which]]), 1)
            np.add.at(counts, (days[chosen], side, 1, outermost[side, chosen]), 1)
        return counts

    is_whole = np.ones(len(starts), dtype=bool)
    others = with_steps((starts != starts[0]) & (starts != starts[-1]))
    for side, step, verb, pick in ((_END, -1, "end", np.max), (_START, 0, "start", np.min)):
        own = others[days[step], side]
        like = own if own[1].sum() >= _WEEKS_TO_TELL else others[:, side].sum(axis=0)
        if is_whole[step] and _is_cut_short(like, outermost[side, step], _USUAL_ROWS[side]):
            is_whole[step] = False
            warnings.warn(
                f"The rows {verb} at {calendar.text(pick(ticks))}, partway through the step of "
                f"{calendar.text(starts[step])}. That step is left out, as its sum would look like "
                "a slump." + " Give all its rows next time." * (side == _END),
                DataWarning,
                stacklevel=2,
            )
    return starts[~is_whole], with_steps(is_whole)


def _is_cut_short(counts: np.ndarray, outermost: int, usual_rows: float) -> bool:
    """Whether other steps have had rows nearer to their edge than this bin."""
    (rows, steps), (beyond, steps_beyond) = counts.sum(axis=1), counts[:, :outermost].sum(axis=1)
    is_large = beyond > max(_LACKING_SHARE * rows, usual_rows * steps)
    return bool(is_large and steps - steps_beyond < _RARE * steps)
