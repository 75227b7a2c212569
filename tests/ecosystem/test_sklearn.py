"""The scikit-learn estimator keeps that library's conventions and gives a Regression's answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bayestream as bs

pytest.importorskip("sklearn")

from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE
from sklearn.linear_model import BayesianRidge, LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import estimator_checks

from bayestream.sklearn import BayesianRegressor


def sample(count=80, seed=0):
    """Columns out of alphabetical order, and one that is named as a target might be."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(2, 1, (count, 3)), columns=["z", "y", "unit price"])
    return X, 5 + X.to_numpy() @ [1.0, -2.0, 0.0] + rng.normal(0, 0.5, count)


@estimator_checks.parametrize_with_checks(
    [
        BayesianRegressor(),
        BayesianRegressor(prior=bs.NormalPrior(std=10), noise_std=1.0, fit_intercept=False),
    ]
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_scikit_learns_check_of_feature_names():
    estimator_checks.check_dataframe_column_names_consistency("ours", BayesianRegressor())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_flat_prior_is_weighted_least_squares(fit_intercept):
    (X, y), weights = sample(), np.linspace(0, 3, 80)
    ours = BayesianRegressor(prior="flat", fit_intercept=fit_intercept).fit(X, y, weights)
    theirs = LinearRegression(fit_intercept=fit_intercept).fit(X, y, weights)
    assert_allclose(ours.coef_, theirs.coef_)
    assert_allclose(ours.intercept_, theirs.intercept_)
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_a_normal_prior_is_ridge_and_knows_the_columns_by_name():
    X, y = sample(12)
    prior = bs.NormalPrior(std={"Intercept": 1e8} | dict.fromkeys(X, 0.25))
    ours = BayesianRegressor(prior=prior, noise_std=0.5).fit(X, y)
    assert_allclose(ours.coef_, Ridge(alpha=4).fit(X, y).coef_)
    assert ours.model_.posterior.names == ("Intercept", *ours.feature_names_in_)


def test_it_stands_in_for_bayesian_ridge():
    X, y = sample(500)
    mean, std = BayesianRegressor().fit(X, y).predict(X, return_std=True)
    their_mean, their_std = BayesianRidge().fit(X, y).predict(X, return_std=True)
    assert_allclose(mean, their_mean, atol=0.01)
    assert_allclose(std, their_std, rtol=0.03)


@pytest.mark.parametrize("settings", [{}, {"half_life": 20}, {"window": 30}], ids=str)
def test_partial_fits_equal_one_fit_and_the_regression_inside(settings):
    (X, y), weights, pieces = sample(), np.arange(80) // 2 % 3, BayesianRegressor(**settings)
    for part in (slice(0, 2), slice(2, 3), slice(3, 50), slice(50, 80)):
        pieces.partial_fit(X[part], y[part], sample_weight=weights[part])
    whole = BayesianRegressor(**settings).fit(*sample(seed=1)).fit(X, y, weights)
    expected = bs.Regression(**settings).learn(X, y, weight=weights).predict(X)
    for estimator in (pieces, whole):
        assert_allclose(estimator.predict(X, return_std=True), [expected.mean, expected.std])
        assert_allclose(estimator.predict_interval(X, 0.8), expected.interval(0.8))


def test_pipelines_cross_validation_and_searches():
    X, y = sample(120)
    shops = X.assign(shop=["a", "b", "c"] * 40)
    columns = make_column_transformer((OneHotEncoder(), ["shop"]), remainder=StandardScaler())
    pipeline = make_pipeline(columns, BayesianRegressor())
    assert cross_val_score(pipeline, shops, y).min() > 0.85
    assert_allclose(pipeline.fit(shops, y).predict(shops, return_std=True)[1], 0.5, rtol=0.2)
    assert_array_equal(
        RFE(BayesianRegressor(), n_features_to_select=2).fit(X, y).support_, [1, 1, 0]
    )
    search = GridSearchCV(BayesianRegressor(), {"half_life": [None, 5]}, cv=TimeSeriesSplit())
    assert search.fit(X, y + 10 * (np.arange(120) > 30)).best_params_ == {"half_life": 5}


def test_a_column_may_be_named_intercept():
    X, y = sample()
    renamed = BayesianRegressor().fit(X.rename(columns={"z": "Intercept"}), y)
    assert_allclose(renamed.coef_, BayesianRegressor().fit(X, y).coef_)


@pytest.mark.parametrize("weight", [-1.0, np.nan])
def test_a_failed_fit_leaves_the_estimator_as_it_was(weight):
    X, y = sample()
    fitted, blank = BayesianRegressor().fit(X, y), BayesianRegressor()
    expected = fitted.predict(X)
    for estimator in (fitted, blank):
        with pytest.raises(ValueError, match="weight"):
            estimator.fit(X[["z"]], y, sample_weight=[weight] + [1] * 79)
    assert_array_equal(fitted.predict(X), expected)
    with pytest.raises(NotFittedError):
        blank.predict(X)


@pytest.mark.parametrize("settings", [{"prior": "none"}, {"fit_intercept": "no"}, {"window": -1}])
def test_a_bad_parameter_is_named_when_fitting(settings):
    estimator = BayesianRegressor(**settings)
    with pytest.raises(ValueError, match=next(iter(settings))):
        estimator.fit(*sample())
