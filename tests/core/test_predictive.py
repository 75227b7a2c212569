"""What every prediction offers besides its distribution: tables, and the raw target's scale."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from samples import linear_table
from scipy import stats

import bayestream as bs
from bayestream._distributions.predictive import Patchwork

TABLE = linear_table(400).assign(y=lambda rows: np.exp(rows.y / 5))
PROBE = TABLE[:5]
INVERSES = {
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda z: 10**z,
    "log1p": np.expm1,
    "sqrt": np.square,
}


def predicted(target="y", **settings):
    return bs.Regression(f"{target} ~ a + b", **settings).learn(TABLE).predict(PROBE)


def test_a_table_names_each_quantile_by_its_percentage():
    prediction = predicted()
    table = prediction.table(0.8, quantiles=[0.05, 0.975, 0.07, 0.001])
    assert list(table) == ["mean", "std", "lower", "upper", "q5", "q97_5", "q7", "q0_1"]
    assert_allclose(prediction.cdf(table.q97_5), 0.975)
    assert_allclose(prediction.cdf(table.lower), 0.1)


@pytest.mark.parametrize("wrong", [0, 1, 95, "0.5"])
def test_a_quantile_that_is_no_probability_is_refused(wrong):
    with pytest.raises(bs.Error, match="between 0 and 1"):
        predicted().table(quantiles=[wrong])


def test_a_table_beside_the_rows_keeps_their_columns_and_index():
    rows = PROBE.set_axis(pd.Index([9, 9, 2, 7, 1], name="order"))
    table = predicted().table(beside=rows)
    pd.testing.assert_frame_equal(table[rows.columns], rows)
    assert list(table) == [*rows, "mean", "std", "lower", "upper"]
    assert_allclose(table["mean"], predicted().mean)


@pytest.mark.parametrize(
    "convert", [pl.DataFrame, dict, lambda rows: pd.DataFrame(rows).to_dict("records")]
)
def test_any_table_may_stand_beside_the_predictions(convert):
    table = predicted().table(beside=convert({"a": PROBE.a.tolist()}))
    assert table.a.tolist() == PROBE.a.tolist()


def test_rows_that_cannot_stand_beside_the_predictions_are_refused():
    with pytest.raises(bs.DataError, match="4 rows, for 5 predictions"):
        predicted().table(beside=PROBE[:4])
    with pytest.raises(bs.DataError, match=r"'upper'.*Rename"):
        predicted().table(beside=PROBE.assign(upper=1))


@pytest.mark.parametrize("function", INVERSES)
def test_quantiles_on_the_original_scale_are_exact(function):
    transformed = predicted(f"{function}(y)")
    raw = transformed.on_original_scale()
    for q in (0.01, 0.4, 0.95):
        point, step = raw.quantile(q), 1e-6
        assert_allclose(point, INVERSES[function](transformed.quantile(q)))
        assert_allclose(raw.cdf(point), q)
        slope = (raw.cdf(point + step) - raw.cdf(point - step)) / (2 * step)
        assert_allclose(np.exp(raw.logpdf(point)), slope, rtol=1e-5)
    assert (raw.cdf(-2) == 0).all()
    assert_allclose((raw.sample(4_000, seed=3) < raw.quantile(0.3)).mean(axis=0), 0.3, atol=0.03)


def test_moments_on_the_original_scale_are_a_trimmed_lognormals():
    transformed = predicted("log(y)", prior="flat", noise_std=0.6)
    raw = transformed.on_original_scale()
    law = stats.lognorm(transformed.std[0], scale=np.exp(transformed.mean[0]))
    inner = {"lb": law.ppf(1e-4), "ub": law.isf(1e-4), "conditional": True}
    mean = law.expect(**inner)
    assert raw.mean[0] == pytest.approx(mean, rel=1e-6)
    assert raw.std[0] ** 2 == pytest.approx(law.expect(lambda y: (y - mean) ** 2, **inner), 1e-6)


@pytest.mark.parametrize(
    "new", [bs.Regression, bs.Adaptive, lambda formula: bs.PerKey(bs.Regression(formula), "shop")]
)
def test_every_verb_knows_the_function_of_its_target(new):
    model = new("log(y) ~ a + b")
    lower, upper = model.predict_then_learn(TABLE).on_original_scale().interval(0.9)
    assert TABLE.y.between(lower, upper)[50:].mean() == pytest.approx(0.9, abs=0.05)
    one = model.predict_one(PROBE.iloc[0].to_dict()).on_original_scale()
    assert type(one.mean) is float
    # One row's prediction keeps the replay's prior, which a table's tunes afresh.
    assert one.mean == pytest.approx(model.predict(PROBE).on_original_scale().mean[0], 1e-3)


def test_a_plain_target_is_on_its_scale_and_others_cannot_be_undone():
    plain = predicted()
    assert plain.on_original_scale() is plain
    with pytest.raises(bs.Error, match="can be undone"):
        predicted("I(y / 2)").on_original_scale()


@pytest.mark.parametrize("likelihood", ["bernoulli", "negative_binomial", "tweedie"])
@pytest.mark.parametrize("noise", [True, False])
def test_patches_that_are_joined_answer_as_each_does_alone(likelihood, noise):
    table = TABLE[:90].assign(y=lambda rows: 1.0 * (rows.y > rows.y.median()))
    patches = []
    for rows in np.arange(90).reshape(-1, 3).T:
        model = bs.GLM("y ~ a", likelihood=likelihood).learn(table.iloc[rows])
        patches.append((rows, model.predict(table.iloc[rows], noise=noise)))
    whole = Patchwork(91, patches)
    assert len(whole._coalesced) == 1
    for rows, part in patches:
        assert_allclose(whole.table().iloc[rows], part.table(), 1e-12)
    assert np.isnan(whole.mean[90])
