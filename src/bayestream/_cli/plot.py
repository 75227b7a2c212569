"""`bayestream plot`."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np

from bayestream._cli import pictures
from bayestream._cli.files import (
    check_output,
    files_or_pipe,
    load_model,
    warn_if_behind,
)
from bayestream._cli.models import model_of_key, note_scale
from bayestream._cli.reading import whole_table
from bayestream._core.errors import DataError, SettingError
from bayestream._formula.table import Table
from bayestream._hosts.live.runs import keys_of
from bayestream._hosts.reading import recall, request_for
from bayestream._models.interface import describe
from bayestream._tables.options import ReadOptions

_OF_THE_MODEL_ALONE = ("coefficients", "grid")
_FLAGS = {"x": "-x", "parameters": "--parameter", "terms": "--term"}


def run(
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
    pictures.check_picture(output)
    if kind in _OF_THE_MODEL_ALONE and data:
        raise SettingError(f"--kind {kind} draws the model alone, so it takes no DATA.")
    check_output(output, path, *data)
    draw, whole = getattr(pictures.plotting(), kind), load_model(path)
    warn_if_behind(path)
    model = model_of_key(whole, key, path) if key else whole
    accepted = inspect.signature(draw).parameters
    arguments = pictures.view_arguments(view)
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
    pictures.save_picture(drawn.figure, output, dpi)


def _rows_of_key(table: Table, model: Any, key: tuple[str, ...]) -> Table:
    codes, keys = keys_of(table, describe(model).keys)
    if key not in keys:
        raise DataError(f"DATA has no row of the key {', '.join(key)}.")
    return table.take(np.flatnonzero(codes == keys.index(key)))
