"""Late actuals and alerts in a stream, beside a program that keeps every prediction in a dict."""

import itertools
import os
import random
import shutil
import time
from pathlib import Path

import numpy as np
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
from hosts.stream.samples import Crash, append, count_lines, crashing, lines, read, until, write
from numpy.testing import assert_allclose

import bayestream as bs

PLAIN = ("-f", "y ~ x + shop", "--prior", "flat")
ID = ("--id", "order")
ALERTS = ("--alert", 0.02, "--skip-alerts", 2)
RULES = {"alert": 0.02, "skip_alerts": 2}


@pytest.mark.filterwarnings("ignore::bayestream.DataWarning")
@pytest.mark.parametrize("block", [7, 1000])
@pytest.mark.parametrize("kind", MODELS)
def test_an_actual_is_scored_by_its_prediction_and_learned_once(stream, kind, block):
    history, rows = orders(30, seed=1), events(orders(60, faults=0.2))
    MODELS[kind]().learn(history).save("m.bayes")
    write(lines(rows))
    said = stream(*ID, *ALERTS, "--checkpoint-rows", block, "--level", 0.8)
    model, key = MODELS[kind]().learn(history), "shop" if kind == "per key" else None
    expected = answers_of(model, rows, **RULES, key=key, level=0.8)
    assert 0 < 90 - model.rows <= (expected["tail"] < 0.02).sum()
    assert_same_answers(read(), expected, alert=0.02)
    assert_same_model(bs.load("m.bayes"), model)
    assert f"of which {90 - model.rows} went unlearned" in said
    assert "Holding 0 rows, with 60 joined and 0 dropped" in said


@pytest.mark.parametrize("as_table", [False, True], ids=["JSON", "CSV"])
def test_orders_and_actuals_may_come_in_files_of_their_own(stream, as_table):
    early, late = zip(*map(split, orders(40)), strict=True)
    for name, rows in (("orders.txt", early), ("actuals.txt", late[::-1])):
        write(pd.DataFrame(rows).to_csv(index=False) if as_table else lines(rows), name)
        stream(*PLAIN, *ID, source=name)
    model = MODELS["plain"]()
    assert_same_answers(read(), answers_of(model, [*early, *late[::-1]]))
    assert_same_model(bs.load("m.bayes"), model)


def test_blank_cells_of_one_table_tell_orders_from_actuals(stream):
    rows, model = events(orders(40)), MODELS["plain"]()
    write(pd.DataFrame(rows).to_csv(index=False))
    stream(*PLAIN, *ID)
    assert_same_answers(read(), answers_of(model, rows))
    assert_same_model(bs.load("m.bayes"), model)


def test_a_dot_leaves_out_the_id(stream):
    rows = [{name: row[name] for name in ("order", "x", "y")} for row in orders(30)]
    write(lines(events(rows)))
    stream("-f", "y ~ .", "--prior", "flat", *ID)
    found, expected = bs.load("m.bayes"), bs.Regression("y ~ x", prior="flat").learn(rows)
    assert_allclose(found.posterior.mean, expected.posterior.mean)


def test_an_id_is_a_label_however_it_is_written(stream):
    ids = [(7, "7"), ("8", 8.0), ("007", "007"), (2**63 + 1, 2**63 + 1), (2**63, 2**63)]
    rows = [{"order": first, "x": at} for at, (first, _) in enumerate(ids)]
    write(lines(rows + [{"order": last, "y": 3 * at} for at, (_, last) in enumerate(ids)]))
    stream("-f", "y ~ x", "--prior", "flat", *ID)
    assert_allclose(bs.load("m.bayes").posterior.mean, [0, 3], atol=1e-9)


def test_an_id_that_is_a_number_in_json_is_answered_as_one(stream):
    write(lines([{"order": 7, "x": 1}, {"x": 2}, {"order": 7, "y": 3}]))
    stream("-f", "y ~ x", *ID)
    assert [one["id"] for one in read()] == [7, None, 7]


def test_an_id_that_is_not_held_is_told_what_it_may_be(stream):
    early, late = zip(*map(split, orders(4)), strict=True)
    write(lines([early[0], late[3], late[0], late[0], *early[1:], late[1], late[2]]))
    said = stream(*PLAIN, *ID, "--hold", 2, "--rejects", "bad.jsonl")
    unknown, repeated, expired = (one["error"] for one in read("bad.jsonl"))
    assert unknown == "the id 'o3' is not held: its row has not been predicted."
    assert "its actual has come before" in repeated
    assert "dropped to stay within --hold" in expired
    assert "Holding 1 row, with 2 joined and 1 dropped" in said


def test_a_second_prediction_takes_the_first_one_s_place(stream):
    history = orders(20)
    twice = [{"order": "a", "x": x, "shop": "east"} for x in (1, 5)]
    write(lines([*history, *twice, {"order": "a"}, {"order": "a", "y": 20}]))
    stream(*PLAIN, *ID)
    *_, second, blank, actual = read()
    assert (actual["mean"], blank["mean"]) == (second["mean"], None)
    assert_same_model(bs.load("m.bayes"), MODELS["plain"]().learn([*history, twice[1] | {"y": 20}]))


def test_a_weight_comes_with_the_actual_or_else_with_its_row(stream):
    rows = [row | {"w": 1 + at % 3} for at, row in enumerate(orders(20))]
    early, late = map(list, zip(*map(split, rows), strict=True))
    rows[4]["w"] = late[4]["w"] = 7
    late[5]["w"] = early[5].pop("w")
    write(lines(early + late))
    stream(*PLAIN, *ID, "--weight", "w")
    assert_same_model(bs.load("m.bayes"), MODELS["plain"]().learn(rows, weight="w"))


def test_a_bad_actual_leaves_its_row_held(stream):
    early, late = split(orders(1)[0])
    write(lines([early, late | {"y": -1}, late]))
    stream("-f", "log(y) ~ x", *ID, "--rejects", "bad.jsonl")
    assert [one["row"] for one in read("bad.jsonl")] == [1]
    assert bs.load("m.bayes").rows == 1


def test_a_forecaster_holds_steps_ahead_without_moving_its_clock(stream):
    days = [
        {"order": f"{shop}{day}", "shop": shop, "day": day} for day in range(40) for shop in "ab"
    ]
    rows = [row | {"y": 50 + 9 * (row["shop"] == "a") + np.sin(at)} for at, row in enumerate(days)]
    sent = [*rows[:60], *days[60:66]]
    for at in range(60, 74):
        sent += [split(rows[at])[1], days[at + 6]]
    write(lines(sent))
    stream("-f", "y", "--forecaster", "--time", "day", "--every", 1, "--by", "shop", *ID)
    model = bs.PerKey(bs.Forecaster("y", time="day", every=1), "shop").learn(rows[:60])
    assert_same_answers(read()[60:], answers_of(model, sent[60:]))
    pd.testing.assert_frame_equal(bs.load("m.bayes").forecast(3), model.forecast(3))


def test_a_forecaster_refuses_an_actual_from_before_two_later_ones(stream):
    rows = [{"order": day, "day": day, "y": 50 + np.sin(day)} for day in range(13)]
    (first, late), (second, sooner) = split(rows[10]), split(rows[11])
    write(lines([*rows[:10], first, second, sooner, rows[12]]))
    options = ("-f", "y", "--forecaster", "--time", "day", *ID)
    stream(*options)
    append(lines([late]))
    assert "is not after" in stream(*options, status=2)
    assert bs.load("m.bayes").rows == 12


def test_a_dead_meter_is_left_out_and_a_lasting_change_is_taken_up(stream):
    table = pd.DataFrame(orders(900))
    is_east = table.shop == "east"
    dead, changed = table.index[is_east][100:110], table.index[is_east][200:]
    table.loc[dead, "y"] = -40
    table.loc[changed, "y"] += 40
    header, *rows = table.to_csv(index=False).splitlines(keepends=True)
    options = ("-f", "y ~ x", "--adaptive", "--by", "shop", "--alert", 1e-4, "--skip-alerts", 12)
    # The stream stops in the middle of the run, and the other shop's rows do not end it.
    write([header, *rows[: changed[7]]])
    stream(*options)
    append(rows[changed[7] :])
    stream(*options)
    answers = pd.DataFrame(read())
    errors = (answers["mean"] - table.y).abs()
    assert answers.alert[[*dead, *changed[:13]]].all()
    assert errors[table.index[is_east][110:200]].max() < 4
    assert errors[changed[-100:]].mean() < 1.5
    assert bs.load("m.bayes").rows == 900 - 10 - 12


def test_a_code_for_a_missing_reading_is_warned_of_only_if_it_is_learned(stream):
    rows = orders(300)
    rows[200]["y"] = -999
    write(lines(rows))
    assert "-999" not in stream(*PLAIN, "--alert", 1e-4, "--skip-alerts", 3)
    assert "-999" in stream(*PLAIN, "--alert", 1e-4, model="other.bayes", output="other.jsonl")


@pytest.mark.parametrize(
    "options",
    [
        ("--hold", 5),
        ("--skip-alerts", 3),
        ("--alert", 1),
        ("--id", "y"),
        ("--kafka-config", "in.csv"),
    ],
)
def test_options_that_make_no_sense_are_named(stream, options):
    write(lines(orders(3)))
    assert options[0] in stream(*PLAIN, *options, status=2)
    assert not Path("m.bayes").exists()


def test_kills_at_random_moments_lose_no_held_row_and_no_run(fork, stream):
    write(lines(events(orders(4000, faults=0.02), lateness=300)))
    options = (*PLAIN, *ID, *ALERTS, "--checkpoint-rows", 90)
    rng = random.Random(0)
    for _ in range(4):
        process = fork("--input", "in.csv", "--output", "out.jsonl", *options)
        before = count_lines()
        until(lambda: count_lines() > before + 200)  # noqa: B023
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.wait()
    assert count_lines() < 8000
    stream(*PLAIN, *ID, *ALERTS)
    stream(*PLAIN, *ID, *ALERTS, model="calm.bayes", output="calm.jsonl")
    assert_same_answers(read(), pd.DataFrame(read("calm.jsonl")), alert=0.02)
    assert_same_model(bs.load("m.bayes"), bs.load("calm.bayes"))
    assert os.listdir("m.bayes.held") == []  # noqa: PTH208


def test_a_crash_at_any_write_loses_no_held_row_and_no_run(stream):
    history, rows = orders(30, seed=1), events(orders(40, faults=0.2))
    MODELS["plain"]().learn(history).save("m.bayes")
    write(lines(rows))
    for last in itertools.count():
        try:
            with crashing(last):
                stream(*ID, *ALERTS, "--checkpoint-rows", 7)
            break
        except Crash:
            continue
    model = MODELS["plain"]().learn(history)
    assert_same_answers(read(), answers_of(model, rows, **RULES), alert=0.02)
    assert_same_model(bs.load("m.bayes"), model)


def test_an_actual_that_was_half_written_is_joined_again(stream):
    write("order,x,y\na,1,\na,,1")
    stream("-f", "y ~ 1 + x", *ID)
    append("5\nb,1,\n")
    stream(*ID)
    assert read()[-1]["mean"] == pytest.approx(15)
    assert bs.load("m.bayes").rows == 1


def test_held_rows_that_are_lost_or_another_model_s_are_reported(stream):
    write(lines([split(row)[0] for row in orders(5)]))
    stream(*PLAIN, *ID)
    (file,) = Path("m.bayes.held").iterdir()
    saved = Path("m.bayes").read_bytes()
    MODELS["plain"]().save("m.bayes")
    assert "another model predicted" in stream(*ID, output="other.jsonl", status=2)
    Path("m.bayes").write_bytes(saved)
    file.write_bytes(file.read_bytes()[:-9])
    assert "m.bayes.held" in stream(*ID, status=2)
    shutil.rmtree("m.bayes.held")
    said = stream(*ID)
    assert "is gone" in said
    assert "Holding 0 rows" in said


def test_without_the_options_an_answer_has_no_further_fields(stream):
    write(lines(orders(5)))
    stream(*PLAIN)
    assert list(read()[0]) == ["row", *FIELDS]
    assert not Path("m.bayes.held").exists()
