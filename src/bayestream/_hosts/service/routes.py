"""The routes, and their OpenAPI document.

Routes read their own bodies and parameters. FastAPI would read a body whole before any limit
applied, and its checks would cost more than a prediction does.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from bayestream._core.errors import Error
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.service import live_page, messages, views
from bayestream._hosts.service.batches import Submission
from bayestream._hosts.service.guard import OPEN_ROUTES, TOKEN_VARIABLE, read_body
from bayestream._hosts.service.messages import (
    FORECAST,
    LEVEL,
    OUTPUTS,
    RefusalError,
    answer,
    as_json,
    outputs_of,
    refusal,
)
from bayestream._hosts.service.monitor import Monitor
from bayestream._hosts.service.scheduler import Scheduler
from bayestream._models import interface
from bayestream._store.journal import Receipt

_REFUSALS = {
    400: "The Idempotency-Key is empty or too long.",
    401: f"The server was started with {TOKEN_VARIABLE}, and the request lacks that token.",
    403: "The server has no token, and the request has another site's Host or Origin.",
    404: "No row has been learned for the key.",
    409: "The Idempotency-Key has been used for other rows.",
    413: f"The body is over {messages.MOST_BODY_BYTES >> 20} MiB or {messages.MOST_ROWS:,} rows.",
    415: "The body is not sent as application/json.",
    422: "A row, the body or a parameter is wrong. Nothing is learned.",
    503: "The disk cannot be written to. Nothing is learned or held.",
}


def _documented(result: type | None, known: list[Any], *refusals: int) -> dict[str, Any]:
    """A route's part of the OpenAPI document. One that can answer 413 takes rows."""
    problems = {one: {"model": messages.Problem, "description": _REFUSALS[one]} for one in refusals}
    extra: dict[str, Any] = {"parameters": known} if known else {}
    if 413 in refusals:
        content = {"application/json": {"schema": messages.Rows.model_json_schema()}}
        extra["requestBody"] = {"required": True, "content": content}
    return {"response_model": result, "responses": problems, "openapi_extra": extra}


def make_app(
    scheduler: Scheduler, monitor: Monitor, defaults: Outputs, *, forecasts: bool
) -> FastAPI:
    @asynccontextmanager
    async def saving(_: FastAPI) -> AsyncIterator[None]:
        task = asyncio.create_task(scheduler.keep_saving())
        yield
        task.cancel()

    async def refuse(_: Request, error: Any) -> Response:
        return refusal(error)

    # FastAPI's own pages of documentation would fetch their scripts from the network.
    app = FastAPI(
        title="bayestream",
        version=version("bayestream"),
        docs_url=None,
        redoc_url=None,
        lifespan=saving,
        exception_handlers={Error: refuse},
        generate_unique_id_function=lambda route: route.name,
    )
    page, policy = live_page.document()
    figures = live_page.LivePage(scheduler, monitor, defaults.level)

    # Routes are tried in order, so the busiest comes first.
    @app.post(
        "/predict", **_documented(messages.Predictions, OUTPUTS, 401, 403, 413, 415, 422, 503)
    )
    async def predict(request: Request) -> Response:
        """Predict rows. With --id, those that have an id are held, and on disk, by a 200."""
        body, outputs = await read_body(request.receive), outputs_of(request, defaults, OUTPUTS)
        return answer({"predictions": await scheduler.predict(body, outputs)})

    @app.head("/health", include_in_schema=False)
    @app.get("/health", **_documented(None, [], 403))
    async def health() -> Response:
        """Answer as soon as the model is recovered, and do nothing else. HEAD works too."""
        return answer({"status": "ok"})

    refusals = sorted(_REFUSALS.keys() - {404})

    @app.post("/learn", **_documented(messages.Learned, [messages.IDEMPOTENCY_KEY], *refusals))
    async def learn(request: Request) -> Response:
        """Learn all the rows or none. A 200 means that they are on disk."""
        outputs_of(request, defaults, known=[])
        key = messages.idempotency_key_of(request)
        batch = Submission(await read_body(request.receive), key)
        body = _learned(await scheduler.settle(batch))
        headers = None if batch.scored_rows else {"Idempotent-Replayed": "true"}
        return Response(body, headers=headers, media_type="application/json")

    @app.get("/model", **_documented(messages.Description, [LEVEL], 401, 403, 422))
    async def model(request: Request) -> Response:
        """Describe what the model has learned."""
        level = outputs_of(request, defaults, [LEVEL]).level
        return answer(await scheduler.read(interface.summary, level))

    @app.get(
        "/forecast",
        include_in_schema=forecasts,
        **_documented(messages.Forecasts, FORECAST, 401, 403, 404, 422),
    )
    async def forecast(request: Request) -> Response:
        """Forecast the next steps of every series, or of one. Nothing is held."""
        if not forecasts:
            raise RefusalError(404, "Only a model made with --forecaster has this. Use /predict.")
        outputs, key = outputs_of(request, defaults, FORECAST), request.query_params.getlist("key")
        horizon = messages.horizon_of(request)
        return answer({"forecasts": await scheduler.read(views.forecasts, horizon, key, outputs)})

    @app.get("/metrics", response_class=PlainTextResponse, **_documented(None, [], 401, 403))
    async def metrics() -> Response:
        """Give rows, latency, and recent error and coverage, for Prometheus."""
        return Response(monitor.exposition(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", name="live_page", response_class=HTMLResponse, **_documented(None, [], 403))
    async def front_page() -> Response:
        """Show the same figures and the coefficients, live."""
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    @app.get("/page.json", include_in_schema=False)
    async def page_figures(request: Request) -> Response:
        query = request.query_params
        searches = (query.get(name, "") for name in ("find_key", "find"))
        return answer(await figures.figures(query.getlist("key"), *searches))

    _document_token(app.openapi())
    return app


def _learned(receipt: Receipt) -> bytes:
    """The scores are already JSON, as the journal keeps them."""
    counts = as_json({"learned": receipt.learned, "skipped": receipt.skipped, "rows": receipt.rows})
    return counts if receipt.scores is None else b'%s,"scores":%s}' % (counts[:-1], receipt.scores)


def _document_token(document: dict[str, Any]) -> None:
    note = f"Needed only if the server was started with {TOKEN_VARIABLE}."
    scheme = {"type": "http", "scheme": "bearer", "description": note}
    document["components"]["securitySchemes"] = {"token": scheme}
    for path in document["paths"].keys() - OPEN_ROUTES:
        for operation in document["paths"][path].values():
            operation["security"] = [{}, {"token": []}]
