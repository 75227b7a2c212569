"""What `fit` and `evaluate` say of a model's target, noise, weights and prior."""

import re

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import bayestream as bs
from bayestream._cli import checks, command_line


@pytest.fixture(params=["fit", "evaluate"])
def said(request, tmp_path):
    def run(table, formula, *options, command=request.param):
        table.to_csv(tmp_path / "in.csv", index=False)
        arguments = [command, str(tmp_path / "in.csv"), "-f", formula, *options]
        result = CliRunner().invoke(command_line, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return " ".join(result.output.split())

    return run


def experiment(share=0.1, noise=1.0, rows=2000, seed=0):
    rng = np.random.default_rng(seed)
    is_treated = rng.random(rows) < share
    y = rng.normal(size=rows) * np.where(is_treated, noise, 1)
    return pd.DataFrame({"arm": np.where(is_treated, "B", "A"), "y": y})


def with_target(draw, rows=2000):
    return experiment(0.5, rows=rows).assign(y=draw(np.random.default_rng(1), rows))


def revenue(rng, rows):
    return (rng.random(rows) < 0.3) * rng.gamma(2, 40, rows).round()


def test_unequal_noise_names_robust_only_where_it_would_change_an_interval(said):
    found = said(experiment(0.1, noise=3), "y ~ arm")
    assert "errors of 'B'" in found
    plain, robust = (
        bs.Regression("y ~ arm", robust=one).learn(experiment(0.1, noise=3)).posterior.std[1]
        for one in (False, True)
    )
    promised = float(re.search(r"about (\S+) times as wide", found)[1])
    assert promised == pytest.approx(robust / plain, rel=0.1)
    assert "Add --robust" in found
    assert "--robust" not in said(experiment(0.5, noise=3), "y ~ arm")
    assert "--robust" not in said(experiment(0.1), "y ~ arm")


def test_a_target_that_is_scored_on_its_own_scale_is_not_undone_again(said):
    table = experiment(0.5)
    table["y"] = np.exp(7 + (table.arm == "B") + table.y / 2)
    found = said(table, "log(y) ~ arm", "--original-scale", command="evaluate")
    assert "overflow" not in found
    assert "lift" not in found


def test_a_log_target_with_unequal_noise_is_said_to_spoil_a_lift(said):
    def spending(noise, size):
        table = experiment(0.5, noise=noise)
        return table.assign(y=np.exp(size * table.y))

    for options in ((), ("--robust",)):
        assert "a lift in y from this model" in said(spending(2, 0.5), "log(y) ~ arm", *options)
    assert "lift" not in said(spending(1, 0.5), "log(y) ~ arm")
    # Noises of 1% and 2% leave the means alike.
    assert "lift" not in said(spending(2, 0.01), "log(y) ~ arm")
    # A lift does not undo this one.
    assert "lift" not in said(spending(2, 0.5), "log(y / 2) ~ arm")


@pytest.mark.parametrize("seed", range(3))
def test_many_levels_with_heavy_tails_alike_get_no_complaint(said, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"g": rng.integers(40, size=2000), "y": rng.standard_t(5, 2000)})
    assert "--robust" not in said(table, "y ~ C(g)")


def test_the_sample_of_a_sorted_stream_is_even(tmp_path, monkeypatch):
    from bayestream._tables.blocks import FileBatch

    monkeypatch.setattr(checks, "_SAMPLED_ROWS", 1000)
    sample = checks.Reservoir()
    for part in np.split(np.arange(50_000.0), 10):
        sample.add(FileBatch({"x": part}, part))
    counts, _ = np.histogram(sample.table.column("x").array, 5, (0, 50_000))
    assert counts == pytest.approx([200] * 5, abs=45)


@pytest.mark.parametrize(
    ("weights", "are_named"),
    [
        (lambda rng: rng.lognormal(0, 1, 500), True),
        (lambda rng: rng.integers(50, 400, 500), True),
        (lambda rng: rng.geometric(0.3, 500), False),
        (lambda rng: rng.uniform(0.9, 1.1, 500), False),
    ],
)
def test_sampling_weights_are_told_from_counts(said, weights, are_named):
    table = experiment(0.5, rows=500).assign(w=weights(np.random.default_rng(0)))
    assert ("look like sampling weights" in said(table, "y ~ arm", "--weight", "w")) == are_named


@pytest.mark.parametrize(
    ("draw", "likelihood"),
    [
        (revenue, "tweedie"),
        (lambda rng, rows: rng.lognormal(3, 1, rows), "gamma"),
        (lambda rng, rows: rng.negative_binomial(1, 0.4, rows), "negative_binomial"),
        (lambda rng, rows: 100 + rng.standard_t(3, rows), "student"),
        (lambda rng, rows: rng.lognormal(3, 1, rows) - 20, None),
    ],
)
def test_the_likelihood_that_is_advised_suits_the_target(evaluate, draw, likelihood):
    advice = evaluate(with_target(draw), "-f", "y ~ arm", "--json")["findings"][0]["advice"]
    assert advice.count("--likelihood") == (likelihood is not None)
    assert likelihood is None or f"--likelihood {likelihood}" in advice
    assert "log" not in advice


def test_student_or_log1p_is_warned_of_where_it_would_miss_the_mean(said):
    found = said(with_target(revenue), "log1p(y) ~ arm")
    assert "far off" in found
    assert "--likelihood tweedie with y itself" in found
    skewed = with_target(lambda rng, rows: rng.lognormal(3, 1, rows))
    assert "--likelihood gamma" in said(skewed, "y ~ arm", "--likelihood", "student")
    even = with_target(lambda rng, rows: rng.standard_t(3, rows))
    assert "far off" not in said(even, "y ~ arm", "--likelihood", "student")


@pytest.mark.parametrize("said", ["fit"], indirect=True)
def test_ridge_is_suggested_when_rows_are_few_for_the_columns(said):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 21))).add_prefix("x")
    assert "--prior ridge" in said(table[:40], "x0 ~ .")
    assert "--prior ridge" not in said(table[:40], "x0 ~ .", "--prior", "ridge")
    assert "--prior ridge" not in said(table, "x0 ~ .")
