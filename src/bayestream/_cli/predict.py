"""`bayestream predict`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bayestream._cli.files import check_output, files_or_pipe, load_model, warn_if_behind
from bayestream._cli.messages import has_room_for_bar, progress_bar, say
from bayestream._cli.models import curve_scale, known_labels, note_pooling, note_scale
from bayestream._core.errors import SettingError
from bayestream._core.words import counted
from bayestream._formula.table import Table
from bayestream._hosts.alerts import tail
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.reading import recall, request_for
from bayestream._hosts.row_warnings import RowWarnings
from bayestream._models import interface
from bayestream._models.interface import describe
from bayestream._tables.blocks import FileBlock
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import place
from bayestream._tables.reader import read_batches
from bayestream._tables.writer import open_writer


def run(
    path: Path,
    data: tuple[str, ...],
    output: Path | None,
    output_format: str | None,
    prefix: str,
    outputs: Outputs,
    explain: bool,
    alert: float | None,
    reading: ReadOptions,
) -> None:
    paths = files_or_pipe(data)
    output = None if output == Path("-") else output
    check_output(output, path, *paths)
    model = load_model(path)
    warn_if_behind(path)
    note_scale(model, outputs.original_scale)
    if explain:
        _check_explained(model)

    request, reading = request_for(model, learning=False), recall(model, reading)
    if alert is not None:
        request = replace(request_for(model, learning=True), learning=False)
    known, warnings = known_labels(model), RowWarnings(say, most_labels=1)
    unpredicted = alerts = 0
    with (
        open_writer(output, output_format, reading) as writer,
        progress_bar("Predicting", shown=has_room_for_bar(output)) as progress,
    ):
        for batch in read_batches(paths, request, reading, progress):
            with batch.located():
                results = _results(model, table := batch.table, outputs, explain, alert)
            warnings.of_new_labels(known, table, partial(_place_of, batch.block))
            unpredicted += int(np.isnan(results["mean"]).sum())
            alerts += int(np.sum(results.get("alert", 0)))
            writer.write(batch.block, {prefix + name: one for name, one in results.items()})
    if unpredicted:
        say(f"No prediction for {counted(unpredicted, 'row')} with a missing value.")
    note_pooling(model)
    if alert is not None:
        say(f"{counted(alerts, 'alert')}, for a tail under {alert:g}.")


def _check_explained(model: Any) -> None:
    description = describe(model)
    if not description.explains:
        raise SettingError(f"--explain cannot split the predictions of {description.kind} models.")
    if scale := curve_scale(description):
        say(f"The columns of --explain sum to {scale}.")


def _results(
    model: Any, table: Table, outputs: Outputs, explain: bool, alert: float | None
) -> dict[str, Any]:
    """The new columns."""
    prediction = model.predict(table)
    results = outputs.fields(prediction)
    if alert is not None:
        targets, _ = interface.outcomes(model, table, None, None)
        tails = tail(prediction, targets, describe(model).outcome)
        results |= {"tail": tails, "alert": tails < alert}
    if explain:
        # A term is often named as a column of the input is.
        for name, part in model.explain(table).items():
            results[name if name == "baseline" else f"effect_{name}"] = part.to_numpy(float)
    return results


def _place_of(block: FileBlock, column: str, position: int) -> str:
    return place(block.source, int(block.rows[position]), column)
