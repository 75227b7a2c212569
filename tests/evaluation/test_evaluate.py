"""`bs.evaluate` against a loop that predicts and learns one row at a time."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import bayestream as bs
from bayestream._evaluation.replay import Replay
from bayestream._formula.table import as_table

FIXED = {"prior": bs.NormalPrior(0.2, 3), "noise_std": 0.9}
AXES = {"Intercept": np.linspace(-2, 4, 25), "x": np.linspace(-1, 2.5, 36)}
ignore_grid_advice = pytest.mark.filterwarnings("ignore::bayestream.DataWarning")

# Each model, and how far its replay may stray from its `predict`, in standard deviations.
MODELS = {
    "plain": (lambda: bs.Regression("y ~ x + shop", **FIXED), 1e-8),
    "window": (lambda: bs.Regression("y ~ x", window=9, **FIXED), 1e-6),
    "half-life": (lambda: bs.Regression("y ~ x", half_life=12, **FIXED), 0.05),
    "event time": (lambda: bs.Regression("y ~ x", half_life="9h", time="when", **FIXED), 0.05),
    "grid": (lambda: bs.Grid("y ~ x", axes=AXES, noise_std=0.9, change_probability=0.02), 1e-8),
    "per key": (lambda: bs.PerKey(bs.Regression("y ~ x", **FIXED), "shop", min_rows=3), 1e-8),
    "grid per key": (
        lambda: bs.PerKey(bs.Grid("y ~ x", axes=AXES, noise_std=0.9), "shop", min_rows=3),
        1e-8,
    ),
}


@ignore_grid_advice
@pytest.mark.parametrize("delay", [0, 1, 7, 100])
@pytest.mark.parametrize("kind", MODELS)
def test_each_row_is_predicted_from_the_targets_known_by_then(make_table, kind, delay):
    make, tolerance = MODELS[kind]
    table = make_table(36)
    table.loc[11, "y"] = table.loc[20, "x"] = np.nan
    model, expected = make(), []
    for row in range(len(table)):
        if row > delay:
            model.learn(table[row - delay - 1 : row - delay], weight="count")
        one = model.predict(table[row : row + 1])
        expected.append([one.mean[0], one.std[0]])
    mean, std = np.transpose(expected)
    found = bs.evaluate(make(), table, delay=delay, weight="count").predictions
    assert_allclose(found.mean / std, mean / std, atol=tolerance)
    assert_allclose(found.std, std, rtol=tolerance)


@ignore_grid_advice
@pytest.mark.parametrize("delay", [0, 3, 20])
@pytest.mark.parametrize("kind", MODELS)
def test_chunks_change_no_prediction(make_table, kind, delay):
    make, table = MODELS[kind][0], make_table(60)
    whole = bs.evaluate(make(), table, delay=delay, warm_up=13)
    replay = Replay(make(), delay, 13)
    chunks = [replay.run(as_table(table[a:b])) for a, b in [(0, 1), (1, 9), (9, 10), (10, 60)]]
    assert_allclose(np.hstack([one.predictions.mean for one in chunks]), whole.predictions.mean)
    assert sum((~one.scored).sum() for one in chunks) == whole.unscored == 13


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: bs.PerKey(model, "shop")])
def test_an_adaptive_model_brings_its_own_delay(make_table, wrap):
    table, model = make_table(120), wrap(bs.Adaptive("y ~ x", delay=4))
    own = copy.deepcopy(model).predict_then_learn(table).mean
    assert_array_equal(bs.evaluate(model, table).predictions.mean, own)
    assert_array_equal(bs.evaluate(model, table, delay=4).predictions.mean, own)
    for other in (0, 5):
        with pytest.raises(bs.Error, match="tuned for a delay of 4"):
            bs.evaluate(model, table, delay=other)


def test_the_model_is_left_alone_and_what_it_knows_is_used(make_table):
    table = make_table(80)
    model = bs.Regression("y ~ x", **FIXED).learn(table[:50])
    before = model.to_bytes()
    result = bs.evaluate(model, table[50:], delay=2)
    assert model.to_bytes() == before
    assert_allclose(result.predictions.mean[:3], model.predict(table[50:53]).mean)


def test_scores_equal_their_definitions_on_the_formula_scale(make_table):
    table = make_table(40).assign(y=lambda table: np.exp(table.y))
    result = bs.evaluate(bs.Regression("log(y) ~ x"), table, delay=2, warm_up=10, weight="count")
    found, y, weights = result.predictions, np.log(table.y[10:].to_numpy()), table["count"][10:]
    laws = list(map(stats.t, found.degrees_of_freedom[10:], found.mean[10:], found.scale[10:]))

    def average(score):
        return np.average(list(map(score, laws, y)), weights=weights)

    def crps(law, outcome):
        x = np.linspace(0, 60, 30_001)
        return integrate.simpson(law.cdf(outcome - x) ** 2 + law.sf(outcome + x) ** 2, x=x)

    def winkler(law, outcome):
        lower, upper = law.interval(0.6)
        return upper - lower + 5 * abs(outcome - np.clip(outcome, lower, upper))

    assert result.rmse == pytest.approx(average(lambda law, y: (y - law.median()) ** 2) ** 0.5)
    assert result.log_score == pytest.approx(average(lambda law, y: law.logpdf(y)))
    assert result.crps == pytest.approx(average(crps), rel=1e-5)
    assert result.coverage(0.6) == pytest.approx(average(lambda law, y: 0.2 < law.cdf(y) < 0.8))
    assert result.interval_score(0.6) == pytest.approx(average(winkler))


def test_rows_that_cannot_be_scored_are_counted_once_each(make_table):
    table = make_table(30)
    table.loc[[1, 15], "y"] = table.loc[16, "x"] = np.nan
    table.loc[17, "shop"] = None
    model = bs.PerKey(bs.Regression("y ~ x", prior="flat"), "shop", min_rows=8)
    result = bs.evaluate(model, table, warm_up=2)
    # Five rows give least squares three degrees of freedom, and so a finite std; one is missing.
    assert result.unscored == 6 + 3
    assert np.isfinite([result.rmse, result.crps, result.log_score, result.interval_score()]).all()


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize("delay", [0, 3])
def test_with_nothing_to_score_every_score_is_nan(make_table, rows, delay):
    result = bs.evaluate(bs.Regression("y ~ x"), make_table(rows), delay=delay)
    assert result.unscored == rows
    scores = result.rmse, result.crps, result.log_score, result.coverage(), result.interval_score()
    assert np.isnan(scores).all()


def test_arrays_and_a_dot_work_with_a_delay(make_table):
    table = make_table(50)[["x", "count", "y"]]
    named = bs.evaluate(bs.Regression("y ~ x"), table, delay=3, weight="count")
    dot = bs.evaluate(bs.Regression("y ~ ."), table, delay=3, weight="count")
    x, weight, y = table.to_numpy().T
    arrays = bs.evaluate(bs.Regression(), x[:, None], y, delay=3, weight=weight)
    assert dot.crps == pytest.approx(named.crps)
    assert arrays.crps == pytest.approx(named.crps)


def test_a_delay_with_keys_is_said_to_count_the_whole_table(make_table):
    with pytest.warns(bs.DataWarning, match="whole table, not those of each 'shop'"):
        bs.evaluate(bs.PerKey(bs.Regression("y ~ x"), "shop"), make_table(20), delay=2)


@pytest.mark.filterwarnings("ignore:A delay of")
def test_a_dot_leaves_the_key_out(make_table):
    table = make_table(50)[["x", "shop", "y"]]
    dot, named = (
        bs.evaluate(bs.PerKey(bs.Regression(formula), "shop"), table, delay=2)
        for formula in ("y ~ .", "y ~ x")
    )
    assert dot.crps == pytest.approx(named.crps)


@ignore_grid_advice
@pytest.mark.parametrize("row", [12, 28])
@pytest.mark.parametrize(("column", "value"), [("x", np.inf), ("y", np.inf), ("y", 0.5)])
def test_an_error_names_the_row_as_given_whatever_the_delay(make_table, row, column, value):
    table = make_table(30).assign(y=lambda table: table["count"] * 1.0)
    table.loc[row, column] = value
    with pytest.raises(bs.DataError) as caught:
        bs.evaluate(bs.Grid("y ~ x", axes=AXES, likelihood="poisson"), table, delay=5)
    assert (caught.value.column, caught.value.row) == (column, row)


@pytest.mark.parametrize("name", ["delay", "warm_up"])
@pytest.mark.parametrize("value", [-1, 1.5, "3", True])
def test_counts_of_rows_are_checked(make_table, name, value):
    with pytest.raises(bs.Error, match=f"{name} is a whole number"):
        bs.evaluate(bs.Regression("y ~ x"), make_table(5), **{name: value})


@pytest.mark.parametrize("delay", [0, 2])
def test_a_grid_with_no_target_says_so(make_table, delay):
    grid = bs.Grid(axes=AXES, likelihood=lambda params, row: 0 * params["x"])
    with pytest.raises(bs.Error, match="no target"):
        bs.evaluate(grid, make_table(5), delay=delay)
