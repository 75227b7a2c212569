"""`bayestream fit`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from bayestream._cli.checks import Reservoir, advise, report_rows
from bayestream._cli.files import check_model_output, check_up_to_date, files_or_pipe, save_model
from bayestream._cli.messages import say
from bayestream._cli.model_options import ModelOptions
from bayestream._cli.reading import advising_on_yes_or_no, batches_of, whole_table
from bayestream._cli.summary import print_model
from bayestream._hosts.reading import recall, remember, request_for
from bayestream._models import interface
from bayestream._models.interface import describe
from bayestream._tables.feeds import is_pipe
from bayestream._tables.options import ReadOptions


def run(
    data: tuple[str, ...],
    output: Path | None,
    saved: Path | None,
    model_options: ModelOptions,
    level: float,
    as_json: bool,
    reading: ReadOptions,
) -> None:
    paths = files_or_pipe(data)
    check_model_output(output, *paths)
    check_up_to_date(saved)
    model = model_options.start(saved)

    counts, sample = interface.counts(model), Reservoir()
    with advising_on_yes_or_no(model):
        model = _learn(model, paths, recall(model, reading), model_options.weight, sample)

    report_rows(model, counts, paths)
    if output:
        save_model(model, output, saved)
    print_model(model, level, as_json)
    advise(model, sample, model_options.weight)
    if saved and not output:
        say(f"{saved} is unchanged. To keep what was learned, give -o.")


def _learn(
    model: Any, paths: Sequence[str], reading: ReadOptions, weight: str | None, sample: Reservoir
) -> Any:
    """The model that has learned the files: this one, or a new one in its place."""
    request = request_for(model, learning=True, weight=weight)
    if describe(model).forecasts:
        # A series is learned in the order of its times, which need not be that of the files.
        with whole_table(paths, request, reading, learner=model) as table:
            return model.learn(table, weight=weight)

    def read_once(verb: str, add: Callable[[Any, Any], Any], total: Any) -> Any:
        with batches_of(verb, paths, request, reading) as batches:
            for batch in batches:
                with batch.located():
                    total = add(total, batch.data)
                remember(model, reading, batch.spellings)
                sample.add(batch)
        sample.is_complete = True
        return total

    if any(map(is_pipe, paths)) or not (passes := interface.passes(model)):
        return read_once("Learning", lambda model, rows: model.learn(rows, weight=weight), model)
    learned, number = None, 0
    while learned is None:
        number += 1
        total = read_once(
            f"Pass {number}:", lambda part, rows: passes.read(part, rows, weight), None
        )
        learned = passes.advance(total)
    interface.note_reading(learned, describe(model).reading)
    return learned
