"""`bayestream plot`."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayestream._cli import options, pictures
from bayestream._cli.messages import say
from bayestream._cli.models import describe, load_model, model_of_key, request_for, scale_note
from bayestream._cli.reading import reading_options, recall
from bayestream._cli.whole_table import whole_table
from bayestream._core.errors import DataError, SettingError
from bayestream._tables.options import ReadOptions

if TYPE_CHECKING:
    from bayestream._formula.table import Table

_OF_THE_MODEL_ALONE = ("coefficients", "grid")
_FLAGS = {"x": "-x", "parameters": "--parameter", "terms": "--term"}


@click.command(short_help="Draw a saved model.")
@click.argument("path", metavar="MODEL", type=options.MODEL_FILE)
@click.argument("data", nargs=-1, type=options.DATA_FILE)
@pictures.output_option("The picture: a .png, .svg or .pdf file.")
@click.option(
    "--kind",
    type=click.Choice(
        ["band", "effects", "curves", "likelihoods", *_OF_THE_MODEL_ALONE], case_sensitive=False
    ),
    default="band",
    show_default=True,
    help="What to draw. For coefficients and grid, give no DATA.",
)
@pictures.view_options
@click.option(
    "--term",
    "terms",
    multiple=True,
    metavar="NAME",
    callback=lambda _context, _option, names: names or None,
    help="With --kind effects, a term or a group to draw. Repeatable.",
)
@options.key_option
@options.level_option
@click.option(
    "--dpi", type=click.IntRange(20, 1200), default=200, show_default=True, help="Pixels an inch."
)
@reading_options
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
    """Draw a saved model: by default, its mean and bands among the rows of DATA.

    One input varies, and the rest stay at their typical values in DATA; over time, each row has its
    own. With - or no file, DATA is standard input.
    """
    pictures.check_picture(output)
    if kind in _OF_THE_MODEL_ALONE and data:
        raise SettingError(f"--kind {kind} draws the model alone, so it takes no DATA.")
    options.check_output(output, path, *data)
    draw, whole = getattr(pictures.plotting(), kind), load_model(path)
    model = model_of_key(whole, key, path) if key else whole
    accepted = inspect.signature(draw).parameters
    arguments = {name: value for name, value in view.items() if value is not None}
    if spare := [name for name in arguments if name not in accepted]:
        raise SettingError(
            f"{_FLAGS.get(spare[0], '--' + spare[0])} does not go with --kind {kind}."
        )
    arguments |= {"level": level} if "level" in accepted else {}

    if kind in _OF_THE_MODEL_ALONE:
        drawn = draw(model, **arguments)
    else:
        if note := scale_note(model):
            say(note)
        paths, request = options.files_or_pipe(data), request_for(whole, learning=kind != "effects")
        with whole_table(paths, request, recall(whole, reading)) as table:
            drawn = draw(model, _rows_of_key(table, whole, key) if key else table, **arguments)
    pictures.save_picture(drawn.figure, output, dpi)


def _rows_of_key(table: "Table", model: Any, key: tuple[str, ...]) -> "Table":
    import numpy as np

    chosen = np.ones(len(table), dtype=bool)
    for name, label in zip(describe(model).keys, key, strict=True):
        codes, labels = table.column(name).levels()
        chosen &= np.array([*(one == label for one in labels), False])[codes]
    if not chosen.any():
        raise DataError(f"DATA has no row of the key {', '.join(key)}.")
    return table.take(np.flatnonzero(chosen))
