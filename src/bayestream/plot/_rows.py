"""The data as points along a sweep, and the axes that they stand in."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bayestream._formula.kinds import Kind
from bayestream.plot import _canvas
from bayestream.plot._canvas import AS_TEXT, GREY, INK, Entry, on_axis, shown
from bayestream.plot._sweep import Sweep

# More points than this only hide each other.
MAX_POINTS = 20_000
# Past this, a vector file holds the points as one image.
_MOST_VECTOR_POINTS = 3_000
# The share of the distance between two levels that each takes up.
LEVEL_WIDTH = 0.7
_CROWD = 500
# The letters of small print that fit across the axes.
_LINE = 80
_PALE = "#b4bac2"
_LATEST: dict[str, Any] = {"color": "#ee7b22", "markersize": 7, "mec": "white", "zorder": 4}


def drawable(sweep: Sweep, stop: int | None = None) -> np.ndarray:
    """The rows, of those before `stop`, that have a target and a place in the picture."""
    places = sweep.row_places[:stop]
    inside = (places >= sweep.ends[0]) & (places <= sweep.ends[1])
    return np.flatnonzero(inside & ~np.isnan(sweep.row_targets[:stop]))


def draw(ax: Axes, sweep: Sweep, stop: int | None = None) -> list[Entry]:
    """Draw the rows, paler at other levels than the held ones. With `stop`, only those so far."""
    rows = drawable(sweep, stop)
    # Each row keeps its own random number, so that it stays put from one frame to the next.
    places = sweep.row_places[:stop]
    draws = np.random.default_rng(0).random((len(places), 2))
    if sweep.kind is Kind.CATEGORY:
        places = places + (draws[:, 1] - 0.5) * LEVEL_WIDTH * 0.7
    entries: list[Entry] = []
    matching = sweep.matching[rows]
    for group, name, pale in [
        (rows[matching], "Data", False),
        (rows[~matching], "Other levels", True),
    ]:
        if not len(group):
            continue
        if len(group) > MAX_POINTS:
            name = f"{name}: {MAX_POINTS:,} of {len(group):,} rows"
            group = group[np.argpartition(draws[group, 0], MAX_POINTS)[:MAX_POINTS]]
        style = _dots(min(len(rows), MAX_POINTS), pale)
        style["label"] = _canvas.unless_taken(ax, name)
        ax.scatter(on_axis(sweep.kind, places[group]), sweep.row_targets[group], **style)
        # The points themselves may be too faint to see in a legend.
        dot: dict[str, Any] = {"color": _PALE if pale else INK, "markersize": 4.5}
        entries.append((Line2D([], [], marker="o", linestyle="", markeredgewidth=0, **dot), name))
    if stop is not None:
        latest = rows[rows == stop - 1]
        [mark] = ax.plot(
            on_axis(sweep.kind, places[latest]), sweep.row_targets[latest], "o", **_LATEST
        )
        entries.append((mark, "Latest row"))
    return entries


def _dots(count: int, pale: bool) -> dict[str, Any]:
    """The more points, the smaller and fainter. A crowd goes behind the bands."""
    return {
        "s": float(np.clip(170 / np.sqrt(count), 2, 18)),
        "color": _PALE if pale else INK,
        "alpha": float(np.clip(20 / np.sqrt(count), 0.15, 0.85)),
        "linewidths": 0,
        "zorder": 0.5 if pale else 3 if count <= _CROWD else 0.6,
        "rasterized": count > _MOST_VECTOR_POINTS,
    }


def label_axes(ax: Axes, sweep: Sweep) -> None:
    ax.set_xlabel(shown(sweep.x), **AS_TEXT)
    ax.set_ylabel(shown(sweep.target), **AS_TEXT)
    if sweep.kind is Kind.CATEGORY:
        _label_levels(ax, sweep)
    else:
        ax.margins(x=0.01)
    if sweep.kind is Kind.DATE:
        _canvas.date_axis(ax)
    if remarks := sweep.remarks:
        # Hard spaces keep each name on one line with its value.
        text = ", ".join(shown(remark).replace(" ", "\xa0") for remark in remarks)
        text = textwrap.fill(text, _LINE, max_lines=3, placeholder=" …").replace("\xa0", " ")
        # At the right, which leaves the title to the user.
        ax.set_title(text, loc="right", fontsize="small", color=GREY, **AS_TEXT)


def _label_levels(ax: Axes, sweep: Sweep) -> None:
    """Labels are wrapped while each has room for a word or two, and otherwise stand on end."""
    room = _LINE // len(sweep.levels) - 2
    on_end = room < min(max(map(len, sweep.levels)), 12)
    labels = [
        shown(level, 24) if on_end else textwrap.fill(shown(level, 3 * room), room)
        for level in sweep.levels
    ]
    ax.set_xticks(sweep.places, labels, rotation=90 * on_end, **AS_TEXT)
    ax.set_xlim(-0.5, len(labels) - 0.5)


def finish(ax: Axes, sweep: Sweep, entries: list[Entry]) -> None:
    """Label the axes and add to the legend."""
    label_axes(ax, sweep)
    if sweep.kind is not Kind.CATEGORY and not sweep.follows_rows:
        _canvas.legend(ax, entries)
        return
    # Bars and series leave no corner free, so the legend gets room above them.
    if ax.get_legend() is None and np.isfinite(ax.dataLim.height):
        ax.update_datalim([(ax.dataLim.x0, ax.dataLim.y1 + 0.3 * ax.dataLim.height)])
        ax.autoscale_view()
    _canvas.legend(ax, entries, loc="upper center", ncols=2)
