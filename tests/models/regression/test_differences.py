"""Average effects, lifts, and intervals that hold at every look."""

import pickle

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


def test_a_lift_has_fiellers_distribution():
    rng = np.random.default_rng(0)
    new, old = rng.normal(6, 4, 12), rng.normal(9, 4, 12)
    table = pd.DataFrame({"spend": np.r_[new, old], "page": np.repeat(["new", "old"], 12)})
    lift = bs.Regression("spend ~ page").learn(table).difference(NEW, OLD, relative=True)
    variance = (new.var(ddof=1) + old.var(ddof=1)) / 2 / 12

    def cdf(share):
        error = np.sqrt(variance * (1 + (1 + share) ** 2))
        return stats.t.cdf(((1 + share) * old.mean() - new.mean()) / error, 22)

    shares = np.array([-0.7, -0.3, 0, 0.4])
    assert_allclose(cdf(np.array(lift.interval(0.9))), [0.05, 0.95], rtol=1e-6)
    assert_allclose(lift.cdf(shares), cdf(shares), rtol=1e-6)
    assert_allclose(lift.quantile(cdf(shares)), shares, atol=1e-6)
    slopes = (cdf(shares + 1e-6) - cdf(shares - 1e-6)) / 2e-6
    assert_allclose(np.exp(lift.logpdf(shares)), slopes, rtol=1e-4)
    assert stats.kstest(lift.sample(2000, seed=0), cdf).pvalue > 0.01
    assert pickle.loads(pickle.dumps(lift)).interval() == lift.interval()


def test_looking_often_at_a_lift_in_skewed_sales_seldom_finds_a_false_winner():
    winners = set()
    for seed in range(200):
        rng, model = np.random.default_rng(seed), bs.Regression("spend ~ page", robust=True)
        for rows in (50, 40, 55, 75, 110, 150):
            page = np.where(rng.random(rows) < 0.2, "new", "old")
            model.learn({"page": page, "spend": rng.lognormal(0, 1.5, rows)})
            lower, upper = model.difference(NEW, OLD, relative=True).interval(anytime=True)
            if not lower < 0 < upper:
                winners.add(seed)
    assert len(winners) / 200 < 0.07


def test_an_infinite_input_is_refused_by_name():
    model = bs.Regression("y ~ x").learn({"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]})
    with pytest.raises(bs.DataError, match=r"'x'.*infinite"):
        model.difference({"x": 1}, {"x": np.inf})
