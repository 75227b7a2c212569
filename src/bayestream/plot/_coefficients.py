"""Each coefficient with its interval."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayestream._core.errors import DataError, SettingError
from bayestream._core.words import percent
from bayestream._distributions.predictive import check_level
from bayestream._models import interface
from bayestream.plot import _kinds
from bayestream.plot._canvas import AS_TEXT, GUIDE, axes_or_new, labelled, legend, shown

MAX_COEFFICIENTS = 100
# How many times the size of the rest an intercept may be before it is left off the scale.
_FAR = 4


def coefficients(
    model: Any,
    *,
    parameters: Sequence[str] | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Each coefficient's mean and interval, in its own units.

    Args:
        model: A model, or a dict of several by label. A `PerKey` stands for its pooled model. An
            `Adaptive` has current values, but no intervals.
        parameters: The coefficients to draw, in order; by default, all.
        level: The probability in each interval.
        ax: The axes to draw on; by default, new ones.
    """
    check_level(level)
    estimates = {
        label: interface.estimates(_kinds.pooled(one), level).get("coefficients", {})
        for label, one in labelled(model, "model").items()
    }
    every = list(dict.fromkeys(name for found in estimates.values() for name in found))
    names = _kinds.chosen(parameters, every)
    if not names:
        raise DataError("The model has no coefficients yet.")
    if len(names) > MAX_COEFFICIENTS:
        raise SettingError(
            f"{len(names):,} coefficients are too many to read, and the limit is "
            f"{MAX_COEFFICIENTS}. Choose some with parameters (--parameter)."
        )
    labels = [shown(name, 40) for name in names]
    width = max(6.4, 5.2 + 0.07 * max(map(len, labels)))
    ax = axes_or_new(ax, (width, 1.1 + len(names) * (0.17 + 0.11 * len(estimates))))
    ax.axvline(0, **GUIDE)
    entries, lone = [], estimates.get(None, {})
    # An intercept far from the rest would squash them, and its figures are given at the side.
    side = _side_of_intercept(lone) if parameters is None else 0
    for slot, (label, found) in enumerate(estimates.items()):
        offset = 0.7 * ((slot + 0.5) / len(estimates) - 0.5)
        in_scale = found | {"Intercept": {}} if side else found
        dots = _draw(ax, [in_scale.get(name, {}) for name in names], offset, label)
        entries += [] if label is None else [(dots, label)]
    if side:
        place, arrow = (0.5 + 0.48 * side, names.index("Intercept")), ">" if side > 0 else "<"
        ax.plot(*place, arrow, color=dots.get_color(), transform=ax.get_yaxis_transform())
    ax.set_yticks(range(len(names)), labels, **AS_TEXT)
    ax.set_ylim(len(names) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    if lone:
        # Coefficients differ in scale, so the small ones are legible only as figures.
        for row, name in enumerate(names):
            beside: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "va": "center"}
            ax.text(1.02, row, _written(lone[name]), fontsize="small", **beside)
    intervals = any("lower" in one for found in estimates.values() for one in found.values())
    ax.set_xlabel(f"Mean and {percent(level)} interval" if intervals else "Current value")
    legend(ax, entries, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, edgecolor="none")
    return ax


def _side_of_intercept(estimates: Mapping[str, Mapping[str, float]]) -> int:
    """1 or -1 if the intercept lies far above or below every other coefficient, else 0."""
    intercept = estimates.get("Intercept", {})
    others = (one for name, one in estimates.items() if name != "Intercept")
    rest = [one.get(end, one["mean"]) for one in others for end in ("lower", "upper")]
    mean = intercept.get("mean", 0.0)
    if not rest or np.isinf(intercept.get("lower", 0.0)):
        return 0
    return int(np.sign(mean)) if abs(mean) > _FAR * np.abs(rest).max() else 0


def _draw(
    ax: Axes, estimates: Sequence[Mapping[str, float]], offset: float, label: str | None
) -> Any:
    """A dot and a bar for each; a dotted line from edge to edge for an infinite interval."""
    mean, lower, upper = (
        np.array([estimate.get(field, np.nan) for estimate in estimates])
        for field in ("mean", "lower", "upper")
    )
    rows, unbounded = np.arange(len(estimates)) + offset, np.isinf(lower) | np.isinf(upper)
    [dots] = ax.plot(np.where(unbounded, np.nan, mean), rows, "o", markersize=4.5, label=label)
    finite = np.isfinite(lower) & ~unbounded
    ax.hlines(rows[finite], lower[finite], upper[finite], color=dots.get_color(), linewidth=1.6)
    for row in rows[unbounded]:
        ax.axhline(row, color=dots.get_color(), linewidth=1, linestyle=":")
    return dots


def _written(estimate: Mapping[str, float]) -> str:
    """The figures, to as many digits as the interval's width makes worth reading."""
    if "lower" not in estimate:
        return f"{estimate['mean']:.4g}".replace("-", "−")
    figures = [estimate[field] for field in ("mean", "lower", "upper")]
    width = figures[2] - figures[1]
    if math.isinf(width):
        return "not yet known"
    size = max(map(abs, figures)) or 1.0
    magnitude = math.floor(math.log10(size))
    decimals = 1 - math.floor(math.log10(max(width, size * 1e-5)))
    style = f"z,.{max(decimals, 0)}f" if -4 <= magnitude < 7 else f".{decimals + magnitude}e"
    return "{}  [{}, {}]".format(*(format(one, style) for one in figures)).replace("-", "−")
