"""A model of each key that reads its rows again ends where one table in memory would take it."""

import pickle
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from samples import linear_table

import bayestream as bs
from bayestream._models import interface


def new():
    return bs.PerKey(bs.GLM("sold ~ a + b", likelihood="bernoulli"), "shop")


def in_passes(model, parts):
    """As an engine does it: each part is read by a copy of the passes, far from the others."""
    passes, learned, count = interface.passes(model), None, 0
    while learned is None:
        found = [pickle.loads(pickle.dumps(passes)).read(None, part, "w") for part in parts]
        learned = passes.advance(reduce(passes.combine, pickle.loads(pickle.dumps(found))))
        count += 1
    return learned, count


def test_rows_sorted_by_their_outcome_give_each_key_its_batch_fit():
    table = linear_table(40_000)
    table["sold"] = table.y + np.random.default_rng(1).logistic(size=len(table)) > 5
    early, late = table[:200], table[200:].sort_values("sold", ignore_index=True)
    late.loc[5, "shop"], late.loc[6, "a"] = None, np.nan
    late.loc[7, ["shop", "a"]] = "has no whole row", np.nan
    late.loc[8:10, "shop"] = "young"
    start = new().learn(early, weight="w")
    before = start.to_bytes()

    found, count = in_passes(start, [late[at : at + 10_000] for at in range(0, 40_000, 10_000)])
    assert count > 1
    assert start.to_bytes() == before
    expected = start.learn(late, weight="w")
    found = bs.from_bytes(found.to_bytes())
    assert list(found) == ["north", "south", "west", "young"]
    assert (found.rows, found.skipped) == (expected.rows, 3)
    assert interface.describe(found).skipped_by_column == {"shop": 1, "a": 2}
    for key in ("north", "south", "west"):
        ours, theirs = found[key].posterior, expected[key].posterior
        assert_allclose((ours.mean - theirs.mean) / theirs.std, 0, atol=0.02)
    probe = late[8:12]
    assert_allclose(found.predict(probe).mean, expected.predict(probe).mean, atol=1e-3)


def test_a_bad_target_is_named_by_its_row_in_the_whole_table():
    table = linear_table(30).assign(sold=np.where(np.arange(30) == 21, 2, 0))
    with pytest.raises(bs.DataError, match="row 21"):
        interface.passes(new()).read(None, table, None)


def test_models_that_need_one_pass_ask_for_no_more():
    assert interface.passes(bs.PerKey(bs.Regression("y ~ a"), "shop")) is None
