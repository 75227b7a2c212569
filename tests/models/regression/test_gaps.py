"""Missing inputs that get an effect of their own, and offsets."""

import numpy as np
import pandas as pd
import pytest
from models.regression import dense
from numpy.testing import assert_allclose
from samples import figures, linear_table

import bayestream as bs


def gappy(rows, seed=0):
    """`a` is missing only in the later rows, so its indicator arrives in the middle of a stream."""
    table, generator = linear_table(rows, seed=seed), np.random.default_rng(seed)
    table.loc[(generator.random(rows) < 0.3) & (table.index > rows // 3), "a"] = np.nan
    table.loc[generator.random(rows) < 0.2, "b"] = np.nan
    return table


TABLE, NEW = gappy(240), gappy(30, seed=1)
FORMULAS = ["y ~ a + b + c", "y ~ a*b + a*shop", "y ~ poly(a, 3) + b"]


def test_least_squares_equals_filling_with_the_mean_by_hand():
    model = bs.Regression("y ~ a + b", prior="flat", missing="indicate").learn(TABLE, weight="w")
    columns = {"Intercept": np.ones(len(TABLE))}
    for name in "ab":
        absent = TABLE[name].isna()
        mean = np.average(TABLE[name][~absent], weights=TABLE.w[~absent])
        columns |= {name: TABLE[name].fillna(mean), f"missing({name})": 1.0 * absent}
    x = pd.DataFrame(columns)[list(model.posterior.names)].to_numpy()
    expected = dense.flat(x, TABLE.y.to_numpy(), TABLE.w.to_numpy())
    assert (model.rows, model.skipped, x.shape[1]) == (len(TABLE), 0, 5)
    assert_allclose(model.posterior.mean, expected.mean)
    assert_allclose(model.posterior.scale, expected.scale)
    assert_allclose(model.predict(TABLE).interval(0.9), expected.predict(x).interval(0.9))


def test_a_stated_prior_is_on_the_columns_with_zeros_for_gaps():
    options = {"prior": bs.NormalPrior(0.2, 0.5), "noise_std": 0.8, "missing": "indicate"}
    model = bs.Regression("y ~ a", **options)
    replay = model.predict_then_learn(TABLE)
    columns = {"Intercept": 1.0, "a": TABLE.a.fillna(0), "missing(a)": 1.0 * TABLE.a.isna()}
    x, y = pd.DataFrame(columns)[list(model.posterior.names)].to_numpy(), TABLE.y.to_numpy()
    expected = dense.normal(
        x[:-1], y[:-1], np.ones(len(y) - 1), np.full(3, 0.2), np.full(3, 0.5), 0.8
    )
    assert_allclose(replay.mean[-1], x[-1] @ expected.mean)
    expected = dense.normal(x, y, np.ones(len(y)), np.full(3, 0.2), np.full(3, 0.5), 0.8)
    assert_allclose(model.posterior.mean, expected.mean)


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("options", [{}, {"prior": "ridge"}, {"half_life": "4d", "time": "when"}])
def test_every_route_and_origin_gives_one_model(formula, options):
    def new():
        return bs.Regression(formula, missing="indicate", **options)

    whole, parts = new().learn(TABLE), [TABLE[at : at + 35] for at in range(0, len(TABLE), 35)]
    replayed, by_row = new(), new()
    in_chunks = [figures(replayed.predict_then_learn(part)) for part in parts]
    assert_allclose(np.vstack(in_chunks)[2:], figures(new().predict_then_learn(TABLE))[2:], 1e-4)
    for row in TABLE.to_dict("records"):
        by_row.learn_one(row)
    merged = bs.merge(bs.from_bytes(new().learn(part).to_bytes()) for part in parts[::-1])
    for model in (replayed, by_row, merged):
        assert_allclose(model.posterior.mean, whole.posterior.mean, 1e-7, 1e-9)
        assert_allclose(figures(model.predict(NEW)), figures(whole.predict(NEW)), 1e-7)
    moved = new().learn(TABLE.assign(a=TABLE.a * 3 + 1e8)).predict(NEW.assign(a=NEW.a * 3 + 1e8))
    # Under a half-life, such an offset leaves only the faded rows to give the column its scale.
    slack = 0.03 if "half_life" in options else 1e-5
    assert_allclose(figures(moved), figures(whole.predict(NEW)), atol=slack)


def test_a_large_table_equals_its_chunks():
    table = gappy(9_000)
    whole, chunked = (bs.Regression("y ~ a + b + shop", missing="indicate") for _ in range(2))
    for start in range(0, len(table), 1_000):
        chunked.learn(table[start : start + 1_000])
    assert_allclose(whole.learn(table).posterior.mean, chunked.posterior.mean, 1e-8)


def test_a_gap_that_was_never_seen_widens_the_band():
    model = bs.Regression("y ~ a + c", missing="indicate").learn(TABLE)
    typical, lacking = (model.predict_one({"a": 1, "c": c}) for c in (TABLE.c.mean(), None))
    assert lacking.mean == pytest.approx(typical.mean)
    assert 1.1 * typical.std < lacking.std < np.inf
    assert "missing(c)" not in model.posterior.names


def test_a_column_may_begin_with_nothing_and_turn_out_to_be_a_category():
    table = linear_table(60).astype({"shop": object})
    table.loc[:19, "shop"] = None
    whole, chunked = (bs.Regression("y ~ shop + a + b", missing="indicate") for _ in range(2))
    chunked.predict_then_learn(table[:20].to_dict("records"))
    chunked.predict_then_learn(table[20:])
    assert_allclose(chunked.posterior.mean, whole.learn(table).posterior.mean)


def test_each_key_has_only_the_gaps_of_its_own_rows():
    table = TABLE.assign(half=TABLE.index > 80)
    models = bs.PerKey(bs.Regression("y ~ a + b", missing="indicate"), "half").learn(table)
    alone = bs.Regression("y ~ a + b", missing="indicate").learn(table[~table.half])
    assert_allclose(figures(models.predict(NEW.assign(half=False))), figures(alone.predict(NEW)))


def test_models_that_treat_gaps_differently_do_not_merge():
    with pytest.raises(bs.MergeError, match="missing"):
        bs.Regression("y ~ a") + bs.Regression("y ~ a", missing="indicate")
    with pytest.raises(bs.Error, match="indicate"):
        bs.Regression("y ~ a", missing="drop")


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize("options", [{}, {"half_life": "9d", "time": "when"}])
def test_an_offset_is_the_target_less_a_known_part(options, keyed):
    def new(formula):
        model = bs.Regression(formula, **options)
        return bs.PerKey(model, "shop", min_rows=1) if keyed else model

    table = linear_table(200)
    ours, plain, known = new("y ~ a + offset(3 * b)"), new("y ~ a"), 3 * table[["b"]].to_numpy()
    replay = figures(ours.predict_then_learn(table[:150]))
    expected = figures(plain.predict_then_learn(table[:150], (table.y - 3 * table.b)[:150]))
    assert_allclose(replay[60:], (expected + known[:150])[60:])
    assert_allclose(figures(ours.predict(table)), figures(plain.predict(table)) + known)
    row = table.iloc[150].to_dict()
    assert ours.predict_one(row).mean == pytest.approx(plain.predict_one(row).mean + known[150, 0])


@pytest.mark.parametrize("settings", [{}, {"prior": "flat"}, {"window": 200}])
def test_a_column_that_starts_empty_may_prove_to_be_a_category(settings):
    table = linear_table(240).assign(shop=lambda rows: rows.shop.where(rows.index >= 80))
    whole, parts = (
        bs.Regression("y ~ shop*a + b + C(till):b", missing="indicate", **settings) for _ in "ab"
    )
    parts.learn(table[:80]).learn(table[80:])
    assert_allclose(figures(parts.predict(table)), figures(whole.learn(table).predict(table)))
