"""`bayestream forecast` on files as they are exported, and its totals."""

import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._cli import forecast as command

UNTIDY = Path(__file__).parent.parent / "tables" / "untidy"
SERIES = ["-f", "y", "--time", "month", "--by", "shop", "--horizon", 2]


def read(result):
    return pd.read_csv(io.StringIO(result.stdout))


@pytest.fixture
def table(tmp_path):
    months = pd.date_range("2020-01-01", periods=30, freq="MS").strftime("%Y-%m-%d")
    rows = pd.MultiIndex.from_product([["a", "b", "c"], months], names=["shop", "month"])
    rows = rows.to_frame(index=False)
    rows["y"] = np.random.default_rng(0).normal(100, 5, len(rows)).round(1)
    rows.to_csv(tmp_path / "long.csv", index=False)
    return rows


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
@pytest.mark.parametrize("across", ["month", "shop"])
def test_a_wide_table_is_read_as_the_long_one(run, table, across, suffix):
    down = "shop" if across == "month" else "month"
    wide = table.pivot(index=down, columns=across, values="y")
    if across == "shop":
        wide["Total"] = wide.sum(axis=1)
    wide.loc["Total"] = wide.sum()
    wide = wide.reset_index().assign(note="checked")
    getattr(wide, f"to_{suffix.replace('xlsx', 'excel')}")(f"wide.{suffix}", index=False)
    assert "--wide" in run("forecast", f"wide.{suffix}", *SERIES, status=2).stderr
    found = run("forecast", f"wide.{suffix}", *SERIES, "--wide")
    assert found.stdout == run("forecast", "long.csv", *SERIES).stdout
    scored = (["long.csv"], [f"wide.{suffix}", "--wide"])
    long, wide = (
        run("evaluate", *file, *SERIES, "--forecaster", "--json").stdout for file in scored
    )
    assert json.loads(long)["crps"] == json.loads(wide)["crps"]


def test_a_wide_table_counts_every_column_that_it_leaves_out(run):
    Path("w.csv").write_text("shop,2024-01,2024-02,2024-03,a,b,c,d,e,f,g\nx,1,2,3,1,1,1,1,1,1,1\n")
    assert "'e' and 2 more" in run("forecast", "w.csv", *SERIES, "--wide").stderr


def test_a_wide_table_names_a_heading_that_is_no_date_and_a_cell_that_is_no_number(run):
    Path("w.csv").write_text("shop,2024-01,2024-02,Marhc,2024-04\na,1,2,3,4\nb,5,six,7,8\n")
    said = run("forecast", "w.csv", *SERIES, "--wide", status=2).stderr
    assert "left out the column 'Marhc'" in said
    assert "row 3" in said
    assert "'six'" in said


def test_an_empty_cell_of_a_pivot_table_is_an_absent_step(run):
    Path("w.csv").write_text("shop,2021,2022,2023,2024\na,4,,4,\nb,1,1,1,1\n")
    Path("l.csv").write_text("shop,2021,2022,2023,2024\na,4,0,4,0\nb,1,1,1,1\n")
    found = run("forecast", "w.csv", *SERIES, "--wide", "--absent", "zero")
    assert found.stdout == run("forecast", "l.csv", *SERIES, "--wide").stdout


@pytest.mark.parametrize("spelling", ["%Y-%m-%dT%H:%M:%S%z", "%d %b %Y %H:%M %Z"])
def test_times_are_written_with_their_own_offsets(run, spelling):
    months = pd.date_range("2022-01-01", periods=28, freq="MS", tz="Europe/Berlin")
    pd.DataFrame({"t": months[:24].strftime(spelling), "y": range(24)}).to_csv("in.csv")
    found = read(run("forecast", "in.csv", "-f", "y", "--time", "t", "--horizon", 4))
    assert list(found.t) == list(months[24:].strftime("%Y-%m-%d %H:%M:%S%z"))


def test_orders_are_summed_by_their_own_days_in_summer_and_winter(run):
    times = pd.date_range("2024-02-20 00:30", periods=24 * 40 - 1, freq="h", tz="America/Denver")
    orders = pd.DataFrame({"t": times, "y": times.day_of_year * (times.hour == 23) + 1})
    orders.to_csv("in.csv")
    days = orders.resample("D", on="t").y.sum().reset_index()
    options = ["--every", "1d", "--combine", "sum", "--horizon", 2, "--plot", "fan.png"]
    found = read(run("forecast", "in.csv", "-f", "y", "--time", "t", *options))
    assert_allclose(found["mean"], bs.Forecaster("y", time="t").learn(days).forecast(2)["mean"])
    assert found.t[0] == "2024-03-31 00:00:00-0600"


@pytest.mark.parametrize(
    ("name", "options", "next_time"),
    [
        ("week-53.csv", "-f ILITOTAL --time YEAR+WEEK", "2015-03-15"),
        ("mixed-periods.csv", "-f '`Invented index`' --time Title", "2025-01-01"),
        ("footer-and-contents.xlsx", "-f Northland --time 'GEO (Labels)'", "2025-01-01"),
        ("serial.csv", "-f y --time day", "2024-02-10"),
    ],
)
def test_the_advice_for_an_untidy_file_works_as_printed(run, name, options, next_time):
    Path("serial.csv").write_text("day,y\n" + "".join(f"{45292 + at},{at}\n" for at in range(40)))
    arguments = ["forecast", name if name == "serial.csv" else UNTIDY / name, "--horizon", 1]
    arguments += shlex.split(options)
    said = run(*arguments, status=0 if name == "serial.csv" else 2).stderr
    advice = re.search(r"give (--[\w-]+ [^\s.]+)", said)[1]
    assert read(run(*arguments, *advice.split())).iloc[0, 0] == next_time


def test_the_advice_for_an_empty_column_works_as_printed(run):
    Path("in.csv").write_text("y,x,my note\n1,1,\n2,3,\n4,4,\n")
    advice = re.search(
        "Leave it out: (.*)\\.", run("fit", "in.csv", "-f", "y ~ .", status=2).stderr
    )
    assert json.loads(run("fit", "in.csv", *shlex.split(advice[1]), "--json").stdout)["rows"] == 3


def test_keys_of_a_sheet_are_numbers_only_if_nothing_is_lost(run, table):
    for labels, written in ((["9", "10", "11"], 9), (["09", "10", "11"], "09")):
        table.assign(shop=table.shop.map(dict(zip("abc", labels, strict=True)))).to_csv("in.csv")
        run("forecast", "in.csv", *SERIES, "-o", "out.jsonl")
        assert json.loads(Path("out.jsonl").read_text().splitlines()[0])["shop"] == written
    table.assign(shop=table.shop.map({"a": "9", "b": "10", "c": "11"})).to_parquet("in.parquet")
    run("forecast", "in.parquet", *SERIES, "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").shop[0] == "9"


@pytest.mark.parametrize("slice_rows", [3, 1000])
def test_totals_add_up_on_the_same_dates_at_each_level(run, table, monkeypatch, slice_rows):
    monkeypatch.setattr(command, "_SLICE_ROWS", slice_rows)
    table = table.assign(area=np.where(table.shop == "c", 2, 1)).drop(index=[28, 29])
    table.to_csv("in.csv")
    levels = ["--by", "area", "--total", "area", "--total", "all"]
    found = read(run("forecast", "in.csv", *SERIES, *levels)).astype({"area": str})
    found = found.set_index(["shop", "area", "month"])
    model = bs.PerKey(bs.Forecaster("y", time="month"), ["shop", "area"]).learn(table)
    future = model.future(2, origin="latest")
    for rows, by in ((slice(6, 10), ["area", "month"]), (slice(10, 12), ["month"])):
        expected = model.predict(future).total(by=future[by]).table()
        assert_allclose(found[rows]["mean"], expected["mean"])
        assert_allclose(found[rows]["std"], expected["std"], rtol=0.1)
    assert list(found.index[[6, 11]]) == [
        ("(all)", "1", "2022-07-01"),
        ("(all)", "(all)", "2022-08-01"),
    ]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--total", "shpo"], "Did you mean 'shop'"),
        (["--total", "shop"], "add up nothing"),
        (["--total", "all", "--origin", "own"], "same dates"),
        (["--total", "all", "-f", "log(y)"], "Forecast y itself"),
        (["--keep-rows", "9-4"], "17:40"),
    ],
)
def test_options_that_cannot_be_met_say_why(run, table, more, message):
    assert message in run("forecast", "long.csv", *SERIES, *more, status=2).stderr


def test_a_stream_treats_late_rows_alike_wherever_its_blocks_end(run):
    days = list(pd.date_range("2024-01-01", periods=90).astype(str))
    for first, second in ((3, 4), (50, 51), (60, 63), (70, 80)):
        days[first], days[second] = days[second], days[first]
    rows = [{"k": key, "t": day, "y": 50 + at % 7} for at, day in enumerate(days) for key in "ab"]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    options = ["-f", "y", "--forecaster", "--time", "t", "--by", "k", "--every", "1d"]
    results = set()
    for size in (1, 7, 1000):
        files = ["--input", "in.jsonl", "--output", f"{size}.out", "--rejects", f"{size}.bad"]
        said = run("stream", f"{size}.bayes", *options, *files, "--checkpoint-rows", size).stderr
        forecast = bs.load(f"{size}.bayes").forecast(1)
        results.add(
            (Path(f"{size}.out").read_text(), Path(f"{size}.bad").read_text(), forecast.to_csv())
        )
        assert "For 'a', the row whose 't' is 2024-03-21 is left out" in said
    assert len(results) == 1
    assert (
        "--combine"
        in run("stream", "c.bayes", *options, "--combine", "sum", piped="", status=2).stderr
    )
