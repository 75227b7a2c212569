"""A series' history, and the fan of its forecast."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayestream._core.errors import DataError, SettingError
from bayestream._core.words import percent
from bayestream._distributions.predictive import check_level, list_of
from bayestream._formula import calendars
from bayestream._formula.kinds import Kind
from bayestream._formula.table import Table, as_table
from bayestream._models import interface
from bayestream._models.description import Description
from bayestream._models.per_key.keys import RowKeys, parts_of
from bayestream.plot import _canvas
from bayestream.plot._canvas import AS_TEXT, GREY, INK

MOST_PANELS = 12
_COLOUR, _SHADE = "#1f6fb5", 0.18
# The history goes back this many times the length of the forecast, and at least so many rows.
_HISTORY, _FEWEST_ROWS = 5, 60
# In inches.
_LONE, _WIDE_PANEL, _PANEL = (8.0, 4.0), (6.9, 2.4), (4.0, 2.4)


def forecast(
    model: Any,
    history: Any,
    future: Any,
    *,
    level: float | Sequence[float] = (0.5, 0.8, 0.95),
    ax: Axes | None = None,
) -> Axes | Figure:
    """Draw the latest of a series' history, and its forecast as a fan.

    Args:
        model: A `Forecaster`, or a `PerKey` of them.
        history: Rows with the time and the target, or None.
        future: The rows to forecast, or a number of steps. If they have the target, it is drawn.
        level: The probability in each band of the fan.
        ax: Where to draw a single series.

    Returns:
        The axes. For several series, a figure with a panel for each of the first 12 in `future`.
    """
    about, levels = interface.describe(model), sorted(set(list_of(level)), reverse=True)
    if not about.forecasts:
        raise SettingError(f"plot.forecast needs a Forecaster; for a {about.kind}, see plot.band.")
    for one in levels:
        check_level(one)
    ahead = as_table(model.future(future) if isinstance(future, Integral) else future)
    past = as_table([] if history is None else history)
    if len(past) and (about.combines_rows or about.settings.get("absent") == "zero"):
        series = RowKeys.of(past, about.keys).codes
        past = interface.timetable(interface.blank(model, about.design), past, series).table
    coming, gone = (
        dict(RowKeys.of(one, about.keys).groups()) if len(one) else {} for one in (ahead, past)
    )
    if not coming:
        raise DataError("There are no rows of the future to draw.")
    if ax is not None and len(coming) > 1:
        raise SettingError(f"ax holds one series, and future has {len(coming):,}. Leave ax out.")
    keys = sorted(coming, key=lambda key: coming[key][0])[:MOST_PANELS]
    if len(keys) == 1:
        figure, axes = None, [_canvas.axes_or_new(ax, _LONE)]
    else:
        columns = 1 if len(keys) <= 3 else 2 if len(keys) <= 8 else 3
        size = _WIDE_PANEL if columns == 1 else _PANEL
        figure, axes = _canvas.panels(None, len(keys), columns, size)
    has_outcomes = False
    for key, panel in zip(keys, axes, strict=True):
        earlier = past.take(gone[key]) if key in gone else None
        has_outcomes |= _draw(panel, model, about, earlier, ahead.take(coming[key]), levels)
        if about.keys:
            title = _canvas.shown(", ".join(parts_of(key)), 44)
            panel.set_title(title, loc="left", fontsize="medium", **AS_TEXT)
    entries = _legend(levels, bool(gone), has_outcomes)
    label = _canvas.shown(about.design.target_label)
    if figure is None:
        axes[0].set_ylabel(label, **AS_TEXT)
        _canvas.legend(axes[0], entries, loc="best")
        return axes[0]
    figure.supylabel(label, fontsize="medium", **AS_TEXT)
    _canvas.new_legend(figure, entries, loc="outside lower center", ncols=len(entries))
    if len(coming) > len(keys):
        figure.suptitle(f"The first {len(keys)} of {len(coming):,} series", color=GREY)
    return figure


def _in_order(table: Table, about: Description) -> tuple[Table, np.ndarray]:
    """The rows that have a time, in order, with those times as the column's own clock has them."""
    column, kind = table.column(str(about.time)), about.design.kinds[str(about.time)]
    times = column.quantities(kind := column.kind(kind) if kind is Kind.QUANTITY else kind)
    order = np.argsort(times)[: np.count_nonzero(~np.isnan(times))]
    times = times[order]
    if kind is Kind.DATE and column.zone is not None:
        times = calendars.local(times, column.zone)
    return table.take(order), _canvas.on_axis(kind, times)


def _draw(
    ax: Axes, model: Any, about: Description, past: Table | None, ahead: Table, levels: list[float]
) -> bool:
    """Draw one series. Says whether its future had outcomes."""
    ahead, times = _in_order(ahead, about)
    prediction, is_lone = model.predict(ahead), len(times) == 1
    for level in levels:
        lower, upper = prediction.interval(level)
        if is_lone:
            ax.vlines(times, lower, upper, color=_COLOUR, alpha=_SHADE, linewidth=8)
        else:
            ax.fill_between(times, lower, upper, color=_COLOUR, alpha=_SHADE, linewidth=0)
    ax.plot(times, prediction.mean, color=_COLOUR, linewidth=1.4, marker="o" * is_lone)
    if past is not None:
        past, earlier = _in_order(past, about)
        latest = slice(-max(_HISTORY * len(times), _FEWEST_ROWS), None)
        targets = interface.outcomes(model, past.take(latest), None, None)[0]
        ax.plot(earlier[latest], targets, color=INK, linewidth=1, marker=".", markersize=2)
    has_target = str(about.target) in ahead
    outcomes = interface.outcomes(model, ahead, None, None)[0] if has_target else np.empty(0)
    if has_outcomes := bool(np.isfinite(outcomes).any()):
        ax.plot(times, outcomes, ".", color=INK, markersize=4)
    if times.dtype.kind == "M":
        _canvas.date_axis(ax)
    return has_outcomes


def _legend(levels: list[float], has_history: bool, has_outcomes: bool) -> list[_canvas.Entry]:
    entries: list[_canvas.Entry] = []
    if has_history:
        entries.append((Line2D([], [], color=INK, linewidth=1), "History"))
    entries.append((Line2D([], [], color=_COLOUR, linewidth=1.4), "Mean"))
    for depth, level in reversed(list(enumerate(levels, 1))):
        patch = Patch(color=_COLOUR, alpha=1 - (1 - _SHADE) ** depth, linewidth=0)
        entries.append((patch, percent(level)))
    if has_outcomes:
        entries.append((Line2D([], [], color=INK, marker=".", linestyle=""), "Outcome"))
    return entries
