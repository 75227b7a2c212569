"""From a model's file to a running server, and back."""

import os
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

import uvicorn
from starlette.types import ASGIApp

from bayestream._core.errors import SettingError
from bayestream._hosts.service.durable_model import DurableModel
from bayestream._hosts.service.guard import TOKEN_VARIABLE, Guard, is_loopback
from bayestream._hosts.service.monitor import Monitor
from bayestream._hosts.service.routes import make_app
from bayestream._hosts.service.scheduler import Scheduler
from bayestream._models import interface

MOST_CONNECTIONS = 1000
# How long requests in hand get to finish, once the server is asked to stop.
_GRACE_SECONDS = 5


def read_token() -> str | None:
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if not (token.isascii() and token.isprintable()):
        raise SettingError(f"{TOKEN_VARIABLE} goes in a header, so it must be printable ASCII.")
    return token or None


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """A listening socket. Without a token, only on loopback."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # Of a name's addresses, clients most often try the IPv4 one.
        family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)
        if token is None and not is_loopback(str(address[0])):
            raise SettingError(
                f"--host {host} would let other machines teach the model. Put a secret token in "
                f"the environment variable {TOKEN_VARIABLE}, and have clients send it as "
                "Authorization: Bearer TOKEN."
            )
        listener = socket.create_server(address, family=family, backlog=MOST_CONNECTIONS)
    except (OSError, UnicodeError) as error:
        # An error in binding would repeat the address. One in finding it has a negative number.
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else getattr(error, "strerror", error)
        raise SettingError(f"cannot listen on --host {host!r}, --port {port}: {cause}.") from None
    # Connections inherit this. Without it, each answer's body waits for its headers' receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def application(durable: DurableModel, host: str, token: str | None) -> Iterator[ASGIApp]:
    monitor = Monitor(durable.options)
    with closing(Scheduler(durable, monitor)) as scheduler:
        forecasts = interface.describe(durable.model).forecasts
        app = make_app(scheduler, monitor, durable.options.outputs, forecasts=forecasts)
        routes = {getattr(route, "path", "") for route in app.routes}
        yield Guard(app, monitor, routes, host, token)


def run(app: ASGIApp, listener: socket.socket, announce: Callable[[str], None]) -> None:
    """Answer requests until SIGTERM or Ctrl-C, and then return. `announce` is told the URL."""
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        limit_concurrency=MOST_CONNECTIONS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    server = uvicorn.Server(config)
    # Uvicorn raises the signal again as it ends, which would otherwise forestall the last snapshot.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: setattr(server, "should_exit", True))
    host, port = listener.getsockname()[:2]
    announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    server.run([listener])
