"""A distribution over one or two of a grid's axes, and how it is drawn."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from bayestream._core.errors import SettingError
from bayestream._core.words import percent
from bayestream.plot import _kinds
from bayestream.plot._canvas import INK, Entry

_ramp = LinearSegmentedColormap.from_list
_POSTERIOR_COLOURS = _ramp("posterior", ["white", "#b3d2ea", "#3a8ac4", "#08306b"])
_LIKELIHOOD_COLOURS = _ramp("likelihood", ["white", "#fbd3a4", "#ee8335", "#8c2d04"])
_TRUTH = "#d62728"
_CROSS: dict[str, Any] = {"color": _TRUTH, "markersize": 6, "mec": "white", "mew": 0.7, "zorder": 3}
_OUTLINE = 0.7
# Cells drawn along one axis: about one for each pixel.
_MOST_CELLS = 600
# A zoomed picture leaves out this much probability at each end, and keeps this many cells around.
_TAIL, _MARGIN = 5e-4, 2

Limits = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Surface:
    """Mass on a grid's cells, with a dimension for each of `axes`."""

    axes: dict[str, np.ndarray]
    mass: np.ndarray

    def marginal(self, names: Sequence[str]) -> "Surface":
        """The marginal of these axes, in this order."""
        kept = [list(self.axes).index(name) for name in names]
        mass = np.einsum(self.mass, range(self.mass.ndim), kept)
        return Surface({name: self.axes[name] for name in names}, mass)

    @property
    def density(self) -> np.ndarray:
        """Mass for each unit of area, which does not depend on how the points are spaced."""
        density = self.mass
        for widths in np.ix_(*(np.diff(_borders(points)) for points in self.axes.values())):
            density = density / widths
        return density

    def hdr_threshold(self, level: float) -> float:
        """The density at the edge of the highest-density region that holds this much mass."""
        density = self.density.ravel()
        order = np.argsort(-density)
        held = np.cumsum(self.mass.ravel()[order])
        last = int(np.searchsorted(held, level * held[-1]))
        # Between the last cell inside and the first outside, so that one cell still has an edge.
        threshold = float(density[order[last : last + 2]].mean())
        # Cells that tie but for rounding, as under a uniform prior, are all inside.
        return threshold * (1 - 1e-8)


class GridView:
    """How a grid's surfaces are drawn: on which axes, with which marks and which outline.

    Args:
        model: A `Grid`, or a `PerKey` of one.
        parameters: The axes to draw. By default one of a single point is left out.
        truth: Values to mark, by axis.
        level: The mass of the region to outline. None is for likelihoods, which have no density.
        most: How many axes there is room for.
    """

    def __init__(
        self,
        model: Any,
        parameters: Sequence[str] | None,
        truth: Mapping[str, float] | None,
        level: float | None,
        most: int | None = 2,
    ) -> None:
        self.cells, self._level = _kinds.cells_of(model), level
        axes = self.cells.axes
        varying = [name for name in axes if len(axes[name]) > 1] or list(axes)
        self.names = varying[:most] if parameters is None else _kinds.chosen(parameters, list(axes))
        if most is not None and len(self.names) > most:
            raise SettingError(f"A panel shows one parameter or two, but got {len(self.names)}.")
        self.labels = [*self.names, "Likelihood" if level is None else "Posterior density"][:2]
        self._truth = _checked_truth(truth, list(axes)) if truth else {}

    def posterior(self, model: Any, warn: bool = True) -> Surface:
        probabilities = _kinds.cells_of(model).probabilities(warn)
        return Surface(self.cells.axes, probabilities).marginal(self.names)

    def limits(self, surfaces: Sequence[Surface], zoom: bool) -> Limits:
        """The ends of each axis: the grid's, or those of where the mass and the truth lie."""
        limits, truth = {}, self._truth
        for name, points in surfaces[0].axes.items():
            first, last = 0, len(points) - 1
            if zoom:
                sums = [np.cumsum(surface.marginal([name]).mass) for surface in surfaces]
                ends = [np.searchsorted(held, [_TAIL, 1 - _TAIL]) for held in sums]
                ends += [np.searchsorted(points, [truth[name]] * 2)] if name in truth else []
                margin = _MARGIN + int(np.ptp(ends)) // 10
                first, last = np.clip([np.min(ends) - margin, np.max(ends) + margin], first, last)
            borders = _borders(points)
            limits[name] = borders[first], borders[last + 1]
        return limits

    def draw(
        self, ax: Axes, surface: Surface, limits: Limits, upright: bool = False
    ) -> list[Entry]:
        """A heat map of two axes, or stairs along one, which runs up the side if `upright`."""
        names, level = list(surface.axes), self._level
        if level is None:
            heights, colours, threshold = surface.mass, _LIKELIHOOD_COLOURS, None
        else:
            heights, colours = surface.density, _POSTERIOR_COLOURS
            threshold = surface.hdr_threshold(level)
        borders, heights = _in_sight(surface, heights, limits)
        if len(names) == 1:
            handles = _stairs(ax, borders[0], heights, colours(0.7), threshold, upright)
        else:
            handles = _heat_map(ax, borders, heights, colours, threshold)
        for name, axis in zip(names, [ax.yaxis] if upright else [ax.xaxis, ax.yaxis], strict=False):
            (ax.set_xlim if axis is ax.xaxis else ax.set_ylim)(limits[name])
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], min_n_ticks=3))
        region = [(handle, f"{percent(level or 0)} region") for handle in handles]
        if not all(name in self._truth for name in names):
            return region
        marks = [self._truth[name] for name in names]
        if len(names) == 2:
            [mark] = ax.plot(*marks, "P", **_CROSS)
        else:
            mark = (ax.axhline if upright else ax.axvline)(*marks, color=_TRUTH, linewidth=1)
        return [*region, (mark, "Truth")]


def _checked_truth(truth: Mapping[str, float], axes: Sequence[str]) -> dict[str, float]:
    if not isinstance(truth, Mapping) or not all(
        isinstance(value, Real) and math.isfinite(value) for value in truth.values()
    ):
        raise SettingError(f"truth maps each parameter to a finite number; got {truth!r:.80}.")
    return {name: float(truth[name]) for name in _kinds.chosen(list(truth), axes)}


def _borders(points: np.ndarray) -> np.ndarray:
    """Cells reach halfway to their neighbours, and as far past the ends."""
    if len(points) == 1:
        return points[0] + np.array([-0.5, 0.5]) * (abs(points[0]) or 1)
    middles = (points[:-1] + points[1:]) / 2
    return np.concatenate([2 * points[:1] - middles[:1], middles, 2 * points[-1:] - middles[-1:]])


def _in_sight(
    surface: Surface, heights: np.ndarray, limits: Limits
) -> tuple[list[np.ndarray], np.ndarray]:
    """The borders and heights of the cells within the limits, joined where too fine to see."""
    borders = []
    for axis, (name, points) in enumerate(surface.axes.items()):
        ends = _borders(points)
        first, stop = np.searchsorted(ends, limits[name])
        cuts = np.append(np.arange(first, stop, math.ceil((stop - first) / _MOST_CELLS)), stop)
        areas = (np.moveaxis(heights, axis, -1) * np.diff(ends))[..., :stop]
        joined = np.add.reduceat(areas, cuts[:-1], axis=-1) / np.diff(ends[cuts])
        heights = np.moveaxis(joined, -1, axis)
        borders.append(ends[cuts])
    return borders, heights


def _heat_map(
    ax: Axes, borders: list[np.ndarray], heights: np.ndarray, colours: Any, threshold: float | None
) -> list[Any]:
    ax.pcolormesh(
        *borders, heights.T, cmap=colours, vmin=0, vmax=heights.max() or 1, rasterized=True
    )
    if threshold is None or min(heights.shape) < 2 or not heights.min() < threshold < heights.max():
        return []
    centres = [(ends[:-1] + ends[1:]) / 2 for ends in borders]
    ax.contour(*centres, heights.T, [threshold], colors=INK, linewidths=_OUTLINE)
    return [Line2D([], [], color=INK, linewidth=_OUTLINE)]


def _stairs(
    ax: Axes,
    borders: np.ndarray,
    heights: np.ndarray,
    colour: Any,
    threshold: float | None,
    upright: bool,
) -> list[Any]:
    """Steps, since that is all that the grid knows."""
    style: dict[str, Any] = {"orientation": "horizontal" if upright else "vertical"}
    inside = heights if threshold is None else np.where(heights >= threshold, heights, 0)
    ax.stairs(inside, borders, fill=True, facecolor=colour, alpha=0.3, **style)
    ax.stairs(heights, borders, baseline=None, color=colour, linewidth=1.1, **style)
    (ax.set_xlim if upright else ax.set_ylim)(0, 1.08 * (heights.max() or 1))
    (ax.set_xticks if upright else ax.set_yticks)([])
    return [] if threshold is None else [Patch(facecolor=colour, alpha=0.3)]
