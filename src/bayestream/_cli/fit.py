"""`bayestream fit`."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayestream._cli import options
from bayestream._cli.messages import progress_bar, say
from bayestream._cli.models import (
    ModelOptions,
    advising_on_yes_or_no,
    check_model_output,
    check_up_to_date,
    describe,
    request_for,
    save_model,
)
from bayestream._cli.reading import reading_options, recall, remember
from bayestream._cli.summary import print_model
from bayestream._cli.whole_table import whole_table
from bayestream._tables.options import ReadOptions

if TYPE_CHECKING:
    from bayestream._cli.checks import Sample
    from bayestream._models.description import Passes
    from bayestream._tables.blocks import Batch


@click.command()
@click.argument("data", nargs=-1, type=options.DATA_FILE)
@click.option("-o", "--output", type=options.OUTPUT_FILE, metavar="MODEL", help="Save the model.")
@click.option(
    "--from", "saved", type=options.MODEL_FILE, metavar="MODEL", help="Go on from a saved model."
)
@options.model_options
@options.level_option
@options.json_option
@reading_options
def fit(
    data: tuple[str, ...],
    output: Path | None,
    saved: Path | None,
    model_options: ModelOptions,
    level: float,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    """Learn from files, and print the coefficients.

    DATA is CSV, TSV, JSON Lines, xlsx, Parquet or a folder of Parquet; text may be gzipped. With -
    or no file, it is standard input.
    """
    from bayestream._cli.checks import RowCounts, Sample, advise

    paths = options.files_or_pipe(data)
    options.check_output(output, *paths)
    if output:
        check_model_output(output)
    if saved:
        check_up_to_date(saved)
    model = model_options.resume(saved) if saved else model_options.build()

    counts, sample = RowCounts(model), Sample()
    with advising_on_yes_or_no(model):
        model = _learn(model, paths, recall(model, reading), model_options.weight, sample)

    counts.report(model, paths)
    if output:
        save_model(model, output, continues_it=bool(saved and saved.resolve() == output.resolve()))
    print_model(model, level, as_json)
    advise(model, sample, model_options.weight)
    if saved and not output:
        say(f"{saved} is unchanged. To keep what was learned, give -o.")


def _learn(
    model: Any, paths: Sequence[str], reading: ReadOptions, weight: str | None, sample: "Sample"
) -> Any:
    """The model that has learned the files: this one, or a new one in its place."""
    from bayestream._models import interface
    from bayestream._tables.feeds import is_pipe
    from bayestream._tables.reader import read_batches

    request = request_for(model, learning=True, weight=weight)

    def batches(verb: str) -> Generator["Batch", None, None]:
        with progress_bar(verb) as progress:
            for batch in filter(len, read_batches(paths, request, reading, progress)):
                yield batch
                remember(model, reading, batch.spellings)
                sample.add(batch)
        sample.is_complete = True

    if describe(model).forecasts:
        # A series is learned in the order of its times, which need not be that of the files.
        with whole_table(paths, request, reading, learner=model) as table:
            return model.learn(table, weight=weight)
    if not any(map(is_pipe, paths)) and (passes := interface.passes(model)):
        learned = _learn_in_passes(passes, batches, weight)
        interface.note_reading(learned, interface.describe(model).reading)
        return learned
    with closing(batches("Learning")) as once:
        for batch in once:
            with batch.located():
                model.learn(batch.data, weight=weight)
    return model


def _learn_in_passes(
    passes: "Passes", batches: Callable[[str], Generator["Batch", None, None]], weight: str | None
) -> Any:
    """Read the files again and again, until the model has its answer."""
    model, number = None, 0
    while model is None:
        total, number = None, number + 1
        with closing(batches(f"Pass {number}:")) as again:
            for batch in again:
                with batch.located():
                    total = passes.read(total, batch.data, weight)
        model = passes.advance(total)
    return model
