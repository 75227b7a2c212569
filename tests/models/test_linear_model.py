"""What `Regression` and `GLM` do alike."""

from functools import partial

import pytest

import bayestream as bs


@pytest.mark.parametrize("kind", [bs.Regression, partial(bs.GLM, likelihood="normal")])
def test_a_prior_that_names_an_unseen_level_counts_in_its_prediction(kind):
    prior = bs.NormalPrior({"g[new]": 5}, {"g[new]": 0.01})
    model = kind("y ~ g", prior=prior).learn({"g": list("abab"), "y": [0, 1, 1, 2]})
    named, other = model.predict({"g": ["new", "other"]}).mean
    assert named - other == pytest.approx(5)
    assert model.predict_one({"g": "new"}).mean == pytest.approx(named)
