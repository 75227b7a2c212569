"""What the report's pictures need of a stream, in memory that does not grow with it."""

import math
from typing import Any

import numpy as np

from bayestream._evaluation.scores import CALIBRATION_LEVELS, Scores
from bayestream._evaluation.totals import Totals
from bayestream._formula.design import Design
from bayestream._formula.kinds import Kind
from bayestream._formula.table import Table
from bayestream._models import interface
from bayestream._report.scorecard import Scorecard

_SAMPLED_ROWS, _LATEST_ROWS = 700, 150
_MOST_BINS, _MOST_PATHS = 1024, 18
# Each snapshot solves the model, so wide models get fewer.
_MOST_SNAPSHOTS, _FEWEST_SNAPSHOTS, _SNAPSHOT_NUMBERS = 160, 16, 20_000
# Multiples of the golden ratio spread evenly, and keep step with no daily or weekly cycle.
_GOLDEN = (math.sqrt(5) - 1) / 2
_POINT = [(name, float) for name in ("row", "time", "target", "mean", "lower", "upper")]


def snapshot_stride(rows: int, design: Design) -> int:
    """The rows between snapshots of a model with this design: a power of two."""
    # A group's levels are not among the columns, and may be any number.
    width = _SNAPSHOT_NUMBERS if design.groups else design.size
    most = min(max(_SNAPSHOT_NUMBERS // max(width, 1), _FEWEST_SNAPSHOTS), _MOST_SNAPSHOTS)
    return 1 << (max(rows - 1, 0) // most).bit_length()


class Trace:
    """An outline of what happened in one model's replay.

    Attributes:
        sample: Scored rows from all along the stream, as records of `_POINT`. Rows count from 1.
        latest: The last scored rows, likewise.
        bin_size: How many rows each column of `bins` covers. It doubles as the stream grows.
        bins: For each, its scored rows, their weight, and the weight inside the band.
        snapshots: The coefficients, by the number of rows replayed.
        snapshot_times: The time of each, which a warm-up's rows have too; NaN if there is none.
    """

    def __init__(self, scorecard: Scorecard) -> None:
        self.scorecard = scorecard
        self.sample = self.latest = np.empty(0, _POINT)
        self.bin_size, self.bins = 1, np.zeros((3, _MOST_BINS))
        self.snapshots: dict[int, dict[str, dict[str, Any]]] = {}
        self.snapshot_times: dict[int, float] = {}
        self._time = math.nan
        self._covered = Totals()

    @property
    def time_column(self) -> str | None:
        """The model's time, or else the first date in its formula."""
        design = self.scorecard.description.design
        dates = (name for name, kind in design.kinds.items() if kind is Kind.DATE)
        return design.time or next(dates, None)

    @property
    def coverage(self) -> np.ndarray:
        """At each of `CALIBRATION_LEVELS`."""
        return np.array([*map(self._covered.mean, CALIBRATION_LEVELS)])

    @property
    def coefficients(self) -> dict[str, dict[str, Any]]:
        """The last snapshot. A back-test has none."""
        return self.snapshots.get(self.scorecard.rows, {})

    @property
    def paths(self) -> list[str]:
        """The coefficients to draw. A category with many levels must not crowd out the slopes."""
        return sorted(self.coefficients, key=lambda name: name.endswith("]"))[:_MOST_PATHS]

    def snapshot(self, stride: int = 1) -> None:
        """Keep the coefficients as they stand, and of earlier ones those at this stride."""
        card = self.scorecard
        for kept in (self.snapshots, self.snapshot_times):
            for rows in [rows for rows in kept if rows % stride]:
                del kept[rows]
        estimates = interface.summary(card.model, card.plan.level)
        self.snapshots[card.rows] = estimates.get("coefficients", {})
        self.snapshot_times[card.rows] = self._time

    def note_coverage(self, chunk: Scores) -> None:
        self._covered.add(chunk.weights, {one: chunk.covered(one) for one in CALIBRATION_LEVELS})

    def add(self, chunk: Scores, table: Table, before: int) -> None:
        """Take in the scores of the rows that follow so many others."""
        weights, rows = chunk.weights, before + np.flatnonzero(chunk.scored)
        lower, upper, inside, _ = chunk.intervals(self.scorecard.plan.level)
        times = self._times(table)
        self._time = next(iter(times[~np.isnan(times)][::-1]), self._time)
        points = np.empty(len(rows), _POINT)
        points["row"], points["time"] = rows + 1, times[chunk.scored]
        points["target"], points["mean"] = chunk.targets, chunk.means
        points["lower"], points["upper"] = lower, upper
        self.latest = np.concatenate([self.latest, points[-_LATEST_ROWS:]])[-_LATEST_ROWS:]
        points = np.concatenate([self.sample, points])
        if len(points) > _SAMPLED_ROWS:
            chosen = np.argpartition(points["row"] * _GOLDEN % 1, _SAMPLED_ROWS)[:_SAMPLED_ROWS]
            points = points[np.sort(chosen)]
        self.sample = points

        while before + len(table) > self.bin_size * _MOST_BINS:
            halved = self.bins[:, ::2] + self.bins[:, 1::2]
            self.bin_size, self.bins = 2 * self.bin_size, np.hstack([halved, np.zeros_like(halved)])
        for total, values in zip(self.bins, (None, weights, weights * inside), strict=True):
            total += np.bincount(rows // self.bin_size, values, _MOST_BINS)
        self.note_coverage(chunk)

    def _times(self, table: Table) -> np.ndarray:
        if (name := self.time_column) is None:
            return np.full(len(table), math.nan)
        return table.column(name).quantities(self.scorecard.description.design.kinds[name])
