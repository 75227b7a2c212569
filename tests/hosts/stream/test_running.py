"""A stream that is running: pipes, followed files, signals and second writers."""

import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest
from click.testing import CliRunner
from hosts.stream.samples import (
    NEW,
    PATIENCE,
    append,
    ask,
    assert_streamed,
    count_lines,
    lines_of,
    read,
    saved_rows,
    table_of,
    until,
    write,
)

from bayestream._cli import command_line
from bayestream._hosts.stream.job import Stop
from bayestream._tables.delimited import Layout, parse_delimited

FOLLOW = ("--input", "in.csv", "--output", "out.jsonl", "--follow")


def test_a_pipe_answers_each_row_as_it_comes_and_saves_at_its_end(start):
    table = table_of(40).assign(note="two\nlines")
    process = start(*NEW)
    process.stdin.write(b"A title\n" + table[:0].to_csv(index=False).encode())
    rows = ("".join(lines_of(table[row : row + 1], header=False)) for row in range(40))
    answers = [ask(process, row) for row in rows]
    process.stdin.close()
    assert process.wait(PATIENCE) == 0
    assert_streamed(table, answers=answers)


def test_from_pipe_to_pipe_an_answer_at_a_checkpoint_is_a_receipt(start):
    process = start("-f", "y ~ x", "--checkpoint-rows", 2, "--checkpoint-seconds", "inf")
    for row in range(7):
        assert ask(process, json.dumps({"x": row, "y": row % 3} if row else {"x": 0}) + "\n")
        assert saved_rows() == (row + 1) // 2 * 2


def test_a_pipe_with_the_wrong_header_is_not_waited_on_for_ever(start):
    process = start("-f", "y ~ price")
    process.stdin.write(b"x,y\n1,2\n")
    assert process.wait(PATIENCE) == 2
    assert b"no column 'price'" in process.stderr.read()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_saves_the_whole_rows_sent_before_it(start, number, status):
    process = start("-f", "y ~ x", "--checkpoint-seconds", "inf")
    ask(process, "x,y\n1,2\n")
    process.stdin.write(b"2,3\n3,5\n4,1")
    process.send_signal(number)
    assert process.wait(PATIENCE) == status
    assert saved_rows() == 3
    assert b"row 5: the last line is not whole" in process.stderr.read()


def test_a_signal_in_a_backlog_saves_all_that_was_written(fork, stream):
    table = table_of(30_000)
    write(lines_of(table))
    process = fork(*FOLLOW[:-1], *NEW, "--checkpoint-rows", 50)
    until(count_lines)
    process.terminate()
    assert process.wait(PATIENCE) == 143
    assert saved_rows() == count_lines() < len(table)
    stream()
    assert_streamed(table)


def test_a_signal_does_not_cancel_the_parse_that_it_lands_in():
    stop, layout = Stop(), Layout(",", ["x", "y"], 4, 2)
    data = b"1.5,2.5\n" * 2_000_000
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGTERM))
    with stop.listening():
        timer.start()
        try:
            while timer.is_alive():
                assert len(parse_delimited(data, layout, 2, "in.csv", {0, 1})) == 2_000_000
        finally:
            timer.join()
    assert stop.signal == signal.SIGTERM


def test_a_closed_pipe_ends_the_stream_quietly_with_the_rows_saved(start):
    process = start("-f", "y ~ x")
    ask(process, "x,y\n1,2\n")
    process.stdout.close()
    process.stdin.write(b"2,3\n")
    assert process.wait(PATIENCE) == 141
    assert (saved_rows(), process.stderr.read()) == (2, b"")


def test_a_reader_that_has_stalled_cannot_hold_off_a_signal(start):
    write(lines_of(table_of(5000)))
    process = start(*NEW, "--input", "in.csv", "--checkpoint-rows", 100)
    until(lambda: saved_rows() >= 400)
    time.sleep(0.5)
    process.terminate()
    process.wait(PATIENCE)
    answers = [json.loads(line) for line in process.stdout.read().splitlines()]
    assert saved_rows() <= len(answers) < 5000


def test_a_followed_file_is_read_as_it_grows_and_saved_when_idle(fork, stream, monkeypatch):
    monkeypatch.setattr("bayestream._store.locking._TIMEOUT_SECONDS", 0)
    table = table_of(30)
    text = "".join(lines_of(table))
    write("")
    process = fork(*FOLLOW, *NEW, "--checkpoint-seconds", 0.1)
    append(text[:-3])
    until(lambda: saved_rows() == 29)
    time.sleep(0.2)
    assert count_lines() == 29
    append(text[-3:])
    until(lambda: saved_rows() == 30)

    assert "m.bayes is in use" in stream(output="second.jsonl", status=2)
    fit = CliRunner().invoke(command_line, ["fit", "in.csv", *NEW, "-o", "m.bayes"])
    assert (fit.exit_code, "is in use" in fit.stderr) == (2, True)

    write(lines_of(table_of(60, seed=1)))
    assert process.wait(PATIENCE) == 2
    assert "replaced, truncated or edited" in process.stderr.read()
    assert_streamed(table)


def test_rotation_is_followed_when_it_is_allowed(fork):
    table = table_of(60)
    write(lines_of(table[:10]))
    process = fork(*FOLLOW, *NEW, "--allow-rotation")
    until(lambda: count_lines() == 10)

    # Saved anew with more rows, as editors and rsync do: it is still the same input.
    write(lines_of(table[:20]), "draft")
    Path("draft").replace("in.csv")
    until(lambda: count_lines() == 20)

    Path("out.jsonl").rename("out.jsonl.1")
    Path("in.csv").rename("in.csv.1")
    write("")
    time.sleep(0.1)
    append(lines_of(table[20:30], header=False), "in.csv.1")
    append(lines_of(table[30:45]))
    until(lambda: count_lines() == 25)

    os.truncate("in.csv", 0)
    append(lines_of(table[45:]))
    until(lambda: count_lines() == 40)
    process.terminate()
    assert process.wait(PATIENCE) == 0
    rows = [*range(30), *range(15), *range(15)]
    assert_streamed(table, answers=read("out.jsonl.1") + read(), rows=rows)


def test_an_output_named_as_a_table_is_said_to_be_json_lines(stream):
    Path("in.csv").write_text("x,y\n1,2\n")
    assert "m.bayes does not exist" in stream(status=2)
    assert "out.csv gets plain JSON Lines" in stream("-f", "y ~ x", output="out.csv")
