import os
import re
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from hosts.forking import Forked
from starlette.testclient import TestClient

import bayestream as bs
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.service.batches import ServerOptions
from bayestream._hosts.service.durable_model import DurableModel
from bayestream._hosts.service.server import application

COMMAND = str(Path(sys.executable).with_name("bayestream"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.bayes"


@pytest.fixture
def make_rows():
    def make(count, seed=0):
        rng = np.random.default_rng(seed)
        return [
            {
                "when": str(np.datetime64("2024-01-01T00:00") + np.timedelta64(10 * row, "m")),
                "shop": ["east", "north", "south"][rng.integers(3)],
                "x": (x := rng.normal(2, 1.5)),
                "count": int(rng.integers(1, 4)),
                "y": 1 + 0.8 * x + rng.normal(0, 0.7),
            }
            for row in range(count)
        ]

    return make


@pytest.fixture
def serving(path):
    """The service within this process, with no socket."""

    @contextmanager
    def serve(model=None, *, token=None, outputs=None, **rules):
        options = ServerOptions(Rules(**rules), outputs or Outputs(0.8))
        with (
            closing(DurableModel(path, model or bs.Regression("y ~ x"), options)) as durable,
            application(durable, "127.0.0.1", token) as app,
            TestClient(app, base_url="http://localhost:8000") as client,
        ):
            yield client

    return serve


@pytest.fixture
def client(serving):
    with serving() as client:
        yield client


@pytest.fixture
def launch(path):
    """Start the command on loopback; gives its process and a client. All end with the test.

    To test how the interpreter itself exits, ask for the `installed` command.
    """
    with ExitStack() as stack:

        def start(*options, token="", wait=True, installed=False, constants=None):
            arguments = ["serve", path, "--port", "0", *options]
            environment = os.environ | {"BAYESTREAM_TOKEN": token}
            if installed:
                process = subprocess.Popen(
                    [COMMAND, *arguments], env=environment, stderr=subprocess.PIPE, text=True
                )
            else:
                process = Forked(*arguments, env=environment, constants=constants)
            stack.enter_context(process)
            stack.callback(process.kill)
            if not wait:
                return process, None
            said = ""
            while not (url := re.search(r"http://\S+", said)):
                said += (line := process.stderr.readline())
                assert line, said
            # The first request may have to compile the kernels.
            client = httpx.Client(base_url=url[0], timeout=600, trust_env=False)
            return process, stack.enter_context(client)

        yield start
