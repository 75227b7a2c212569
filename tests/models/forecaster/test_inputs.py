"""Inputs: their priors, curves and holidays, what series lend each other, and reading effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs


def new(formula):
    return bs.Forecaster(formula, time="t")


def items(count, weeks, elasticity=-2.0, seed=0):
    """Weekly sales, at sizes and prices of their own. The last week has a deep cut."""
    rng, shape = np.random.default_rng(seed), (count, weeks + 1)
    cuts = np.where(rng.random(shape) < 0.3, rng.uniform(0.9, 1, shape), 1)
    cuts[:, -1] = 0.7
    expected = rng.lognormal(5, 1, (count, 1)) * cuts ** np.reshape(elasticity, (-1, 1))
    columns = {
        "item": np.repeat(range(count), weeks + 1),
        "t": np.tile(pd.date_range("2023-01-02", periods=weeks + 1, freq="7D"), count),
        "price": (cuts * rng.lognormal(1, 1, (count, 1))).ravel(),
        "expected": expected.ravel(),
        "y": (expected * rng.lognormal(0, 0.15, shape)).ravel(),
    }
    table = pd.DataFrame(columns)
    return table[table.t < table.t.max()], table[table.t == table.t.max()]


@pytest.mark.parametrize("formula", ["y ~ price", "y ~ log(price)", "y ~ s(price)"])
@pytest.mark.parametrize("price", [4.0, 14.0])
def test_a_price_that_hardly_moved_is_not_extrapolated(formula, price):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        rows = {"t": pd.date_range("2024", periods=70), "y": rng.poisson(60, 70)}
        model = new(formula).learn(rows | {"price": 9.99 - 0.02 * (rng.random(70) < 0.1)})
        prediction = model.predict(model.future(1).assign(price=price))
        assert 25 < prediction.quantile(0.5)[0] < prediction.mean[0] < 150
        assert prediction.quantile(0.025)[0] < 35


def test_an_effect_that_the_rows_show_is_extrapolated():
    x = np.random.default_rng(0).uniform(0, 10, 100)
    y = np.random.default_rng(1).normal(20 + 30 * x, 2)
    model = new("y ~ x").learn({"t": pd.date_range("2024", periods=100), "x": x, "y": y})
    assert model.predict(model.future(1).assign(x=30)).mean[0] == pytest.approx(920, rel=0.03)


@pytest.mark.parametrize("formula", ["y ~ log(price)", "y ~ price"])
def test_young_items_borrow_an_elasticity(formula):
    past, future = items(150, 10)
    prediction = bs.PerKey(new(formula), "item").learn(past).predict(future)
    assert np.median(np.abs(np.log(prediction.quantile(0.5) / future.expected))) < 0.16
    assert prediction.mean.sum() == pytest.approx(future.expected.sum(), rel=0.2)
    lower, upper = prediction.interval(0.8)
    assert 0.7 < np.mean((lower < future.y) & (future.y < upper)) < 0.95


def test_an_item_whose_rows_contradict_the_others_keeps_its_own_effect():
    past, future = items(40, 300, np.r_[3.0, [-2.0] * 39])
    prediction = bs.PerKey(new("y ~ log(price)"), "item").learn(past).predict(future)
    assert prediction.quantile(0.5)[0] == pytest.approx(future.expected.iloc[0], rel=0.3)


def test_what_is_lent_depends_on_no_route():
    past, future = items(12, 40)
    past = past.sample(frac=0.9, random_state=0).sort_values("t", kind="stable")
    make = lambda: bs.PerKey(new("y ~ log(price)"), "item")  # noqa: E731
    whole, chunked, parts = make().learn(past), make(), []
    expected = whole.predict(future).interval()
    for rows in np.array_split(np.arange(len(past)), 7):
        parts.append(chunked.predict_then_learn(past.iloc[rows]).mean)
        chunked = bs.from_bytes(chunked.to_bytes())
    assert_allclose(np.concatenate(parts), make().predict_then_learn(past).mean)
    merged = bs.merge([make().learn(rows) for _, rows in past.groupby(past.item % 3)])
    for model in (chunked, merged):
        assert_allclose(model.predict(future).interval(), expected)
    one = bs.from_bytes(whole[3].to_bytes())
    assert_allclose(one.predict(future[3:4]).interval(), np.array(expected)[:, 3:4])
    alone = new("y ~ log(price)").learn(past[past.item == 3])
    assert one.predict(future[3:4]).std < alone.predict(future[3:4]).std


def test_a_replay_predicts_each_row_as_predict_would():
    past, future = items(6, 40)
    model = bs.PerKey(new("y ~ log(price)"), "item").learn(past)
    replayed = bs.from_bytes(model.to_bytes()).predict_then_learn(future).mean
    for row in range(6):
        assert_allclose(model.predict(future[row : row + 1]).mean, replayed[row])
        model.learn(future[row : row + 1])


def test_an_elasticity_can_be_read_and_its_interval_covers():
    hits = []
    for seed in range(60):
        past, _ = items(1, 150, seed=seed)
        price = past.price.max()
        found = (
            new("y ~ log(price)")
            .learn(past)
            .difference({"price": 0.99 * price}, {"price": price}, relative=True)
        )
        lower, upper = found.interval(0.9)
        hits.append(lower < 0.99**-2 - 1 < upper)
        assert upper - lower < 0.025
    assert 0.78 < np.mean(hits) < 0.99


def test_a_difference_names_what_it_lacks():
    past, _ = items(1, 20)
    with pytest.raises(bs.DataError, match=r"'price'.*both dicts.*prise"):
        new("y ~ price").learn(past).difference({"prise": 1}, {"prise": 2})
    with pytest.raises(bs.DataError, match="no rows"):
        new("y ~ price").difference({"price": 1}, {"price": 2})


@pytest.mark.parametrize("size", [1, 10])
def test_a_curve_is_learned_as_its_range_unfolds(size):
    rng, days = np.random.default_rng(0), np.arange(800)
    heat = 14 - 11 * np.cos(days * 2 * np.pi / 365) + rng.normal(0, 4, 800)
    curve = lambda heat: 1000 + size * np.hypot(heat - 16, 4)  # noqa: E731
    table = pd.DataFrame({"t": pd.date_range("2021", periods=800), "heat": heat})
    model = new("y ~ s(heat)").learn(table.assign(y=rng.normal(curve(heat), 5)))
    plan = model.future(5).assign(heat=[0, 8, 16, 22, 28])
    assert_allclose(model.predict(plan).mean, curve(plan.heat), atol=3 + 0.6 * size)
    parts = model.explain(plan)
    assert_allclose(np.diff(parts["s(heat)"]), np.diff(curve(plan.heat)), atol=3 + size)


def test_an_hourly_effect_lingers_and_differs_by_the_hour():
    rng, hours = np.random.default_rng(0), np.arange(24 * 70)
    heat = pd.Series(rng.normal(0, 12, len(hours))).ewm(alpha=0.1).mean() + 20
    felt = heat.ewm(alpha=1 - np.exp(-1 / 4), adjust=False).mean()
    expected = 500 + 6 * felt + 3 * (heat - 20) * np.sin(hours * np.pi / 12)
    table = pd.DataFrame({"t": pd.date_range("2024", periods=len(hours), freq="h"), "heat": heat})
    table["y"] = rng.normal(expected, 2)
    model = new("y ~ s(heat)")
    for rows in (slice(500), slice(500, 501), slice(501, -48)):
        model = bs.from_bytes(model.learn(table[rows]).to_bytes())
    mean = model.predict(table[-48:]).mean
    assert np.abs(mean - expected[-48:]).mean() < 1.5
    assert_allclose(mean, new("y ~ s(heat)").learn(table[:-48]).predict(table[-48:]).mean)


def holidays_in(place, days):
    country, _, region = place.partition("-")
    names = pytest.importorskip("holidays").country_holidays(country, subdiv=region or None)
    return pd.Series([names.get(day, "") for day in days])


def test_each_holiday_has_its_own_effect():
    days = pd.date_range("2020", "2024-12-31")
    names = holidays_in("GB-ENG", days)
    expected = 800 * names.map({"Good Friday": 0.4, "Boxing Day": 1.8, "May Day": 1.2}).fillna(1)
    table = pd.DataFrame({"t": days, "y": np.random.default_rng(0).normal(expected, 20)})
    model = new("y ~ holiday(t, 'GB-ENG')").learn(table[:-300])
    assert_allclose(model.forecast(300)["mean"], expected[-300:], atol=50)


def test_a_holiday_that_has_not_come_yet_borrows_from_the_others():
    days = pd.date_range("2023-01-03", "2023-11-30")
    expected = np.where(holidays_in("US", days) != "", 300, 500)
    table = pd.DataFrame({"t": days, "y": np.random.default_rng(0).normal(expected, 15)})
    prediction = new("y ~ holiday(t, 'US')").learn(table[:-10]).predict(table[-10:])
    assert_allclose(prediction.mean, expected[-10:], atol=25)
    assert prediction.std.max() < 70


@pytest.mark.parametrize(
    ("period", "end"), [("W", "first"), ("W", "last"), ("M", "first"), ("M", "last")]
)
def test_a_week_or_a_month_has_the_holidays_of_its_days(period, end):
    days = pd.Series(pd.date_range("2012-10-01", "2024-06-30"))
    daily = np.where(holidays_in("DE", days) != "", 10, 100) + np.random.default_rng(0).normal(
        0, 4, len(days)
    )
    periods = pd.DataFrame({"t": days, "y": daily}).groupby(days.dt.to_period(period))
    table, steps = periods.agg({"t": end, "y": "sum"}), 20 if period == "W" else 5
    forecast = new("y ~ holiday(t, 'DE')").learn(table[:-steps]).forecast(steps)
    assert_allclose(forecast["mean"], table.y[-steps:], atol=40 if period == "W" else 70)


def test_a_term_is_measured_from_zero_if_it_can_be_zero_and_otherwise_from_its_mean():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": pd.date_range("2023", periods=300), "site": 7})
    table = table.assign(heat=rng.uniform(20, 35, 300), price=np.r_[9, rng.uniform(4, 6, 299)])
    table["y"] = rng.normal(900 + 15 * (table.heat - 18) - 40 * table.price, 5)
    models = bs.PerKey(new("y ~ max(heat - 18, 0) + price"), "site").learn(table)
    plan = models.future(2).assign(heat=[10, 28], price=[5, 6])
    parts = models.explain(plan)
    assert_allclose(parts.iloc[:, -2:], [[0, 0], [150, -40]], atol=5)
    assert_allclose(parts.sum(axis=1), models.predict(plan).mean)
    assert_allclose(parts, models[7].explain(plan))


def test_a_series_taken_from_its_panel_keeps_what_it_borrowed_at_a_new_level():
    past, ahead = items(6, 30)
    past = past.assign(offer=np.random.default_rng(0).choice(["none", "tv"], len(past)))
    models = bs.PerKey(new("y ~ log(price) + offer"), "item").learn(past)
    row = ahead[ahead.item == 2].assign(offer="web")
    assert_allclose(models[2].predict(row).table(), models.predict(row).table())


def test_a_holiday_on_a_local_clock_runs_from_its_own_midnight():
    times = pd.date_range("2023-01-01", "2023-07-06", freq="h", tz="UTC")
    local = times.tz_convert("America/Los_Angeles").strftime("%m-%d")
    days = ["01-01", "01-02", "01-16", "02-20", "05-29", "06-19", "07-04"]
    table = pd.DataFrame({"t": times, "expected": 100 - 30 * local.isin(days)})
    table["y"] = table.expected + np.random.default_rng(0).normal(size=len(table))
    model = new("y ~ holiday(local(t, 'America/Los_Angeles'), 'US')").learn(table[:-72])
    assert_allclose(model.predict(table[-72:]).mean, table.expected[-72:], atol=3)
