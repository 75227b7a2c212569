"""`bayestream plot` and `animate`. Matplotlib is an extra, so it is imported only to draw."""

import inspect
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from bayestream._cli.files import check_output, files_or_pipe, load_model, warn_if_behind
from bayestream._cli.messages import progress_bar, say
from bayestream._cli.model_options import ModelOptions
from bayestream._cli.models import model_of_key, note_scale
from bayestream._cli.reading import whole_table
from bayestream._core.errors import DataError, SettingError
from bayestream._core.files import atomic_write
from bayestream._core.words import counted
from bayestream._formula.table import Table
from bayestream._hosts.live.runs import keys_of
from bayestream._hosts.reading import recall, request_for
from bayestream._models.interface import describe
from bayestream._tables.options import ReadOptions

_OF_THE_MODEL_ALONE = ("coefficients", "grid")
_FLAGS = {"x": "-x", "parameters": "--parameter", "terms": "--term"}


def plot(
    path: Path,
    data: tuple[str, ...],
    output: Path,
    kind: str,
    key: tuple[str, ...],
    level: float,
    dpi: int,
    reading: ReadOptions,
    **view: Any,
) -> None:
    check_picture(output)
    if kind in _OF_THE_MODEL_ALONE and data:
        raise SettingError(f"--kind {kind} draws the model alone, so it takes no DATA.")
    check_output(output, path, *data)
    draw, whole = getattr(plotting(), kind), load_model(path)
    warn_if_behind(path)
    model = model_of_key(whole, key, path) if key else whole
    accepted = inspect.signature(draw).parameters
    arguments = _view_arguments(view)
    if spare := [name for name in arguments if name not in accepted]:
        raise SettingError(
            f"{_FLAGS.get(spare[0], '--' + spare[0])} does not go with --kind {kind}."
        )
    arguments |= {"level": level} if "level" in accepted else {}

    if kind in _OF_THE_MODEL_ALONE:
        drawn = draw(model, **arguments)
    else:
        note_scale(model)
        paths, request = files_or_pipe(data), request_for(whole, learning=kind != "effects")
        with whole_table(paths, request, recall(whole, reading)) as table:
            drawn = draw(model, _rows_of_key(table, whole, key) if key else table, **arguments)
    save_picture(drawn.figure, output, dpi)


def _rows_of_key(table: Table, model: Any, key: tuple[str, ...]) -> Table:
    codes, keys = keys_of(table, describe(model).keys)
    if key not in keys:
        raise DataError(f"DATA has no row of the key {', '.join(key)}.")
    return table.take(np.flatnonzero(codes == keys.index(key)))


def animate(
    data: tuple[str, ...],
    output: Path,
    saved: Path | None,
    model_options: ModelOptions,
    reading: ReadOptions,
    **filming: Any,
) -> None:
    paths = files_or_pipe(data)
    check_output(output, *paths, saved)
    film = plotting().animate
    model = model_options.start(saved)
    warn_if_behind(saved)
    note_scale(model)
    filming = _view_arguments(filming)
    request = request_for(model, learning=True, weight=model_options.weight)
    with whole_table(paths, request, recall(model, reading)) as table, progress_bar("Filming"):
        files = film(model, table, output, weight=model_options.weight, **filming)
    if files != [output]:
        say(f"Wrote {counted(len(files), 'frame')}, from {files[0]}.")


def check_picture(path: Path) -> None:
    """Refuse, before any work is done, a picture that could not be drawn."""
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise SettingError(f"{path}: a picture's name ends in .png, .svg or .pdf.")
    plotting()


def save_picture(figure: Any, path: Path, dpi: int) -> None:
    from matplotlib import pyplot

    try:
        with atomic_write(path) as file:
            figure.savefig(file, format=path.suffix.lower().removeprefix("."), dpi=dpi)
    finally:
        pyplot.close(figure)


def plotting() -> Any:
    """`bayestream.plot`, set to draw with no display."""
    module = import_module("bayestream.plot")
    import_module("matplotlib").use("agg")
    return module


def _view_arguments(view: dict[str, Any]) -> dict[str, Any]:
    """The options that were given, as the functions of `bayestream.plot` take them."""
    given = {name: value for name, value in view.items() if value not in (None, ())}
    return given | ({"at": dict(given["at"])} if "at" in given else {})
