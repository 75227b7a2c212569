"""Each family's distribution and site, against SciPy and sums by brute force."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

from bayestream._distributions.families import Bernoulli, Gamma, Tweedie
from bayestream._distributions.families.sockets import Nuisance
from bayestream._distributions.search import count_quantiles, find_roots
from bayestream._models.glm.kernels.working import sites_of

LEVELS = np.array([1e-4, 0.03, 0.5, 0.9, 0.9999])
MEAN = 40.0
tweedies = pytest.mark.parametrize(
    ("power", "events"), [(p, n) for p in (1.05, 1.5, 1.95) for n in (0.02, 3, 60, 4_000)]
)


def tweedie(power, events):
    """The family, its predictor and its noise."""
    return Tweedie(power), np.array([np.log(MEAN)]), 1 / np.sqrt((2 - power) * events)


@tweedies
def test_a_tweedie_is_a_poisson_sum_of_gammas(power, events):
    family, *row = tweedie(power, events)
    size, counts = (2 - power) / (power - 1), np.arange(1, 6_000)[:, None]
    sums = stats.gamma(counts * size, scale=MEAN / events / size)
    chances, y = stats.poisson.pmf(counts, events), MEAN * np.array([0.01, 0.9, 1, 1.05, 3, 80])
    cdf = np.exp(-events) + (chances * sums.cdf(y)).sum(axis=0)
    assert_allclose(family.cdf(y, *row), cdf, atol=1e-8)
    logs = special.logsumexp(stats.poisson.logpmf(counts, events) + sums.logpdf(y), axis=0)
    assert_allclose(family.logpdf(y, *row)[logs > -500], logs[logs > -500], 1e-6, 1e-6)
    assert_allclose(family.logpdf(np.array([0.0, -1]), *row), [-events, -np.inf])
    assert_allclose(family.cdf(np.array([-1.0, 0, np.inf]), *row), [0, np.exp(-events), 1])


@tweedies
def test_a_tweedies_quantiles_undo_its_cdf(power, events):
    family, *row = tweedie(power, events)
    found = family.cdf(family.quantile(LEVELS, *row), *row)
    assert_allclose(found, np.maximum(LEVELS, np.exp(-events)), atol=1e-8)


@tweedies
def test_a_tweedies_draws_and_crps_agree_with_its_cdf(power, events):
    family, predictor, noise = tweedie(power, events)
    draws = family.draw(np.repeat(predictor, 20_000), noise, np.random.default_rng(0))
    y = np.array([-5, 0, MEAN, 3 * MEAN])
    chances = (draws <= y[:, None]).mean(axis=1)
    assert_allclose(chances, family.cdf(y, predictor, noise), atol=0.012)
    top = max(family.quantile(np.array([1 - 1e-7]), predictor, noise)[0], y[-1])
    edges = np.union1d(np.geomspace(1e-3, top, 3_000), [*y, *np.linspace(0, 3 * MEAN, 2_000)])
    middles = (edges[1:] + edges[:-1]) / 2
    misses = family.cdf(middles, predictor, noise) - (middles >= y[:, None])
    assert_allclose(family.crps(y, predictor, noise), misses**2 @ np.diff(edges), rtol=2e-3)


@pytest.mark.parametrize("noise", [0.01, 0.7, 2.0])
def test_a_gamma_is_scipys(noise):
    exact, row = stats.gamma(noise**-2, scale=MEAN * noise**2), (np.log([MEAN]), noise)
    y = exact.ppf(LEVELS)
    assert_allclose(Gamma().quantile(LEVELS, *row), y)
    assert_allclose(Gamma().cdf(y, *row), LEVELS)
    assert_allclose(Gamma().logpdf(y, *row), exact.logpdf(y))
    below = integrate.quad(lambda x: exact.cdf(x) ** 2, 0, y[3], points=y[:3])[0]
    above = integrate.quad(lambda x: exact.sf(x) ** 2, y[3], 3 * y[4], points=y[4:])[0]
    assert Gamma().crps(y[3:4], *row) == pytest.approx(below + above, rel=1e-5)


@pytest.mark.parametrize("centre", [-6.0, -1, 0, 4])
@pytest.mark.parametrize("variance", [1.0, 9.0, 30.0])
def test_a_wide_yes_gets_the_site_of_expectation_propagation(centre, variance):
    """From a cavity with this centre and variance, the posterior's moments imply the site."""
    eta = centre + np.sqrt(variance) * np.linspace(-9, 9, 20_001)
    mass = special.softmax(special.log_expit(eta) - (eta - centre) ** 2 / (2 * variance))
    mean = mass @ eta
    narrower = mass @ (eta - mean) ** 2
    for y, sign in ((1.0, 1), (0.0, -1)):
        point = np.array([[sign * mean], [narrower]])
        score, information, _ = sites_of(Bernoulli(), np.array([y]), point, Nuisance(0.0))
        assert score == pytest.approx(sign * (mean - centre) / variance, rel=5e-3)
        assert information == pytest.approx(1 / narrower - 1 / variance, rel=0.02)


@pytest.mark.parametrize("guess", [0, 7, 1e200, np.nan])
def test_a_counts_quantile_is_found_from_any_guess(guess):
    rates, levels = np.repeat([0.01, 12, 3e9], 7), np.tile([0, *LEVELS, 1], 3)
    found = count_quantiles(
        lambda y, at: special.gammaincc(y + 1, rates[at]), levels, np.full(21, guess)
    )
    assert_array_equal(found, np.maximum(stats.poisson.ppf(levels, rates), 0))


def test_roots_are_found_where_newtons_method_alone_would_diverge():
    roots = np.array([-30.0, 0.5, 80])

    def function(x, at):
        return np.arctan(x - roots[at]), 1 / (1 + (x - roots[at]) ** 2)

    assert_allclose(find_roots(function, np.zeros(3), -100, 100, 1e-9), roots)
