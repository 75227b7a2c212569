"""Late actuals and alerts in the service, beside a program that keeps every prediction."""

import itertools
import random
import threading
from contextlib import suppress

import httpx
import pandas as pd
import pytest
from hosts.orders import (
    FIELDS,
    MODELS,
    answers_of,
    assert_same_answers,
    assert_same_model,
    events,
    orders,
    split,
)
from hosts.service.calls import learn, metrics, predict

import bayestream as bs
from bayestream._store.journal import Journal

RULES = {"alert": 0.02, "skip_alerts": 2}


def requests_of(rows):
    """Rows that follow one another to the same route go together."""
    return [list(group) for _, group in itertools.groupby(rows, lambda row: "y" in row)]


def send(client, rows, key=None):
    if "y" not in rows[0]:
        return predict(client, rows)
    return learn(client, rows, key).raise_for_status().json()["scores"]


@pytest.mark.filterwarnings("ignore::bayestream.DataWarning")
@pytest.mark.parametrize("kind", MODELS)
def test_an_actual_is_scored_by_its_prediction_and_learned_once(serving, path, kind):
    history, rows, answers = orders(30, seed=1), events(orders(40, faults=0.2)), []
    for part in (rows[:33], rows[33:]):
        with serving(MODELS[kind]().learn(history), id="order", **RULES) as client:
            answers += [one for batch in requests_of(part) for one in send(client, batch)]
    model, key = MODELS[kind]().learn(history), "shop" if kind == "per key" else None
    assert_same_answers(answers, answers_of(model, rows, **RULES, key=key, level=0.8), alert=0.02)
    assert_same_model(bs.load(path), model)


def test_a_score_repeats_the_numbers_that_were_asked_for(serving):
    with serving(bs.Regression("log(y) ~ x").learn(orders(30)), id="order", alert=0.01) as client:
        (given,) = predict(client, [{"order": 7, "x": 1}], "?level=0.5&original_scale=true")
        learn(client, orders(30, seed=1))
        (score,) = learn(client, [{"order": 7, "y": given["upper"]}]).json()["scores"]
        assert score == given | {"tail": pytest.approx(0.5), "alert": False}
        assert metrics(client)["recent_rmse",] < 0.2


def test_a_batch_with_a_bad_actual_leaves_all_its_rows_held(serving):
    early, late = map(list, zip(*map(split, orders(3)), strict=True))
    with serving(id="order") as client:
        predict(client, early)
        for bad, column in [(late[0], "order"), (late[2] | {"y": "a"}, "y"), ({"y": 1}, "x")]:
            refused = learn(client, [*late[:2], bad])
            assert refused.status_code == 422
            assert (refused.json()["row"], refused.json()["column"]) == (2, column)
        assert learn(client, late).json()["learned"] == 3


def test_a_retry_gets_its_scores_again_even_after_a_restart(serving):
    early, late = split(orders(1)[0])
    with serving(bs.Regression("y ~ x").learn(orders(9)), id="order", alert=0.5) as client:
        predict(client, [early])
        first = learn(client, [late], "a").json()
    with serving(id="order", alert=0.5) as client:
        assert learn(client, [late], "a").json() == first
        assert "has come before" in learn(client, [late], "b").json()["detail"]


def test_a_row_with_no_id_is_not_held_and_scores_need_no_ids(serving):
    rows = orders(12)
    with serving(id="order") as client:
        assert predict(client, [{"x": 1}])[0]["id"] is None
        assert metrics(client)["rows_held",] == 0
    with serving(alert=0.01) as client:
        scores = learn(client, [*rows, rows[0] | {"y": 25}, rows[0] | {"y": None}]).json()["scores"]
    assert list(scores[0]) == [*FIELDS, "tail", "alert"]
    assert [one["alert"] for one in scores[-3:]] == [False, True, None]


def test_metrics_count_held_joined_and_dropped_rows_and_alerts(serving):
    early, late = map(list, zip(*map(split, orders(8)), strict=True))
    model = bs.Regression("y ~ x").learn(orders(50))
    with serving(model, id="order", hold=5, alert=1e-6, skip_alerts=1) as client:
        predict(client, early)
        learn(client, [row | {"y": 25} for row in late[-2:]])
        assert "dropped" in learn(client, late[:1]).json()["detail"]
        found = metrics(client)
    names = ["rows_held", "rows_joined", "rows_dropped", "alerts", "alerts_skipped"]
    totals = [found.get((name,), found.get((f"{name}_total",))) for name in names]
    assert totals == [3, 2, 3, 2, 1]


def test_what_cannot_be_journalled_is_neither_held_nor_joined(serving, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    early, late = zip(*map(split, orders(2)), strict=True)
    with serving(id="order") as client:
        predict(client, early[:1])
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "append", fail)
            assert client.post("/predict", json={"rows": early[1:]}).status_code == 503
            assert learn(client, late[:1]).status_code == 503
            assert len(predict(client, [{"x": 1}])) == 1
        assert [learn(client, [row]).status_code for row in late] == [200, 422]


def test_kills_at_random_moments_lose_no_held_row_and_no_run(launch, path):
    history, rng = orders(30, seed=1), random.Random(0)
    MODELS["plain"]().learn(history).save(path)
    rows = events(orders(150, faults=0.1), lateness=30)
    batches, answers = requests_of(rows), []
    for kill_at in [*sorted(rng.sample(range(len(batches) - 20), 3)), None]:
        process, client = launch("--id", "order", "--alert", "0.02", "--skip-alerts", "2")
        with suppress(httpx.TransportError):
            for number in range(start := len(answers), len(batches)):
                if kill_at is not None and number == max(kill_at, start):
                    threading.Timer(rng.uniform(0, 0.01), process.kill).start()
                answers.append(send(client, batches[number], str(number)))
        process.terminate()
        process.wait()
    expected = answers_of(model := MODELS["plain"]().learn(history), rows, **RULES)
    assert_same_answers(pd.DataFrame(itertools.chain(*answers)), expected, alert=0.02)
    assert_same_model(bs.load(path), model)


@pytest.mark.parametrize(
    ("row", "column", "typed"),
    [
        ({"order": 1, "delayed": 2}, "delay", "delayed"),
        ({"orders": 1, "delay": 2}, "order", "orders"),
        ({"order": 2, "kms": 2}, "km", "kms"),
    ],
)
def test_a_misspelt_column_is_the_one_that_is_blamed(serving, row, column, typed):
    with serving(bs.Regression("delay ~ km"), id="order") as client:
        predict(client, [{"order": 1, "km": 3}])
        said = learn(client, [row]).text
    assert f"column {column!r}" in said
    assert f"Did you mean {typed!r}" in said


def test_an_actual_of_true_or_false_gets_advice(serving, caplog):
    with serving(id="order") as client:
        predict(client, [{"order": 1, "x": 3}])
        learn(client, [{"order": 1, "y": True}]).raise_for_status()
    assert "looks like a yes or a no" in caplog.text
