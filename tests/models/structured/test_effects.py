"""Contrasts and explanations, for plain regressions and for those with smooths and groups."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from samples import linear_table

import bayestream as bs
from bayestream._formula.table import as_table
from bayestream._models import interface

TABLE = linear_table(300).assign(
    y=lambda t: t.y + np.sin(2 * t.a) + t.till, day=np.arange(300) % 25
)
FORMULAS = [
    "y ~ a * b + shop + log(c) + offset(w)",
    "y ~ 0 + shop + poly(a, 2) + b:shop",
    "y ~ s(a) + b * shop + (1 + b | day) + (1 | till) + offset(w)",
    "y ~ s(a, b) + s(c):shop + (1 | day)",
]


@pytest.mark.filterwarnings("ignore:The group 'day' has no level")
@pytest.mark.parametrize("prior", ["auto", "flat"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_a_difference_is_that_of_two_joint_draws(formula, prior):
    model = bs.Regression(formula, prior=prior, noise_std=0.7).learn(TABLE)
    for pair in (TABLE[:2], TABLE[2:4].assign(day=[77, 78]), TABLE[4:6].assign(day=77, a=[9, 7])):
        difference = model.difference(*pair.to_dict("records"))
        assert difference.mean == pytest.approx(-np.diff(model.predict(pair).mean)[0])
        draws = model.sample_curves(pair, 20_000, seed=0)
        spread = np.subtract(*np.quantile(draws[:, 0] - draws[:, 1], [0.75, 0.25]))
        assert np.subtract(*difference.quantile([0.75, 0.25])) == pytest.approx(spread, rel=0.15)


def test_a_difference_is_a_contrast_of_least_squares():
    model = bs.Regression("y ~ a * shop + log(c - 1)", prior="flat").learn(TABLE)
    peer = smf.ols("y ~ a * shop + np.log(c - 1)", TABLE).fit()
    contrast = peer.t_test("shop[T.west] + 2 * a:shop[T.west] = 0")
    difference = model.difference({"shop": "west", "a": 2}, {"shop": "north", "a": 2})
    assert_allclose(difference.interval(), contrast.conf_int()[0])
    assert type(difference.mean) is type(difference.std) is float


def test_a_group_that_is_left_out_is_the_populations_average():
    model = bs.Regression("y ~ s(a) + b + (1 + b | day)").learn(TABLE)
    slope, effects = model.difference({"b": 1}, {"b": 0}), model.posterior.effects("day")
    assert_allclose([slope.mean, slope.std], [model.posterior.mean[1], model.posterior.std[1]])
    own = model.difference({"b": 1, "day": 0}, {"b": 0, "day": 0})
    assert own.mean == pytest.approx(slope.mean + effects["mean"][1])


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"a": 1}, {"a": 0}, "column 'b'.*does not cancel, since a:b differs"),
        ({"c": 1, "a": 1}, {"c": 2}, "column 'a'.*only one"),
        ({"Shop": "west"}, {"Shop": "north"}, "column 'Shop'.*not an input.*'shop'"),
        ({"c": None}, {"c": 2}, "column 'c'.*missing"),
        ({"c": -1}, {"c": 2}, "log"),
        (TABLE[:1], TABLE[1:2], "two dicts"),
    ],
)
def test_a_difference_that_has_no_answer_says_why(a, b, message):
    with pytest.raises(bs.DataError, match=message):
        bs.Regression(FORMULAS[0]).learn(TABLE).difference(a, b)


@pytest.mark.parametrize("terms", ["a + b * shop", "s(a) + b * shop + (1 | day)"])
@pytest.mark.parametrize("likelihood", [None, "student"])
def test_a_misspelt_label_is_refused_unless_it_cancels(terms, likelihood):
    formula = f"y ~ {terms}"
    model = bs.GLM(formula, likelihood=likelihood) if likelihood else bs.Regression(formula)
    model.learn(TABLE)
    with pytest.raises(bs.DataError, match=r"column 'shop'.*'West'\. Did you mean 'west'"):
        model.difference({"shop": "West", "b": 1}, {"shop": "north", "b": 1})
    with pytest.raises(bs.DataError, match=r"'xyz'\. Its labels are .*'north'"):
        model.difference({"shop": "xyz", "b": 1}, {"shop": "xyz", "b": 0})
    cancelled = model.difference({"shop": "xyz", "a": 1}, {"shop": "xyz", "a": 0})
    assert cancelled.mean == pytest.approx(model.difference({"a": 1}, {"a": 0}).mean)


@pytest.mark.parametrize("likelihood", [None, "student"])
def test_a_new_level_of_a_group_is_answered_with_a_warning(likelihood):
    formula = "y ~ a + (1 | till)"
    model = bs.GLM(formula, likelihood=likelihood) if likelihood else bs.Regression(formula)
    first, second = sorted(set(TABLE.till))[:2]
    known = model.learn(TABLE).difference({"till": first}, {"till": float(second)})
    with pytest.warns(bs.DataWarning, match="'till' has no level '99'"):
        new = model.difference({"till": first}, {"till": 99})
    assert new.scale > known.scale


@pytest.mark.parametrize("prior", ["auto", "flat"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_the_terms_sum_to_the_curve_and_average_zero(formula, prior):
    model = bs.Regression(formula, prior=prior).learn(TABLE)
    new = TABLE[::-7].assign(a=lambda t: (3 * t.a).mask(t.index == 299), day=lambda t: t.day * 2)
    parts = model.explain(new)
    assert parts.index.equals(new.index)
    assert parts.columns[0] == "baseline"
    assert_allclose(parts.sum(axis=1, skipna=False), model.predict(new).mean)
    terms = [term.name for term in interface.describe(model).design.terms[1:]]
    assert_allclose(model.explain(TABLE)[terms].mean(), 0, atol=1e-9)
    for term in terms:
        band = interface.term_band(model, as_table(new), [term])
        assert_allclose(band.mean, parts[term], atol=1e-9)


def test_terms_are_named_as_the_formula_has_them():
    parts = bs.Regression(FORMULAS[2]).learn(TABLE).explain(TABLE[:3])
    names = "baseline", "s(a)", "b", "shop", "b:shop", "(1 + b | day)", "(1 | till)", "offset"
    assert tuple(parts) == names


def test_a_slopes_share_is_its_distance_from_the_mean_times_the_slope():
    model = bs.Regression("y ~ a + b").learn(TABLE)
    rows = pd.DataFrame({"a": [4.0], "b": [0.0]})
    distance, posterior = 4 - TABLE.a.mean(), model.posterior
    assert model.explain(rows).a[0] == pytest.approx(distance * posterior.mean[1])
    band = interface.term_band(model, as_table(rows), ["a"])
    assert band.std[0] == pytest.approx(distance * posterior.std[1])
