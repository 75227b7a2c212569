"""From a file to a file, every row counts once, whatever happens between or during runs."""

import copy
import errno
import itertools
import os
import random
import resource
import time
from collections import Counter
from pathlib import Path

import pytest
from click.testing import CliRunner
from hosts.stream.samples import (
    FORMULA,
    MODELS,
    NEW,
    PATIENCE,
    Crash,
    append,
    assert_streamed,
    count_lines,
    crashing,
    lines_of,
    read,
    saved_rows,
    table_of,
    until,
    write,
)

import bayestream as bs
from bayestream._cli import command_line
from bayestream._core import container
from bayestream._hosts.live.held_files import HeldFiles
from bayestream._store import checkpoint

FILES = ("--input", "in.csv", "--output", "out.jsonl")


def write_with_bad_rows(table, every):
    header, *lines = lines_of(table)
    write([header, *("oops" * (row % every == 5) + line for row, line in enumerate(lines))])
    return table[table.index % every != 5], list(range(5, len(table), every))


def test_a_stream_killed_at_random_moments_loses_and_repeats_nothing(fork, stream):
    good, bad = write_with_bad_rows(table_of(40_000), every=400)
    options = (*NEW, "--half-life", 500, "--rejects", "bad.jsonl", "--checkpoint-rows", 150)
    rng = random.Random(0)
    for _ in range(6):
        process, before = fork(*FILES, *options), count_lines()
        until(lambda: count_lines() > before)  # noqa: B023
        time.sleep(rng.uniform(0, 0.05))
        process.kill()
        process.wait()
    assert 0 < saved_rows() < len(good)
    stream(*options)
    assert_streamed(good, bs.Regression(FORMULA, half_life=500), rows=good.index)
    assert [one["row"] for one in read("bad.jsonl")] == bad
    assert not list(Path().glob(".*.tmp"))


@pytest.mark.parametrize("kind", MODELS)
def test_a_crash_at_any_write_loses_and_repeats_nothing(stream, kind):
    good, bad = write_with_bad_rows(table_of(60), every=13)
    MODELS[kind]().save("m.bayes")
    options = ("--rejects", "bad.jsonl", "--checkpoint-rows", 9)
    # Each run gets one call further than the one before, until one gets through.
    for last in itertools.count():
        try:
            with crashing(last):
                stream(*options)
            break
        except Crash:
            continue
    assert last > 10
    assert_streamed(good, MODELS[kind](), rows=good.index)
    assert [one["row"] for one in read("bad.jsonl")] == bad


def test_an_output_that_runs_out_of_room_leaves_the_last_checkpoint(start, stream):
    table = table_of(3000)
    write(lines_of(table))
    stream(*NEW, model="warm.bayes", output="warm.jsonl")  # Compiled kernels are files too.

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    process = start(*FILES, *NEW, "--checkpoint-rows", 500, preexec_fn=limit)
    assert process.wait(PATIENCE) == 2
    assert process.stderr.read() == b"Error: out.jsonl: File too large\n"
    assert saved_rows() == 1000
    stream()
    assert_streamed(table)


def test_a_checkpoint_that_runs_out_of_room_leaves_the_last_one(stream, monkeypatch):
    table = table_of(100)
    write(lines_of(table[:40]))
    stream(*NEW)
    append(lines_of(table[40:], header=False))

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "m.bayes: No space left" in stream(status=2)
    assert saved_rows() == 40
    stream()
    assert_streamed(table)


@pytest.mark.parametrize("newline", ["\r\n", "\r", None], ids=["windows", "returns", "json"])
def test_the_file_may_end_at_any_byte_of_a_line(stream, newline):
    table = table_of(12)[["x", "shop", "y"]].replace({"north": 'far "north",\nÅ'})
    text = table.to_csv(index=False, lineterminator=newline)
    if newline is None:
        text = table.to_json(orient="records", lines=True, force_ascii=False)
    data = text.encode()
    for end in range(len(data) - 110, len(data) + 1):
        Path("in.csv").write_bytes(data[:end])
        stream(*NEW, "--rejects", "bad.jsonl")
    assert_streamed(table)
    assert read("bad.jsonl") == []


@pytest.mark.parametrize("kind", MODELS)
def test_a_last_line_that_grows_is_learned_again_in_its_place(stream, kind):
    table = table_of(30)
    text = "".join(lines_of(table))
    MODELS[kind]().save("m.bayes")
    write(text[:-3])
    stream()
    assert saved_rows() == 30
    write(text)
    stream()
    assert_streamed(table, MODELS[kind]())


def test_the_row_before_a_half_written_one_is_not_lost(stream):
    write('x,shop,y\r1,east,2\r1,east,2,3\r7,east,8\r1,"far\rnor')
    stream(*NEW, "--rejects", "bad.jsonl")
    assert [answer["row"] for answer in read()] == [0, 2]


def test_a_line_that_is_plainly_half_written_is_left(stream):
    write("x,shop,y\n1,east,2\n2,ea")
    warning, _summary = stream(*NEW).splitlines()
    assert "row 3: the last line is not whole" in warning
    assert saved_rows() == count_lines() == 1


def test_a_line_that_grows_after_it_can_be_taken_back_is_reported(stream):
    write("x,y\n1,2\n2,3")
    write("x,y\n5,6\n", "other.csv")
    stream("-f", "y ~ x")
    stream(source="other.csv")
    append("4\n")
    assert "row 3: it was learned as the last line" in stream(status=2)


CHANGES = {
    "emptied": lambda lines: [],
    "truncated": lambda lines: lines[:-1],
    "replaced": lambda lines: lines_of(table_of(900, seed=1)),
    "edited in the middle": lambda lines: [*lines[:250], lines[251], lines[250], *lines[252:]],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_input_is_noticed(stream, change):
    lines = lines_of(table_of(500))
    write(lines)
    stream(*NEW)
    before = Path("m.bayes").read_bytes(), read()
    write(CHANGES[change](lines))
    assert "replaced, truncated or edited" in stream(status=2)
    assert (Path("m.bayes").read_bytes(), read()) == before


def test_a_replaced_input_is_read_from_its_start_if_that_is_allowed(stream):
    table = table_of(50)
    for part in (table[:30], table[30:], table[30:]):
        write(lines_of(part))
        stream(*NEW, "--allow-rotation")
    assert_streamed(table, rows=[*range(30), *range(20)])


def test_a_loop_over_files_can_be_run_again(stream):
    table = table_of(60)
    write(lines_of(table[:20]), "one.csv")
    write(table[20:].to_json(orient="records", lines=True, date_format="iso"), "two.jsonl")
    for source in ("one.csv", "two.jsonl") * 2:
        stream(*NEW, source=source)
    assert_streamed(table, rows=[*range(20), *range(40)])


def test_a_renamed_input_and_a_moved_folder_go_on(stream, monkeypatch):
    table = table_of(60)
    Path("old").mkdir()
    write(lines_of(table[:20]), "old/in.csv")
    stream(*NEW, model="old/m.bayes", source="old/in.csv", output="old/out.jsonl")
    monkeypatch.chdir(Path("old").rename("new"))
    append(lines_of(table[20:], header=False))
    Path("in.csv").rename("in.csv.1")
    assert "Going on from row 20" in stream(source="in.csv.1")
    assert_streamed(table)


@pytest.mark.parametrize("left", [None, 0, 200])
def test_an_output_that_lost_lines_is_noticed(stream, left):
    table = table_of(60)
    write(lines_of(table[:20]))
    stream(*NEW)
    first = read()
    append(lines_of(table[20:], header=False))
    Path("out.jsonl").unlink() if left is None else os.truncate("out.jsonl", left)
    assert "moved, cut or changed" in stream(status=2)
    output = "next.jsonl" if left else "out.jsonl"
    stream("--allow-rotation", output=output)
    assert_streamed(table, answers=first + read(output))


def test_files_that_are_not_the_streams_own_are_not_overwritten(stream):
    write("x,y\n1,2\n")
    write("keep me\n", "notes.txt")
    assert "did not write" in stream("-f", "y ~ x", output="notes.txt", status=2)
    assert "model file" in stream("-f", "y ~ x", model="notes.txt", status=2)
    assert "same file" in stream("-f", "y ~ x", output="in.csv", status=2)
    assert "same file" in stream("-f", "y ~ x", "--rejects", "./out.jsonl", status=2)
    assert Path("notes.txt").read_text() + Path("in.csv").read_text() == "keep me\nx,y\n1,2\n"


def test_the_position_survives_more_fitting(stream):
    write("x,y\n1,2\n2,5\n")
    write("x,y\n3,4\n", "more.csv")
    stream("-f", "y ~ x")
    CliRunner().invoke(command_line, ["fit", "more.csv", "--from", "m.bayes", "-o", "m.bayes"])
    stream()
    assert (saved_rows(), count_lines()) == (3, 2)


def places_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places_in(value[key], (*path, key))


def test_any_wrong_value_in_a_note_is_refused_or_harmless():
    write("x,when,y,id\n1.5,13/01/2024,2,a\n2,14/01/2024,,b\n")
    options = ("stream", "m.bayes", "--input", "in.csv", "--id", "id", "--alert", "0.1")
    CliRunner().invoke(command_line, [*options, "-f", "y ~ x + when"], catch_exceptions=False)
    append("3.5,01/02/2024,4,c\n,,5,b\n")
    header, arrays = container.unpack(Path("m.bayes").read_bytes())
    paths = [(key, *path) for key in ("stream", "live") for path in places_in(header[key])]
    statuses = Counter()
    for path, wrong in itertools.product(paths, (None, "7", -1, [], {"a": 1}, 2**70)):
        changed = inner = copy.deepcopy(header)
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = wrong
        Path("m.bayes").write_bytes(container.pack(changed, arrays))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(checkpoint, "write", lambda *_: None)
            patch.setattr(HeldFiles, "remove_before", lambda *_: None)
            result = CliRunner().invoke(command_line, options)
        assert result.exit_code in (0, 2), (path, wrong, result.exception)
        statuses[result.exit_code] += 1
    assert statuses[2] > 3 * statuses[0] > 0
