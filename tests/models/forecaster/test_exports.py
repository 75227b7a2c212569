"""Rows as they come: absent zeros, transactions, revisions, offsets and periods."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import bayestream as bs


def one(formula="y", **settings):
    return bs.Forecaster(formula, time="t", **settings)


def many(formula="y", **settings):
    return bs.PerKey(one(formula, **settings), "item")


def sales(step="D", zone=None, rates=(0.1, 0.5, 3), steps=200):
    """Every step of each item from its first sale, up to the last sale of any."""
    times = pd.date_range("2023-01-01", periods=steps, freq=step, tz=zone)
    sold = np.random.default_rng(1).poisson(np.array(rates)[:, None], (len(rates), steps))
    items = np.repeat(range(len(rates)), steps)
    table = pd.DataFrame({"item": items, "t": times[np.tile(range(steps), len(rates))]})
    table["y"] = sold.ravel()
    return table[(table.groupby("item").y.cumsum() > 0) & (table.t <= table.t[table.y > 0].max())]


def orders(days=60, each=40, zone=None, seed=0):
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(days * 86_400, size=days * each))
    times = pd.Timestamp("2024-02-05", tz=zone) + pd.to_timedelta(seconds, "s")
    table = pd.DataFrame({"t": times, "y": rng.gamma(2, 10, len(times))})
    return table[
        table.t.dt.tz_localize(None) < pd.Timestamp("2024-02-05") + pd.Timedelta(days, "D")
    ]


@pytest.mark.parametrize(
    ("step", "zone"), [("D", None), ("D", "Europe/Berlin"), ("h", None), ("MS", None), ("ME", None)]
)
def test_absent_zeros_are_as_if_the_rows_were_there(step, zone):
    full = sales(step, zone)
    exported, expected = full[full.y > 0], many().learn(full).forecast(9)
    assert_frame_equal(many(absent="zero").learn(exported).forecast(9), expected)
    shards = [
        many(absent="zero", every=_every(step)).learn(rows) for _, rows in exported.groupby("item")
    ]
    assert_frame_equal(bs.merge(shards).forecast(9), expected)
    assert_allclose(bs.merge(shards)[0].forecast(9)["mean"], expected["mean"][:9])


def _every(step):
    return {"D": "1d", "h": "1h"}.get(step, "1mo")


def test_zeros_do_not_depend_on_how_the_rows_come():
    exported = sales(steps=70).query("y > 0").sort_values("t")
    whole, single = many(absent="zero", every="1d"), many(absent="zero", every="1d")
    means = []
    for row in exported.to_dict("records"):
        means.append(single.predict_then_learn([row]).mean[0])
        single = bs.from_bytes(single.to_bytes())
    assert_allclose(means, whole.predict_then_learn(exported).mean)
    assert_frame_equal(single.forecast(3), whole.forecast(3))
    assert_frame_equal(single.forecast(3), many(absent="zero").learn(exported).forecast(3))


def test_a_zero_has_its_own_calendar_terms_and_the_last_price():
    full = sales(rates=[1.0]).assign(price=lambda rows: 2 + np.sin(rows.index // 9))
    full["price"] = full.price.where(full.y > 0).ffill()
    formula = "y ~ log(price) + holiday(t, 'US') + sin(t / 9)"
    plan = one(formula).learn(full).future(30).assign(price=2.0)
    found = one(formula, absent="zero").learn(full[full.y > 0]).predict(plan)
    assert_allclose(found.mean, one(formula).learn(full).predict(plan).mean)


def test_a_row_without_a_value_is_not_a_zero_even_at_the_end_of_a_call():
    full = sales(rates=[2.0]).astype({"y": float})
    full.loc[100:130, "y"] = np.nan
    exported, model = full[full.y != 0], one(absent="zero")
    model = bs.from_bytes(model.learn(exported.loc[:120]).to_bytes()).learn(exported.loc[121:])
    assert_frame_equal(model.forecast(3), one().learn(full).forecast(3))


def test_zeros_that_cannot_be_are_refused():
    with pytest.raises(bs.DataError, match=r'stands for 0.*log\(y\).*absent="unknown"'):
        one("log(y)", absent="zero").learn(sales(rates=[1.0]).query("y > 0"))


def test_counts_that_were_stripped_of_zeros_are_not_forecast_in_silence():
    exported = sales(rates=[0.1]).query("y > 0")
    with pytest.raises(bs.DataError, match=r'absent="zero".*absent="unknown"'):
        one().learn(exported).forecast(7)
    assert one(absent="unknown").learn(exported).forecast(7)["mean"].min() > 0.9


def test_gaps_that_leave_doubt_are_time_passing():
    weekdays = sales("B", rates=[1.0]).assign(y=lambda rows: rows.y + 1)
    for table in (weekdays, sales(rates=[30]).sample(frac=0.5), sales().sample(frac=0.5)):
        assert len(many().learn(table).forecast(1))


@pytest.mark.parametrize("how", ["sum", "mean", "last"])
@pytest.mark.parametrize(
    ("every", "rule", "days"),
    [("1d", "D", 63), ("6h", "6h", 20), ("1w", "W-MON", 70), ("1h", "h", 4)],
)
def test_rows_are_combined_as_pandas_resamples_them(how, every, rule, days):
    table = orders(days, each=200 if every == "1h" else 40, zone="America/New_York")
    steps = table.resample(rule, on="t", closed="left", label="left").y.agg(how).reset_index()
    found = one(every=every, combine=how).learn(table.sample(frac=1, random_state=0))
    assert_frame_equal(found.forecast(4), one().learn(steps).forecast(4), check_dtype=False)


def test_a_sum_is_taken_before_its_logarithm_and_inputs_are_averaged():
    table = orders().assign(price=lambda rows: np.cos(rows.index))
    days = table.resample("D", on="t").agg({"y": "sum", "price": "mean"}).reset_index()
    plan = {"t": ["2024-04-05 18:00"], "price": [0.5]}
    found = one("log(y) ~ price", every="1d", combine="sum").learn(table).predict(plan)
    expected = one("log(y) ~ price").learn(days).predict(plan | {"t": ["2024-04-05"]})
    assert_allclose(found.mean, expected.mean)


@pytest.mark.parametrize(
    ("target", "of_a_row", "of_a_day"),
    [
        ("I(y * units)", "y * units", "y"),
        ("log1p(y / units)", "y / units", "log1p(y)"),
        ("I(units > 1)", "units > 1", "y"),
        ("I(2 * (state == 'paid') + 1)", "state == 'paid'", "I(2 * y + 1)"),
    ],
)
def test_tests_and_arithmetic_between_columns_are_of_each_row(target, of_a_row, of_a_day):
    table = orders(each=3).assign(units=lambda rows: 1 + rows.index % 3)
    table["state"] = np.where(table.index % 4, "paid", "void")
    amounts = table.assign(y=1.0 * table.eval(of_a_row))
    days = amounts.resample("D", on="t").y.sum().reset_index()
    assert (days.y == 0).any()
    model, daily = one(target, every="1d", combine="sum"), one(of_a_day)
    scores = [bs.evaluate(*pair, horizon=2).crps for pair in ((model, table), (daily, days))]
    assert scores[0] == pytest.approx(scores[1])
    found, expected = model.learn(table).forecast(3), daily.learn(days).forecast(3)
    assert_frame_equal(found, expected, check_dtype=False)


@pytest.mark.parametrize("every", [None, "1mo"])
def test_a_revision_wins_and_months_keep_their_names(every):
    table = sales("ME", rates=[50, 80], steps=40)
    both = pd.concat([table.assign(y=1), table])
    model = many(every=every, combine="last").learn(both)
    assert_frame_equal(model.forecast(3), many().learn(table).forecast(3))
    with pytest.raises(bs.DataError, match="old and the new rows together"):
        model.learn(table.tail(1))


def test_a_step_that_an_export_cuts_short_is_left_out():
    table, model = orders(), one(every="1d", combine="sum")
    with pytest.warns(bs.DataWarning, match="end at 2024-03-25 .* partway"):
        model.learn(table[table.t < "2024-03-25 11:00"])
    assert model.future(1).t[0] == pd.Timestamp("2024-03-25")
    # A file of one day has no others to be compared with, but the model has.
    with pytest.warns(bs.DataWarning, match="partway"):
        model.learn(table[table.t.between("2024-03-25", "2024-03-25 15:00")])
    model = bs.from_bytes(model.to_bytes()).learn(table[table.t >= "2024-03-25"])
    assert_frame_equal(model.forecast(2), one(every="1d", combine="sum").learn(table).forecast(2))


def test_a_step_that_is_split_between_calls_is_unknown_and_not_zero():
    table, model = orders(), one(every="1d", combine="sum")
    for part in (table[table.t < "2024-03-25 11:00"], table[table.t >= "2024-03-25 11:00"]):
        with pytest.warns(bs.DataWarning, match="partway through the step of 2024-03-25"):
            model.learn(part)
    days = table.resample("D", on="t").y.sum().drop("2024-03-25").reset_index()
    assert_frame_equal(model.forecast(2), one().learn(days).forecast(2))


def test_dates_show_a_partial_month_but_a_short_sunday_is_whole():
    days = pd.DataFrame({"t": pd.date_range("2022-01-01", "2024-02-29"), "y": 10.0})
    assert one(every="1mo", combine="sum").learn(days).future(1).t[0].month == 3
    with pytest.warns(bs.DataWarning, match="step of 2024-02-01"):
        assert one(every="1mo", combine="sum").learn(days[:-3]).future(1).t[0].month == 2
    table = orders(days=35, each=200)
    table = table[table.t.dt.hour < np.where(table.t.dt.day_of_week == 6, 13, 20)]
    assert one(every="1d", combine="sum").learn(table).future(1).t[0].day_name() == "Monday"


def test_an_error_names_the_row_that_was_given():
    table = orders(days=5).reset_index(drop=True)
    table.loc[77, "y"] = np.inf
    with pytest.raises(bs.DataError, match="row 77"):
        one(every="1d", combine="sum").learn(table)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Australia/Sydney", "Asia/Kolkata"])
@pytest.mark.parametrize("step", ["MS", "D"])
def test_text_with_offsets_goes_on_in_its_own_clock(zone, step):
    times = pd.date_range("2021-01-01", periods=200, freq=step, tz=zone)
    text = [time.isoformat() for time in times]
    table = pd.DataFrame({"t": text[:140], "y": np.arange(140.0)})
    for model in (one().learn(table), one().learn(table[:2]).learn(table[2:])):
        assert [time.isoformat() for time in model.future(60).t] == text[140:]


def days_of_each(cycle, days):
    starts = pd.date_range("2019-01-01", periods=60 if cycle == "MS" else 5, freq=cycle)
    ends = starts + pd.tseries.frequencies.to_offset(cycle) - pd.Timedelta(1, "D")
    pairs = zip(starts, ends, strict=True)
    return [min(start + pd.Timedelta(day - 1, "D"), end) for start, end in pairs for day in days]


def fiscal(weeks):
    return list(pd.Timestamp("2019-02-03") + pd.to_timedelta(7 * np.cumsum(weeks), "D"))


PERIODS = {
    "1st and 16th": days_of_each("MS", [1, 16]),
    "15th and last": days_of_each("MS", [15, 31]),
    "dekads": days_of_each("MS", [1, 11, 21]),
    "52 weeks": days_of_each("YS", range(1, 359, 7)),
    "53 weeks": days_of_each("YS", range(1, 366, 7)),
    "52 weeks by their ends": days_of_each("YS", [*range(7, 358, 7), 366]),
    "4-4-5": fiscal([4, 4, 5] * 20),
    "4-5-4 with a 53rd week": fiscal([4, 5, 4] * 7 + [4, 5, 5] + [4, 5, 4] * 12),
    "13 periods with a 53rd week": fiscal([4] * 25 + [5] + [4] * 39),
    "13-week quarters with one of 14": fiscal([13] * 7 + [14] + [13] * 12),
}


@pytest.mark.parametrize("name", PERIODS)
def test_periods_that_repeat_each_year_go_on(name):
    times, ahead = PERIODS[name], len(PERIODS[name]) * 2 // 5
    table = pd.DataFrame({"t": times, "y": np.random.default_rng(0).normal(50, 1, len(times))})
    model = bs.from_bytes(one().learn(table[:-ahead]).to_bytes())
    assert list(model.forecast(ahead).t) == times[-ahead:]
    assert model.learn(table[-ahead:]).rows == len(times)


def test_days_are_summed_into_half_months():
    days = pd.DataFrame({"t": pd.date_range("2023-01-01", "2023-12-31"), "y": 1})
    model = one(every="1,16/mo", combine="sum").learn(days)
    assert (model.rows, *model.future(2).t.dt.day) == (24, 1, 16)


@pytest.mark.parametrize(
    ("times", "way"),
    [
        (["2024-01-01", "2024-01-02", "2024-01-02"], 'combine="last"'),
        (orders(days=3).t, 'every="1h", with combine="sum"'),
    ],
)
def test_a_refusal_names_the_way_through(times, way):
    with pytest.raises(bs.DataError, match=way):
        one().learn({"t": times, "y": np.ones(len(times))})


@pytest.mark.parametrize("step", ["D", "h", "ME", "W"])
def test_series_that_end_on_different_dates_can_start_together(step):
    table = sales(step, rates=[20, 30, 40], steps=60)
    last = table.t.max()
    model = many().learn(table[(table.item != 1) | (table.t < table.t.iloc[50])])
    together = model.forecast(3, origin="latest")
    assert list(together.t) == list(pd.date_range(last, periods=4, freq=step)[1:]) * 3
    assert model.future(3).t.min() < last
    assert_allclose(together["mean"][3:6], model[1].forecast(13)["mean"][-3:])
    with pytest.raises(ValueError, match="origin"):
        model.future(3, origin="first")


def test_a_back_test_scores_the_steps_and_not_the_orders():
    full = sales(rates=[0.5, 3], steps=60)
    lines = full.loc[full.index.repeat(full.y)].assign(y=1).sample(frac=1, random_state=0)
    model = many(every="1d", combine="sum")
    found, expected = bs.evaluate(model, lines, horizon=3), bs.evaluate(many(), full, horizon=3)
    assert_frame_equal(found.table(), expected.table())
    with pytest.raises(ValueError, match="horizon=1"):
        bs.evaluate(model, lines)


def test_the_size_of_a_table_or_a_sample_is_checked_first():
    model = many().learn(sales(rates=[20] * 50, steps=9))
    with pytest.raises(ValueError, match="fewer steps or quantiles"):
        model.forecast(30_000, quantiles=np.linspace(0.01, 0.99, 99))
    for prediction in (model.predict(model.future(2)), bs.Regression("y ~ 1").predict({"y": [1]})):
        for n in (-1, 2.5, 10**12):
            with pytest.raises(ValueError, match="draws"):
                prediction.sample(n)


def test_weeks_that_turn_out_to_start_again_each_year_are_named():
    model = one().learn({"t": PERIODS["52 weeks"][:52], "y": np.arange(52)})
    with pytest.raises(bs.DataError, match='every="52/y"'):
        model.learn({"t": ["2020-01-01"], "y": [1]})


def test_a_lazy_table_is_combined_whole():
    table = orders(days=28, each=3000).sample(frac=1, random_state=0).assign(item=1)
    reader = pa.Table.from_pandas(table).to_reader(max_chunksize=1000)
    assert many(every="1d", combine="sum").learn(reader).rows == 28


def test_a_prediction_does_not_settle_the_kind_of_the_times_that_are_combined():
    table = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=40, freq="12h"), "y": 5.0})
    asked, fresh = one(every="1d", combine="mean"), one(every="1d", combine="mean")
    asked.predict({"t": [3]})
    assert_frame_equal(asked.learn(table).forecast(1), fresh.learn(table).forecast(1))


def test_a_replay_gives_each_row_the_forecast_of_its_whole_step():
    totals = sales(rates=(30,)).drop(columns="item")
    halves = pd.concat([totals.assign(y=totals.y // 2), totals.assign(y=totals.y - totals.y // 2)])
    found = one(combine="sum").predict_then_learn(halves)
    assert_allclose(found.mean, np.tile(one().predict_then_learn(totals).mean, 2))


def test_numbered_rows_are_summed_in_steps_of_several():
    sold = np.random.default_rng(0).poisson(10, 270)
    found = one(combine="sum", every=3).learn({"t": np.arange(270), "y": sold})
    expected = one().learn({"t": np.arange(0, 270, 3), "y": sold.reshape(-1, 3).sum(axis=1)})
    assert_frame_equal(found.forecast(3), expected.forecast(3))
