"""The scikit-learn classifier keeps that library's conventions and gives a GLM's answers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import bayestream as bs

pytest.importorskip("sklearn")

from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from bayestream.sklearn import BayesianClassifier


def sample(count=200, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(2, 1, (count, 3)), columns=["z", "y", "unit price"])
    sold = rng.random(count) < special.expit(1 + X.to_numpy() @ [1.0, -2.0, 0.0])
    return X, np.where(sold, "sold", "kept")


@estimator_checks.parametrize_with_checks([BayesianClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_scikit_learns_check_of_feature_names():
    estimator_checks.check_dataframe_column_names_consistency("ours", BayesianClassifier())


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_a_flat_prior_is_logistic_regression_with_no_penalty(fit_intercept):
    (X, y), weights = sample(), np.linspace(0, 3, 200)
    ours = BayesianClassifier(prior="flat", fit_intercept=fit_intercept).fit(X, y, weights)
    theirs = LogisticRegression(C=1e12, tol=1e-10, fit_intercept=fit_intercept).fit(X, y, weights)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-5)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-5)
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("settings", [{}, {"half_life": 50}], ids=str)
def test_partial_fits_equal_the_glm_inside_even_from_one_class(settings):
    (X, y), pieces = sample(), BayesianClassifier(**settings)
    pieces.partial_fit(X[:1], y[:1], classes=["sold", "kept"]).partial_fit(X[1:], y[1:])
    glm = bs.GLM(likelihood="bernoulli", **settings).learn(X, y == "sold")
    assert_allclose(pieces.predict_proba(X)[:, 1], glm.predict(X).mean)
    assert_allclose(special.expit(pieces.decision_function(X)), glm.predict(X).mean)
    assert_allclose(pieces.predict_interval(X, 0.8), glm.predict(X, noise=False).interval(0.8))


def test_a_third_label_is_refused_and_changes_nothing():
    X, y = sample()
    fitted = BayesianClassifier().fit(X, y)
    expected = fitted.predict_proba(X)
    with pytest.raises(bs.DataError, match=r"'lost'.*OneVsRestClassifier"):
        fitted.partial_fit(X[:2], ["sold", "lost"])
    assert_array_equal(fitted.predict_proba(X), expected)
    with pytest.raises(bs.DataError, match=r"one class.*classes="):
        BayesianClassifier().partial_fit(X[:2], ["sold", "sold"])


def test_it_needs_no_scaler_and_serves_for_many_classes():
    X, y = load_breast_cancer(return_X_y=True)
    ridge, default, theirs = (
        -cross_val_score(estimator, X, y, scoring="neg_log_loss").mean()
        for estimator in (
            BayesianClassifier(prior="ridge"),
            BayesianClassifier(),
            make_pipeline(StandardScaler(), LogisticRegression()),
        )
    )
    assert ridge < 1.1 * theirs
    # The default does not shrink these 30 columns, which is the price of its unbiased effects.
    assert default < 1.4 * theirs
    X, y = load_iris(return_X_y=True)
    assert OneVsRestClassifier(BayesianClassifier()).fit(X, y).score(X, y) > 0.93
