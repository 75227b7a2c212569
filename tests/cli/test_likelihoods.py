"""Risks, counts and changing noise, from files to what is printed."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import bayestream as bs
from bayestream._tables import text as text_reader

RISK = ("-f", "late ~ x + route", "--likelihood", "bernoulli")


def trips(rows):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=rows), "route": rng.choice(["a", "b"], rows)})
    log_odds = table.x - 1 + 0.5 * (table.route == "b")
    table["late"] = np.where(rng.logistic(size=rows) < log_odds, "Yes", "No")
    table["stops"] = rng.poisson(np.exp(table.x / 2))
    table["minutes"] = 30 + table.x + rng.normal(size=rows) * np.where(table.route == "a", 1, 4)
    table.to_csv("trips.csv", index=False)
    return table


def means(found, section="coefficients"):
    return [one["mean"] for one in found[section].values()]


def test_files_sorted_by_the_outcome_give_the_batch_fit(run, run_json, monkeypatch):
    monkeypatch.setattr(text_reader, "BLOCK_BYTES", 200_000)
    table = trips(40_000).sort_values("late")
    table.loc[table.index[:3], "x"] = -999
    table[:25_000].to_csv("a.csv", index=False)
    table[25_000:].to_csv("b.csv", index=False)
    done = run("fit", "a.csv", "b.csv", *RISK, "--prior", "flat", "--na", -999, "-o", "m")
    assert done.stderr == "Skipped 3 rows for a missing value in: x (3).\n"
    table = table[3:]
    inputs = np.column_stack([np.ones(len(table)), table.x, table.route == "b"])
    peer = sm.Logit(table.late == "Yes", inputs).fit(disp=0)
    found = run_json("show", "m")
    assert found["rows"] == len(table)
    assert np.abs((means(found) - peer.params) / peer.bse).max() < 0.05
    assert "No prediction" in run("predict", "m", piped="x,route\n-999,a\n").stderr


def test_a_pipe_is_read_once_and_comes_close(run_json):
    table = trips(3000)
    found = run_json("fit", *RISK, piped=Path("trips.csv").read_text())
    posterior = bs.GLM("late ~ x + route", likelihood="bernoulli").learn(table).posterior
    assert np.abs((means(found) - posterior.mean) / posterior.std).max() < 0.3


def test_a_risk_is_shown_with_odds_ratios_and_its_label(run, run_json):
    trips(500)
    printed, found = run("fit", "trips.csv", *RISK, "-o", "m").stdout, run_json("show", "m")
    assert "'yes' in late counts as 1" in printed
    assert "odds ratio" in printed
    slope, ratio = found["coefficients"]["x"], found["odds_ratios"]["x"]
    assert list(ratio.values()) == pytest.approx(
        np.exp([slope[n] for n in ("mean", "lower", "upper")])
    )
    gap = run_json("show", "m", "--difference", "x=2", "x=1")
    assert gap["odds_ratio"] == pytest.approx(ratio)


def test_a_risk_is_predicted_with_the_interval_of_its_probability(run):
    table = trips(300)
    run("fit", "trips.csv", *RISK, "-o", "m")
    written = pd.read_csv(io.StringIO(run("predict", "m", "trips.csv", "--level", 0.8).stdout))
    expected = bs.load("m").predict(table, noise=False).table(0.8)
    assert_allclose(written[list(expected)], expected)
    assert written.lower.min() > 0


def test_counts_get_rate_ratios_and_whole_intervals(run):
    trips(300)
    options = "-f", "stops ~ x", "--likelihood", "negative-binomial", "-o", "m"
    assert "rate ratio" in run("fit", "trips.csv", *options).stdout
    written = pd.read_csv(io.StringIO(run("predict", "m", "trips.csv", "--quantile", 0.9).stdout))
    assert (written[["lower", "upper", "q90"]] % 1 == 0).all(axis=None)


def test_the_noise_has_a_formula_of_its_own(run, run_json):
    trips(2000)
    options = "-f", "minutes ~ x", "--likelihood", "normal", "--noise", "~ route"
    assert "noise coefficient" in run("fit", "trips.csv", *options, "-o", "m").stdout
    _, calm, wild = means(run_json("show", "m"), "noise_coefficients")
    assert np.exp(wild - calm) == pytest.approx(4, rel=0.1)
    run("fit", "trips.csv", "--from", "m", "--noise", "~route")
    assert (
        "--noise '~ route'"
        in run("fit", "trips.csv", "--from", "m", "--noise", "~ x", status=2).stderr
    )


def test_a_line_through_zeros_and_ones_points_to_the_likelihood(run):
    table = trips(100)
    for command in ("fit", "evaluate"):
        said = run(command, "trips.csv", "-f", "late ~ x", status=2).stderr
        assert "row 2, column 'late'" in said
        assert "--likelihood bernoulli" in said
    table.assign(late=1 * (table.late == "Yes")).to_csv("trips.csv", index=False)
    assert "--likelihood bernoulli" in run("fit", "trips.csv", "-f", "late ~ x").stderr
    assert run("fit", "trips.csv", "-f", "stops ~ x").stderr == ""


@pytest.mark.parametrize(
    ("options", "last", "message"),
    [
        ("--likelihood bernoulli", "2", "in.csv, row 4, column 'y'"),
        ("--likelihood poisson", "-1", "in.csv, row 4, column 'y'"),
        ("--likelihood bernouli", "1", "bernoulli"),
        ("--noise ~x", "1", "--noise needs --likelihood"),
        ("--likelihood poisson --noise ~x", "1", "--noise is for"),
        ("--likelihood poisson --window 9", "1", "--window does not go with --likelihood"),
        ("--likelihood poisson --adaptive", "1", "different models"),
    ],
)
def test_what_a_likelihood_cannot_have_is_refused(run, options, last, message):
    Path("in.csv").write_text(f"x,y\n1,0\n2,1\n3,{last}\n")
    done = run("fit", "in.csv", "-f", "y ~ x", "-o", "m", *options.split(), status=2)
    assert message in done.stderr
    assert not Path("m").exists()
