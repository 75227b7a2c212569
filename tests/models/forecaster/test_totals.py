"""Totals of series that move together."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._models.forecaster import comovement, predictive
from bayestream._models.forecaster.comovement import Shocks, loadings_of


@pytest.fixture(autouse=True)
def _fewest_draws(monkeypatch):
    monkeypatch.setattr(predictive, "_DRAWN_NUMBERS", 1)


def new():
    return bs.PerKey(bs.Forecaster("y", time="t"), "item")


def table_of(y):
    items, steps = np.indices(y.shape)
    return pd.DataFrame({"item": items.ravel(), "t": steps.ravel(), "y": y.ravel()})


def panel(seed, slow=0.0, quick=0.0, signs=1, series=30, steps=66):
    """Noisy levels, which may share a wandering level, and noise."""
    rng = np.random.default_rng(seed)
    own = rng.normal(0, 5, (series, steps)) + rng.normal(0, 0.5, (series, steps)).cumsum(axis=1)
    shared = slow * rng.normal(size=steps).cumsum() + quick * rng.normal(size=steps)
    return 200 + own + np.reshape(signs, (-1, 1)) * shared


def test_shocks_have_the_errors_correlations_and_are_white_over_time():
    rng = np.random.default_rng(0)
    truth = np.array([[1, 0.8, -0.5], [0.8, 1, -0.2], [-0.5, -0.2, 1]])
    errors = rng.multivariate_normal(np.zeros(3), truth, 4000).T
    series, steps = np.arange(3), np.array([1, 2, 3, 5, *range(9, 45)])
    shocks = Shocks(loadings_of(errors, np.zeros(3, int)), steps, 20_000, rng)
    drawn = np.concatenate([shocks.at(series, np.full(3, step), 0) for step in steps])
    assert_allclose(np.cov(drawn), np.kron(np.eye(len(steps)), truth), atol=0.06)


def test_errors_are_lined_up_by_their_dates():
    errors = np.random.default_rng(0).normal(size=60).clip(-3, 3)
    slow, quick = loadings_of(np.array([errors[:50], errors[3:53]]), np.array([10, 7]))
    assert min((slow @ slow.T)[0, 1], (quick @ quick.T)[0, 1]) > 0.85


@pytest.mark.parametrize(
    "shared",
    [{}, {"quick": 4}, {"slow": 1.5}, {"quick": 4, "signs": [1, -1] * 15}],
    ids=["nothing", "noise", "a level", "opposites"],
)
def test_the_band_of_a_grand_total_holds_whatever_series_share(shared):
    by_step, whole = [], []
    for seed in range(40):
        table = table_of(y := panel(seed, **shared))
        future = table[table.t >= 60]
        prediction = new().learn(table[table.t < 60]).predict(future)
        by_step.extend(prediction.total(by=future.t).cdf(y[:, 60:].sum(axis=0)))
        whole.extend(prediction.total().cdf(y[:, 60:].sum()))
    assert np.mean(np.abs(np.array(by_step) - 0.5) < 0.4) == pytest.approx(0.8, abs=0.1)
    assert np.mean(np.abs(np.array(whole) - 0.5) < 0.4) == pytest.approx(0.8, abs=0.16)


def test_young_and_ended_series_still_move_with_the_rest():
    table = table_of(panel(0, quick=5, steps=60))
    ragged = table[
        ((table.item % 3 != 0) | (table.t >= 52)) & ((table.item % 7 != 1) | (table.t < 57))
    ]
    models = new().learn(table), new().learn(ragged)
    full, found = (one.predict(one.future(1, origin="latest")).total().std for one in models)
    assert_allclose(found, full, rtol=0.25)


def test_a_total_is_the_same_from_shards_from_a_file_and_from_its_paths(monkeypatch):
    monkeypatch.setattr(predictive, "_DRAWN_NUMBERS", 2**22)
    table = table_of(panel(0, quick=4))
    whole, future = new().learn(table), new().learn(table).future(3)
    shards = [new().learn(rows) for _, rows in table.groupby(table.item % 4)]
    prediction = whole.predict(future)
    expected = prediction.total(by=future.t)
    merged = bs.from_bytes(bs.merge(shards).to_bytes()).predict(future)
    assert_allclose(merged.total(by=future.t).std, expected.std, rtol=0.05)
    assert_allclose(pickle.loads(pickle.dumps(prediction)).total(by=future.t).std, expected.std)
    paths = prediction.sample(4000, seed=1)
    assert_allclose(paths.reshape(4000, -1, 3).sum(axis=1).std(axis=0), expected.std, rtol=0.08)
    assert_allclose(np.mean(paths < prediction.quantile(0.9)), 0.9, atol=0.015)


def test_long_horizons_make_their_shared_shocks_again_alike(monkeypatch):
    model = new().learn(table_of(panel(0, quick=4, series=4)))
    prediction = model.predict(model.future(200).drop(index=[3, 300, 301]))
    expected = prediction.sample(9, seed=0)
    monkeypatch.setattr(comovement, "_KEPT_NUMBERS", 1)
    assert_allclose(prediction.sample(9, seed=0), expected)


def test_a_new_item_is_named_and_spoils_only_its_own_total():
    model = new().learn(table_of(panel(0, series=2)))
    future = pd.DataFrame({"item": [0, 1, 77], "t": 66, "aisle": ["a", "b", "b"]})
    prediction = model.predict(future)
    with pytest.warns(bs.DataWarning, match="1 total, as no rows have been learned for '77'"):
        found = prediction.total(by=future.aisle).table()
    assert found["mean"].isna().to_dict() == {"a": False, "b": True}
    with pytest.raises(bs.DataError, match="'77'"):
        prediction.sample(3)
