"""A film of a model learning."""

import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayestream._core.arguments import checked_count
from bayestream._core.errors import DataError, DataWarning
from bayestream._core.words import counted
from bayestream._distributions.predictive import check_level
from bayestream.plot import _kinds, _rows
from bayestream.plot._band import UNBOUNDED, Bands, curve_source, draw_curves
from bayestream.plot._canvas import AS_TEXT, Entry, new_legend, on_axis, shown, tidy
from bayestream.plot._film import Film
from bayestream.plot._surface import GridView
from bayestream.plot._sweep import Sweep
from bayestream.plot._training import TrainingRows, checked_stops, schedule

MAX_FRAMES = 1_000
# In inches, for one view and for two side by side.
_SIZES = {1: (7.2, 4.2), 2: (9.6, 4.2)}
_COLOUR = "C0"
# For wrapping the legend: the width of an entry's symbol, and of an inch, in letters.
_KEY_LETTERS, _LETTERS_AN_INCH = 7, 15

# Draws a model that has learned so many rows of the data, and gives the legend's entries.
_View = Callable[[Axes, Any, int], list[Entry]]


def animate(
    model: Any,
    data: Any,
    path: str | os.PathLike[str],
    *,
    y: Any = None,
    weight: Any = None,
    frames: int = 48,
    after: Sequence[int] | None = None,
    fps: float = 6,
    dpi: float = 100,
    level: float = 0.95,
    curves: int = 0,
    x: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: Sequence[Any] | None = None,
    parameters: Sequence[str] | None = None,
    truth: Mapping[str, float] | None = None,
) -> list[Path]:
    """Film the posterior tightening as rows arrive, and return the files written.

    Each frame shows the band among the rows so far, and for a `Grid` its heat map too. `x`, `at`
    and `span` are as for `band`.

    Args:
        model: The model to start from. A copy learns the rows, on top of any that it has.
        data: The rows, in order.
        path: A `.mp4` or `.gif` file; or `name.png` for frames `name-0001.png` and so on.
        y: Values that stand for the raw target column.
        weight: As for `learn`.
        frames: The most frames: one for each early row, then ever sparser.
        after: In place of `frames`, how many rows of `data` come before each frame.
        fps: Frames a second. The last frame stays for two seconds more.
        dpi: Pixels an inch. A frame is 4.2 inches high.
        level: The probability in each band and region.
        curves: How many functions to draw from the posterior in each frame.
        parameters: For a `Grid`, the one or two axes to draw; by default, the first two.
        truth: For a `Grid`, values to mark, by parameter.
    """
    check_level(level)
    has_band, has_grid = _kinds.predicts(model), _kinds.has_cells(model)
    film, training = Film(Path(path), fps, dpi), TrainingRows(data, y, weight)
    checked_count("A film's length", frames, "frames", 1, MAX_FRAMES)
    after = schedule(len(training), frames) if after is None else after
    stops = checked_stops(after, len(training), MAX_FRAMES)

    # The ending comes first: it finds any bad row, gives any warning once, and fixes the axes.
    [ending] = training.learners(model, stops[-1:])
    if stops[-1] and ending.rows == model.rows:
        raise DataError("There are no complete rows to learn.")
    views: list[_View] = []
    held: dict[str, Any] = {}
    # Options for a view that the model lacks are refused by that view, with its reason.
    if has_band or curves or not (x is None and at is None and span is None):
        sweep = Sweep([ending], training.table, training.y, x, at, span)
        views.append(_band_view(sweep, level, curves, ending))
        held = sweep.held
    if has_grid or not (parameters is None and truth is None):
        views.append(_grid_view(GridView(ending, parameters, truth, level), held))

    size, ratios = _SIZES[len(views)], [3, 2][: len(views)]
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(1, len(views), squeeze=False, width_ratios=ratios)[0]

    def draw(learner: Any, stop: int) -> list[Entry]:
        entries = []
        for ax, view in zip(axes, views, strict=True):
            ax.clear()
            entries += view(tidy(ax), learner, stop)
        title = f"After {counted(learner.rows, 'row')}" if learner.rows else "Before any row"
        figure.suptitle(title, x=0.012, ha="left", fontweight="bold", fontsize="medium")
        return entries

    entries = draw(ending, stops[-1])
    lines = sum(len(label) + _KEY_LETTERS for _, label in entries) / _LETTERS_AN_INCH / size[0]
    columns = math.ceil(len(entries) / max(math.ceil(lines), 1))
    new_legend(figure, entries, loc="outside lower center", ncols=columns, columnspacing=1.2)
    # Laid out once, so that nothing but the posterior moves.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)
        return film.write(figure, map(draw, training.learners(model, stops), stops))


def _band_view(sweep: Sweep, level: float, curves: int, ending: Any) -> _View:
    """The band among the rows so far, on axes that have room for the last frame."""
    if curves:
        curve_source(ending, sweep, curves)
    targets = sweep.row_targets[_rows.drawable(sweep)]
    heights = np.concatenate([targets, Bands(ending, sweep, level).predictive.ravel()])
    heights = heights[np.isfinite(heights)] if np.isfinite(heights).any() else np.zeros(1)
    margin = np.ptp(heights) * (0.04 if _kinds.is_yes_or_no(ending) else 0.12) or 1.0
    ylim = heights.min() - margin, heights.max() + margin
    # Room for a whole point at each end of the axis.
    xlim = on_axis(sweep.kind, sweep.ends + np.array([-0.01, 0.01]) * (np.ptp(sweep.ends) or 1))

    def draw(ax: Axes, model: Any, stop: int) -> list[Entry]:
        bands = Bands(model, sweep, level)
        entries = [*_rows.draw(ax, sweep, stop), *bands.draw(ax, _COLOUR)]
        if curves and np.isfinite(bands.credible).all():
            with sweep.table() as table:
                # One seed for all frames, so that each curve moves smoothly.
                draws = curve_source(model, sweep, curves).sample_curves(table, curves, 0)
            draw_curves(ax, sweep, draws, _COLOUR)
        # The legend is of the last frame, so this one is named in the picture.
        if np.isinf(bands.predictive).any():
            ax.text(0.5, 0.95, UNBOUNDED, transform=ax.transAxes, ha="center", va="top")
        ax.set(xlim=xlim, ylim=ylim)
        _rows.label_axes(ax, sweep)
        return [entry for entry in entries if entry[1] != UNBOUNDED]

    return draw


def _grid_view(view: GridView, held: dict[str, Any]) -> _View:
    """The posterior over the whole of one or two axes."""

    def draw(ax: Axes, model: Any, stop: int) -> list[Entry]:
        surface = view.posterior(_kinds.answering(model, held))
        ax.set_xlabel(shown(view.labels[0]), **AS_TEXT)
        ax.set_ylabel(shown(view.labels[1]), **AS_TEXT)
        return view.draw(ax, surface, view.limits([surface], zoom=False))

    return draw
