"""`predict`, and the command as a process."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestream as bs

COMMAND = [sys.executable, "-c", "from bayestream._cli import main; main()"]
READERS = {
    "out.csv": pd.read_csv,
    "out.jsonl.gz": lambda path: pd.read_json(path, lines=True),
    "out.parquet": pd.read_parquet,
}


@pytest.fixture
def model(run, sales):
    model = bs.Regression("sales ~ date + price + store").learn(sales)
    model.save("m")
    return model


@pytest.mark.parametrize("output", READERS)
def test_predictions_are_the_library_s(output, run, model, sales):
    future = sales.drop(columns="sales").assign(price=sales.price.mask(sales.index == 3))
    future.to_csv("future.csv", index=False)
    done = run("predict", "m", "future.csv", "--level", 0.8, "-o", output)
    assert "No prediction for 1 row" in done.stderr
    written, expected = READERS[output](output), model.predict(future).table(0.8)
    assert list(written) == [*future, *expected]
    assert_allclose(written[list(expected)], expected)


def test_a_label_that_the_model_has_not_seen_is_pointed_out_once(run, model):
    text = "date,price,store\n2024-03-01,2,east\n2024-03-01,2,North\n2024-03-01,2,west\n"
    (warning,) = run("predict", "m", piped=text).stderr.splitlines()
    assert "row 3, column 'store'" in warning
    assert "Did you mean 'north'" in warning


def test_a_clash_of_names_needs_a_prefix(run, model):
    text = "date,price,store,mean\n2024-03-01,2,east,7\n"
    assert "--prefix" in run("predict", "m", piped=text, status=2).stderr
    header = run("predict", "m", "--prefix", "p_", piped=text).stdout.split()[0]
    assert header.endswith(",mean,p_mean,p_std,p_lower,p_upper")


@pytest.mark.parametrize("output", ["m", "sales.csv"])
def test_an_input_is_never_replaced(output, run, model):
    assert "also an input" in run("predict", "m", "sales.csv", "-o", output, status=2).stderr


def test_a_late_error_leaves_the_earlier_output(run, model):
    Path("out.csv").write_text("earlier")
    Path("bad.csv").write_text("date,price,store\n2024-03-01,cheap,east\n")
    done = run("predict", "m", "sales.csv", "bad.csv", "-o", "out.csv", status=2)
    assert "bad.csv, row 2, column 'price'" in done.stderr
    assert Path("out.csv").read_text() == "earlier"


def test_a_model_with_no_inputs_predicts_each_row(run, sales):
    run("fit", "sales.csv", "-f", "log(sales) ~ 1", "-o", "m")
    done = run("predict", "m", "sales.csv")
    assert "log(sales)" in done.stderr
    assert len(pd.read_csv(io.StringIO(done.stdout))["mean"].dropna()) == 60


def test_a_closed_pipe_ends_quietly(model):
    read_end, write_end = os.pipe()
    os.close(read_end)
    command = [*COMMAND, "predict", "m", "sales.csv"]
    done = subprocess.run(command, stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert (done.returncode, done.stderr) == (141, b"")


def test_closed_standard_streams_do_no_harm(model):
    command = [*COMMAND, "predict", "m", "sales.csv", "-o", "out.csv"]
    subprocess.run(command, preexec_fn=lambda: os.closerange(0, 3), check=True)
    assert len(pd.read_csv("out.csv")) == 60


# Arrow's parser is kept at work until the signal, which comes from another thread, has landed.
SIGNAL_IN_A_PARSE = """
import os, sys, threading
from pyarrow import csv
from bayestream._cli import main
from bayestream._tables.arrays import parser_input

def long_parse(*_, read=csv.read_csv, number=int(sys.argv.pop(1))):
    rows = b"1.5,2.5\\n" * 2_000_000
    timer = threading.Timer(0.02, os.kill, (os.getpid(), number))
    timer.start()
    while timer.is_alive():
        read(parser_input(rows))
    return read(parser_input(rows))

csv.read_csv = long_parse
main()
"""


@pytest.mark.parametrize(
    ("number", "arguments"),
    [
        (signal.SIGINT, "fit --from m -o m"),
        (signal.SIGINT, "predict m -o first.csv"),
        (signal.SIGTERM, "predict m -o first.csv"),
        (signal.SIGTERM, "evaluate --from m"),
    ],
)
def test_a_signal_ends_quietly_and_changes_no_file(number, arguments, model):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    command = [sys.executable, "-c", SIGNAL_IN_A_PARSE, str(int(number)), *arguments.split()]
    done = subprocess.run(command, input=before[Path("sales.csv")], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (128 + number, b"", b"")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def on_a_terminal(command):
    """What the command writes to standard error, when that is a terminal."""
    terminal, its_end = os.openpty()
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=its_end, env=environment, check=True)
    os.write(its_end, b"The end.")
    said = b""
    while not said.endswith(b"The end."):
        said += os.read(terminal, 10_000)
    os.close(terminal)
    os.close(its_end)
    return said


def test_progress_shows_on_a_terminal(model):
    assert b"Learning" in on_a_terminal([*COMMAND, "fit", "sales.csv", "--from", "m"])


def test_compiling_is_announced_once_and_only_on_a_terminal(run, model):
    run("show", "m")
    assert b"Compiling" not in on_a_terminal([*COMMAND, "show", "m"])
    twice = "import atexit, numba; atexit.register(list, map(numba.njit(lambda x: x), [1, 1.0]))"
    command = [sys.executable, "-c", f"{twice}; {COMMAND[-1]}", "show", "m"]
    assert on_a_terminal(command).count(b"Compiling") == 1
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        ("--help", "numpy"),
        ("fit --help", "numpy"),
        ("fit sales.csv -f sales~. --json", "pandas"),
        ("predict m sales.csv", "pandas"),
    ],
)
def test_commands_do_not_import_what_they_do_not_need(arguments, heavy, model):
    command = [COMMAND[0], "-X", "importtime", *COMMAND[1:], *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert heavy not in imported


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1 + 4e-16, "1"),
        (1 / 3, "0.3333333333"),
        (-2e-7 / 3, "-6.666666667e-8"),
        (1e8 + 1 / 3, "100000000.333333"),
    ],
)
def test_csv_has_digits_for_people_and_json_lines_has_them_all(run, value, text):
    prior = bs.NormalPrior(mean=value, std=1)
    bs.Regression("y ~ 1", prior=prior, noise_std=1).save("m")
    assert run("predict", "m", piped="x\n5\n").stdout.splitlines()[1].split(",")[1] == text
    assert (
        json.loads(run("predict", "m", "--format", "jsonl", piped="x\n5\n").stdout)["mean"] == value
    )


def test_a_terminal_gets_fewer_digits(run):
    bs.Regression("y ~ 1", prior=bs.NormalPrior(mean=1e7 / 3, std=1), noise_std=1).save("m")
    terminal, its_end = os.openpty()
    subprocess.run([*COMMAND, "predict", "m"], input=b"x\n5\n", stdout=its_end, check=True)
    shown = b""
    while shown.count(b"\n") < 2:
        shown += os.read(terminal, 10_000)
    os.close(terminal)
    os.close(its_end)
    assert b"5,3333333,1.41421," in shown


@pytest.mark.parametrize("command", ["predict m", "evaluate --from m", "plot m -o m.png"])
def test_a_model_that_serve_may_be_ahead_of_is_pointed_out(run, model, command):
    Path("m.journal-wal").touch()
    assert "may lack the latest rows" in run(*command.split(), "sales.csv").stderr
