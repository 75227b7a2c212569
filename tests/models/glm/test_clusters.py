"""A GLM's clustered and robust intervals, its average effects, and looking at it often."""

from functools import partial, reduce

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from models.glm.outcomes import covered, simulated
from numpy.testing import assert_allclose
from scipy import special

import bayestream as bs
from bayestream._distributions.predictive import reported
from bayestream._models import interface

TREATED, CONTROL = {"d": 1}, {"d": 0}


def visits(users, each, seed=0):
    """Each user is in one arm, and has a rate of their own. The treatment does nothing."""
    rng = np.random.default_rng(seed)
    user, x = rng.permutation(np.arange(users * each) // each), rng.normal(size=users * each)
    y = rng.poisson(np.exp(0.3 * x + rng.normal(0, 0.5, users)[user]))
    return pd.DataFrame({"user": user, "d": user % 2, "x": x, "y": y})


@pytest.mark.parametrize(("users", "each"), [(10, 30), (50, 10), (5_000, 2)])
def test_a_clustered_interval_holds(users, each):
    new = partial(bs.GLM, "I(y > 0) ~ d + x", likelihood="bernoulli", cluster="user")
    models = (new().learn(visits(users, each, seed)) for seed in range(60))
    bounds = [model.difference(TREATED, CONTROL).interval(0.8) for model in models]
    assert 0.68 <= covered(0, *np.transpose(bounds)) <= 0.92


def test_every_route_agrees_with_statsmodels_past_the_rows_that_are_held():
    table = visits(200, 200)
    peer = smf.glm("y ~ d + x", table, family=sm.families.Poisson())
    peer = peer.fit(cov_type="cluster", cov_kwds={"groups": table.user})
    new = partial(bs.GLM, "y ~ d + x", likelihood="poisson", cluster="user")
    ordered = table.sort_values("y")
    pieces = [ordered[start : start + 8_000] for start in range(0, len(table), 8_000)]
    for model in (
        new().learn(table),
        bs.merge(new().learn(table[at::2]) for at in range(2)),
        bs.from_bytes(reduce(bs.GLM.learn, pieces, new()).to_bytes()),
    ):
        assert_allclose((model.posterior.mean - peer.params) / peer.bse, 0, atol=0.5)
        assert_allclose(model.posterior.scale, peer.bse, rtol=0.1)


@pytest.mark.parametrize("unit", [1e-7, 1, 1e7])
def test_only_the_ratios_of_sampling_weights_matter(unit):
    table = simulated("bernoulli", 900).assign(w=np.exp(np.linspace(0, 3, 900)))
    peer = smf.glm("y ~ a + b", table, family=sm.families.Binomial(), var_weights=table.w)
    peer, new = (
        peer.fit(cov_type="HC0"),
        partial(bs.GLM, "y ~ a + b", likelihood="bernoulli", robust=True),
    )
    table["w"] *= unit
    replayed = new()
    risks = replayed.predict_then_learn(table, weight="w").mean
    assert np.abs(risks - table.truth)[300:].mean() < 0.06
    for model in (replayed, bs.merge(new().learn(table[at::3], weight="w") for at in range(3))):
        assert_allclose((model.posterior.mean - peer.params) / peer.bse, 0, atol=0.1)
        assert_allclose(model.posterior.scale, peer.bse, rtol=0.03)


def test_clusters_widen_a_risks_interval_and_leave_its_mean():
    table, new = visits(40, 50), partial(bs.GLM, "I(y > 0) ~ d + x", likelihood="bernoulli")
    plain, clustered = new().learn(table), new(cluster="user").learn(table)
    probe = table[:3].assign(x=0.0)
    assert_allclose(clustered.predict(probe).mean, plain.predict(probe).mean, rtol=1e-5)
    risk = clustered.predict(probe, noise=False)
    assert (risk.std > 1.5 * plain.predict(probe, noise=False).std).all()
    assert_allclose(reported(clustered.predict(probe)).interval(), risk.interval())
    assert clustered.predict_one(probe.iloc[0].to_dict(), noise=False).std == pytest.approx(
        risk.std[0]
    )


def test_an_average_effect_is_a_difference_of_risks():
    table = simulated("bernoulli", 3_000)
    model = bs.GLM("y ~ a + b", likelihood="bernoulli").learn(table)
    first, slope, second = model.posterior.sample(2_000, seed=0).T[:, :, None]
    high, low = (
        special.expit(first + slope * a + second * table.b.to_numpy()).mean(axis=1) for a in (1, 0)
    )
    for relative, draws in ((False, high - low), (True, high / low - 1)):
        effect = model.difference({"a": 1}, {"a": 0}, over=table, relative=relative)
        assert_allclose([effect.mean, effect.std], [draws.mean(), draws.std()], rtol=0.05)


@pytest.mark.parametrize("relative", [False, True])
def test_an_average_effect_under_a_log_counts_each_arms_own_noise(relative):
    lognormal_means = np.exp(np.array([1.0, 0.5]) ** 2 / 2)
    truth = (lognormal_means[0] - lognormal_means[1]) / (lognormal_means[1] if relative else 1)
    effects = []
    for seed in range(100):
        d = np.arange(600) % 2
        table = {"d": d, "y": np.exp(np.random.default_rng(seed).normal(0, 0.5 + 0.5 * d))}
        model = bs.GLM("log(y) ~ d", likelihood="normal", noise="~ d").learn(table)
        effects.append(model.difference(TREATED, CONTROL, over=table, relative=relative))
    assert covered(truth, *np.transpose([effect.interval() for effect in effects])) >= 0.9
    means, stds = np.transpose([(effect.mean, effect.std) for effect in effects])
    assert stds.mean() == pytest.approx(means.std(), rel=0.15)


def test_looking_after_every_batch_finds_few_false_winners():
    wins = 0
    for seed in range(30):
        rng, model, bounds = (
            np.random.default_rng(seed),
            bs.GLM("y ~ d", likelihood="bernoulli"),
            [],
        )
        for _ in range(10):
            model.learn({"d": np.arange(200) % 2, "y": rng.random(200) < 0.2})
            bounds.append(model.difference(TREATED, CONTROL).interval(0.9, anytime=True))
        wins += covered(0, *np.transpose(bounds)) < 1
    assert wins <= 4
    with pytest.raises(bs.Error, match="forget"):
        bs.GLM("y ~ a", likelihood="poisson", half_life=9).posterior.interval(anytime=True)


def test_an_odds_ratio_has_the_interval_of_its_difference_with_few_clusters():
    rng = np.random.default_rng(0)
    user = rng.integers(8, size=400)
    table = {"user": user, "g": np.array(list("aabbcccc"))[user]}
    table["y"] = 1 * (rng.normal(rng.normal(size=8)[user]) > 0)
    model = bs.GLM("y ~ g", likelihood="bernoulli", cluster="user").learn(table)
    shown = interface.summary(model)["odds_ratios"]["g[c] / g[a]"]
    expected = np.exp(model.difference({"g": "c"}, {"g": "a"}).interval())
    assert_allclose([shown["lower"], shown["upper"]], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", [bs.Regression, partial(bs.GLM, likelihood="poisson")])
def test_robust_shards_keep_their_rows_apart_though_some_were_skipped(kind):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "y": rng.poisson(3, 60)})
    table.loc[:9, "x"] = None
    whole, *shards = (
        kind("y ~ x", robust=True).learn(rows) for rows in (table, table[:30], table[30:])
    )
    assert_allclose(bs.merge(shards).posterior.std, whole.posterior.std, rtol=1e-6)
