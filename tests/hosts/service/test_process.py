"""The real command: killed, starved of disk, crowded, and stopped."""

import itertools
import json
import random
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._cli import command_line
from bayestream._hosts.service.messages import MOST_BODY_BYTES

FORMULA = ("-f", "y ~ x")
JSON = {"Content-Type": "application/json"}


def command(*arguments, status, **environment):
    result = CliRunner().invoke(
        command_line, list(map(str, arguments)), env=environment, catch_exceptions=False
    )
    assert result.exit_code == status, result.output
    return result


def test_kills_at_random_moments_lose_and_repeat_nothing(launch, path, make_rows):
    chance, writers = random.Random(0), range(3)
    # Padding fills the journal, so that some kills come during a snapshot.
    padding = {"note": "n" * 40_000}
    acknowledged = dict.fromkeys(writers, 0)

    def batch(writer, number):
        return make_rows(5, seed=[writer, number])

    def send_next(client, writer):
        number = acknowledged[writer]
        rows = [row | padding for row in batch(writer, number)]
        key = {"Idempotency-Key": f"{writer}-{number}"}
        client.post("/learn", json={"rows": rows}, headers=key).raise_for_status()
        acknowledged[writer] += 1

    def send_until_killed(client, writer):
        with pytest.raises(httpx.TransportError):
            any(send_next(client, writer) for _ in itertools.count())

    for _ in range(5):
        starting, _ = launch(*FORMULA, wait=False)
        # A forked server takes about this long to recover and to start.
        time.sleep(chance.uniform(0, 0.1))
        starting.kill()
        starting.wait()
        process, client = launch(*FORMULA)
        least = 5 * sum(acknowledged.values())
        assert least <= client.get("/model").json()["rows"] <= least + 5 * len(writers)
        send_next(client, 0)
        with ThreadPoolExecutor(len(writers)) as pool:
            jobs = [pool.submit(send_until_killed, client, writer) for writer in writers]
            time.sleep(chance.uniform(0.05, 0.6))
            process.kill()
        for job in jobs:
            job.result()
        process.wait()

    process, client = launch()
    for writer in writers:
        send_next(client, writer)
    process.terminate()
    assert process.wait() == 0
    rows = [row for w in writers for n in range(acknowledged[w]) for row in batch(w, n)]
    assert bs.load(path).rows == len(rows)
    assert_allclose(bs.load(path).posterior.mean, bs.Regression("y ~ x").learn(rows).posterior.mean)


def test_clients_together_lose_no_update_and_never_see_half_of_one(launch):
    _, client = launch("-f", "y ~ 1", "--prior", "flat")
    # Each whole batch leaves the mean at zero, and any part of one would move it.
    batch = {"rows": [{"y": 1000}] * 50 + [{"y": -1000}] * 50}

    def teach():
        return [client.post("/learn", json=batch).json()["rows"] for _ in range(25)]

    with ThreadPoolExecutor(6) as pool:
        jobs, means = [pool.submit(teach) for _ in range(6)], []
        while not all(job.done() for job in jobs):
            asked = {"rows": [{}] * (1 + len(means) % 2)}
            means.append(client.post("/predict", json=asked).json()["predictions"][0]["mean"])
    assert sorted(np.ravel([job.result() for job in jobs])) == list(range(100, 15_001, 100))
    assert np.abs(means).max() < 1e-6


@pytest.mark.skipif(sys.platform != "linux", reason="Limits another process's files.")
def test_a_full_disk_refuses_rows_and_spoils_nothing(launch, path, make_rows):
    import resource

    process, client = launch(*FORMULA, installed=True)
    batch = {"rows": make_rows(20)}
    client.post("/learn", json=batch).raise_for_status()
    before, usual = client.get("/model").json(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, usual[1]))
    for _ in range(2):
        refused = client.post("/learn", json=batch, headers={"Idempotency-Key": "a"})
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "5")
        assert client.get("/model").json() == before
    assert client.post("/predict", json=batch).status_code == 200
    assert "bayestream_storage_failing 1" in client.get("/metrics").text
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, usual)
    assert client.post("/learn", json=batch, headers={"Idempotency-Key": "a"}).json()["rows"] == 40
    assert "bayestream_storage_failing 0" in client.get("/metrics").text
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (100, usual[1]))
    process.terminate()
    assert process.wait() == 2
    assert "Traceback" not in process.stderr.read()
    assert launch()[1].get("/model").json()["rows"] == 40


def test_the_body_limit_holds_while_reading(launch):
    _, client = launch(*FORMULA)
    full = b'{"rows": []}'.ljust(MOST_BODY_BYTES)
    assert client.post("/learn", content=iter([full]), headers=JSON).status_code == 200
    assert client.post("/learn", content=full + b" ", headers=JSON).status_code == 413
    head = b"POST /learn HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    unfinished = b"Transfer-Encoding: chunked\r\n\r\n" + b"%x\r\n%s \r\n" % (len(full) + 1, full)
    for rest in (unfinished, b"Content-Length: 9000000000\r\n\r\n"):
        with socket.create_connection(("127.0.0.1", client.base_url.port), 60) as connection:
            connection.sendall(head + rest)
            assert connection.recv(12) == b"HTTP/1.1 413"


def test_other_writers_wait_until_the_journal_is_in_the_file(launch, path, make_rows):
    data = path.with_name("more.jsonl")
    data.write_text("\n".join(map(json.dumps, make_rows(6))))
    writers = [("fit", data, "--from", path, "-o", path), ("stream", path, "--input", data)]
    # Were the server to compile the kernels, a timed snapshot would come before the kill.
    bs.evaluate(bs.Regression("y ~ x"), make_rows(9))
    process, client = launch(*FORMULA)
    assert "in use" in command("serve", path, "--port", 0, status=2).stderr
    client.post("/learn", json={"rows": make_rows(9)}, headers={"Idempotency-Key": "a"})
    process.kill()
    process.wait()
    assert "may lack the latest rows" in command("show", path, status=0).stderr
    for writer in writers:
        assert "journal" in command(*writer, status=2).stderr
    assert "not yet in" in command("predict", path, data, status=0).stderr

    process, client = launch(installed=True)
    described = client.get("/model").json()
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
    shown = command("show", path, "--json", status=0)
    assert (json.loads(shown.stdout), shown.stderr) == (described, "")
    for writer in writers:
        command(*writer, status=0)
    _, client = launch()
    client.post("/learn", json={"rows": make_rows(9)}, headers={"Idempotency-Key": "a"})
    assert client.get("/model").json()["rows"] == 9 + 6 + 6


def test_the_file_catches_up_by_itself(serving, path, make_rows, monkeypatch):
    monkeypatch.setattr("bayestream._hosts.service.scheduler.SNAPSHOT_SECONDS", 0.01)
    with serving() as client:
        client.post("/learn", json={"rows": make_rows(3)})
        deadline = time.monotonic() + 60
        while not bs.load(path).rows and time.monotonic() < deadline:
            time.sleep(0.01)
        assert bs.load(path).rows == 3


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0"])
@pytest.mark.parametrize("token", [None, " "])
def test_no_address_but_loopback_is_served_without_a_token(path, monkeypatch, host, token):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("It listened."))
    said = command("serve", path, *FORMULA, "--host", host, status=2, BAYESTREAM_TOKEN=token).stderr
    assert "BAYESTREAM_TOKEN" in said
    assert not path.exists()


def test_what_cannot_start_says_why(path):
    assert "give a formula" in command("serve", path, status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        said = command("serve", path, *FORMULA, "--port", port, status=2).stderr
    assert f"cannot listen on --host '127.0.0.1', --port {port}: Address already in use.\n" in said
    bs.Regression("y ~ z").save(path)
    assert "y ~ z" in command("serve", path, *FORMULA, "--port", 0, status=2).stderr
    bs.Grid(axes={"a": [0, 1]}, likelihood=lambda params, row: params["a"]).save(path)
    assert "own likelihood" in command("serve", path, "--port", 0, status=2).stderr
