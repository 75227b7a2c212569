"""A grid's posterior, and the likelihoods that it is the product of."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayestream._core.errors import SettingError
from bayestream._core.words import counted
from bayestream._distributions.predictive import check_level
from bayestream.plot import _kinds
from bayestream.plot._canvas import (
    AS_TEXT,
    GREY,
    Entry,
    new_figure,
    new_legend,
    panels,
    shown,
    tidy,
)
from bayestream.plot._surface import GridView, Surface
from bayestream.plot._training import TrainingRows, checked_stops, schedule

MAX_PANELS = 100
# Cells in all the panels together, which then take 800 MB.
MAX_CELLS = 100_000_000
# Up to this many rows, each gets a panel of the posterior. More rows share the second number.
_PANEL_A_ROW, _SHARED_PANELS = 49, 25
# A panel's side in inches: among many, and alone.
_PANEL, _LONE_PANEL = 1.55, 3.6


def grid(
    model: Any,
    data: Any = None,
    y: Any = None,
    *,
    after: Sequence[int] | None = None,
    weight: Any = None,
    parameters: Sequence[str] | None = None,
    truth: Mapping[str, float] | None = None,
    level: float = 0.95,
    zoom: bool = True,
    figure: Figure | None = None,
) -> Figure:
    """The posterior as a heat map with marginals; with `data`, panels of it as rows arrive.

    Args:
        model: A `Grid`. With three or four parameters there is a heat map for each pair.
        data: Rows for a copy of the model to learn, on top of any that it has.
        y: Values that stand for the raw target column.
        after: For each panel, how many rows of `data` come before it. By default 1, 2, 3 and so
            on, thinning out if there are many.
        weight: As for `learn`.
        parameters: The axes to draw, across and then up; by default all, or in panels the first
            two. The rest are summed out.
        truth: Values to mark, by parameter.
        level: The probability inside the outlined region.
        zoom: Show only the part of the grid where the posterior lies.
        figure: An empty figure or subfigure to draw on; by default, a new one.
    """
    check_level(level)
    view = GridView(model, parameters, truth, level, most=None if data is None else 2)
    if data is None:
        if not (y is None and after is None and weight is None):
            raise SettingError("y, after and weight are about rows to learn, so they need data.")
        return _corner(figure, view, view.posterior(model), zoom)

    training = TrainingRows(data, y, weight)
    if after is None:
        count = len(training) if len(training) <= _PANEL_A_ROW else _SHARED_PANELS
        after = schedule(len(training), count)
    stops = checked_stops(after, len(training), MAX_PANELS)
    _check_room(view, len(stops))
    titles, surfaces = [], []
    for stop, learner in zip(stops, training.learners(_kinds.pooled(model), stops), strict=True):
        titles.append(counted(learner.rows, "row") if learner.rows else "Prior")
        surfaces.append(view.posterior(learner, warn=stop == stops[-1]))
    return _panels(figure, view, titles, surfaces, zoom)


def likelihoods(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    parameters: Sequence[str] | None = None,
    truth: Mapping[str, float] | None = None,
    figure: Figure | None = None,
) -> Figure:
    """A panel for each row's own likelihood over the grid, each shaded up to its own peak.

    Args:
        model: A `Grid`. What it has learned makes no difference.
        data: The rows, of which the first 100 are drawn.
        y: Values that stand for the raw target column.
        parameters: The one or two axes to draw; by default, the first two. The likelihood is
            averaged over the points of the rest.
        truth: Values to mark, by parameter.
        figure: An empty figure or subfigure to draw on; by default, a new one.
    """
    view, training = GridView(model, parameters, truth, None), TrainingRows(data, y)
    count = min(len(training), MAX_PANELS)
    _check_room(view, count)
    titles, surfaces = [], []
    for row in range(count):
        with training.part(row, row + 1) as (table, target):
            [logs] = view.cells.log_likelihoods(table, target)
        peak = logs.max()
        remark = "" if np.isfinite(peak) else ": missing" if np.isnan(peak) else ": impossible"
        titles.append(f"Row {row + 1}{remark}")
        mass = np.zeros(logs.shape) if remark else np.exp(logs - peak)
        surfaces.append(Surface(view.cells.axes, mass).marginal(view.names))
    figure = _panels(figure, view, titles, surfaces, zoom=False)
    if len(training) > MAX_PANELS:
        figure.suptitle(f"The first {MAX_PANELS} of {counted(len(training), 'row')}", color=GREY)
    return figure


def _check_room(view: GridView, count: int) -> None:
    size = math.prod(len(view.cells.axes[name]) for name in view.names)
    if count * size > MAX_CELLS:
        raise SettingError(
            f"{count} panels of {size:,} cells are past the limit of {MAX_CELLS:,} cells. Draw "
            "fewer panels, or one parameter."
        )


def _panels(
    figure: Figure | None, view: GridView, titles: list[str], surfaces: list[Surface], zoom: bool
) -> Figure:
    """A sheet of surfaces, labelled along its foot and its left side."""
    count, limits, (across, up) = len(surfaces), view.limits(surfaces, zoom), view.labels
    columns = count if count <= 4 else math.ceil(math.sqrt(count))
    # Rows that are all full look better than a square with a gap.
    columns = next((wide for wide in (columns, columns + 1) if count % wide == 0), columns)
    side = max(_PANEL, _LONE_PANEL / columns**0.5)
    figure, axes = panels(figure, count, columns, (side, side))
    entries: list[Entry] = []
    for at, (ax, title, surface) in enumerate(zip(axes, titles, surfaces, strict=True)):
        entries += view.draw(ax, surface, limits)
        ax.spines[:].set(visible=True, color=GREY)
        ax.set_title(title, fontsize="small", pad=3)
        _label(ax, across * (at + columns >= count), up * (at % columns == 0), 24)
    new_legend(figure, entries, loc="outside upper right", ncols=2)
    return figure


def _label(ax: Axes, across: str, up: str, letters: int) -> None:
    """Name the axes. One with no name gets no tick labels either."""
    ax.tick_params(labelbottom=bool(across), labelleft=bool(up))
    ax.set_xlabel(shown(across, letters), **AS_TEXT)
    ax.set_ylabel(shown(up, letters), **AS_TEXT)


def _corner(figure: Figure | None, view: GridView, surface: Surface, zoom: bool) -> Figure:
    """A corner plot: a heat map for each pair of axes, and each one's marginal on the diagonal."""
    names, count, limits = view.names, len(view.names), view.limits([surface], zoom)
    if figure is None:
        figure = new_figure((5.2, 3.2) if count == 1 else (2.2 + 1.35 * count,) * 2)
    # Of two axes, the marginals are strips along the one heat map.
    ratios = {"width_ratios": [4, 1], "height_ratios": [1, 4]} if count == 2 else {}
    sheet = figure.add_gridspec(count, count, **ratios)
    entries: list[Entry] = []
    for row, up in enumerate(names):
        for column, across in enumerate(names[: row + 1]):
            ax, marginal = tidy(figure.add_subplot(sheet[row, column])), row == column
            upright = marginal and count == 2 and row == 1
            part = surface.marginal([up] if marginal else [across, up])
            found = view.draw(ax, part, limits, upright)
            entries += found if count == 1 or not marginal else []
            at_foot, at_left = row == count - 1 and not upright, column == 0 and not marginal
            _label(ax, across * at_foot, up * at_left, 40)
            if marginal and count > 1:
                ax.spines["bottom" if upright else "left"].set_visible(False)
    if count == 1:
        ax.set_ylabel(view.labels[1])
        new_legend(ax, entries)
    else:
        new_legend(figure, entries, loc="upper right")
    return figure
