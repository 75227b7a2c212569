"""One-row `/predict` and `/learn` on loopback, beside the empty route `/health` of the same server.

Run it with `python benchmarks/service.py [MODEL OPTIONS]`, such as `--adaptive`. It takes about a
minute. Routes take turns for a second each, and every figure is the median of the rounds. The
client writes prepared bytes to sockets, so that it costs far less than the server does. `/learn`
waits for the disk that holds the temporary folder; set TMPDIR to measure another.
"""

import itertools
import json
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

COMMAND = str(Path(sys.executable).with_name("bayestream"))
NAMES = [f"x{index}" for index in range(5)]
ROUNDS, SECONDS, CONNECTIONS = 7, 1.0, (1, 16)
# Long enough for the first request to compile its kernels.
PATIENCE_SECONDS = 300


def requests() -> dict[str, list[bytes]]:
    """Whole requests for each route, in the order that they take turns."""
    rng = np.random.default_rng(0)
    rows = [dict(zip(NAMES, x, strict=True)) for x in rng.normal(size=(1000, len(NAMES))).round(4)]

    def post(route: str, row: dict) -> bytes:
        body = json.dumps({"rows": [row]})
        head = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(body)}"
        return f"POST {route} HTTP/1.1\r\n{head}\r\n\r\n{body}".encode()

    return {
        "/learn": [post("/learn", row | {"y": sum(row.values()) + rng.normal()}) for row in rows],
        "/health": [b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"],
        "/predict": [post("/predict", row) for row in rows],
    }


@contextmanager
def server(options: list[str]) -> Iterator[int]:
    """Serve a new model, and give the port."""
    with tempfile.TemporaryDirectory() as folder:
        formula = "y ~ " + " + ".join(NAMES)
        command = [COMMAND, "serve", f"{folder}/m.bayes", "-f", formula, "--port", "0", *options]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                said = process.stderr.readline()
                port = re.search(r"http://.*:(\d+)", said)
                yield int(port[1]) if port else sys.exit(said)
            finally:
                process.terminate()
                process.communicate()


def load(port: int, messages: list[bytes], connections: int) -> tuple[float, float, float]:
    """Requests a second, and the median and p99 in seconds, with each connection kept busy."""
    upcoming, latencies, sent, received = itertools.cycle(messages), [], {}, {}

    def send(connection: socket.socket) -> None:
        sent[connection], received[connection] = time.perf_counter(), b""
        connection.sendall(next(upcoming))

    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        for _ in range(connections):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            selector.register(connection, selectors.EVENT_READ)
        start = time.perf_counter()
        for key in selector.get_map().values():
            send(key.fileobj)
        while selector.get_map():
            for key, _ in selector.select(PATIENCE_SECONDS) or sys.exit("The server hangs."):
                connection = key.fileobj
                received[connection] += connection.recv(4096) or sys.exit("The server hung up.")
                # Each answer is JSON, and no header ends with a brace.
                if not received[connection].endswith(b"}"):
                    continue
                if not received[connection].startswith(b"HTTP/1.1 200"):
                    sys.exit(received[connection].decode())
                now = time.perf_counter()
                latencies.append(now - sent[connection])
                if now < start + SECONDS:
                    send(connection)
                else:
                    selector.unregister(connection)
    return len(latencies) / (now - start), *np.quantile(latencies, [0.5, 0.99])


def main() -> None:
    routes = requests()
    print("| Route | Connections | Requests a second | Of the empty route | Median, ms | p99, ms |")
    print("|---|--:|--:|--:|--:|--:|")
    with server(sys.argv[1:]) as port:
        for messages in routes.values():
            load(port, messages, 1)
        for connections in CONNECTIONS:
            rounds = [
                {route: load(port, messages, connections) for route, messages in routes.items()}
                for _ in range(ROUNDS)
            ]
            for route in ("/health", "/predict", "/learn"):
                rate, median, tail = np.median([one[route] for one in rounds], axis=0)
                share = np.median([one[route][0] / one["/health"][0] for one in rounds])
                print(
                    f"| `{route}` | {connections} | {rate:,.0f} | {share:.0%} "
                    f"| {1000 * median:.2f} | {1000 * tail:.2f} |"
                )


if __name__ == "__main__":
    main()
