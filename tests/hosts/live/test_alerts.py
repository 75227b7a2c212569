"""Tails: how often they are small, and what a held sketch makes of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import bayestream as bs
from bayestream._distributions.predictive import take
from bayestream._hosts import alerts
from bayestream._models import interface

ROWS = 20_000
# A likelihood, and outcomes that follow it.
OUTCOMES = {
    None: lambda rng, x: 1 + x + rng.normal(size=len(x)),
    "student": lambda rng, x: 1 + x + rng.standard_t(3, len(x)),
    "poisson": lambda rng, x: rng.poisson(np.exp(1 + x)),
    "bernoulli": lambda rng, x: 1 * (rng.random(len(x)) < special.expit(3 * x - 1)),
}


@pytest.fixture(scope="module", params=OUTCOMES)
def case(request):
    rng, likelihood = np.random.default_rng(0), request.param
    x = rng.normal(size=ROWS)
    table = pd.DataFrame({"x": x, "y": OUTCOMES[likelihood](rng, x)})
    model = bs.GLM("y ~ x", likelihood=likelihood) if likelihood else bs.Regression("y ~ x")
    prediction = model.learn(table).predict(table)
    return likelihood, prediction, table.y.to_numpy(float), interface.describe(model).outcome


@pytest.mark.parametrize("chance", [0.1, 0.01])
def test_the_share_of_alerts_is_the_one_asked_for_or_for_counts_less(case, chance):
    likelihood, *scored = case
    share, slack = np.mean(alerts.tail(*scored) < chance), 3 * np.sqrt(chance / ROWS)
    least = 0 if likelihood in ("poisson", "bernoulli") else chance - slack
    assert least < share < chance + slack


@pytest.mark.parametrize("chance", [0.05, 1e-4])
def test_a_sketch_raises_the_very_alerts_that_its_prediction_would(case, chance):
    likelihood, prediction, targets, outcome = case
    prediction, targets = take(prediction, np.arange(600)), targets[:600].copy()
    if likelihood == "bernoulli":
        targets[::3] = 1 - targets[::3]
    else:
        targets[::3] += np.arange(200) // 4
    exact = alerts.tail(prediction, targets, outcome)
    held = alerts.sketched_tails(alerts.sketch(prediction, chance), targets, outcome)
    assert (exact < chance).any()
    assert ((held < chance) == (exact < chance)).all()
    assert_allclose(held, exact, rtol=0.1, atol=1e-4)
