"""Users' rows stay their own, and only the columns that a model uses are kept."""

import json
import os
import stat
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from hosts.orders import assert_same_model, orders, split

import bayestream as bs
from bayestream._cli import command_line
from bayestream._core import files
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.outputs import Outputs
from bayestream._hosts.service.batches import ServerOptions, Submission
from bayestream._hosts.service.durable_model import DurableModel


@pytest.fixture(autouse=True)
def with_usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def body(rows):
    return json.dumps({"rows": rows}).encode()


def stream(rows):
    with Path("in.jsonl").open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)
    command = "stream m -f y~x --id order --input in.jsonl -o out --rejects bad"
    assert CliRunner().invoke(command_line, command.split()).exit_code == 0


def test_a_new_model_file_is_private_and_a_replaced_one_keeps_its_mode():
    model = bs.Regression("y ~ x", window=5).learn(orders(9))
    model.save("m")
    assert mode_of("m") == 0o600
    Path("m").chmod(0o640)
    model.save("m")
    assert mode_of("m") == 0o640


def test_a_stream_s_rows_are_private_until_the_user_opens_them():
    early = [split(row)[0] for row in orders(4)]
    stream([*early[:2], {"x": "oops"}])
    (first,) = Path("m.held").iterdir()
    assert list(map(mode_of, ("m", "bad", first, "m.held", "out"))) == [*[0o600] * 3, 0o700, 0o644]
    Path("m").chmod(0o640)
    Path("m.held").chmod(0o750)
    stream(early[2:])
    assert list(map(mode_of, ("m", max(Path("m.held").iterdir())))) == [0o640, 0o640]


@pytest.mark.parametrize("rules", [Rules(), Rules(id="order")], ids=["plain", "id"])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ . - email - order - when"])
def test_a_journal_is_private_and_lacks_what_the_model_does_not_use(formula, rules):
    rows = [row | {"email": "ann@example.org"} for row in orders(20)]
    batches = [Submission(body(rows[:10])), Submission(body(rows[10:]))]
    if rules.id:
        batches.append(Submission(body([split(rows[0])[0]]), outputs=Outputs()))
    durable = DurableModel(Path("m"), bs.Regression(formula), ServerOptions(rules))
    durable.settle(batches)
    assert durable.model.rows == 20
    for file in filter(Path.is_file, Path().iterdir()):
        assert (mode_of(file), b"example.org" in file.read_bytes()) == (0o600, False)
    durable._journal.close()
    with closing(DurableModel(Path("m"), None, ServerOptions(rules))) as again:
        assert again.recovered == len(batches)
        assert_same_model(again.model, durable.model)


def test_on_macos_a_sync_reaches_past_the_drive_s_cache(monkeypatch):
    calls = []
    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="darwin"))
    fcntl = SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda _, command: calls.append(command))
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    with files.atomic_write("m") as file:
        file.write(b"rows")
    assert calls == [51, 51]
