"""The compiled filters, their average and their paths, against a dense Kalman filter."""

import numpy as np
import pandas as pd
import pytest
from models.forecaster.dense import Dense
from numpy.testing import assert_allclose
from scipy import special, stats

import bayestream as bs
from bayestream._models.forecaster import panel
from bayestream._models.forecaster.hyperparameters import Bank, Candidate
from bayestream._models.forecaster.kernels import layout as at

# No row is an outlier and no band is widened, so what is left is the textbook's.
CONSTANTS = at.Constants(
    variance_discount=0.97,
    evidence_discount=0.95,
    evidence_power=0.6,
    evidence_degrees=9,
    forecast_degrees=7,
    outlier_threshold=1e90,
    root_log_odds=0.4,
    log_log_odds=-0.3,
    between_model_share=1,
    variance_inflation=1,
    inflation_by_lead=0,
    holdout_steps=0,
    holdout_weight=0,
    intermittent_evidence_power=1,
    intermittent_gain_penalty=0,
)
SEASONS = (4, 18.5)
# A short season has every harmonic, and a long one the bank's two. Variances fall as 1 / number.
HARMONICS = [(4, 1, 2 / 3), (4, 2, 1 / 3), (18.5, 1, 2 / 3), (18.5, 2, 1 / 3)]
POSITIONS = np.r_[0:20, 21:30, 43:60, 62]
AHEAD = np.array([63, 64, 66, 75, 100])


def candidates(seed, seasonal):
    low, high = [0.02, 0, 0, 0.7, 0, 0, 0.5, 0], [0.9, 0.5, 0.1, 1, 1, 0.9, 3, 0.5]
    rng = np.random.default_rng(seed)
    fields = rng.uniform(low, high, (8, 8))[:, : 8 if seasonal else 6]
    return [Candidate(*row, log_prior=rng.normal()) for row in fields]


def table_of(level):
    rng, t = np.random.default_rng(0), np.r_[POSITIONS, AHEAD]
    # An input is measured from its first value, in units of its first move.
    x = np.r_[0, 1, rng.normal(size=len(t) - 2)]
    y = level + 0.2 * t + 2 * np.sin(t * np.pi / 2) + 1.5 * x + rng.normal(size=len(t))
    return pd.DataFrame({"t": t, "x": x, "y": y, "w": rng.uniform(0.5, 2, len(t))})


def forecaster(monkeypatch, plain, seasonal, past):
    bank = Bank("test", CONSTANTS, plain, seasonal, harmonics=2, harmonic_decay=1)
    monkeypatch.setattr(panel, "bank_for", lambda *_: bank)
    return bs.Forecaster("y ~ x", time="t", seasons=SEASONS).learn(past, weight="w")


def taught(candidate, past, y, log_jacobians):
    dense = Dense(candidate, 1, HARMONICS, CONSTANTS)
    for row in zip(past.t, past.x, y, past.w, log_jacobians, strict=True):
        dense.learn(*row)
    return dense


def mixture(filters, weights, future):
    means, joints = zip(*(one.forecast(AHEAD, future.x) for one in filters), strict=True)
    mean, variances = weights @ means, np.diagonal(joints, axis1=1, axis2=2)
    return mean, np.sqrt(weights @ (variances + (means - mean) ** 2))


def test_a_signed_series_gets_the_dense_filters_average(monkeypatch):
    table, bank = table_of(-5), (candidates(1, False), candidates(2, True))
    past, future = table[: len(POSITIONS)], table[len(POSITIONS) :]
    filters = [taught(one, past, past.y, 0 * past.y) for one in bank[0] + bank[1]]
    odds = [
        0.6 * f.score + one.log_prior for f, one in zip(filters, bank[0] + bank[1], strict=True)
    ]
    mean, spread = mixture(filters, special.softmax(odds), future)
    prediction = forecaster(monkeypatch, *bank, past).predict(future)
    for q in (0.05, 0.5, 0.8):
        assert_allclose(prediction.quantile(q), stats.t.ppf(q, 7, mean, spread), atol=1e-4)
    assert_allclose(prediction.logpdf(future.y), stats.t.logpdf(future.y, 7, mean, spread), 1e-4)


def test_a_positive_series_is_weighed_on_three_scales(monkeypatch):
    table, bank = table_of(30), (candidates(3, False), candidates(4, True))
    past, future = table[: len(POSITIONS)], table[len(POSITIONS) :]
    shifted, everyone = 1 + past.y / (0.02 * past.y[0]), bank[0] + bank[1]
    fields = forecaster(monkeypatch, *bank, past).predict(future)._fields
    masses = []
    for scale, (power, prior) in enumerate([(1, 0), (0.5, 0.4), (0, -0.3)]):
        y, jacobians = special.boxcox(shifted, power), (power - 1) * np.log(shifted)
        filters = [taught(one, past, y, jacobians) for one in everyone]
        odds = [0.6 * f.score + one.log_prior for f, one in zip(filters, everyone, strict=True)]
        masses.append(special.logsumexp(odds) + prior)
        mean, spread = mixture(filters, special.softmax(odds), future)
        assert_allclose(fields[:, at.LOCATION + scale], mean, rtol=1e-4)
        assert_allclose(fields[:, at.SPREAD + scale], spread, rtol=1e-4)
    assert_allclose(fields[0, at.WEIGHT :][:3], special.softmax(masses), rtol=1e-4)


@pytest.mark.parametrize("seed", [5, 6])
def test_paths_and_totals_have_the_dense_filters_joint_covariance(monkeypatch, seed):
    table, one = table_of(-5), candidates(seed, True)[0]
    past, future = table[: len(POSITIONS)], table[len(POSITIONS) :]
    mean, joint = taught(one, past, past.y, 0 * past.y).forecast(AHEAD, future.x)
    never = [Candidate(0.5, log_prior=-500)] * 8
    prediction = forecaster(monkeypatch, never, [one] * 8, past).predict(future)
    spreads = np.sqrt(np.diag(joint))
    paths = prediction.sample(40_000, seed=0)
    assert_allclose(np.corrcoef(paths.T), joint / np.outer(spreads, spreads), atol=0.025)
    exact = stats.t(7, mean.sum(), np.sqrt(joint.sum()))
    assert_allclose(exact.cdf(prediction.total().interval(0.8)).ravel(), [0.1, 0.9], atol=0.015)
