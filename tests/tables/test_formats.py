"""JSON Lines, Parquet and workbooks."""

import datetime
import io
import json
import subprocess
import sys
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from bayestream import DataWarning
from bayestream._formula.kinds import Kind
from bayestream._tables import workbook
from bayestream._tables.problems import FileError


@pytest.mark.parametrize(
    "text",
    [
        '{"x": 1.5, "y": "2024-01-02"}\n{"y": null, "x": 3}\n',
        '\ufeff{"X": 1.5, "y": "2024-01-02"}\r\n\r\n{"X": "3"}',
        '{"x": 1.5, "y": "2024-01-02", "tags": [{"a": 1}]}\n{"x": 3, "tags": 7}\n',
    ],
)
def test_json_lines(text, read):
    assert read(text) == {"x": [1.5, 3], "y": ["2024-01-02", None]}


def test_json_labels_stay_as_written(read):
    text = '{"x": "2024-01-02", "y": "NA", "z": 12345678901234567890123}\n'
    expected = {"x": ["2024-01-02"], "y": ["NA"], "z": ["12345678901234567890123"]}
    assert read(text, dict.fromkeys("xyz", Kind.CATEGORY)) == expected


def test_a_key_spelled_two_ways_is_one_column(read):
    text = '{"x": 1, "y": 2}\n{"X": 3, "y": 4}\n{"x ": 5.5, "Y": 6}\n'
    assert read(text) == {"x": [1, 3, 5.5], "y": [2, 4, 6]}


def test_keys_that_share_a_line_stay_apart(read):
    assert read('{"t": 1, "T": 300}\n{"T": 301}\n', "t") == {"t": [1, None]}


@pytest.mark.parametrize(
    "text", ['{"x": 1}{"x": 2}\n\n', '{"x": 1} {"x": 2}\n \n', '{"x": 1}{"x":\n2}\n']
)
def test_two_objects_on_a_line_are_refused(text, read):
    with pytest.raises(FileError, match="row 1: this is not JSON"):
        read(text, "x")


def test_a_key_absent_for_a_whole_block_is_missing(read, small_blocks):
    assert read('{"x": 1, "y": 2}\n' + '{"x": 0}\n' * 40)["y"] == [2] + [None] * 40


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"x": 1, "y"', "row 3: this is not JSON"),
        ("[1, 2]", "row 3: each line must be one JSON object"),
        ('{"x": 1, "x": 2}', "row 3: the key 'x' appears twice"),
        ('{"x": "oops", "y": 1}', "row 3, column 'x'"),
        ('{"x": [1], "y": 1}', "column 'x': it holds lists"),
        ('{"x":' * 100_000, "row 3: .*nested too deeply"),
    ],
    ids=range(6),
)
def test_bad_json_lines(line, message, read):
    with pytest.raises(FileError, match=message):
        read('{"x": 1, "y": 2}\n\n' + line)


def test_a_json_array_is_named(read):
    with pytest.raises(FileError, match="JSON array"):
        read('[{"x": 1, "y": 2}]')


def parquet_of(column):
    file = io.BytesIO()
    parquet.write_table(pa.table({"X": column, "unused": [[1]] * len(column)}), file)
    return file.getvalue()


NOON = datetime.datetime(2024, 1, 2, 12, tzinfo=datetime.UTC)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([Decimal("0.30"), None]), [0.3, None]),
        (pa.array([2**60, None]), [2.0**60, None]),
        (pa.array([0.5], pa.float32()), [0.5]),
        (pa.array([True, False, None]), [1, 0, None]),
        (pa.array([NOON, None], pa.timestamp("ns", "Asia/Tokyo")), [NOON, None]),
        (pa.array([NOON.time(), None], pa.time32("ms")), [0.5, None]),
        (pa.array([NOON.date()]), ["2024-01-02"]),
        (pa.array(["1", "2", None]).dictionary_encode(), ["1", "2", None]),
        (pa.array(["NA", " b"], pa.large_string()), ["NA", "b"]),
        (pa.array(["$1.50", "n/a"]), [1.5, None]),
        (pa.array([datetime.timedelta(hours=36), None]), [1.5, None]),
        (pa.nulls(2), [None, None]),
        (pa.array([], pa.int64()), []),
    ],
)
def test_parquet_types(column, expected, read):
    assert read(parquet_of(column), "x") == {"x": expected}


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        (parquet_of([NOON]), Kind.NUMBER, "row 1, column 'x'.*not a"),
        (parquet_of([45000]), Kind.DATE, "row 1, column 'x'.*not a date"),
        (parquet_of([[1]]), Kind.UNKNOWN, "type list"),
        (parquet_of([1])[:-20], Kind.UNKNOWN, "cut short"),
    ],
    ids=range(4),
)
def test_bad_parquet(content, kind, message, read):
    with pytest.raises(FileError, match=message):
        read(content, {"x": kind})


def test_a_time_keeps_its_zone(read):
    (time,) = read(parquet_of(pa.array([NOON], pa.timestamp("ms", "Asia/Tokyo"))), "x")["x"]
    assert time.hour == 21


def test_int96_times_do_not_wrap(read):
    file, days = io.BytesIO(), [datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]
    settings = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    parquet.write_table(pa.table({"x": days}), file, **settings)
    assert read(file.getvalue(), "x") == {"x": ["9999-12-31", "1500-01-01"]}


@pytest.mark.parametrize("count", [1710374400, 1710374400.0, 1710374400000])
def test_unix_times_that_have_a_type(count, read):
    assert read(parquet_of([count]), "x", date_format="%s") == {"x": ["2024-03-14"]}


def test_na_leaves_the_other_labels_their_type(read):
    kinds = {"x": Kind.CATEGORY}
    assert read(parquet_of([7, -999]), kinds, na=("-999",)) == {"x": [7, None]}
    assert read(parquet_of([True]), kinds, na=("-999",)) == {"x": [True]}


def test_a_folder_of_parquet(read, tmp_path):
    table = pa.table({"shop": ["007", "a/b", None], "month": [10, 2, 2], "y": [1, 2, 3]})
    parquet.write_to_dataset(table, tmp_path / "sales", partition_cols=["month", "shop"])
    (tmp_path / "sales/_SUCCESS").touch()
    assert read(tmp_path / "sales", {"shop": Kind.CATEGORY}, every=True) == {
        "y": [3, 2, 1],
        "month": [2, 2, 10],
        "shop": [None, "a/b", "007"],
    }
    assert read(tmp_path / "sales", "month") == {"month": [2, 2, 10]}


@pytest.mark.parametrize(
    ("name", "message"),
    [("_delta_log", "Delta Lake"), ("a.csv", "a.csv: this is not Parquet"), (".x", "no Parquet")],
)
def test_a_folder_of_something_else(name, message, read, tmp_path):
    (tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(FileError, match=message):
        read(tmp_path)


def write_parts(folder, **parts):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in parts.items():
        parquet.write_table(pa.table({"y": [value]}), folder / f"{name}.parquet")


def test_linked_partitions_are_read_once_each(read, tmp_path):
    write_parts(tmp_path / "sales/year=2024", part=2)
    write_parts(tmp_path / "archive", part=1)
    (tmp_path / "sales/year=2023").symlink_to(tmp_path / "archive")
    assert read(tmp_path / "sales", "year y") == {"year": [2023, 2024], "y": [1, 2]}
    for target, cause in ((".", "twice"), ("year=2024", "twice"), ("gone", "leads nowhere")):
        (link := tmp_path / "sales/latest").symlink_to(target)
        with pytest.raises(FileError, match=cause):
            read(tmp_path / "sales", "y")
        link.unlink()


def test_only_what_spark_committed_is_read_and_in_that_order(read, tmp_path):
    write_parts(tmp_path / "shop=a", c=1, b=2, a=3, failed=9)
    (log := tmp_path / "_spark_metadata").mkdir()
    for batch, names in {"8": "b", "9.compact": "cb", "10": "a", ".11.tmp": ["failed"]}.items():
        entries = [{"path": f"s3a://first/home/shop=a/{name}.parquet"} for name in names]
        (log / batch).write_text("\n".join(["v1", *map(json.dumps, entries)]))
    assert read(tmp_path, "y") == read(tmp_path / "shop=a", "y") == {"y": [1, 2, 3]}
    (tmp_path / "shop=a/b.parquet").unlink()
    with pytest.raises(FileError, match=r"lists b\.parquet, which is not there"):
        read(tmp_path, "y")
    (log / "10").write_text("v1\n{")
    with pytest.raises(FileError, match="not a log"):
        read(tmp_path, "y")


def test_a_pandas_period_is_its_start_whether_or_not_pandas_is_loaded(read, tmp_path):
    months = pd.PeriodIndex(["2024-01", None, "2024-03"], freq="M")
    pd.DataFrame({"x": months, "y": [1, 2, 3]}).to_parquet(path := tmp_path / "months.parquet")
    assert read(path)["x"] == ["2024-01-01", None, "2024-03-01"]
    code = (
        "import sys; from bayestream._tables import options, reader; "
        "request = options.Request({}, every_column=True); "
        "(batch,) = reader.read_batches(sys.argv[1:], request, options.ReadOptions()); "
        "print(batch.data['x'][2])"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path]).startswith(b"2024-03-01")


@pytest.mark.parametrize(("number", "style"), [(2e9, "[h]:mm:ss"), (-1e300, "yyyy-mm-dd")])
def test_an_absurd_date_in_a_workbook_has_its_row_named(read, number, style):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in ["x", "y"], [1, 2], [number, 3]:
        book.active.append(row)
    book.active["A3"].number_format = style
    book.save(file)
    with pytest.raises(FileError, match=r"row 3: .*too large"):
        read(file.getvalue())


def workbook_of(hidden=(), strays=(), **sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
    for cell in strays:
        sheet[cell] = "note"
    book.save(file)
    return file.getvalue()


def test_a_workbook_with_a_cover_a_title_and_mixed_cells(read):
    rows = [
        [],
        [None, "Sales"],
        [None, "X", "y", 2024],
        [None, 1.23456789012e-12, datetime.datetime(2024, 1, 2, 6), 1],
        [],
        [None, "n/a", "13 Jan 2024", 2.5],
    ]
    assert read(workbook_of(cover=[["Read me"]], data=rows), "x y 2024") == {
        "x": [1.23456789012e-12, None],
        "y": ["2024-01-02T06:00:00", "2024-01-13"],
        "2024": [1, 2.5],
    }
    with pytest.raises(FileError, match="sheet 'data', row 7, column 'x'"):
        read(workbook_of(data=[*rows, [None, "oops", None, 1]]))


def test_a_true_number_among_text_is_never_taken_as_grouped(read):
    with pytest.raises(FileError, match=r"row 3.*decimal comma"):
        read(workbook_of(data=[["x", "y"], ["1,5", 1], [2.125, 2]]))


def test_a_workbook_s_unformatted_dates_are_warned_of(read):
    with pytest.warns(DataWarning, match="count of days"):
        assert read(workbook_of(data=[["date"], [45304]]), "date") == {"date": [45304]}


def test_choosing_a_sheet(read):
    book = workbook_of(north=[["x", "y"], [1, 2]], south=[["x", "y"], [3, 4]])
    with pytest.warns(DataWarning, match="--sheet"):
        assert read(book)["x"] == [1]
    assert read(book, sheet="South")["x"] == read(book, sheet="3")["x"] == [3]
    with pytest.raises(FileError, match="Did you mean 'south'"):
        read(book, sheet="souht")


def test_a_hidden_sheet_is_the_last_resort(read):
    old, now = [["x", "y", "z"], [1, 2, 0]], [["x", "y"], [3, 4]]
    book = workbook_of(hidden=["old"], old=old, now=now)
    assert read(book)["x"] == read(book, sheet="2")["x"] == [3]
    assert read(book, sheet="old")["x"] == [1]
    with pytest.warns(DataWarning, match="hidden sheet 'old'"):
        assert read(book, "x z")["x"] == [1]


def test_a_workbook_s_durations_and_times_of_day(read):
    rows = [[datetime.timedelta(hours=hours), datetime.time(6)] for hours in (36, 6, 0)]
    assert read(workbook_of(data=[["x", "y"], *rows])) == {"x": [1.5, 0.25, 0], "y": [0.25] * 3}


def test_a_workbook_with_no_header(read):
    book = workbook_of(data=[["Title"], [1, 2], [3, 4]])
    assert read(book, names=("x", "y")) == {"x": [1, 3], "y": [2, 4]}
    with pytest.raises(FileError, match="3 names for a row of 2"):
        read(book, names=("x", "y", "z"))


def test_a_label_merged_down_its_rows_belongs_to_each(read):
    book, file = openpyxl.Workbook(), io.BytesIO()
    day = datetime.date(2024, 1, 31)
    rows = [
        ["g", "t", "x", "y"],
        ["north", day, 9, 1],
        [None, None, None, 2],
        ["south", None, 7, 3],
    ]
    for row in [[], *rows]:
        book.active.append([None, *row])
    for cells in ("B3:B4", "C3:C5", "D3:D4", "G3:G900"):
        book.active.merge_cells(cells)
    book.save(file)
    assert read(file.getvalue(), "g t x") == {
        "g": ["north", "north", "south"],
        "t": ["2024-01-31"] * 3,
        "x": [9, None, 7],
    }


def test_a_stray_cell_far_from_the_table(read):
    rows = [["x", "y"], [1, 2]]
    assert read(workbook_of(strays=["XFD2"], data=rows)) == {"x": [1], "y": [2]}
    book = workbook_of(strays=["XFD1048576"], good=rows, data=rows)
    with pytest.raises(FileError, match=r"sheet 'data'.*stray cell.*XFD1048576"):
        read(book)
    assert read(book, sheet="good") == {"x": [1], "y": [2]}


def test_a_damaged_or_oversized_workbook(read, monkeypatch):
    book = workbook_of(data=[["x", "y"], [1, 2]])
    with pytest.raises(FileError, match="not a workbook"):
        read(book[:200])
    monkeypatch.setattr(workbook, "LARGEST_UNZIPPED", 100)
    with pytest.raises(FileError, match="unzips to more"):
        read(book)
