"""What requests and answers hold. The OpenAPI document is made from these classes."""

import codecs
from collections.abc import Mapping
from typing import Any

from fastapi import Response
from pydantic import BaseModel, Field, ValidationError
from pydantic_core import to_json

from bayestream._core.errors import DataError, Error

MOST_BODY_BYTES = 8 << 20
# An answer can be many times the size of its request.
MOST_ROWS = 200_000

Row = dict[str, Any]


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
