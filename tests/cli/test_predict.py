"""`predict`, and the command as a process."""

import io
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


def test_ctrl_c_ends_quietly_and_writes_nothing(model):
    before = sorted(Path().iterdir())
    command = [*COMMAND, "predict", "m", "-o", "out.csv"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        # More than a pipe holds, so the command is reading by the time that this returns.
        process.stdin.write(b"date,price,store\n" + b"2024-03-01,2,east\n" * 50_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)
    assert sorted(Path().iterdir()) == before


def test_progress_shows_on_a_terminal(model):
    terminal, its_end = os.openpty()
    command = [*COMMAND, "fit", "sales.csv", "--from", "m"]
    environment = os.environ | {"TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=its_end, env=environment, check=True)
    assert b"Learning" in os.read(terminal, 10_000)
    os.close(terminal)
    os.close(its_end)


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [
        ("--help", "numpy"),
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
