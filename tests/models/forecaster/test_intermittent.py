"""Slow sellers: their dispersion, their priors, and how their errors add up over the leads."""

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
