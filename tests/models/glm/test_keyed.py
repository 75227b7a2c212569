"""Young keys, which are replayed together, against a lone GLM for each key."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._core import undo
from bayestream._models.glm import keyed, stacked

pytestmark = pytest.mark.filterwarnings("ignore::bayestream.DataWarning")

FORMULAS = {
    "bought ~ a + year": "bernoulli",
    "steep ~ a + b + plan": "bernoulli",
    "bought ~ a * plan + poly(year, 2)": "bernoulli",
    "bought ~ 0 + a + b": "bernoulli",
    "bought ~ 1": "bernoulli",
    "visits ~ a + plan + offset(log(days))": "poisson",
    "crowd ~ a + b": "poisson",
}


def shops(count=600, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"shop": rng.choice(6, count, p=[0.5, 0.2, 0.15, 0.1, 0.04, 0.01])})
    table[["a", "b"]] = rng.normal(size=(count, 2))
    table["year"], table["days"] = rng.integers(2000, 2025, count), rng.uniform(1, 9, count)
    # The later plans come late, and not to every shop.
    table["plan"] = np.array(list("pqrs"))[rng.integers(1 + 4 * np.arange(count) // count)]
    table["bought"] = 1.0 * (table.a + table.shop - 2 > rng.logistic(size=count))
    table["steep"] = 1.0 * (table.a > table.b)
    table["visits"] = rng.poisson(table.days * np.exp(table.a / 2 - 2))
    table["crowd"] = rng.poisson(np.exp(8 + table.a))
    table["weight"] = rng.uniform(0.5, 3, count)
    table.loc[rng.random(count) < 0.04, "a"] = np.nan
    table.loc[rng.random(count) < 0.04, ["bought", "steep", "visits", "crowd"]] = np.nan
    return table


def keyed_glm(formula="bought ~ a + plan", likelihood="bernoulli"):
    return bs.PerKey(bs.GLM(formula, likelihood=likelihood), "shop", min_rows=0)


def replayed(model, table, size, **options):
    parts = [table[at : at + size] for at in range(0, len(table), size)]
    found = [model.predict_then_learn(part, **options) for part in parts]
    return np.hstack([[part.mean, part.std] for part in found])


def interrupt(*_):
    raise KeyboardInterrupt


def assert_alike(model, expected, table):
    assert list(model) == list(expected)
    for key in model:
        ours, theirs = model[key], expected[key]
        assert (ours.rows, ours.skipped) == (theirs.rows, theirs.skipped)
        assert ours.posterior.names == theirs.posterior.names
        # A replay goes on from the filter, where `predict` would fit the rows afresh.
        later = [copy.predict_then_learn(table[:20]).mean for copy in (ours, theirs)]
        assert_allclose(*later, rtol=1e-6)


@pytest.fixture
def apart(monkeypatch):
    """Calls a function while every key has to be a GLM of its own."""

    def call(function, *arguments, **options):
        with monkeypatch.context() as patch:
            patch.setattr(keyed, "_MOST_YOUNG_ROWS", 0)
            return function(*arguments, **options)

    return call


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize(("size", "weight"), [(600, None), (70, "weight")])
def test_keys_replayed_together_answer_as_lone_models_do(apart, formula, size, weight):
    table, models = shops(), [keyed_glm(formula, FORMULAS[formula]) for _ in range(2)]
    expected = apart(replayed, models[1], table, size, weight=weight)
    assert_allclose(replayed(models[0], table, size, weight=weight), expected, rtol=1e-6)
    assert len(models[0]._members._young) >= 4
    assert not models[1]._members._young
    assert_alike(*models, table)


def test_a_key_leaves_the_others_when_it_grows_has_no_weight_or_will_not_settle(apart, monkeypatch):
    table, models = shops(), [keyed_glm(), keyed_glm()]
    table.loc[table.index[table.shop == 3][20:22], "weight"] = 0.0
    table.loc[table.shop == 4, "weight"] = 0.01
    expected = apart(replayed, models[1], table, 100, weight="weight")
    monkeypatch.setattr(keyed, "_MOST_YOUNG_ROWS", 200)
    assert_allclose(replayed(models[0], table, 100, weight="weight"), expected, rtol=1e-6)
    assert len(models[0]._members._young) == 3
    monkeypatch.setattr(stacked, "MOST_ROUNDS", 2)
    assert_allclose(replayed(keyed_glm(), table, 100, weight="weight"), expected, rtol=1e-6)


@pytest.mark.parametrize(
    "step",
    [
        lambda model, rows: model.learn(rows),
        lambda model, rows: model.learn_one(rows.iloc[0].to_dict()),
        lambda model, rows: (model.predict(rows), model)[1],
        lambda model, rows: bs.from_bytes(model.to_bytes()),
        lambda model, rows: model + keyed_glm().learn(rows),
        lambda model, rows: keyed_glm().learn(rows) + model,
    ],
)
def test_young_keys_take_every_other_verb(apart, step):
    table = shops(300)

    def through(model):
        model.predict_then_learn(table[:150])
        model = step(model, table[150:160])
        return model, replayed(model, table[160:], 70)

    (model, found), (expected, wanted) = through(keyed_glm()), apart(through, keyed_glm())
    assert_allclose(found, wanted, rtol=1e-6)
    assert_alike(model, expected, table)


def test_a_failed_replay_leaves_young_keys_as_they_were(monkeypatch):
    table, model = shops(), keyed_glm()
    model.predict_then_learn(table[:20])
    before = model.to_bytes()

    with monkeypatch.context() as patch:
        patch.setattr(model._members._test, "judge", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.predict_then_learn(table[20:])
    assert model.to_bytes() == before
    whole = replayed(keyed_glm(), table, 20)[:, 20:]
    assert_allclose(replayed(model, table[20:], 20), whole, rtol=1e-9)


def test_a_model_that_was_read_during_a_failed_call_is_not_kept():
    table, model = shops(), keyed_glm()
    model.predict_then_learn(table[:100])
    before = model.to_bytes()
    with suppress(KeyboardInterrupt), undo.all_or_nothing():
        model.predict_then_learn(table[100:])
        model.predict(table)
        raise KeyboardInterrupt
    assert model.to_bytes() == before


@pytest.mark.parametrize("size", [600, 50])
def test_an_input_that_is_wild_only_for_its_key_is_refused_at_its_row(size):
    table = shops().dropna().reset_index(drop=True)
    table.loc[table.shop == 0, "a"] *= 1e7
    row = table.index[table.shop == 1][60]
    table.loc[row, "a"] = 1e7
    with pytest.raises(bs.DataError, match="million times") as caught:
        replayed(keyed_glm(), table, size)
    assert caught.value.row == row % size


@pytest.mark.parametrize("likelihood", ["bernoulli", "normal"])
def test_dicts_teach_the_keys_as_a_replay_does(likelihood):
    table, models = shops(300), [keyed_glm("bought ~ a + plan", likelihood) for _ in range(2)]
    expected, found = models[0].predict_then_learn(table).mean, []
    for row in table.to_dict("records"):
        found.append(models[1].predict_one(row).mean)
        models[1].learn_one(row)
    assert_allclose(found[100:], expected[100:], rtol=1e-6)
    assert_alike(*models, table)


def test_a_dict_that_the_pooled_model_refuses_is_taken_back_from_its_key(monkeypatch):
    table, model, twin = shops().dropna(), keyed_glm(), keyed_glm()
    rows = table[table.shop == 0][30:33].to_dict("records")
    for each in (model, twin):
        each.predict_then_learn(table[:100])
        each.predict_one(rows[0])
        each.learn_one(rows[0])

    with monkeypatch.context() as patch:
        patch.setattr(model._shared._stream, "learn_quickly", interrupt)
        with pytest.raises(KeyboardInterrupt):
            model.learn_one(rows[1])
    assert model.to_bytes() == twin.to_bytes()
    assert model.predict_one(rows[2]).mean == pytest.approx(twin.predict_one(rows[2]).mean)
