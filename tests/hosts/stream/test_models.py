"""What a stream says for each kind of model, and in each form that can be asked for."""

import numpy as np
import pandas as pd
import pytest
from hosts.orders import FIELDS, events, orders
from hosts.stream.samples import assert_streamed, lines, lines_of, read, table_of, write
from models.textbook.model import Textbook
from numpy.testing import assert_allclose

import bayestream as bs


def test_a_model_from_outside_the_package_is_made_and_resumed(stream):
    table = table_of(40)
    for rows in (15, 40):
        write(lines_of(table[:rows]))
        stream("-f", "y ~ x + shop", "--textbook", "--noise-std", 0.7)
    assert_streamed(table, Textbook("y ~ x + shop", noise_std=0.7))


@pytest.mark.parametrize("formula", ["y ~ s(x)", "y ~ x + (1 | shop)"])
def test_smooths_and_groups_are_streamed(stream, formula):
    table = table_of(60)
    write(lines_of(table))
    stream("-f", formula)
    assert_streamed(table, bs.Regression(formula))


def test_quantiles_are_given_on_the_original_scale_and_tails_do_not_depend_on_it(stream):
    rows = orders(50)
    write(lines(rows))
    stream("-f", "log(y) ~ x", "--original-scale", "--quantile", 0.9, "--alert", 0.1)
    found = pd.DataFrame(read(), dtype=float)[10:]
    logs = bs.Regression("log(y) ~ x").predict_then_learn(rows)
    below = logs.cdf(np.log([row["y"] for row in rows]))
    assert list(found) == ["row", *FIELDS, "q90", "tail", "alert"]
    assert_allclose(found["q90"], np.exp(logs.quantile(0.9)[10:]))
    assert_allclose(found["tail"], 2 * np.minimum(below, 1 - below)[10:])


def test_a_risk_comes_with_the_interval_of_the_risk_itself(stream):
    rows = [
        row | {"y": "yes" if row["y"] + at % 5 > 14 else "no"} for at, row in enumerate(orders(200))
    ]
    write(lines([*events(rows), {"order": "next", "x": 0.5}]))
    stream("-f", "y ~ x", "--likelihood", "bernoulli", "--id", "order", "--alert", 0.05)
    *_, actual, last = read()
    risk = bs.GLM("y ~ x", likelihood="bernoulli").learn(rows).predict([{"x": 0.5}], noise=False)
    assert_allclose([last[name] for name in FIELDS], risk.table().iloc[0], atol=0.02)
    is_yes = next(row["y"] == "yes" for row in rows if row["order"] == actual["id"])
    chance = actual["mean"] if is_yes else 1 - actual["mean"]
    assert actual["tail"] == pytest.approx(min(2 * chance, 1), rel=1e-4)


def test_noise_that_changes_is_streamed(stream):
    table = table_of(80)
    write(lines_of(table))
    stream("-f", "y ~ x", "--likelihood", "normal", "--noise", "~ shop")
    assert_streamed(table, bs.GLM("y ~ x", likelihood="normal", noise="~ shop"))


def test_a_forecaster_says_each_step_from_those_before_it(stream):
    table = pd.DataFrame({"day": range(40), "y": 50 + np.sin(np.arange(40)).round(3)})
    for rows in (25, 40):
        write(lines_of(table[:rows]))
        stream("-f", "y", "--forecaster", "--time", "day", "--every", 1)
    model = bs.Forecaster("y", time="day", every=1)
    expected = model.predict_then_learn(table).table()
    assert_allclose(pd.DataFrame(read(), dtype=float)[FIELDS][5:], expected[5:])
    pd.testing.assert_frame_equal(bs.load("m.bayes").forecast(3), model.forecast(3))


def test_a_mistyped_label_and_a_missing_input_are_each_named_once(stream):
    bs.Regression("y ~ x + shop").learn(table_of(40)).save("m.bayes")
    write(lines([{"x": 1, "shop": "North", "y": None}, {"x": None, "shop": None, "y": 1}] * 3))
    said = stream("--checkpoint-rows", 2)
    assert said.count("'North'") == said.count("no value in 'x'") == 1
    assert "--missing indicate" in said
