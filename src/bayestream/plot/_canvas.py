"""Axes, panels, legends and text, as every picture has them."""

import math
from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayestream._core.errors import SettingError
from bayestream._formula.kinds import Kind
from bayestream._formula.values import as_datetimes

INK, GREY = "#22262b", "#737b85"
# Users' words are not markup: Matplotlib would read "$5 to $9" as mathematics.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": (0, (4, 3))}
# In inches.
SIZE = (6.4, 4.0)
_MARGIN = 0.6

Entry = tuple[Artist, str]
"""A line of a legend."""


def shown(text: object, longest: int = 70) -> str:
    """The text on one line that fits in a picture."""
    line = "".join(character if character.isprintable() else " " for character in str(text))
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def labelled(things: Any, noun: str) -> dict[str | None, Any]:
    """One thing, a list or a mapping, by label. A lone thing has none."""
    if not isinstance(things, Mapping | list | tuple):
        return {None: things}
    if not things:
        raise SettingError(f"There is no {noun} to draw.")
    if isinstance(things, Mapping):
        return {str(label): thing for label, thing in things.items()}
    return {f"{noun.capitalize()} {at}": thing for at, thing in enumerate(things, 1)}


def new_figure(size: tuple[float, float]) -> Figure:
    """A figure that pyplot knows, so that `plt.show()` and notebooks show it."""
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def axes_or_new(ax: Axes | None, size: tuple[float, float] = SIZE) -> Axes:
    """The user's axes, in their own style, or new ones."""
    return tidy(new_figure(size).add_subplot()) if ax is None else ax


def tidy(ax: Axes) -> Axes:
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(color=GREY, labelsize="small")
    return ax


def on_axis(kind: Kind | None, places: np.ndarray) -> np.ndarray:
    """Places as Matplotlib takes them, so that users can add their own dates to the axes."""
    return as_datetimes(places) if kind is Kind.DATE else places


def date_axis(ax: Axes, most: int = 9, fewest: int = 4) -> None:
    """Dates along the foot, with about so many ticks."""
    locator = dates.AutoDateLocator(minticks=fewest, maxticks=most)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def panels(
    figure: Figure | None, count: int, columns: int, size: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    """Axes in reading order, on the user's figure or on a new one with this size for each."""
    rows = math.ceil(count / columns)
    if figure is None:
        figure = new_figure((columns * size[0] + _MARGIN, rows * size[1] + _MARGIN))
    return figure, [tidy(figure.add_subplot(rows, columns, at + 1)) for at in range(count)]


def where_bounded(heights: np.ndarray) -> np.ndarray:
    """A mean and its band's ends, with NaN where the band is infinite and the mean arbitrary."""
    return np.where(np.isinf(heights).any(axis=0), np.nan, heights)


def unless_taken(ax: Axes, label: str) -> str | None:
    """A label for an artist, so that it stands just once in any legend that the user makes."""
    return None if label in ax.get_legend_handles_labels()[1] else label


def legend(ax: Axes, entries: Iterable[Entry], **placing: Any) -> None:
    """Add to the axes' legend whatever it does not yet say, the user's own artists included."""
    ours, earlier, as_text = list(entries), [], set()
    if old := ax.get_legend():
        earlier = [*zip(old.legend_handles, (text.get_text() for text in old.texts), strict=True)]
        as_text = {text.get_text() for text in old.texts if not text.get_parse_math()}
    every: list[Any] = [*earlier, *ours, *zip(*ax.get_legend_handles_labels(), strict=True)]
    theirs = {label for _, label in every} - {label for _, label in ours} - as_text
    new_legend(ax, every, theirs, **placing)


def new_legend(
    owner: Axes | Figure, entries: Iterable[Entry], markup: Container[str] = (), **placing: Any
) -> None:
    """A new legend, if there are entries, with each label once. Those not in `markup` are text."""
    handles: dict[str, Artist] = {}
    for handle, label in entries:
        handles.setdefault(label if label in markup else shown(label), handle)
    if not handles:
        return
    # Among the data, a legend's dot could pass for a row.
    edge = "#dde1e6" if isinstance(owner, Axes) else "none"
    style: dict[str, Any] = {"fontsize": "small", "edgecolor": edge, "framealpha": 0.85, **placing}
    # Labels are filled in afterwards, as Matplotlib drops those that start with an underscore.
    box = owner.legend(list(handles.values()), [" "] * len(handles), **style)
    for text, label in zip(box.texts, handles, strict=True):
        text.set(text=label, **({} if label in markup else AS_TEXT))
