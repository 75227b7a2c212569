"""What each term of a formula does to the curve, and how its groups differ."""

import textwrap
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree

from bayestream._core.errors import DataError, SettingError
from bayestream._core.words import percent
from bayestream._distributions.predictive import check_level, list_of
from bayestream._formula.columns import Column
from bayestream._formula.expansion import NO_INPUT
from bayestream._formula.kinds import Kind
from bayestream._formula.rows import read_rows
from bayestream._formula.table import Table, as_table
from bayestream._formula.terms import Term
from bayestream._linear.terms import group_term
from bayestream._models import interface
from bayestream.plot import _canvas, _inputs, _kinds
from bayestream.plot._canvas import AS_TEXT, GREY, INK, on_axis, shown, where_bounded
from bayestream.plot._terms import Effect, effect_of

MAX_PANELS = 24
# Up to so many levels are named. More are drawn as a curve of their ranks, through so many of them.
_NAMED_LEVELS, _MOST_RANKS = 30, 2_000
_MOST_MARKS = 1_000
# A surface is left blank this far from any row, as a share of its sides.
_TOO_FAR = 0.12
_PANEL, _LETTERS = (3.9, 3.0), 44

Panel = Callable[[Axes], None]


def effects(
    model: Any,
    data: Any,
    *,
    terms: Sequence[str | Sequence[str]] | None = None,
    level: float = 0.95,
    figure: Figure | None = None,
) -> Figure:
    """A panel for each term's effect with its band, and for each group's levels in order.

    An effect is the term's column of `explain`: a distance from its average. The panel of an
    interaction adds in the terms of its inputs alone, without which it would mean little.

    Args:
        model: A `Regression` or a `GLM`. A `PerKey` stands for its pooled model.
        data: Rows, which need not be those that were learned. They set the ranges and the levels.
        terms: The terms and groups to draw, named as `explain` names them; by default, all. A list
            among them, such as `["x", "I(x^2)"]`, is drawn as the sum of its terms.
        level: The probability in each band.
        figure: An empty figure to draw on; by default, a new one.
    """
    check_level(level)
    model = _kinds.pooled(model)
    about = interface.describe(model)
    if not hasattr(model, "difference"):
        raise SettingError(
            f"{about.kind} models give no band on a term. Draw the band or the coefficients."
        )
    table = as_table(data)
    rows = read_rows(about.design, table)
    rows.check()
    if not model.rows or not len(complete := np.flatnonzero(rows.status != NO_INPUT)):
        lacking = "The data has no complete rows" if model.rows else "The model has learned no rows"
        raise DataError(f"{lacking}, so there is nothing to draw.")
    columns = {n: one.take(complete) for n, one in _inputs.columns_of(model, table, rows).items()}
    rows = rows.take(complete)

    fixed = {term.name: term for term in rows.design.terms if term.name != "Intercept"}
    groups = {group_term(group): group.name for group in about.design.groups}
    if terms is None:
        asked, remark = _by_default(fixed, groups, model, table.take(_some(complete)))
    else:
        asked, remark = _chosen(terms, fixed, groups), ""
    panels: list[Panel] = []
    for names in asked:
        if names[0] in groups:
            panels += _group_panels(model.posterior.effects(groups[names[0]], level), names[0])
        else:
            effect = effect_of(model, [fixed[name] for name in names], rows, columns, level)
            panels.append(partial(_draw_effect, effect, " + ".join(names)))
    count = len(panels)
    across = count if count <= 3 else 2 if count == 4 else 3 if count <= 9 else 4
    figure, axes = _canvas.panels(figure, count, across, _PANEL)
    for draw, ax in zip(panels, axes, strict=True):
        draw(ax)
    target = about.design.target_label or "y"
    scale = f"the log {about.log_of} of {target}" if about.log_of else target
    heading = f"Effects on {shown(scale, 40)}, with {percent(level)} bands{remark}"
    figure.suptitle(heading, x=0.012, ha="left", fontsize="medium", fontweight="bold", **AS_TEXT)
    return figure


def _by_default(
    terms: dict[str, Term], groups: Collection[str], model: Any, sample: Table
) -> tuple[list[list[str]], str]:
    """The names in each panel, and a remark on any that are left out."""
    # The rows cannot tell a slope from what its levels' slopes share, so it is not drawn alone.
    levelled = [name for name, term in terms.items() if term.blocks[0].categories]
    absorbed = {margin for name in levelled for margin in _with_margins(name, terms)[:-1]}
    names = [name for name in terms if name not in absorbed]
    if not (total := len(names) + len(groups)):
        raise SettingError("The formula has no terms to draw.")
    if total > MAX_PANELS:
        size = model.explain(sample).std()
        ranked = sorted(names, key=lambda name: (len(terms[name].inputs) > 1, -size[name]))
        names = [name for name in names if name in ranked[: max(MAX_PANELS - len(groups), 0)]]
    asked = [_with_margins(name, terms) for name in names] + [[name] for name in groups]
    return asked, f"; the {len(asked)} chief terms of {total:,}" * (len(asked) < total)


def _chosen(terms: Any, fixed: dict[str, Term], groups: dict[str, str]) -> list[list[str]]:
    """The names in each panel that the user asked for. A group also goes by its column's name."""
    aliases = {factor: name for name, factor in groups.items()} | {n: n for n in [*fixed, *groups]}
    asked = []
    for entry in list_of(terms):
        _kinds.check_among(list_of(entry), aliases, "term")
        names = list(dict.fromkeys(aliases[name] for name in list_of(entry)))
        if len(names) != 1 and not (names and groups.keys().isdisjoint(names)):
            raise SettingError(f"A panel has one group, or one term or more; got {entry!r:.80}.")
        is_lone_term = isinstance(entry, str) and names[0] in fixed
        asked.append(_with_margins(names[0], fixed) if is_lone_term else names)
    if not 1 <= len(asked) <= MAX_PANELS:
        raise SettingError(f"Choose from 1 to {MAX_PANELS} terms to draw; got {len(asked):,}.")
    return asked


def _with_margins(name: str, terms: dict[str, Term]) -> list[str]:
    """A term, after the lower-order terms that read only some of its inputs."""
    inputs = set(terms[name].inputs)
    return [*(other for other, term in terms.items() if set(term.inputs) < inputs), name]


def _title(ax: Axes, name: str, remarks: Sequence[str] = ()) -> None:
    lines = textwrap.wrap(shown(name, 2 * _LETTERS - 8), _LETTERS, break_on_hyphens=False)
    lines += [f"({shown(', '.join(remarks), _LETTERS)})"] * bool(remarks)
    ax.set_title("\n".join(lines), loc="left", fontsize="small", fontweight="bold", **AS_TEXT)


def _draw_effect(effect: Effect, name: str, ax: Axes) -> None:
    labels, remarks = [", ".join(cell) for cell in effect.cells], effect.remarks
    if not effect.axes:
        is_long = len(labels) > _NAMED_LEVELS
        order = np.argsort(effect.heights[0]) if is_long else np.arange(len(labels))
        _draw_levels(ax, [labels[at] for at in order], effect.heights[:, order])
    elif len(effect.axes) == 1:
        _draw_curves(ax, effect, labels)
    else:
        _draw_surface(ax, effect)
        remarks = [*map(" = ".join, zip(effect.factors, effect.cells[0], strict=True)), *remarks]
    _title(ax, name, remarks)


def _group_panels(found: Any, name: str) -> list[Panel]:
    """One for each effect that the levels have: an intercept, say, and a slope."""

    def draw(term: str, levels: Any, ax: Axes) -> None:
        _draw_levels(ax, list(levels["level"]), levels[["mean", "lower", "upper"]].to_numpy().T)
        _title(ax, name, [] if term == "Intercept" else [f"slope of {term}"])

    ordered = found.sort_values("mean", kind="stable")
    return [
        partial(draw, term, ordered[ordered["term"] == term]) for term in found["term"].unique()
    ]


def _draw_levels(ax: Axes, labels: Sequence[str], heights: np.ndarray) -> None:
    """A caterpillar plot: a dot and a bar for each level; or for many, a line and a band."""
    ranks = np.arange(len(labels))
    mean, lower, upper = where_bounded(heights)
    ax.axhline(0, **_canvas.GUIDE)
    if len(labels) > _NAMED_LEVELS:
        some = np.linspace(0, ranks[-1], min(len(ranks), _MOST_RANKS)).round().astype(np.intp)
        ax.fill_between(some + 1, lower[some], upper[some], step="mid", alpha=0.27, linewidth=0)
        ax.plot(some + 1, mean[some], color="C0")
        ends = f"from {shown(labels[0], 14)} to {shown(labels[-1], 14)}"
        ax.set_xlabel(f"{len(labels):,} levels in order, {ends}", fontsize="small", **AS_TEXT)
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        ax.xaxis.set_major_formatter("{x:,.0f}")
    else:
        ax.vlines(ranks, lower, upper, color="C0", linewidth=1.6)
        ax.plot(ranks, mean, "o", color="C0", markersize=4.5)
        texts = [shown(label, 18) for label in labels]
        on_end = len(texts) * (max(map(len, texts)) + 1) > _LETTERS
        size = "x-small" if len(texts) > 18 else "small"
        ax.set_xticks(ranks, texts, rotation=90 * on_end, fontsize=size, **AS_TEXT)
        ax.set_xlim(-0.6, len(labels) - 0.4)
    _say_if_unknown(ax, heights)


def _draw_curves(ax: Axes, effect: Effect, labels: Sequence[str]) -> None:
    [axis], [places], entries = effect.axes, effect.places, []
    x = on_axis(axis.declared, places)
    for label, (mean, *ends) in zip(
        labels, where_bounded(effect.heights).swapaxes(0, 1), strict=True
    ):
        [line] = ax.plot(x, mean, linewidth=1.5, label=label or None)
        alpha = 0.27 if len(labels) == 1 else 0.15
        ax.fill_between(x, *ends, facecolor=line.get_color(), alpha=alpha, linewidth=0)
        entries += [(line, shown(label, 24))] * bool(label)
    ax.axhline(0, **_canvas.GUIDE)
    marks = _some(axis.array[(places[0] <= axis.array) & (axis.array <= places[-1])])
    rug: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "color": INK, "alpha": 0.25}
    ax.plot(on_axis(axis.declared, marks), np.full(len(marks), 0.015), "|", markersize=5, **rug)
    ax.margins(x=0.01, y=0.08)
    _label_axis(ax, axis)
    _canvas.new_legend(ax, entries, fontsize="x-small", ncols=1 + (len(entries) > 4))
    _say_if_unknown(ax, effect.heights)


def _draw_surface(ax: Axes, effect: Effect) -> None:
    """The mean as colour, wherever there are rows nearby."""
    (across, up), places = effect.axes, effect.places
    points = np.column_stack([across.array, up.array])
    points = points[~np.isnan(points).any(axis=1)]
    grid = np.stack(np.meshgrid(*places, indexing="ij"), axis=-1)
    sides = np.array([np.ptp(one) for one in places])
    distances = KDTree(_some(points, 20 * _MOST_MARKS) / sides).query(grid / sides)[0]
    mean = np.where(distances < _TOO_FAR, where_bounded(effect.heights)[0, 0], np.nan)
    reach = np.max(np.abs(mean[~np.isnan(mean)]), initial=0) or 1.0
    x, y = (on_axis(axis.declared, one) for axis, one in zip(effect.axes, places, strict=True))
    mesh = ax.pcolormesh(x, y, mean.T, cmap="RdBu_r", vmin=-reach, vmax=reach, rasterized=True)
    marks = zip((across.declared, up.declared), _some(points).T, strict=True)
    dots: dict[str, Any] = {"color": INK, "alpha": 0.35, "scalex": False, "scaley": False}
    ax.plot(*(on_axis(*pair) for pair in marks), ".", markersize=1.5, **dots)
    ax.figure.colorbar(mesh, ax=ax, pad=0.02).ax.tick_params(color=GREY, labelsize="small")
    _label_axis(ax, across)
    ax.set_ylabel(shown(up.name, 30), fontsize="small", **AS_TEXT)
    _say_if_unknown(ax, effect.heights)


def _label_axis(ax: Axes, axis: Column) -> None:
    ax.set_xlabel(shown(axis.name, _LETTERS), fontsize="small", **AS_TEXT)
    if axis.declared is Kind.DATE:
        _canvas.date_axis(ax, most=7, fewest=3)


def _some(rows: np.ndarray, most: int = _MOST_MARKS) -> np.ndarray:
    return rows if len(rows) <= most else np.random.default_rng(0).choice(rows, most, False)


def _say_if_unknown(ax: Axes, heights: np.ndarray) -> None:
    if np.isinf(heights).any():
        words = "Blank where the rows do not fix it"
        ax.text(0.5, 0.97, words, transform=ax.transAxes, ha="center", va="top", color=GREY)
