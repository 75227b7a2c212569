"""The report's pictures, as SVG to place in a page. None holds a word that a user wrote."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from bayestream._core.words import figure
from bayestream._formula.kinds import Kind
from bayestream._report.trace import Trace
from bayestream.plot import _calibration
from bayestream.plot._canvas import GREY, GUIDE, INK, date_axis, tidy

_BLUE, _RED = "#1f77b4", "#d1392b"
# In inches.
_WIDE, _NARROW, _HALF, _PANEL = (10.0, 2.9), (4.2, 2.7), (4.6, 2.9), (3.2, 1.75)
# Rolling coverage spans this share of the stream, but enough rows to mean something.
_WINDOW_SHARE, _SHORTEST_WINDOW = 1 / 40, 100
# The first rows' bands and coefficients are far wider than the rest, and may leave the picture.
_SETTLING_SHARE = 0.08
# Matplotlib fails near the years 1 and 9999, which tables use for "unknown" and "never".
_FURTHEST_DAY = 1000 * 365
_TICK_DIGITS = 12


class Charts:
    """Pictures that share one horizontal axis.

    Args:
        trace: What to draw.
        numbers: Counts the pictures of the whole page.

    Attributes:
        time_column: What that axis shows; None for the rows' numbers, as when time runs backwards.
        window: The rows that each point of the rolling coverage spans.
    """

    def __init__(self, trace: Trace, numbers: Iterator[int]) -> None:
        self._trace, self._numbers = trace, numbers
        self._rows = trace.scorecard.rows
        points = np.concatenate([trace.sample, trace.latest])
        times = trace.snapshot_times | dict(zip(points["row"], points["time"], strict=True))
        known = np.array(sorted(times.items()), dtype=float).reshape(-1, 2)
        self._known_rows, self._known_times = known[~np.isnan(known[:, 1])].T
        steps = np.diff(self._known_times)
        in_order = (steps >= 0).all() and steps.any()
        kinds = trace.scorecard.description.design.kinds
        self._by_date = kinds.get(trace.time_column or "") is Kind.DATE
        too_far = self._by_date and np.abs(self._known_times).max(initial=0) > _FURTHEST_DAY
        self.time_column = trace.time_column if in_order and not too_far else None
        window = min(max(self._rows * _WINDOW_SHARE, _SHORTEST_WINDOW), self._rows / 2)
        self.window = trace.bin_size * max(round(window / trace.bin_size), 1)

    def band(self, points: np.ndarray, by_time: bool, narrow: bool) -> Markup:
        ax = self._axes(_NARROW if narrow else _WIDE, by_time)
        x = self._place(points["row"]) if by_time else points["row"]
        target, lower, upper = points["target"], points["lower"], points["upper"]
        missed = (target < lower) | (target > upper)
        size = 2.2 if narrow or len(points) > 300 else 3.2
        ax.fill_between(x, lower, upper, color=_BLUE, alpha=0.22, linewidth=0)
        ax.plot(x, points["mean"], color=_BLUE, linewidth=size / 3.5)
        ax.plot(x[~missed], target[~missed], "o", color=INK, markersize=size, markeredgewidth=0)
        ax.plot(x[missed], target[missed], "x", color=_RED, markersize=size + 1.5)
        _frame(ax, target, _settled(lower), _settled(upper))
        return self._svg(ax)

    def rolling_coverage(self, narrow: bool) -> Markup:
        trace, level = self._trace, self._trace.scorecard.plan.level
        ax = self._axes(_NARROW if narrow else _WIDE)
        filled = -(-self._rows // trace.bin_size)
        span = np.ones(self.window // trace.bin_size)
        count, weight, inside = (np.convolve(one[:filled], span, "valid") for one in trace.bins)
        ends = np.minimum(self.window + trace.bin_size * np.arange(len(count)), self._rows)
        with np.errstate(invalid="ignore", divide="ignore"):
            coverage = inside / weight
            chance = 2 * np.sqrt(level * (1 - level) / np.where(count, count, np.nan))
        x, low, high = self._place(ends), (level - chance).clip(0), (level + chance).clip(0, 1)
        ax.fill_between(x, low, high, color=GREY, alpha=0.18, linewidth=0)
        ax.axhline(level, **GUIDE)
        ax.plot(x, coverage, color=_BLUE, linewidth=1.3)
        ax.update_datalim([(self._place(trace.sample["row"][:1])[0], 1.0)])
        _in_percent(ax)
        return self._svg(ax)

    def calibration(self) -> Markup:
        ax = _new_axes(_calibration.SIZE)
        if reliability := self._trace.scorecard.reliability:
            return self._svg(_calibration.draw_reliability(ax, {None: reliability.columns()}))
        return self._svg(_calibration.draw_coverage(ax, {None: self._trace.coverage}))

    def leads(self) -> tuple[Markup, Markup]:
        """A back-test's CRPS and its coverage, by lead."""
        card = self._trace.scorecard
        leads, columns = np.array(card.by_lead.labels), card.by_lead
        error, coverage = (self._axes(_HALF, by_time=False) for _ in range(2))
        line: dict[str, Any] = {"marker": "o", "markersize": 3 * (len(leads) <= 60)}
        error.plot(leads, columns["crps"], color=_BLUE, label="This model", **line)
        error.plot(leads, columns["baseline_crps"], color=GREY, label="Seasonal naive", **line)
        error.set(xlabel="Steps ahead", ylabel="CRPS", ylim=(0, None))
        error.legend(frameon=False, fontsize="small")
        coverage.plot(leads, columns["coverage"], color=_BLUE, clip_on=False, **line)
        coverage.axhline(card.plan.level, **GUIDE)
        lowest = max(min(columns["coverage"].min(), card.plan.level) - 0.1, 0)
        coverage.set(xlabel="Steps ahead", ylabel="Coverage", ylim=(lowest, 1))
        _in_percent(coverage)
        for ax in (error, coverage):
            ax.set_xlim(leads[0] - 0.5, leads[-1] + 0.5)
        error.set_ylim(top=1.15 * error.dataLim.ymax or 1)
        return self._svg(error), self._svg(coverage)

    def path(self, name: str) -> Markup:
        snapshots, ax = self._trace.snapshots, self._axes(_PANEL)
        mean, lower, upper = (
            np.array([one.get(name, {}).get(field) for one in snapshots.values()], dtype=float)
            for field in ("mean", "lower", "upper")
        )
        x = self._place(np.array(list(snapshots)))
        ax.fill_between(x, lower, upper, color=_BLUE, alpha=0.22, linewidth=0)
        ax.plot(x, mean, color=_BLUE, linewidth=1.1, marker="o", markersize=3, markevery=[-1])
        ax.yaxis.set_major_locator(ticker.MaxNLocator(4, steps=[1, 2, 5, 10]))
        _frame(ax, *map(_settled, (mean, lower, upper)))
        return self._svg(ax)

    def _place(self, rows: np.ndarray) -> np.ndarray:
        if self.time_column is None:
            return rows
        return np.interp(rows, self._known_rows, self._known_times)

    def _axes(self, size: tuple[float, float], by_time: bool = True) -> Axes:
        ticks = max(round(0.9 * size[0]), 4)
        ax = _new_axes(size)
        ax.margins(x=0.01)
        ax.yaxis.set_major_formatter(_Figures())
        ax.grid(axis="y", color=GREY, alpha=0.15, linewidth=0.6)
        if not (by_time and self.time_column):
            whole = ticker.MaxNLocator(ticks, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
            ax.xaxis.set_major_locator(whole)
            ax.xaxis.set_major_formatter(_Figures())
        elif self._by_date:
            date_axis(ax, ticks + 2, fewest=2)
        return ax

    def _svg(self, ax: Axes) -> Markup:
        text, picture = io.StringIO(), ax.figure
        assert isinstance(picture, Figure)
        # The salt keeps the ids of one picture apart from another's, and the same in every run.
        style: Any = {"svg.fonttype": "none", "svg.hashsalt": str(next(self._numbers))}
        with matplotlib.rc_context(style):
            blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            picture.savefig(text, format="svg", transparent=True, metadata=blank)
        box, drawing = re.split(r'(viewBox="[^"]*")[^>]*>', text.getvalue(), maxsplit=1)[1:]
        return Markup(f'<svg aria-hidden="true" {box}>' + re.sub(r'<g id="[^"]*"', "<g", drawing))


class _Figures(ticker.Formatter):
    """Ticks written out, with no offset or power of ten in the corner to be overlooked."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return figure(x, _TICK_DIGITS)

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        # A tick at 0 is a sum of steps, and may be off by a rounding.
        rounding = np.abs(values).max(initial=0) * 10.0**-_TICK_DIGITS
        return [self(value if abs(value) > rounding else 0.0) for value in values]


def _new_axes(size: tuple[float, float]) -> Axes:
    # The browser sets the text, perhaps in a wider font than the one that was measured.
    return tidy(Figure(size, layout=ConstrainedLayoutEngine(w_pad=0.1)).add_subplot())


def _in_percent(ax: Axes) -> None:
    ax.yaxis.set_major_formatter(ticker.PercentFormatter(1, decimals=0))
    ax.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))


def _settled(values: np.ndarray) -> np.ndarray:
    return values[int(len(values) * _SETTLING_SHARE) :]


def _frame(ax: Axes, *shown: np.ndarray) -> None:
    values = np.concatenate(shown)
    values = values[np.isfinite(values)]
    if len(values) and (room := 0.06 * np.ptp(values)):
        ax.set_ylim(values.min() - room, values.max() + room)
