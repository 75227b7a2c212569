"""`bayestream forecast`."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd
import pyarrow as pa

from bayestream._cli import pictures
from bayestream._cli.checks import report_rows
from bayestream._cli.files import (
    check_distinct,
    check_model_output,
    check_output,
    check_up_to_date,
    files_or_pipe,
    load_model,
    save_model,
)
from bayestream._cli.messages import has_room_for_bar, progress_bar, say
from bayestream._cli.model_options import ModelOptions
from bayestream._cli.models import note_scale
from bayestream._cli.reading import whole_table
from bayestream._core.errors import SettingError, suggestion
from bayestream._core.renumbering import renumbering_rows
from bayestream._core.words import counted
from bayestream._formula.kinds import Kind
from bayestream._formula.table import Table, as_table
from bayestream._formula.values import MILLISECONDS_A_DAY
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.reading import recall, request_for
from bayestream._models import interface
from bayestream._models.interface import describe
from bayestream._models.per_key.keys import RowKeys
from bayestream._tables.blocks import FileBlock
from bayestream._tables.options import ReadOptions
from bayestream._tables.writer import open_writer, plainest_times

# Rows are learned and forecast about this many at a time, to show progress and to bound memory.
_SLICE_ROWS, _SLICE_NUMBERS = 150_000, 5_000_000

_ALL = "(all)"
_OVER_TIME = "For a sum over time, use Python: model.predict(model.future(4)).total()."
_INNER_BANDS, _DPI = (0.5, 0.8), 150


def run(
    data: tuple[str, ...],
    model_options: ModelOptions,
    horizon: int | None,
    future: str | None,
    origin: str | None,
    totals: tuple[str, ...],
    outputs: Outputs,
    output: Path | None,
    plot: Path | None,
    save: Path | None,
    saved: Path | None,
    reading: ReadOptions,
) -> None:
    if (horizon is None) == (future is None):
        raise click.UsageError("Give either --horizon STEPS or --future FILE.")
    if origin and future:
        raise click.UsageError("--future gives the times, so leave out --origin.")
    if origin == "own" and totals:
        raise click.UsageError("A total needs every series on the same dates: leave out --origin.")
    paths = files_or_pipe(data) if data or not saved else []
    if future == "-" and "-" in paths:
        raise click.UsageError("Standard input (-) can be read only once.")
    output = None if output == Path("-") else output
    check_distinct({"-o": output, "--plot": plot, "--save": save})
    for path in (output, plot):
        check_output(path, *paths, future, saved)
    if plot:
        pictures.check_picture(plot)
    check_model_output(save, *paths, future)
    model = _model(model_options, saved)
    _check_inputs(model, future)
    levels = list(dict.fromkeys(_level(text, model) for text in totals))
    note_scale(model, outputs.original_scale)

    with open_writer(output, None, reading) as writer:
        history = _learn(model, paths, reading) if paths else None
        _check_inputs(model, future)
        origin = "latest" if levels else origin or "own"
        with (
            _whole(model, [future], replace(reading, wide=False), learning=False)
            if future
            else nullcontext(as_table(model.future(horizon, origin=origin)))
        ) as ahead:
            _write(model, ahead, levels, outputs, writer, shown=has_room_for_bar(output))
            if plot:
                bands = [*(one for one in _INNER_BANDS if one < outputs.level), outputs.level]
                drawn = pictures.plotting().forecast(model, history, ahead, level=bands)
                pictures.save_picture(drawn.figure, plot, _DPI)
    if save:
        save_model(model, save, saved)
    elif saved and paths:
        say(f"{saved} is unchanged. To keep what was learned, give --save.")


def _model(options: ModelOptions, saved: Path | None) -> Any:
    if saved is None:
        if "formula" not in options.given:
            raise SettingError("say what to forecast and when, as in -f sales --time month.")
        if "time" not in options.given:
            raise SettingError("name the column of dates or whole numbers, as in --time month.")
        return options.replacing(forecaster=True).build()
    check_up_to_date(saved)
    model = load_model(saved)
    if not describe(model).forecasts:
        raise SettingError(f"{saved} holds a {describe(model).kind}. Use bayestream predict.")
    options.check_against(model, saved)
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
        raise SettingError(f"--total adds up several series, so it needs --by. {_OVER_TIME}")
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
            f"--total {text} names every column of --by, so it would add up nothing. {_OVER_TIME}"
        )
    return tuple(key for key in about.keys if key in names)


def _whole(
    model: Any, paths: Sequence[str], flags: ReadOptions, learning: bool
) -> AbstractContextManager[Table]:
    """All the files' rows, as they may be in any order."""
    request = request_for(model, learning=learning)
    return whole_table(paths, request, recall(model, flags), model if learning else None)


def _in_slices(groups: np.ndarray) -> list[np.ndarray]:
    """The rows' positions, in slices that keep each group whole."""
    order = np.argsort(groups, kind="stable")
    ends = np.searchsorted(groups[order], groups[order[_SLICE_ROWS::_SLICE_ROWS]], "right")
    return list(filter(len, np.split(order, ends)))


def _codes(table: Table, keys: Sequence[str]) -> np.ndarray:
    """A number for each row's key, in the order of their first rows; -1 if it has none."""
    codes = RowKeys.of(table, keys).codes
    return np.where(codes < 0, -1, pd.factorize(codes)[0])


def _learn(model: Any, paths: Sequence[str], reading: ReadOptions) -> Table:
    about, counts, done = describe(model), interface.counts(model), 0
    with (
        _whole(model, paths, reading, learning=True) as table,
        progress_bar("Learning") as progress,
    ):
        # A series stays whole, as it is learned in the order of its times. So does an export of
        # rows to combine, as all its series show where it ends.
        for rows in _in_slices(_codes(table, () if about.combines_rows else about.keys)):
            with renumbering_rows(rows.item):
                model.learn(table.take(rows))
            progress(done := done + len(rows), done / len(table))
    report_rows(model, counts, paths)
    return table


def _write(
    model: Any,
    ahead: Table,
    levels: Sequence[tuple[str, ...]],
    outputs: Outputs,
    writer: Any,
    shown: bool,
) -> None:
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
                labels = [
                    keys[name].take(chosen) if name in level else pa.repeat(_ALL, len(rows))
                    for name in keys
                ]
                writer.write(
                    FileBlock("the forecast", names, [*labels, times.take(chosen)], rows, 0),
                    results,
                )
                if not is_total:
                    lacking += int(np.isnan(results["std"]).sum())
                    unseen += int(np.isinf(results["std"]).sum())
                    progress(done := done + len(rows), done / len(ahead) / (1 + len(levels)))
    if lacking:
        say(f"No forecast for {counted(lacking, 'row')} with a missing value.")
    if unseen:
        say(f"No forecast for {counted(unseen, 'row')} of series that the model has not seen.")


def _series(model: Any, ahead: Table, fields: int) -> Iterator[tuple[np.ndarray, Any]]:
    """Some rows at a time, with their prediction."""
    size = max(min(_SLICE_ROWS, _SLICE_NUMBERS // fields), 1)
    for start in range(0, len(ahead), size):
        rows = np.arange(start, min(start + size, len(ahead)))
        with renumbering_rows(rows.item):
            prediction = model.predict(ahead.take(rows))
        yield rows, prediction


def _totals(model: Any, ahead: Table, level: Sequence[str]) -> Iterator[tuple[np.ndarray, Any]]:
    """Some of a level's totals at a time: a row of each, and their prediction."""
    about = describe(model)
    groups, times = _codes(ahead, level), ahead.column(str(about.time))
    when = times.quantities(about.design.kinds[str(about.time)])
    groups[np.isnan(when)] = -1
    for rows in _in_slices(groups):
        if len(rows := rows[groups[rows] >= 0]):
            cells = groups[rows] + 1j * when[rows]
            _, firsts, labels = np.unique(cells, return_index=True, return_inverse=True)
            with renumbering_rows(rows.item):
                totals = model.predict(ahead.take(rows)).total(by=labels)
            yield rows[firsts], totals


def _labels(table: Table, name: str, as_text: bool) -> Any:
    column = table.column(name)
    if column.distinct is None and column.array.dtype.kind == "i" and not as_text:
        return pa.array(column.array)
    codes, labels = column.levels()
    texts = pa.array(labels, pa.string()).take(pa.array(codes, mask=codes < 0))
    are_whole = column.distinct and all(type(one) is int or one is None for one in column.distinct)
    return texts.cast(pa.int64()) if are_whole and not as_text else texts


def _times(table: Table, about: Any) -> Any:
    """As plain dates, seconds or whole numbers, where that loses nothing."""
    column, kind = table.column(about.time), about.design.kinds[about.time]
    times = column.quantities(kind)
    ticks = np.nan_to_num(np.rint(times * MILLISECONDS_A_DAY) if kind is Kind.DATE else times)
    if kind is not Kind.DATE:
        is_whole = not (ticks % 1).any() and np.abs(ticks).max() < 2**63
        return pa.array(ticks.astype(np.int64) if is_whole else ticks, mask=np.isnan(times))
    stamps = pa.array(ticks.astype(np.int64), pa.timestamp("ms", column.zone), mask=np.isnan(times))
    return plainest_times(stamps)
