"""What is read from the model: predictions and forecasts."""

from collections.abc import Sequence
from typing import Any

from bayestream._core.errors import SettingError
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.service.messages import MOST_ROWS, RefusalError, Row, as_rows
from bayestream._models import interface
from bayestream._models.base import Model

# An answer is built in memory, where each of its numbers takes about 200 bytes.
_MOST_NUMBERS = 2_000_000


def check_answer(rows: int, outputs: Outputs, fewer: str) -> None:
    if rows > MOST_ROWS:
        cause = f"That is {rows:,} rows, and an answer may have {MOST_ROWS:,}."
        raise SettingError(f"{cause} Ask for fewer {fewer}.")
    if (numbers := rows * (4 + len(outputs.quantiles))) > _MOST_NUMBERS:
        cause = f"That is {numbers:,} numbers, and an answer may have {_MOST_NUMBERS:,}."
        raise SettingError(f"{cause} Ask for fewer quantiles, or fewer {fewer}.")


def predictions(model: Model, rows: list[Row], outputs: Outputs) -> list[Row]:
    check_answer(len(rows), outputs, "rows at a time")
    if len(rows) == 1:
        return [outputs.fields(model.predict_one(rows[0]))]
    return as_rows(outputs.fields(model.predict(rows)))


def forecasts(model: Model, horizon: int, key: Sequence[str], outputs: Outputs) -> list[Row]:
    """The next steps of every series, or of the key's."""
    about, chosen = interface.describe(model), {}
    if key:
        chosen = dict(zip(about.keys, key, strict=False))
        model = member(model, key)
        if not model.rows:
            raise RefusalError(404, f"No row has been learned for the key {chosen!r:.200}.")
    series = len(interface.keys(model)) if about.keys and not key else 1
    check_answer(horizon * series, outputs, "steps, or for one series with key=")
    ahead = future(model, horizon)
    rows = as_rows(outputs.fields(model.predict(ahead)))
    return [chosen | when | row for when, row in zip(ahead.to_dict("records"), rows, strict=True)]


def member(model: Model, key: Sequence[str]) -> Model:
    columns = interface.describe(model).keys
    if len(key) != len(columns):
        raise SettingError(f"Give key= once for each of the model's key columns, {list(columns)}.")
    return interface.member(model, key[0] if len(key) == 1 else tuple(key))


def future(model: Any, steps: int) -> Any:
    about = interface.describe(model)
    if inputs := sorted(about.columns(learning=False).keys() - {*about.keys, about.time}):
        raise SettingError(
            f"A forecast needs the future values of {', '.join(inputs)}. POST them to /predict, "
            "with their times."
        )
    return model.future(steps)
