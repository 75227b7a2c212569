"""A GLM's predictives, against sums over a fine grid of the predictor."""

import mpmath
import numpy as np
import pytest
from models.glm.outcomes import simulated
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayestream as bs
from bayestream._distributions.families import Bernoulli, NegativeBinomial, Poisson
from bayestream._distributions.marginal import Counts, Curve, YesOrNo, numbers
from bayestream._distributions.predictive import crps, reported

SCORES = np.linspace(-12, 12, 24_001)
MASS = special.softmax(-(SCORES**2) / 2)
COUNTS = [
    (centre, spread, noise)
    for centre, spread in [(-4, 2.9), (-1, 0.05), (1, 0.3), (2, 1.2), (5, 0.02), (6, 0.6)]
    for noise in (0.0, 0.1, 1.5)
]


def counts(centre, spread, noise):
    """One row's predictive, and SciPy's distribution at each point of the grid."""
    rates = np.exp(centre + spread * SCORES)
    family = NegativeBinomial() if noise else Poisson()
    peer = stats.nbinom(noise**-2, 1 / (1 + rates * noise**2)) if noise else stats.poisson(rates)
    return Counts(family, np.array([centre], float), np.array([spread], float), noise), peer


@pytest.mark.parametrize("spread", [0.0, 0.09, 0.39, 0.9, 1.9, 2.1, 8.0, 60.0])
def test_a_probability_is_averaged_over_its_predictor(spread):
    centres = np.array([-25.0, -6, -1, 0, 0.4, 9])
    outcome = YesOrNo(Bernoulli(), centres, np.full(6, spread), 0.0)
    chances = special.expit(centres[:, None] + spread * SCORES)
    mean = chances @ MASS
    assert_allclose(outcome.mean, mean, rtol=2e-5)
    assert_allclose(outcome.logpdf(0), np.log1p(-mean), rtol=1e-4, atol=1e-12)
    assert_allclose(crps(outcome, np.ones(6)), (1 - mean) ** 2, rtol=1e-4)
    std = np.sqrt((chances - mean[:, None]) ** 2 @ MASS)
    assert_allclose(reported(outcome).std, std, rtol=2e-3, atol=1e-12)


@pytest.mark.parametrize("spread", [2.01, 5.0, 30.0])
@pytest.mark.parametrize("centre", [-600.0, -80.0, -13.0, -2.0])
def test_a_tiny_probability_keeps_its_digits_under_a_wide_predictor(centre, spread):
    peak = min(centre + spread**2, 0)
    nodes = peak + np.linspace(-150, 300, 901)
    exact = mpmath.fsum(mpmath.npdf(x, centre, spread) / (1 + mpmath.exp(-x)) for x in nodes) / 2
    table = YesOrNo(Bernoulli(), np.array([centre]), np.array([spread]), 0.0)
    row = Bernoulli().predict_one((centre, spread**2), None, noise=True)
    assert_allclose([table.mean[0], row.mean], float(exact), rtol=1e-8)


@pytest.mark.parametrize(("centre", "spread", "noise"), COUNTS)
def test_a_count_is_averaged_over_its_rate(centre, spread, noise):
    predictive, peer = counts(centre, spread, noise)
    assert predictive.mean[0] == pytest.approx(peer.mean() @ MASS)
    second = (peer.var() + peer.mean() ** 2) @ MASS
    assert predictive.std[0] ** 2 == pytest.approx(second - predictive.mean[0] ** 2)
    for q in (0.001, 0.3, 0.975):
        k = predictive.quantile(q)[0]
        assert k == round(k) >= 0
        assert peer.cdf(k - 1) @ MASS - 1e-5 < q <= peer.cdf(k) @ MASS + 1e-5
        assert predictive.cdf(k + 0.5)[0] == pytest.approx(peer.cdf(k) @ MASS, abs=1e-5)
        assert predictive.logpdf(k)[0] == pytest.approx(np.log(peer.pmf(k) @ MASS), abs=1e-4)


@pytest.mark.parametrize(("centre", "spread", "noise"), COUNTS[3:])
def test_the_crps_of_a_count_is_the_sum_over_all_counts(centre, spread, noise):
    predictive, _ = counts(centre, spread, noise)
    every = np.arange(predictive.quantile(1 - 1e-4)[0] + 500)
    cdf = predictive.cdf(every[:, None] + np.zeros((1, 1)))[:, 0]
    for y in (0.0, predictive.quantile(0.6)[0], every[-100]):
        expected = np.sum((cdf - (every >= y)) ** 2)
        assert crps(predictive, np.array([y]))[0] == pytest.approx(expected, rel=5e-3)


def test_draws_follow_the_distribution():
    centre, spread = np.array([0.3, 3.0, np.nan]), np.array([0.8, 0.2, np.nan])
    for predictive in (
        Counts(Poisson(), centre, spread, 0.0),
        Counts(NegativeBinomial(), centre, spread, 0.7),
        YesOrNo(Bernoulli(), centre, spread, 0.0),
        Curve(Bernoulli(), centre, spread, 0.0),
        Curve(Poisson(), centre, spread, 0.0),
    ):
        draws, point = predictive.sample(20_000, seed=0), predictive.quantile(0.2)
        assert_allclose(draws.mean(axis=0), predictive.mean, rtol=0.03)
        assert_allclose(draws.std(axis=0), predictive.std, rtol=0.06)
        assert_allclose((draws <= point).mean(axis=0)[:2], predictive.cdf(point)[:2], atol=0.015)
        results = point, predictive.cdf(-1), predictive.logpdf(-1), predictive.logpdf(1)
        assert np.isnan([result[2] for result in results]).all()


@pytest.mark.parametrize("family", [Bernoulli(), Poisson()])
def test_the_density_of_a_curve_is_the_slope_of_its_cdf(family):
    curve = Curve(family, np.array([-2.0, 1.0]), np.array([0.4, 1.5]), 0.0)
    point = curve.quantile(0.3)
    assert_allclose(curve.cdf(point), 0.3)
    slope = (curve.cdf(point + 1e-6) - curve.cdf(point - 1e-6)) / 2e-6
    assert_allclose(np.exp(curve.logpdf(point)), slope, rtol=1e-6)
    assert_array_equal(curve.cdf(-1), 0)


def test_a_model_that_knows_nothing_says_so():
    centre, spread = np.array([1.0]), np.array([np.inf])
    count = Counts(Poisson(), centre, spread, 0.0)
    assert_array_equal(
        [*count.interval(), count.cdf(3), count.logpdf(3)], [[0], [np.inf], [0.5], [-np.inf]]
    )
    outcome = YesOrNo(Bernoulli(), centre, spread, 0.0)
    assert_allclose([outcome.mean, *reported(outcome).interval()], [[0.5], [0], [1]])


def test_what_cannot_be_a_count_has_no_probability():
    predictive, _ = counts(1, 0.3, 0.0)
    for y in (-1, 0.5, np.inf):
        assert predictive.logpdf(y)[0] == -np.inf
    assert (predictive.cdf(-0.5)[0], predictive.cdf(np.inf)[0]) == (0, 1)
    assert (predictive.quantile(0)[0], predictive.quantile(1)[0]) == (0, np.inf)


@pytest.mark.parametrize("degrees", [2.1, 4, 30])
@pytest.mark.parametrize("variance", [0.0, 0.1, 1.0, 10.0])
def test_a_student_band_holds_noise_and_doubt_together(degrees, variance):
    band = numbers(np.zeros(1), np.full(1, variance), np.ones(1), np.zeros((2, 1)), 1 / degrees)
    for q, slack in ((0.75, 0.01), (0.95, 0.01), (0.975, 0.006)):
        exact = stats.t.cdf(band.quantile(q)[0] - np.sqrt(variance) * SCORES[::20], degrees)
        assert np.average(exact, weights=MASS[::20]) == pytest.approx(q, abs=slack)


@pytest.mark.parametrize("doubt", [0.05, 0.5, 1.0, 3.5])
@pytest.mark.parametrize("variance", [0.0, 1.0, 100.0])
def test_doubt_about_one_rows_noise_widens_only_its_noise(doubt, variance):
    band = numbers(np.zeros(1), np.full(1, variance), np.ones(1), np.array([[0], [doubt]]), 0.0)
    spreads = np.sqrt(variance + np.exp(2 * np.sqrt(doubt) * SCORES))
    exact = special.ndtr(band.quantile(0.975)[0] / spreads) @ MASS
    assert exact == pytest.approx(0.975, abs=0.012)


@pytest.mark.parametrize("likelihood", ["gamma", "tweedie"])
def test_an_amounts_crps_is_that_of_its_draws(likelihood):
    table = simulated(likelihood, 300)
    prediction = bs.GLM("y ~ a + b", likelihood=likelihood).learn(table).predict(table[:4])
    draws, y = prediction.sample(100_000, seed=0), table.y[:4].to_numpy()
    expected = np.abs(draws - y).mean(axis=0) - np.abs(draws - draws[::-1]).mean(axis=0) / 2
    assert_allclose(crps(prediction, y), expected, rtol=0.03)
