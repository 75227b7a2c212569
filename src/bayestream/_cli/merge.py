"""`bayestream merge`."""

from pathlib import Path

import click

from bayestream._cli import options
from bayestream._cli.messages import say
from bayestream._cli.models import check_model_output, check_up_to_date, load_model, save_model
from bayestream._core.errors import MergeError
from bayestream._core.words import counted


@click.command()
@click.argument("paths", metavar="MODEL...", nargs=-1, required=True, type=options.MODEL_FILE)
@click.option(
    "-o",
    "--output",
    required=True,
    type=options.OUTPUT_FILE,
    metavar="MODEL",
    help="Where to save the merged model.",
)
def merge(paths: tuple[Path, ...], output: Path) -> None:
    """Combine models into one that has seen all their rows."""
    from bayestream._models import interface

    options.check_output(output)
    check_model_output(output)
    for path in paths:
        check_up_to_date(path)
    options.warn_of_repeats(paths)
    merged = load_model(paths[0])
    for path in paths[1:]:
        try:
            interface.merge_into(merged, load_model(path))
        except MergeError as error:
            raise MergeError(f"{path} cannot be merged with {paths[0]}: {error}") from error
    save_model(merged, output, continues_it=output.resolve() in map(Path.resolve, paths))
    say(f"Merged {counted(len(paths), 'model')}, of {counted(merged.rows, 'row')}, into {output}.")
