"""The predictive is the mixture, over every cell, of that cell's distribution."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from models.grid.dense import FAMILIES, Case, any_grid_will_do, every_case, log_density, rows
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

pytestmark = any_grid_will_do
NEW = {"x": [-1.3, 0.2, 2.0, 0.9]}


def learned(case, count=8):
    """A grid, and the dense weights of its cells at the next row."""
    table = rows(case.family, count)
    return case.grid().learn(table), case.before_a_row(case.posterior(table))


@every_case
def test_moments_and_densities(case):
    (grid, weights), y = learned(case), [1.0, 0.0, 1.0, 0.0]
    predictive = grid.predict(NEW)
    for row, x in enumerate(NEW["x"]):
        law = case.law(x)
        mean = np.sum(weights * law.mean())
        variance = np.sum(weights * (law.var() + (law.mean() - mean) ** 2))
        assert_allclose([predictive.mean[row], predictive.std[row] ** 2], [mean, variance])
        assert_allclose(predictive.cdf(y)[row], np.sum(weights * law.cdf(y[row])))
        density = special.logsumexp(log_density(law, y[row]), b=weights)
        assert_allclose(predictive.logpdf(y)[row], density)


@every_case
@pytest.mark.parametrize("level", [1e-5, 0.3, 0.975])
def test_a_quantile_is_the_least_outcome_that_reaches_its_level(case, level):
    grid, weights = learned(case)
    for x, point in zip(NEW["x"], grid.predict(NEW).quantile(level), strict=True):
        below, above = (np.sum(weights * case.law(x).cdf(point + step)) for step in (-1e-7, 1e-7))
        assert below < level <= above


def test_the_ends_of_the_range():
    ends = {"normal": [-np.inf, np.inf], "student": [-np.inf, np.inf], "poisson": [0, np.inf]}
    for family, expected in (ends | {"bernoulli": [0, 1]}).items():
        predictive = learned(Case(family))[0].predict_one({"x": 0.5})
        assert_array_equal(predictive.quantile([0, 1]), expected)
        assert_array_equal(predictive.cdf([-np.inf, np.inf]), [0, 1])
        assert_array_equal(predictive.logpdf([-np.inf, np.inf]), -np.inf)


def test_the_density_far_out_comes_from_unlikely_cells():
    case, table = Case(), rows(count=60)
    logs = np.log(case.posterior(table)[1:]) + case.law(1.0).logpdf(40)[1:]
    assert_allclose(
        case.grid().learn(table).predict_one({"x": 1}).logpdf(40), special.logsumexp(logs)
    )


@every_case
def test_the_curve_is_the_distribution_of_the_expected_target(case):
    grid, weights = learned(case)
    curve = grid.predict(NEW, noise=False)
    for row, x in enumerate(NEW["x"]):
        means = case.law(x).mean().ravel()
        order = np.argsort(means)
        ends = means[order][np.searchsorted(np.cumsum(weights.ravel()[order]), [0.1, 0.9])]
        assert_allclose(np.array(curve.interval(0.8))[:, row], ends)
        assert_allclose(curve.mean[row], weights.ravel() @ means)
        assert_allclose(curve.std[row] ** 2, np.cov(means, aweights=weights.ravel(), ddof=0))
        assert_allclose(curve.cdf(0.61)[row], weights.ravel()[means <= 0.61].sum())


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_draws_follow_the_distribution_function(family, noise):
    predictive = learned(Case(family))[0].predict(NEW, noise=noise)
    draws = predictive.sample(10_000, seed=3)
    assert_array_equal(draws, predictive.sample(10_000, seed=3))
    for level in (0.1, 0.5, 0.9):
        point = predictive.quantile(level)
        assert_allclose((draws <= point).mean(axis=0), predictive.cdf(point), atol=0.02)


def test_drawn_curves_are_whole_functions():
    grid = learned(Case("poisson"))[0]
    curves = grid.sample_curves({"x": [0, 1, None, 2]}, 5, seed=2)
    slope, intercept = grid.posterior.sample(5, seed=2).T
    assert_allclose(curves, np.exp(intercept[:, None] + np.outer(slope, [0, 1, np.nan, 2])))


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize(
    "case", [*map(Case, FAMILIES), Case("normal", 0.05, noise_axis=True)], ids=str
)
def test_the_ranked_probability_score_is_its_integral(case, noise):
    grid, weights = learned(case)
    law, y = case.law(0.5), 1.0
    if not noise:
        expected = stats.energy_distance(law.mean().ravel(), [y], weights.ravel()) ** 2 / 2
    else:
        step = 1 if case.family in FAMILIES[3:] else 0.02
        points = y + step * (np.arange(-600, 600) + 0.5)
        cdf = np.tensordot(law.cdf(points.reshape(-1, *[1] * weights.ndim)), weights, weights.ndim)
        expected = step * np.sum((cdf - (points > y)) ** 2)
    score = grid.predict({"x": [-1.0, 0.5]}, noise=noise)._crps(np.array([0.0, y]))[1]
    assert_allclose(score, expected, rtol=3e-4)


@pytest.mark.parametrize("noise", [True, False])
@pytest.mark.parametrize("case", [Case(), Case("poisson", 0.05)], ids=str)
def test_a_rows_answer_does_not_depend_on_the_others(case, noise):
    grid, x = learned(case)[0], np.linspace(-2, 2, 700)
    x[::9] = np.nan
    table = grid.predict({"x": x}, noise=noise).table().to_numpy()
    assert_array_equal(np.isnan(table).all(axis=1), np.isnan(x))
    for row in (0, 1, 350, 699):
        one = grid.predict_one({"x": x[row]}, noise=noise)
        assert type(one.mean) is type(one.std) is type(one.interval()[0]) is float
        assert_allclose([one.mean, one.std, *one.interval()], table[row], rtol=1e-9)
    assert grid.predict({"x": []}, noise=noise).table().shape == (0, 4)


def test_a_prediction_outlasts_later_rows_and_changes_to_its_input():
    grid, x = learned(Case("laplace"))[0], np.array([0.5, 1.0])
    expected, kept = grid.predict({"x": x}).table(), grid.predict({"x": x})
    x += 1
    grid.learn(rows(seed=5))
    assert kept.table().equals(expected)


def test_a_prediction_pickled_under_format_1_can_still_work_out_its_results():
    [path] = (Path(__file__).parents[1] / "saved" / "1").glob("*.pickle")
    prediction, _ = pickle.loads(path.read_bytes())["grid prediction"]
    expected = prediction.interval()
    # As if it had been pickled before anything was asked of it.
    del prediction._forecasts._logs
    assert_allclose(prediction.interval(), expected)
