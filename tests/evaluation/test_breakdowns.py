"""Scores by label, by lead and by formula, and those of risks and counts."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import bayestream as bs
from bayestream._report import scorecard


@pytest.fixture
def uneven(make_table):
    table = make_table(1500)
    return table.assign(y=table.y + 4 * table.noise * (table.shop == "south"))


@pytest.fixture
def risks(make_table):
    table = make_table(1500)
    return table.assign(y=1 * (np.random.default_rng(1).logistic(size=1500) < table.x - 3))


@pytest.fixture
def series():
    rng, steps = np.random.default_rng(0), np.arange(60)
    wave = 100 + 10 * np.sin(steps * np.pi / 6)
    months = pd.date_range("2019-01-01", periods=60, freq="MS")
    shops = (
        pd.DataFrame({"month": months, "shop": shop, "y": wave + rng.normal(size=60).cumsum()})
        for shop in ("a", "b")
    )
    return pd.concat(shops, ignore_index=True)


def test_each_label_has_the_scores_of_its_own_rows(uneven):
    result = bs.evaluate(bs.Regression("y ~ x"), uneven, warm_up=20, weight="count")
    labels = uneven.shop.mask(uneven.index % 50 == 0)
    found, (lower, upper) = result.by(labels, 0.8), result.predictions.interval(0.8)
    assert list(found.index) == ["east", "north", "south", "(missing)"]
    assert list(found) == ["rows", "coverage", "interval_score", "crps", "rmse"]
    miss = np.maximum(lower - uneven.y, 0) + np.maximum(uneven.y - upper, 0)
    each = np.column_stack(
        [miss == 0, upper - lower + 10 * miss, (uneven.y - result.predictions.mean) ** 2]
    )
    for label, own in found.iterrows():
        rows = (labels.fillna("(missing)") == label) & (uneven.index >= 20)
        expected = np.average(each[rows], axis=0, weights=uneven["count"][rows])
        assert own.rows == rows.sum()
        assert_allclose([own.coverage, own.interval_score, own.rmse**2], expected)
    with pytest.raises(bs.DataError, match="3 labels for 1,500 rows"):
        result.by([1, 2, 3])


def test_the_command_splits_as_the_library_does_and_names_the_label_that_fails(evaluate, uneven):
    options = "-f", "y ~ x", "--split", "shop", "--level", 0.9
    found = evaluate([uneven[:700], uneven[700:]], *options, "--json", "--report", "r.html")
    expected = bs.evaluate(bs.Regression("y ~ x"), uneven).by(uneven.shop, 0.9)
    assert_allclose(pd.DataFrame(found["by"]).T, expected, rtol=1e-6)
    [finding] = [one for one in found["findings"] if one["kind"] == "uneven"]
    assert "'south'" in finding["evidence"]
    assert "--noise '~ shop'" in finding["advice"]
    shown = f"{expected.coverage['south']:.1%}"
    assert shown in Path("r.html").read_text()
    assert shown in evaluate(uneven, *options).stdout


def test_many_sound_labels_get_no_complaint(evaluate, make_table):
    table = make_table(4000).assign(till=np.arange(4000) % 200)
    done = evaluate(table, "-f", "y ~ x", "--split", "till")
    assert "30 of 200 labels" in done.stdout
    assert "are off" not in done.stdout


def test_a_split_by_too_many_labels_is_refused(evaluate, make_table, monkeypatch):
    monkeypatch.setattr(scorecard, "MAX_LABELS", 50)
    assert "coarser" in evaluate(make_table(99), "-f", "y ~ x", "--split", "when", status=2).stderr


def test_formulas_are_scored_on_the_rows_that_all_can_predict(evaluate, make_table):
    table = make_table(400)
    table.loc[100:149, "x"] = np.nan
    options = "-f", "y ~ 1", "-f", "y ~ x", "--warm-up", 10
    plain, sloped = evaluate(table, *options, "--json", "--report", "r.html")
    rows = table.x.notna() & (table.index >= 10)
    errors = table.y - bs.evaluate(bs.Regression("y ~ 1"), table).predictions.mean
    assert plain["scored"] == sloped["scored"] == 340
    assert plain["rmse"] == pytest.approx(np.sqrt(np.mean(errors[rows] ** 2)))
    *_, behind, best = evaluate(table, *options).stdout.splitlines()
    assert f"{plain['crps'] - sloped['crps']:.3g} ± " in behind
    assert best.endswith("best")
    assert "2 formulas on the same rows" in Path("r.html").read_text()


def test_a_log_is_compared_with_a_plain_target_only_on_the_original_scale(evaluate, make_table):
    table = make_table(300)
    table["y"] = np.exp(table.y)
    options = "-f", "y ~ x", "-f", "log(y) ~ x", "--warm-up", 20
    assert "--original-scale" in evaluate(table, *options, status=2).stderr
    plain, logged = evaluate(table, *options, "--original-scale", "--json")
    logs = bs.evaluate(bs.Regression("log(y) ~ x"), table, warm_up=20)
    assert logged["log_score"] == pytest.approx(logs.log_score - np.log(table.y[20:]).mean())
    assert logged["crps"] < plain["crps"]


def test_risks_have_the_scores_of_scikit_learn(evaluate, risks):
    result = bs.evaluate(bs.GLM("y ~ x", likelihood="bernoulli"), risks, warm_up=50)
    outcomes, predicted = risks.y[50:], result.predictions.mean[50:]
    expected = metrics.log_loss(outcomes, predicted), metrics.brier_score_loss(outcomes, predicted)
    assert (result.log_loss, result.brier) == pytest.approx(expected)
    groups = result.reliability()
    assert groups.rows.sum() == 1450
    assert groups.rows @ groups.observed == pytest.approx(outcomes.sum())
    assert groups.rows @ groups.predicted == pytest.approx(predicted.sum())
    words = risks.assign(y=np.where(risks.y, "yes", "no"))
    options = "-f", "y ~ x", "--likelihood", "bernoulli", "--warm-up", 50, "--report", "r.html"
    found = evaluate(words, *options, "--json")
    assert (found["log_loss"], found["brier"]) == pytest.approx(expected, rel=1e-3)
    assert [one["kind"] for one in found["findings"]] == ["calibrated"]
    assert "<h2>Reliability</h2>" in Path("r.html").read_text()


def test_the_high_risks_of_a_rare_event_are_told_apart():
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    data = {"x": x, "y": rng.logistic(size=4000) < 3 * x - 6}
    groups = bs.evaluate(bs.GLM("y ~ x", likelihood="bernoulli"), data, warm_up=200).reliability()
    assert (groups.predicted > 0.1).sum() >= 3


def test_risks_of_the_wrong_shape_are_named(evaluate, make_table):
    table = make_table(3000)
    table["y"] = 1 * (np.random.default_rng(1).random(3000) < np.where(table.x > 2, 0.6, 0.1))
    found = evaluate(table, "-f", "y ~ x", "--likelihood", "bernoulli", "--json")
    assert found["findings"][0]["kind"] == "miscalibrated"


def test_a_line_through_zeros_and_ones_is_named(evaluate, risks):
    assert "--likelihood bernoulli" in evaluate(risks, "-f", "y ~ x").stdout


def test_small_counts_are_covered_at_the_level(make_table):
    table = make_table(4000)
    table["y"] = stats.poisson.rvs(np.exp(0.3 * table.x - 1), random_state=0)
    result = bs.evaluate(bs.GLM("y ~ x", likelihood="poisson"), table, warm_up=50)
    lower, upper = result.predictions.interval(0.5)
    assert np.mean((lower <= table.y) & (table.y <= upper)) > 0.7
    assert [result.coverage(level) for level in (0.5, 0.9)] == pytest.approx([0.5, 0.9], abs=0.02)


def test_a_back_test_is_given_by_lead_and_by_label(evaluate, series):
    model = bs.PerKey(bs.Forecaster("y", time="month"), "shop")
    result = bs.evaluate(model, series, horizon=3)
    options = ["-f", "y", "--forecaster", "--time", "month", "--by", "shop", "--horizon", 3]
    found = evaluate(series[::-1], *options, "--split", "shop", "--json", "--report", "r.html")
    assert_allclose(pd.DataFrame(found["by_lead"]).T, result.by_lead(), rtol=1e-6)
    assert_allclose(pd.DataFrame(found["by"]).T, result.by(series.shop), rtol=1e-6)
    assert "Seasonal naive" in Path("r.html").read_text()


def test_the_baseline_is_on_the_scale_of_the_scores(evaluate, series):
    options = "--forecaster", "--time", "month", "--horizon", 2, "--original-scale", "--json"
    plain, logged = evaluate(series[:60], "-f", "y", "-f", "log(y)", *options)
    assert logged["by_lead"]["2"]["baseline_crps"] == pytest.approx(
        plain["by_lead"]["2"]["baseline_crps"]
    )
    assert logged["crps"] == pytest.approx(plain["crps"], rel=0.3)


def test_a_horizon_needs_a_forecaster(evaluate, make_table):
    assert "delay of 4" in evaluate(make_table(9), "-f", "y ~ x", "--horizon", 5, status=2).stderr
    alone = evaluate(make_table(9), "-f", "y", "--time", "x", status=2)
    assert "add --forecaster" in alone.stderr
    with pytest.raises(bs.Error, match="needs a back-test"):
        bs.evaluate(bs.Regression("y ~ x"), make_table(9)).by_lead()


def test_labels_that_are_not_one_for_each_row_get_an_example(make_table):
    table = make_table(40)
    result = bs.evaluate(bs.Regression("y ~ x"), table)
    for labels in ("x", 3, table[["x"]]):
        with pytest.raises(ValueError, match="by takes a label for each row"):
            result.by(labels)
