"""A model's curve among its data: as bands, or as functions drawn at random."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayestream._core.arguments import checked_count
from bayestream._core.errors import SettingError
from bayestream._core.words import counted, percent
from bayestream._distributions.predictive import check_level, is_bounded
from bayestream._formula.kinds import Kind
from bayestream._models import interface
from bayestream.plot import _canvas, _kinds, _rows
from bayestream.plot._canvas import GREY, Entry, axes_or_new, labelled, on_axis, unless_taken
from bayestream.plot._sweep import Sweep

MAX_CURVES = 10_000
# The opacity of the band for new observations, and of the curve's band on top of it.
_OUTER, _INNER = 0.15, 0.27
_DASHED: dict[str, Any] = {"linewidth": 0.9, "linestyle": (0, (4, 2))}
# A curve that needs this many places has so many bends that a bold line would hide the data.
_FINE = 1_000
# How many times the height of everything else a band may be before it is cut off.
_FLARE = 8
UNBOUNDED = "Infinite band: too few rows"


def band(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    x: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: Sequence[Any] | None = None,
    level: float = 0.95,
    label: str | None = None,
    color: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The data, the mean, the curve's band and the wider band for new observations.

    One input varies, and the rest stay at their medians or commonest levels in `data`. If it is
    a date or the model's time, each row is drawn with its own inputs instead.

    Args:
        model: A model, or a dict of several by label.
        data: Rows, which need not be those that were learned. They set the range and the typical
            values, and those with a target are drawn.
        y: Values that stand for the raw target column.
        x: The input that varies; by default, the first that is not a category.
        at: Values for other inputs, in place of typical ones.
        span: The ends of the range, in place of the data's.
        level: The probability in each band.
        label: A lone model's name in the legend, for when you draw another on the same axes.
        color: A lone model's colour; by default, the next of the axes' cycle.
        ax: The axes to draw on; by default, new ones.
    """
    check_level(level)
    models = labelled(model, "model")
    if None in models:
        models = {label: model}
    elif label is not None or color is not None:
        raise SettingError("label and color are for one model. Draw each in turn on one ax.")
    sweep = Sweep(list(models.values()), data, y, x, at, span)
    bands = [Bands(one, sweep, level, name) for name, one in models.items()]
    ax, is_new = axes_or_new(ax), ax is None
    points = _rows.draw(ax, sweep)
    drawn = [one.draw(ax, color, slot, len(bands)) for slot, one in enumerate(bands)]
    means, fills = [mean for mean, *_ in drawn], [one for _, *rest in drawn for one in rest]
    _rows.finish(ax, sweep, [*points, *means, *fills])
    if is_new:
        _cut_off_flares(ax, sweep, bands)
    return ax


def _cut_off_flares(ax: Axes, sweep: Sweep, bands: Sequence["Bands"]) -> None:
    """Let a band leave the picture where it is so wide that it would flatten all the rest."""
    ends = np.hstack([one.predictive for one in bands])
    ends = ends[:, np.isfinite(ends).all(axis=0)]
    if not ends.size:
        return
    widths = ends[1] - ends[0]
    usual = ends[:, widths <= 2 * np.median(widths)]
    heights = np.append(usual, sweep.row_targets[_rows.drawable(sweep)])
    if np.ptp(ends) > _FLARE * (size := np.ptp(heights)) > 0:
        lowest, highest = ax.get_ylim()
        ax.set_ylim(max(heights.min() - size / 2, lowest), min(heights.max() + size / 2, highest))


class Bands:
    """A model's mean and intervals along a sweep, worked out before anything is drawn.

    A model with a label shares its axes with others. Overlapping fills cannot be told apart, so its
    wider band is drawn as two dashed lines.

    Attributes:
        credible: The lower and upper ends of the curve's band.
        predictive: Those for new observations; for a yes or no, the curve's again.
    """

    def __init__(self, model: Any, sweep: Sweep, level: float, label: str | None = None) -> None:
        self._sweep, self._label, self._yes_or_no = sweep, label, _kinds.is_yes_or_no(model)
        self._name = f"{percent(level)} band"
        with sweep.table() as table:
            curve = model.predict(table, noise=False)
            self._mean, self.credible = curve.mean, np.array(curve.interval(level))
            # An interval from no to yes says nothing.
            ends = self.credible if self._yes_or_no else model.predict(table).interval(level)
        self.predictive = np.array(ends)

    def draw(self, ax: Axes, colour: Any, slot: int = 0, slots: int = 1) -> list[Entry]:
        """Draw, and return the legend's entries: the mean's, and then the bands'."""
        name = self._label or ("Probability" if self._yes_or_no else "Mean")
        known = _canvas.where_bounded(np.vstack([self._mean, self.credible]))[0]
        every = np.vstack([known, self.credible, self.predictive])
        places, heights = _outline(self._sweep, every, slot, slots)
        mean, inner, outer = heights[0], heights[1:3], heights[3:]
        width = 1.7 if len(self._sweep.places) < _FINE else 0.7
        style: dict[str, Any] = {"linewidth": width, "zorder": 2.5, "label": unless_taken(ax, name)}
        [line] = ax.plot(places, mean, color=colour, **style)
        colour, is_lone = line.get_color(), self._label is None
        # Several models' bands have one entry between them.
        tint = colour if is_lone else GREY
        has_outer = not self._yes_or_no and np.isfinite(outer).any()
        entries: list[Entry] = [(line, name)]

        def fill(ends: Any, name: str, handle: Patch, **style: Any) -> None:
            ax.fill_between(places, *ends, label=unless_taken(ax, name), linewidth=0, **style)
            entries.append((handle, name))

        if np.isfinite(inner).any():
            name = f"{self._name}: {'probability' if self._yes_or_no else 'curve'}"
            # As dark as it looks on top of the other band.
            seen = 1 - (1 - _INNER) * (1 - _OUTER * (has_outer and is_lone))
            fill(inner, name, Patch(facecolor=tint, alpha=seen), facecolor=colour, alpha=_INNER)
        name = f"{self._name}: new observations"
        if has_outer and is_lone:
            fill(outer, name, Patch(facecolor=tint, alpha=_OUTER), facecolor=colour, alpha=_OUTER)
        elif has_outer:
            for end in outer:
                ax.plot(places, end, color=colour, label=unless_taken(ax, name), **_DASHED)
            entries.append((Line2D([], [], color=tint, **_DASHED), name))
        if (unbounded := np.isinf(outer).any(axis=0)).any():
            style = _hatched(colour) | {"where": unbounded, "transform": ax.get_xaxis_transform()}
            fill((0, 1), UNBOUNDED, Patch(linewidth=0, **_hatched(tint)), **style)
        return entries


def _hatched(colour: Any) -> dict[str, Any]:
    return {"facecolor": to_rgba(colour, 0.04), "edgecolor": to_rgba(colour, 0.25), "hatch": "//"}


def _outline(sweep: Sweep, heights: np.ndarray, slot: int = 0, slots: int = 1) -> tuple[Any, Any]:
    """The points that draw a height for each place: a level's is a short bar in its own slot."""
    if sweep.kind is not Kind.CATEGORY:
        return on_axis(sweep.kind, sweep.places), heights
    width = _rows.LEVEL_WIDTH / slots
    bar = np.array([0.04, 0.96, np.nan]) * width + (slot - slots / 2) * width
    bars = heights[..., None] * np.array([1, 1, np.nan])
    return (sweep.places[:, None] + bar).ravel(), bars.reshape(*heights.shape[:-1], -1)


def curves(
    model: Any,
    data: Any,
    y: Any = None,
    *,
    n: int = 50,
    prior: bool = False,
    seed: Any = 0,
    x: str | None = None,
    at: Mapping[str, Any] | None = None,
    span: Sequence[Any] | None = None,
    label: str | None = None,
    color: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Whole functions drawn from the posterior, or from the prior, among the data.

    `data`, `y`, `x`, `at`, `span` and `ax` are as for `band`.

    Args:
        model: A `Regression` or a `Grid`, or a `PerKey` of one.
        n: How many functions to draw.
        prior: Draw from the prior, as if no row had been learned. The prior must be proper.
        seed: The same seed gives the same picture; None gives new draws.
        label: The curves' name in the legend.
        color: Their colour; by default, the next of the axes' cycle.
    """
    sweep = Sweep([model], data, y, x, at, span)
    source = curve_source(model, sweep, n)
    source = interface.blank(source) if prior else source
    with sweep.table() as table:
        draws = source.sample_curves(table, n, seed)
    ax = axes_or_new(ax)
    entries = _rows.draw(ax, sweep)
    name = f"{counted(n, 'draw')} from the {'posterior' if source.rows else 'prior'}"
    line = draw_curves(ax, sweep, draws, color)
    line.set_label(label or name)
    _rows.finish(ax, sweep, [*entries, (line, label or name)])
    return ax


def curve_source(model: Any, sweep: Sweep, n: int) -> Any:
    """The model to draw `n` functions from."""
    checked_count("n", n, "curves", 1, MAX_CURVES)
    description = interface.describe(model)
    if sweep.x in description.keys:
        raise SettingError(f"Each {sweep.x!r} has its own model, so no curve runs across them.")
    source = _kinds.answering(model, sweep.held)
    if not hasattr(source, "sample_curves"):
        raise SettingError(
            f"{description.kind} models keep no joint posterior to draw curves from. Draw the band."
        )
    if not description.keys:
        return source
    # A key that knows too little gives way to the pooled model, as it does in predicting.
    with sweep.table() as table:
        knows = is_bounded(source.predict(table, noise=False)).all()
    return source if knows else _kinds.pooled(model)


def draw_curves(ax: Axes, sweep: Sweep, draws: np.ndarray, colour: Any) -> Line2D:
    """Draw a function for each row of `draws`, and return a line that stands for them all."""
    places, heights = _outline(sweep, draws)
    # An empty line takes the cycle's next colour, and tells the axis if it has dates.
    [line] = ax.plot(places[:0], [], color=colour, linewidth=1)
    points = np.stack(np.broadcast_arrays(ax.convert_xunits(places), heights), axis=-1)
    alpha = float(np.clip(2.2 / np.sqrt(len(draws)), 0.03, 0.55))
    ax.add_collection(LineCollection([*points], color=line.get_color(), alpha=alpha, linewidth=0.7))
    ax.autoscale_view()
    return line
