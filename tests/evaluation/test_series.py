"""Which series need attention: `by_series`, the table of forecasts, and their report."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from browser import CLIPPED, DESK, PHONE, browser_page
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._evaluation import backtest

BACK_TEST = ("--forecaster", "--time", "month", "--by", "city", "--horizon", 3)


def cities(count=36, months=48):
    """Seasonal series of many sizes. The last in the alphabet is the noisiest."""
    rng, steps = np.random.default_rng(0), np.arange(months)
    parts = []
    for number in range(count):
        noise = rng.normal(0, 0.25 if number == count - 1 else 0.03, months)
        y = 10.0 ** (2 + number % 3) * np.exp(0.3 * np.sin(steps * np.pi / 6) + noise)
        times = pd.date_range("2020-01-01", periods=months, freq="MS")
        parts.append(pd.DataFrame({"city": f"city {number:02}", "month": times, "y": y.round(1)}))
    return pd.concat(parts, ignore_index=True)


def back_test(table, formula="y", key="city", time="month"):
    return bs.evaluate(bs.PerKey(bs.Forecaster(formula, time=time), key), table, horizon=3)


@pytest.fixture(scope="module")
def one_page():
    with browser_page() as page:
        yield page


@pytest.fixture
def report(evaluate, one_page):
    """Run the command, and open its report."""

    def run(table, *options, size=DESK):
        one_page.said = evaluate(table, *options, "--report", "r.html")
        one_page.set_viewport_size(size)
        one_page.goto(Path("r.html").resolve().as_uri())
        return one_page

    return run


def test_each_series_has_the_scores_of_its_own_forecasts():
    table = cities(4).sample(frac=1, random_state=0)
    result = back_test(table)
    forecasts, found = result.table(0.8), result.by_series(0.8)
    assert list(forecasts) == [
        *("city", "origin", "lead", "month", "outcome", "mean", "std", "lower", "upper")
    ]
    assert_allclose(forecasts.outcome, forecasts.merge(table, how="left").y)
    assert (
        (forecasts.month.dt.month - forecasts.origin.dt.month)
        .mod(12)
        .equals(forecasts.lead.astype("int32"))
    )
    errors, city = forecasts["mean"] - forecasts.outcome, forecasts.city
    size = forecasts.outcome.groupby(city).sum()
    expected = {
        "wape": errors.abs().groupby(city).sum() / size,
        "bias": errors.groupby(city).sum() / size,
        "coverage": forecasts.outcome.between(forecasts.lower, forecasts.upper)
        .groupby(city)
        .mean(),
        "crps": result.by(table.city).crps,
    }
    for name, column in expected.items():
        assert_allclose(found[name], column[found.index])
    assert list(found) == ["rows", "wape", "bias", "crps", "baseline_crps", "coverage"]
    assert found.index[0] == "city 03"
    assert found.wape.is_monotonic_decreasing


def test_keys_keep_their_types_and_their_names():
    table = cities(3).assign(origin=lambda rows: rows.city.str[-1].astype(int), shop="10")
    table["month"] = table.month.dt.tz_localize("Asia/Tokyo")
    result = back_test(table, key=["origin", "shop"])
    assert result.by_series().index[0] == (2, "10")
    forecasts = result.table()
    assert list(forecasts)[:4] == ["origin", "shop", "origin_", "lead"]
    assert len(forecasts.merge(table)) == len(forecasts)
    assert set(forecasts.month.dt.day) == {1}


def test_wape_is_of_the_raw_target_and_undefined_without_one():
    table = cities(3)
    plain, logged = (back_test(table, formula).by_series() for formula in ("y", "log(y)"))
    assert_allclose(logged.wape, plain.wape[logged.index], rtol=0.4)
    table.loc[table.city == "city 00", "y"] = 0
    assert np.isnan(back_test(table).by_series().wape.iloc[-1])
    with pytest.raises(bs.Error, match="needs a back-test"):
        bs.evaluate(bs.Regression("y ~ 1"), table).table()


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_the_command_writes_every_forecast(evaluate, name):
    table = cities(3)
    evaluate(table, "-f", "y", *BACK_TEST, "-o", name)
    written = pd.read_csv(name) if name.endswith("csv") else pd.read_parquet(name)
    expected = back_test(table).table()
    assert list(written) == list(expected)
    assert list(written.origin.astype(str)) == list(expected.origin.dt.strftime("%Y-%m-%d"))
    assert_allclose(written.upper, expected.upper, rtol=1e-6)
    assert "--horizon" in evaluate(table, "-f", "y ~ 1", "-o", name, status=2).stderr


def test_the_worst_series_come_first_beside_seasonal_naive(report):
    page = report(cities(), "-f", "y", *BACK_TEST, "--split", "city")
    titles, first = (page.locator(".series tr").nth(at).inner_text() for at in (0, 1))
    assert "Seasonal naive's CRPS" in titles
    assert first.startswith("city 35")
    assert "'city 35'" in page.inner_text(".largest_errors.fault")
    assert "30 of 36" in page.inner_text(".series")
    assert page.locator(".split, .sound").count() == 0
    for text in (page.inner_text("header"), page.said.stdout):
        assert all(fact in text for fact in ("36 series", "'1mo'", "seasons=[12]"))
        assert "0 keys" not in text


def test_a_series_of_noise_is_named_though_others_have_a_larger_wape(report):
    table = cities(8)
    rows = table.city == "city 04"
    table.loc[rows, "y"] = np.random.default_rng(1).normal(1000, 30, rows.sum())
    page = report(table, "-f", "y", *BACK_TEST)
    assert "'city 04'" in page.inner_text(".no_pattern.fault")
    assert page.locator(".sound").count() == 0


def test_series_that_lose_to_seasonal_naive_are_named(report):
    table = cities(4)
    rows = table.city == "city 01"
    table.loc[rows, "y"] = np.tile(np.random.default_rng(1).uniform(50, 150, 12), 4)
    assert "'city 01'" in report(table, "-f", "y", *BACK_TEST).inner_text(".series_behind_baseline")


def test_leads_that_lose_to_seasonal_naive_are_named(report, monkeypatch):
    def sharp_at_lead_two(panel, lasts, rows, period):
        return np.where(rows - lasts == 2, 0.0, 1e6)

    monkeypatch.setattr(backtest, "_seasonal_naive_crps", sharp_at_lead_two)
    page = report(cities(2), "-f", "y", *BACK_TEST)
    assert "did better at lead 2." in page.inner_text(".leads_behind_baseline.fault")


def test_a_back_test_says_that_it_knew_the_inputs(report):
    table = cities(2).assign(heat=np.random.default_rng(0).normal(size=96))
    page = report(table, "-f", "y ~ heat", *BACK_TEST)
    assert "true values of heat" in page.inner_text(".notes")
    assert "true values of heat" in page.said.stderr


def test_risks_that_are_worse_than_one_for_all_are_named(report):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1500, 4)), columns=list("abcd"))
    table["y"] = rng.integers(2, size=1500)
    page = report(table, "-f", "y ~ .", "--likelihood", "bernoulli", "--warm-up", 100)
    assert "One risk for every row" in page.inner_text(".behind_baseline.fault")
    assert page.locator(".sound").count() == 0


def test_the_page_gives_the_scale_the_weights_and_the_warm_up(report, make_table):
    table = make_table(300).assign(y=lambda rows: np.exp(rows.y))
    page = report(table, "-f", "log(y) ~ x", "--weight", "count", "--warm-up", 25)
    notes = page.inner_text(".notes")
    assert all(fact in notes for fact in ("of log(y)", "by its count", "25 rows"))
    assert "tests predictions, not effects" in page.inner_text(".sound")


@pytest.mark.parametrize("column", ["shop  name", "owner's $hop"])
def test_advice_runs_when_it_is_pasted(report, evaluate, make_table, column):
    table = make_table(600).rename(columns={"shop": column})
    table["y"] += 4 * table.noise * (table[column] == "south")
    page = report(table, "-f", "y ~ x", "--split", column)
    options = page.locator(".uneven pre").all_inner_texts()
    assert len(options) == 3
    for option in options:
        assert f"    {option}\n" in page.said.stdout
        evaluate(table, "-f", "y ~ x", *shlex.split(option))


def test_large_values_are_whole_and_readable_on_a_phone(report, make_table):
    table = make_table(400).assign(y=lambda rows: 3.7e7 * rows.y)
    page = report(table, "-f", "y ~ x", "--split", "shop", size=PHONE)
    assert page.evaluate(CLIPPED) == []
    assert not re.search(r"\de[+-]?\d", page.locator("main").text_content())
    for chart in page.locator("svg:visible").all():
        box = chart.bounding_box()
        assert box["x"] + box["width"] <= PHONE["width"]
    heights = "texts => texts.map(text => text.getBoundingClientRect().height)"
    assert min(page.locator("svg:visible text").evaluate_all(heights)) > 8


def test_a_horizon_of_one_has_one_tick(report):
    table = cities(3).assign(y=lambda rows: 3.7e5 * rows.y)
    page = report(table, "-f", "y", *BACK_TEST[:-1], 1, size=PHONE)
    assert page.locator(".leads svg").first.locator("text").all_text_contents().count("1") == 1
    assert "1 step ahead" in page.inner_text("header")
    assert page.evaluate(CLIPPED) == []


@pytest.mark.parametrize("target", ["log(y + 1)", "sqrt(y / 2)"])
def test_a_target_that_cannot_be_undone_has_the_wape_of_its_own_scale(evaluate, target):
    result = back_test(table := cities(2), target)
    forecasts = result.table()
    errors, city = (forecasts["mean"] - forecasts.outcome).abs(), forecasts.city
    wape = errors.groupby(city).sum() / forecasts.outcome.groupby(city).sum()
    assert_allclose(result.by_series().wape.sort_index(), wape)
    assert list(result.by_lead().index) == [1, 2, 3]
    assert "not of y itself." in evaluate(table, "-f", target, *BACK_TEST).output


def test_formulas_are_compared_on_steps_that_have_no_row(evaluate):
    table = cities(2).query("month.dt.month not in [3, 4]")
    options = (*BACK_TEST, "--absent", "zero", "--json")
    alone = evaluate(table, "-f", "y", *options)
    first, second = evaluate(table, "-f", "y", "-f", "y ~ 1", *options)
    assert first["scored"] == second["scored"] == alone["scored"]
    assert first["crps"] == pytest.approx(alone["crps"])
