"""The laws of models, run through every kind to which each applies."""

import copy
import pickle
import warnings
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models.clauses import DICT_AS_TABLE, EXACT_FROM_FIRST_ROW
from numpy.testing import assert_allclose
from samples import EXEMPT, MERGEABLE, MODELS, ORDERED, coarse_grids, figures, linear_table

import bayestream as bs
from bayestream._models import interface

pytestmark = coarse_grids

ROWS, MANY_ROWS = 90, 48_000
PROBE = linear_table(ROWS + 12, seed=99)[ROWS:].replace({"shop": {"west": "unseen"}})

every_model = pytest.mark.parametrize("new", MODELS.values(), ids=MODELS)
mergeable = pytest.mark.parametrize("new", MERGEABLE.values(), ids=MERGEABLE)
few = settings(max_examples=6)
cuts = st.lists(st.integers(0, ROWS), min_size=1, max_size=4).map(sorted)


@pytest.fixture(autouse=True)
def _skip_where_exempt(request):
    if reason := exemptions(request.node.callspec.params.get("new")).get(request.node.originalname):
        pytest.skip(reason)


def exemptions(new):
    return next((laws for name, laws in EXEMPT.items() if MODELS[name] is new), {})


@pytest.fixture
def sample(request):
    """The same rows on every run, unless the run has a seed of its own."""
    return linear_table(ROWS, int(request.config.getoption("hypothesis_seed") or 0))


@st.composite
def tables(draw):
    table = linear_table(ROWS, draw(st.integers(0, 1_000)))
    for column in ("a", "y", "shop"):
        table.loc[draw(st.lists(st.integers(0, ROWS - 1), max_size=2)), column] = None
    return table


def pieces(table, at):
    return [table[start:stop] for start, stop in pairwise([0, *at, ROWS])]


def assert_alike(one, other):
    assert (one.rows, one.skipped) == (other.rows, other.skipped)
    assert_allclose(figures(one.predict(PROBE)), figures(other.predict(PROBE)), 1e-7, 1e-8)


@every_model
@few
@given(tables(), cuts)
def test_chunking_changes_nothing(new, table, at):
    model = new()
    for piece in pieces(table, at):
        model.learn(piece, weight="w")
    assert_alike(model, new().learn(table, weight="w"))


@every_model
@settings(max_examples=2)
@given(tables())
def test_every_verb_learns_the_same(new, table):
    one_by_one, replayed = new(), new()
    for row in table.to_dict("records"):
        one_by_one.learn_one(row, weight="w")
    replayed.predict_then_learn(table, weight="w")
    assert_alike(one_by_one, new().learn(table, weight="w"))
    assert_alike(replayed, one_by_one)


@every_model
@few
@given(tables(), cuts)
def test_a_replay_cut_saved_and_resumed_predicts_as_one_that_never_stopped(new, table, at):
    model, parts = new(), []
    for piece in pieces(table, at):
        parts.append(figures(model.predict_then_learn(piece, weight="w")))
        model = bs.from_bytes(model.to_bytes())
    whole = figures(new().predict_then_learn(table, weight="w"))
    first, resumed = 16 * (EXACT_FROM_FIRST_ROW in exemptions(new)), np.vstack(parts)
    assert_allclose(resumed[:first], whole[:first], 1e-2, 1e-2)
    assert_allclose(resumed[first:], whole[first:], 1e-7, 1e-8)


@every_model
@settings(max_examples=2)
@given(tables())
def test_predicting_changes_nothing(new, table):
    watched, left_alone = new(), new()
    for piece in pieces(table, [5, 40, 41]):
        before = watched.to_bytes()
        watched.predict(PROBE, noise=False)
        for row in PROBE.to_dict("records"):
            watched.predict_one(row)
        assert watched.to_bytes() == before
        both = (figures(model.predict_then_learn(piece)) for model in (watched, left_alone))
        assert_allclose(*both, 1e-7, 1e-8)


@every_model
def test_a_replay_never_sees_the_row_that_it_predicts(new, sample):
    changed = sample.assign(y=sample.y + 9 * (sample.index >= 60))
    first, second = (figures(new().predict_then_learn(rows)) for rows in (sample, changed))
    assert_allclose(first[:61], second[:61], rtol=1e-12)
    assert not np.allclose(first[61:], second[61:])


@mergeable
@few
@given(tables(), cuts, st.randoms())
def test_shards_merge_in_any_order_and_go_on_learning(new, table, at, random):
    shards = [new(), *(new().learn(piece, weight="w") for piece in pieces(table, at))]
    random.shuffle(shards)
    before = [shard.to_bytes() for shard in shards]
    merged, whole = shards[0] + bs.merge(shards[1:]), new().learn(table, weight="w")
    assert_alike(merged, whole)
    assert_alike(merged.learn(PROBE), whole.learn(PROBE))
    assert [shard.to_bytes() for shard in shards] == before


@mergeable
def test_many_rows_sorted_by_the_target_give_the_same_answer_or_a_wider_one(new, request):
    """They are more than any model holds as they came."""
    if interface.passes(new()) is None:
        pytest.skip("Its summary is exact, so the laws on few rows say as much.")
    table = linear_table(MANY_ROWS, int(request.config.getoption("hypothesis_seed") or 0))
    table = table.assign(when=table.when.min() + (table.when - table.when.min()) / 200)
    exact, ordered = (
        new().learn(table, weight="w").predict(PROBE, noise=False),
        table.sort_values("y"),
    )
    parts = [
        ordered[start : start + MANY_ROWS // 8] for start in range(0, MANY_ROWS, MANY_ROWS // 8)
    ]
    chunked, lower, upper = new(), *exact.interval()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* late|.* behind", bs.DataWarning)
        for part in parts:
            chunked = bs.from_bytes(chunked.learn(part, weight="w").to_bytes())
        merged = bs.merge(new().learn(part, weight="w") for part in parts)
    for model in (chunked, merged):
        found = model.predict(PROBE, noise=False)
        ours = found.interval()
        assert (abs(found.mean - exact.mean) <= 0.75 * (ours[1] - ours[0]) + 1e-9).all()
        assert_allclose(ours[1] - ours[0], 2.9 * (upper - lower), 2.1 / 2.9, 1e-9)


@pytest.mark.parametrize("new", ORDERED.values(), ids=ORDERED)
def test_a_model_that_depends_on_order_refuses_to_merge(new):
    with pytest.raises(bs.MergeError, match="order"):
        new() + new()


@mergeable
def test_a_weight_of_two_is_the_row_twice(new, sample):
    twice = new().learn(sample.loc[sample.index.repeat(2)])
    weighted = new().learn(sample, weight=np.full(ROWS, 2))
    assert_allclose(figures(weighted.predict(PROBE)), figures(twice.predict(PROBE)), 1e-7)
    assert weighted.rows == ROWS


@every_model
@pytest.mark.parametrize("verb", ["learn", "predict_then_learn"])
def test_a_call_that_raises_leaves_the_model_as_it_was(new, verb, sample):
    model = new().learn(sample)
    before, bad = model.to_bytes(), PROBE.assign(till=7)
    bad.iloc[9, bad.columns.get_loc("a")] = np.inf
    with pytest.raises(bs.DataError, match=r"column 'a', row 9"):
        getattr(model, verb)(bad)
    with pytest.raises(bs.DataError, match="column 'a'"):
        model.learn_one(bad.iloc[9].to_dict())
    assert model.to_bytes() == before


@every_model
def test_a_missing_value_is_skipped_in_learning_and_nan_in_predicting(new, sample):
    holed = sample.assign(a=sample.a.mask(sample.index == 4))
    model = new().learn(holed)
    assert (model.rows, model.skipped) == (ROWS - 1, 1)
    later = holed.assign(when=holed.when + np.timedelta64(ROWS, "h"))
    assert np.isnan(figures(model.predict(later))).any(axis=1).nonzero()[0].tolist() == [4]
    assert np.isnan(model.predict_one(later.iloc[4].to_dict()).mean)


@every_model
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_equal_and_independent(new, clone, sample):
    model = new().learn(sample)
    twin = clone(model)
    assert_alike(twin, model)
    before = model.to_bytes()
    twin.learn(PROBE)
    assert model.to_bytes() == before


@every_model
def test_the_predictive_is_one_coherent_distribution(new, sample):
    predictive = new().learn(sample).predict(linear_table(ROWS + 3, seed=5)[-3:])
    for q in (0.02, 0.3, 0.5, 0.9):
        point, step = predictive.quantile(q), 1e-5
        # The two sides differ only at a point that has a chance of its own, such as a floor.
        assert (predictive.cdf(point - 1e-9) - 1e-6 <= q).all()
        assert (predictive.cdf(point) + 1e-6 >= q).all()
        slope = (predictive.cdf(point + 0.01 + step) - predictive.cdf(point + 0.01 - step)) / 2
        assert_allclose(np.exp(predictive.logpdf(point + 0.01)), slope / step, rtol=1e-3)
    draws = predictive.sample(4_000, seed=1)
    point = predictive.quantile(0.3)
    assert_allclose((draws <= point).mean(axis=0), predictive.cdf(point), atol=0.03)
    assert list(predictive.table(0.8)) == ["mean", "std", "lower", "upper"]


@every_model
def test_one_dict_gives_plain_floats_and_the_model_prints_on_one_line(new, sample):
    model = new().learn(sample)
    one = model.predict_one(PROBE.iloc[0].to_dict())
    results = one.mean, one.std, *one.interval(), one.quantile(0.2), one.cdf(1), one.logpdf(1)
    assert {type(result) for result in results} == {float}
    slack = 0.02 * one.std * (DICT_AS_TABLE in exemptions(new))
    assert one.mean == pytest.approx(model.predict(PROBE).mean[0], rel=1e-6, abs=slack)
    assert "\n" not in repr(model)
    assert f"{ROWS} rows" in repr(model)
