"""Rows are copied as they were, with results beside them."""

import csv
import datetime
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from bayestream._core.errors import SettingError
from bayestream._tables.options import ReadOptions, Request
from bayestream._tables.problems import FileError
from bayestream._tables.reader import read_batches
from bayestream._tables.writer import open_writer


@pytest.fixture
def copy(tmp_path):
    def copy_to(name, *contents, result=0.1 + 0.2):
        paths = [tmp_path / f"in{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        request, options = Request({}, learning=False), ReadOptions()
        with open_writer(tmp_path / name, None, options) as writer:
            for batch in read_batches(list(map(str, paths)), request, options):
                writer.write(batch.block, {"mean": np.full(len(batch), result)})
        return tmp_path / name

    return copy_to


def csv_of(rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


def rows_of(path):
    return list(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))


def objects_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_csv_cells_are_copied_exactly(copy):
    cells = ["007", "1.50", "NA", "", "-3", "-1,5", "+4e-2", "-$5", "-", 'a "b",\nc', "é ", "a;=b"]
    rows = rows_of(copy("out.csv", csv_of([("k", "v"), *(("r", cell) for cell in cells)])))
    assert rows == [["k", "v", "mean"], *(["r", cell, "0.3"] for cell in cells)]


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "-1-2", "@SUM(A1)", "\t=1", "\r=1"])
def test_text_never_becomes_a_formula(cell, copy):
    rows = rows_of(copy("out.csv", csv_of([("k", "=v"), ("r", cell)])))
    assert [row[1] for row in rows] == ["'=v", "'" + cell]


def test_gzipped_tsv_with_a_missing_result(copy):
    written = copy("out.tsv.gz", "a,b\n1,2\n", result=np.nan).read_bytes()
    assert gzip.decompress(written) == b"a\tb\tmean\n1\t2\t\n"


def test_no_rows_give_a_header(copy):
    assert copy("out.csv", "a,b\n").read_text() == "a,b,mean\n"
    assert copy("out.jsonl", "a,b\n").read_text() == ""
    assert parquet.read_table(copy("out.parquet", "a,b\n")).column_names == ["a", "b", "mean"]


def test_later_files_take_the_first_one_s_order(copy):
    files = "a,b\n1,2\n", "B;a\n4;3\n"
    assert [row[:2] for row in rows_of(copy("out.csv", *files))[1:]] == [["1", "2"], ["3", "4"]]
    assert parquet.read_table(copy("out.parquet", *files))["b"].to_pylist() == [2, 4]
    with pytest.raises(FileError, match="column 'c'"):
        copy("out.csv", "a,b\n1,2\n", "a,c\n3,4\n")


def test_typed_formats_get_numbers_but_keep_codes(copy):
    text = 'n,code,n,,t\n-1,007,.5,x,"say ""é"""\nNA,12,2,,\n'
    expected = [
        {"n": -1, "code": "007", "n_3": 0.5, "column_4": "x", "t": 'say "é"', "mean": 1},
        {"n": None, "code": "12", "n_3": 2, "column_4": None, "t": None, "mean": 1},
    ]
    assert objects_of(copy("out.jsonl", text, result=1.0)) == expected
    assert parquet.read_table(copy("out.parquet", text, result=1.0)).to_pylist() == expected


def test_json_lines_keep_nested_values_and_null_what_is_not_finite(copy):
    row = {"a": {"b": [1, "c"]}, "d": True, "e": "5"}
    assert objects_of(copy("out.jsonl", json.dumps(row), result=np.inf)) == [row | {"mean": None}]


def test_a_parquet_type_fits_every_block(copy, small_blocks):
    table = parquet.read_table(copy("out.parquet", "a,b,c\n" + "1,1,\n" * 50 + "1.5,x,3\n"))
    assert table.schema.types == [pa.float64(), pa.string(), pa.int64(), pa.float64()]
    assert table["b"].to_pylist() == ["1"] * 50 + ["x"]


def test_parquet_columns_keep_their_types(copy):
    columns = {
        "when": pa.array([datetime.datetime(2024, 1, 2)], pa.timestamp("ms", "Europe/Paris")),
        "list": [[1, 2]],
        "level": pa.array(["=a"]).dictionary_encode(),
        "code": ["12"],
    }
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file)
    original = parquet.read_table(file)
    assert parquet.read_table(copy("out.parquet", file.getvalue())).select(range(4)) == original
    assert rows_of(copy("out.csv", file.getvalue()))[1][1:4] == ["[1, 2]", "'=a", "12"]


def test_a_refusal_leaves_the_earlier_file(copy, tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(FileError, match="--prefix"):
        copy("out.csv", "a,mean\n1,2\n")
    assert (tmp_path / "out.csv").read_text() == "earlier"
    with pytest.raises(SettingError, match=r"cannot write \.xlsx"):
        copy("out.xlsx", "a,b\n")
