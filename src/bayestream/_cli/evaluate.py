"""`bayestream evaluate`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bayestream._cli.files import check_output, files_or_pipe, warn_if_behind
from bayestream._cli.messages import print_json, print_lines, progress_bar, say
from bayestream._cli.model_options import ModelOptions, defaults_of
from bayestream._cli.models import check_scale, note_pooling
from bayestream._cli.reading import advising_on_yes_or_no, batches_of, whole_table
from bayestream._cli.summary import aligned, finding_lines, one_line
from bayestream._core.errors import DataError, SettingError
from bayestream._core.extras import importing
from bayestream._core.files import atomic_write
from bayestream._core.words import listed
from bayestream._formula.kinds import Kind
from bayestream._hosts.reading import recall, request_for
from bayestream._models import registry
from bayestream._models.interface import describe
from bayestream._report.comparison import Comparison
from bayestream._report.findings import findings
from bayestream._report.scorecard import EvaluationPlan, Scorecard, TextTable
from bayestream._tables.arrays import with_plain_strings
from bayestream._tables.blocks import FileBlock, Origins
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import name_of, names_of
from bayestream._tables.writer import Writer, open_writer, plainest_times

# Where formulas take one column in different ways, it is read as the first of these that any does.
_STRICTEST_FIRST = (Kind.DATE, Kind.NUMBER, Kind.QUANTITY, Kind.UNKNOWN, Kind.CATEGORY)


def run(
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
    paths = files_or_pipe(data)
    render = _renderer(report) if report else None
    check_output(report, *paths, saved)
    if output and (not planned["horizon"] or output == Path("-")):
        raise SettingError(
            "-o writes a back-test's forecasts to a file, so it needs a file's name and --horizon. "
            "For each row's prediction in a replay, use bayestream stream."
        )
    if reading.wide and not planned["horizon"]:
        raise SettingError("--wide is for a back-test of series: give --horizon.")
    check_output(output, *paths, saved)
    plan = EvaluationPlan(
        delay=model_options.given.get("delay"), weight=model_options.weight, **planned
    )
    # A horizon implies a forecaster. But `y ~ x` with no time is more likely in want of --delay.
    is_series = "time" in model_options.given or not all("~" in one for one in formulas)
    if plan.horizon and is_series and not saved and model_options.kind == registry.DEFAULT:
        model_options = model_options.replacing(forecaster=True)
    models = [_model(model_options.replacing(formula=one), saved) for one in formulas or [None]]
    warn_if_behind(saved)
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
        print_json(answers if len(answers) > 1 else answers[0])
    else:
        print_lines(_in_words(comparison))
    for note in dict.fromkeys(note for card in comparison.cards for note in card.notes()):
        say(note)
    # A replay that applies a delay predicts each row twice, which spoils the count.
    if comparison.delay == (describe(models[0]).delay or 0):
        note_pooling(models[0])
    if report and render:
        page = render(comparison, [Path(name_of(path)).name for path in paths])
        with atomic_write(report) as file:
            file.write(page.encode(errors="replace"))
        say(f"Wrote the report to {report}.")


def _model(given: ModelOptions, saved: Path | None) -> Any:
    """A model that has a setting for the delay takes it. For any other, the replay applies it."""
    plain = given.replacing(delay=None)
    if saved is None:
        return (given if "delay" in defaults_of(given.kind) else plain).build()
    model = plain.start(saved)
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
    comparison: Comparison,
    paths: Sequence[str],
    request: Request,
    reading: ReadOptions,
    output: Path | None,
) -> None:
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


def _write(writer: Writer, forecasts: Any) -> None:
    # The last four are mean, std, lower and upper.
    given, fields = forecasts.iloc[:, :-4], forecasts.iloc[:, -4:]
    columns = [plainest_times(with_plain_strings(pa.array(one))) for _, one in given.items()]
    block = FileBlock("the back-test", list(given), columns, np.arange(len(given)), len(given))
    writer.write(block, {str(name): field.to_numpy() for name, field in fields.items()})


def _replay(
    comparison: Comparison, paths: Sequence[str], request: Request, reading: ReadOptions
) -> None:
    origins = Origins()
    with batches_of("Evaluating", paths, request, reading) as batches:
        for batch in batches:
            # A row whose target is late can still be refused.
            origins.keep_last(comparison.delay)
            origins.add(batch.block)
            with origins.located(origins.rows - len(batch)):
                comparison.add(batch.table)
    with origins.located(origins.rows):
        comparison.finish()


def _renderer(report: Path) -> Callable[..., str]:
    """What makes the page. One that cannot be made is refused now, not after a long replay."""
    if report.suffix.lower() not in (".html", ".htm"):
        raise SettingError(f"--report {report} would hold a web page. Name it like report.html.")
    with importing("plot", "--report needs more packages"):
        from bayestream._report.page import render
    return render


def _why_unscored(comparison: Comparison) -> str:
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


def _in_words(comparison: Comparison) -> list[str]:
    lines, *others = map(_card_in_words, comparison.cards)
    if not others:
        return lines
    for other in others:
        lines += ["", "", *other]
    ranking = ["On the same rows, with ± one standard error:", *_lines(comparison.ranking())]
    return [*lines, "", "", *ranking]


def _card_in_words(card: Scorecard) -> list[str]:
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


def _lines(table: TextTable, remark: str = "") -> list[str]:
    cells = [[one_line(first), *rest] for first, *rest in table]
    return ["", *aligned(cells), *[f"{remark} --json has them all."] * bool(remark)]
