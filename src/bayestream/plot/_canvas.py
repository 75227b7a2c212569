"""Axes, panels, legends and text, as every picture has them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib import dates
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayestream._errors import SettingError

INK, GREY = "#22262b", "#737b85"
# Users' words are not markup: Matplotlib would read "$5 to $9" as mathematics.
AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# In inches.
SIZE = (6.4, 4.0)
_PANEL, _LONE_PANEL = 1.55, 3.6

Entry = tuple[Artist, str]
"""A line of a legend."""


def shown(text: object, longest: int = 70) -> str:
    """The text on one line that fits in a picture."""
    line = "".join(character if character.isprintable() else " " for character in str(text))
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


def percent(level: float) -> str:
    return f"{100 * level:.10g}%"


def row_count(rows: int) -> str:
    return f"{rows:,} row{'s' * (rows != 1)}"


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


def date_axis(ax: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=4, maxticks=9)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def note(ax: Axes, text: str) -> None:
    """Small print above the axes, which leaves the title to the user."""
    ax.set_title(text, loc="right", fontsize="small", color=GREY, **AS_TEXT)


def panels(figure: Figure | None, count: int) -> tuple[Figure, list[Axes]]:
    """Axes in reading order, with tick labels only at the left and the foot of the sheet."""
    columns = count if count <= 4 else math.ceil(math.sqrt(count))
    # Rows that are all full look better than a square with a gap.
    columns = next((wide for wide in (columns, columns + 1) if count % wide == 0), columns)
    rows, side = math.ceil(count / columns), max(_PANEL, _LONE_PANEL / columns**0.5)
    if figure is None:
        figure = new_figure((columns * side + 0.6, rows * side + 0.6))
    axes = [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
    for at, ax in enumerate(axes):
        ax.spines[:].set_color(GREY)
        ax.tick_params(color=GREY, labelsize="small")
        ax.tick_params(labelleft=at % columns == 0, labelbottom=at + columns >= count)
    return figure, axes


def legend(ax: Axes, entries: Iterable[Entry], **placing: Any) -> None:
    """Add to the axes' legend whatever it does not yet say."""
    known: dict[str, Any] = {}
    if old := ax.get_legend():
        known = {text.get_text(): h for text, h in zip(old.texts, old.legend_handles, strict=True)}
    for handle, label in entries:
        known.setdefault(shown(label), handle)
    if known:
        key(ax, [(handle, label) for label, handle in known.items()], **placing)


def key(owner: Axes | Figure, entries: Sequence[Entry], **placing: Any) -> None:
    """A new legend of just these entries."""
    style = {"fontsize": "small", "edgecolor": "none", "framealpha": 0.85} | placing
    # Labels are filled in afterwards, as Matplotlib drops those that start with an underscore.
    box = owner.legend([handle for handle, _ in entries], [" "] * len(entries), **style)
    for text, (_, label) in zip(box.texts, entries, strict=True):
        text.set(text=label, **AS_TEXT)
