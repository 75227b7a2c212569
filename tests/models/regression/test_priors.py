"""Each prior against its dense formula, with weights and settings that are not the defaults."""

import numpy as np
import pandas as pd
import pytest
from models.regression import dense
from numpy.testing import assert_allclose
from samples import figures, linear_table
from scipy import special, stats

import bayestream as bs

TABLE, NEW = linear_table(40), linear_table(6, seed=1)
X, Y, W = dense.with_intercept(TABLE), TABLE.y.to_numpy(), TABLE.w.to_numpy()
FORMULA = "y ~ c + a + b"
# The formula's order is not the matrix's.
X, NEW_X = X[:, [0, 3, 1, 2]], dense.with_intercept(NEW, "cab")
CENTRE, STD = np.array([0.5, 0.0, 1.0, -1.0]), np.array([3.0, 1.0, 0.2, 2.0])
NORMAL = bs.NormalPrior({"Intercept": 0.5, "a": 1, "b": -1}, {"Intercept": 3, "a": 0.2, "b": 2})
PRECISION = np.diag(1 / STD) + 0.1
CONJUGATE = bs.NormalInverseGammaPrior(CENTRE, PRECISION, 2.5, 1.5)
SCALES = np.sqrt(np.diag(np.cov(X[:, 1:].T, aweights=W, ddof=0)))

CASES = {
    "flat": ({"prior": "flat"}, lambda x, y, w: dense.flat(x, y, w)),
    "normal": (
        {"prior": NORMAL, "noise_std": 0.6},
        lambda x, y, w: dense.normal(x, y, w, CENTRE, STD, 0.6),
    ),
    "conjugate": (
        {"prior": CONJUGATE},
        lambda x, y, w: dense.conjugate(x, y, w, CENTRE, PRECISION, 2.5, 1.5),
    ),
}
RIDGE = {"ridge": ({"prior": "ridge"}, lambda x, y, w: dense.one_penalty(x, y, w, SCALES))}


@pytest.mark.parametrize(("options", "oracle"), (CASES | RIDGE).values(), ids=CASES | RIDGE)
def test_posterior_and_predictive_equal_the_textbook(options, oracle):
    model, expected = bs.Regression(FORMULA, **options).learn(TABLE, weight="w"), oracle(X, Y, W)
    posterior = model.posterior
    marginals = stats.t(expected.degrees, expected.mean, expected.scale)
    assert posterior.names == ("Intercept", "c", "a", "b")
    assert_allclose(posterior.mean, expected.mean, 1e-6)
    assert_allclose(posterior.interval(0.8), marginals.interval(0.8), 1e-6)
    inflation = marginals.var()[0] / expected.scale[0] ** 2
    assert_allclose(posterior.cov, inflation * expected.variance * expected.inverse, 1e-6)
    assert_allclose(posterior.noise_std**2, expected.variance, 1e-6)
    for noise in (True, False):
        ours, theirs = model.predict(NEW, noise=noise), expected.predict(NEW_X, noise)
        assert_allclose(ours.interval(0.9), theirs.interval(0.9), 1e-6)
        assert_allclose(ours.std, theirs.std(), 1e-6)
        assert_allclose(ours.logpdf(NEW.y), theirs.logpdf(NEW.y), 1e-6)
        assert_allclose(ours.cdf(NEW.y), theirs.cdf(NEW.y), 1e-5)


@pytest.mark.parametrize(("options", "oracle"), CASES.values(), ids=CASES)
def test_under_a_fixed_prior_each_row_is_predicted_exactly(options, oracle):
    replay = bs.Regression(FORMULA, **options).predict_then_learn(TABLE, weight="w")
    model = bs.Regression(FORMULA, **options).learn(TABLE[:8], weight="w")
    for at, row in list(enumerate(TABLE.to_dict("records")))[8:]:
        expected = np.ravel(oracle(X[:at], Y[:at], W[:at]).predict(X[[at]]).interval(0.8))
        assert_allclose(figures(replay)[at, 1:], expected, 1e-8)
        assert_allclose(model.predict_one(row).interval(0.8), expected, 1e-8)
        model.learn_one(row, weight=row["w"])


@pytest.mark.parametrize("options", [{}, {"half_life": 40}, {"window": 50}, {"prior": NORMAL}])
def test_a_stale_prior_moves_a_prediction_by_little(options):
    table, model = linear_table(250), bs.Regression("y ~ a + b + c + shop", **options)
    errors = []
    for at, row in enumerate(table.to_dict("records")):
        stale, exact = model.predict_one(row), model.predict(table[at : at + 1])
        if at > 5:
            change = abs(stale.mean - exact.mean[0]) + abs(stale.std - exact.std[0])
            errors.append(change / exact.std[0])
        model.learn_one(row)
    assert np.quantile(errors, 0.95) < 0.05


def test_the_evidence_is_the_density_of_the_targets():
    known = bs.Regression(FORMULA, prior=NORMAL, noise_std=0.6).learn(TABLE).posterior
    covariance = (X * STD**2) @ X.T + 0.36 * np.eye(len(Y))
    assert_allclose(known.log_evidence, stats.multivariate_normal(X @ CENTRE, covariance).logpdf(Y))
    learned = bs.Regression(FORMULA, prior=CONJUGATE).learn(TABLE).posterior
    shape = 1.5 / 2.5 * (X @ np.linalg.solve(PRECISION, X.T) + np.eye(len(Y)))
    assert_allclose(learned.log_evidence, stats.multivariate_t(X @ CENTRE, shape, 5).logpdf(Y))


def test_a_normal_prior_takes_the_noise_with_the_most_evidence():
    def evidence(noise_std):
        covariance = (X * STD**2) @ X.T + noise_std**2 * np.eye(len(Y))
        return stats.multivariate_normal(X @ CENTRE, covariance).logpdf(Y)

    posterior = bs.Regression(FORMULA, prior=NORMAL).learn(TABLE).posterior
    noise_std = dense.best(evidence, 0.05, 10)
    assert_allclose(posterior.noise_std, noise_std, 1e-6)
    assert_allclose(posterior.log_evidence, evidence(noise_std))
    assert_allclose(posterior.mean, dense.normal(X, Y, W**0, CENTRE, STD, noise_std).mean, 1e-6)


def test_the_automatic_evidence_prefers_the_true_degree():
    x = np.linspace(-1, 1, 80)
    table = {"x": x, "y": 3 * x**3 - x + np.random.default_rng(0).normal(0, 0.1, 80)}
    fits = [bs.Regression(f"y ~ poly(x, {degree})").learn(table) for degree in range(1, 9)]
    assert np.argmax([fit.posterior.log_evidence for fit in fits]) + 1 == 3


@pytest.mark.parametrize("formula", ["y ~ a + b + shop", "y ~ poly(a, 3) + b", "y ~ a*b + a*shop"])
def test_the_automatic_prior_ignores_units_and_offsets(formula):
    def moved(table):
        return table.assign(a=table.a * 1e4 + 2e7, b=table.b * 1e-6 - 3e-3, y=table.y * 50 + 1e6)

    plain = bs.Regression(formula).learn(TABLE).predict(NEW)
    other = bs.Regression(formula).learn(moved(TABLE)).predict(moved(NEW))
    assert_allclose((figures(other) - 1e6) / 50, figures(plain), 1e-6)


@pytest.mark.parametrize(("rows", "columns", "signal"), [(5, 2, 1), (12, 20, 1), (40, 5, 0)])
def test_automatic_bands_hold_on_little_data(rows, columns, signal):
    generator, hits = np.random.default_rng(0), []
    for _ in range(300):
        x = generator.normal(size=(rows + 20, columns))
        y = x @ generator.normal(0, signal, columns) + generator.normal(size=len(x))
        lower, upper = bs.Regression().learn(x[:rows], y[:rows]).predict(x[rows:]).interval(0.9)
        hits.append((lower <= y[rows:]) & (y[rows:] <= upper))
    # With more columns than rows, any one of them may have the whole effect, so bands err wide.
    assert 0.84 < np.mean(hits) < (0.96 if rows > columns else 0.999)


def test_collinear_columns_share_under_auto_and_are_unknown_under_flat():
    table = TABLE.assign(twin=2 * TABLE.a)
    shared = bs.Regression("y ~ a + twin + b").learn(table).posterior.mean
    assert_allclose(shared[1], 2 * shared[2])
    model = bs.Regression("y ~ a + twin + b", prior="flat").learn(table)
    assert np.isinf(model.posterior.std).tolist() == [False, True, True, False]
    alone = bs.Regression("y ~ a + b", prior="flat").learn(table)
    assert_allclose(figures(model.predict(table)), figures(alone.predict(table)))
    assert model.predict_one({"a": 1, "twin": 0, "b": 0}).std == np.inf


def test_a_column_that_never_varied_widens_the_band_when_it_moves():
    model = bs.Regression("y ~ a + b + still").learn(TABLE.assign(still=4.2))
    same, moved = (model.predict_one({"a": 1, "b": 0, "still": x}).std for x in (4.2, 9))
    assert 1.5 * same < moved < np.inf


def test_a_flat_prior_drops_each_first_level():
    model = bs.Regression("y ~ shop*a", prior="flat").learn(TABLE, weight="w")
    levels = pd.get_dummies(TABLE.shop, drop_first=True).to_numpy(float)
    x = np.column_stack([X[:, 0], levels, TABLE.a, levels * TABLE[["a"]].to_numpy()])
    assert model.posterior.names[:4] == ("Intercept", "shop[south]", "shop[west]", "a")
    assert_allclose(model.posterior.mean, dense.flat(x, Y, W).mean)
    assert_allclose(model.posterior.scale, dense.flat(x, Y, W).scale)


def test_an_unseen_level_is_drawn_from_the_prior():
    row = {"a": 1.0, "b": 0.0}
    model = bs.Regression("y ~ a + b + shop").learn(TABLE)
    known = model.predict([row | {"shop": shop} for shop in ("north", "south", "west")])
    unseen = model.predict_one(row | {"shop": "east"})
    assert unseen.mean == pytest.approx(known.mean.mean(), abs=0.2 * known.mean.std())
    assert known.std.max() < unseen.std < np.inf
    flat = bs.Regression("y ~ a + b + shop", prior="flat").learn(TABLE)
    assert flat.predict_one(row | {"shop": "east"}).interval() == (-np.inf, np.inf)


@pytest.mark.parametrize("prior", ["auto", "flat", bs.NormalPrior()])
def test_with_no_rows_nothing_is_invented(prior):
    predictive = bs.Regression(FORMULA, prior=prior).predict(NEW)
    assert (figures(predictive) == [0, -np.inf, np.inf]).all()
    assert (predictive.cdf(3) == 0.5).all()
    assert (predictive.logpdf(3) == -np.inf).all()
    with pytest.raises(bs.DataError, match="too few rows"):
        predictive.sample(2)


@pytest.mark.parametrize("rows", [0, 40])
def test_draws_follow_the_prior_and_then_the_posterior(rows):
    model = bs.Regression(FORMULA, prior=CONJUGATE).learn(TABLE[:rows])
    expected = dense.conjugate(X[:rows], Y[:rows], np.ones(rows), CENTRE, PRECISION, 2.5, 1.5)
    curves, coefficients = model.sample_curves(NEW, 20_000, 1), model.posterior.sample(20_000, 2)
    for draws in (curves, coefficients @ NEW_X.T):
        levels = expected.predict(NEW_X, noise=False).cdf(draws)
        assert stats.kstest(levels[:, 0], "uniform").statistic < 0.015
    # Each draw is one function: six points on it leave nothing over four coefficients.
    assert np.linalg.matrix_rank(np.column_stack([NEW_X, curves[:9].T]), 1e-8) == 4


def test_a_posterior_is_a_snapshot():
    model = bs.Regression(FORMULA).learn(TABLE)
    posterior = model.posterior
    model.learn(NEW)
    assert_allclose(posterior.cov, bs.Regression(FORMULA).learn(TABLE).posterior.cov)
    with pytest.raises(ValueError, match="read-only"):
        posterior.mean[0] = 0
    assert list(posterior.table().index) == list(posterior.names)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"prior": "lasso"}, "prior must be"),
        (lambda: {"noise_std": 0}, "positive"),
        (lambda: {"prior": bs.NormalPrior(std=-1)}, "positive"),
        (lambda: {"prior": bs.NormalPrior({"intercept": 1})}, "Did you mean 'Intercept'"),
        (lambda: {"prior": bs.NormalPrior([1, 2])}, "for 2 coefficients"),
        (lambda: {"prior": CONJUGATE, "noise_std": 1}, "leave out noise_std"),
        (lambda: {"prior": bs.NormalInverseGammaPrior(0, [[1, 2], [2, 1]], 1, 1)}, "definite"),
    ],
)
def test_a_wrong_prior_is_refused_with_its_cause(options, message):
    with pytest.raises(bs.Error, match=message):
        bs.Regression(FORMULA, **options()).learn(TABLE)


def test_ridges_evidence_is_the_likelihood_integrated_under_its_penalty():
    posterior = bs.Regression(FORMULA, prior="ridge").learn(TABLE).posterior
    centred, deviations = X[:, 1:] - X[:, 1:].mean(axis=0), Y - Y.mean()
    scaled, half_degrees = centred / centred.std(axis=0), (len(Y) - 1) / 2

    def evidence(penalty):
        shape = np.eye(len(Y)) + scaled @ scaled.T / penalty
        squares = deviations @ np.linalg.solve(shape, deviations)
        volume = np.linalg.slogdet(shape)[1] + np.log(len(Y))
        return special.gammaln(half_degrees) - half_degrees * np.log(np.pi * squares) - volume / 2

    chosen = dense.best(lambda penalty: evidence(penalty) + np.log(penalty) / 2, 1e-8, 3)
    assert posterior.log_evidence == pytest.approx(evidence(chosen), rel=1e-4)
