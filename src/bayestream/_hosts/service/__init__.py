"""`bayestream serve`: one model behind HTTP.

A request passes `guard`, is routed by `routes`, and read by `messages`. `scheduler` lets one job at
a time reach the model. `views` only read it; `batches` change it, and `durable_model` keeps those
changes on disk. `monitor` counts, and scores the latest rows.
"""

from bayestream._core.extras import importing

with importing("serve", "serve needs more packages"):
    import fastapi  # noqa: F401
    import prometheus_client  # noqa: F401
    import uvicorn  # noqa: F401
