"""`bayestream merge`."""

from pathlib import Path

from bayestream._cli.files import (
    check_model_output,
    check_up_to_date,
    load_model,
    save_model,
    warn_of_repeats,
)
from bayestream._cli.messages import say
from bayestream._core.errors import MergeError
from bayestream._core.words import counted
from bayestream._models import interface


def run(paths: tuple[Path, ...], output: Path) -> None:
    check_model_output(output)
    for path in paths:
        check_up_to_date(path)
    warn_of_repeats(paths)
    merged = load_model(paths[0])
    for path in paths[1:]:
        try:
            interface.merge_into(merged, load_model(path))
        except MergeError as error:
            raise MergeError(f"{path} cannot be merged with {paths[0]}: {error}") from error
    save_model(merged, output, *paths)
    say(f"Merged {counted(len(paths), 'model')}, of {counted(merged.rows, 'row')}, into {output}.")
