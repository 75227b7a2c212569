"""Slow sellers: their dispersion, their priors, and how their errors add up over the leads."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs


def predicted(y, steps=1, **options):
    """From monthly sales of shape (items, rows). Also gives each predicted row's item."""
    items, months = np.indices(np.shape(y)).reshape(2, -1)
    times = pd.date_range("2010", periods=months.max() + 1, freq="MS")[months]
    model = bs.PerKey(bs.Forecaster("y", time="t"), "item")
    future = model.learn({"item": items, "t": times, "y": np.ravel(y)}).future(steps)
    return model.predict(future, **options), future.item


@pytest.mark.parametrize("dispersion", [1.5, 4])
def test_the_variance_is_the_mean_times_the_dispersion_of_the_sales(dispersion):
    y = np.random.default_rng(0).negative_binomial(1 / (dispersion - 1), 1 / dispersion, (200, 100))
    prediction, _ = predicted(y)
    assert np.mean(prediction.std**2 / prediction.mean) == pytest.approx(dispersion, rel=0.15)


def test_one_sale_says_little_of_the_dispersion():
    prediction, _ = predicted([np.eye(30)[20], 12 * np.eye(30)[20]])
    single, bulk = prediction.std**2 / prediction.mean
    assert 1.2 < single < bulk < 6


def test_an_item_that_sells_less_than_it_did_has_less_noise():
    rates = np.where(np.arange(72) < 36, 2.5, 0.25)
    y = np.random.default_rng(0).poisson(rates, (100, 72))
    before, after = (np.mean(predicted(y[:, :rows])[0].std ** 2) for rows in (36, 72))
    assert after < before / 4


def test_the_mean_of_an_item_that_has_not_sold_falls_with_the_wait():
    means = [predicted(np.zeros((1, rows)))[0].mean[0] for rows in (5, 11, 23)]
    assert_allclose(means, [1 / 12, 1 / 24, 1 / 48], rtol=0.1)


def test_the_leads_of_a_steady_slow_seller_share_only_the_doubt_of_its_level():
    prediction, items = predicted(np.random.default_rng(0).poisson(0.8, (100, 48)), 3)
    ratio = np.sum(prediction.total(by=items).std ** 2) / np.sum(prediction.std**2)
    # For exponential smoothing with a gain of 0.1, it is 1.2.
    assert 1.1 < ratio < 1.3


def test_leaving_out_the_noise_leaves_the_mean():
    y = np.random.default_rng(0).poisson(0.6, (20, 48))
    (noisy, _), (level, _) = predicted(y), predicted(y, noise=False)
    assert_allclose(level.mean, noisy.mean)
    assert (level.std < 0.7 * noisy.std).all()


def mean_forecast(times, rates, steps, formula="y", **inputs):
    """The average over 20 items that sell at these rates, of which the last are forecast."""
    table, means = pd.DataFrame({"t": times, **inputs}), []
    for seed in range(20):
        table["y"] = np.random.default_rng(seed).poisson(rates)
        model = bs.Forecaster(formula, time="t").learn(table[:-steps])
        means.append(model.predict(table[-steps:]).mean)
    return np.mean(means, axis=0)


@pytest.mark.parametrize(
    ("freq", "rows", "steps", "rate", "is_peak"),
    [
        ("D", 730, 14, 0.5, lambda times: times.day_of_week == 5),
        ("D", 1500, 365, 0.5, lambda times: times.month == 12),
        ("W", 312, 52, 1, lambda times: times.month == 12),
        ("MS", 84, 12, 2, lambda times: times.month == 12),
    ],
)
def test_a_slow_seller_keeps_its_seasons(freq, rows, steps, rate, is_peak):
    times = pd.date_range("2019-03-17", periods=rows, freq=freq)
    means, peaks = mean_forecast(times, rate * (1 + 3 * is_peak(times)), steps), is_peak(times)
    assert means[peaks[-steps:]].mean() == pytest.approx(4 * rate, rel=0.2)
    assert means[~peaks[-steps:]].mean() == pytest.approx(rate, rel=0.2)


def test_a_burst_that_came_once_is_no_season():
    times = pd.date_range("2020", "2023-12-31")
    rates = np.where((times.year == 2022) & (times.month == 5), 3, 0.5)
    assert mean_forecast(times, rates, 365)[120:151].mean() < 0.6


@pytest.mark.parametrize("formula", ["y ~ promoted", "y ~ promoted + weekday(t)"])
def test_a_season_is_counted_once_beside_inputs(formula):
    times = pd.date_range("2021", periods=744)
    promoted = np.arange(744) % 5 == 0
    rates = 0.5 + promoted + (times.day_of_week == 5)
    means = mean_forecast(times, rates, 14, formula, promoted=promoted)
    assert_allclose(means, rates[-14:], rtol=0.25)


def test_a_lasting_change_of_price_is_counted_once():
    price = np.where(np.arange(607) < 400, 3.0, 2.0) - 0.5 * (np.arange(607) % 11 == 0)
    rates = 3.5 - price
    means = mean_forecast(pd.date_range("2021", periods=607), rates, 7, "y ~ price", price=price)
    assert_allclose(means, rates[-7:], rtol=0.12)


def test_explain_gives_a_slow_sellers_index_to_its_season():
    times = pd.date_range("2021-01-04", periods=728)
    sold = np.random.default_rng(0).poisson(0.5 + 1.5 * (times.day_of_week == 5))
    model = bs.Forecaster("y", time="t").learn({"t": times, "y": sold})
    parts, means = model.explain(model.future(7)), model.predict(model.future(7)).mean
    assert_allclose(parts.sum(axis=1), means)
    assert np.ptp(parts.level) < 0.1 * np.ptp(parts.season_7)


def test_the_interval_of_a_slow_sellers_lift_covers():
    times, promoted, hits = pd.date_range("2021", periods=500), np.arange(500) % 5 == 0, []
    for seed in range(60):
        sold = np.random.default_rng(seed).poisson(0.5 + promoted)
        model = bs.Forecaster("y ~ p", time="t").learn({"t": times, "p": promoted, "y": sold})
        lift = model.difference({"p": True}, {"p": False}, relative=True)
        hits.append(lift.interval()[0] < 2 < lift.interval()[1])
    assert np.mean(hits) >= 0.88


@pytest.mark.parametrize("rate", [0.3, 1, 2.5])
def test_a_slow_sellers_curve_has_the_mean_of_its_rows(rate):
    y = np.random.default_rng(0).poisson(rate, (20, 300))
    assert_allclose(predicted(y, noise=False)[0].mean, predicted(y)[0].mean, rtol=0.02)


@pytest.mark.parametrize("rate", [1, 50, 20_000])
@pytest.mark.parametrize("last", ["2022-09-10", "2023-02-01", "2024-07-15"])
def test_an_item_that_sells_only_in_summer_does_so_again(rate, last):
    times = pd.date_range("2020-05-20", pd.Timestamp(last) + pd.Timedelta(days=365))
    in_season = times.month.isin([6, 7, 8])
    sold = np.random.default_rng(0).poisson(rate * in_season)
    model = bs.Forecaster("y", time="t").learn({"t": times[:-365], "y": sold[:-365]})
    prediction, in_season = model.predict({"t": times[-365:]}), in_season[-365:]
    assert prediction.mean[in_season].mean() == pytest.approx(rate, rel=0.3)
    assert prediction.mean.max() < 2 * rate
    assert np.median(prediction.mean[~in_season]) < 0.1 * rate
    assert np.mean(prediction.interval(0.8)[0][~in_season] == 0) > 0.9


def test_one_wild_input_leaves_a_slow_seller_its_reorder_point():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        rows = {"t": pd.date_range("2021", periods=500), "y": rng.poisson(1, 500)}
        rows["price"] = np.where(np.arange(500) == 480, 9999, rng.normal(3, 0.3, 500))
        with pytest.warns(bs.DataWarning, match="price"):
            model = bs.Forecaster("y ~ price", time="t").learn(rows)
        assert 2 <= model.predict(model.future(1).assign(price=3)).quantile(0.95)[0] <= 5


def test_a_saved_slow_seller_keeps_its_indices_and_its_smoothed_inputs():
    """It learned six years of months, at a rate of 8 in December and 2 otherwise."""
    model = bs.load(Path(__file__).with_name("format_3_indices.bayes"))
    means = model.predict(model.future(12).assign(promoted=0)).mean
    assert_allclose(means[[0, 11]], [2.344, 7.3611], rtol=1e-3)


@pytest.mark.parametrize("days_ago", [[5], [60], [250], [150, 170], [250, 270]])
def test_a_bulk_order_leaves_a_slow_seller_its_reorder_point(days_ago):
    rates = np.full(414, 1.5)
    rates[400 - np.array(days_ago)] = 5000
    sold, times = np.random.default_rng(0).poisson(rates), pd.date_range("2021", periods=414)
    model = bs.Forecaster("y", time="t").learn({"t": times[:400], "y": sold[:400]})
    prediction = model.predict({"t": times[400:]})
    assert (prediction.quantile(0.95) >= 3).all()
    assert prediction.total().quantile(0.95)[0] >= 28
    assert prediction.mean.mean() < 2 * 1.5 ** len(days_ago)


def test_bulk_orders_that_keep_coming_count_in_the_mean():
    bulks = np.random.default_rng(0).random((100, 300)) < 0.05
    sold = np.random.default_rng(1).poisson(1 + 200 * bulks)
    smoothed = pd.DataFrame(sold.T).ewm(alpha=0.1).mean().iloc[-1]
    assert predicted(sold)[0].mean.mean() == pytest.approx(smoothed.mean(), rel=0.05)


def test_a_slow_sellers_spike_belongs_to_its_date_and_not_to_its_month():
    times = pd.date_range("2020-06-01", periods=1865)
    is_eve = (times.month == 12) & (times.day == 24)
    means = mean_forecast(times, 1 + 500 * is_eve, 365)
    assert means[is_eve[-365:]] == pytest.approx(501, rel=0.1)
    assert means[~is_eve[-365:]].mean() == pytest.approx(1, rel=0.4)
