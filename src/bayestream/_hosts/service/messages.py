"""What requests and answers hold. The OpenAPI document is made from what is declared here."""

import codecs
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fastapi import Request, Response
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from bayestream._core.errors import DataError, Error, SettingError
from bayestream._hosts.outputs import Outputs
from bayestream._store.journal import KEY_SECONDS

MOST_BODY_BYTES = 8 << 20
# An answer can be many times the size of its request.
MOST_ROWS = 200_000

Row = dict[str, Any]
_LONGEST_KEY, _MOST_QUANTILES = 255, 100
# A string of a structured header, by RFC 8941.
_QUOTED = re.compile(r'"((?:[^"\\]|\\["\\])*)"')
_BOOLEANS = {"true": True, "1": True, "": True, "false": False, "0": False}
_PROBABILITY = {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}


class Rows(BaseModel, extra="forbid"):
    """Rows by column name. Dates are ISO text, and null is a missing value."""

    rows: list[Row] = Field(max_length=MOST_ROWS, fail_fast=True, examples=[[{"x": 1.5, "y": 3.2}]])


class Prediction(BaseModel, extra="allow"):
    """What is not finite is null. Each quantile that was asked for adds a field, such as q90."""

    id: str | float | None = Field(None, description="The row's own, with --id.")
    mean: float | None
    std: float | None
    lower: float | None
    upper: float | None


class Score(Prediction):
    """The prediction that a row was given before it was learned."""

    tail: float | None = Field(None, description="With --alert: the chance of one so far out.")
    alert: bool | None = Field(None, description="Whether that is under --alert.")


class Learned(BaseModel):
    """The batch is learned, and on disk."""

    learned: int
    skipped: int = Field(description="Rows passed over for a missing value.")
    rows: int = Field(description="All the rows that the model had learned, after this batch.")
    scores: list[Score] | None = Field(None, description="With --id or --alert, one for each row.")


class Forecasts(BaseModel):
    """For each series and step ahead: its keys and its time, and then the prediction."""

    forecasts: list[Prediction]


class Predictions(BaseModel):
    """One prediction for each row, in order."""

    predictions: list[Prediction]


class Description(BaseModel, extra="allow"):
    """As `bayestream show --json` prints it. Each kind of model gives the fields that it has."""

    formula: str | None
    rows: int
    skipped: int
    noise_std: float | None = None
    coefficients: dict[str, dict[str, float | None]] | None = None


class Problem(BaseModel):
    """Why a request was refused."""

    detail: str
    row: int | None = Field(None, description="The row at fault, from 0.")
    column: str | None = None


class RefusalError(Error):
    """A request is refused for something other than its rows."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


def parse_rows(body: bytes) -> list[Row]:
    try:
        return Rows.model_validate_json(body.removeprefix(codecs.BOM_UTF8)).rows
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        if first["type"] == "too_long":
            raise RefusalError(413, f"A request may have {MOST_ROWS:,} rows at most.") from None
        match first["loc"]:
            case ("rows", int(row), *_):
                raise DataError("expected an object of values by column name.", row=row) from None
            case ("rows",) if first["type"] == "missing":
                raise DataError('Expected {"rows": [{…}]}: put even one row in a list.') from None
            case place:
                where = "".join(f"{name!r:.80}: " for name in place)
                raise DataError(f'Expected {{"rows": [{{…}}]}}. {where}{first["msg"]}.') from None


def as_rows(fields: Mapping[str, Any]) -> list[Row]:
    """An object for each row, from an array for each field."""
    values = zip(*(field.tolist() for field in fields.values()), strict=True)
    return [dict(zip(fields, row, strict=True)) for row in values]


def as_json(content: Any) -> bytes:
    """Strict JSON, with null for what is not finite."""
    return to_json(content, inf_nan_mode="null")


def answer(content: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(as_json(content), status, headers, "application/json")


def refusal(error: Error) -> Response:
    problem: dict[str, Any] = {"detail": str(error)}
    if isinstance(error, DataError):
        problem |= {"row": error.row, "column": error.column}
    status = error.status if isinstance(error, RefusalError) else 422
    advice = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "5"}}
    return answer(problem, status, advice.get(status))


def _described(name: str, meaning: str, schema: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"name": name, "in": "query", "description": meaning, "schema": schema, **more}


LEVEL = _described(
    "level", "The probability in each interval. By default, the server's --level.", _PROBABILITY
)
OUTPUTS = [
    LEVEL,
    _described(
        "quantile",
        "Each adds a field, as q90 for 0.9. By default, the server's --quantile.",
        {"type": "array", "items": _PROBABILITY, "maxItems": _MOST_QUANTILES},
    ),
    _described(
        "original_scale",
        "For a target such as log(y), predict y itself. By default, as the server was started.",
        {"type": "boolean"},
    ),
]
FORECAST = [
    _described("horizon", "How many steps.", {"type": "integer", "minimum": 1}, required=True),
    _described(
        "key",
        "One series, by its label in each --by column. By default, all.",
        {"type": "array", "items": {"type": "string"}},
    ),
    *OUTPUTS,
]
IDEMPOTENCY_KEY = _described(
    "Idempotency-Key",
    f"A retry with the same key within {KEY_SECONDS // 3600} hours counts once. It may be quoted.",
    {"type": "string", "minLength": 1, "maxLength": _LONGEST_KEY},
) | {"in": "header"}


def outputs_of(request: Request, defaults: Outputs, known: list[dict[str, Any]]) -> Outputs:
    """What a request asks to be told, where it may differ from the server's options."""
    if not request.scope["query_string"]:
        return defaults
    query = request.query_params
    # A parameter that was passed over would give an answer to another question.
    if unknown := sorted(query.keys() - {parameter["name"] for parameter in known}):
        raise SettingError(f"{request.scope['path']} has no parameter {unknown[0]!r:.80}.")
    asked: dict[str, Any] = {}
    if "level" in query:
        asked["level"] = _probability("level", query["level"])
    if texts := query.getlist("quantile"):
        if len(texts) > _MOST_QUANTILES:
            raise SettingError(f"A request may ask for {_MOST_QUANTILES} quantiles at most.")
        asked["quantiles"] = tuple(_probability("quantile", text) for text in texts)
    if (text := query.get("original_scale")) is not None:
        if text.lower() not in _BOOLEANS:
            raise SettingError(f"original_scale is true or false; got {text!r:.80}.")
        asked["original_scale"] = _BOOLEANS[text.lower()]
    return replace(defaults, **asked)


def _probability(name: str, text: str) -> float:
    try:
        if 0 < (probability := float(text)) < 1:
            return probability
    except ValueError:
        pass
    raise SettingError(f"{name} lies between 0 and 1; got {text!r:.80}.")


def horizon_of(request: Request) -> int:
    text = request.query_params.get("horizon", "")
    if not re.fullmatch("[1-9][0-9]{0,17}", text):
        raise SettingError(f"Give the number of steps, as in horizon=12; got {text!r:.80}.")
    return int(text)


def idempotency_key_of(request: Request) -> str | None:
    """The key, without the quotes that the header's specification puts round it."""
    key = request.headers.get("idempotency-key")
    if key is None:
        return None
    if quoted := _QUOTED.fullmatch(key):
        key = re.sub(r"\\(.)", r"\1", quoted[1])
    if not 0 < len(key) <= _LONGEST_KEY:
        raise RefusalError(400, f"An Idempotency-Key has 1 to {_LONGEST_KEY} characters.")
    return key
