"""`bayestream animate`."""

from pathlib import Path
from typing import Any

import click

from bayestream._cli import options, pictures
from bayestream._cli.messages import progress_bar, say
from bayestream._cli.models import ModelOptions, request_for, scale_note
from bayestream._cli.reading import reading_options, recall
from bayestream._cli.whole_table import whole_table
from bayestream._core.words import counted
from bayestream._tables.options import ReadOptions


@click.command()
@click.argument("data", nargs=-1, type=options.DATA_FILE)
@pictures.output_option(
    "The film: a .mp4 or .gif file, or NAME.png for frames NAME-0001.png and so on."
)
@click.option(
    "--from",
    "saved",
    type=options.MODEL_FILE,
    metavar="MODEL",
    help="Start from a saved model, such as a Grid. The file is not changed.",
)
@options.model_options
@pictures.view_options
@options.level_option
@click.option("--frames", default=48, show_default=True, metavar="N", help="The most frames.")
@click.option("--fps", default=6.0, show_default=True, metavar="N", help="Frames a second.")
@click.option("--dpi", default=100, show_default=True, metavar="N", help="Pixels an inch.")
@click.option("--curves", default=0, metavar="N", help="Draw this many posterior curves too.")
@reading_options
def animate(
    data: tuple[str, ...],
    output: Path,
    saved: Path | None,
    model_options: ModelOptions,
    reading: ReadOptions,
    **filming: Any,
) -> None:
    """Film a model's band tightening as it learns the rows of DATA.

    There is a frame for each early row and then ever fewer, so a million rows make a short film.
    With - or no file, DATA is standard input.
    """
    paths = options.files_or_pipe(data)
    options.check_output(output, *paths, *([saved] if saved else []))
    plot = pictures.plotting()
    model = model_options.resume(saved) if saved else model_options.build()
    if note := scale_note(model):
        say(note)
    request = request_for(model, learning=True, weight=model_options.weight)
    with whole_table(paths, request, recall(model, reading)) as table, progress_bar("Filming"):
        files = plot.animate(model, table, output, weight=model_options.weight, **filming)
    if files != [output]:
        say(f"Wrote {counted(len(files), 'frame')}, from {files[0]}.")
