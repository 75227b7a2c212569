"""The River classifier keeps that library's conventions, with features that come and go."""

import math
import pickle
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import bayestream as bs

pytest.importorskip("river")

from river import checks, datasets, evaluate, linear_model, metrics, preprocessing

from bayestream.river import BayesianClassifier


def sparse_rows(count, seed=0):
    """Features that arrive late and are often absent."""
    rng, arrivals = np.random.default_rng(seed), {"b": 0, 1: 3, "1": 9, "late": count - 20}
    for row in range(count):
        x = {key: rng.normal() for key, at in arrivals.items() if row >= at and rng.random() < 0.7}
        yield x, bool(x.get(1, 0) - 2 * x.get("1", 0) > rng.logistic())


def taught(rows, **settings):
    model = BayesianClassifier(**settings)
    for x, y in rows:
        model.learn_one(x, y)
    return model


def test_rivers_own_checks():
    model = BayesianClassifier()
    assert not model._unit_test_skips()
    # The checks shuffle and drop features at random.
    random.seed(0)
    checks.check_estimator(model)


@pytest.mark.parametrize(
    ("count", "settings", "gap"), [(80, {}, 1e-6), (80, {"half_life": 30}, 1e-6), (9_000, {}, 0.1)]
)
def test_late_features_give_the_posterior_of_a_table_filled_with_zeros(count, settings, gap):
    rows = list(sparse_rows(count))
    keys = list({key: None for x, _ in rows for key in x})
    matrix = np.array([[x.get(key, 0) for key in keys] for x, _ in rows])
    glm = bs.GLM(likelihood="bernoulli", **settings).learn(matrix, [y for _, y in rows])
    ours, expected = taught(rows, **settings).model.posterior, glm.posterior
    assert_allclose((ours.mean - expected.mean) / expected.std, 0, atol=gap)
    assert_allclose(ours.std, expected.std, rtol=gap)


def test_an_unseen_feature_widens_the_interval_and_creates_no_state():
    model = taught(sparse_rows(80))
    before, (lower, upper) = pickle.dumps(model), model.predict_interval_one({"b": 1})
    assert lower < model.predict_proba_one({"b": 1})[True] < upper
    assert np.ptp(model.predict_interval_one({"b": 1, "new": 3})) > upper - lower
    assert pickle.dumps(model) == before
    assert pickle.loads(before).predict_interval_one({"b": 1}) == pytest.approx((lower, upper))


def test_a_third_label_is_refused_and_a_missing_value_is_skipped():
    model = taught(sparse_rows(30))
    before = pickle.dumps(model)
    for x in ({"b": 1.0}, {"new": 1.0}):
        with pytest.raises(bs.DataError, match="0 or 1"):
            model.learn_one(x, 2)
    assert pickle.dumps(model) == before
    model.learn_one({"b": None}, True)
    assert (model.model.rows, model.model.skipped) == (30, 1)
    assert model.predict_one({"b": math.nan}) is None
    assert model.predict_proba_one({"b": None}) == {}


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_tables_equal_their_rows_in_turn(library):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"a": rng.normal(size=40), "shop": ["n", "s"] * 20}, index=range(5, 45))
    y = (table.a > rng.logistic(size=40)).to_numpy()
    table.loc[9, "a"] = np.nan
    rows, batched = table.to_dict("records"), BayesianClassifier()
    looped = taught(zip(rows, y, strict=True))
    batched.learn_many(library(table), y)
    chances = batched.predict_proba_many(library(table))
    assert type(chances) is type(library(table))
    each = [list(looped.predict_proba_one(x).values()) or [np.nan] * 2 for x in rows]
    assert_allclose(chances.to_numpy(), each)
    assert batched.predict_many(library(table)).to_list() == list(map(looped.predict_one, rows))
    assert batched.predict_proba_many(table).index.equals(table.index)


def test_it_scores_better_than_rivers_own_with_no_scaler():
    ours, theirs = (
        evaluate.progressive_val_score(datasets.Phishing(), model, metrics.LogLoss()).get()
        for model in (
            BayesianClassifier(),
            preprocessing.StandardScaler() | linear_model.LogisticRegression(),
        )
    )
    assert ours < theirs
