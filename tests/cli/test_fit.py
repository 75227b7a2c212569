"""`fit`, `show` and `merge` give what the library gives."""

import io
from pathlib import Path

import numpy as np
import pytest

import bayestream as bs
from bayestream._core import container
from bayestream._models import interface
from bayestream._store.locking import sole_writer
from bayestream._tables import text as text_reader

FORMULA = "sales ~ price + store"


def means(description):
    return {name: one["mean"] for name, one in description["coefficients"].items()}


def assert_same(description, model):
    assert description["rows"] == model.rows
    assert means(description) == pytest.approx(means(interface.summary(model)), rel=1e-7)


def test_the_flat_prior_gives_least_squares(run_json, sales):
    columns = [np.ones(60), sales.price, sales.store == "north", sales.store == "south"]
    expected = np.linalg.lstsq(np.array(columns, float).T, sales.sales, rcond=None)[0]
    found = means(run_json("fit", "sales.csv", "-f", FORMULA, "--prior", "flat"))
    assert list(found) == ["Intercept", "price", "store[north]", "store[south]"]
    assert list(found.values()) == pytest.approx(expected)


OPTIONS = {
    "--prior 3 --noise-std 2": lambda: bs.Regression(
        FORMULA, prior=bs.NormalPrior(std=3), noise_std=2
    ),
    "--half-life 10": lambda: bs.Regression(FORMULA, half_life=10),
    "--half-life 7d --time date --max-gap 30d": lambda: bs.Regression(
        FORMULA, half_life="7d", time="date", max_gap="30d"
    ),
    "--window 20": lambda: bs.Regression(FORMULA, window=20),
    "--adaptive --delay 2": lambda: bs.Adaptive(FORMULA, delay=2),
    "--by count --prior flat": lambda: bs.PerKey(bs.Regression(FORMULA, prior="flat"), "count"),
    "--by count --adaptive": lambda: bs.PerKey(bs.Adaptive(FORMULA), "count"),
}


@pytest.mark.parametrize("options", OPTIONS)
def test_each_kind_of_model_is_made_saved_and_resumed(options, run, run_json, sales):
    expected = OPTIONS[options]().learn(sales)
    given = ["-f", FORMULA, *options.split()]
    assert_same(run_json("fit", "first.csv", "second.csv", *given), expected)
    assert "price" in run("fit", "first.csv", *given, "-o", "m").stdout
    assert_same(run_json("fit", "second.csv", "--from", "m"), expected)
    run("fit", "second.csv", "--from", "m", "-o", "m", *given)
    assert_same(run_json("show", "m"), expected)


@pytest.mark.parametrize(
    "options",
    ["-f sales~price", "--prior flat", "--prior 2", "--half-life 9", "--by store", "--adaptive"],
)
def test_an_option_that_contradicts_the_saved_model_is_refused(options, run, sales):
    run("fit", "first.csv", "-f", FORMULA, "--half-life", 5, "-o", "m")
    done = run("fit", "second.csv", "--from", "m", *options.split(), status=2)
    assert options.split()[0].replace("-f", "--formula") in done.stderr


def test_an_option_spelt_another_way_agrees_with_the_saved_model(run, sales):
    run("fit", "first.csv", "-f", FORMULA, "--half-life", "7d", "--time", "date", "-o", "m")
    same = "-f sales~store+1+price --half-life 1w --prior AUTO --delay 0"
    assert "m is unchanged" in run("fit", "second.csv", "--from", "m", *same.split()).stderr


def test_going_on_in_place_keeps_what_other_commands_noted(run, sales):
    header, arrays = interface.contents(bs.Regression(FORMULA))
    Path("m").write_bytes(container.pack(header | {"stream": {"row": 7}}, arrays))
    run("fit", "sales.csv", "--from", "m", "-o", "m")
    header, _ = container.unpack(Path("m").read_bytes())
    assert (header["rows"], header["stream"]) == (60, {"row": 7})


def test_a_model_that_a_live_process_holds_is_not_replaced(run, sales):
    with sole_writer(Path("m")):
        assert "in use" in run("fit", "sales.csv", "-f", FORMULA, "-o", "m", status=2).stderr
    assert not Path("m").exists()


def test_a_column_taken_from_a_dot_is_matched_but_not_read(run, run_json):
    text = "ID,x,y\n1,1,2\n2,2,5\n3b,3,6\n"
    assert list(means(run_json("fit", "-f", "y ~ . - id", piped=text))) == ["Intercept", "x"]
    assert "no column 'idd'" in run("fit", "-f", "y ~ . - idd", piped=text, status=2).stderr


def test_a_dot_takes_every_column_but_the_weight(run_json, sales):
    expected = bs.Regression("sales ~ date + store + price").learn(sales, weight="count")
    files = "first.csv", "second.csv"
    assert_same(run_json("fit", *files, "-f", "sales ~ .", "--weight", "count"), expected)


@pytest.mark.parametrize("dash", [["-"], []])
@pytest.mark.parametrize("writer", ["to_csv", "to_parquet", "to_excel"])
def test_standard_input(writer, dash, run_json, sales):
    getattr(sales, writer)(file := io.BytesIO())
    found = run_json("fit", *dash, "-f", FORMULA, piped=file.getvalue())
    assert_same(found, bs.Regression(FORMULA).learn(sales))


def test_the_table_shows_intervals_at_the_level(run, sales):
    lines = run("fit", "sales.csv", "-f", FORMULA, "--level", "80%").stdout.splitlines()
    posterior = bs.Regression(FORMULA).learn(sales).posterior
    expected = np.array([posterior.mean, posterior.std, *posterior.interval(0.8)])[:, 1]
    assert lines[1].startswith("60 rows learned")
    assert lines[3].split() == ["coefficient", "mean", "std", "lower", "80%", "upper", "80%"]
    assert list(map(float, lines[5].split()[1:])) == pytest.approx(expected, rel=1e-5)


def test_skipped_rows_are_counted_by_column(run):
    done = run("fit", "-f", "y ~ x", piped="x,y,z\n1,2,\n,3,\n,,1\n3,5,\n")
    assert "Skipped 2 rows for a missing value in: x (2), y (1)." in done.stderr


def test_warnings_are_plain_lines_and_labels_cannot_drive_the_terminal(run):
    done = run("fit", "-f", "log(y) ~ k", piped="k,y\nNorth,1\nnorth,2\n\x1b[2Jx,3\n")
    assert done.stderr.startswith("Warning: ")
    assert "log(y)" in done.stderr
    assert r"k[\x1b[2Jx]" in done.stdout


def test_a_warning_that_every_block_gives_is_said_once(run, monkeypatch):
    monkeypatch.setattr(text_reader, "BLOCK_BYTES", 64)
    monkeypatch.setattr(text_reader, "_BLOCK_BYTES_PER_COLUMN", 0)
    text = "t,y\n" + "".join(f"{time},1\n" for time in range(200, 0, -1))
    done = run("fit", "-f", "y ~ 1", "--time", "t", "--half-life", 2, piped=text)
    assert done.stderr.count("too old to count") == 1


def test_each_file_gets_its_own_warning(run):
    for year in (2023, 2024):
        Path(f"{year}.csv").write_text("x,y\n1,2\n2,5\nTotal,7\n")
    assert run("fit", "2023.csv", "2024.csv", "-f", "y ~ x").stderr.count("is left out") == 2


@pytest.mark.parametrize(
    ("formula", "text", "message"),
    [
        ("y ~ log(x)", "Title\nx,y\n1,2\n\n-1,3\n", "data.csv, row 5, column 'x'"),
        ("y ~ x", "x,y\n1,2\n2,inf\n", "data.csv, row 3, column 'y'"),
        ("y ~ x", "x,y\n", "no rows"),
        ("y ~ x", "x,y\n1,\n", "no complete rows"),
        ("y ~ lgo(x)", "x,y\n1,2\n", "'log'"),
        ("y ~ x", "x,y\n" + "".join(f"id{row},1\n" for row in range(5000)), "'x'"),
        ("y ~ .", "y," + ",".join(f"x{at}" for at in range(5000)), "limit is 4,096"),
        (" ~ x", "x,y\n1,2\n", "single quotes"),
        ("y", "x,y\n1,2\n", "whole formula in quotes"),
    ],
    ids=range(9),
)
def test_bad_input_names_its_place_and_keeps_the_old_model(formula, text, message, run):
    Path("data.csv").write_text(text)
    Path("m").write_text("earlier")
    done = run("fit", "data.csv", "-f", formula, "-o", "m", status=2)
    assert message in done.stderr
    assert (done.stdout, Path("m").read_text()) == ("", "earlier")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o sales.csv", "also an input"),
        ("-o nowhere/m", "no folder"),
        ("absent.csv", "does not exist"),
        ("--adaptive --window 5", "--window does not go with --adaptive"),
        ("--delay 2", "--delay needs --adaptive"),
        ("--prior -1", "positive standard deviation"),
        ("--level 95", "between 0 and 1"),
        ("--encoding klingon", "unknown encoding"),
        ("--date-format DD/MM/YYYY", "strptime"),
        ("--delimiter ::", "one ASCII character"),
        ("--half-life 7d", "needs --time"),
        ("--time date", "--time needs a --half-life"),
        ("--window 5 --half-life 5", "does not go with --half-life"),
        ("--noise-std 0", "--noise-std must be"),
        ("-o fitted.csv", "not a table"),
        ("--from sales.csv", "sales.csv"),
    ],
)
def test_bad_options(options, message, run, sales):
    assert message in run("fit", "sales.csv", "-f", FORMULA, *options.split(), status=2).stderr


def test_merged_halves_equal_the_whole(run, run_json, sales):
    for half in ("first", "second"):
        run("fit", f"{half}.csv", "-f", FORMULA, "-o", half)
    run("merge", "first", "second", "-o", "both")
    assert_same(run_json("show", "both"), bs.Regression(FORMULA).learn(sales))
    assert "count twice" in run("merge", "first", "./first", "-o", "both").stderr
    run("fit", "sales.csv", "-f", "sales ~ price", "-o", "other")
    assert "other cannot be merged" in run("merge", "first", "other", "-o", "m", status=2).stderr


@pytest.mark.parametrize("keyed", [False, True])
def test_a_merge_that_erases_a_memory_says_so(keyed, run):
    for name, times in {"many": np.arange(50.0), "far": np.array([1e6])}.items():
        model = bs.Regression("y ~ 1", half_life=10, time="t")
        model = bs.PerKey(model, "shop") if keyed else model
        model.learn({"t": times, "y": times % 3, "shop": ["a"] * len(times)}).save(name)
    assert "merge erases" in run("merge", "many", "far", "-o", "both").stderr


@pytest.mark.parametrize(
    "likelihood", ["normal", lambda at, row: -((at["Intercept"] - row["sales"]) ** 2) / 50]
)
def test_showing_a_grid(likelihood, run, run_json, sales):
    given = {"formula": "sales ~ 1", "noise_std": 5} if likelihood == "normal" else {}
    grid = bs.Grid(axes={"Intercept": np.linspace(30, 55, 200)}, likelihood=likelihood, **given)
    grid.learn(sales).save("m")
    assert "Intercept[200]" in run("show", "m").stdout
    assert means(run_json("show", "m")) == pytest.approx({"Intercept": sales.sales.mean()})


def test_showing_one_key(run, run_json, sales):
    done = run("fit", "sales.csv", "-f", "sales ~ price", "--by", "store", "-o", "m")
    assert "3 keys of 'store'" in done.stdout
    expected = bs.Regression("sales ~ price").learn(sales[sales.store == "north"])
    assert_same(run_json("show", "m", "--key", "north"), expected)
    assert "Did you mean 'north'" in run("show", "m", "--key", "nrth", status=2).stderr
    expected.save("plain")
    assert "no keys" in run("show", "plain", "--key", "north", status=2).stderr


def test_a_file_given_twice_is_named(run, sales):
    done = run("fit", "first.csv", "second.csv", "./first.csv", "-f", FORMULA)
    assert "first.csv is given twice" in done.stderr


@pytest.mark.parametrize("options", [("-f", "sales ~ price + id"), ("-f", FORMULA, "--by", "id")])
def test_an_identifier_taken_as_labels_is_named(options, run, sales):
    sales.assign(id=[f"order_{row}" for row in range(60)]).to_csv("orders.csv", index=False)
    assert "'id' has 60 different labels in 60 rows" in run("fit", "orders.csv", *options).stderr
    assert not run("fit", "orders.csv", "-f", FORMULA).stderr


def test_a_model_given_as_data_is_named(run, sales):
    run("fit", "sales.csv", "-f", FORMULA, "-o", "m")
    assert "m: this is a saved model" in run("fit", "m", "-f", FORMULA, status=2).stderr


def test_another_delay_than_a_saved_model_s_is_refused_in_the_options_words(run, sales):
    run("fit", "first.csv", "-f", FORMULA, "--adaptive", "--delay", 2, "-o", "m")
    run("evaluate", "second.csv", "--from", "m", "--delay", 2)
    done = run("evaluate", "second.csv", "--from", "m", "--delay", 3, status=2)
    assert "m was made with --delay 2" in done.stderr


@pytest.mark.parametrize("option", [("--noise-std", 0), ("--every", 0), ("--cluster", "")])
def test_a_zero_or_empty_option_is_checked_against_a_saved_model_too(run, sales, option):
    run("fit", "first.csv", "-f", FORMULA, "-o", "m")
    done = run("fit", "second.csv", "--from", "m", *option, status=2)
    assert f"m was made without {option[0]}" in done.stderr
