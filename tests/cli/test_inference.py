"""Clusters, lifts and anytime intervals, in each command that has them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs

ARMS = {"arm": "B"}, {"arm": "A"}
DIFFERENCE = "--difference", "arm=B", "arm=A"
SETTINGS = [(("--cluster", "user"), {"cluster": "user"}), (("--robust",), {"robust": True})]


@pytest.fixture
def visits(run):
    rng, users = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    table = pd.DataFrame({"user": users, "arm": np.where(users % 3, "A", "B")})
    table["x"] = rng.normal(size=300)
    table["y"] = np.exp(0.2 * (table.arm == "B") + 0.3 * table.x + rng.normal(0, 0.3, 60)[users])
    table.to_csv("visits.csv", index=False)
    return table


def ends(found):
    return found["lower"], found["upper"]


@pytest.mark.parametrize(("flags", "settings"), SETTINGS)
@pytest.mark.parametrize("command", ["fit visits.csv -o m", "stream m --input visits.csv"])
def test_the_interval_is_the_library_s(run, run_json, visits, command, flags, settings):
    run(*command.split(), "-f", "y ~ arm + x", *flags)
    expected = bs.Regression("y ~ arm + x", **settings).learn(visits).difference(*ARMS)
    found = run_json("show", "m", *DIFFERENCE)
    assert_allclose(ends(found), expected.interval(), rtol=1e-6 if "user" in flags else 0.05)
    # Only learning needs the cluster.
    assert "mean" in run("predict", "m", piped="arm,x\nA,1\n").stdout


@pytest.mark.parametrize("command", ["fit visits.csv -o m", "stream m --input visits.csv"])
def test_a_lift_in_risk_has_its_clustered_interval(run, run_json, visits, command):
    visits = visits.assign(y=1 * (visits.y > 1))
    visits.to_csv("visits.csv", index=False)
    run(*command.split(), "-f", "y ~ arm + x", "--likelihood", "bernoulli", "--cluster", "user")
    model = bs.GLM("y ~ arm + x", likelihood="bernoulli", cluster="user").learn(visits)
    expected = model.difference(*ARMS, over=visits, relative=True).interval(anytime=True)
    found = run_json("show", "m", *DIFFERENCE, "--over", "visits.csv", "--relative", "--anytime")
    assert_allclose(ends(found), expected, rtol=0.02)


def test_a_saved_model_keeps_its_clusters(run, visits):
    run("fit", "visits.csv", "-f", "y ~ arm", "--cluster", "user", "-o", "m")
    run("fit", "visits.csv", "--from", "m", "--cluster", "user")
    assert (
        "without --robust" in run("fit", "visits.csv", "--from", "m", "--robust", status=2).stderr
    )
    refused = run("fit", "visits.csv", "-f", "y ~ arm", "--adaptive", "--robust", status=2)
    assert "--robust does not go with --adaptive" in refused.stderr


@pytest.mark.parametrize("relative", [False, True])
def test_a_difference_is_averaged_over_a_file(run, run_json, visits, relative):
    run("fit", "visits.csv", "-f", "log(y) ~ arm * x", "--cluster", "user", "-o", "m")
    visits[["x"]].to_csv("typical.csv", index=False)
    options = "show", "m", *DIFFERENCE, "--over", "typical.csv", *["--relative"] * relative
    expected = bs.load("m").difference(*ARMS, over=visits, relative=relative)
    assert_allclose(ends(run_json(*options)), expected.interval())
    found = run_json(*options, "--anytime")
    assert_allclose(ends(found), expected.interval(anytime=True))
    assert "ratio" not in found
    assert f"{expected.mean * (100 if relative else 1):.6g}" in run(*options).stdout


def test_a_lift_asks_for_rows_only_if_it_depends_on_them(run, run_json, visits):
    run("fit", "visits.csv", "-f", "y ~ arm + x", "-o", "m")
    assert "--over" in run("show", "m", *DIFFERENCE, "--relative", status=2).stderr
    run("fit", "visits.csv", "-f", "y ~ arm", "-o", "m")
    means = visits.groupby("arm").y.mean()
    for over in ([], ["--over", "visits.csv"]):
        lift = run_json("show", "m", *DIFFERENCE, "--relative", *over)["mean"]
        assert lift == pytest.approx(means.B / means.A - 1, rel=0.02)


def test_anytime_widens_coefficients_and_is_refused_by_a_model_that_forgets(run, visits):
    run("fit", "visits.csv", "-f", "y ~ x", "-o", "m")
    found = json.loads(run("show", "m", "--anytime", "--json").stdout)["coefficients"]["x"]
    assert_allclose(ends(found), np.array(bs.load("m").posterior.interval(anytime=True))[:, 1])
    run("fit", "visits.csv", "-f", "y ~ arm", "--half-life", 50, "-o", "m")
    for options in ((), DIFFERENCE):
        assert "forget" in run("show", "m", "--anytime", *options, status=2).stderr


def test_the_advice_to_add_robust_works_and_then_ends(run, visits):
    visits.assign(w=visits.y * 3).to_csv("visits.csv", index=False)
    options = "fit", "visits.csv", "-f", "x ~ arm", "--weight", "w"
    assert "--robust" in run(*options).stderr
    assert "--robust" not in run(*options, "--robust").stderr
    assert "--robust" not in run("evaluate", *options[1:], "--cluster", "user").output
