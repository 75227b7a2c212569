"""Whether intervals hold what they promise, and risks come true as often as they say."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayestream._core.errors import DataError, SettingError
from bayestream._evaluation.result import Evaluation
from bayestream._evaluation.scores import CALIBRATION_LEVELS
from bayestream.plot._canvas import GREY, GUIDE, Entry, axes_or_new, labelled, legend

SIZE = (4.4, 4.2)
_DOTS: dict[str, Any] = {"marker": "o", "markersize": 3.5, "clip_on": False}


def calibration(result: Any, *, ax: Axes | None = None) -> Axes:
    """The share of outcomes that fell in each interval, against the interval's level.

    Honest intervals lie on the diagonal, and those that are too narrow lie below it. For yes or
    no, it is a reliability plot: the share of yeses against the predicted risk.

    Args:
        result: What `evaluate` returned, or a dict of several by label.
        ax: The axes to draw on; by default, new ones.
    """
    results = labelled(result, "result")
    for one in results.values():
        if not isinstance(one, Evaluation):
            raise SettingError(f"Expected what bs.evaluate returns, but got {type(one).__name__}.")
        if one.unscored == len(one.targets):
            raise DataError("No row was scored, so there is no coverage to draw.")
    if not any(math.isnan(one.brier) for one in results.values()):
        groups = {label: one.reliability() for label, one in results.items()}
        return draw_reliability(axes_or_new(ax, SIZE), groups)
    coverages = {label: [*map(one.coverage, CALIBRATION_LEVELS)] for label, one in results.items()}
    return draw_coverage(axes_or_new(ax, SIZE), coverages)


def draw_coverage(ax: Axes, coverages: Mapping[str | None, Any]) -> Axes:
    """A line for each label's coverage at `CALIBRATION_LEVELS`."""
    ax.set(xlabel="Level of the interval", ylabel="Outcomes inside it")
    lines = {label: (CALIBRATION_LEVELS, coverage) for label, coverage in coverages.items()}
    return _against_diagonal(ax, lines, 1.0, ("Too wide", "Too narrow"))


def draw_reliability(ax: Axes, groups: Mapping[str | None, Any]) -> Axes:
    """A line for each label's groups of rows, with the interval on each share of yeses."""
    ax.set(xlabel="Predicted risk", ylabel="Share that were a yes")
    fields = ("predicted", "observed", "lower", "upper")
    lines = {label: [np.asarray(one[name]) for name in fields] for label, one in groups.items()}
    # Rare risks would huddle in the corner of a whole square.
    side = min(1.1 * max(map(np.max, lines.values())), 1.0)
    return _against_diagonal(ax, lines, side, ("Risk too low", "Risk too high"))


def _against_diagonal(
    ax: Axes, lines: Mapping[str | None, Any], side: float, corners: tuple[str, str]
) -> Axes:
    """Each line is what was promised, what happened, and perhaps the ends of its intervals."""
    ax.plot([0, 1], [0, 1], **GUIDE)
    entries: list[Entry] = []
    for label, (promised, happened, *ends) in lines.items():
        [line] = ax.plot(promised, happened, label=label, **_DOTS)
        if ends:
            ax.vlines(promised, ends[0], ends[1], color=line.get_color(), alpha=0.5)
        entries += [] if label is None else [(line, label)]
    small: dict[str, Any] = {"color": GREY, "fontsize": "small", "style": "italic"}
    ax.text(0.04, 0.96, corners[0], ha="left", va="top", transform=ax.transAxes, **small)
    ax.text(0.96, 0.04, corners[1], ha="right", va="bottom", transform=ax.transAxes, **small)
    ax.set(xlim=(0, side), ylim=(0, side), aspect="equal")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axis.set_major_formatter(PercentFormatter(1))
    legend(ax, entries, loc="upper left", bbox_to_anchor=(0.01, 0.92))
    return ax
