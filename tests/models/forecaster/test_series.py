"""Series as they really are, their inputs, and what a forecast is made of."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs

every_step = pytest.mark.parametrize("step", ["h", "D", "W", "MS", "QS", "YS"])
NOISE = np.random.default_rng(0).normal(size=400)


def table_of(y, step="MS", **inputs):
    return pd.DataFrame(
        {"t": pd.date_range("1900-01-01", periods=len(y), freq=step), "y": y, **inputs}
    )


def learned(y, step="MS", **settings):
    return bs.Forecaster("y", time="t", **settings).learn(table_of(y, step))


@every_step
def test_three_points_give_a_wide_but_finite_band(step):
    forecast = learned([10.5, 12.5, 11.5], step).forecast(3)
    assert forecast["mean"].between(10, 14).all()
    assert forecast.lower.between(0, 10).all()
    assert forecast.upper.between(13, 40).all()


@every_step
@pytest.mark.parametrize("value", [0, 2, 7.25, -3, 1e12])
def test_a_constant_stays_so(step, value):
    forecast = learned(np.full(40, value), step).forecast(6)
    assert_allclose(forecast[["lower", "upper"]], value, rtol=1e-6)
    assert_allclose(forecast["mean"], value, rtol=1e-6, atol=0.02)


@every_step
@pytest.mark.parametrize(
    ("row", "value"), [(0, 1e5), (0, 3), (1, 1e5), (60, 0), (115, 1e5), (119, 900)]
)
def test_an_outlier_is_passed_over(step, row, value):
    y = 100 + 2 * NOISE[:120]
    y[row] = value
    model = learned(y, step)
    forecast = model.forecast(3)
    assert_allclose(forecast["mean"], 100, atol=4)
    assert (forecast.upper - forecast.lower < 25).all()
    assert model.rows == 120


@every_step
def test_a_shift_of_level_is_followed_within_a_few_rows(step):
    forecast = learned(100 + 2 * NOISE[:120] + 100 * (np.arange(120) >= 116), step).forecast(3)
    assert_allclose(forecast["mean"], 200, atol=10)
    assert (forecast.upper - forecast.lower < 60).all()


@every_step
def test_an_item_that_has_stopped_is_expected_to_sell_nothing(step):
    model = learned(np.r_[100 + 2 * NOISE[:100], np.zeros(12)], step)
    forecast = model.forecast(3)
    assert (forecast.lower == 0).all()
    assert (forecast["mean"] < 2).all()


@pytest.mark.parametrize("trickle", [0, 1])
def test_an_item_that_has_died_out_loses_its_season_and_comes_back_if_it_sells(trickle):
    rng, rates = np.random.default_rng(0), 2000 + 1500 * np.sin(np.arange(60) * np.pi / 6)
    y = np.r_[rng.poisson(rates * rng.gamma(20, 1 / 20, 60)), rng.poisson(trickle, 24)]
    forecast = learned(y).forecast(12)
    assert_allclose(forecast["mean"], trickle, atol=0.5)
    assert (forecast["std"] < 10).all()
    assert forecast.upper.between(trickle, 10).all()
    assert learned(np.r_[y, [2000] * 4]).forecast(1)["mean"][0] > 1000


def test_a_closed_season_is_not_taken_for_the_end():
    y = np.random.default_rng(0).poisson(50 * (np.arange(48) % 12 < 4))
    assert_allclose(learned(y).forecast(4)["mean"], 50, atol=12)


def test_a_closure_that_an_input_explains_is_not_taken_for_the_end():
    closed = np.arange(120) >= 100
    y = np.random.default_rng(0).poisson(50 * ~closed)
    model = bs.Forecaster("y ~ closed", time="t").learn(table_of(y, "D", closed=closed))
    assert_allclose(
        model.predict(model.future(2).assign(closed=[True, False])).mean, [0, 50], atol=8
    )


@pytest.mark.parametrize("factor", [1e-12, 1e15])
def test_the_unit_changes_nothing(factor):
    y = 20 + np.cumsum(NOISE[:60])
    plain, scaled = (learned(y * unit).forecast(6).iloc[:, 1:] for unit in (1, factor))
    assert_allclose(scaled / factor, plain, rtol=1e-6)


def test_a_floor_holds_until_the_series_breaks_it():
    y = np.linspace(60, 3, 40) + 0.5 * NOISE[:40]
    assert learned(y).forecast(24).lower.min() == 0
    assert learned(y + 10, floor=10).forecast(24).lower.min() == 10
    assert learned(y, floor=None).forecast(24).lower.min() < 0
    assert learned(np.r_[y, -1]).forecast(24).lower.min() < 0
    with pytest.raises(bs.DataError, match=r"column 'y', row \d+.*under the floor of 10"):
        learned(y, floor=10)


@pytest.mark.parametrize("rate", [0.2, 2, 40])
def test_counts_get_whole_quantiles_and_masses_that_sum_to_one(rate):
    model = learned(np.random.default_rng(1).poisson(rate, 200), "D")
    prediction, counts = model.predict(model.future(2)), np.arange(400)[:, None]
    values = np.r_[prediction.interval(0.9), prediction.sample(50, seed=0)]
    assert (values == np.abs(np.rint(values))).all()
    masses = np.exp(prediction.logpdf(counts))
    assert_allclose(masses.cumsum(axis=0), prediction.cdf(counts), atol=1e-6)
    assert_allclose((masses * counts).sum(axis=0), prediction.mean, rtol=0.01)
    assert_allclose(prediction.mean, rate, atol=0.6 * np.sqrt(rate))


def test_amounts_that_are_often_nothing_have_a_mass_at_zero():
    rng = np.random.default_rng(2)
    model = learned(rng.exponential(6, 700) * (rng.random(700) < 0.3), "D")
    prediction = model.predict(model.future(7))
    assert prediction.cdf(0).mean() == pytest.approx(0.7, abs=0.1)
    assert_allclose(prediction.cdf(prediction.quantile(0.95)), 0.95)
    draws = prediction.sample(8000, seed=0)
    assert_allclose((draws == 0).mean(axis=0), prediction.cdf(0), atol=0.02)
    assert_allclose(draws.mean(axis=0), prediction.mean, rtol=0.1)


def test_a_season_that_multiplies_grows_with_the_level():
    steps = np.arange(132)
    truth = 50 * 1.015**steps * (1 + 0.3 * np.sin(steps * np.pi / 6))
    forecast = learned((truth * np.exp(0.02 * NOISE[:132]))[:120]).forecast(12)
    assert_allclose(forecast["mean"], truth[120:], rtol=0.04)


def test_explain_finds_the_trend_each_season_and_each_input():
    rng, steps = np.random.default_rng(3), np.arange(1130)
    inputs = {"price": np.r_[5, rng.uniform(3, 7, 1129)], "offer": rng.choice(["a", "b"], 1130)}
    parts = {
        "season_7": 6 * np.sin(2 * np.pi * steps / 7),
        "season_365.24": 9 * np.cos(2 * np.pi * steps / 365.2425),
        "price": -4 * (inputs["price"] - 5),
    }
    y = 200 + sum(parts.values()) + 12 * (inputs["offer"] == "b") + rng.normal(size=1130)
    table = table_of(y, "D", **inputs)
    model, future = bs.Forecaster("y ~ price + offer", time="t").learn(table[:1100]), table[1100:]
    found = model.explain(future)
    assert list(found) == ["level", "trend", *parts, "offer"]
    assert found.index.equals(future.index)
    assert_allclose(found.sum(axis=1), model.predict(future).mean)
    for name, part in parts.items():
        assert_allclose(found[name], part[1100:], atol=2)
    assert np.diff(found.offer.groupby(future.offer).mean()) == pytest.approx(12, abs=0.5)
    rising = learned(50 + 2 * np.arange(60) + NOISE[:60])
    assert_allclose(rising.explain(rising.future(6)).trend, 2 * np.arange(1, 7), rtol=0.2)


def test_explain_tells_the_day_from_the_week():
    hours = np.arange(24 * 7 * 7)
    day, week = 10 * np.sin(hours * np.pi / 12), 5 * np.sin(hours * np.pi / 84)
    table = table_of(100 + day + week + np.random.default_rng(4).normal(0, 0.3, len(hours)), "h")
    found = bs.Forecaster("y", time="t").learn(table[:-168]).explain(table[-168:])
    assert_allclose(found.season_24, day[-168:], atol=2)
    assert_allclose(found.season_168, week[-168:], atol=2)


@pytest.mark.parametrize("effect", [8, 400])
def test_a_holiday_is_learned_from_its_few_days(effect):
    holidays = pytest.importorskip("holidays").US(years=[2022, 2023])
    days = pd.date_range("2022-01-03", "2023-07-10")
    truth = 50 + effect * days.isin(pd.to_datetime(list(holidays)))
    table = pd.DataFrame({"t": days, "y": truth + np.random.default_rng(5).normal(size=len(days))})
    model = bs.Forecaster("y ~ holiday(t, 'US')", time="t").learn(table[:-14])
    assert_allclose(model.forecast(14)["mean"], truth[-14:], rtol=0.04)


def test_an_input_that_never_moved_widens_the_band_when_it_does():
    model = bs.Forecaster("y ~ offer", time="t").learn(table_of(50 + NOISE[:60], offer=0))
    off, on = (model.predict(model.future(1).assign(offer=flag)) for flag in (0, 1))
    assert on.std > 3 * off.std
    assert on.quantile(0.5) == pytest.approx(off.quantile(0.5))


def test_an_absent_future_input_is_named_with_the_way_out():
    model = bs.Forecaster("y ~ price", time="t").learn(
        table_of(50 + NOISE[:30], price=NOISE[30:60])
    )
    with pytest.raises(bs.DataError, match=r"'price'.*future\(steps\)"):
        model.forecast(3)


@pytest.mark.parametrize("formula", ["y ~ s(x, z)", "y ~ s(x):g", "y ~ (1 | g)", "t"])
def test_a_formula_that_cannot_be_forecast_is_refused(formula):
    with pytest.raises(bs.FormulaError):
        bs.Forecaster(formula, time="t")


def test_a_log_target_is_undone_but_not_totalled():
    table = table_of(np.exp(0.1 * NOISE[:60]))
    model = bs.Forecaster("log(y)", time="t").learn(table)
    prediction = model.predict(model.future(3))
    assert_allclose(prediction.on_original_scale().quantile(0.9), np.exp(prediction.quantile(0.9)))
    with pytest.raises(ValueError, match="not its total"):
        prediction.total()


def test_the_state_does_not_grow_with_the_history():
    short, long = (learned(np.resize(50 + NOISE, rows), "D").to_bytes() for rows in (50, 5000))
    assert abs(len(long) - len(short)) < 64


@pytest.mark.filterwarnings("ignore:Column 't' jumps")
@pytest.mark.parametrize("step", ["h", "D", "MS"])
def test_wild_rows_leave_every_forecast_finite_and_the_model_loadable(step):
    rng, shape = np.random.default_rng(6), (300, 60)

    def wild(chance):
        """Spells of values, each of any size."""
        sizes = 10.0 ** rng.integers(-9, 12, shape) * (rng.random(shape) < 0.8)
        spells = np.cumsum(rng.random(shape) < chance, axis=1) % shape[1]
        jitter = 1 + rng.normal(size=shape) * rng.choice([0, 1e-9, 0.1, 2], (shape[0], 1))
        return (np.take_along_axis(sizes, spells, 1) * jitter).ravel()

    steps = np.cumsum(rng.choice([1, 100], shape, p=[0.97, 0.03]), axis=1).ravel()
    times = pd.date_range("1900-01-01", periods=steps.max() + 1, freq=step)[steps]
    table = pd.DataFrame({"t": times, "y": wild(0.15), "x": wild(0.3), "w": abs(wild(0.05)) + 1e-9})
    table["item"] = np.repeat(range(shape[0]), shape[1])
    model = bs.PerKey(bs.Forecaster("y ~ x", time="t"), "item")
    replay = model.predict_then_learn(table, weight="w").table()
    assert np.isfinite(replay[table.item.duplicated()]).all(axis=None)
    loaded = bs.from_bytes(model.to_bytes())
    assert np.isfinite(loaded.predict(loaded.future(2).assign(x=1)).table()).all(axis=None)
