"""The River regressor keeps that library's conventions, with features that come and go."""

import copy
import math
import pickle
import pickletools
import random

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayestream as bs

pytest.importorskip("river")

from river import checks, datasets, evaluate, linear_model, metrics, preprocessing, proba

from bayestream.river import BayesianRegressor

FIXED = {"prior": bs.NormalPrior(mean=0.5, std=2.0), "noise_std": 0.3}
both_kinds = pytest.mark.parametrize("adaptive", [False, True])


def sparse_rows(count=60, seed=0):
    """Features with keys of every sort, which arrive late and are often absent."""
    rng, arrivals = (
        np.random.default_rng(seed),
        {"b": 0, 1: 3, "1": 9, ("a", 2): 20, "Intercept": 30},
    )
    for row in range(count):
        x = {key: rng.normal(3) for key, at in arrivals.items() if row >= at and rng.random() < 0.7}
        yield x, 1 + x.get(1, 0) - 2 * x.get("1", 0) + x.get("Intercept", 0) + rng.normal(0, 0.3)


def taught(rows, **settings):
    model = BayesianRegressor(**settings)
    for x, y in rows:
        model.learn_one(x, y)
    return model


@pytest.mark.parametrize("settings", [{}, {"adaptive": True}], ids=str)
def test_rivers_own_checks(settings):
    model = BayesianRegressor(**settings)
    assert not model._unit_test_skips()
    # The checks shuffle and drop features at random.
    random.seed(0)
    checks.check_estimator(model)


def test_an_absent_feature_is_zero_and_an_unseen_one_has_its_prior():
    rows = list(sparse_rows())
    keys = list({key: None for x, _ in rows for key in x})
    model, precision, moment = BayesianRegressor(**FIXED), np.eye(6) / 4, np.full(6, 0.5 / 4)
    for step, (x, y) in enumerate(rows):
        terms, weight = np.array([1, *(x.get(key, 0) for key in keys)]), 1 + step % 3
        solved = np.linalg.solve(precision, terms)
        forecast = model.predict_dist_one(x)
        assert_allclose([forecast.mu, forecast.sigma**2], [solved @ moment, solved @ terms + 0.09])
        assert model.predict_one(x) == forecast.mu
        model.learn_one(x, y, w=weight)
        precision += weight * np.outer(terms, terms) / 0.09
        moment += weight * terms * y / 0.09


@pytest.mark.parametrize("settings", [{}, {"half_life": 15}, {"window": 25}], ids=str)
def test_late_features_give_the_posterior_of_a_table_filled_with_zeros(settings):
    rows = list(sparse_rows())
    keys = list({key: None for x, _ in rows for key in x})
    matrix = np.array([[x.get(key, 0) for key in keys] for x, _ in rows])
    expected = bs.Regression(**settings).learn(matrix, [y for _, y in rows]).posterior
    assert_allclose(taught(rows, **settings).model.posterior.table(), expected.table(), rtol=1e-6)


def test_text_is_an_indicator_for_each_value_and_a_date_is_days():
    mixed, plain = BayesianRegressor(**FIXED), BayesianRegressor(**FIXED)
    for day, shop in enumerate(["north", "south", " north", None, "east", "south"], start=1):
        x = {"day": f"1970-01-0{day + 1}", "open": day % 2 == 0} | ({"shop": shop} if shop else {})
        numbers = {"day": day, "open": 1 - day % 2} | ({shop.strip(): 1} if shop else {})
        assert_allclose(mixed.predict_one(x), plain.predict_one(numbers))
        mixed.learn_one(x, day**2)
        plain.learn_one(numbers, day**2)
    assert mixed.model.posterior.names[-3:] == ("shop[north]", "shop[south]", "shop[east]")


@both_kinds
@pytest.mark.parametrize("key", ["a", "shop", "new"])
@pytest.mark.parametrize("null", [None, math.nan])
def test_a_missing_value_is_not_an_absent_one(adaptive, key, null):
    model = taught([({"a": 1, "shop": "north"}, 2)], adaptive=adaptive)
    x = {"a": 2, "shop": "north", key: null}
    assert model.predict_one(x) is None
    model.learn_one(x, 3)
    model.learn_one({"a": 2}, null)
    assert (model.model.rows, model.model.skipped) == (1, 2)


@both_kinds
@pytest.mark.parametrize(
    ("x", "y", "w", "message"),
    [
        ({"b": "cheap"}, 1, 1, "column 'b'.*expected a number"),
        ({"new": 1, "b": "cheap"}, 1, 1, "column 'b'.*expected a number"),
        ({"new": "3.5"}, 1, 1, "column 'new'.*looks like numbers"),
        ({"new": math.inf}, 1, 1, "column 'new'.*infinite"),
        ({"new": [1, 2]}, 1, 1, "column 'new'.*single value"),
        ({"new": 1}, "high", 1, "column 'y'"),
        ({"new": 1}, 1, -1, "negative"),
    ],
)
def test_a_bad_row_is_named_and_changes_nothing(adaptive, x, y, w, message):
    model = taught(sparse_rows(8), adaptive=adaptive)
    before = pickle.dumps(model)
    with pytest.raises(bs.DataError, match=message):
        model.learn_one(x, y, w)
    assert pickle.dumps(model) == before


def test_a_level_that_differs_only_in_case_gets_a_warning():
    model = taught([({"shop": "north"}, 1)])
    with pytest.warns(bs.DataWarning, match="'north' and 'North'"):
        model.learn_one({"shop": "North"}, 2)


def test_too_many_levels_are_refused():
    model, ids = BayesianRegressor(), pd.DataFrame({"id": [f"user{n}" for n in range(50_000)]})
    with pytest.raises(bs.DataError, match="limit"):
        model.learn_many(ids, np.zeros(50_000))
    assert model.model.rows == 0


@both_kinds
def test_predicting_an_unseen_feature_widens_the_band_and_creates_no_state(adaptive):
    model, twin = (taught(sparse_rows(), adaptive=adaptive) for _ in range(2))
    usual = model.predict_dist_one({"b": 3})
    assert usual.sigma < model.predict_dist_one({"b": 3, "new": 5}).sigma < math.inf
    twin.predict_one({"b": 3})
    assert pickle.dumps(model) == pickle.dumps(twin)


@both_kinds
def test_a_copy_carries_on_alike_and_names_no_private_class(adaptive):
    rows = list(sparse_rows())
    model = taught(rows[:25], adaptive=adaptive)
    names = [text for _, text, _ in pickletools.genops(pickle.dumps(model)) if type(text) is str]
    assert not {"_Features", "Kind"} & set(names)
    copies = [pickle.loads(pickle.dumps(model)), copy.deepcopy(model), model]
    for x, y in rows[25:]:
        assert_allclose([each.predict_one(x) for each in copies], model.predict_one(x), rtol=1e-9)
        for each in copies:
            each.learn_one(x, y)


@both_kinds
@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_tables_equal_their_rows_in_turn(adaptive, library):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"a": rng.normal(size=40), "b": rng.normal(size=40)}, index=range(5, 45))
    table.loc[9, "a"] = np.nan
    y = (table.b + rng.normal(size=40)).to_numpy()
    looped = taught(zip(table.to_dict("records"), y, strict=True), adaptive=adaptive)
    batched = BayesianRegressor(adaptive=adaptive)
    batched.learn_many(library(table), y)
    new = table.drop(columns="b").assign(shop=["north", None] * 20)
    series = batched.predict_many(library(new))
    assert type(series) is type(library(new)["a"])
    assert_allclose(series, np.array(list(map(looped.predict_one, new.to_dict("records"))), float))
    assert batched.predict_many(new).index.equals(new.index)


def test_the_distribution_answers_under_both_libraries_names():
    model = taught(sparse_rows(), prior="flat")
    inner = model.model.predict_one(dict.fromkeys(model.model.posterior.names, 0) | {"b": 2})
    law = stats.t(60 - 6, inner.mean, inner.scale)
    forecast = model.predict_dist_one({"b": 2})
    assert isinstance(forecast, proba.base.Distribution)
    assert isinstance(forecast, bs.Predictive)
    assert_allclose([forecast.mu, forecast.mean, forecast.mode], law.mean())
    assert_allclose([forecast.sigma, forecast.std], law.std())
    assert_allclose([forecast(1.2), forecast.cdf(1.2)], [law.pdf(1.2), law.cdf(1.2)])
    assert_allclose(forecast.interval(0.9), law.interval(0.9))
    assert type(forecast.sample()) is float
    assert stats.kstest(forecast.sample(2000, seed=0), law.cdf).pvalue > 0.01
    assert forecast.n_samples == 60
    assert str(forecast).startswith("Predictive(mean=")


def test_progressive_validation_of_pipelines():
    def error(model, **options):
        stream = datasets.TrumpApproval()
        return evaluate.progressive_val_score(stream, model, metrics.MAE(), **options).get()

    theirs = error(linear_model.BayesianLinearRegression())
    assert error(BayesianRegressor(adaptive=True)) < error(BayesianRegressor()) < theirs
    assert error(preprocessing.StandardScaler() | BayesianRegressor()) < 1
    assert error(BayesianRegressor(adaptive=True, delay=2), delay=3) < 1


@pytest.mark.parametrize("settings", [{"adaptive": True, "window": 5}, {"delay": 2}, {"prior": 1}])
def test_settings_that_do_not_go_together_are_named(settings):
    with pytest.raises(bs.Error, match=list(settings)[-1]):
        BayesianRegressor(**settings)


@pytest.mark.parametrize("kind", ["regressor", "classifier"])
def test_a_missing_input_does_not_spoil_a_progressive_score(kind):
    from river import evaluate, metrics

    from bayestream.river import BayesianClassifier

    rows = [({"x": None if at == 20 else at % 5}, at % 5 > 1) for at in range(40)]
    model, metric = BayesianRegressor(), metrics.MAE()
    if kind == "classifier":
        model, metric = BayesianClassifier(), metrics.LogLoss()
    assert 0 < evaluate.progressive_val_score(rows, model, metric).get() < 0.7
