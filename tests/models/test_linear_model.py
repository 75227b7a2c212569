"""What `Regression` and `GLM` do alike."""

from functools import partial

import pytest

import bayestream as bs
from bayestream._formula import design


@pytest.mark.parametrize("kind", [bs.Regression, partial(bs.GLM, likelihood="normal")])
def test_a_prior_that_names_an_unseen_level_counts_in_its_prediction(kind):
    prior = bs.NormalPrior({"g[new]": 5}, {"g[new]": 0.01})
    model = kind("y ~ g", prior=prior).learn({"g": list("abab"), "y": [0, 1, 1, 2]})
    named, other = model.predict({"g": ["new", "other"]}).mean
    assert named - other == pytest.approx(5)
    assert model.predict_one({"g": "new"}).mean == pytest.approx(named)


def test_models_whose_levels_together_pass_the_limit_do_not_merge(monkeypatch):
    monkeypatch.setattr(design, "MAX_COLUMNS", 6)
    first, second = (
        bs.Regression("y ~ g").learn({"g": list(labels), "y": [0, 1, 2]})
        for labels in ("abc", "def")
    )
    with pytest.raises(bs.MergeError, match="6 levels would make 7 columns"):
        first + second
