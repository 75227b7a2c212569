"""A stream that stopped, and a service that was killed, under each earlier release."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner
from hosts.save_fixtures import actuals, as_csv, as_json_lines, rows
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._cli import command_line
from bayestream._hosts.live.rules import Rules
from bayestream._hosts.service.batches import ServerOptions, Submission
from bayestream._hosts.service.durable_model import DurableModel
from bayestream._store.journal import JournalError, refuse_if_pending

SAVED = sorted(Path(__file__).with_name("saved").iterdir())
# The first release held no rows.
holding = pytest.mark.parametrize("folder", SAVED[1:], indirect=True, ids=lambda p: p.name)


@pytest.fixture(params=SAVED, ids=lambda p: p.name)
def folder(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "saved"))


def new_model():
    return bs.Regression("y ~ x + shop", prior="flat")


@pytest.mark.usefixtures("folder")
def test_a_stream_takes_back_its_unfinished_line_and_goes_on():
    Path("in.csv").write_text(as_csv(rows()) + "\n")
    command = "stream stream.bayes --weight count --input in.csv --output out.jsonl"
    result = CliRunner().invoke(command_line, command.split(), catch_exceptions=False)
    assert "Going on from row 19" in result.stderr
    answers = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    expected = (model := new_model()).predict_then_learn(rows(), weight="count")
    assert [one["row"] for one in answers] == list(range(30))
    assert_allclose([one["upper"] for one in answers[10:]], expected.interval()[1][10:])
    assert_allclose(bs.load("stream.bayes").posterior.mean, model.posterior.mean)


@pytest.mark.usefixtures("folder")
def test_a_service_recovers_its_journal_and_knows_its_keys(monkeypatch):
    # The keys are as old as the files.
    monkeypatch.setattr("bayestream._store.journal.KEY_SECONDS", 1e10)
    path = Path("serve.bayes")
    with pytest.raises(JournalError, match="not yet"):
        refuse_if_pending(path)
    batches = [
        Submission(json.dumps({"rows": rows()[start : start + 10]}).encode(), str(start))
        for start in (10, 20)
    ]
    with closing(
        DurableModel(path, new_model(), ServerOptions(Rules("count", alert=0.1)))
    ) as durable:
        assert durable.recovered == 2
        durable.settle(batches)
    assert [batch.outcome.rows for batch in batches] == [20, 30]
    expected = new_model().learn(rows(), weight="count")
    assert_allclose(bs.load(path).posterior.mean, expected.posterior.mean)


@holding
def test_a_stream_joins_actuals_to_the_rows_that_it_held(folder):
    with Path("orders.jsonl").open("a") as file:
        file.write(as_json_lines(actuals()[10:]))
    command = (
        "stream held.bayes --weight count --id order --input orders.jsonl --output answers.jsonl"
    )
    CliRunner().invoke(command_line, command.split(), catch_exceptions=False)
    answers = [json.loads(line) for line in Path("answers.jsonl").read_text().splitlines()]
    assert [one["id"] for one in answers] == [f"n{at}" for at in range(30)] * 2
    expected = new_model().learn(rows(), weight="count")
    assert_allclose(bs.load("held.bayes").posterior.mean, expected.posterior.mean)


@holding
def test_a_service_recovers_the_rows_that_only_its_journal_held(folder):
    path, batch = (
        Path("joining.bayes"),
        Submission(json.dumps({"rows": actuals()[10:]}).encode(), None),
    )
    with closing(
        DurableModel(path, new_model(), ServerOptions(Rules("count", id="order")))
    ) as durable:
        durable.settle([batch])
    assert batch.outcome.rows == 30
    expected = new_model().learn(rows(), weight="count")
    assert_allclose(bs.load(path).posterior.mean, expected.posterior.mean)
