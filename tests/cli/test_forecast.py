"""`bayestream forecast`."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._cli import forecast as command

SERIES = ["--time", "month", "--by", "shop", "--by", "item"]


@pytest.fixture
def table(tmp_path):
    """Three series in no order, also saved whole and in two periods."""
    rng, months = np.random.default_rng(0), pd.date_range("2020-01-31", periods=40, freq="ME")
    keys = [("north", "007"), ("north", "tea"), ("south", "tea")]
    rows = pd.DataFrame([(*key, month) for key in keys for month in months])
    rows = rows.set_axis(["shop", "item", "month"], axis=1).sample(frac=1, random_state=0)
    rows["price"] = rng.uniform(1, 3, len(rows)).round(2)
    rows["sales"] = (rng.normal(60, 2, len(rows)) - 5 * rows.price).round(1)
    is_early = rows.month < "2022-07"
    for name, part in {"all": rows, "early": rows[is_early], "late": rows[~is_early]}.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    return rows


def new(formula="sales", **settings):
    return bs.PerKey(bs.Forecaster(formula, time="month", **settings), ["shop", "item"])


def read(result):
    return pd.read_csv(io.StringIO(result.stdout), dtype={"item": str}, parse_dates=["month"])


@pytest.mark.parametrize("slice_rows", [7, 250_000])
def test_the_table_is_the_librarys(run, table, monkeypatch, slice_rows):
    monkeypatch.setattr(command, "_SLICE_ROWS", slice_rows)
    choices = ["--horizon", 5, "--level", 0.8, "--quantile", 0.975, "--seasons", "6", "--floor", 9]
    found = read(run("forecast", "all.csv", "-f", "sales", *SERIES, *choices))
    expected = new(seasons=[6], floor=9).learn(table).forecast(5, 0.8, quantiles=[0.975])
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_a_saved_model_goes_on_as_if_it_had_never_stopped(run, table):
    whole = run("forecast", "all.csv", "-f", "sales", *SERIES, "--horizon", 2).stdout
    run("forecast", "early.csv", "-f", "sales", *SERIES, "--horizon", 2, "--save", "m.bayes")
    result = run("forecast", "--from", "m.bayes", "late.csv", "--horizon", 2)
    assert result.stdout == whole
    assert "m.bayes is unchanged" in result.stderr
    run("forecast", "--from", "m.bayes", "late.csv", "--horizon", 2, "--save", "m.bayes")
    assert run("forecast", "--from", "m.bayes", "--horizon", 2).stdout == whole


def test_inputs_come_from_a_file_of_the_future(run, table):
    arguments = ["forecast", "early.csv", "-f", "sales ~ price", *SERIES]
    assert "--future FILE" in run(*arguments, "--horizon", 2, status=2).stderr
    is_early = table.month < "2022-07"
    expected = new("sales ~ price").learn(table[is_early]).predict(table[~is_early]).mean
    assert_allclose(read(run(*arguments, "--future", "late.csv"))["mean"], expected)


def test_a_series_that_was_never_seen_is_reported(run, table):
    Path("next.csv").write_text("shop,item,month\neast,tea,2024-01-31\nnorth,tea,2024-01-31\n")
    result = run("forecast", "all.csv", "-f", "sales", *SERIES, "--future", "next.csv")
    assert read(result)["mean"].isna().tolist() == [True, False]
    assert "No forecast for 1 row of series" in result.stderr


def test_an_error_names_the_file_and_row_and_nothing_is_written(run, table, monkeypatch):
    monkeypatch.setattr(command, "_SLICE_ROWS", 7)
    Path("more.csv").write_text("shop,item,month,sales\nsouth,tea,2021-01-31,3\n")
    files = ["-o", "out.csv", "--save", "m.bayes", "--horizon", 1]
    result = run("forecast", "all.csv", "more.csv", "-f", "sales", *SERIES, *files, status=2)
    assert "more.csv, row 2" in result.stderr
    assert "2021-01-31 is repeated" in result.stderr
    assert not {"out.csv", "m.bayes"} & {file.name for file in Path().iterdir()}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "either --horizon"),
        (["--horizon", 1, "--plot", "fan.txt"], ".png"),
        (["--horizon", 1, "-o", "all.csv"], "all.csv"),
        (["--horizon", 1, "-o", "a.csv", "--save", "a.csv"], "a file of their own"),
        (["--horizon", 5000], "the limit for 3 series is 1,200"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(run, table, more, message):
    assert message in run("forecast", "all.csv", "-f", "sales", *SERIES, *more, status=2).stderr


def test_a_pipe_of_numbered_rows_gives_a_picture_and_a_parquet_file(run):
    rows = "year,y\n" + "".join(f"{2000 + at},{10 + at + at % 3}\n" for at in range(12))
    files = ["--plot", "fan.png", "-o", "out.parquet"]
    run("forecast", "-", "-f", "y", "--time", "year", "--horizon", 2, *files, piped=rows)
    assert pd.read_parquet("out.parquet").year.tolist() == [2012, 2013]
    assert Path("fan.png").read_bytes().startswith(b"\x89PNG")


def test_show_gives_the_effect_of_an_input(run, table):
    rng, times = np.random.default_rng(0), pd.date_range("2024", periods=120)
    offer = 1 * (rng.random(120) < 0.3)
    rows = {"t": times, "offer": offer, "y": rng.normal(100 + 50 * offer, 2)}
    bs.Forecaster("y ~ offer", time="t").learn(rows).save("m.bayes")
    asked = ["show", "m.bayes", "--difference", "offer=1", "offer=0"]
    found = json.loads(run(*asked, "--relative", "--json").stdout)
    assert found["mean"] == pytest.approx(0.5, abs=0.03)
    assert "forgets" in run(*asked, "--anytime", status=2).stderr
    assert "leave out --over" in run(*asked, "--over", "all.csv", status=2).stderr


def test_a_target_with_a_space_needs_no_backticks(run, table):
    table.rename(columns={"sales": "Total Sales"}).to_csv("spaced.csv", index=False)
    found = run("forecast", "spaced.csv", "-f", "Total Sales", *SERIES, "--horizon", 2)
    assert found.stdout == run("forecast", "all.csv", "-f", "sales", *SERIES, "--horizon", 2).stdout


def test_a_count_of_rows_is_told_the_way(run, table):
    command = "forecast", "all.csv", "--time", "month", "--horizon", 1, "--combine", "count"
    assert "I(units > 0)" in run(*command, status=2).stderr
