"""`bayestream evaluate`."""

import json
import textwrap
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayestream._cli import options, settings
from bayestream._cli.messages import printable, progress_bar, say
from bayestream._cli.models import (
    ModelOptions,
    advising_on_yes_or_no,
    describe,
    pooled_note,
    request_for,
    scale_note,
)
from bayestream._cli.reading import reading_options, recall
from bayestream._cli.summary import aligned, one_line
from bayestream._cli.whole_table import whole_table
from bayestream._core.errors import DataError, SettingError
from bayestream._formula.kinds import Kind
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import name_of, names_of

if TYPE_CHECKING:
    from bayestream._report.scorecard import Scorecard, TextTable
    from bayestream._report.trial import Trial

# Where formulas take one column in different ways, it is read as the first of these that any does.
_STRICTEST_FIRST = (Kind.DATE, Kind.NUMBER, Kind.QUANTITY, Kind.UNKNOWN, Kind.CATEGORY)


@click.command(short_help="Replay rows, and say how well the intervals held.")
@click.argument("data", nargs=-1, type=options.DATA_FILE)
@click.option(
    "--from",
    "saved",
    type=options.MODEL_FILE,
    metavar="MODEL",
    help="Start from a saved model, which is left as it is.",
)
@options.rival_model_options
@click.option(
    "--warm-up",
    type=click.IntRange(min=0),
    default=0,
    metavar="ROWS",
    help="Learn the first rows without scoring them.",
)
@click.option(
    "--split", metavar="COLUMN", help="Give the scores for each label of this column too."
)
@click.option(
    "--horizon",
    type=click.IntRange(min=1),
    metavar="STEPS",
    help="Back-test a forecaster from rolling origins, at each lead up to this.",
)
@click.option(
    "--report", type=options.OUTPUT_FILE, metavar="FILE.html", help="Write a page of pictures too."
)
@options.level_option
@options.original_scale_option
@options.json_option
@reading_options
def evaluate(
    data: tuple[str, ...],
    saved: Path | None,
    formulas: tuple[str, ...],
    model_options: ModelOptions,
    report: Path | None,
    as_json: bool,
    reading: ReadOptions,
    **planned: Any,
) -> None:
    """Predict each row before learning it, and say how well the intervals held.

    The rows must be in the order they happened. --delay works with any model here. With - or no
    file, DATA is standard input.
    """
    from bayestream._report.findings import findings
    from bayestream._report.scorecard import Plan
    from bayestream._report.trial import Trial

    paths = options.files_or_pipe(data)
    if report:
        _check_report(report, *paths, *([saved] if saved else []))
    plan = Plan(delay=model_options.given.get("delay"), weight=model_options.weight, **planned)
    models = [_model(model_options.replacing(formula=one), saved) for one in formulas or [None]]
    note, *_ = [scale_note(model, plan.original_scale) for model in models]
    _check_comparable(models, plan.original_scale)
    trial = Trial(models, plan, for_report=bool(report))
    with advising_on_yes_or_no(models[0]):
        _run(trial, paths, _request(models, plan.weight, plan.split), recall(models[0], reading))

    if not trial.cards[0].tally.scored:
        raise DataError(f"{names_of(paths)}: {_why_unscored(trial)}")
    if as_json:
        answers = [
            card.figures() | {"findings": [finding._asdict() for finding in findings(card)]}
            for card in trial.cards
        ]
        click.echo(json.dumps(answers if len(answers) > 1 else answers[0], indent=2))
    else:
        click.echo(printable("\n".join(_in_words(trial))))
    if note:
        say(f"{note} So are the scores.")
    # A replay that applies a delay predicts each row twice, which spoils the count.
    if (note := pooled_note(models[0])) and trial.delay == (describe(models[0]).delay or 0):
        say(note)
    if report:
        from bayestream._report.page import render
        from bayestream._store.storage import atomic_write

        page = render(trial, [Path(name_of(path)).name for path in paths])
        with atomic_write(report) as file:
            file.write(page.encode(errors="replace"))
        say(f"Wrote the report to {report}.")


def _model(given: ModelOptions, saved: Path | None) -> Any:
    """A model that has a setting for the delay takes it. For any other, the replay applies it."""
    plain = given.replacing(delay=None)
    if saved is None:
        return (given if "delay" in settings.defaults_of(given.kind) else plain).build()
    model = plain.resume(saved)
    if describe(model).delay is not None:
        given.check_against(model, saved)
    return model


def _check_comparable(models: Sequence[Any], original_scale: bool) -> None:
    every = list(map(describe, models))
    raw = list(dict.fromkeys(one.target for one in every))
    labels = (
        raw if original_scale else list(dict.fromkeys(one.design.target_label for one in every))
    )
    if len(labels) > 1:
        hint = " To score both as the raw target, give --original-scale." * (len(raw) == 1)
        raise SettingError(
            f"the formulas predict different things, {labels[0]} and {labels[1]}, so their scores "
            f"cannot be compared.{hint}"
        )


def _request(models: Sequence[Any], weight: str | None, split: str | None) -> Request:
    """The columns that all the models need, read so that each can take them its own way."""
    requests = [request_for(model, learning=True, weight=weight) for model in models]
    dots = [request for request in requests if request.every_column]
    wanted = [*(request.kinds for request in requests), {split: Kind.CATEGORY} if split else {}]
    kinds = {}
    for name in dict.fromkeys(name for columns in wanted for name in columns):
        ways = {columns[name] for columns in wanted if name in columns}
        ways |= {dot.kinds.get(name, Kind.UNKNOWN) for dot in dots if name not in dot.left_out}
        kinds[name] = min(ways, key=_STRICTEST_FIRST.index)
    left_out = set.intersection(*(set(dot.left_out) for dot in dots)) if dots else set()
    return Request(kinds, bool(dots), True, tuple(left_out - kinds.keys()))


def _run(trial: "Trial", paths: Sequence[str], request: Request, reading: ReadOptions) -> None:
    from bayestream._formula.table import Table
    from bayestream._tables.blocks import Origins
    from bayestream._tables.reader import read_batches

    if trial.plan.horizon:
        with (
            whole_table(paths, request, reading) as table,
            progress_bar("Back-testing") as progress,
        ):
            trial.back_test(table, progress)
        return
    origins = Origins()
    with progress_bar("Evaluating") as progress:
        for batch in filter(len, read_batches(paths, request, reading, progress)):
            # A row whose target is late can still be refused.
            origins.keep_last(trial.delay)
            origins.add(batch.block)
            with origins.located(origins.rows - len(batch)):
                trial.add(Table(batch.data, batch.data.__getitem__, len(batch)))
    with origins.located(origins.rows):
        trial.finish()


def _check_report(report: Path, *inputs: str | Path) -> None:
    """Refuse now, and not after a long replay, a report that could not or should not be written."""
    if report.suffix.lower() not in (".html", ".htm"):
        raise SettingError(f"--report {report} would hold a web page. Name it like report.html.")
    options.check_output(report, *inputs)
    try:
        import_module("bayestream._report.page")
    except ImportError as error:
        raise SettingError(
            '--report needs the extra plot. In a clone of bayestream, run: pip install ".[plot]"'
        ) from error


def _why_unscored(trial: "Trial") -> str:
    rows, warm_up = trial.rows, trial.plan.warm_up
    if trial.plan.horizon:
        return "no forecast could be scored. Give longer series, or a shorter --warm-up."
    if not rows or not all(card.model.rows for card in trial.cards):
        return f"there are no {'complete ' if rows else ''}rows to evaluate."
    if warm_up >= rows:
        return f"--warm-up {warm_up} leaves none of its {rows:,} rows to score."
    late = f" and a --delay of {trial.delay}" if trial.delay else ""
    return f"no row could be scored. With {rows:,} rows{late}, no prediction had a finite spread."


def _in_words(trial: "Trial") -> list[str]:
    lines, *others = map(_card_in_words, trial.cards)
    if not others:
        return lines
    for other in others:
        lines += ["", "", *other]
    return [
        *lines,
        "",
        "",
        "On the same rows, with ± one standard error:",
        *_lines(trial.ranking()),
    ]


def _card_in_words(card: "Scorecard") -> list[str]:
    from bayestream._report.findings import findings

    scores = card.scores()
    figures = aligned([[name, figure] for name, figure, _ in scores])
    lines = [str(card.description.formula), card.counts(), ""]
    lines += [f"{line}  ({meaning})" for line, (*_, meaning) in zip(figures, scores, strict=True)]
    lines += _lines(card.calibration())
    lines += _lines(*card.leads()) if card.by_lead else []
    lines += _lines(*card.labels()) if card.by_label else []
    for _, *sentences in findings(card):
        lines += ["", *textwrap.wrap(" ".join(sentences), 88, break_on_hyphens=False)]
    return lines


def _lines(table: "TextTable", remark: str = "") -> list[str]:
    cells = [[one_line(first), *rest] for first, *rest in table]
    return ["", *aligned(cells), *[f"{remark} --json has them all."] * bool(remark)]
