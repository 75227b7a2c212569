"""What a stream makes of its rows, wherever the blocks are cut."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hosts.stream.samples import (
    FORMULA,
    MODELS,
    NEW,
    append,
    assert_streamed,
    lines_of,
    read,
    table_of,
    write,
)

import bayestream as bs
from bayestream._tables.delimited import LONGEST_RECORD

BLOCKS = pytest.mark.parametrize("blocks", [(), ("--checkpoint-rows", 1)], ids=["whole", "by row"])


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_gives_the_same_numbers_by_row_and_by_block(stream, kind):
    table = table_of(90)
    write(lines_of(table))
    for model in ("m.bayes", "rows.bayes"):
        MODELS[kind]().save(model)
    stream("--level", 0.8)
    stream("--level", 0.8, "--checkpoint-rows", 1, model="rows.bayes", output="rows.jsonl")
    assert_streamed(table, MODELS[kind](), answers=read("rows.jsonl"), level=0.8)
    assert_streamed(table, MODELS[kind](), level=0.8)


def test_model_options_and_weights_apply(stream):
    table = table_of(60).assign(count=np.arange(60) % 3 + 1)
    write(lines_of(table))
    stream(*NEW, "--half-life", 20, "--noise-std", 2, "--weight", "count")
    assert_streamed(table, bs.Regression(FORMULA, half_life=20, noise_std=2), weight="count")
    assert "--half-life 20" in stream("--half-life", 30, status=2)


def with_notes(table):
    notes = [f'said "hi",\nthen\r\n{row},2,3' if row % 4 else "" for row in range(len(table))]
    return table.assign(note=notes).to_csv(index=False)


def dressed(table):
    header, *rows = lines_of(table[["shop", "x", "y"]])
    header = header.upper()
    total = f"Total,{table.x.sum()},{table.y.sum()}\n"
    top = ["Sales report\n", "\n", header, ",kg,EUR\n"]
    return "".join([*top, *rows[:9], "\n", ",,\n", header, *rows[9:], total, "Source: tills\n"])


SPELLINGS = {
    "semicolons": lambda table: table.to_csv(index=False, sep=";", decimal=","),
    "windows": lambda table: "\ufeff" + table.to_csv(index=False, lineterminator="\r\n"),
    "returns": lambda table: table.to_csv(index=False, lineterminator="\r"),
    "no last newline": lambda table: table.to_csv(index=False).rstrip(),
    "quoted newlines": with_notes,
    "title, units and total": dressed,
    "json": lambda table: table.to_json(orient="records", lines=True, date_format="iso"),
}


@BLOCKS
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_gives_the_clean_result(stream, spelling, blocks):
    table = table_of(40)
    write(SPELLINGS[spelling](table))
    stream(*NEW, *blocks)
    stream(*NEW, *blocks)
    assert_streamed(table)


def test_a_total_is_found_at_the_end_of_a_long_file(stream):
    table = table_of(9000)
    write(dressed(table))
    assert "totals row" in stream(*NEW)
    assert_streamed(table)


@BLOCKS
def test_rows_that_resemble_notes_and_totals_are_data_in_mid_stream(stream, blocks):
    shops = ["east", "east", "average", "New York", "east", "Total", "east"]
    table = pd.DataFrame({"shop": shops, "x": 1.0, "y": 2.0})
    table.loc[2, ["x", "y"]], table.loc[3, ["x", "y"]] = (2, 4), np.nan
    *above, last = lines_of(table)
    write([*above, "\n" * 5000, last])
    stream(*NEW, *blocks)
    assert_streamed(table)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "gzip"])
def test_an_encoded_file_goes_on_where_it_stopped(stream, encoding):
    table = table_of(50).replace({"east": "Århus"})
    options = () if encoding == "gzip" else ("--encoding", encoding)
    for rows in (20, 50):
        text = table[:rows].to_csv(index=False)
        data = gzip.compress(text.encode()) if encoding == "gzip" else text.encode(encoding)
        Path("in.csv").write_bytes(data)
        stream(*NEW, *options)
    assert_streamed(table)


def test_the_layout_and_spellings_survive_a_restart(stream):
    days = pd.to_datetime(["2024-01-13", "2024-01-14", "2024-01-20", "2024-02-01", "2024-02-03"])
    table = pd.DataFrame({"when": days, "y": [1.5, 2.5, 2, 1200, 1.2]})
    write(["Title\nwhen;y\n13/01/2024;1,5\n14/01/2024;2,5\n20/01/2024;2\n"])
    stream("-f", "y ~ when")
    append(["01/02/2024;1.200\n03/02/2024;1,200\n"])
    stream()
    assert_streamed(table, bs.Regression("y ~ when"))


def test_a_later_date_settles_an_earlier_one(stream):
    days = ["2024-02-01"] * 5000 + ["2024-02-13"]
    table = pd.DataFrame({"when": pd.to_datetime(days), "y": np.arange(5001.0) % 7})
    write([table.to_csv(index=False, date_format="%d/%m/%Y")])
    stream("-f", "y ~ when")
    assert_streamed(table, bs.Regression("y ~ when"))


def test_an_ambiguous_cell_stops_the_stream_until_an_option_settles_it(stream):
    write(["x,y\n1,5\n2,7\n", '3,"1,200"\n'])
    assert "--decimal" in stream("-f", "y ~ x", "--rejects", "bad.jsonl", status=2)
    stream("--decimal", ",")
    assert_streamed(pd.DataFrame({"x": [1, 2, 3], "y": [5, 7, 1.2]}), bs.Regression("y ~ x"))


@BLOCKS
def test_json_may_lack_the_target_or_an_input(stream, blocks):
    rows = [{"x": 1}, {"y": 2}, {"x": 2, "y": 3, "tags": [1]}, {"x": "3", "y": 5}, {"x": 4}]
    write(json.dumps(row) + "\n" for row in rows)
    stream("-f", "y ~ x", *blocks)
    assert_streamed(pd.DataFrame(rows)[["x", "y"]].astype(float), bs.Regression("y ~ x"))


def test_a_key_that_goes_missing_is_warned_of(stream):
    write('{"x": 1, "y": 2}\n')
    stream("-f", "y ~ x")
    append('{"renamed": 2, "y": 3}\n')
    assert "row 2: there is no 'x'" in stream()
    assert read()[1] == {"row": 1, "mean": None, "std": None, "lower": None, "upper": None}


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ . - when", "y ~ 1", "exp(y) ~ C(shop)"])
def test_a_formula_means_the_same_after_a_restart(stream, formula):
    table = table_of(30)
    for rows in (12, 30):
        write(lines_of(table[:rows]))
        stream("-f", formula)
    assert_streamed(table, bs.Regression(formula))


def test_a_grid_that_cannot_predict_rejects_no_rows(stream):
    own = bs.Grid(axes={"p": np.linspace(0, 1, 5)}, likelihood=lambda params, row: params["p"])
    own.save("m.bayes")
    write("x,y\n1,2\n")
    assert "likelihood" in stream("--rejects", "bad.jsonl", status=2)
    assert read("bad.jsonl") == []


def test_a_column_may_show_its_kind_late(stream):
    table = table_of(30)
    table.loc[:9, "shop"] = None
    write(lines_of(table[:10]))
    stream(*NEW)
    append(lines_of(table[10:], header=False))
    stream()
    assert bs.load("m.bayes").posterior.names == bs.Regression(FORMULA).learn(table).posterior.names


def test_a_trained_model_predicts_a_file_without_targets(stream):
    table = table_of(30)
    bs.Regression(FORMULA).learn(table).save("m.bayes")
    write(lines_of(table.drop(columns="y")))
    assert "no 'y'. Such rows are predicted" in stream()
    assert_streamed(table.assign(y=np.nan), bs.Regression(FORMULA).learn(table))


@pytest.mark.parametrize(
    ("text", "formula", "cause"),
    [
        ("x,y\n1,2\n", "z ~ x", "no column 'z'"),
        ('{"x": 1, "y": 2}\n', "y ~ z", "no column 'z'"),
        ('[{"x": 1, "y": 2}]\n', "y ~ x", "JSON array"),
        ("PAR1\0\0", "y ~ x", "Parquet"),
    ],
)
def test_a_false_start_leaves_no_model(stream, text, formula, cause):
    write([text])
    assert cause in stream("-f", formula, "--rejects", "bad.jsonl", status=2)
    assert not Path("m.bayes").exists()


def test_an_empty_input_makes_an_empty_model(stream):
    for text in ("", "x,shop,y\n"):
        write([text])
        stream(*NEW)
        assert (bs.load("m.bayes").rows, read()) == (0, [])


BAD_ROWS = {
    "oops,east,2024-01-01,1\n": "'oops' is not a number",
    "inf,east,2024-01-01,1\n": "infinite",
    "1,east,2024-01-01,1,9\n": "5 cells",
    '1,"east,2024-01-01,1\n': "never closed",
    "the till fell over\n": "is not a number",
}


@pytest.mark.parametrize("bad", BAD_ROWS)
def test_a_bad_row_stops_the_stream_until_it_is_mended(stream, bad):
    table = table_of(1500)
    lines = lines_of(table)
    write([*lines[:401], bad, *lines[402:]])
    message = stream(*NEW, status=2)
    assert all(part in message for part in ("in.csv, row 402", "output row 400", BAD_ROWS[bad]))
    assert_streamed(table[:400])
    write(lines)
    stream(*NEW)
    assert_streamed(table)


@BLOCKS
def test_bad_rows_go_to_the_rejects_file_and_keep_their_numbers(stream, blocks):
    table = table_of(60)
    header, *lines = lines_of(table)
    bad = dict(zip((0, 1, 17, 30, 44), BAD_ROWS, strict=True))
    write([header, *(bad.get(row, line) for row, line in enumerate(lines))])
    assert "rejected 5" in stream(*NEW, *blocks, "--rejects", "bad.jsonl")
    stream(*NEW, *blocks, "--rejects", "bad.jsonl")
    rejects = read("bad.jsonl")
    assert [(one["row"], one["file_row"], one["text"] + "\n") for one in rejects] == [
        (row, row + 2, text) for row, text in bad.items()
    ]
    assert all(cause in one["error"] for one, cause in zip(rejects, BAD_ROWS.values(), strict=True))
    good = table.drop(index=list(bad))
    assert_streamed(good, rows=good.index)


def test_bad_lines_of_json_are_rejected(stream):
    good = [b'{"x": %d, "y": %d}' % (row, row * row) for row in range(5)]
    bad = [
        b'{"x": 1, "y"',
        b"[1, 2]",
        b'{"x": [1], "y": 2}',
        b'{"x": "\xff"}',
        b'{"x": -1, "y": 1}',
    ]
    pairs = zip(bad, good, strict=True)
    Path("in.csv").write_bytes(b"".join(b"%b\n%b\n" % pair for pair in pairs))
    stream("-f", "y ~ sqrt(x)", "--rejects", "bad.jsonl")
    assert [one["row"] for one in read("bad.jsonl")] == [0, 2, 4, 6, 8]
    table = pd.DataFrame(map(json.loads, good))
    assert_streamed(table, bs.Regression("y ~ sqrt(x)"), rows=[1, 3, 5, 7, 9])


def test_a_mistyped_year_is_rejected_and_does_not_move_the_clock(stream):
    table = table_of(40)
    lines = lines_of(table)
    write([*lines[:21], lines[21].replace("2024", "2042"), *lines[22:]])
    stream(*NEW, "--half-life", "30d", "--time", "when", "--max-gap", "9d", "--rejects", "bad")
    good = table.drop(index=20)
    assert_streamed(good, MODELS["event time"](), rows=good.index)


def test_a_line_past_the_limit_is_refused(stream):
    write(["x,y\n1,2\n", "3," + "4" * (LONGEST_RECORD + 1)])
    assert "row 3: it is longer than 32 MB" in stream("-f", "y ~ x", status=2)
    assert bs.load("m.bayes").rows == 1


@BLOCKS
def test_a_second_table_is_never_merged_with_the_first(stream, blocks):
    table = table_of(30)[["shop", "x", "y"]]
    second = ["\n", "Returns\n", *lines_of(table.rename(columns={"y": "returned"}))]
    write([*lines_of(table), *second])
    assert "another table begins" in stream(*NEW, *blocks, "--rejects", "bad.jsonl")
    append(second[3:])
    stream("--rejects", "bad.jsonl")
    assert_streamed(table)


def test_another_header_far_from_the_end_stops_the_stream(stream):
    table = table_of(6000)[["shop", "x", "y"]]
    write([*lines_of(table[:500]), *lines_of(table[["shop", "y", "x"]])])
    assert "row 502: another table" in stream(*NEW, "--rejects", "bad.jsonl", status=2)
    assert_streamed(table[:500])


def test_an_id_that_is_too_long_is_a_bad_row(stream):
    write(["id,x,y\n", "a" * 1024 + ",1,\n", "b" * 1025 + ",2,\n", "c,3,4\n"])
    stream("-f", "y ~ x", "--id", "id", "--rejects", "bad.jsonl")
    assert [one["row"] for one in read()] == [0, 2]
    assert "1,024 characters" in read("bad.jsonl")[0]["error"]


@pytest.mark.parametrize(("last", "status"), [(5001, 2), (5002, 0)])
def test_only_a_row_that_is_kept_settles_the_order_of_dates(stream, last, status):
    Path("in.csv").write_text("day,y\n" + "01/02/2024,3\n" * 5000 + "25/02/2024,4\n")
    said = stream("-f", "y ~ day", "--keep-rows", f":{last}", status=status)
    assert ("day-first or month-first" in said) == bool(status)
