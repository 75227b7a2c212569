"""`bayestream evaluate`."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayestream._cli import options, settings
from bayestream._cli.messages import printable, progress_bar, say
from bayestream._cli.models import (
    ModelOptions,
    advising_on_yes_or_no,
    check_scale,
    describe,
    pooled_note,
    request_for,
)
from bayestream._cli.reading import reading_options, recall, wide_option
from bayestream._cli.summary import aligned, finding_lines, one_line
from bayestream._cli.whole_table import whole_table
from bayestream._core.errors import DataError, SettingError
from bayestream._core.words import listed
from bayestream._formula.kinds import Kind
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import name_of, names_of

if TYPE_CHECKING:
    import pandas as pd

    from bayestream._report.comparison import Comparison
    from bayestream._report.scorecard import Scorecard, TextTable
    from bayestream._tables.writer import Writer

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
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Write every forecast of a back-test to a .csv, .tsv, .jsonl or .parquet file.",
)
@options.level_option
@options.original_scale_option
@options.json_option
@wide_option
@reading_options
def evaluate(
    data: tuple[str, ...],
    saved: Path | None,
    formulas: tuple[str, ...],
    model_options: ModelOptions,
    report: Path | None,
    output: Path | None,
    as_json: bool,
    reading: ReadOptions,
    **planned: Any,
) -> None:
    """Predict each row before learning it, and say how well the intervals held.

    The rows must be in the order they happened. --delay works with any model here. With - or no
    file, DATA is standard input.
    """
    from bayestream._report.comparison import Comparison
    from bayestream._report.findings import findings
    from bayestream._report.scorecard import Plan

    paths = options.files_or_pipe(data)
    inputs: list[str | Path] = [*paths, *filter(None, [saved])]
    if report:
        _check_report(report, *inputs)
    if output and (not planned["horizon"] or output == Path("-")):
        raise SettingError(
            "-o writes a back-test's forecasts to a file, so it needs a file's name and --horizon. "
            "For each row's prediction in a replay, use bayestream stream."
        )
    if reading.wide and not planned["horizon"]:
        raise SettingError("--wide is for a back-test of series: give --forecaster and --horizon.")
    options.check_output(output, *inputs)
    plan = Plan(delay=model_options.given.get("delay"), weight=model_options.weight, **planned)
    models = [_model(model_options.replacing(formula=one), saved) for one in formulas or [None]]
    for model in models:
        check_scale(model, plan.original_scale)
    _check_comparable(models, plan.original_scale)
    comparison = Comparison(models, plan, for_report=bool(report))
    request, reading = _request(models, plan.weight, plan.split), recall(models[0], reading)
    with advising_on_yes_or_no(models[0]):
        if plan.horizon:
            _back_test(comparison, paths, request, reading, output)
        else:
            _replay(comparison, paths, request, reading)

    if not comparison.cards[0].scored:
        raise DataError(f"{names_of(paths)}: {_why_unscored(comparison)}")
    if as_json:
        answers = [
            card.as_json() | {"findings": [finding.as_json() for finding in findings(card)]}
            for card in comparison.cards
        ]
        click.echo(json.dumps(answers if len(answers) > 1 else answers[0], indent=2))
    else:
        click.echo(printable("\n".join(_in_words(comparison))))
    for note in dict.fromkeys(note for card in comparison.cards for note in card.notes()):
        say(note)
    # A replay that applies a delay predicts each row twice, which spoils the count.
    if (pooled := pooled_note(models[0])) and comparison.delay == (describe(models[0]).delay or 0):
        say(pooled)
    if report:
        from bayestream._core.files import atomic_write
        from bayestream._report.page import render

        page = render(comparison, [Path(name_of(path)).name for path in paths])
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


def _back_test(
    comparison: "Comparison",
    paths: Sequence[str],
    request: Request,
    reading: ReadOptions,
    output: Path | None,
) -> None:
    from bayestream._tables.writer import open_writer

    with (
        open_writer(output, None, reading) if output else nullcontext() as writer,
        whole_table(paths, request, reading) as table,
        progress_bar("Back-testing") as progress,
    ):
        found = comparison.back_test(table, progress)
        for card, (scores, leads) in zip(comparison.cards, found, strict=True):
            if writer:
                forecasts = leads.table(scores, comparison.plan.level)
                if len(found) > 1:
                    forecasts.insert(0, "formula", card.description.formula, allow_duplicates=True)
                _write(writer, forecasts)


def _write(writer: "Writer", forecasts: "pd.DataFrame") -> None:
    import numpy as np
    import pyarrow as pa

    from bayestream._tables.blocks import Block
    from bayestream._tables.writer import plainest_times

    # The last four are the forecast's own fields.
    given, fields = forecasts.iloc[:, :-4], forecasts.iloc[:, -4:]
    arrays = (pa.array(column) for _, column in given.items())
    columns = [
        one.cast(pa.string()) if pa.types.is_large_string(one.type) else plainest_times(one)
        for one in arrays
    ]
    block = Block("the back-test", list(given), columns, np.arange(len(given)), len(given))
    writer.write(block, {str(name): field.to_numpy() for name, field in fields.items()})


def _replay(
    comparison: "Comparison", paths: Sequence[str], request: Request, reading: ReadOptions
) -> None:
    from bayestream._formula.table import Table
    from bayestream._tables.blocks import Origins
    from bayestream._tables.reader import read_batches

    origins = Origins()
    with progress_bar("Evaluating") as progress:
        for batch in filter(len, read_batches(paths, request, reading, progress)):
            # A row whose target is late can still be refused.
            origins.keep_last(comparison.delay)
            origins.add(batch.block)
            with origins.located(origins.rows - len(batch)):
                comparison.add(Table(batch.data, batch.data.__getitem__, len(batch)))
    with origins.located(origins.rows):
        comparison.finish()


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


def _why_unscored(comparison: "Comparison") -> str:
    rows, warm_up = comparison.rows, comparison.plan.warm_up
    if comparison.plan.horizon:
        return "no forecast could be scored. Give longer series, or a shorter --warm-up."
    if not rows or not all(card.model.rows for card in comparison.cards):
        lacking = (describe(card.model).skipped_by_column for card in comparison.cards)
        names = list(dict.fromkeys(name for counts in lacking for name, _ in counts.most_common()))
        where = f" Values are missing in {listed(names)}." if names else ""
        return f"there are no {'complete ' if rows else ''}rows to evaluate.{where}"
    if warm_up >= rows:
        return f"--warm-up {warm_up} leaves none of its {rows:,} rows to score."
    late = f" and a --delay of {comparison.delay}" if comparison.delay else ""
    return f"no row could be scored. With {rows:,} rows{late}, no prediction had a finite spread."


def _in_words(comparison: "Comparison") -> list[str]:
    lines, *others = map(_card_in_words, comparison.cards)
    if not others:
        return lines
    for other in others:
        lines += ["", "", *other]
    return [
        *lines,
        "",
        "",
        "On the same rows, with ± one standard error:",
        *_lines(comparison.ranking()),
    ]


def _card_in_words(card: "Scorecard") -> list[str]:
    from bayestream._report.findings import findings

    scores = card.scores()
    figures = aligned([[name, figure] for name, figure, _ in scores])
    model = card.description
    lines = [str(model.formula), *[", ".join(model.details)] * model.forecasts, card.counts(), ""]
    lines += [f"{line}  ({meaning})" for line, (*_, meaning) in zip(figures, scores, strict=True)]
    lines += _lines(card.calibration())
    lines += _lines(*card.lead_table()) if card.by_lead else []
    lines += _lines(*card.series_table()) if card.by_series else []
    lines += _lines(*card.label_table()) if card.has_label_table else []
    for finding in findings(card):
        lines += ["", *finding_lines(finding)]
    return lines


def _lines(table: "TextTable", remark: str = "") -> list[str]:
    cells = [[one_line(first), *rest] for first, *rest in table]
    return ["", *aligned(cells), *[f"{remark} --json has them all."] * bool(remark)]
