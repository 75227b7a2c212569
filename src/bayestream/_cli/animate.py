"""`bayestream animate`."""

from pathlib import Path
from typing import Any

from bayestream._cli import pictures
from bayestream._cli.files import check_output, files_or_pipe, warn_if_behind
from bayestream._cli.messages import progress_bar, say
from bayestream._cli.model_options import ModelOptions
from bayestream._cli.models import note_scale
from bayestream._cli.reading import whole_table
from bayestream._core.words import counted
from bayestream._hosts.reading import recall, request_for
from bayestream._tables.options import ReadOptions


def run(
    data: tuple[str, ...],
    output: Path,
    saved: Path | None,
    model_options: ModelOptions,
    reading: ReadOptions,
    **filming: Any,
) -> None:
    paths = files_or_pipe(data)
    check_output(output, *paths, saved)
    plot = pictures.plotting()
    model = model_options.start(saved)
    if saved:
        warn_if_behind(saved)
    note_scale(model)
    filming = pictures.view_arguments(filming)
    request = request_for(model, learning=True, weight=model_options.weight)
    with whole_table(paths, request, recall(model, reading)) as table, progress_bar("Filming"):
        files = plot.animate(model, table, output, weight=model_options.weight, **filming)
    if files != [output]:
        say(f"Wrote {counted(len(files), 'frame')}, from {files[0]}.")
