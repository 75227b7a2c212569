"""`bayestream forecast`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bayestream._cli import options, pictures
from bayestream._cli.messages import progress_bar, say
from bayestream._cli.models import (
    ModelOptions,
    check_model_output,
    check_up_to_date,
    describe,
    load_model,
    request_for,
    save_model,
    scale_note,
)
from bayestream._cli.reading import reading_options, recall, wide_option
from bayestream._cli.whole_table import whole_table
from bayestream._core.errors import DataError, SettingError, suggestion
from bayestream._core.words import counted
from bayestream._tables.options import ReadOptions

if TYPE_CHECKING:
    import numpy as np

    from bayestream._formula.table import Table
    from bayestream._hosts.outputs import Outputs

# Rows are learned and forecast about this many at a time, to show progress and to bound memory.
_SLICE_ROWS, _SLICE_NUMBERS = 150_000, 5_000_000
_ALL = "(all)"


@click.command()
@click.argument("data", nargs=-1, type=options.DATA_FILE)
@click.option(
    "-f",
    "--formula",
    metavar="FORMULA",
    help='The target, as in sales; or with inputs that are known ahead, "sales ~ price".',
)
@click.option("--time", metavar="COLUMN", help="The column of dates or whole numbers.")
@options.by_option
@click.option(
    "--horizon", type=click.IntRange(min=1), metavar="STEPS", help="Forecast so many steps ahead."
)
@click.option(
    "--future",
    type=options.DATA_FILE,
    metavar="FILE",
    help="Forecast these rows, which have the keys, the time and any inputs.",
)
@click.option(
    "--origin",
    type=click.Choice(["own", "latest"]),
    help="Start each series after its own last row, or after the latest of any.  [default: own; "
    "latest with --absent zero or --total]",
)
@click.option(
    "--total",
    "totals",
    multiple=True,
    metavar="COLUMN,...|all",
    help="Add rows for the sum of each value of these --by columns, or of all series. Repeatable.",
)
@options.series_options
@options.output_options
@click.option(
    "-o",
    "--output",
    type=options.OUTPUT_FILE,
    metavar="FILE",
    help="Write to a .csv, .tsv, .jsonl or .parquet file.  [default: CSV on standard output]",
)
@click.option(
    "--plot", type=options.OUTPUT_FILE, metavar="FILE", help="Draw a .png, .svg or .pdf fan chart."
)
@click.option("--save", type=options.OUTPUT_FILE, metavar="MODEL", help="Save the model.")
@click.option(
    "--from", "saved", type=options.MODEL_FILE, metavar="MODEL", help="Go on from a saved model."
)
@wide_option
@reading_options
def forecast(
    data: tuple[str, ...],
    horizon: int | None,
    future: str | None,
    origin: str | None,
    totals: tuple[str, ...],
    outputs: "Outputs",
    output: Path | None,
    plot: Path | None,
    save: Path | None,
    saved: Path | None,
    reading: ReadOptions,
    **settings: Any,
) -> None:
    """Forecast one series, or many, with a band.

    \b
    bayestream forecast sales.csv -f sales --time month --by item --horizon 12

    DATA may be in any order. The output has the keys, the time, then mean, std, lower and upper.
    With --from, DATA is optional, and holds only the rows that are new.
    """
    from bayestream._formula.table import as_table
    from bayestream._tables.writer import open_writer

    if (horizon is None) == (future is None):
        raise click.UsageError("Give either --horizon STEPS or --future FILE.")
    if origin and future:
        raise click.UsageError("--future gives the times, so leave out --origin.")
    if origin == "own" and totals:
        raise click.UsageError("A total needs every series on the same dates: leave out --origin.")
    paths = options.files_or_pipe(data) if data or not saved else []
    if future == "-" and "-" in paths:
        raise click.UsageError("Standard input (-) can be read only once.")
    output = None if output == Path("-") else output
    _check_files([*paths, *filter(None, [future])], saved, output, plot, save)
    model = _model(settings, saved)
    _check_inputs(model, future)
    levels = list(dict.fromkeys(_level(text, model) for text in totals))
    if note := scale_note(model, outputs.original_scale):
        say(note)

    with open_writer(output, None, reading) as writer:
        history = _learn(model, paths, reading) if paths else None
        _check_inputs(model, future)
        with (
            nullcontext(
                as_table(model.future(horizon, origin="latest" if levels else origin or "own"))
            )
            if future is None
            else _whole(model, [future], replace(reading, wide=False), learning=False)
        ) as ahead:
            _write(
                model, ahead, levels, outputs, writer, shown=bool(output) or not sys.stdout.isatty()
            )
            if plot:
                _draw(model, history, ahead, outputs.level, plot)
    if save:
        save_model(model, save, continues_it=bool(saved and saved.resolve() == save.resolve()))
    elif saved and paths:
        say(f"{saved} is unchanged. To keep what was learned, give --save.")


def _check_files(
    inputs: list[str], saved: Path | None, output: Path | None, plot: Path | None, save: Path | None
) -> None:
    """Refuse, before any work is done, a file that could not be written or would be lost."""
    written = [path.resolve() for path in (output, plot, save) if path]
    if len(set(written)) < len(written):
        raise SettingError("-o, --plot and --save each need a file of their own.")
    for path in (output, plot):
        options.check_output(path, *inputs, *filter(None, [saved]))
    if plot:
        pictures.check_picture(plot)
    if save:
        options.check_output(save, *inputs)
        check_model_output(save)


def _model(settings: dict[str, Any], saved: Path | None) -> Any:
    from bayestream._formula.formula import completed

    if settings["formula"] is not None:
        settings = settings | {"formula": completed(settings["formula"])}
    if saved is None:
        if settings["formula"] is None or settings["time"] is None:
            raise SettingError("say what to forecast and when, as in -f sales --time month.")
        return ModelOptions.of(**settings, flags=("forecaster",)).build()
    check_up_to_date(saved)
    model = load_model(saved)
    if not describe(model).forecasts:
        raise SettingError(f"{saved} holds a {describe(model).kind}. Use bayestream predict.")
    ModelOptions.of(**settings).check_against(model, saved)
    return model


def _check_inputs(model: Any, future: str | None) -> None:
    about = describe(model)
    inputs = [name for name in about.design.kinds if name not in (about.time, *about.keys)]
    if inputs and future is None:
        columns = ", ".join([*about.keys, str(about.time), *inputs])
        raise SettingError(
            f"the forecast needs {inputs[0]!r} at each time ahead. In place of --horizon, give "
            f"--future FILE, with the columns {columns}."
        )


def _level(text: str, model: Any) -> tuple[str, ...]:
    """The key columns that a level of totals keeps."""
    about = describe(model)
    if not about.keys:
        raise SettingError("--total adds up several series, so it needs --by.")
    if about.transformed_target:
        raise SettingError(
            f"--total would add up {about.transformed_target}. Forecast {about.target} itself: the "
            "model finds whether its effects multiply."
        )
    names = [text] if text in about.keys else [name.strip() for name in text.split(",")]
    if names == ["all"] and "all" not in about.keys:
        return ()
    for name in set(names) - set(about.keys):
        raise SettingError(
            f"--total takes all, or columns of --by: {', '.join(about.keys)}. Got {name!r}."
            f"{suggestion(name, about.keys)}"
        )
    if set(names) == set(about.keys):
        raise SettingError(
            f"--total {text} names every column of --by, so it would add up nothing."
        )
    return tuple(key for key in about.keys if key in names)


def _whole(
    model: Any, paths: Sequence[str], flags: ReadOptions, learning: bool
) -> AbstractContextManager["Table"]:
    """All the files' rows, as they may be in any order."""
    request = request_for(model, learning=learning)
    return whole_table(paths, request, recall(model, flags), model if learning else None)


@contextmanager
def _among(rows: "np.ndarray") -> Iterator[None]:
    """Restate an error about one of some rows as about the whole table."""
    from bayestream._evaluation.replay import moved

    try:
        yield
    except DataError as error:
        raise moved(error, rows) from None


def _in_slices(groups: "np.ndarray") -> list["np.ndarray"]:
    """The rows' positions, in slices that keep each group whole."""
    import numpy as np

    order = np.argsort(groups, kind="stable")
    ends = np.searchsorted(groups[order], groups[order[_SLICE_ROWS::_SLICE_ROWS]], "right")
    return list(filter(len, np.split(order, ends)))


def _codes(table: "Table", keys: Sequence[str]) -> "np.ndarray":
    """A number for each row's key, in the order of their first rows; -1 if it has none."""
    import numpy as np
    import pandas as pd

    from bayestream._models.per_key.keys import RowKeys

    codes = RowKeys.of(table, keys).codes if keys else np.zeros(len(table), dtype=np.intp)
    return np.where(codes < 0, -1, pd.factorize(codes)[0])


def _learn(model: Any, paths: Sequence[str], reading: ReadOptions) -> "Table":
    from bayestream._cli.checks import RowCounts

    about, counts, done = describe(model), RowCounts(model), 0
    with (
        _whole(model, paths, reading, learning=True) as table,
        progress_bar("Learning") as progress,
    ):
        # A series stays whole, as it is learned in the order of its times. So does an export of
        # rows to combine, as all its series show where it ends.
        for rows in _in_slices(_codes(table, () if about.combines_rows else about.keys)):
            with _among(rows):
                model.learn(table.take(rows))
            progress(done := done + len(rows), done / len(table))
    counts.report(model, paths)
    return table


def _write(
    model: Any,
    ahead: "Table",
    levels: Sequence[tuple[str, ...]],
    outputs: "Outputs",
    writer: Any,
    shown: bool,
) -> None:
    import numpy as np
    import pyarrow as pa

    from bayestream._tables.blocks import Block

    about, lacking, unseen, done = describe(model), 0, 0, 0
    names = [*about.keys, str(about.time)]
    if clash := set(names).intersection(outputs.names):
        raise SettingError(f"the output has its own column {clash.pop()!r}. Rename yours.")
    keys = {name: _labels(ahead, name, as_text=bool(levels)) for name in about.keys}
    times = _times(ahead, about)
    with progress_bar("Forecasting", shown=shown) as progress:
        for level in (about.keys, *levels):
            is_total = level != about.keys
            parts = (
                _totals(model, ahead, level)
                if is_total
                else _series(model, ahead, len(outputs.names))
            )
            for rows, prediction in parts:
                results, chosen = outputs.fields(prediction), pa.array(rows)
                own = [
                    keys[name].take(chosen) if name in level else pa.repeat(_ALL, len(rows))
                    for name in keys
                ]
                writer.write(
                    Block("the forecast", names, [*own, times.take(chosen)], rows, 0), results
                )
                if not is_total:
                    lacking += int(np.isnan(results["std"]).sum())
                    unseen += int(np.isinf(results["std"]).sum())
                    progress(done := done + len(rows), done / len(ahead) / (1 + len(levels)))
    if lacking:
        say(f"No forecast for {counted(lacking, 'row')} with a missing value.")
    if unseen:
        say(f"No forecast for {counted(unseen, 'row')} of series that the model has not seen.")


def _series(model: Any, ahead: "Table", fields: int) -> Iterator[tuple["np.ndarray", Any]]:
    """Some rows at a time, with their prediction."""
    import numpy as np

    size = max(min(_SLICE_ROWS, _SLICE_NUMBERS // fields), 1)
    for start in range(0, len(ahead), size):
        with _among(rows := np.arange(start, min(start + size, len(ahead)))):
            prediction = model.predict(ahead.take(rows))
        yield rows, prediction


def _totals(model: Any, ahead: "Table", level: Sequence[str]) -> Iterator[tuple["np.ndarray", Any]]:
    """Some of a level's totals at a time: a row of each, and their prediction."""
    import numpy as np

    about = describe(model)
    groups, times = _codes(ahead, level), ahead.column(str(about.time))
    when = times.quantities(about.design.kinds[str(about.time)])
    groups[np.isnan(when)] = -1
    for rows in _in_slices(groups):
        if len(rows := rows[groups[rows] >= 0]):
            cells = groups[rows] + 1j * when[rows]
            _, firsts, labels = np.unique(cells, return_index=True, return_inverse=True)
            with _among(rows):
                totals = model.predict(ahead.take(rows)).total(by=labels)
            yield rows[firsts], totals


def _labels(table: "Table", name: str, as_text: bool) -> Any:
    import pyarrow as pa

    column = table.column(name)
    if column.distinct is None and column.array.dtype.kind == "i" and not as_text:
        return pa.array(column.array)
    codes, labels = column.levels()
    texts = pa.array(labels, pa.string()).take(pa.array(codes, mask=codes < 0))
    are_whole = column.distinct and all(type(one) is int or one is None for one in column.distinct)
    return texts.cast(pa.int64()) if are_whole and not as_text else texts


def _times(table: "Table", about: Any) -> Any:
    """As plain dates, seconds or whole numbers, where that loses nothing."""
    import numpy as np
    import pyarrow as pa

    from bayestream._formula.kinds import Kind
    from bayestream._tables.writer import plainest_times

    column, kind = table.column(about.time), about.design.kinds[about.time]
    times = column.quantities(kind)
    ticks = np.nan_to_num(np.rint(times * 86_400_000) if kind is Kind.DATE else times)
    if kind is not Kind.DATE:
        is_whole = not (ticks % 1).any() and np.abs(ticks).max() < 2**63
        return pa.array(ticks.astype(np.int64) if is_whole else ticks, mask=np.isnan(times))
    stamps = pa.array(ticks.astype(np.int64), pa.timestamp("ms", column.zone), mask=np.isnan(times))
    return plainest_times(stamps)


def _draw(model: Any, history: "Table | None", ahead: "Table", level: float, path: Path) -> None:
    levels = [*(inner for inner in (0.5, 0.8) if inner < level), level]
    figure = pictures.plotting().forecast(model, history, ahead, level=levels).figure
    pictures.save_picture(figure, path, dpi=150)
