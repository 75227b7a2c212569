"""Ordinary business series: peaks that recur, closures, slow sellers, refunds and bounds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs


def forecaster(times, y, formula="y", **settings):
    return bs.Forecaster(formula, time="t", **settings).learn({"t": times, "y": y})


def ahead(times, expected, steps, noise=0.05, formula="y", seed=1):
    """The prediction of the last steps of noisy sales, and what was expected in them."""
    sold = np.rint(expected * np.random.default_rng(seed).lognormal(0, noise, len(times)))
    model = forecaster(times[:-steps], sold[:-steps], formula)
    return model.predict({"t": times[-steps:]}), np.asarray(expected[-steps:], dtype=float)


def holds(prediction, y, level=0.95):
    lower, upper = prediction.interval(level)
    return (lower <= y) & (y <= upper)


@pytest.mark.parametrize("factor", [0.1, 2, 4, 10, 50])
@pytest.mark.parametrize(
    ("months", "first"), [((12,), "2020-02"), ((11, 12), "2020-06"), ((7,), "2020-03")]
)
def test_a_month_that_stood_out_three_times_does_again(factor, months, first):
    times = pd.date_range(first, periods=48, freq="MS")
    prediction, expected = ahead(times, np.where(times.month.isin(months), factor, 1) * 300, 12)
    assert_allclose(prediction.quantile(0.5), expected, rtol=0.15, atol=5)


def test_the_week_that_holds_a_date_peaks_each_year():
    times = pd.date_range("2016-01-03", "2023-12-31", freq="W-SUN")
    is_peak = (times.month == 12) & (times.day >= 15) & (times.day <= 21)
    prediction, expected = ahead(times, np.where(is_peak, 2400, 800), 6)
    assert_allclose(prediction.quantile(0.5), expected, rtol=0.2)
    assert holds(prediction, expected).all()


@pytest.mark.parametrize(
    ("start", "is_special", "factor"),
    [
        ("2020", lambda t: (t.month == 12) & (t.day >= 19) & (t.day <= 23), 3),
        ("2020", lambda t: (t.month == 12) & (t.day == 25), 0),
        ("2023", lambda t: t.day == 1, 3),
        ("2023", lambda t: t.day == 25, 1.3),
        ("2023", lambda t: t.is_month_end, 2),
        ("2023", lambda t: t.days_in_month - t.day == 1, 2),
    ],
    ids=["before Christmas", "shut at Christmas", "first", "payday", "last", "second last"],
)
def test_a_date_has_its_own_effect(start, is_special, factor):
    times = pd.date_range(start, "2025-03-05")
    usual = np.where(times.day_of_week == 5, 360, 300)
    prediction, expected = ahead(times, usual * np.where(is_special(times), factor, 1), 100)
    assert_allclose(prediction.quantile(0.5), expected, rtol=0.12, atol=15)


@pytest.mark.parametrize("day", ["2021-12-08", "2023-12-08", "2024-11-08"])
def test_a_spike_that_came_once_does_not_return(day):
    times = pd.date_range("2021", "2024-12-20")
    prediction, _ = ahead(times, np.where(times == day, 3000, 300), 30)
    assert_allclose(prediction.mean, 300, rtol=0.05)


def test_spikes_on_random_days_give_no_date_an_effect():
    times, rng = pd.date_range("2020", "2024-12-31"), np.random.default_rng(0)
    prediction, _ = ahead(times, np.where(rng.random(len(times)) < 0.04, 900, 300), 365)
    assert np.mean(prediction.quantile(0.5) > 375) < 0.01


def test_a_peak_that_has_ended_is_forgotten():
    times = pd.date_range("2022", "2024-06-30")
    prediction, _ = ahead(times, np.where((times.day == 1) & (times < "2024"), 900, 300), 40)
    assert_allclose(prediction.mean, 300, rtol=0.08)


def test_a_month_counts_its_days():
    times = pd.date_range("2021-01", "2024-04", freq="MS")
    sold = np.random.default_rng(0).poisson(2000 * times.days_in_month)
    prediction = forecaster(times[:36], sold[:36]).predict({"t": times[36:]})
    assert_allclose(prediction.mean, 2000 * times.days_in_month[36:], rtol=0.006)
    assert holds(prediction, 2000 * times.days_in_month[36:]).all()


@pytest.mark.parametrize("step", ["h", "D", "W", "MS"])
@pytest.mark.parametrize("rate", [0.6, 30])
def test_a_running_total_goes_on_rising(step, rate):
    total = np.random.default_rng(0).poisson(rate, 150).cumsum()
    forecast = forecaster(pd.date_range("2000", periods=150, freq=step), total).forecast(30)
    assert (forecast.lower >= total[-1]).all()
    assert forecast["mean"].iloc[-1] - total[-1] == pytest.approx(30 * rate, rel=0.35)


@pytest.mark.parametrize("step", ["D", "W", "MS"])
def test_a_part_that_still_sells_has_a_reorder_point(step):
    sold = [
        6,
        8,
        5,
        6,
        3,
        4,
        2,
        3,
        1,
        2,
        2,
        0,
        3,
        1,
        0,
        2,
        1,
        0,
        1,
        0,
        2,
        0,
        0,
        1,
        1,
        0,
        2,
        0,
        0,
        0,
    ]
    model = forecaster(pd.date_range("2020", periods=len(sold), freq=step), sold)
    assert 3 <= model.predict(model.future(3)).total().quantile(0.95)[0] <= 12


@pytest.mark.parametrize("is_whole", [True, False])
@pytest.mark.parametrize("chance", [0.05, 0.3, 0.6])
def test_closures_at_random_are_a_chance_of_zero(chance, is_whole):
    rng = np.random.default_rng(4)
    y = rng.normal(1000, 40, 900).round(0 if is_whole else 2) * (rng.random(900) > chance)
    rows = {"t": pd.date_range("2021", periods=900), "y": y}
    prediction = bs.Forecaster("y", time="t").predict_then_learn(rows)
    assert holds(prediction, y)[150:].mean() > 0.94
    assert prediction.cdf(0)[150:].mean() == pytest.approx(chance, abs=0.05)
    assert np.median(prediction.quantile(0.99)[150:]) < 1150


def test_a_hurdle_is_one_coherent_distribution():
    rng = np.random.default_rng(0)
    model = forecaster(
        pd.date_range("2021", periods=300), rng.poisson(60, 300) * (rng.random(300) > 0.3)
    )
    prediction, counts = model.predict(model.future(3)), np.arange(300)[:, None]
    masses = np.exp(prediction.logpdf(counts))
    assert_allclose(masses.cumsum(axis=0), prediction.cdf(counts), atol=1e-6)
    assert_allclose((masses * counts).sum(axis=0), prediction.mean, rtol=0.01)
    draws = prediction.sample(4000, seed=0)
    assert_allclose(draws.std(axis=0), prediction.std, rtol=0.05)
    assert_allclose((draws == 0).mean(axis=0), prediction.cdf(0), atol=0.03)


@pytest.mark.parametrize("start", ["2023-01-01", "2023-01-04"])
def test_a_shop_that_is_shut_on_sundays_sells_nothing_then(start):
    times = pd.date_range(start, periods=120)
    prediction, expected = ahead(times, np.where(times.day_of_week == 6, 0, 400), 7, 0.1)
    assert_allclose(prediction.mean, expected, rtol=0.08, atol=4)
    assert (prediction.quantile(0.95)[expected == 0] == 0).all()
    assert (prediction.quantile(0.025)[expected > 0] > 280).all()


@pytest.mark.parametrize("flag", ["is_open", "is_shut"])
def test_a_flag_says_when_a_shop_is_shut(flag):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"t": pd.date_range("2023", periods=202), "is_open": rng.random(202) > 0.1}
    )
    table.loc[200:, "is_open"] = [True, False]
    table = table.assign(is_shut=~table.is_open, y=rng.poisson(300, 202) * table.is_open)
    model = bs.Forecaster(f"y ~ {flag}", time="t").learn(table[:200])
    assert_allclose(model.predict(table[200:]).mean, [300, 0], atol=8)
    assert_allclose(model.explain(table[200:]).closed, [0, -300], atol=25)


@pytest.mark.parametrize(
    ("rows", "values"),
    [(slice(80, 81), -1e9), (slice(80, 82), -1e9), (slice(80, 81), 1e12), (slice(80), 1e6)],
)
@pytest.mark.parametrize("step", ["h", "D", "W"])
def test_the_band_recovers_from_wild_values_and_from_a_collapse(step, rows, values):
    y = np.random.default_rng(2).normal(100, 5, 180)
    y[rows] *= values / 100
    forecast = forecaster(pd.date_range("2020", periods=180, freq=step), y).forecast(1)
    assert 80 < forecast.lower[0] < 95
    assert 105 < forecast.upper[0] < 120


@pytest.mark.parametrize("row", [0, 20, 299])
def test_a_refund_leaves_the_floor_but_frequent_ones_do_not(row):
    times, sold = pd.date_range("2022", periods=300), np.random.default_rng(0).poisson(1.2, 300)
    sold[row] = -2
    assert (forecaster(times, sold).forecast(7, 0.999).lower == 0).all()
    assert (forecaster(times, sold, floor=None).forecast(7, 0.999).lower < 0).all()
    assert (forecaster(times, sold - 1).forecast(7).lower < 0).all()


@pytest.mark.parametrize("digits", [0, 2])
def test_a_profit_that_was_once_a_loss_keeps_that_chance(digits):
    profit = np.random.default_rng(0).normal(5000, 2500, 60).clip(min=100).round(digits)
    profit[30] = -1500
    assert (
        forecaster(pd.date_range("2019", periods=60, freq="MS"), profit).forecast(1, 0.99).lower[0]
        < 0
    )


def test_a_share_levels_off_under_its_ceiling():
    rng, times = np.random.default_rng(0), pd.date_range("2020", periods=60, freq="MS")
    logits = (np.arange(60) - 15) / 8
    share = 100 / (1 + np.exp(rng.normal(0, 0.1, 60) - logits))
    model = forecaster(times[:40], share[:40], ceiling=100)
    prediction = bs.from_bytes(model.to_bytes()).predict({"t": times[40:]})
    assert_allclose(prediction.quantile(0.5), 100 / (1 + np.exp(-logits[40:])), atol=2)
    assert prediction.sample(200, seed=0).max() <= 100
    assert_allclose(prediction.cdf(prediction.quantile(0.2)), 0.2)
    with pytest.raises(bs.DataError, match=r"column 'y', row \d+.*over the ceiling of 90"):
        forecaster(times, share, ceiling=90)


@pytest.mark.parametrize(("rate", "most"), [(2, 3), (50, 52)])
def test_counts_that_reach_their_ceiling_have_a_mass_there(rate, most):
    booked = np.minimum(np.random.default_rng(0).poisson(rate, 200), most)
    model = forecaster(pd.date_range("2022", periods=200), booked, ceiling=most)
    prediction, counts = model.predict(model.future(2)), np.arange(most + 3)[:, None]
    masses = np.exp(prediction.logpdf(counts))
    assert_allclose(masses.cumsum(axis=0), prediction.cdf(counts), atol=1e-6)
    assert_allclose(masses[: most + 1].sum(axis=0), 1)
    assert_allclose((masses * counts).sum(axis=0), prediction.mean, rtol=0.02)
    assert (prediction.quantile(0.99) == most).all()


@pytest.mark.parametrize(
    "settings", [{"ceiling": "high"}, {"ceiling": np.inf}, {"ceiling": 5, "floor": 5}]
)
def test_a_ceiling_is_a_number_above_the_floor(settings):
    with pytest.raises(ValueError, match="ceiling"):
        bs.Forecaster("y", time="t", **settings)
