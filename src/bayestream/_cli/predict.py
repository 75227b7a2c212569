"""`bayestream predict`."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bayestream._cli.files import (
    check_output,
    files_or_pipe,
    load_model,
    warn_if_behind,
)
from bayestream._cli.messages import has_room_for_bar, progress_bar, say
from bayestream._cli.models import curve_scale, known_labels, note_pooling, note_scale
from bayestream._core.errors import SettingError, suggestion
from bayestream._core.words import counted
from bayestream._formula.columns import read_column
from bayestream._hosts.alerts import tail
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.reading import recall, request_for
from bayestream._models import interface
from bayestream._models.interface import describe
from bayestream._tables.blocks import Batch
from bayestream._tables.options import ReadOptions
from bayestream._tables.problems import place, quoted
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
    known, unpredicted, alerts = known_labels(model), 0, 0
    with (
        open_writer(output, output_format, reading) as writer,
        progress_bar("Predicting", shown=has_room_for_bar(output)) as progress,
    ):
        for batch in read_batches(paths, request, reading, progress):
            with batch.located():
                results = _results(model, batch, outputs, explain, alert)
            _warn_of_new_labels(batch, known)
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
    model: Any, batch: Batch, outputs: Outputs, explain: bool, alert: float | None
) -> dict[str, Any]:
    """The new columns."""
    prediction = model.predict(table := batch.table)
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


def _warn_of_new_labels(batch: Batch, known: dict[str, Collection[str]]) -> None:
    """Say which label is new, since it may be a slip. A column so warned of leaves `known`."""
    for name, seen in list(known.items()):
        codes, labels = read_column(name, batch.data[name]).levels()
        for code, label in enumerate(labels):
            if label is not None and label not in seen:
                where = place(batch.block.source, batch.block.rows[codes == code][0], name)
                say(
                    f"Warning: {where}: the model has not seen {quoted(label)}, so it knows "
                    f"nothing particular to it.{suggestion(label, seen)}"
                )
                del known[name]
                break
