"""What a new user may well type, and whether the answer shows the way."""

import json
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayestream as bs

SERIES = "-f sales --time date"


@pytest.fixture
def model(run, sales):
    run("fit", "sales.csv", "-f", "sales ~ price + store", "-o", "m")


@pytest.fixture
def stream(run):
    """Stream rows from a new file to the model in m, and give standard error."""
    sources = (Path(f"{number}.jsonl") for number in count())

    def run_stream(rows, *options, status=0):
        (source := next(sources)).write_text("".join(json.dumps(row) + "\n" for row in rows))
        return run("stream", "m", "--input", source, *options, status=status).stderr

    return run_stream


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (f"forecast sales.csv {SERIES} --horizon 3mo", "whole number of steps"),
        (f"evaluate sales.csv {SERIES} --horizon 3mo", "whole number of steps"),
        ("fit sales.csv -f sales~price --window 7d", "whole number of rows"),
        ("fit sales.csv -f sales~price --delay 7d", "whole number of rows"),
        ("forecast m --horizon 2", "Give a model with --from"),
        ("fit m sales.csv", "Give a model with --from"),
        ("fit --from sales.csv first.csv", "Give a model with --from"),
        ("predict sales.csv m", "MODEL comes first"),
        ("predict sales.csv first.csv", "MODEL comes first"),
        ("stream new sales.csv -f sales~price", "--input sales.csv"),
        ("stream sales.csv -f sales~price", "rows with --input"),
        ("forecast sales.csv -f sales --horizon 2", "Error: name the column of dates"),
        (f"forecast sales.csv {SERIES} --horizon 2 --total all", ".total()"),
        (f"forecast sales.csv {SERIES} --horizon 2 --by store --total store", ".total()"),
        ("fit sales.csv -f sales~price+cluster(store)", "--cluster user"),
        ("fit sales.csv -f sales=price", "needs a ~, as in 'y ~ a + b'"),
        ("forecast sales.csv -f sales=price --time date --horizon 2", "After the target write ~"),
        ("evaluate sales.csv -f sales --horizon 2", "needs --time"),
    ],
)
def test_a_refusal_names_the_way(run, command, advice):
    assert advice in run(*command.split(), status=2).stderr


@pytest.mark.parametrize(
    ("header", "hint"), [("y,x,age,villnum", " Did you mean 'villnum'?"), ("y,x,age,z", "'z'.")]
)
def test_a_suggestion_needs_more_than_some_letters_in_common(run, header, hint):
    command = "fit", "-f", "y ~ x", "--cluster", "village"
    assert run(*command, piped=f"{header}\n1,2,3,4\n", status=2).stderr.endswith(f"{hint}\n")


@pytest.mark.usefixtures("sales")
def test_a_horizon_implies_a_forecaster(run):
    command = f"evaluate sales.csv {SERIES} --horizon 2".split()
    assert run(*command).stdout == run(*command, "--forecaster").stdout


def test_a_step_in_days_shows_that_digits_are_dates(run, sales):
    options = f"{SERIES} --every 1w --combine sum --horizon 2".split()
    days, months = (sales.assign(date=sales.date.dt.strftime(one)) for one in ("%Y%m%d", "%Y%m"))
    found = run("forecast", *options, piped=days.to_csv(index=False))
    assert found.stdout == run("forecast", "sales.csv", *options).stdout
    refused = run("forecast", *options, piped=months.to_csv(index=False), status=2)
    assert "give --date-format %Y%m." in refused.stderr


def test_fit_counts_the_clusters_that_it_learned(run, sales):
    sales.assign(sales=sales.sales.where(sales.store != "east")).to_csv("some.csv", index=False)
    said = run("fit", "some.csv", "-f", "sales ~ price", "--cluster", "store").stderr
    assert "rest on 2 clusters of 'store'. Few clusters" in said
    said = run("fit", "first.csv", "-f", "sales ~ price", "--cluster", "date", "-o", "m").stderr
    assert "rest on 30 clusters of 'date'.\n" in said
    assert "at least 30 clusters" in run("fit", "second.csv", "--from", "m").stderr


@pytest.mark.parametrize(
    ("targets", "options", "warnings"),
    [
        ([True], [], 1),
        ([0, 1] * 300, [], 1),
        ([0, 1, 1], [], 0),
        ([2, *[0, 1] * 300], [], 0),
        ([True], ["--likelihood", "bernoulli"], 0),
    ],
)
def test_a_stream_advises_on_a_yes_or_no_target(stream, targets, options, warnings):
    rows = [{"km": at % 7, "late": one} for at, one in enumerate(targets)]
    said = stream(rows, "-f", "late ~ km", *options)
    assert said.count("--likelihood bernoulli") == warnings


def test_a_stream_advises_on_a_target_in_words(stream):
    said = stream([{"km": 1, "late": "yes"}], "-f", "late ~ km", status=2)
    assert "--likelihood bernoulli" in said


def test_an_actual_that_goes_astray_is_told_why(stream):
    held = [{"order": 1, "km": 12}, {"order": 2, "km": 3}]
    said = stream([*held, {"order": 1, "late": True}], "-f", "late ~ km", "--id", "order")
    assert "--likelihood bernoulli" in said
    assert "without --id" not in said
    said = stream([{"order": 2, "late": False}], status=2)
    assert "holds 1 row, which no actual can join without --id" in said
    said = stream([{"order": 2, "lat": False}], "--id", "order")
    assert "there is no 'late'. Such rows are not taken for actuals. Did you mean 'lat'?" in said


@pytest.mark.usefixtures("model")
@pytest.mark.parametrize("label", ["North", "nrth"])
def test_one_typo_gets_one_warning(stream, label):
    said = stream([{"price": 1, "store": label}])
    (warning,) = (line for line in said.splitlines() if repr(label) in line)
    assert "'north'" in warning


def test_a_glaring_gap_that_may_be_chance_is_not_called_calibrated(run_json):
    rng = np.random.default_rng(0)
    series, model = [*rng.normal(50, 3, 40)], bs.Forecaster("y", time="t")
    model.learn({"t": range(40), "y": series})
    # Two outcomes in three are inside their 50% interval, and the other levels hold.
    chances = [*np.linspace(0.3, 0.7, 27), *[0.2, 0.8] * 5, 0.07, 0.93, 0.04]
    for at, chance in enumerate(rng.permutation(chances)):
        series.append(float(model.predict({"t": [40 + at]}).quantile(chance)[0]))
        model.learn({"t": [40 + at], "y": series[-1:]})
    pd.DataFrame({"t": range(80), "y": series}).to_csv("y.csv", index=False)
    found = run_json("evaluate", "y.csv", "-f", "y", "--time", "t", "--horizon", 1, "--warm-up", 40)
    verdict = found["findings"][0]
    assert verdict["kind"] == "too_few_rows"
    assert (
        verdict["evidence"]
        == "The 50% interval held 67.5% of outcomes. That rests on about 40 origins."
    )


def test_nor_are_risks_with_such_a_gap_called_borne_out(run, run_json):
    run("fit", "-f", "y ~ 1", "--likelihood", "bernoulli", "-o", "m", piped="y\n" + "0\n1\n" * 5000)
    rows = "y\n" + ("1\n1\n0\n" * 4 + "1\n0\n") * 8
    verdict = run_json("evaluate", "--from", "m", piped=rows)["findings"][0]
    assert verdict["headline"] == "There are too few rows to judge the risks."
