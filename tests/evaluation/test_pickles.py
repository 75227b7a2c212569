"""What `evaluate` returned in earlier releases, and users pickled."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from evaluation.save_fixtures import ROWS, scores_of
from numpy.testing import assert_allclose

import bayestream as bs

# Its place in `scores_of`.
LOG_SCORE = 2


def saved(release):
    return pickle.loads((Path(__file__).parent / "saved" / f"{release}.pickle").read_bytes())


@pytest.mark.parametrize(("release", "count"), [("0.1", 7), ("0.2", 12)])
def test_an_evaluation_of_an_earlier_release_has_the_scores_that_it_had(release, count):
    things = saved(release)
    assert len(things) == count
    for name, (result, expected) in things.items():
        assert_allclose(scores_of(result), expected, rtol=1e-6, err_msg=name)
        assert_allclose(result.by(np.zeros(ROWS)).crps, result.crps)
        assert_allclose(scores_of(pickle.loads(pickle.dumps(result))), expected, rtol=1e-6)


def test_an_earlier_back_test_has_its_leads_and_says_what_it_lacks():
    result, _ = saved("0.2")["backtest"]
    by_lead = result.by_lead()
    assert list(by_lead.index) == [1, 2]
    assert np.average(by_lead.crps, weights=by_lead.rows) == pytest.approx(result.crps)
    for method in (result.by_series, result.table):
        with pytest.raises(bs.Error, match="Back-test again"):
            method()
