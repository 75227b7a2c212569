import copy
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from samples import MODELS, coarse_grids, figures, linear_table

import bayestream as bs
from bayestream._models import interface
from bayestream._models.per_key import keys

pytestmark = coarse_grids

TABLE = linear_table(150)
# A forecaster has no pooled model, and its keys have tests of their own.
INNER = {
    name: new for name, new in MODELS.items() if not name.startswith(("per_key", "forecaster"))
}
every_model = pytest.mark.parametrize("new", INNER.values(), ids=INNER)


@every_model
def test_each_key_has_its_own_model_once_it_has_enough_rows(new):
    # The last key alone has the last level.
    table = TABLE.assign(till=TABLE.till.mask(TABLE.shop == "west", 2))
    models = bs.PerKey(new(), "till", min_rows=12)
    replay = figures(models.predict_then_learn(table, weight="w"))
    pooled = new()
    expected = figures(pooled.predict_then_learn(table, weight="w"))
    for key, rows in table.groupby("till"):
        alone = new()
        own = figures(alone.predict_then_learn(rows, weight="w"))
        usable = (np.arange(len(rows)) >= 12) & np.isfinite(own).all(axis=1)
        # A young key's rows may contradict the pool, often so if the formula fits badly.
        early = ~usable & np.isclose(replay[rows.index], own, 1e-7).all(axis=1)
        assert early[1:].sum() <= 12 / 2
        expected[rows.index[usable | early]] = own[usable | early]
        for model in (models, models[key]):
            assert_allclose(figures(model.predict(rows)), figures(alone.predict(rows)), 1e-7)
        assert models[key].rows == len(rows)
    assert_allclose(replay, expected, 1e-7)
    strangers = table.assign(till="new")
    assert_allclose(figures(models.predict(strangers)), figures(pooled.predict(table)), 1e-7)
    assert list(models.keys()) == [0, 1, 2]


@pytest.mark.parametrize(
    "model",
    [bs.GLM("I(y > 1) ~ a", likelihood="bernoulli"), bs.Regression("y ~ a + (1 | shop)")],
    ids=repr,
)
def test_dicts_are_predicted_as_in_a_replay(model):
    models, table, found = bs.PerKey(model, "till"), TABLE[:60], []
    for row in table.to_dict("records"):
        found.append(figures(models.predict_one(row)))
        models.learn_one(row)
    replay = bs.PerKey(model, "till").predict_then_learn(table)
    assert_allclose(np.vstack(found), figures(replay), 1e-6)


@pytest.mark.parametrize("formula", [None, "x ~ 1"])
def test_a_grid_with_a_users_likelihood_learns_by_key_and_is_saved(formula):
    def likelihood(cell, row):
        return -((cell["mean"] - row["y"]) ** 2)

    grid = bs.Grid(formula, axes={"mean": np.linspace(-9, 9, 91)}, likelihood=likelihood)
    models = bs.PerKey(grid, "k").learn({"k": list("aab"), "x": [0] * 3, "y": [1, None, 5]})
    models.learn_one({"k": "a", "x": 0, "y": 3})
    models = bs.from_bytes(models.to_bytes(), likelihood=likelihood)
    assert (models.rows, models.skipped) == (3, 1)
    assert models["a"].posterior.mean == pytest.approx([2])


def test_a_row_with_no_prediction_is_not_counted_as_a_pooled_answer():
    models = bs.PerKey(bs.Regression("y ~ a"), "shop").learn(TABLE)
    for a in (None, 1.0):
        models.predict_one({"shop": "new", "a": a})
    assert interface.describe(models).pooled_answers == 1


def giants_and_a_small_item(rows):
    sales = [1000 + day % 7 for day in range(50)] + [5, 6, 4, 5, 7, 4, 5, 6, 4][:rows]
    return pd.DataFrame({"item": ["big"] * 50 + ["small"] * rows, "y": sales})


@pytest.mark.parametrize("rows", [1, 2, 9])
@pytest.mark.parametrize(
    "model",
    [
        bs.Regression("y ~ 1"),
        bs.Regression("log(y) ~ 1", half_life=100),
        bs.Adaptive("y ~ 1"),
        bs.Grid("y ~ 1", axes={"Intercept": np.linspace(-100, 1100, 2401)}, noise_std=3),
    ],
    ids=repr,
)
def test_a_young_key_that_contradicts_the_pool_has_its_own_answer(model, rows):
    table, row = giants_and_a_small_item(rows), {"item": "small", "y": np.nan}
    models = bs.PerKey(model, "item").learn(table)
    halves = [bs.PerKey(model, "item").learn(part) for part in (table[:30], table[30:])]
    replay = bs.PerKey(model, "item").predict_then_learn([*table.to_dict("records"), row])
    own = models["small"].predict([row])
    found = [figures(models.predict([row])), figures(models.predict_one(row)), figures(replay)[-1:]]
    if interface.describe(model).why_not_mergeable is None:
        found.append(figures(bs.merge(halves).predict([row])))
    for figure in found:
        assert_allclose(figure, figures(own), 1e-6)
    assert own.mean[0] < 10
    assert interface.describe(models).pooled_answers == 0


def test_a_young_key_with_the_opposite_slope_has_its_own_answer():
    table = linear_table(500).assign(till=0)
    young = table[:6].assign(till=1, y=lambda rows: rows.y - 6 * (rows.a - 1))
    models = bs.PerKey(bs.Regression("y ~ a + b"), "till").learn(table).learn(young)
    row = {"till": 1, "a": 3, "b": -2}
    assert models.predict_one(row).mean == pytest.approx(models[1].predict_one(row).mean)


@pytest.mark.parametrize("model", [bs.Regression("y ~ a + b"), bs.Adaptive("y ~ a + b")], ids=repr)
def test_young_keys_that_are_like_the_pool_keep_its_answer_and_their_coverage(model):
    table = linear_table(5_000).assign(till=np.arange(5_000) // 8)
    models = bs.PerKey(model, "till")
    lower, upper = models.predict_then_learn(table).interval(0.9)
    assert interface.describe(models).pooled_answers > 0.98 * len(table)
    assert ((lower <= table.y) & (table.y <= upper)).mean() == pytest.approx(0.9, abs=0.02)


def test_several_columns_are_one_key():
    table = TABLE.assign(till=TABLE.till.mask(TABLE.index == 7))
    models = bs.PerKey(bs.Regression("y ~ ."), ["shop", "till"]).learn(
        table[["shop", "till", "a", "y"]]
    )
    rows = table[(table.shop == "north") & (table.till == 1)]
    expected = figures(bs.Regression("y ~ a").learn(rows).predict(rows))
    for model in (models, bs.from_bytes(models.to_bytes()), models["north", 1]):
        assert_allclose(figures(model.predict(rows)), expected, 1e-7)
    assert list(models)[:2] == [("north", 0), ("north", 1)]
    assert interface.describe(models).skipped_by_column == {"till": 1}
    assert np.isnan(models.predict_one(table.iloc[7].to_dict()).mean)


def test_a_wild_opening_row_is_struck_out_for_its_key_alone():
    table = TABLE.assign(y=TABLE.y.mask(TABLE.index == 4, 1e7))
    models = bs.PerKey(bs.Adaptive("y ~ a + shop", delay=2), "till").learn(table)
    for key, rows in table.groupby("till"):
        alone = bs.Adaptive("y ~ a + shop", delay=2).learn(rows)
        assert models[key].coefficients == pytest.approx(alone.coefficients)


def test_a_key_lists_only_the_levels_that_it_has_seen():
    table = TABLE.assign(till=(TABLE.shop == "north") * (TABLE.index % 2))
    models = bs.PerKey(bs.Regression("y ~ shop"), "till").learn(table)
    assert models[1].posterior.names == ("Intercept", "shop[north]")
    models = bs.PerKey(bs.Adaptive("y ~ shop"), "till").learn(table)
    assert list(models[1].coefficients) == ["Intercept", "shop[north]"]


def test_too_few_rows_for_an_interval_fall_back_to_the_pooled_model():
    table = TABLE.assign(till=(TABLE.index < 3) * 1)
    models = bs.PerKey(bs.Regression("y ~ a + b", prior="flat"), "till", min_rows=0).learn(table)
    pooled = bs.Regression("y ~ a + b", prior="flat").learn(table).predict(table[:1])
    assert_allclose(figures(models.predict(table[:1])), figures(pooled))
    assert_allclose(figures(models.predict_one(table.iloc[0].to_dict())), figures(pooled))


@pytest.mark.parametrize("model", [bs.Regression("y ~ a"), bs.Adaptive("y ~ a")])
def test_spellings_of_a_key_are_one_and_a_row_without_one_is_skipped(model):
    table = TABLE[:5].assign(till=pd.Series([3, 3.0, "3", " 3.0", None], dtype=object))
    models = bs.PerKey(model, "till").learn(table)
    assert (len(models), models.rows, models.skipped, models[3.0].rows) == (1, 4, 1, 4)
    assert interface.describe(models).skipped_by_column == {"till": 1}
    assert np.isnan(models.predict(table).mean).tolist() == [False] * 4 + [True]
    assert np.isnan(models.predict_one({"till": None, "a": 1}).mean)
    assert 3 in models
    with pytest.raises(KeyError):
        models[4]
    with pytest.raises(bs.DataError, match="'till': there is no such column"):
        models.predict_one({"a": 1})


@pytest.mark.parametrize("model", [bs.Regression("y ~ a"), bs.Adaptive("y ~ a")])
def test_only_a_complete_row_makes_a_key(model):
    models = bs.PerKey(model, "shop").learn(TABLE)
    assert np.isfinite(models.predict_then_learn(TABLE.assign(shop="east", y=np.nan)).std).all()
    assert len(models) == 3


def test_a_dot_leaves_out_the_key_and_the_weight_of_a_dict():
    models = bs.PerKey(bs.GLM(likelihood="normal"), "shop")
    for _, row in TABLE[:9].iterrows():
        models.learn_one(row[["shop", "a", "w"]], row.y, weight="w")
    assert interface.pooled(models).posterior.names == ("Intercept", "a")
    assert interface.pooled(models).effective_rows == pytest.approx(TABLE.w[:9].sum())


@pytest.mark.parametrize("model", [bs.Regression("y ~ ."), bs.Adaptive("y ~ .")])
def test_a_dot_leaves_out_the_key_and_the_weight(model):
    models = bs.PerKey(model, "shop")
    assert models.predict_one({"shop": "north", "a": 1}).std == np.inf
    models.learn(TABLE[["shop", "a", "w", "y"]], weight="w")
    assert list(interface.summary(models["north"])["coefficients"]) == ["Intercept", "a"]


def test_lateness_is_judged_by_the_clock_of_each_key():
    models = bs.PerKey(bs.Regression("y ~ a", half_life="6h", time="when"), "shop")
    models.learn(TABLE.sort_values(["shop", "when"]))
    with pytest.warns(bs.DataWarning, match="too old"):
        models.learn(TABLE[:1])
    with pytest.warns(bs.DataWarning, match="too old"):
        models.learn(TABLE.iloc[[-1, 0]].assign(shop="east"))


def test_a_key_whose_rows_have_faded_falls_back_to_the_pooled_model():
    table = TABLE.assign(till=(TABLE.index < 90) * 1)
    model = bs.Regression("y ~ a", half_life="21h", time="when")
    row = table[-1:].assign(till=1, when=table.when.max() + pd.Timedelta(hours=30))
    ours = bs.PerKey(model, "till").learn(table).predict(row)
    assert_allclose(figures(ours), figures(model.learn(table).predict(row)))


def test_keys_that_differ_in_case_give_a_warning():
    models = bs.PerKey(bs.Regression("y ~ a"), "shop").learn(TABLE)
    with pytest.warns(bs.DataWarning, match="'north' and 'North'"):
        models.learn_one({"shop": "North", "a": 1, "y": 1})


def test_many_keys_merge_save_and_load():
    generator = np.random.default_rng(0)
    key, x = generator.integers(100_000, size=600_000), generator.normal(size=600_000)
    table = pd.DataFrame({"key": key, "x": x, "y": key * x + generator.normal(size=len(x))})
    halves = [bs.PerKey(bs.Regression("y ~ x"), "key").learn(table[at::2]) for at in (0, 1)]
    models = bs.from_bytes(bs.merge(halves).to_bytes())
    assert len(models) == table.key.nunique()
    alone = bs.Regression("y ~ x").learn(table[table.key == key[0]])
    assert_allclose(models[key[0]].posterior.mean, alone.posterior.mean, 1e-6)


@pytest.mark.parametrize("count", [1, 3, 255, 300])
def test_threads_share_the_keys_and_change_no_prediction(count, monkeypatch):
    def replay(threads):
        monkeypatch.setattr("bayestream._jit.threads.thread_count", lambda _: threads)
        models = bs.PerKey(bs.Regression("y ~ a + b", window=40), "till", min_rows=4)
        return figures(models.predict_then_learn(table, weight="w"))

    table = linear_table(6_000)
    table["till"] = pd.Series(table.index % count).mask(table.index % 101 == 0)
    alone = replay(1)
    assert np.isfinite(alone[100:]).all(axis=1).tolist() == table.till[100:].notna().tolist()
    np.testing.assert_array_equal(replay(3), alone)


def test_keys_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(keys, "MAX_KEYS", 2)
    models = bs.PerKey(bs.Regression("y ~ a"), "shop")
    with pytest.raises(bs.DataError, match="'shop': it would make 3 keys"):
        models.learn(TABLE)
    assert (len(models), models.rows) == (0, 0)


def test_wrong_arguments_and_merges_are_refused():
    model = bs.Regression("y ~ a")
    with pytest.raises(bs.MergeError, match="differ in key"):
        bs.PerKey(model, "shop") + bs.PerKey(model, "till")
    with pytest.raises(bs.MergeError, match="differ in prior"):
        bs.PerKey(model, "shop") + bs.PerKey(bs.Regression("y ~ a", prior="flat"), "shop")
    with pytest.raises(bs.Error, match="other than the target"):
        bs.PerKey(model, "y")
    with pytest.raises(bs.Error, match="must be new"):
        bs.PerKey(model.learn(TABLE), "shop")


@pytest.mark.parametrize(
    ("value", "saved"),
    [(np.float32(0.1), "0.10000000149011612"), (pd.Period("2024Q1"), "2024Q1")],
    ids=str,
)
def test_a_key_keeps_the_spelling_that_format_1_gave_it(value, saved):
    models = bs.PerKey(bs.Regression("y ~ a"), "till").learn(TABLE.assign(till=saved))
    row = {"till": value, "a": 1.0, "y": 2.0}
    models.learn([row, row]).learn_one(row)
    assert list(models) == [saved]
    assert models[value].rows == len(TABLE) + 3


DAYS = pd.date_range("2024-01-01", periods=2)


@pytest.mark.parametrize(
    "given",
    [
        ["10", "9"],
        [10, 9],
        [0.5, 2.0],
        np.array([0.1, 0.2], np.float32),
        [True, False],
        pd.Categorical([10, 9]),
        DAYS,
        DAYS.tz_localize("Asia/Tokyo"),
        DAYS.date,
        [UUID(int=1), UUID(int=2)],
    ],
    ids=lambda given: repr(given[0]),
)
def test_keys_come_back_in_their_own_type(given):
    keys = pd.DataFrame({"k": given})
    table = keys.merge(pd.DataFrame({"t": range(5), "y": [1, 3, 2, 4, 3]}), how="cross")
    blank = bs.PerKey(bs.Forecaster("y", time="t"), "k")
    models = bs.from_bytes((blank + copy.deepcopy(blank).learn(table)).to_bytes())
    assert set(models) == set(keys.k.array)
    assert all(key in models for key in models)
    assert len(models.future(3).merge(keys)) == len(models.forecast(3).dropna()) == 6


def test_a_later_key_of_another_type_makes_all_of_them_text():
    models = bs.PerKey(bs.Regression("y ~ 1"), "k").learn({"k": [7], "y": [1]})
    assert list(models.learn({"k": ["8"], "y": [1]})) == [7, 8]
    assert list(models.learn({"k": ["007"], "y": [1]})) == ["007", "7", "8"]


@pytest.mark.parametrize(
    "new",
    [
        lambda: bs.Regression("y ~ a + shop"),
        lambda: bs.Regression("y ~ s(a) + (1 | shop)"),
        lambda: bs.Forecaster("y ~ a", time="when"),
    ],
)
def test_each_row_is_explained_by_the_model_that_predicts_it(new):
    table = linear_table(130).assign(till=lambda t: t.till.mask(t.index.isin([7, 124]), 5))
    models = bs.PerKey(new(), "till").learn(table[:120])
    rows = table[120:].assign(till=lambda t: t.till.mask(t.index == 122))
    rows = rows if "Forecaster" in repr(models) else rows.replace({"till": {0: 99}})
    parts = models.explain(rows)
    assert parts.index.equals(rows.index)
    assert parts.loc[122].isna().all()
    is_judged = ~rows.till.isin([5]) if "Forecaster" in repr(models) else slice(None)
    assert_allclose(
        parts.sum(axis=1, skipna=False)[is_judged], models.predict(rows).mean[is_judged]
    )
    assert list(models.explain(rows[:0])) == list(parts)
