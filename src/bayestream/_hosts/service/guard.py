"""Who may reach the routes, and how much they may send."""

import hmac
import ipaddress
import time
from collections.abc import Collection
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bayestream._hosts.service.messages import MOST_BODY_BYTES, RefusalError, refusal
from bayestream._hosts.service.monitor import Monitor

TOKEN_VARIABLE = "BAYESTREAM_TOKEN"
# These say nothing of the model. The page asks for the token itself.
OPEN_ROUTES = ("/", "/health", "/openapi.json")
_TOO_LARGE = f"A body may have {MOST_BODY_BYTES >> 20} MiB at most. Send fewer rows at a time."


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _names_this_machine(host: bytes, given_host: str) -> bool:
    """Whether a Host header is one that no other site's DNS could have pointed here."""
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
    except ValueError:
        return False
    return name in ("localhost", given_host) or is_loopback(name)


class Guard:
    """Refuses requests that are not the user's own, and times all.

    With a token, holding it is the whole test: a browser never adds it by itself. Without one the
    server is on loopback, and the danger is a page in the user's browser. Such a page gives itself
    away by its Origin or, if its name has been pointed at loopback, by its Host.
    """

    def __init__(
        self, app: ASGIApp, monitor: Monitor, routes: Collection[str], host: str, token: str | None
    ) -> None:
        self._app, self._monitor, self._routes = app, monitor, routes
        self._host, self._token = host.lower(), token and token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status = time.perf_counter(), 500

        async def noting_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            error = self._why_refused(scope)
            await (refusal(error) if error else self._app)(scope, receive, noting_send)
        finally:
            # Only known routes become labels, so that strangers cannot grow the metrics.
            route = scope["path"] if scope["path"] in self._routes else "other"
            self._monitor.note_request(route, status, time.perf_counter() - start)

    def _why_refused(self, scope: Scope) -> RefusalError | None:
        headers: dict[bytes, bytes] = dict(scope["headers"])
        host = headers.get(b"host", b"")
        if self._token:
            scheme, _, given = headers.get(b"authorization", b"").partition(b" ")
            known = scheme.lower() == b"bearer" and hmac.compare_digest(given.strip(), self._token)
            if not known and scope["path"] not in OPEN_ROUTES:
                return RefusalError(401, "Send the token, as in Authorization: Bearer TOKEN.")
        elif not _names_this_machine(host, self._host):
            advice = f"To use another name, as behind a proxy, set {TOKEN_VARIABLE}."
            return RefusalError(403, f"The Host must be localhost or a loopback address. {advice}")
        elif b"origin" in headers and headers[b"origin"] != b"http://" + host:
            return RefusalError(403, "Requests from other sites' pages are refused.")
        if int(headers.get(b"content-length", 0)) > MOST_BODY_BYTES:
            return RefusalError(413, _TOO_LARGE)
        # A browser sends this type to another site only with its consent, which is never given.
        kind = headers.get(b"content-type", b"").partition(b";")[0].strip().lower()
        if scope["method"] == "POST" and kind != b"application/json":
            return RefusalError(415, "Send JSON, with the header Content-Type: application/json.")
        return None


async def read_body(receive: Receive) -> bytes:
    """The body, refused as soon as it passes the limit: a chunked one declares no length."""
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise RefusalError(400, "The connection closed before the body ended.")
        body += message.get("body", b"")
        if len(body) > MOST_BODY_BYTES:
            raise RefusalError(413, _TOO_LARGE)
        if not message.get("more_body"):
            return bytes(body)
