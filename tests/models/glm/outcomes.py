"""Simulated rows for each likelihood, with the truth beside them."""

import numpy as np
import pandas as pd
from scipy import special

LIKELIHOODS = "bernoulli", "poisson", "negative_binomial", "gamma", "tweedie", "student", "normal"
# Those of the intercept, `a` and `b`.
COEFFICIENTS = np.array([-0.5, 0.8, -0.4])


def simulated(likelihood, rows, seed=0, coefficients=COEFFICIENTS):
    """`y` depends on `a` and `b`, and not on `shop`. Its expected value is `truth`."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    truth = coefficients @ [np.ones(rows), a, b]
    if likelihood == "bernoulli":
        truth = special.expit(truth)
        y = 1.0 * (rng.random(rows) < truth)
    elif likelihood in ("poisson", "negative_binomial"):
        truth = np.exp(truth)
        y = rng.poisson(truth * (1 if likelihood == "poisson" else rng.gamma(2, 0.5, rows)))
    elif likelihood == "gamma":
        truth = np.exp(truth)
        y = truth * rng.gamma(2, 0.5, rows)
    elif likelihood == "tweedie":
        truth = np.exp(truth)
        y = rng.gamma(rng.poisson(1.5 * np.sqrt(truth)), np.sqrt(truth) / 1.5)
    else:
        y = truth + (rng.standard_t(4, rows) if likelihood == "student" else rng.normal(size=rows))
    shop = rng.choice(["north", "south", "west"], rows, p=[0.6, 0.3, 0.1])
    return pd.DataFrame({"a": a, "b": b, "shop": shop, "y": y, "truth": truth})


def gap(model, batch):
    """The largest between two models' coefficients, in the second's standard deviations."""
    ours, theirs = model.posterior, batch.posterior
    assert ours.names == theirs.names
    return np.max(np.abs(ours.mean - theirs.mean) / theirs.std)


def covered(truth, lower, upper):
    return np.mean((lower <= truth) & (truth <= upper))
