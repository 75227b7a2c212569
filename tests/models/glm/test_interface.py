"""What a GLM takes, what it refuses, and how it shows what it found."""

import numpy as np
import pandas as pd
import pytest
from models.glm.outcomes import LIKELIHOODS, simulated
from numpy.testing import assert_allclose
from scipy import special

import bayestream as bs
from bayestream._models import interface

RISKS = simulated("bernoulli", 200)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"likelihood": "logistic"}, "Did you mean 'bernoulli'"),
        ({"likelihood": lambda params, row: 0}, "use Grid"),
        ({"likelihood": "poisson", "noise": "~ a"}, "numbers and amounts"),
        ({"likelihood": "poisson", "prior": "lasso"}, "'ridge', 'flat' or a NormalPrior"),
        ({"likelihood": "normal", "noise": "y ~ a"}, "noise"),
    ],
)
def test_a_setting_that_cannot_work_is_named(settings, message):
    with pytest.raises(bs.Error, match=message):
        bs.GLM("y ~ a", **settings)


@pytest.mark.parametrize("verb", ["learn", "predict_then_learn"])
@pytest.mark.parametrize(
    ("likelihood", "good", "bad"),
    [
        ("bernoulli", 1, 2),
        ("bernoulli", 1, 0.5),
        ("bernoulli", "yes", "maybe"),
        ("poisson", 3, -1),
        ("negative_binomial", 3, 2.5),
        ("gamma", 0.1, 0),
        ("tweedie", 0, -0.1),
    ],
)
def test_an_impossible_target_names_its_row_and_nothing_is_learned(likelihood, good, bad, verb):
    model = bs.GLM("y ~ a", likelihood=likelihood)
    model.predict_then_learn({"a": np.arange(9.0), "y": [good] * 9})
    before = model.to_bytes()
    with pytest.raises(bs.DataError, match="column 'y', row 2"):
        getattr(model, verb)({"a": [1, 2, 3], "y": [good, good, bad]})
    with pytest.raises(bs.DataError, match="column 'y'"):
        model.learn_one({"a": 1.0, "y": bad})
    assert model.to_bytes() == before


@pytest.mark.parametrize(
    ("target", "no", "yes"),
    [
        ("y", False, True),
        ("y", "No", "Yes"),
        ("y", "false", "true"),
        ("I(y == 'bad')", "ok", "bad"),
    ],
)
def test_every_spelling_of_yes_gives_one_model(target, no, yes):
    spelt = RISKS.assign(y=np.where(RISKS.y, yes, no))
    model = bs.GLM(f"{target} ~ a", likelihood="bernoulli").learn(spelt)
    expected = bs.GLM("y ~ a", likelihood="bernoulli").learn(RISKS)
    assert_allclose(model.posterior.table(), expected.posterior.table())
    assert f"'{str(yes).lower()}' counts as 1" in repr(model.posterior).lower() or yes is True


@pytest.mark.parametrize(("likelihood", "ratio"), [("bernoulli", "odds"), ("poisson", "rate")])
def test_ratios_are_the_exponentials_of_the_coefficients(likelihood, ratio):
    model = bs.GLM("y ~ a + b", likelihood=likelihood).learn(simulated(likelihood, 200))
    posterior, shown = model.posterior, interface.summary(model, 0.9)[f"{ratio}_ratios"]
    expected = np.exp([posterior.mean, *posterior.interval(0.9)])[:, 1]
    assert_allclose(list(shown["a"].values()), expected)
    assert f"{ratio} ratio" in repr(posterior)
    assert f"{ratio} ratio" in posterior._repr_html_()


def test_a_levels_ratio_is_against_the_first_level():
    table = RISKS.assign(y=np.maximum(RISKS.y, (RISKS.shop == "west") & (RISKS.b > 0)))
    model = bs.GLM("y ~ a + shop", likelihood="bernoulli").learn(table)
    shown = interface.summary(model)["odds_ratios"]
    assert list(shown) == ["a", "shop[south] / shop[north]", "shop[west] / shop[north]"]
    difference = model.difference({"shop": "west"}, {"shop": "north"})
    expected = np.exp([difference.mean, *difference.interval()])
    assert_allclose(list(shown["shop[west] / shop[north]"].values()), expected)


def test_differences_parts_and_curves_agree_with_the_predictions():
    model = bs.GLM("y ~ s(a) + b + shop", likelihood="bernoulli").learn(RISKS)
    risks = model.predict(RISKS[:5], noise=False)
    assert_allclose(special.expit(model.explain(RISKS[:5]).sum(axis=1)), risks.quantile(0.5))
    log_odds = special.logit(risks.quantile(0.5))
    first, second = RISKS[["a", "b", "shop"]][:2].to_dict("records")
    assert model.difference(first, second).mean == pytest.approx(log_odds[0] - log_odds[1])
    curves = model.sample_curves(RISKS[:5], 4_000, seed=0)
    assert_allclose(curves.mean(axis=0), risks.mean, atol=0.005)
    assert_allclose(curves.std(axis=0), risks.std, rtol=0.06)


@pytest.mark.parametrize("verb", ["learn", "predict_then_learn"])
def test_being_missing_can_have_an_effect(verb):
    table = simulated("bernoulli", 5_000)
    lacks = (table.y == 1) & (table.index % 3 == 0) | (table.index % 30 == 0)
    model = bs.GLM("y ~ a + b", likelihood="bernoulli", missing="indicate")
    getattr(model, verb)(table.assign(b=table.b.mask(lacks)))
    assert (model.rows, model.skipped) == (5_000, 0)
    risks = model.predict(table[lacks].assign(b=np.nan)).mean
    assert risks.mean() == pytest.approx(table.y[lacks].mean(), abs=0.01)


@pytest.mark.parametrize(
    ("likelihood", "interval"),
    [("bernoulli", (0, 1)), ("poisson", (0, np.inf)), ("student", (-np.inf, np.inf))],
)
def test_a_model_with_no_rows_knows_nothing(likelihood, interval):
    model = bs.GLM("y ~ a", likelihood=likelihood).learn(RISKS[:0])
    assert model.predict_one({"a": 1.0}, noise=False).interval() == interval


@pytest.mark.parametrize("likelihood", ["bernoulli", "poisson", "student"])
def test_the_units_and_origin_of_an_input_make_no_difference(likelihood):
    table = simulated(likelihood, 300)
    moved = table.assign(a=1e9 + 1e4 * table.a, b=1e-8 * table.b)
    one, other = (
        bs.GLM("y ~ a + b", likelihood=likelihood).learn(rows).predict(rows, noise=False).table()
        for rows in (table, moved)
    )
    pd.testing.assert_frame_equal(one, other, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("learned", [4, 900])
@pytest.mark.parametrize("likelihood", ["poisson", "student"])
def test_a_wild_input_is_refused_on_every_route(likelihood, learned):
    table, model = simulated(likelihood, learned), bs.GLM("y ~ a + b", likelihood=likelihood)
    model.predict_then_learn(table)
    wild, before = {"a": 1.0, "b": 3.4e38, "y": 2}, model.to_bytes()
    model.predict_one(wild)
    for verb, rows in (
        (model.learn_one, wild),
        (model.learn, [wild]),
        (model.predict_then_learn, [wild]),
    ):
        with pytest.raises(bs.DataError, match=r"column 'b'.*3.4e\+38"):
            verb(rows)
    assert model.to_bytes() == before
    with pytest.raises(bs.DataError, match=f"row {learned}"):
        bs.GLM("y ~ a + b", likelihood=likelihood).learn([*table.to_dict("records"), wild])


def test_an_input_of_many_decades_is_welcome_under_its_log():
    table = RISKS.assign(dose=np.exp(20 * RISKS.a))
    assert bs.GLM("y ~ log(dose)", likelihood="bernoulli").learn(table).rows == len(table)


@pytest.mark.parametrize(("usual", "advice"), [(0, "tweedie"), (7, "normal")])
def test_a_student_model_of_mostly_one_value_names_a_better_family(usual, advice):
    table = RISKS.assign(y=usual + (RISKS.index % 20 == 0) * np.exp(RISKS.b))
    with pytest.warns(bs.DataWarning, match=f"{usual} in 95% of the rows.*{advice}"):
        posterior = bs.GLM("y ~ a", likelihood="student").learn(table).posterior
    assert (posterior.std > 1e-3).all()


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_weights_that_add_up_to_next_to_nothing_teach_nothing(likelihood):
    model = bs.GLM("y ~ a", likelihood=likelihood).learn(simulated(likelihood, 200), weight=1e-6)
    with pytest.warns(bs.DataWarning, match="less than one row"):
        assert np.isinf(model.posterior.std).all()


@pytest.mark.parametrize("rows", [30, 3_000])
@pytest.mark.parametrize("likelihood", ["student", "normal"])
def test_an_exact_line_has_a_narrow_band_around_it(likelihood, rows):
    x = simulated("normal", rows).a
    model = bs.GLM("y ~ x", likelihood=likelihood).learn({"x": x, "y": 2 + 3 * x})
    assert_allclose(model.predict_one({"x": 1}).interval(), 5, rtol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ s(a)", "y ~ a + (1 | shop)"])
@pytest.mark.parametrize("unit", [1e-80, 1e80])
def test_the_unit_of_the_target_makes_no_difference(formula, unit):
    table = simulated("student", 200)
    one, other = (
        bs.GLM(formula, likelihood="student").learn(rows).predict(table).table()
        for rows in (table, table.assign(y=unit * table.y))
    )
    pd.testing.assert_frame_equal(one, other / unit, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_amounts_that_start_with_zeros_are_unknown_and_then_right(unit):
    table = simulated("tweedie", 600)
    table["y"] *= unit * (table.index >= 50)
    replay = bs.GLM("y ~ a + b", likelihood="tweedie").predict_then_learn(table)
    assert np.isinf(replay.quantile(0.9)[:51]).all()
    assert replay.mean[400:].sum() == pytest.approx(unit * table.truth[400:].sum(), rel=0.25)


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_a_replay_may_start_with_rows_of_no_weight(likelihood):
    table, new = simulated(likelihood, 20), lambda: bs.GLM("y ~ a", likelihood=likelihood)
    model = new()
    model.predict_then_learn(table, weight=1.0 * (table.index > 2))
    assert_allclose(model.posterior.mean, new().learn(table[3:]).posterior.mean, atol=1e-3)


@pytest.mark.parametrize("likelihood", ["gamma", "normal"])
def test_one_row_leaves_a_noise_formula_unknown(likelihood):
    table = simulated(likelihood, 1)
    model = bs.GLM("y ~ a", likelihood=likelihood, noise="~ b").learn(table)
    assert np.isinf(model.predict(table).quantile(0.9)).all()


def test_an_average_effect_over_small_groups_is_that_of_the_rows_own_risks():
    rng, a, b = np.random.default_rng(0), {"arm": "B"}, {"arm": "A"}
    table = pd.DataFrame({"g": rng.integers(200, size=900), "arm": rng.choice(["A", "B"], 900)})
    odds = -1 + 0.8 * (table.arm == "B") + rng.normal(0, 1.5, 200)[table.g]
    table["y"] = rng.random(900) < special.expit(odds)
    model = bs.GLM("y ~ arm + (1 | g)", likelihood="bernoulli").learn(table)
    risks = [model.predict(table.assign(**case)).mean.mean() for case in (a, b)]
    assert model.difference(a, b, over=table).mean == pytest.approx(risks[0] - risks[1], rel=0.01)


def test_a_lift_under_a_log_follows_each_arms_own_noise():
    rng, spreads, covered = np.random.default_rng(0), {"A": 0.5, "B": 1.0}, []
    truth = np.expm1((spreads["B"] ** 2 - spreads["A"] ** 2) / 2)
    for _ in range(60):
        arms = pd.Series(rng.choice(list(spreads), 400))
        table = {"arm": arms, "y": rng.lognormal(0, arms.map(spreads))}
        model = bs.GLM("log(y) ~ arm", likelihood="normal", noise="~ arm").learn(table)
        lower, upper = model.difference({"arm": "B"}, {"arm": "A"}, relative=True).interval()
        assert lower > -0.1
        covered.append(lower < truth < upper)
    assert np.mean(covered) > 0.85
