"""Average effects, lifts, and intervals that hold at every look."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import bayestream as bs

NEW, OLD = {"page": "new"}, {"page": "old"}


def trial(seed, rows=600):
    generator = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"page": generator.choice(["new", "old"], rows), "age": generator.random(rows)}
    )
    logs = 2 + table.age + (table.page == "new") * (0.1 + 0.2 * table.age)
    return table.assign(spend=generator.lognormal(logs, 0.5), shop=generator.integers(9, size=rows))


def test_an_average_effect_is_a_contrast_of_the_mean_rows():
    table = trial(0)
    peer = smf.ols("spend ~ page * age", table).fit().t_test([0, -1, 0, -table.age.mean()])
    effect = bs.Regression("spend ~ page * age").learn(table).difference(NEW, OLD, over=table)
    assert_allclose(effect.interval(), peer.conf_int()[0], 1e-9)


def test_without_interactions_the_table_changes_nothing():
    table = trial(0)
    model = bs.Regression("spend ~ page + s(age) + (1 | shop)").learn(table)
    holed = table.assign(age=table.age.mask(table.index < 5), shop=table.shop + 3)
    assert_allclose(
        model.difference(NEW, OLD, over=holed).interval(), model.difference(NEW, OLD).interval()
    )


@pytest.mark.parametrize("relative", [False, True])
def test_effects_on_the_scale_of_a_logged_target_are_covered(relative):
    hits = []
    for seed in range(200):
        table = trial(seed)
        old = np.exp(2 + table.age + 0.5**2 / 2)
        gain = np.mean(old * np.expm1(0.1 + 0.2 * table.age)) / (old.mean() if relative else 1)
        model = bs.Regression("log(spend) ~ page * age").learn(table)
        lower, upper = model.difference(NEW, OLD, over=table, relative=relative).interval()
        hits.append(lower < gain < upper)
    assert 0.91 < np.mean(hits) < 0.99


def test_a_lift_needs_a_base_that_is_known_and_is_not_zero():
    table = trial(1)
    assert bs.Regression("spend ~ page").learn(table).difference(
        NEW, OLD, relative=True
    ).mean == pytest.approx(
        table.spend[table.page == "new"].mean() / table.spend[table.page == "old"].mean() - 1
    )
    with pytest.raises(bs.DataError, match=r"'age'.*over"):
        bs.Regression("spend ~ page + age").learn(table).difference(NEW, OLD, relative=True)
    centred = table.assign(spend=table.spend - table.spend[table.page == "old"].mean() + 0.01)
    lift = bs.Regression("spend ~ page").learn(centred).difference(NEW, OLD, relative=True)
    assert lift.interval() == (-np.inf, np.inf)


def test_a_slip_in_the_settings_is_named():
    table = trial(1)
    model = bs.Regression("spend ~ page + age").learn(table)
    with pytest.raises(bs.DataError, match="label 'New'"):
        model.difference({"page": "New"}, OLD, over=table)
    with pytest.raises(bs.DataError, match="'age', row 3"):
        model.difference(NEW, OLD, over=table.assign(age=table.age.mask(table.index == 3, np.inf)))
    with pytest.raises(bs.DataError, match="no row to average"):
        model.difference(NEW, OLD, over=table[:0])


def test_the_ends_of_an_anytime_interval_are_where_the_mixture_test_rejects():
    table = trial(2, rows=40)
    model = bs.Regression("spend ~ page + age").learn(table)
    effect = model.difference(NEW, OLD)
    lower, upper = effect.interval(0.9, anytime=True)
    t, wider = (upper - effect.mean) / effect.scale, np.sqrt(1 + 40 / 10)
    assert stats.t(37, scale=wider).pdf(t) / stats.t(37).pdf(t) == pytest.approx(1 / 0.1)
    assert_allclose(model.posterior.interval(0.9, anytime=True)[0][1], lower / 2)


@pytest.mark.parametrize("settings", [{}, {"robust": True}])
def test_looking_often_finds_few_false_winners(settings):
    plain = anytime = 0
    for seed in range(60):
        generator, model, ends = np.random.default_rng(seed), bs.Regression("y ~ d", **settings), []
        for rows in np.geomspace(5, 500, 16).astype(int):
            model.learn({"d": np.arange(rows) % 2, "y": generator.normal(size=rows)})
            effect = model.difference({"d": 1}, {"d": 0})
            ends.append([effect.interval(), effect.interval(anytime=True)])
        misses = (np.prod(ends, axis=2) > 0).any(axis=0)
        plain, anytime = plain + misses[0], anytime + misses[1]
    assert anytime <= 5 < plain


def test_a_model_that_forgets_has_no_anytime_interval():
    model = bs.Regression("spend ~ page", half_life=100).learn(trial(0))
    for thing in (model.difference(NEW, OLD), model.posterior):
        with pytest.raises(ValueError, match="forgets"):
            thing.interval(anytime=True)
