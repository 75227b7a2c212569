"""Back-tests, against forecasts made one origin at a time."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayestream as bs
from bayestream._evaluation.backtest import backtest
from bayestream._formula.table import as_table


def new():
    return bs.PerKey(bs.Forecaster("y", time="t", seasons=[4]), "item")


def series(item, times):
    y = 20 + 3 * (np.asarray(times) % 4) + np.random.default_rng(item).normal(size=len(times))
    return pd.DataFrame({"item": item, "t": times, "y": y})


def test_each_forecast_knows_all_series_up_to_its_origin_and_none_beyond():
    table = pd.concat([series(0, np.r_[0:15, 17:32]), series(1, range(12, 28))])
    table = table.sample(frac=1, random_state=0).reset_index(drop=True)
    forecasts = bs.evaluate(new(), table, horizon=3).table()
    assert set(forecasts.lead) == {1, 2, 3}
    assert (forecasts.t - forecasts.origin == forecasts.lead).all()
    for origin, own in forecasts.groupby("origin"):
        expected = new().learn(table[table.t <= origin]).predict(own)
        assert_allclose(own["mean"], expected.mean)


def test_a_series_that_falls_between_the_origins_is_still_tested():
    parts = [series(0, range(900)), *(series(n, range(37 * n, 37 * n + 7)) for n in range(1, 9))]
    forecasts = bs.evaluate(new(), pd.concat(parts), horizon=2).table()
    origins = forecasts.groupby("item").origin.nunique()
    assert list(origins.index) == list(range(9))
    assert 50 < origins[0] <= 60


def test_the_baseline_repeats_the_last_season_with_a_normal_band():
    table = series(0, range(30))
    (_, found), y = backtest(new(), as_table(table), None, 6), table.y.to_numpy()
    cycles = (found.steps + 3) // 4
    changes = [y[4 : last + 1] - y[: last - 3] for last in found.rows - found.steps]
    spreads = np.sqrt(cycles * [np.mean(each**2) for each in changes])
    z = (y[found.rows] - y[found.rows - 4 * cycles]) / spreads
    crps = z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5
    assert_allclose(found.baseline_crps, spreads * crps, rtol=1e-3)


def test_a_fault_in_the_last_rows_is_not_passed_over():
    with pytest.raises(bs.DataError, match="29 is repeated"):
        bs.evaluate(new(), series(0, [*range(30), 29]), horizon=2)


def test_series_too_short_to_test_say_so():
    with pytest.raises(bs.DataError, match="long enough"):
        bs.evaluate(new(), series(0, range(3)), horizon=2)
