"""What is read from the model: predictions, forecasts, and the live page's picture of it."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from bayestream._core.errors import Error, SettingError
from bayestream._formula import values
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.service.messages import MOST_ROWS, RefusalError, Row, as_rows, parse_rows
from bayestream._models import interface
from bayestream._models.base import Model

_KEYS_SHOWN, _FAN_STEPS, _INNER_LEVEL = 30, 24, 0.5


def predictions(model: Model, body: bytes, outputs: Outputs) -> list[Row]:
    rows = parse_rows(body)
    if len(rows) == 1:
        return [outputs.fields(model.predict_one(rows[0]))]
    return as_rows(outputs.fields(model.predict(rows)))


def forecasts(model: Model, horizon: int, key: Sequence[str], outputs: Outputs) -> list[Row]:
    """The next steps of every series, or of the key's."""
    about, chosen = interface.describe(model), {}
    if key:
        chosen = dict(zip(about.keys, key, strict=False))
        model = _member(model, key)
        if not model.rows:
            raise RefusalError(404, f"No row has been learned for the key {chosen!r:.200}.")
    series = interface.estimates(model, outputs.level)["keys"] if about.keys and not key else 1
    if horizon * series > MOST_ROWS:
        cause = f"That is {horizon * series:,} rows, and an answer may have {MOST_ROWS:,}."
        raise SettingError(f"{cause} Ask for fewer steps, or for one series with key=.")
    future = _future(model, horizon)
    rows = as_rows(outputs.fields(model.predict(future)))
    return [chosen | when | row for when, row in zip(future.to_dict("records"), rows, strict=True)]


def _member(model: Model, key: Sequence[str]) -> Model:
    columns = interface.describe(model).keys
    if len(key) != len(columns):
        raise SettingError(f"Give key= once for each of the model's key columns, {list(columns)}.")
    return interface.member(model, key[0] if len(key) == 1 else tuple(key))


def _future(model: Any, steps: int) -> Any:
    about = interface.describe(model)
    if inputs := sorted(about.columns(learning=False).keys() - {*about.keys, about.time}):
        raise SettingError(
            f"A forecast needs the future values of {', '.join(inputs)}. POST them to /predict, "
            "with their times."
        )
    return model.future(steps)


def picture(
    model: Model, level: float, key: Sequence[str], sought: Sequence[str]
) -> dict[str, Any]:
    """The model for the live page. With keys, it is one key's: the first, unless one is chosen.

    Args:
        model: The model.
        level: The probability in each interval.
        key: A label for each key column; or one blank, for the pooled model.
        sought: For each key column, what its labels that are listed must contain.
    """
    about, labels = interface.describe(model), interface.key_labels(model)
    listed = [
        {
            "column": column,
            "count": len(labels[column]),
            "labels": _containing(labels[column], text),
        }
        for column, text in zip(about.keys, [*sought, *[""] * len(about.keys)], strict=False)
    ]
    has_pool, shown = bool(about.keys) and interface.pooled(model) is not None, model
    key = list(key) or [label for column in about.keys for label in islice(labels[column], 1)]
    if key := key if any(key) else []:
        shown = _member(model, key)
    return {
        "formula": about.formula,
        "target": about.design.target_label,
        "outcome": about.outcome,
        "rows": model.rows,
        "skipped": model.skipped,
        "keys": listed,
        "key": key,
        "has_pool": has_pool,
        "shown": interface.summary(shown, level),
        "fan": _fan(shown, level) if about.forecasts and shown.rows else None,
    }


def _containing(labels: Any, text: str) -> list[str]:
    """Some labels that contain the text, among them any that is the text."""
    folded = text.casefold()
    found = islice((label for label in labels if folded in label.casefold()), _KEYS_SHOWN)
    return sorted({*found, *[text] * (text in labels)}, key=values.level_order)


def _fan(model: Model, level: float) -> dict[str, Any]:
    """For each step ahead: its time in days or as a number, the mean, and two intervals' ends."""
    try:
        future = _future(model, _FAN_STEPS)
        prediction = model.predict(future)
    except Error as error:
        return {"why_not": str(error)}
    times = future[interface.describe(model).time].tolist()
    is_dated = isinstance(times[0], values.DATE_TYPES)
    ends = *prediction.interval(level), *prediction.interval(_INNER_LEVEL)
    steps = zip(map(values.days, times) if is_dated else times, prediction.mean, *ends, strict=True)
    return {"is_dated": is_dated, "steps": [list(map(float, step)) for step in steps]}
